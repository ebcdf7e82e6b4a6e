"""A forecast is an estimate at rows that have no readings: adding those rows, and cutting them out again."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unnoise.models.parameters import checked_count
from unnoise.results import Estimate, Forecast
from unnoise.series import Series, checked_inputs, in_time_order, last_rows
from unnoise.timeline import as_stamps, sort_times

MAX_STEPS = 10_000_000


class Horizon(NamedTuple):
    past: Series
    whole: Series  # the caller's rows, then the new ones
    stamps: np.ndarray  # of the new rows
    picks: np.ndarray  # where they stand among the rows of an estimate of `whole`
    ahead: bool  # no new row lies before a reading, so filtering is enough


def extend(past: Series, steps: int | None, at: Any, future_inputs: Any = None) -> Horizon:
    if (steps is None) == (at is None):
        raise ValueError("give either steps= (how many rows ahead) or at= (the times to predict)")
    timeline, rows = past.timeline, len(past.y)
    if at is None and checked_count(steps, "steps") > MAX_STEPS:
        raise ValueError(f"steps is {steps}; the most is {MAX_STEPS}")
    new = timeline.following(checked_count(steps, "steps")) if at is None else as_stamps(at, "at")
    if not len(new) or (new.dtype.kind == "M") != timeline.dated:
        raise ValueError(
            f"at must hold one or more {'dates' if timeline.dated else 'numbers'}, like the times of the readings"
        )
    old = np.arange(rows) if timeline.stamps is None else past.restored(timeline.stamps)
    picks = np.arange(rows, rows + len(new))
    added, numbered = len(new), timeline.stamps is None and at is None
    if (
        timeline.stamps is None
        and at is not None
        and np.all(new % 1 == 0)
        and 0 <= new.min() <= new.max() < rows + MAX_STEPS
    ):
        added, numbered, picks = max(int(new.max()) + 1 - rows, 0), True, new.astype(np.int64)  # keep whole steps
    if (past.inputs is None) != (future_inputs is None):
        raise ValueError("inputs= and future_inputs= go together: the second continues the first over the new rows")

    def longer(values: np.ndarray, more: Any) -> np.ndarray:
        joined = np.empty((rows + added, values.shape[1]))
        joined[:rows], joined[rows:] = past.restored(values), more
        return joined

    whole = in_time_order(
        longer(past.y, np.nan),
        past.labels if past.labels.index is None else replace(past.labels, index=None),
        None if numbered else np.concatenate([old, new]),
        None if past.error_var is None else longer(past.error_var, 0.0),
        None if past.inputs is None else longer(past.inputs, checked_inputs(future_inputs, added, "future_inputs")),
    )
    return Horizon(past, whole, new, picks, at is None or bool(new.min() >= old.max()))


def recent(horizon: Horizon, rows: int) -> Horizon:
    """The horizon with only the last `rows` rows of the past to estimate from, if all its new rows lie ahead."""
    whole, cut = horizon.whole, len(horizon.past.y) - rows
    if cut <= 0 or not horizon.ahead or whole.order is not None or horizon.picks.min() < cut:
        return horizon
    return horizon._replace(whole=last_rows(whole, len(whole.y) - cut), picks=horizon.picks - cut)


def cut_forecast(horizon: Horizon, estimate: Estimate, noise_var: np.ndarray) -> Forecast:
    """The new rows of an estimate of `horizon.whole`. `noise_var` is (rows or 1, sensors), in time order.

    With error bars, a new reading is taken to have their mean variance.
    """
    past, picks = horizon.past, horizon.picks
    noise = noise_var.repeat(len(picks), 0) if len(noise_var) == 1 else horizon.whole.restored(noise_var)[picks]
    if past.error_var is not None:
        noise = noise + past.error_var.sum(axis=0) / np.maximum((past.y == past.y).sum(axis=0), 1)
    timeline, order = sort_times(horizon.stamps, len(picks))
    labels = past.labels if past.labels.index is None else replace(past.labels, index=_future_index(horizon))
    sd = estimate.signal_sd[picks]
    return Forecast(
        estimate.mean[picks],
        estimate.cov[picks],
        estimate.loglik,
        estimate.signal[picks],
        sd,
        estimate.state_names,
        np.sqrt(sd * sd + labels.shaped(noise)),
        series=Series(np.full(noise.shape, np.nan), timeline, labels, order),
        past=past,
    )


def _future_index(horizon: Horizon) -> Any:
    """Continue a pandas index of dates or periods where that is clear, and otherwise label the rows by their times."""
    import pandas as pd

    index, timeline = horizon.past.labels.index, horizon.past.timeline

    if timeline.stamps is None and horizon.ahead and np.all(horizon.stamps % 1 == 0):
        ahead = horizon.stamps.astype(np.int64) - (timeline.size - 1)
        if isinstance(index, pd.PeriodIndex):
            return pd.PeriodIndex([index[-1] + k for k in ahead.tolist()], name=index.name)
        if isinstance(index, pd.DatetimeIndex) and len(index) > 2 and (freq := index.freq or index.inferred_freq):
            return pd.date_range(index[-1], periods=ahead.max() + 1, freq=freq, name=index.name)[ahead]
        return pd.Index(horizon.stamps.astype(np.int64))
    result = pd.Index(horizon.stamps, name=index.name)
    zone = getattr(index, "tz", None)
    return result.tz_localize("UTC").tz_convert(zone) if zone and timeline.dated else result
