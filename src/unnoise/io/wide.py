"""Tables whose time runs across the columns, turned so that it runs down the rows."""

from collections.abc import Sequence
from pathlib import Path

from unnoise.io.choice import conditions
from unnoise.io.columns import find_column, name_matches
from unnoise.io.dates import MONTH_NUMBERS
from unnoise.io.delimited import as_text, text_table
from unnoise.io.layout import period_columns
from unnoise.io.table import Table


def _rows(table: Table, where: Sequence[str]) -> list[tuple[str, ...]]:
    table.load(range(len(table.names)), conditions(table, where))
    return list(zip(*(cells.tolist() for cells in table.fetch(*map(table.text, range(len(table.names))))), strict=True))


def turned(table: Table, folder: Path, values: Sequence[str], by: str | None, where: Sequence[str]) -> Table | None:
    """The table with time down the rows, or None if it is that way already.

    With years across the columns, `values` name rows by any of their labels; with `by`, every row is a group.
    """
    if not table.named or any(name_matches(table.names, value, table.aliases) for value in values):
        return None
    months = {k: MONTH_NUMBERS[name.lower()] for k, name in enumerate(table.names) if name.lower() in MONTH_NUMBERS}
    periods = period_columns(table.names)
    rows: list[list[str]]
    if len(months) == 12 and min(months) > 0 and not values:
        year = next(iter(name_matches(table.names, "year")), 0)
        rows = [["time", "value"]]
        rows += [[f"{row[year]}-{month:02}", row[k]] for row in _rows(table, where) for k, month in months.items()]
        note = "The twelve month columns were read as one series; --value picks a single column."
    elif periods:
        rows = _periods_down(table, periods, values, by, _rows(table, where))
        note = "Time runs across the columns, so the table was turned."
    else:
        return None
    result = text_table(table.connection, folder, as_text(rows), "\t")
    result.first_line, result.line_word, result.notes = 1, "entry", [*table.notes, note]
    return result


def _periods_down(
    table: Table, periods: list[int], values: Sequence[str], by: str | None, rows: list[tuple[str, ...]]
) -> list[list[str]]:
    times = [table.names[k].partition(" [")[0] for k in periods]
    time_name = "year" if times[0].isdigit() else "date"
    if by is not None:
        label = find_column(table.names, by, "--by", table.aliases)
        long = [[time, row[label], row[k]] for row in rows for time, k in zip(times, periods, strict=True)]
        return [[time_name, by, next(iter(values), "value")], *long]
    labels = [[row[k] for row in rows] for k in range(periods[0])] or [[""] * len(rows)]
    if not values and len(rows) > 1:
        raise ValueError(
            f"time runs across the columns, and each of the {len(rows)} rows is a series; name one with --value "
            f"(such as {labels[0][0]!r}), or take them all with --by {table.names[0]!r}"
        )
    chosen = {value: rows[find_column(labels[0], value, "--value", labels[1:], "row")] for value in values}
    chosen = chosen or {labels[0][0] or "value": rows[0]}
    return [
        [time_name, *chosen],
        *([time, *(row[k] for row in chosen.values())] for time, k in zip(times, periods, strict=True)),
    ]
