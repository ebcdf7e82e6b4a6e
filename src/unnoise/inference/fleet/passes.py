"""Running the linear kernels over a packed fleet, on lanes and threads."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from unnoise._kernels import fleet
from unnoise._kernels.buffers import new_space
from unnoise._kernels.history import Estimates
from unnoise._kernels.lanes import WIDTH
from unnoise.inference import engine
from unnoise.inference.fleet.packed import Packed, batches, equal_batches
from unnoise.inference.fleet.threads import run_tasks, thread_count
from unnoise.models.start import as_if_diffuse, mark_unknown
from unnoise.models.system import Readings, System, read_only

Verb = Literal["loglik", "filter", "smooth"]

MAX_STATES_ON_LANES = 24  # beyond this, one series fills the vectors by itself
MIN_SHARING = 48  # series with one pattern of gaps that repay a tape
_TASK = 1 << 20  # rows times (states + 1) squared, in one task
_MAX_KEPT = 1 << 25  # numbers in a tape, or in the history of one set of lanes


def jobs_of(starts: np.ndarray, which: np.ndarray, models: np.ndarray | int = 0) -> np.ndarray:
    jobs = np.empty((len(which), 4), np.int64)
    jobs[:, 0], jobs[:, 1], jobs[:, 2], jobs[:, 3] = models, starts[which], starts[which + 1], starts[which]
    jobs[:, 2] -= jobs[:, 1]
    return jobs


class Processor:
    """Runs jobs on the cores of this machine."""

    shares_covariances = True
    task_size = _TASK

    def __init__(self, threads: int | None) -> None:
        self.threads = thread_count(threads)

    def size_up(self, packed: Packed, centre: bool) -> tuple[Readings, np.ndarray]:
        """The readings, where `run` reaches them quickest, and the typical step of each series and sensor.

        `centre` takes out each series' first reading, whose rounding would roughen the likelihood.
        """
        y, starts = packed.readings.y, packed.starts
        centred, changes = np.empty_like(y), np.empty((len(packed.members), y.shape[1]))
        tasks = batches(packed.members.lengths, _TASK)
        run_tasks(lambda own: fleet.size_up(y, starts[own.start :], centred, changes[own]), tasks, self.threads)
        return packed.readings._replace(y=read_only(centred)) if centre else packed.readings, changes

    def fitting_batches(self, lengths: np.ndarray, unknowns: int) -> list[slice]:
        """Which series to fit side by side."""
        return equal_batches(lengths + 64, 3 * _TASK // unknowns**2 + 1)

    def within_task(self) -> "Processor":
        """For work that one thread does by itself, and so need not cut up."""
        return _OneThread(1)

    def require_fallback(self) -> None:
        """Refuse if series may not be run one at a time."""

    def run(
        self, verb: Verb, system: System, readings: Readings, jobs: np.ndarray, out: Estimates | None
    ) -> np.ndarray:
        """Fill the jobs' rows of `out`, and return their scores. Series of like length share a set of lanes."""
        n, scores, scratch = system.n_states, np.empty((len(jobs), 3)), threading.local()
        order = np.argsort(-jobs[:, 2], kind="stable") if (jobs[1:, 2] > jobs[:-1, 2]).any() else slice(None)
        jobs, alone = jobs[order], 0
        # A series runs alone while its lanes would mostly idle, or their history be too large.
        while alone < len(jobs) and (
            n > MAX_STATES_ON_LANES
            or (jobs[alone, 2] > 4096 and jobs[alone : alone + WIDTH, 2].sum() < 2 * jobs[alone, 2])
            or (verb == "smooth" and jobs[alone, 2] * WIDTH * n * (2 * n + 3) > _MAX_KEPT)
        ):
            alone += 1
        size = self.task_size // (n + 1) ** 2 // (1 if verb == "loglik" else 4) + 1
        tasks = [(1, slice(k, k + 1)) for k in range(alone)]
        tasks += [(WIDTH, slice(alone + s.start, alone + s.stop)) for s in batches(jobs[alone:, 2], size, WIDTH)]

        def run_task(task: tuple[int, slice]) -> None:
            width, own = task
            space = engine.space_for(system, width)
            if verb != "smooth" or out is None:
                scores[own] = engine.run_forward(space, system, readings, jobs[own], out=out)
                return
            steps, row = int(jobs[own][::width, 2].sum()), jobs[own.start, 3]
            if width == 1:
                history = engine.new_history(Estimates(*(array[row : row + steps] for array in out)))
            elif hasattr(scratch, "history") and len(scratch.history.origins) >= steps:
                history = scratch.history
            else:
                history = scratch.history = engine.new_history(out, steps, width)
            scores[own] = engine.smooth_into(out, history, space, system, readings, jobs[own])

        run_tasks(run_task, tasks, self.threads)
        scores[order] = scores.copy()
        return scores


