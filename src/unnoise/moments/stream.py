"""Tracking the mean and variance one reading at a time, in constant memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unnoise.moments import grid, recursions
from unnoise.moments.window import is_duration, window_length
from unnoise.series import as_floats, as_table, error_variances
from unnoise.timeline import as_stamps

NODES = grid.lattice(-144, 144)  # variances within a factor of 1e31 of the first one seen
REACH = NODES[-1] * 1e-6


@dataclass(frozen=True, eq=False)
class CurrentMoments:
    """The estimates after one row: numbers, or vectors over the columns. The intervals hold 95%."""

    mean: Any
    var: Any
    mean_interval: np.ndarray
    var_interval: np.ndarray


class OnlineMoments:
    """`track_moments` for readings that arrive one at a time, with the same steps and the same answers.

    A stream cannot look ahead to choose its window: give one in rows, in the units of the times, or as a
    duration for dates. `track_moments(history).window` is a good choice.
    """

    def __init__(self, window: Any, *, method: str = "grid", start: Sequence[float] | None = None) -> None:
        recursions.check_method(method, start)
        self.window, self.method = window, method
        self._length = window_length(window)
        self._blank = grid.empty_state(NODES) if method == "grid" else recursions.first_state(start)
        self._states: np.ndarray = np.empty(0)
        self._origins = self._units = np.empty(0)
        self._time: Any = None

    def update(self, y: Any, *, error_sd: Any = 0.0, time: Any = None) -> CurrentMoments:
        """Take one reading, or one for each column; NaN is missing. A reading that is refused changes nothing."""
        given = as_floats(y, "y")
        if given.ndim > 1 or (len(self._states) and given.size != len(self._states)):
            raise ValueError(f"y has shape {given.shape}; give one reading for each column, as in the first update")
        values = as_table(given.reshape(1, -1))[0]
        r = error_variances(error_sd, values)[0]
        stamp, gap = self._elapsed(time)
        if not len(self._states):
            self._states = np.repeat(self._blank[None], given.size, axis=0)
            self._origins, self._units = np.full(given.size, np.nan), np.zeros(given.size)
        parts = (self._posterior if self.method == "grid" else self._recursion)(values[0], r, gap)
        self._time = stamp
        return CurrentMoments(*(part[0] if given.ndim == 0 else part for part in parts))

    def _elapsed(self, time: Any) -> tuple[Any, float]:
        if len(self._states) and (time is None) != (self._time is None):
            raise ValueError("time was given for some readings and not for others; give it always or never")
        if time is None:
            if is_duration(self.window):
                raise ValueError(f"window is the duration {self.window!r}; give time= with each reading")
            return None, 1.0
        stamp = as_stamps([time], "time")[0]
        dated = stamp.dtype.kind == "M"
        if dated and not is_duration(self.window) and math.isfinite(self._length):
            raise ValueError(f"time is a date and window is {self.window!r}; give the window as a duration")
        if self._time is None:
            return stamp, 0.0
        if dated != (self._time.dtype.kind == "M") or stamp < self._time:
            raise ValueError(f"time is {stamp}, which does not follow {self._time}; give readings in time order")
        return stamp, float((stamp - self._time) / np.timedelta64(1, "s") if dated else stamp - self._time)

    def _posterior(self, y: np.ndarray, r: np.ndarray, gap: float) -> tuple[np.ndarray, ...]:
        origins = np.where(np.isnan(self._origins), y, self._origins)
        sizes = (y - origins) ** 2 + r
        units = np.where((self._units == 0) & (sizes > 0), np.sqrt(sizes), self._units)
        if (far := sizes > REACH * units**2).any():
            raise ValueError(
                f"y is {y[far][0]}, or its error bar is, over {math.sqrt(REACH):.0e} times the scale of the first "
                "readings; give NaN for a wild value, or start a new stream"
            )
        self._origins, self._units = origins, units
        # Until a column has a unit its readings are all alike, and its state is the same in any unit.
        ages, table = np.array([gap / self._length]), np.empty((len(y), 6))
        for k, unit in enumerate(np.where(units > 0, units, 1.0)):
            row = grid.one_sided(
                self._states[k], NODES, (y[k : k + 1] - origins[k]) / unit, r[k : k + 1] / unit**2, ages
            )
            table[k] = grid.restore_units(row, np.nan_to_num(origins[k]), unit)
        return table[:, 0], table[:, 3], *grid.intervals(table)

    def _recursion(self, y: np.ndarray, r: np.ndarray, gap: float) -> tuple[np.ndarray, ...]:
        gaps, table = np.array([gap]), np.empty((len(y), 4))
        for k, state in enumerate(self._states):
            table[k] = recursions.advance(state, self.method, y[k : k + 1].copy(), r[k : k + 1], gaps, self._length)
        return table[:, 0], table[:, 1], *recursions.conjugate_intervals(table)
