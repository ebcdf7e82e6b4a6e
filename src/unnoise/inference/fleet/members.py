"""Telling the series of a fleet apart, in each of the forms in which users bring them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from unnoise.series import is_fleet


@dataclass(frozen=True, eq=False)
class Members:
    """The series of a fleet, as they were given. *Rows* are those of the table, or of all series end to end."""

    layout: Literal["array", "list", "dict", "table"]
    names: Sequence[Any]
    starts: np.ndarray  # series i has the rows grouped[starts[i] : starts[i + 1]]
    own: dict[str, Any]  # y, and the arguments that differ from series to series
    shared: dict[str, Any]
    grouped: np.ndarray | None = None  # None where each series' rows lie together already
    keys: tuple[str, ...] = ("series",)  # what the names are called in a table
    time_name: str = "time"

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def equally_long(self) -> bool:
        return self.layout == "array" or not np.ptp(self.lengths)

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.names)}

    @property
    def library(self) -> str | None:
        """The name of the library, if the readings came in data frames."""
        y = self.own["y"]
        root = type(y[0] if isinstance(y, list) else y).__module__.partition(".")[0]
        return root if root in ("pandas", "polars") else None

    def rows(self, i: int) -> Any:
        span = slice(int(self.starts[i]), int(self.starts[i + 1]))
        return span if self.grouped is None else self.grouped[span]

    def arguments(self, i: int) -> dict[str, Any]:
        """y and the other arguments of series i."""
        if self.layout != "table":
            return self.shared | {name: values[i] for name, values in self.own.items()}
        return self.shared | {name: getattr(values, "iloc", values)[self.rows(i)] for name, values in self.own.items()}

    def arranged(self, rows: np.ndarray) -> Any:
        """Give an array with an entry for each row the form in which y came."""
        if self.layout == "table":
            return rows
        if self.layout == "array":
            return rows.reshape(len(self), -1, *rows.shape[1:])
        return self.listed(np.split(rows, self.starts[1:-1]))

    def listed(self, items: list[Any]) -> Any:
        """One item for each series: by name where the series have names."""
        return items if self.layout in ("array", "list") else dict(zip(self.names, items, strict=True))

    def key_columns(self, owner: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that say which series each row of a table belongs to, given the series' positions."""
        parts = [self.names] if len(self.keys) == 1 else list(zip(*self.names, strict=True))
        return {key: _as_column(part)[owner] for key, part in zip(self.keys, parts, strict=True)}

    @property
    def owners(self) -> np.ndarray:
        """The position of each row's series."""
        owner = np.arange(len(self)).repeat(self.lengths)
        if self.grouped is not None:
            owner[self.grouped] = owner.copy()
        return owner


def _as_column(names: Sequence[Any]) -> np.ndarray:
    kinds = set(map(type, names))
    if len(kinds) == 1 and not kinds & {str, tuple}:
        return np.asarray(names)
    return np.array([str(name) for name in names], object)


