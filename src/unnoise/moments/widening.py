"""Widening the posterior's intervals by the doubt about what was learnt: the window, and a scale on the error bars.

A table has a row for each reading, with the mean, its two bounds, the variance and its two bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from unnoise._kernels.moment_grid import level_misses
from unnoise.moments.grid import Column
from unnoise.moments.learning import SHORTEST, window_ladder

MEAN, VAR = 0, 3  # columns of a table; each is followed by its bounds
_OUTWARDS = np.array([0, -1, 1, 0, -1, 1])
HINT, PROOF = 0.3, 1.3  # log likelihoods of a drift between which the intervals come to allow for it in full


class Drift(NamedTuple):
    window: float  # that predicts best
    belief: float  # from 0 to 1


def widened_posterior(column: Column, window: float, scale: np.ndarray, smooth: bool, step: float | None) -> np.ndarray:
    """`scale` is the factor on the error bars with its bounds. `step`, the usual gap, goes with a learnt window."""
    scaled = column if scale[0] == 1.0 else column.scaled(scale[0])
    table = scaled.posterior(window, smooth)
    if step is not None:
        for piece, rows in zip(scaled.pieces(), np.split(table, column.restarts), strict=True):
            _allow_for_drift(rows, piece, window, smooth, step)
    if 0 < scale[1] < scale[2]:
        _allow_for_scale(table, np.stack([column.scaled(bound).posterior(window, smooth) for bound in scale[1:]]))
    return table


def _allow_for_scale(table: np.ndarray, ends: np.ndarray) -> None:
    """Add in quadrature what the estimates move by at the two `ends` of the scale's interval."""
    for centre in (MEAN, VAR):
        estimate, moved = table[:, centre], ends[:, :, centre] - table[:, centre]
        for bound, sign in ((centre + 1, -1), (centre + 2, 1)):
            extra = np.maximum(sign * moved, 0).max(axis=0)
            widened = estimate + sign * np.hypot(table[:, bound] - estimate, extra)
            table[:, bound] = np.where(np.isnan(estimate), table[:, bound], widened)
    np.maximum(table[:, VAR + 1], 0, out=table[:, VAR + 1])


def _allow_for_drift(table: np.ndarray, column: Column, window: float, smooth: bool, step: float) -> None:
    """Stretch each interval towards that of the window which suits its own quantity, if that is shorter.

    The learnt window serves the mean and the variance together, and is endless unless a drift is beyond doubt. Either
    way it lags. The drift of one quantity alone shows sooner, in a score that the other's noise does not enter.
    """
    seen = np.flatnonzero(column.y == column.y)
    if len(seen) < 8:
        return
    noise = column.r[seen] + np.median(table[seen, VAR]) / column.unit**2
    gaps = np.append(0.0, np.add.reduceat(column.gaps[: seen[-1] + 1], seen[:-1] + 1))
    ladder = window_ladder(step / 2, float(gaps.sum()), 2.0)
    if not ladder or not noise.min() > 1e-100 * noise.max():
        return
    of_mean, misses = _drift(column.y[seen], noise, gaps, ladder)
    sizes = np.abs(misses) - np.abs(misses).mean()
    of_var = _drift(sizes * noise[1:], noise[1:] ** 2, gaps[1:], ladder)[0]
    # A drift of the mean that is not followed counts as scatter, so it also bears on the variance's lower bound.
    for drift, bounds in ((of_mean, [MEAN + 1, MEAN + 2, VAR + 1]), (of_var, [VAR + 1, VAR + 2])):
        if drift.belief > 0 and (own := max(drift.window, SHORTEST * step)) < window:
            with np.errstate(invalid="ignore"):  # both may be unbounded
                shifts = column.posterior(own, smooth)[:, bounds] - table[:, bounds]
            outwards = np.isfinite(shifts) & (shifts * _OUTWARDS[bounds] > 0)
            table[:, bounds] += np.where(outwards, drift.belief * shifts, 0.0)
    if of_mean.belief == 1 and of_mean.window < 0.7 * SHORTEST * step:  # too quick to follow: it may be all the scatter
        table[:, VAR + 1] = 0.0


def _drift(x: np.ndarray, noise: np.ndarray, gaps: np.ndarray, ladder: list[float]) -> tuple[Drift, np.ndarray]:
    """The drift of x, and the standardised misses that it leaves. `noise` holds x's variances, up to a factor."""
    misses = np.empty(len(x) - 1)

    def score(window: float) -> float:
        logs = level_misses(x, noise, gaps, window, misses)
        return -0.5 * (logs + len(misses) * math.log(misses @ misses + 1e-300))

    scores = {window: score(window) for window in ladder}
    best = max(scores, key=scores.__getitem__)
    scores |= {window: score(window) for window in (best / math.sqrt(2), best * math.sqrt(2))}
    best, endless = max(scores, key=scores.__getitem__), score(math.inf)
    return Drift(best, min(max((score(best) - endless - HINT) / (PROOF - HINT), 0.0), 1.0)), misses
