"""The report: one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from unnoise import __version__
from unnoise.io.atomic import replacing
from unnoise.report.canvas import as_png

MAX_ROWS = 12


def _cells(values: Any) -> list[str]:
    values = np.asarray(values[:MAX_ROWS])
    if values.dtype.kind == "M":
        return [text.replace("T", " ") for text in np.datetime_as_string(values, "auto")]
    if values.dtype.kind == "f":
        return ["" if value != value else f"{value:.8g}" for value in values]
    return [str(value) for value in values]


def write_report(
    path: Path,
    command: str,
    file: str,
    notes: Sequence[str],
    summary: Sequence[str],
    figures: Sequence[Any],
    table: Mapping[str, Any] | None,
) -> None:
    """`notes` tell how the file was read and `summary` what was found, a line each; indented lines are details."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader("unnoise.report"), autoescape=True, trim_blocks=True)
    columns = table or {}
    page = pages.get_template("report.html").render(
        command=command,
        file=file,
        version=__version__,
        notes=notes,
        summary=[((len(line) - len(line.lstrip())) // 2, line.strip()) for line in summary],
        pictures=[base64.b64encode(as_png(figure)).decode() for figure in figures],
        header=list(columns),
        rows=list(zip(*map(_cells, columns.values()), strict=True)),
        total=max(map(len, columns.values()), default=0),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
