"""Setting aside what the model calls a change but a reader would not: brief excursions, and mere wandering."""

import numpy as np

from unnoise.changes.lines import neighbour_correlation
from unnoise.changes.locating import Found
from unnoise.changes.model import SHORTEST, Assumptions, Track

_FEW_LOOKS, _ENOUGH_LOOKS = 4.0, 12.0  # independent readings in a segment
_LASTING = 10  # rows on each side of a clean step
_REACH = 300  # candidates that one segment may span, unless it follows the best so far
PENALTY=1.0


def _sides(y: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """For each column: the level just after `last` less that just before `first`, and the usual step around them."""
    shift, usual = np.zeros((2, y.shape[1]))
    for k in range(y.shape[1]):
        before, after = (part[part == part] for part in (y[max(first - _LASTING, 0) : first, k], y[last : last + _LASTING, k]))
        if len(before) and len(after):
            steps = np.concatenate([np.diff(before), np.diff(after), [0.0]])
            drift = np.median(steps)
            span = last - first + (min(len(before), SHORTEST) + min(len(after), SHORTEST)) / 2
            shift[k] = np.median(after[:SHORTEST]) - np.median(before[-SHORTEST:]) - drift * span
            usual[k] = np.abs(steps - drift).mean()
    return shift, usual


def without_excursions(found: Found, y: np.ndarray) -> Found:
    """Of changes a few rows apart, keep the largest if the readings end up elsewhere, and none if they come back."""
    keep, found = np.ones(len(found.location), bool), Found(*map(np.copy, found))
    edges = np.flatnonzero(np.diff(found.location, prepend=-len(y), append=2 * len(y)) > SHORTEST)
    for start, stop in zip(edges[:-1][np.diff(edges) > 1], edges[1:][np.diff(edges) > 1], strict=True):
        rows, keep[start:stop] = found.location[start:stop], False
        shift, usual = _sides(y, rows[0], rows[-1])
        jumps = np.nan_to_num(np.abs(y[rows] - y[rows - 1]))
        if np.any(np.abs(shift) > np.maximum(2.5 * usual, 0.2 * jumps.max(axis=0))):
            kept = start + (jumps / (usual + 1e-9)).sum(axis=1).argmax()
            keep[kept], found.lower[kept], found.upper[kept] = True, found.lower[start], found.upper[stop - 1]
    return found.take(keep)


def wandering(assumed: Assumptions) -> float:
    """From 0 to 1: how far segments are too short, beside the memory of their noise, to tell change from drift."""
    memory = max(0.0, *(neighbour_correlation(settings) for settings in assumed.columns))
    looks = (1 - memory) / (1 + memory) / assumed.rate
    return float(np.clip((_ENOUGH_LOOKS - looks) / (_ENOUGH_LOOKS - _FEW_LOOKS), 0, 1))


def _misfit(sums: np.ndarray) -> np.ndarray:
    """The squared residuals about a line, added over the columns, from sums of (1, t, tt, y, ty, yy)."""
    n, t, tt, y, ty, yy = sums
    n = np.maximum(n, 1)
    spread = tt - t * t / n
    return np.asarray((yy - y * y / n - (ty - t * y / n) ** 2 / np.where(spread > 0.1, spread, np.inf)).sum(axis=-1))


def salient(found: Found, track: Track, variance: np.ndarray, rate: float) -> Found:
    """The changes that still matter when all of `variance` is taken for noise, and the clean steps.

    The first are the best choice among those found by Schwarz's criterion, for lines in white noise of that variance.
    """
    rows, m = track.y.shape
    y, seen, t = np.nan_to_num(track.y / np.sqrt(variance)), track.y == track.y, (track.time - track.time.mean())[:, None]
    edges = np.concatenate([[0], found.location, [rows]])
    parts = np.array([np.add.reduceat(v, edges[:-1]) for v in (seen * 1.0, seen * t, seen * t * t, y, y * t, y * y)])
    sums = np.concatenate([np.zeros((6, 1, m)), parts.cumsum(axis=1)], axis=1)
    penalty = PENALTY*(2 * m + 1) / 3 * np.log(rows)
    best, origin = np.zeros(len(edges)), np.zeros(len(edges), np.int64)
    for stop in range(1, len(edges)):
        starts = np.append(origin[stop - 1], np.arange(max(stop - _REACH, 0), stop))
        costs = best[starts] + _misfit(sums[:, stop, None] - sums[:, starts])
        best[stop], origin[stop] = costs.min() + penalty, starts[costs.argmin()]
    keep, edge = np.zeros(len(found.location), bool), origin[-1]
    while edge:
        keep[edge - 1], edge = True, origin[edge]
    lengths = np.minimum(np.diff(edges), 1 / rate)  # among constant changes no step is clean
    for k in np.flatnonzero(~keep & (np.minimum(lengths[:-1], lengths[1:]) >= _LASTING)):
        shift, usual = _sides(track.y, found.location[k], found.location[k])
        keep[k] = np.any(np.abs(shift) > np.maximum(5 * usual, 0.2 * np.sqrt(variance)))
    return found.take(keep)
