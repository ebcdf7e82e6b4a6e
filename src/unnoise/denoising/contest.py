"""Candidate models that learn side by side, each scored on readings that it has not seen.

At fixed rows the candidates are fitted to the readings so far, and between them each runs as a dual filter.
Nothing, not even the units, is taken from a row before its prediction is made.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from unnoise.denoising.breaks import Levels, refined, unexplained
from unnoise.denoising.fitting import Fitted, Fitter, Shape, constants_of, most_noise, point_of, restandardised, rows_of
from unnoise.denoising.starts import linear_starts, picked_start, predictable_directions, random_start, widened
from unnoise.inference.nonlinear.running import Diverged

NETWORKS = (Shape(2, 4), Shape(3, 5), Shape(4, 4), *(Shape(9, 3, twin) for twin in range(4)), Shape(6, 6), Shape(10, 8))
SCOUTS = (Shape(3, 5), Shape(9, 3))  # on a long series, the others run only while a network beats every linear model
SHAPES = (*map(Shape, (1, 2, 3, 4, 6, 9, 16)), *NETWORKS)  # simplest first
FIRST = 8  # the rows before the first fit
WINDOW = 8192  # the most rows in one fit
TRIAL = 1024  # the rows on which a candidate that is not in contention is fitted and scored
_SHORT = 512
_WARM_UP = 256
_NETWORK_STEP = 0.03


class Units(NamedTuple):
    centre: float
    scale: float

    @classmethod
    def of(cls, y: np.ndarray) -> "Units | None":
        """None where the readings are too few, or all alike."""
        seen = y[y == y]
        if len(seen) < FIRST // 2 or np.ptp(seen) <= 4 * np.spacing(np.abs(seen).max()) or not seen.std():
            return None
        return cls(float(seen.mean()), float(seen.std()))

    def standardise(self, y: np.ndarray) -> np.ndarray:
        return (y - self.centre) / self.scale


@dataclass(eq=False)
class Candidate:
    """`fitted` and `reached` are in `units`."""

    fitter: Fitter
    units: Units
    fitted: Fitted | None = None
    reached: np.ndarray | None = None  # where its dual filter last ended
    contending: bool = True
    penalised: float = np.inf  # its cost on the whole window plus Schwarz's penalty; inf if it was not fitted to that

    @property
    def shape(self) -> Shape:
        return self.fitter.shape

    @property
    def akaike(self) -> float:
        """Like `penalised`, with Akaike's milder penalty."""
        return self.fitted.cost + self.fitted.freedom if self.fitted and self.penalised < np.inf else np.inf

    @property
    def noise_sd(self) -> float:
        return float(self.units.scale * np.exp(self.fitted.point[-1] / 2)) if self.fitted else np.inf

    def surprises(self, y: np.ndarray) -> np.ndarray:
        assert self.fitted
        return self.fitter.surprises(self.fitted.point, self.units.standardise(y))

    def points(self, units: Units) -> list[np.ndarray]:
        """Where it has got to, in new units."""
        known = [] if self.fitted is None else [self.fitted.point]
        stretch, shift = units.scale / self.units.scale, (units.centre - self.units.centre) / self.units.scale
        known += [] if self.reached is None else [self.reached]
        return [restandardised(self.shape, point, stretch, shift) for point in known]


def stretches(rows: int) -> Iterator[tuple[int, int]]:
    """The rows between fits. They do not depend on `rows`, except that they end there."""
    start, stop = 0, FIRST
    while start < rows:
        yield start, min(stop, rows)
        start, stop = stop, stop + (1 << stop.bit_length() - 2 if stop < TRIAL else min(stop, WINDOW))


def _latest(z: np.ndarray, rows: int) -> np.ndarray:
    """So many of the last rows, unless they are mostly blank."""
    return z[-rows:] if np.count_nonzero(z[-rows:] == z[-rows:]) > rows // 4 else z


