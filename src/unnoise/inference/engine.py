"""Running the linear kernels: memory, jobs and the choice of compiled variant."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from unnoise._kernels import linear, simulation
from unnoise._kernels.buffers import ONE, TWO, Space, new_space
from unnoise._kernels.constants import INFINITE
from unnoise._kernels.history import Estimates, History
from unnoise._kernels.lanes import WIDTH
from unnoise.models.start import as_if_diffuse, unknown_above
from unnoise.models.system import Readings, System, read_only
from unnoise.series import Series

_LOG_TWO_PI = math.log(2 * math.pi)
_NO_INNOVATIONS = np.empty((0, 0, 2))
_NO_EXTRAS: tuple[np.ndarray, ...] = (read_only(None),) * 3
_fixed_sizes: ContextVar[bool] = ContextVar("fixed_sizes", default=True)


@contextmanager
def any_size(active: bool = True) -> Iterator[None]:
    """Use one pair of kernels, on lanes, for every size and pass: slower to run, but a search compiles them once."""
    token = _fixed_sizes.set(not active)
    try:
        yield
    finally:
        _fixed_sizes.reset(token)


def space_for(system: System, width: int = 1) -> Space:
    return new_space(system.n_states, system.n_sensors, width, _fixed_sizes.get())


def readings_of(series: Series) -> Readings:
    timeline, extras = series.timeline, _NO_EXTRAS
    if series.error_var is not None or series.scales is not None or series.jump_var is not None:
        extras = tuple(map(read_only, (series.error_var, series.scales, series.jump_var)))
    return Readings(read_only(series.y), read_only(timeline.uneven, 1), timeline.gap, *extras)


def joined(parts: list[Readings]) -> Readings:
    """Series that use the same arrays, end to end."""
    arrays = {name: [getattr(part, name) for part in parts] for name in Readings._fields if name != "gap"}
    return parts[0]._replace(**{name: read_only(np.concatenate(own)) for name, own in arrays.items()})  # type: ignore[arg-type]


def whole(readings: Readings) -> np.ndarray:
    """The one job that runs model 0 over all the readings."""
    jobs = np.zeros((1, 4), np.int64)
    jobs[0, 2] = len(readings.y)
    return jobs


def loglik_of(scores: np.ndarray) -> np.ndarray:
    """Turn the kernels' sums, along the last axis, into log-likelihoods."""
    if scores.ndim == 1:
        return np.asarray(first_loglik(scores[None]))
    with np.errstate(invalid="ignore"):
        return np.asarray(-0.5 * (scores[..., 0] + scores[..., 1] + scores[..., 2] * _LOG_TWO_PI))


def first_loglik(scores: np.ndarray) -> float:
    """The log-likelihood of the first job."""
    return float(-0.5 * (scores.item(0) + scores.item(1) + scores.item(2) * _LOG_TWO_PI))


def run_forward(
    space: Space,
    system: System,
    readings: Readings,
    jobs: np.ndarray,
    *,
    unscored: int = 0,
    careful: int = 0,
    innovations: np.ndarray = _NO_INNOVATIONS,
    out: Estimates | None = None,
    history: History | None = None,
) -> np.ndarray:
    """Run the forward kernel with the outputs that are given, and return its sums for each job."""
    scores, blocks = np.empty((len(jobs), 3)), ONE if history is None else TWO
    if isinstance(space.n, int):  # one set of argument types, and so one compilation, for every kind of pass
        blocks, out, history = len(blocks), out or _NO_ESTIMATES, history or _NO_HISTORY  # type: ignore[assignment]
    linear.forward(space, blocks, system, readings, jobs, unscored, careful, scores, innovations, out, history)
    return scores if unscored or not system.wide.size else as_if_diffuse(scores, system, jobs[:, 0])


def score(
    system: System,
    readings: Readings,
    jobs: np.ndarray,
    unscored: int = 0,
    width: int = WIDTH,
    space: Space | None = None,
) -> np.ndarray:
    """For each job: the sum of log variances, the sum of squared standardised innovations, and their count."""
    return run_forward(space or space_for(system, width), system, readings, jobs, unscored=unscored)


def innovations(
    system: System, readings: Readings, jobs: np.ndarray, width: int = WIDTH
) -> tuple[np.ndarray, np.ndarray]:
    """Each reading less its prediction from all before it, and the variance of that; infinite while diffuse.

    Correlated sensors are taken in turn, each given those before it.
    """
    found = np.empty((_rows(jobs) + 1, system.n_sensors, 2))
    run_forward(space_for(system, width), system, readings, jobs, innovations=found)
    variance = found[:-1, :, 1]
    limit = unknown_above(system)[1].clip(max=INFINITE) if system.wide.size else INFINITE
    return found[:-1, :, 0], np.where(variance > limit, np.inf, variance)


