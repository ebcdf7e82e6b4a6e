"""Maximum likelihood for linear models: where to start, and how trial models are scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from unnoise._kernels.lanes import WIDTH
from unnoise.inference import engine
from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.optimiser import GAIN, Coordinates, Optimum, maximise, usable
from unnoise.inference.points import even_points
from unnoise.models.base import LinearModel
from unnoise.models.parameters import Unknown
from unnoise.models.system import Readings, System
from unnoise.series import Series

MAX_UNKNOWNS = 100
_COSTLY = 8  # states above which noise levels alone are sought from one start
_BATCH = 1 << 24  # the most numbers that the trial models of one kernel call may hold
# Like an Objective, but gives the kernels' three sums along a last axis.
Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def centred(model: LinearModel, series: Series) -> Series:
    """Take out an offset that the model cannot see, since its rounding would roughen the likelihood."""
    if not model.shifts_freely:
        return series
    return replace(series, y=series.y - series.y[(series.y == series.y).argmax(axis=0), range(series.y.shape[1])])


class _Squares:
    """Trial models in which only noise levels are free. Their arrays are linear in the squares of those levels."""

    def __init__(self, parts: System, guess: np.ndarray) -> None:
        """`parts` has a model without noise, and then one for each noise level alone, at its guess."""
        self._own = {i: array for i, array in enumerate(parts) if array.ndim == 3 and len(array) > 1}
        flat = {i: array.reshape(len(array), -1) for i, array in self._own.items() if array.size}
        changes = {i: rows[1:] - rows[0] for i, rows in flat.items()}
        self._moving = {i: (flat[i][0], rows / guess[:, None] ** 2) for i, rows in changes.items() if rows.any()}
        self._system, self._room = parts, 0

    def system(self, values: np.ndarray) -> System:
        """Its first models are those of `values`. The next call overwrites it."""
        count, squares = len(values), values * values
        if count > self._room:
            arrays = (
                self._own[i][:1].repeat(count, axis=0) if i in self._own else a for i, a in enumerate(self._system)
            )
            self._system, self._room = System(*arrays), count
        for i, (base, slopes) in self._moving.items():
            np.add(squares.dot(slopes), base, out=self._system[i][:count].reshape(count, -1))
        return self._system


class Trials:
    """Scores trial values of a model's unknowns on one series."""

    def __init__(self, model: LinearModel, series: Series, unknowns: list[Unknown]) -> None:
        # Residuals and rivals are found later, when the caller may have reused the array.
        own = centred(model, series) if model.shifts_freely else replace(series, y=series.y.copy())
        self.series, self.readings = series, engine.readings_of(own)
        guess = np.array([unknown.start for unknown in unknowns])
        levels = bool(unknowns) and all(unknown.kind == "sd" for unknown in unknowns)
        parts = model.system(series, np.eye(len(guess) + 1, len(guess), -1) * guess if levels else guess[None])
        self._batch = max(_BATCH * len(parts.rates) // sum(array.size for array in parts) // WIDTH, 1) * WIDTH
        self._space = engine.space_for(parts, WIDTH)
        # A wide start is not linear in the variances, and fixed covariances make small ones invalid.
        linear = (
            levels and not (parts.wide.size or parts.observation_cov.size) and np.isfinite(parts.initial_mean).all()
        )
        self._system = _Squares(parts, guess).system if linear else partial(model.system, series)

    def _score(self, values: np.ndarray) -> np.ndarray:
        jobs = np.zeros((len(values), 4), np.int64)
        jobs[:, 0], jobs[:, 2] = np.arange(len(values)), len(self.series.y)
        return engine.score(self._system(values), self.readings, jobs, space=self._space)

    def score(self, values: np.ndarray) -> np.ndarray:
        """The kernels' three sums for each row of `values`."""
        parts = [self._score(values[first : first + self._batch]) for first in range(0, len(values), self._batch)]
        return parts[0] if len(parts) == 1 else np.vstack(parts)


def standardised(model: LinearModel, series: Series, readings: Readings) -> np.ndarray:
    error, variance = engine.innovations(model.system(series), readings, engine.whole(readings))
    return np.asarray(error / np.sqrt(np.where((variance > 0) & (variance < np.inf), variance, np.nan)))


@cache
def _scan(p: int, only_noise: bool) -> np.ndarray:
    """Offsets from the guesses, the first being 0. Of noise levels alone, only the ratios matter.

    Their peak is narrow where one level is large enough to follow a signal, and broad where none is.
    """
    points = even_points(8 if p <= 2 else 8 * min(p - 1, 6), p)
    if only_noise and p == 2:
        return np.outer([0.0, -0.9, -0.35, 0.25, 0.45, 0.65, 0.85, 1.05], [1.0, -1.0])
    if only_noise and 2 < p <= 6:
        return np.vstack([points[: -2 * p], 0.7 * np.eye(p), 1.3 * np.eye(p)])
    return points


def starting_points(scorer: Scorer, coordinates: Coordinates) -> tuple[np.ndarray, np.ndarray]:
    """Scan around the guesses. Returns values (problems, trials, unknowns), best first.

    Each trial's noise levels are scaled together to the size of its innovations. The second result
    is the kernels' sums for the guess itself.
    """
    (count, p), sd = coordinates.start.shape, coordinates.sd
    problems, spread = np.arange(count), _scan(p, bool(sd.all()))
    reach = np.where(sd, 3.0, np.where(coordinates.real, 0.5, 1.2))
    values = coordinates.values(coordinates.theta(coordinates.start)[:, None] + spread * reach, problems)
    sums = scorer(np.hstack([values, values[:, :1] * np.where(sd, 2.0, 1.0)]), problems)
    guess, doubled, sums = sums[:, 0], sums[:, -1], sums[:, :-1]
    with np.errstate(all="ignore"):
        ratio = np.sqrt(sums[..., 1:2] / np.maximum(sums[..., 2:], 1))
        ratio = np.where((ratio > 0) & (ratio < np.inf), ratio, 1.0)
        scaled, rescored = values * np.where(sd, ratio, 1.0), _rescaled(sums, ratio)
        # Where every variance is free, as doubling them shows, the sums need no second pass.
        expected = _rescaled(guess, 2.0)
        again = np.flatnonzero(~(np.abs(doubled - expected) <= 1e-7 * np.abs(expected)).all(axis=1))
    if len(again):
        rescored[again] = scorer(scaled[again], again)
    scores = usable(engine.loglik_of(np.hstack([rescored, guess[:, None]])))
    ranks = np.argsort(-scores, axis=1, kind="stable")
    if p > 2 and sd.all():  # the runner-up mostly climbs the same hill, so a good point far from the best goes second
        mixes = np.vstack([spread, spread[:1]])[ranks]
        apart = np.var(mixes - mixes[:, :1], axis=2)
        far = (apart > np.median(apart, axis=1, keepdims=True)).argmax(axis=1)
        ranks[problems, 1], ranks[problems, far] = ranks[problems, far], ranks[problems, 1]
    return np.hstack([scaled, values[:, :1]])[problems[:, None], ranks], guess


def _rescaled(sums: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    """The kernels' sums, had all standard deviations been `factor` times as large."""
    logs, squares, count = sums[..., :1], sums[..., 1:2], sums[..., 2:]
    return np.concatenate([logs + 2 * count * np.log(factor), squares / (factor * factor), count], axis=-1)


def find_maximum(
    scorer: Scorer, coordinates: Coordinates, gain: float = GAIN, tries: int | None = None
) -> tuple[Optimum, np.ndarray]:
    """Maximise each problem from its best `tries` starting points, and keep the highest. Also count its readings.

    Readings that the model follows exactly have no maximum: their noise levels are put at zero, or at rounding.
    """
    (count, p), problems = coordinates.start.shape, np.arange(len(coordinates.start))
    starts, sums = starting_points(scorer, coordinates)
    tries = tries or (1 if p <= 2 else 2 if coordinates.sd.all() else 6)
    exact = (sums[:, 1] <= 1e-26 * sums[:, 2]) & coordinates.sd.any()
    owner = problems.repeat(tries)
    several = coordinates if tries == 1 else coordinates.take(owner)

    def objective(values: np.ndarray, which: np.ndarray) -> np.ndarray:
        return engine.loglik_of(scorer(values, owner[which]))

    found = maximise(
        objective,
        several,
        starts[:, :tries].reshape(-1, p),
        gain=gain,
        skip=(exact | (sums[:, 2] < p))[owner],
        tries=tries,
    )
    if tries > 1:
        best = (found.loglik + 1e3 * gain * found.converged).reshape(count, tries).argmax(axis=1) + problems * tries
        found = Optimum(*(part[best] for part in found))
    if exact.any():
        own = problems[exact]
        found.values[own] = np.where(coordinates.sd, starts[own, 0] * (sums[own, 1:2] > 0), coordinates.start[own])
        found.theta[own] = coordinates.theta(found.values)[own]
        found.loglik[own], found.converged[own] = engine.loglik_of(scorer(found.values[own, None], own))[:, 0], True
    return found, sums[:, 2]


def require_enough(model: LinearModel, informative: float) -> None:
    if informative < len(model.free):
        raise ValueError(
            f"y has too few readings to learn {', '.join(model.free)}: after those that fix the starting state, "
            f"{informative:.0f} remain for {len(model.free)} unknowns; give more readings, or give some of the values"
        )


def fit_linear_model(
    model: LinearModel, pool: list[Series], gain: float = GAIN, tries: int | None = None, start: Fit | None = None
) -> Fit:
    """Fit one set of values to all the series in `pool`. Values that `start` has learnt replace the first guesses."""
    longest = max(pool, key=lambda series: len(series.y))
    model.require_sensors(longest)
    model = model.settled(longest)
    if len(model.free) > MAX_UNKNOWNS:
        raise ValueError(f"the model has {len(model.free)} free values; the most is {MAX_UNKNOWNS}")
    earlier, guesses = start.raw if start else {}, model.unknowns(longest)
    unknowns = [u._replace(start=earlier[u.name]) if u.name in earlier else u for u in guesses]
    unknowns = [u._replace(start=u.scale) if u.kind == "sd" and u.start < u.scale else u for u in unknowns]
    coordinates, data = Coordinates.of(unknowns), [Trials(model, series, unknowns) for series in pool]

    def scorer(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        flat = values.reshape(values.shape[0] * values.shape[1], -1)
        sums = data[0].score(flat)
        for trials in data[1:]:
            sums += trials.score(flat)
        return sums.reshape(*values.shape[:2], 3)

    def residuals(fitted: LinearModel) -> np.ndarray:
        return np.vstack([standardised(fitted, trials.series, trials.readings) for trials in data])

    if len(unknowns) > 2 and coordinates.sd.all() and len(model.state_names(longest)) > _COSTLY:
        tries = 1
    if model.free:
        optimum, informative = find_maximum(scorer, coordinates, gain, 1 if start else tries)
        require_enough(model, informative[0])
        if earlier:  # the prior of the rivals must not lean on what was learnt before
            coordinates = Coordinates.of([g if g.kind == "sd" else u for g, u in zip(guesses, unknowns, strict=True)])
        return as_fit(
            model, coordinates, optimum, residuals, objective=lambda *trials: engine.loglik_of(scorer(*trials))
        )
    sums = sum(trials.score(np.empty((1, 0))) for trials in data)
    nothing = np.empty((1, 0))
    return as_fit(
        model,
        coordinates,
        Optimum(nothing, nothing, engine.loglik_of(np.asarray(sums)), nothing, np.ones(1, bool)),
        residuals,
    )
