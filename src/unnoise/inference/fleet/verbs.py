"""The verbs for fleets.

Series under a linear model run side by side. Any that is out of the ordinary, and every series under
another kind of model or method, takes the path of a single series, which gives its result or says what is wrong.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unnoise._kernels.history import Estimates
from unnoise.inference import fitting as single_fitting
from unnoise.inference.fleet import fitting, passes
from unnoise.inference.fleet.each import attempt, one_by_one
from unnoise.inference.fleet.estimates import as_fleet_estimate
from unnoise.inference.fleet.fitted import FleetModel
from unnoise.inference.fleet.members import Members, split
from unnoise.inference.fleet.packed import Packed, pack, series_at
from unnoise.inference.fleet.results import FleetResult, report
from unnoise.inference.future import Horizon, cut_forecast, extend
from unnoise.inference.learnt import Fit
from unnoise.inference.verbs import _serving as serving
from unnoise.models.base import LinearModel, Model
from unnoise.models.system import System
from unnoise.results import Z95, Forecast
from unnoise.series import Series


@dataclass(frozen=True, eq=False)
class _Call:
    """One verb on one fleet."""

    verb: Any
    model: Any
    method: Any
    members: Members
    processor: passes.Processor

    def model_of(self, i: int) -> Model:
        return self.model[self.members.names[i]] if isinstance(self.model, FleetModel) else self.model  # type: ignore[no-any-return]

    def alone(self, i: int) -> Any:
        model = self.model_of(i)
        return serving(self.verb, model, self.method)(model, series_at(self.members, i), self.method)

    def pack(self, model: Model) -> Packed | None:
        side_by_side = isinstance(model, LinearModel) and self.method is None
        packed = pack(self.members, self.processor.threads) if side_by_side else None
        if packed is not None:
            model.require_sensors(packed.longest)
        return packed

    def batch(self) -> tuple[Packed, System, tuple[str, ...]] | None:
        """The packed series, their one model or one model each, and its state names."""
        model, values, unknown = self.model, None, slice(0)
        if isinstance(model, FleetModel):
            if (each := model.batch(self.members)) is None:
                return None
            model, values, unknown = each  # type: ignore[assignment]
        if (packed := self.pack(model)) is None or (stand_in := packed.stand_in(model)) is None:
            return None
        packed.patterns[unknown] = 0
        return packed, model.system(stand_in, values), model.state_names(stand_in)


def _begin(verb: str, model: Any, y: Any, method: Any, threads: Any, device: str, **arguments: Any) -> _Call:
    template = model.template if isinstance(model, FleetModel) else model
    serving(verb, template, method)
    if verb != "fit" and template is model:
        model.require_known()
    return _Call(verb, model, method, split(y, **arguments), passes.processor_for(device, threads))


def _elsewhere(y: Any) -> Any:
    """The module that serves readings which are not in this process's memory."""
    if hasattr(y, "__dask_graph__"):
        from unnoise.inference.fleet import cluster

        return cluster
    if hasattr(y, "__cuda_array_interface__") or hasattr(y, "copy_to_host"):
        from unnoise.inference.fleet import resident

        return resident
    return None


def _estimate(
    verb: Any, model: Any, y: Any, *, method: Any = None, threads: Any = None, device: str = "cpu", **arguments: Any
) -> Any:
    if other := _elsewhere(y):
        return other.run(verb, model, y, method=method, threads=threads, device=device, **arguments)
    return _run(_begin(verb, model, y, method, threads, device, **arguments))


def _run(call: _Call) -> Any:
    members, threads = call.members, call.processor.threads
    if (batch := call.batch()) is None:
        call.processor.require_fallback()
        if call.verb != "loglik":
            return one_by_one(call.alone, members, threads)
        out, loglik = None, np.full(len(members), np.nan)
    else:
        packed, system, state_names = batch
        out, loglik = passes.run_fleet(call.verb, system, packed, call.processor)
    singles, problems = attempt(call.alone, np.flatnonzero(np.isnan(loglik)).tolist(), threads)
    if call.verb == "loglik" or out is None:
        report(members, problems)
        loglik[list(singles)] = list(singles.values())
        return loglik

    if any(single.mean.shape[1] != system.n_states for single in singles.values()):
        return one_by_one(call.alone, members, threads)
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
    return as_fleet_estimate(packed, out, loglik, state_names, report(members, problems))


filter = partial(_estimate, "filter")
smooth = partial(_estimate, "smooth")
loglik = partial(_estimate, "loglik")


def fit(
    model: Model,
    y: Any,
    *,
    method: Any = None,
    shared: bool = True,
    threads: Any = None,
    device: str = "cpu",
    **arguments: Any,
) -> Any:
    """One Fit for all the series together or, unless `shared`, a FleetFit with one for each."""
    model = model.template if isinstance(model, FleetModel) else model
    if other := _elsewhere(y):
        return other.fit(model, y, method=method, shared=shared, threads=threads, device=device, **arguments)
    call = _begin("fit", model, y, method, threads, device, **arguments)
    members, processor, each = call.members, call.processor, partial(attempt, threads=threads)
    if (scoring := scoring_for(call, shared)) is None:
        processor.require_fallback()
        if shared:
            return _pool_one_by_one(call)
        fits, problems = each(call.alone, range(len(members)))
        return fitting.as_fleet_fit(model, members, problems, fits.__getitem__, {})
    if not shared:
        return fitting.fit_each(scoring, processor, call.alone, each)
    checked, problems = each(partial(_checked, call), np.flatnonzero(scoring.packed.patterns == 0).tolist())
    if checked:
        return _pool_one_by_one(call)
    report(members, problems)
    return fitting.fit_pooled(scoring, processor, scoring.packed.ordinary)


