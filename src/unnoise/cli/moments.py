"""`unnoise moments`."""

import datetime
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from unnoise.cli.frame import Outcome, each_column, run
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings
    from unnoise.moments import Moments

SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31557600}
Method = Literal["grid", "conventional", "extension", "weighted-extension"]


def _window(text: str | None) -> float | datetime.timedelta | None:
    if text is None:
        return None
    try:
        if match := re.fullmatch(rf"\s*([\d.]+)\s*({'|'.join(SECONDS)})\s*", text):
            return datetime.timedelta(seconds=float(match[1]) * SECONDS[match[2]])
        return float(text)
    except (ValueError, OverflowError):
        raise ValueError(f"--window {text}: give a number, inf, or a duration in {', '.join(SECONDS)} (30d)") from None


def _sampling_error(readings: "Readings") -> Any:
    """The standard error of shares, from the sample sizes that were read in place of error bars."""
    import numpy as np

    whole, sizes = 1.0 if np.nanmax(readings.y) <= 1 else 100.0, np.asarray(readings.error_sd)
    bad = (readings.y < 0) | (readings.y > whole) | ((readings.y == readings.y) & ~(sizes >= 1))
    if bad.any():
        raise ValueError(
            f"line {readings.lines[np.argmax(bad)]}: --sample-size needs a share from 0 to 100 (or 0 to 1) "
            "and a sample size of at least 1"
        )
    return np.sqrt(readings.y * (whole - readings.y) / np.maximum(sizes, 1))


def _summary(found: "Moments", readings: "Readings", chosen: bool, learn: bool) -> list[str]:
    import numpy as np

    from unnoise.moments.learning import SHORTEST
    from unnoise.moments.window import describe_window

    def latest(value: np.ndarray, interval: np.ndarray) -> str:
        digits = int(np.clip(4 + np.log10((abs(value[-1]) + 1e-300) / (np.ptp(interval[-1]) + 1e-300) + 1), 4, 15)) - 1
        return "{:.{d}g} (95%: {:.{d}g} to {:.{d}g})".format(value[-1], *interval[-1], d=digits)

    dated = found.series.timeline.dated
    window = describe_window(found.window, dated) + ("" if dated else f" in {readings.time_name or 'rows'}")
    if np.isinf(found.window):
        lines = [
            "No clear drift was found, so every reading counts alike." if chosen else "Every reading counts alike."
        ]
    else:
        lines = [f"The memory is {window}{', chosen by how well it predicts' if chosen else ''}."]
    lines += [
        f"The estimates start afresh at line {readings.lines[row]}, where the error bars leap."
        for row in found.restarts
    ]
    mean, scatter = latest(found.mean, found.mean_interval), latest(found.sd, found.sd_interval)
    lines.append(f"At the end the mean of {readings.name} is {mean} and its own scatter {scatter}.")
    quick = chosen and found.window <= SHORTEST * found.series.timeline.step and not found.var_interval[:, 0].any()
    if quick:
        lines.append("The mean moves too quickly to be followed, so its drift may be all of that scatter.")
    if readings.error_sd is None:
        lines.append("Without --error, the scatter includes the measurement error.")
    elif found.method == "conventional":
        lines.append("The conventional method leaves the measurement error in the scatter.")
    elif not quick and found.var_interval[-1, 0] == 0 and np.isfinite(found.var_interval[-1, 1]):
        lines.append("The error bars alone could explain the latest readings.")
    if learn and np.isfinite(found.error_scale_interval[1]):
        scale = "{:.3g} (95%: {:.3g} to {:.3g})".format(found.error_scale, *found.error_scale_interval)
        lines.append(f"The error bars were multiplied by {scale}.")
    return lines


def moments(
    source: Source,
    outputs: Outputs,
    window: Annotated[
        str | None,
        typer.Option(
            metavar="LENGTH", help="Memory: rows, time units, a duration such as 30d, or inf. Default: learnt."
        ),
    ] = None,
    smooth: Annotated[bool, typer.Option("--smooth", help="Use later readings too.")] = False,
    method: Annotated[Method, typer.Option(help="The calibrated posterior, or a MAP recursion.")] = "grid",
    learn_error_scale: Annotated[
        bool, typer.Option("--learn-error-scale", help="Learn a common factor on the error bars.")
    ] = False,
    sample_size: Annotated[
        str | None, typer.Option(metavar="COL", help="For polls: take the error bars from this column of sample sizes.")
    ] = None,
) -> None:
    """Track the mean and the true scatter of readings, with their measurement error taken out."""
    length = _window(window)
    if sample_size is not None and source.error:
        raise ValueError("give either --error or --sample-size")

    def job(readings: "Readings") -> Outcome:
        from unnoise.moments import track_moments

        errors = readings.error_sd if sample_size is None else _sampling_error(readings)
        options: dict[str, Any] = {"method": method, "smooth": smooth, "learn_error_scale": learn_error_scale}
        found = track_moments(readings.y, errors, length, times=readings.times, **options)
        labels = replace(found.series.labels, names=(readings.name,))
        found = replace(found, series=replace(found.series, labels=labels))
        facts = {name: getattr(found, name)[-1] for name in ("mean", "mean_interval", "var", "var_interval")}
        facts |= {name: getattr(found, name) for name in ("window", "method", "error_scale", "restarts")}
        summary = _summary(found, readings, length is None, learn_error_scale)
        return Outcome(readings.time_column() | found.columns(), summary, facts, [found.plot])

    run("moments", source if sample_size is None else replace(source, error=[sample_size]), outputs, each_column(job))
