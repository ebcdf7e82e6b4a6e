"""Learning what the change model assumes, from the readings themselves (empirical Bayes).

The rate and the kinds of change follow their expected counts. Each column's settings climb a ladder of values while
the likelihood rises. Changes and a long memory in the noise can mimic each other, so the noise is first learnt with no
change allowed. The search then starts once from there and once from frequent changes in white noise. The better end
wins, and must still beat the account without changes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from unnoise._kernels.segments import FLOOR, JUMP, MEMORY, TURN, WHITE, WILD
from unnoise.changes.lines import neighbour_correlation
from unnoise.changes.model import Assumptions, Evidence, Track, Weigher

SAMPLE = 8000  # rows that a longer series is learnt from
_WINDOWS = 4
_USUAL_KINDS = np.array([0.0, 0.45, 0.15, 0.12, 0.12, 0.08, 0.03, 0.05])
_KIND_PRIOR = 2.0  # changes' worth of belief in the usual kinds
_DECISIVE = 200.0  # a lead in log-likelihood that no better memory would undo
_WORTHWHILE = 0.3  # the least gain in log-likelihood for a rung
# White noise on top of a slow autoregression can pass for any run of small steps, so it must gain this much, and
# this much more for each row.
_WHITE_PRICE = 5.5, 0.004
_CAUTION = 3.0  # times the memory: fitted together with changes it comes out too short, which flatters them
_LADDERS = {
    MEMORY: np.tanh(np.r_[-2.2:-0.7:0.3, -0.6:1.3:0.15, 1.4:2.1:0.2, 2.3, 2.7, 3.2, 3.8, 4.6, 6.0]).round(6),
    JUMP: 1.5 * 1.7 ** np.arange(0, 16),
    TURN: 4.0 ** np.arange(-12, 6),
    WILD: np.array([0.001, 0.01, 0.04, 0.1, 0.2]),
    WHITE: np.array([1e-6, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]),
}

Rungs = dict[int, np.ndarray]  # for each setting, where each column stands on its ladder


class Learnt(NamedTuple):
    assumed: Assumptions
    score: float  # the log-likelihood, less the price of what was assumed
    probability: np.ndarray  # of a change at each row
    chance_of_any: Callable[[int, int], float]  # from one row to another


def _expected_rate(changes: float, span: float) -> float:
    """The posterior mean under a prior for which no change at all is about as likely as some."""
    return min((changes + 0.5) / (1.2 * span), 0.2)


def _noise_floor(column: np.ndarray) -> float:
    """Rounded or constant readings have no noise to speak of; their rounding, or their few steps, stand in for it."""
    steps = np.abs(np.diff(column[column == column]))
    moved = steps[steps > 1e-9]
    return max(moved.min() ** 2 * min(1 / 12, len(moved) / len(steps) / 2), 1e-8) if len(moved) else 1.0


def _memories(column: np.ndarray) -> tuple[float, float]:
    """About a line: the correlation of neighbours, and its rate of decay over the next few lags."""
    rest = column[column == column]
    if len(rest) < 10:
        return 0.0, 0.0
    ramp = np.linspace(-1, 1, len(rest))
    rest = rest - rest.mean() - ramp * (ramp @ rest) / (ramp @ ramp)
    lagged = np.array([rest[lag:] @ rest[: len(rest) - lag] for lag in range(7)])
    return lagged[1] / (lagged[0] + 1e-300), float(np.clip(lagged[2:].sum() / (lagged[1:-1].sum() + 1e-300), 0.6, 0.99))


def _nearest(name: int, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(_LADDERS[name] - values[:, None]).argmin(axis=1))


class _Search:
    def __init__(self, weighers: list[Weigher], floors: np.ndarray, rungs: Rungs, changes: float | None) -> None:
        """`changes` is the number to expect at first, or None to allow none."""
        self.weighers, self.floors = weighers, floors
        self.kinds = self.usual = _USUAL_KINDS if len(floors) == 1 else np.append(0.4, 0.6 * _USUAL_KINDS[1:])
        self.rate = 0.0 if changes is None else _expected_rate(changes, self.span)
        self.least = dict.fromkeys(_LADDERS, 0) | {TURN: int(np.searchsorted(_LADDERS[TURN], 4 / self.span))}
        self.rungs = rungs | {TURN: np.maximum(_nearest(TURN, np.full(len(floors), 10 * self.rate)), self.least[TURN])}
        self.evidence = self._weigh(self.rungs)

    @property
    def span(self) -> float:
        return float(sum(weigher.span for weigher in self.weighers))

    @property
    def changes(self) -> float:
        return float(self.evidence.probability.sum())

    def assumed(self, rungs: Rungs) -> Assumptions:
        columns = np.empty((len(self.floors), FLOOR + 1))
        for name, ladder in _LADDERS.items():
            columns[:, name] = ladder[rungs[name]]
        columns[:, FLOOR] = self.floors / (1 + columns[:, WHITE])
        columns[:, [JUMP, TURN]] *= np.sqrt(1 + columns[:, [WHITE]])
        return Assumptions(self.rate, self.kinds, columns)

    def _weigh(self, rungs: Rungs) -> Evidence:
        """The evidence of all weighers together, less the price of white noise unless error bars call for it."""
        assumed = self.assumed(rungs)
        parts, logliks, kinds = zip(*(weigher(assumed) for weigher in self.weighers), strict=True)
        probability, barred = np.concatenate(parts), len(self.weighers[0].track.bars) > 0
        price = 0.0 if barred else _WHITE_PRICE[0] + _WHITE_PRICE[1] * len(probability)
        return Evidence(probability, sum(logliks) - price * (rungs[WHITE] > 0), np.sum(kinds, axis=0))

    def offer(self, tried: Rungs) -> np.ndarray:
        """Move the columns that gain by it to these rungs, and say which did."""
        differs = np.any([rung != self.rungs[name] for name, rung in tried.items()], axis=0)
        if not differs.any():
            return np.asarray(differs)
        found, before = self._weigh(self.rungs | tried), self.evidence.loglik
        gains = differs & (found.loglik > before + _WORTHWHILE)
        if gains.any():
            self.rungs = self.rungs | {name: np.where(gains, rung, self.rungs[name]) for name, rung in tried.items()}
            self.evidence = found._replace(loglik=np.where(gains, found.loglik, before))
        return np.asarray(gains)

    def _moved(self, name: int, by: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(self.rungs[name] + by, self.least[name], len(_LADDERS[name]) - 1))

    def climb(self, *moves: dict[int, int]) -> None:
        """Repeat each move, or its opposite, while it gains. All columns climb in the same passes."""
        for move in moves:
            waiting = np.ones(len(self.floors), bool)
            for sign in (1, -1):
                moving = waiting
                while moving.any():
                    moving = self.offer({name: self._moved(name, sign * by * moving) for name, by in move.items()})
                    waiting = waiting & ~moving

    def climb_noise(self) -> None:
        self.climb({MEMORY: 1}, {WILD: 1})
        if self.rungs[WHITE].any():
            self.climb({WHITE: 1}, {WHITE: 1, MEMORY: 2}, {MEMORY: 1})

    def recount(self) -> None:
        self.rate = _expected_rate(self.changes, self.span)
        self.kinds = (self.evidence.kinds + _KIND_PRIOR * self.usual) / (self.evidence.kinds.sum() + _KIND_PRIOR)
        self.evidence = self._weigh(self.rungs)

    def extend(self, whole: Weigher) -> None:
        """Go on to the final weigher, and learn the rate again if the sample was not typical."""
        self.weighers = [whole]
        self.evidence = self._weigh(self.rungs)
        rate = _expected_rate(self.changes, self.span)
        if self.rate and not 0.2 < rate / self.rate < 5:
            self.rate = rate
            self.evidence = self._weigh(self.rungs)

    def improve(self) -> float:
        """One round over everything. Returns the gain."""
        before = self.score
        self.recount()
        if self.changes > 0.4:
            self.climb({TURN: 1}, {JUMP: 1})
        self.climb_noise()
        return self.score - before

    @property
    def score(self) -> float:
        """Fitting the rate, the kinds and the sizes of changes gains a little by chance, and that is taken off."""
        return float(self.evidence.loglik.sum() - 1.5 * np.log1p(self.rate * self.span))

    def odds_against(self, steady: "_Search") -> float:
        """The log-odds of at least one change. This search's own likelihood includes the chance of none."""
        expected = self.rate * self.span
        unchanged = _Search(self.weighers, self.floors, self.rungs, None).evidence
        none = unchanged.loglik.sum() - expected - self.evidence.loglik.sum()
        some = np.log(max(-np.expm1(min(none, 0.0)), 1e-9) / -np.expm1(-expected))
        memory = max(0.0, *map(neighbour_correlation, self.assumed(self.rungs).columns))
        return float(self.score + some - steady.score - _CAUTION * memory)


