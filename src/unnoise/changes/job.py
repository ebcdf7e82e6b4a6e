"""`changepoints`: from the user's readings to a standardised track, and from what is found back to their units."""

from typing import Any

import numpy as np

from unnoise.changes.accounts import best_account
from unnoise.changes.detection import Detection
from unnoise.changes.lines import neighbour_correlation
from unnoise.changes.model import SHORTEST, Track
from unnoise.changes.result import Changes
from unnoise.series import Series, is_fleet, prepare

MAX_COLUMNS = 1000
_KINDS = ("level", "slope", "variance")
_CLEAR = 3.0  # standard errors
_FLATTERED = 0.15  # a doubtful change is listed when noise adds to its size, by this share of its square at most


def changepoints(
    y: Any, *, times: Any = None, error_sd: Any = None, by: Any = None, threads: int | None = None
) -> Changes | Any:
    """Find where the level, the slope or the noise of a series changed, and how sure that is. There may be nowhere.

    y is (rows,) or (rows, columns), with NaN for missing entries; columns share their changes, though each may sit
    some out. Outliers, a steady trend, seasons and autocorrelated noise are learnt, and are not changes.
    `times` may be irregular and in any order. `error_sd` says which readings are less sure than others.
    Several series (three axes, a list or dict, or `by=`) are searched one by one, on `threads` threads.
    """
    if by is not None or is_fleet(y):
        from unnoise.inference.fleet import map_series

        return map_series(changepoints, y, by=by, threads=threads, times=times, error_sd=error_sd)
    series = prepare(y, times, error_sd)
    seen = series.y == series.y
    if not seen.any():
        raise ValueError("y has no readings: every entry is missing")
    if series.y.shape[1] > MAX_COLUMNS:
        raise ValueError(f"y has shape {series.y.shape}; the most is {MAX_COLUMNS} columns, and time is the first axis")
    varied = np.flatnonzero((np.fmax.reduce(series.y) > np.fmin.reduce(series.y)) & (seen.sum(axis=0) >= 2 * SHORTEST))
    rows = np.flatnonzero(seen[:, varied].any(axis=1))
    if not len(varied):
        return _restored(series, rows, varied, np.empty((2, 0)), None)
    time = series.timeline.offsets
    if time[rows[-1]] == time[rows[0]]:
        raise ValueError("times are all the same; a change needs readings from before and after it")
    values = series.y[rows][:, varied]
    scaling = np.array([_centre_and_unit(column[column == column]) for column in values.T]).T
    bars = np.empty((0, len(varied))) if series.error_var is None else _relative(series.error_var[rows][:, varied])
    track = Track(np.ascontiguousarray((values - scaling[0]) / scaling[1]), _steps(series, rows)[0][rows], bars)
    return _restored(series, rows, varied, scaling, best_account(track))


def _steps(series: Series, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The time of every row in usual gaps between `rows`, and that gap."""
    time = series.timeline.offsets
    gaps = np.diff(time[rows])
    gap = float(np.quantile(gaps[gaps > 0], 0.5, method="lower"))
    steps = (time - time[rows[0]]) / gap
    whole = np.rint(steps)
    return np.where(np.abs(steps - whole) < 1e-3, whole, steps), gap


def _centre_and_unit(values: np.ndarray) -> tuple[float, float]:
    steps = np.abs(np.diff(values))
    return float(np.median(values)), float(np.median(steps[steps > 1e-14 * steps.max()]))


def _relative(variances: np.ndarray) -> np.ndarray:
    usual = [np.median(column[column > 0]) if column.any() else 1.0 for column in variances.T]
    return np.ascontiguousarray(np.maximum(variances / usual, 1e-4))


def _restored(
    series: Series, rows: np.ndarray, varied: np.ndarray, scaling: np.ndarray, detection: Detection | None
) -> Changes:
    """`rows` and `varied` pick the part of the series that was searched; `scaling` has its centres and units."""
    (n, m), seen = series.y.shape, series.y == series.y
    count = len(detection.found.location) if detection else 0
    with np.errstate(invalid="ignore"):
        mean = np.tile(np.nansum(series.y, axis=0) / seen.sum(axis=0), (n, 1))
    season, outlier, probability, memory = np.zeros((n, m)), np.zeros((n, m), bool), np.zeros(n), np.zeros(m)
    sizes, clarity, periods = np.zeros((4, count, m)), np.zeros((3, count)), set()
    places, confidence, sizes[3] = np.zeros((3, 0), np.int64), np.zeros(0), 1.0
    if detection:
        found, (time, gap) = detection.found, _steps(series, rows)
        places, confidence = rows[np.array([found.location, found.lower, found.upper])], found.confidence
        places[1] = rows[found.lower - 1] + 1  # it may have come at any row since the last reading
        segment, probability[rows] = np.searchsorted(places[0], np.arange(n), "right"), detection.probability
        before = time[places[0]] - time[rows[found.location - 1]]  # the lines may part anywhere in this gap
        for i, (k, (centre, unit)) in enumerate(zip(varied, scaling.T, strict=True)):
            pattern, lines = detection.patterns[i], detection.lines[i]
            season[:, k] = unit * np.interp(time, time[rows], pattern.values) if pattern.seasons else 0.0
            mean[:, k] = centre + unit * lines.at(time, segment) + season[:, k]
            mean[:, k] += unit * np.interp(time, time[rows], pattern.curve) if pattern.degree else 0.0
            outlier[rows, k], memory[k] = detection.outliers[i], neighbour_correlation(detection.assumed.columns[i])
            own, clear = lines.differences(time[places[0]])
            own[1] = np.sqrt(own[1] ** 2 + (0.5 * before * own[2]) ** 2 + _FLATTERED * (1 - confidence) * own[0] ** 2)
            sizes[:, :, k], clarity = own * np.array([[unit], [unit], [unit / gap], [1.0]]), np.maximum(clarity, clear)
            periods |= {float(f"{period:.3g}") * gap for period in pattern.periods}
    named = (clarity**2 > _CLEAR**2 + 2 * np.log(m)) | (np.arange(3)[:, None] == clarity.argmax(axis=0))
    places, shaped = places if series.order is None else series.order[places], series.labels.shaped
    size, size_sd, slope, ratio = map(shaped, sizes)
    mean, season, outlier = (shaped(series.restored(values)) for values in (mean, season, outlier))
    return Changes(
        locations=places[0],
        confidence=confidence,
        interval=places[1:].T,
        kind=tuple(
            "+".join(name for name, holds in zip(_KINDS, row, strict=True) if holds) for row in named.T.tolist()
        ),
        size=size,
        size_sd=size_sd,
        slope_change=slope,
        noise_ratio=ratio,
        probability=series.restored(probability),
        mean=mean,
        season=season,
        outlier=outlier,
        periods=tuple(sorted(periods)),
        autocorrelation=memory,
        wanders=bool(detection and detection.wandering),
        series=series,
    )
