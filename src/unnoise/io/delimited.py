"""Tables in text: what surrounds the rows is set aside here, and DuckDB parses the rows."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unnoise.io.layout import COMMENT, SPACES, Layout, find_layout, is_filled, split
from unnoise.io.sample import SAMPLE
from unnoise.io.sql import literal
from unnoise.io.table import BLANK, EMPTY, LONG, SHORT, WHOLE, Table

HEAD = 1 << 21  # characters in which the header must lie
MAX_FOOTER = 30  # lines
_SPARE = 3  # fields read beyond the last column, to tell trailing separators from a row that is too long


def as_text(rows: Iterable[Sequence[object]]) -> str:
    """Rows of cells as tab-separated text, one line each."""
    buffer = io.StringIO()
    flat = (
        [cell.replace("\n", " ").replace("\r", " ") if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(flat)
    return buffer.getvalue()


def _head(text: str) -> list[str]:
    lines = text[:HEAD].split("\n", 10 * SAMPLE)
    lines = lines[:-1] if len(lines) > 10 * SAMPLE or (len(text) > HEAD and len(lines) > 1) else lines
    comments = sum(line[:1] in "#%" for line in lines)
    return lines[: comments + 2 * SAMPLE]


def _without_footer(body: str, layout: Layout, notes: list[str]) -> str:
    end, cut, skipped = len(body), len(body), []
    for _ in range(MAX_FOOTER):
        start = body.rfind("\n", 0, end) + 1
        line = body[start:end]
        if line.count('"') % 2:
            break  # perhaps the end of a quoted field
        if is_filled(line):
            if not start or not layout.is_footer(line):
                break
            if layout.data_columns[:1] != [0] and f"\n{line[:4]}" in body[: min(start - 1, 1 << 16)]:
                break  # "Total" is the label of many rows
            skipped.append(line)
        elif line == '""':
            break  # how pandas writes a missing reading in a single column
        cut = end = max(start - 1, 0)
    if skipped:
        notes.append(f"Skipped {len(skipped)} line(s) below the data, starting with {skipped[-1][:60]!r}.")
    return body[:cut]


def _without_remarks(body: str, header: list[str], notes: list[str]) -> str:
    """Blank out comments and repeats of the header, so that the other lines keep their numbers."""
    if any(mark in body for mark in "#%`") or "\n/" in body:
        parts = (
            re.split(r'(?<=[,;|\t])("(?:[^"\n]|"")*+\n(?:[^"]|"")*+")(?=[,;|\t\n]|$)', body) if '"' in body else [body]
        )
        cleared = [re.subn(rf"\n{COMMENT}[^\n]*", "\n", part) for part in parts[::2]]  # not inside quoted fields
        parts[::2], count = [part for part, _ in cleared], sum(count for _, count in cleared)
        body = "".join(parts)
        notes += [f"Skipped {count} comment line(s) among the rows."] if count else []
    for line in filter(str.strip, header):
        if count := body.count(f"\n{line}\n"):
            body = body.replace(f"\n{line}\n", "\n\n")
            notes.append(f"Skipped {count} repeat(s) of the header among the rows.")
    return body


def _tabbed(body: str, layout: Layout) -> str:
    """A space-separated table with tabs. An empty field cannot be seen in one, so a short row is an error."""
    rows = [layout.split(line) for line in body.split("\n")]
    for number, row in enumerate(rows, layout.start + 1):
        if row and len(row) != layout.width:
            raise ValueError(
                f"line {number} has {len(row)} fields and the table has {layout.width}; where spaces separate the "
                "fields, write NA for a missing one and put quotes around one that holds a space"
            )
    return as_text(rows) if '"' in body else "\n".join(map("\t".join, rows))


def _source(path: Path, separator: str, width: int) -> str:
    """SQL for the rows. Nothing is guessed and no error is ignored, so every line comes through as one row."""
    cells = [f"c{k}" for k in range(width + _SPARE)]
    columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in cells)
    blank = "c1 IS NULL" if width > 1 else "c0 <> ''"
    shape = f"""CASE
        WHEN CASE WHEN c0 < '!' THEN trim(concat({", ".join(cells)}), ' \t') = '' END
        THEN CASE WHEN {blank} THEN {BLANK} ELSE {EMPTY} END
        WHEN c{width - 1} IS NULL THEN {SHORT}
        WHEN c{width} IS NULL THEN {WHOLE}
        WHEN trim(concat({", ".join(cells[width:])})) = '' THEN {WHOLE}
        ELSE {LONG} END"""
    return (
        f"(SELECT ({shape})::TINYINT AS shape, * FROM read_csv({literal(path)}, columns = {{{columns}}}, "
        f"delim = {literal(separator)}, header = false, auto_detect = false, quote = '\"', escape = '\"', "
        f"new_line = '\\n', null_padding = true, nullstr = '\x01', hive_partitioning = false))"
    )


def _is_regular(body: str, separator: str, width: int) -> bool:
    """Whether DuckDB can take the rows as they are: quotes only around whole fields, and no row far too long."""
    if '"' in body:
        codes = np.frombuffer(f"\n{body}\n".encode(), np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
        if not np.all((outside == ord(separator)) | (outside == ord("\n"))):
            return False
    others = bytes(set(range(256)) - set(f'{separator}"\n'.encode()))
    skeletons = [line.split(b'"') for line in set(body.encode().translate(None, others).split(b"\n"))]
    return all(len(parts) % 2 and sum(map(len, parts[::2])) < width + _SPARE for parts in skeletons)


def _well_formed(body: str, separator: str, width: int, first_line: int) -> str:
    """The rows again with regular quotes, for a file with stray ones or with far too many fields in a row."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            swallowed = [
                line for cell in row for line in cell.split("\n")[1:] if line.count(separator) >= max(width - 1, 1)
            ]
            if swallowed or (width == 1 and reader.line_num > len(rows) + 1):
                raise csv.Error
            rows.append([*row[:width], "".join(row[width:])] if len(row) > width else row)
            rows += [[]] * (reader.line_num - len(rows))
    except csv.Error:
        raise ValueError(f"line {first_line + len(rows)} opens a quote that it does not close; mend it") from None
    return as_text(rows)


