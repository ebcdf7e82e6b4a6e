"""A linear Gaussian model given by its matrices.

x[t + 1] = transition x[t] + transition_offset + control u[t] + N(0, process_cov)
y[t]     = observation x[t] + observation_offset + feedthrough u[t] + N(0, observation_cov)
x[0]     ~ N(initial_mean, initial_cov), before y[0] is seen
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise.models.base import LinearModel
from unnoise.models.matrices import (
    checked_covariance,
    checked_prior,
    is_covariance,
    require_finite,
    require_shape,
    split_free,
    with_free,
)
from unnoise.models.parameters import Free, Unknown
from unnoise.models.start import least_noise, mixing_states, widened
from unnoise.models.system import System, require_size
from unnoise.series import Series, typical_change

_VECTORS = ("initial_mean", "transition_offset", "observation_offset")
_COVARIANCES = ("process_cov", "observation_cov")
_BETWEEN_ROWS = ("transition", "transition_offset", "process_cov", "control")


class _Entry(NamedTuple):
    """A free entry: where it stands, and the index of its unknown."""

    matrix: str
    place: tuple[int, ...]
    free: Free
    unknown: int


@dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(LinearModel):
    """A linear model with Gaussian noise.

    Any matrix or offset may be a stack over time. Entry t of a `transition`, `transition_offset`, `control` or
    `process_cov` stack leads from row t to row t + 1. `inf` on the diagonal of `initial_cov`, or no
    `initial_cov`, is an exact diffuse start. `control` and `feedthrough` multiply the `inputs=` of each verb.

    Put `Free()` in any entry of an unstacked matrix, except `initial_cov`, for `fit` to learn it. A covariance left out
    is diagonal and free; `Free()` in place of a whole covariance frees all of it.
    """

    transition: Any
    observation: Any
    process_cov: Any = None
    observation_cov: Any = None
    initial_mean: Any = None
    initial_cov: Any = None
    transition_offset: Any = None
    observation_offset: Any = None
    control: Any = None
    feedthrough: Any = None

    def __post_init__(self) -> None:
        n = np.atleast_1d(split_free(self.transition, "transition")[0]).shape[-1]
        m = np.atleast_2d(split_free(self.observation, "observation")[0]).shape[-2]
        require_size(n, m)
        object.__setattr__(self, "initial_cov", checked_prior(self.initial_cov, n))
        self.initial_cov.flags.writeable = False
        shapes = {
            "transition": (n, n),
            "observation": (m, n),
            "process_cov": (n, n),
            "observation_cov": (m, m),
            "initial_mean": (n,),
            "transition_offset": (n,),
            "observation_offset": (m,),
        }
        for name, rows in (("control", n), ("feedthrough", m)):
            if getattr(self, name) is not None:
                given = split_free(getattr(self, name), name)[0]
                shapes[name] = (rows, given.shape[-1] if given.ndim > 1 else max(given.size // rows, 1))
        for name, shape in shapes.items():
            object.__setattr__(self, name, _checked(getattr(self, name), name, shape))

    def __repr__(self) -> str:
        free = f", free: {', '.join(self.free)}" if self.free else ""
        return f"LinearGaussian({self.n_states} states, {self.n_sensors} sensors{free})"

    @property
    def n_states(self) -> int:
        return len(self.initial_cov)

    @cached_property
    def n_sensors(self) -> int:
        return int(self.observation.shape[-2])

    def state_names(self, series: Series) -> tuple[str, ...]:
        return self._state_names

    @cached_property
    def _state_names(self) -> tuple[str, ...]:
        return tuple(f"x{i}" for i in range(self.n_states))

    @cached_property
    def _parts(self) -> tuple[dict[str, np.ndarray], list[_Entry], tuple[str, ...]]:
        """The numbers of each matrix, the free entries, and the names of the unknowns."""
        numbers, entries = {}, []
        names: dict[str, int] = {}
        for name in (field.name for field in fields(self) if getattr(self, field.name) is not None):
            array = getattr(self, name)
            numbers[name], free = split_free(array, name) if array.dtype == object else (array, {})
            for place, entry in free.items():
                if name not in _COVARIANCES or place[0] <= place[1]:
                    label = entry.name or f"{name}{list(place)}"
                    entries.append(_Entry(name, place, entry, names.setdefault(label, len(names))))
        return numbers, entries, tuple(names)

    @property
    def free(self) -> tuple[str, ...]:
        return self._parts[2]

    def unknowns(self, series: Series) -> list[Unknown]:
        numbers, entries, names = self._parts
        guess = {
            name: numbers[name].reshape(-1, *numbers[name].shape[-2:])[0].copy()
            for name in ("transition", "observation")
        }
        for entry in entries:
            if entry.matrix in guess:
                guess[entry.matrix][entry.place] = _first_guess(entry)
        sensors, rows = typical_change(series.y), len(series.y)
        states = _state_sizes(guess["transition"], guess["observation"], sensors)
        known = np.ones(1) if series.inputs is None else np.abs(series.inputs).mean(axis=0) + 1e-300
        found: dict[int, Unknown] = {}
        for entry in entries:
            name, (i, *rest), start = names[entry.unknown], entry.place, entry.free.start
            size = float((sensors if entry.matrix.startswith(("observation", "feed")) else states)[i])
            if entry.matrix in _COVARIANCES and rest == [i]:
                unknown = Unknown(name, "sd", np.sqrt(abs(start)) if start else size / 2, size / rows**1.5)
            elif entry.matrix in _COVARIANCES:
                unknown = Unknown(name, "correlation", 0.0)
            else:
                if rest:
                    size /= states[rest[0]] if entry.matrix in guess else known[min(rest[0], len(known) - 1)]
                usual = np.nanmean(series.y[:, i]) if entry.matrix == "observation_offset" else _first_guess(entry)
                unknown = Unknown(name, "real", float(usual if start is None else start), size)
            if found.setdefault(entry.unknown, unknown).kind != unknown.kind:
                raise ValueError(
                    f"the name {name!r} ties a variance to an entry that is not one; give them different names"
                )
        return list(found.values())

    def _filled(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The matrices that have free entries, each with a leading axis over the rows of `values`."""
        numbers, entries, _ = self._parts
        filled = {name: np.repeat(numbers[name][None], len(values), axis=0) for name in {e.matrix for e in entries}}
        between = [e for e in entries if e.matrix in _COVARIANCES and e.place[0] != e.place[1]]
        for entry in entries:
            value = values[:, entry.unknown]
            np.moveaxis(filled[entry.matrix], 0, -1)[entry.place] = value**2 if entry.matrix in _COVARIANCES else value
        for name in {entry.matrix for entry in between}:
            cov, own = filled[name], [entry for entry in between if entry.matrix == name]
            sd, correlation = np.sqrt(np.diagonal(cov, axis1=1, axis2=2)), np.zeros_like(cov)
            for entry in own:
                correlation[:, entry.place[0], entry.place[1]] = values[:, entry.unknown]
            if 2 * len(own) == sd.shape[1] * (sd.shape[1] - 1):
                correlation = _from_partial_correlations(correlation)
            for i, j in (entry.place for entry in own):
                cov[:, i, j] = cov[:, j, i] = correlation[:, i, j] * sd[:, i] * sd[:, j]
        return filled

    def with_values(self, values: np.ndarray) -> Self:
        return type(self)(**self._parts[0] | {name: array[0] for name, array in self._filled(values[None]).items()})

    def named(self, values: np.ndarray) -> dict[str, float]:
        filled, (_, entries, names) = self._filled(values[None]), self._parts
        return {names[entry.unknown]: float(filled[entry.matrix][0][entry.place]) for entry in entries}

    def system(self, series: Series, values: np.ndarray | None = None) -> System:
        self.require_sensors(series)
        self._require_rows(series)
        if values is None and series.inputs is None and series.order is None:
            system = self._plain_system
        else:
            system = self._build(series, values)
        if self._mixing is None:
            return system
        n, m = self.n_states, self.n_sensors
        F, Q = (stack[:, 0].reshape(-1, n, n) for stack in (system.transition, system.process_cov))
        H = np.sqrt((system.observation[:, :256].reshape(len(F), -1, m, n) ** 2).mean(axis=1))
        noise = system.observation_var[:, 0] + np.einsum("bki,bii->bk", H * H, Q)
        sensors = np.sqrt(np.maximum(noise, least_noise(series)))
        if self._mixing.sum() == np.isinf(self.initial_cov).sum():  # no exact state will absorb an offset
            sensors = np.fmax(sensors, 1e-6 * np.fmax.reduce(np.abs(series.y[:4096]), axis=0))
        sizes = [_state_sizes(Ft.T, h, np.where(sd > 0, sd, 1.0)) for Ft, h, sd in zip(F, H, sensors, strict=True)]
        return widened(system, self._mixing, np.square(sizes))

    @cached_property
    def _mixing(self) -> np.ndarray | None:
        """The states that need a wide start, if any do."""
        numbers, entries, _ = self._parts
        sizes = np.abs(numbers["transition"]).reshape(-1, self.n_states, self.n_states).max(axis=0)
        for entry in entries:
            if entry.matrix == "transition":
                sizes[entry.place] = 1.0
        mixing = mixing_states(sizes, np.isinf(np.diagonal(self.initial_cov)))
        return mixing if mixing.any() else None

    @cached_property
    def _stacks(self) -> dict[str, int]:
        """The length of each argument that is a stack over time."""
        return {name: len(a) for name, a in self._parts[0].items() if a.ndim > (1 if name in _VECTORS else 2)}

    @cached_property
    def _plain_system(self) -> System:
        return self._build(None, None)

    def _build(self, series: Series | None, values: np.ndarray | None) -> System:
        if values is None:
            self.require_known()
        count, filled = (1, {}) if values is None else (len(values), self._filled(values))
        parts = {}  # each with the leading axes (models or 1, steps or 1)
        for name, array in self._parts[0].items():
            stacked = name in self._stacks
            if stacked and series is not None and name not in _BETWEEN_ROWS:
                array = series.sorted(array)
            parts[name] = filled[name][:, None] if name in filled else array[None] if stacked else array[None, None]
        for gain, offset in (("control", "transition_offset"), ("feedthrough", "observation_offset")):
            if gain in parts and series is not None and series.inputs is not None:
                rows = max(len(series.y) - (gain == "control"), 1)
                parts[offset] = (
                    parts[offset][:, :rows] + (parts[gain][:, :rows] @ series.inputs[:rows, :, None])[..., 0]
                )
        R = parts["observation_cov"]
        variances = np.diagonal(R, axis1=2, axis2=3)

        def flat(array: np.ndarray) -> np.ndarray:
            result = np.empty((count, *array.shape[1:]))
            result[...] = array
            return result.reshape(count, array.shape[1], array[0, 0].size)

        system = System(
            flat(np.swapaxes(parts["transition"], 2, 3)),
            flat(parts["transition_offset"]),
            flat(parts["process_cov"]),
            flat(parts["observation"]),
            flat(parts["observation_offset"]),
            flat(variances),
            flat(R if np.count_nonzero(R) > np.count_nonzero(variances) else R[:, :1, :0]),
            flat(parts["initial_mean"]),
            flat(np.minimum(parts["initial_cov"], DIFFUSE)),
            np.empty((0, 3), np.int64),
            np.empty((count, 3, 0)),
        )
        for name in set(filled) & set(_COVARIANCES):
            if np.count_nonzero(np.triu(filled[name], 1)):
                system.initial_mean[~is_covariance(filled[name])] = np.nan
        return system

    def _require_rows(self, series: Series) -> None:
        rows, moves = len(series.y), False
        for name, steps in self._stacks.items():
            between = name in _BETWEEN_ROWS
            moves |= between
            if steps not in (rows, rows - between):
                needed = f"{rows - 1} or {rows}" if between else rows
                raise ValueError(f"{name} is a stack of {steps} steps; {rows} rows need {needed}")
        timeline = series.timeline
        if timeline.uneven is not None and not moves and np.ptp(np.diff(timeline.uneven)) > 1e-4 * timeline.step:
            raise ValueError(
                "times are unevenly spaced, but this LinearGaussian takes the same step between all rows; "
                "use components such as local_trend(), or give transition and process_cov as stacks over time"
            )
        if series.inputs is None and self.control is None and self.feedthrough is None:
            return
        widths = {gain.shape[-1] for gain in (self.control, self.feedthrough) if gain is not None}
        given = set() if series.inputs is None else {series.inputs.shape[1]}
        if widths != given:
            raise ValueError(
                f"control and feedthrough take {sorted(widths) or 'no'} input columns, "
                f"but inputs= has {sorted(given) or 'none'}"
            )


