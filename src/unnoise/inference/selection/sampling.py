"""The rows on which models are tried, so that a long series costs little more than a short one."""

from dataclasses import replace

import numpy as np

from unnoise.models.components import Seasonal
from unnoise.models.structural import Structural
from unnoise.series import Series
from unnoise.timeline import Timeline

SAMPLE = 4096  # rows on which models are compared
FINAL_SAMPLE = 32768  # rows on which the chosen one is fitted
_CELLS = 1e6  # rows times states squared, beyond which a forecast leaves out the oldest rows
_WORK = 1.5e7  # rows times states cubed, beyond which fewer rows are used


def states_of(model: Structural, series: Series) -> int:
    """The number of states for each sensor."""
    return len(model.state_names(series)) // model.dims


def sample(series: Series, rows: int) -> Series:
    """A long series cut down to 8 stretches spread along it. They keep their times, so the gaps are true."""
    if len(series.y) <= rows:
        return series
    taken = np.flatnonzero((series.y == series.y).any(axis=1))
    if len(taken) > rows:
        taken = taken[
            (np.linspace(0, len(taken) - rows // 8, 8).astype(np.int64)[:, None] + np.arange(rows // 8)).ravel()
        ]
    stamps = series.timeline.stamps
    timeline = Timeline(len(taken), None if stamps is None else stamps[taken], series.timeline.offsets[taken])
    error_var = None if series.error_var is None else series.error_var[taken]
    return Series(series.y[taken], timeline, replace(series.labels, index=None), error_var=error_var)


def _longest_period(model: Structural, whole: Series) -> float:
    """In usual gaps; 0 without seasons."""
    periods = [part.period for part in model.components if isinstance(part, Seasonal)]
    return max(periods, default=0.0) / whole.timeline.step


def affordable_rows(model: Structural, whole: Series) -> int:
    """The rows on which to try a model: fewer for many states, but enough to see its seasons several times."""
    states = states_of(model, whole) * model.dims
    return int(min(SAMPLE, max(_WORK / states**3, 20 * states, 6 * _longest_period(model, whole))))


def telling_rows(model: Structural, whole: Series) -> int:
    """The latest rows from which to forecast: the memory of a smoother grows with the square of the states."""
    seen = np.flatnonzero((whole.y == whole.y).any(axis=1))
    count = max(_CELLS / (states_of(model, whole) * model.dims) ** 2, 2 * SAMPLE, 6 * _longest_period(model, whole))
    return len(whole.y) - int(seen[-int(count) :][0])


def without_echoes(series: Series) -> Series:
    """Blank the rows that a logger wrote twice, which would pass for proof that there is no noise."""
    if series.timeline.uneven is None:
        return series
    y, times = series.y.copy(), series.timeline.uneven
    for column in y.T:
        taken = np.flatnonzero(column == column)
        repeats = np.flatnonzero(np.diff(times[taken]) == 0)
        echoes = repeats[column[taken[repeats]] == column[taken[repeats + 1]]]
        if 2 * len(echoes) >= len(repeats):
            column[taken[echoes + 1]] = np.nan
    return replace(series, y=y)
