"""The model behind `changepoints`, and one pass of it over standardised readings.

Each column is a line plus first-order autoregressive noise plus white noise, with now and then an outlier.
At a change, any of the level, the slope and the noise variance jump, in any of the columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise._kernels import segments
from unnoise._kernels.buffers import new_space
from unnoise._kernels.lanes import WIDTH
from unnoise._kernels.particles import MEAN, factor_field, signal_field
from unnoise._kernels.segments import FIELDS, FREEDOM, LEVEL, SHARE, SLOPE, SQUARES

SHORTEST = 3  # rows; an excursion no longer than this counts as outliers
_HYPOTHESES, _MORE_HYPOTHESES, _BUSY = 9, 13, 0.005  # more are kept from this rate of changes on
_LAST_HYPOTHESES, _FEW_READINGS = (63, 31), 4000  # in the last pass, over a short track and a long one
# A merge that loses less than this is made even when there is room: in a full pass, a quick one and the last.
_NEGLIGIBLE, _QUICKLY_NEGLIGIBLE, _FINALLY_NEGLIGIBLE = 1e-12, 1e-6, 1e-10
_SIGN = 0.004  # a probability from which a quick pass allows a change, however high the rate
_OPENING = 24  # rows from which the first noise variance is guessed
_FIRST_FREEDOM = 4.0
_FIRST_SLOPES = np.array([0.0, 0.0, 1.0, 5.0, 25.0, 125.0, 625.0, 3125.0])  # sd of the rise over the whole series
_FIRST_SHARES = np.array([0.0, 0.5, 0.1, 0.1, 0.1, 0.1, 0.05, 0.05])

Ends = Callable[[int, int], tuple[np.ndarray, np.ndarray]]  # see `Weigher.ends`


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


def _aligned(rows: int, columns: int) -> np.ndarray:
    """An empty array that starts on a cache line, so that no group of lanes straddles two."""
    room = np.empty(rows * columns + WIDTH)
    return room[-room.ctypes.data // 8 % WIDTH :][: rows * columns].reshape(rows, columns)


class Weigher:
    """Weighs the changes of one track under various assumptions."""

    def __init__(self, track: Track, count_kinds: bool = True) -> None:
        self.track, (rows, m) = track, track.y.shape
        self.gaps = np.diff(track.time, prepend=track.time[0] - 1.0)
        self.exposure = self.gaps.copy()
        self.exposure[0] = 0.0
        self.span = float(self.gaps.sum())
        self.space = new_space(3, 1, WIDTH)
        self.long, self.count_kinds, self.records = rows * m > _FEW_READINGS, count_kinds, dict[int, segments.Record]()
        self.table = _aligned(FIELDS, _LAST_HYPOTHESES[self.long] * m * WIDTH)
        self.prior = self._prior()

    def _prior(self) -> np.ndarray:
        """The filters of the first segment: a lane for each size of slope, and a variance from the opening rows."""
        track = self.track
        prior = np.zeros((signal_field(3), track.y.shape[1], WIDTH))
        slopes = (_FIRST_SLOPES / (track.time[-1] - track.time[0] + 1)) ** 2
        for k, column in enumerate(track.y.T):
            opening = np.flatnonzero(column == column)[:_OPENING]
            first, bars = column[opening], track.bars[opening, k] if len(track.bars) else np.ones(len(opening))
            if len(first) > 1:
                steps = np.sort((np.diff(first) - np.median(np.diff(first))) ** 2 * 2 / (bars[1:] + bars[:-1]))
                prior[SQUARES, k] = _FIRST_FREEDOM * np.minimum(steps, 6 * steps[2 * len(steps) // 3]).mean()
                prior[MEAN + LEVEL, k] = np.median(first[:5])
        prior[SHARE], prior[FREEDOM] = _FIRST_SHARES, _FIRST_FREEDOM
        prior[factor_field(3, LEVEL, LEVEL)], prior[factor_field(3, SLOPE, SLOPE)] = 9 * (1 + slopes), slopes
        return prior.reshape(len(prior), -1)

    def chances(self, rate: float, probability: np.ndarray | None = None) -> np.ndarray:
        """The prior probability of a change at each row; for a quick pass, 0 where `probability` is low."""
        chances = np.minimum(rate * self.exposure, 0.5)
        return np.asarray(chances if probability is None else chances * (probability >= np.minimum(chances, _SIGN)))

    def __call__(self, assumed: Assumptions, quick: np.ndarray | None = None) -> Evidence:
        """A full pass, or a quick one with these chances."""
        slots = 1 if not assumed.rate else _HYPOTHESES if assumed.rate < _BUSY else _MORE_HYPOTHESES
        if quick is None:
            return self._pass(assumed, self.chances(assumed.rate), slots, _NEGLIGIBLE)
        return self._pass(assumed, quick, slots, _QUICKLY_NEGLIGIBLE)

    def sharpened(self, assumed: Assumptions, probability: np.ndarray) -> np.ndarray:
        """The last pass has many hypotheses, as merging blurs the time of a change. On a long track it is quick."""
        chances = self.chances(assumed.rate, probability if self.long else None)
        self.records, self.count_kinds = {}, False
        found = self._pass(assumed, chances, _LAST_HYPOTHESES[self.long], _FINALLY_NEGLIGIBLE)
        return np.where(chances > 0, found.probability, probability)

    def _pass(self, assumed: Assumptions, chances: np.ndarray, slots: int, negligible: float) -> Evidence:
        rows, m = self.track.y.shape
        if slots not in self.records:
            self.records[slots] = _new_record(rows, slots, self.count_kinds and slots > 1)
        record, loglik, probability = self.records[slots], np.zeros(m), np.empty(rows)
        segments.weigh_changes(
            self.space,
            self.track.y,
            self.track.bars,
            self.gaps,
            chances,
            assumed.columns,
            assumed.kinds,
            self.track.temper,
            negligible,
            self.prior,
            self.table,
            record,
            loglik,
            probability,
        )
        kinds = record.kinds
        return Evidence(
            probability, loglik, probability[1:] @ kinds[:-1] + kinds[-1] if len(kinds) else np.zeros(WIDTH)
        )

    def ends(self, probability: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row from `first` to `last`, the chance that their earliest change is there, and their latest.

        It goes by the last pass. Each adds up to the probability of any change there.
        """
        record = self.records[_LAST_HYPOTHESES[self.long]]
        own, weights = probability[first : last + 1], record.weights[first:last]
        rows = np.arange(1, len(own))[:, None]
        began = np.maximum.accumulate((record.born[first:last, None] == np.arange(weights.shape[1])) * rows)
        pairs = weights * (began > 0) * own[1:, None]  # of a change at each later row and the one before it
        earliest, followed = (
            own - np.append(0.0, pairs.sum(axis=1)),
            np.bincount(began.ravel(), pairs.ravel(), len(own) + 1),
        )
        return earliest, own - followed[1:]
