"""Setting aside what the model calls a change but a reader would not: brief excursions, and mere wandering."""

import numpy as np

from unnoise._kernels.segments import LEVEL_BIT
from unnoise.changes.lines import Lines, neighbour_correlation, new_basis, without_lines
from unnoise.changes.locating import Found, segment_of
from unnoise.changes.model import SHORTEST, Assumptions, Track

_FEW_LOOKS, _ENOUGH_LOOKS = 4.0, 12.0  # independent readings in a segment
_LASTING = 10  # rows on each side of a clean step
_MAX_SPANNED = 300  # candidates that one segment may span, unless it follows the best so far
_PLAIN = 5.0  # standard errors, from which a change stands whatever the others are like
_OPENNESS = 1.0  # changes' worth of belief in the model's own spread of sizes
_ALIKE = 0.3  # the sd of the logarithm of sizes that count as the same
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
            keep[kept], found.first[kept], found.last[kept] = True, found.first[start], found.last[stop - 1]
    return found.take(keep & (found.location > min(SHORTEST, len(y) // 4)) & (found.location <= len(y) - SHORTEST))


def clarity_of(found: Found, lines: list[Lines], time: np.ndarray) -> np.ndarray:
    """Of each change, in standard errors: that of its clearest kind, in its clearest column."""
    return np.asarray(np.max([own.differences(time[found.location])[1] for own in lines], axis=(0, 1)))


def unlisted_share(clarity: np.ndarray, expected: float) -> float:
    """The share of the `expected` unlisted changes to believe in: they are many only if faint ones are listed too."""
    return float(min((0.15 + 3 * np.count_nonzero(clarity < _PLAIN)) / (1 + expected), 1.0))


def reweighed(found: Found, clarity: np.ndarray, length: int) -> np.ndarray:
    """The confidence in each change, given how many of the others are of about its size.

    The model takes sizes to be normal about 0, so amid large changes it expects many faint ones, and sees some in the
    noise. Here their distribution is learnt, as a Dirichlet process centred on that normal.
    """
    confidence = found.confidence.copy()
    if len(confidence) < 2:
        return confidence
    rows = np.diff(found.location, prepend=0, append=length)
    sizes = np.log((clarity + 0.1) * np.sqrt(1 / rows[:-1] + 1 / rows[1:]))
    sizes -= np.median(sizes) - np.log(0.75)  # in sd of the normal, of which the faintest go unlisted
    others = slice(None, None, len(sizes) // 500 + 1)
    for i in np.flatnonzero((clarity < _PLAIN) & (sizes < 0) & (confidence < 1)):
        weights = found.confidence[others] * (np.arange(len(sizes))[others] != i)
        alike = weights @ np.exp(-0.5 * ((sizes[others] - sizes[i]) / _ALIKE) ** 2)
        expected = 2 * _ALIKE * np.exp(sizes[i] - 0.5 * np.exp(2 * sizes[i]))
        some = confidence[i] * min((_OPENNESS + alike / expected) / (_OPENNESS + weights.sum()), 1.0)
        confidence[i] = some / (some + 1 - confidence[i])
    return confidence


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
        starts = np.append(origin[stop - 1], np.arange(max(stop - _MAX_SPANNED, 0), stop))
        costs = best[starts] + _misfit(sums[:, stop, None] - sums[:, starts]) @ (1 / variance)
        best[stop], origin[stop] = costs.min() + price, starts[costs.argmin()]
    keep, edge = np.zeros(len(candidates), bool), origin[-1]
    while edge:
        keep[edge - 1], edge = True, origin[edge]
    return keep


def _long_run_variance(y: np.ndarray, time: np.ndarray, segment: np.ndarray) -> float:
    """That of white noise whose averages vary as much as those of the residuals about the segments' lines."""
    seen = y == y
    rest = y[seen]
    without_lines(new_basis(time[seen], segment[seen], 0.0), rest[None])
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
