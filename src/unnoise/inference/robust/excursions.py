"""Telling a brief, real excursion (a peak, or a shock that dies away) from a run of wild readings.

A real one rises and falls once, and tapers into the readings beside it. Wild readings leave their neighbours alone.
"""

import numpy as np

_FAR = np.r_[-10:-2, 2:10]  # the kept readings, counted from a run, that give the baseline and its scatter
LEANS = 2.5  # scatters by which a neighbour must lean towards the run
STEEPEST = 4.0  # the most that each reading of the run may add to its height, in heights of that neighbour
LONG = 4  # readings from which a run's own shape is evidence enough


def in_excursions(times: np.ndarray, column: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """For each wild reading of one sensor, whether it belongs to a real excursion."""
    kept, rows = np.flatnonzero((column == column) & ~wild), np.flatnonzero(wild)
    if len(kept) < len(_FAR) or not len(rows):
        return np.zeros(len(rows), bool)
    places, first, run, lengths = np.unique(kept.searchsorted(rows), True, True, True)
    far, near = (kept[np.clip(places[:, None] + offsets, 0, len(kept) - 1)] for offsets in (_FAR, [-1, 0]))
    centre, level = times[far].mean(axis=1, keepdims=True), column[far].mean(axis=1, keepdims=True)
    t, y = times[far] - centre, column[far] - level
    slope = np.vecdot(t, y)[:, None] / (np.vecdot(t, t)[:, None] + 1e-300)
    scatter = np.sqrt(np.square(y - slope * t).sum(axis=1) / (len(_FAR) - 2))

    heights = column[rows] - level[run, 0] - slope[run, 0] * (times[rows] - centre[run, 0])
    side = np.sign(heights[first])
    heights, shoulders = heights * side[run], (column[near] - level - slope * (times[near] - centre)) * side[:, None]
    peak, lowest = np.maximum.reduceat(heights, first), np.minimum.reduceat(heights, first)
    travel = np.add.reduceat(np.abs(np.diff(heights, prepend=0.0)) * (np.diff(run, prepend=-1) == 0), first)
    once = travel <= 2 * peak - heights[first] - heights[first + lengths - 1] + scatter * lengths
    shoulder = np.where(lengths == 1, shoulders.min(axis=1), shoulders.max(axis=1))
    shoulder = np.where((lengths >= LONG) & (lowest < 0.6 * peak), np.maximum(shoulder, LEANS * scatter), shoulder)
    stuck = (lengths > 1) & (np.maximum.reduceat(column[rows], first) == np.minimum.reduceat(column[rows], first))
    joined = (shoulder >= LEANS * scatter) & (peak <= STEEPEST * lengths * shoulder)
    return np.asarray(((lowest > 0) & once & joined & ~stuck & (places > 0) & (places < len(kept)))[run])
