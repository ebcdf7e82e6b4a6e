"""Learning a stream's model from a few of its readings, and how far to doubt it."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference import engine, verbs
from unnoise.inference.learnt import Fit
from unnoise.inference.robust import Robust
from unnoise.inference.robust.events import Search
from unnoise.inference.robust.rounding import flicker_variances, resolution
from unnoise.inference.selection import select_model
from unnoise.models import structural
from unnoise.models.components import Seasonal
from unnoise.models.parameters import Free
from unnoise.models.structural import Structural
from unnoise.series import Series
from unnoise.streams.pieces import needs_grid

_SLIPPING = 2.0  # a season needs more drift than it showed, since its period is not exact and its phase slips steadily


def _has_noise(model: Any, series: Series) -> bool:
    levels = [value for name, value in getattr(model, "params", {"_sd": 1.0}).items() if "_sd" in name]
    return series.error_var is not None or any(level > 0 for level in levels)


def fitted(model: Any, series: Series, robust: bool) -> Fit:
    fit = verbs.fit(model, series, method=Robust() if robust and model.family == "linear" else None)
    return fit if _has_noise(fit.model, series) else verbs.fit(model, series)


def learnt(like: Any, series: Series, robust: bool) -> Fit:
    """The fit of a model that takes any time: with the components of `like`, or else with those that predict best."""
    fit = select_model(series, robust=robust) if like is None else fitted(_with_free_noise(like), series, robust)
    seasons = [part for part in fit.model.components if isinstance(part, Seasonal)]
    if series.error_var is None and (least := _rounding_variance(series.y) ** 0.5) > fit.model.noise_sd:
        level = _with_free_noise(Structural((*structural.local_level().components, *seasons)))
        return fitted(replace(level, noise=(least,)), series, robust)
    if needs_grid(fit.model) or not _has_noise(fit.model, series):
        return fitted(_with_free_noise(Structural((*structural.local_trend().components, *seasons))), series, robust)
    return fit


def _with_free_noise(model: Any) -> Any:
    """A sum of the same components, with every noise level to be learnt again."""
    parts = [
        replace(part, settings=tuple((name, Free() if name.endswith("_sd") else own) for name, own in part.settings))
        for part in model.components
    ]
    return replace(model, components=tuple(parts), noise=(Free(),))


def _rounding_variance(y: np.ndarray) -> float:
    """The least noise of readings that come in whole steps. A spike, or a switch that went on and off, shows none."""
    step, changes = resolution(y)[0], np.abs(np.diff(y[y == y]))
    return float(max(flicker_variances(y)[0], step**2 / 12 * (np.isclose(changes, step, atol=0).sum() > 2)))


def never_rigid(fit: Fit, series: Series) -> Any:
    """The model, with as much drift as so few readings could have missed: with none, the band would shrink for ever."""
    model, step = fit.model, series.timeline.step
    alike = [(weight, rival) for weight, rival in fit.rivals if rival.title == model.title] or [(1.0, model)]
    bars = 0.0 if series.error_var is None else float(series.error_var.mean())
    noise, share = math.sqrt(model.noise[0] ** 2 + bars), 2 / len(series.y)

    def loosened(index: int, part: Any) -> Any:
        """Each noise level is at least its floor, and its root mean square over the fit's rivals."""
        settings, seasonal = dict(part.settings), isinstance(part, Seasonal)
        levels = [name for name in settings if name.endswith("_sd")]
        for order, name in zip(reversed(range(1 if seasonal else len(part.states))), reversed(levels), strict=False):
            squares = [dict(rival.components[index].settings)[name] ** 2 for _, rival in alike]
            doubted = math.sqrt(np.average(squares, weights=[weight for weight, _ in alike]))
            floor = noise * share ** (order + 1) / step ** (order + 0.5)
            settings[name] = max(settings[name], doubted, floor) * (_SLIPPING if seasonal else 1.0)
        return replace(part, settings=tuple(settings.items()))

    parts = [
        loosened(k, part) if not k or isinstance(part, Seasonal) else part for k, part in enumerate(model.components)
    ]
    return replace(model, components=tuple(parts))


def doubt(fit: Fit, series: Series, robust: bool, signal: np.ndarray, sd: np.ndarray) -> float:
    """The variance that a filter's `sd` lacks on the later half of the series, going by the fit's rivals."""
    if fit.model.family != "linear":
        return 0.0
    readings, squares, weights = engine.readings_of(series), [], []
    for weight, rival in fit.rivals:
        with suppress(ValueError):  # it has no form for these times
            system = rival.system(series)
            out = (
                Search(system, series.timeline.step).filter(readings) if robust else engine.run_filter(system, readings)
            )
            squares.append(out[0].signal_sd[:-1, 0] ** 2 + (out[0].signal[:-1, 0] - signal) ** 2)
            weights.append(weight)
    with np.errstate(invalid="ignore"):
        lacking = (np.average(squares, 0, weights) - sd**2)[len(sd) // 2 :] if weights else 0.0
    step, noise = resolution(series.y)[0], getattr(fit.model, "noise_sd", math.inf)
    rounding = step**2 / 12 * (noise < 0.45 * step)  # with so little noise it does not average out
    return float(max(np.median(np.nan_to_num(lacking, posinf=0.0, neginf=0.0)), rounding, 0.0))
