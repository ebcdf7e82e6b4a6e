"""One reading of a stream: checked, and placed in time after the one before."""

import datetime
import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from unnoise.models.parameters import checked_count
from unnoise.series import MAX_MAGNITUDE, as_floats, error_variances
from unnoise.streams.encoding import decode, encode
from unnoise.timeline import MONTH, as_stamps, places_in_month

MAX_SKIPPED = 100_000
_SHORTEST_MONTH = np.timedelta64(28, "D")
SECOND = np.timedelta64(1, "s")


class Row(NamedTuple):
    y: np.ndarray  # (sensors,)
    flat: bool  # it came as a plain number
    stamp: Any  # None, an int, a float or a datetime64
    error_var: np.ndarray | None
    inputs: np.ndarray | None
    number: int = 0  # of steps since the first row
    gap: float = 1.0  # since the row before, in the model's time
    step: float | None = None  # the usual gap: as given, or else the first
    skipped: int = 0  # steps without a reading just before it, under a model that takes equal steps
    monthly: bool = True  # all dates so far fall at the same point of their months


def checked_row(y: Any, time: Any, error_sd: Any, inputs: Any) -> Row:
    if isinstance(y, float):
        row, flat = np.array((y,)), True
    else:
        plain = type(y) is np.ndarray and y.dtype == np.float64
        values = y if plain else as_floats(math.nan if y is None else y, "y")
        if values.ndim > 1 or not values.size:
            raise ValueError(f"y has shape {values.shape}; give one reading: a number, or one for each sensor")
        row, flat = values.flatten(), not values.ndim
    for value in row.tolist():
        if abs(value) > MAX_MAGNITUDE:
            raise ValueError(f"y holds {value}; give finite values below {MAX_MAGNITUDE:g}, or NaN for missing")
    error_var = None if error_sd is None else error_variances(np.reshape(error_sd, (1, -1)), row[None])[0]
    known = None if inputs is None else np.array(as_floats(inputs, "inputs"), ndmin=1)
    if known is not None and (known.ndim > 1 or not known.size or not (np.abs(known) <= MAX_MAGNITUDE).all()):
        raise ValueError(f"inputs is {known.tolist()}; give one finite number for each input")
    return Row(row, flat, checked_stamp(time), error_var, known)


def checked_stamp(time: Any) -> Any:
    if time is None or (type(time) is int and abs(time) < 1 << 63):
        return time
    if isinstance(time, float) and math.isfinite(time):
        return float(time)
    if isinstance(time, np.datetime64) and not np.isnat(time) and np.datetime_data(time.dtype)[0] not in "YMW":
        return time
    if type(time) is datetime.datetime and time.tzinfo is None:
        return np.datetime64(time, "us")
    if np.ndim(time):
        raise ValueError(f"time has shape {np.shape(time)}; give one number or date")
    stamp = as_stamps(time.to_datetime64() if hasattr(time, "to_datetime64") else [time], "time")[0]
    return stamp if isinstance(stamp, np.datetime64) else stamp.item()


def checked_step(step: Any) -> float | None:
    if step is not None and (isinstance(step, np.timedelta64) or not isinstance(step, Real)):
        try:
            step = np.timedelta64(step) / SECOND
        except (TypeError, ValueError):
            raise ValueError(f"step is {step!r}; give a number, or a duration in days or less") from None
    if step is not None and not 0 < step < math.inf:
        raise ValueError(f"step is {step}; give a length of time above 0")
    return None if step is None else float(step)


def _kind(stamp: Any) -> str:
    return "no time" if stamp is None else "a date" if isinstance(stamp, np.datetime64) else "a number as its time"


def require_alike(row: Row, before: Row) -> None:
    if type(row.stamp) is not type(before.stamp) and _kind(row.stamp) != _kind(before.stamp):
        raise ValueError(f"this reading has {_kind(row.stamp)}, and each before it had {_kind(before.stamp)}")
    if len(row.y) != len(before.y):
        raise ValueError(f"y has {len(row.y)} entries; give {len(before.y)}, one for each sensor, with NaN for missing")
    wanted, given = 0 if before.inputs is None else len(before.inputs), 0 if row.inputs is None else len(row.inputs)
    if wanted != given:
        raise ValueError(f"inputs has {given} entries, and each reading before had {wanted}")


def placed(row: Row, before: Row | None, step: float | None) -> Row:
    """The row with its number and gap. Dates count in seconds, and whole calendar months as equal."""
    if before is None:
        return row._replace(number=0, gap=step or 1.0, step=step, skipped=0, monthly=True)
    if row.stamp is None:
        return Row(row.y, row.flat, None, row.error_var, row.inputs, before.number + 1, before.gap, before.gap)
    gap, monthly = row.stamp - before.stamp, False
    if isinstance(row.stamp, np.datetime64):
        monthly = before.monthly and (not gap or (gap >= _SHORTEST_MONTH and _same_point_of_month(row, before)))
        gap = round(gap / SECOND / MONTH) * MONTH if monthly else gap / SECOND
    if not math.isfinite(gap):
        raise ValueError(f"time is {row.stamp}, too far from {before.stamp} to compute with")
    return Row(*row[:5], before.number + 1, float(gap), before.step or float(gap) or None, 0, bool(monthly))


def gaps_after(before: Row, stamps: np.ndarray | None, count: int) -> np.ndarray:
    """The gaps that `placed` would give the next rows, if not monthly. NaN for another kind of time."""
    if stamps is None or _kind(stamps[0]) != _kind(before.stamp):
        return np.full(count, before.gap if stamps is None and before.stamp is None else np.nan)
    gaps = np.diff(stamps, prepend=before.stamp)
    return np.asarray(gaps / SECOND if stamps.dtype.kind == "M" else gaps, np.float64)


def _same_point_of_month(*rows: Row) -> bool:
    since, until = places_in_month(np.array([row.stamp for row in rows]))
    return bool(since[0] == since[1] or until[0] == until[1])


def pack_stamp(stamp: Any) -> Any:
    return str(stamp) if isinstance(stamp, np.datetime64) else stamp


def unpack_stamp(stamp: Any) -> Any:
    return checked_stamp(np.datetime64(stamp) if isinstance(stamp, str) else stamp)


def pack_row(row: Row) -> dict[str, Any]:
    return {name: encode(value) for name, value in row._replace(stamp=pack_stamp(row.stamp))._asdict().items()}


def unpack_row(packed: dict[str, Any]) -> Row:
    saved = Row(**{name: decode(value, {}) for name, value in packed.items()})
    bars = None if saved.error_var is None else np.sqrt(saved.error_var)
    row = checked_row(saved.y[0] if saved.flat and len(saved.y) == 1 else saved.y, None, bars, saved.inputs)
    number, skipped = checked_count(saved.number, "number", 0), checked_count(saved.skipped, "skipped", 0)
    if not 0 <= saved.gap < math.inf or skipped > MAX_SKIPPED:
        raise ValueError(f"a row has the gap {saved.gap}, and {skipped} steps skipped")
    error_var = None if saved.error_var is None else np.broadcast_to(saved.error_var, row.y.shape).astype(np.float64)
    timing = (number, float(saved.gap), checked_step(saved.step), skipped, bool(saved.monthly))
    return Row(row.y, row.flat, unpack_stamp(saved.stamp), error_var, row.inputs, *timing)


def skipped_rows(before: Row, row: Row) -> list[Row]:
    """Blank rows for the steps without a reading between two rows."""
    blank = before._replace(y=row.y * np.nan, gap=row.gap, step=row.step, skipped=0)
    return [blank._replace(number=number) for number in range(row.number - row.skipped, row.number)]
