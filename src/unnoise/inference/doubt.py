"""Doubt about what a fit has learnt, and the bands that allow for it.

The likeliest noise levels of a short series are often far off, or zero, and bands that take them as true cover too
little. So a fit keeps a few *rivals*: models whose values have the mean and covariance of the posterior, which is found
by importance sampling. The variance of an estimate is its mean squared error over them.

Noise levels have a half-Cauchy prior on the scale of their first guesses; other values have a broad normal one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unnoise.inference.optimiser import Coordinates, Objective, Optimum, usable
from unnoise.inference.points import even_points
from unnoise.results import Estimate

E = TypeVar("E", bound=Estimate)

SURE = 0.07  # a value whose standard error is below this, relative for a noise level, needs no rivals
_NORMAL = 0.2  # noise levels whose relative errors are all below this have a posterior that is as good as normal
_BROAD = 2.0  # the prior's standard deviation, in the optimiser's coordinates
_ROUNDS = 3
_LOGISTIC = 12**0.5 / np.pi  # gives arctanh of a uniform number a variance of 1
_PULLS = np.array([1.0, 0.6, 0.3, 0.0])[:, None, None]
_SPREADS = ("signal_sd", "reading_sd")


class Rival(NamedTuple):
    weight: Any  # a number; for a fleet's own models, an array with an entry for each series
    model: Any


class _Posterior:
    """Of several problems, over points (problems, trials, unknowns).

    Their entries are log(sd / scale) for noise levels, and the optimiser's coordinates for the rest.
    """

    def __init__(self, objective: Objective, coordinates: Coordinates, optimum: Optimum, problems: np.ndarray) -> None:
        self.objective, self.coordinates, self.problems, self.sd = objective, coordinates, problems, coordinates.sd
        theta, self.height = optimum.theta[problems, None], optimum.loglik[problems]
        self.peak = np.where(self.sd, np.sinh(np.abs(theta) * self.sd), theta)
        # A first guess at its shape, from the curvature. A noise level at zero may lie anywhere within its error.
        bends, axes = np.linalg.eigh(optimum.curvature[problems])
        cov = axes / (np.maximum(bends[:, None], 0.0) + _BROAD**-2) @ axes.mT
        slope = np.where(self.sd, np.copysign(np.hypot(1.0, self.peak), theta), 1.0)
        size = np.where(self.sd, np.sqrt(self.peak**2 + slope**2 * _variances(cov)[:, None]), 1.0)
        self.mean, self.cov = np.where(self.sd, np.log(size), theta), cov * (slope / size) * (slope / size).mT

    def plain(self, points: np.ndarray) -> np.ndarray:
        """Points with sd / scale in place of its logarithm."""
        return np.where(self.sd, np.exp(np.minimum(points, 100.0)), points)

    def values(self, plain: np.ndarray) -> np.ndarray:
        return self.coordinates.values(np.where(self.sd, np.arcsinh(plain), plain), self.problems)

    def loglik(self, plain: np.ndarray) -> np.ndarray:
        return usable(self.objective(self.values(plain), self.problems))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        plain, sd, own = self.plain(points), self.sd, self.coordinates
        sizes = plain[..., sd] * (own.scale[self.problems, None][..., sd] / own.start[self.problems, None][..., sd])
        prior = points[..., sd].sum(axis=2) - 0.5 * (sd.sum() + 1) * np.log1p((sizes * sizes).sum(axis=2))
        return np.asarray(self.loglik(plain) + prior - 0.5 * ((points - self.peak)[..., ~sd] ** 2).sum(2) / _BROAD**2)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and their weights. Each round draws from a logistic law with the moments found so far."""
        (count, _, p), mean, cov = self.mean.shape, self.mean, self.cov
        laws, points, density = [], np.empty((count, 0, p)), np.empty((count, 0))
        for draws in np.split(np.arctanh(even_points(8 * (p + 2) * _ROUNDS, p)), _ROUNDS):
            laws.append((mean, 1.15 * _LOGISTIC * _root(cov)))
            drawn = mean + draws @ laws[-1][1].mT
            points, density = np.hstack([points, drawn]), np.hstack([density, self.log_density(drawn)])
            logs = density - np.logaddexp.reduce([_log_logistic(points, *law) for law in laws])
            weights = np.exp(np.minimum(logs - np.sort(logs)[:, -p - 2, None], 0.0))  # clipped, so that several count
            weights /= weights.sum(axis=1, keepdims=True)
            mean, found = _moments(points, weights)
            cov = found + 0.05 * cov
        return points, weights

    def sampled_rivals(self, loose: np.ndarray) -> np.ndarray:
        points, weights = self.sample()
        spokes = _spokes(*_moments(self.plain(points), weights), loose)
        # Where the posterior is curved, or the model not valid everywhere, a point is pulled back towards the peak.
        trials = self.peak[:, None] + _PULLS * (spokes - self.peak)[:, None]
        scores = self.loglik(trials.reshape(len(trials), -1, len(self.sd))).reshape(trials.shape[:3])
        likely = scores > self.height[:, None, None] - 2 * len(self.sd) - 6
        likely[:, -1] = True
        return self.values(np.take_along_axis(trials, likely.argmax(axis=1)[:, None, :, None], axis=1)[:, 0])

    def normal_rivals(self, loose: np.ndarray) -> np.ndarray:
        """For noise levels so well known that the first guess at the posterior is as good as a sample."""
        return self.values(self.plain(_spokes(self.mean, self.cov, loose)))


