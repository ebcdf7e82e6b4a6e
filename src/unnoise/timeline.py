"""When the readings were taken: numbers or dates, turned into sorted offsets."""

import datetime
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

MONTH = 2629746.0  # seconds in the average Gregorian month
_ONE_MONTH = np.timedelta64(1, "M")
_CHUNK = 1 << 15


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times of `size` rows, in order. Dates count in seconds, and whole calendar months as equal."""

    size: int
    stamps: np.ndarray | None = None  # as given: float64, int64 or datetime64 (UTC where they had a zone)
    uneven: np.ndarray | None = None  # the times as floats, from any origin; None where every gap is `gap`
    gap: float = 1.0

    @property
    def dated(self) -> bool:
        return self.stamps is not None and self.stamps.dtype.kind == "M"

    @property
    def offsets(self) -> np.ndarray:
        """The time of each row since the first."""
        return np.arange(self.size) * self.gap if self.uneven is None else self.uneven - self.uneven[0]

    @cached_property
    def step(self) -> float:
        """The usual gap between distinct times."""
        if self.uneven is None:
            return self.gap or 1.0
        gaps = self.uneven[1:] - self.uneven[:-1]
        gaps = gaps[gaps > 0]
        gaps.partition(half := (len(gaps) - 1) // 2)
        usual = gaps[np.abs(gaps - gaps[half]) < 0.25 * gaps[half]]
        return float(np.add.reduce(usual)) / len(usual)

    def counts(self, step: float) -> np.ndarray | None:
        """How many whole steps each gap spans (one entry where all are alike), or None if they are not whole."""
        if self.uneven is None:
            count = round(self.gap / step)
            return np.array([count], np.int64) if abs(self.gap / step - count) <= 1e-3 else None
        ratio = np.diff(self.uneven) / step
        whole = np.rint(ratio)
        return whole.astype(np.int64) if np.all(np.abs(ratio - whole) <= 1e-3) else None

    def following(self, steps: int) -> np.ndarray:
        """The stamps of `steps` more rows at the usual gap; calendar months stay calendar months."""
        ahead = np.arange(1, steps + 1)
        if self.stamps is None:
            return np.asarray(self.size - 1.0 + ahead)
        last = self.stamps[-1]
        if not self.dated:
            return np.asarray(last + ahead * self.step)
        if _months(self.stamps) is None:
            last = last.astype(np.promote_types(last.dtype, "M8[s]" if self.step % 1 == 0 else "M8[us]"))
            tick = np.array(1, f"m8[{np.datetime_data(last.dtype)[0]}]")
            return np.asarray(
                last + np.rint(ahead * self.step * (np.timedelta64(1, "s") / tick)).astype(np.int64) * tick
            )
        later = last.astype("M8[M]") + ahead * max(1, round(self.step / MONTH)) * _ONE_MONTH
        since, until = places_in_month(self.stamps)
        if np.all(until == until[-1]):
            return np.asarray((later + _ONE_MONTH).astype(last.dtype) - until[-1])
        return np.asarray(later.astype(last.dtype) + since[-1])


def as_stamps(times: Any, name: str = "times") -> np.ndarray:
    """Check numbers, dates or durations from any container, and return them as a NumPy vector."""
    zone = getattr(times, "dtype", None)
    if getattr(zone, "tz", None) is not None:  # pandas
        times = getattr(times, "dt", times).tz_convert(None)
    stamps = np.atleast_1d(
        np.asarray(times.to_timestamp() if hasattr(times, "asfreq") and hasattr(times, "start_time") else times)
    )
    if stamps.ndim != 1:
        raise ValueError(f"{name} has shape {stamps.shape}; give one time for each row")
    if stamps.dtype.kind in "OUS":
        stamps = _from_objects(stamps, name)
    if stamps.dtype.kind == "m":
        stamps = stamps / np.timedelta64(1, "s")
    if stamps.dtype.kind not in "iufM":
        raise ValueError(f"{name} holds {stamps.dtype} values; give numbers or dates")
    if stamps.dtype.kind == "M" and np.datetime_data(stamps.dtype)[0] in "YMW":
        stamps = stamps.astype("M8[D]")
    if stamps.dtype.kind != "M":
        stamps = stamps.astype(np.float64 if stamps.dtype.kind == "f" else np.int64, copy=False)
    if np.count_nonzero(np.isfinite(stamps)) < len(stamps):
        row = int(np.flatnonzero(~np.isfinite(stamps))[0])
        raise ValueError(f"{name} is {stamps[row]} at row {row}; every reading needs a time")
    return stamps


def _from_objects(values: np.ndarray, name: str) -> np.ndarray:
    items = values.tolist()
    try:
        if items and isinstance(items[0], datetime.timedelta):
            return np.array(items, "m8[us]")
        if items and not isinstance(items[0], datetime.date | str | np.datetime64):
            return np.array(items, np.float64)
        dates = [datetime.datetime.fromisoformat(item) if isinstance(item, str) else item for item in items]
        return np.array(
            [d.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(d, "tzinfo", None) else d for d in dates],
            "M8[us]",
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be all numbers or all dates: {error}") from None


def places_in_month(stamps: Any) -> tuple[Any, Any]:
    """The time since the start of each date's month, and until its end."""
    months = stamps.astype("M8[M]")
    return stamps - months, (months + _ONE_MONTH).astype(stamps.dtype) - stamps


def _months(stamps: np.ndarray) -> np.ndarray | None:
    """The month numbers of dates that all fall at the same point of their months."""
    if stamps[-1] - stamps[0] < np.timedelta64(28, "D"):
        return None
    for part in (stamps[:8], stamps):  # the first few settle it for nearly every series
        since, until = places_in_month(part)
        if not (np.all(since == since[0]) or np.all(until == until[0])):
            return None
    return stamps.astype("M8[M]").astype(np.int64)


def _even_gap(t: np.ndarray) -> float | None:
    """The one gap between times that are evenly spaced up to their own rounding."""
    first, last = t.item(0), t.item(-1)
    gap, slack = (last - first) / max(len(t) - 1, 1), 4 * math.ulp(max(abs(first), abs(last)))
    if len(t) > 2 and abs(t.item(1) - first - gap) > slack:
        return None
    for start in range(0, len(t), _CHUNK):
        part = t[start : start + _CHUNK]
        if np.abs(part - first - gap * np.arange(start, start + len(part))).max() > min(slack, 1e-3 * gap):
            return None
    return gap if len(t) > 1 else 1.0


@lru_cache
def _rows(size: int) -> Timeline:
    return Timeline(size)


def sort_times(times: Any, size: int) -> tuple[Timeline, np.ndarray | None]:
    """The timeline of `size` rows, and the order that sorts them (None if they are sorted). Ties keep their order."""
    if times is None:
        return _rows(size), None
    stamps, order = as_stamps(times), None
    if len(stamps) != size:
        raise ValueError(f"times has {len(stamps)} entries and y has {size} rows; give one time for each row")
    if np.count_nonzero(stamps[1:] < stamps[:-1]):
        order = np.argsort(stamps, kind="stable")
        stamps = stamps[order]
    t = stamps
    if stamps.dtype.kind == "i":
        t = (stamps - stamps[0]).astype(np.float64)
    elif stamps.dtype.kind == "M":
        months = _months(stamps)
        t = (stamps - stamps[0]) / np.timedelta64(1, "s") if months is None else (months - months[0]) * MONTH
    gap = _even_gap(t)
    return Timeline(size, stamps, t if gap is None else None, 1.0 if gap is None else gap), order
