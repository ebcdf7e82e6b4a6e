"""The rough orthogonal solution from which every fit starts."""

from collections.abc import Callable

import numpy as np

from unnoise._kernels.sources import LOPSIDED, PRECISION, SLOPE
from unnoise.separation.blocks import Blocks
from unnoise.separation.matrices import diagonal, identity, inverse, orthonormal
from unnoise.separation.scores import averages, description, robust_contrasts

SKEW_WEIGHT = 0.1  # makes the score y^2 about as noisy as the robust one


def _lopsided(blocks: Blocks, unmixing: np.ndarray, rivals: np.ndarray | float) -> np.ndarray:
    """Which outputs are skewed beyond chance, and pinned down by that better than by scores of these precisions."""
    return np.asarray(description(blocks, unmixing)[LOPSIDED] > np.maximum(np.abs(rivals), 30 / blocks.rows))


def _fixed_point(
    blocks: Blocks, rotation: np.ndarray, white: np.ndarray, skew: float | None, tick: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Hyvarinen's steps, which need not know the kind of each source. `white` whitens these blocks.

    With `skew`, an output takes the score y^2 where that beats this share of the symmetric score's precision; at 0
    they all take it, and only the skewed ones need settle. Also returns the precisions, and whether it settled.
    """
    contrasts, change = robust_contrasts(len(rotation)), 1.0
    for _ in range(40):
        tick()
        means, products = averages(blocks, rotation @ white, contrasts, 1 if skew is None else 3)
        cross = products[0]
        diagonal(cross)[:] -= means[SLOPE]
        watched: np.ndarray | slice = slice(None)
        if skew is not None:
            skewed = _lopsided(blocks, rotation @ white, skew * means[PRECISION])
            if skew:
                cross[skewed] = SKEW_WEIGHT * products[2, skewed]
            else:
                cross, watched = products[2], skewed
        turn = orthonormal(cross)
        rotation = turn @ rotation
        before, change = change, 1 - min(map(abs, turn.diagonal()[watched].tolist()), default=1.0)
        if change < 1e-5 or change < before < 1e-3:  # steps are short near a saddle too, but there they grow
            return rotation, means[PRECISION], True
    return rotation, means[PRECISION], False


def _settle(
    blocks: Blocks, rotation: np.ndarray, white: np.ndarray, tick: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    """The symmetric score can settle on mixtures of skewed sources. Skewness alone leads away from those."""
    rotation, precisions, settled = _fixed_point(blocks, rotation, white, None, tick)
    if _lopsided(blocks, rotation @ white, precisions).any():
        for skew in 0.0, 1.0:
            rotation, _, settled = _fixed_point(blocks, rotation, white, skew, tick)
    return rotation, settled


def rotate(blocks: Blocks, start: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """A rough orthogonal solution, from a sample of the rows if that settles."""
    n = len(start)
    rotation, sample = orthonormal(start), blocks.head(max(4000, 300 * n))
    if sample is not blocks:
        root = np.linalg.cholesky(sample.second_moments() + 1e-3 * identity(n))
        white = inverse(root)
        rotation, settled = _settle(sample, orthonormal(rotation @ root), white, tick)
        rotation = orthonormal(rotation @ white)
        if settled:
            return rotation
    return _settle(blocks, rotation, identity(n), tick)[0]
