"""Running a fleet's jobs on an NVIDIA GPU, and serving readings that are there already."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unnoise._kernels.history import Estimates
from unnoise.inference import engine
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.packed import Packed, batches, series_at
from unnoise.inference.fleet.passes import Processor, Verb
from unnoise.models.start import as_if_diffuse
from unnoise.models.system import Readings, System, read_only

_BLOCK = 64
_MAX_THREADS = 1 << 17
_MAX_SCRATCH = 1 << 27  # numbers that all threads together keep, besides their results


def _cuda() -> Any:
    try:
        from numba import cuda

        if cuda.is_available():
            return cuda
    except ImportError:
        pass
    raise ValueError(
        'device="cuda" needs an NVIDIA GPU with its driver, and `pip install "unnoise[cuda]"`, but no GPU was found; '
        'use device="cpu"'
    )


def as_resident(y: Any) -> Any:
    """Numba's view of a CuPy, PyTorch or other array on the GPU."""
    y = y if hasattr(y, "copy_to_host") else _cuda().as_cuda_array(y)
    if y.ndim != 3 or y.dtype != np.float64 or not y.is_c_contiguous() or not y.size:
        raise ValueError(
            f"y is on the GPU with shape {y.shape} and type {y.dtype}; give contiguous float64 (series, rows, sensors)"
        )
    return y


def pack_resident(members: Members) -> Packed:
    """Only the first series is copied to the host, to check the arguments that all share."""
    if len(members.own) > 1 or "error_sd" in members.shared:
        raise ValueError("with y on the GPU, all series share times= and inputs=, and error_sd= is not available")
    y, first = members.own["y"], series_at(replace(members, own={"y": [np.zeros(members.own["y"].shape[1:])]}), 0)
    if first.order is not None:
        raise ValueError("with y on the GPU, times must be in order; sort the rows first")
    uneven = first.timeline.uneven
    times = read_only(None if uneven is None else np.tile(uneven, len(y)), 1)
    readings = engine.readings_of(first)._replace(y=y.reshape(len(y) * y.shape[1], y.shape[2]), times=times)
    return Packed(members, readings, None, None, np.ones(len(y), np.uint64), first, True)


@dataclass(frozen=True, eq=False, repr=False)
class ResidentEstimate:
    """Estimates that stay on the GPU, as arrays (series, rows, ...) that CuPy and PyTorch can wrap.

    `loglik` is on the host. It is NaN for the series in `failures`, whose estimates mean nothing.
    """

    mean: Any
    cov: Any
    signal: Any
    signal_sd: Any
    loglik: np.ndarray
    state_names: tuple[str, ...]
    failures: dict[Any, str]

    def __repr__(self) -> str:
        return f"ResidentEstimate({len(self.loglik)} series on the GPU; states {', '.join(self.state_names)})"


class Gpu(Processor):
    """One thread for each job."""

    shares_covariances = False

    def __init__(self) -> None:
        self.cuda, self.threads = _cuda(), 1
        from unnoise._kernels import gpu

        self.kernels: Any = gpu

    def _there(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return type(value)(*map(self._there, value))
        return (
            self.cuda.to_device(np.require(value, requirements=["C", "W"])) if isinstance(value, np.ndarray) else value
        )

    def size_up(self, packed: Packed, centre: bool) -> tuple[Readings, np.ndarray]:
        readings, count = self._there(packed.readings), len(packed.members)
        centred, changes = (
            self.cuda.device_array(readings.y.shape),
            self.cuda.device_array((count, readings.y.shape[1])),
        )
        self.kernels.size_up[-(-count // _BLOCK), _BLOCK](readings.y, self._there(packed.starts), centred, changes)
        return readings._replace(y=centred) if centre else readings, changes.copy_to_host()

    def fitting_batches(self, lengths: np.ndarray, unknowns: int) -> list[slice]:
        return batches(np.ones_like(lengths), _MAX_THREADS // unknowns**2 + 1)

    def within_task(self) -> Processor:
        return self

    def require_fallback(self) -> None:
        raise ValueError(
            'device="cuda" serves linear models with no method=, where one model suits the times of every series; '
            'use device="cpu"'
        )

    def new_estimates(self, rows: int, n: int, m: int) -> Estimates:
        return Estimates(*(self.cuda.device_array((rows, *shape)) for shape in ((n,), (n, n), (m,), (m,))))

    def run(
        self, verb: Verb, system: System, readings: Readings, jobs: np.ndarray, out: Estimates | None
    ) -> np.ndarray:
        """`readings` and `out` may be on the host or on the GPU."""
        if not len(jobs):
            return np.empty((0, 3))
        space, new, n, steps = engine.space_for(system), self.cuda.device_array, system.n_states, int(jobs[:, 2].max())
        room = len(space.arena) if isinstance(space.n, int) or isinstance(space.m, int) else 1
        each = room + steps * (n + 1) ** 2 * (verb == "smooth")
        threads = min(len(jobs), _MAX_THREADS, max(_MAX_SCRATCH // each, 1))
        scores, hosted = new((len(jobs), 3)), out is None or isinstance(out.mean, np.ndarray)
        there: Any = self.new_estimates(0 if out is None else len(out.mean), n, system.n_sensors) if hosted else out
        arguments = [new((threads, room)), space.n, space.m, *map(self._there, (system, readings, jobs))]
        arguments += [scores, new((0, 0, 2)), there]
        if verb == "smooth":
            kept = new((threads, steps, n + 1, n)), new((threads, steps, n)), new((threads, steps), np.int64)
            self.kernels.smooth[-(-threads // _BLOCK), _BLOCK](*arguments, kept)
        else:
            self.kernels.filter[-(-threads // _BLOCK), _BLOCK](*arguments)
        for source, target in zip(there, out, strict=True) if out is not None and hosted else ():
            source.copy_to_host(target)
        return as_if_diffuse(scores.copy_to_host(), system, jobs[:, 0])
