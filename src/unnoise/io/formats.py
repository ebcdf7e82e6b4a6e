"""Opening a file of any supported format, told by its content, as a Table."""

import datetime
import gzip
import json
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unnoise.io.delimited import HEAD, as_text, text_table
from unnoise.io.layout import MAX_COLUMNS
from unnoise.io.sample import SAMPLE
from unnoise.io.sql import file_list, literal, parquet_columns
from unnoise.io.table import Table


def decode(data: bytes, encoding: str | None = None) -> str:
    """Bytes as text, with line feeds for line ends."""
    from bs4 import UnicodeDammit

    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):
        return ""
    text = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _on_disk(path: Path, folder: Path) -> Path:
    """The path itself, or a copy of what a pipe or a gzip file holds."""
    if str(path) == "-" or not path.is_file():
        with (folder / "input").open("wb") as copy, sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        path = folder / "input"
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    try:
        with (folder / "unpacked").open("wb") as copy, gzip.open(path) as packed:
            shutil.copyfileobj(packed, copy)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"the gzip file is damaged: {error}") from None
    return folder / "unpacked"


def open_table(
    connection: Any, folder: Path, path: Path, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Open text, Parquet, JSON, a spreadsheet or GPX. The path `-` is standard input."""
    path = _on_disk(path, folder)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet_table(connection, path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _sheet_table(connection, folder, path, sheet)
    if not (text := decode(path.read_bytes(), encoding)):
        raise ValueError("the file is empty")
    if len(re.findall(r"[\x00-\x08]", text[:200])) > 2:
        raise ValueError(
            "the file is not a table in text, Parquet, JSON, xlsx or GPX; if it is text, give its --encoding"
        )
    text = text.replace("\0", "")  # a logger that loses power leaves a run of them
    if re.match(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*"', text[:HEAD]):
        return _json_table(connection, folder, re.sub(r"\n(//|#|```).*", "\n", "\n" + text)[1:])
    if re.match(r"\s*<(\?xml|gpx|!|html)", text):
        table = text_table(connection, folder, as_text(_gpx_rows(text)), "\t")
        table.first_line, table.line_word = 1, "point"
        return table
    return text_table(connection, folder, text)


def _typed_table(connection: Any, scan: str, columns: dict[str, str]) -> Table:
    if len(columns) > MAX_COLUMNS:
        raise ValueError(f"the table has {len(columns)} columns, and the most is {MAX_COLUMNS}")
    listed = ", ".join(f"{expression} AS c{k}" for k, expression in enumerate(columns.values()))
    source = f"(SELECT 0::TINYINT AS shape, {listed} FROM {scan})"
    types = [str(kind) for kind in connection.sql(f"FROM {source}").types[1:]]
    rows = connection.sql(f"SELECT coalesce(COLUMNS('^c')::VARCHAR, '') FROM (FROM {source} LIMIT {SAMPLE})").fetchall()
    sample = [[row[k] for row in rows] for k in range(len(columns))]
    return Table(
        list(columns), sample, [""] * len(columns), connection=connection, source=source, line_word="row", types=types
    )


def _parquet_table(connection: Any, path: Path) -> Table:
    scan = f"read_parquet({file_list([path.resolve()])}, hive_partitioning = false)"
    columns = parquet_columns(connection, scan, path.resolve())
    connection.execute("SET TimeZone = 'UTC'")
    return _typed_table(connection, scan, columns)


def _json_table(connection: Any, folder: Path, text: str) -> Table:
    """JSON Lines, or an array of objects. Nested keys are joined by dots, and every value is taken as text."""
    (folder / "rows.json").write_text(text, encoding="utf-8")
    connection.execute(f"CREATE TEMP TABLE objects AS FROM read_json_objects({literal(folder / 'rows.json')})")
    structure = json.loads(connection.sql("SELECT json_group_structure(json) FROM objects").fetchall()[0][0])
    if not isinstance(structure, dict) or not structure:
        raise ValueError("the JSON must hold one object for each row, and nothing else")

    def leaves(node: dict[str, Any], name: str, pointer: str) -> Iterator[tuple[str, str]]:
        for key, child in node.items():
            place = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if isinstance(child, dict) and child:
                yield from leaves(child, f"{name}{key}.", place)
            else:
                yield name + key, f"json_extract_string(json, {literal(place)})"

    return _typed_table(connection, "objects", dict(leaves(structure, "", "")))


def _cell_text(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return f"{cell:.17e}" if isinstance(cell, float) else cell  # an exponent leaves no doubt about the decimal mark


def _sheet_table(connection: Any, folder: Path, path: Path, sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"there is no sheet {sheet!r}; the sheets are {', '.join(map(repr, book.sheet_names))}")
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names if sheet in (None, name)
        ]
        chosen = max(sheets, key=lambda candidate: candidate.height)
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"the file is not a spreadsheet that can be read: {error}") from None
    table = text_table(connection, folder, as_text([_cell_text(cell) for cell in row] for row in rows), "\t")
    table.line_word = "row"
    if sum(candidate.height > 0 for candidate in sheets) > 1:
        table.notes.append(f"Read the longest sheet, {chosen.name!r}; --sheet chooses another.")
    return table


def _gpx_rows(text: str) -> list[list[object]]:
    """The points of the tracks, or else of the routes, or else the waypoints."""
    import gpxpy
    from gpxpy.gpx import GPXException

    try:
        gpx = gpxpy.parse(text)
    except GPXException as error:
        raise ValueError(f"the file is markup, but not GPX that can be read: {error}") from None
    parts: list[Any] = [[point for segment in track.segments for point in segment.points] for track in gpx.tracks]
    parts = [*filter(None, parts)] or [route.points for route in gpx.routes] or [gpx.waypoints]
    rows: list[list[object]] = [
        [point.time and point.time.isoformat(), point.latitude, point.longitude, point.elevation, number]
        for number, points in enumerate(parts, 1)
        for point in points
    ]
    if not rows:
        raise ValueError("the file holds no GPX track, route or waypoint")
    return [["time", "lat", "lon", "ele", "track"], *rows]
