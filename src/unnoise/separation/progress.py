"""A progress bar that appears on a terminal once a fit has run for a while."""

import sys
import time
from types import TracebackType
from typing import Any

PATIENCE = 2.0  # seconds


class Progress:
    """Call it after each step. A search has no known length, so its bar pulses."""

    def __init__(self, wanted: bool, label: str = "Separating", total: int | None = None) -> None:
        self.due = time.monotonic() + PATIENCE if wanted and sys.stderr is not None and sys.stderr.isatty() else None
        self.bar: Any = None
        self.label, self.total, self.done = label, total, 0

    def __call__(self) -> None:
        self.done += 1
        if self.due is None or time.monotonic() < self.due:
            return
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn
            from rich.progress import Progress as Bar

            columns = "{task.description}", BarColumn(), MofNCompleteColumn()
            self.bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bar.add_task(self.label, total=self.total)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], completed=self.done)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.bar is not None:
            self.bar.stop()
