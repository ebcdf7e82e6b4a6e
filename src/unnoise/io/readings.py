"""The one reader behind every command: a file becomes times, values, error bars and groups, in time order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from unnoise.io.audio import is_audio, read_audio
from unnoise.io.choice import Request, choose, named_columns
from unnoise.io.columns import bare, find_column, listing, unit_in
from unnoise.io.formats import open_table
from unnoise.io.numbers import find_sentinels
from unnoise.io.sql import database
from unnoise.io.table import Table
from unnoise.io.timecolumns import Roles
from unnoise.io.times import TimeStyle, read_times
from unnoise.io.wide import turned

_TIME_UNITS = dict.fromkeys(("s", "sec", "secs", "seconds"), "s") | dict.fromkeys(("mjd", "jd", "day", "days"), "day")
_TIME_UNITS |= {"ms": "ms", "millis": "ms", "year": "year", "min": "min", "minutes": "min", "hours": "h"}


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows in time order. With groups, the rows of all groups are mixed until `split` parts them."""

    values: np.ndarray  # (rows, columns)
    names: tuple[str, ...]
    units: tuple[str, ...]
    lines: np.ndarray
    times: np.ndarray | None = None
    time_name: str = "row"
    time_unit: str = ""
    style: TimeStyle = field(default_factory=TimeStyle)
    errors: np.ndarray | None = None  # like values
    by: str | None = None
    groups: np.ndarray | None = None  # for each row, an index into group_names
    group_names: tuple[str, ...] = ()
    group: str = ""  # the name of the group that `split` gave these rows to
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def y(self) -> np.ndarray:
        """The values, as a vector if there is one column."""
        return self.values[:, 0] if len(self.names) == 1 else self.values

    @property
    def error_sd(self) -> np.ndarray | None:
        return None if self.errors is None else self.errors.reshape(self.y.shape)

    @property
    def labels(self) -> list[str]:
        """The names with their units, for the axes of plots."""
        pairs = zip(self.names, self.units, strict=True)
        return [f"{name} ({unit})" if unit and unit != unit_in(name) else name for name, unit in pairs]

    def require(self, count: int) -> None:
        """Refuse a column with fewer readings than this."""
        for name, seen in zip(self.names, np.count_nonzero(self.values == self.values, axis=0), strict=True):
            if seen < count:
                raise ValueError(f"{name!r} has {seen} reading(s), and at least {count} are needed")

    def time_texts(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        """The times of a few rows, for a sentence."""
        times = np.asarray(rows) if self.times is None else self.times[rows]
        if times.dtype.kind == "M":
            return [text.replace("T", " ") for text in np.datetime_as_string(times, "auto")]
        return [str(time) for time in self.style.written(times)]

    def overview(self) -> str:
        """One sentence on what was read."""
        groups = f" in {len(self.group_names)} groups" * (self.by is not None)
        missing = np.count_nonzero(np.isnan(self.values))
        return (
            f"Read {len(self.values)} rows of {listing(self.names, 8)}{groups}"
            + f"; {missing} missing" * bool(missing)
            + "."
        )

    def time_column(self, times: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The first column of an output table: these times, or the rows' own, as the file wrote them."""
        own = np.arange(len(self.values)) if self.times is None else self.times
        return {self.time_name: self.style.written(own if times is None else np.asarray(times))}

    def take(self, rows: np.ndarray) -> "Readings":
        arrays = {name: getattr(self, name) for name in ("values", "lines", "times", "errors", "groups")}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def select(self, columns: Sequence[int]) -> "Readings":
        return replace(
            self,
            values=self.values[:, columns],
            errors=None if self.errors is None else self.errors[:, columns],
            names=tuple(self.names[k] for k in columns),
            units=tuple(self.units[k] for k in columns),
        )

    def split(self) -> Iterator[tuple[str, "Readings"]]:
        """Each group's name and rows, in order of first appearance in the file."""
        if self.groups is None:
            yield "", self
            return
        ends = np.cumsum(np.bincount(self.groups, minlength=len(self.group_names)))[:-1]
        for name, rows in zip(self.group_names, np.split(np.argsort(self.groups, kind="stable"), ends), strict=True):
            if len(rows):
                yield name, replace(self.take(rows), by=None, groups=None, group_names=(), group=name)


def _values(table: Table, column: int, request: Request) -> tuple[np.ndarray, str]:
    values, unit = table.numbers(column, request.decimal, request.missing)
    codes = request.missing_codes
    for code in codes + ([] if "none" in request.missing else find_sentinels(values)):
        if count := np.count_nonzero(coded := values == code):
            values[coded] = np.nan
            way_back = "" if code in codes else " (--missing none keeps such values)"
            table.notes.append(f"{table.names[column]}: {code:g} counts as missing in {count} row(s){way_back}.")
    return values, unit or table.units[column] or unit_in(table.names[column])


def _error_bars(table: Table, column: int, values: np.ndarray, request: Request) -> np.ndarray:
    errors = np.where(np.isnan(values), 0.0, _values(table, column, request)[0])
    if (negative := errors < 0).any():
        problem = "the error bar {cell} is negative; correct it, or give --missing {cell}"
        raise table.fault(int(negative.argmax()), column, problem)
    absent, known = np.isnan(errors), errors[(errors == errors) & (values == values)]
    if absent.any():
        if not len(known):
            raise ValueError(f"--error {table.names[column]!r} holds no error bars; leave it out")
        errors[absent] = np.median(known)
        table.notes.append(
            f"{table.listed(table.lines[absent])} had no error bar, and got the median one, {np.median(known):g}."
        )
    return errors


def _in_time_order(table: Table, roles: Roles, readings: Readings) -> Readings:
    times = readings.times
    assert times is not None
    if (timeless := np.isnan(times)).any():
        if (lost := timeless & ~np.isnan(readings.values).all(axis=1)).any():
            problem = "this row has a reading and no time; give it one or delete it (--time none ignores the times)"
            raise table.fault(int(lost.argmax()), next(iter(roles.values())), problem)
        table.notes.append(f"{table.listed(table.lines[timeless])} had neither time nor reading, and got no row.")
        readings, times = readings.take(np.flatnonzero(~timeless)), times[~timeless]
    back = times[1:] < times[:-1]
    if not back.any():
        return readings
    if not (times[1:] > times[:-1]).any():
        table.notes.append("The rows came newest first, and were reversed.")
        return readings.take(np.arange(len(times))[::-1])
    if readings.groups is None:
        table.notes.append(f"{table.listed(readings.lines[1:][back])} went back in time; the rows were sorted.")
    return readings.take(np.argsort(times, kind="stable"))


def _read_table(table: Table, request: Request) -> Readings:
    chosen, errors, by, where, roles = choose(table, request)
    table.load([*chosen, *errors, *by, *roles.values()], where, gaps=not roles and not by)

    columns, units = zip(*(_values(table, k, request) for k in chosen), strict=True)
    for name, column in zip(chosen.values(), columns, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"column {name!r} has no readings: every cell is empty or a missing-value code")
    readings = Readings(np.column_stack(columns), tuple(chosen.values()), units, table.lines)
    if errors:
        bars = [_error_bars(table, errors[k % len(errors)], column, request) for k, column in enumerate(columns)]
        readings = replace(readings, errors=np.column_stack(bars))
    if by:
        codes, names = table.coded(table.text(by[0]))
        readings = replace(
            readings, by=named_columns(table, [str(request.by)], "--by")[by[0]], groups=codes, group_names=tuple(names)
        )
    if not roles:
        table.notes.append("There is no time column, so the rows count as evenly spaced.")
        return replace(readings, notes=tuple(table.notes))
    times, style = read_times(table, roles, request.day_first, request.zone, request.decimal)
    first = next(iter(roles.values()))
    name = table.names[first] if len(roles) == 1 else "time"
    if len(wanted := named_columns(table, request.time, "--time")) == 1:
        name = wanted.popitem()[1]
    if len(roles) > 1 or not request.time:
        table.notes.append(f"The time is taken from {listing([table.names[k] for k in roles.values()])}.")
    unit = "s" if times.dtype.kind == "M" or style.clock else table.units[first] or unit_in(table.names[first])
    unit = unit or _TIME_UNITS.get(bare(table.names[first]).rpartition(" ")[2], "")
    readings = _in_time_order(table, roles, replace(readings, times=times, time_name=name, time_unit=unit, style=style))
    return replace(readings, notes=tuple(table.notes))


def _read_audio(path: Path, request: Request) -> Readings:
    samples, format = read_audio(path)
    names = tuple(f"channel{k + 1}" for k in range(format.channels))
    rows = np.arange(len(samples))
    readings = Readings(samples, names, ("",) * len(names), rows + 1, rows / format.rate, "time", "s")
    return (
        readings.select([find_column(names, name, "--value") for name in request.value]) if request.value else readings
    )


def read_readings(path: Path, request: Request | None = None) -> Readings:
    """Read a file of any supported format, or standard input for the path `-`."""
    request = request or Request()
    if is_audio(path):
        return _read_audio(path, request)
    try:
        with database() as (connection, folder):
            table = open_table(connection, folder, path, request.sheet, request.encoding)
            if (long := turned(table, folder, request.value, request.by, request.where)) is not None:
                table, request = long, replace(request, time=(), where=())
            return _read_table(table, request)
    except ValueError as error:
        raise ValueError(f"{'standard input' if str(path) == '-' else path.name}: {error}") from None
