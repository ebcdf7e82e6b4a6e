"""The clean signal from the fitted candidates: their smoothers, checked for divergence and then averaged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unnoise.denoising.breaks import Levels
from unnoise.denoising.contest import Candidate, Units
from unnoise.denoising.fitting import Fitter, constants_of
from unnoise.inference.nonlinear.running import Diverged
from unnoise.models.autoregression import NeuralAutoregression

_NEGLIGIBLE = 3.0  # a candidate whose penalised cost is so far above the best's is left out
_ROUGHNESS = 1.0  # a network's cost is uncertain by this times the root of the number of readings
_UNSEEN = 0.3  # doubt about a network that its slopes do not show, in noise variances for each free value a reading
_ALLOWED = 1.0  # loss of log-likelihood
_MAX_GAP = 8
_STRAY = 6.0  # noise standard deviations between a network's estimate and the reading
_DIRECTIONS = 8
_NUDGE = 1e-6  # in standard errors


class Smoothed(NamedTuple):
    mean: np.ndarray  # NaN where the model runs wild
    variance: np.ndarray
    model: NeuralAutoregression
    cost: float = 0.0


def _constant(y: np.ndarray, rows: int) -> Smoothed:
    """The signal if all that varies in y is noise."""
    seen = y[y == y]
    centre, sd = float(seen[0] + (seen - seen[0]).mean()), float((seen - seen[0]).std(ddof=1)) if len(seen) > 1 else 0.0
    model = NeuralAutoregression(1, 0, 0.0, sd, weights=np.zeros(2), centre=centre, scale=sd or abs(centre) or 1.0)
    variance = sd**2 / len(seen) if len(seen) > 1 else np.inf
    return Smoothed(np.full(rows, centre), np.full(rows, variance), model, len(seen) / 2 + np.log(len(seen)))


def blank(y: np.ndarray, rows: int) -> Smoothed:
    """Rows that lie far from any of the readings y."""
    flat = _constant(y, rows)
    return flat._replace(variance=flat.variance + flat.model.noise_sd**2)


def _directions(root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few rows whose outer products add up to `root @ root.T`: exactly if it is small, and else on average."""
    count = root.shape[1]
    shares = np.arange(count) % _DIRECTIONS == np.arange(min(count, _DIRECTIONS))[:, None]
    return np.asarray(shares * rng.choice([-1.0, 1.0], count) @ root.T)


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


def _misfit(surprises: np.ndarray) -> float:
    """The share of a model's noise that is really signal which it fails to follow: such errors last from row to row."""
    share = float(surprises[1:] @ surprises[:-1] / (surprises @ surprises))
    return share if share > 2 / len(surprises) ** 0.5 else 0.0


class _Window:
    """Readings without their jumps. Each of `shifts` is a way in which the sizes of those may be off."""

    def __init__(self, y: np.ndarray, levels: Levels, rng: np.random.Generator) -> None:
        self.y, self.seen, self.rng = y - levels.offset, y == y, rng
        shifts = map(levels.spread_over_rows, _directions(levels.root, rng))
        self.shifts = [shift - shift[self.seen].mean() for shift in shifts]

    def _doubt(self, candidate: Candidate, z: np.ndarray) -> np.ndarray:
        """The variance that doubt about the fitted values and the jumps adds to the signal's, to first order."""
        assert candidate.fitted
        fitter, point = candidate.fitter, candidate.fitted.point
        mean, doubt = fitter.smooth(point, z)[0], np.zeros(len(z))
        for direction in _directions(fitter.doubt(candidate.fitted, z), self.rng):
            doubt += ((fitter.smooth(point + _NUDGE * direction, z)[0] - mean) / _NUDGE) ** 2
        for shift in (shift / candidate.units.scale for shift in self.shifts):
            doubt += ((fitter.smooth(point, z - _NUDGE * shift)[0] - mean) / _NUDGE + shift) ** 2
        return doubt

    def smoothed(self, candidates: Sequence[Candidate], roughness: float, best: float) -> list[Smoothed]:
        """Those of one kind that may count beside the cost `best`. The first one's doubt serves for them all."""
        parts, doubt = list[Smoothed](), None
        for candidate in candidates:
            if not candidate.fitted or candidate.penalised > best + _NEGLIGIBLE * roughness:
                break
            z, point = candidate.units.standardise(self.y), candidate.fitted.point
            try:
                loose = _loosened(candidate.fitter, point, z)
                mean, variance = candidate.fitter.smooth(loose, z)
                if not candidate.shape.hidden:
                    mean = candidate.fitter.smooth(point, z)[0]
                if not np.nanmean((z - mean) ** 2) < 4 * np.exp(point[-1]) + 1e-20:  # it does not follow the readings
                    continue
                doubt = self._doubt(candidate, z) if doubt is None else doubt
            except (Diverged, np.linalg.LinAlgError):
                continue
            parts.append(self._checked(candidate, z, mean, variance, doubt))
            best = min(best, candidate.penalised)
        return parts

    def _checked(
        self, candidate: Candidate, z: np.ndarray, mean: np.ndarray, variance: np.ndarray, doubt: np.ndarray
    ) -> Smoothed:
        assert candidate.fitted
        (centre, scale), (*weights, q, r), seen = candidate.units, constants_of(candidate.fitted.point), self.seen
        low, high = np.nanmin(z), np.nanmax(z)
        sane = (np.abs(mean - (low + high) / 2) < 2 * (high - low)) & (variance < np.inf)
        if candidate.shape.hidden:  # over a long or uncertain gap its tangents say nothing, however sure they seem
            gap = np.cumsum(seen)
            lost = (np.bincount(gap) > _MAX_GAP + 1) | (np.bincount(gap, variance > 0.5) > 0)
            sane &= np.where(seen, np.abs(z - mean) < _STRAY * r**0.5, ~lost[gap])
            doubt = doubt + r * (_UNSEEN * candidate.fitted.freedom / seen.sum() + _misfit(candidate.surprises(self.y)))
        variance = variance + np.fmin(doubt, np.where(seen, q + r, np.maximum(variance, 1.0)))
        model = NeuralAutoregression(
            *candidate.shape[:2],
            scale * q**0.5,
            scale * r**0.5,
            weights=weights,
            direct=True,
            centre=centre,
            scale=scale,
        )
        return Smoothed(np.where(sane, centre + scale * mean, np.nan), scale**2 * variance, model, candidate.penalised)


