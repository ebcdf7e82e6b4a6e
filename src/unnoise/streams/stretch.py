"""Some rows of one column of a stream."""

import math
from typing import Any, NamedTuple

import numpy as np

from unnoise.streams.encoding import decode, encode
from unnoise.streams.rows import pack_stamp, unpack_stamp


class Stretch(NamedTuple):
    """Vectors of the same length; all but `y` may be None."""

    y: np.ndarray
    times: Any = None
    error_sd: Any = None
    estimates: Any = None

    @classmethod
    def empty(cls) -> "Stretch":
        return cls(np.empty(0))

    def cut(self, rows: Any) -> "Stretch":
        return Stretch._make([None if values is None else values[rows] for values in self])

    def then(self, later: "Stretch") -> "Stretch":
        pairs = zip(self, later, strict=True)
        return Stretch._make([b if b is None else np.append(a, b) for a, b in pairs]) if len(self.y) else later

    def in_order(self) -> "Stretch":
        return self if self.times is None else self.cut(np.argsort(self.times, kind="stable"))

    def row(self, t: int) -> tuple[float, Any, Any]:
        """The arguments of `OnlineFilter.update`."""
        y, times, bars, _ = self
        return y.item(t), None if times is None else times[t], None if bars is None else bars.item(t)

    def content(self) -> list[list[Any]]:
        rows = zip(map(self.row, range(len(self.y))), self.estimates if len(self.y) else (), strict=True)
        return [[encode(y), pack_stamp(time), encode(bar), encode(estimate)] for (y, time, bar), estimate in rows]

    @classmethod
    def from_content(cls, rows: list[list[Any]]) -> "Stretch":
        """A row's estimate may be left out."""
        if not rows:
            return cls.empty()
        y, times, bars, estimates = zip(*([*decode(row, {}), math.nan][:4] for row in rows), strict=True)
        stamps = None if times[0] is None else np.array(list(map(unpack_stamp, times)))
        if stamps is not None and stamps.dtype.kind not in "fM":
            raise ValueError("its times are not of one kind")
        y, error_sd, estimates = (
            np.array(list(map(float, part))) for part in (y, () if bars[0] is None else bars, estimates)
        )
        return cls(y, stamps, error_sd if len(error_sd) else None, estimates)