def scoring_for(call: _Call, shared: bool) -> fitting.Scoring | None:
    model = call.model
    if not 0 < len(model.free) <= single_fitting.MAX_UNKNOWNS or (packed := call.pack(model)) is None:
        return None
    settled = model.settled(packed.longest)
    stand_in = packed.stand_in(settled if shared else model)
    return None if stand_in is None else fitting.Scoring(settled, packed, stand_in, call.processor)


def _checked(call: _Call, i: int) -> Series:
    series = series_at(call.members, i)
    call.model.require_sensors(series)
    if isinstance(call.model, LinearModel):
        call.model.system(series, np.array([[unknown.start for unknown in call.model.unknowns(series)]]))
    return series


def _pool_one_by_one(call: _Call) -> Fit:
    model, method, threads = call.model, call.method, call.processor.threads
    checked, problems = attempt(partial(_checked, call), range(len(call.members)), threads)
    report(call.members, problems)
    if isinstance(model, LinearModel) and method is None:
        return single_fitting.fit_linear_model(model, list(checked.values()))
    try:
        score = partial(serving("loglik", model, method), method=method)
    except ValueError:
        raise ValueError(f"series cannot be pooled with {method or model!r}; fit each with shared=False") from None
    pool = sorted(checked.values(), key=lambda series: -len(series.y))
    start: Fit = serving("fit", model, method)(model, pool[0], method)
    if not model.free:
        return replace(start, loglik=sum(score(model, series) for series in pool))
    return fitting.fit_any_pool(start, model, pool, score, threads)


def forecast(
    model: Any,
    y: Any,
    steps: int | None = None,
    *,
    at: Any = None,
    future_inputs: Any = None,
    method: Any = None,
    threads: Any = None,
    **arguments: Any,
) -> Any:
    """Each field has the axes (series, new rows, ...)."""
    if other := _elsewhere(y):
        return other.run("forecast", model, y, steps=steps, at=at, method=method, threads=threads, **arguments)
    call = _begin("forecast", model, y, method, threads, "cpu", **arguments)
    each_own = isinstance(future_inputs, dict) or np.ndim(future_inputs) == 3

    def horizon_of(i: int) -> Horizon:
        ahead = future_inputs[call.members.names[i]] if each_own else future_inputs
        return extend(series_at(call.members, i), steps, at, ahead)

    def alone(i: int) -> Forecast:
        own = call.model_of(i)
        return serving("forecast", own, method)(own, horizon_of(i), method)  # type: ignore[no-any-return]

    packed = call.pack(model.template if isinstance(model, FleetModel) else model)
    if packed is None or not packed.alike or each_own or len(packed.readings.error_var) or not packed.patterns.all():
        return one_by_one(alone, call.members, threads)
    return _forecast_alike(call, packed, horizon_of)


def _forecast_alike(call: _Call, packed: Packed, horizon_of: Any) -> FleetResult:
    """Series with the same times: add the new rows to all, and run the fleet."""
    members, horizon, model = call.members, horizon_of(0), call.model
    past, whole, picks = horizon.past, horizon.whole, horizon.picks
    y = np.full((len(members), *whole.y.shape), np.nan)
    y[:, slice(len(past.y)) if past.order is None else past.order] = packed.readings.y.reshape(len(y), *past.y.shape)
    shared = {"times": whole.restored(whole.timeline.stamps)}
    if whole.inputs is not None:
        shared["inputs"] = whole.restored(whole.inputs)
    longer = Members("array", members.names, np.arange(len(y) + 1) * y.shape[1], {"y": y}, shared)
    model = model if isinstance(model, FleetModel) else model.settled(past)
    call = replace(call, verb="filter" if horizon.ahead else "smooth", model=model, members=longer)
    found = _run(call)

    def forecast_at(i: int) -> Forecast:
        own, estimate = horizon_of(i), found.result_at(i)
        noise, shaped = call.model_of(i).system(own.whole).observation_var[0], past.labels.shaped  # type: ignore[attr-defined]
        names = call.model_of(i).state_names(own.whole)  # type: ignore[attr-defined]
        estimate = replace(
            estimate, signal=shaped(estimate.signal), signal_sd=shaped(estimate.signal_sd), state_names=names
        )
        return cut_forecast(own, estimate, noise)

    gathered = {"mean": found.mean[:, picks], "cov": found.cov[:, picks], "loglik": found.loglik}
    for name in ("signal", "signal_sd"):
        gathered[name] = getattr(found, name)[:, picks, 0 if past.labels.flat else slice(None)]
    if (each := model.batch(longer) if isinstance(model, FleetModel) else (model, None)) is not None:
        noise = np.broadcast_to(each[0].system(whole, each[1]).observation_var, y.shape)
        noise = noise[:, whole.restored(np.arange(y.shape[1]))[picks]].reshape(gathered["signal"].shape)
        sd = gathered["reading_sd"] = np.sqrt(gathered["signal_sd"] ** 2 + noise)
        gathered |= {"lower": gathered["signal"] - Z95 * sd, "upper": gathered["signal"] + Z95 * sd}
    return FleetResult(members, found.failures, forecast_at, gathered)
