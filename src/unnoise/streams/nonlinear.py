"""Streams under nonlinear models, and those that learn their parameters as they go."""

import math
from typing import Any

import numpy as np

from unnoise._kernels import nonlinear
from unnoise._kernels.nonlinear import Rows
from unnoise.inference import engine
from unnoise.inference.nonlinear import running
from unnoise.inference.nonlinear.running import Diverged, Runner, Track, as_rows
from unnoise.inference.nonlinear.verbs import general
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.symbolic.foreign import raise_pending
from unnoise.results import Estimate
from unnoise.series import Series, prepare
from unnoise.streams.binding import bound
from unnoise.streams.driver import Driver, Entry, Setup, State
from unnoise.streams.pieces import Pieces
from unnoise.streams.rows import Row
from unnoise.streams.update import Reporter, Update

_LOG_2_PI = math.log(2 * math.pi)


class NonlinearDriver(Driver):
    """The state is the runner's, and then the log-likelihood."""

    def __init__(self, setup: Setup, first: Row) -> None:
        self._begin(general(setup.model, _series([first])), first)
        self._runner = Runner(self.model, setup.method, self._n_inputs)
        self._reporter = Reporter(self.model.state_names)
        self.state = [*self._runner.start(), np.zeros(1)]
        self._carried, stage = running.State(*self.state[:2]), self._runner.stage
        self._out = engine.new_estimates(0, stage.n, len(first.y))
        self._as_found = not len(stage.signal.angles) and stage.own.stop - stage.own.start == stage.n
        self._fields = {name: values.data for name, values in (self._out._asdict() | {"loglik": self.state[2]}).items()}
        self._scores = np.empty(3)
        arguments = self._runner.arguments(self._carried, self._row, self._scores, out=self._out)
        self._take = bound(nonlinear.forward, *arguments)

    def _begin(self, model: Nonlinear, first: Row) -> None:
        model.require_sensors(_series([first]))
        self.model, self.timed, self._n_inputs = model, model.timed, 0 if first.inputs is None else len(first.inputs)
        # The kernels read the next row through read-only views of these.
        self._y, self._bars, self._inputs = (np.zeros((1, size)) for size in (len(first.y),) * 2 + (self._n_inputs,))
        self._row = as_rows(self._y, 1.0, self._bars, self._inputs if self._n_inputs else None)

    def _gap(self, row: Row) -> float:
        """Where no time has been told yet, it is the model's usual one."""
        told = (row.number or row.step) if row.stamp is not None else row.step not in (None, 1.0)
        return row.gap if told else self.model.usual_gap

    def _rows(self, rows: list[Row]) -> Rows:
        series = _series(rows)
        return as_rows(series.y, list(map(self._gap, rows)), series.error_var, series.inputs)

    def _filter(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Take in `_row`. Returns its scores, and the fields of its update."""
        done, scores = self._take(), self._scores
        raise_pending()
        if not done:
            raise Diverged(0)
        if self._as_found:
            return scores, self._fields
        return scores, self._fields_of(running.as_track(self._runner.stage, self._out, 1, scores))

    def _fields_of(self, track: Track) -> dict[str, np.ndarray]:
        return dict(zip(track._fields[:4], map(np.ascontiguousarray, track), strict=False)) | {"loglik": self.state[2]}

    def advance(self, before: Row | None, row: Row) -> Update:
        self._y[0], self._row.gaps[0] = row.y, self._gap(row)
        self._bars[0] = 0.0 if row.error_var is None else row.error_var
        if self._n_inputs:
            self._inputs[0] = row.inputs
        try:
            scores, fields = self._filter()
        except Diverged:
            raise Diverged(row.number) from None
        logs, squares, count = scores.tolist()
        if squares == math.inf:
            raise ValueError("the model rules this reading out; give it some measurement noise (observation_cov)")
        self.state[2][0] -= 0.5 * (logs + squares + count * _LOG_2_PI)
        return self._reporter.update(fields, row.flat, row.stamp)

    def _smoother(self, state: State) -> tuple[Runner, running.State]:
        """A runner whose prior is the belief in `state`."""
        args, memory = state[0].copy(), state[1].copy()
        memory[0] = 0.0
        return self._runner, running.State(args, memory)

    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        runner, start = self._smoother(states[0])
        track = runner.smooth(start, self._rows([rows[0]._replace(y=rows[0].y * np.nan), *rows[1:]]))
        series = _series(rows)
        signal, sd = series.labels.shaped(track.signal), series.labels.shaped(track.signal_sd)
        return Estimate(
            track.mean, track.cov, float(states[-1][2][0]), signal, sd, self.model.state_names, series=series
        )


class DualDriver(NonlinearDriver):
    def __init__(self, setup: Setup, first: Row) -> None:
        from unnoise.inference.dual.running import Learner
        from unnoise.inference.dual.starting import learnable, pretrained

        if (setup.method.passes or 1) > 1:
            raise ValueError(f"passes is {setup.method.passes}, but a stream sees each reading once; leave it out")
        sample = _series([first]) if setup.sample is None else prepare(setup.sample)
        if setup.sample is not None and first.inputs is not None:
            sample = prepare(sample.y, inputs=np.tile(first.inputs, (len(sample.y), 1)))
        given, method = learnable(setup.model, sample, setup.method) or (setup.model, setup.method)
        self._begin(given.general(sample), first)
        covariances = (np.ravel(getattr(self.model.noise, name)) for name in ("process_cov", "observation_cov"))
        unguessed = any(getattr(entry, "start", 1.0) is None for cov in covariances for entry in cov)
        if setup.sample is None and (
            unguessed or (getattr(setup.model, "scale", 1.0) is None and "weights" in setup.model.free)
        ):
            raise ValueError(
                "the first guesses for what is to be learnt come from readings; "
                "give OnlineFilter(model, sample=some readings), or the guesses as Free(start)"
            )
        self._learner = learner = Learner(self.model, method, self._n_inputs)
        self.state = [*learner.start(pretrained(given, learner, sample)), np.zeros(1)]
        self._carried, self._reporter = running.State(*self.state[:2]), Reporter(self.model.state_names, learner.names)

    def _filter(self) -> tuple[np.ndarray, dict[str, Any]]:
        track, values, _ = self._learner.filter(self._carried, self._row)
        return track.scores, self._fields_of(track) | {"params": np.ascontiguousarray(values)}

    def _smoother(self, state: State) -> tuple[Runner, running.State]:
        """The values learnt so far are taken as known. A joint filter's are the first entries of its belief."""
        runner, n = Runner(self.model, None, self._n_inputs), self._learner.stage.n
        belief, own = state[1][1 : 1 + n * (n + 2)].reshape(n + 2, n), slice(n - runner.stage.n, n)
        prior = np.vstack([belief[0, own], (belief[2:].T * belief[1] @ belief[2:])[own, own]])
        return runner, running.first_state(runner.stage, prior, self._learner.constants(self._carried))


def _series(rows: list[Row]) -> Series:
    return Pieces(None, False).series(rows)
