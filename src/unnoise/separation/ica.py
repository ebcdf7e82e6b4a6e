"""KL-divergence ICA on whitened samples: solve E[phi(y) y'] = I for y = W x, with generalised Gaussian scores."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from unnoise._kernels.sources import power_scores
from unnoise.separation.ascent import Point, ascend
from unnoise.separation.blocks import Blocks

SHAPES = (0.6, 8.0)  # the range of learnt shapes
NEARLY_GAUSSIAN = (1.6, 2.6)  # learnt shapes stay out of this range, in which the scores are almost linear
LEAST_CURVATURE = 0.01


class Solution(NamedTuple):
    unmixing: np.ndarray  # (sources, whitened channels); each output has unit variance
    shapes: np.ndarray
    converged: bool


class Averages(NamedTuple):
    """Means over the samples, for the contrast G of each output y."""

    cost: np.ndarray  # G(y_i)
    slope: np.ndarray  # G''(y_i)
    size: np.ndarray  # |y_i|
    cross: np.ndarray  # G'(y_i) y_j
    curvature: np.ndarray  # G''(y_i) y_j^2


class Scores:
    """Passes over the samples with the contrast G(y) = (y^2 + corner^2)^(shape / 2)."""

    def __init__(self, blocks: Blocks, shapes: np.ndarray, corners: np.ndarray) -> None:
        self.blocks = blocks
        self.contrast = np.column_stack([shapes / 2, corners**2])
        self.scratch = blocks.scratch(len(shapes), 3)

    def averages(self, unmixing: np.ndarray, curved: bool = False) -> Averages:
        n, single = len(unmixing), unmixing.astype(np.float32)
        y, score, slope = self.scratch
        sums, cross, curvature = np.zeros((n, 3)), np.zeros((n, n)), np.zeros((n, n))
        for block, count in self.blocks:
            np.matmul(single, block, out=y)
            power_scores(y, count, self.contrast, score, slope, sums)
            cross += score @ y.T
            if curved:
                curvature += slope @ np.square(y, out=y).T
        rows = self.blocks.rows
        return Averages(*(sums.T / rows), cross / rows, curvature / rows)


def _robust_scores(blocks: Blocks, n: int) -> Scores:
    return Scores(blocks, np.ones(n), np.ones(n))


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix @ matrix.T)
    return np.asarray((vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))) @ vectors.T @ matrix)


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def rotate(blocks: Blocks, start: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """A rough orthogonal solution by Hyvarinen's fixed-point steps, which need not know the kind of each source."""
    n = len(start)
    unmixing, sample = _orthonormal(start), blocks.head(max(4000, 300 * n))
    for part in (sample, blocks):
        scores = _robust_scores(part, n)
        white = np.linalg.inv(np.linalg.cholesky(part.second_moments() + 1e-3 * np.eye(start.shape[1])))
        unmixing = _orthonormal(unmixing @ np.linalg.inv(white))
        for _ in range(40):
            tick()
            found = scores.averages(unmixing @ white)
            turn = _orthonormal(found.cross - np.diag(found.slope))
            unmixing = turn @ unmixing
            if settled := np.abs(turn.diagonal()).min() > 0.999:
                break
        unmixing = _orthonormal(unmixing @ white)
        if settled or sample is blocks:
            break
    return unmixing


@cache
def _size_by_shape() -> tuple[np.ndarray, np.ndarray]:
    shapes = np.geomspace(*SHAPES, 60)
    sizes = [math.exp(math.lgamma(2 / b) - (math.lgamma(1 / b) + math.lgamma(3 / b)) / 2) for b in shapes]
    return np.array(sizes), shapes


def learn_shapes(blocks: Blocks, unmixing: np.ndarray) -> np.ndarray:
    """For each output, the shape with its ratio of mean magnitude to standard deviation."""
    sizes = _robust_scores(blocks, len(unmixing)).averages(unit_rows(unmixing)).size
    shapes = np.interp(sizes, *_size_by_shape())
    return np.where(shapes < 2, np.minimum(shapes, NEARLY_GAUSSIAN[0]), np.maximum(shapes, NEARLY_GAUSSIAN[1]))


def corners(shapes: np.ndarray) -> np.ndarray:
    """How far the cusp of each density is rounded, so that its score has a finite slope."""
    return np.maximum(0.01, 0.4 * (1.5 - shapes))


