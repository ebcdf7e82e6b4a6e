"""The DuckDB connection that parses and writes tables, and the quoting that keeps users' text out of its SQL."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unnoise.io.atomic import scratch


def literal(text: object) -> str:
    return "'" + str(text).replace("\0", "").replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace("\0", "").replace('"', '""') + '"'


def file_list(files: Iterable[object]) -> str:
    return f"[{', '.join(literal(glob.escape(str(file))) for file in files)}]"


def parquet_columns(connection: Any, scan: str, file: object) -> dict[str, str]:
    """SQL for each column of a scan, by its name in one of the files scanned. Beside t, DuckDB calls T "T_1"."""
    stored = {name for (name,) in connection.sql(f"SELECT name FROM parquet_schema({file_list([file])})").fetchall()}
    columns: dict[str, str] = {}
    for name in connection.sql(f"FROM {scan}").columns:
        own = name.rpartition("_")[0]
        columns[own if name not in stored and own in stored and own not in columns else name] = identifier(name)
    return columns


@contextmanager
def database() -> Iterator[tuple[Any, Path]]:
    """A connection that never fetches extensions, and a scratch folder. DuckDB's errors become Python's."""
    import duckdb

    with scratch() as folder:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": str(folder / "spill")}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield connection, folder
            except duckdb.Error as error:
                for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    if os.strerror(code) in str(error):
                        raise OSError(code, os.strerror(code)) from None
                kind = OSError if isinstance(error, duckdb.IOException) else ValueError
                message = str(error).partition("\n")[0].partition("Error: ")[2]
                raise kind(re.sub(r"""["'][^"']*\.unnoise-[^"']*["']""", "", message).replace(" ,", ",")) from None
