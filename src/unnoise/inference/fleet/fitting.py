"""Scoring trial models on a fleet, and maximum likelihood for each of its series."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unnoise.inference import engine, fitting
from unnoise.inference.doubt import rival_values
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.fitted import FleetFit, FleetModel
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.packed import Packed, series_at
from unnoise.inference.fleet.passes import Processor, jobs_of
from unnoise.inference.fleet.results import failures_of
from unnoise.inference.fleet.threads import run_tasks
from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.optimiser import Coordinates, Optimum
from unnoise.models.base import LinearModel, Model
from unnoise.models.structural import Structural
from unnoise.series import Series

_MAX_NUMBERS = 1 << 22  # in the trial models, or the jobs, of one kernel call


class Scoring:
    """A packed fleet made ready to score trial models on."""

    def __init__(self, model: LinearModel, packed: Packed, stand_in: Series, processor: Processor) -> None:
        self.model, self.packed, self.stand_in, self.processor = model, packed, stand_in, processor
        self.readings, self.changes = processor.size_up(packed, model.shifts_freely)
        guess = np.array([[unknown.start for unknown in model.unknowns(packed.longest)]])
        self.max_models = max(_MAX_NUMBERS // sum(array.size for array in model.system(stand_in, guess)) // 8, 1) * 8

    @classmethod
    def of(cls, call: Call, shared: bool) -> "Scoring | None":
        """None if the series cannot be fitted side by side."""
        model = call.model
        if not 0 < len(model.free) <= fitting.MAX_UNKNOWNS or (packed := call.pack()) is None:
            return None
        settled = model.settled(packed.longest)
        stand_in = packed.stand_in(settled if shared else model)
        return None if stand_in is None else cls(settled, packed, stand_in, call.processor)

    def each(self, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The kernels' sums (series, trials, 3) for values (series, trials, unknowns)."""
        flat, owners, sums = values.reshape(-1, values.shape[2]), which.repeat(values.shape[1]), []
        processor = self.processor.within_task()
        for start in range(0, len(flat), self.max_models):
            own = slice(start, start + self.max_models)
            jobs = jobs_of(self.packed.starts, owners[own], np.arange(len(flat[own])))
            sums.append(processor.run("loglik", self.model.system(self.stand_in, flat[own]), self.readings, jobs, None))
        return np.concatenate(sums).reshape(*values.shape[:2], 3)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """The kernels' sums (trials, 3) over the ordinary series, for values (trials, unknowns)."""
        sums, which, processor = np.zeros((len(values), 3)), self.packed.ordinary, self.processor
        for start in range(0, len(values), self.max_models):
            system = self.model.system(self.stand_in, values[start : start + self.max_models])
            trials = len(system.rates)
            for part in np.array_split(which, 4 * len(which) * trials // _MAX_NUMBERS + 1):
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


def residuals_of(model: LinearModel, pool: list[Series]) -> np.ndarray:
    return np.vstack(
        [fitting.standardised(model, one, engine.readings_of(fitting.centred(model, one))) for one in pool]
    )


@dataclass(frozen=True, eq=False)
class _Batch:
    """Series that were fitted side by side: one problem for each of `which`."""

    scoring: Scoring
    which: np.ndarray
    coordinates: Coordinates
    optimum: Optimum
    sound: np.ndarray  # the problems that have a maximum

    @classmethod
    def of(cls, scoring: Scoring, which: np.ndarray) -> "_Batch":
        coordinates = scoring.coordinates(which)
        optimum, informative = fitting.find_maximum(lambda values, own: scoring.each(values, which[own]), coordinates)
        sound = np.flatnonzero((informative >= len(coordinates.kinds)) & (optimum.loglik > -1e299))
        return cls(scoring, which, coordinates, optimum, sound)

    def _loglik(self, values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return engine.loglik_of(self.scoring.each(values, self.which[problems]))

    def rivals(self) -> tuple[np.ndarray, np.ndarray]:
        return rival_values(self._loglik, self.coordinates, self.optimum, self.sound)

    def fit(self, problem: int) -> Fit:
        own, members = slice(problem, problem + 1), self.scoring.packed.members
        return as_fit(
            self.scoring.model,
            self.coordinates.take(own),
            Optimum(*(part[own] for part in self.optimum)),
            lambda fitted: residuals_of(fitted, [series_at(members, self.which[problem])]),
            objective=lambda values, problems: self._loglik(values, problems + problem),
        )


def fit_each(call: Call) -> FleetFit:
    """Fit batches of series side by side. A series that gives no sound maximum there is fitted alone."""
    members, processor = call.members, call.processor
    if (scoring := Scoring.of(call, shared=False)) is None:
        processor.require_fallback()
        fits, problems = call.attempt(call.alone, range(len(members)))
        return _as_fleet_fit(call.model, members, problems, fits.__getitem__, {})
    model, which = scoring.model, scoring.packed.ordinary
    count, p = len(members), len(model.free)
    tasks = processor.fitting_batches(members.lengths[which], p)

    found = run_tasks(lambda own: _Batch.of(scoring, which[own]), tasks, processor.threads)
    values, loglik, converged = np.full((count, p), np.nan), np.full(count, np.nan), np.zeros(count, bool)
    task_of, place = np.zeros((2, count), np.int64)
    for k, batch in enumerate(found):
        at, sound, optimum = batch.which[batch.sound], batch.sound, batch.optimum
        values[at], loglik[at], converged[at] = optimum.values[sound], optimum.loglik[sound], optimum.converged[sound]
        task_of[at], place[at] = k, sound
    singles, problems = call.attempt(call.alone, np.flatnonzero(np.isnan(loglik)).tolist())

    def fit_at(i: int) -> Fit:
        return singles[i] if i in singles else found[task_of[i]].fit(place[i])

    def find_rivals() -> tuple[np.ndarray, np.ndarray]:
        rivals, weights = values[:, None].repeat(2 * p, axis=1), np.zeros((count, 2 * p))
        for batch, own in zip(found, run_tasks(_Batch.rivals, found, processor.threads), strict=True):
            rivals[batch.which[batch.sound]], weights[batch.which[batch.sound]] = own
        return rivals, weights

    if singles:
        return _as_fleet_fit(model, members, problems, fit_at, {})
    gathered: dict[str, Any] = {"loglik": loglik, "converged": converged}
    if isinstance(model, Structural) and found[0].coordinates.sd.all():
        gathered["params"] = dict(zip(model.free, values.T.copy(), strict=True))
    return replace(_as_fleet_fit(model, members, problems, fit_at, gathered, values), find_rivals=find_rivals)


def _as_fleet_fit(
    model: Model,
    members: Members,
    problems: dict[int, str],
    fit_at: Callable[[int], Fit],
    gathered: dict[str, Any],
    values: np.ndarray | None = None,
) -> FleetFit:
    failures = failures_of(members, problems)
    positions = {name: i for name, i in members.positions.items() if i not in problems}
    models = FleetModel(model, positions, lambda i: fit_at(i).model, values)
    return FleetFit(members, failures, fit_at, gathered | {"model": models})
