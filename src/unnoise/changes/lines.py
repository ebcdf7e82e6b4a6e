"""Fitting a line to each segment of one column, by generalised least squares without the outliers."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unnoise._kernels.segment_lines import Basis, fill_basis, remove_lines, weigh_unlisted
from unnoise._kernels.segments import FLOOR, MEMORY, WHITE

_OUTLYING = 4.5  # standard deviations


class Lines(NamedTuple):
    """One entry for each segment. The errors of level and slope are independent at `centre`."""

    centre: np.ndarray
    level: np.ndarray
    slope: np.ndarray  # the segment's own; or else that of a trend which segments share; or else 0
    level_var: np.ndarray
    slope_var: np.ndarray  # of its own slope, even if that was passed over
    trend_var: np.ndarray  # of the shared slope, or 0
    start_var: np.ndarray  # what changes that went unlisted add at its start
    end_var: np.ndarray
    noise_var: np.ndarray  # of the unpredictable part of the noise
    rows: np.ndarray

    def at(self, time: np.ndarray, segment: np.ndarray) -> np.ndarray:
        return np.asarray(self.level[segment] + self.slope[segment] * (time - self.centre[segment]))

    def differences(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each change: (size, its sd, change of slope, ratio of noise), and how clear each kind of change is."""
        (before, after), slope = (slice(None, -1), slice(1, None)), self.slope[1:] - self.slope[:-1]
        since, until = time - self.centre[before], self.centre[after] - time
        size = self.level[after] - self.slope[after] * until - self.level[before] - self.slope[before] * since
        own = self.level_var[before] + self.level_var[after]
        own += self.slope_var[before] * since**2 + self.slope_var[after] * until**2
        shared = (np.sqrt(self.trend_var[before]) * since + np.sqrt(self.trend_var[after]) * until) ** 2
        ratio, few = np.sqrt(self.noise_var[after] / self.noise_var[before]), 1 / np.maximum(self.rows - 2, 0.5)
        slope_var = self.slope_var + self.trend_var
        clarity = [
            size / np.sqrt(own + shared + slope**2),
            slope / np.sqrt(slope_var[before] + slope_var[after] + 1e-300),
            np.log(ratio) / np.sqrt(0.5 * (few[before] + few[after])),
        ]
        size_sd = np.sqrt(own + shared + self.end_var[before] + self.start_var[after])
        return np.array([size, size_sd, slope, ratio]), np.fmax(np.abs(clarity), 0.0)


def neighbour_correlation(settings: np.ndarray) -> float:
    """That of the noise, from the settings of its column."""
    return float(settings[MEMORY] / (1 + settings[WHITE] * (1 - settings[MEMORY] ** 2)))


def new_basis(time: np.ndarray, segment: np.ndarray, memory: float, weights: np.ndarray | float = 1.0) -> Basis:
    """For noise with this `memory`, which starts afresh in each segment."""
    edges = segment.searchsorted(np.arange(segment[-1] + 2))
    basis = Basis(edges, *np.empty((4, len(time))), *np.empty((3, len(edges) - 1)))
    basis.scale[:] = weights
    fill_basis(basis, time, memory)
    return basis


def without_lines(basis: Basis, values: np.ndarray) -> np.ndarray:
    """Turn each row of `values` into whitened residuals. Returns the levels, slopes and sums of squares."""
    fits = np.empty((3, len(values), len(basis.mass)))
    remove_lines(basis, values, fits)
    return fits


def _variance_of_mean(memory: float, rows: np.ndarray) -> np.ndarray:
    """Times `rows`, for autoregressive noise of variance 1."""
    return np.asarray((1 + memory) / (1 - memory) - 2 * memory * (1 - memory**rows) / (rows * (1 - memory) ** 2))


def _persistence(settings: np.ndarray, rows: np.ndarray) -> np.ndarray | float:
    """How much more a mean varies where the noise has a white part, than in the autoregression that whitens it."""
    memory, near = settings[MEMORY], neighbour_correlation(settings)
    if abs(near - memory) < 1e-3:
        return 1.0
    share = near / memory
    return np.asarray((share * _variance_of_mean(memory, rows) + 1 - share) / _variance_of_mean(near, rows))


