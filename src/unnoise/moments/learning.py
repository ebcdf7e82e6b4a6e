"""What is chosen by predictive likelihood: the window, fresh starts, and a scale on the error bars."""

import math
from dataclasses import replace

import numpy as np

from unnoise._kernels.moment_grid import UNSCORED
from unnoise.moments.grid import Column, lattice
from unnoise.results import Z95

SHORTEST = 2.0  # usual gaps in a learnt window
DRIFT_EVIDENCE = 3.0  # the log likelihood by which a finite window must beat an endless one
AS_GOOD = 2.0  # windows within this log likelihood of the best predict as well
RESTART_EVIDENCE = 3.0
STRETCH = 16  # readings over which the size of the error bars is judged
SCALE_RANGE = math.log(30.0)  # error bars are taken to be right within this factor


def window_ladder(shortest: float, span: float, ratio: float) -> list[float]:
    """Windows up to the span of the readings, each `ratio` times the one before."""
    windows = max(shortest, span * 2.0**-28) * ratio ** np.arange(29.0)
    return windows[windows <= span].tolist()


def best_window(column: Column, step: float) -> float:
    """The shortest window that predicts each reading from those before it about as well as any.

    `step` is the usual gap.
    """
    nodes, span = lattice(*column.node_range()), float(column.gaps[1:].sum())
    scores: dict[float, float] = {}

    def best_of(windows: list[float]) -> float:
        scores.update({window: column.score(nodes, window) for window in windows})
        return max(scores, key=scores.__getitem__)

    if not (ladder := window_ladder(SHORTEST * step, span, 4.0)):
        return math.inf
    shortest, best, endless = ladder[0], best_of(ladder), column.score(nodes, math.inf)
    if scores[best] > endless - DRIFT_EVIDENCE:
        for ratio in (2.0, math.sqrt(2.0)):
            best = best_of([window for window in (best / ratio, best * ratio) if window >= shortest])
    if scores[best] <= endless + DRIFT_EVIDENCE:
        return math.inf
    # Too long a window lags, which the intervals do not allow for; too short a one only widens them.
    tried, heights = np.array(sorted(scores.items())).T
    while (shorter := best * 2**-0.25) >= 0.99 * shortest:
        if np.interp(math.log(shorter), np.log(tried), heights) < heights.max() - AS_GOOD:
            break
        best = shorter
    return best


def _noisy_onsets(column: Column) -> list[int]:
    """The rows from which the error variances stay far above the whole variance of the readings before."""
    seen = np.flatnonzero(column.y == column.y)
    count = len(seen) // STRETCH
    if count < 4:
        return []
    y, r = (values[seen[: count * STRETCH]].reshape(count, STRETCH) for values in (column.y, column.r))
    limit = 10.0 * np.maximum(y.var(axis=1), r.mean(axis=1))
    onsets, last = [], -4
    for k in np.flatnonzero(np.median(r[2:], axis=1) > limit[:-2]).tolist():
        position = (k + 1) * STRETCH + np.argmax(r[k + 1 : k + 3].ravel() > limit[k])
        if k >= last + 4 and position + STRETCH < len(seen):
            onsets.append(int(seen[position]))
            last = k
    return onsets


def with_restarts(column: Column, window: float) -> Column:
    """Start afresh where the error bars leap, if the readings that follow are then predicted better.

    Precise readings outvote noisy ones for several windows, which is right only if the process stayed the same.
    """
    onsets = _noisy_onsets(column)
    if not onsets:
        return column
    nodes, kept = lattice(*column.node_range()), []
    for before, row, after in zip([0, *onsets], onsets, [*onsets[1:], len(column.y)], strict=False):
        fresh, whole = column.rows(row, after), column.rows(before, after)
        earlier = column.rows(before, row + np.flatnonzero(fresh.y == fresh.y)[UNSCORED])
        split = max(earlier.score(nodes, w) + fresh.score(nodes, w) for w in {window, math.inf})
        if split > max(whole.score(nodes, w) for w in {window, math.inf}) + RESTART_EVIDENCE:
            kept.append(row)
    return replace(column, restarts=tuple(kept))


def error_scale(column: Column, window: float) -> tuple[float, float, float] | None:
    """The factor on the error bars that predicts best and its 95% interval, or None if the data cannot tell.

    Only readings with unlike error bars can tell measurement error from true scatter.
    """
    from scipy.interpolate import PchipInterpolator

    r = column.r[column.y == column.y]
    if r.max() <= 1.5 * r.min():
        return None
    nodes = lattice(column.scaled(0.1).node_range()[0], column.scaled(10.0).node_range()[1])
    scores: dict[float, float] = {}
    low, high = -SCALE_RANGE, SCALE_RANGE
    for _ in range(4):
        for x in set(np.linspace(low, high, 9).round(12)) - set(scores):
            scores[x] = column.scaled(math.exp(x)).score(nodes, window, doubt=True)
        tried, heights = np.array(sorted(scores.items())).T
        near = np.flatnonzero(heights > heights.max() - Z95**2)
        low, high = tried[max(near[0] - 1, 0)], tried[min(near[-1] + 1, len(tried) - 1)]
    fine = np.linspace(low, high, 513)
    curve = PchipInterpolator(tried, heights)(fine)
    likely = fine[curve > curve.max() - Z95**2 / 2]
    if likely[-1] - likely[0] > math.log(4.0) or max(-likely[0], likely[-1]) > 0.999 * SCALE_RANGE:
        return None
    return math.exp(np.median(likely)), math.exp(likely[0]), math.exp(likely[-1])
