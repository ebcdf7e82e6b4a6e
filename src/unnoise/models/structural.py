"""Models that are sums of components, with one measurement noise.

    model = local_trend() + seasonal(12) + autoregressive(2)

They run in continuous time: a noise level is the standard deviation gained in one unit of time, which is one row
without `times=`, the unit of numeric times, or one second for dates. What is left out is free, for `fit` to learn.
"""

import datetime
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise.amounts import duration
from unnoise.models.base import LinearModel
from unnoise.models.components import Autoregression, Component, Cycle, DampedMotion, Motion, Regression, Seasonal
from unnoise.models.parameters import Free, Unknown, Value, checked_count, checked_sd, unknown_sd
from unnoise.models.start import least_noise, widened
from unnoise.models.system import System, require_size
from unnoise.series import Series, as_floats, as_table, checked_inputs, typical_change

Sd = Value | None
Noise = Sd | Sequence[Sd]


@dataclass(frozen=True, eq=False, repr=False)
class Structural(LinearModel):
    """A sum of components. Each of `dims` sensors has its own copy of them, with the same settings.

    Settings can be read as attributes (`model.drift_sd`) or all at once (`model.params`).
    """

    components: tuple[Component, ...]
    noise: tuple[Value, ...] = (Free(),)  # one for all sensors, or one for each
    dims: int = 1
    least_noise_sd: float = 0.0  # for the bands of a chosen level that passes through readings which others find noisy

    def __add__(self, other: "Structural") -> "Structural":
        if not isinstance(other, Structural):
            return NotImplemented
        if 1 != self.dims != other.dims != 1:
            raise ValueError(f"cannot add models with dims={self.dims} and dims={other.dims}")
        given = {model.noise for model in (self, other)} - {(Free(),)}
        if len(given) > 1:
            raise ValueError("a sum of components has one measurement noise; give noise_sd to just one of them")
        return Structural(
            self.components + other.components, given.pop() if given else self.noise, max(self.dims, other.dims)
        )

    @property
    def title(self) -> str:
        return " + ".join(part.title for part in self.components)

    def __repr__(self) -> str:
        settings = (f"{name}={'free' if isinstance(v, Free) else format(v, '.4g')}" for name, v in self.params.items())
        return f"<{self.title}{f' in {self.dims} dimensions' if self.dims > 1 else ''}: {', '.join(settings)}>"

    @cached_property
    def params(self) -> dict[str, Value]:
        """Every setting by name, the measurement noise last."""
        pairs = [pair for part in self.components for pair in part.settings] + [("noise_sd", sd) for sd in self.noise]
        return dict(zip(_distinct([name for name, _ in pairs]), (value for _, value in pairs), strict=True))

    def __getattr__(self, name: str) -> Value:
        if "components" in vars(self) and name != "params" and name in self.params:
            return self.params[name]
        raise AttributeError(f"the model has no setting {name!r}")

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.params.items() if isinstance(value, Free))

    @property
    def n_sensors(self) -> int:
        return self.dims

    @property
    def shifts_freely(self) -> bool:
        return any(isinstance(part, Motion) for part in self.components)

    def settled(self, series: Series) -> Self:
        parts = tuple(part.settled(series.timeline) for part in self.components)
        return self if parts == self.components else replace(self, components=parts)

    def state_names(self, series: Series) -> tuple[str, ...]:
        names = [name for part in self.components for name in part.state_names(series.timeline)]
        names = names if len(set(names)) == len(names) else _distinct(names)
        return tuple(
            names if self.dims == 1 else (f"{sensor}_{name}" for sensor in series.labels.names for name in names)
        )

    def unknowns(self, series: Series) -> list[Unknown]:
        changes, names, found = typical_change(series.y), iter(self.params), []
        change = float(changes.mean())
        for part in self.components:
            for index, (_, value) in enumerate(part.settings):
                name = next(names)
                if isinstance(value, Free):
                    found.append(part.unknown(index, name, value, series.timeline, change))
        for name, value, size in zip(names, self.noise, changes if len(self.noise) > 1 else [change], strict=True):
            if isinstance(value, Free):
                found.append(unknown_sd(name, value, 0.5 * size, len(series.y) ** -0.5))
        return found

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, list[slice]]:
        """The fixed settings, which of them are free, and the columns of each component."""
        free = np.array([isinstance(value, Free) for value in self.params.values()])
        ends = np.cumsum([0, *(len(part.settings) for part in self.components)]).tolist()
        fixed = np.array([[0.0 if isinstance(value, Free) else value for value in self.params.values()]])
        return fixed, np.flatnonzero(free), list(map(slice, ends, ends[1:]))

    def _settings(self, values: np.ndarray) -> np.ndarray:
        """Every setting of each model, from the values of the unknowns."""
        fixed, free, columns = self._layout
        if len(free) == fixed.shape[1]:
            settings = np.array(values, np.float64)
        else:
            settings = fixed.repeat(len(values), axis=0)
            settings[:, free] = values
        for part, own in zip(self.components, columns, strict=True):
            part.restate(settings[:, own])
        return settings

    def named(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.free, self._settings(values[None])[0, self._layout[1]].tolist(), strict=True))

    def with_values(self, values: np.ndarray) -> Self:
        numbers = iter(self._settings(values[None])[0].tolist())
        parts = [
            replace(part, settings=tuple((name, next(numbers)) for name, _ in part.settings))
            for part in self.components
        ]
        return replace(self, components=tuple(parts), noise=tuple(numbers))

    def with_regressors(self, rows: Any) -> Self:
        """The model with more rows of X: the columns of all its regressions, side by side."""
        table, parts, used = checked_inputs(rows, len(rows), "regressors"), list(self.components), 0
        wanted = sum(len(part.names) for part in parts if isinstance(part, Regression))
        if table.shape[1] != wanted:
            raise ValueError(f"regressors has {table.shape[1]} columns; the model's regression has {wanted}")
        for i, part in enumerate(parts):
            if isinstance(part, Regression):
                parts[i] = replace(part, columns=np.vstack([part.columns, table[:, used : used + len(part.names)]]))
                used += len(part.names)
        return replace(self, components=tuple(parts))

    def system(self, series: Series, values: np.ndarray | None = None) -> System:
        self.require_sensors(series)
        if series.inputs is not None:
            raise ValueError("a sum of components takes no inputs=; add regression(X), or use LinearGaussian(control=)")
        if values is None:
            if "_system" in vars(self):
                return cast(System, vars(self)["_system"])
            self.require_known()
            if all(isinstance(part, (Motion, Cycle)) for part in self.components):  # the same for any readings
                vars(self)["_system"] = self._build(series, None)
                return cast(System, vars(self)["_system"])
        return self._build(series, values)

    def _build(self, series: Series, values: np.ndarray | None) -> System:
        settings = self._layout[0] if values is None else self._settings(values)
        blocks = [
            part.block(series, settings[:, own]) for part, own in zip(self.components, self._layout[2], strict=True)
        ]
        count, m, sizes = len(settings), self.dims, [block.observation.shape[1] for block in blocks]
        n, rows = m * sum(sizes), max([len(block.observation) for block in blocks])
        require_size(n, m)
        gaps = max([block.step[0].shape[1] if block.step else 1 for block in blocks])
        Ft, Q, H = np.zeros((count, gaps, n, n)), np.zeros((count, gaps, n, n)), np.zeros((count, rows, m, n))
        start, mean, rates = np.zeros((count, 1, n * n)), np.zeros((count, 1, n)), np.zeros((count, 3, n))
        continuous, first = [], 0
        for sensor in range(m):
            for block, size in zip(blocks, sizes, strict=True):
                own = slice(first, first + size)
                H[:, :, sensor, own] = block.observation
                if block.initial_cov is None:
                    start[:, 0, first * (n + 1) : (first + size) * (n + 1) : n + 1] = DIFFUSE
                else:
                    start.reshape(count, n, n)[:, own, own] = block.initial_cov
                    mean[:, 0, first] = 0.0 * block.initial_cov[..., 0, 0]  # NaN marks an invalid model
                if block.step:
                    Ft[:, :, own, own], Q[:, :, own, own] = block.step[0].mT, block.step[1]
                else:
                    rates[:, :, own] = block.rates
                    continuous += [(kind, first + offset, length) for kind, offset, length in block.continuous]
                first += size
        noise = np.square(settings[:, None, -len(self.noise) :], out=np.empty((count, 1, m)))
        system = System(
            Ft.reshape(count, gaps, -1),
            np.zeros((count, 1, n)),
            Q.reshape(count, gaps, -1),
            H.reshape(count, -1, m * n),
            np.zeros((count, 1, m)),
            noise,
            np.empty((count, 1, 0)),
            mean,
            start,
            np.array(continuous, np.int64).reshape(-1, 3),
            rates,
        )
        if not any([block.mixes for block in blocks]):
            return system
        mixing, seen = np.repeat([block.mixes for block in blocks], sizes), H[0, 0] == 1.0
        variances = np.maximum(noise[:, 0] + series.timeline.step * rates[:, 0] @ seen.T, least_noise(series))
        return widened(system, np.tile(mixing, m), variances.repeat(n // m, axis=1))


def _distinct(names: list[str]) -> list[str]:
    """Number the second and later uses of a name."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return result


def _model(part: Component, noise_sd: Noise, dims: int = 1) -> Structural:
    dims = checked_count(dims, "dims")
    require_size(dims, dims)
    levels = list(noise_sd) if isinstance(noise_sd, Sequence) or np.ndim(np.asarray(noise_sd)) else [noise_sd]  # type: ignore[arg-type]
    if len(levels) not in (1, dims):
        raise ValueError(f"noise_sd has {len(levels)} entries; give one, or one for each of the {dims} dimensions")
    return Structural((part,), tuple(checked_sd(level, "noise_sd") for level in levels), dims)


def _sds(**given: Sd) -> tuple[tuple[str, Value], ...]:
    return tuple((name, checked_sd(value, name)) for name, value in given.items())


def _lengths(**given: Sd) -> tuple[tuple[str, Value], ...]:
    for name, value in given.items():
        if not (value is None or isinstance(value, Free) or 0 < value < np.inf):
            raise ValueError(f"{name} is {value}; give a length of time above 0, or Free()")
    return _sds(**given)


def local_level(drift_sd: Sd = None, noise_sd: Noise = None, *, dims: int = 1) -> Structural:
    """A level that wanders as a random walk, gaining `drift_sd` in unit time."""
    return _model(Motion("level", _sds(drift_sd=drift_sd), ("level",)), noise_sd, dims)


def local_trend(drift_sd: Sd = None, slope_sd: Sd = None, noise_sd: Noise = None, *, dims: int = 1) -> Structural:
    """A level and its slope, both of which wander."""
    return _model(Motion("trend", _sds(drift_sd=drift_sd, slope_sd=slope_sd), ("level", "slope")), noise_sd, dims)


def damped_trend(
    drift_sd: Sd = None, slope_sd: Sd = None, slope_memory: Sd = None, noise_sd: Noise = None, *, dims: int = 1
) -> Structural:
    """A local trend whose slope fades towards zero over a time `slope_memory`, so it does not run on through gaps."""
    settings = _sds(drift_sd=drift_sd, slope_sd=slope_sd) + _lengths(slope_memory=slope_memory)
    return _model(DampedMotion("damped trend", settings, ("level", "slope")), noise_sd, dims)


def constant_velocity(dims: int = 1, acceleration_sd: Sd = None, noise_sd: Noise = None) -> Structural:
    """Positions whose velocities wander, gaining `acceleration_sd` in unit time. States run x, vx, y, vy, ..."""
    return _model(
        Motion("constant velocity", _sds(acceleration_sd=acceleration_sd), ("position", "velocity")), noise_sd, dims
    )


def constant_acceleration(dims: int = 1, jerk_sd: Sd = None, noise_sd: Noise = None) -> Structural:
    """Positions whose accelerations wander, gaining `jerk_sd` in unit time."""
    states = ("position", "velocity", "acceleration")
    return _model(Motion("constant acceleration", _sds(jerk_sd=jerk_sd), states), noise_sd, dims)


def length_in_words(length: float, in_seconds: bool) -> str:
    return duration(length, "s") if in_seconds else format(length, ".6g")


def seasonal(
    period: float | datetime.timedelta | np.timedelta64,
    seasonal_sd: Sd = None,
    noise_sd: Noise = None,
    *,
    harmonics: int | None = None,
) -> Structural:
    """A pattern that repeats every `period`, averages to zero, and changes shape at the rate `seasonal_sd`.

    The period need not be whole. It counts rows, or is in the unit of numeric times; with dates it is a
    duration, or a number of usual gaps (12 for monthly data). By default the pattern has every harmonic
    that the readings can show, or 12 where a period holds more than 60 readings.
    """
    dated = isinstance(period, datetime.timedelta | np.timedelta64)
    length = float(np.timedelta64(period) / np.timedelta64(1, "s") if dated else as_floats(period, "period"))  # type: ignore[arg-type]
    if not 0 < length < np.inf:
        raise ValueError(f"period is {period}; give a length of time above 0")
    if harmonics is not None:
        require_size(2 * checked_count(harmonics, "harmonics"), 1)
    title = f"season of {length_in_words(length, dated)}"
    return _model(Seasonal(title, _sds(seasonal_sd=seasonal_sd), length, dated, harmonics), noise_sd)


def cycle(period: Sd = None, memory: Sd = None, cycle_sd: Sd = None, noise_sd: Noise = None) -> Structural:
    """An oscillation around zero with standard deviation `cycle_sd`, which forgets its phase over a time `memory`.

    Unlike a season's, its period can be learnt: give `Free(start)` with a guess.
    """
    return _model(Cycle("cycle", _lengths(period=period, memory=memory) + _sds(cycle_sd=cycle_sd)), noise_sd)


def autoregressive(
    order: int | None = None,
    coefficients: Sequence[float] | None = None,
    ar_sd: Sd = None,
    noise_sd: Noise = None,
    *,
    step: float | None = None,
) -> Structural:
    """x[t] = coefficients[0] x[t - 1] + ... + N(0, ar_sd^2), around zero, started in its stationary state.

    A lag is `step` units of time: by default the usual gap. Where times are not whole steps apart it becomes
    the process in continuous time that has the same poles and variance.
    """
    given = None if coefficients is None else np.atleast_1d(as_floats(coefficients, "coefficients"))
    order = checked_count((1 if given is None else len(given)) if order is None else order, "order")
    require_size(order, 1)
    if given is not None and (given.shape != (order,) or not np.isfinite(given).all()):
        raise ValueError(
            f"coefficients is {given.tolist()}; give {order} finite numbers, or leave it out to learn them"
        )
    if step is not None and not 0 < step < np.inf:
        raise ValueError(f"step is {step}; give a length of time above 0")
    lags = tuple((f"ar_{k + 1}", Free() if given is None else float(given[k])) for k in range(order))
    return _model(Autoregression(f"AR({order})", lags + _sds(ar_sd=ar_sd), step), noise_sd)


def regression(X: Any, drift_sd: Sd | Sequence[Sd] = 0.0, noise_sd: Noise = None) -> Structural:
    """The columns of X, one row for each reading, times coefficients, which are states with a diffuse start.

    The coefficients are constant unless `drift_sd` (one for all, or one for each) lets them wander.
    """
    table, labels = as_table(X, "X")
    table = checked_inputs(table, len(table), "X").copy()
    drifts = np.array(drift_sd, object).ravel().tolist()
    if len(drifts) not in (1, table.shape[1]):
        raise ValueError(
            f"drift_sd has {len(drifts)} entries; give one, or one for each of X's {table.shape[1]} columns"
        )
    settings = tuple(
        (f"{name}_drift_sd", checked_sd(drifts[i % len(drifts)], "drift_sd")) for i, name in enumerate(labels.names)
    )
    return _model(Regression("regression", settings, table, labels.names), noise_sd)
