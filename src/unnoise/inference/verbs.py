"""The verbs that serve every state-space model.

Each checks its input and hands over to the module of `unnoise.inference` named by the `family` of the method,
or else of the model. Such a module has functions of the same names that take a checked `Series`.

In all of them y is (rows,) or (rows, sensors) with NaN for missing entries, and the prior describes the
state at the first row, before that row is seen. `times` are numbers or dates, in any order, repeats allowed.
`error_sd` holds known error bars, whose squares add to the measurement noise. `inputs` holds known inputs,
one row for each reading. A fit may stand in for its model. Several series at once make a fleet: an array
(series, rows, sensors), a list or dict of series, or a long table with `by=`; `threads` and `device` say where it runs.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from unnoise.inference.doubt import Rival, run_with_rivals
from unnoise.inference.future import extend
from unnoise.models.base import Model
from unnoise.models.parameters import checked_count
from unnoise.results import Simulation
from unnoise.series import Series, checked_inputs, is_fleet, prepare
from unnoise.timeline import sort_times

Seed = int | np.random.Generator | None


def as_model(model: Any) -> Model:
    """The model itself, or the one that a fit holds."""
    found = getattr(model, "model", model)
    if not isinstance(found, Model):
        raise TypeError(f"model is a {type(model).__name__}; the first argument must be a model, such as local_level()")
    return found


@cache
def _family(name: str) -> Any:
    return import_module(f"unnoise.inference.{name}")


def require_method(method: Any) -> None:
    if method is not None and (isinstance(method, type) or not hasattr(method, "family")):
        raise TypeError(f"method is {method!r}; give an instance such as Robust(), Mixture() or Unscented()")


def only_forecasts(model: Any) -> str:
    return (
        f"the model is a {model.title}, and a pattern serves only forecasts; "
        "use select_model, or leave out --model, for a model that serves everything"
    )


def serving(verb: str, model: Model, method: Any) -> Any:
    """The function that does a verb for this model and method."""
    require_method(method)
    patterned = model.family == "patterned"  # such a model hands the method on to its rest
    function = getattr(_family((model if patterned else method or model).family), verb, None)
    if function is None:
        raise ValueError(only_forecasts(model) if patterned else f"{verb} does not work with {method or model!r}")
    return function


def require_known(model: Model, method: Any) -> None:
    if not getattr(method, "learns", False):  # such a method learns the free values as it filters
        model.require_known()


def _rivals(given: Any) -> list[Rival]:
    """Those of a Fit or a FleetFit."""
    return [] if isinstance(given, Model) else getattr(given, "rivals", [])


def _run(verb: str, given: Any, y: Any, times: Any, method: Any, error_sd: Any, inputs: Any, **fleet: Any) -> Any:
    model = as_model(given)
    if is_fleet(y) or fleet["by"] is not None:
        run = getattr(_family("fleet"), verb)
        fleet |= {"rivals": _rivals(given)} if verb in ("filter", "smooth") else {}
        return run(model, y, times=times, method=method, error_sd=error_sd, inputs=inputs, **fleet)
    if fleet["device"] != "cpu":
        raise ValueError(
            f"device={fleet['device']!r} is for fleets; give y as (series, rows, sensors), or leave it out"
        )
    series = prepare(y, times, error_sd, inputs)
    if verb != "fit":
        require_known(model, method)
    if verb in ("filter", "smooth"):
        return run_with_rivals(verb, serving(verb, model, method), model, series, method, _rivals(given))
    return serving(verb, model, method)(model, series, method)


def filter(
    model: Any,
    y: Any,
    *,
    times: Any = None,
    method: Any = None,
    error_sd: Any = None,
    inputs: Any = None,
    by: Any = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Any:
    """Estimate p(x[t] | y[0], ..., y[t]) for each t."""
    return _run("filter", model, y, times, method, error_sd, inputs, by=by, threads=threads, device=device)


def smooth(
    model: Any,
    y: Any,
    *,
    times: Any = None,
    method: Any = None,
    error_sd: Any = None,
    inputs: Any = None,
    by: Any = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Any:
    """Estimate p(x[t] | all of y) for each t."""
    return _run("smooth", model, y, times, method, error_sd, inputs, by=by, threads=threads, device=device)


def loglik(
    model: Any,
    y: Any,
    *,
    times: Any = None,
    method: Any = None,
    error_sd: Any = None,
    inputs: Any = None,
    by: Any = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Any:
    """The log-likelihood, in constant memory.

    As in KFAS, a reading that meets a diffuse state adds -log(F_inf) / 2 and no constant.
    """
    return _run("loglik", model, y, times, method, error_sd, inputs, by=by, threads=threads, device=device)


def fit(
    model: Any,
    y: Any,
    *,
    times: Any = None,
    method: Any = None,
    error_sd: Any = None,
    inputs: Any = None,
    by: Any = None,
    shared: bool = True,
    threads: int | None = None,
    device: str = "cpu",
) -> Any:
    """Learn whatever is free in the model by maximum likelihood. Several series are pooled, if `shared`."""
    return _run("fit", model, y, times, method, error_sd, inputs, by=by, shared=shared, threads=threads, device=device)


def forecast(
    model: Any,
    y: Any,
    steps: int | None = None,
    *,
    at: Any = None,
    times: Any = None,
    method: Any = None,
    error_sd: Any = None,
    inputs: Any = None,
    future_inputs: Any = None,
    regressors: Any = None,
    by: Any = None,
    threads: int | None = None,
) -> Any:
    """Predict `steps` more rows at the usual gap, or the rows `at` given times.

    `future_inputs` continues `inputs`, and `regressors` the X of a regression, with one row for each new row.
    Stacks in a LinearGaussian must cover the new rows too.
    """
    model, rivals = as_model(model), _rivals(model)
    if regressors is not None:
        if not hasattr(model, "with_regressors"):
            raise ValueError("regressors= continues a regression() component, and the model has none")
        model = model.with_regressors(regressors)
        rivals = [Rival(weight, rival.with_regressors(regressors)) for weight, rival in rivals]
    if is_fleet(y) or by is not None:
        run = _family("fleet").forecast
        known = {"times": times, "error_sd": error_sd, "inputs": inputs, "future_inputs": future_inputs}
        return run(model, y, steps, at=at, method=method, by=by, threads=threads, rivals=rivals, **known)
    require_known(model, method)
    horizon = extend(prepare(y, times, error_sd, inputs), steps, at, future_inputs)
    return run_with_rivals("forecast", serving("forecast", model, method), model, horizon, method, rivals)


def simulate(model: Any, n: int | None = None, *, times: Any = None, inputs: Any = None, rng: Seed = 0) -> Simulation:
    """Draw n rows of states and readings, or one for each of `times`. Diffuse states start at their initial mean."""
    model = as_model(model)
    model.require_known()
    rows = checked_count(len(times) if n is None and times is not None else n, "n")
    timeline, order = sort_times(times, rows)
    known = None if inputs is None else checked_inputs(inputs, rows)[slice(None) if order is None else order]
    blank = Series(np.full((rows, model.n_sensors), np.nan), timeline, order=order, inputs=known)
    result: Simulation = serving("simulate", model, None)(model, blank, np.random.default_rng(rng))
    return result


def sample_paths(
    model: Any, y: Any, n: int = 1, *, times: Any = None, error_sd: Any = None, inputs: Any = None, rng: Seed = 0
) -> np.ndarray:
    """Draw n whole paths of the state from p(x | y), as an array (n, rows, states).

    Given a fit, each path comes from one of its rivals, so that the paths allow for doubt about the learnt values.
    """
    rivals, model = _rivals(model), as_model(model)
    model.require_known()
    draw, series = serving("sample_paths", model, None), prepare(y, times, error_sd, inputs)
    n, rng = checked_count(n, "n"), np.random.default_rng(rng)
    rivals = [rival for rival in rivals if getattr(rival.model, "title", None) == getattr(model, "title", None)]
    if not rivals:
        return np.asarray(draw(model, series, n, rng))
    weights = np.array([rival.weight for rival in rivals])
    counts = rng.multinomial(n, weights / weights.sum()).tolist()
    parts = [draw(rival.model, series, count, rng) for rival, count in zip(rivals, counts, strict=True) if count]
    return rng.permutation(np.concatenate(parts))
