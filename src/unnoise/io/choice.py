"""What the user asks to be read, and which columns of a table that comes to."""

import codecs
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unnoise.io.columns import bare, find_column, listing, name_matches, position_columns
from unnoise.io.numbers import is_number, parse_number
from unnoise.io.sample import Sample
from unnoise.io.timecolumns import Roles, find_time

_BOOKKEEPING = re.compile(r"|#|id|index|row|n[or]\.?|record|unnamed: \d+|decimal date|index level \d+|null dask index")


@dataclass(frozen=True)
class Request:
    """Which columns to read and how; what is left out is found from the file."""

    time: Sequence[str] = ()
    value: Sequence[str] = ()
    error: Sequence[str] = ()
    by: str | None = None
    where: Sequence[str] = ()
    missing: Sequence[str] = ()
    day_first: bool | None = None
    timezone: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    every_column: bool = False  # without `value`, take all numeric columns
    position: bool = False  # without `value`, take latitude and longitude if the file has them

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is {self.decimal!r}; give a point or a comma")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is not known; give one like cp1250 or shift_jis") from None

    @cached_property
    def zone(self) -> zoneinfo.ZoneInfo | None:
        try:
            return None if self.timezone is None else zoneinfo.ZoneInfo(self.timezone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            problem = f"--timezone {self.timezone!r} is not a known zone; give one like Europe/Berlin or UTC"
            raise ValueError(problem) from None

    @property
    def missing_codes(self) -> list[float]:
        """The numbers among the words for missing."""
        return [parse_number(word.replace(",", ".")) for word in self.missing if is_number(word)]


class NoNumbers(ValueError):
    """No column of the sample holds readings, though later rows may."""


class Choice(NamedTuple):
    """Columns by their indices."""

    values: dict[int, str]  # each with the name to write
    errors: list[int]  # none, one, or one for each value
    by: list[int]  # none or one
    where: list[tuple[int, str]]
    time: Roles


def _unlisted(table: Sample, wanted: Sequence[str]) -> list[str]:
    """Names given as a,b are two names, unless a column is so called."""
    return [
        part
        for name in wanted
        for part in ([name] if name_matches(table.names, name, table.aliases) else name.split(","))
    ]


def named_columns(table: Sample, wanted: Sequence[str], option: str) -> dict[int, str]:
    """The columns, each with the name to write: the user's spelling of it, or the file's if the user gave a number."""
    found = {find_column(table.names, name, option, table.aliases): name.strip() for name in _unlisted(table, wanted)}
    return {k: table.names[k] if name == str(k + 1) else name for k, name in found.items()}


def _default_values(table: Sample, taken: set[int], request: Request) -> list[int]:
    numeric = [k for k, kind in enumerate(table.kinds) if kind == "number" and k not in taken]
    unnamed_index = table.named and table.names[0] == "column1"
    found = [
        k for k in numeric if not _BOOKKEEPING.fullmatch(bare(table.names[k])) and (k or not unnamed_index)
    ] or numeric
    if request.position and (pair := position_columns(table.names)):
        return list(pair)
    if not request.every_column:
        found = [k for k in found if len(set(table.sample[k])) > 1] or found
    if not found:
        raise NoNumbers(f"no column of numbers was found among {listing(table.names)}; name one with --value")
    if len(found) > 1 and not request.every_column:
        raise ValueError(
            f"more than one column holds numbers: {listing([table.names[k] for k in found])}; choose with --value"
        )
    return found


def conditions(table: Sample, where: Sequence[str]) -> list[tuple[int, str]]:
    """Each COLUMN=TEXT as the column's index and the text."""
    if wrong := [condition for condition in where if "=" not in condition]:
        raise ValueError(f"--where {wrong[0]!r} is no condition; write it like --where band=g")
    pairs = [condition.partition("=") for condition in where]
    return [(find_column(table.names, name, "--where", table.aliases), text.strip()) for name, _, text in pairs]


def choose(table: Sample, request: Request) -> Choice:
    """The columns that the user names, and for the rest the only ones that fit."""
    values, where = named_columns(table, request.value, "--value"), conditions(table, request.where)
    errors = [find_column(table.names, name, "--error", table.aliases) for name in _unlisted(table, request.error)]
    by = [] if request.by is None else [find_column(table.names, request.by, "--by", table.aliases)]
    taken = {*values, *errors, *by, *(k for k, _ in where)}
    time = find_time(table, _unlisted(table, request.time), taken)
    if both := [k for k in values if k in (*time.values(), *by)]:
        raise ValueError(f"column {table.names[both[0]]!r} cannot be the --value and also the --time or --by")
    for k in () if values else _default_values(table, taken | set(time.values()), request):
        values[k] = table.names[k] if table.names[k] not in values.values() else f"{table.names[k]}_{k + 1}"
    if len(errors) not in (0, 1, len(values)):
        raise ValueError(f"--error names {len(errors)} columns for {len(values)} values; give one, or one for each")
    return Choice(values, errors, by, where, time)
