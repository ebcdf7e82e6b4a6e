"""Models and methods as JSON values. Only listed classes are rebuilt, each through its own checks."""

import dataclasses
import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from unnoise.models import structural
from unnoise.models.components import Autoregression, Component, Regression, Seasonal
from unnoise.models.parameters import Free, checked_count, checked_sd
from unnoise.models.structural import Structural
from unnoise.models.system import require_size
from unnoise.series import MAX_MAGNITUDE

# Classes that are saved field by field, and their modules.
_CLASSES = {
    "Free": "models.parameters",
    "LinearGaussian": "models.linear",
    "Patterned": "models.patterned",
    "Switching": "models.switching",
    "LevelShifts": "models.switching",
    "Nonlinear": "models.nonlinear",
    "NeuralAutoregression": "models.autoregression",
    "Robust": "inference.robust",
    "Mixture": "inference.switching",
    "Extended": "inference.nonlinear",
    "Unscented": "inference.nonlinear",
    "Dual": "inference.dual",
    "Joint": "inference.dual",
}
# Components that are just their settings, by the function that makes them, and the names of those settings.
_SETTINGS = {
    "local_level": ("drift_sd",),
    "local_trend": ("drift_sd", "slope_sd"),
    "damped_trend": ("drift_sd", "slope_sd", "slope_memory"),
    "constant_velocity": ("acceleration_sd",),
    "constant_acceleration": ("jerk_sd",),
    "cycle": ("period", "memory", "cycle_sd"),
}


def _class_named(name: str) -> Any:
    if name not in _CLASSES:
        raise ValueError(f"{name!r} is not a kind of model or method that this version knows")
    return getattr(import_module(f"unnoise.{_CLASSES[name]}"), name)


def encode(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"number": repr(value)}
    if isinstance(value, np.ndarray):
        return {"array": encode(value.tolist())}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, Structural):
        parts = [_encode_component(part) for part in value.components]
        whole = {"type": "Components", "components": parts, "noise_sd": encode(value.noise), "dims": value.dims}
        return whole | ({"least_noise_sd": encode(value.least_noise_sd)} if value.least_noise_sd else {})
    name = type(value).__name__
    if name in _CLASSES and type(value) is _class_named(name):
        return {"type": name} | {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
    if callable(value):
        return {"function": getattr(value, "__name__", name)}
    raise ValueError(f"a {name} cannot be saved; only unnoise's own models and methods can")


def _encode_component(part: Any) -> dict[str, Any]:
    settings = dict(part.settings)
    *others, last = settings.values()
    kind = next((name for name, own in _SETTINGS.items() if own == tuple(settings)), None)
    if isinstance(part, Seasonal):
        kind = "seasonal"
        settings |= {name: getattr(part, name) for name in ("period", "in_seconds", "harmonics", "alternates")}
    elif isinstance(part, Autoregression):
        kind, settings = "autoregressive", {"coefficients": others, "ar_sd": last, "step": part.step}
    elif isinstance(part, Regression):
        kind, settings = "regression", {"X": part.columns, "names": part.names, "drift_sd": [*others, last]}
    elif kind is None:
        raise ValueError(f"a {type(part).__name__} cannot be saved; only unnoise's own components can")
    return {"component": kind, "title": part.title} | {name: encode(setting) for name, setting in settings.items()}


def decode(value: Any, functions: Mapping[str, Any], role: str = "") -> Any:
    """`functions` stand in for those that a file can only name, by the argument of the model that they were."""
    if isinstance(value, list):
        return [decode(item, functions) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"number"}:
        return {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}[value["number"]]
    if value.keys() == {"array"}:
        array = np.array(decode(value["array"], functions))
        return array if array.dtype == object else array.astype(np.float64)
    if value.keys() == {"dict"}:
        return {key: decode(item, functions) for key, item in value["dict"].items()}
    if value.keys() == {"function"}:
        if not callable(functions.get(role)):
            raise MissingFunction(
                f"its {role} is the function {value['function']}, and a file holds no code; give {role}="
            )
        return functions[role]
    fields = {name: decode(item, functions, name) for name, item in value.items() if name not in ("type", "component")}
    if "component" in value:
        title = fields.pop("title", None)
        part = _component(value["component"], fields)
        return part if title is None else dataclasses.replace(part, title=str(title))
    if value["type"] == "Components":
        return _sum_of(**fields)
    if value["type"] == "Free":
        start, name = fields.get("start"), fields.get("name")
        if not (start is None or math.isfinite(start)) or not isinstance(name, str | None):
            raise ValueError(f"Free has the start {start!r} and the name {name!r}")
    return _class_named(value["type"])(**fields)


class MissingFunction(ValueError):
    """The file is sound, but the caller must supply code."""


def _component(kind: str, fields: dict[str, Any]) -> Any:
    if kind in _SETTINGS:
        return getattr(structural, kind)(**{name: fields[name] for name in _SETTINGS[kind]}).components[0]
    if kind == "seasonal":
        alternates = fields.pop("alternates")
        in_seconds, harmonics = bool(fields.pop("in_seconds")), fields.get("harmonics")
        if not isinstance(alternates, bool | None) or (alternates is not None and harmonics is None):
            raise ValueError(f"a season has alternates {alternates!r} and harmonics {harmonics!r}")
        harmonics = harmonics and checked_count(harmonics, "harmonics")
        plain = structural.seasonal(**fields).components[0]
        return dataclasses.replace(plain, in_seconds=in_seconds, harmonics=harmonics, alternates=alternates)  # type: ignore[call-arg]
    if kind == "autoregressive":
        given = fields.pop("coefficients")
        free = all(isinstance(coefficient, Free) for coefficient in given)
        return structural.autoregressive(len(given), None if free else given, **fields).components[0]
    if kind != "regression":
        raise ValueError(f"{kind!r} is not a component that this version knows")
    names = tuple(map(str, fields.pop("names")))
    part = structural.regression(**fields).components[0]
    settings = tuple((f"{name}_drift_sd", sd) for name, (_, sd) in zip(names, part.settings, strict=True))
    return dataclasses.replace(part, settings=settings, names=names)  # type: ignore[call-arg]


def _sum_of(components: list[Any], noise_sd: list[Any], dims: Any, least_noise_sd: Any = 0.0) -> Structural:
    dims = checked_count(dims, "dims")
    require_size(dims * len(components), dims)
    if not all(isinstance(part, Component) for part in components):
        raise ValueError("components must list components")
    if len(noise_sd) not in (1, dims):
        raise ValueError(f"noise_sd has {len(noise_sd)} entries, and the model {dims} dimensions")
    if not 0 <= least_noise_sd <= MAX_MAGNITUDE:
        raise ValueError(f"least_noise_sd is {least_noise_sd}")
    noise = tuple(checked_sd(sd, "noise_sd") for sd in noise_sd)
    return Structural(tuple(components), noise, dims, least_noise_sd=float(least_noise_sd))
