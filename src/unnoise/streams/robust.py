"""Streams under `Robust()`: wild readings are set aside, and jumps raise an alarm once they are confirmed."""

import math
from functools import partial

import numpy as np

from unnoise._kernels import online, robust
from unnoise._kernels.history import Estimates
from unnoise._kernels.lanes import WIDTH
from unnoise.inference import engine
from unnoise.inference.robust.events import Search, jump_shapes
from unnoise.models import start
from unnoise.models.system import Readings, read_only
from unnoise.results import Estimate
from unnoise.streams.binding import bound
from unnoise.streams.driver import Entry, Setup, State
from unnoise.streams.linear import FAILURES, UNUSED, RowSystems
from unnoise.streams.rows import Row
from unnoise.streams.update import Reporter, Update

_KIND, _LAST_JUMP, _USED = range(3)  # the columns of the kernel's verdicts
_CLOCK = 2  # in `Stories.status`: the sum of all gaps so far


class RobustDriver(RowSystems):
    """The state is the search's stories, and then the row of the last alarm."""

    def __init__(self, setup: Setup, first: Row) -> None:
        if setup.method.adapt:
            raise ValueError("Robust(adapt=True) looks ahead, so it cannot follow a stream; use Robust()")
        super().__init__(setup, first)
        n, m = self.system.n_states, self.system.n_sensors
        self._search, self._step = Search(self.system, first.step or 1.0), first.step or 1.0
        self._space, self._status = engine.space_for(self.system, WIDTH), self._search.stories.status.data
        self._alarmed = np.full(1, -1)
        self.state = [*self._search.stories, self._alarmed]
        self._y, self._time, self._bars, self._change = np.zeros((1, m)), np.zeros(1), np.zeros((1, m)), np.zeros(1)
        self._out, self._verdicts = engine.new_estimates(1, n, m), np.zeros((1, _USED + m))
        self.cov = self._out.cov[:1]
        self.cov[:] = np.inf
        self._one_row = (self._y, self._time, self._bars, self._out, self._verdicts)
        self._take = self._bound(*self._one_row)
        fields = {name: values[:1] for name, values in self._out._asdict().items()}
        fields |= {"outlier": self._verdicts[:, _USED:], "jump": self._verdicts[:, _KIND], "change": self._change}
        self._fields = {name: values.data for name, values in fields.items()}
        is_jump = partial(np.less_equal, robust.JUMP)
        self._reporter = Reporter(self.state_names, outlier=np.logical_not, jump=is_jump, change=partial(np.less, 0))

    def _bound(
        self, y: np.ndarray, times: np.ndarray, error_var: np.ndarray, out: Estimates, verdicts: np.ndarray
    ) -> partial[None]:
        search, no_events = self._search, np.empty((0, 0))
        readings = Readings(read_only(y), read_only(times, 1), 1.0, read_only(error_var), UNUSED, UNUSED)
        arrays = search.prices, search.shapes, search.stories, search.choices, no_events, out, verdicts
        return bound(robust.search, self._space, self.system, readings, *arrays)

    def _alarm(self, last_jump: float, row: int) -> bool:
        """Whether the leading story has a jump since the last alarm."""
        if fresh := last_jump > self._alarmed.item():
            self._alarmed[0] = row
        return fresh

    def advance(self, before: Row | None, row: Row) -> Update:
        if self.move_to(before, row) or (row.step or 1.0) != self._step:
            self._step = row.step or 1.0
            self._search.shapes = jump_shapes(self.system, self._step)
            self._take = self._bound(*self._one_row)
        self._y[0], self._time[0] = row.y, self._status[_CLOCK] + row.gap
        self._bars[0] = 0.0 if row.error_var is None else row.error_var
        self._take()
        if not math.isfinite(sum(self._fields["mean"].tolist()[0])):
            raise ValueError(FAILURES[online.OVERFLOW])
        if self.still_wide():
            start.mark_unknown(self.first_system, self.cov, self._out.signal_sd[:1])
        self._change[0] = self._alarm(self._verdicts.item(_LAST_JUMP), row.number)
        return self._reporter.update(self._fields, row.flat, row.stamp)

    def advance_many(self, number: int, y: np.ndarray, gaps: np.ndarray, error_var: np.ndarray) -> np.ndarray:
        out, verdicts = engine.new_estimates(len(y), self.system.n_states, 1), np.empty((len(y), _USED + 1))
        times = np.cumsum(np.append(self._status[_CLOCK], gaps))[1:]  # rounded as when they are added one by one
        self._bound(y[:, None], times, error_var[:, None], out, verdicts)()
        if not np.isfinite(out.mean[:-1]).all():
            raise ValueError(FAILURES[online.OVERFLOW])
        jumps, changes = verdicts[:, _LAST_JUMP], np.zeros(len(y))
        for t in (0, *(np.flatnonzero(jumps[1:] != jumps[:-1]) + 1).tolist()):
            changes[t] = self._alarm(jumps[t], number + t)
        return np.column_stack([out.signal[:-1], out.signal_sd[:-1], verdicts[:, _USED] == 0, changes])

    def folded_in(self, updates: list[Update], late: Row, replaced: State) -> Update:
        """`outlier` is about the late reading, and the rows that were taken again raise no alarm twice."""
        self._verdicts[0, _USED:] = np.logical_not(updates[0].outlier)
        self._change[0] = any(update.change for update in updates) and replaced[-1].item() < late.number
        return self._reporter.update(self._fields, late.flat, updates[-1].time)

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        raise ValueError("a stream with Robust() does not smooth; smooth the readings with smooth(method=Robust())")
