"""Smoothing and forecasting with no settings: what the commands do."""

from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference import engine, verbs
from unnoise.inference.doubt import run_with_rivals
from unnoise.inference.future import extend, recent
from unnoise.inference.learnt import Fit
from unnoise.inference.robust import Robust
from unnoise.inference.robust.rounding import resolution
from unnoise.inference.selection.sampling import telling_rows
from unnoise.inference.selection.search import select_model
from unnoise.results import Estimate, Forecast
from unnoise.series import Series, prepare_one

# Work, in rows times (states squared + 30), below which compiling for the model's own size would not pay.
SHORT = 2_000_000
HUGE = 20_000_000  # above which the rivals of a many-state model would take gigabytes, to widen its band by little


def _fitted(series: Series, model: Any, robust: bool, purpose: Any) -> Fit:
    if model is None:
        return select_model(series, robust=robust, purpose=purpose)
    with engine.any_size():
        fit: Fit = verbs.fit(model, series, method=Robust(adapt=purpose == "smooth") if robust else None)
        _ = fit.residuals
    return fit


def _work(fit: Fit, series: Series) -> int:
    return len(series.y) * (len(fit.model.state_names(series)) ** 2 + 30)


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
    if _work(fit, series) > HUGE and len(fit.model.state_names(series)) > 8:
        fit = replace(fit, find_rivals=list)
    with engine.any_size(_work(fit, series) < SHORT):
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
    if model is None:
        horizon = recent(horizon, telling_rows(fit.model, series))
    with engine.any_size(_work(fit, horizon.whole) < SHORT):
        run = verbs.serving("forecast", fit.model, method)
        return fit, run_with_rivals("forecast", run, fit.model, horizon, method, fit.rivals)
