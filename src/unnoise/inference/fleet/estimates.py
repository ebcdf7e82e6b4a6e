"""Filtering, smoothing and scoring a fleet. Series that ran side by side keep their estimates in whole arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unnoise._kernels.history import Estimates
from unnoise.inference import engine
from unnoise.inference.doubt import averaged
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.each import one_by_one
from unnoise.inference.fleet.packed import Packed, series_at
from unnoise.inference.fleet.passes import jobs_of, run_fleet
from unnoise.inference.fleet.results import FleetResult, failures_of, quietly
from unnoise.models.system import System
from unnoise.results import Estimate
from unnoise.series import Labels, Series
from unnoise.timeline import Timeline


@dataclass(frozen=True, eq=False, repr=False)
class FleetEstimate(FleetResult):
    """Where all series share their covariances, `cov` and `signal_sd` are read-only views of one copy."""

    packed: Packed = field(kw_only=True)
    arrays: Estimates = field(kw_only=True)  # (rows, ...) in the caller's order, or (series, rows, ...)

    @cached_property
    def _all_rows(self) -> Estimate:
        """Every row, as if of one series."""
        packed, rows = self.packed, self.members.starts[-1]
        mean, cov, signal, sd = (a.reshape(rows, *a.shape[self.arrays.mean.ndim - 1 :]) for a in self.arrays)
        series = Series(packed.restored(packed.readings.y), Timeline(rows), packed.longest.labels)
        return Estimate(mean, cov, np.nan, signal, sd, self.state_names, series=series)

    def _gather(self, name: str) -> Any:
        if name in ("sd", "lower", "upper"):
            return self.members.arranged(getattr(self._all_rows, name))
        return super()._gather(name)

    def to_frame(self) -> Any:
        """One long table, with a row for each row given."""
        members, stamps = self.members, self.packed.stamps
        columns = members.key_columns(members.owners)
        if stamps is not None:
            columns[members.time_name] = self.packed.restored(stamps)
        elif members.layout != "table":
            columns["row"] = np.arange(members.starts[-1]) - members.starts[:-1].repeat(members.lengths)
        y, index = members.own["y"], None
        if members.library == "pandas":
            indices = [item.index for item in y] if isinstance(y, list) and all(hasattr(s, "iloc") for s in y) else []
            index = indices[0].append(indices[1:]) if indices else y.index if members.layout == "table" else None
        return Labels(library=members.library, index=index).frame(columns | self._all_rows.columns())


def _as_result(
    packed: Packed, out: Estimates, loglik: np.ndarray, state_names: tuple[str, ...], failures: dict[Any, str]
) -> FleetEstimate:
    """`out` is in the caller's order, with no spare row. Its `cov` and `signal_sd` may be those of just one series."""
    members, labels = packed.members, packed.longest.labels
    out = out._replace(signal=labels.shaped(out.signal), signal_sd=labels.shaped(out.signal_sd))
    if members.layout == "array":
        shape = (len(members), members.lengths[0])
        out = Estimates(
            *(members.arranged(a) if len(a) == len(out.mean) else np.broadcast_to(a, shape + a.shape[1:]) for a in out)
        )

    def estimate_at(i: int) -> Estimate:
        mean, cov, signal, sd = (a[i if members.layout == "array" else members.rows(i)] for a in out)
        series = series_at(members, i)
        series = replace(series, labels=replace(series.labels, flat=labels.flat))
        return Estimate(mean, cov, float(loglik[i]), signal, sd, state_names, series=series)

    fields = {name: a if members.layout == "array" else members.arranged(a) for name, a in out._asdict().items()}
    gathered = fields | {"loglik": loglik, "state_names": state_names}
    return FleetEstimate(members, failures, estimate_at, gathered, packed=packed, arrays=out)


def logliks(call: Call) -> tuple[np.ndarray, dict[Any, str]]:
    """Each series' log-likelihood, and the failures."""
    if (batch := call.batch()) is None:
        call.processor.require_fallback()
    loglik = np.full(len(call.members), np.nan) if batch is None else run_fleet("loglik", *batch[:2], call.processor)[1]
    singles, problems = call.attempt(call.alone, np.flatnonzero(np.isnan(loglik)).tolist())
    loglik[list(singles)] = list(singles.values())
    return loglik, failures_of(call.members, problems)


