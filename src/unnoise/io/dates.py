"""The spellings of dates, times of day and zones, one cell at a time."""

import datetime
import re
from functools import lru_cache

import numpy as np

from unnoise.io.numbers import parse_number

_MONTHS = (
    "jan january januar|feb february februar|mar march mär märz mrz|apr april|may mai|jun june juni|jul july juli|"
    "aug august|sep sept september|oct october okt oktober|nov november|dec december dez dezember"
)
MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS.split("|"), 1) for name in names.split()}
# Abbreviations that name one offset, in hours. CST, IST and BST each name several.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2}
_ZONES |= {
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "JST": 9,
    "AEST": 10,
    "AEDT": 11,
}

# Written so that Python and DuckDB read it alike.
STAMP_PARTS = ("day", "hour", "minute", "second", "half", "zone")
STAMP = (
    r"^(?:(.*?)(?:T|_|,? +(?:at |- )?))?(\d{1,5}):(\d\d)(?::(\d\d(?:[.,:]\d+)?))? ?([AaPp]\.?[Mm]\.?)?"
    r" ?((?:[A-Z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?(?: [A-Z]{3,4})?)$"
)
_STAMP = re.compile(STAMP)
_COMPACT = re.compile(r"((?:18|19|20)\d\d)(\d\d)(\d\d)(?:[T_ -]?(\d\d)(\d\d)?(\d\d(?:\.\d+)?)?(Z?))?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")


def spelt_out(cell: str) -> str:
    """Rewrite the spellings that STAMP cannot split: 202306090010, 01:30.5, `2 days 03:00:00` and C's ctime."""
    if found := re.fullmatch(r"(\d{1,3}) days?,? (\d\d?)(:.*)", cell):
        return f"{24 * int(found[1]) + int(found[2])}{found[3]}"
    if re.fullmatch(r"\d\d:\d\d\.\d+", cell):
        return f"0:{cell}"
    if found := _COMPACT.fullmatch(cell):
        year, month, day, hour, minute, second, zone = found.groups()
        return f"{year}-{month}-{day}" + (f" {hour}:{minute or '00'}:{second or '00'}{zone}" if hour else "")
    return re.sub(r"^(.* )(\d\d:\d\d:\d\d(?: [A-Z]{3,4})?) (\d{4})$", r"\1\3 \2", cell)


def _year(text: str) -> int:
    if len(text) not in (2, 4):
        raise ValueError(text)
    return int(text) if len(text) == 4 else int(text) + (1900 if int(text) >= 69 else 2000)


def _fields(text: str, day_first: bool) -> tuple[int, int, int]:
    if found := re.fullmatch(r"(\d{4})[- ]?q([1-4])", re.sub(r"^(q\d)[- /](\d{4})$", r"\2\1", text)):
        return int(found[1]), 3 * int(found[2]) - 2, 1
    if found := re.fullmatch(r"(\d{4})-?w(\d\d)(?:-?(\d))?", text):
        return datetime.date.fromisocalendar(int(found[1]), int(found[2]), int(found[3] or 1)).timetuple()[:3]
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", _WEEKDAY.sub("", text))
    text = re.sub(r"^(\d{4})(?:m(\d\d?)|(\d\d)(\d\d)?)$", r"\1-\2\3-\4", re.sub("[年月日]", "-", text))
    parts = re.findall(r"\d+|[^\d\s,./'-]+", text)
    named = [MONTH_NUMBERS[part] for part in parts if not part.isdigit()]
    match named, [part for part in parts if part.isdigit()]:
        case [month], [year]:
            return _year(year), month, 1
        case [month], [a, b]:
            return (int(a), month, int(b)) if len(a) == 4 else (_year(b), month, int(a))
        case [], [a, b] if 4 in (len(a), len(b)) and len(a + b) <= 6 and re.fullmatch(r"\d+[-/]\d+-?", text):
            return (int(a), int(b), 1) if len(a) == 4 else (int(b), int(a), 1)
        case [], [a, b, c] if len(a) == 4:
            return int(a), int(b), int(c)
        case [], [a, b, c] if "," not in text:
            return (_year(c), int(b), int(a)) if day_first else (_year(c), int(a), int(b))
    raise ValueError(text)


@lru_cache(maxsize=4096)
def read_day(text: str, day_first: bool) -> datetime.date | None:
    """The day that the text names (the first of a month or quarter), or None. `day_first` settles only 01/02/2024."""
    try:
        return datetime.date(*_fields(text.strip().casefold(), day_first))
    except (ValueError, KeyError, OverflowError):
        return None


def zone_offset(text: str) -> float:
    """Seconds east of UTC; NaN for no zone."""
    found = re.fullmatch(r"(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?(?: [A-Z]+)?", text := text.strip())
    if found:
        return (3600 * int(found[2]) + 60 * int(found[3] or 0)) * (-1 if found[1] == "-" else 1)
    if text and text not in _ZONES:
        raise ValueError(f"the zone {text} does not name one offset; write it like +01:00")
    return 3600 * _ZONES[text] if text else np.nan


def time_kind(cell: str) -> str | None:
    """Whether the cell is a "day", a "clock" (time of day), a "stamp" (both), or none of them."""
    if len(cell) > 60:
        return None
    found = _STAMP.match(spelt_out(cell))
    if found and not found[1]:
        return "clock"
    day = found[1] if found else cell
    return ("stamp" if found else "day") if read_day(day, True) or read_day(day, False) else None


def parse_time(cell: str, day_first: bool | None = None) -> float | np.datetime64:
    """One time: a number, a time of day in seconds, or a date (in UTC if it has a zone)."""
    cell = cell.strip()
    if time_kind(cell) is None:
        try:
            return parse_number(cell)
        except ValueError:
            raise ValueError(f"{cell[:60]!r} is not a number or a date") from None
    found = _STAMP.match(spelt_out(cell))
    text, hour, minute, second, half, zone = found.groups("") if found else (cell, "0", "0", "", "", "")
    hours = int(hour) % 12 + 12 * (half[0] in "Pp") if half else int(hour)
    seconds = 3600 * hours + 60 * int(minute) + float(re.sub("[,:]", ".", second) or 0)
    if not text:
        return seconds
    day_first = True if day_first is None and is_dotted(text) else day_first
    days = {read_day(text, first) for first in (True, False) if day_first in (None, first)} - {None}
    if len(days) != 1:
        raise ValueError(f"{cell!r} needs the order of day and month; give --day-first or --month-first")
    return np.datetime64(days.pop(), "us") + np.timedelta64(round(1e6 * (seconds - np.nan_to_num(zone_offset(zone)))))


def is_dotted(day: str) -> bool:
    """Whether the date is written like 06.04.2020, which has the day first wherever it is the custom."""
    return re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d+", day.strip()) is not None
