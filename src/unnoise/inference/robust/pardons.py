"""Second thoughts on wild readings. Setting a real one aside does more harm than keeping a slightly odd one."""

import numpy as np

from unnoise.inference.linear import sensor_variances
from unnoise.inference.robust.events import Events
from unnoise.models.system import System
from unnoise.results import Estimate
from unnoise.series import Series
from unnoise.timeline import Timeline

FITS = 3.5  # standard deviations from the smoothed signal within which a reading is not wild after all
_SELDOM = 0.015  # in a log with more wild readings than this, the doubt goes against each
_SIDE = 16  # kept readings on each side that say how rough the series is around a wild one


def noise_variances(system: System, series: Series) -> np.ndarray:
    """The variance of the measurement noise, error bars included, shaped like y."""
    bars = np.zeros(series.y.shape) if series.error_var is None else series.error_var
    return np.asarray(sensor_variances(system, series) + bars)


def resolution(y: np.ndarray) -> np.ndarray:
    """For each column that often repeats its last reading, the least step that it takes; for the others, 0."""
    found = np.zeros(y.shape[1])
    for k, column in enumerate(y.T):
        steps = np.abs(np.diff(column[column == column]))
        if 0 < np.count_nonzero(steps) < 0.75 * len(steps):
            found[k] = steps[steps > 0].min()
    return found


def _leeway(times: np.ndarray, column: np.ndarray, wild: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """How far each wild reading may lie from the signal, going by how rough the kept readings around it are."""
    kept = np.flatnonzero((column == column) & ~wild)
    if len(kept) < 2 * _SIDE:
        return np.zeros(np.count_nonzero(wild))
    around = np.clip(np.searchsorted(kept, np.flatnonzero(wild))[:, None] + np.arange(-_SIDE, _SIDE), 1, len(kept) - 2)
    before, at, after = kept[around - 1], kept[around], kept[around + 1]
    share = (times[at] - times[before]) / np.maximum(times[after] - times[before], 1e-300)
    bends = np.abs(column[at] - column[before] - share * (column[after] - column[before]))
    bends[np.searchsorted(jumps, before, "right") < np.searchsorted(jumps, after, "right")] = 0.0
    rough = np.sqrt((bends**2).reshape(-1, 2, _SIDE).mean(axis=2)).max(axis=1)
    shoulder = bends[:, _SIDE - 2 : _SIDE + 2].max(axis=1)  # a real excursion drags its neighbours along
    leeway = np.maximum(4 * rough, 12 * shoulder * (shoulder > 4 * np.quantile(bends, 0.75, axis=1)))
    if resolution(column[kept, None])[0]:
        steps = np.abs(np.diff(column[kept]))
        leeway = np.maximum(leeway, 3 * np.quantile(steps[steps > 0], 0.8))
    return np.asarray(leeway)


def _reach(timeline: Timeline, column: np.ndarray, wild: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How far the signal could have gone, at its usual speed, to wild readings that follow or lead a long pause."""
    times, kept = timeline.offsets, np.flatnonzero((column == column) & ~wild)
    gaps, steps = np.diff(times[kept[:4096]]), np.abs(np.diff(column[kept[:4096]]))
    if not np.any(gaps > 0):
        return np.zeros(len(noise))
    after = np.clip(np.searchsorted(kept, np.flatnonzero(wild)), 1, len(kept) - 1)
    pause = np.minimum(np.abs(times[wild] - times[kept[after - 1]]), np.abs(times[kept[after]] - times[wild]))
    moving = np.median(steps) ** 2 > 4 * noise  # otherwise the steps are noise, and tell of no speed
    return np.asarray(
        3 * np.quantile(steps[gaps > 0] / gaps[gaps > 0], 0.9) * pause * (moving & (pause > 10 * timeline.step))
    )


def pardoned(events: Events, series: Series, system: System, estimate: Estimate) -> Events | None:
    """The events without the wild readings that an estimate made without them accounts for, or None if none.

    Where the noise levels change along the series, a reading may also be part of a rough stretch.
    The signal then jumps to it and back.
    """
    y, (rows, sensors) = series.y, events.wild.nonzero()
    if not len(rows):
        return None
    given = rows if series.order is None else series.order[rows]
    signal, sd = (part.reshape(y.shape)[given, sensors] for part in (estimate.signal, estimate.signal_sd))
    noise = noise_variances(system, series)[rows, sensors]
    distance = np.abs(y[rows, sensors] - signal)
    fits, real = distance < FITS * np.sqrt(noise + sd * sd), np.zeros(len(rows), bool)
    uneven = series.scales is not None and len(rows) <= max(_SELDOM * y.size, 6)
    for k in range(y.shape[1]) if uneven else ():
        real[sensors == k] = distance[sensors == k] < _leeway(
            series.timeline.offsets, y[:, k], events.wild[:, k], events.rows
        )
    for k in range(y.shape[1]) if series.timeline.uneven is not None else ():
        own = sensors == k
        real[own] |= distance[own] < _reach(series.timeline, y[:, k], events.wild[:, k], noise[own])
    if not np.any(fits | real):
        return None
    wild, real = events.wild.copy(), real & ~fits
    wild[rows[fits | real], sensors[fits | real]] = False
    squares = np.tile(np.eye(y.shape[1])[sensors[real]] * distance[real, None] ** 2, (2, 1))
    at = np.concatenate([events.rows, np.maximum(rows[real], 1), np.minimum(rows[real] + 1, len(y) - 1)])
    order = np.argsort(at, kind="stable")
    restarts = np.concatenate([events.restarts, np.zeros(len(squares), np.int64)])
    return Events(wild, at[order], restarts[order], np.vstack([events.squares, squares])[order])
