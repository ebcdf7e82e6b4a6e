"""Learning what the change model assumes, from the readings themselves (empirical Bayes).

The rate and the kinds of change follow their expected counts. Each column's settings climb a ladder of values while
the likelihood rises. Frequent changes and a long memory in the noise can mimic each other, so the search starts
once from each, and the better end wins.
"""

from typing import NamedTuple

import numpy as np

from unnoise._kernels.segments import FLOOR, JUMP, MEMORY, TURN, WHITE, WILD
from unnoise.changes.model import Assumptions, Track, Weigher

SAMPLE = 12_000  # rows that a longer series is learnt from
_WINDOWS = 4
_USUAL_KINDS = np.array([0.0, 0.45, 0.15, 0.12, 0.12, 0.08, 0.03, 0.05])
_KIND_PRIOR = 2.0  # changes' worth of belief in the usual kinds
_WORTHWHILE = 0.3  # the least gain in log-likelihood for a rung
_LADDERS = {
    MEMORY: np.tanh(np.r_[-2.2:-0.7:0.3, -0.6:1.3:0.15, 1.4:2.1:0.2, 2.3, 2.7, 3.2, 3.8, 4.6]).round(5),
    JUMP: 1.5 * 2.0 ** np.arange(0, 12),
    TURN: 4.0 ** np.arange(-10, 6),
    WILD: np.array([0.001, 0.01, 0.04, 0.12]),
    WHITE: np.array([1e-6, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]),
}


class Learnt(NamedTuple):
    assumed: Assumptions
    score: float  # the log-likelihood, less the price of what was assumed


def expected_rate(changes: float, span: float) -> float:
    """The posterior mean under a prior for which no change at all is about as likely as some."""
    return min((changes + 0.5) / (1.2 * span), 0.2)


def _price(changes: float) -> float:
    """What choosing the rate to suit the readings gains by chance, with the jump sizes."""
    return float(np.log1p(changes))


def noise_floor(column: np.ndarray) -> float:
    """Rounded or constant readings have no noise to speak of; their rounding, or their few steps, stand in for it."""
    steps = np.abs(np.diff(column[column == column]))
    moved = steps[steps > 1e-9]
    return max(min(moved.min() ** 2 / 12, steps @ steps / len(steps) / 2), 1e-8) if len(moved) else 1.0


def _lag_correlation(column: np.ndarray) -> float:
    seen = column[column == column]
    rest = seen - np.polynomial.Polynomial.fit(np.arange(len(seen)), seen, 1)(np.arange(len(seen))) if len(seen) > 2 else seen
    return float(rest[1:] @ rest[:-1] / (rest @ rest + 1e-300))


class _Search:
    def __init__(self, weighers: list[Weigher], floors: np.ndarray, memory: np.ndarray, changes: float) -> None:
        self.weighers, m = weighers, len(floors)
        self.span = sum(weigher.gaps.sum() for weigher in weighers)
        self.usual = _USUAL_KINDS if m == 1 else np.append(0.4, 0.6 * _USUAL_KINDS[1:])
        self.rate, self.kinds, self.floors = expected_rate(changes, self.span), self.usual, floors
        self.least = dict.fromkeys(_LADDERS, 0)
        self.barred = len(weighers[0].track.bars) > 0
        starts = {MEMORY: memory, JUMP: 3.0, TURN: 10 * self.rate, WILD: 0.01, WHITE: 10.0 * self.barred}
        self.rungs = {
            name: np.abs(_LADDERS[name] - np.broadcast_to(value, m)[:, None]).argmin(axis=1) for name, value in starts.items()
        }
        self.least[TURN] = int(np.searchsorted(_LADDERS[TURN], 4 / self.span))
        self.rungs[TURN] = np.maximum(self.rungs[TURN], self.least[TURN])
        self.scores, self.changes, self.counts = self._weigh(self.rungs)

    def assumed(self, rungs: dict[int, np.ndarray]) -> Assumptions:
        columns = np.empty((len(self.floors), FLOOR + 1))
        for name, ladder in _LADDERS.items():
            columns[:, name] = ladder[rungs[name]]
        columns[:, FLOOR] = self.floors / (1 + columns[:, WHITE])
        columns[:, [JUMP, TURN]] *= np.sqrt(1 + columns[:, [WHITE]])
        return Assumptions(self.rate, self.kinds, columns)

    def _weigh(self, rungs: dict[int, np.ndarray]) -> tuple[np.ndarray, float, np.ndarray]:
        assumed = self.assumed(rungs)
        found = [weigher(assumed) for weigher in self.weighers]
        scores = np.sum([part.loglik for part in found], axis=0) - 2.0 * (rungs[WHITE] > 0)
        return scores, sum(part.probability.sum() for part in found), np.sum([part.kinds for part in found], axis=0)

    def climb(self, name: int) -> None:
        """Move each column up or down the ladder of one setting, all columns in the same passes."""
        first = self.rungs[name]
        for direction in (1, -1):
            moving, stride = self.rungs[name] == first, 1
            while True:
                tried = np.clip(self.rungs[name] + direction * stride * moving, self.least[name], len(_LADDERS[name]) - 1)
                if np.all(tried == self.rungs[name]):
                    break
                scores, changes, counts = self._weigh(self.rungs | {name: tried})
                moving = (tried != self.rungs[name]) & (scores > self.scores + _WORTHWHILE)
                if moving.any():
                    self.rungs[name], self.scores = np.where(moving, tried, self.rungs[name]), np.where(moving, scores, self.scores)
                    self.changes, self.counts = changes, counts

    def recount(self) -> None:
        self.rate = expected_rate(self.changes, self.span)
        self.kinds = (self.counts + _KIND_PRIOR * self.usual) / (self.counts.sum() + _KIND_PRIOR)
        self.scores, self.changes, self.counts = self._weigh(self.rungs)

    def round(self, *names: int) -> None:
        self.recount()
        for name in names:
            self.climb(name)

    @property
    def score(self) -> float:
        return float(self.scores.sum()) - _price(self.rate * self.span)


def learn(track: Track) -> Learnt:
    rows, m = track.y.shape
    length = SAMPLE // _WINDOWS
    firsts = np.linspace(0, rows - length, _WINDOWS).astype(int)
    parts = [track] if rows <= SAMPLE else [track.part(slice(first, first + length)) for first in firsts]
    weighers, floors = [Weigher(part) for part in parts], np.array([noise_floor(column) for column in track.y.T])
    memory = np.mean([[_lag_correlation(column) for column in part.y.T] for part in parts], axis=0)
    searches = [_Search(weighers, floors, memory, 0.0)]
    if memory.max() > 0.15:
        searches.append(_Search(weighers, floors, np.zeros(m), min(rows, SAMPLE) / 60))
        searches[0].round(MEMORY, WHITE, MEMORY)
        searches[1].round(TURN, JUMP, MEMORY)
        for search in searches:
            search.recount()
    best = max(searches, key=lambda search: search.score)
    for _ in range(3):
        before = best.score
        best.round(TURN, JUMP, WILD, MEMORY, *([WHITE] if best.barred or best.assumed(best.rungs).columns[:, MEMORY].max() > 0.25 else []))
        if best.score < before + 1.5:
            break
    best.recount()
    return Learnt(best.assumed(best.rungs), best.score)
