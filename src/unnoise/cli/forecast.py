"""`unnoise forecast`: each value column carried forward, with a 95% band for the readings to come."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unnoise.cli.first_run import share_compiling
from unnoise.cli.frame import Outcome, each_column, run
from unnoise.cli.learning import Learning, learnt, plotted
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings

MAX_STEPS = 1_000_000


def _future(readings: "Readings", steps: int | None, until: str | None, day_first: bool | None) -> Any:
    """The times to predict: at the usual gap, in whole months for monthly data, and on weekdays for weekday data."""
    import numpy as np

    from unnoise.io.dates import parse_time
    from unnoise.timeline import sort_times

    timeline, end = sort_times(readings.times, len(readings.values))[0], None
    past = np.arange(timeline.size) if readings.times is None else readings.times
    if until is not None:
        end = parse_time(until, day_first)
        if isinstance(end, np.datetime64) != timeline.dated or not end > past[-1]:
            kind = "date" if timeline.dated else "number"
            raise ValueError(f"--until {until} must be a {kind} after the last time, {past[-1]}")
        span = (end - past[-1]) / (np.timedelta64(1, "s") if timeline.dated else 1)
        if (steps := int(span / timeline.step) + 2) > MAX_STEPS:
            raise ValueError(f"--until {until} is {steps} steps ahead, and the most is {MAX_STEPS}")
    times = timeline.following(steps or int(np.clip(timeline.size // 10, 12, 1000)))
    if timeline.dated and timeline.step == 86400 and timeline.size > 10 and np.is_busday(past.astype("M8[D]")).all():
        day = past[-1].astype("M8[D]")
        times = np.busday_offset(day, np.arange(1, len(times) + 1)) + (past[-1] - day)
    if past.dtype.kind == "i" and np.all(times % 1 == 0):
        times = times.astype(np.int64)
    elif past.dtype.kind == "f":
        times = np.round(times, 6 - int(np.floor(np.log10(timeline.step))))  # 30.55, not 30.549999999999997
    return times if end is None else times[: max(1, np.count_nonzero(times <= end))]


def _forecast_column(readings: "Readings", learning: Learning, at: Any) -> Outcome:
    from unnoise.amounts import amount
    from unnoise.inference.selection import forecast_automatically

    readings.require(3 if learning.model is None else 1)
    model, name, unit = learning.model_for(readings), readings.name, readings.units[0]
    if learning.robust:
        share_compiling(smooths=True)
    fit, ahead = forecast_automatically(readings.y, None, at, readings.times, readings.error_sd, model, learning.robust)
    table = readings.time_column(at) | {name + suffix: values for suffix, values in ahead.by_sensor().items()}
    if readings.style.tick:
        table[f"{readings.time_name}_utc"] = at
    about, last = learnt(fit, readings, ahead.past.timeline), replace(readings, times=at).time_texts([-1])[0]
    reach = amount(ahead.upper[-1] - ahead.signal[-1], unit)
    outlook = (
        f"Forecast {len(at)} step(s) ahead: at {readings.time_name} {last}, {ahead.signal[-1]:.6g} +- {reach} (95%)."
    )
    return replace(
        about,
        table=table,
        summary=[*about.summary, outlook],
        facts=about.facts | {"steps": len(at)},
        figures=[partial(plotted, ahead, readings), *about.figures],
    )


def forecast_readings(
    readings: "Readings", learning: Learning, steps: int | None, until: str | None, day_first: bool | None
) -> Outcome:
    at = _future(readings, steps, until, day_first)
    return each_column(partial(_forecast_column, learning=learning, at=at))(readings)


def forecast(
    source: Source,
    outputs: Outputs,
    learning: Learning,
    steps: Annotated[
        int | None,
        typer.Option(
            "--steps",
            "--horizon",
            min=1,
            max=MAX_STEPS,
            metavar="N",
            help="Steps ahead, at the usual gap. By default a tenth of the rows, from 12 to 1000.",
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Forecast up to this date or time.")] = None,
) -> None:
    """Predict the readings to come, with 95% bands.

    Finds trend and seasons by itself. For each value column v it writes v_estimate, v_sd, v_lower and v_upper
    at future times. The band is for a new reading, so it includes the measurement noise.
    """
    if steps is not None and until is not None:
        raise ValueError("give --steps or --until, not both")
    job = partial(forecast_readings, learning=learning, steps=steps, until=until, day_first=source.day_first)
    run("forecast", source, outputs, job, save_model=learning.save_model)
