import tracemalloc

import numpy as np
import pytest
import soundfile
from commands import unnoise
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared, shared_files
from scipy.signal import lfilter, resample_poly

from unnoise.audio import denoise_audio, denoise_blocks
from unnoise.audio.transform import analyse, synthesise

RATE = 16000


def decibels(signal, error):
    return 10 * np.log10(np.sum(signal**2) / (np.sum(error**2) + 1e-300))


def noise_for(clean, snr, pole=0.0, seed=0):
    noise = lfilter([1], [1, -pole], np.random.default_rng(seed).normal(size=len(clean)))
    return noise * np.sqrt(np.sum(clean**2) / np.sum(noise**2)) * 10 ** (-snr / 20)


def gain(clean, noise, rate=RATE):
    return decibels(noise, denoise_audio(clean + noise, rate).samples - clean)


def melody(seconds, rate=RATE):
    """Plucked notes with rests between them."""
    t = np.arange(int(seconds * rate)) / rate
    pitch = 220 * 2 ** (np.random.default_rng(1).integers(0, 12, int(2 * seconds) + 1)[(2 * t).astype(int)] / 12)
    return 0.2 * np.exp(-14 * (t % 0.5)) * sum(np.sin(2 * np.pi * k * pitch * (t % 0.5)) / k for k in range(1, 6))


def speech():
    return [soundfile.read(shared(name))[0] for name in shared_files("data/audio/speech*.wav")]


@pytest.mark.parametrize("length", [1, 100, 4096, 5001])
def test_the_transform_inverts(length):
    samples = np.random.default_rng(0).normal(size=length).astype(np.float32)
    assert_allclose(synthesise(analyse(samples, 256), length), samples, atol=1e-5)


@pytest.mark.parametrize(("snr", "least"), [(0, 9.8), (5, 7.8), (10, 6.1)])
def test_speech_in_white_noise(snr, least):
    assert np.mean([gain(clean, noise_for(clean, snr)) for clean in speech()]) > least


def test_speech_in_coloured_noise():
    assert np.mean([gain(clean, noise_for(clean, 5, pole=0.9)) for clean in speech()]) > 5


@pytest.mark.parametrize("name", shared_files("data/audio/*.wav"))
def test_clean_recordings_are_unharmed(name):
    clean = soundfile.read(shared(name))[0]
    assert decibels(clean, denoise_audio(clean, RATE).samples - clean) > 25


def test_a_held_chord_is_not_taken_for_noise():
    t = np.arange(3 * RATE) / RATE
    chord = sum(np.sin(2 * np.pi * pitch * k * t) / k for pitch in (65.4, 196, 329.6) for k in range(1, 9))
    assert decibels(chord, denoise_audio(chord, RATE).samples - chord) > 40
    assert gain(chord, noise_for(chord, 5)) > 6


@pytest.mark.parametrize("pole", [0.0, 0.8])
def test_calibration_of_the_noise_level_despite_digital_silence(pole):
    clean = melody(4)
    noise = noise_for(clean, 5, pole)
    found = denoise_audio(np.concatenate([np.zeros(RATE), clean + noise]), RATE)
    assert_allclose(found.noise_sd, noise.std(), rtol=0.06)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_other_rates(rate):
    clean = resample_poly(melody(3), rate, RATE)
    assert gain(clean, noise_for(clean, 0), rate) > 10


def test_units_offsets_and_types():
    noisy = melody(2) + noise_for(melody(2), 5)
    expected = denoise_audio(noisy, RATE).samples
    for unit, offset in ((1e-20, 0), (1e20, 0), (1, 1e6)):
        assert_allclose((denoise_audio(noisy * unit + offset, RATE).samples - offset) / unit, expected, atol=1e-5)
    whole = denoise_audio(np.rint(noisy * 30000).astype(np.int16), RATE)
    assert whole.samples.dtype == np.int16
    assert_allclose(whole.samples / 30000, expected, atol=1e-3)
    assert_array_equal(denoise_audio(noisy, RATE, noise_sd=0).samples, noisy)
    assert list(whole.to_frame()) == ["time", "samples", "samples_estimate"]


@pytest.mark.parametrize("samples", [np.zeros(5000), np.full(5000, 0.3), np.array([0.1]), np.linspace(0, 1, 100)])
def test_silence_and_scraps_pass_through(samples):
    assert_array_equal(denoise_audio(samples, RATE).samples, samples)


def test_blocks_join_without_seams_and_follow_a_change_of_noise():
    rate = 2000
    clean = resample_poly(melody(60), rate, RATE)
    noise = noise_for(clean, 0) * np.where(np.arange(len(clean)) < 25 * rate, 1, 0.25)
    cuts = np.sort(np.random.default_rng(2).integers(0, len(clean), 40))
    parts = list(denoise_blocks(np.split(clean + noise, cuts), rate))
    joined = np.concatenate([part.samples for part in parts])
    assert_array_equal(joined, denoise_audio(clean + noise, rate).samples)
    assert_allclose(parts[0].noise_sd / parts[-1].noise_sd, 4, rtol=0.15)
    seam = slice(len(parts[0].samples), len(parts[0].samples) + rate)
    assert (
        decibels(noise[seam], (joined - clean)[seam]) > decibels(noise[: 10 * rate], (joined - clean)[: 10 * rate]) - 2
    )


def test_memory_does_not_grow_with_length():
    def peak(seconds):
        rng = np.random.default_rng(3)
        tracemalloc.start()
        frames = sum(
            len(part.samples) for part in denoise_blocks((rng.normal(size=1000) for _ in range(seconds)), 1000)
        )
        assert frames == 1000 * seconds
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(300) < 1.5 * peak(50)


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [([0.0, np.nan], RATE, "NaN at frame 1"), (np.zeros((2, 9000)), RATE, "time first"), ([0.0], 0, "rate is 0")],
)
def test_bad_input_is_named(samples, rate, message):
    with pytest.raises(ValueError, match=message):
        denoise_audio(samples, rate)


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", "PCM_16"), ("a.wav", "FLOAT"), ("a.wav", "PCM_U8"), ("a.flac", "PCM_24")]
)
def test_the_command_keeps_the_format(tmp_path, name, subtype):
    clean = np.column_stack([melody(2.0003, 22050), np.zeros(44106)])
    noisy = clean + np.column_stack([noise_for(clean[:, 0], 5), clean[:, 1]])
    soundfile.write(tmp_path / name, noisy, 22050, subtype)
    output = tmp_path / f"clean_{name}"
    done = unnoise("denoise", tmp_path / name, "-o", output, *(("--plot", tmp_path / "p.png") * (subtype == "FLOAT")))
    assert done.code == 0, done.err
    info, written = soundfile.info(output), soundfile.read(output)[0]
    assert (info.samplerate, info.channels, info.frames, info.subtype) == (22050, 2, len(clean), subtype)
    assert decibels(noisy - clean, written - clean) > 8
    assert not written[:, 1].any()


def test_the_command_needs_an_output_other_than_its_input(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", melody(1), RATE)
    before = path.read_bytes()
    assert "-o" in unnoise("denoise", path).err
    assert unnoise("denoise", path, "-o", path).code == 2
    assert path.read_bytes() == before