def estimate(call: Call) -> Any:
    if (batch := call.batch()) is None:
        call.processor.require_fallback()
    elif call.resident:
        return _resident_estimate(call, *batch)
    elif (found := _side_by_side(replace(call, rivals=()), *batch)) and (found := _widened(found, call)):
        return found
    return one_by_one(call.alone, call.members, call.processor.threads)


def _widened(found: FleetEstimate, call: Call) -> FleetEstimate | None:
    """With bands that allow for the rivals of the fit. None if those cannot run side by side."""
    if not call.rivals:
        return found
    owners, missed = call.members.owners, []

    def others() -> Iterator[tuple[np.ndarray, Estimate]]:
        for weights, rival in call.rival_calls():
            try:
                with quietly():
                    other = (batch := rival.batch()) and _side_by_side(rival, *batch)
            except ValueError:  # no series allows this rival
                continue
            if not other:
                missed.append(rival)
                return
            yield np.where(np.isnan(other.loglik), 0.0, weights)[owners], other._all_rows

    wide = averaged(found._all_rows, others())
    if missed:
        return None
    sensors = (len(owners), -1)
    out = Estimates(wide.mean, wide.cov, wide.signal.reshape(sensors), wide.signal_sd.reshape(sensors))
    return _as_result(found.packed, out, found.loglik, found.state_names, found.failures)


def _side_by_side(call: Call, packed: Packed, system: System, state_names: tuple[str, ...]) -> FleetEstimate | None:
    """None if the series that had to run alone have other states."""
    members = call.members
    out, loglik = run_fleet(call.verb, packed, system, call.processor)
    singles, problems = call.attempt(call.alone, np.flatnonzero(np.isnan(loglik)).tolist())
    if any(single.mean.shape[1] != system.n_states for single in singles.values()):
        return None
    out = Estimates(*(array[:-1] for array in out))
    if len(out.cov) < len(out.mean) and (singles or problems or members.layout != "array"):
        cov, sd = (np.concatenate([array] * len(members)) for array in (out.cov, out.signal_sd))
        out = out._replace(cov=cov, signal_sd=sd)
    out = Estimates(*(packed.restored(a) if len(a) == len(out.mean) else packed.longest.restored(a) for a in out))
    for name, array in out._asdict().items():
        for i in problems:
            array[members.rows(i)] = np.nan
        for i, single in singles.items():
            array[members.rows(i)], loglik[i] = getattr(single, name).reshape(-1, *array.shape[1:]), single.loglik
    return _as_result(packed, out, loglik, state_names, failures_of(members, problems))


def _resident_estimate(call: Call, packed: Packed, system: System, state_names: tuple[str, ...]) -> Any:
    from unnoise.inference.fleet.cuda import ResidentEstimate

    gpu: Any = call.processor
    count, which = len(call.members), packed.ordinary
    out, loglik = gpu.new_estimates(int(packed.starts[-1]), system.n_states, system.n_sensors), np.full(count, np.nan)
    jobs = jobs_of(packed.starts, which, which if len(system.rates) > 1 else 0)
    loglik[which] = engine.loglik_of(gpu.run(call.verb, system, packed.readings, jobs, out))
    failed = np.flatnonzero(~np.isfinite(loglik)).tolist()
    loglik[failed] = np.nan
    problems = dict.fromkeys(failed, "its estimate is not finite") | call.attempt(call.alone, failed)[1]
    mean, cov, signal, sd = (array.reshape(count, len(array) // count, *array.shape[1:]) for array in out)
    return ResidentEstimate(mean, cov, signal, sd, loglik, state_names, failures_of(call.members, problems))


def first_look(call: Call) -> tuple[np.ndarray, np.ndarray]:
    """For each series: its largest innovation in standard deviations, and the least variance of its measurement noise.

    Where they could not be found they are inf and 0.
    """
    worst, noise_var = np.full(len(call.members), np.inf), np.zeros(len(call.members))
    if (batch := call.batch()) is not None and len(which := batch[0].ordinary):
        packed, system, _ = batch
        jobs = jobs_of(packed.starts, which, which if len(system.rates) > 1 else 0)
        jobs[:, 3] = np.cumsum(jobs[:, 2]) - jobs[:, 2]
        error, variance = engine.innovations(system, packed.readings, jobs)
        squares = np.fmax.reduce(error * error / np.maximum(variance, 1e-200), axis=1, initial=0.0)
        worst[which] = np.sqrt(np.maximum.reduceat(squares, jobs[:, 3]))
        noise_var[which] = system.observation_var.min(axis=(1, 2))[jobs[:, 0]]
    return worst, noise_var
