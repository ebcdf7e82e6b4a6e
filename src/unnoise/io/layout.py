"""Where the table lies in a text file: its separator, its header rows and its first row of data."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from unnoise.io.dates import time_kind
from unnoise.io.numbers import is_missing, is_number

MAX_COLUMNS = 4096
MAX_BROKEN = 20  # lines that a quoted field may span in a header or a stream
SPACES = " "  # the separator of a table whose fields are set apart by any run of blanks
COMMENT = r"[ \t]*(?:\"?#(?!N/A|NV|DIV/0|VALUE!|REF!|NUM!|NAME\?|NULL!|WERT!|#)|##|%|//|```)"
_COMMENT = re.compile(COMMENT)
_OPEN_QUOTE = re.compile(r'(^|[,;|\t])"([^"]|"")*+$')
_CLOSING_QUOTE = re.compile(r'([^"]|"")*+" *([,;|\t]|$)')
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|median|min|max|count)\b.{0,12}", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|\d+[sdn]|.{0,3}|.*[/%°^].*|units?|deg.*|grad.*|y{4}.*|hh:.*", re.IGNORECASE)
_SPOILT = re.compile(r"^[-+]?inf(inity)?$|(^|[\s<>~])[-+]?\d+[.,]\d", re.IGNORECASE)  # a bad reading, not a name
_TIME_WORD = re.compile(r"time|date|datum|year|zeit", re.IGNORECASE)


@lru_cache(maxsize=1 << 14)
def cell_kind(cell: str) -> str:
    """One of "missing", "number", "day", "clock", "stamp" and "text"."""
    if is_number(cell) and not (cell[4:5] == " " and time_kind(cell)):  # in 1991 Jul, the month is no unit
        return "number"
    return "missing" if is_missing(cell) else time_kind(cell) or "text"


def _is_datum(cell: str) -> bool:
    return cell_kind(cell) not in ("missing", "text")


def is_filled(line: str) -> bool:
    """Whether a line has some field that is not empty, and is no comment."""
    return bool(line.strip(' \t,;"\r\n\x1a')) and not _COMMENT.match(line)


def split(line: str, separator: str) -> list[str]:
    """The fields of one line, without their quotes and padding."""
    if '"' not in line:
        return line.split() if separator == SPACES else [*map(str.strip, line.split(separator))]
    line = line.strip().replace("\t", " ") if separator == SPACES else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


@dataclass(frozen=True)
class Layout:
    separator: str
    start: int  # index of the first line of data
    top: int  # index of the first line of the header, or `start` if there is none
    width: int
    headers: list[list[str]]  # every header row, the one with the names first
    units: list[str]
    data_columns: list[int]  # those that hold numbers or times

    @property
    def names(self) -> list[str]:
        given = self.headers[0] if self.headers else [""] * self.width
        return [name or f"column{k + 1}" for k, name in enumerate(given)]

    def split(self, line: str) -> list[str]:
        return split(line, self.separator)

    def is_footer(self, line: str) -> bool:
        """Whether a line at the end of the file is a remark or a total, and no row of data."""
        cells = self.split(line)
        kinds = [cell_kind(cells[k]) for k in self.data_columns if k < len(cells)]
        label = next(filter(None, cells), "")
        if _TOTAL.fullmatch(label):
            return True
        if kinds[:1] == ["text"]:  # a spoilt reading, like ERR, has sound numbers beside it
            return len(cells) < self.width or "number" not in kinds or re.search("[ :]", label) is not None
        return len(cells) < self.width and set(kinds) <= {"missing", "text"}


def _separator(lines: list[str]) -> str:
    """Of the separators that most lines have, one that a header has too, and that lays bare the most data."""
    later = lines[len(lines) // 4 :][-80:]
    later = later[:: len(later) // 24 + 1]
    counts, shares, headed = {}, {}, {}
    for separator in ("\t", ";", "|", ",", SPACES):
        rows = [split(line, separator) for line in later]
        if sum(len(row) > 1 for row in rows) > len(rows) / 2:
            counts[separator] = sum(_is_datum(cell) for row in rows for cell in row[:200])
            shares[separator] = counts[separator] / sum(len(row[:200]) for row in rows)
            widths, tops = set(map(len, rows)) - {1}, (split(line, separator) for line in lines[:12])
            headed[separator] = any(len(row) in widths and not any(map(_is_datum, row[:200])) for row in tops)
    marks = [separator for separator in counts if separator != SPACES]
    best = max(
        marks, key=lambda mark: (headed[mark] or (mark != "," and shares[mark] > 0.6), counts[mark]), default=SPACES
    )
    if best == "," and SPACES in counts and (headed[SPACES], shares[SPACES]) > (headed[","], shares[","]):
        return SPACES if shares[SPACES] > shares[","] else best
    if best in (",", SPACES) and all(is_number(line.strip()) or is_missing(line) for line in later):
        titles = [line for line in lines if cell_kind(line.strip()) == "text"]
        if best not in counts or (titles and len(split(titles[-1], best)) == 1):
            return "\t"  # one column, perhaps with decimal commas
    return best if best in counts else ","


def _first_data_row(rows: list[list[str]], columns: list[int], width: int) -> int:
    """Skip titles and blocks of export details, which may hold numbers too."""

    def tally(row: list[str]) -> tuple[int, int]:
        kinds = [cell_kind(row[k]) for k in columns[:200] if k < len(row)]
        return len(kinds) - kinds.count("text") - kinds.count("missing"), kinds.count("text")

    def is_data(row: list[str]) -> bool:
        data, text = tally(row)
        return data > 0 and 4 * text <= data and len(row) > width // 2

    def is_header(row: list[str]) -> bool:
        return tally(row)[1] > len(columns[:200]) / 2 and abs(len(row) - width) <= 1

    def is_spoilt(row: list[str]) -> bool:
        return tally(row)[1] > 0 and all(_SPOILT.search(cell) for cell in row if cell_kind(cell) == "text")

    start = next((i for i, row in enumerate(rows) if is_data(row)), 0)
    for i in range(start + 1, min(start + 40, len(rows))):
        if is_header(rows[i]) and rows[i] not in rows[:start] and width > 1:
            before, after = (sum(map(is_data, part)) for part in (rows[start:i], rows[i : i + 12]))
            if before <= 3 and after > before and not (start and is_header(rows[start - 1]) and before > 1):
                start = next(j for j in range(i, len(rows)) if is_data(rows[j]))
    # Rows under the header whose readings are all missing or unreadable are data too.
    top = start
    while top and len(rows[top - 1]) > width // 2 and (tally(rows[top - 1])[0] or not tally(rows[top - 1])[1]):
        top -= 1
        if top and is_header(rows[top - 1]) and is_spoilt(rows[top]):
            break
        if tally(rows[top])[1] > tally(rows[top])[0] or cell_kind(rows[top][0]) == "text" != cell_kind(rows[start][0]):
            top += 1
            break
    while top < start and all(set(cell) <= set("-=: ") for cell in rows[top]) and width > 1:
        top += 1  # a rule under the names
    if width == 1 and top > 1 and _SPOILT.search(rows[top - 1][0]):
        return top - 1
    return top if top and any(cell_kind(cell) == "text" for cell in rows[top - 1]) else start


def period_columns(names: Sequence[str]) -> list[int]:
    """The columns that are named by years or dates, if there are three or more and they run in order."""
    years = {k: int(found[1]) for k, name in enumerate(names) if (found := re.fullmatch(r"([12]\d{3})( \[.*)?", name))}
    steps = [later - earlier for earlier, later in pairwise(years.values())]
    if len(years) >= 3 and (all(0 < step <= 10 for step in steps) or all(-10 <= step < 0 for step in steps)):
        return list(years)
    days = [k for k, name in enumerate(names) if cell_kind(name) == "day"]
    return days if len(days) >= 3 and len(days) > len(names) / 2 else []


def _fitted(cells: list[str], first: list[str], width: int, line: str, separator: str) -> list[str] | None:
    """A line's cells as a header row of the table's width, if they can be one."""
    if len(cells) == width - 1 and line.startswith('"') and first[0] == "1" and first[-1]:
        return ["", *cells]  # R gives its row numbers no name
    if separator == SPACES:
        if len(cells) == width - 1 and cell_kind(first[0]) == "day" and cell_kind(first[1]) == "clock":
            return [cells[0], "", *cells[1:]]
        options = (cells, re.split(r"\s{2,}", line.strip()), re.split(r"\s+(?![(\[])", line.strip()))
        return next((option for option in options if len(option) == width), None)
    filled, needed = sum(map(bool, cells)), sum(map(bool, first))
    if filled > max(needed, 1) / 2 or (filled and not cells[0] and len(cells) == width):
        return cells + [""] * (width - len(cells))
    return None


def _is_units(row: list[str]) -> bool:
    return sum(_UNIT.fullmatch(cell) is not None for cell in row) > len(row) / 2


def _opens_quote(line: str) -> bool:
    return line.count('"') % 2 == 1 and _OPEN_QUOTE.search(line) is not None and not _COMMENT.match(line)


def unbroken(lines: Sequence[str], ended: bool = True) -> list[str]:
    """The lines, with the rest of a quoted field that holds line breaks moved up to where it starts.

    Unless the text has `ended`, they stop before a field that lines still to come may close.
    """
    whole = list(lines)
    for i in [i for i, line in enumerate(lines) if '"' in line]:
        line, end = whole[i], i + 1
        while _opens_quote(line) and end < i + MAX_BROKEN:
            if end == len(whole):
                if not ended:
                    return whole[:i]
                break
            line, end = f"{line} {whole[end]}", end + 1
        if end > i + 1 and line.count('"') % 2 == 0 and _CLOSING_QUOTE.match(whole[end - 1]):
            whole[i:end] = [line] + [""] * (end - i - 1)
    return whole


def find_layout(lines: Sequence[str], separator: str | None = None) -> Layout:
    """Lay out a table from its first lines."""
    lines = unbroken(lines)
    places = [i for i, line in enumerate(lines) if is_filled(line)]
    if not places:
        raise ValueError("there are no rows: the file is empty, or holds only comments")
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[places[0]].rstrip("\r\n")):
        return find_layout([""] * (places[0] + 1) + list(lines[places[0] + 1 :]), declared[1])
    separator = separator or _separator([lines[i] for i in places])
    rows = [split(lines[i], separator) for i in places]
    later = rows[len(rows) // 4 :][-80:]
    later = [row for row in later if any(map(_is_datum, row))] or later
    width = Counter(map(len, reversed(later))).most_common(1)[0][0]
    if (widest := max(map(len, rows))) > MAX_COLUMNS:
        raise ValueError(f"the table has {widest} columns, and the most is {MAX_COLUMNS}; put time down the rows")
    kinds = [Counter(cell_kind(row[k]) for row in later if k < len(row)) for k in range(width)]
    columns = [k for k, seen in enumerate(kinds) if seen.total() - seen["missing"] > 2 * seen["text"]]
    first = _first_data_row(rows, columns, width) if columns else 1
    start = places[first] if first < len(rows) else len(lines)
    example = rows[min(first, len(rows) - 1)]

    headers: list[list[str]] = []
    top = start
    for i in range(start - 1, max(start - 8, -1), -1):
        commented = _COMMENT.match(lines[i]) is not None
        line = lines[i] if not commented or re.match(r"#[,;\t]", lines[i]) else lines[i].lstrip("#%/ ")
        if not line.strip(' \t,;"\r\n-=|:') or line.startswith("```"):
            if headers and not line.strip(' \t,;"\r\n'):
                break
            continue
        cells = split(line, separator)
        row = _fitted(cells, example, width, line, separator)
        if commented and (row is None or len(row) != width or (headers and top in places)):
            if headers:
                break
            continue
        if row is None:
            if headers or separator == SPACES:
                break
            continue
        headers.insert(0, row)
        top = i
    if not headers and first + 1 < len(rows) and (period_columns(example) or _is_counting(example, rows[first + 1])):
        headers, top, start = [example], start, places[first + 1]
    while headers and start > top + 1 and lines[start - 1].strip() in ('""', separator * (width - 1) or '""'):
        start -= 1  # rows of missing readings
    return _with_names(Layout(separator, start, top, width, headers, [], columns))


def _is_counting(row: list[str], following: list[str]) -> bool:
    """Whether the row is the header 0, 1, 2, ... that a data frame without names is saved with."""
    names = row[1:] if row[:1] == [""] else row
    return len(row) > 1 and names == [str(k) for k in range(len(names))] and any("." in cell for cell in following)


def _with_names(layout: Layout) -> Layout:
    """Tell the row of names from rows of units, groups and translations."""
    headers = layout.headers
    if not headers:
        return replace(layout, units=[""] * layout.width)

    def worth(row: list[str]) -> tuple[bool, bool, int, bool]:
        distinct = len({cell for cell in row if cell_kind(cell) == "text"})
        timed = any(_TIME_WORD.search(cell) for cell in row[:2])
        return row is headers[0] or not _is_units(row) or timed, not any(row[layout.width :]), distinct, timed

    names = max(headers, key=worth)
    width = max(layout.width, max((k + 1 for k, name in enumerate(names) if name), default=0))
    others = [row for row in headers if row is not names]
    units = next((row for row in headers[1:] if row is not names and _is_units(row)), [])
    units, *headers = [(row + [""] * width)[:width] for row in (units, names, *others)]
    units = ["" if re.fullmatch(r"\d+[sdn]|-", unit) else unit.strip("()[]") for unit in units]
    return Layout(layout.separator, layout.start, layout.top, width, headers, units, layout.data_columns)
