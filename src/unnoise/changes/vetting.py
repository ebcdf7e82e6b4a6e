"""Setting aside what the model calls a change but a reader would not: brief excursions, and mere wandering."""

import numpy as np

from unnoise._kernels.segments import LEVEL_BIT
from unnoise.changes.lines import Whitener, neighbour_correlation
from unnoise.changes.locating import Found, segment_of
from unnoise.changes.model import SHORTEST, Assumptions, Track

_FEW_LOOKS, _ENOUGH_LOOKS = 4.0, 12.0  # independent readings in a segment
_LASTING = 10  # rows on each side of a clean step
_REACH = 300  # candidates that one segment may span, unless it follows the best so far
_VISIBLE = 0.25  # the least share of a wandering series' variance that counts as noise


def _sides(y: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """For each column: the level just after `last` less that just before `first`, and the usual step around them."""
    shift, usual = np.zeros((2, y.shape[1]))
    for k in range(y.shape[1]):
        before, after = (
            part[part == part] for part in (y[max(first - _LASTING, 0) : first, k], y[last : last + _LASTING, k])
        )
        if len(before) and len(after):
            steps = np.concatenate([np.diff(before), np.diff(after), [0.0]])
            drift = np.median(steps)
            span = last - first + (min(len(before), SHORTEST) + min(len(after), SHORTEST)) / 2
            shift[k] = np.median(after[:SHORTEST]) - np.median(before[-SHORTEST:]) - drift * span
            usual[k] = np.abs(steps - drift).mean()
    return shift, usual


def without_excursions(found: Found, y: np.ndarray) -> Found:
    """Of changes a few rows apart, keep the largest if the readings end up elsewhere, and none if they come back.

    A few odd rows at either end are no change either.
    """
    keep, found = np.ones(len(found.location), bool), Found(*map(np.copy, found))
    edges = np.flatnonzero(np.diff(found.location, prepend=-len(y), append=2 * len(y)) > SHORTEST)
    for start, stop in zip(edges[:-1][np.diff(edges) > 1], edges[1:][np.diff(edges) > 1], strict=True):
        rows, keep[start:stop] = found.location[start:stop], False
        shift, usual = _sides(y, rows[0], rows[-1])
        jumps = np.nan_to_num(np.abs(y[rows] - y[rows - 1]))
        if np.any(np.abs(shift) > np.maximum(2.5 * usual, 0.2 * jumps.max(axis=0))):
            kept = start + (jumps / (usual + 1e-9)).sum(axis=1).argmax()
            keep[kept], found.lower[kept], found.upper[kept] = True, found.lower[start], found.upper[stop - 1]
    return found.take(keep & (found.location > min(SHORTEST, len(y) // 4)) & (found.location <= len(y) - SHORTEST))


def wandering(assumed: Assumptions) -> float:
    """From 0 to 1: how far segments are too short, beside the memory of their noise, to tell change from drift."""
    memory = max(0.0, *(neighbour_correlation(settings) for settings in assumed.columns))
    plain_steps = assumed.kinds[LEVEL_BIT] / assumed.kinds[1:].sum()  # drift is seldom mistaken for these
    looks = (1 - memory) / (1 + memory) / (assumed.rate * (1 - 0.75 * plain_steps) + 1e-300)
    return float(np.clip((_ENOUGH_LOOKS - looks) / (_ENOUGH_LOOKS - _FEW_LOOKS), 0, 1))


def _misfit(sums: np.ndarray) -> np.ndarray:
    """The squared residuals about a line in each column, from sums of (1, t, tt, y, ty, yy)."""
    n, t, tt, y, ty, yy = sums
    n = np.maximum(n, 1)
    spread = tt - t * t / n
    return np.asarray(yy - y * y / n - (ty - t * y / n) ** 2 / np.where(spread > 0.1, spread, np.inf))


def _best_subset(y: np.ndarray, time: np.ndarray, candidates: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Which candidates best cut y into lines in white noise of this variance, at a price of log(rows) each."""
    (rows, m), seen, t = y.shape, (y == y) * 1.0, (time - time.mean())[:, None]
    y, firsts = np.nan_to_num(y), np.append(0, candidates)
    parts = np.array([np.add.reduceat(v, firsts) for v in (seen, seen * t, seen * t * t, y, y * t, y * y)])
    sums, price = np.concatenate([np.zeros((6, 1, m)), parts.cumsum(axis=1)], axis=1), (2 * m + 1) / 3 * np.log(rows)
    best, origin = np.zeros(len(firsts) + 1), np.zeros(len(firsts) + 1, np.int64)
    for stop in range(1, len(best)):
        starts = np.append(origin[stop - 1], np.arange(max(stop - _REACH, 0), stop))
        costs = best[starts] + _misfit(sums[:, stop, None] - sums[:, starts]) @ (1 / variance)
        best[stop], origin[stop] = costs.min() + price, starts[costs.argmin()]
    keep, edge = np.zeros(len(candidates), bool), origin[-1]
    while edge:
        keep[edge - 1], edge = True, origin[edge]
    return keep


def _long_run_variance(y: np.ndarray, time: np.ndarray, segment: np.ndarray) -> float:
    """That of white noise whose averages vary as much as those of the residuals about the segments' lines."""
    seen = y == y
    rest = Whitener(time[seen], segment[seen], 0.0).without_lines(y[seen])[0]
    memory = rest[1:] @ rest[:-1] / (rest @ rest + 1e-300)
    return float(rest.var() * (1 + memory) / (1 - memory))


def _moving_average(y: np.ndarray, width: int) -> np.ndarray:
    seen, places = y == y, np.arange(len(y)) - width // 2
    sums = np.pad(np.array([np.nan_to_num(y), seen]).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    total, count = sums[:, np.minimum(places + width, len(y))] - sums[:, np.maximum(places, 0)]
    return np.where(seen, total / np.maximum(count, 1), np.nan)


def salient(found: Found, track: Track, assumed: Assumptions, overall: np.ndarray, period: float) -> Found:
    """Of the changes in a wandering series, those that shape it as a whole, and the clean steps.

    The noise is now everything that a few lines leave over, and at least a share of the `overall` variance.
    Averaging over the `period` removes what is left of a season.
    """
    y, share = _moving_average(track.y, round(period)) if period else track.y, wandering(assumed) ** 2
    variance = share * _VISIBLE * overall
    for _ in range(6):
        keep = _best_subset(y, track.time, found.location, variance)
        segment = segment_of(found.take(keep), len(y))
        left = share * np.array([_long_run_variance(column, track.time, segment) for column in y.T])
        if not keep.any() or np.all(left < 1.05 * variance):
            break
        variance = np.maximum(variance, left)
    lengths = np.minimum(np.diff(found.location, prepend=0, append=len(y)), 1 / assumed.rate)
    for k in np.flatnonzero(~keep & (np.minimum(lengths[:-1], lengths[1:]) >= _LASTING)):
        shift, usual = _sides(track.y, found.location[k], found.location[k])
        keep[k] = np.any(np.abs(shift) > np.maximum(5 * usual, 0.2 * np.sqrt(overall)))
    return found.take(keep)
