"""Add noise to clean recordings and score its removal: python audio_noise.py [CLEAN.wav ...]

Without files, a melody is simulated.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile

from unnoise.audio import denoise_audio

NOISE_POWER = {
    "white": lambda hertz: np.ones_like(hertz),
    "pink": lambda hertz: 1 / np.maximum(hertz, 50),
    "low-pass": lambda hertz: 1 / (1 + (hertz / 270) ** 2),
}


def melody(rate=16000):
    t = np.arange(3 * rate) / rate
    pitch = 220 * 2 ** (np.array([0, 4, 7, 12, 7, 4])[(2 * t).astype(int)] / 12)
    return np.exp(-10 * (t % 0.5)) * sum(np.sin(2 * np.pi * k * pitch * (t % 0.5)) / k**2 for k in range(1, 12)), rate


def decibels(signal, error):
    return 10 * np.log10(np.sum(signal**2) / np.sum(error**2))


clips = {Path(path).stem: soundfile.read(path) for path in sys.argv[1:]} or {"melody": melody()}
print(f"{'SNR gain in dB at 0, 5, 10 dB':30}", *(f"{colour:>18}" for colour in NOISE_POWER), "  clean input, SNR out")
for seed, (name, (samples, rate)) in enumerate(clips.items()):
    clean, gains = samples.reshape(len(samples), -1)[:, 0], []
    white = np.fft.rfft(np.random.default_rng(seed).normal(size=len(clean)))
    for colour, power in NOISE_POWER.items():
        shaped = np.fft.irfft(white * np.sqrt(power(np.fft.rfftfreq(len(clean), 1 / rate))), len(clean))
        for snr in (0, 5, 10):
            noise = shaped * 10 ** ((decibels(clean, shaped) - snr) / 20)
            found = denoise_audio(clean + noise, rate)
            gains.append(decibels(noise, found.samples - clean))
            if (seed, colour, snr) == (0, "white", 5):
                found.plot().savefig("audio_noise.jpg", dpi=65)
    harm = denoise_audio(clean, rate).samples - clean
    print(f"{name:30}", *(f"{gain:5.1f}" for gain in gains), f"{decibels(clean, harm + 1e-30):10.1f}")
