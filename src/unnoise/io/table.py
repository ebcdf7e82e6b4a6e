"""A table of any format, as cells: a sample to choose columns by, and whole columns on request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.io.numbers import decimal_marks, is_number, number_and_unit
from unnoise.io.sample import Sample
from unnoise.io.sql import literal

WHOLE, SHORT, LONG, EMPTY, BLANK = range(5)  # the shapes of a line; an empty one has separators, a blank one none
_PADDING = " \t\xa0"


@dataclass(eq=False, kw_only=True)
class Table(Sample):
    """`source` is SQL for rows with the columns c0, c1, ..., and `shape`, which tells what each line is."""

    connection: Any
    source: str
    first_line: int = 1
    line_word: str = "line"
    types: list[str] = field(default_factory=list)  # DuckDB's, where the format has types
    notes: list[str] = field(default_factory=list)
    lines: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # of the loaded rows

    def load(self, columns: Sequence[int], where: Sequence[tuple[int, str]] = (), gaps: bool = False) -> None:
        """Read these columns of the rows that meet every (column, text) condition. `gaps` keeps empty rows."""
        kept = ", ".join(f"c{k}" for k in sorted({*columns, *(k for k, _ in where)}))
        self.connection.execute(f"CREATE OR REPLACE TEMP TABLE cells AS SELECT shape, {kept} FROM {self.source}")
        shapes = self.connection.sql("SELECT shape FROM cells").fetchnumpy()["shape"]
        if len(long := np.flatnonzero(shapes == LONG)):
            raise ValueError(
                f"{self.line_word} {long[0] + self.first_line} has more than the table's {len(self.names)} fields; "
                "mend it, or put quotes around a field that holds the separator"
            )
        if len(short := np.flatnonzero(shapes == SHORT)):
            self.notes.append(
                f"{self.listed(short + self.first_line)} ended early; the absent fields count as missing."
            )
        if gaps and len(empty := np.flatnonzero(shapes == EMPTY)):
            self.notes.append(f"{self.listed(empty + self.first_line)}: an empty row counts as a missing reading.")
        dropped = BLANK if gaps else EMPTY
        if where or (shapes >= dropped).any():
            tests = [f"shape < {dropped}", *(f"trim(c{k}::VARCHAR) = {literal(text)}" for k, text in where)]
            self.connection.execute(
                f"CREATE OR REPLACE TEMP TABLE cells AS SELECT rowid AS place, * FROM cells WHERE {' AND '.join(tests)}"
            )
            self.lines = self.fetch("place")[0] + self.first_line
        else:
            self.lines = np.arange(len(shapes)) + self.first_line
        if where and not len(self.lines):
            raise ValueError("no row has " + " and ".join(f"{self.names[k]} = {text!r}" for k, text in where))
        if not len(self.lines):
            raise ValueError("there are no rows of data under the header")

    def fetch(self, *expressions: str) -> list[np.ndarray]:
        """The loaded rows' values of SQL expressions; NULLs are masked."""
        listed = ", ".join(f"{expression} AS e{k}" for k, expression in enumerate(expressions))
        return list(self.connection.sql(f"SELECT {listed} FROM cells").fetchnumpy().values())

    def text(self, column: int) -> str:
        """SQL for the text of a column's cells."""
        cell = f"coalesce(c{column}::VARCHAR, '')"
        padded = f"{cell} < '!' OR {cell} >= '\xa0' OR " + " OR ".join(f"suffix({cell}, '{pad}')" for pad in _PADDING)
        return f"CASE WHEN {padded} THEN trim({cell}, '{_PADDING}') ELSE {cell} END"  # trimming is slow

    def coded(self, expression: str) -> tuple[np.ndarray, list[str]]:
        """The distinct texts of an expression in order of appearance, and for each row the index of its own."""
        texts = f"(SELECT rowid AS place, {expression} AS text FROM cells)"
        self.connection.execute(
            "CREATE OR REPLACE TEMP TABLE codes AS "
            f"SELECT text, row_number() OVER (ORDER BY min(place)) - 1 AS code FROM {texts} GROUP BY text"
        )
        found = self.connection.sql(f"SELECT place, code FROM {texts} JOIN codes USING (text)").fetchnumpy()
        codes = np.empty(len(self.lines), np.int64)
        codes[found["place"]] = found["code"]
        return codes, [text for (text,) in self.connection.sql("SELECT text FROM codes ORDER BY code").fetchall()]

    def listed(self, lines: np.ndarray) -> str:
        """Name a few lines, to start a sentence with."""
        more = f" and {len(lines) - 3} more" if len(lines) > 3 else ""
        return f"{self.line_word.capitalize()}{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:3]))}{more}"

    def fault(self, row: int, column: int, problem: str) -> ValueError:
        """An error about one cell, whose text takes the place of `{cell}`."""
        cell = self.connection.sql(f"SELECT {self.text(column)} FROM cells WHERE rowid = {int(row)}").fetchall()[0][0]
        problem = problem.replace("{cell}", repr(cell[:60]))
        return ValueError(f"{self.line_word} {self.lines[row]}, column {self.names[column]!r}: {problem}")

    def _decimal(self, column: int) -> str:
        marked = self.marked(column)
        if not decimal_marks(marked):
            query = f"SELECT c{column} FROM cells WHERE contains(c{column}, ',') OR contains(c{column}, '.') LIMIT 4000"
            marked = [cell for (cell,) in self.connection.sql(query).fetchall() if is_number(cell)]
        return self.decimal_mark(column, marked) if marked else "."

    def numbers(self, column: int, decimal: str | None = None, missing: Sequence[str] = ()) -> tuple[np.ndarray, str]:
        """A column as floats, NaN where missing, and the unit that its cells carry."""
        cell, typed = f"c{column}", bool(self.types) and self.types[column] != "VARCHAR"
        decimal = "." if typed else decimal or self._decimal(column)
        plain = cell if decimal == "." else f"CASE WHEN NOT contains({cell}, '.') THEN replace({cell}, ',', '.') END"
        found = self.fetch(f"try_cast({plain} AS DOUBLE)")[0]
        values = np.ma.filled(found, np.nan)
        odd = np.flatnonzero(np.ma.getmaskarray(found) | np.isinf(values))
        if not len(odd):
            return values, ""
        rest = f"SELECT {self.text(column)} AS t FROM cells WHERE coalesce(isinf(try_cast({plain} AS DOUBLE)), true)"
        cells = self.connection.sql(rest).fetchnumpy()["t"].tolist()
        words = {word.casefold() for word in missing}
        read: dict[str, float] = {}
        unit = "" if len(odd) < len(values) and np.isfinite(values).any() else None
        for text in dict.fromkeys(cells):
            try:
                read[text], own = (np.nan, "") if text.casefold() in words else number_and_unit(text, decimal)
                unit = own if unit is None and read[text] == read[text] else unit
                if own != unit and read[text] == read[text]:
                    raise ValueError("{cell} is not in the unit of the other cells")
            except ValueError as error:
                way_out = "; correct it, or give --missing {cell} to count it as missing"
                raise self.fault(odd[cells.index(text)], column, f"{error}{way_out}") from None
        values[odd] = [read[text] for text in cells]
        return values, unit or ""
