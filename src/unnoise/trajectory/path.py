"""A fit over time: its derivatives, its apex and its crossings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.models.parameters import checked_count
from unnoise.trajectory.bases import Polynomial
from unnoise.trajectory.clock import Clock, checked_range, checked_times
from unnoise.trajectory.events import Curve, Event, NoApex
from unnoise.trajectory.linear import LinearFit
from unnoise.trajectory.posterior import band_factor
from unnoise.trajectory.prediction import Prediction


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(LinearFit):
    """A path fitted over time. For a polynomial, `coef` goes with the rising powers of t - `origin`."""

    clock: Clock = field(kw_only=True)

    @property
    def origin(self) -> Any:
        return self.clock.origin

    def _points(self, x: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        single = np.ndim(x) == 0
        stamps = checked_times([x] if single and not isinstance(x, np.ndarray) else x)
        return self.clock.offsets(stamps), stamps, single

    def predict(
        self, t: Any, *, derivative: int = 0, band: str = "pointwise", level: float = 0.95, error_sd: Any = None
    ) -> Prediction:
        """The path, or a derivative of it, at times t, with a band that holds with probability `level`.

        "pointwise" bounds each value, "curve" the whole path at once, and "reading" a new reading whose error bar
        is `error_sd`, by default a typical one. For dates, derivatives are per second.
        """
        return self._predicted(t, checked_count(derivative, "derivative", least=0), band, level, error_sd)

    def velocity(self, t: Any, *, band: str = "pointwise", level: float = 0.95) -> Prediction:
        return self.predict(t, derivative=1, band=band, level=level)

    def acceleration(self, t: Any, *, band: str = "pointwise", level: float = 0.95) -> Prediction:
        return self.predict(t, derivative=2, band=band, level=level)

    def _path(self, column: int | str | None, between: Any, level: float) -> tuple[Curve, int]:
        names = self.labels.names
        if column is None and len(names) == 1:
            column = 0
        if column not in names and not (isinstance(column, int) and -len(names) <= column < len(names)):
            raise ValueError(f"column is {column!r}; give the number or name of one of {names}")
        k = names.index(column) if isinstance(column, str) else int(column or 0) % len(names)
        seen = self.readings.x
        low, high = (seen.min(), seen.max()) if seen.size else (0.0, 1.0)
        span = float(high - low) or 1.0
        if between is not None:
            low, high = checked_range(self.clock, between, "between")
        elif isinstance(self.basis, Polynomial):
            low, high = -math.inf, math.inf
        return Curve(self.basis, self.posteriors[k], band_factor(level, self.posteriors[k].dof), low, high, span), k

    def apex(self, *, column: int | str | None = None, between: Any = None, level: float = 0.95) -> Event:
        """The highest point at which the path turns from rising to falling.

        A polynomial is searched over all time and other bases over the readings, unless `between=(start, end)`.
        """
        path, k = self._path(column, between, level)
        peaks = [(float(path.at(time)[0][0]), time) for time, rising in path.roots(0.0, 1) if not rising]
        if not peaks:
            raise NoApex(f"the path fitted to {self.labels.names[k]} never turns from rising to falling")
        height, time = max(peaks)
        times, stamps = path.time_interval(time, 0.0, 1), self.clock.stamps
        return Event(
            "apex", stamps(time), stamps(times), height, path.peak_interval(time, times), 0.0, fit=self, column=k
        )

    def crossings(
        self, height: float, *, column: int | str | None = None, between: Any = None, level: float = 0.95
    ) -> list[Event]:
        """Each time that the path passes through `height`, in order. The search is that of `apex`."""
        if not math.isfinite(height):
            raise ValueError(f"height is {height}; give a finite number")
        (path, k), stamps = self._path(column, between, level), self.clock.stamps
        return [
            Event(
                "rising" if rising else "falling",
                stamps(time),
                stamps(path.time_interval(time, height, 0)),
                float(height),
                np.full(2, float(height)),
                float(path.at(time, 1)[0][0]),
                fit=self,
                column=k,
            )
            for time, rising in path.roots(height, 0)
        ]

    @property
    def residual_correlation(self) -> Any:
        """Between neighbours in time. Well above 0, the model is too stiff or the errors are not independent."""
        x, y, sd = self.readings
        order, found = np.argsort(x, kind="stable"), []
        for misses in (self.residuals[order].reshape(y.shape) / np.where(y == y, sd, np.nan)[order]).T:
            misses = misses[misses == misses]
            found.append(float(misses[1:] @ misses[:-1] / (misses @ misses or np.inf)))
        return self._stacked(found)

    def plot(self, events: Sequence[Event] = ()) -> Any:
        """Draw the readings, the path with its bands, its velocity and the residuals; return the Matplotlib figure."""
        from unnoise.report.trajectory import plot_trajectory

        return plot_trajectory(self, events)
