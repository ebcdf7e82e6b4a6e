"""Standard error and signals: messages, the progress bar, the notice on a first run, and Ctrl-C."""

import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from unnoise.io.atomic import remove_unfinished

INTERRUPTED = 130
GRACE = 0.6  # seconds that an interrupted command has to tidy up by itself
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str) -> None:
    """Write a line to standard error, without the control characters by which a file could drive the terminal."""
    with suppress(BrokenPipeError):
        print(_CONTROL.sub("?", text), file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory for this job; take fewer rows or columns at a time"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def silence_output() -> None:
    """Point standard output at nothing, so that Python's last flush does not meet the closed pipe again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Give a function that advances a bar, which shows only on a terminal. Without a total it shows the time spent."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(_CONTROL.sub("?", description), total=total)
        yield lambda amount: bar.advance(task, amount)


@cache
def announce_compiling() -> None:
    """From now on, say so the first time that a kernel is not found in the disk cache."""
    from numba.core import event

    class Notice(event.Listener):
        said = False

        def on_start(self, started: Any) -> None:
            if not self.said and started.data["dispatcher"].py_func.__module__.startswith("unnoise"):
                self.said = True
                say("Compiling for this machine. It takes some seconds, once; later runs start at once.")

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Notice())


def stop_on_interrupt() -> threading.Event:
    """Make Ctrl-C end the process even while a kernel runs; return an event that tells whether it was pressed.

    Python acts on a signal only between bytecodes, but it writes the signal's number to a socket at once.
    A thread waits there, and can run because kernels release the interpreter's lock.
    """
    interrupted = threading.Event()
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)

    def watch() -> None:
        with sender, receiver:
            while receiver.recv(1) != bytes([signal.SIGINT]):
                pass
            interrupted.set()
            time.sleep(GRACE)
            remove_unfinished()
            if os.isatty(2):
                os.write(2, b"\x1b[?25h\n")  # the cursor that a progress bar hid
            os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    return interrupted
