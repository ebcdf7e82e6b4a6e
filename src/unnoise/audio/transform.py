"""A short-time Fourier transform that inverts exactly, scaled so that white noise of variance 1 has power 1."""

import math
from functools import cache

import numpy as np
from scipy import fft

OVERLAP = 4  # frames that cover each sample


def frame_size(rate: float) -> int:
    """The power of 2 nearest to 32 ms, the length over which speech is steady."""
    return 2 ** min(max(round(math.log2(0.032 * rate)), 5), 14)


@cache
def _window(size: int) -> np.ndarray:
    return np.asarray(np.sin(np.pi * (np.arange(size) + 0.5) / size) / math.sqrt(size / 2), np.float32)


def frame_spectra(samples: np.ndarray, size: int) -> np.ndarray:
    """The spectra, (frames, bins), of the frames that lie wholly within the samples."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // OVERLAP]
    return np.asarray(fft.rfft(frames * _window(size), overwrite_x=True))


def analyse(samples: np.ndarray, size: int) -> np.ndarray:
    """Frame k is centred on sample (k / OVERLAP - 1/2) * size."""
    return frame_spectra(np.pad(samples, (size, size + -len(samples) % size)), size)


def synthesise(spectra: np.ndarray, length: int) -> np.ndarray:
    frames = fft.irfft(spectra)
    size = frames.shape[1]
    hop = size // OVERLAP
    frames *= _window(size) * hop
    total = np.zeros((len(frames) + OVERLAP - 1, hop), np.float32)
    for k in range(OVERLAP):
        total[k : k + len(frames)] += frames[:, k * hop : (k + 1) * hop]
    return total.ravel()[size : size + length]


def power(spectra: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(spectra.real) + np.square(spectra.imag))
