"""`unnoise changes`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unnoise.cli.frame import Outcome, each_column, run
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.changes import Changes
    from unnoise.io.readings import Readings

MAX_LISTED = 10
DAY = 86400.0


def _table(found: "Changes", readings: "Readings") -> dict[str, Any]:
    """One row for each change, with times as the file wrote them, and slopes by the day where they are dates."""
    table = found.change_columns()
    times = {name: readings.time_column(table.pop(name))[readings.time_name] for name in ("time", "earliest", "latest")}
    rows, dated = table.pop("row"), found.series.timeline.dated
    table = {
        name + "_per_day" * scaled: values * DAY if scaled else values
        for name, values in table.items()
        for scaled in [dated and name.endswith("slope_change")]
    }
    rest = {"earliest": times["earliest"], "latest": times["latest"], **table, "row": rows}
    name = readings.time_name + "_" * (readings.time_name in rest and readings.times is not None)
    return {name: times["time"]} | rest


def _described(found: "Changes", readings: "Readings", i: int) -> str:
    """What changed, in the column where the level moved most clearly."""
    import numpy as np

    size, sd, slope, ratio = (
        np.atleast_1d(values[i]) for values in (found.size, found.size_sd, found.slope_change, found.noise_ratio)
    )
    clearest = {
        "level": np.abs(size) / (sd + 1e-300),
        "slope": np.abs(slope) / (sd + 1e-300),
        "variance": np.abs(np.log(ratio)),
    }
    dated, parts = found.series.timeline.dated, []
    for kind in found.kind[i].split("+"):
        k = int(np.nan_to_num(clearest[kind]).argmax())
        of = f" of {readings.names[k]}" * (len(readings.names) > 1)
        per = "a day" if dated else "a row" if readings.times is None else f"for each unit of {readings.time_name}"
        parts.append(
            {
                "level": f"the level{of} {'rose' if size[k] > 0 else 'fell'} by {abs(size[k]):.4g} +- {sd[k]:.2g}",
                "slope": f"the slope{of} changed by {slope[k] * (DAY if dated else 1):+.3g} {per}",
                "variance": f"the noise{of} became {ratio[k]:.2g} times as large",
            }[kind]
        )
    return " and ".join(parts)


def _texts(times: Any) -> Any:
    import numpy as np

    return np.datetime_as_string(times, "auto") if times.dtype.kind == "M" else times


def _summary(found: "Changes", readings: "Readings", table: dict[str, Any]) -> list[str]:
    count, names = len(found.locations), ", ".join(readings.names)
    when, earliest, latest = (_texts(times[:MAX_LISTED]) for times in list(table.values())[:3])
    lines = [f"{count or 'No'} change{'s' * (count > 1)} in {names}."]
    for i in range(min(count, MAX_LISTED)):
        first, last = earliest[i], latest[i]
        span = f"95%: {first} to {last}; " * bool(first != last)
        chance = f"probability {min(found.confidence[i], 0.99):.2f}{' or more' * bool(found.confidence[i] > 0.99)}"
        lines.append(f"  {readings.time_name} {when[i]} ({span}{chance}): {_described(found, readings, i)}.")
    lines += [f"  ... and {count - MAX_LISTED} more."] * (count > MAX_LISTED)
    step, outliers, memory = found.series.timeline.step, int(found.outlier.sum()), found.autocorrelation.max()
    allowed = [f"a season of {period / step:.3g} readings" for period in found.periods]
    allowed += [f"{outliers} outlier{'s' * (outliers > 1)}"] * (outliers > 0)
    allowed += [f"autocorrelated noise ({memory:.2f} from one reading to the next)"] * bool(memory > 0.25)
    lines += [f"Not counted as changes: {'; '.join(allowed)}."] * bool(allowed)
    return lines + ["The series wanders, so only the changes that shape it as a whole are listed."] * found.wanders


def changes(
    source: Source,
    outputs: Outputs,
    rows: Annotated[
        bool,
        typer.Option("--rows", help="Write a row for each reading: fitted mean, segment, probability of a change."),
    ] = False,
    separately: Annotated[
        bool, typer.Option("--separately", help="Search each value column alone, not for changes that they share.")
    ] = False,
) -> None:
    """Find when the level, slope or noise changed: how probably, by how much, and between which times."""

    def job(readings: "Readings") -> Outcome:
        from unnoise.changes import changepoints

        found = changepoints(readings.y, times=readings.times, error_sd=readings.error_sd)
        found = replace(found, series=replace(found.series, labels=replace(found.series.labels, names=readings.names)))
        table = _table(found, readings)
        facts = {name: getattr(found, name) for name in ("locations", "periods", "autocorrelation", "wanders")}
        facts["changes"] = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

        def plot() -> Any:
            from unnoise.report.changes import plot_changes

            return plot_changes(found, time_name=readings.time_name)

        shown = readings.time_column() | found.columns() if rows else table
        return Outcome(shown, _summary(found, readings, table), facts, [plot])

    run("changes", source, outputs, each_column(job, stack=True) if separately else job)
