"""Timing unnoise beside a peer. Each `bench_*.py` has a function `cases()` that yields Cases."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """`agree(our answer, the peer's)` must be true before anything is timed. `target` is the least speed-up wanted."""

    name: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    agree: Callable[[Any, Any], bool]
    target: float = 2.0


@dataclass(frozen=True)
class Timing:
    case: Case
    first: float  # seconds of our first call in this process, loading or compiling included
    ours: float
    peer: float
    peak: float  # bytes that one of our calls allocates in this process

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def _timed(function: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start = clock()
    answer = function()
    return clock() - start, answer


def measure(case: Case, clock: Callable[[], float] = time.perf_counter, seconds: float = 0.5) -> Timing:
    """The best of several calls of each side, taken in turns for about `seconds`."""
    (first, our_answer), (peer, peer_answer) = _timed(case.ours, clock), _timed(case.peer, clock)
    if not case.agree(our_answer, peer_answer):
        raise AssertionError(f"{case.name}: unnoise and {case.peer_name} disagree")
    del our_answer, peer_answer
    ours, spent, rounds = first, 0.0, 0
    while rounds < 1 or (spent < seconds and rounds < 50):
        quick = ours < 0.01 or rounds == 0
        our_times = [_timed(case.ours, clock)[0]]
        our_times += [_timed(case.ours, clock)[0] for _ in range(2 if quick and our_times[0] < 0.2 else 0)]
        peer_time = _timed(case.peer, clock)[0]
        ours, peer = min(ours, *our_times), min(peer, peer_time)
        spent, rounds = spent + sum(our_times) + peer_time, rounds + 1
    tracemalloc.start()
    case.ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Timing(case, first, ours, peer, peak)
