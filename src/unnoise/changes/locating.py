"""From the probability of a change at each row to a list of changes.

A change is reported where a stretch of rows is more likely than not to hold one. Narrow stretches are claimed first,
and each then spreads over the neighbouring rows until it holds a whole change or meets only background.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise.changes.model import SHORTEST

_WIDEST = 0.3  # of the mean length of a segment: a wider stretch holds half a change by chance
_BACKGROUND = 0.1  # of the prior rate


class Found(NamedTuple):
    """One entry for each change. Its stretch runs from `first` to `last`, and 95% of it from `lower` to `upper`."""

    location: np.ndarray
    confidence: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def take(self, which: np.ndarray) -> "Found":
        return Found(*(part[which] for part in self))


def segment_of(found: Found, rows: int) -> np.ndarray:
    return np.repeat(np.arange(len(found.location) + 1), np.diff(found.location, prepend=0, append=rows))


def _spread(left: np.ndarray, first: int, stop: int, background: float, reach: int) -> tuple[int, int]:
    """Widen a stretch of `left`, the probability not yet claimed, towards whichever side offers more."""
    mass, lowest, highest = left[first:stop].sum(), max(first - reach, 0), stop + reach
    while mass < 0.995:
        width = max((stop - first) // 3, 1)
        sides = left[max(first - width, lowest) : first], left[stop : min(stop + width, highest)]
        offers = [
            more if side.size and side.min() >= 0 and mass + (more := side.sum()) < 1.1 else 0.0 for side in sides
        ]
        if max(offers) <= background * width:
            break
        mass += max(offers)
        first, stop = (first - len(sides[0]), stop) if offers[0] > offers[1] else (first, stop + len(sides[1]))
    return first, stop


def locate(probability: np.ndarray, rate: float, chance_of_any: Callable[[int, int], float]) -> Found:
    left, found, width = probability.copy(), [], 1
    widest = max(min(_WIDEST / rate, len(left) / 4), SHORTEST)
    while width <= widest:
        sums = np.cumsum(np.append(0.0, left))
        sums = sums[width:] - sums[:-width]
        starts = np.flatnonzero(sums > 0.5)
        for start in starts[np.argsort(-sums[starts].round(9), kind="stable")].tolist():
            if left[start] >= 0 and left[start + width - 1] >= 0:
                first, stop = _spread(left, start, start + width, _BACKGROUND * rate, int(widest))
                own = left[first:stop].cumsum()
                lower, middle, upper = first + own.searchsorted(own[-1] * np.array([0.025, 0.5, 0.975]))
                if (chance := chance_of_any(first, stop - 1)) > 0.5:
                    found.append((middle, chance, lower, upper, first, stop - 1))
                left[first:stop] = -2.0
        width = max(width + 1, int(1.7 * width))
    columns = np.array(sorted(found)).reshape(-1, 6).T
    return Found(*(part if k == 1 else part.astype(np.int64) for k, part in enumerate(columns)))
