"""Reading a table row by row as it is written, from a pipe or a growing file."""

import codecs
import json
import math
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unnoise.io.columns import find_column
from unnoise.io.dates import parse_time
from unnoise.io.formats import decode, open_table
from unnoise.io.layout import COMMENT, find_layout, split
from unnoise.io.numbers import decimal_marks, is_missing, is_number, parse_number
from unnoise.io.readings import Request, chosen_columns, default_values, unlisted
from unnoise.io.sql import database
from unnoise.io.timecolumns import find_time, sampled_numbers, unix_tick
from unnoise.io.wide import conditions

LONGEST_LINE = 1 << 20
MAX_TITLES = 500  # lines before the first row of data
_POLL = 0.05
_CHUNK = 1 << 16  # what a pipe holds
_JSON = "json"
_COMMENT = re.compile(COMMENT)


def follow(path: Path, wait: bool, waiting: Callable[[], None]) -> Iterator[list[bytes] | None]:
    """Whole lines, as many as have arrived. None says that the file was replaced or cut, and starts again."""
    while True:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", 0, closefd=str(path) != "-") as file:
            grows = wait and str(path) != "-" and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            rest = b""
            while True:
                replaced = grows and _is_replaced(path, file)
                if chunk := file.read(_CHUNK):
                    *lines, rest = (rest + chunk).split(b"\n")
                    if len(rest) > LONGEST_LINE:
                        raise ValueError(
                            f"a line is longer than {LONGEST_LINE} bytes; watch reads text, a row to a line"
                        )
                    yield from [[line.rstrip(b"\r") for line in lines]] * bool(lines)
                elif not grows or replaced:
                    break
                else:
                    waiting()
                    time.sleep(_POLL)
        yield from [[rest.rstrip(b"\r")]] * bool(rest)
        if not grows:
            return
        yield None


def decoded(lines: list[tuple[int, bytes]], encoding: str | None) -> list[tuple[int, str]]:
    """Numbered lines as text, without the NULs that a logger leaves when it loses power."""
    if lines[0][0] == 1 and lines[0][1].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("watch cannot follow text in UTF-16; write it as UTF-8")
    return [(number, row) for number, line in lines for row in decode(line, encoding).replace("\0", "").split("\n")]


def _is_replaced(path: Path, file: Any) -> bool:
    try:
        now = path.stat()
    except FileNotFoundError:
        return False
    return not os.path.samestat(now, os.fstat(file.fileno())) or now.st_size < file.tell()


@dataclass(frozen=True)
class Columns:
    """What the fields of a row mean. It is all plain JSON values, so that a stream's state can hold it."""

    separator: str  # or "json"
    names: list[str]
    header: list[str]  # the lines above the data, which a logger may write again
    time: list[int]  # none, one, or a day and a time of day
    values: list[int]
    value_names: list[str]
    errors: list[int]
    by: list[int]
    where: list[Any]
    decimal: str
    tick: str | None  # the unit of Unix times

    def check(self) -> None:
        """Refuse what `find_columns` would not have given."""
        lists = (self.names, self.header, self.time, self.values, self.value_names, self.errors, self.by, self.where)
        used = [*self.time, *self.values, *self.errors, *self.by, *(k for k, _ in self.where)]
        if not (
            all(isinstance(part, list) for part in lists)
            and all(type(k) is int and 0 <= k < len(self.names) for k in used)
            and all(isinstance(text, str) for text in (*self.names, *self.header, *self.value_names, self.separator))
            and len(self.values) == len(self.value_names)
            and (len(self.separator) == 1 or self.separator == _JSON)
            and self.decimal in (".", ",")
            and self.tick in (None, "s", "ms", "us", "ns")
        ):
            raise ValueError("its columns do not fit together")

    def cells(self, line: str) -> list[str] | None:
        """A row's fields; None for a blank line, a comment, a repeated header, or a row that --where leaves out."""
        if not line.strip(" \t,;") or _COMMENT.match(line) or line in self.header:
            return None
        cells = _json_cells(line, self.names) if self.separator == _JSON else split(line, self.separator)
        if any(cells[len(self.names) :]):
            raise ValueError(f"it has more than the table's {len(self.names)} fields")
        cells += [""] * (len(self.names) - len(cells))
        return cells if all(cells[k] == text for k, text in self.where) else None

    def number(self, cell: str, missing: Sequence[str]) -> float:
        if cell.casefold() in map(str.casefold, missing):
            return math.nan
        value = parse_number(cell, self.decimal)
        return (
            math.nan
            if value in [parse_number(word.replace(",", ".")) for word in missing if is_number(word)]
            else value
        )

    def stamp(self, text: str, day_first: bool | None) -> Any:
        if is_missing(text):
            raise ValueError("it has no time")
        found = parse_time(text.replace(",", ".") if self.decimal == "," and is_number(text) else text, day_first)
        if self.tick is None or isinstance(found, np.datetime64):
            return found
        micros = found * (np.timedelta64(1, self.tick) / np.timedelta64(1, "us"))  # type: ignore[call-overload]
        if not abs(micros) < 1e18:
            raise ValueError(f"{text!r} is not a Unix time")
        return np.datetime64(round(micros), "us")


