"""Marking what is unknown in a model, and describing it to the optimiser."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

from unnoise.series import MAX_MAGNITUDE


@dataclass(frozen=True)
class Free:
    """Stands where a number would, for `fit` to learn.

    `start` is a first guess. Matrix entries that share a `name` share one value.
    """

    start: float | None = None
    name: str | None = None


Value = float | Free


class Unknown(NamedTuple):
    """One coordinate of a fit.

    An "sd" is 0 or more and counts as 0 below `scale`; a "real" is any number, and `scale` a typical change of it;
    a "correlation" lies in (-1, 1), a "fraction" in (0, 1), and a "positive" above 0.
    """

    name: str
    kind: Literal["sd", "real", "correlation", "fraction", "positive"]
    start: float
    scale: float = 1.0


def checked_sd(value: Any, name: str) -> Value:
    """A standard deviation, or Free() for None."""
    if value is None or isinstance(value, Free):
        return value or Free()
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, Real) or not 0 <= float(value) <= MAX_MAGNITUDE:
        raise ValueError(f"{name} is {value!r}; give a standard deviation of 0 or more, or Free()")
    return float(value)


def unknown_sd(name: str, free: Free, guess: float, smallest: float) -> Unknown:
    """`smallest` is the share of the guess below which this noise no longer shows in the data."""
    return Unknown(name, "sd", abs(free.start) if free.start else guess, guess * smallest)


def checked_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value) or value % 1 or value < least:
        raise ValueError(f"{name} is {value!r}; give a whole number of {least} or more")
    return int(float(value))
