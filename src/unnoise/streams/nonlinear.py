"""Streams under nonlinear models, and those that learn their parameters as they go."""

from typing import Any

import numpy as np

from unnoise._kernels.nonlinear import Rows
from unnoise.inference import engine
from unnoise.inference.nonlinear import running
from unnoise.inference.nonlinear.running import Diverged, Runner, Track, as_rows
from unnoise.inference.nonlinear.verbs import general
from unnoise.models.nonlinear import Nonlinear
from unnoise.results import Estimate
from unnoise.series import Series, prepare
from unnoise.streams.driver import Driver, Entry, Setup, State
from unnoise.streams.pieces import Pieces
from unnoise.streams.rows import Row
from unnoise.streams.update import Update


class NonlinearDriver(Driver):
    """The state is the runner's, and then the log-likelihood."""

    def __init__(self, setup: Setup, first: Row) -> None:
        series = self._begin(general(setup.model, _series([first])), first)
        self._runner = Runner(self.model, setup.method, self._n_inputs)
        self.model.require_sensors(series)
        self.state = [*self._runner.start(), np.zeros(1)]

    def _begin(self, model: Nonlinear, first: Row) -> Series:
        self.model, self.timed, self._n_inputs = model, model.timed, 0 if first.inputs is None else len(first.inputs)
        return _series([first])

    def _rows(self, rows: list[Row]) -> Rows:
        series = _series(rows)
        gaps = [
            row.gap if row.step and (row.stamp is not None or row.step != 1) else self.model.usual_gap for row in rows
        ]
        gaps = [0.0 if row.number and not row.gap else gap for row, gap in zip(rows, gaps, strict=True)]
        return as_rows(series.y, gaps, series.error_var, series.inputs)

    def _filter(self, rows: Rows) -> tuple[Track, dict[str, Any]]:
        return self._runner.filter(running.State(*self.state[:2]), rows), {}

    def advance(self, before: Row | None, row: Row) -> Update:
        try:
            track, learnt = self._filter(self._rows([row]))
        except Diverged:
            raise Diverged(row.number) from None
        if track.scores[1] == np.inf:
            raise ValueError("the model rules this reading out; give it some measurement noise (observation_cov)")
        self.state[2][0] += engine.loglik_of(track.scores)
        one = (0, 0) if row.flat else 0
        fields = {
            "mean": track.mean[0],
            "cov": track.cov[0],
            "signal": track.signal[one],
            "signal_sd": track.signal_sd[one],
        }
        fields |= {"loglik": self.state[2][0]} | ({"params": list(learnt.values())} if learnt else {})
        return Update.of(fields, row.stamp, self.model.state_names, tuple(learnt))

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
        self.model.require_sensors(_series([first]))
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
        self.state = [*learner.start(pretrained(given, sample, learner.first_constants(sample))), np.zeros(1)]

    def _filter(self, rows: Rows) -> tuple[Track, dict[str, Any]]:
        course = self._learner.filter(running.State(*self.state[:2]), rows)
        return course.track, dict(zip(self._learner.names, course.values[0], strict=True))

    def _smoother(self, state: State) -> tuple[Runner, running.State]:
        """The values learnt so far are taken as known. A joint filter's are the first entries of its belief."""
        runner, n = Runner(self.model, None, self._n_inputs), self._learner.stage.n
        belief, own = state[1][1 : 1 + n * (n + 2)].reshape(n + 2, n), slice(n - runner.stage.n, n)
        prior = np.vstack([belief[0, own], (belief[2:].T * belief[1] @ belief[2:])[own, own]])
        return runner, running.first_state(runner.stage, prior, self._learner.constants(running.State(*self.state[:2])))


def _series(rows: list[Row]) -> Series:
    return Pieces(None, False).series(rows)
