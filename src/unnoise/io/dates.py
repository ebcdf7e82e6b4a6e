"""The spellings of dates, times of day and zones, one cell at a time."""

import datetime
import re
from collections.abc import Sequence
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
_ZONES |= {"EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

# Written so that Python and DuckDB read it alike.
STAMP_PARTS = ("day", "hour", "minute", "second", "half", "zone")
STAMP = (
    r"^(?:(.*?)(?:T|_|,? +(?:at |- )?))?(\d{1,5}):(\d\d)(?::(\d\d(?:[.,:]\d+)?))? ?([AaPp]\.?[Mm]\.?)?"
    r" ?((?:[A-Z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?(?: [A-Z]{3,4})?)$"
)
_STAMP = re.compile(STAMP)
_DURATION, _MINUTES = re.compile(r"(\d{1,3}) days?,? (\d\d?)(:.*)"), re.compile(r"\d\d:\d\d\.\d+")
_CTIME = re.compile(r"(.* )(\d\d:\d\d:\d\d(?: [A-Z]{3,4})?) (\d{4})")
_COMPACT = re.compile(r"((?:18|19|20)\d\d)(\d\d)(\d\d)(?:[T_ -]?(\d\d)(\d\d)?(\d\d(?:\.\d+)?)?(Z?))?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:|$)")
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")


def spelt_out(cell: str) -> str:
    """Rewrite the spellings that STAMP cannot split: 202306090010, 01:30.5, `2 days 03:00:00` and C's ctime."""
    if found := _DURATION.fullmatch(cell):
        return f"{24 * int(found[1]) + int(found[2])}{found[3]}"
    if _MINUTES.fullmatch(cell):
        return f"0:{cell}"
    if found := _COMPACT.fullmatch(cell):
        year, month, day, hour, minute, second, zone = found.groups()
        return f"{year}-{month}-{day}" + (f" {hour}:{minute or '00'}:{second or '00'}{zone}" if hour else "")
    return found.expand(r"\1\3 \2") if (found := _CTIME.fullmatch(cell)) else cell


def _year(text: str) -> int:
    if len(text) not in (2, 4):
        raise ValueError(text)
    return int(text) if len(text) == 4 else int(text) + (1900 if int(text) >= 69 else 2000)


def _fields(text: str, day_first: bool) -> tuple[int, int, int]:
    if found := re.fullmatch(r"(\d{4})[- ]?q([1-4])", re.sub(r"^(q\d)[- /](\d{4})$", r"\2\1", text)):
        return int(found[1]), 3 * int(found[2]) - 2, 1
    if found := re.fullmatch(r"(\d{4})[- ]?w(\d\d)(?:-?(\d))?", text):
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


def stamp_parts(cell: str) -> tuple[str, ...]:
    """The texts of the STAMP_PARTS. Where there is no time of day, the whole cell is the day."""
    found = _STAMP.match(spelt_out(cell))
    return found.groups("") if found else (cell, "", "", "", "", "")


def time_kind(cell: str) -> str | None:
    """Whether the cell is a "day", a "clock" (time of day), a "stamp" (both), or none of them."""
    if len(cell) > 60:
        return None
    day, hour, *_ = stamp_parts(cell)
    if hour and not day:
        return "clock"
    return ("stamp" if hour else "day") if read_day(day, True) or read_day(day, False) else None


def day_order(days: Sequence[str], heading: str) -> bool | None:
    """Whether the day comes first, if some of these dates allow only one order or the column's heading tells."""
    misfits = [sum(read_day(day, first) is None for day in days) for first in (True, False)]
    if misfits[0] != misfits[1]:
        return misfits[0] < misfits[1]
    hint = re.search(r"(?i)\b(dd?\W+mm?|mm?\W+dd?)\W+yy", heading)
    return hint[1][0] in "Dd" if hint else None


def read_time(cell: str, day_first: bool | None = None) -> float | datetime.datetime:
    """One time: a number, a time of day in seconds, or a date, with its zone if it has one."""
    if _ISO.match(cell):
        try:
            return datetime.datetime.fromisoformat(cell)
        except ValueError:
            pass
    text, hour, minute, second, half, zone = stamp_parts(cell[:61])
    order = True if day_first is None and is_dotted(text) else day_first
    days = {day for first in (True, False) if order in (None, first) and (day := read_day(text, first))}
    if len(days) > 1:
        raise ValueError(f"{cell!r} needs the order of day and month; give --day-first or --month-first")
    if not days and (text or not hour):
        try:
            return parse_number(cell)
        except ValueError:
            ordered = " in the order of day and month that the others have" * bool(time_kind(cell))
            raise ValueError(f"{cell[:60]!r} is not a number or a date{ordered}") from None
    hours = int(hour) % 12 + 12 * (half[0] in "Pp") if half else int(hour or 0)
    minutes, seconds = int(minute or 0), float(second.replace(",", ".").replace(":", ".") or 0)
    if minutes > 59 or seconds >= 61 or (days and (hours > 24 or days == {datetime.date.max})):
        raise ValueError(f"{cell!r} is not a time of day")
    seconds, offset = 3600 * hours + 60 * minutes + seconds, zone_offset(zone) if zone else np.nan
    if not days:
        return seconds - (offset if offset == offset else 0)
    told = datetime.timezone(datetime.timedelta(0, offset)) if offset == offset else None
    return datetime.datetime.combine(days.pop(), datetime.time(), told) + datetime.timedelta(0, seconds)


def microseconds(moment: datetime.datetime) -> int:
    """Since 1970: in UTC if the date has a zone, and otherwise as it stands."""
    return (moment - (_EPOCH if moment.tzinfo is None else _UTC_EPOCH)) // _MICROSECOND


def parse_time(cell: str, day_first: bool | None = None) -> float | np.datetime64:
    """One time: a number, a time of day in seconds, or a date (in UTC if it has a zone)."""
    time = read_time(cell.strip(), day_first)
    return np.datetime64(microseconds(time), "us") if isinstance(time, datetime.datetime) else time


@lru_cache(maxsize=4096)
def is_dotted(day: str) -> bool:
    """Whether the date is written like 06.04.2020, which has the day first wherever it is the custom."""
    return re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d+", day.strip()) is not None