def learn(track: Track, layered: bool = True) -> Learnt:
    """Unless `layered`, white noise is not tried on top of the autoregression."""
    (rows, m), length = track.y.shape, SAMPLE // _WINDOWS
    firsts = np.linspace(0, rows - length, _WINDOWS).astype(int)
    parts = [track] if rows <= SAMPLE else [track.part(slice(first, first + length)) for first in firsts]
    weighers, floors = [Weigher(part) for part in parts], np.array([_noise_floor(column) for column in track.y.T])
    near, far = np.mean([[_memories(column) for column in part.y.T] for part in parts], axis=0).T
    first = {MEMORY: 0.0, JUMP: 3.0, WILD: 0.01, WHITE: 10.0 * (len(track.bars) > 0)}
    plain = {name: _nearest(name, np.full(m, value)) for name, value in first.items()}

    steady = _Search(weighers, floors, plain | {MEMORY: _nearest(MEMORY, near)}, None)
    steady.climb_noise()
    simple = steady.rungs
    for white in (0.3, 1.0, 3.0, 10.0, 100.0) if layered else ():
        steady.offer({MEMORY: _nearest(MEMORY, far), WHITE: _nearest(WHITE, np.full(m, white))})
    steady.climb_noise()

    searches = [_Search(weighers, floors, steady.rungs, 0.0)]
    if (steady.rungs[MEMORY] > plain[MEMORY]).any():
        searches.append(_Search(weighers, floors, plain, min(rows, SAMPLE) / 60))
        searches[0].recount()
        searches[0].offer({name: simple[name] for name in (MEMORY, WHITE)})
        for search in searches:
            search.improve()
        if all(np.array_equal(searches[0].rungs[name], searches[1].rungs[name]) for name in (MEMORY, WHITE)):
            searches = [max(searches, key=lambda search: search.score)]
    for search in searches:
        for _ in range(4):
            if search.score < max(other.score for other in searches) - 15 or search.improve() < 1.5:
                break
    best = max(searches, key=lambda search: search.score)
    best.recount()
    whole = Weigher(track, final=True)
    best.extend(whole)
    if rows > SAMPLE:
        steady.extend(whole)
        if best.score < steady.score + _DECISIVE:
            steady.climb({MEMORY: 1})
    # Each pass takes the noise as known. Weighing the two accounts against each other allows for that.
    odds, winner = best.odds_against(steady), max(best, steady, key=lambda search: search.score)
    belief = 1 / (1 + np.exp(-np.clip(odds, -50, 50)))
    probability = best.evidence.probability * min(belief / np.clip(best.changes, 1e-9, 1.0), 1.0)
    return Learnt(
        winner.assumed(winner.rungs)._replace(rate=best.rate),
        winner.score,
        probability,
        partial(whole.chance_of_any, probability),
    )