class PairSolver:
    """Divides by the Hessian that couples only E_ij and E_ji, by [[h_ij, 1], [1, h_ji]], for a change (I + E) W."""

    def __init__(self, curvature: np.ndarray) -> None:
        least = (curvature + curvature.T - np.sqrt((curvature - curvature.T) ** 2 + 4)) / 2
        lifted = curvature + np.maximum(LEAST_CURVATURE - least, 0)
        self.other = 1 / (lifted * lifted.T - 1)
        np.fill_diagonal(self.other, 0)
        self.own = lifted.T * self.other

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        """The off-diagonal part of the step, for one gradient or a stack."""
        return np.asarray(self.own * gradient - self.other * gradient.swapaxes(-1, -2))


class Likelihood:
    """log|W| - E sum_i gain_i G(y_i), with gains that make E[phi(y_i) y_i] = 1 at the start."""

    def __init__(self, blocks: Blocks, shapes: np.ndarray) -> None:
        self.n, self.scores = len(shapes), Scores(blocks, shapes, corners(shapes))
        self.gains: np.ndarray | None = None

    def relative_gradient(self, unmixing: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, I - E[phi(y) y'] and E[phi'(y_i) y_j^2]."""
        found = self.scores.averages(unmixing, curved=True)
        if self.gains is None:
            self.gains = 1 / found.cross.diagonal()
        value = np.linalg.slogdet(unmixing)[1] - self.gains @ found.cost
        return value, np.eye(self.n) - self.gains[:, None] * found.cross, self.gains[:, None] * found.curvature

    def __call__(self, position: np.ndarray) -> Point | None:
        n = self.n
        unmixing = position.reshape(n, n)
        value, gradient, curvature = self.relative_gradient(unmixing)
        if not np.isfinite(value):
            return None
        mixing, pairs = np.linalg.inv(unmixing), PairSolver(curvature)
        scale_curvature = np.maximum(1 + curvature.diagonal(), 0.3)

        def solve(vector: np.ndarray) -> np.ndarray:
            relative = vector.reshape(n, n) @ unmixing.T
            return ((pairs(relative) + np.diag(relative.diagonal() / scale_curvature)) @ unmixing).ravel()

        def reach(step: np.ndarray) -> float:
            return float(2 * np.abs(step.reshape(n, n) @ mixing).max())

        return Point(position, value, (gradient @ mixing.T).ravel(), solve, reach)


Solver = Callable[[Likelihood, np.ndarray, float, Callable[[], None]], tuple[np.ndarray, bool]]


def quasi_newton(
    likelihood: Likelihood, start: np.ndarray, tolerance: float, tick: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    point, converged = ascend(likelihood, start.ravel(), tolerance, 1000, tick)
    return point.position.reshape(start.shape), converged


def natural_gradient(
    likelihood: Likelihood, start: np.ndarray, tolerance: float, tick: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    """Amari's W += rate (I - E[phi(y) y']) W. The rate falls whenever a step overshoots."""
    unmixing, rate = start, 0.5
    value, gradient, curvature = likelihood.relative_gradient(unmixing)
    for _ in range(20_000):
        tick()
        if np.vdot(gradient, PairSolver(curvature)(gradient)) + np.sum(gradient.diagonal() ** 2) < 2 * tolerance:
            return unmixing, True
        trial = unmixing + rate * gradient @ unmixing
        found = likelihood.relative_gradient(trial)
        if found[0] > value - 1e-6 and np.vdot(found[1], gradient) > -0.5 * np.vdot(gradient, gradient):
            unmixing, (value, gradient, curvature), rate = trial, found, min(1.05 * rate, 1.0)
        else:
            rate /= 2
    return unmixing, False


SOLVERS: dict[str, Solver] = {"quasi-newton": quasi_newton, "natural-gradient": natural_gradient}


def solve_ica(
    blocks: Blocks, start: np.ndarray, given: np.ndarray | None, solver: Solver, tick: Callable[[], None]
) -> Solution:
    """Refine a rough solution. Given shapes go to the outputs in the order of their learnt shapes."""
    unmixing, shapes = start, learn_shapes(blocks, start)
    # A step that gains this much moves the answer by about a fiftieth of its sampling error.
    tolerance = 2e-4 * start.size / blocks.rows
    if given is not None:
        shapes = np.sort(given)[np.argsort(np.argsort(shapes))]
    else:
        for _ in range(4):
            unmixing = unit_rows(solver(Likelihood(blocks, shapes), unmixing, 300 * tolerance, tick)[0])
            before, shapes = shapes, learn_shapes(blocks, unmixing)
            if np.array_equal(before < 2, shapes < 2):
                break
    unmixing, converged = solver(Likelihood(blocks, shapes), unmixing, tolerance, tick)
    return Solution(unit_rows(unmixing), shapes, converged)
