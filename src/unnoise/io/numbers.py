"""Numbers as people write them, and the words and codes that they write for no number."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

_MISSING = re.compile(
    r"[-*.?_/#:\u2013\u2014 ]*|[-+]?nan|n[./ ]?[ad]\.?|<na>|nat|null|none|nil|missing|no data|not available|\\n"
    r"|#(n/a|nv|div/0!|value!|ref!|num!|name\?|null!|wert!)",
    re.IGNORECASE,
)
_CURRENCY = "$€£¥"
_PLAIN = re.compile(r"[-+]?(\d++\.?\d*+|\.\d+)([eE][-+]?\d+)?")
_NUMBER = {
    decimal: re.compile(
        rf"(?P<sign>[-+]?)[{_CURRENCY}]? ?(?P<late>-?)"
        rf"(?P<digits>(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+)(?:\{decimal}\d*)?|\{decimal}\d+)"
        rf"(?:[eEdD](?P<power>[-+]?\d+))?(?: ?[{_CURRENCY}]|(?P<space> ?)(?P<unit>(?:[%°]|[^\W\d_])[\w/°%]{{0,7}}))?"
    )
    for decimal, group in ((".", ","), (",", "."))
}
_NINES = [float("9" * whole + "." + "9" * after) for whole in range(1, 11) for after in range(5)]
_OTHER_CODES = (-999.25, -8888.0, -7777.0, -32768.0, -32767.0, 32767.0, 65535.0, -2147483648.0, 2147483647.0)
_STRONG_CODES = np.sort([*(-n for n in _NINES if n > 99), *(n for n in _NINES if n >= 9999), *_OTHER_CODES])
_CODES = np.sort([*_STRONG_CODES, *(n for n in _NINES if n >= 99), *(-n for n in _NINES), -0.99, -0.999, -1.0])
_FILL = 1e30  # fill values of netCDF, GRIB and instruments lie beyond this


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell.strip()) is not None


def _match(cell: str, decimal: str) -> re.Match[str] | None:
    if len(cell) > 400:
        return None
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-").removeprefix("'")
    if negative := re.fullmatch(r"\((.+)\)|([\d.,]+)-", text):  # as accountants write it
        text = f"-{negative[1] or negative[2]}"
    return _NUMBER[decimal].fullmatch(text)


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
    plain = cell if decimal == "." else "" if "." in cell else cell.replace(",", ".")
    try:
        if math.isfinite(value := float(plain)) and "_" not in plain:
            return value
    except ValueError:
        pass
    return number_and_unit(cell, decimal)[0]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1,5 and 1.234,5 prove a comma; 1,234 proves nothing."""
    marks: set[str] = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in marks):
            fitting = [mark for mark in ".," if _match(cell, mark)]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks


def _are_among(values: Any, codes: np.ndarray) -> Any:
    """Whether each value is one of the sorted codes, or a fill value."""
    return (codes.take(np.searchsorted(codes, values), mode="clip") == values) | (np.abs(values) >= _FILL)


def are_sentinel_codes(values: Any) -> Any:
    """Whether loggers commonly write each value for a missing reading, and seldom as a reading."""
    return _are_among(values, _STRONG_CODES)


def find_sentinels(values: np.ndarray) -> list[float]:
    """The codes, such as -999, that stand for missing readings in this column.

    A code counts only where the other readings show that it is not one of them, so a signal may pass through -999.
    """
    seen = values[values == values]
    coded = _are_among(seen, _CODES)
    places = np.flatnonzero(coded)
    codes, others = np.unique(seen[places]).tolist(), seen[~coded]
    if not codes or not len(others):
        return [code for code in codes if are_sentinel_codes(code)]
    low, high, stride = others.min(), others.max(), len(others) // 20_000 + 1
    usual, fair, large, largest = np.quantile(
        np.abs(np.diff(others, append=others[-1])[::stride]), [0.5, 0.75, 0.9, 0.99]
    )
    after = places - np.arange(len(places))  # where each coded cell would stand among the others
    leaps = np.abs(others[np.clip([after - 1, after], 0, len(others) - 1)] - seen[places]).min(axis=0)

    def stands_apart(code: float) -> bool:
        own, outside, strong = leaps[seen[places] == code], max(low - code, code - high), are_sentinel_codes(code)
        if abs(code) >= _FILL:
            return bool(max(-low, high) < 1e-6 * _FILL)
        if outside > (3 * large if strong else max(high - low, 2.0)) or (strong and np.median(own) > 10 * largest):
            return True
        impossible = code < 0 <= low and code != -1
        if impossible and code < -1 and len(own) > 1 and outside > usual:
            return True
        if len(own) < 7 or code == -1 or not (impossible or np.median(own) > fair):
            return False
        distinct, counts = np.unique(others, return_counts=True)  # a code is commoner than the values near it
        return bool(len(own) >= 3 + 4 * counts[np.argsort(np.abs(distinct - code))[:4]].max())

    return list(filter(stands_apart, codes))
