"""KL-divergence ICA on whitened samples: solve E[phi(y) y'] = I for y = W x, with generalised Gaussian scores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise.separation.ascent import Point, ascend
from unnoise.separation.blocks import Blocks
from unnoise.separation.scores import Contrasts, Scores, learn_contrasts, learn_shapes, unit_rows

LEAST_CURVATURE = 0.01


class Solution(NamedTuple):
    unmixing: np.ndarray  # (sources, whitened channels); each output has unit variance
    kappas: np.ndarray  # as far as the scores make use of them
    converged: bool


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix @ matrix.T)
    return np.asarray((vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))) @ vectors.T @ matrix)


def rotate(blocks: Blocks, start: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
    """A rough orthogonal solution by Hyvarinen's fixed-point steps, which need not know the kind of each source."""
    n = len(start)
    unmixing, sample = _orthonormal(start), blocks.head(max(4000, 300 * n))
    for part in (sample, blocks):
        scores = Scores(part, Contrasts.robust(n))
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

    def __init__(self, blocks: Blocks, contrasts: Contrasts) -> None:
        self.n, self.scores = len(contrasts.shapes), Scores(blocks, contrasts)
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
    # A step that gains this much moves the answer by about a fiftieth of its sampling error.
    unmixing, tolerance = unit_rows(start), 2e-4 * start.size / blocks.worth
    if given is not None:
        contrasts = Contrasts.of(np.sort(given)[np.argsort(np.argsort(learn_shapes(blocks, start)[1]))])
        precisions = Scores(blocks, contrasts).averages(unmixing).precision()
    else:
        contrasts, precisions = learn_contrasts(blocks, unmixing)
        for _ in range(4):
            unmixing = unit_rows(solver(Likelihood(blocks, contrasts), unmixing, 300 * tolerance, tick)[0])
            flat = contrasts.shapes > 2
            contrasts, precisions = learn_contrasts(blocks, unmixing)
            if np.array_equal(flat, contrasts.shapes > 2):
                break
    unmixing, converged = solver(Likelihood(blocks, contrasts), unmixing, tolerance, tick)
    return Solution(unit_rows(unmixing), 1 + np.abs(precisions), converged)
