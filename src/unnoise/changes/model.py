"""The model behind `changepoints`, and one pass of it over standardised readings.

Each column is a line plus first-order autoregressive noise plus white noise, with now and then an outlier.
At a change, any of the level, the slope and the noise variance jump, in any of the columns.
"""

from typing import NamedTuple

import numpy as np

from unnoise._kernels import segments
from unnoise._kernels.buffers import new_space
from unnoise._kernels.lanes import WIDTH
from unnoise._kernels.particles import MEAN, factor_field, signal_field
from unnoise._kernels.segments import FREEDOM, MEMORY, SHARE, SQUARES, WHITE

SHORTEST = 3  # rows; an excursion no longer than this counts as outliers
_HYPOTHESES = 13, 20, 64  # while learning, and in the final pass over a long track or a short one
_FEW_READINGS = 20_000
_OPENING = 24  # rows from which the first noise variance is guessed
_FIRST_FREEDOM = 4.0
_FIRST_SLOPES = np.array([0.0, 0.0, 1.0, 5.0, 25.0, 125.0, 625.0, 3125.0])  # sd of the rise over the whole series
_FIRST_SHARES = np.array([0.0, 0.5, 0.1, 0.1, 0.1, 0.1, 0.05, 0.05])


class Track(NamedTuple):
    """Rows that have a reading, in time order. Time counts in usual gaps, and y in typical steps."""

    y: np.ndarray
    time: np.ndarray
    bars: np.ndarray  # like y, or with no rows: error variances relative to their column's median
    temper: float = 1.0  # below 1 where the columns' noises are correlated, so that they say less than they seem to

    def part(self, rows: slice) -> "Track":
        return self._replace(y=self.y[rows], time=self.time[rows], bars=self.bars[rows])


class Assumptions(NamedTuple):
    rate: float  # changes in one usual gap
    kinds: np.ndarray  # the prior probability of each kind of change in a column
    columns: np.ndarray  # (columns, settings), as the kernel names them


class Evidence(NamedTuple):
    probability: np.ndarray  # of a change at each row
    loglik: np.ndarray  # of each column
    kinds: np.ndarray  # the expected number of changes of each kind


def _new_record(rows: int, slots: int, kinds: bool) -> segments.Record:
    merges = rows * (slots > 1)  # one hypothesis is never merged
    return segments.Record(
        np.empty((rows, slots), np.float32),
        np.empty(rows, np.int8),
        np.empty((merges, 3), np.int32),
        np.empty(merges),
        np.empty((rows * kinds, WIDTH)),
    )


class Weigher:
    """Weighs the changes of one track under various assumptions."""

    def __init__(self, track: Track, final: bool = False) -> None:
        """A `final` one counts no kinds, and on a short track keeps more hypotheses."""
        self.track, (rows, m) = track, track.y.shape
        self.gaps = np.diff(track.time, prepend=track.time[0] - 1.0)
        self.exposure = self.gaps.copy()
        self.exposure[0] = 0.0
        self.span = float(self.gaps.sum())
        self.space = new_space(3, 1, WIDTH)
        slots = _HYPOTHESES[final * (1 + (rows * m <= _FEW_READINGS))]
        self.record, self.unchanging = _new_record(rows, slots, not final), _new_record(rows, 1, False)
        self.prior = np.zeros((signal_field(3), m, WIDTH))
        slopes = (_FIRST_SLOPES / (track.time[-1] - track.time[0] + 1)) ** 2
        for k, column in enumerate(track.y.T):
            opening = np.flatnonzero(column == column)[:_OPENING]
            first, bars = column[opening], track.bars[opening, k] if len(track.bars) else np.ones(len(opening))
            if len(first) > 1:
                steps = np.sort((np.diff(first) - np.median(np.diff(first))) ** 2 * 2 / (bars[1:] + bars[:-1]))
                self.prior[SQUARES, k] = _FIRST_FREEDOM * np.minimum(steps, 6 * steps[2 * len(steps) // 3]).mean()
                self.prior[MEAN, k] = np.median(first[:5])
        self.prior[SHARE], self.prior[FREEDOM] = _FIRST_SHARES, _FIRST_FREEDOM
        self.prior[factor_field(3, 0, 0)], self.prior[factor_field(3, 1, 1)] = 9.0 * (1 + slopes), slopes

    def __call__(self, assumed: Assumptions) -> Evidence:
        (rows, m), settings = self.track.y.shape, assumed.columns
        record = self.record if assumed.rate else self.unchanging
        table = np.zeros((len(self.prior), record.weights.shape[1], m, WIDTH))
        table[:, 0] = self.prior
        table[SQUARES, 0] = table[SQUARES, 0] / (2 / (1 + settings[:, [MEMORY]]) + 2 * settings[:, [WHITE]])
        table[factor_field(3, 2, 2), 0] = 1 / (1 - settings[:, MEMORY, None] ** 2)
        table[factor_field(3, 0, 0), 0] += table[factor_field(3, 2, 2), 0] + 9 * settings[:, [WHITE]]
        chance, loglik, probability = np.minimum(assumed.rate * self.exposure, 0.5), np.zeros(m), np.empty(rows)
        segments.weigh_changes(
            self.space,
            self.track.y,
            self.track.bars,
            self.gaps,
            chance,
            settings,
            assumed.kinds,
            self.track.temper,
            table.reshape(len(table), -1),
            record,
            loglik,
            probability,
        )
        kinds = record.kinds
        return Evidence(
            probability, loglik, probability[1:] @ kinds[:-1] + kinds[-1] if len(kinds) else np.zeros(WIDTH)
        )

    def chance_of_any(self, probability: np.ndarray, first: int, last: int) -> float:
        """Of at least one change from row `first` to `last`, by the latest pass that allowed changes.

        It is the probability of each change there, less the part in which the change before it lies there too.
        """
        born = self.record.born[first:last, None] == np.arange(self.record.weights.shape[1])
        repeated = (self.record.weights[first:last] * np.logical_or.accumulate(born)).sum(axis=1)
        return float(np.clip(probability[first] + probability[first + 1 : last + 1] @ (1 - repeated), 0, 1))