def _checked(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """One argument as a read-only array: of floats, or of objects where it has free entries."""
    if name in _COVARIANCES and (value is None or isinstance(value, Free)):
        value = np.where(
            np.eye(shape[0], dtype=bool),
            np.array(value if value and shape[0] == 1 else Free()),
            np.array((value and Free()) or 0.0),
        )
    array = np.zeros(shape) if value is None else value
    numbers, free = split_free(array, name)
    if numbers.ndim < len(shape) and numbers.size == np.prod(shape) and (numbers.size == 1 or min(shape) == 1):
        numbers, free = split_free(np.reshape(np.asarray(array), shape), name)
    require_shape(numbers, name, shape, stack=name != "initial_mean" and not free)
    require_finite(numbers, name)
    if name in _COVARIANCES:
        if lone := [place for place in free if place[::-1] not in free]:
            raise ValueError(f"{name} is not symmetric: {list(lone[0])} is free but {list(lone[0][::-1])} is not")
        numbers = checked_covariance(numbers, name, complete=not free)
    return with_free(numbers, free)


def _first_guess(entry: _Entry) -> float:
    if entry.free.start is not None:
        return entry.free.start
    if entry.matrix == "transition":
        return 0.5 if entry.place[0] == entry.place[1] else 0.0
    return 1.0 if entry.matrix == "observation" else 0.0


def _state_sizes(F: np.ndarray, H: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """The change in each state that would first show as a typical change in some sensor."""
    effect, seen = np.zeros(len(F)), H / sensors[:, None]
    for step in range(len(F)):
        size = np.abs(seen).max(axis=0)
        effect = np.where(size > 100 * effect, size, effect)  # a faint first sight is no guide
        if step >= 2 and effect.all():
            break
        seen = seen @ F
    return np.asarray(1 / np.where(effect > 0, effect, 1 / sensors.mean()))


def _from_partial_correlations(partial: np.ndarray) -> np.ndarray:
    """Correlation matrices from upper triangles of numbers in (-1, 1), all of which give a valid one."""
    left = np.cumprod(np.sqrt(1 - partial**2), axis=1)
    root = (partial + np.eye(partial.shape[1])) * np.concatenate([np.ones_like(left[:, :1]), left[:, :-1]], axis=1)
    return np.asarray(np.swapaxes(root, 1, 2) @ root)
