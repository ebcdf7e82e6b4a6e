"""Maximum likelihood over a fleet: one set of values for all series, or one for each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise._kernels import fleet
from unnoise.inference import engine, fitting
from unnoise.inference.fleet.fitted import FleetFit, FleetModel
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.packed import Packed, batches, series_at
from unnoise.inference.fleet.passes import Processor, jobs_of
from unnoise.inference.fleet.results import report
from unnoise.inference.fleet.threads import run_tasks
from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.optimiser import Coordinates, Optimum, maximise
from unnoise.models.base import LinearModel, Model
from unnoise.models.structural import Structural
from unnoise.models.system import read_only
from unnoise.series import Series

_NUMBERS = 1 << 22  # the most that the trial models, or the jobs, of one kernel call may hold
_RESIDUAL_ROWS = 1_000_000  # a pooled fit is diagnosed on its first series, up to about this many rows


class Scoring:
    """A packed fleet made ready to score trial models on."""

    def __init__(self, model: LinearModel, packed: Packed, stand_in: Series, processor: Processor) -> None:
        self.model, self.packed, self.stand_in = model, packed, stand_in
        y = packed.readings.y
        centred, self.changes = np.empty_like(y), np.empty((len(packed.members), y.shape[1]))
        fleet.size_up(y, packed.starts, centred, self.changes)
        readings = packed.readings._replace(y=read_only(centred)) if model.shifts_freely else packed.readings
        self.readings = processor.place(readings)
        guess = np.array([[unknown.start for unknown in model.unknowns(packed.longest)]])
        self.most_models = max(_NUMBERS // sum(array.size for array in model.system(stand_in, guess)) // 8, 1) * 8

    def each(self, processor: Processor, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The kernels' sums (series, trials, 3) for values (series, trials, unknowns)."""
        flat, owners, sums = values.reshape(-1, values.shape[2]), which.repeat(values.shape[1]), []
        for start in range(0, len(flat), self.most_models):
            own = slice(start, start + self.most_models)
            jobs = jobs_of(self.packed.starts, owners[own], np.arange(len(flat[own])))
            sums.append(processor.run("loglik", self.model.system(self.stand_in, flat[own]), self.readings, jobs, None))
        return np.concatenate(sums).reshape(*values.shape[:2], 3)

    def pooled(self, processor: Processor, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The kernels' sums (trials, 3) over the series `which`, for values (trials, unknowns)."""
        sums = np.zeros((len(values), 3))
        for start in range(0, len(values), self.most_models):
            system = self.model.system(self.stand_in, values[start : start + self.most_models])
            trials = len(system.rates)
            for part in np.array_split(which, 4 * len(which) * trials // _NUMBERS + 1):
                jobs = jobs_of(self.packed.starts, part.repeat(trials), np.tile(np.arange(trials), len(part)))
                scores = processor.run("loglik", system, self.readings, jobs, None)
                sums[start : start + trials] += (
                    np.ascontiguousarray(scores.reshape(len(part), -1).T).sum(1).reshape(-1, 3)
                )
        return sums

    def coordinates(self, which: np.ndarray) -> Coordinates:
        """Guesses and scales for each series, as it would get alone."""
        model, packed = self.model, self.packed
        first = model.unknowns(packed.longest)
        found = np.empty((len(which), 2, len(first)))

        def guesses(series: Series) -> np.ndarray:
            return np.array([(unknown.start, unknown.scale) for unknown in model.unknowns(series)]).T

        # The guesses of a sum of components are proportional to the typical step, where they depend on it at all.
        scalable = isinstance(model, Structural) and len(model.noise) == 1
        quick = scalable & (packed.alike or not len(packed.readings.times)) & self.changes[which].all(axis=1)
        lengths = packed.members.lengths[which]
        for length in np.unique(lengths[quick]).tolist():
            own, ramp = quick & (lengths == length), np.arange(float(length))[:, None].repeat(model.n_sensors, axis=1)
            timeline = replace(packed.longest.timeline, size=length)
            one, two = (guesses(Series(ramp * step, timeline)) for step in (1, 2))
            found[own] = one * np.where(one == two, 1.0, self.changes[which[own]].mean(axis=1)[:, None, None])
        for k in np.flatnonzero(~quick):
            found[k] = guesses(packed.series(which[k]))
        return Coordinates([unknown.kind for unknown in first], found[:, 0], found[:, 1])


def _residuals(model: LinearModel, series: Series) -> np.ndarray:
    return fitting.standardised(model, series, engine.readings_of(fitting.centred(model, series)))


def fit_each(scoring: Scoring, processor: Processor, alone: Callable[[int], Fit], attempt: Any) -> FleetFit:
    """Fit batches of series side by side. A series that gives no sound maximum there is left to `alone`."""
    model, members, which = scoring.model, scoring.packed.members, scoring.packed.ordinary
    count, p = len(members), len(model.free)
    tasks = processor.fitting_batches(members.lengths[which], p)

    def climb(own: slice) -> tuple[Coordinates, Optimum, np.ndarray]:
        def scorer(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
            return scoring.each(processor.within_task(), values, which[own][problems])

        coordinates = scoring.coordinates(which[own])
        return coordinates, *fitting.find_maximum(scorer, coordinates)

    found = run_tasks(climb, tasks, processor.threads)
    values, loglik, converged = np.full((count, p), np.nan), np.full(count, np.nan), np.zeros(count, bool)
    task_of, place = np.zeros((2, count), np.int64)
    for k, (own, (_, optimum, informative)) in enumerate(zip(tasks, found, strict=True)):
        sound = np.flatnonzero((informative >= p) & (optimum.loglik > -1e299))
        at = which[own][sound]
        values[at], loglik[at], converged[at] = optimum.values[sound], optimum.loglik[sound], optimum.converged[sound]
        task_of[at], place[at] = k, sound
    singles, problems = attempt(alone, np.flatnonzero(np.isnan(loglik)).tolist())

    def fit_at(i: int) -> Fit:
        if i in singles:
            return singles[i]  # type: ignore[no-any-return]
        coordinates, optimum, _ = found[task_of[i]]
        return as_fit(model, coordinates, optimum, lambda fitted: _residuals(fitted, series_at(members, i)), place[i])

    gathered: dict[str, Any] = {}
    if not singles:
        gathered = {"loglik": loglik, "converged": converged}
        if isinstance(model, Structural) and all(coordinates.sd.all() for coordinates, _, _ in found):
            gathered["params"] = dict(zip(model.free, values.T.copy(), strict=True))
    return as_fleet_fit(model, members, problems, fit_at, gathered, None if singles else values)


def as_fleet_fit(
    model: Model,
    members: Members,
    problems: dict[int, str],
    fit_at: Callable[[int], Fit],
    gathered: dict[str, Any],
    values: np.ndarray | None = None,
) -> FleetFit:
    failures = report(members, problems)
    positions = {name: i for name, i in members.positions.items() if i not in problems}
    models = FleetModel(model, positions, lambda i: fit_at(i).model, values)
    return FleetFit(members, failures, fit_at, gathered | {"model": models})


def fit_pooled(scoring: Scoring, processor: Processor, which: np.ndarray) -> Fit:
    model, packed = scoring.model, scoring.packed
    sample = scoring.coordinates(which[:: len(which) // 64 + 1])
    start, scale = (np.median(part, axis=0)[None] for part in (sample.start, sample.scale))
    coordinates = Coordinates(sample.kinds.tolist(), start, np.where(sample.sd, scale / len(which) ** 0.5, scale))

    def residuals(fitted: LinearModel) -> np.ndarray:
        shown = which[batches(packed.members.lengths[which], _RESIDUAL_ROWS)[0]]
        return np.vstack([_residuals(fitted, packed.series(i)) for i in shown])

    return climb_pooled(model, coordinates, lambda values: scoring.pooled(processor, values, which), residuals)


def climb_pooled(
    model: LinearModel,
    coordinates: Coordinates,
    sums: Callable[[np.ndarray], np.ndarray],
    residuals: Callable[[Any], np.ndarray],
) -> Fit:
    """`sums` maps values (trials, unknowns) to the kernels' sums over all series."""

    def scorer(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return sums(values.reshape(-1, values.shape[2])).reshape(*values.shape[:2], 3)

    optimum, informative = fitting.find_maximum(scorer, coordinates)
    fitting.require_enough(model, informative[0])
    return as_fit(model, coordinates, optimum, residuals)


def fit_any_pool(start: Fit, model: Model, pool: list[Series], loglik: Callable[..., float], threads: Any) -> Fit:
    """Pool series under a model of any family. `start` is the fit of the longest, `pool[0]`."""
    coordinates = Coordinates.of(model.unknowns(pool[0]))

    def total(values: np.ndarray) -> float:
        try:
            trial = model.with_values(values)
            return sum(loglik(trial, series) for series in pool)
        except ValueError:
            return -np.inf

    def objective(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return np.array([run_tasks(total, list(values[0]), threads)])

    stated = model.named(coordinates.start[0] * 0.5)
    plain = np.array_equal(list(stated.values()), coordinates.start[0] * 0.5) and stated.keys() == start.params.keys()
    first = np.array([list(start.params.values())]) if plain else coordinates.start
    return as_fit(model, coordinates, maximise(objective, coordinates, first, gain=1e-3), lambda _: start.residuals)