def _rows(jobs: np.ndarray) -> int:
    return int((jobs[:, 2] + jobs[:, 3]).max())


def _arrays(size: int, *shapes: tuple[int, ...]) -> Iterable[np.ndarray]:
    """Empty arrays, of `size` numbers in all. Those of middling size are cut from one block, since fresh pages cost as
    much as filtering does: the allocator reuses one block from call to call, and NumPy asks for huge pages from 4 MB.
    """
    if not 1 << 13 < size < 1 << 24:
        return map(np.empty, shapes)
    block, starts = np.empty(size), list(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [block[starts[i] : starts[i + 1]].reshape(shape) for i, shape in enumerate(shapes)]


def new_estimates(rows: int, n: int, m: int) -> Estimates:
    rows += 1
    return Estimates(*_arrays(rows * (n * n + n + 2 * m), (rows, n), (rows, n, n), (rows, m), (rows, m)))


def new_history(out: Estimates, steps: int = 0, width: int = 1) -> History:
    """History for `steps` steps on lanes; or for one series, kept partly in the arrays that the smoother then fills."""
    rows, n = out.mean.shape
    if width == 1:
        links, shifts, origins = _arrays(rows * (n + 1) ** 2, (rows, n + 1, n), (rows, n), (rows,))
        return History(out.mean, out.cov, links, shifts, origins.view(np.int64))
    rows = steps * width
    means, factors, links, shifts = _arrays(
        rows * n * (2 * n + 3), (rows, n), (rows, n, n), (rows, n + 1, n), (rows, n)
    )
    return History(means, factors, links, shifts, np.empty(steps, np.int64))


_NO_ESTIMATES = new_estimates(-1, 0, 0)
_NO_HISTORY = new_history(_NO_ESTIMATES)


def _room_for_one(system: System, readings: Readings) -> tuple[Space, Estimates]:
    (rows, m), n, fixed = readings.y.shape, system.n_states, _fixed_sizes.get()
    return new_space(n, m, 1 if fixed else WIDTH, fixed), new_estimates(rows, n, m)


def run_filter(system: System, readings: Readings) -> tuple[Estimates, float]:
    """Filter one series. The estimates have a spare last row."""
    space, out = _room_for_one(system, readings)
    return out, first_loglik(run_forward(space, system, readings, whole(readings), out=out))


def _careful_steps(system: System, space: Space) -> int:
    """A guess at how long a vague start keeps the short cut from serving. Too low a guess only costs a second pass."""
    if isinstance(space.n, tuple):
        return 0  # these kernels have no short cut
    vague = system.initial_cov.max() > 1e3 * max(system.process_cov[:, 0].max(), system.observation_var[:, 0].max())
    return system.n_states + 2 if vague else 0


def smooth_into(
    out: Estimates, history: History, space: Space, system: System, readings: Readings, jobs: np.ndarray
) -> np.ndarray:
    """Run both passes, again and more carefully if a short cut proves too coarse. Returns the jobs' sums."""
    careful = _careful_steps(system, space)
    while True:
        scores = run_forward(space, system, readings, jobs, careful=careful, history=history)
        if not (failed := linear.backward(space, system, jobs, history, out)):
            return scores
        careful = 2 * max(failed, careful)


def smooth_jobs(
    system: System, readings: Readings, jobs: np.ndarray, width: int = WIDTH
) -> tuple[Estimates, np.ndarray]:
    """Smooth up to `width` jobs at once. Returns their estimates, with a spare last row, and their scores."""
    out, space = new_estimates(_rows(jobs), system.n_states, system.n_sensors), space_for(system, width)
    return out, smooth_into(out, new_history(out, int(jobs[:, 2].max()), width), space, system, readings, jobs)


def run_smoother(system: System, readings: Readings) -> tuple[Estimates, float]:
    """Smooth one series. The estimates have a spare last row."""
    space, out = _room_for_one(system, readings)
    history = new_history(out, len(readings.y), len(space.lanes))
    return out, first_loglik(smooth_into(out, history, space, system, readings, whole(readings)))


def run_simulation(
    system: System, readings: Readings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw states, signals and readings at the times of `readings`."""
    states, y = rng.standard_normal((len(readings.y), system.n_states)), rng.standard_normal(readings.y.shape)
    signal = np.empty_like(y)
    simulation.simulate(new_space(system.n_states, system.n_sensors, fixed=False), system, readings, states, signal, y)
    return states, signal, y
