"""Writing a table in the format of its extension. Text stays text: no cell or name can act as a formula."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unnoise.io.atomic import replacing, scratch
from unnoise.io.sql import database, identifier, literal

TABLE_FORMATS = {
    ".csv": "FORMAT csv",
    ".txt": "FORMAT csv",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".parquet": "FORMAT parquet, DICTIONARY_SIZE_LIMIT 4096",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
    ".json": "FORMAT json, ARRAY true",
    ".xlsx": "",
}
MAX_XLSX_ROWS = 1_048_575
_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[-+](?![\d.,]*$)")


def csv_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def csv_field(text: str) -> str:
    """Text as it stands in a line of CSV."""
    text = csv_text(text)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text or not text.isprintable() else text


def table_format(path: Path | None) -> str:
    """The extension that decides the format; CSV for standard output and for a name without one."""
    suffix = (path.suffix.lower() if path else "") or ".csv"
    if suffix not in TABLE_FORMATS:
        raise ValueError(f"-o {path}: a table cannot be written as {suffix}; use one of {', '.join(TABLE_FORMATS)}")
    return suffix


def _time_format(stamps: np.ndarray, utc: bool) -> str:
    """The shortest ISO 8601 form that loses nothing."""
    stamps = stamps[~np.isnat(stamps)]
    forms = {"D": "%Y-%m-%d", "s": "%Y-%m-%dT%H:%M:%S", "ms": "%Y-%m-%dT%H:%M:%S.%g", "us": "%Y-%m-%dT%H:%M:%S.%f"}
    exact = (
        form
        for unit, form in forms.items()
        if not (utc and unit == "D") and np.all(stamps.astype(f"M8[{unit}]") == stamps)
    )
    return next(exact, "%Y-%m-%dT%H:%M:%S.%n") + "Z" * utc


def _column(key: str, values: np.ndarray, suffix: str, utc: bool) -> tuple[np.ndarray, str]:
    """An array that DuckDB can scan, and the SQL that writes it."""
    if values.dtype.kind == "M":
        values = values if values.dtype == "M8[ns]" else values.astype("M8[us]")
        if suffix == ".parquet":
            return values, f"timezone('UTC', {key}::TIMESTAMP)" if utc else key
        return values, f"strftime({key}, {literal(_time_format(values, utc))})"
    if values.dtype.kind in "OU":
        cells = values.tolist()
        if "csv" in TABLE_FORMATS[suffix]:
            changed = {cell: csv_text(cell) for cell in set(cells) if isinstance(cell, str) and _FORMULA.match(cell)}
            cells = [changed.get(cell, cell) for cell in cells] if changed else cells
        return np.array(cells, object), key
    if values.dtype.kind == "f" and "json" in TABLE_FORMATS[suffix]:
        values = np.where(np.isinf(values), np.nan, values)
    return np.ascontiguousarray(values), key


def _write_xlsx(columns: dict[str, np.ndarray], path: Path) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    if (rows := len(next(iter(columns.values())))) > MAX_XLSX_ROWS:
        raise ValueError(f"the table has {rows} rows and a spreadsheet holds {MAX_XLSX_ROWS}; write .csv or .parquet")
    options = {
        "constant_memory": True,
        "tmpdir": str(path.parent),
        "strings_to_formulas": False,
        "strings_to_urls": False,
    }
    cells = [values.astype("M8[us]") if values.dtype.kind == "M" else values for values in columns.values()]
    try:
        with xlsxwriter.Workbook(path, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
            sheet = book.add_worksheet()
            sheet.set_column(0, len(columns) - 1, 19)
            for row, values in enumerate([tuple(columns), *zip(*(values.tolist() for values in cells), strict=True)]):
                for column, value in enumerate(values):
                    if getattr(value, "year", 1900) < 1900:  # before Excel's calendar
                        sheet.write_string(row, column, value.isoformat())
                    elif isinstance(value, str) or value in (np.inf, -np.inf):
                        sheet.write_string(row, column, str(value))
                    elif value is not None and value == value:
                        sheet.write(row, column, value)
    except FileCreateError as error:
        raise error.args[0] from None


def _keeping_case(names: list[str], expressions: list[str], suffix: str) -> tuple[str, str]:
    """What to select and the options of COPY, for names such as t and T, which DuckDB would make t and T_1."""
    if "json" in TABLE_FORMATS[suffix]:
        pairs = ", ".join(f"{literal(name)}, {expression}" for name, expression in zip(names, expressions, strict=True))
        array = ", PREFIX '[\n', NEW_LINE ',\n', SUFFIX '\n]\n'" * (suffix == ".json")
        return f"json_object({pairs})", f"FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\n'{array}"
    header = literal(("\t" if suffix == ".tsv" else ",").join(map(csv_field, names)) + "\n")
    return ", ".join(expressions), f"{TABLE_FORMATS[suffix]}, HEADER false, PREFIX {header}, SUFFIX '\n'"


def _thrift_string(text: str) -> bytes:
    """Its length, seven bits to a byte, and then its UTF-8."""
    data, head = text.encode(), bytearray()
    size = len(data)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + data


def _rename_in_parquet(path: Path, names: Mapping[str, str]) -> None:
    """DuckDB cannot write t beside T. Names stand only in the footer, which its length and a mark of 4 bytes follow."""
    with path.open("rb+") as file:
        file.seek(-8, os.SEEK_END)
        size, mark = int.from_bytes(file.read(4), "little"), file.read(4)
        start = file.seek(-8 - size, os.SEEK_END)
        footer = file.read(size)
        for old, new in names.items():
            footer = footer.replace(_thrift_string(old), _thrift_string(new))
        file.seek(start)
        file.write(footer + len(footer).to_bytes(4, "little") + mark)
        file.truncate()


def _has_twins(names: Collection[str]) -> bool:
    return len({name.lower() for name in names}) < len(names)


def _aliased(expressions: Iterable[str], names: Iterable[str]) -> str:
    return ", ".join(f"{sql} AS {identifier(name)}" for sql, name in zip(expressions, names, strict=True))


def copy_to_parquet(connection: Any, columns: Mapping[str, str], rows: str, path: Path, options: str) -> None:
    """Write `SELECT columns FROM rows` under exactly these names; `columns` has the SQL for each."""
    twins = _has_twins(columns)
    given = [uuid.uuid4().hex if twins else name for name in columns]
    selected = f"SELECT {_aliased(columns.values(), given)} FROM {rows}"
    connection.execute(f"COPY ({selected}) TO {literal(path.absolute())} ({options})")
    if twins:
        _rename_in_parquet(path, dict(zip(given, columns, strict=True)))


def _write_text_or_parquet(columns: dict[str, np.ndarray], path: Path, suffix: str, utc: bool) -> None:
    scanned, expressions, options = {}, [], TABLE_FORMATS[suffix]
    for k, values in enumerate(columns.values()):
        scanned[f"c{k}"], expression = _column(f"c{k}", values, suffix, utc)
        expressions.append(expression)
    names = [csv_text(name) if "csv" in options else name for name in columns]
    with database() as (connection, _):
        connection.register("result", scanned)
        if suffix == ".parquet":
            copy_to_parquet(connection, dict(zip(names, expressions, strict=True)), "result", path, options)
            return
        listed = _aliased(expressions, names)
        if _has_twins(names):
            listed, options = _keeping_case(names, expressions, suffix)
        connection.execute(f"COPY (SELECT {listed} FROM result) TO {literal(path.absolute())} ({options})")


def write_table(columns: Mapping[str, np.ndarray], path: Path | None = None, utc: bool = False) -> None:
    """Replace the file atomically, or write CSV to standard output. `utc` marks the dates as being in UTC."""
    suffix, arrays = table_format(path), {name: np.asarray(values) for name, values in columns.items()}
    if path is None:
        with scratch() as folder:
            _write_text_or_parquet(arrays, folder / "result.csv", suffix, utc)
            with (folder / "result.csv").open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as temporary:
        if suffix == ".xlsx":
            _write_xlsx(arrays, temporary)
        else:
            _write_text_or_parquet(arrays, temporary, suffix, utc)
