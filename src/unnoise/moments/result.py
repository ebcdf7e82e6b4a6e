"""What `track_moments` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unnoise.moments.window import describe_window
from unnoise.series import Series


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The mean and variance of the process at each row, in the order in which the readings were given.

    `mean` and `var` are shaped like y, and are NaN before the first reading. `window` and `error_scale` are
    numbers, or vectors if y has columns. The window is in rows, in the units of `times`, or in seconds for dates.
    """

    mean: np.ndarray
    var: np.ndarray
    window: Any
    method: str
    error_scale: Any  # 1 unless learnt
    error_scale_interval: np.ndarray  # (0, inf) where it was to be learnt and could not be
    restarts: Any  # the rows at which the past was dropped; a list of them if y has columns
    series: Series = field(kw_only=True)
    find_intervals: Callable[[], tuple[np.ndarray, ...]] = field(kw_only=True)

    @cached_property
    def _intervals(self) -> tuple[np.ndarray, ...]:
        return self.find_intervals()

    @property
    def mean_interval(self) -> np.ndarray:
        """The 95% interval of the mean: y's shape and a last axis of (lower, upper)."""
        return self._intervals[0]

    @property
    def var_interval(self) -> np.ndarray:
        return self._intervals[1]

    @property
    def sd(self) -> np.ndarray:
        """The true scatter, in the units of the readings."""
        return np.sqrt(self.var)

    @property
    def sd_interval(self) -> np.ndarray:
        return np.sqrt(self.var_interval)

    def columns(self) -> dict[str, np.ndarray]:
        """For each column v: v, then v_mean, v_var and v_sd, each followed by its _lower and _upper."""
        parts = {"": self.series.restored(self.series.y)}
        for name in ("mean", "var", "sd"):
            lower, upper = np.moveaxis(getattr(self, f"{name}_interval"), -1, 0)
            parts |= {f"_{name}": getattr(self, name), f"_{name}_lower": lower, f"_{name}_upper": upper}
        return self.series.labels.columns(parts)

    def to_frame(self) -> Any:
        """`columns()` as a data frame of the kind that came in, with its index, and the times if any were given."""
        return self.series.frame(self.columns())

    def plot(self) -> Any:
        """Draw the readings with the mean, and the true scatter below; return the Matplotlib figure."""
        from unnoise.report.moments import plot_moments

        return plot_moments(self)

    def __repr__(self) -> str:
        windows = ", ".join(describe_window(w, self.series.timeline.dated) for w in np.atleast_1d(self.window))
        names = ", ".join(self.series.labels.names)
        return f"Moments({len(self.mean)} rows of {names}; method {self.method}; window {windows})"
