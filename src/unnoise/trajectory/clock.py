"""Times as users give them, and as the floats that a basis works with."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unnoise.timeline import as_stamps

SECOND = np.timedelta64(1, "s")


def checked_times(t: Any, name: str = "t") -> np.ndarray:
    """Like `as_stamps`, whose many cases would cost a small fit a good part of its time."""
    if type(t) is np.ndarray and t.ndim == 1 and t.dtype == np.float64 and math.isfinite(np.vdot(t, t)):
        return t
    return as_stamps(t, name)


@dataclass(frozen=True)
class Clock:
    """Offsets count from `base`, in seconds for dates. The coefficients count from `origin`."""

    base: Any
    origin: Any

    @classmethod
    def of(cls, stamps: np.ndarray, origin: Any) -> "Clock":
        """By default the origin is 0 for numbers and the earliest time for dates."""
        if origin is None and stamps.dtype.kind == "M" and stamps.size:
            return cls(stamps.min(), stamps.min())
        if origin is not None:
            clock = cls(*[as_stamps([origin], "origin")[0]] * 2)
            if stamps.size and clock.dated != (stamps.dtype.kind == "M"):
                raise ValueError(f"origin is {origin!r}; give a date for dates and a number for numbers")
            return clock
        return cls(stamps.min() if stamps.dtype.kind == "i" and stamps.size else 0.0, 0.0)

    @property
    def dated(self) -> bool:
        return isinstance(self.base, np.datetime64)

    @property
    def zero(self) -> float:
        """The offset of the origin."""
        return 0.0 if self.dated else float(self.origin - self.base)

    def offsets(self, stamps: np.ndarray) -> np.ndarray:
        if not stamps.size:
            return np.empty(0)
        if self.dated != (stamps.dtype.kind == "M"):
            raise ValueError(f"the time {stamps[0]} does not suit a fit to {'dates' if self.dated else 'numbers'}")
        return np.asarray((stamps - self.base) / SECOND if self.dated else stamps - self.base, np.float64)

    def stamps(self, offsets: Any) -> Any:
        """Times of the kind that came in. A date that is infinitely far off is NaT."""
        if not self.dated:
            return offsets + self.base
        ticks = np.where(np.abs(offsets) < 1e12, np.rint(np.multiply(offsets, 1e6)), np.nan)
        with np.errstate(invalid="ignore"):
            return self.base.astype("M8[us]") + ticks.astype("m8[us]")


def checked_range(clock: Clock, ends: Any, name: str) -> tuple[float, float]:
    offsets = clock.offsets(as_stamps(ends, name))
    if len(offsets) != 2 or not offsets[0] < offsets[1]:
        raise ValueError(f"{name} is {ends!r}; give (start, end), with the start first")
    return float(offsets[0]), float(offsets[1])
