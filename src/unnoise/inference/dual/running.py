"""Running the dual kernel, from a state that can be kept and resumed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unnoise._kernels import dual, retracing
from unnoise._kernels.buffers import new_space
from unnoise._kernels.dual import Learning, Report
from unnoise._kernels.nonlinear import Rows
from unnoise._kernels.programs import Program, Rule
from unnoise._kernels.tangents import STATE, Layout, Partials
from unnoise.inference import engine
from unnoise.inference.dual.methods import Joint, Online
from unnoise.inference.nonlinear.running import (
    NO_HISTORY,
    NO_STACK,
    NO_TABLE,
    Diverged,
    State,
    Track,
    as_rows,
    as_track,
    first_state,
    program,
    read_signal,
    sensor_noise,
)
from unnoise.models.equations import Equation
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.symbolic.foreign import raise_pending
from unnoise.series import Series

MAX_TANGENTS = 1 << 24  # states squared times values learnt
LOG_VARIANCE_SD = 1.0
_NO_REPORT = Report(NO_TABLE, NO_STACK, NO_TABLE, NO_TABLE, NO_STACK, np.empty((0, 0, 0, 0)), NO_HISTORY)


class Course(NamedTuple):
    """A filter's estimates, with the values learnt by each row and their standard deviations."""

    track: Track
    values: np.ndarray
    sd: np.ndarray


def _prior_sd(model: Nonlinear, given: Any) -> np.ndarray:
    """One for each entry of params and noise_ar."""
    settings = model.settings
    sd = 0.3 * settings.sizes
    view = settings.unpack(np.arange(len(sd)))
    if isinstance(given, Mapping) and not (isinstance(view, dict) and given.keys() <= view.keys()):
        raise ValueError(f"prior_sd names {list(given)}; give names in the model's params, or one number")
    pairs = (
        [(view[k], v) for k, v in given.items()] if isinstance(given, Mapping) else [(slice(settings.n_params), given)]
    )
    for places, value in pairs:
        if value is not None:
            try:
                sd[places] = value
            except ValueError:
                raise ValueError(
                    f"prior_sd has shape {np.shape(value)}; give one number, or one for each value"
                ) from None
    return sd


