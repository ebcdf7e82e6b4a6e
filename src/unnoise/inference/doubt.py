"""Doubt about what a fit has learnt, and the bands that allow for it.

The likeliest noise levels of a short series are often far off, or zero, and bands that take them as true cover too
little. So a fit keeps a few *rivals*: models whose values have the mean and covariance of the posterior, which is found
by importance sampling. The variance of an estimate is its mean squared error over them.

Noise levels have a half-Cauchy prior on the scale of their first guesses; other values have a broad normal one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unnoise.inference.optimiser import Coordinates, Objective, Optimum
from unnoise.inference.points import even_points
from unnoise.results import Estimate

E = TypeVar("E", bound=Estimate)

SURE = 0.07  # a value whose standard error is below this, relative for a noise level, needs no rivals
_BROAD = 2.0  # the prior's standard deviation, in the optimiser's coordinates
_ROUNDS = 3
_LOGISTIC = 12**0.5 / np.pi  # gives arctanh of a uniform number a variance of 1
_PULLS = np.array([1.0, 0.6, 0.3, 0.0])[:, None, None]


class Rival(NamedTuple):
    weight: float
    model: Any


class _Posterior:
    """Over points whose entries are log(sd / scale) for noise levels, and the optimiser's coordinates for the rest."""

    def __init__(self, objective: Objective, coordinates: Coordinates, optimum: Optimum) -> None:
        self.objective, self.coordinates, self.sd = objective, coordinates, coordinates.sd
        theta, p = optimum.theta[0], len(self.sd)
        self.peak = np.where(self.sd, np.sinh(np.abs(theta) * self.sd), theta)
        # A first guess at its shape, from the curvature. A noise level at zero may lie anywhere within its error.
        bends, axes = np.linalg.eigh(optimum.curvature[0])
        cov = axes / (np.maximum(bends, 0.0) + _BROAD**-2) @ axes.T
        slope = np.where(self.sd, np.copysign(np.hypot(1.0, self.peak), theta), 1.0)
        size = np.where(self.sd, np.sqrt(self.peak**2 + slope**2 * cov.flat[:: p + 1]), 1.0)
        self.mean, self.cov = np.where(self.sd, np.log(size), theta), cov * np.outer(slope / size, slope / size)

    def plain(self, points: np.ndarray) -> np.ndarray:
        """Points with sd / scale in place of its logarithm."""
        return np.where(self.sd, np.exp(np.minimum(points, 100.0)), points)

    def values(self, plain: np.ndarray) -> np.ndarray:
        return self.coordinates.values(np.where(self.sd, np.arcsinh(plain), plain)[None], np.zeros(1, np.int64))[0]

    def loglik(self, plain: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmax(self.objective(self.values(plain)[None], np.zeros(1, np.int64))[0], -1e300))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        plain, sd = self.plain(points), self.sd
        sizes = plain[:, sd] * (self.coordinates.scale[0, sd] / self.coordinates.start[0, sd])
        prior = points[:, sd].sum(axis=1) - 0.5 * (sd.sum() + 1) * np.log1p((sizes * sizes).sum(axis=1))
        return np.asarray(self.loglik(plain) + prior - 0.5 * ((points - self.peak)[:, ~sd] ** 2).sum(1) / _BROAD**2)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and their weights. Each round draws from a logistic law with the moments found so far."""
        p, mean, cov = len(self.sd), self.mean, self.cov
        laws, points, density = [], np.empty((0, p)), np.empty(0)
        for draws in np.split(np.arctanh(even_points(8 * (p + 2) * _ROUNDS, p)), _ROUNDS):
            laws.append((mean, 1.15 * _LOGISTIC * np.linalg.cholesky(cov)))
            drawn = mean + draws @ laws[-1][1].T
            points, density = np.vstack([points, drawn]), np.append(density, self.log_density(drawn))
            logs = density - np.logaddexp.reduce([_log_logistic(points, *law) for law in laws])
            weights = np.exp(np.minimum(logs - np.sort(logs)[-p - 2], 0.0))  # clipped, so that several points count
            weights /= weights.sum()
            mean, found = _moments(points, weights)
            cov = found + 0.05 * cov
        return points, weights


def _log_logistic(points: np.ndarray, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    x = (points - mean) @ np.linalg.inv(root).T
    return np.asarray(-2 * np.logaddexp(x, -x).sum(axis=1) - np.log(root.diagonal()).sum())


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights @ points
    return mean, (points - mean).T * weights @ (points - mean)


def plausible_values(objective: Objective, coordinates: Coordinates, optimum: Optimum) -> np.ndarray:
    """Equally weighted rows of values for a fit's rivals: two for each value that is in doubt."""
    p = optimum.theta.shape[1]
    if not (optimum.curvature[0].any() and np.isfinite(optimum.curvature[0]).all() and np.isfinite(optimum.loglik[0])):
        return np.empty((0, p))  # nothing was learnt, or the model follows the readings exactly
    posterior = _Posterior(objective, coordinates, optimum)
    loose = np.flatnonzero(posterior.cov.diagonal() > SURE**2)
    if not len(loose):
        return np.empty((0, p))
    with np.errstate(all="ignore"):
        points, weights = posterior.sample()
        mean, cov = _moments(posterior.plain(points), weights)
        own = cov[np.ix_(loose, loose)] * (1 + 1e-9 * np.eye(len(loose)))
        spokes = len(loose) ** 0.5 * np.linalg.solve(np.linalg.cholesky(own), cov[loose])
        # Where the posterior is curved, or the model not valid everywhere, a point is pulled back towards the peak.
        trials = posterior.peak + _PULLS * (mean + np.vstack([spokes, -spokes]) - posterior.peak)
        likely = posterior.loglik(trials.reshape(-1, p)).reshape(len(_PULLS), -1) > optimum.loglik[0] - 2 * p - 6
    likely[-1] = True
    return posterior.values(trials[likely.argmax(axis=0), np.arange(trials.shape[1])])


def widened(estimate: E, rivals: Sequence[Rival], run: Callable[[Any], Estimate]) -> E:
    """The estimate with each variance replaced by its mean squared error, going by what `run` makes of each rival.

    Rivals with other states count for the signal alone.
    """
    if not rivals:
        return estimate
    squares = {name: 0.0 for name in ("signal_sd", "reading_sd") if hasattr(estimate, name)}
    cov, alike, total = 0.0, 0.0, 0.0
    with np.errstate(invalid="ignore"):  # infinite covariances of either sign
        for weight, model in rivals:
            try:
                rival = run(model)
            except ValueError:  # these readings rule it out, or it has no form for their times
                continue
            error, total = rival.signal - estimate.signal, total + weight
            for name in squares:
                squares[name] += weight * (getattr(rival, name) ** 2 + error * error)
            if rival.state_names == estimate.state_names:
                shift, alike = rival.mean - estimate.mean, alike + weight
                cov += weight * (rival.cov + shift[:, :, None] * shift[:, None])
    if not total:
        return estimate
    spreads: dict[str, Any] = {name: np.sqrt(square / total) for name, square in squares.items()}
    return replace(estimate, cov=cov / alike if alike else estimate.cov, **spreads)