def _cautious(cov: np.ndarray, shape: Shape) -> np.ndarray:
    """A network is linear in its weights only over short steps, however little the readings say about them."""
    if not shape.hidden:
        return cov
    spread, axes = np.linalg.eigh(cov)
    return np.asarray(axes / (1 / np.maximum(spread, 1e-14) + _NETWORK_STEP**-2) @ axes.T)


class Contest:
    def __init__(self, rng: np.random.Generator) -> None:
        self.candidates: dict[Shape, Candidate] = {}
        self._rng = rng

    def _favourite(self) -> Candidate:
        return min(self.candidates.values(), key=lambda candidate: candidate.penalised)

    def _wanted(self, shape: Shape, rows: int, curved: bool) -> bool:
        """On a short series a network owes much to its random start, so one that shows promise is given twins."""
        if not shape.twin:
            return not shape.hidden or shape in SCOUTS or curved or rows < _SHORT
        linear = min(c.akaike for c in self.candidates.values() if not c.shape.hidden)
        return rows < _SHORT and any(c.akaike < linear for c in self.candidates.values() if c.shape[:2] == shape[:2])

    def _keep_best_twin(self) -> None:
        for twin in [candidate for shape, candidate in self.candidates.items() if shape.twin]:
            first = self.candidates[twin.shape._replace(twin=0)]
            if twin.penalised < first.penalised:
                self.candidates[first.shape] = replace(twin, fitter=first.fitter)

    def level(self, levels: Levels, y: np.ndarray, linear: bool = False) -> Levels:
        """The levels as the favourite sees them. A `linear` one finds them from however poor a guess."""
        able = [c for c in self.candidates.values() if c.fitted and not (linear and c.shape.hidden)]
        if len(levels.values) == 1 or not able:
            return levels
        best = min(able, key=lambda candidate: candidate.penalised)
        return refined(levels, y, best.surprises, max(1e-4 * best.units.scale, 1e3 * np.spacing(np.nanmax(np.abs(y)))))

    def outliers(self, y: np.ndarray) -> np.ndarray:
        """The sizes of those that the favourite sees, in standard deviations; 0 in other rows."""
        if self.candidates and self._favourite().fitted and np.count_nonzero(y == y) > 4 * FIRST:
            return unexplained(y, self._favourite().surprises)
        return np.zeros(len(y))

    def refit(self, y: np.ndarray, last: bool = False) -> None:
        """Fit the candidates to a window of readings; with `last`, only those in contention."""
        units = Units.of(y)
        if units is None:
            self.candidates.clear()
            return
        z, seen = units.standardise(y), np.count_nonzero(y == y)
        directions, simpler = predictable_directions(z), list[Candidate]()
        leader = self._favourite().shape if self.candidates else None
        curved = leader is not None and leader.hidden > 0
        if len(y) >= _SHORT:
            self._keep_best_twin()
        for shape in SHAPES:
            if seen < 3 * shape.n_weights - 2 or not self._wanted(shape, len(y), curved):
                self.candidates.pop(shape, None)
                continue
            if shape not in self.candidates:
                late = shape.hidden > 0 and shape not in SCOUTS and len(y) > 2 * TRIAL  # it must first pass a trial
                if late and last:
                    continue
                self.candidates[shape] = Candidate(Fitter(shape), units, contending=not late)
            candidate = self.candidates[shape]
            whole = candidate.contending or (shape.order <= 4 and not shape.hidden)
            if whole or not last:
                patient = (not shape.hidden and shape.order <= 9) or (shape == leader and len(y) >= _SHORT)
                iterations = 30 if patient else 12 if candidate.contending else 4
                self._refit(candidate, units, z if whole else _latest(z, TRIAL), simpler, directions, iterations)
                simpler.append(candidate)
            fitted = candidate.fitted
            least = shape.order + 3 + shape.hidden  # values that count even where the prior holds them at zero
            candidate.penalised = (
                fitted.cost + max(fitted.freedom, least) * np.log(seen) / 2 if fitted and whole else np.inf
            )

    def _refit(
        self,
        candidate: Candidate,
        units: Units,
        z: np.ndarray,
        simpler: list[Candidate],
        directions: np.ndarray,
        iterations: int,
    ) -> None:
        fitter, shape, starts = candidate.fitter, candidate.shape, candidate.points(units)
        nested = [c for c in simpler if c.shape.order <= shape.order and c.shape.hidden <= shape.hidden]
        nested = [c for c in nested if c.shape.hidden or not shape.hidden]  # from a line, a network stays a line
        parent = min(nested, key=lambda c: c.penalised, default=None)
        if parent and parent.fitted and not shape.twin:
            starts.append(widened(parent.fitted.point, parent.shape, shape, self._rng))
        if not shape.hidden:
            ranked = fitter.ranked([*starts, *linear_starts(fitter, _latest(z, 2 * TRIAL), directions)], z)
        else:
            ranked = fitter.ranked(starts, z)[:1]
            starts = [fitter.wander(point, z, 1) for _, point in ranked]
            if not starts or len(z) <= 2 * TRIAL:
                starts.append((picked_start if len(z) < _SHORT else random_start)(fitter, z, self._rng))
            ranked = sorted(ranked + fitter.ranked(starts, z), key=itemgetter(0))
        decay = candidate.fitted.decay if candidate.fitted else np.ones(shape.n_weights)
        descents = (fitter.descend(point, z, decay, iterations, most_noise(z)) for _, point in ranked)
        candidate.fitted = next(filter(None, descents), None)
        candidate.units, candidate.reached = units, None

    def predict(self, y: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The mean and variance (2, shapes, rows) of rows start to stop; NaN where a shape has none or diverged."""
        found = np.full((2, len(SHAPES), stop - start), np.nan)
        for shape, candidate in self.candidates.items():
            if candidate.fitted is None:
                continue
            learner, units = candidate.fitter.learner, candidate.units
            first, end = max(start - _WARM_UP, 0), stop if candidate.contending else min(stop, start + TRIAL)
            past, new = np.split(units.standardise(y[first:end]), [start - first])
            state, innovations = learner.start(constants_of(candidate.fitted.point)), np.full((len(new), 1, 3), np.nan)
            with suppress(Diverged, np.linalg.LinAlgError):
                learner.probe(state, rows_of(past))
                learner.narrow(state, _cautious(candidate.fitted.cov, shape))
                learner.run(state, rows_of(new), innovations=innovations)
                candidate.reached = point_of(learner.constants(state))
            mean, variance = innovations[:, 0, 2], innovations[:, 0, 1]
            found[:, SHAPES.index(shape), : len(new)] = units.centre + units.scale * mean, units.scale**2 * variance
        return found

    def judge(self, y: np.ndarray, found: np.ndarray) -> None:
        """Score the predictions of y, and keep in contention the candidates that may be the best."""
        (mean, variance), seen = found, y == y
        density = (-0.5 * np.log(variance) - 10.5 * np.log1p((y - mean) ** 2 / (20 * variance)))[:, seen]  # Student's t
        density[~np.isfinite(density)] = np.nan
        counts = np.count_nonzero(density == density, axis=1)
        if counts.max() < TRIAL // 2:  # too few to judge by
            return
        leader = np.where(counts == counts.max(), np.nansum(density, axis=1), -np.inf).argmax()
        misses = np.nan_to_num((y - mean)[:, seen][:, :TRIAL] ** 2, nan=np.inf).mean(axis=1)
        favourite, best_simpler = self._favourite(), -np.inf
        for k, (shape, own, count) in enumerate(zip(SHAPES, density - density[leader], counts, strict=True)):
            if not (candidate := self.candidates.get(shape)):
                continue
            own = own[own == own]
            whole = len(own) and count >= seen[: len(y) if candidate.contending else TRIAL].sum()
            score, doubt = (own.mean(), own.std() / len(own) ** 0.5) if whole else (-np.inf, 0.0)
            hopeful = score + doubt >= 0 and score - doubt / 2 > best_simpler
            hopeful |= shape.hidden > 0 and misses[k] < min(0.9 * misses[:k].min(), 1.5 * misses.min())
            candidate.contending = bool(hopeful or (candidate is favourite and whole))
            best_simpler = max(best_simpler, score)
