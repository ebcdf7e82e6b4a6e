"""Finding the outputs that cannot be told from Gaussian noise."""

import numpy as np

from unnoise.separation.blocks import Blocks
from unnoise.separation.scores import GAUSSIAN_SIZE, unit_rows

MAX_MEMORY = 20.0  # slow periodic sources are far from Gaussian, however few cycles there are


def _statistics(blocks: Blocks, unmixing: np.ndarray) -> np.ndarray:
    """Chi-squared on three degrees of freedom for each output, from its skewness, kurtosis and mean magnitude."""
    single, (y, square) = unmixing.astype(np.float32), blocks.scratch(len(unmixing), 2)
    sums = np.zeros((4, len(unmixing)))
    for block in blocks.data:
        np.square(np.matmul(single, block, out=y), out=square)
        sums += [np.vecdot(y, y), np.vecdot(square, y), np.vecdot(square, square), np.abs(y, out=y).sum(1)]
    second, third, fourth, first = sums / blocks.rows
    kurtosis = fourth / second**2 - 3
    size = first / np.sqrt(second) - GAUSSIAN_SIZE * (1 - kurtosis / 24)
    size_var = 1 - GAUSSIAN_SIZE**2 * (1 + 1 / 2 + 1 / 24)
    return np.asarray(blocks.rows * (third**2 / second**3 / 6 + kurtosis**2 / 24 + size**2 / size_var))


def memory(outputs: np.ndarray) -> np.ndarray:
    """By how much the dependence between neighbouring samples inflates the variance of each output's higher moments."""
    power = np.abs(np.fft.rfft(outputs - outputs.mean(0), axis=0)) ** 2
    correlations = np.abs(np.fft.irfft(power, axis=0)[:50])
    return np.asarray(np.clip(2 * ((correlations / np.maximum(correlations[0], 1e-30)) ** 3).sum(0) - 1, 1, MAX_MEMORY))


def chance_limit(count: int | np.ndarray) -> float | np.ndarray:
    """The most non-Gaussianity that ICA, which seeks it out, finds by chance among so many Gaussian outputs."""
    return 17 + 4.0 * count


def non_gaussianity(blocks: Blocks, unmixing: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Chi-squared for each output, or a lower bound where it is plainly large. `stretch` holds consecutive rows."""
    unmixing, sample = unit_rows(unmixing), blocks.head(10_000)
    statistics = _statistics(sample, unmixing)
    doubtful = np.flatnonzero(statistics < MAX_MEMORY * chance_limit(len(unmixing)))
    if len(doubtful):
        if sample is not blocks:
            statistics[doubtful] = _statistics(blocks, unmixing[doubtful])
        # An output further from Gaussian than this is separable, whatever its dependence in time.
        mild = doubtful[statistics[doubtful] < 0.05 * blocks.rows]
        statistics[mild] /= memory(stretch @ unmixing[mild].T)
    return statistics


def too_gaussian(statistics: np.ndarray) -> np.ndarray:
    """The indices of the outputs that may be Gaussian."""
    order = np.argsort(statistics)
    within = np.flatnonzero(statistics[order] < chance_limit(np.arange(1, len(order) + 1)))
    return np.sort(order[: within[-1] + 1 if len(within) else 0])
