"""The fields of a stream's rows, which are chosen from its first lines as the columns of a file are."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from unnoise.io.choice import NoNumbers, Request, choose
from unnoise.io.dates import day_order, is_dotted, read_day, stamp_parts
from unnoise.io.layout import find_layout, is_filled, split
from unnoise.io.numbers import decimal_marks, parse_number
from unnoise.io.sample import Sample
from unnoise.io.timecolumns import Roles, sampled_numbers, unix_tick
from unnoise.io.times import are_spreadsheet_dates, packing

MAX_TITLES = 500  # lines before the first row of data
TICKS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "day": 864e8}  # in microseconds
_JSON = "json"
_PATIENCE = 20  # rows to wait for a first reading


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
    decimal: str  # empty if the first rows had none
    tick: str | None = None  # the unit of Unix times, or "day" for a spreadsheet's dates
    numeric: bool = False  # the times are numbers, even where one looks like a date
    packed: int = 0  # they are this multiple of hhmmss
    day_first: bool | None = None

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
            and self.decimal in (".", ",", "")
            and self.tick in (None, *TICKS)
            and self.packed in (0, 1, 100, 1000)
        ):
            raise ValueError("its columns do not fit together")

    def cells(self, line: str) -> list[str] | None:
        """A row's fields; None for a blank line, a comment, a repeated header, or a row that --where leaves out."""
        if line in self.header or not (is_filled(line) or (not self.time and not self.by and _is_empty_row(line))):
            return None
        if self.separator == _JSON:
            found = _json_fields(line)
            cells = [found.get(name, "") for name in self.names]
        else:
            cells = split(line, self.separator)
        if len(cells) != len(self.names):
            if any(cells[len(self.names) :]):
                raise ValueError(f"it has more than the table's {len(self.names)} fields")
            cells += [""] * (len(self.names) - len(cells))
        return None if self.where and any(cells[k] != text for k, text in self.where) else cells

    def number(self, cell: str) -> float:
        return parse_number(cell, self.decimal or ("," in cell and self._mark_in(cell)) or ".")

    def _mark_in(self, cell: str) -> str:
        if marks := decimal_marks([cell]):
            return marks.pop()
        if self.separator not in ",;":
            raise ValueError(f"the comma in {cell[:60]!r} may set off decimals or thousands; give --decimal")
        return "," if self.separator == ";" else "."


def _is_empty_row(line: str) -> bool:
    """Whether it has separators or quotes and nothing else, as a missing reading does where there are no times."""
    return bool(line.strip()) and not line.strip(' \t,;"')


def _leaves(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, child in node.items():
        if isinstance(child, dict):
            yield from _leaves(child, f"{prefix}{key}.")
        else:
            yield prefix + key, "" if child is None else str(child).strip()


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _json_fields(line: str) -> dict[str, str]:
    """The texts in an object, with nested keys joined by dots."""
    try:
        return dict(_leaves(_DECODER.decode(line)))
    except (ValueError, RecursionError, AttributeError):
        raise ValueError("it is not a JSON object") from None


def _json_sample(lines: Sequence[str]) -> Sample:
    rows = []
    for line in lines:
        try:
            rows.append(_json_fields(line))
        except ValueError:
            continue  # it is reported when its turn comes
    names = list(dict.fromkeys(name for row in rows for name in row))
    return Sample(names, [[row.get(name, "") for row in rows] for name in names], [""] * len(names))


def _time_style(table: Sample, roles: Roles, day_first: bool | None) -> dict[str, Any]:
    """The fields of `Columns` that tell how its times are written."""
    if len(roles) > 1 and set(roles) != {"day", "clock"}:
        raise ValueError("watch takes its times from one column, or from a date and a time of day; or give --time none")
    if "number" in roles:
        values = sampled_numbers(table, roles["number"])
        tick = "day" if are_spreadsheet_dates(table.names[roles["number"]], values) else unix_tick(values)
        return {"numeric": True, "tick": tick, "packed": 0 if tick else packing(values)}
    if day_first is not None or (column := roles.get("day", roles.get("stamp"))) is None:
        return {"day_first": day_first}
    days = list(dict.fromkeys(stamp_parts(cell[:61])[0] for cell in table.sample[column]))
    day_first = day_order(days, f"{table.names[column]} {table.units[column]}")
    for day in days if day_first is None else ():
        if len(both := {read_day(day, True), read_day(day, False)} - {None}) > 1 and not is_dotted(day):
            raise ValueError(f"{day!r} may be {' or '.join(sorted(map(str, both)))}; give --day-first or --month-first")
    return {"day_first": day_first}


def find_columns(lines: list[str], request: Request) -> Columns | None:
    """Choose the columns from the lines so far. None until a row of data is among them."""
    lines, header = lines[:MAX_TITLES], []
    filled, table = list(filter(is_filled, lines)), None
    if filled and re.match(r"\s*\[\s*(\{|$)", filled[0]):
        raise ValueError("this is an array of JSON, and watch reads JSON Lines: one object to a line")
    if in_json := bool(filled) and filled[0].lstrip().startswith("{"):
        table = _json_sample(filled)
    elif filled and (layout := find_layout(lines)).data_columns and layout.start < len(lines):
        header = lines[: layout.start]
        rows = [layout.split(line) for line in lines[layout.start :] if is_filled(line) and line not in header]
        table = Sample.under(layout, rows)
    if table is None or not table.names:
        if len(lines) == MAX_TITLES:
            raise ValueError(f"there is no row of numbers in the first {MAX_TITLES} lines")
        return None
    try:
        values, errors, by, where, roles = choose(table, request)
    except NoNumbers:
        if len(filled) < _PATIENCE and "missing" in table.kinds:
            return None
        raise
    marks = (table.decimal_mark(k, marked) for k in (*values, *errors) if (marked := table.marked(k)))
    return Columns(
        _JSON if in_json else table.separator,
        table.names,
        header,
        [roles[role] for role in sorted(roles, reverse=True)],
        list(values),
        list(values.values()),
        errors,
        by,
        [list(condition) for condition in where],
        request.decimal or next(marks, ""),
        **_time_style(table, roles, request.day_first),
    )
