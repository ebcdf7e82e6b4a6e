"""Choosing a model for forecasts, with a pattern in place of a season that would need too many states."""

import datetime

import numpy as np

from unnoise.inference.learnt import Fit
from unnoise.inference.patterned import rest_of, shape_of, with_pattern
from unnoise.inference.selection.sampling import without_echoes
from unnoise.inference.selection.search import require_readings, select_among
from unnoise.inference.selection.seasons import propose_seasons, season_of
from unnoise.inference.shape import FEWEST_ROWS, PLAIN
from unnoise.models.components import ALL_HARMONICS_UP_TO
from unnoise.models.patterned import Patterned
from unnoise.models.structural import Structural, seasonal
from unnoise.series import Series
from unnoise.timeline import MONTH, Timeline

EVIDENCE = 12.0  # the log Bayes factor that harmonics beyond the plain ones must bring
_SHORTEST = 14  # readings in a period, up to which states are cheap however long the series
_DAY = 86400.0
_DRIFTING = 3  # harmonics in which the pattern may go on changing


def _candidates(series: Series, lines: list[float]) -> list[float]:
    """Periods, shortest first: those of the spectrum, and those of the calendar or a week of the strongest."""
    step = series.timeline.step
    if series.timeline.dated:
        calendar = np.array([_DAY, 7 * _DAY] if step < 0.9 * _DAY else [12 * MONTH])
        others = [line for line in lines if line < 11 * MONTH and np.abs(line / calendar - 1).min() > 0.02]
        periods = [*calendar.tolist(), *others]
    else:
        periods = lines + [7 * line for line in lines[:1] if line >= 4 * step]
    many = np.count_nonzero(series.y[:, 0] == series.y[:, 0]) >= FEWEST_ROWS
    return sorted({period for period in periods if period > step * (_SHORTEST if many else ALL_HARMONICS_UP_TO)})


def _times_within(period: float, part: float) -> int:
    """How often `part` fits into the period, or 0 if that is not a whole number."""
    times = round(period / part)
    return times if abs(period / part - times) < 0.02 else 0


def intricate_period(series: Series, seasons: list[Structural]) -> float | None:
    """The period with the most evidence beyond its plain harmonics. A multiple must add to that of its part."""
    lines = [season_of(season) for season in seasons]
    costly = [line.period for line in lines if (line.harmonics or 0) > PLAIN]
    best, most, known = None, 0.0, [line.period for line in lines]
    units = known + [_DAY] * (series.timeline.dated and series.timeline.step < _DAY)
    for period in _candidates(series, known):
        if shape := shape_of(series, 0, period):
            harmonics, parts = np.arange(1, len(shape.evidence) + 1), [_times_within(period, p) for p in units]
            extends = bool(best and _times_within(period, best))
            new = np.all([harmonics > PLAIN * (not extends), *(harmonics % k > 0 for k in parts if k > 1)], axis=0)
            evidence = shape.evidence[new].sum() - EVIDENCE + most * extends
            if evidence > most or (best is None and period in costly and shape.evidence.sum() > EVIDENCE):
                best, most = period, max(evidence, 0.0)
    return best


def _seasons_beside(period: float, seasons: list[Structural], timeline: Timeline) -> list[Structural]:
    """What the rest may have: short seasons that the pattern does not hold, and a drift in its broad outline."""
    lines = [(season, season_of(season).period) for season in seasons]
    short = [
        s
        for s, line in lines
        if 0 < _times_within(line, timeline.step) <= _SHORTEST and not _times_within(period, line)
    ]
    if period > 11 * MONTH and timeline.dated:
        return short
    parts = [line for line in [_DAY * timeline.dated, *(line for _, line in lines)] if line > _SHORTEST * timeline.step]
    main = next((line for line in parts if _times_within(period, line)), period)
    return [*short, seasonal(datetime.timedelta(seconds=main) if timeline.dated else main, harmonics=_DRIFTING)]


def select_for_forecast(series: Series, robust: bool) -> Fit:
    whole = require_readings(without_echoes(series))
    seasons = propose_seasons(whole)
    period = intricate_period(whole, seasons) if len(whole.y) > 3 * ALL_HARMONICS_UP_TO else None
    shapes = [shape_of(whole, k, period) for k in range(whole.y.shape[1])] if period else []
    if not (period and all(shapes)):
        return select_among(whole, seasons, robust, "forecast")
    rest = rest_of([shape for shape in shapes if shape], whole)
    found = select_among(rest, _seasons_beside(period, seasons, whole.timeline), robust, "forecast")
    return with_pattern(Patterned(found.model, period, whole.timeline.dated), found)
