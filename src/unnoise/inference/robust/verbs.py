"""The verbs under `method=Robust()`. Each is exact given the likeliest account of what was wild and what jumped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from unnoise.inference import engine, linear
from unnoise.inference.doubt import Rival, widened
from unnoise.inference.fitting import fit_linear_model
from unnoise.inference.future import Horizon, cut_forecast
from unnoise.inference.learnt import Fit
from unnoise.inference.robust.events import DEAREST, Events, Search, adjusted, find_events, suspects
from unnoise.inference.robust.outlook import with_further_jumps
from unnoise.inference.robust.pardons import noise_variances, pardoned
from unnoise.inference.robust.regimes import find_scales
from unnoise.inference.robust.rounding import flicker_variances
from unnoise.models.base import LinearModel
from unnoise.models.system import System
from unnoise.results import Estimate, Forecast, RobustEstimate
from unnoise.series import Series

ROUNDS = 6  # of fitting and searching in turn
RARE = 0.3  # if more rows than this are wild or jump (jumps count double), they are just what the noise is like


@dataclass(frozen=True)
class Robust:
    """Heavy tails for a linear model: set wild readings aside, and follow jumps that later readings confirm.

    With `adapt`, both noise levels may also rise and fall along the series, and a forecast starts from the latest.
    """

    adapt: bool = False
    family: ClassVar[str] = "robust"
    takes_rivals: ClassVar[tuple[str, ...]] = ("smooth", "forecast")  # these search for events once, for all of them


def _linear(model: Any) -> LinearModel:
    if not isinstance(model, LinearModel):
        raise ValueError(f"Robust() works with linear models, and this is a {type(model).__name__}")
    return model


def _flagged(estimate: Estimate, series: Series, system: System, wild: np.ndarray, jump: np.ndarray) -> RobustEstimate:
    parts: dict[str, Any] = vars(estimate) | {
        "series": series if series.scales is None else replace(series, scales=None)
    }
    wild, noise_sd = (
        series.labels.shaped(series.restored(part)) for part in (wild, np.sqrt(noise_variances(system, series)))
    )
    return RobustEstimate(**parts, outlier=wild, jump=series.restored(jump), noise_sd=noise_sd)


def _with_noise(series: Series, system: System, least: np.ndarray) -> Series:
    """The series with error bars that bring the measurement variance of each sensor up to `least`."""
    if not np.count_nonzero(least) or not (lacking := np.maximum(least - noise_variances(system, series), 0.0)).any():
        return series
    return replace(series, error_var=lacking if series.error_var is None else series.error_var + lacking)


def explain(model: LinearModel, series: Series, adapt: bool, earlier: Events | None = None) -> tuple[Events, Series]:
    """The events of a series, and the series with the scales of its noise, if they are to adapt."""
    system, least = model.system(series), flicker_variances(series.y)
    events = find_events(system, _with_noise(series, system, least), earlier)
    if adapt:
        series = replace(series, scales=find_scales(system, adjusted(series, events, system), least))
    if series.scales is not None or (earlier is None and np.count_nonzero(events.prices() < DEAREST - 0.5)):
        events = find_events(system, _with_noise(series, system, least), events)
    return events, series


def _smooth_given(model: LinearModel, series: Series, events: Events) -> Estimate:
    return linear.smooth(model, adjusted(series, events, model.system(series)))


def _reviewed(model: LinearModel, series: Series, events: Events) -> tuple[Estimate, Events]:
    """The estimate after second thoughts on the wild readings, and the events that it takes as given."""
    estimate = _smooth_given(model, series, events)
    if milder := pardoned(events, series, model.system(series), estimate):
        del estimate
        return _smooth_given(model, series, milder), milder
    return estimate, events


def smooth(model: LinearModel, series: Series, method: Robust, rivals: Sequence[Rival] = ()) -> RobustEstimate:
    events, scaled = explain(_linear(model), series, method.adapt)
    estimate, events = _reviewed(model, scaled, events)
    estimate = widened(estimate, rivals, lambda rival: _smooth_given(rival, scaled, events))
    jump = np.bincount(events.rows, minlength=len(series.y)) > 0
    return _flagged(estimate, scaled, model.system(series), events.wild, jump)


def filter(model: LinearModel, series: Series, method: Robust) -> RobustEstimate:
    """Uses no later row, so the first readings after a jump count as wild. `loglik` is given the whole story."""
    if method.adapt:
        raise ValueError("Robust(adapt=True) looks ahead, so it cannot filter; use Robust(), or smooth")
    system = _linear(model).system(series)
    out, wild, jump = Search(system, series.timeline.step).filter(engine.readings_of(series))
    return _flagged(
        linear.as_estimate(model, series, system, out, loglik(model, series, method)), series, system, wild, jump
    )


def loglik(model: LinearModel, series: Series, method: Robust) -> float:
    """The log-likelihood of the readings that are kept, given the jumps."""
    events, scaled = explain(_linear(model), series, method.adapt)
    return linear.loglik(model, adjusted(scaled, events, model.system(series)))


def forecast(model: LinearModel, horizon: Horizon, method: Robust, rivals: Sequence[Rival] = ()) -> Forecast:
    """The band is for a reading that is not wild. It allows for further jumps like those of the past."""
    model = _linear(model).settled(horizon.past)
    system, (found, whole) = model.system(horizon.whole), explain(model, horizon.whole, method.adapt)
    estimate, events = _reviewed(model, whole, found)

    def given_events(rival: LinearModel) -> Forecast:
        return linear.forecast(rival, horizon._replace(whole=adjusted(whole, events, rival.system(whole))))

    ahead = widened(cut_forecast(horizon, estimate, linear.sensor_variances(system, whole)), rivals, given_events)
    return with_further_jumps(ahead, horizon, found, system)


def fit_given(model: LinearModel, series: Series, events: Events, **options: Any) -> Fit:
    """Fit by ordinary maximum likelihood, taking the events as known."""
    guess = np.array([[unknown.start for unknown in model.unknowns(series)]])
    return fit_linear_model(model, [adjusted(series, events, model.system(series, guess))], **options)


def fit_with_events(model: LinearModel, series: Series, adapt: bool, **options: Any) -> tuple[Fit, Events]:
    """Fit the model and find the events in turn, until they agree."""
    model, events = model.settled(series), Events.without_jumps(suspects(series.y))
    fitted, count = fit_given(model, series, events, **options), np.count_nonzero(series.y == series.y)
    for turn in range(ROUNDS):
        found, scaled = explain(fitted.model, replace(series, scales=None), adapt, events)
        settled = found.differences(events) <= count // 1000 and (turn > 1 or scaled.scales is None)
        if settled or found.wild.sum() + 2 * len(found.rows) > max(RARE * count, 2):
            break
        fitted, events = fit_given(model, scaled, found, **options | {"start": fitted}), found
    return fitted, events


def fit(model: LinearModel, series: Series, method: Robust) -> Fit:
    return fit_with_events(_linear(model), series, method.adapt)[0]
