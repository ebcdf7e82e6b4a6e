"""Second thoughts on wild readings. Setting a real one aside does more harm than keeping a slightly odd one."""

import numpy as np

from unnoise.inference.linear import sensor_variances
from unnoise.inference.robust.events import Events
from unnoise.inference.robust.excursions import LEANS, in_excursions
from unnoise.inference.robust.rounding import resolution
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


def _before_a_jump(column: np.ndarray, wild: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """Whether each wild reading lies between the two kept readings that a jump parts."""
    kept = np.flatnonzero((column == column) & ~wild)
    return np.isin(kept.searchsorted(np.flatnonzero(wild)), kept.searchsorted(jumps))


def _with_detours(events: Events, detours: np.ndarray) -> Events:
    """Add a jump to each reading and one back. `detours`, shaped like y, holds their squared sizes or 0."""
    rows = np.flatnonzero(detours.any(axis=1))
    at = np.concatenate([events.rows, np.maximum(rows, 1), np.minimum(rows + 1, len(detours) - 1)])
    restarts = np.concatenate([events.restarts, np.zeros(2 * len(rows), np.int64)])
    order, squares = np.argsort(at, kind="stable"), np.vstack([events.squares, detours[rows], detours[rows]])
    return Events(events.wild, at[order], restarts[order], squares[order])


def pardoned(events: Events, series: Series, system: System, estimate: Estimate) -> Events | None:
    """The events without the wild readings that an estimate made without them accounts for, or None if none.

    A reading may also be part of a jump, of a brief excursion or, where the noise levels change, of a rough stretch.
    The signal then jumps to it and back.
    """
    if not (count := np.count_nonzero(events.wild)):
        return None
    y, times = series.y, series.timeline.offsets
    signal, sd = (series.sorted(part.reshape(y.shape)) for part in (estimate.signal, estimate.signal_sd))
    noises, uneven = noise_variances(system, series), series.scales is not None and count <= max(_SELDOM * y.size, 6)
    left, detours = events.wild.copy(), np.zeros(y.shape)
    for k in np.flatnonzero(events.wild.any(axis=0)):
        column, wild, rows = y[:, k], events.wild[:, k], np.flatnonzero(events.wild[:, k])
        distance, noise, variance = np.abs(column[rows] - signal[rows, k]), noises[rows, k], sd[rows, k] ** 2
        fits = distance < FITS * np.sqrt(noise + variance)
        real = brief = in_excursions(times, column, wild)
        if uneven:
            real = real | (distance < _leeway(times, column, wild, events.rows))
        if series.timeline.uneven is not None:
            real = real | (distance < _reach(series.timeline, column, wild, noise))
        midway = fits & (variance < np.inf) & _before_a_jump(column, wild, events.rows[events.squares[:, k] > 0])
        left[rows[fits | real], k] = False
        detours[rows, k] = np.where(midway, distance**2 + 4 * variance, np.where(real & ~fits, distance**2, 0.0))
        beside = np.setdiff1d(np.clip(rows[brief, None] + [-1, 1], 0, len(y) - 1), rows)  # the feet of an excursion
        squares = (column[beside] - signal[beside, k]) ** 2
        detours[beside, k] = np.where(squares > LEANS**2 * noises[beside, k], squares, 0.0)
    return None if np.count_nonzero(left) == count else _with_detours(events._replace(wild=left), detours)
