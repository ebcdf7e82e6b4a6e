"""Parquet data too large for one process: dealing its rows into buckets of whole series, and joining the results.

Each step reads and writes files, in bounded memory, so steps can run in any process that sees the same folders.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from unnoise.io.atomic import replacing, scratch
from unnoise.io.columns import find_column
from unnoise.io.sql import database, file_list, literal, parquet_columns
from unnoise.io.writing import copy_to_parquet, table_format

BUCKET_ROWS = 1_000_000  # on average
SLICE_ROWS = 4_000_000  # dealt at once
_MAX_SLICE_FILES = 1000
_PASSING = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 0"  # for files that are read once
_PART = re.compile(r"part-\d{5,}\.parquet")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

Slice = tuple[tuple[str, ...], int, int | None]  # whole files, or some rows of one


@contextmanager
def _frugal_database() -> Iterator[tuple[Any, Path]]:
    with database() as (connection, folder):
        connection.execute("SET memory_limit = '800MB'; SET threads = 2; SET TimeZone = 'UTC'")
        yield connection, folder


def list_files(source: Path) -> dict[str, int]:
    """The Parquet files at or under a path, in order of name, with their numbers of rows."""
    files = [source]
    if source.is_dir():
        found = (path for path in source.rglob("*") if path.is_file())
        files = [p for p in found if not any(part[0] in "._" for part in p.relative_to(source).parts)]
        files.sort(key=lambda path: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", str(path))])
    for file in files:
        with file.open("rb") as opened:
            if opened.read(4) != b"PAR1":
                raise ValueError(f"{file} is not Parquet; a folder, or --scheduler, takes only Parquet files")
    with _frugal_database() as (connection, _):
        query = f"SELECT num_rows FROM parquet_file_metadata({file_list(files)})"
        return dict(
            zip(map(str, files), [row[0] for row in connection.sql(query).fetchall()] if files else [], strict=True)
        )


def _slices(files: dict[str, int]) -> list[Slice]:
    slices: list[Slice] = []
    room = 0
    for file, rows in files.items():
        if rows > SLICE_ROWS:
            slices += [((file,), start, start + SLICE_ROWS) for start in range(0, rows, SLICE_ROWS)]
            room = 0
        elif 0 < rows <= room and len(slices[-1][0]) < _MAX_SLICE_FILES:
            slices[-1], room = ((*slices[-1][0], file), 0, None), room - rows
        elif rows:
            slices.append(((file,), 0, None))
            room = SLICE_ROWS - rows
    return slices


@dataclass(frozen=True)
class Buckets:
    source: Path
    columns: dict[str, str]  # SQL for each, by name
    key: str  # SQL for the column that names the series
    count: int
    slices: tuple[Slice, ...]
    folder: Path

    @classmethod
    def of(cls, source: Path, by: str, folder: Path) -> "Buckets":
        files = list_files(source)
        if not (slices := _slices(files)):
            raise ValueError(f"{source} holds no rows of Parquet")
        first = slices[0][0][0]
        with _frugal_database() as (connection, _):
            columns = parquet_columns(connection, _scan(source, [first]), first)
        columns = {name: sql for name, sql in columns.items() if not _UNNAMED_INDEX.fullmatch(name)}
        names, count = list(columns), -(-sum(files.values()) // BUCKET_ROWS)
        return cls(source, columns, columns[names[find_column(names, by, "--by")]], count, tuple(slices), folder)

    @property
    def _name(self) -> str:
        """SQL for the name of a row's series, as the reader will see it. Trimming is slow, and only text needs it."""
        text = f"coalesce({self.key}::VARCHAR, '')"
        return f"CASE WHEN typeof({self.key}) = 'VARCHAR' THEN trim({text}, ' \t\xa0') ELSE {text} END"

    def deal(self, number: int) -> list[int]:
        """Write one slice of the rows into a folder for each bucket, and list the buckets that got any."""
        (files, start, stop), target = self.slices[number], self.folder / f"dealt-{number}"
        within = "" if stop is None else f"WHERE file_row_number >= {start} AND file_row_number < {stop}"
        place = f"({number * _MAX_SLICE_FILES} + file_index::BIGINT) * {SLICE_ROWS} + file_row_number - {start}"
        rows = (
            f"SELECT {', '.join(self.columns.values())}, {place} AS __place, "
            f"hash({self._name}) % {self.count} AS __bucket FROM {_scan(self.source, files)} {within}"
        )
        with _frugal_database() as (connection, _), scratch(self.folder) as unfinished:
            connection.execute(f"COPY ({rows}) TO {literal(unfinished / 'rows')} ({_PASSING}, PARTITION_BY __bucket)")
            try:
                (unfinished / "rows").rename(target)
            except OSError:
                if not target.is_dir():  # or else a worker did this slice, and died before it could say so
                    raise
        return [int(path.name.removeprefix("__bucket=")) for path in target.iterdir()]

    def _rows(self, bucket: int) -> str:
        folders = (self.folder / f"dealt-{number}" / f"__bucket={bucket}" for number in range(len(self.slices)))
        dealt = file_list(file for folder in folders for file in folder.glob("*.parquet"))
        return f"read_parquet({dealt}, hive_partitioning = false, union_by_name = true)"

    def count_series(self, bucket: int) -> int:
        with _frugal_database() as (connection, _):
            keys = f"SELECT DISTINCT {self.key} FROM {self._rows(bucket)}"
            return int(connection.sql(f"SELECT count(DISTINCT {self._name}) FROM ({keys})").fetchall()[0][0])

    @contextmanager
    def collected(self, bucket: int) -> Iterator[Path]:
        """A temporary Parquet file with a bucket's rows, in the order in which the source has them."""
        with _frugal_database() as (connection, folder):
            rows = f"{self._rows(bucket)} ORDER BY __place"
            copy_to_parquet(connection, self.columns, rows, folder / "bucket.parquet", _PASSING)
            yield folder / "bucket.parquet"