def _variances(cov: np.ndarray) -> np.ndarray:
    return cov.diagonal(0, 1, 2)


def _root(cov: np.ndarray) -> np.ndarray:
    """Cholesky factors. The diagonal is raised a little, so that one problem's rounding cannot fail them all."""
    return np.linalg.cholesky(cov + np.eye(cov.shape[1]) * (1e-9 * cov + 1e-300))


def _log_logistic(points: np.ndarray, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    x = np.abs((points - mean) @ np.linalg.inv(root).mT)
    return np.asarray(-2 * (x + np.log1p(np.exp(-2 * x))).sum(axis=2) - np.log(_variances(root)).sum(1, keepdims=True))


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights[:, None] @ points
    return mean, (points - mean).mT * weights[:, None] @ (points - mean)


def _spokes(mean: np.ndarray, cov: np.ndarray, loose: np.ndarray) -> np.ndarray:
    """Two points for each unknown. Those of the `loose` ones have this mean, and the covariance that they explain."""
    own = np.where(loose[:, None] & loose[:, :, None], cov, np.eye(loose.shape[1]))
    spokes = np.linalg.solve(_root(own), cov * loose[:, :, None]) * np.sqrt(loose.sum(axis=1))[:, None, None]
    return np.asarray(mean + np.hstack([spokes, -spokes]))


def rival_values(
    objective: Objective, coordinates: Coordinates, optimum: Optimum, problems: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values (problems, 2 unknowns, unknowns) and their weights: equal for the two of each value in doubt, else 0."""
    p, curvature = optimum.theta.shape[1], optimum.curvature[problems]
    values, weights = optimum.values[problems, None].repeat(2 * p, axis=1), np.zeros((len(problems), 2 * p))
    # Otherwise nothing was learnt, or the model follows the readings exactly.
    curved = curvature.any(axis=(1, 2)) & np.isfinite(curvature).all(axis=(1, 2))
    if not len(rows := np.flatnonzero(curved & np.isfinite(optimum.loglik[problems]))):
        return values, weights
    with np.errstate(all="ignore"):
        variances = _variances(_Posterior(objective, coordinates, optimum, problems[rows]).cov)
        loose, normal = variances > SURE**2, coordinates.sd.all() & (variances.max(axis=1) < _NORMAL**2)
        weights[rows] = np.tile(loose / np.maximum(2 * loose.sum(axis=1, keepdims=True), 1), 2)
        for kind, find in ((normal, _Posterior.normal_rivals), (~normal, _Posterior.sampled_rivals)):
            if (own := kind & loose.any(axis=1)).any():
                values[rows[own]] = find(_Posterior(objective, coordinates, optimum, problems[rows[own]]), loose[own])
    return values, weights


def plausible_values(objective: Objective, coordinates: Coordinates, optimum: Optimum) -> np.ndarray:
    """Equally weighted rows of values for the rivals of one problem."""
    values, weights = rival_values(objective, coordinates, optimum, np.zeros(1, np.int64))
    return np.asarray(values[0, weights[0] > 0])


def averaged(estimate: E, others: Iterable[tuple[Any, Estimate]]) -> E:
    """The estimate with each variance replaced by its mean squared error, going by pairs (weight, other estimate).

    A weight is a number, or has an entry for each row. Estimates with other states count for the signal alone.
    """
    sums: dict[str, Any] = {}
    totals: dict[str, Any] = {}
    with np.errstate(invalid="ignore", divide="ignore"):  # infinite covariances of either sign; rows with no weight
        for weight, other in others:
            error, names = other.signal - estimate.signal, [name for name in _SPREADS if hasattr(estimate, name)]
            squares = {name: getattr(other, name) ** 2 + error * error for name in names}
            if other.state_names == estimate.state_names:
                shift = other.mean - estimate.mean
                squares["cov"] = other.cov + shift[:, :, None] * shift[:, None]
            for name, square in squares.items():  # transposed, so that a weight for each row broadcasts
                share = square.T * weight
                np.copyto(share, 0.0, where=weight == 0)
                sums[name], totals[name] = sums.get(name, 0.0) + share, totals.get(name, 0.0) + weight
        found: dict[str, Any] = {}
        for name, total in totals.items():
            mean = sums[name] / total
            found[name] = np.where(total > 0, mean if name == "cov" else np.sqrt(mean), getattr(estimate, name).T).T
    return replace(estimate, **found)


def widened(estimate: E, rivals: Sequence[Rival], run: Callable[[Any], Estimate]) -> E:
    """The estimate `averaged` over what `run` makes of each rival."""

    def others() -> Iterator[tuple[float, Estimate]]:
        for weight, model in rivals:
            with suppress(ValueError):  # these readings rule it out, or it has no form for their times
                yield weight, run(model)

    return averaged(estimate, others()) if rivals else estimate


def run_with_rivals(verb: str, run: Any, model: Any, readings: Any, method: Any, rivals: Sequence[Rival]) -> Any:
    """Do a verb by its function `run`, with bands that allow for the rivals of a fit."""
    if rivals and verb in getattr(method or model, "takes_rivals", ()):
        return run(model, readings, method, rivals)
    return widened(run(model, readings, method), rivals, lambda rival: run(rival, readings, method))