def _json_cells(line: str, names: Sequence[str]) -> list[str]:
    def at(value: Any, name: str) -> Any:
        if not isinstance(value, dict) or name in value:
            return value.get(name) if isinstance(value, dict) else None
        first, _, rest = name.partition(".")
        return at(value.get(first), rest)

    try:
        whole = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    return ["" if (cell := at(whole, name)) is None else str(cell) for name in names]


def find_columns(lines: list[str], request: Request) -> Columns | None:
    """Choose the columns as the other commands do, from the lines so far. None until a row of data is among them."""
    lines = lines[:MAX_TITLES]
    filled = [line for line in lines if line.strip(' \t,;"') and not _COMMENT.match(line)]
    in_json = bool(filled) and filled[0].lstrip().startswith("{")
    layout = find_layout(lines) if filled and not in_json else None
    if not in_json and (layout is None or not layout.data_columns or layout.start >= len(lines)):
        if len(lines) == MAX_TITLES:
            raise ValueError(f"there is no row of numbers in the first {MAX_TITLES} lines")
        return None
    with database() as (connection, folder):
        (folder / "first").write_text("\n".join(lines) + "\n", encoding="utf-8")
        table = open_table(connection, folder, folder / "first", None, None)
    chosen, where = chosen_columns(table, request.value, "--value"), conditions(table, request.where)
    errors = [find_column(table.names, name, "--error", table.aliases) for name in unlisted(table, request.error)]
    by = [] if request.by is None else [find_column(table.names, request.by, "--by", table.aliases)]
    taken = {*chosen, *errors, *by, *(k for k, _ in where)}
    roles = find_time(table, unlisted(table, request.time), taken)
    if len(roles) > 1 and set(roles) != {"day", "clock"}:
        raise ValueError("watch takes its times from one column, or from a date and a time of day; or give --time none")
    if not chosen and len(filled) < 20 and "missing" in table.kinds and table.kinds.count("number") <= len(roles):
        return None
    chosen = chosen or {k: table.names[k] for k in default_values(table, taken | set(roles.values()), request)}
    if len(errors) not in (0, 1, len(chosen)):
        raise ValueError(f"--error names {len(errors)} columns for {len(chosen)} values; give one, or one for each")
    marks = decimal_marks(cell for k in (*chosen, *errors) for cell in table.sample[k])
    comma = marks == {","} or (not marks and layout is not None and layout.separator == ";")
    return Columns(
        layout.separator if layout else _JSON,
        list(table.names),
        lines[: layout.start] if layout else [],
        [roles[role] for role in sorted(roles, reverse=True)],
        list(chosen),
        list(chosen.values()),
        errors,
        by,
        [list(condition) for condition in where],
        request.decimal or ("," if comma else "."),
        unix_tick(sampled_numbers(table, roles["number"])) if "number" in roles else None,
    )
