"""Fitting one shape of autoregression to a stretch of standardised readings.

A *point* is the weights followed by the logarithms of the process and noise variances.
"""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from unnoise.inference.dual.methods import Dual
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import Diverged, Runner, as_rows
from unnoise.models.autoregression import NeuralAutoregression, count_weights

FORGETTING = 0.9995
LOG_VARIANCES = (-60.0, 5.0)
_ENOUGH = 0.3  # a step that gains less log-likelihood than this is the last
_DAMPINGS = (0.0, *10.0 ** np.arange(-9.0, 3.0))


class Shape(NamedTuple):
    order: int
    hidden: int = 0

    @property
    def n_weights(self) -> int:
        return count_weights(self.order, self.hidden, True)

    @property
    def groups(self) -> np.ndarray:
        """For each weight: 0 on the linear path, 1 out of a unit, 2 into a unit."""
        return np.repeat([0, 1, 2, 0], [1, self.hidden, self.hidden * (self.order + 1), self.order])

    def split(self, point: np.ndarray) -> list[np.ndarray]:
        """Views of the bias, outer, offsets, inner, direct, and the log variances."""
        order, hidden = self
        parts = np.split(point, np.cumsum([1, hidden, hidden, hidden * order, order]))
        return [*parts[:3], parts[3].reshape(hidden, order), *parts[4:]]


class Fitted(NamedTuple):
    point: np.ndarray
    cov: np.ndarray
    decay: np.ndarray  # the prior precision of each weight
    cost: float  # minus the log-likelihood
    freedom: float  # the number of values that the readings, not the prior, decide


@cache
def standard_model(shape: Shape) -> NeuralAutoregression:
    """One model of each shape, so that its functions are compiled once."""
    return NeuralAutoregression(*shape, direct=True, centre=0.0, scale=1.0)


def constants_of(point: np.ndarray) -> np.ndarray:
    return np.concatenate([point[:-2], np.exp(np.clip(point[-2:], *LOG_VARIANCES))])


def point_of(constants: np.ndarray) -> np.ndarray:
    return np.concatenate([constants[:-2], np.log(np.maximum(constants[-2:], np.exp(LOG_VARIANCES[0])))])


def restandardised(shape: Shape, point: np.ndarray, stretch: float, shift: float) -> np.ndarray:
    """The same model for readings z_new, where z_old = stretch * z_new + shift."""
    bias, outer, offsets, inner, direct, levels = shape.split(point := point.copy())
    bias[:] = (bias + shift * (direct.sum() - 1)) / stretch
    offsets += shift * inner.sum(axis=1)
    outer /= stretch
    inner *= stretch
    levels -= 2 * np.log(stretch)
    return point


def _most_noise(z: np.ndarray) -> float:
    """A generous bound on the log noise variance: noise cannot exceed what nearly all steps between readings show.

    Without it, a few huge jumps would leave the likelihood nearly indifferent to the noise.
    """
    step = np.quantile(np.abs(np.diff(z[z == z])), 0.98)  # 3.3 standard deviations, for noise alone
    return max(2 * float(np.log(step / 2)), LOG_VARIANCES[0]) if step else LOG_VARIANCES[1]


class Fitter:
    """The filters for one shape."""

    def __init__(self, shape: Shape) -> None:
        functions = standard_model(shape).general()
        self.shape, self.runner = shape, Runner(functions)
        self.learner = Learner(functions, Dual(forgetting=FORGETTING, prior_sd=1.0))

    def sums(self, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Of log variances and of squared standardised innovations, and their count."""
        try:
            return self.runner.score(self.runner.start(constants_of(point)), as_rows(z[:, None], 1.0))
        except Diverged:
            return np.array([np.inf, np.inf, 1.0])

    def cost(self, point: np.ndarray, z: np.ndarray) -> float:
        return float(np.fmin(self.sums(point, z)[:2].sum() / 2, np.inf))

    def wander(self, point: np.ndarray, z: np.ndarray, passes: int) -> np.ndarray:
        """Passes of the dual filter, whose noisy steps get out of hollows that a descent would stay in."""
        constants, cov = constants_of(point), np.diag([0.1] * self.shape.n_weights + [1.0, 1.0])
        with suppress(Diverged):
            for _ in range(passes):
                state = self.learner.start(constants)
                self.learner.narrow(state, cov)
                self.learner.run(state, as_rows(z[:, None], 1.0))
                constants = self.learner.constants(state)
        return point_of(constants)

    def _scoring(self, point: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors b and rows A such that the log-likelihood has gradient A' b and Fisher information A' A."""
        innovations, slopes = self.learner.probe(self.learner.start(constants_of(point)), as_rows(z[:, None], 1.0))
        error, variance = np.nan_to_num(innovations[:, 0, 0]), np.nan_to_num(innovations[:, 0, 1], nan=np.inf)
        scales = np.concatenate([variance**-0.5, 0.5**0.5 / variance])
        A = slopes.reshape(2 * len(z), -1)
        A *= scales[:, None]
        return np.concatenate([error * scales[: len(z)], 0.5**0.5 * (error**2 / variance - 1)]), A

    def descend(self, point: np.ndarray, z: np.ndarray, decay: np.ndarray, iterations: int) -> Fitted | None:
        """Damped Fisher scoring on the extended filter's likelihood. None if the filter diverges at `point`.

        Each group of weights has a Gaussian prior, re-estimated as MacKay does. A slight reward for the
        noise variance hands to the noise whatever the readings cannot tell from the signal.
        """
        ceiling = np.array([LOG_VARIANCES[1], _most_noise(z)])
        point = np.append(point[:-2], np.minimum(point[-2:], ceiling))
        p, groups, cost, level = self.shape.n_weights, self.shape.groups, self.cost(point, z), 1
        for _ in range(iterations):
            try:
                b, A = self._scoring(point, z)
            except Diverged:
                return None
            prior = np.append(decay, [0.05, 0.05])
            information, gradient = A.T @ A + np.diag(prior), A.T @ b + np.append(-decay * point[:p], [0.0, 0.5])
            if not (np.isfinite(information).all() and np.isfinite(gradient).all()):
                return None
            if point[-1] >= ceiling[1] and gradient[-1] > 0:  # held at its bound
                information[-1, -1] += 1e3
            size = np.diagonal(information) ** -0.5
            curvature, axes = np.linalg.eigh(information * size * size[:, None])
            curvature, axes = np.maximum(curvature, 1e-14), axes * size[:, None]
            cov, gain = axes / curvature @ axes.T, 0.0
            for level in range(max(level - 2, 0), len(_DAMPINGS)):  # noqa: B020
                step = axes @ (gradient @ axes / (curvature + _DAMPINGS[level]))
                step[p:] = np.clip(step[p:], -3.0, 3.0)
                trial = point + step
                trial[p:] = np.clip(trial[p:], LOG_VARIANCES[0], ceiling)
                new = self.cost(trial, z)
                gain = cost - new + decay @ (point[:p] ** 2 - trial[:p] ** 2) / 2
                gain += 0.5 * (trial[-1] - point[-1])
                if gain > 0:
                    point, cost = trial, new
                    break
            freedom = np.bincount(groups, np.clip(1 - decay * np.diagonal(cov)[:p], 0, 1))
            decay = ((freedom + 1) / (np.bincount(groups, point[:p] ** 2) + 0.3))[groups]
            if not gain > _ENOUGH * (1 if level < 3 or self.shape.hidden else 0.1):
                break
        return Fitted(point, cov + 1e-12 * np.diag(np.diagonal(cov)), decay, cost, freedom.sum() + 2)
