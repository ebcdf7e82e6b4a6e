"""The clean signal from the fitted candidates: their smoothers, checked for divergence and then averaged."""

from typing import NamedTuple

import numpy as np

from unnoise.denoising.contest import WINDOW, Candidate, Units
from unnoise.denoising.fitting import Fitted, Fitter, constants_of
from unnoise.inference.nonlinear.running import Diverged, as_rows
from unnoise.models.autoregression import NeuralAutoregression

_NEGLIGIBLE = 3.0  # a candidate whose penalised cost is so far above the best's is left out
_ALLOWED = 1.0  # loss of log-likelihood
_LONGEST_GAP = 8
_STRAY = 6.0  # noise standard deviations between a network's estimate and the reading
_DIRECTIONS = 8
_NUDGE = 1e-3  # in standard errors


class Smoothed(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    model: NeuralAutoregression


def constant(y: np.ndarray, rows: int) -> Smoothed:
    """The signal if all that varies in y is noise."""
    seen = y[y == y]
    centre, sd = float(seen[0] + (seen - seen[0]).mean()), float((seen - seen[0]).std(ddof=1)) if len(seen) > 1 else 0.0
    model = NeuralAutoregression(1, 0, 0.0, sd, weights=np.zeros(2), centre=centre, scale=sd or abs(centre) or 1.0)
    return Smoothed(np.full(rows, centre), np.full(rows, sd**2 / len(seen) if len(seen) > 1 else np.inf), model)


def _loosened(fitter: Fitter, point: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The point with as much process noise as the readings allow.

    The likeliest amount is often none, which would claim that the learnt rule is exact.
    """
    limit, step = fitter.cost(point, z) + _ALLOWED, 32.0
    while (step := step / 2) > 0.2:
        trial = point + step * np.eye(len(point))[-2]
        if fitter.cost(trial, z) < limit:
            point = trial
    return point


def _smoothed(candidate: Candidate, fitted: Fitted, y: np.ndarray, rng: np.random.Generator) -> Smoothed | None:
    """None if the smoother diverges or does not follow the readings; NaN in rows where it runs wild.

    The variance includes what the doubt about the fitted values implies, to first order.
    """
    runner, (centre, scale), z = candidate.fitter.runner, candidate.units, candidate.units.standardise(y)
    rows, (*weights, q, r), count = as_rows(z[:, None], 1.0), constants_of(fitted.point), len(fitted.point)
    turn = np.eye(count) if count <= _DIRECTIONS else rng.choice([-1, 1], (count, _DIRECTIONS)) / _DIRECTIONS**0.5
    try:
        points = [
            fitted.point,
            _loosened(candidate.fitter, fitted.point, z),
            *(fitted.point + _NUDGE * (np.linalg.cholesky(fitted.cov) @ turn).T),
        ]
        tracks = (runner.smooth(runner.start(constants_of(point)), rows) for point in points)
        mean, loose = next(tracks).signal[:, 0], next(tracks)
        variance = loose.signal_sd[:, 0] ** 2
        doubt = sum(((other.signal[:, 0] - mean) / _NUDGE) ** 2 for other in tracks)
    except (Diverged, np.linalg.LinAlgError):
        return None
    if not np.nanmean((z - mean) ** 2) < 4 * r + 1e-20:
        return None
    low, high, seen = np.nanmin(z), np.nanmax(z), z == z
    sane = (np.abs(mean - (low + high) / 2) < 2 * (high - low)) & (variance < np.inf)
    if candidate.shape.hidden:  # over a long or uncertain gap a network's tangents say nothing, however sure they seem
        gap = np.cumsum(seen)
        lost = (np.bincount(gap) > _LONGEST_GAP + 1) | (np.bincount(gap, variance > 0.5) > 0)
        sane &= np.where(seen, np.abs(z - mean) < _STRAY * r**0.5, ~lost[gap])
    variance = variance + np.fmin(doubt, np.where(seen, q + r, np.maximum(variance, 1.0)))
    model = NeuralAutoregression(
        *candidate.shape, scale * q**0.5, scale * r**0.5, weights=weights, direct=True, centre=centre, scale=scale
    )
    return Smoothed(np.where(sane, centre + scale * mean, np.nan), scale**2 * variance, model)


def smooth_stretch(
    candidates: list[Candidate], y: np.ndarray, start: int, stop: int, rng: np.random.Generator
) -> Smoothed:
    """Rows start to stop, from candidates that were fitted to the window that ends at `stop`."""
    window, own = y[max(stop - WINDOW, 0) : stop], slice(start - stop, None)
    seen = np.count_nonzero(window == window)
    flat = constant(window if seen else y, stop - start)
    if Units.of(window) is None:
        return flat if seen else flat._replace(variance=flat.variance + flat.model.noise_sd**2)
    costs, parts = [seen / 2 + np.log(seen)], [flat]
    best, unfilled = costs[0], False
    for candidate in sorted(candidates, key=lambda c: c.penalised):
        if candidate.fitted is None or candidate.penalised > (costs[0] if unfilled else best) + _NEGLIGIBLE:
            break
        if part := _smoothed(candidate, candidate.fitted, window, rng):
            parts.append(part._replace(mean=part.mean[own], variance=part.variance[own]))
            costs.append(candidate.penalised)
            best, unfilled = min(costs), bool(np.isnan([p.mean for p in parts[1:]]).all(axis=0).any())
    means, variances = np.array([p.mean for p in parts]), np.array([p.variance for p in parts])
    if best < costs[0] - _NEGLIGIBLE:  # the constant then serves only where all else ran wild
        variances[0] += flat.model.noise_sd**2
    cost = np.where(means == means, np.array(costs)[:, None], np.inf)
    weights = np.where(cost <= cost.min(axis=0) + _NEGLIGIBLE, np.exp(cost.min(axis=0) - cost), 0.0)
    weights /= weights.sum(axis=0)
    away = np.where(weights > 0, means - flat.mean, 0.0)
    shift = (weights * away).sum(axis=0)
    variance = (weights * (np.where(weights > 0, variances, 0.0) + (away - shift) ** 2)).sum(axis=0)
    return Smoothed(flat.mean + shift, variance, parts[int(np.argmin(costs))].model)
