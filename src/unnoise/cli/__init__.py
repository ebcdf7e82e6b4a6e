"""The `unnoise` command. Each subcommand is the function of its own name in the module of its own name."""

import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from unnoise import __version__
from unnoise.cli.console import INTERRUPTED, describe, say, silence_output, stop_on_interrupt
from unnoise.cli.options import expanded

COMMANDS = ("smooth", "forecast", "changes", "moments", "trajectory", "denoise", "separate", "watch")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"unnoise {__version__}")
        raise typer.Exit


def _about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Recover what noise hides, and say how sure you are."""


def _application(arguments: Sequence[str]) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    application.callback()(_about)
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        application.command(name)(expanded(getattr(import_module(f"unnoise.cli.{name}"), name)))
    return application


def execute(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status: 2, after one message, for anything that the user can mend."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            _application(arguments)(list(arguments), prog_name="unnoise")
    except SystemExit as stop:
        return 0 if isinstance(stop.__context__, BrokenPipeError) else int(stop.code or 0)
    except (ValueError, OSError, MemoryError) as error:
        say(f"unnoise: {describe(error)}")
        return 2
    return 0


def main() -> None:
    gc.set_threshold(300_000)  # importing Numba makes many objects and no garbage
    interrupted = stop_on_interrupt()
    try:
        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        silence_output()
        status = 0
    except (KeyboardInterrupt, Exception):
        if not interrupted.wait(0.05):  # DuckDB and Numba turn an interrupt into errors of their own
            raise
    gc.freeze()  # spares the collector's last pass over them
    sys.exit(INTERRUPTED if interrupted.is_set() else status)
