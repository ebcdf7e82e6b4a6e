"""The verbs for nonlinear models. A linear model is its own linearisation, and goes to the Kalman filter."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise._kernels.constants import INFINITE
from unnoise._kernels.nonlinear import Rows
from unnoise.inference import engine, linear
from unnoise.inference.doubt import E, Rival, widened
from unnoise.inference.fitting import MAX_UNKNOWNS, find_maximum, require_enough
from unnoise.inference.future import Horizon, cut_forecast
from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.nonlinear.running import LONG, Diverged, Runner, Track, rows_of
from unnoise.inference.optimiser import Coordinates, Optimum
from unnoise.models.base import LinearModel, Model
from unnoise.models.nonlinear import Nonlinear, NonlinearModel
from unnoise.models.symbolic.foreign import wrapped
from unnoise.results import Estimate, Forecast, Simulation
from unnoise.series import Series

_LOST = 100.0  # a mean squared standardised innovation above this means that the bands cannot be trusted


def general(model: Model, series: Series) -> Nonlinear:
    if not isinstance(model, NonlinearModel):
        raise ValueError(f"this method works with linear and Nonlinear models, not with a {type(model).__name__}")
    return model.general(series)


def width_of_inputs(series: Series) -> int:
    return 0 if series.inputs is None else series.inputs.shape[1]


def _prepared(model: Model, series: Series, method: Any, counted: bool = False) -> tuple[Runner, Rows]:
    functions = general(model, series)
    rows = rows_of(functions, series, counted)
    return Runner.kept(functions, method, width_of_inputs(series), len(series.y) >= LONG), rows


@contextmanager
def naming_rows(series: Series) -> Iterator[None]:
    """Report a divergence at the caller's row."""
    try:
        yield
    except Diverged as error:
        raise Diverged(series.given_row(error.row)) from None


def estimate_fields(track: Track, series: Series, model: Nonlinear) -> tuple[Any, ...]:
    """The fields of an Estimate, in the caller's order and shape."""
    logs, squares, count = track.scores.tolist()
    if squares == np.inf:
        raise ValueError("y holds a reading that the model rules out; give it some measurement noise (observation_cov)")
    if squares > _LOST * max(count, 10):
        warnings.warn(
            f"the readings lie {np.sqrt(squares / max(count, 1)):.3g} standard deviations from their predictions on "
            "average: the filter has lost track or its noise levels are too small, so do not trust its bands",
            stacklevel=5,
        )
    mean, cov, signal, sd = map(series.restored, track[:4])
    shaped = series.labels.shaped
    return (
        mean,
        cov,
        -0.5 * (logs + squares + count * math.log(math.tau)),
        shaped(signal),
        shaped(sd),
        model.state_names,
    )


def _estimate(verb: Callable[..., Track], runner: Runner, rows: Rows, series: Series) -> tuple[Estimate, Track]:
    try:
        track = verb(runner, runner.start(), rows)
    except Diverged as error:
        raise Diverged(series.given_row(error.row)) from None
    return Estimate(*estimate_fields(track, series, runner.model), series=series), track


def _with_doubt(model: Model, rivals: Sequence[Rival], run: Callable[[Model], E]) -> E:
    """What `run` makes of the model, with bands that allow for its rivals. Their angles go the short way round."""
    found = run(model)

    def beside(rival: Model) -> Estimate:
        other = run(rival)
        mean, signal = other.mean.copy(), other.signal.copy()
        for ours, theirs, name in ((found.mean, mean, "state_angles"), (found.signal, signal, "observation_angles")):
            for k in getattr(model, name, ()):
                own, turned = ours.reshape(len(ours), -1)[:, k], theirs.reshape(len(ours), -1)[:, k]
                turned[:] = own + wrapped(turned - own)
        return replace(other, mean=mean, signal=signal)

    return widened(found, rivals, beside)


def filter(model: Model, series: Series, method: Any = None, rivals: Sequence[Rival] = ()) -> Estimate:
    if rivals:
        return _with_doubt(model, rivals, lambda one: filter(one, series, method))
    if isinstance(model, LinearModel):
        return linear.filter(model, series)
    return _estimate(Runner.filter, *_prepared(model, series, method), series)[0]


