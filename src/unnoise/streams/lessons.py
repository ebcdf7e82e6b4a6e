"""Learning a stream's model from a few of its readings, and how far to doubt it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise.inference import verbs
from unnoise.inference.learnt import Fit
from unnoise.inference.robust import Robust
from unnoise.inference.robust.pardons import resolution
from unnoise.inference.selection import select_model
from unnoise.models import structural
from unnoise.models.parameters import Free
from unnoise.series import Series


def _has_noise(model: Any, series: Series) -> bool:
    levels = [value for name, value in getattr(model, "params", {"_sd": 1.0}).items() if "_sd" in name]
    return series.error_var is not None or any(level > 0 for level in levels)


def fitted(model: Any, series: Series, robust: bool) -> Fit:
    """The fit of this model, or for None that of the one that predicts best."""
    if model is None:
        fit: Fit = select_model(series, robust=robust)
        if all(getattr(part, "order", 0) < 2 for part in fit.model.components) and _has_noise(fit.model, series):
            return fit
        model = structural.local_trend()  # longer autoregressions would refuse a time that is off their grid
    fit = verbs.fit(model, series, method=Robust() if robust and model.family == "linear" else None)
    return fit if _has_noise(fit.model, series) else verbs.fit(model, series)


def with_free_noise(model: Any) -> Any:
    """A sum of the same components, with every noise level to be learnt again."""
    parts = [
        replace(part, settings=tuple((name, Free() if name.endswith("_sd") else own) for name, own in part.settings))
        for part in model.components
    ]
    return replace(model, components=tuple(parts), noise=(Free(),))


def never_rigid(fit: Fit, series: Series) -> Any:
    """The model, with as much drift as so few readings could have missed: with none, the band would shrink for ever."""
    model, step = fit.model, series.timeline.step
    alike = [(weight, rival) for weight, rival in fit.rivals if rival.title == model.title] or [(1.0, model)]

    def loosened(name: str, value: float) -> float:
        """The root mean square of a noise level over the fit's rivals, if that is more."""
        squares = [rival.params[name] ** 2 for _, rival in alike]
        return max(value, math.sqrt(np.average(squares, weights=[weight for weight, _ in alike])))

    motion = model.components[0]
    bars = 0.0 if series.error_var is None else float(series.error_var.mean())
    noise, levels = math.sqrt(model.noise[0] ** 2 + bars), [name for name, _ in motion.settings if name.endswith("_sd")]
    orders = dict(zip(reversed(levels), reversed(range(len(motion.states))), strict=False))
    floors = {name: noise * (2 / len(series.y)) ** (k + 1) / step ** (k + 0.5) for name, k in orders.items()}
    settings = tuple((n, loosened(n, max(value, floors[n])) if n in floors else value) for n, value in motion.settings)
    return replace(model, components=(replace(motion, settings=settings), *model.components[1:]))


def doubt(fit: Fit, series: Series, robust: bool, sd: np.ndarray) -> float:
    """The variance that `sd`, from a filter that takes its model as true, lacks on the later half of the series."""
    if fit.model.family != "linear":
        return 0.0
    widened = verbs.filter(fit, series, method=Robust() if robust else None).signal_sd
    with np.errstate(invalid="ignore"):
        lacking = (widened**2 - sd**2)[len(sd) // 2 :]
    rounding = resolution(series.y)[0] ** 2 / 12 - getattr(fit.model, "noise_sd", math.inf) ** 2
    return float(max(np.median(np.nan_to_num(lacking, posinf=0.0, neginf=0.0)), rounding, 0.0))
