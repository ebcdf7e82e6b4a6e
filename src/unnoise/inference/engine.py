"""Running the linear kernels: memory, jobs and the choice of compiled variant."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from unnoise._kernels import linear, simulation
from unnoise._kernels.buffers import ONE, TWO, Space, new_space
from unnoise._kernels.constants import INFINITE
from unnoise._kernels.history import Estimates, History
from unnoise._kernels.lanes import WIDTH
from unnoise.models.system import Readings, System, read_only
from unnoise.series import Series

_NO_INNOVATIONS = np.empty((0, 0, 2))
_fixed_sizes: ContextVar[bool] = ContextVar("fixed_sizes", default=True)


@contextmanager
def any_size(active: bool = True) -> Iterator[None]:
    """Use the kernels that serve every size: slower to run, but a search over small models compiles them once."""
    token = _fixed_sizes.set(not active)
    try:
        yield
    finally:
        _fixed_sizes.reset(token)


def space_for(system: System, width: int = 1) -> Space:
    return new_space(system.n_states, system.n_sensors, width, _fixed_sizes.get())


def readings_of(series: Series, scales: np.ndarray | None = None, jump_var: np.ndarray | None = None) -> Readings:
    timeline = series.timeline
    times = read_only(timeline.uneven, 1)
    return Readings(
        read_only(series.y), times, timeline.gap, read_only(series.error_var), read_only(scales), read_only(jump_var)
    )


def whole(readings: Readings) -> np.ndarray:
    """The one job that runs model 0 over all the readings."""
    return np.array([[0, 0, len(readings.y), 0]], np.int64)


def loglik_of(scores: np.ndarray) -> np.ndarray:
    """Turn the kernels' sums, along the last axis, into log-likelihoods."""
    return np.asarray(-0.5 * (scores[..., 0] + scores[..., 1] + scores[..., 2] * math.log(2 * math.pi)))


def score(system: System, readings: Readings, jobs: np.ndarray, unscored: int = 0, width: int = WIDTH) -> np.ndarray:
    """For each job: the sum of log variances, the sum of squared standardised innovations, and their count."""
    scores = np.empty((len(jobs), 3))
    linear.forward(
        space_for(system, width), ONE, system, readings, jobs, unscored, 0, scores, _NO_INNOVATIONS, None, None
    )
    return scores


def innovations(
    system: System, readings: Readings, jobs: np.ndarray, width: int = WIDTH
) -> tuple[np.ndarray, np.ndarray]:
    """Each reading less its prediction from all before it, and the variance of that; infinite while diffuse.

    Correlated sensors are taken in turn, each given those before it.
    """
    found = np.empty((_rows(jobs) + 1, system.n_sensors, 2))
    linear.forward(
        space_for(system, width), ONE, system, readings, jobs, 0, 0, np.empty((len(jobs), 3)), found, None, None
    )
    variance = found[:-1, :, 1]
    return found[:-1, :, 0], np.where(variance > INFINITE, np.inf, variance)


def _rows(jobs: np.ndarray) -> int:
    return int((jobs[:, 2] + jobs[:, 3]).max())


def new_estimates(rows: int, n: int, m: int) -> Estimates:
    return Estimates(
        np.empty((rows + 1, n)), np.empty((rows + 1, n, n)), np.empty((rows + 1, m)), np.empty((rows + 1, m))
    )


def new_history(out: Estimates) -> History:
    """History for one series on one lane, kept as far as possible in the arrays that the smoother then fills."""
    rows, n = out.mean.shape
    return History(out.mean, out.cov, np.empty((rows, n + 1, n)), np.empty((rows, n)), np.empty(rows, np.int64))


def run_filter(system: System, readings: Readings) -> tuple[Estimates, float]:
    """Filter one series. The estimates have a spare last row."""
    out, scores = new_estimates(len(readings.y), system.n_states, system.n_sensors), np.empty((1, 3))
    linear.forward(space_for(system), ONE, system, readings, whole(readings), 0, 0, scores, _NO_INNOVATIONS, out, None)
    return out, float(loglik_of(scores[0]))


def run_smoother(system: System, readings: Readings) -> tuple[Estimates, float]:
    """Smooth one series. The estimates have a spare last row."""
    out, scores = new_estimates(len(readings.y), system.n_states, system.n_sensors), np.empty((1, 3))
    space, jobs, history = space_for(system), whole(readings), new_history(out)
    careful = system.n_states // 2
    while True:
        linear.forward(space, TWO, system, readings, jobs, 0, careful, scores, _NO_INNOVATIONS, None, history)
        failed = linear.backward(space, system, jobs, history, out)
        if not failed:
            return out, float(loglik_of(scores[0]))
        careful = 2 * max(failed, careful)


def run_simulation(
    system: System, readings: Readings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw states, signals and readings at the times of `readings`."""
    states, y = rng.standard_normal((len(readings.y), system.n_states)), rng.standard_normal(readings.y.shape)
    signal = np.empty_like(y)
    simulation.simulate(new_space(system.n_states, system.n_sensors, fixed=False), system, readings, states, signal, y)
    return states, signal, y
