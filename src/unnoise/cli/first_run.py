"""Shortening the first run ever, by compiling on a second core. Numba itself compiles one function at a time."""

import os
import subprocess
import sys
from functools import cache
from typing import Any


def _compile_search() -> None:
    import numpy as np

    from unnoise.inference.engine import any_size
    from unnoise.inference.robust.events import find_events
    from unnoise.models.structural import local_level
    from unnoise.series import prepare

    series = prepare(np.zeros(2))
    with any_size():
        find_events(local_level(1, 1).system(series), series)


@cache
def share_compiling() -> None:
    """If the forward pass has to be compiled, let another process cache the search for outliers meanwhile."""
    from numba.core import event, types

    from unnoise._kernels import linear

    class Sharing(event.Listener):
        other: subprocess.Popen[bytes] | None = None

        def on_start(self, started: Any) -> None:
            if (
                started.data["dispatcher"] is linear.forward
                and not self.other
                and isinstance(started.data["args"][0][2], types.Integer)
            ):
                quiet = subprocess.DEVNULL
                self.other = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet
                )

        def on_end(self, ended: Any) -> None:
            if self.other and ended.data["dispatcher"] is linear.forward:
                self.other.wait()

    if (os.cpu_count() or 1) > 1:
        event.register("numba:compile", Sharing())


if __name__ == "__main__":
    _compile_search()
