"""Wild readings and jumps. Either would swamp a fit, so they are found with no model and taken out before it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAX_JUMPS = 200  # in one window; with more they are the signal's habit, which the models must learn
REACH = 12  # readings on each side by which a step is judged
_WILD = 4.0  # usual steps, which for noise alone are 1.4 of its standard deviations
_JUMP = 6.0
_UNEXPLAINED = 5.0  # usual innovations
_SUDDEN = 4.0  # how far a break must stand out from the moves beside it
_MAX_JUMP, _WAKE = 4, 4  # rows
_MAX_GAP = 30  # no more is forgiven a step across a longer one


class Levels(NamedTuple):
    """The readings between two jumps share a level. In a gap that holds a jump, it passes from one to the next."""

    position: np.ndarray  # of each row: the number of jumps before it
    values: np.ndarray
    root: np.ndarray  # of their covariance

    def spread_over_rows(self, values: np.ndarray) -> np.ndarray:
        return np.interp(self.position, np.arange(len(values)), values)

    @property
    def offset(self) -> np.ndarray:
        return self.spread_over_rows(self.values)

    def since(self, row: int) -> "Levels":
        gone = int(self.position[row])
        return Levels(self.position[row:] - gone, self.values[gone:], self.root[gone:])

    def differ_from(self, values: np.ndarray) -> bool:
        """Whether they do by more than half a standard error, on average."""
        return bool(self.root.size and np.mean(np.linalg.solve(self.root, self.values - values) ** 2) > 0.25)

    @property
    def timing_variance(self) -> np.ndarray:
        """A jump in a gap may have come at any of its rows."""
        share, before = np.modf(self.position)
        return np.asarray(share * (1 - share) * np.append(np.diff(self.values), 0.0)[before.astype(int)] ** 2)


def _around(values: np.ndarray, reach: int, rank: int) -> np.ndarray:
    """The value of a given rank among each and its neighbours."""
    return np.partition(sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1), rank)[:, rank]


def _steps(y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The size of each step beyond the trend, the standard deviation of a usual one there, and its relative length."""
    steps, gaps = np.diff(y[rows]), np.diff(rows)
    sizes = np.abs(steps - gaps * np.median(steps / gaps))
    moves = sizes[sizes > 8 * np.spacing(np.abs(y[rows]).max())]
    usual = np.maximum(np.median(moves) if len(moves) else np.inf, _around(sizes, REACH, REACH)) / 0.6745
    return sizes, usual, np.clip(gaps / np.median(gaps), 1, _MAX_GAP)


def find_outliers(y: np.ndarray) -> np.ndarray:
    """Readings, alone or in pairs, that lie far from those on both sides while the signal there moves little."""
    rows, wild = np.flatnonzero(y == y), np.zeros(len(y), bool)
    if len(rows) > REACH + 1:
        _, usual, lengths = _steps(y, rows)
        usual, lengths = np.pad(usual, (0, 1), "edge"), np.pad(lengths, 1, "edge")
        middle = _around(y[rows], 2, 2)
        moves = _around(np.abs(np.diff(middle, append=middle[-1])), 2, -1)
        away = np.abs(y[rows] - middle)
        far = away > np.maximum(_WILD * usual * np.minimum(lengths[1:], lengths[:-1]), _SUDDEN * moves)
        low, high = y[rows[~far]].min(), y[rows[~far]].max()
        familiar = np.abs(y[rows] - (low + high) / 2) < 0.6 * (high - low)  # perhaps the sharpest of many peaks
        wild[rows] = far & ~(familiar & (away < _SUDDEN**2 * moves))
    return wild


def unexplained(y: np.ndarray, surprises: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The sizes of outliers that only a model can see: each surprises it, and without it those around it do not."""
    rows, found = np.flatnonzero(y == y), np.zeros(len(y))
    sizes = np.abs(surprises(y))
    usual = np.maximum(_around(sizes, REACH, REACH), np.median(sizes)) / 0.6745
    far = sizes > _UNEXPLAINED * usual
    far &= np.convolve(far, np.ones(_WAKE + 1))[: len(far)] == 1  # the others may lie in its wake
    far[[0, -1]] = False
    if far.any() and np.median(np.abs(np.diff(y[rows]))):  # readings that mostly repeat show no noise to judge by
        without, rest = y.copy(), np.zeros(len(rows))
        without[rows[far]] = np.nan
        rest[~far] = np.abs(surprises(without))
        found[rows] = np.where(far & (_around(rest, _WAKE, -1) < np.minimum(3 * usual, sizes / 2.5)), sizes, 0.0)
    return found


def find_jumps(y: np.ndarray) -> np.ndarray:
    """Readings that a step far larger than the rest leads to."""
    rows, jump = np.flatnonzero(y == y), np.zeros(len(y), bool)
    if len(rows) > REACH + 1:
        sizes, usual, lengths = _steps(y, rows)
        found = sizes > np.maximum(_JUMP * usual * lengths, _SUDDEN * _around(sizes, REACH, -1 - _MAX_JUMP))
        beside = _around(np.where(found, 0.0, sizes), 1, -1)  # an edge with shoulders is a shape that can be learnt
        found &= sizes > _SUDDEN * beside
        while np.count_nonzero(found) > MAX_JUMPS:
            found &= sizes > _SUDDEN * np.median(sizes[found])
        jump[rows[1:]] = found
    return jump


def first_levels(y: np.ndarray, jump: np.ndarray, row: int, level: float) -> Levels:
    """Each jump is the whole step at it, and the readings just before `row` are at `level`."""
    rows, position, values = np.flatnonzero(y == y), np.zeros(len(y)), np.zeros(1)
    if jump.any():
        position = np.interp(np.arange(len(y)), rows, jump[rows].cumsum())
        values = np.append(0.0, np.diff(y[rows])[jump[rows[1:]]].cumsum())
    return Levels(position, values + (level - values[np.count_nonzero(jump[:row])]), np.zeros((len(values), 0)))


def refined(levels: Levels, y: np.ndarray, surprises: Callable[[np.ndarray], np.ndarray], nudge: float) -> Levels:
    """A step of least squares on a model's standardised innovations, which `surprises` finds from readings."""
    calm = y - levels.offset
    before = surprises(calm)
    slopes = np.array(
        [before - surprises(calm - levels.spread_over_rows(row)) for row in nudge * np.eye(len(levels.values))]
    )
    if not (np.isfinite(slopes).all() and slopes.any()):
        return levels
    information = slopes @ slopes.T
    information += 1e-10 * information.max() * np.eye(len(slopes))  # a random walk says nothing of a common level
    cov = np.linalg.inv(information)
    moved = levels._replace(values=levels.values + nudge * cov @ slopes @ before, root=nudge * np.linalg.cholesky(cov))
    after = surprises(y - moved.offset)
    return moved if after @ after < before @ before else levels._replace(root=moved.root)