def _averaged(parts: Sequence[Smoothed], roughness: float) -> Smoothed:
    """In each row, the mixture of the parts that are sane there."""
    best = min(parts, key=lambda part: part.cost)
    means, variances = np.array([part.mean for part in parts]), np.array([part.variance for part in parts])
    cost = np.where(means == means, np.array([[part.cost / roughness] for part in parts]), np.inf)
    weights = np.where(cost <= cost.min(axis=0) + _NEGLIGIBLE, np.exp(cost.min(axis=0) - cost), 0.0)
    weights /= weights.sum(axis=0)
    away = np.where(weights > 0, means - best.model.centre, 0.0)
    shift = (weights * away).sum(axis=0)
    variance = (weights * (np.where(weights > 0, variances, 0.0) + (away - shift) ** 2)).sum(axis=0)
    return best._replace(mean=best.model.centre + shift, variance=variance)


def _worthy(networks: list[Candidate], lines: list[Candidate], linear: Smoothed, roughness: float) -> list[Candidate]:
    """Those that beat the lines under Akaike's penalty.

    If none does under Schwarz's too, they must do so clearly, and agree with the lines about the size of the noise.
    """
    bar = min((line.akaike for line in lines), default=np.inf)
    if all(network.penalised >= linear.cost for network in networks):
        bar -= roughness / 2 if linear.model.process_sd else np.inf
        networks = [network for network in networks if 0.8 < network.noise_sd / linear.model.noise_sd < 1.25]
    return [network for network in networks if network.akaike < bar]


def smooth_window(candidates: list[Candidate], y: np.ndarray, levels: Levels, rng: np.random.Generator) -> Smoothed:
    """From candidates that were fitted to y less its levels. The model is that of the last level.

    Linear models are weighed by their likelihood. A network's also says which hollow its training fell into and how
    its filter fared, so networks are weighed far more evenly, and where they disagree the band widens.
    """
    window, ranked = _Window(y, levels, rng), sorted(candidates, key=lambda candidate: candidate.penalised)
    found = _constant(window.y, len(y))
    found = found._replace(variance=found.variance + sum(shift**2 for shift in window.shifts))
    if Units.of(window.y):
        lines, networks = ([c for c in ranked if c.fitted and bool(c.shape.hidden) == kind] for kind in (False, True))
        parts = window.smoothed(lines, 1.0, found.cost)
        if any(part.cost < found.cost - _NEGLIGIBLE for part in parts):  # the constant serves only where all run wild
            found = found._replace(variance=found.variance + found.model.noise_sd**2)
        found = _averaged([found, *parts], 1.0)
        roughness = _ROUGHNESS * window.seen.sum() ** 0.5
        networks = _worthy(networks, lines, found, roughness)
        found = _averaged([found, *window.smoothed(networks, roughness, found.cost)], roughness)
    model = replace(found.model, centre=found.model.centre + levels.values[-1])
    return Smoothed(found.mean + levels.offset, found.variance + levels.timing_variance, model)
