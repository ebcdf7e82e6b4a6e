"""Whole columns of times: numbers, Unix times, dates in any ordinary spelling, zones and daylight saving."""

import datetime
import re
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from unnoise.io.columns import bare
from unnoise.io.dates import MONTH_NUMBERS, STAMP, STAMP_PARTS, day_order, is_dotted, read_day, spelt_out, zone_offset
from unnoise.io.numbers import is_missing
from unnoise.io.sql import literal
from unnoise.io.table import Table
from unnoise.io.timecolumns import Roles, unix_tick

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"  # DuckDB's cast would ignore an offset or a PM after this
SPREADSHEET_1970 = 25569  # spreadsheets count days from 1899-12-30
_HOUR = np.timedelta64(1, "h")
_LIMITS = {"quarter": (1, 4), "month": (1, 12), "day of year": (1, 366), "day of month": (1, 31)}
_LIMITS |= {"year": (0, 9999), "hour": (0, 24), "minute": (0, 59), "second": (0, 61)}


@dataclass(frozen=True)
class TimeStyle:
    """How the file wrote its times, so that they are written back alike."""

    utc: bool = False  # they had a zone, and are now in UTC
    tick: str | None = None  # the unit of Unix times
    clock: bool = False  # times of day without a date, now in seconds
    packed: int = 0  # they were numbers like 74852 for 07:48:52, times this

    def written(self, times: np.ndarray) -> np.ndarray:
        if self.tick and times.dtype.kind == "M":
            whole = times.astype(f"M8[{self.tick}]")
            exact = np.all(whole == times)
            return (
                whole.astype(np.int64) if exact else (times - np.datetime64(0, "s")) / np.array(1, f"m8[{self.tick}]")
            )
        if self.packed:
            digits = np.round((times // 3600 * 10000 + times // 60 % 60 * 100 + times % 60) * self.packed, 6)
            return digits.astype(np.int64) if np.all(digits % 1 == 0) else digits
        if self.clock and len(times):
            unit = "s" if np.all(times % 1 == 0) else "ms" if np.all(np.round(times, 3) == times) else "us"
            hours, rest = np.divmod(np.rint(times * 1e6).astype(np.int64), 3_600_000_000)
            tails = np.datetime_as_string(rest.astype("M8[us]").astype(f"M8[{unit}]"))
            return np.array([f"{hour:02}{tail[13:]}" for hour, tail in zip(hours, tails, strict=True)], object)
        return times


def _micros(seconds: np.ndarray) -> np.ndarray:
    return np.where(
        np.isnan(seconds), np.timedelta64("NaT", "us"), np.rint(np.nan_to_num(seconds) * 1e6).astype("m8[us]")
    )


def _days(table: Table, column: int, expression: str, day_first: bool | None) -> np.ndarray:
    """Dates from their text. Only the distinct ones are parsed, and together they settle the order of day and month."""
    codes, texts = table.coded(expression)
    read = {first: np.array([read_day(text, first) for text in texts], "M8[D]") for first in (True, False)}
    blank = np.array([is_missing(text) for text in texts])
    failures = {first: np.isnat(days) & ~blank for first, days in read.items()}
    differing = np.flatnonzero((read[True] != read[False]) & ~blank)
    day_first = day_order(texts, f"{table.names[column]} {table.units[column]}") if day_first is None else day_first
    if day_first is None and len(differing) and not failures[True].any():
        if not is_dotted(texts[differing[0]]):
            problem = f"{{cell}} may be {read[True][differing[0]]} or {read[False][differing[0]]}"
            raise table.fault(
                int(np.argmax(codes == differing[0])), column, f"{problem}; give --day-first or --month-first"
            )
        day_first = True
        table.notes.append(
            f"Read {texts[differing[0]]} as {read[True][differing[0]]}; --month-first reads it the other way."
        )
    if (bad := failures[bool(day_first)]).any():
        order = " in the order of day and month that the column has" * (not failures[not day_first][bad.argmax()])
        problem = f"{{cell}} is not a date{order}; correct it, or choose another column with --time"
        raise table.fault(int(np.argmax(codes == bad.argmax())), column, problem)
    return np.asarray(read[bool(day_first)][codes])


def _split(table: Table, column: int) -> tuple[str, np.ndarray, np.ndarray]:
    """SQL for the text of each cell's date, its seconds since midnight, and its zone's offset; NaN for neither."""
    cell, connection = table.text(column), table.connection
    if any(spelt_out(text) != text for text in table.sample[column][:20]):
        texts = [spelt_out(text) for text in table.fetch(cell)[0].tolist()]
        connection.register("spelt", {"t": np.array(texts, object)})
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE cells AS SELECT cells.*, t AS t{column} FROM cells POSITIONAL JOIN spelt"
        )
        cell = f"t{column}"
    parts, p = f"regexp_extract({cell}, {literal(STAMP)}, {list(STAMP_PARTS)})", f"p{column}"
    connection.execute(f"CREATE OR REPLACE TEMP TABLE cells AS SELECT *, {parts} AS {p} FROM cells")
    hour, minute, second, half = (
        np.ma.filled(values, np.nan)
        for values in table.fetch(
            f"try_cast({p}.hour AS DOUBLE)",
            f"try_cast({p}.minute AS DOUBLE)",
            f"coalesce(try_cast(translate({p}.second, ',:', '..') AS DOUBLE), 0)",
            f"CASE lower({p}.half[1]) WHEN 'a' THEN 0 WHEN 'p' THEN 12 END::DOUBLE",
        )
    )
    if (bad := (minute > 59) | (second >= 61) | ((hour > 12) & (half == half))).any():
        raise table.fault(int(bad.argmax()), column, "{cell} is not a time of day; correct it")
    codes, zones = table.coded(f"coalesce({p}.zone, '')")
    offsets = np.empty(len(zones))
    for k, zone in enumerate(zones):
        try:
            offsets[k] = zone_offset(zone)
        except ValueError as error:
            raise table.fault(int(np.argmax(codes == k)), column, str(error)) from None
    seconds = 3600 * np.where(half == half, hour % 12 + half, hour) + 60 * minute + second
    return f"CASE WHEN {p}.hour <> '' THEN coalesce({p}.day, '') ELSE {cell} END", seconds, offsets[codes]


def _clock(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    rest, seconds, offsets = _split(table, column)
    codes, texts = table.coded(rest)
    if bad := [k for k, text in enumerate(texts) if not is_missing(text)]:
        raise table.fault(int(np.argmax(codes == bad[0])), column, "{cell} is not a time of day; correct it")
    return seconds, offsets


def _stamps(table: Table, column: int, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Dates and times as written, and the offsets of their zones."""
    kind, rows = table.types[column] if table.types else "VARCHAR", len(table.lines)
    utc = "TIME ZONE" in kind or any(cell.endswith("Z") for cell in table.sample[column][:1])
    cast = f"c{column}::TIMESTAMP" if kind != "TIMESTAMP_NS" else f"c{column}"
    if not kind.startswith(("TIMESTAMP", "DATE")):
        text = f"c{column}::VARCHAR"
        cast = f"CASE WHEN regexp_full_match({text}, '{_ISO}{'Z' * utc}') THEN try_cast({text} AS TIMESTAMP) END"
    quick = table.fetch(cast)[0]
    if not np.ma.is_masked(quick) or kind.startswith(("TIMESTAMP", "DATE")):
        return np.ma.filled(quick, np.datetime64("NaT", "us")), np.full(rows, 0.0 if utc else np.nan)
    day, seconds, offsets = _split(table, column)
    if (late := seconds > 86400).any():
        raise table.fault(int(late.argmax()), column, "{cell} is not a time of day; correct it")
    return _days(table, column, day, day_first) + _micros(np.nan_to_num(seconds)), offsets


def _part(table: Table, role: str, column: int, decimal: str | None) -> np.ndarray:
    if role in ("month", "quarter") and table.kinds[column] == "text":
        codes, texts = table.coded(f"lower({table.text(column)})")
        words = MONTH_NUMBERS if role == "month" else {f"q{k}": k for k in range(1, 5)}
        values = np.array([np.nan if is_missing(text) else words.get(text.rstrip("."), -1) for text in texts])[codes]
    else:
        values = table.numbers(column, decimal)[0]
    if role == "hour" and np.nanmax(values, initial=0) >= 100 and np.all(np.nan_to_num(values) % 100 < 60):
        values = values // 100 + values % 100 / 60  # 1330 is half past one
    low, high = _LIMITS[role]
    if (
        bad := (values < low) | (values > high) | ((values % 1 > 0) & (role not in ("hour", "minute", "second")))
    ).any():
        raise table.fault(
            int(bad.argmax()), column, f"{{cell}} is no {role}; correct it, or choose columns with --time"
        )
    return values


def _assembled(table: Table, roles: Roles, day_first: bool | None, decimal: str | None) -> np.ndarray:
    parts = {role: _part(table, role, column, decimal) for role, column in roles.items() if role in _LIMITS}
    seconds = 3600 * parts.get("hour", 0) + 60 * parts.get("minute", 0) + parts.get("second", 0)
    if "day" in roles:
        return np.asarray(_stamps(table, roles["day"], day_first)[0] + _micros(np.asarray(seconds)))
    year = parts["year"] + np.where(parts["year"] < 100, np.where(parts["year"] < 69, 2000, 1900), 0)
    by_month = "day of month" in parts or "day of year" not in parts
    month = parts.get("month", 3 * parts.get("quarter", 1) - 2) if by_month else 1
    day = parts.get("day of month", parts.get("day of year", 1))
    count = 12 * (year - 1970) + month - 1
    start = np.nan_to_num(count).astype("M8[M]")
    days = start + _micros(86400 * (day - 1 + 0 * count))
    if (bad := days >= start + np.timedelta64(1 if by_month else 12, "M")).any():
        column = roles["day of month" if by_month else "day of year"]
        raise table.fault(int(bad.argmax()), column, "there is no day {cell} in that month or year; correct it")
    return np.asarray(days + _micros(np.asarray(seconds + 0 * count)))


def _local_offsets(table: Table, column: int, local: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    """The zone's offset at each local time. In the hour that comes twice, the order of the rows decides."""
    quarters, codes = np.unique(local.astype("M8[15m]"), return_inverse=True)
    moments = [moment or datetime.datetime(2000, 1, 1) for moment in quarters.astype("M8[s]").tolist()]
    offsets = [[zone.utcoffset(moment.replace(fold=fold)) for moment in moments] for fold in (0, 1)]
    first, second = np.array(offsets, "m8[s]").astype(np.float64)[:, codes]
    if (skipped := first < second).any():
        raise table.fault(int(skipped.argmax()), column, f"clocks in {zone} skipped this time; is --timezone right?")
    twice = np.flatnonzero(first > second)
    twice = twice[::-1] if local[0] > local[-1] else twice
    for day in np.unique(local[twice].astype("M8[D]")):
        rows = twice[local[twice].astype("M8[D]") == day]
        steps = np.diff(local[rows]).astype(np.int64)
        if len(back := np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)):
            later = rows[back[(len(back) - 1) // 2] + 1 :]
            first[later] = second[later]
    return first


def _refuse_repeated_hour(table: Table, column: int, local: np.ndarray) -> None:
    """Sorting would shuffle together the two runs of the hour in which daylight saving ends."""
    steps = np.diff(local) * (-1 if local[0] > local[-1] else 1)
    back = np.flatnonzero(steps < np.timedelta64(0, "s"))
    if len(back) > 2 + len(local) // 1000:
        return
    for row in back:
        moment = min(local[row : row + 2]).astype("M8[s]").item()
        sunday_night = moment.weekday() == 6 and moment.hour <= 3 and moment.month in (3, 4, 9, 10, 11)
        if sunday_night and 0.45 < -steps[row] / _HOUR <= 1:
            problem = "the clock goes back here, as when daylight saving ends; give the --timezone, such as "
            raise table.fault(int(row) + 1, column, problem + "Europe/Berlin, or UTC to take the times as they stand")


def _past_midnights(seconds: np.ndarray) -> np.ndarray:
    """Times of day, counted on from the first day."""
    seen = np.flatnonzero(seconds == seconds)
    if len(seen) > 1 and seconds[seen].max() <= 86400:
        steps = np.diff(seconds[seen])
        forwards = np.median((steps + 43200) % 86400 - 43200) >= 0 or np.all(steps >= 0)
        midnights = np.where(steps < -43200, 1, -1 * (steps > 82800)) if forwards else -1 * (steps > 43200)
        days = np.concatenate([[0], np.cumsum(midnights)])
        seconds[seen] += 86400 * (days - days.min())
    return seconds


def unpacked(digits: Any) -> Any:
    """The seconds since midnight of times of day written hhmmss."""
    return digits % 100 + 60 * (digits // 100 % 100) + 3600 * (digits // 10_000)


def _are_packed(digits: np.ndarray) -> bool:
    """Whether the numbers are times of day written hhmmss: they go from 59 to the next hundred in a usual step."""
    if not 10_000 < np.fmax.reduce(digits, initial=0) < 240_000 or np.any(digits[:200] % 100 >= 60):
        return False
    if np.any((digits % 100 >= 60) | (digits % 10_000 >= 6000) | (digits < 0)):
        return False
    steps, turning = np.abs(np.diff(_past_midnights(unpacked(digits)))), np.diff(digits // 100) != 0
    within = steps[~turning & (steps > 0)]
    return bool(turning.any() and len(within) > 5 and np.median(steps[turning]) <= min(3 * np.median(within), 30))


def packing(values: np.ndarray) -> int:
    """The multiple of hhmmss that these numbers are, or 0."""
    return next((scale for scale in (1, 100, 1000) if _are_packed(values / scale)), 0)


def are_spreadsheet_dates(name: str, seen: np.ndarray) -> bool:
    """Only a column's name can tell: the same numbers are as often seconds, row numbers or modified Julian dates."""
    return bool(re.fullmatch("date|datum|date ?time", bare(name)) and np.all((seen > 20000) & (seen < 50000)))


def _numbers(table: Table, column: int, decimal: str | None) -> tuple[np.ndarray, TimeStyle]:
    values = table.numbers(column, decimal)[0]
    seen = values[values == values]
    if are_spreadsheet_dates(table.names[column], seen):
        table.notes.append(f"{table.names[column]} was read as spreadsheet dates, which count days from 1899-12-30.")
        return np.datetime64(0, "us") + _micros(np.round(86400 * (values - SPREADSHEET_1970), 2)), TimeStyle()
    if scale := packing(values):
        table.notes.append(f"{table.names[column]} was read as times of day, written hhmmss.")
        return _past_midnights(unpacked(values / scale)), TimeStyle(clock=True, packed=scale)
    if bare(table.names[column]) in ("time", "timestamp") and are_spreadsheet_dates("date", seen):
        table.notes.append(
            f"{table.names[column]} was read as plain numbers; if they are a spreadsheet's dates, call the column date."
        )
    tick = unix_tick(seen)
    if np.all(values == np.floor(values)) and np.abs(values).max() < 9e18:
        if np.abs(values).max() > 2**53:
            whole = table.fetch(f"try_cast(c{column} AS BIGINT)")[0]
            values = np.where(np.ma.getmaskarray(whole), values.astype(np.int64), np.ma.getdata(whole))
        elif any(re.search("[.,]", cell) for cell in table.sample[column][:5]) and not tick:
            return values, TimeStyle()
        return values.astype(np.int64).astype(f"M8[{tick}]" if tick else np.int64), TimeStyle(bool(tick), tick)
    if tick is None:
        return values, TimeStyle()
    seconds = values / (np.timedelta64(1, "s") / np.array(1, f"m8[{tick}]"))
    return np.datetime64(0, "us") + _micros(seconds), TimeStyle(True, tick)


def read_times(
    table: Table, roles: Roles, day_first: bool | None = None, zone: ZoneInfo | None = None, decimal: str | None = None
) -> tuple[np.ndarray, TimeStyle]:
    """The time of each loaded row, NaN or NaT where it has none."""
    column = next(iter(roles.values()))
    offsets = np.full(len(table.lines), np.nan)
    if "number" in roles:
        return _numbers(table, column, decimal)
    if set(roles) == {"clock"}:
        seconds, offsets = _clock(table, column)
        return _past_midnights(seconds - np.nan_to_num(offsets)), TimeStyle(clock=True)
    if "clock" in roles:
        seconds, offsets = _clock(table, roles["clock"])
        local = _stamps(table, roles["day"], day_first)[0] + _micros(seconds)
    elif len(roles) == 1:
        local, offsets = _stamps(table, column, day_first)
    else:
        local = _assembled(table, roles, day_first, decimal)
    unzoned = np.isnan(offsets) & ~np.isnat(local)
    if zone is not None and unzoned.any():
        offsets = np.where(unzoned, _local_offsets(table, column, local, zone), offsets)
    elif np.isnan(offsets).all():
        _refuse_repeated_hour(table, column, local)
        return local, TimeStyle()
    elif unzoned.any():
        raise table.fault(int(unzoned.argmax()), column, "{cell} has no zone, and other rows have; give its --timezone")
    return local - _micros(np.nan_to_num(offsets)), TimeStyle(utc=True)