def _chance(excess: np.ndarray) -> np.ndarray:
    """That an effect is real, whose squared size in standard errors exceeds the threshold by this much."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.25 * excess))


def _slopes(slope: np.ndarray, variance: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Choose among each segment's own `slope`, a shared trend and none.

    Returns the slopes, their own and their shared variances, and the mean square of an own slope that was passed over.
    """
    weights, order = 1 / variance, slope.argsort()
    needed, summed = (np.log(rows + 1) + 3) * (1 + 4 / rows), weights[order].cumsum()
    near = (slope - slope[order[summed.searchsorted(0.5 * summed[-1])]]) ** 2 * weights < needed
    trend_var, count = 1 / weights[near].sum(), rows[near].sum()
    trend = (weights * slope)[near].sum() * trend_var
    excess = trend**2 / trend_var - (np.log(count / np.count_nonzero(near) + 1) + 3) * (1 + 4 / count)
    usual = trend * (excess > 0)
    if excess <= 0:
        trend_var = _chance(excess) * (trend**2 + trend_var)
    excess = (slope - usual) ** 2 * weights - needed
    excess -= 2 * np.log(max(len(rows) / (4 * np.count_nonzero(excess > 0) + 2), 1))  # where few have one, it is rarer
    apart = excess > 0
    own = apart & (slope**2 * weights > needed)
    usual = usual * ~apart
    passed = _chance(np.where(apart, slope**2 * weights - needed, excess)) * ((slope - usual) ** 2 + variance)
    return np.where(own, slope, usual), own * variance, ~apart * trend_var, ~own * passed


def _lines(y: np.ndarray, basis: Basis, settings: np.ndarray, segments: int, unlisted: np.ndarray) -> Lines:
    """y is left holding the residuals."""
    (level, slope, squares), count = without_lines(basis, y[None])[:, 0], basis.edges[1:] - basis.edges[:-1]
    rows, overall = np.maximum(count, 1), squares.sum() / max(np.maximum(count - 2, 0).sum(), 1)
    noise = np.maximum(np.where(count > 3, squares / np.maximum(count - 2, 1), overall), settings[FLOOR])
    lasting = noise * _persistence(settings, rows)
    student = 1 + 2 / np.maximum(count - 3, 1)  # the noise is itself an estimate
    kept, slope_var, trend_var, passed = _slopes(slope, lasting / basis.spread, rows)
    ends = np.empty((2, len(count)))
    weigh_unlisted(basis, y, slope - kept, lasting, unlisted, ends)
    variances = student * lasting / basis.mass, student * slope_var + passed, trend_var, *ends
    parts = np.full((len(Lines._fields), segments), np.nan)
    parts[:, : len(count)] = np.where(count > 0, [basis.centre, level, kept, *variances, noise, count], np.nan)
    return Lines(*parts)


def _segment_medians(values: np.ndarray, segment: np.ndarray) -> np.ndarray:
    """For each row, the median of its segment's values, which must not be negative."""
    order, count = np.argsort(segment + values / (1 + values)), np.bincount(segment)
    return np.asarray(values[order[(count.cumsum() - (count + 1) // 2)[segment]]])


def fit_lines(
    y: np.ndarray,
    time: np.ndarray,
    segment: np.ndarray,
    settings: np.ndarray,
    bars: np.ndarray | None,
    unlisted: np.ndarray,
) -> tuple[Lines, np.ndarray]:
    """The lines (NaN for a segment with no readings), and which rows are outliers.

    `unlisted` is the probability at each row of a change that `segment` leaves out.
    """
    seen, segments, outlier = np.flatnonzero(y == y), segment[-1] + 1, np.zeros(len(y), bool)
    y, time, segment, unlisted = y[seen], time[seen], segment[seen], unlisted[seen]
    weights = np.ones(len(y)) if bars is None else (1 + settings[WHITE]) / (1 + settings[WHITE] * bars[seen])
    floor, memory, roots = settings[FLOOR], neighbour_correlation(settings), np.sqrt(weights)

    def without(wild: np.ndarray) -> Lines:
        tame = ~wild
        basis = new_basis(time[tame], segment[tame], memory, weights[tame])
        return _lines(y[tame], basis, settings, segments, unlisted[tame])

    around = np.sort(sliding_window_view(np.pad(y, 3, "reflect"), 7), axis=1)[:, 3]
    steps = np.abs(np.diff(y, prepend=y[min(1, len(y) - 1)])) * roots
    usual = np.maximum(_segment_medians(steps, segment), 2 * floor**0.5)
    apart = np.abs(y - around) * roots > _OUTLYING * usual
    lines = without(apart & ~apart.all())
    far = np.abs(y - lines.at(time, segment)) * roots > (_OUTLYING * np.sqrt(lines.noise_var))[segment]
    outlier[seen] = wild = far & (apart | (memory < 0.5))
    return lines if np.array_equal(wild, apart) or wild.all() else without(wild), outlier
