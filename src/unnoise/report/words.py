"""What a fit learnt, in sentences and in the units of the user's file."""

import math
import re
from typing import Any

import numpy as np

from unnoise.amounts import amount, duration
from unnoise.inference.learnt import Fit

# A noise level that drives the k-th derivative moves it, counted in usual gaps, by sd * gap ** (k + 1/2).
_WANDERS = {
    "drift_sd": ("level", 0),
    "seasonal_sd": ("seasonal pattern", 0),
    "slope_sd": ("slope", 1),
    "acceleration_sd": ("velocity", 1),
    "jerk_sd": ("acceleration", 2),
}


def _setting(name: str, value: float, unit: str, gap: float, time_unit: str, error_bars: bool) -> str:
    kind = re.sub(r"(?<=sd)_\d+$", "", name)
    if kind == "noise_sd":
        subject = "Beyond the error bars, the" if error_bars else "The"
        if value == 0:
            return f"{subject} readings show no noise."
        return f"{subject} readings have noise of {amount(value, unit)} (one standard deviation)."
    if kind in _WANDERS:
        what, order = _WANDERS[kind]
        if value == 0:
            return f"The {what} does not wander" + " by itself." * (kind == "drift_sd") + "." * (kind != "drift_sd")
        rate = ("", " per step", " per step squared")[order]
        return f"The {what} wanders by {amount(value * gap ** (order + 0.5), unit)}{rate} in a step."
    if kind == "slope_memory":
        return f"The slope fades over {duration(value, time_unit)}."
    if kind == "memory" and value > 1e6 * gap:
        return "The cycle keeps its phase."
    if kind in ("period", "memory"):
        return f"The cycle has a {kind} of {duration(value, time_unit)}."
    if kind in ("cycle_sd", "ar_sd"):
        what = "cycle has a size" if kind == "cycle_sd" else "autoregression has shocks"
        return f"The {what} of {amount(value, unit)}."
    if lag := re.fullmatch(r"ar_(\d+)", kind):
        return f"The autoregression's coefficient at lag {lag[1]} is {amount(value)}."
    return f"{name} is {amount(value)}."


def describe_fit(
    fit: Fit, unit: str, gap: float, time_unit: str, error_bars: bool, noise_sd: np.ndarray | None = None
) -> list[str]:
    """`gap` is the usual one between readings, in `time_unit`. `noise_sd` is the noise at each row."""
    tried = len(getattr(fit, "scores", ()))
    title = getattr(fit.model, "title", type(fit.model).__name__)
    head = (
        f"Model: {title}"
        + f" (it predicted best of {tried})" * (tried > 1)
        + f". A step is {duration(gap, time_unit)}."
    )
    settings = getattr(fit.model, "params", None) or fit.params
    lines = ["  " + _setting(name, value, unit, gap, time_unit, error_bars) for name, value in settings.items()]
    low, high = (0, 0) if noise_sd is None else np.nanquantile(noise_sd[:: len(noise_sd) // 10_000 + 1], [0.05, 0.95])
    if high > 1.2 * low and not error_bars:
        lines = [line for name, line in zip(settings, lines, strict=True) if not name.startswith("noise_sd")]
        span = f"mostly from {amount(low)} to {amount(high, unit)}"
        lines.append(f"  The noise varies along the series, {span} (one standard deviation).")
    checks = fit.diagnostics
    verdict = "The model fits." if checks.white and checks.right_size else "The model does not fit in every respect."
    sentences = checks.sentences()
    return [
        head,
        *lines,
        *["The fit did not converge, so these values may not be the best."] * (not fit.converged),
        *(sentences if math.isnan(checks.size) else [verdict, *(f"  {sentence}" for sentence in sentences)]),
    ]


def fit_facts(fit: Fit) -> dict[str, Any]:
    """The same for scripts. Noise levels are per unit of time, as in the library."""
    checks = fit.diagnostics
    return {
        "model": getattr(fit.model, "title", type(fit.model).__name__),
        "params": getattr(fit.model, "params", None) or fit.params,
        "standard_errors": fit.standard_errors,
        "loglik": fit.loglik,
        "converged": fit.converged,
        "innovations": vars(checks) | {"white": checks.white, "right_size": checks.right_size},
    }
