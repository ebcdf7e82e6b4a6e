"""Streams under switching models, by the mixture Kalman filter."""

from itertools import chain

import numpy as np

from unnoise._kernels.particles import MODE
from unnoise.inference import switching
from unnoise.inference.switching.passes import Passes
from unnoise.inference.switching.verbs import as_switching, passes_of
from unnoise.results import Estimate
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
        self._particles = switching.start(*pieces.cut([first._replace(gap=self._first_gap)]), self._method)
        self._reporter: Reporter | None = None
        self._passes: dict[float, Passes] = {}  # for the last gap, where every row has the same model
        self._alike = len(self._particles) == 1 and not pieces.by_row and first.inputs is None
        self.state = list(chain(*self._particles))

    def _advance_alike(self, before: Row, row: Row, reporter: Reporter) -> Update:
        """Reuse the model's arrays from the row before."""
        if row.gap not in self._passes:
            self._passes = {
                row.gap: passes_of(*self._pieces.cut([before._replace(error_var=None), row]), self._method)[0]
            }
        passes, particles = self._passes[row.gap], self._particles[0]
        passes.series.y[1] = row.y
        out, factors = passes.filter(particles, 1)
        values = (
            *out[:3],
            np.sqrt(out.signal_var),
            out.mode_probability,
            out.recent,
            passes.noise_var(out, factors, 1),
        )
        return reporter.update(
            dict(zip(_FIELDS, values, strict=True)) | {"loglik": particles.loglik}, row.flat, row.stamp
        )

    def advance(self, before: Row | None, row: Row) -> Update:
        if self._alike and before is not None and self._reporter is not None and row.error_var is None:
            return self._advance_alike(before, row, self._reporter)
        rows = [row._replace(gap=self._first_gap)] if before is None else [before, row]
        found = switching.advance(*self._pieces.cut(rows), self._method, self._particles)
        self._reporter = self._reporter or Reporter(found.state_names)
        fields = {name: getattr(found, name) for name in _FIELDS} | {"loglik": np.array([found.loglik])}
        for name in ("signal", "signal_sd", "noise_var"):
            fields[name] = fields[name].reshape(1, -1)
        return self._reporter.update(fields, row.flat, row.stamp)

    def _grouped(self, state: State) -> list:
        copies = (array.copy() for array in state)
        return [type(own)(*(next(copies) for _ in own)) for own in self._particles]

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        lead = [] if before.row is None else [before.row, *skipped_rows(before.row, rows[0])]
        found = switching.advance(*self._pieces.cut(lead + rows), self._method, self._grouped(before.state), True)
        return rows_of(found, list(range(len(found.mean)))[-len(rows) :])

    def check(self, state: State) -> None:
        super().check(state)
        modes, most = len(self._pieces.model.labels), (self._method or switching.Mixture()).particles
        for particles in self._grouped(state):
            count, rows = particles.counters[:2]
            known = np.isin(particles.table[MODE, :count], np.arange(modes + 1)).all()
            if not (1 <= count <= most and rows >= 0 and known and not np.isnan(particles.table[:, :count]).any()):
                raise ValueError("its particles do not fit its model")
