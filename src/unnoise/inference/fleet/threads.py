"""Spreading tasks over the cores. How work is cut into tasks never depends on the number of threads."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from unnoise.models.parameters import checked_count

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """By default, every core that this process may use."""
    if threads is not None:
        return checked_count(threads, "threads")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int | None) -> list[Result]:
    """The results in order. An error or Ctrl-C drops the tasks that have not begun."""
    workers = min(thread_count(threads), len(tasks))
    if workers <= 1:
        return [function(task) for task in tasks]
    results: list[Result] = [None] * len(tasks)  # type: ignore[list-item]
    waiting = list(reversed(range(len(tasks))))

    def work() -> None:
        try:
            while claimed := _claim(waiting):
                results[claimed[0]] = function(tasks[claimed[0]])
        finally:
            waiting.clear()

    pool = ThreadPoolExecutor(workers - 1, "unnoise")
    try:
        others = [pool.submit(contextvars.copy_context().run, work) for _ in range(workers - 1)]
        work()
        for other in others:
            other.result()
    finally:
        waiting.clear()
        pool.shutdown(wait=False)
    return results


def _claim(waiting: list[int]) -> tuple[int, ...]:
    try:
        return (waiting.pop(),)
    except IndexError:
        return ()
