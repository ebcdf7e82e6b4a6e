"""Streams under switching models, by the mixture Kalman filter."""

from itertools import chain
from typing import Any

import numpy as np

from unnoise._kernels import mixture
from unnoise._kernels.particles import MODE
from unnoise.inference import switching
from unnoise.inference.switching.verbs import as_switching, passes_of
from unnoise.results import Estimate
from unnoise.streams.binding import bound
from unnoise.streams.driver import Driver, Entry, Setup, State, rows_of
from unnoise.streams.pieces import Pieces
from unnoise.streams.rows import Row, skipped_rows
from unnoise.streams.update import Reporter, Update

_FIELDS = ("mean", "cov", "signal", "signal_sd", "mode_probability", "recent_change", "noise_var")


class SwitchingDriver(Driver):
    def __init__(self, setup: Setup, first: Row) -> None:
        model, self._method = as_switching(setup.model), setup.method
        self._pieces = pieces = Pieces.settle(model, first, setup.irregular)
        self.timed, self.grids = pieces.timed, pieces.grids
        self.assumes_step = first.step is None and Pieces(model, False).awaits_step
        self._first_gap = self.grids[0] if self.grids else first.gap
        model, series = pieces.cut([first._replace(gap=self._first_gap)])
        self._particles, names = switching.start(model, series, self._method), model.state_names(series)
        self._reporter, self._variance_reporter = Reporter(names), Reporter(names, signal_sd=np.sqrt)
        self._gap, self._wide = np.nan, True  # whether some state may still be unknown
        self._alike = len(self._particles) == 1 and not pieces.by_row and first.inputs is None
        self.state = list(chain(*self._particles))

    def _prepare(self, before: Row, row: Row) -> None:
        """Bind the kernel to the model's arrays for this gap. It reads row 1 of a series of two."""
        passes = passes_of(*self._pieces.cut([before._replace(error_var=0 * row.y), row]), self._method)[0]
        out, particles = passes.moments(1), self._particles[0]
        self._factors = np.ones((2, passes.m))
        trace: dict[str, Any] = {"noise": self._factors} if passes.method.learn_noise else {}
        self._take = bound(mixture.advance, *passes.arguments(particles, 1, 2, out, **trace))
        self._passes, self._gap, self._out, self._noise_var = passes, row.gap, out, np.empty((1, passes.m))
        self._fields = {name: values.data for name, values in zip(_FIELDS, (*out, self._noise_var), strict=True)}
        self._fields["loglik"] = particles.loglik.data

    def _advance_alike(self, before: Row, row: Row) -> Update:
        if row.gap != self._gap:
            self._prepare(before, row)
        passes, out = self._passes, self._out
        series, factors = passes.series, self._factors
        assert series.error_var is not None
        series.y[1], series.error_var[1] = row.y, 0.0 if row.error_var is None else row.error_var
        passes.require_possible(self._take())
        self._noise_var[:] = passes.noise_var(out, factors, 1)
        return self._variance_reporter.update(self._fields, row.flat, row.stamp)

    def advance(self, before: Row | None, row: Row) -> Update:
        if self._alike and before is not None and not self._wide:
            return self._advance_alike(before, row)
        rows = [row._replace(gap=self._first_gap)] if before is None else [before, row]
        found = switching.advance(*self._pieces.cut(rows), self._method, self._particles)
        self._wide = not np.isfinite(found.cov).all()
        fields = {name: np.ascontiguousarray(getattr(found, name)) for name in _FIELDS}
        for name in ("signal", "signal_sd", "noise_var"):
            fields[name] = fields[name].reshape(1, -1)
        return self._reporter.update(fields | {"loglik": np.array([found.loglik])}, row.flat, row.stamp)

    def restore(self, snapshot: bytes) -> None:
        super().restore(snapshot)
        self._wide = True

    def _grouped(self, state: State) -> list:
        copies = (array.copy() for array in state)
        return [type(own)(*(next(copies) for _ in own)) for own in self._particles]

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        lead = [] if before.row is None else [before.row, *skipped_rows(before.row, rows[0])]
        state = self.state_in(before.snapshot)
        found = switching.advance(*self._pieces.cut(lead + rows), self._method, self._grouped(state), True)
        return rows_of(found, list(range(len(found.mean)))[-len(rows) :])

    def check(self, state: State) -> None:
        super().check(state)
        modes, most = len(self._pieces.model.labels), (self._method or switching.Mixture()).particles
        for particles in self._grouped(state):
            count, rows = particles.counters[:2]
            known = np.isin(particles.table[MODE, :count], np.arange(modes + 1)).all()
            if not (1 <= count <= most and rows >= 0 and known and not np.isnan(particles.table[:, :count]).any()):
                raise ValueError("its particles do not fit its model")
