"""Streams under linear models, which are exact."""

from abc import abstractmethod
from functools import partial
from struct import Struct
from typing import Any

import numpy as np

from unnoise._kernels import online
from unnoise.inference import engine
from unnoise.models import start
from unnoise.models.base import LinearModel
from unnoise.models.system import Readings, System, read_only
from unnoise.results import Estimate
from unnoise.streams.binding import bound
from unnoise.streams.driver import Driver, Entry, Setup, State
from unnoise.streams.pieces import Pieces
from unnoise.streams.rows import Row
from unnoise.streams.update import Form, Update

FAILURES = {
    online.TOO_LARGE: "y is too large; give finite values, or NaN for missing",
    online.RULED_OUT: "the model rules this reading out; give it some measurement noise (noise_sd, observation_cov)",
    online.OVERFLOW: "the state overflows: transition makes it grow without bound while no sensor sees it",
}
UNUSED, NO_TIMES = read_only(None), read_only(None, 1)


class RowSystems(Driver):
    """Finds the arrays of the model for each row."""

    cov: np.ndarray  # its first matrix is the covariance after the newest row

    def __init__(self, setup: Setup, first: Row) -> None:
        if not isinstance(setup.model, LinearModel):
            raise ValueError(f"{setup.method!r} works with linear models, and this is a {type(setup.model).__name__}")
        self.pieces = pieces = Pieces.settle(setup.model, first, setup.irregular)
        self.timed, self.grids = pieces.timed, pieces.grids
        self.assumes_step = first.step is None and Pieces(setup.model, False).awaits_step
        first = first._replace(gap=self.grids[0] if self.grids else first.gap)
        self.system_gap, self.constant = first.gap, not pieces.by_row and first.inputs is None
        self.system = self.first_system = self._system_between([first])
        self._unknown_above = start.unknown_above(self.system)[0] if self.system.wide.size else None
        model, series = pieces.cut([first._replace(flat=False)])
        self.state_names = model.state_names(series)
        self.continuous = int(self.system.blocks[:, 2].sum()) == self.system.n_states
        self.any_gap = self.continuous and not self.grids

    def _system_between(self, rows: list[Row]) -> System:
        model, series = self.pieces.cut(rows)
        system = model.system(series)
        stacks = [stack[:, :1] for stack in system[:3]] + [stack[:, -1:] for stack in system[3:9]]
        return System._make([*map(np.ascontiguousarray, stacks), *system[9:]])

    def move_to(self, before: Row | None, row: Row) -> bool:
        """Make `system` the step to `row` and the sensors there. Says whether it changed."""
        if self.constant and (before is None or self.continuous or row.gap == self.system_gap):
            return False
        rows = [row._replace(gap=self.system_gap)] if before is None else [before, row]
        self.system, self.system_gap = self._system_between(rows), rows[-1].gap
        return True

    def is_steady(self, newest: Row) -> bool:
        """Whether `system` serves the next rows as it is, if they come `system_gap` apart or `any_gap` holds."""
        plain = newest.stamp is None or not newest.monthly
        return self.constant and bool(newest.step) and plain and not self.still_wide()

    def still_wide(self) -> bool:
        """Whether some state has yet to leave the wide variance that stands for its diffuse start."""
        return self._unknown_above is not None and bool((self.cov[0].diagonal() > self._unknown_above).any())

    @abstractmethod
    def advance_many(self, number: int, y: np.ndarray, gaps: np.ndarray, error_var: np.ndarray) -> np.ndarray:
        """Take in rows of one sensor, from row `number` on, under the present `system`, exactly as `advance` would.

        Returns a row of signal, sd, outlier and change for each. After an error the caller restores `state`.
        """