def text_table(connection: Any, folder: Path, text: str, separator: str | None = None) -> Table:
    """The table in a text whose lines end in a line feed."""
    head = _head(text)
    layout = find_layout(head, separator)
    if layout.start >= len(head):
        raise ValueError("there are no rows of data under the header")
    notes: list[str] = []
    above = list(filter(is_filled, head[: layout.top]))
    if above:
        notes.append(f"Skipped {len(above)} line(s) above the table, starting with {above[0].strip()[:60]!r}.")
    if len(layout.headers) > 1:
        notes.append(f"Lines {layout.top + 1} to {layout.start} are the header.")
    body = _without_footer(text[sum(map(len, head[: layout.start])) + layout.start :], layout, notes)
    last, usual = body[body.rfind("\n") + 1 :], len(layout.split(head[layout.start]))
    if text.endswith(last) and 1 < len(layout.split(last)) < min(usual, layout.width) and layout.separator != SPACES:
        body = body[: body.rfind(layout.separator)]  # the writer stopped in this field, so 12 may be the start of 125
    body = _without_remarks(body, head[layout.top : layout.start], notes)
    separator, width = layout.separator, layout.width
    if separator == SPACES:
        body, separator = _tabbed(body, layout), "\t"
    if not _is_regular(body, separator, width):
        body, separator = _well_formed(body, separator, width, layout.start + 1), "\t"
    rows = [row for line in body[:HEAD].split("\n", SAMPLE)[:SAMPLE] if any(row := split(line, separator))]
    source = _staged(folder / "rows.csv", body, separator, width)
    return Table.under(layout, rows, connection=connection, source=source, first_line=layout.start + 1, notes=notes)


def _staged(path: Path, body: str, separator: str, width: int) -> str:
    """Put the rows where DuckDB reads them, and return the SQL for them."""
    filler = " " if width > 1 else separator  # DuckDB skips an empty line, which in one column is a missing reading
    body = body.removesuffix("\n") + "\n"
    while "\n\n" in body:
        body = body.replace("\n\n", f"\n{filler}\n")
    path.write_text(filler * body.startswith("\n") + body, encoding="utf-8", newline="\n")
    return _source(path, separator, width)
