"""What `changepoints` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.series import Series


@dataclass(frozen=True, eq=False, repr=False)
class Changes:
    """The changes in time order, and what is known of each row, in the order in which the rows were given.

    Where y has columns, so have `size`, `size_sd`, `slope_change`, `noise_ratio` and the arrays shaped like y.
    """

    locations: np.ndarray  # the first row of each new segment
    confidence: np.ndarray  # the probability of a change around each
    interval: np.ndarray  # (changes, 2): the first and last row of a 95% interval, if there is a change
    kind: tuple[str, ...]  # what changed: "level", "slope", "variance", or several joined by "+"
    size: np.ndarray  # the jump in level
    size_sd: np.ndarray  # its standard error, allowing for changes and slopes too faint to list
    slope_change: np.ndarray  # in one row, one unit of numeric times, or one second
    noise_ratio: np.ndarray  # the noise's standard deviation after, over that before
    probability: np.ndarray  # (rows,): that a new segment begins at this very row
    mean: np.ndarray  # shaped like y: the fitted segments, plus the season
    season: np.ndarray  # shaped like y
    outlier: np.ndarray  # shaped like y
    periods: tuple[float, ...]  # of the seasons, in the unit of time
    autocorrelation: np.ndarray  # of the noise in each column, one usual gap apart
    wanders: bool  # the series drifts too freely to tell small changes from noise, so only marked ones are listed
    series: Series = field(kw_only=True)

    @property
    def times(self) -> np.ndarray:
        """The time of each row, or its number."""
        stamps = self.series.timeline.stamps
        return np.arange(len(self.mean)) if stamps is None else self.series.restored(stamps)

    def _by_column(self, parts: dict[str, np.ndarray], prefix: bool = True) -> dict[str, np.ndarray]:
        names = self.series.labels.names
        return {
            (f"{name}_{part}".removesuffix("_") if prefix else part): values if values.ndim == 1 else values[:, k]
            for k, name in enumerate(names)
            for part, values in parts.items()
        }

    def change_columns(self) -> dict[str, np.ndarray]:
        """One row for each change."""
        times = self.times
        sizes = {name: getattr(self, name) for name in ("size", "size_sd", "slope_change", "noise_ratio")}
        return {
            "row": self.locations,
            "time": times[self.locations],
            "earliest": times[self.interval[:, 0]],
            "latest": times[self.interval[:, 1]],
            "probability": self.confidence,
            "kind": np.array(self.kind, str),
        } | self._by_column(sizes, prefix=len(self.series.labels.names) > 1)

    def columns(self) -> dict[str, np.ndarray]:
        """One row for each reading. For each column v: v, v_mean and v_outlier; then segment and probability."""
        starts = np.zeros(len(self.mean), np.int64)
        starts[self.locations] = 1
        parts = {"": self.series.restored(self.series.y), "mean": self.mean, "outlier": self.outlier}
        segment = self.series.restored(self.series.sorted(starts).cumsum())
        return self._by_column(parts) | {"segment": segment, "change_probability": self.probability}

    def to_frame(self) -> Any:
        """`columns()` as a data frame of the kind that came in, with its index, and the times if any were given."""
        timed = {} if self.series.timeline.stamps is None else {"time": self.times}
        return self.series.labels.frame(timed | self.columns())

    def table(self) -> Any:
        """`change_columns()` as a data frame. Without times, a pandas index stands in for them."""
        columns, labels = self.change_columns(), self.series.labels
        if self.series.timeline.stamps is None and labels.index is not None:
            columns |= {name: labels.index[columns[name]].to_numpy() for name in ("time", "earliest", "latest")}
        return type(labels)(library=labels.library).frame(columns)

    def plot(self) -> Any:
        """Draw the readings, the fitted segments and the probability of a change; return the Matplotlib figure."""
        from unnoise.report.changes import plot_changes

        return plot_changes(self)

    def __repr__(self) -> str:
        listed = [
            f"{row} ({kind}, p={p:.2f})"
            for row, kind, p in zip(self.locations[:6], self.kind, self.confidence, strict=False)
        ]
        count, names = len(self.locations), self.series.labels.names
        what = f"{count} at {', '.join(listed)}{', ...' * (count > 6)}" if count else "none"
        return f"Changes({len(self.mean)} rows of {', '.join(names[:6])}{', ...' * (len(names) > 6)}: {what})"
