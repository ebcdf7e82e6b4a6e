"""Running the nonlinear kernels, from a state that can be kept and resumed."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from unnoise._kernels import linear, nonlinear, retracing
from unnoise._kernels.buffers import ONE, TWO, Space, new_space
from unnoise._kernels.constants import INFINITE
from unnoise._kernels.history import Estimates
from unnoise._kernels.nonlinear import Rows, SensorNoise
from unnoise._kernels.programs import Program, Rule
from unnoise.inference import engine
from unnoise.inference.nonlinear.methods import Extended
from unnoise.models.equations import Equation, Stage
from unnoise.models.linear import LinearGaussian
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.settings import autocovariances
from unnoise.models.symbolic.foreign import raise_pending, wrapped
from unnoise.models.symbolic.native import Native
from unnoise.models.system import System, read_only
from unnoise.series import Series, prepare

LONG = 1000  # from so many rows on, a kernel is compiled for the model's size; shorter series share one for all sizes
NO_TABLE, NO_STACK = np.empty((0, 0)), np.empty((0, 0, 0))
_UNUSED, _NO_ESTIMATES = read_only(None), Estimates(NO_TABLE, NO_STACK, NO_TABLE, NO_TABLE)
NO_HISTORY = engine.new_history(_NO_ESTIMATES)


class Diverged(ValueError):
    """A filter's estimate stopped being finite."""

    def __init__(self, row: int) -> None:
        super().__init__(
            f"the filter diverged at row {row}: its estimate is no longer finite. Check that the model's functions "
            "are defined near the estimate, start closer to the truth, or allow more process noise"
        )
        self.row = row

    def __reduce__(self) -> Any:
        return type(self), (self.row,)


class State(NamedTuple):
    """All that a filter carries from one row to the next. Running it updates both vectors in place."""

    args: np.ndarray
    memory: np.ndarray


class Track(NamedTuple):
    """Estimates of the model's own states and of the signal, in time order."""

    mean: np.ndarray
    cov: np.ndarray
    signal: np.ndarray
    signal_sd: np.ndarray
    scores: np.ndarray  # the sums of log variances and of squared standardised innovations, and their count


def as_rows(y: np.ndarray, gaps: Any, error_var: np.ndarray | None = None, inputs: np.ndarray | None = None) -> Rows:
    """`gaps` is the time that leads to each row, or one number for all."""
    error_var, inputs = (_UNUSED if array is None else read_only(array) for array in (error_var, inputs))
    return Rows(read_only(y), np.array(gaps, np.float64, ndmin=1), error_var, inputs)


def rows_of(model: Nonlinear, series: Series, counted: bool = False) -> Rows:
    """`counted` says that the times of `series` are only row numbers."""
    model.require_sensors(series)
    timeline = series.timeline
    unit = model.usual_gap if counted or timeline.stamps is None else 1.0
    if timeline.uneven is None:
        return as_rows(series.y, timeline.gap * unit, series.error_var, series.inputs)
    if not model.timed:
        raise ValueError(
            "times are unevenly spaced, but this model takes the same step between all rows; "
            "let transition take dt, give derivative= instead, or put rows of NaN where readings are missing"
        )
    gaps = np.diff(timeline.uneven, prepend=timeline.uneven[0] - timeline.step)
    return as_rows(series.y, gaps * unit, series.error_var, series.inputs)


def program(stage: Stage, equation: Equation, sigma_points: bool = False, native: Native | None = None) -> Program:
    """An equation as the kernels take it, with scratch memory of its own. `native` replaces its linear program."""
    size, curved = len(equation.terms), equation.curved
    return Program(
        equation.value_program.address if sigma_points and curved else 0,
        (native or equation.linear_program).address,
        curved,
        bool(equation.slope_arguments - {stage.n}),
        bool(equation.noise_arguments - {stage.n}),
        equation.angles,
        np.empty(size),
        np.empty(3 * size),
    )


def sensor_noise(stage: Stage, out: np.ndarray, correlated: bool) -> SensorNoise:
    m = stage.observation.size
    first = m + m * stage.n
    return SensorNoise(out[first : first + m * m * correlated].reshape(1, 1, m * m * correlated))


