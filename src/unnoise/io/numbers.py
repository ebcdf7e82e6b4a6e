"""Numbers as people write them, and the words and codes that they write for no number."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

_MISSING = re.compile(
    r"[-*.?_/#:\u2013\u2014 ]*|[-+]?nan|n[./ ]?[ad]\.?|<na>|nat|null|none|nil|missing|no data|not available|\\n"
    r"|#(n/a|nv|div/0!|value!|ref!|num!|name\?|null!|wert!)",
    re.IGNORECASE,
)
_CURRENCY = "$€£¥"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER = {
    decimal: re.compile(
        rf"(?P<sign>[-+]?)[{_CURRENCY}]? ?(?P<late>-?)"
        rf"(?P<digits>(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+)(?:\{decimal}\d*)?|\{decimal}\d+)"
        rf"(?:[eEdD](?P<power>[-+]?\d+))?(?: ?[{_CURRENCY}]|(?P<space> ?)(?P<unit>(?:[%°]|[^\W\d_])[\w/°%]{{0,7}}))?"
    )
    for decimal, group in ((".", ","), (",", "."))
}
_NINES = re.compile(r"-?(9{2,}(\.9+|\.0)?|9\.9{2,})|-0\.99+|-9\.[09]|-1\.0")
_LARGE_CODES = {-999.25, -8888.0, -7777.0, -32768.0, -32767.0, 32767.0, 65535.0, -2147483648.0, 2147483647.0}
_FILL = 1e30  # fill values of netCDF, GRIB and instruments lie beyond this


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell.strip()) is not None


def _match(cell: str, decimal: str) -> re.Match[str] | None:
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-").removeprefix("'")
    return _NUMBER[decimal].fullmatch(f"-{text[1:-1]}" if text[:1] == "(" and text[-1:] == ")" else text)


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark. Names such as `5s` and `2m` are not."""
    if _PLAIN.fullmatch(cell):
        return True
    found = _match(cell, ".") or _match(cell, ",")
    return found is not None and (not found["unit"] or bool(found["space"]) or found["unit"][0] in "%°")


def number_and_unit(cell: str, decimal: str = ".") -> tuple[float, str]:
    """The number in a cell and the unit written after it; NaN for a missing-value word."""
    if is_missing(cell):
        return math.nan, ""
    found = _match(cell, decimal)
    if found is None:
        raise ValueError(f"{cell.strip()[:60]!r} is not a number")
    digits = re.sub(rf"[^\d{decimal}]", "", found["digits"]).replace(",", ".")
    value = float(f"{digits}e{found['power'] or 0}")
    if math.isinf(value):
        raise ValueError(f"{cell.strip()[:60]!r} is not a finite number")
    return -value if "-" in (found["sign"], found["late"]) else value, found["unit"] or ""


def parse_number(cell: str, decimal: str = ".") -> float:
    """The number in a cell, or NaN for a missing-value word."""
    return number_and_unit(cell, decimal)[0]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1,5 and 1.234,5 prove a comma; 1,234 proves nothing."""
    marks: set[str] = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in marks):
            fitting = [mark for mark in ".," if _match(cell, mark)]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks


def is_sentinel_code(value: float) -> bool:
    """Whether loggers commonly write this value for a missing reading, and seldom as a reading."""
    nines = _NINES.fullmatch(repr(float(value))) is not None
    return abs(value) >= _FILL or value in _LARGE_CODES or (nines and (value <= -99.9 or value >= 9999))


def find_sentinels(values: np.ndarray) -> list[float]:
    """The codes, such as -999, that stand for missing readings in this column.

    A code counts only where the other readings show that it is not one of them, so a signal may pass through -999.
    """
    seen = values[values == values]
    distinct = np.unique(seen)
    with np.errstate(over="ignore"):
        rounded = distinct[(np.round(distinct, 6) == distinct) | (np.abs(distinct) >= _FILL)]
    size = np.abs(rounded)
    near_nines = (size >= 0.99) & (10 ** np.ceil(np.log10(np.maximum(size, 0.5))) - size <= 1)
    suspects = rounded[near_nines | (size >= _FILL) | np.isin(rounded, list(_LARGE_CODES))].tolist()
    codes = [value for value in suspects if is_sentinel_code(value) or _NINES.fullmatch(repr(value))]
    if not codes:
        return []
    coded = np.isin(seen, codes)
    if coded.all():
        return [code for code in codes if is_sentinel_code(code)]
    fills = [code for code in codes if abs(code) >= _FILL] if np.abs(seen[~coded]).max() < 1e-6 * _FILL else []
    return fills + [code for code in codes if abs(code) < _FILL and _stands_apart(code, seen, coded)]


def _stands_apart(code: float, seen: np.ndarray, coded: np.ndarray) -> bool:
    others, here = seen[~coded], np.flatnonzero(seen == code)
    low, high, strong = others.min(), others.max(), is_sentinel_code(code)
    steps = np.abs(np.diff(others)) if len(others) > 1 else np.zeros(1)
    outside = max(low - code, code - high)
    if outside > 0 and code < -1 and low >= 0 and len(here) > 1 and outside > np.median(steps):
        return True
    if outside > (3 * np.quantile(steps, 0.9) if strong else max(high - low, 2.0)):
        return True
    # Among the readings, a code betrays itself by being commoner than the values near it, or reached by a leap.
    after = here - np.cumsum(coded)[here] + 1
    beside = others[np.clip([after - 1, after], 0, len(others) - 1)]
    leap = np.median(np.abs(beside - code).min(axis=0))
    values, counts = np.unique(others, return_counts=True)
    common = len(here) >= 3 + 4 * counts[np.argsort(np.abs(values - code))[:4]].max()
    if common and code != -1 and (leap > np.quantile(steps, 0.75) or code < 0 <= low):
        return True
    return bool(strong and leap > 10 * np.quantile(steps, 0.99))
