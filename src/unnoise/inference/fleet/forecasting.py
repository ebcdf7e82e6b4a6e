"""Forecasts for a fleet. Series with the same times get their new rows all at once, and run side by side."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference.doubt import Rival
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.each import one_by_one
from unnoise.inference.fleet.estimates import estimate
from unnoise.inference.fleet.fitted import FleetModel
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.packed import series_at
from unnoise.inference.fleet.results import FleetResult
from unnoise.inference.future import Horizon, cut_forecast, extend
from unnoise.results import Z95, Forecast
from unnoise.series import Series


def forecast(call: Call, steps: int | None, at: Any, future_inputs: Any) -> FleetResult:
    members, model = call.members, call.model
    each_own = isinstance(future_inputs, dict) or np.ndim(future_inputs) == 3

    def horizon_of(i: int) -> Horizon:
        return extend(series_at(members, i), steps, at, future_inputs[members.names[i]] if each_own else future_inputs)

    packed = None if each_own or (isinstance(model, FleetModel) and model.values is None) else call.pack()
    if packed is None or not packed.alike or len(packed.readings.error_var) or not packed.patterns.all():
        return one_by_one(lambda i: call.alone(i, horizon_of(i)), members, call.processor.threads)

    past, whole, _, picks, ahead = horizon_of(0)
    y = np.full((len(members), *whole.y.shape), np.nan)
    y[:, slice(len(past.y)) if past.order is None else past.order] = packed.readings.y.reshape(len(y), *past.y.shape)
    given = {"times": whole.timeline.stamps, "inputs": whole.inputs}
    shared = {name: whole.restored(values) for name, values in given.items() if values is not None}
    longer = Members("array", members.names, np.arange(len(y) + 1) * y.shape[1], {"y": y}, shared)
    rivals = call.rivals
    if not isinstance(model, FleetModel):
        model, rivals = model.settled(past), [Rival(weight, rival.settled(past)) for weight, rival in rivals]
    ahead_call = replace(call, verb="filter" if ahead else "smooth", model=model, members=longer, rivals=rivals)
    found, noise = estimate(ahead_call), np.broadcast_to(_noise_variances(ahead_call, whole), y.shape)

    def forecast_at(i: int) -> Forecast:
        one, shaped, names = found.result_at(i), past.labels.shaped, ahead_call.model_of(i).state_names(whole)
        one = replace(one, signal=shaped(one.signal), signal_sd=shaped(one.signal_sd), state_names=names)
        return cut_forecast(horizon_of(i), one, noise[i])

    gathered = {"mean": found.mean[:, picks], "cov": found.cov[:, picks], "loglik": found.loglik}
    for name in ("signal", "signal_sd"):
        gathered[name] = getattr(found, name)[:, picks, 0 if past.labels.flat else slice(None)]
    new_noise = noise[:, whole.restored(np.arange(y.shape[1]))[picks]].reshape(gathered["signal"].shape)
    sd = gathered["reading_sd"] = np.sqrt(gathered["signal_sd"] ** 2 + new_noise)
    gathered |= {"lower": gathered["signal"] - Z95 * sd, "upper": gathered["signal"] + Z95 * sd}
    return FleetResult(members, found.failures, forecast_at, gathered)


def _noise_variances(call: Call, whole: Series) -> np.ndarray:
    """Of the measurements, (series or 1, rows or 1, sensors): the mean over the rivals, where there are any."""

    def under(model: Any) -> np.ndarray:
        each = model.batch(call.members) if isinstance(model, FleetModel) else None
        return np.asarray((each[0].system(whole, each[1]) if each else model.system(whole)).observation_var)

    own = under(call.model)
    changes: Any = 0.0
    for weights, rival in call.rival_calls():
        with suppress(ValueError):  # it has no form for these times
            changes = changes + weights[:, None, None] * (under(rival.model) - own)
    return np.asarray(own + changes)