def first_state(stage: Stage, prior: np.ndarray, constants: np.ndarray, extra: int = 0) -> State:
    """The state before any reading. `extra` more numbers of memory follow the belief."""
    memory = np.zeros(1 + stage.n * (stage.n + 2) + extra)
    nonlinear.factor_prior(new_space(stage.n, 1, fixed=False), prior.ravel(), memory)
    return State(stage.arguments(constants), memory)


def as_track(stage: Stage, found: Estimates, count: int, scores: np.ndarray) -> Track:
    """The first `count` estimates of the filter's whole state, cut down to the model's own part of it."""
    own, mean, cov, signal = stage.own, found.mean[:count], found.cov[:count], found.signal[:count]
    for k in stage.signal.angles.tolist():
        signal[:, k] = wrapped(signal[:, k])
    if own.stop - own.start < stage.n:
        mean, cov = mean[:, own].copy(), cov[:, own, own].copy()
    return Track(mean, cov, signal, found.signal_sd[:count], scores)


def read_signal(
    space: Space, signal: Program, args: np.ndarray, rows: Rows, found: Estimates, noise: np.ndarray = NO_TABLE
) -> None:
    nonlinear.read_signal(space, signal, args.copy(), rows, found, noise)
    raise_pending()


@cache
def _blind_system(n: int) -> System:
    """For the backward pass, which needs no model but its size."""
    return LinearGaussian(np.eye(n), np.zeros((1, n)), np.eye(n), 1.0).system(prepare(np.zeros(1)))


