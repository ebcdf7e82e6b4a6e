"""Shortening the first run ever, by compiling on a second core. Numba itself compiles one function at a time."""

import gc
import os
import subprocess
import sys
from functools import cache
from typing import Any


def _compile(search: bool) -> None:
    """Compile the search for outliers and regimes, or else the backward pass, as the choice of a model uses them."""
    import numpy as np

    from unnoise._kernels import linear, robust
    from unnoise._kernels.lanes import WIDTH
    from unnoise.inference import engine
    from unnoise.inference.robust.events import find_events
    from unnoise.models.structural import local_level
    from unnoise.series import prepare

    series = prepare(np.zeros(2))
    system, out = local_level(1, 1).system(series), engine.new_estimates(2, 1, 1)
    with engine.any_size():
        if search:
            find_events(system, series)
            robust.weigh_regimes(np.ones((1, 1)), 0.5, np.empty((1, 1)))
        else:
            linear.backward(
                engine.space_for(system, WIDTH), system, np.empty((0, 4), np.int64), engine.new_history(out), out
            )


@cache
def share_compiling(smooths: bool = False) -> None:
    """If the forward pass has to be compiled, let another process cache the search for outliers meanwhile.

    A command that `smooths` compiles the backward pass too, before it waits for that process.
    """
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
                if smooths:
                    _compile(search=False)
                self.other.wait()

    if (os.cpu_count() or 1) > 1:
        event.register("numba:compile", Sharing())


if __name__ == "__main__":
    gc.disable()  # its life is short, and compiling makes many objects
    _compile(search=True)
