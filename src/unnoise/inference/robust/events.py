"""Finding the wild readings and the jumps of a series, and turning them into an ordinary linear problem."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unnoise._kernels import robust
from unnoise._kernels.constants import ROTATION
from unnoise._kernels.history import Estimates
from unnoise._kernels.lanes import WIDTH
from unnoise.inference import engine
from unnoise.models.system import Readings, System
from unnoise.series import Series

# The least and greatest chances of a row being wild, a jump, or a restart. Between them the data decide.
_RAREST = np.array([2e-3, 2e-5, 1e-5])
_COMMONEST = np.array([0.2, 0.01, 0.005])
DEAREST = -np.log(_RAREST)
_CONFIRMED = 3  # fewer readings than this before the first jump, or from the last one on, are wild


class Events(NamedTuple):
    """What happened in a series, in time order."""

    wild: np.ndarray  # like y
    rows: np.ndarray  # of the jumps
    restarts: np.ndarray  # for each jump: 1 if the rates of change jumped too, otherwise 0
    squares: np.ndarray  # (jumps, sensors): squared sizes

    @classmethod
    def without_jumps(cls, wild: np.ndarray) -> "Events":
        return cls(wild, np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, wild.shape[1])))

    def differences(self, other: "Events") -> int:
        return int(np.count_nonzero(self.wild != other.wild)) + len(np.setxor1d(self.rows, other.rows))

    def prices(self) -> np.ndarray:
        """Minus the log chance of each kind of event. One event alone does not make its kind any likelier."""
        if np.count_nonzero(self.wild) + len(self.rows) < 2:
            return DEAREST
        counts = np.array([self.wild.any(axis=1).sum(), len(self.rows) - self.restarts.sum(), self.restarts.sum()])
        return np.asarray(-np.log(np.clip((counts - 1) / len(self.wild), _RAREST, _COMMONEST)))


def suspects(y: np.ndarray, first: int | None = None) -> np.ndarray:
    """Readings far outside their neighbours, found with no model, so that a first fit is not thrown by them.

    Only the `first` so many rows are judged, or all.
    """
    found = np.zeros(y[:first].shape, bool)
    for k, column in enumerate(y.T):
        rows = (column == column).nonzero()[0]
        if (count := len(rows)) < 9:
            continue
        values, half, own = column[rows], min(7, (count - 1) // 2), np.arange(rows.searchsorted(len(found)))
        centre = np.minimum(np.maximum(own, half), count - 1 - half)
        distance = np.abs(values[own] - _ranked(values, centre - half, 2 * half + 1, half))
        steps = np.abs(values[1:] - values[:-1])
        usual = np.sort(steps[steps > 0])
        least = np.interp(0.4 * (len(usual) - 1), np.arange(len(usual)), usual) if len(usual) else 0.0
        reach = 7 + np.abs(own - centre)  # more where the reading is off its window's centre
        if len(own := own[distance > reach * least]):
            nearby = _ranked(np.pad(steps, 16, "reflect"), own, 32, 15)
            found[rows[own], k] = distance[own] > reach[own] * nearby
    return found


def _ranked(values: np.ndarray, starts: np.ndarray, width: int, rank: int) -> np.ndarray:
    """The value of a given rank in each window."""
    return np.asarray(np.sort(values[starts[:, None] + np.arange(width)])[:, rank])


def jump_shapes(system: System, step: float) -> np.ndarray:
    """(2, sensors, states): the variance that a jump, and a restart, of size 1 in a sensor gives each state."""
    n, m = system.n_states, system.n_sensors
    H, shapes = system.observation[0].reshape(-1, m, n), np.zeros((2, m, n))
    blocks = [(first, size) for kind, first, size in system.blocks.tolist() if kind != ROTATION]
    for k in range(m):
        levels = [(first, size) for first, size in blocks if not np.count_nonzero(H[:, k, first] != 1)]
        if levels:
            first, size = levels[0]
            shapes[0, k, first], shapes[1, k, first : first + size] = 1.0, step ** (-2.0 * np.arange(size))
            continue
        effect, later = np.sqrt((H[:, k] ** 2).mean(axis=0)), H[0, k]
        shapes[0, k, effect > 0] = effect[effect > 0] ** -2.0
        for _ in range(min(n, 3)):
            later = system.transition[0, 0].reshape(n, n) @ later
            effect = np.where(effect > 0, effect, np.abs(later))
        shapes[1, k, effect > 0] = effect[effect > 0] ** -2.0
    return shapes


class Search:
    """The search over one series. It can be fed in pieces: `stories` is all that it carries between them."""

    def __init__(self, system: System, step: float, prices: np.ndarray | None = None) -> None:
        n, m = system.n_states, system.n_sensors
        self.system, self.shapes = system, jump_shapes(system, step)
        self.prices = DEAREST if prices is None else prices
        self.stories = robust.Stories(
            np.zeros((WIDTH, n * (n + 2))),
            np.array([0.0] + [np.inf] * (WIDTH - 1)),
            np.array([-1] * WIDTH),
            np.full((WIDTH, m), np.nan),
            np.array([0.0, 0.0, 0.0, 1.0]),
        )
        errors, variances, used, wild = np.zeros((4, WIDTH, m))
        picks = np.zeros((WIDTH, 3), np.int64)
        self.choices = robust.Choices(errors, variances, np.zeros((WIDTH, 4)), picks, used, np.zeros((WIDTH, n)), wild)
        self._space = engine.space_for(system, WIDTH)

    def _run(self, readings: Readings, room: int, out: Estimates) -> tuple[np.ndarray, np.ndarray]:
        m = self.system.n_sensors
        events, verdicts = np.empty((room, 3 + m)), np.empty((len(out.mean) - 1, 2 + m))
        arrays = (self.prices, self.shapes, self.stories, self.choices, events, out, verdicts)
        robust.search(self._space, self.system, readings, *arrays)
        return events, verdicts

    def filter(self, readings: Readings) -> tuple[Estimates, np.ndarray, np.ndarray]:
        """What is believed at each row, from that row and those before: estimates, wild readings, and events."""
        out = engine.new_estimates(len(readings.y), self.system.n_states, self.system.n_sensors)
        verdicts = self._run(readings, 0, out)[1]
        return out, verdicts[:, 2:] == 0, verdicts[:, 0] >= robust.JUMP

    def events(self, readings: Readings) -> Events:
        """The likeliest story of a whole series."""
        records = self._run(readings, WIDTH * len(readings.y), engine.new_estimates(0, 1, 1))[0]
        chain, index = [], int(self.stories.last_event[self.stories.cost.argmin()])
        while index >= 0:
            chain.append(index)
            index = int(records[index, 0])
        wild, records = np.zeros(readings.y.shape, bool), records[chain[::-1]]
        if not chain:
            return Events.without_jumps(wild)
        rows, kinds = records[:, 1:3].T.astype(np.int64)
        wild[rows[kinds == robust.WILD]] = records[kinds == robust.WILD, 3:] > 0
        jumps = np.flatnonzero(kinds >= robust.JUMP)
        taken = (readings.y == readings.y) & ~wild
        for end in (0, -1) if len(taken) > 4 * _CONFIRMED else ():
            while len(jumps):
                edge = slice(rows[jumps[end]], None) if end else slice(rows[jumps[end]])
                if np.count_nonzero(taken[edge].any(axis=1)) >= _CONFIRMED:
                    break
                wild[edge] |= taken[edge] & (records[jumps[end], 3:] > 0)
                jumps = np.delete(jumps, end)
        return Events(wild, rows[jumps], kinds[jumps] - robust.JUMP, records[jumps, 3:])


def find_events(system: System, series: Series, earlier: Events | None = None) -> Events:
    """Search a series. The `earlier` events say how common each kind is."""
    n, search = system.n_states, Search(system, series.timeline.step, None if earlier is None else earlier.prices())
    opening = (series.y == series.y).any(axis=1).nonzero()[0][: 4 * n + 40]
    early = suspects(series.y[opening], n)  # until the state is known, the search must take readings on trust
    if not np.count_nonzero(early):
        return search.events(engine.readings_of(series))
    doubted = np.zeros(series.y.shape, bool)
    doubted[opening[:n]] = early
    events = search.events(engine.readings_of(replace(series, y=np.where(doubted, np.nan, series.y))))
    return events._replace(wild=events.wild | doubted)


def adjusted(series: Series, events: Events, system: System) -> Series:
    """The series without its wild readings, and with room for its jumps.

    A jump after missing rows may have come at any time since the last reading, so its variance is spread over them.
    """
    if not (len(events.rows) or np.count_nonzero(events.wild)) and series.jump_var is None:
        return series
    y = np.where(events.wild, np.nan, series.y)
    if not len(events.rows):
        return replace(series, y=y, jump_var=None)
    shapes, times = jump_shapes(system, series.timeline.step), series.timeline.offsets
    jump_var = np.zeros((len(y), system.n_states))
    for k, column in enumerate(y.T):
        taken, own = np.flatnonzero(column == column), events.squares[:, k] > 0
        after = np.searchsorted(taken, events.rows[own])
        first, last = np.append(taken, 0)[after - 1] + 1, np.append(taken, len(y) - 1)[after]
        lengths = np.maximum(last - first + 1, 0)
        jump = np.arange(len(first)).repeat(lengths)
        rows = np.arange(len(jump)) + (first - lengths.cumsum() + lengths)[jump]
        gaps = times[rows] - times[rows - 1] + 1e-9 * series.timeline.step
        shares = events.squares[own, k][jump] * gaps / np.bincount(jump, gaps)[jump] if len(jump) else gaps
        np.add.at(jump_var, rows, shares[:, None] * shapes[events.restarts[own][jump], k])
    return replace(series, y=y, jump_var=jump_var)
