"""Which columns hold the time: one of numbers or dates, a date beside a time of day, or the parts of a date."""

import datetime
import re
from collections.abc import Collection, Sequence

import numpy as np

from unnoise.io.columns import bare, find_column, listing
from unnoise.io.dates import spelt_out, time_kind
from unnoise.io.numbers import parse_number
from unnoise.io.sample import Sample

Roles = dict[str, int]  # the column that plays each role: "number", "day", "clock", "stamp" or a part of a date

_PARTS = {
    "year": "year|yr|yyyy|yy|jahr|année|año",
    "quarter": "quarter|qtr",
    "month": "month|mon|mo|mm|mn|monat|mois|mes",
    "day of year": "doy|day of year|dayofyear|jday|yday|julian day",
    "day of month": "day|dd|dy|da|tag|jour|día|dia",
    "hour": "hour|hr|hh|stunde|heure|hora",
    "minute": "minute|min|mi|mm|mn",
    "second": "second|sec|ss",
}
_TIME = re.compile(
    r"((unix|epoch|utc|gps|local|elapsed|decimal|julian|mess) ?)?"
    r"(time|timestamp|time stamp|date|datetime|date time|datum|zeit|temps|tiempo|fecha|epoch|unix|millis|micros|elapsed"
    r"|ts|mjd|jd|bjd|hjd|year|jahr)( ?(s|sec|secs|seconds|ms|us|ns|min|h|days?|utc|unix))?|t (s|sec|ms|us|ns|min|h)"
)
_COUNTER = re.compile(r"t|seconds?|secs?|ms|minutes?|hours?|days?|weeks?|months?|index|step|sample|frame|period")


def sampled_numbers(table: Sample, column: int) -> np.ndarray:
    """The sample's numbers, roughly: enough to see whether a column rises."""
    values = []
    for cell in table.sample[column][:100]:
        try:
            values.append(parse_number(cell, "," if "," in cell and "." not in cell else "."))
        except ValueError:
            continue
    return np.array([value for value in values if value == value])


def unix_tick(values: np.ndarray) -> str | None:
    """The unit in which these numbers are Unix times between 1990 and 2100, if there is one."""
    ticks = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
    fitting = (tick for tick, size in ticks.items() if 6.3e8 * size < values.min() <= values.max() < 4.1e9 * size)
    return next(fitting, None) if len(values) else None


def _role(table: Sample, column: int) -> str:
    kind, cells = table.kinds[column], [cell for cell in table.sample[column] if cell][:100]
    if kind == "number" and spelt_out(cells[0]) != cells[0]:  # perhaps 202306090010
        kinds = {time_kind(cell) for cell in cells if cell.isdigit()}
        return kinds.pop() or kind if len(kinds) == 1 else kind
    if kind == "number" and all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", cell) for cell in cells):
        return "day" if _named(table, column, r".*(month|date|yyyymm|period).*") else kind
    return "stamp" if kind in ("text", "missing") else kind


def _named(table: Sample, column: int, pattern: re.Pattern[str] | str) -> bool:
    return any(re.fullmatch(pattern, bare(row[column])) for row in (table.names, *table.aliases))


def _named_parts(table: Sample, free: Sequence[int]) -> Roles:
    roles: Roles = {}
    for part, pattern in _PARTS.items():
        needs = {
            "day of month": {"month"},
            "hour": {"day of month", "day of year"},
            "minute": {"hour"},
            "second": {"minute"},
        }
        found = [
            k for k in free if k not in roles.values() and _named(table, k, pattern) and table.kinds[k] != "missing"
        ]
        if found and (part == "year" or needs.get(part, {"year"}) & roles.keys()):
            roles[part] = found[0]
    if "month" in roles:
        roles.pop("quarter", None)
    return roles if len(roles) > 1 else {}


def _unnamed_parts(table: Sample) -> Roles:
    """Year, perhaps day of year, month, day, hour and minute at the start of rows that have no header."""
    columns = [sampled_numbers(table, k) for k in range(min(len(table.names) - 1, 6))]

    def within(k: int, low: int, high: int) -> bool:
        values = columns[k] if k < len(columns) else np.zeros(0)
        return len(values) == len(columns[0]) > 0 and bool(
            np.all((values % 1 == 0) & (values >= low) & (values <= high))
        )

    if not columns or not within(0, 1600, 2200) or len(set(columns[0])) == len(columns[0]):
        return {}
    roles, k = {"year": 0}, 1
    if within(1, 1, 366) and within(2, 1, 12) and within(3, 1, 31):
        year, ordinal, month, day = (int(column[-1]) for column in columns[:4])
        k += (datetime.date(year, month, 1).timetuple().tm_yday + day - 1) == ordinal
    for part, low, high in (("month", 1, 12), ("day of month", 1, 31), ("hour", 0, 24), ("minute", 0, 59)):
        if not within(k, low, high) or len({*zip(*(columns[j] for j in roles.values()), strict=True)}) == len(
            columns[0]
        ):
            break
        roles[part], k = k, k + 1
    return roles if len(roles) > 1 else {}


