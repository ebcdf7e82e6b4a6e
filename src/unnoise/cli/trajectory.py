"""`unnoise trajectory`."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zoneinfo import ZoneInfo

import typer

from unnoise.cli.frame import Outcome, each_column, run
from unnoise.cli.options import Outputs, Source

if TYPE_CHECKING:
    from unnoise.io.readings import Readings
    from unnoise.trajectory import Trajectory

MISFIT = 1e-3  # the chance of a chi-square this large under which the summary objects


@dataclass(frozen=True)
class Settings:
    degree: Annotated[int, typer.Option(help="Degree of the polynomial.", min=0)] = 2
    acceleration: Annotated[
        float | None, typer.Option(metavar="A", help="Known acceleration, such as -9.81; needs degree 2.")
    ] = None
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Fit only readings from this time on.")] = None
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Fit only readings up to this time.")] = None
    crossing: Annotated[
        list[float] | None, typer.Option(metavar="HEIGHT", help="Report when the path passes this height.")
    ] = None
    at: Annotated[
        list[str] | None, typer.Option(metavar="TIME", help="Write the path at this time, not at the readings.")
    ] = None
    band: Annotated[
        Literal["pointwise", "curve", "reading"],
        typer.Option(help="Bound each point, the whole path, or a new reading."),
    ] = "pointwise"
    learn_error_scale: Annotated[
        bool, typer.Option("--learn-error-scale", help="Learn a common factor on the error bars.")
    ] = False


def _time(text: str, option: str, times: Any, source: Source) -> Any:
    """A time from the command line, read as the file's own times are."""
    import numpy as np

    from unnoise.io.dates import parse_time

    time: Any = parse_time(text, source.day_first)
    if times.dtype.kind == "M" and isinstance(time, float) and 1e8 < time < 1e19:  # a Unix stamp, in s, ms, us or ns
        return np.datetime64(round(time * 1000.0 ** (2 - max(int(np.log10(time) - 8) // 3, 0))), "us")
    if isinstance(time, np.datetime64) != (times.dtype.kind == "M"):
        raise ValueError(f"{option} {text}: give a {'date' if times.dtype.kind == 'M' else 'number'}, as the file has")
    if isinstance(time, np.datetime64) and source.timezone and not re.search(r":.*(Z|UTC|[+-][\d:]+)\s*$", text):
        time -= np.timedelta64(ZoneInfo(source.timezone).utcoffset(time.item()) or 0)
    return time


def _summary(fit: "Trajectory", name: str, given_bars: bool) -> list[str]:
    from scipy.special import chdtrc

    found = fit.posteriors[0]
    lines = [f"{name} as a polynomial in t{' (seconds)' * fit.clock.dated}, the time since {fit.origin}:"]
    for term, coef, sd in zip(fit.basis.names, fit.coef, fit.sd, strict=True):
        lines.append(f"  {term:>4}: {coef:.10g}" + (f" ± {sd:.3g}" if sd else ""))
    if not given_bars:
        lines.append(f"The noise, learnt from {fit.evidence[0].count} readings, is {fit.noise_sd:.3g}.")
    elif fit.learns_scale:
        lines.append(f"The error bars were multiplied by {fit.error_scale:.3g}.")
    elif found.residual_dof >= 1 and chdtrc(found.residual_dof, found.chi_square) < MISFIT:
        lines.append(
            f"The readings stray {fit.reduced_chi_square**0.5:.3g} times as far as their error bars allow, so the "
            "bands are too narrow; raise --degree, or add --learn-error-scale."
        )
    if fit.residual_correlation > 4 / fit.evidence[0].count ** 0.5:
        lines.append(
            f"Neighbouring residuals are alike (correlation {fit.residual_correlation:.2f}), so the bands are too "
            "narrow; raise --degree, fit a shorter stretch with --start and --end, or use unnoise smooth."
        )
    return lines


def _fit(readings: "Readings", settings: Settings, source: Source) -> Outcome:
    import numpy as np

    from unnoise.trajectory import fit_trajectory
    from unnoise.trajectory.events import NoApex

    times, name = np.arange(len(readings.y)) if readings.times is None else readings.times, readings.name
    kept = np.ones(len(times), bool)
    if settings.start is not None:
        kept &= times >= _time(settings.start, "--start", times, source)
    if settings.end is not None:
        kept &= times <= _time(settings.end, "--end", times, source)
    if not kept.any():
        raise ValueError(f"no reading lies between --start and --end; the times run from {times[0]} to {times[-1]}")
    t, y, errors = times[kept], readings.y[kept], None if readings.error_sd is None else readings.error_sd[kept]
    # The powers of a time stamp say nothing to a reader, so far-off times count from the first.
    origin = t[0] if t.dtype.kind != "M" and abs(t[0]) > 100 * (t[-1] - t[0]) else None
    fixed = None if settings.acceleration is None else {2: settings.acceleration / 2}
    fit = fit_trajectory(
        t, y, settings.degree, error_sd=errors, fixed=fixed, learn_error_scale=settings.learn_error_scale, origin=origin
    )
    fit = replace(fit, labels=replace(fit.labels, names=(name,)))
    events = [event for height in settings.crossing or () for event in fit.crossings(height)]
    with suppress(NoApex):
        events.insert(0, fit.apex())
    missed = sorted(set(settings.crossing or ()) - {event.height for event in events})
    summary = _summary(fit, name, errors is not None)
    summary += ["With 95% intervals:"] * bool(events) + [f"  {event}" for event in events]
    span = fit.clock.offsets(t[[0, -1]])
    distances = [abs(fit.clock.offsets(np.array([event.time]))[0] - span.mean()) for event in events]
    if any(distance > np.ptp(span) / 2 for distance in distances):
        summary += ["What lies outside the span of the readings holds only if the path keeps its form there."]
    summary += [f"The fitted path never passes {height:g}." for height in missed]
    at = np.sort([_time(text, "--at", times, source) for text in settings.at]) if settings.at else t
    own_bars = errors is not None and settings.band == "reading" and not settings.at
    bars = np.where(y == y, errors, fit.noise_sd / fit.error_scale) if own_bars else None
    table = readings.time_column(at) | ({} if settings.at else {name: y})
    table |= fit.predict(at, band=settings.band, error_sd=bars).columns()
    for label, rate in (("velocity", fit.velocity(at)), ("acceleration", fit.acceleration(at))):
        table |= {f"{name}_{label}": rate.mean, f"{name}_{label}_sd": rate.sd}
    facts = {key: getattr(fit, key) for key in ("origin", "coef", "sd", "cov", "noise_sd", "dof")}
    near = [event for event, distance in zip(events, distances, strict=True) if distance <= 3 * np.ptp(span)]
    return Outcome(table, summary, facts | {"events": [e.facts() for e in events]}, [partial(fit.plot, near)])


def trajectory(source: Source, outputs: Outputs, settings: Settings) -> None:
    """Fit a path to noisy positions: its velocity, acceleration, apex and crossings, with bands."""
    if settings.acceleration is not None and settings.degree != 2:
        raise ValueError(f"--acceleration needs --degree 2, not {settings.degree}")
    run("trajectory", source, outputs, each_column(lambda readings: _fit(readings, settings, source)))