def smooth(model: Model, series: Series, method: Any = None, rivals: Sequence[Rival] = ()) -> Estimate:
    if rivals:
        return _with_doubt(model, rivals, lambda one: smooth(one, series, method))
    if isinstance(model, LinearModel):
        return linear.smooth(model, series)
    return _estimate(Runner.smooth, *_prepared(model, series, method), series)[0]


def loglik(model: Model, series: Series, method: Any = None) -> float:
    if isinstance(model, LinearModel):
        return linear.loglik(model, series)
    runner, rows = _prepared(model, series, method)
    with naming_rows(series):
        return float(engine.loglik_of(runner.score(runner.start(), rows)))


def forecast(model: Model, horizon: Horizon, method: Any = None, rivals: Sequence[Rival] = ()) -> Forecast:
    if rivals:
        return _with_doubt(model, rivals, lambda one: forecast(one, horizon, method))
    if isinstance(model, LinearModel):
        return linear.forecast(model, horizon)
    runner, rows = _prepared(general(model, horizon.past), horizon.whole, method, horizon.past.timeline.stamps is None)
    estimate, track = _estimate(Runner.filter if horizon.ahead else Runner.smooth, runner, rows, horizon.whole)
    return cut_forecast(horizon, estimate, runner.noise_variances(rows, track))


def simulate(model: Model, blank: Series, rng: np.random.Generator) -> Simulation:
    runner, rows = _prepared(model, blank, None)
    states, signal, y = map(blank.restored, runner.simulate(rows, rng))
    return Simulation(y[:, 0], signal[:, 0], states) if y.shape[1] == 1 else Simulation(y, signal, states)


def sample_paths(model: Model, series: Series, n: int, rng: np.random.Generator) -> np.ndarray:
    runner, rows = _prepared(model, series, None)
    with naming_rows(series):
        return np.ascontiguousarray(series.restored(runner.draw_paths(rows, n, rng)).swapaxes(0, 1))


def standardised(innovations: np.ndarray) -> np.ndarray:
    error, variance = innovations[..., 0], innovations[..., 1]
    return np.asarray(error / np.sqrt(np.where((variance > 0) & (variance < INFINITE), variance, np.nan)))


def fit(model: Model, series: Series, method: Any = None) -> Any:
    """Maximise the filter's likelihood. Built-in autoregressions, with their many weights, use the dual filter."""
    if isinstance(model, LinearModel):
        return linear.fit(model, series)
    if isinstance(model, NonlinearModel) and not isinstance(model, Nonlinear) and model.free:
        from unnoise.inference import dual

        return dual.fit(model, series, dual.Dual())
    return fit_pool(general(model, series), [series], method)


def fit_pool(model: Nonlinear, pool: list[Series], method: Any = None) -> Fit:
    """Fit one set of values to all the series in `pool`."""
    if len(model.free) > MAX_UNKNOWNS:
        raise ValueError(f"the model has {len(model.free)} free values; the most is {MAX_UNKNOWNS}, or use Dual()")
    longest, data = max(pool, key=lambda series: len(series.y)), [rows_of(model, series) for series in pool]
    runner = Runner(model, method, width_of_inputs(longest), len(longest.y) >= LONG)

    def score(values: np.ndarray) -> np.ndarray:
        constants = model.constants(values)
        try:
            return np.asarray(sum(runner.score(runner.start(constants), rows) for rows in data))
        except Diverged:
            return np.array([np.inf, np.inf, longest.y.size])

    def scorer(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return np.array([[score(trial) for trial in trials] for trials in values])

    def objective(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return engine.loglik_of(scorer(values, problems))

    def residuals(fitted: Model) -> np.ndarray:
        constants = model.constants(optimum.values[0])
        return np.vstack([standardised(runner.innovations(runner.start(constants), rows)) for rows in data])

    coordinates = Coordinates.of(model.unknowns(longest))
    if model.free:
        with np.errstate(all="ignore"):
            optimum, informative = find_maximum(scorer, coordinates, tries=3)
        require_enough(model, informative[0])  # type: ignore[arg-type]
    else:
        nothing = np.empty((1, 0))
        optimum = Optimum(nothing, nothing, engine.loglik_of(score(nothing[0])[None]), nothing, np.ones(1, bool))
    if not optimum.loglik[0] > -1e299:
        raise ValueError("the filter diverges at every value tried; give better first guesses with Free(start)")
    return as_fit(model, coordinates, optimum, residuals, objective=objective if model.free else None)
