"""The verbs for fleets.

Series under a linear model run side by side. Any that is out of the ordinary, and every series under
another kind of model or method, takes the path of a single series, which gives its result or says what is wrong.
"""

from functools import partial
from importlib import import_module
from typing import Any

from unnoise.inference.fleet import estimates, fitting, forecasting, pooling
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.fitted import FleetModel


def _cluster(y: Any) -> Any:
    return import_module("unnoise.inference.fleet.cluster") if hasattr(y, "__dask_graph__") else None


def _estimate(verb: str, model: Any, y: Any, **arguments: Any) -> Any:
    if cluster := _cluster(y):
        return cluster.run(verb, model, y, **arguments)
    call = Call.of(verb, model, y, **arguments)
    return estimates.logliks(call)[0] if verb == "loglik" else estimates.estimate(call)


filter = partial(_estimate, "filter")
smooth = partial(_estimate, "smooth")
loglik = partial(_estimate, "loglik")


def fit(model: Any, y: Any, *, shared: bool = True, **arguments: Any) -> Any:
    """One Fit for all the series together or, unless `shared`, a FleetFit with one for each."""
    model = model.template if isinstance(model, FleetModel) else model
    if cluster := _cluster(y):
        return cluster.fit(model, y, shared, **arguments)
    call = Call.of("fit", model, y, **arguments)
    return pooling.fit_pooled(call) if shared else fitting.fit_each(call)


def forecast(
    model: Any, y: Any, steps: int | None = None, *, at: Any = None, future_inputs: Any = None, **arguments: Any
) -> Any:
    """Each field has the axes (series, new rows, ...)."""
    if cluster := _cluster(y):
        return cluster.run("forecast", model, y, steps=steps, at=at, future_inputs=future_inputs, **arguments)
    return forecasting.forecast(Call.of("forecast", model, y, **arguments), steps, at, future_inputs)
