"""What every command does around its own job: read, loop over groups and columns, and deliver."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unnoise import __version__
from unnoise.cli.console import announce_compiling, progress, say
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings

PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MAX_SHOWN = 12  # groups or columns that get a summary and plots; --json has them all


@dataclass(frozen=True)
class Outcome:
    """What a job found. `figures` are drawn only if asked for: the first by --plot, all by --report."""

    table: dict[str, Any] | None
    summary: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    figures: list[Callable[[], Any]] = field(default_factory=list)
    models: dict[str, Any] = field(default_factory=dict)  # what --save-model saves


Job = Callable[["Readings"], Outcome]


def _stacked(label: str, outcomes: dict[str, Outcome]) -> dict[str, Any] | None:
    """The tables one below the other, with a first column that tells them apart."""
    import numpy as np

    tables = {name: outcome.table for name, outcome in outcomes.items() if outcome.table}
    if not tables:
        return None
    sizes = [len(next(iter(table.values()))) for table in tables.values()]
    stacked = {label: np.repeat(np.array(list(tables), object), sizes)}
    for column in dict.fromkeys(column for table in tables.values() for column in table):
        parts = [table.get(column, np.full(size, np.nan)) for table, size in zip(tables.values(), sizes, strict=True)]
        stacked[column if column != label else f"{column}_"] = np.concatenate(
            [part for part in parts if len(part)] or parts
        )
    return stacked


def combined(table: dict[str, Any] | None, key: str, outcomes: dict[str, Outcome], prefix: str = "") -> Outcome:
    """One outcome with this table, and the summaries, facts and plots of several under their names."""
    shown = dict(list(outcomes.items())[:MAX_SHOWN])
    summary = [line for name, one in shown.items() for line in (f"{prefix}{name}:", *(f"  {s}" for s in _lines(one)))]
    if len(outcomes) > len(shown):
        summary.append(f"... and {len(outcomes) - len(shown)} more; --json lists them all.")
    firsts = {f"{prefix}{name}": one.figures[0] for name, one in shown.items() if one.figures}

    def overview() -> Any:
        from unnoise.report.canvas import Sheet

        return Sheet.of({title: draw() for title, draw in firsts.items()})

    rest = [draw for one in shown.values() for draw in one.figures[1:]] if len(shown) <= 3 else []
    facts = {key: {name: one.facts for name, one in outcomes.items()}}
    models = {name: model for one in outcomes.values() for name, model in one.models.items()}
    return Outcome(table, summary, facts, [overview] * bool(firsts) + rest, models)


def _lines(outcome: Outcome) -> list[str]:
    return [line for text in outcome.summary for line in text.splitlines()]


def side_by_side(outcomes: dict[str, Outcome]) -> Outcome:
    """Join the outcomes of columns that share their rows."""
    if len(outcomes) == 1:
        return next(iter(outcomes.values()))
    table = {name: values for one in outcomes.values() for name, values in (one.table or {}).items()}
    return combined(table or None, "columns", outcomes)


def each_column(job: Job, stack: bool = False) -> Job:
    """Run a job on each value column. The tables go side by side, or with `stack` one below the other."""

    def on_columns(readings: "Readings") -> Outcome:
        if len(readings.names) == 1:
            return job(readings)
        outcomes = {}
        for k, name in enumerate(readings.names):
            try:
                outcomes[name] = job(readings.select([k]))
            except ValueError as error:
                raise ValueError(f"column {name!r}: {error}") from None
        return combined(_stacked("column", outcomes), "columns", outcomes) if stack else side_by_side(outcomes)

    return on_columns


def for_groups(readings: "Readings", job: Job) -> Outcome:
    """Run a job on each --by group, on all cores. One that fails is named, and does not stop the others."""
    if readings.by is None:
        with progress("Working"):
            return job(readings)
    from unnoise.inference.fleet.each import attempt

    groups = list(readings.split())
    with progress(f"Each {readings.by}", len(groups)) as advance:

        def counted(i: int) -> Outcome:
            advance(1)
            return job(groups[i][1])

        done, problems = attempt(counted, range(len(groups)), None)
    outcomes = {groups[i][0]: outcome for i, outcome in done.items()}
    failed = {groups[i][0]: problems[i] for i in sorted(problems)}
    faults = [f"{readings.by} {name} failed and has no rows in the output: {why}" for name, why in failed.items()]
    if not outcomes:
        raise ValueError(f"every group failed; the first: {faults[0]}")
    whole = combined(_stacked(readings.by, outcomes), "groups", outcomes, f"{readings.by} ")
    return replace(whole, summary=whole.summary + faults, facts=whole.facts | {"failed": failed})


def check_outputs(source: Source, outputs: Outputs, more: Sequence[Path | None] = ()) -> None:
    """Refuse, before any work, an output that could not be written or that would replace the input."""
    if outputs.plot is not None and outputs.plot.suffix.lower() not in PLOT_FORMATS:
        raise ValueError(f"--plot {outputs.plot}: end the name in one of {', '.join(PLOT_FORMATS)}")
    paths = [path for path in (outputs.output, outputs.plot, outputs.report, *more) if path is not None]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(
                f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "its folder does not exist")
            )
        if path.is_file() and source.file.exists() and path.samefile(source.file):
            raise ValueError(f"writing {path} would replace the input; choose another name")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("two outputs have the same name; give each its own")


def _plain(value: Any) -> Any:
    """Facts as JSON has them: no NumPy types, and null for NaN and infinity."""
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":
        value = value.astype(str)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def deliver(
    command: str, source: Source, outputs: Outputs, outcome: Outcome, readings: "Readings | None" = None
) -> None:
    """Write the files, the summary and the table. Standard output comes last, since its reader may leave early."""
    from unnoise.io.writing import write_table

    check_outputs(source, outputs)
    name = "standard input" if str(source.file) == "-" else source.file.name
    notes = [] if readings is None else [readings.overview(), *readings.notes]
    utc, piped = readings is not None and readings.style.utc, outputs.output in (None, Path("-"))
    if outcome.table is not None and not piped:
        write_table(outcome.table, outputs.output, utc)
    if outputs.plot or outputs.report:
        from unnoise.report.canvas import save_figure
        from unnoise.report.page import write_report

        figures = [draw() for draw in outcome.figures[: None if outputs.report else 1]]
        if outputs.plot and figures:
            save_figure(figures[0], outputs.plot)
        if outputs.report:
            write_report(outputs.report, command, name, notes, _lines(outcome), figures, outcome.table)
    for line in notes + outcome.summary:
        say(line)
    if outputs.json:
        about = {"command": command, "version": __version__, "file": name, "notes": notes, "summary": _lines(outcome)}
        counts = {} if readings is None else {"rows": len(readings.values)}
        print(json.dumps(_plain(about | counts | outcome.facts), indent=2, default=str), flush=True)
    elif outcome.table is not None and piped:
        write_table(outcome.table, None, utc)


def save_models(outcome: Outcome, path: Path | None) -> None:
    """Serve --save-model. A single model is saved without its name."""
    if path is not None:
        from unnoise.streams import save_model

        save_model(next(iter(outcome.models.values())) if len(outcome.models) == 1 else outcome.models, path)


def run(
    command: str,
    source: Source,
    outputs: Outputs,
    job: Job,
    every_column: bool = False,
    need_times: bool = False,
    position: bool = False,
    save_model: Path | None = None,
    together: Callable[[list["Readings"]], Job | None] | None = None,
) -> None:
    """The whole of a command that turns a table into a table. `together` may give a job for very many groups."""
    from unnoise.cli import fleet
    from unnoise.io.writing import table_format

    if fleet.is_large(source):
        request = source.request(every_column, position)
        return fleet.run_in_parts(command, source, outputs, job, request, together, save_model)
    check_outputs(source, outputs, [save_model])
    table_format(outputs.output)
    readings = source.read(every_column, position)
    if need_times and readings.times is None:
        raise ValueError(f"{command} needs times, and no time column was found; name it with --time")
    announce_compiling()
    outcome = fleet.plan(readings, job, together)(readings)
    save_models(outcome, save_model)
    deliver(command, source, outputs, outcome, readings)
