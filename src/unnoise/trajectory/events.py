"""When a path peaks or crosses a level.

The interval of a time holds the times, next to the estimate, at which the band of the path (or of its velocity)
contains the value sought. Unlike a linearised interval it is lopsided, or endless, when the readings leave it so.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from unnoise.trajectory.bases import Columns, Polynomial
from unnoise.trajectory.posterior import Posterior, mean_and_sd

if TYPE_CHECKING:
    from unnoise.trajectory.path import Trajectory

SCAN = 4097  # points at which a basis of functions is searched


class NoApex(ValueError):
    """The fitted path has no highest turning point."""


@dataclass(frozen=True, eq=False, repr=False)
class Event:
    """A moment on a path. An end of an interval that the readings do not bound is infinite, or NaT for dates."""

    kind: str  # "apex", "rising" or "falling"
    time: Any
    time_interval: np.ndarray
    height: float
    height_interval: np.ndarray
    velocity: float
    fit: "Trajectory" = field(kw_only=True)
    column: int = field(kw_only=True)

    def facts(self) -> dict[str, Any]:
        times = {"time": self.time, "time_lower": self.time_interval[0], "time_upper": self.time_interval[1]}
        low, high = self.height_interval
        heights = {"height": self.height, "height_lower": low, "height_upper": high}
        return {"kind": self.kind} | times | heights | {"velocity": self.velocity}

    def to_frame(self) -> Any:
        return self.fit.labels.frame({name: np.array([value]) for name, value in self.facts().items()})

    def plot(self) -> Any:
        return self.fit.plot([self])

    def __str__(self) -> str:
        def show(time: Any) -> str:
            if not np.isfinite(time):
                return "unbounded"
            if self.fit.clock.dated:
                return str(np.datetime_as_string(time, "ms"))
            width = np.nan_to_num(np.ptp(self.time_interval), posinf=abs(self.time))
            return f"{time:.{int(np.clip(3 - np.log10(width + 1e-300), 0, 12))}f}"

        when = f"at {show(self.time)} ({' to '.join(map(show, self.time_interval))})"
        if self.kind != "apex":
            return f"{self.kind} through {self.height:g} {when}"
        low, high = self.height_interval
        return f"apex of {self.height:.6g} ({low:.6g} to {high:.6g}) {when}"

    def __repr__(self) -> str:
        return f"Event({self})"


@dataclass(frozen=True)
class Curve:
    """One dimension of a fit, searched between two offsets. Its band is `factor` standard deviations wide."""

    basis: Columns
    found: Posterior
    factor: float
    low: float
    high: float
    span: float  # of the readings

    def at(self, t: Any, derivative: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return mean_and_sd(self.found, self.basis.matrix(np.atleast_1d(t), derivative))

    def roots(self, value: float, derivative: int) -> list[tuple[float, bool]]:
        """The times at which a derivative passes through `value`, and whether it is rising there."""
        if isinstance(self.basis, Polynomial):
            coef = np.polynomial.polynomial.polyder(self.found.pairs[0], derivative)
            coef[0] -= value * self.basis.scale**derivative
            near = np.sort(np.roots(coef[::-1]).real) * self.basis.scale + self.basis.centre
            reach = self.span + np.abs(near - self.basis.centre).max(initial=0.0)
            scan = np.concatenate([near[:1] - reach, (near[1:] + near[:-1]) / 2, near[-1:] + reach])
        else:
            scan = np.linspace(self.low, self.high, SCAN)

        def excess(t: Any) -> np.ndarray:
            return self.at(t, derivative)[0] - value

        signs = np.sign(excess(scan))
        scan, signs = scan[signs != 0], signs[signs != 0]
        found = [(self._zero(excess, scan[i], scan[i + 1]), bool(signs[i] < 0)) for i in np.flatnonzero(np.diff(signs))]
        return [root for root in found if self.low <= root[0] <= self.high]

    def _zero(self, function: Callable[[Any], np.ndarray], a: float, b: float) -> float:
        from scipy.optimize import brentq

        return float(brentq(lambda t: function(t)[0], a, b, xtol=1e-14 * self.span, maxiter=400, disp=False))

    def time_interval(self, time: float, value: float, derivative: int) -> np.ndarray:
        def outside(t: Any) -> np.ndarray:
            mean, sd = self.at(t, derivative)
            return np.asarray(np.abs(mean - value) - self.factor * sd)

        ends, anywhere = np.array([-np.inf, np.inf]), isinstance(self.basis, Polynomial)
        for side, sign in enumerate((-1.0, 1.0)):
            scan = time + sign * self.span * np.append(0.0, np.geomspace(1e-9, 1e4, 600))
            scan = scan if anywhere else np.clip(scan, self.low, self.high)
            beyond = np.flatnonzero(outside(scan) >= 0)
            if beyond.size:
                ends[side] = self._zero(outside, scan[beyond[0] - 1], scan[beyond[0]]) if beyond[0] else time
        return ends

    def peak_interval(self, time: float, times: np.ndarray) -> np.ndarray:
        """The highest points of the band's two edges, which lie within the interval of the apex's time."""
        limits = (time - 1e4 * self.span, time + 1e4 * self.span) if isinstance(self.basis, Polynomial) else None
        ends = np.where(np.isfinite(times), times, limits or (self.low, self.high))
        steps = np.concatenate([np.geomspace(1e-7, 1.0, 200), np.linspace(0.0, 1.0, 200)])
        mean, sd = self.at(np.concatenate([time + (end - time) * steps for end in ends]))
        upper = np.max(mean + self.factor * sd) if np.isfinite(times).all() else np.inf
        return np.array([np.max(mean - self.factor * sd), upper])