def _completed(table: Sample, column: int, free: Sequence[int]) -> Roles:
    """The column's role, with the time of day that goes with a date or the date that goes with a time of day."""
    role = _role(table, column)
    other = {"day": "clock", "clock": "day"}.get(role)
    partners = [k for k in free if other and k != column and _role(table, k) == other and all(table.sample[k])]
    partners = partners if len(partners) == 1 else [k for k in partners if k == column + (1 if role == "day" else -1)]
    if other and partners:
        return dict(sorted({role: column, other: partners[0]}.items(), reverse=True))
    hours = [k for k in free if _named(table, k, _PARTS["hour"]) and table.kinds[k] == "number"]
    minutes = [k for k in free if _named(table, k, "minute") and table.kinds[k] == "number"]
    return {role: column} | (
        dict(zip(("hour", "minute"), hours[:1] + minutes[:1], strict=False)) if role == "day" and hours else {}
    )


def _given(table: Sample, wanted: Sequence[str], free: Sequence[int]) -> Roles:
    columns = [find_column(table.names, name, "--time", table.aliases) for name in wanted]
    parts = _named_parts(table, columns if len(columns) > 1 else free)
    if len(columns) == 1:
        repeats = len(set(table.sample[columns[0]])) < len(table.sample[columns[0]])
        return parts if parts.get("year") == columns[0] and repeats else _completed(table, columns[0], free)
    if len(parts) == len(columns):
        return parts
    roles = [_role(table, k) for k in columns]
    if sorted(roles) == ["clock", "day"]:
        return dict(zip(roles, columns, strict=True))
    order = ["day"] if roles[0] == "day" else ["year", "month", "day of month"]
    return dict(zip([*order, "hour", "minute", "second"], columns, strict=False))


def _rises(table: Sample, column: int) -> bool:
    steps = np.diff(sampled_numbers(table, column))
    return bool(len(steps) > 0 and steps.any() and max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9)


def _counts(table: Sample, column: int) -> bool:
    """Whether a column with a weak name for time is one: T, in second place and in no order, is a temperature."""
    return _rises(table, column) or (table.names[column] == "t" and column <= 1)


def find_time(table: Sample, wanted: Sequence[str], taken: Collection[int]) -> Roles:
    """The time columns that the user names, or else the only plausible ones among those not `taken`."""
    free = [k for k in range(len(table.names)) if k not in taken]
    if [name.lower() for name in wanted] == ["none"]:
        return {}
    if wanted:
        return _given(table, wanted, free)
    filled = [k for k in free if table.kinds[k] != "missing"]
    numeric = [k for k in filled if table.kinds[k] == "number"]
    timed = [k for k in filled if _named(table, k, _TIME)]
    dated = [k for k in filled if table.kinds[k] in ("day", "stamp")]
    dated += [k for k in numeric if _role(table, k) != "number" and (k in timed or _rises(table, k))]
    if not dated and (parts := _named_parts(table, free) if table.named else _unnamed_parts(table)):
        return parts
    steps = np.diff(sampled_numbers(table, 0)) if numeric[:1] == [0] and len(table.names) > 1 else np.zeros(0)
    tiers = (
        [k for k in dated if len(set(table.sample[k])) > 1],
        [k for k in timed if k in numeric and unix_tick(sampled_numbers(table, k))],
        [k for k in filled if table.kinds[k] == "clock" and (dated or k in timed or not timed)],
        [k for k in timed if len(set(table.sample[k])) > 1] or timed or dated,
        [k for k in numeric if _named(table, k, _COUNTER) and len(table.names) > 1 and _counts(table, k)],
        [0] if len(steps) >= 7 and (np.all(steps > 0) or np.all(steps < 0)) else [],
    )
    candidates = next(filter(None, tiers), [])
    if len(candidates) > 1:
        names = listing([table.names[k] for k in candidates])
        raise ValueError(f"more than one column could be the time: {names}; choose one with --time")
    return _completed(table, candidates[0], free) if candidates else {}
