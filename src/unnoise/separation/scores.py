"""Generalised Gaussian score functions: their averages over the samples, and the choice of one for each source.

Contrasts are arrays (shapes, corners), for G(y) = (y^2 + corner^2)^(shape / 2). The score is proportional to G'.
"""

import math
from functools import cache

import numpy as np

from unnoise._kernels.sources import GAUSSIAN_SIZE, LOPSIDED, PRECISION, SD, SIZE, average_scores, describe
from unnoise.separation.blocks import Blocks

SHAPES = (0.6, 8.0)  # the range of learnt shapes
NEARLY_GAUSSIAN = (1.6, 2.6)  # learnt shapes stay out of this range, in which the scores are almost linear
_GENTLE = np.array([[0.4, NEARLY_GAUSSIAN[1]], [1.5, 0.01]])  # the contrasts with a round peak and with soft tails


def contrasts_of(shapes: np.ndarray) -> np.ndarray:
    """With each cusp rounded just enough to give its score a finite slope."""
    return np.array([shapes, np.maximum(0.01, 0.6 - 0.4 * shapes)])


def robust_contrasts(n: int) -> np.ndarray:
    return np.ones((2, n))


def averages(
    blocks: Blocks, unmixing: np.ndarray, contrasts: np.ndarray, products: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The means and so many of the products of `average_scores`, for one array of contrasts or a stack."""
    n = len(unmixing)
    stack = contrasts.reshape(-1, 2, n)
    means, matrices = np.zeros((len(stack), 4, n)), np.zeros((products, n, n))
    average_scores(*blocks.seen_through(unmixing), stack, means, matrices)
    return means if contrasts.ndim == 3 else means[0], matrices


def description(blocks: Blocks, unmixing: np.ndarray) -> np.ndarray:
    """The rows of `describe`."""
    out = np.zeros((LOPSIDED + 1, len(unmixing)))
    describe(*blocks.seen_through(unmixing), out)
    return out


def _size(shape: float) -> float:
    return math.exp(math.lgamma(2 / shape) - (math.lgamma(1 / shape) + math.lgamma(3 / shape)) / 2)


@cache
def _shape_by_size() -> tuple[np.ndarray, np.ndarray]:
    """A table that jumps over the nearly Gaussian shapes."""
    peaked, flat = np.geomspace(SHAPES[0], NEARLY_GAUSSIAN[0], 30), np.geomspace(NEARLY_GAUSSIAN[1], SHAPES[1], 30)
    sizes = [*map(_size, peaked), GAUSSIAN_SIZE, np.nextafter(GAUSSIAN_SIZE, 1), *map(_size, flat)]
    return np.array(sizes), np.concatenate([peaked, NEARLY_GAUSSIAN, flat])


def learn_shapes(blocks: Blocks, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output, the shape with its ratio of mean magnitude to standard deviation.

    Also by how many standard errors that ratio lies on the flat side of a Gaussian's.
    """
    sizes = description(blocks, unmixing)[SIZE]
    return np.interp(sizes, *_shape_by_size()), (sizes - GAUSSIAN_SIZE) * math.sqrt(blocks.rows / (1 - 3 / math.pi))


def learn_contrasts(blocks: Blocks, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matched shape, unless a rounder peak or gentler tails do better on the samples. Also their precisions."""
    sample, each = blocks.head(20_000), np.arange(len(unmixing))
    described = description(sample, unmixing)
    shapes = np.interp(described[SIZE], *_shape_by_size())
    choices = np.array([contrasts_of(shapes), _GENTLE.take(shapes > 2, axis=1), robust_contrasts(len(each))])
    precisions = averages(sample, unmixing / np.maximum(described[SD], 1e-3)[:, None], choices)[0][:, PRECISION]
    best = precisions.argmax(0)
    return choices[best, :, each].T.copy(), precisions[best, each]
