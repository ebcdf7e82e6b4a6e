"""Streams under `Robust()`: wild readings are set aside, and jumps raise an alarm once they are confirmed."""

import math

import numpy as np

from unnoise._kernels import online, robust
from unnoise.inference.robust.events import Search, jump_shapes
from unnoise.models import start
from unnoise.models.system import Readings, read_only
from unnoise.results import Estimate
from unnoise.streams.driver import Entry, Setup, State
from unnoise.streams.linear import FAILURES, NO_TIMES, UNUSED, RowSystems
from unnoise.streams.rows import Row
from unnoise.streams.update import Reporter, Update


class RobustDriver(RowSystems):
    def __init__(self, setup: Setup, first: Row) -> None:
        if setup.method.adapt:
            raise ValueError("Robust(adapt=True) looks ahead, so it cannot follow a stream; use Robust()")
        super().__init__(setup, first)
        self._search, self._step = Search(self.system, first.step or 1.0), first.step or 1.0
        self._reporter = Reporter(self.state_names)
        self.state = [*self._search.stories, np.full(1, -1)]  # and the row of the last alarm

    def advance(self, before: Row | None, row: Row) -> Update:
        if self.move_to(before, row) or (row.step or 1.0) != self._step:
            self._search.system, self._step = self.system, row.step or 1.0
            self._search.shapes = jump_shapes(self.system, self._step)
        bars = UNUSED if row.error_var is None else read_only(row.error_var[None])
        out, wild, jump = self._search.filter(Readings(read_only(row.y[None]), NO_TIMES, row.gap, bars, UNUSED, UNUSED))
        if not math.isfinite(sum(out.mean[0].tolist())):
            raise ValueError(FAILURES[online.OVERFLOW])
        start.mark_unknown(self.first_system, out.cov[:1], out.signal_sd[:1])
        flags = np.array([[jump[0], self._alarm(row.number)]], float)
        fields = {"mean": out.mean, "cov": out.cov, "signal": out.signal, "signal_sd": out.signal_sd}
        fields |= {"outlier": 1.0 * (wild & (row.y == row.y)), "jump": flags[:, 0], "change": flags[:, 1]}
        return self._reporter.update(fields, row.flat, row.stamp)

    def _alarm(self, row: int) -> bool:
        """Whether the leading story has a jump since the last alarm. Stories inherit `last_event` as they split."""
        stories, alarmed = self._search.stories, self.state[-1]
        stories.last_event[self._search.choices.picks[:, 1] >= robust.JUMP] = row
        if fresh := bool(stories.last_event[stories.cost.argmin()] > alarmed[0]):
            alarmed[0] = row
        return fresh

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        raise ValueError("a stream with Robust() does not smooth; smooth the readings with smooth(method=Robust())")