class _OneThread(Processor):
    task_size = 64 * _TASK


def sharing(packed: Packed, system: System) -> tuple[list[np.ndarray], np.ndarray]:
    """The large groups of series that have the same covariances, and the series that are left."""
    which, (n, m) = packed.ordinary, (system.n_states, system.n_sensors)
    if len(system.rates) > 1 or len(which) < MIN_SHARING:
        return [], which
    which = which[np.argsort(packed.patterns[which], kind="stable")]
    patterns = packed.patterns[which]
    edges = np.flatnonzero(np.concatenate([[True], patterns[1:] != patterns[:-1], [True]]))
    short = packed.members.lengths[which[edges[:-1]]] * (3 * n * n + 4 * m * n + m * m + 16 * n) <= _MAX_KEPT
    large = (np.diff(edges) >= MIN_SHARING) & short
    groups = [which[edges[k] : edges[k + 1]] for k in np.flatnonzero(large)]
    return groups, np.sort(which[~large.repeat(np.diff(edges))])


def _replay(
    verb: Verb, system: System, packed: Packed, group: np.ndarray, out: Estimates, threads: int | None
) -> np.ndarray:
    n, m, steps, firsts = system.n_states, system.n_sensors, packed.members.lengths[group[0]], packed.starts[group]
    tape, scores = fleet.new_tape(steps, n, m), np.empty((len(group), 3))
    fleet.record(new_space(n, m, fixed=False), system, packed.readings, firsts[0], tape)

    def run_task(own: slice) -> None:
        kept = np.empty(2 * n * WIDTH * steps if verb == "smooth" else 0)
        fleet.replay(
            engine.space_for(system, WIDTH), system, packed.readings.y, firsts[own], tape, kept, scores[own], out
        )

    run_tasks(run_task, batches(np.full(len(group), steps), _TASK // (4 * n) + 1, WIDTH), threads)
    return as_if_diffuse(scores, system, np.zeros(len(scores), np.int64))


def run_fleet(verb: Verb, packed: Packed, system: System, processor: Processor) -> tuple[Estimates, np.ndarray]:
    """Estimates for every packed row, and each series' log-likelihood: NaN for one that must be run alone.

    `system` holds one model, or one for each series. If every series has the same covariances, `cov` and
    `signal_sd` hold them just once.
    """
    n, m, count, rows = system.n_states, system.n_sensors, len(packed.members), int(packed.starts[-1])
    groups, rest = sharing(packed, system) if processor.shares_covariances else ([], packed.ordinary)
    scores = np.full((count, 3), np.nan)
    run: Callable[..., np.ndarray] = partial(processor.run, verb, system, packed.readings)
    once = bool(groups) and len(groups[0]) == count
    out = engine.new_estimates(-1 if verb == "loglik" else 0 if once else rows, n, m)
    if once and verb != "loglik":
        out = out._replace(mean=np.empty((rows + 1, n)), signal=np.empty((rows + 1, m)))
    jobs = jobs_of(packed.starts, rest, rest if len(system.rates) > 1 else 0)
    scores[rest] = run(jobs, None if verb == "loglik" else out)
    for group in groups:
        scores[group] = _replay(verb, system, packed, group, out, processor.threads)
        if verb != "loglik":
            job, steps = jobs_of(packed.starts, group[:1]) * [1, 1, 1, 0], int(packed.members.lengths[group[0]])
            run(job, first := engine.new_estimates(steps, n, m))
            if once:
                out = out._replace(cov=first.cov, signal_sd=first.signal_sd)
            else:
                _spread(out, first, packed.starts[group], steps)
    loglik = engine.loglik_of(scores)
    if verb != "loglik":
        _mark_unknown(system, packed, out)
        loglik[~np.isfinite(out.mean[np.maximum(packed.starts[1:] - 1, 0)]).all(axis=1)] = np.nan
    return out, np.where(np.isfinite(loglik), loglik, np.nan)


def _mark_unknown(system: System, packed: Packed, out: Estimates) -> None:
    if len(system.rates) == 1:
        with np.errstate(all="ignore"):  # the rows of odd series hold nothing yet
            mark_unknown(system, out.cov[:-1], out.signal_sd[:-1])
    elif system.wide.size:
        for i in packed.ordinary:
            rows = slice(packed.starts[i], packed.starts[i + 1])
            mark_unknown(system._replace(wide=system.wide[i : i + 1]), out.cov[rows], out.signal_sd[rows])


def _spread(out: Estimates, first: Estimates, starts: np.ndarray, steps: int) -> None:
    """Copy one series' covariances to the rows of others."""
    for target, source in ((out.cov, first.cov), (out.signal_sd, first.signal_sd)):
        windows = np.lib.stride_tricks.sliding_window_view(target, steps, axis=0, writeable=True)
        np.moveaxis(windows, -1, 1)[starts] = source[:-1]
