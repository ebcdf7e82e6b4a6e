"""`unnoise smooth`: the signal behind each value column, with its 95% band and the outliers."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from unnoise.cli import fleet_smooth
from unnoise.cli.first_run import share_compiling
from unnoise.cli.frame import Outcome, each_column, run, side_by_side
from unnoise.cli.learning import Learning, learnt, plotted
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings
    from unnoise.results import Estimate


def _estimated(readings: "Readings", learning: Learning) -> tuple["Estimate", Outcome]:
    """The estimate of columns that share one model, and all of the outcome but the first plot."""
    import numpy as np

    from unnoise.amounts import amount
    from unnoise.inference.selection import smooth_automatically
    from unnoise.series import Labels

    readings.require(3 if learning.model is None else 1)
    model = learning.model_for(readings)
    if learning.robust:
        share_compiling(smooths=True)
    fit, estimate = smooth_automatically(readings.y, readings.times, readings.error_sd, model, learning.robust)
    shape = readings.values.shape
    wild = np.reshape(getattr(estimate, "outlier", np.zeros(shape, bool)), shape)
    table = readings.time_column() | Labels(readings.names).columns(estimate.by_sensor() | {"_outlier": wild})
    about = learnt(fit, readings, estimate.series.timeline, getattr(estimate, "noise_sd", None))
    jumps = getattr(estimate, "jump", np.zeros(shape[0], bool))
    events = []
    for rows, what in ((wild.any(axis=1), "outlier(s) set aside"), (jumps, "jump(s) followed")):
        times = readings.time_texts(np.flatnonzero(rows)[:5])
        more = ", ..." * int(rows.sum() > 5)
        events += [f"{rows.sum()} {what}, at {readings.time_name} {', '.join(times)}{more}."] * bool(times)
    if (
        (least := getattr(fit.model, "least_noise_sd", 0.0))
        and least > fit.model.noise_sd
        and readings.error_sd is None
    ):
        about.summary.append(
            f"Another model finds noise of {amount(least, readings.units[0])}, which the band allows for."
        )
    summary = about.summary + (events or ["No outliers were found."] * learning.robust)
    facts = about.facts | {"outliers": wild.sum(), "jumps": jumps.sum()}
    return estimate, replace(about, table=table, summary=summary, facts=facts)


def _smooth_column(readings: "Readings", learning: Learning) -> Outcome:
    estimate, outcome = _estimated(readings, learning)
    return replace(outcome, figures=[partial(plotted, estimate, readings), *outcome.figures])


def _smooth_position(readings: "Readings", learning: Learning, speed_name: str) -> Outcome:
    """Latitude and longitude, smoothed together in metres and written back in degrees. Error bars are in metres."""
    import numpy as np

    from unnoise.io.globe import Chart

    readings.require(1)
    chart = Chart.of(readings.values)
    metres = chart.metres(readings.values)
    estimate, outcome = _estimated(replace(readings, values=metres, units=("m", "m")), learning)
    table, position = dict(outcome.table or {}), chart.degrees(estimate.signal)
    for k, name in enumerate(readings.names):
        for suffix in ("_lower", "_upper"):  # not wrapped, so that a band across the date line stays a band
            table[name + suffix] = position[:, k] + (table[name + suffix] - estimate.signal[:, k]) / chart.scale[k]
        table[f"{name}_sd"] = table[f"{name}_sd"] / chart.scale[k]
        table[name], table[f"{name}_estimate"] = readings.values[:, k], position[:, k]
    held = np.append(False, (metres[1:] == metres[:-1]).all(axis=1))
    jumps = getattr(estimate, "jump", np.zeros(len(held), bool))
    table[speed_name] = speed = chart.speed(estimate.signal, estimate.series.timeline.offsets, ~held, jumps)
    per = "row" if readings.times is None else readings.time_unit or f"unit of {readings.time_name}"

    def track() -> Any:
        from unnoise.report.track import plot_track

        return plot_track(estimate, speed, f"speed (m/{per})", readings.time_name)

    summary = [
        f"Latitude and longitude were smoothed together in metres; {speed_name} is in m/{per}.",
        *outcome.summary,
    ]
    return replace(outcome, table=table, summary=summary, figures=[track, *outcome.figures])


def smooth_readings(readings: "Readings", learning: Learning) -> Outcome:
    """Each column by itself, except that latitude and longitude go together."""
    from unnoise.io.columns import position_columns
    from unnoise.io.globe import are_degrees

    pair = position_columns(readings.names)
    if pair is None or not are_degrees(readings.values[:, pair]):
        return each_column(partial(_smooth_column, learning=learning))(readings)
    position = readings.select(pair)
    speed_name = "ground_speed" if "speed" in map(str.lower, readings.names) else "speed"
    outcomes = {" and ".join(position.names): _smooth_position(position, learning, speed_name)}
    others = {name: readings.select([k]) for k, name in enumerate(readings.names) if k not in pair}
    return side_by_side(outcomes | {name: _smooth_column(column, learning) for name, column in others.items()})


def smooth(source: Source, outputs: Outputs, learning: Learning) -> None:
    """Estimate the signal behind noisy readings, with 95% bands.

    Chooses a model, learns its noise levels and sets wild readings aside. For each value column v it writes
    v, v_estimate, v_sd, v_lower, v_upper and v_outlier, one row for each row of FILE, in time order.
    """
    job = partial(smooth_readings, learning=learning)
    together = partial(fleet_smooth.choose, learning=learning)
    run("smooth", source, outputs, job, position=True, save_model=learning.save_model, together=together)
