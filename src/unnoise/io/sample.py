"""The names and first cells of a table's columns, which is all that they are chosen by."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from unnoise.io.layout import Layout, cell_kind
from unnoise.io.numbers import decimal_marks, is_number

SAMPLE = 400  # rows


@dataclass(eq=False)
class Sample:
    names: list[str]
    sample: list[list[str]]  # the first cells of each column
    units: list[str]
    aliases: list[list[str]] = field(default_factory=list)  # rows of other names for the columns
    named: bool = True
    separator: str = ","

    @classmethod
    def under(cls, layout: Layout, rows: Sequence[Sequence[str]], **more: Any) -> Self:
        """These rows, under the header of a text."""
        cells = [[row[k] if k < len(row) else "" for row in rows] for k in range(layout.width)]
        headers = layout.headers
        return cls(layout.names, cells, layout.units, headers[1:], bool(headers), layout.separator, **more)

    @cached_property
    def kinds(self) -> list[str]:
        """For each column, the commonest kind of cell in the sample, missing ones apart."""
        counts = [
            Counter(map(cell_kind, [cell for cell in cells if cell][:: len(cells) // 40 + 1])) for cells in self.sample
        ]
        for seen in counts:
            del seen["missing"]
        return [seen.most_common(1)[0][0] if seen else "missing" for seen in counts]

    def marked(self, column: int) -> list[str]:
        """The column's numbers that have a point or a comma."""
        return [cell for cell in self.sample[column] if ("," in cell or "." in cell) and is_number(cell)]

    def decimal_mark(self, column: int, marked: Sequence[str]) -> str:
        """The column's decimal mark, from its `marked` cells or else from the other columns."""
        if own := decimal_marks(marked):
            return "," if own == {","} else "."
        # Every mark has three digits after it. Beside whole numbers such as 963, it looks like one for thousands.
        mark = "," if "," in marked[0] else "."
        grouped = any(cell.lstrip("-").isdigit() for cell in self.sample[column])
        others = decimal_marks(cell for cells in self.sample[:100] for cell in cells[:60])
        if len(others) == 1 and (mark in others or grouped or mark == ","):
            return others.pop()
        if self.separator == "," and (mark == "." or grouped):
            return "."
        if mark == "." and "," not in others and not (grouped and len(marked) > 2):
            return "."
        raise ValueError(
            f"column {self.names[column]!r}: the mark in {marked[0]!r} may set off decimals or thousands; "
            "give --decimal . or --decimal ,"
        )
