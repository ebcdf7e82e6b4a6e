"""From the probability of a change at each row to a list of changes.

A change is reported where a stretch of rows is more likely than not to hold one. Narrow stretches are claimed first,
and each then spreads over the neighbouring rows until it holds a whole change or meets only background.
"""

from typing import NamedTuple

import numpy as np

from unnoise.changes.model import SHORTEST, Ends

_WIDEST = 0.3  # of the mean length of a segment: a wider stretch holds half a change by chance
_BACKGROUND = 0.1  # of the prior rate
_MARGIN = 6  # rows beyond its own width on each side of a stretch, within which its change is sought
_TAIL = 0.025


class Found(NamedTuple):
    """One entry for each change. Its stretch runs from `first` to `last`, and its interval from `lower` to `upper`."""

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


def locate(probability: np.ndarray, rate: float, ends: Ends) -> Found:
    """The intervals are left as wide as the stretches; see `with_intervals`."""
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
                if (chance := own[0] if len(own) == 1 else min(ends(first, stop - 1)[0].sum(), 1.0)) > 0.5:
                    found.append((first + own.searchsorted(0.5 * own[-1]), chance, first, stop - 1, first, stop - 1))
                left[first:stop] = -2.0
        width = max(width + 1, int(1.7 * width))
    columns = np.array(sorted(found)).reshape(-1, 6).T
    return Found(*(part if k == 1 else part.astype(np.int64) for k, part in enumerate(columns)))


def with_intervals(found: Found, probability: np.ndarray, ends: Ends) -> Found:
    """Give each change the rows that hold one with probability 95%, if there is any in its neighbourhood.

    They miss if the latest change there comes before them, or the earliest after them.
    """
    lower, upper, reach = found.location.copy(), found.location.copy(), found.last - found.first + _MARGIN
    borders = np.concatenate([[0], (found.last[:-1] + found.first[1:]) // 2, [len(probability) - 1]])
    firsts, lasts = np.maximum(found.first - reach, borders[:-1] + 1), np.minimum(found.last + reach, borders[1:])
    for i in np.flatnonzero((probability[found.location] < 1 - _TAIL) | (found.last > found.first)):
        earliest, latest = (part.cumsum() for part in ends(firsts[i], lasts[i]))
        rows = firsts[i] + np.array(
            [np.argmax(latest > _TAIL * latest[-1]), np.argmax(earliest >= (1 - _TAIL) * earliest[-1])]
        )
        lower[i], upper[i] = min(*rows, lower[i]), max(*rows, upper[i])
    return found._replace(lower=lower, upper=upper)
