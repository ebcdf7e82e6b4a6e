"""What the verbs return. Rows are in the order in which the readings were given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise._kernels.constants import Z95 as Z95
from unnoise.series import Series, prepare


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The state at each row, and the signal: what the sensors would read without their noise.

    A state that the readings do not determine yet has an infinite variance, and its mean says nothing.
    """

    mean: np.ndarray  # (rows, states)
    cov: np.ndarray  # (rows, states, states)
    loglik: float
    signal: np.ndarray  # shaped like y
    signal_sd: np.ndarray
    state_names: tuple[str, ...]
    series: Series = field(kw_only=True)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @property
    def lower(self) -> np.ndarray:
        """The lower edge of the 95% band of the signal."""
        return self.signal - Z95 * self.signal_sd

    @property
    def upper(self) -> np.ndarray:
        return self.signal + Z95 * self.signal_sd

    @property
    def times(self) -> np.ndarray:
        """The time of each row, or its number."""
        stamps = self.series.timeline.stamps
        return np.arange(len(self.mean)) if stamps is None else self.series.restored(stamps)

    def by_sensor(self) -> dict[str, np.ndarray]:
        """Arrays shaped like y, by the suffix of their column names."""
        y = self.series.restored(self.series.y)
        return {"": y, "_estimate": self.signal, "_sd": self.signal_sd, "_lower": self.lower, "_upper": self.upper}

    def columns(self, states: bool = True) -> dict[str, np.ndarray]:
        """For each sensor v: v, v_estimate, v_sd, v_lower and v_upper. Then each state and its sd."""
        table = self.series.labels.columns(self.by_sensor())
        for name, mean, sd in zip(self.state_names, self.mean.T, self.sd.T, strict=True) if states else ():
            name = f"state_{name}" if name in table else name
            table |= {name: mean, f"{name}_sd": sd}
        return table

    def to_frame(self) -> Any:
        """`columns()` as a data frame of the kind that came in, with its index, and the times if any were given."""
        return self.series.frame(self.columns())

    def plot(self) -> Any:
        """Draw the readings, the signal and its 95% band; return the Matplotlib figure."""
        from unnoise.report.estimate import plot_estimate

        return plot_estimate(self)

    def __repr__(self) -> str:
        rows, sensors = len(self.mean), ", ".join(self.series.labels.names)
        states = ", ".join(self.state_names)
        return f"{type(self).__name__}({rows} rows of {sensors}; states {states}; loglik {self.loglik:.6g})"


@dataclass(frozen=True, eq=False, repr=False)
class RobustEstimate(Estimate):
    """An estimate that set wild readings aside and followed jumps."""

    outlier: np.ndarray  # shaped like y
    jump: np.ndarray  # (rows,): the signal jumped since the reading before
    noise_sd: np.ndarray  # shaped like y: the measurement noise at each row, error bars included

    def by_sensor(self) -> dict[str, np.ndarray]:
        return super().by_sensor() | {"_outlier": self.outlier}


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Estimate):
    """Estimates at new times. Here `lower` and `upper` bound a new reading, measurement noise included."""

    reading_sd: np.ndarray
    past: Series = field(kw_only=True)

    @property
    def lower(self) -> np.ndarray:
        return self.signal - Z95 * self.reading_sd

    @property
    def upper(self) -> np.ndarray:
        return self.signal + Z95 * self.reading_sd

    def by_sensor(self) -> dict[str, np.ndarray]:
        return {"_estimate": self.signal, "_sd": self.reading_sd, "_lower": self.lower, "_upper": self.upper}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Made-up readings, with the truth behind them. With one sensor, `y` and `signal` are vectors."""

    y: np.ndarray
    signal: np.ndarray
    states: np.ndarray  # (rows, states)

    def _estimate(self) -> Estimate:
        rows, n = self.states.shape
        names = tuple(f"x{i}" for i in range(n))
        return Estimate(
            self.states, np.zeros((rows, n, n)), 0.0, self.signal, 0 * self.signal, names, series=prepare(self.y)
        )

    def to_frame(self) -> Any:
        truth = self._estimate()
        kept = {
            name.replace("_estimate", "_signal"): v
            for name, v in truth.columns().items()
            if not name.endswith(("_sd", "_lower", "_upper"))
        }
        return truth.series.labels.frame(kept)

    def plot(self) -> Any:
        return self._estimate().plot()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(y {self.y.shape}, states {self.states.shape})"
