"""Tracking the mean and variance of a whole series."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from unnoise.moments import recursions
from unnoise.moments.grid import Column, intervals
from unnoise.moments.learning import best_window, error_scale, with_restarts
from unnoise.moments.result import Moments
from unnoise.moments.widening import widened_posterior
from unnoise.moments.window import is_duration, window_length
from unnoise.series import Series, is_fleet, prepare
from unnoise.timeline import Timeline


def track_moments(
    y: Any,
    error_sd: Any = None,
    window: Any = None,
    *,
    times: Any = None,
    method: str = "grid",
    smooth: bool = False,
    learn_error_scale: bool = False,
    start: Sequence[float] | None = None,
    by: Any = None,
    threads: int | None = None,
) -> Any:
    """Estimate the drifting mean and variance of a process from readings with known error bars.

    The model is y[t] = x[t] + N(0, error_sd[t]**2), with independent x[t] ~ N(mean[t], var[t]). y is (rows,) or
    (rows, columns) with NaN for missing, and each column is tracked on its own. Row t uses the readings up to t,
    or with `smooth` those on both sides.

    A reading's weight falls by a factor e over one `window`: a number of rows, or a length in the units of `times`.
    For dates give a duration; a plain number counts usual gaps. np.inf never forgets, and None picks the window
    by how well it predicts each next reading; it also starts afresh where the error bars leap, if that predicts better.
    With a learnt window, the intervals also allow for a drift that the readings only hint at.

    The default method, "grid", gives the posterior median and calibrated intervals. "conventional" is the recursive
    MAP estimate, which ignores the error bars, and "extension" is Krueger and Haeb-Umbach's, which uses them;
    "weighted-extension" counts each reading by the information it brings. These three start from the first
    reading, or from `start=(mean, var, kappa, nu)`, and their intervals are too narrow under heavy noise.

    `learn_error_scale` multiplies each column's error bars by the factor that predicts best, and widens the
    default method's intervals by the doubt about it. It warns, and keeps them, where the data cannot tell.

    Several series (three axes, a list or dict, or `by=`) are tracked one by one, on `threads` threads.
    """
    recursions.check_method(method, start)
    if smooth and method != "grid":
        raise ValueError(f"method {method!r} is a one-sided recursion; leave method out to smooth")
    if is_fleet(y) or by is not None:
        from unnoise.inference.fleet import map_series

        each = partial(
            track_moments, window=window, method=method, smooth=smooth, learn_error_scale=learn_error_scale, start=start
        )
        return map_series(each, y, times=times, error_sd=error_sd, by=by, threads=threads)
    series = prepare(y, times, error_sd)
    timeline, (rows, width) = series.timeline, series.y.shape
    given = None if window is None else _window_in_time(window, timeline)
    gridded, step = method == "grid", None if given else timeline.step
    in_full = gridded or given is None or learn_error_scale
    gaps = _gaps(timeline, rows if in_full else 1)
    windows, scales, restarts, tables = np.full(width, given or math.nan), np.ones((width, 3)), [], []
    for k, name in enumerate(series.labels.names):
        values, r = _column(series, k, in_full)
        if in_full:
            column = Column.of(values, r, gaps)
            if given is None:
                column, windows[k] = _learn_memory(column, timeline.step, gridded)
        if learn_error_scale:
            windows[k], scales[k] = _learn_scale(column, windows[k], step, name if width > 1 else "the readings")
            r = r * scales[k, 0] ** 2
        restarts.append(tuple(map(series.given_row, column.restarts)) if gridded else ())
        if gridded:
            tables.append(widened_posterior(column, windows[k], scales[k], smooth, step))
        else:
            tables.append(recursions.advance(recursions.first_state(start), method, values, r, gaps, windows[k]))
    table = series.restored(tables[0] if series.labels.flat else np.stack(tables, axis=1))
    pick: Any = 0 if series.labels.flat else slice(None)
    return Moments(
        table[..., 0],
        table[..., 3 if gridded else 1],
        windows[pick],
        method,
        scales[pick, 0],
        scales[pick, 1:],
        restarts[pick],
        series=series,
        find_intervals=partial(intervals if gridded else recursions.conjugate_intervals, table),
    )


def _window_in_time(window: Any, timeline: Timeline) -> float:
    if is_duration(window) and timeline.stamps is None:
        raise ValueError(f"window is the duration {window!r}, but there are no times; give times=, or a number of rows")
    return window_length(window) * (timeline.step if timeline.dated and not is_duration(window) else 1.0)


def _gaps(timeline: Timeline, size: int) -> np.ndarray:
    """The time before each row; only `size` entries where they are all alike."""
    if timeline.uneven is None:
        return np.full(size, timeline.gap)
    return np.diff(timeline.uneven, prepend=timeline.uneven[0] - timeline.step)


def _column(series: Series, k: int, full: bool) -> tuple[np.ndarray, np.ndarray]:
    """The readings and error variances of one column. Absent error bars are one zero, unless `full`."""
    values = np.require(series.y[:, k], requirements=["C", "A", "W"])
    if values[0] != values[0] and np.isnan(values).all():
        raise ValueError(f"{series.labels.names[k]} has no readings: every row is missing")
    if series.error_var is None:
        return values, np.zeros(len(values) if full else 1)
    return values, np.ascontiguousarray(series.error_var[:, k])


def _learn_memory(column: Column, step: float, restart: bool) -> tuple[Column, float]:
    window = best_window(column, step)
    column = with_restarts(column, window) if restart else column
    return column, best_window(column, step) if column.restarts else window


def _learn_scale(column: Column, window: float, step: float | None, name: str) -> tuple[float, tuple[float, ...]]:
    """The window and the error scale with its bounds. Given the usual gap, the window is chosen again to suit."""
    scale = error_scale(column, window)
    if scale is not None and step is not None and (better := best_window(column.scaled(scale[0]), step)) != window:
        window, scale = better, error_scale(column, better) or scale
    if scale is None:
        warnings.warn(
            f"{name} cannot tell a scale on the error bars from true scatter, so the error bars "
            "are used as given; that takes many readings whose error bars differ widely",
            stacklevel=3,
        )
    return window, scale or (1.0, 0.0, math.inf)