class Learner:
    """A model and a learning method, ready to run. It serves one thread at a time.

    `places` are the constants that it learns and `names` their names; the first `n_weights` are not variances.
    A `frozen` one learns nothing. It is the extended filter, for callers that would rather not compile that as well.
    """

    def __init__(self, model: Nonlinear, method: Online, n_inputs: int = 0, frozen: bool = False) -> None:
        settings, self.model = model.settings, model
        weights = settings.free_places if settings.free else np.arange(settings.n_params)
        weights, variances = (weights[:0], ()) if frozen else (weights, model.noise.free)
        self.n_weights, levels = len(weights), len(settings.start) + np.arange(len(variances))
        self.places = np.concatenate([weights, levels])
        self.names = (*(settings.names[i] for i in weights), *variances)
        self._prior_sd = _prior_sd(model, method.prior_sd)[weights]
        self._carried = carried = len(weights) * isinstance(method, Joint)
        held = dict(zip(weights[:carried].tolist(), self._prior_sd.tolist(), strict=False))
        self.stage = stage = model.equations(n_inputs).stage(held)
        self._require_learnable()
        derivatives = getattr(method, "derivatives", "static")
        self._learning = Learning(
            stage.first_constant + self.places[carried:],
            np.concatenate([self._prior_sd[carried:], np.full(len(levels), LOG_VARIANCE_SD)]),
            len(weights) - carried,
            carried,
            float(method.forgetting),
            derivatives != "static",
            derivatives == "full",
            getattr(method, "realign", False),
        )
        second = (derivatives == "full" and len(weights) > 0) or len(levels) > 0
        n, m, width = stage.n, model.n_sensors, len(self._learning.places) + 16
        starts = (STATE + np.cumsum([n, n, n, n * n, n * (n + 1) // 2, n * (n + 1) // 2])).tolist()
        self._transition, self._moving = self._differentiated(stage.transition, second, starts[-1])
        taken = starts[-1] + len(self._moving.outputs)
        self._observation, self._sensing = self._differentiated(stage.observation, second or m > 1, taken)
        self._layout = Layout._make([*starts[:-1], taken + len(self._sensing.outputs)])
        self._noise = sensor_noise(stage, self._observation.out, stage.observation.correlated)
        self._signal = program(stage, stage.signal)
        self._rule = Rule(0.0, 0.0, 1, True) if stage.continuous else None
        self._space = new_space(n, m, fixed=False, extra=(self._layout.end + 2 * n + 4 * width + 300) * width)
        self._first_memory: np.ndarray | None = None

    @classmethod
    def kept(cls, model: Nonlinear, method: Online, n_inputs: int) -> "Learner":
        """This thread's learner for the job, since making one takes longer than filtering a short series."""
        if not isinstance(method.prior_sd, float | int | None):  # it cannot be a key
            return cls(model, method, n_inputs)
        learners: dict[Any, Learner] = vars(model.equations(n_inputs).stage().kept)
        if method not in learners:
            learners[method] = cls(model, method, n_inputs)
        return learners[method]

    def _require_learnable(self) -> None:
        model, stage = self.model, self.stage
        if np.isinf(model.initial_cov).any():
            raise ValueError("initial_cov is infinite or left out; learning while filtering needs a finite one")
        if stage.n**2 * (len(self.places) - self._carried) > MAX_TANGENTS:
            raise ValueError(
                f"{stage.n} states and {len(self.places)} values to learn are too many: "
                f"states squared times values may be at most {MAX_TANGENTS}"
            )
        for name in ("process_cov", "observation_cov"):
            cov = getattr(model.noise, name)
            free = np.vectorize(lambda entry: not isinstance(entry, float))(cov)
            beside = (cov != 0) & ~np.eye(len(cov), dtype=bool)
            if (beside & free).any() or (beside.any(axis=0) & np.diagonal(free)).any():
                raise ValueError(
                    f"{name} has free entries that are correlated; only fit() without a method learns those"
                )

    def _differentiated(self, equation: Equation, second: bool, first_row: int) -> tuple[Program, Partials]:
        native, table = equation.partials(tuple(self._learning.places.tolist()), second)
        live = np.zeros(len(equation.terms), bool)
        live[table[:-1, 0]] = True
        if equation is self.stage.observation and equation.correlated:
            live[: equation.size * (1 + equation.n)] = True
        rows = np.where(live, first_row - 1 + np.cumsum(live), -1)
        plain = program(self.stage, equation, native=None if self.stage.continuous else native)
        return plain._replace(out=np.empty(native.size)), Partials(native.address, table, rows, np.flatnonzero(live))

    def first_constants(self, series: Series) -> np.ndarray:
        """The model's own values and first guesses. Variances that have none are guessed from `series`."""
        model = self.model
        if not model.noise.free:
            return model.settings.start.copy()
        return model.constants(np.array([unknown.start for unknown in model.unknowns(series)]))

    def start(self, constants: np.ndarray) -> State:
        if self._first_memory is None or self.model.noise_ar:  # only coloured noise has a prior that is learnt
            n, width = self.stage.n, len(self._learning.places)
            rest = np.concatenate([np.ones(n), np.zeros(n * (n + 3) // 2 * width), self._beliefs(np.eye(width))])
            self._first_memory = first_state(self.stage, self.stage.prior(constants), constants, len(rest)).memory
            self._first_memory[-len(rest) :] = rest
        return State(self.stage.arguments(constants), self._first_memory.copy())

    def _beliefs(self, cov: np.ndarray) -> np.ndarray:
        """The two learners as the kernel keeps them."""
        parts, p = [], self._learning.weights
        for root in (np.linalg.cholesky(cov[:p, :p]), np.linalg.cholesky(cov[p:, p:])):
            sd = np.diagonal(root)
            parts += [0 * sd, sd**2, (root / sd).T.ravel(), np.ones(len(sd))]
        return np.concatenate(parts)

    def narrow(self, state: State, cov: np.ndarray) -> None:
        """Set the covariance of the weights and log variances, in units of their prior standard deviations."""
        beliefs = self._beliefs(cov)
        state.memory[-len(beliefs) :] = beliefs

    def probe(self, state: State, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Filter without learning. Returns a `Report`'s innovations and slopes, in units of the prior sd."""
        innovations, slopes = np.empty((*rows.y.shape, 3)), np.zeros((2, *rows.y.shape, len(self._learning.places)))
        self.run(state, rows, innovations=innovations, slopes=slopes)
        return innovations, slopes

    def constants(self, state: State) -> np.ndarray:
        """All the model's constants, as learnt so far."""
        constants = state.args[self.stage.first_constant :].copy()
        constants[self.places[: self._carried]] += self._prior_sd[: self._carried] * state.memory[1 : 1 + self._carried]
        return constants

    def run(self, state: State, rows: Rows, **report: Any) -> np.ndarray:
        """Move `state` through the rows, fill the given fields of a `Report`, and return the scores."""
        scores, wanted = np.empty(3), _NO_REPORT._replace(**report) if report else _NO_REPORT
        model = self._transition, self._observation, self._noise, self._rule
        derivatives = self._moving, self._sensing, self._layout, self._learning
        done = dual.forward(self._space, *model, *derivatives, *state, rows, scores, wanted)
        raise_pending()
        if done < len(rows.y):
            raise Diverged(done)
        return scores

    def filter(self, state: State, rows: Rows, innovations: np.ndarray = NO_STACK) -> Course:
        stage, carried, count = self.stage, self._carried, len(rows.y)
        found = engine.new_estimates(count - 1, stage.n, self.model.n_sensors)
        mean, cov = found[:2]
        values, sd = np.empty((2, count, len(self.places) - carried))
        scores = self.run(state, rows, mean=mean, cov=cov, values=values, sd=sd, innovations=innovations)
        varying = stage.signal.value_arguments.intersection(self._learning.places.tolist())
        read = self.along(state.args, rows, self.places[carried:], values) if varying else rows
        read_signal(self._space, self._signal, state.args, read, found)
        track = as_track(stage, found, count, scores)
        if carried:
            origin = state.args[stage.first_constant + self.places[:carried]]
            values = np.hstack([origin + self._prior_sd * mean[:, :carried], values])
            sd = np.hstack([self._prior_sd * np.sqrt(np.diagonal(cov, axis1=1, axis2=2)[:, :carried]), sd])
        return Course(track, values, sd)

    def smooth_first_state(self, state: State, rows: Rows) -> np.ndarray:
        """Its mean and variance (2, rows), for a model that takes one step a row. `state` must have seen no rows."""
        found = np.empty((2, len(rows.y)))
        history = engine.new_history(engine.new_estimates(len(rows.y), self.stage.n, 0))
        self.run(state, rows, history=history)
        retracing.smooth_first_state(self._space, history, *found)
        return found

    def along(self, args: np.ndarray, rows: Rows, places: np.ndarray, values: np.ndarray) -> Rows:
        """Rows whose inputs also set the constants at `places` to each row's `values`."""
        width = self.stage.first_constant - self.stage.n - 1
        inputs = np.tile(args[self.stage.n + 1 :], (len(values), 1))
        if width:
            inputs[:, :width] = rows.inputs
        inputs[:, width + places] = values
        return as_rows(rows.y, rows.gaps, rows.error_var, inputs)
