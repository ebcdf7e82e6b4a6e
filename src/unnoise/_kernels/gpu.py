"""The linear passes on a GPU. Each thread has one lane, and runs whole jobs with the source that the CPU runs."""

from typing import Any

from numba import cuda as _cuda

from . import fleet, linear
from .buffers import ONE, TWO, Size, Space
from .history import History

cuda: Any = _cuda

_forward, _backward, _size_up = (
    cuda.jit(device=True)(vars(kernel)["py_func"]) for kernel in (linear.forward, linear.backward, fleet.size_up)
)


@cuda.jit
def filter(
    arenas: Any, n: Size, m: Size, system: Any, readings: Any, jobs: Any, scores: Any, nothing: Any, out: Any
) -> None:
    """`out` may have no rows."""
    thread = cuda.grid(1)
    for j in range(thread, len(jobs) if thread < len(arenas) else 0, len(arenas)):
        space = Space(arenas[thread], ONE, n, m)
        _forward(space, ONE, system, readings, jobs[j : j + 1], 0, 0, scores[j : j + 1], nothing, out, None)


@cuda.jit
def smooth(
    arenas: Any, n: Size, m: Size, system: Any, readings: Any, jobs: Any, scores: Any, nothing: Any, out: Any, kept: Any
) -> None:
    """`kept` holds links, shifts and origins for each thread. The rest of the history lies in the job's own output."""
    thread = cuda.grid(1)
    for j in range(thread, len(jobs) if thread < len(arenas) else 0, len(arenas)):
        space, job, row = Space(arenas[thread], ONE, n, m), jobs[j : j + 1], jobs[j, 3]
        history = History(out.mean[row:], out.cov[row:], kept[0][thread], kept[1][thread], kept[2][thread])
        _forward(space, TWO, system, readings, job, 0, job[0, 2], scores[j : j + 1], nothing, None, history)
        _backward(space, system, job, history, out)


@cuda.jit
def size_up(y: Any, starts: Any, centred: Any, changes: Any) -> None:
    i = cuda.grid(1)
    if i < len(changes):
        _size_up(y, starts[i:], centred, changes[i : i + 1])
