"""The verbs for a `Patterned` model. Each takes the pattern out and hands the rest to the usual verb."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference import verbs
from unnoise.inference.doubt import Rival, run_with_rivals
from unnoise.inference.future import Horizon, recent
from unnoise.inference.learnt import Fit
from unnoise.inference.shape import FEWEST_PERIODS, Shape, measure
from unnoise.models.patterned import Patterned
from unnoise.results import Forecast
from unnoise.series import Series, last_rows


def shape_of(series: Series, column: int, period: float) -> Shape | None:
    """In a year of days, the week is no part of the pattern: it falls on other dates each time."""
    times, y, step = series.timeline.offsets, series.y[:, column], series.timeline.step
    if 364.5 < period / step < 366 and (week := measure(times, y, 7 * step, step, latest=False)):
        y = y - week.at(times)
    return measure(times, y, period, step)


def shapes_of(model: Patterned, series: Series) -> list[Shape]:
    model.require_sensors(series)
    if model.dated != series.timeline.dated:
        raise ValueError(f"the model is a {model.title}, so times must {'' if model.dated else 'not '}be dates")
    shapes = [shape_of(series, k, model.period) for k in range(model.n_sensors)]
    if not all(shapes):
        raise ValueError(
            f"the model is a {model.title}, whose shape comes from the readings; "
            f"give {FEWEST_PERIODS} or more whole periods, each with several readings"
        )
    return [shape for shape in shapes if shape]


def _values(shapes: list[Shape], times: np.ndarray) -> np.ndarray:
    return np.column_stack([shape.at(times) for shape in shapes])


def _rows_used(shapes: list[Shape], series: Series) -> int:
    return len(series.y) - int(series.timeline.offsets.searchsorted(min(s.end - s.span for s in shapes), "right"))


def rest_of(shapes: list[Shape], series: Series) -> Series:
    """The rows on which the shapes were measured, less those."""
    rest = replace(series, y=series.y - _values(shapes, series.timeline.offsets))
    return last_rows(rest, _rows_used(shapes, series))


def with_pattern(model: Patterned, found: Fit) -> Fit:
    """The fit of the whole model, from that of its rest."""
    return replace(
        found,
        model=replace(model, rest=found.model),
        find_rivals=lambda: [Rival(weight, replace(model, rest=rival)) for weight, rival in found.rivals],
    )


def fit(model: Patterned, series: Series, method: Any = None) -> Fit:
    return with_pattern(model, verbs.fit(model.rest, rest_of(shapes_of(model, series), series), method=method))


def forecast(model: Patterned, horizon: Horizon, method: Any = None, rivals: Sequence[Rival] = ()) -> Forecast:
    """The pattern has absorbed some of the rest, which lowers its past errors and raises those to come alike."""
    past, whole = horizon.past, horizon.whole
    shapes = shapes_of(model, past)
    first = np.flatnonzero(whole.sorted(np.arange(len(whole.y))) == past.given_row(0))[0]
    pattern = _values(shapes, whole.timeline.offsets - whole.timeline.offsets[first])
    rest = recent(horizon._replace(whole=replace(whole, y=whole.y - pattern)), _rows_used(shapes, past))
    run, others = verbs.serving("forecast", model.rest, method), [Rival(w, rival.rest) for w, rival in rivals]
    ahead: Forecast = run_with_rivals("forecast", run, model.rest, rest, method, others)
    share, shaped = np.array([[shape.absorbed for shape in shapes]]), whole.labels.shaped
    extra = ahead.reading_sd**2 * shaped(2 * share / (1 - share))
    return replace(
        ahead,
        signal=ahead.signal + shaped(whole.restored(pattern)[horizon.picks]),
        signal_sd=np.sqrt(ahead.signal_sd**2 + extra),
        reading_sd=np.sqrt(ahead.reading_sd**2 + extra),
    )
