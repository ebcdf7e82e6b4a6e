"""The verbs for linear Gaussian models, which are exact."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise._kernels.history import Estimates
from unnoise.inference import engine
from unnoise.inference.fitting import fit_linear_model
from unnoise.inference.future import Horizon, cut_forecast
from unnoise.inference.learnt import Fit
from unnoise.models.base import LinearModel
from unnoise.models.start import mark_unknown
from unnoise.models.system import System
from unnoise.results import Estimate, Forecast, Simulation
from unnoise.series import Series


def as_estimate(model: LinearModel, series: Series, system: System, out: Estimates, loglik: float) -> Estimate:
    """Check a kernel's output, and put it in the caller's order and shape."""
    mean, cov, signal, sd = out.mean[:-1], out.cov[:-1], out.signal[:-1], out.signal_sd[:-1]
    if not math.isfinite(sum(mean[-1].tolist(), loglik)):
        _explain_failure(system, series)
    mark_unknown(system, cov, sd)
    if series.order is not None:
        mean, cov, signal, sd = map(series.restored, (mean, cov, signal, sd))
    if series.labels.flat:
        signal, sd = signal[:, 0], sd[:, 0]
    return Estimate(mean, cov, loglik, signal, sd, model.state_names(series), series=series)


def _explain_failure(system: System, series: Series) -> None:
    readings = engine.readings_of(series)
    error, variance = engine.innovations(system, readings, engine.whole(readings), width=1)
    impossible = (variance == 0) & (np.abs(error) > 1e-11 * np.abs(series.y))
    if impossible.any():
        row, sensor = np.argwhere(impossible)[0]
        raise ValueError(
            f"y is {series.y[row, sensor]} at row {series.given_row(row)}, which the model rules out: "
            f"it has no noise there and expects {series.y[row, sensor] - error[row, sensor]}; "
            "give it some measurement noise (noise_sd, observation_cov)"
        )
    raise ValueError(
        "the state overflows: transition makes it grow without bound over a stretch where no sensor sees it"
    )


def filter(model: LinearModel, series: Series, method: Any = None) -> Estimate:
    system = model.system(series)
    return as_estimate(model, series, system, *engine.run_filter(system, engine.readings_of(series)))


def smooth(model: LinearModel, series: Series, method: Any = None) -> Estimate:
    system = model.system(series)
    return as_estimate(model, series, system, *engine.run_smoother(system, engine.readings_of(series)))


def loglik(model: LinearModel, series: Series, method: Any = None) -> float:
    system, readings = model.system(series), engine.readings_of(series)
    value = engine.first_loglik(engine.score(system, readings, engine.whole(readings), width=1))
    if math.isnan(value):
        _explain_failure(system, series)
    return value


def fit(model: LinearModel, series: Series, method: Any = None) -> Fit:
    return fit_linear_model(model, [series])


def sensor_variances(system: System, series: Series) -> np.ndarray:
    """The variance of the measurement noise, without error bars: (rows or 1, sensors)."""
    return system.observation_var[0] if series.scales is None else system.observation_var[0] * series.scales[:, 1:]


def forecast(model: LinearModel, horizon: Horizon, method: Any = None) -> Forecast:
    model = model.settled(horizon.past)
    estimate = (filter if horizon.ahead else smooth)(model, horizon.whole)
    return cut_forecast(horizon, estimate, sensor_variances(model.system(horizon.whole), horizon.whole))


def draw(system: System, series: Series, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """States, signals and readings from the prior, with diffuse states held at their initial mean."""
    start = np.where(system.initial_cov >= DIFFUSE, 0.0, system.initial_cov)
    if system.wide.size:
        start[:, :, :: system.n_states + 1] -= system.wide
    known_start = system._replace(initial_cov=start)
    return engine.run_simulation(known_start, engine.readings_of(series), rng)


def simulate(model: LinearModel, blank: Series, rng: np.random.Generator) -> Simulation:
    states, signal, y = map(blank.restored, draw(model.system(blank), blank, rng))
    return Simulation(y[:, 0], signal[:, 0], states) if y.shape[1] == 1 else Simulation(y, signal, states)


def sample_paths(model: LinearModel, series: Series, n: int, rng: np.random.Generator) -> np.ndarray:
    """Durbin and Koopman's sampler: the smoother errs on simulated readings as it does on the real ones."""
    system, estimate = model.system(series), smooth(model, series)
    if not np.isfinite(estimate.cov).all():
        state = estimate.state_names[np.argwhere(np.isinf(estimate.sd))[0, 1]]
        raise ValueError(
            f"the readings do not determine the state {state}, so it cannot be drawn; give it a finite initial_cov"
        )
    paths = np.empty((n, *estimate.mean.shape))
    for path in paths:
        states, _, y = draw(system, series, rng)
        made_up = engine.readings_of(replace(series, y=y + 0.0 * series.y))
        path[:] = estimate.mean + series.restored(states - engine.run_smoother(system, made_up)[0].mean[:-1])
    return paths
