"""Running a function of one series over a fleet."""

from collections.abc import Callable, Sequence
from typing import Any

from unnoise.inference.fleet.members import Members, split
from unnoise.inference.fleet.results import FleetResult, failures_of
from unnoise.inference.fleet.threads import run_tasks


def attempt(
    function: Callable[[int], Any], positions: Sequence[int], threads: int | None
) -> tuple[dict[int, Any], dict[int, str]]:
    """The results of the series at `positions`, and the messages of those whose data the function refused."""
    if not positions:
        return {}, {}
    problems = {}

    def run(i: int) -> Any:
        try:
            return function(i)
        except (ValueError, ArithmeticError) as error:
            problems[i] = str(error)

    found = run_tasks(run, positions, threads)
    return {i: result for i, result in zip(positions, found, strict=True) if i not in problems}, problems


def one_by_one(function: Callable[[int], Any], members: Members, threads: int | None) -> FleetResult:
    results, problems = attempt(function, range(len(members)), threads)
    return FleetResult(members, failures_of(members, problems), results.__getitem__)


def map_series(
    function: Callable[..., Any], y: Any, *, by: Any = None, threads: int | None = None, **per_row: Any
) -> FleetResult:
    """Call `function(series, **arguments)` for each series of a fleet, on all cores.

    y is an array (series, rows, sensors), a list or dict of series, or a long table that `by=` splits.
    Each of `per_row`, such as `times=`, is shared by all series, comes in the form of y, or names a column.
    A series that the function refuses with a ValueError is named in a warning, and the others go on.
    """
    members = split(y, by, **per_row)

    def run(i: int) -> Any:
        arguments = members.arguments(i)
        return function(arguments.pop("y"), **arguments)

    return one_by_one(run, members, threads)
