"""Smoothing and forecasting with no settings: what the commands do."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise._kernels.lanes import WIDTH
from unnoise.inference import engine, verbs
from unnoise.inference.doubt import run_with_rivals
from unnoise.inference.future import extend, recent
from unnoise.inference.learnt import Fit
from unnoise.inference.robust import Robust
from unnoise.inference.robust.rounding import resolution
from unnoise.inference.selection.patterns import select_for_forecast
from unnoise.inference.selection.sampling import telling_rows
from unnoise.inference.selection.search import select_model
from unnoise.models.structural import Structural
from unnoise.results import Estimate, Forecast
from unnoise.series import Series, prepare_one

# Bytes up to which the smoother runs on the search's own kernels. They take eight times the memory and twice the time
# of those for the model's size, which take over ten seconds to compile.
ROOMY = 250e6
# Rows times (states squared + 30) above which the rivals of a many-state model would take gigabytes, to little effect.
HUGE = 20_000_000


def _fitted(series: Series, model: Any, robust: bool, purpose: Any) -> Fit:
    if model is None and purpose == "smooth":
        return select_model(series, robust=robust, purpose=purpose)
    if model is None:
        return select_for_forecast(series, robust)
    with engine.any_size():
        fit: Fit = verbs.fit(model, series, method=Robust(adapt=purpose == "smooth") if robust else None)
        _ = fit.residuals
    return fit


def _states(fit: Fit, series: Series) -> int:
    return len(getattr(fit.model, "rest", fit.model).state_names(series))


def _kernels_for(fit: Fit, series: Series) -> AbstractContextManager[None]:
    n = _states(fit, series)
    return engine.any_size(8 * WIDTH * len(series.y) * n * (2 * n + 3) < ROOMY)


def _rounding(y: np.ndarray) -> np.ndarray:
    """The resolution of each column, unless it has so few values that they are states, such as on and off."""
    steps = resolution(y)
    for k in np.flatnonzero(steps):
        steps[k] *= len(np.unique(y[:, k])) > 5
    return steps


def _with_least_noise(estimate: Estimate, fit: Fit, series: Series) -> Estimate:
    """A model that only joins up the readings finds no noise, but the signal is known no better than they are."""
    wild = series.sorted(np.reshape(getattr(estimate, "outlier", np.zeros(series.y.shape, bool)), series.y.shape))
    rounding = _rounding(np.where(wild, np.nan, series.y)) ** 2 / 12
    least = np.maximum(rounding, getattr(fit.model, "least_noise_sd", 0.0) ** 2)
    if not least.any():
        return estimate
    own, *others = (model.system(series).observation_var[0].min(axis=0) for _, model in [(1, fit.model), *fit.rivals])
    allowed = np.dot([weight for weight, _ in fit.rivals], others) if others else own  # by the band as it stands
    spreads: dict[str, Any] = {
        name: np.sqrt(getattr(estimate, name) ** 2 + series.labels.shaped(np.maximum(least - found, 0.0)[None]))
        for name, found in (("signal_sd", allowed), ("noise_sd", own))
        if hasattr(estimate, name)
    }
    return replace(estimate, **spreads)


def smooth_automatically(
    y: Any, times: Any = None, error_sd: Any = None, model: Any = None, robust: bool = True
) -> tuple[Fit, Estimate]:
    """Choose a model unless one is given, learn its noise levels, and smooth.

    With `robust` the estimate is a RobustEstimate: wild readings are set aside, jumps are followed, and the noise
    levels may change along the series.
    """
    series = prepare_one(y, times, error_sd)
    fit = _fitted(series, model, robust, "smooth")
    if (n := _states(fit, series)) > 8 and len(series.y) * (n * n + 30) > HUGE:
        fit = replace(fit, find_rivals=list)
    with _kernels_for(fit, series):
        estimate: Estimate = verbs.smooth(fit, series, method=Robust(adapt=True) if robust else None)
    return fit, _with_least_noise(estimate, fit, series) if series.error_var is None else estimate


def forecast_automatically(
    y: Any,
    steps: int | None = None,
    at: Any = None,
    times: Any = None,
    error_sd: Any = None,
    model: Any = None,
    robust: bool = True,
) -> tuple[Fit, Forecast]:
    """Choose a model unless one is given, seasons included, learn its noise levels, and forecast."""
    series = prepare_one(y, times, error_sd)
    fit = _fitted(series, model, robust, "forecast")
    horizon, method = extend(series, steps, at), Robust(adapt=True) if robust else None
    if model is None and isinstance(fit.model, Structural):
        horizon = recent(horizon, telling_rows(fit.model, series))
    with _kernels_for(fit, horizon.whole):
        run = verbs.serving("forecast", fit.model, method)
        return fit, run_with_rivals("forecast", run, fit.model, horizon, method, fit.rivals)
