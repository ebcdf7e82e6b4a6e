"""`unnoise watch`: an estimate, an outlier flag and a change alarm for each row, as it arrives."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from unnoise.cli import console
from unnoise.cli.console import announce_compiling, say
from unnoise.cli.first_run import share_compiling
from unnoise.cli.frame import check_outputs, deliver, save_models
from unnoise.cli.learning import Learning
from unnoise.cli.options import Outputs, Source


@contextmanager
def _opened(outputs: Outputs, state: Path | None) -> Iterator[BinaryIO]:
    """The output, which goes on from an earlier run if there was one. A lock keeps two runs off one state."""
    with ExitStack() as stack:
        if state is not None and sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(stack.enter_context(open(f"{state}.lock", "wb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"another unnoise watch is using --state {state}; stop it first") from None
        if outputs.output in (None, Path("-")):
            yield stack.enter_context(open(os.devnull, "wb")) if outputs.json else sys.stdout.buffer
            return
        assert outputs.output is not None
        if outputs.output.suffix.lower() not in ("", ".csv", ".txt"):
            raise ValueError(f"-o {outputs.output}: watch adds to its output row by row, so that must be a .csv file")
        if outputs.output.is_file() and outputs.output.stat().st_size and not (state and state.exists()):
            raise ValueError(f"-o {outputs.output} holds rows already, and watch would add to them; remove it first")
        yield stack.enter_context(outputs.output.open("ab"))


def watch(
    source: Source,
    outputs: Outputs,
    learning: Learning,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the state here, and resume from it after a stop or a crash."),
    ] = None,
    follow: Annotated[bool, typer.Option(help="At the end of a file, wait for more rows.")] = True,
    learn: Annotated[
        int, typer.Option(min=12, max=100_000, metavar="N", help="Learn the model from N readings.")
    ] = 384,
    lag: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="Fold in readings up to N rows late.")] = 5,
) -> None:
    """Follow a pipe or a growing file, and answer each row as it arrives.

    For each value column v it writes v, v_estimate, v_sd, v_lower, v_upper, v_outlier and v_change. Without --model
    it learns from the first readings, and again if the stream comes to behave differently. A row that cannot be used
    is reported on standard error, and the rest go on.
    """
    from unnoise.cli.watching import Settings, Watcher
    from unnoise.io import tail
    from unnoise.streams.journal import Journal, Place

    if unserved := [name for name in ("sheet", "scheduler") if getattr(source, name) is not None]:
        raise ValueError(f"watch does not take --{unserved[0]}")
    check_outputs(source, outputs, [state, learning.save_model])
    plotted = bool(outputs.plot or outputs.report)
    watcher, place = Watcher(Settings(source.request(), learning.saved, learn, lag, learning.robust, plotted)), Place()
    announce_compiling()
    if learning.robust:
        share_compiling()
    if plotted:
        console.GRACE = 30.0  # Ctrl-C is how a watch ends, and the plots are drawn after it

    def content() -> dict[str, Any]:
        return watcher.content() | {"input": place.content()}

    with _opened(outputs, state) as output:
        journal = Journal(state, output)
        with journal.resuming() as saved:
            same = saved is None or saved["settings"] == watcher.settings.content()
            if saved is not None and same:
                watcher.restore(saved)
                place.expect(saved["input"])
        if not same:
            raise ValueError(f"--state {state} was saved with other options or another model; use those, or delete it")
        if saved is not None:
            journal.finish(watcher.header if watcher.started else "")
            say(f"Resuming after {watcher.counts['rows']} rows.")
        waiting = cache(partial(say, "Waiting for more rows; Ctrl-C stops (--no-follow would stop here)."))
        try:
            for lines in tail.follow(source.file, follow, waiting):
                if lines is None:
                    place.restart()
                    if watcher.head:
                        journal.commit(content, watcher.take([], ended=True))
                elif fresh := place.fresh(lines):
                    if (first := place.lines - len(fresh) + 1) == 1:
                        watcher.clock.skip_known_times()
                    journal.commit(content, watcher.take(tail.decoded(first, fresh, source.encoding)))
            if watcher.head:
                journal.commit(content, watcher.take([], ended=True))
        except KeyboardInterrupt:
            if not watcher.started:
                raise
    if not watcher.started:
        raise ValueError(f"{'standard input' if str(source.file) == '-' else source.file} has no rows of numbers")
    outcome = watcher.outcome()
    if learning.save_model is not None and not outcome.models:
        raise ValueError("--save-model: too few readings came to learn a model from")
    save_models(outcome, learning.save_model)
    deliver("watch", source, replace(outputs, output=None), outcome)