def _scan(source: Path, files: Any) -> str:
    """Folders named key=value add a column, whose values stay text."""
    hive = any("=" in part for part in Path(files[0]).parent.relative_to(source).parts) if source.is_dir() else False
    options = f"hive_partitioning = {hive}, hive_types_autocast = false, union_by_name = true"
    return f"read_parquet({file_list(files)}, {options})"


def _is_folder(target: Path | None) -> bool:
    return target is not None and (target.is_dir() or not (target.suffix or target.exists()))


def part_format(target: Path | None, source: Path) -> str:
    """The extension of the parts that can make up the output. An output that would destroy anything is refused."""
    if target is not None:
        if not target.absolute().parent.is_dir():
            raise ValueError(f"cannot write {target}: its folder does not exist")
        if target.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(target.resolve()):
            raise ValueError(f"writing {target} would change the input; choose a name outside it")
        if target.is_dir() and (other := [p.name for p in target.iterdir() if not _PART.fullmatch(p.name)]):
            raise ValueError(
                f"-o {target}: that folder would be replaced, and it holds {other[0]}; choose another name"
            )
    suffix = ".parquet" if _is_folder(target) else table_format(target)
    if suffix in (".xlsx", ".json"):
        raise ValueError(f"-o {target}: so large a table cannot be {suffix}; write a folder, .parquet, .csv or .jsonl")
    return suffix


def publish(parts: Path, target: Path | None) -> None:
    """Put a folder of parts in the place of `target`, or join them there, or on standard output."""
    files = sorted(parts.glob("part-*"))
    for leftover in parts.glob(".unnoise-*"):  # of a worker that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    if target is None:
        _join_text(files, sys.stdout.buffer)
    elif _is_folder(target):
        target, old = target.resolve(), parts.with_name("old")
        if target.exists():
            target.rename(old)
        try:
            parts.rename(target)
        except BaseException:
            if old.exists() and not target.exists():
                old.rename(target)
            raise
    elif target.suffix.lower() == ".parquet" and files:
        with replacing(target) as temporary, _frugal_database() as (connection, _):
            rows = f"read_parquet({file_list(files)}, hive_partitioning = false, union_by_name = true)"
            copy_to_parquet(connection, parquet_columns(connection, rows, files[0]), rows, temporary, "FORMAT parquet")
    else:
        with replacing(target) as temporary, temporary.open("wb") as joined:
            _join_text(files, joined)


def _join_text(files: list[Path], joined: BinaryIO) -> None:
    for file in files:
        with file.open("rb") as part:
            if file != files[0] and "json" not in file.suffix:
                part.readline()
            shutil.copyfileobj(part, joined)
    joined.flush()
