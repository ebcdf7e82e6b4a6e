"""Readings as users bring them (arrays, pandas, Polars), checked once and put in time order."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unnoise._kernels.constants import MAX_MAGNITUDE as MAX_MAGNITUDE
from unnoise.timeline import Timeline, sort_times

_FLOAT = np.dtype(np.float64)
_HEAD = 1 << 13  # entries that are looked at to guess whether a table has gaps


@lru_cache
def _column_index(names: tuple[str, ...]) -> Any:
    import pandas as pd

    return pd.Index(names)


@dataclass(frozen=True, eq=False)
class Labels:
    """What is needed to give a result back in the shape in which the readings came."""

    names: tuple[str, ...] = ("y",)
    flat: bool = True  # the readings had no second axis
    library: str | None = None  # "pandas" or "polars", where they came in a frame
    index: Any = None

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Drop the sensor axis of a (rows, sensors) array if the readings had none."""
        return values[:, 0] if self.flat else values

    def columns(self, parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For each sensor in turn, its column of each array in `parts`, whose keys are added to its name."""
        return {
            name + suffix: values.reshape(-1, len(self.names))[:, k]
            for k, name in enumerate(self.names)
            for suffix, values in parts.items()
        }

    def frame(self, columns: Mapping[str, np.ndarray]) -> Any:
        """A data frame of the readings' own library (pandas for plain arrays), with their index."""
        try:
            library = importlib.import_module(self.library or "pandas")
        except ImportError:
            raise ImportError(
                "to_frame() needs pandas for readings that came as an array; install it with pip"
            ) from None
        if self.library == "polars":
            return library.DataFrame([library.Series(name, column) for name, column in columns.items()])
        if all(getattr(column, "dtype", None) is _FLOAT for column in columns.values()) and columns:
            block = np.array(list(columns.values())).T  # several times quicker than column by column
            return library.DataFrame(block, self.index, _column_index(tuple(columns)).view(), copy=False)
        native = library.DataFrame(dict(columns))
        if self.index is not None:
            native.index = self.index
        return native


@dataclass(frozen=True, eq=False)
class Series:
    """One series in time order. `y` is (rows, sensors), float64 and C-ordered, with NaN for missing."""

    y: np.ndarray
    timeline: Timeline
    labels: Labels = Labels()
    order: np.ndarray | None = None  # row i here is row order[i] of the caller's data
    error_var: np.ndarray | None = None  # like y; 0 where y is missing
    inputs: np.ndarray | None = None  # (rows, inputs)
    scales: np.ndarray | None = None  # (rows, 2): factors on the process and measurement covariances of a linear model
    jump_var: np.ndarray | None = None  # (rows, states): added to its process variances on the way to each row

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """Put rows that are in the caller's order into time order."""
        return values if self.order is None else values[self.order]

    def restored(self, values: np.ndarray) -> np.ndarray:
        """Put rows that are in time order back into the caller's."""
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def frame(self, columns: Mapping[str, np.ndarray]) -> Any:
        """A data frame of the kind that came in, with its index, and the times if any were given."""
        stamps = self.timeline.stamps
        return self.labels.frame(({} if stamps is None else {"time": self.restored(stamps)}) | dict(columns))

    def given_row(self, row: int) -> int:
        return int(row if self.order is None else self.order[row])


def as_floats(values: Any, name: str) -> np.ndarray:
    """Any container of numbers as a float64 array, with NaN for masked entries and nulls."""
    if type(values) is np.ndarray and values.dtype is _FLOAT:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, np.float64))
    library = _library(values)
    try:
        if library == "polars" and hasattr(values, "to_numpy"):
            values = values.to_numpy()
        elif library == "pandas" and getattr(values, "dtype", None) is _FLOAT:
            values = values.values
        elif library == "pandas":
            kinds = {dtype.kind for dtype in np.atleast_1d(values.dtypes)} if hasattr(values, "dtypes") else set()
            values = values.to_numpy() if kinds & set("cmM") else values.to_numpy(np.float64, na_value=np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype} values")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def _library(values: Any) -> str | None:
    root = type(values).__module__.partition(".")[0]
    return root if root in ("pandas", "polars") else None


@lru_cache
def _plain_labels(name: str, columns: int, flat: bool) -> Labels:
    return Labels((name,) if flat else tuple(f"{name}{i}" for i in range(columns)), flat)


def _has_huge(array: np.ndarray) -> bool:
    if array.size > _HEAD and not np.isnan(array.ravel()[:_HEAD]).any() and np.vdot(array, array) <= MAX_MAGNITUDE**2:
        return False  # one pass settles it for a long table without gaps
    return bool(np.count_nonzero(array > MAX_MAGNITUDE) or np.count_nonzero(array < -MAX_MAGNITUDE))


