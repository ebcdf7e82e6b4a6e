"""Generalised Gaussian score functions: their averages over the samples, and the choice of one for each source."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from unnoise._kernels.sources import power_scores
from unnoise.separation.blocks import Blocks

SHAPES = (0.6, 8.0)  # the range of learnt shapes
NEARLY_GAUSSIAN = (1.6, 2.6)  # learnt shapes stay out of this range, in which the scores are almost linear
GAUSSIAN_SIZE = math.sqrt(2 / math.pi)


class Contrasts(NamedTuple):
    """G(y) = (y^2 + corner^2)^(shape / 2) for each output. The score is proportional to G'."""

    shapes: np.ndarray
    corners: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray) -> "Contrasts":
        """With each cusp rounded just enough to give its score a finite slope."""
        return cls(shapes, np.maximum(0.01, 0.4 * (1.5 - shapes)))

    @classmethod
    def robust(cls, n: int) -> "Contrasts":
        return cls(np.ones(n), np.ones(n))


class Averages(NamedTuple):
    """Means over the samples, for the contrast G of each output y."""

    cost: np.ndarray  # G(y_i)
    slope: np.ndarray  # G''(y_i)
    square: np.ndarray  # G'(y_i)^2
    size: np.ndarray  # |y_i|
    cross: np.ndarray  # G'(y_i) y_j
    curvature: np.ndarray  # G''(y_i) y_j^2

    def precision(self) -> np.ndarray:
        """How well each score pins down its output: kappa - 1 for the true score, and negative if it repels."""
        pull = self.cross.diagonal()
        margin = self.slope - pull
        return np.asarray(margin * np.abs(margin) / np.maximum(self.square - pull**2, 1e-4 * self.square))


class Scores:
    """Passes over the samples."""

    def __init__(self, blocks: Blocks, contrasts: Contrasts) -> None:
        self.blocks = blocks
        self.contrast = np.column_stack([contrasts.shapes / 2, contrasts.corners**2])
        self.scratch = blocks.scratch(len(self.contrast), 3)

    def averages(self, unmixing: np.ndarray, curved: bool = False) -> Averages:
        n, single = len(unmixing), unmixing.astype(np.float32)
        y, score, slope = self.scratch
        sums, cross, curvature = np.zeros((n, 4)), np.zeros((n, n)), np.zeros((n, n))
        for block, count in self.blocks:
            np.matmul(single, block, out=y)
            power_scores(y, count, self.contrast, score, slope, sums)
            cross += score @ y.T
            if curved:
                curvature += slope @ np.square(y, out=y).T
        rows = self.blocks.rows
        cost, slope, square, size = sums.T / rows
        return Averages(cost, slope, square, size, cross / rows, curvature / rows)


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


@cache
def _size_by_shape() -> tuple[np.ndarray, np.ndarray]:
    shapes = np.geomspace(*SHAPES, 60)
    ratios = [math.exp(math.lgamma(2 / b) - (math.lgamma(1 / b) + math.lgamma(3 / b)) / 2) for b in shapes]
    return np.array(ratios), shapes


def _matched_shapes(sizes: np.ndarray) -> np.ndarray:
    shapes = np.interp(sizes, *_size_by_shape())
    return np.where(shapes < 2, np.minimum(shapes, NEARLY_GAUSSIAN[0]), np.maximum(shapes, NEARLY_GAUSSIAN[1]))


def learn_shapes(blocks: Blocks, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output, the shape with its ratio of mean magnitude to standard deviation.

    Also by how many standard errors that ratio lies on the flat side of a Gaussian's.
    """
    sizes = Scores(blocks, Contrasts.robust(len(unmixing))).averages(unit_rows(unmixing)).size
    return _matched_shapes(sizes), (sizes - GAUSSIAN_SIZE) * math.sqrt(blocks.rows / (1 - 3 / math.pi))


def learn_contrasts(blocks: Blocks, unmixing: np.ndarray) -> tuple[Contrasts, np.ndarray]:
    """The matched shape, unless a rounder peak or gentler tails do better on the samples. Also their precisions."""
    sample, n = blocks.head(20_000), len(unmixing)
    unit = unmixing / np.sqrt((unmixing @ sample.second_moments() * unmixing).sum(1, keepdims=True) + 1e-6)
    robust = Scores(sample, Contrasts.robust(n)).averages(unit)
    shapes = _matched_shapes(robust.size)
    gentle = Contrasts(np.where(shapes < 2, 0.4, NEARLY_GAUSSIAN[1]), np.where(shapes < 2, 1.5, 0.01))
    choices = [Contrasts.of(shapes), gentle, Contrasts.robust(n)]
    precisions = np.array([*(Scores(sample, c).averages(unit).precision() for c in choices[:2]), robust.precision()])
    best = precisions.argmax(0)
    return Contrasts(*np.array(choices)[best, :, np.arange(n)].T), precisions.max(0)
