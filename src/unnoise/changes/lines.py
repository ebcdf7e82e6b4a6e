"""Fitting a line to each segment of one column, by generalised least squares without the outliers."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unnoise._kernels.segments import FLOOR, MEMORY, WHITE

_OUTLYING = 4.5  # standard deviations


class Lines(NamedTuple):
    """One entry for each segment. The errors of level and slope are independent at `centre`."""

    centre: np.ndarray
    level: np.ndarray
    slope: np.ndarray  # 0 where the readings show none
    level_var: np.ndarray
    slope_var: np.ndarray
    noise_var: np.ndarray  # of the unpredictable part of the noise
    rows: np.ndarray

    def at(self, time: np.ndarray, segment: np.ndarray) -> np.ndarray:
        return np.asarray(self.level[segment] + self.slope[segment] * (time - self.centre[segment]))

    def variance_at(self, time: np.ndarray, segment: np.ndarray) -> np.ndarray:
        return np.asarray(self.level_var[segment] + self.slope_var[segment] * (time - self.centre[segment]) ** 2)


def neighbour_correlation(settings: np.ndarray) -> float:
    """That of the noise, from the settings of its column."""
    return float(settings[MEMORY] / (1 + settings[WHITE] * (1 - settings[MEMORY] ** 2)))


class Whitener:
    """Turns autoregressive noise into white noise, starting afresh in each segment."""

    def __init__(self, time: np.ndarray, segment: np.ndarray, memory: float, weights: np.ndarray | float = 1.0) -> None:
        gaps, inside = np.diff(time), np.diff(segment) == 0
        self.segment = segment
        self.kept = inside * np.where(gaps == 1, memory, max(memory, 0.0) ** np.maximum(gaps, 0.1))
        self.scale = np.sqrt(weights * (1 - memory**2) / (1 - np.append(0.0, self.kept) ** 2))
        self.one = self(np.ones(len(time)))
        self.mass = self.sums(self.one**2) + 1e-300
        self.centre = self.sums(self(time) * self.one) / self.mass
        self.ramp = self(time - self.centre[segment])
        self.spread = self.sums(self.ramp**2) + 1e-9

    def __call__(self, values: np.ndarray) -> np.ndarray:
        result = values.copy()
        result[1:] -= self.kept * values[:-1]
        return np.asarray(result * self.scale)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.segment, values)

    def without_lines(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The whitened residuals, and each segment's level and slope."""
        white = self(values)
        level, slope = self.sums(white * self.one) / self.mass, self.sums(white * self.ramp) / self.spread
        return white - level[self.segment] * self.one - slope[self.segment] * self.ramp, level, slope


def _lines(y: np.ndarray, white: Whitener, floor: float, segments: int) -> Lines:
    rest, level, slope = white.without_lines(y)
    count, squares = np.bincount(white.segment), white.sums(rest**2)
    overall = squares.sum() / max(np.maximum(count - 2, 0).sum(), 1)
    noise = np.maximum(np.where(count > 3, squares / np.maximum(count - 2, 1), overall), floor)
    sloped = slope**2 * white.spread > noise * (np.log(count + 1) + 3) * (1 + 4 / np.maximum(count, 1))
    doubt = noise * (1 + 2 / np.maximum(count - 3, 1))  # the noise is itself an estimate, as in Student's t
    parts = white.centre, level, slope * sloped, doubt / white.mass, sloped * doubt / white.spread, noise, count
    return Lines(
        *(np.append(np.where(count > 0, part, np.nan), np.full(segments - len(count), np.nan)) for part in parts)
    )


def _segment_medians(values: np.ndarray, segment: np.ndarray) -> np.ndarray:
    """For each row, the median of its segment's values, which must not be negative."""
    order, count = np.argsort(segment + values / (1 + values)), np.bincount(segment)
    return np.asarray(values[order[(count.cumsum() - (count + 1) // 2)[segment]]])


def fit_lines(
    y: np.ndarray, time: np.ndarray, segment: np.ndarray, settings: np.ndarray, bars: np.ndarray | None = None
) -> tuple[Lines, np.ndarray]:
    """The lines (NaN for a segment with no readings), and which rows are outliers."""
    seen, segments, outlier = np.flatnonzero(y == y), segment[-1] + 1, np.zeros(len(y), bool)
    y, time, segment = y[seen], time[seen], segment[seen]
    weights = np.ones(len(y)) if bars is None else (1 + settings[WHITE]) / (1 + settings[WHITE] * bars[seen])
    floor, memory = settings[FLOOR], neighbour_correlation(settings)

    def without(wild: np.ndarray) -> Lines:
        return _lines(y[~wild], Whitener(time[~wild], segment[~wild], memory, weights[~wild]), floor, segments)

    around = np.sort(sliding_window_view(np.pad(y, 3, "reflect"), 7), axis=1)[:, 3]
    steps = np.abs(np.diff(y, prepend=y[min(1, len(y) - 1)])) * weights**0.5
    usual = np.maximum(_segment_medians(steps, segment), 2 * floor**0.5)
    apart = np.abs(y - around) * weights**0.5 > _OUTLYING * usual
    lines = without(apart & ~apart.all())
    off = np.abs(y - lines.at(time, segment)) * np.sqrt(weights / lines.noise_var[segment])
    wild = (off > _OUTLYING) & (apart | (memory < 0.5))
    outlier[seen] = wild
    return lines if np.array_equal(wild, apart) or wild.all() else without(wild), outlier
