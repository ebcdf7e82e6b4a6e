"""KL-divergence ICA on whitened samples: solve E[phi(y) y'] = I for y = W x, with generalised Gaussian scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise._kernels.sources import COST, PRECISION, PULL
from unnoise.separation.ascent import ascend, first_point
from unnoise.separation.blocks import Blocks
from unnoise.separation.matrices import PairSolver, identity, inverse_and_log_det, unit_rows
from unnoise.separation.scores import averages, contrasts_of, learn_contrasts, learn_shapes


class Solution(NamedTuple):
    unmixing: np.ndarray  # (sources, whitened channels); each output has unit variance
    kappas: np.ndarray  # as far as the scores make use of them
    converged: bool


class Likelihood:
    """log|W| - E sum_i gain_i G(y_i), with gains that make E[phi(y_i) y_i] = 1 at the start."""

    def __init__(self, blocks: Blocks, contrasts: np.ndarray) -> None:
        self.blocks, self.contrasts, self.n = blocks, contrasts, contrasts.shape[1]
        self.gains: np.ndarray | None = None

    def __call__(self, position: np.ndarray) -> "Unmixing | None":
        matrix = position.reshape(self.n, self.n)
        means, products = averages(self.blocks, matrix, self.contrasts, 2)
        if self.gains is None:
            self.gains = 1 / means[PULL]
        cost = float(self.gains @ means[COST])
        return Unmixing(matrix, cost, products * self.gains[:, None]) if math.isfinite(cost) else None


class Unmixing:
    """One point of a likelihood. `products` holds E[phi(y) y'] and E[phi'(y_i) y_j^2]."""

    def __init__(self, matrix: np.ndarray, cost: float, products: np.ndarray) -> None:
        self.matrix, self.position = matrix, matrix.ravel()
        self.mixing, log_det = inverse_and_log_det(matrix)
        self.value, self.relative = log_det - cost, identity(len(matrix)) - products[0]
        self.gradient = (self.relative @ self.mixing.T).ravel()
        self.pairs = PairSolver(products[1], scales=True)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return np.asarray(self.pairs(vector.reshape(self.matrix.shape) @ self.matrix.T) @ self.matrix).ravel()

    def reach(self, step: np.ndarray) -> float:
        return 2 * float(np.abs(step.reshape(self.matrix.shape) @ self.mixing).max())


Solver = Callable[[Likelihood, np.ndarray, float, Callable[[], None]], tuple[np.ndarray, bool]]


def quasi_newton(
    likelihood: Likelihood, start: np.ndarray, tolerance: float, tick: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    point, converged = ascend(likelihood, start.ravel(), tolerance, 1000, tick)
    return point.matrix, converged


def natural_gradient(
    likelihood: Likelihood, start: np.ndarray, tolerance: float, tick: Callable[[], None]
) -> tuple[np.ndarray, bool]:
    """Amari's W += rate (I - E[phi(y) y']) W. The rate falls whenever a step overshoots."""
    point, rate = first_point(likelihood, start.ravel()), 0.5
    for _ in range(20_000):
        tick()
        gradient = point.relative
        if np.vdot(gradient, point.pairs(gradient)) < 2 * tolerance:
            return point.matrix, True
        trial = likelihood((point.matrix + rate * gradient @ point.matrix).ravel())
        if trial and trial.value > point.value - 1e-6 and np.vdot(trial.relative + 0.5 * gradient, gradient) > 0:
            point, rate = trial, min(1.05 * rate, 1.0)
        else:
            rate /= 2
    return point.matrix, False


SOLVERS: dict[str, Solver] = {"quasi-newton": quasi_newton, "natural-gradient": natural_gradient}


def solve_ica(
    blocks: Blocks, start: np.ndarray, given: np.ndarray | None, solver: Solver, tick: Callable[[], None]
) -> Solution:
    """Refine a rough solution. Given shapes go to the outputs in the order of their learnt shapes."""
    # A step that gains this much moves the answer by about a fiftieth of its sampling error.
    unmixing, tolerance = unit_rows(start), 2e-4 * start.size / blocks.worth
    if given is not None:
        contrasts = contrasts_of(np.sort(given)[np.argsort(np.argsort(learn_shapes(blocks, start)[1]))])
        precisions = averages(blocks, unmixing, contrasts)[0][PRECISION]
    else:
        contrasts, precisions = learn_contrasts(blocks, unmixing)
        for _ in range(4):
            rough = solver(Likelihood(blocks, contrasts), unmixing, 300 * tolerance, tick)[0]
            if (rough == unmixing).all():
                break
            unmixing = unit_rows(rough)
            flat = (contrasts[0] > 2).tolist()
            contrasts, precisions = learn_contrasts(blocks, unmixing)
            if flat == (contrasts[0] > 2).tolist():
                break
    unmixing, converged = solver(Likelihood(blocks, contrasts), unmixing, tolerance, tick)
    return Solution(unit_rows(unmixing), 1 + np.abs(precisions), converged)