class LinearDriver(RowSystems):
    def __init__(self, setup: Setup, first: Row) -> None:
        super().__init__(setup, first)
        n, m = self.system.n_states, self.system.n_sensors
        space, self.at = engine.space_for(self.system), online.places(n, m)
        at, self.memory = self.at, np.zeros(self.at.arena + len(space.arena))
        self.state, self._bars, self.gap = [self.memory[: at.y]], self.memory[at.error_var : at.arena], np.nan
        self.put = partial(Struct(f"{m}d").pack_into, self.memory.data, 8 * at.y)  # the next row, if it has m > 1
        self.take = bound(online.advance, self.memory, space.n, space.m, numbers=1)
        self.report, self.cov = self.memory[: at.d].data.tobytes, self.memory[at.cov : at.signal].reshape(1, n, n)
        fields = {"loglik": (online.LOGLIK, 1, ()), "mean": (at.mean, n, (n,)), "cov": (at.cov, n * n, (n, n))}
        self.forms = [
            Form(fields | {name: (getattr(at, name), m, shape) for name in ("signal", "signal_sd")}, self.state_names)
            for shape in ((m,), ())
        ]
        # The prior is factored as if it were a process noise.
        self.memory[at.mean : at.cov], self.memory[at.Q : at.noise_U] = (
            self.system.initial_mean,
            self.system.initial_cov,
        )
        online.retime(self.memory, n, m, self.system.blocks[:0], self.system.rates, 0.0)
        self.memory[at.d : at.U] = self.memory[at.noise_d : at.H]
        self.memory[at.U : at.Ft] = self.memory[at.noise_U : at.noise_d]
        self.memory[online.LOGLIK] = engine.loglik_of(
            start.as_if_diffuse(np.zeros((1, 3)), self.system, np.zeros(1, int))[0]
        )
        self._load()

    @property
    def rows(self) -> int:
        """How many it has taken."""
        return int(self.memory[online.ROWS])

    def _load(self) -> None:
        at, system = self.at, self.system
        for place, stack in zip(
            (at.Ft, at.offset, at.Q, at.H, at.sensor_offset, at.variance, at.R), system, strict=False
        ):
            self.memory[place : place + stack.size] = stack.ravel()
        self.memory[online.CORRELATED], self.gap = system.observation_cov.size > 0, np.nan
        n, m = system.n_states, system.n_sensors
        self._retime = bound(online.retime, self.memory, n, m, system.blocks, system.rates, numbers=1)

    def retime(self, gap: float) -> None:
        self._retime(gap)
        self.gap = gap

    def restore(self, snapshot: bytes) -> None:
        super().restore(snapshot)
        self._load()

    def advance(self, before: Row | None, row: Row) -> Update:
        if self.move_to(before, row):
            self._load()
        if row.gap != self.gap:
            self.retime(row.gap)
        self.put(*(y := row.y.tolist()))
        if row.error_var is not None:
            self._bars[:] = row.error_var
        try:
            failure = self.take(y[0])
        finally:
            if row.error_var is not None:
                self._bars[:] = 0.0
        if failure:
            raise ValueError(FAILURES[failure])
        if self.still_wide():
            start.mark_unknown(self.first_system, self.cov, self.memory[None, self.at.signal_sd : self.at.d])
        update = Update()
        update._data, update._form, update._time = self.report(), self.forms[row.flat], row.stamp
        return update

    def advance_many(self, number: int, y: np.ndarray, gaps: np.ndarray, error_var: np.ndarray) -> np.ndarray:
        at, found = self.at, list[float]()
        memory: Any = self.memory.data  # quicker than an array to index
        for value, gap, variance in zip(y.tolist(), gaps.tolist(), error_var.tolist(), strict=True):
            if gap != self.gap:
                self.retime(gap)
            memory[at.error_var] = variance
            failure = self.take(value)
            memory[at.error_var] = 0.0
            if failure:
                raise ValueError(FAILURES[failure])
            found += (memory[at.signal], memory[at.signal_sd], 0.0, 0.0)
        return np.reshape(found, (-1, 4))

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        """The batch smoother, from a made-up row before the first: its state is z, which U' turns into the belief."""
        at, n = self.at, self.system.n_states
        kept = np.array([state[0] for state in (states[0], *states)])
        moves = kept[1:].copy()
        moves[0, at.Ft : at.offset], moves[0, at.offset : at.Q] = kept[0, at.U : at.Ft], kept[0, at.mean : at.cov]
        moves[0, at.Q : at.noise_U] = 0.0
        stacks = [moves[:, at.Ft : at.offset], moves[:, at.offset : at.Q], moves[:, at.Q : at.noise_U]]
        stacks += [
            kept[:, at.H : at.sensor_offset],
            kept[:, at.sensor_offset : at.variance],
            kept[:, at.variance : at.R],
        ]
        R = kept[:, at.R :] * kept[:, [online.CORRELATED]]
        stacks += [R if R.any() else R[:1, :0], np.zeros((1, n)), np.diag(kept[0, at.d : at.U]).reshape(1, -1)]
        system = System._make([*(stack[None].copy() for stack in stacks), self.system.blocks[:0], *self.system[10:]])
        series = self.pieces.series(rows)
        y = np.vstack([np.full((2, series.y.shape[1]), np.nan), series.y[1:]])
        bars = None if series.error_var is None else np.vstack([series.error_var[:1], series.error_var])
        out = engine.run_smoother(system, Readings(read_only(y), NO_TIMES, 1.0, read_only(bars), UNUSED, UNUSED))[0]
        mean, cov, signal, sd = (values[1:-1] for values in out)
        start.mark_unknown(self.first_system, cov, sd)
        shaped, loglik = series.labels.shaped, float(kept[-1, online.LOGLIK])
        return Estimate(mean, cov, loglik, shaped(signal), shaped(sd), self.state_names, series=series)