def split(y: Any, by: Any = None, **per_row: Any) -> Members:
    """Find the series in y. Each argument in `per_row` has an entry for each series or row, or is shared by all."""
    given = {name: value for name, value in per_row.items() if value is not None}
    if by is not None:
        return _split_table(y, by, given)
    if not is_fleet(y):
        raise ValueError("y holds one series; a fleet is an array (series, rows, sensors), a list, a dict, or has by=")
    if not len(y):
        raise ValueError("y holds no series; give at least one")
    names: Sequence[Any] = list(y) if isinstance(y, Mapping) else range(len(y))
    if isinstance(y, Mapping | list | tuple):
        layout: Any = "dict" if isinstance(y, Mapping) else "list"
        y = [y[name] for name in names]
        lengths = np.array([len(item) if hasattr(item, "__len__") else 0 for item in y])
    else:
        layout, lengths = "array", np.full(len(y), y.shape[1])
    own, shared = {"y": y}, {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            if missing := [key for key in names if key not in value]:
                raise ValueError(f"{name} has no entry for the series {missing[0]!r}")
            own[name] = [value[key] for key in names]
        elif _has_entry_for_each(value, lengths):
            own[name] = value
        else:
            shared[name] = value
    return Members(layout, names, np.concatenate([[0], lengths.cumsum()]), own, shared)


def _has_entry_for_each(value: Any, lengths: np.ndarray) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == len(lengths) and np.ndim(value[0]) > 0
    return isinstance(value, np.ndarray) and value.shape[:2] == (len(lengths), lengths[0])


def column_names(value: Any) -> list[str]:
    """The columns that an argument names, if it is a name or a list of names."""
    if isinstance(value, str):
        return [value]
    short = isinstance(value, list | tuple) and 0 < len(value) <= 1000
    return list(value) if short and all(isinstance(item, str) for item in value) else []


def _split_table(table: Any, by: Any, given: dict[str, Any]) -> Members:
    if is_fleet(table):
        raise ValueError("by= splits one long table, and y holds several series already; leave by= out")
    table = table if hasattr(table, "shape") else np.asarray(table)
    available, used, size = list(getattr(table, "columns", ())), set(), len(table)

    def named(argument: str, value: Any) -> list[str]:
        names = column_names(value)
        absent = [name for name in names if name not in available]
        if absent and not isinstance(value, str) and len(value) == size:
            return []  # text for each row
        if absent:
            raise ValueError(f"{argument} names the column {absent[0]!r}, and y has the columns {available or 'none'}")
        used.update(names)
        return names

    def checked(argument: str, value: Any) -> Any:
        value = value if hasattr(value, "shape") else np.asarray(value)
        if value.shape[:1] != (size,):
            raise ValueError(f"{argument} has shape {value.shape} and y has {size} rows; give an entry for each row")
        return value

    keys = named("by", by)
    key_columns = [table[key] for key in keys] or [checked("by", by)]
    own, shared = {}, {}
    for argument, value in given.items():
        if names := named(argument, value):
            own[argument] = table[names[0] if len(names) == 1 else names]
        elif np.ndim(value) == 0:
            shared[argument] = value
        else:
            own[argument] = checked(argument, value)
    sensors = [name for name in available if name not in used]
    if not size or (available and not sensors):
        raise ValueError("y has no readings: it needs rows, and a column besides those named in by= and times=")
    own["y"] = table[sensors[0] if len(sensors) == 1 else sensors] if available else table
    codes, names = _number_series(key_columns)
    grouped = np.argsort(codes, kind="stable") if np.any(codes[1:] < codes[:-1]) else None
    starts = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    time_name = given["times"] if isinstance(given.get("times"), str) else "time"
    return Members("table", names, starts, own, shared, grouped, tuple(keys) or ("series",), time_name)


def _number_series(columns: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Number each row's series in order of first appearance, and list their names."""
    arrays = [np.asarray(column) for column in columns]
    for column, array in zip(columns, arrays, strict=True):
        if array.ndim != 1:
            raise ValueError(f"by has shape {array.shape}; give a column name, or one key for each row")
        test = getattr(column, "isna", None) or getattr(column, "is_null", None)
        blank = (
            np.asarray(test())
            if test
            else (array != array) | (array.dtype == object and np.equal(array, np.array(None)))
        )
        if blank.any():
            raise ValueError(f"by is missing at row {np.flatnonzero(blank)[0]}; every row needs the name of its series")
    heads = np.flatnonzero(np.concatenate([[True], np.any([a[1:] != a[:-1] for a in arrays], axis=0)]))
    parts = [list(a[heads]) if a.dtype.kind in "mM" else a[heads].tolist() for a in arrays]
    runs = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    numbers = {name: i for i, name in enumerate(dict.fromkeys(runs))}
    codes = np.fromiter(map(numbers.__getitem__, runs), np.min_scalar_type(-len(numbers)), len(runs))
    return codes.repeat(np.diff(heads, append=len(arrays[0]))), list(numbers)
