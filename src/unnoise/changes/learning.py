"""Learning what the change model assumes, from the readings themselves (empirical Bayes).

The rate and the kinds of change follow their expected counts. Each column's settings climb a ladder of values while
the likelihood rises. Changes and a long memory in the noise can mimic each other, so the noise is first learnt with no
change allowed. The search then starts from there, from frequent changes in white noise, and, if it finds many, from
fewer amid a slow drift. The best end wins, and must still beat the account without changes.

Between two recounts, the settings are tried in quick passes, which allow changes only where the latest recount saw some
sign of one. The other rows add nearly the same to the likelihood on every rung.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from unnoise._kernels.segments import FLOOR, JUMP, MEMORY, TREND, TURN, WHITE, WILD
from unnoise.changes.lines import neighbour_correlation
from unnoise.changes.model import Assumptions, Ends, Evidence, Track, Weigher

SAMPLE = 8000  # rows that a longer series is learnt from
MAX_ROUNDS = 5
_WINDOWS = 4
_USUAL_KINDS = np.array([0.0, 0.45, 0.15, 0.12, 0.12, 0.08, 0.03, 0.05])
_KIND_PRIOR = 2.0  # changes' worth of belief in the usual kinds
_DECISIVE = 200.0  # a lead in log-likelihood that no better memory would undo
_WORTH_A_LOOK = 0.3  # the least probability of any change for which its time is worked out finely
_HOPELESS, _SETTLED = 15.0, 1.5  # a lag behind another search, and a gain in a round, that end a search
_FEW = 3  # changes; more may be noise with a long memory in disguise
_RARE = 0.005  # a rate of changes too low to pass for the noise's memory
_WORTHWHILE = 0.3  # the least gain in log-likelihood for a rung
# White noise on top of a slow autoregression can pass for any run of small steps, so it must gain this much, and
# this much more for each row.
_WHITE_PRICE = 5.5, 0.004
_CAUTION = 3.0  # times the memory: fitted together with changes it comes out too short, which flatters them
_TAIL_CAUTION = 15.0, 1.5  # times the share of outliers, and at most: tails so heavy seldom have the model's shape
_DRIFT_CAUTION = 2.0  # against a run of changes that a slow drift under white noise would explain nearly as well
_LADDERS = {
    MEMORY: np.tanh(np.r_[-2.2:-0.7:0.3, -0.6:1.3:0.15, 1.4:2.1:0.2, 2.3, 2.7, 3.2, 3.8, 4.6, 6.0]).round(6),
    JUMP: 1.5 * 1.7 ** np.arange(0, 16),
    TURN: 4.0 ** np.arange(-12, 6),
    WILD: np.array([0.001, 0.01, 0.04, 0.1, 0.2, 0.4]),
    WHITE: np.array([1e-6, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]),
    # Whether the first segment may slope. A filter that once takes steps for a trend would hand it on to all the rest.
    TREND: np.array([0.0, 1.0]),
}
_TOPS = np.array([len(_LADDERS[name]) - 1 for name in range(FLOOR)])
_VALUES = np.array([np.resize(_LADDERS[name], _TOPS.max() + 1) for name in range(FLOOR)])
_NAMES, _NOISE = np.arange(FLOOR), [MEMORY, WHITE]
_UP = np.eye(FLOOR, dtype=np.int64)  # for each setting, the move to its next rung

Rungs = np.ndarray  # (columns, settings): where each stands on its ladder


class Learnt(NamedTuple):
    assumed: Assumptions
    score: float  # the log-likelihood, less the price of what was assumed
    probability: np.ndarray  # of a change at each row
    ends: Ends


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


def _with(rungs: Rungs, values: Mapping[int, np.ndarray | float]) -> Rungs:
    """With some settings moved to the rungs nearest to these values."""
    rungs = rungs.copy()
    for name, value in values.items():
        rungs[:, name] = np.abs(_LADDERS[name][:, None] - value).argmin(axis=0)
    return rungs


class _Search:
    def __init__(self, weighers: list[Weigher], floors: np.ndarray, rungs: Rungs, changes: float | None) -> None:
        """`changes` is the number to expect at first, or None to allow none."""
        self.weighers, self.floors, self.span = weighers, floors, sum(weigher.span for weigher in weighers)
        self.kinds = self.usual = _USUAL_KINDS if len(floors) == 1 else np.append(0.4, 0.6 * _USUAL_KINDS[1:])
        self.rate = 0.0 if changes is None else _expected_rate(changes, self.span)
        self.rounds, self.settled = 0, False
        self.least = _UP[TURN] * np.searchsorted(_LADDERS[TURN], 4 / self.span)
        self.rungs = np.maximum(_with(rungs, {TURN: 10 * self.rate}), self.least)
        self._weigh_fully()

    @property
    def changes(self) -> float:
        return float(self.evidence.probability.sum())

    def assumed(self, rungs: Rungs) -> Assumptions:
        columns = np.empty((len(rungs), FLOOR + 1))
        columns[:, :FLOOR] = _VALUES[_NAMES, rungs]
        whole = 1 + columns[:, WHITE, None]
        columns[:, JUMP : TURN + 1] *= np.sqrt(whole)
        columns[:, FLOOR] = self.floors / whole[:, 0]
        return Assumptions(self.rate, self.kinds, columns)

    def _weigh(self, rungs: Rungs) -> Evidence:
        """The evidence of all weighers together, less the price of white noise unless error bars call for it."""
        assumed = self.assumed(rungs)
        parts = [weigher(assumed, quick) for weigher, quick in zip(self.weighers, self.quick, strict=True)]
        probability = np.concatenate([part.probability for part in parts])
        loglik, kinds = sum(part.loglik for part in parts), sum(part.kinds for part in parts)
        price = 0.0 if len(self.weighers[0].track.bars) else _WHITE_PRICE[0] + _WHITE_PRICE[1] * len(probability)
        if self.elsewhere:
            probability, loglik = probability + self.elsewhere.probability, loglik + self.elsewhere.loglik
        return Evidence(probability, loglik - price * (rungs[:, WHITE] > 0), np.asarray(kinds))

    def _weigh_fully(self) -> None:
        self.quick: list[np.ndarray | None] = [None] * len(self.weighers)
        self.elsewhere: Evidence | None = None  # what the rows that quick passes leave out would add
        self.evidence = self._weigh(self.rungs)

    def _narrow(self) -> None:
        """Go on in quick passes."""
        full, parts = self.evidence, self.evidence.probability.reshape(len(self.weighers), -1)
        chances = [weigher.chances(self.rate, part) for weigher, part in zip(self.weighers, parts, strict=True)]
        self.quick, likely = list(chances), np.concatenate(chances) > 0
        quick = self._weigh(self.rungs)
        self.elsewhere = Evidence(full.probability * ~likely, full.loglik - quick.loglik, full.kinds)

    def offer(self, tried: Rungs) -> np.ndarray:
        """Move the columns that gain by it to these rungs, and say which did."""
        gains = np.asarray((tried != self.rungs).any(axis=1))
        if gains.any():
            found, before = self._weigh(tried), self.evidence.loglik
            gains &= found.loglik > before + _WORTHWHILE
            if gains.any():
                self.rungs = np.where(gains[:, None], tried, self.rungs)
                self.evidence = found._replace(loglik=np.where(gains, found.loglik, before))
        return gains

    def climb(self, *moves: np.ndarray) -> None:
        """Repeat each move, or its opposite, while it gains. All columns climb in the same passes."""
        for move in moves:
            waiting = np.ones(len(self.floors), bool)
            for by in (move, -move):
                moving = waiting
                while moving.any():
                    moving = self.offer(np.minimum(np.maximum(self.rungs + by * moving[:, None], self.least), _TOPS))
                    waiting = waiting & ~moving

    def climb_noise(self) -> None:
        self.climb(_UP[MEMORY], _UP[WILD])
        if self.rungs[:, WHITE].any():
            self.climb(_UP[WHITE], _UP[WHITE] + 2 * _UP[MEMORY], _UP[MEMORY])

    def recount(self) -> None:
        self.rate = _expected_rate(self.changes, self.span)
        self.kinds = (self.evidence.kinds + _KIND_PRIOR * self.usual) / (self.evidence.kinds.sum() + _KIND_PRIOR)
        self._weigh_fully()

    def extend(self, whole: Weigher) -> None:
        """Go on from the sample to the whole track, and learn the rate again if the sample was not typical."""
        self.weighers, self.span = [whole], whole.span
        self._weigh_fully()
        rate = _expected_rate(self.changes, self.span)
        if self.rate and not 0.2 < rate / self.rate < 5:
            self.rate = rate
            self._weigh_fully()

    def improve(self) -> None:
        """One round over everything."""
        before = self.score
        self.recount()
        self._narrow()
        if self.changes > 0.4:
            self.climb(_UP[TREND], _UP[JUMP], _UP[TURN])
        self.climb_noise()
        self.rounds += 1
        begun = self.rounds == 1 and self.changes > _FEW  # many changes take more than a round to show their rate
        self.settled = self.rounds >= MAX_ROUNDS or (self.score < before + _SETTLED and not begun)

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
        columns = self.assumed(self.rungs).columns
        memory = max(0.0, *map(neighbour_correlation, columns))
        caution = _CAUTION * memory + min(_TAIL_CAUTION[0] * columns[:, WILD].max(), _TAIL_CAUTION[1])
        if self.changes > _FEW and steady.rungs[:, WHITE].any() and not self.rungs[:, WHITE].any():
            caution += _DRIFT_CAUTION
        return float(self.score + some - steady.score - caution)


def _steady(weighers: list[Weigher], floors: np.ndarray, plain: Rungs, layered: bool) -> tuple[_Search, Rungs]:
    """The best account without changes, and the rungs of the best that adds no white noise."""
    near, far = np.mean([[_memories(column) for column in weigher.track.y.T] for weigher in weighers], axis=0).T
    steady = _Search(weighers, floors, _with(plain, {MEMORY: near}), None)
    steady.climb_noise()
    simple = steady.rungs
    for white in (0.3, 1.0, 3.0, 10.0, 100.0) if layered else ():
        steady.offer(_with(steady.rungs, {MEMORY: far, WHITE: white}))
    if steady.rungs is not simple:
        steady.climb_noise()
    return steady, simple


def _best_of(searches: list[_Search]) -> _Search:
    """Improve each while it gains and has hope."""
    for search in searches:
        while not search.settled and search.score > max(other.score for other in searches) - _HOPELESS:
            search.improve()
    return max(searches, key=lambda search: search.score)


def _changing(steady: _Search, simple: Rungs, plain: Rungs, layered: bool) -> _Search:
    """The best account with changes."""
    weighers, floors = steady.weighers, steady.floors
    searches = [_Search(weighers, floors, steady.rungs, 0.0)]
    if (steady.rungs[:, MEMORY] > plain[:, MEMORY]).any():
        searches.append(_Search(weighers, floors, plain, len(steady.evidence.probability) / 60))
        searches[0].recount()
        searches[0].offer(np.where(_UP[_NOISE].any(axis=0), simple, searches[0].rungs))
        searches[1].improve()
        frequent = searches[1].changes > _FEW and searches[1].rate > _RARE
        if frequent or searches[0].score > searches[1].score - _HOPELESS:
            searches[0].improve()
        if np.array_equal(searches[0].rungs[:, _NOISE], searches[1].rungs[:, _NOISE]):
            searches = [max(searches, key=lambda search: search.score)]
    best = _best_of(searches)
    if (
        layered and best.changes > _FEW and not best.rungs[:, WHITE].any()
    ):  # large steps hide a drift from the steady one
        drifting = _Search(weighers, floors, _with(best.rungs, {MEMORY: 0.9, WHITE: 3.0, JUMP: 4.0}), best.changes / 3)
        best = _best_of([drifting, best])
    best.recount()
    return best


def learn(track: Track, layered: bool = True) -> Learnt:
    """Unless `layered`, white noise is not tried on top of the autoregression."""
    (rows, m), length = track.y.shape, SAMPLE // _WINDOWS
    firsts = np.linspace(0, rows - length, _WINDOWS).astype(int)
    parts = [track] if rows <= SAMPLE else [track.part(slice(first, first + length)) for first in firsts]
    weighers, floors = [Weigher(part) for part in parts], np.array([_noise_floor(column) for column in track.y.T])
    first = {MEMORY: 0.0, JUMP: 3.0, WILD: 0.01, WHITE: 10.0 * (len(track.bars) > 0), TREND: 1.0}
    plain = _with(np.zeros((m, FLOOR), np.int64), first)
    steady, simple = _steady(weighers, floors, plain, layered)
    best = _changing(steady, simple, plain, layered)
    whole = weighers[0] if rows <= SAMPLE else Weigher(track, count_kinds=False)
    if rows > SAMPLE:
        best.extend(whole)
        steady.extend(whole)
        if best.score < steady.score + _DECISIVE:
            steady.climb(_UP[MEMORY])
    # Each pass takes the noise as known. Weighing the two accounts against each other allows for that.
    odds, winner = best.odds_against(steady), max(best, steady, key=lambda search: search.score)
    belief = 1 / (1 + np.exp(-np.clip(odds, -50, 50)))
    probability = best.evidence.probability
    if min(belief, best.changes) > _WORTH_A_LOOK:
        probability = whole.sharpened(best.assumed(best.rungs), probability)
    probability = probability * min(belief / min(probability.sum() + 1e-9, 1.0), 1.0)
    return Learnt(
        winner.assumed(winner.rungs)._replace(rate=best.rate),
        winner.score,
        probability,
        partial(whole.ends, probability),
    )