def as_table(values: Any, name: str = "y") -> tuple[np.ndarray, Labels]:
    """Check readings of shape (rows,) or (rows, columns); return them with two axes, and their labels."""
    array, library = as_floats(values, name), _library(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {array.shape}; give (rows,) or (rows, columns), with time first")
    if array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}); give at least one reading")
    flat = array.ndim == 1
    array = np.ascontiguousarray(array.reshape(len(array), -1))
    if _has_huge(array):
        row, column = np.argwhere(np.abs(array) > MAX_MAGNITUDE)[0]
        place = f"row {row}" if flat else f"row {row}, column {column}"
        raise ValueError(
            f"{name} is {array[row, column]} at {place}; give finite values below {MAX_MAGNITUDE:g}, or NaN for missing"
        )
    if library is None:
        return array, _plain_labels(name, array.shape[1], flat)
    if flat:
        given = getattr(values, "name", None)
        names: tuple[str, ...] = (name if given in (None, "") else str(given),)
    else:
        names = tuple(map(str, values.columns))
    return array, Labels(names, flat, library, values.index if library == "pandas" else None)


def error_variances(error_sd: Any, y: np.ndarray) -> np.ndarray:
    """Check error bars (one number, one for each row, or one for each entry) and square them."""
    sd = as_floats(error_sd, "error_sd")
    if sd.ndim == 1 and len(sd) == len(y):
        sd = sd[:, None]
    try:
        sd, missing = sd if sd.shape == y.shape else np.broadcast_to(sd, y.shape), np.isnan(y)
    except ValueError:
        raise ValueError(
            f"error_sd has shape {sd.shape}; give one number, one for each row, or y's shape {y.shape}"
        ) from None
    if not (sd.min() >= 0 and sd.max() <= MAX_MAGNITUDE):
        sd = np.where(missing, 0.0, sd)
        if len(bad := np.argwhere(~((sd >= 0) & (sd <= MAX_MAGNITUDE)))):
            row, column = bad[0]
            raise ValueError(
                f"error_sd is {sd[row, column]} at row {row}; each reading needs a finite error bar of 0 or more"
            )
    squares = np.square(sd, order="C")
    squares[missing] = 0.0
    return squares


def checked_inputs(inputs: Any, rows: int, name: str = "inputs") -> np.ndarray:
    """Check known quantities that come with each row, and may not be missing."""
    table = as_table(inputs, name)[0]
    if len(table) != rows:
        raise ValueError(f"{name} has {len(table)} rows; give {rows}, one for each reading")
    if np.isnan(table).any():
        raise ValueError(f"{name} is NaN at row {np.argwhere(np.isnan(table))[0, 0]}; {name} cannot be missing")
    return table


def prepare(y: Any, times: Any = None, error_sd: Any = None, inputs: Any = None) -> Series:
    """Check one series and sort it by time. A data frame's index labels the result; only `times` sets the gaps."""
    if isinstance(y, Series):
        return y
    values, labels = as_table(y)
    error_var = None if error_sd is None else error_variances(error_sd, values)
    known = None if inputs is None else checked_inputs(inputs, len(values))
    return in_time_order(values, labels, times, error_var, known)


def in_time_order(
    y: np.ndarray, labels: Labels, times: Any, error_var: np.ndarray | None, inputs: np.ndarray | None
) -> Series:
    """A series from arrays that have been checked, and times that have not."""
    timeline, order = sort_times(times, len(y))
    if order is not None:
        y, error_var, inputs = y[order], *(None if a is None else a[order] for a in (error_var, inputs))
    return Series(y, timeline, labels, order, error_var, inputs)


def last_rows(series: Series, rows: int) -> Series:
    """The latest rows, as a series of their own."""
    line = series.timeline
    stamps, uneven, error_var, inputs = (
        None if values is None else values[-rows:]
        for values in (line.stamps, line.uneven, series.error_var, series.inputs)
    )
    line, labels = Timeline(rows, stamps, uneven, line.gap), replace(series.labels, index=None)
    return Series(series.y[-rows:], line, labels, error_var=error_var, inputs=inputs)


def is_fleet(y: Any) -> bool:
    """Whether y holds several series: three axes, a dict, or a list of arrays, frames or lists of unequal length."""
    if hasattr(y, "ndim"):
        return bool(y.ndim == 3)
    if not isinstance(y, list | tuple) or not y:
        return isinstance(y, Mapping)
    if np.ndim(y[0]) != 1:
        return np.ndim(y[0]) == 2
    # Rows collected in a loop and a few series look alike: it is time that makes the longer axis.
    return any(np.size(item) != len(y[0]) for item in y) or (not isinstance(y[0], list | tuple) and len(y[0]) > len(y))


def prepare_one(y: Any, times: Any = None, error_sd: Any = None) -> Series:
    """`prepare` for a job that has no form for fleets, and would otherwise take their series for rows."""
    if is_fleet(y):
        raise ValueError("y holds several series, and this takes one; run it on each with map_series(function, y)")
    return prepare(y, times, error_sd)


def typical_change(y: np.ndarray) -> np.ndarray:
    """For each column, the root mean square step between readings, or 1 where there is none."""
    sizes = np.ones(y.shape[1])
    for k, column in enumerate(y.T):
        seen = column[column == column]
        steps = seen[1:] - seen[:-1]
        size = np.sqrt(steps @ steps / max(len(steps), 1))
        sizes[k] = size or np.abs(seen).max(initial=0.0) or 1.0
    return sizes
