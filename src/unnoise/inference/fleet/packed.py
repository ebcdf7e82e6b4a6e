"""A fleet's series end to end, checked and sorted without a Python loop over them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unnoise._kernels import fleet
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.threads import run_tasks
from unnoise.models.base import LinearModel
from unnoise.models.components import Autoregression
from unnoise.models.system import Readings, read_only
from unnoise.series import MAX_MAGNITUDE, Series, as_floats, prepare
from unnoise.timeline import MONTH, Timeline, as_stamps, places_in_month, sort_times

_SURVEYED = 1 << 19  # readings in one task
_NO_BITS = np.empty(0, np.uint64)
_NO_BITS.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Packed:
    """Series i has the rows starts[i] to starts[i + 1] of `readings`, in time order."""

    members: Members
    readings: Readings
    stamps: np.ndarray | None
    order: np.ndarray | None  # row r here is the caller's row order[r]
    patterns: np.ndarray  # equal for series that have the same covariances; 0 for one that must be run alone
    longest: Series  # of those that need not
    alike: bool  # all series have its times

    @property
    def starts(self) -> np.ndarray:
        return self.members.starts

    @cached_property
    def ordinary(self) -> np.ndarray:
        return self.patterns.nonzero()[0]

    @property
    def longest_at(self) -> int:
        return int(np.where(self.patterns, self.members.lengths, 0).argmax())

    def restored(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.order is None else replace(self.longest, order=self.order).restored(rows)

    def series(self, i: int) -> Series:
        """An ordinary series, without the cost of cutting it out of a data frame."""
        own, bars = slice(self.starts[i], self.starts[i + 1]), self.readings.error_var
        series = replace(self.longest, y=np.asarray(self.readings.y[own]), error_var=bars[own] if len(bars) else None)
        if self.alike:
            return series
        timeline = sort_times(None if self.stamps is None else self.stamps[own], len(series.y))[0]
        return replace(series, timeline=timeline, order=None)

    def stand_in(self, model: LinearModel) -> Series | None:
        """A series for which the model gives arrays that serve the whole fleet, if there is one."""
        series = self.longest
        if model.free and series.error_var is None:  # one series' size must not set the start of the others
            series = replace(series, y=np.zeros_like(series.y))
        if self.alike:
            return series
        if len(self.readings.times):
            learns_lags = model.free and any(isinstance(p, Autoregression) for p in getattr(model, "components", ()))
            if learns_lags or model.settled(series) is not model:
                return None
            gaps = np.diff(self.readings.times, prepend=0.0)
            gaps[self.starts[:-1][self.members.lengths > 0]] = 0.0
            gaps = np.unique(gaps[(self.patterns > 0).repeat(self.members.lengths)])
            every_gap = Timeline(len(gaps), series.timeline.stamps, np.cumsum(gaps))
            series = Series(np.zeros((len(gaps), series.y.shape[1])), every_gap, series.labels)
        with suppress(ValueError):
            guesses = np.array([[u.start for u in model.unknowns(self.longest)]]) if model.free else None
            if all(stack.shape[1] == 1 for stack in model.system(series, guesses)[:9]):
                return replace(series, order=None)
        return None


def series_at(members: Members, i: int) -> Series:
    """Check series i just as if it had come alone."""
    return prepare(**members.arguments(i))


def pack(members: Members, threads: int | None) -> Packed | None:
    """None if the series have too little in common, so that each must be checked and run by itself."""
    own_inputs = "inputs" in members.own or ("inputs" in members.shared and not members.equally_long)
    if own_inputs or not members.starts[-1]:
        return None
    try:
        y, odd = _end_to_end(members, "y", as_floats)
        stamps = _stamps(members, odd)
        error_var = _error_variances(members, y, odd)
    except ValueError:
        return None
    order, starts = members.grouped, members.starts
    if order is not None:
        y, stamps, error_var = y[order], *(None if a is None else a[order] for a in (stamps, error_var))
    alike = members.equally_long
    if alike and stamps is not None:
        alike = bool(np.all(stamps.reshape(len(members), -1) == stamps[: starts[1]]))
    if "inputs" in members.shared and not alike:
        return None
    if stamps is not None and (by_time := _time_order(stamps, members)) is not None:
        y, stamps, error_var = y[by_time], stamps[by_time], None if error_var is None else error_var[by_time]
        order = by_time if order is None else order[by_time]
    readings = Readings(read_only(y), read_only(None, 1), 1.0, read_only(error_var), read_only(None), read_only(None))
    if stamps is not None and not alike:
        readings = _with_times(readings, _offsets(stamps, members), members)
    patterns = _survey(readings, members, threads)
    patterns[odd | (members.lengths == 0)] = 0
    if not patterns.any():
        return None
    try:
        longest = series_at(members, int(np.where(patterns, members.lengths, 0).argmax()))
    except ValueError:
        return None
    if alike:
        uneven = longest.timeline.uneven
        times = read_only(None if uneven is None else np.tile(uneven, len(members)), 1)
        readings = readings._replace(times=times, gap=longest.timeline.gap)
    return Packed(members, readings, stamps, order, patterns, longest, alike)


def _end_to_end(members: Members, name: str, convert: Any) -> tuple[np.ndarray, np.ndarray]:
    """One argument as a table (rows, columns), and which series give something else than the rest."""
    odd, rows = np.zeros(len(members), bool), members.starts[-1]
    given = members.own.get(name)
    if given is None:
        if np.any(members.lengths != len(members.shared[name])):
            raise ValueError(f"{name} does not fit every series")
        return np.tile(convert(members.shared[name], name).reshape(members.lengths[0], -1), (len(members), 1)), odd
    if not isinstance(given, list | tuple):
        whole = given.reshape(rows, -1) if members.layout != "table" else given
        table = convert(whole[:, 0] if name == "times" and np.ndim(whole) == 2 else whole, name)
        if len(table) != rows or table.ndim > 2:
            raise ValueError(f"{name} does not fit the rows")
        return table.reshape(rows, -1), odd
    parts: list[Any] = []
    for item, length in zip(given, members.lengths.tolist(), strict=True):
        try:
            part = convert(item, name)
            parts.append(part.reshape(length, -1) if part.ndim in (1, 2) and len(part) == length else None)
        except ValueError:
            parts.append(None)
    forms = [None if part is None else (part.shape[1], part.dtype.kind == "M") for part in parts]
    usual = max(set(forms) - {None}, key=forms.count, default=None)
    if usual is None:
        raise ValueError(f"no series has usable {name}")
    odd, kind = np.array([form != usual for form in forms]), parts[forms.index(usual)].dtype
    for i in np.flatnonzero(odd):
        parts[i] = np.zeros((members.lengths[i], usual[0]), kind)
    return np.concatenate(parts), odd


def _stamps(members: Members, odd: np.ndarray) -> np.ndarray | None:
    if "times" not in members.own | members.shared:
        return None
    stamps, unusable = _end_to_end(members, "times", as_stamps)
    odd |= unusable
    return stamps[:, 0]


def _error_variances(members: Members, y: np.ndarray, odd: np.ndarray) -> np.ndarray | None:
    if "error_sd" not in members.own | members.shared:
        return None
    if "error_sd" in members.shared and np.ndim(members.shared["error_sd"]) == 0:
        sd = as_floats(members.shared["error_sd"], "error_sd")
    else:
        sd, unusable = _end_to_end(members, "error_sd", as_floats)
        odd |= unusable
    sd = np.where(np.isnan(y), 0.0, np.broadcast_to(sd, y.shape))
    usable = (sd >= 0) & (sd <= MAX_MAGNITUDE)
    if not usable.all():
        odd[members.owners[np.nonzero(~usable)[0]]] = True
    return np.where(usable, sd, 0.0) ** 2


def _within(members: Members) -> np.ndarray:
    """For each row but the first, whether it is of the same series as the row before."""
    within = np.ones(members.starts[-1] + 1, bool)
    within[members.starts] = False
    return within[1:-1]


def _time_order(stamps: np.ndarray, members: Members) -> np.ndarray | None:
    if not np.any((stamps[1:] < stamps[:-1]) & _within(members)):
        return None
    return np.lexsort((stamps, np.arange(len(members)).repeat(members.lengths)))


def _offsets(stamps: np.ndarray, members: Members) -> np.ndarray:
    """Times as floats, on the scale that `sort_times` would give each series."""
    if stamps.dtype.kind == "f":
        return stamps
    firsts, lengths = np.minimum(members.starts[:-1], len(stamps) - 1), members.lengths
    since = stamps - stamps[firsts].repeat(lengths)
    if stamps.dtype.kind != "M":
        return np.asarray(since, np.float64)
    seconds = since / np.timedelta64(1, "s")
    gaps = np.diff(seconds, prepend=0.0)
    sparse = ~np.logical_or.reduceat((gaps > 0) & (gaps < 28 * 86400), firsts)
    if sparse.any():
        month, places = stamps.astype("M8[M]"), places_in_month(stamps)
        same = [np.logical_and.reduceat(place == place[firsts].repeat(lengths), firsts) for place in places]
        months = (month - month[firsts].repeat(lengths)).astype(np.int64)
        seconds = np.where((sparse & (same[0] | same[1])).repeat(lengths), months * MONTH, seconds)
    return np.asarray(seconds)


def _with_times(readings: Readings, times: np.ndarray, members: Members) -> Readings:
    gaps = np.diff(times)[_within(members)]
    if len(gaps) and np.ptp(gaps) > 0:
        return readings._replace(times=read_only(times, 1))
    return readings._replace(gap=float(gaps[0]) if len(gaps) else 1.0)


def batches(lengths: np.ndarray, size: int, unit: int = 1) -> list[slice]:
    """Cut a run of series into slices of whole `unit`s that hold about `size` rows each."""
    if (rows := lengths.sum()) <= size:
        return [slice(0, len(lengths))] if len(lengths) else []
    edges = np.searchsorted(np.cumsum(lengths), np.arange(size, rows, size)) // unit * unit + unit
    ends = [0, *np.unique(edges[edges < len(lengths)]).tolist(), len(lengths)]
    return list(map(slice, ends, ends[1:]))


def equal_batches(lengths: np.ndarray, size: int) -> list[slice]:
    """Like `batches`, for tasks that take long: they are of one size, and their number suits 2, 4 or 8 threads."""
    rows = int(lengths.sum())
    count = max(-(-rows // size), 1)
    count += -count % min(1 << (count - 1).bit_length(), 8)
    return batches(lengths, rows // count + 1)


def _survey(readings: Readings, members: Members, threads: int | None) -> np.ndarray:
    starts, patterns, m = members.starts, np.empty(len(members), np.uint64), readings.y.shape[1]
    times, bars = (a.reshape(-1).view(np.uint64) if len(a) else _NO_BITS for a in (readings.times, readings.error_var))

    def look(own: slice) -> None:
        fleet.survey(readings.y.reshape(-1), times, bars, starts[own.start :], m, MAX_MAGNITUDE, patterns[own])

    run_tasks(look, batches(members.lengths, _SURVEYED // m + 1), threads)
    return patterns