class Runner:
    """A model and a method, ready to run. It serves one thread at a time. `long` compiles for the model's size."""

    def __init__(self, model: Nonlinear, method: Any = None, n_inputs: int = 0, long: bool = False) -> None:
        self.model, self.stage = model, model.equations(n_inputs).stage()
        stage, self._long = self.stage, long
        rule = Rule._make([*(method or Extended()).rule(stage.n), stage.continuous])
        self._rule, unscented = None if rule == (0, 0, 1, False) else rule, rule.spread > 0
        self._transition, self._observation = (
            program(stage, e, unscented) for e in (stage.transition, stage.observation)
        )
        self._signal = self._observation if stage.signal is stage.observation else program(stage, stage.signal)
        correlated = stage.observation.correlated or (unscented and stage.observation.curved > 0)
        self._noise = sensor_noise(stage, self._observation.out, correlated)
        self._space = new_space(stage.n, model.n_sensors, fixed=long)
        self._own: State | None = None
        self._first_memory: np.ndarray | None = None

    @classmethod
    def kept(cls, model: Nonlinear, method: Any, n_inputs: int, long: bool) -> "Runner":
        """This thread's runner for the job, since making one takes as long as filtering a short series."""
        runners: dict[Any, Runner] = vars(model.equations(n_inputs).stage().kept)
        if (method, long) not in runners:
            runners[method, long] = cls(model, method, n_inputs, long)
        return runners[method, long]

    def start(self, constants: np.ndarray | None = None) -> State:
        """The state before the first row, for the model's own values or for other `constants`."""
        if constants is None:
            if self._own is None:
                self.model.require_known()
                self._own = self.start(self.model.settings.start)
            return State(self._own.args.copy(), self._own.memory.copy())
        if self._first_memory is None or self.model.noise_ar:  # only coloured noise has a prior that is learnt
            self._first_memory = first_state(self.stage, self.stage.prior(constants), constants).memory
        return State(self.stage.arguments(constants), self._first_memory.copy())

    def arguments(
        self,
        state: State,
        rows: Rows,
        scores: np.ndarray,
        innovations: np.ndarray = NO_STACK,
        out: Estimates = _NO_ESTIMATES,
        history: Any = None,
    ) -> tuple[Any, ...]:
        """What the kernel `nonlinear.forward` takes."""
        blocks: Any = ONE if history is None else TWO
        if isinstance(self._space.n, int):  # one set of argument types, and so one compilation, for both passes
            blocks, history = len(blocks), history or NO_HISTORY
        model = self._transition, self._observation, self._signal, self._noise, self._rule
        return self._space, blocks, *model, *state, rows, scores, innovations, out, history

    def forward(
        self,
        state: State,
        rows: Rows,
        innovations: np.ndarray = NO_STACK,
        out: Estimates = _NO_ESTIMATES,
        history: Any = None,
    ) -> np.ndarray:
        scores = np.empty(3)
        done = nonlinear.forward(*self.arguments(state, rows, scores, innovations, out, history))
        raise_pending()
        if done < len(rows.y):
            raise Diverged(done)
        return scores

    def score(self, state: State, rows: Rows) -> np.ndarray:
        return self.forward(state, rows)

    def innovations(self, state: State, rows: Rows) -> np.ndarray:
        """(rows, sensors, 2): each innovation and its variance."""
        found = np.empty((*rows.y.shape, 2))
        self.forward(state, rows, found)
        return found

    def filter(self, state: State, rows: Rows) -> Track:
        out = engine.new_estimates(len(rows.y), self.stage.n, rows.y.shape[1])
        return as_track(self.stage, out, len(rows.y), self.forward(state, rows, NO_STACK, out))

    def smooth(self, state: State, rows: Rows) -> Track:
        """`state` must have seen no rows yet."""
        count, n = len(rows.y), self.stage.n
        out = engine.new_estimates(count, n, rows.y.shape[1])
        history = engine.new_history(out)
        scores = self.forward(state, rows, history=history)
        jobs = np.array([[0, 0, count, 0]], np.int64)
        linear.backward(new_space(n, 1, fixed=self._long), _blind_system(n), jobs, history, out)
        for i in self.stage.transition.angles:
            out.mean[:-1, i] = wrapped(out.mean[:-1, i])
        read_signal(self._space, self._signal, state.args, rows, out)
        return as_track(self.stage, out, count, scores)

    def draw_paths(self, rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
        """Paths (rows, count, states) from the Gaussian that `smooth` describes."""
        stage = self.stage
        history = engine.new_history(engine.new_estimates(len(rows.y), stage.n, 0))
        self.forward(self.start(), rows, history=history)
        paths = rng.standard_normal((len(rows.y), count, stage.n))
        retracing.draw_paths(new_space(stage.n, 1, fixed=False), history, paths)
        if not np.abs(paths).max() < INFINITE**0.5:
            raise ValueError(
                "the readings do not determine the state, so it cannot be drawn; give a finite initial_cov"
            )
        paths[..., stage.transition.angles] = wrapped(paths[..., stage.transition.angles])
        return paths[..., stage.own]

    def noise_variances(self, rows: Rows, track: Track) -> np.ndarray:
        """The variance of each sensor's noise at each estimate."""
        model, noise = self.model, np.empty(rows.y.shape)
        if not callable(model.observation_cov):
            lags = autocovariances(np.array(model.noise_ar)) if model.noise_ar else None
            return np.asarray(model.observation_cov.diagonal()[None] * (1.0 if lags is None else lags[0, 0]))
        found = Estimates(track.mean, track.cov, np.empty_like(noise), np.empty_like(noise))
        read_signal(self._space, self._signal, self.start().args, rows, found, noise)
        return noise

    def simulate(self, rows: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw states, signals and readings. Diffuse states start at their initial mean."""
        stage, state = self.stage, self.start()
        variances = state.memory[1 + stage.n : 1 + 2 * stage.n]
        variances[variances > INFINITE] = 0.0
        states, y = rng.standard_normal((len(rows.y), stage.n)), rng.standard_normal(rows.y.shape)
        space = new_space(stage.n, y.shape[1], fixed=False)
        nonlinear.simulate(space, self._transition, self._observation, self._rule, *state, rows, states, y)
        raise_pending()
        if not (np.isfinite(states).all() and np.isfinite(y).all()):
            finite = np.isfinite(states).all(axis=1) & np.isfinite(y).all(axis=1)
            raise ValueError(
                f"the simulation stopped being finite at row {finite.argmin()}; check the model's functions"
            )
        for values, equation in ((states, stage.transition), (y, stage.observation)):
            for k in equation.angles.tolist():
                values[:, k] = wrapped(values[:, k])
        found = Estimates(states, np.zeros((*states.shape, stage.n)), np.empty_like(y), np.empty_like(y))
        read_signal(space, self._signal, state.args, rows, found)
        track = as_track(stage, found, len(y), np.zeros(3))
        return track.mean, track.signal, y
