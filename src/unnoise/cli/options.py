"""The options that the commands share. A parameter whose type is one of these dataclasses stands for all its fields."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from unnoise.io.choice import Request
    from unnoise.io.readings import Readings


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class Source:
    """The file, and how to read it."""

    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="CSV or other text, Parquet, JSON Lines, xlsx, GPX or audio; - for standard input."
        ),
    ]
    time: Annotated[
        list[str] | None,
        _option("COL", "Time column, by name or number; several for a split date; 'none' for row order.", "--time"),
    ] = None
    value: Annotated[list[str] | None, _option("COL", "Column of readings; repeat it for several.", "--value")] = None
    error: Annotated[list[str] | None, _option("COL", "Column of error bars (one standard deviation).", "--error")] = (
        None
    )
    by: Annotated[str | None, _option("COL", "Treat each value of this column as a series of its own.", "--by")] = None
    where: Annotated[
        list[str] | None, _option("COL=TEXT", "Read only the rows with this text in this column.", "--where")
    ] = None
    missing: Annotated[
        list[str] | None,
        _option("TEXT", "One more word or number that means missing; 'none' keeps codes like -999.", "--missing"),
    ] = None
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.", show_default=False)
    ] = None
    timezone: Annotated[
        str | None, _option("ZONE", "Zone of times written without one, such as Europe/Berlin.", "--timezone")
    ] = None
    decimal: Annotated[str | None, _option("MARK", "Decimal mark, where 1,234 could be either.", "--decimal")] = None
    sheet: Annotated[str | None, _option("NAME", "Sheet of a spreadsheet.", "--sheet")] = None
    encoding: Annotated[
        str | None, _option("NAME", "Encoding, if not UTF-8, UTF-16 or Windows-1252.", "--encoding")
    ] = None
    scheduler: Annotated[
        str | None, _option("ADDRESS", "Run a Parquet fleet on the Dask cluster at this address.", "--scheduler")
    ] = None

    def request(self, every_column: bool = False, position: bool = False) -> "Request":
        """With no --value, `every_column` takes all numeric columns, and `position` latitude and longitude."""
        from unnoise.io.choice import Request

        given = {k: value for k, value in vars(self).items() if value is not None and k not in ("file", "scheduler")}
        return Request(**given, every_column=every_column, position=position)

    def read(self, every_column: bool = False, position: bool = False) -> "Readings":
        from unnoise.io.readings import read_readings

        return read_readings(self.file, self.request(every_column, position))


@dataclass(frozen=True)
class Outputs:
    """Where the results go."""

    output: Annotated[
        Path | None,
        _option("OUT", "Write here, in the format of the extension, not to standard output.", "-o", "--output"),
    ] = None
    plot: Annotated[Path | None, _option("OUT.png", "Save a plot (png, svg or pdf).", "--plot")] = None
    report: Annotated[
        Path | None, _option("OUT.html", "Save a self-contained page with plots and summary.", "--report")
    ] = None
    json: Annotated[
        bool, typer.Option("--json", help="Print the summary as JSON on standard output; the table goes only to -o.")
    ] = False


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with the fields of each dataclass parameter as parameters of their own."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(call)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    return call
