"""Two-stage Wiener filtering at several time-frequency resolutions.

The first stage judges each coefficient by the power around it, on both sides in time and in frequency. The second
takes the first's output as the signal's power. Each blends its resolutions, favouring at each time and frequency the
one in which the sound takes fewest coefficients: short frames for clicks and consonants, long ones for held notes.
"""

import numpy as np
from scipy.ndimage import correlate1d, uniform_filter1d

from unnoise.audio.transform import OVERLAP, analyse, power, synthesise

SCALES = (0.25, 0.5, 1, 2, 4)  # frame lengths, relative to the usual one
NEIGHBOURHOODS = ((13, 3), (5, 3), (3, 11))  # frames by bins: a held note, a syllable's harmonic, an onset
THRESHOLD = 1.55  # a neighbourhood with less than this times the noise power is taken for noise
PREFERENCE = (3.0, 8.0)  # how strongly each stage favours the sparsest resolution
BLEND_FRAMES, BLEND_BINS = 32, 25  # of the usual size, over which sparsity is judged


def reach(size: int) -> int:
    """The samples on each side that have a say in an output sample, to a good approximation."""
    return int(4 * SCALES[-1] * size)


def _smoothed(values: np.ndarray, widths: tuple[int, int]) -> np.ndarray:
    for axis, width in enumerate(widths):
        taper = np.hanning(width + 2)[1:-1]
        values = correlate1d(values, taper / taper.sum(), axis, mode="mirror")
    return values


def _first_gain(heard: np.ndarray) -> np.ndarray:
    """The mean gain over the neighbourhoods, from each coefficient's power in units of the noise."""
    noise_shares = [THRESHOLD / np.maximum(_smoothed(heard, widths), THRESHOLD) for widths in NEIGHBOURHOODS]
    return np.asarray(1 - sum(noise_shares) / len(noise_shares))


def _occupancy(gain: np.ndarray, scale: float, shape: tuple[int, ...]) -> np.ndarray:
    """The mean gain around each coefficient of the usual resolution."""
    frames = np.rint((np.arange(shape[0]) - OVERLAP / 2) / scale + OVERLAP / 2).astype(int).clip(0, len(gain) - 1)
    bins = np.rint(np.arange(shape[1]) * scale).astype(int)
    for _ in range(2):
        gain = uniform_filter1d(gain, int(0.6 * BLEND_FRAMES / scale) | 1, 0)
        gain = uniform_filter1d(gain, int(0.6 * BLEND_BINS * scale) | 1, 1)
    return gain[frames][:, bins]


def shrink(samples: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Filter float32 samples, given the noise power in each bin of frames of the usual size."""
    size, length = 2 * (len(noise) - 1), len(samples)
    clean = samples
    for stage, preference in enumerate(PREFERENCE):
        blend, weights = np.zeros(1, np.complex64), np.zeros(1, np.float32)
        for scale in SCALES:
            spectra = analyse(samples, int(size * scale))
            level = np.interp(np.arange(spectra.shape[1]) / scale, np.arange(len(noise)), noise).astype(np.float32)
            if stage == 0:
                gain = _first_gain(power(spectra) / level)
            else:
                gain = power(analyse(clean, int(size * scale)))
                gain /= gain + level
            spectra *= gain
            if scale != 1:
                spectra = analyse(synthesise(spectra, length), size)
            weight = (_occupancy(gain, scale, spectra.shape) + np.float32(0.01)) ** np.float32(-preference)
            blend, weights = blend + weight * spectra, weights + weight
        clean = synthesise(blend / weights, length)
    return clean
