"""The times of a stream's rows, one after another."""

import datetime
import math
from typing import Any

import numpy as np

from unnoise.io.choice import Request
from unnoise.io.dates import microseconds, read_time
from unnoise.io.fields import TICKS, Columns
from unnoise.io.times import SPREADSHEET_1970, unpacked

_DAY = 86400.0


class Clock:
    """Reads times in the light of each group's earlier ones. A date is an int (microseconds), a number a float."""

    def __init__(self, request: Request) -> None:
        self._zone, self._day_first = request.zone, request.day_first
        self._kind: type | None = None
        self._newest: dict[str, float] = {}
        self._gaps: dict[str, float] = {}  # that led to the newest times
        self._known: dict[str, float] = {}

    def as_array(self, times: list[float | None]) -> np.ndarray:
        return np.array(times, "M8[us]" if self._kind is int else float)

    def skip_known_times(self) -> None:
        """The input is another than before, and may overlap it: skip each group's rows until they are new."""
        self._known = dict(self._newest)

    def read(self, columns: Columns, text: str, group: str) -> float | None:
        """The time of a group's next row, or None if that is to be skipped."""
        newest, day_first = self._newest.get(group), columns.day_first if self._day_first is None else self._day_first
        told = columns.number(text) if columns.numeric else read_time(text, day_first)
        if isinstance(told, datetime.datetime):
            time: float = microseconds(told) if self._zone is None or told.tzinfo else self._in_zone(told, group)
        elif (time := told) != time:
            raise ValueError("it has no time")
        elif columns.tick:
            time = _date_of(time, columns.tick)
        elif columns.packed or ":" in text:
            time = unpacked(time / columns.packed) if columns.packed else time
            if newest is not None and time <= _DAY and newest - time > _DAY / 2:  # count the midnights
                time += _DAY * math.ceil((newest - time) / _DAY - 0.5)
        if type(time) is not self._kind:
            if self._kind is not None:
                raise ValueError(f"its time {text[:60]!r} is not of the same kind as the earlier ones")
            self._kind = type(time)
        if group in self._known:
            if time <= self._known[group]:
                return None
            del self._known[group]
        if newest is None or time > newest:
            self._newest[group], self._gaps[group] = time, 0 if newest is None else time - newest
        return time

    def _in_zone(self, local: datetime.datetime, group: str) -> int:
        """In the hour that comes twice, a time that would not advance is of the second run if that keeps the pace."""
        first, second = (microseconds(local.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
        if second < first:
            raise ValueError(f"clocks in {self._zone} skipped {local}; is --timezone right?")
        if first == second or first > (newest := self._newest.get(group, -math.inf)):
            return first
        due = newest + self._gaps.get(group, 0)
        return second if abs(second - due) < abs(first - due) else first

    def content(self) -> dict[str, Any]:
        newest = {
            group: str(np.datetime64(time, "us")) if isinstance(time, int) else time
            for group, time in self._newest.items()
        }
        return {"newest": newest, "gaps": self._gaps}

    def restore(self, content: dict[str, Any]) -> None:
        for group, time in content["newest"].items():
            self._kind = int if isinstance(time, str) else float
            self._newest[group] = int(np.datetime64(time, "us").astype(np.int64)) if self._kind is int else float(time)
        self._gaps = {group: float(gap) for group, gap in content.get("gaps", {}).items()}


def _date_of(count: float, tick: str) -> int:
    time = (count - SPREADSHEET_1970 * (tick == "day")) * TICKS[tick]
    if not abs(time) < 1e18:
        raise ValueError(f"{count:g} is not a date")
    return round(round(time, -4) if tick == "day" else time)
