"""Finding the outputs that cannot be told from Gaussian noise."""

import numpy as np

from unnoise._kernels.sources import CHI_SQUARED, LAGS, STRETCHED, cubed_autocorrelations
from unnoise.separation.blocks import Blocks
from unnoise.separation.scores import description

MAX_MEMORY = 20.0  # slow periodic sources are far from Gaussian, however few cycles there are
STRETCH = 2048  # consecutive rows from which the dependence between neighbours is judged


def first_stretch(rows: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """The first rows, as (whitened channels, samples), in the form that `memory` takes."""
    part = rows[:STRETCH].T.copy()
    part -= part.sum(1, keepdims=True) / part.shape[1]
    stretch = np.zeros((len(part), part.shape[1] + LAGS), np.float32)
    stretch[:, :-LAGS] = whitening @ part
    return stretch


def memory(stretch: np.ndarray, unmixing: np.ndarray) -> np.ndarray:
    """By how much the dependence between neighbouring samples inflates the variance of each output's higher moments."""
    sums = np.empty(len(unmixing))
    cubed_autocorrelations(unmixing.astype(np.float32) @ stretch, sums)
    return np.asarray(np.minimum(1 + 2 * sums, MAX_MEMORY))


def chance_limit(count: int) -> float:
    """The most non-Gaussianity that ICA, which seeks it out, finds by chance among so many Gaussian outputs."""
    return 17 + 4.0 * count


def non_gaussianity(blocks: Blocks, unmixing: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Chi-squared for each output, or a lower bound where it is plainly large."""
    sample = blocks.head(10_000)
    described = description(sample, unmixing)
    plain, statistics = described[CHI_SQUARED], described[STRETCHED]
    if sample is not blocks and (doubtful := plain < MAX_MEMORY * chance_limit(len(unmixing))).any():
        described[:, doubtful] = description(blocks, unmixing[doubtful])
    # An output further from Gaussian than this is separable, whatever its dependence in time.
    mild = (plain < min(0.05 * blocks.rows, MAX_MEMORY * chance_limit(len(unmixing)))).nonzero()[0]
    if len(mild):
        statistics[mild] /= memory(stretch, unmixing[mild])
    return np.asarray(statistics)


def too_gaussian(statistics: np.ndarray) -> list[int]:
    """The indices of the outputs that may be Gaussian."""
    order = statistics.argsort().tolist()
    count = next((k for k in range(len(order), 0, -1) if statistics[order[k - 1]] < chance_limit(k)), 0)
    return sorted(order[:count])
