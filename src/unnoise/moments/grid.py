"""The grid posterior of one column: where its nodes lie, and the one- and two-sided passes."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from unnoise._kernels import moment_grid as kernels
from unnoise._kernels.moment_grid import COUNTERS, SPACING

OPENING = 32  # the first readings leave heavy tails, so they get more nodes
EXTRA_NODES = 48
MAX_NODES = 480
BLOCK = 512  # rows whose backward states are held at once


def lattice(first: int, stop: int) -> np.ndarray:
    return np.exp(SPACING * np.arange(first, stop))


def empty_state(nodes: np.ndarray) -> np.ndarray:
    return np.zeros((COUNTERS + 1, len(nodes)))


def one_sided(state: np.ndarray, nodes: np.ndarray, y: np.ndarray, r: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Advance a state. Each row of the answer holds the mean, its bounds, the variance and its bounds."""
    out = np.empty((len(y), 6))
    kernels.track(state, nodes, y, r, ages, np.empty((0, 0, 0)), out)
    return out


def restore_units(table: np.ndarray, origin: float, unit: float) -> np.ndarray:
    table *= (unit, unit, unit, unit * unit, unit * unit, unit * unit)
    table[:, :3] += origin
    return table


def intervals(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the mean and of the variance."""
    return table[..., 1:3], table[..., 4:]


@dataclass(frozen=True)
class Column:
    """Readings less the first, in units of the first error bar or change. Node j is the variance exp(SPACING j)."""

    y: np.ndarray
    r: np.ndarray
    gaps: np.ndarray  # the time before each row
    origin: float
    unit: float
    restarts: tuple[int, ...] = ()  # rows at which everything earlier is forgotten

    @classmethod
    def of(cls, y: np.ndarray, r: np.ndarray, gaps: np.ndarray) -> "Column":
        origin = float(y[np.argmax(y == y)])
        y = y - origin
        sizes = y * y + r
        unit = math.sqrt(sizes[np.argmax(sizes > 0)]) or 1.0
        return cls(y / unit, r / (unit * unit), gaps, origin, unit)

    def scaled(self, factor: float) -> "Column":
        """The same readings with their error bars multiplied."""
        return replace(self, r=self.r * factor * factor)

    def node_range(self) -> tuple[int, int]:
        """The nodes that the posterior can reach: from far under the quietest stretch to far over the whole range."""
        seen = self.y == self.y
        y, r = (self.y, self.r) if seen.all() else (self.y[seen], self.r[seen])
        local = np.add.reduceat(np.diff(y, prepend=y[0]) ** 2 + r, np.arange(0, max(len(y) - 7, 1), 8)) / 16
        quiet = local.min(where=local > 0, initial=1.0 if not local.any() else np.inf)
        known = quiet / np.maximum(r[r > 0], 1e-9 * quiet)
        low = 2e-6 * quiet / max(math.sqrt(known @ known), 1e-2 if len(known) < len(r) else 0.0)
        stop = math.ceil(math.log(2e3 * max(np.ptp(y) ** 2 + r.max(), quiet)) / SPACING)
        count = min(max(stop - math.floor(math.log(low) / SPACING), 16), MAX_NODES)
        return stop - count - -count % 8, stop

    def rows(self, start: int, stop: int) -> "Column":
        return Column(self.y[start:stop], self.r[start:stop], self.gaps[start:stop], self.origin, self.unit)

    def pieces(self) -> list["Column"]:
        return [self.rows(*ends) for ends in pairwise((0, *self.restarts, len(self.y)))]

    def score(self, nodes: np.ndarray, window: float, doubt: bool = False) -> float:
        """The log likelihood of each reading given those before it, up to a constant. See `predictive_score`."""
        return sum(kernels.predictive_score(nodes, one.y, one.r, one.gaps, window, doubt) for one in self.pieces())

    def posterior(self, window: float, smooth: bool) -> np.ndarray:
        """For each row: the mean, its two bounds, the variance and its two bounds."""
        parts = [piece._smoothed(window) if smooth else piece._filtered(window) for piece in self.pieces()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _filtered(self, window: float) -> np.ndarray:
        first, stop = self.node_range()
        ages, split = self.gaps / window, int(np.searchsorted(np.cumsum(self.y == self.y), OPENING))
        wide = lattice(first - EXTRA_NODES, stop + EXTRA_NODES)
        state, out, nothing = empty_state(wide), np.empty((len(self.y), 6)), np.empty((0, 0, 0))
        kernels.track(state, wide, self.y[:split], self.r[:split], ages[:split], nothing, out[:split])
        narrow = state[:, EXTRA_NODES:-EXTRA_NODES].copy()
        narrow[COUNTERS] = state[COUNTERS, : stop - first]
        nodes = wide[EXTRA_NODES:-EXTRA_NODES]
        kernels.track(narrow, nodes, self.y[split:], self.r[split:], ages[split:], nothing, out[split:])
        return restore_units(out, self.origin, self.unit)

    def _smoothed(self, window: float) -> np.ndarray:
        """Pool a forward and a backward pass. The backward one is run twice, so that few of its states are kept."""
        first, stop = self.node_range()
        nodes = lattice(first, stop + (EXTRA_NODES if np.count_nonzero(self.y == self.y) < OPENING else 0))
        size = max(BLOCK, math.isqrt(len(self.y)))
        blocks = [slice(start, start + size) for start in range(0, len(self.y), size)]
        ages = self.gaps / window
        ages_after = np.append(ages[1:], 0.0)

        def backward(state: np.ndarray, rows: slice, history: np.ndarray) -> np.ndarray:
            y, r, passing = (values[rows][::-1].copy() for values in (self.y, self.r, ages_after))
            kernels.record(state, nodes, y, r, passing, history)
            return state

        starts = [empty_state(nodes)]
        for rows in blocks[:0:-1]:
            starts.append(backward(starts[-1].copy(), rows, np.empty((0, 0, 0))))
        state, out = empty_state(nodes), np.empty((len(self.y), 6))
        later = np.empty((min(size, len(self.y)), *state.shape))
        for rows in blocks:
            backward(starts.pop(), rows, later)
            kernels.track(state, nodes, self.y[rows], self.r[rows], ages[rows], later, out[rows])
        return restore_units(out, self.origin, self.unit)
