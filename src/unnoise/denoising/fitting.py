"""Fitting one shape of autoregression to a stretch of standardised readings.

A *point* is the weights followed by the logarithms of the process and noise variances.
"""

import math
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from unnoise._kernels.nonlinear import Rows
from unnoise.inference.dual.methods import Dual
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import Diverged, as_rows
from unnoise.models.autoregression import NeuralAutoregression, count_weights

FORGETTING = 0.9995
LOG_VARIANCES = (-60.0, 5.0)
_ENOUGH = 0.3  # a step that gains less log-likelihood than this is the last
_LOOSE = (0.05, 0.05)  # the prior precision of the log variances
_DAMPINGS = (0.0, *10.0 ** np.arange(-9.0, 3.0))


class Shape(NamedTuple):
    order: int
    hidden: int = 0
    twin: int = 0  # tells apart networks of one size that are trained apart

    @property
    def n_weights(self) -> int:
        return count_weights(self.order, self.hidden, True)

    @property
    def groups(self) -> np.ndarray:
        """For each weight: 0 on the linear path, 1 out of a unit, 2 into a unit."""
        return np.repeat([0, 1, 2, 0], [1, self.hidden, self.hidden * (self.order + 1), self.order])

    def split(self, point: np.ndarray) -> list[np.ndarray]:
        """Views of the bias, outer, offsets, inner, direct, and the log variances."""
        order, hidden, _ = self
        parts = np.split(point, np.cumsum([1, hidden, hidden, hidden * order, order]))
        return [*parts[:3], parts[3].reshape(hidden, order), *parts[4:]]


class Fitted(NamedTuple):
    point: np.ndarray
    cov: np.ndarray
    decay: np.ndarray  # the prior precision of each weight
    cost: float  # minus the log-likelihood
    freedom: float  # the number of values that the readings, not the prior, decide


@cache
def standard_model(order: int, hidden: int) -> NeuralAutoregression:
    """One model of each size, so that its functions are compiled once."""
    return NeuralAutoregression(order, hidden, direct=True, centre=0.0, scale=1.0)


def rows_of(z: np.ndarray) -> Rows:
    return as_rows(z[:, None], 1.0)


def constants_of(point: np.ndarray) -> np.ndarray:
    constants, (low, high) = point.copy(), LOG_VARIANCES
    constants[-2:] = [math.exp(min(max(level, low), high)) for level in point[-2:].tolist()]
    return constants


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


def most_noise(z: np.ndarray) -> float:
    """A generous bound on the log noise variance: noise cannot exceed what nearly all steps between readings show.

    Without it, a few huge moves would leave the likelihood nearly indifferent to the noise.
    """
    seen, bounds = z[z == z], []
    for order in (1, 3):  # higher differences cancel more of a smooth signal
        sizes = np.sort(np.abs(np.diff(seen, order))) / math.comb(2 * order, order) ** 0.5
        bounds.append(sizes[int(0.98 * len(sizes))] / 2.33 * (1.25 + 2 * order / len(seen) ** 0.5))
    return max(2 * math.log(min(bounds)), LOG_VARIANCES[0]) if min(bounds) else LOG_VARIANCES[1]


class Fitter:
    """The filters for one shape."""

    def __init__(self, shape: Shape) -> None:
        functions = standard_model(shape.order, shape.hidden).general()
        method = Dual(forgetting=FORGETTING, prior_sd=1.0)
        self.shape, self.learner = shape, Learner(functions, method)
        self._frozen = Learner(functions, method, frozen=True)

    def sums(self, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Of log variances and of squared standardised innovations, and their count."""
        try:
            return self._frozen.run(self._frozen.start(constants_of(point)), rows_of(z))
        except Diverged:
            return np.array([np.inf, np.inf, 1.0])

    def cost(self, point: np.ndarray, z: np.ndarray) -> float:
        logs, squares, _ = self.sums(point, z).tolist()
        return (logs + squares) / 2 if logs + squares < np.inf else np.inf

    def ranked(self, points: list[np.ndarray], z: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Each point after its cost, the best first."""
        return sorted(((self.cost(point, z), point) for point in points), key=itemgetter(0))

    def surprises(self, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The standardised innovations of the readings; NaN from where the filter diverges."""
        found = np.full((len(z), 1, 3), np.nan)
        with suppress(Diverged):
            self._frozen.run(self._frozen.start(constants_of(point)), rows_of(z), innovations=found)
        return np.asarray((found[:, 0, 0] / np.sqrt(found[:, 0, 1]))[z == z])

    def smooth(self, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The signal's mean and variance."""
        return self._frozen.smooth_first_state(self._frozen.start(constants_of(point)), rows_of(z))

    def doubt(self, fitted: Fitted, z: np.ndarray) -> np.ndarray:
        """A root of the covariance at the fitted point. `fitted.cov`, from one step earlier, has other narrow axes."""
        prior = np.diag(np.append(fitted.decay, _LOOSE) ** 0.5)
        return np.linalg.inv(np.linalg.qr(np.vstack([self._scoring(fitted.point, z)[1], prior]), "r"))

    def wander(self, point: np.ndarray, z: np.ndarray, passes: int) -> np.ndarray:
        """Passes of the dual filter, whose noisy steps get out of hollows that a descent would stay in."""
        constants, cov = constants_of(point), np.diag([0.1] * self.shape.n_weights + [1.0, 1.0])
        with suppress(Diverged):
            for _ in range(passes):
                state = self.learner.start(constants)
                self.learner.narrow(state, cov)
                self.learner.run(state, rows_of(z))
                constants = self.learner.constants(state)
        return point_of(constants)

    def _scoring(self, point: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors b and rows A such that the log-likelihood has gradient A' b and Fisher information A' A."""
        innovations, slopes = self.learner.probe(self.learner.start(constants_of(point)), rows_of(z))
        error, variance = np.where(z == z, innovations[:, 0, :2].T, [[0.0], [np.inf]])
        scales = np.concatenate([variance**-0.5, 0.5**0.5 / variance])
        A = slopes.reshape(2 * len(z), -1)
        A *= scales[:, None]
        return np.concatenate([error * scales[: len(z)], 0.5**0.5 * (error**2 / variance - 1)]), A

    def descend(
        self, point: np.ndarray, z: np.ndarray, decay: np.ndarray, iterations: int, noisiest: float
    ) -> Fitted | None:
        """Damped Fisher scoring on the extended filter's likelihood. None if the filter diverges at `point`.

        Each group of weights has a Gaussian prior, re-estimated as MacKay does. A slight reward for the
        noise variance hands to the noise whatever the readings cannot tell from the signal, up to `noisiest`.
        """
        ceiling = np.array([LOG_VARIANCES[1], noisiest])
        point = np.append(point[:-2], np.minimum(point[-2:], ceiling))
        p, groups, cost, level = self.shape.n_weights, self.shape.groups, self.cost(point, z), 1
        for _ in range(iterations):
            try:
                b, A = self._scoring(point, z)
            except Diverged:
                return None
            prior = np.append(decay, _LOOSE)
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
