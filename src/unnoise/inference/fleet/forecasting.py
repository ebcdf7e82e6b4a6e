"""Forecasts for a fleet. Series with the same times get their new rows all at once, and run side by side."""

from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.each import one_by_one
from unnoise.inference.fleet.estimates import estimate
from unnoise.inference.fleet.fitted import FleetModel
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.packed import series_at
from unnoise.inference.fleet.results import FleetResult
from unnoise.inference.future import Horizon, cut_forecast, extend
from unnoise.inference.verbs import serving
from unnoise.results import Z95, Forecast


def forecast(call: Call, steps: int | None, at: Any, future_inputs: Any) -> FleetResult:
    members, model, method = call.members, call.model, call.method
    each_own = isinstance(future_inputs, dict) or np.ndim(future_inputs) == 3

    def horizon_of(i: int) -> Horizon:
        return extend(series_at(members, i), steps, at, future_inputs[members.names[i]] if each_own else future_inputs)

    def alone(i: int) -> Any:
        return serving("forecast", call.model_of(i), method)(call.model_of(i), horizon_of(i), method)

    packed = call.pack()
    if packed is None or not packed.alike or each_own or len(packed.readings.error_var) or not packed.patterns.all():
        return one_by_one(alone, members, call.processor.threads)

    past, whole, _, picks, ahead = horizon_of(0)
    y = np.full((len(members), *whole.y.shape), np.nan)
    y[:, slice(len(past.y)) if past.order is None else past.order] = packed.readings.y.reshape(len(y), *past.y.shape)
    given = {"times": whole.timeline.stamps, "inputs": whole.inputs}
    shared = {name: whole.restored(values) for name, values in given.items() if values is not None}
    longer = Members("array", members.names, np.arange(len(y) + 1) * y.shape[1], {"y": y}, shared)
    model = model if isinstance(model, FleetModel) else model.settled(past)
    call = replace(call, verb="filter" if ahead else "smooth", model=model, members=longer)
    found = estimate(call)

    def forecast_at(i: int) -> Forecast:
        horizon, one, own, shaped = horizon_of(i), found.result_at(i), call.model_of(i), past.labels.shaped
        one = replace(
            one, signal=shaped(one.signal), signal_sd=shaped(one.signal_sd), state_names=own.state_names(whole)
        )
        return cut_forecast(horizon, one, own.system(horizon.whole).observation_var[0])

    gathered = {"mean": found.mean[:, picks], "cov": found.cov[:, picks], "loglik": found.loglik}
    for name in ("signal", "signal_sd"):
        gathered[name] = getattr(found, name)[:, picks, 0 if past.labels.flat else slice(None)]
    if (each := model.batch(longer) if isinstance(model, FleetModel) else (model, None)) is not None:
        noise = np.broadcast_to(each[0].system(whole, each[1]).observation_var, y.shape)
        noise = noise[:, whole.restored(np.arange(y.shape[1]))[picks]].reshape(gathered["signal"].shape)
        sd = gathered["reading_sd"] = np.sqrt(gathered["signal_sd"] ** 2 + noise)
        gathered |= {"lower": gathered["signal"] - Z95 * sd, "upper": gathered["signal"] + Z95 * sd}
    return FleetResult(members, found.failures, forecast_at, gathered)
