"""Models that switch among linear Gaussian modes.

The mode of row t sets both the step that leads to row t and the reading there. At the first row it sets the prior.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise.models import chain
from unnoise.models.base import LinearModel, Model
from unnoise.models.parameters import Free, Unknown, Value, checked_count, checked_sd, unknown_sd
from unnoise.models.system import System, require_size
from unnoise.series import MAX_MAGNITUDE, Series, as_floats, typical_change

MAX_MODES = 64


class Regimes(NamedTuple):
    """A switching model as arrays, for one series."""

    systems: list[System]  # one for each mode
    transition: np.ndarray  # (gaps or 1, modes, modes)
    initial: np.ndarray  # (modes,)


class SwitchingModel(Model):
    """What the mixture filter asks of a model."""

    family = "switching"

    @abstractmethod
    def regimes(self, series: Series) -> Regimes: ...

    @abstractmethod
    def state_names(self, series: Series) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """A name for each mode."""

    def settled(self, series: Series) -> Self:
        return self

    def apart(self) -> tuple[Self, ...]:
        """One model for each sensor where each has its own indicator, and otherwise none."""
        return ()

    def indicators(self, series: Series) -> list[tuple[Regimes, Series]]:
        """The arrays and the readings of each indicator. Columns with their own are independent of the others."""
        bars = series.error_var
        parts = [
            (model, replace(series, y=series.y[:, [k]], error_var=None if bars is None else bars[:, [k]]))
            for k, model in enumerate(self.apart())
        ]
        return [(model.regimes(part), part) for model, part in parts or [(self, series)]]

    def trials(self, series: Series, values: np.ndarray) -> Iterator[list[tuple[Regimes, Series]]]:
        """`indicators` for each row of values."""
        return (self.with_values(row).indicators(series) for row in values)


def _checked_step(step: float | None) -> float | None:
    if step is not None and not (isinstance(step, Real) and 0 < step < np.inf):
        raise ValueError(f"step is {step!r}; give a length of time above 0 (in seconds for dates)")
    return step


def gaps_of(series: Series) -> np.ndarray:
    """The time between neighbouring rows: one entry where all are alike."""
    timeline = series.timeline
    return np.array([timeline.gap]) if timeline.uneven is None else np.diff(timeline.uneven)


@dataclass(frozen=True, eq=False, repr=False)
class Switching(SwitchingModel):
    """At each row one of `modes` is in force: linear models with the same states and sensors.

    `mode_transition[i, j]` is the chance that mode j follows mode i. A vector gives each mode's chance whatever came
    before. It is free if left out; `Free()` entries share what the rest of their row leaves. Values that modes leave
    free are learnt for each mode, except that `Free(name=...)` ties those of the same name.

    `initial_probability` is that of the first row's mode: by default the long-run share. The chain moves once for each
    row, or, for a matrix and given `step`, once for each `step` of time.
    """

    modes: Sequence[LinearModel]
    mode_transition: Any = None
    initial_probability: Any = None
    mode_names: Sequence[str] | None = None
    step: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.modes, Sequence) or not 1 <= len(self.modes) <= MAX_MODES:
            raise ValueError(f"modes must be a list of 1 to {MAX_MODES} linear models")
        modes, size = tuple(getattr(mode, "model", mode) for mode in self.modes), len(self.modes)
        for index, mode in enumerate(modes):
            if not isinstance(mode, LinearModel):
                raise ValueError(
                    f"modes[{index}] is a {type(mode).__name__}; give a LinearGaussian or a sum of components"
                )
        _require_alike([mode.n_sensors for mode in modes], "sensors")
        if all(hasattr(mode, "n_states") for mode in modes):
            _require_alike([mode.n_states for mode in modes], "states")  # type: ignore[union-attr]
        given = self.mode_transition
        given = np.full((size, size), Free()) if given is None or isinstance(given, Free) else given
        checked: dict[str, Any] = {
            "modes": modes,
            "mode_transition": chain.checked_probabilities(given, "mode_transition", (size, size), (size,)),
            "step": _checked_step(self.step),
        }
        if self.initial_probability is not None:
            initial = as_floats(self.initial_probability, "initial_probability")
            checked["initial_probability"] = chain.checked_probabilities(initial, "initial_probability", (size,))
        if self.mode_names is not None:
            checked["mode_names"] = tuple(map(str, self.mode_names))
            if not len(checked["mode_names"]) == len(set(checked["mode_names"])) == size:
                raise ValueError(f"mode_names is {self.mode_names!r}; give {size} different names")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        free = f"; free: {', '.join(self.free)}" if self.free else ""
        return f"Switching({', '.join(self.labels)}{free})"

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.mode_names or (f"mode_{index}" for index in range(len(self.modes))))

    @property
    def n_sensors(self) -> int:
        return self.modes[0].n_sensors

    def state_names(self, series: Series) -> tuple[str, ...]:
        return self.modes[0].state_names(series)

    def settled(self, series: Series) -> Self:
        modes = tuple(mode.settled(series) for mode in self.modes)
        return self if modes == self.modes else replace(self, modes=modes)

    @cached_property
    def _names(self) -> list[list[str]]:
        """For each mode, what its free values are called here."""

        def name_of(label: str, mode: LinearModel, name: str) -> str:
            settings = getattr(mode, "params", None)
            tie = settings[name].name if settings else None if "[" in name else name
            return tie or f"{label}.{name}"

        return [
            [name_of(label, mode, name) for name in mode.free]
            for label, mode in zip(self.labels, self.modes, strict=True)
        ]

    @cached_property
    def _chain_unknowns(self) -> list[Unknown]:
        return chain.chain_unknowns(self.mode_transition, "mode_transition")

    @cached_property
    def free(self) -> tuple[str, ...]:
        return (
            *dict.fromkeys(name for names in self._names for name in names),
            *(u.name for u in self._chain_unknowns),
        )

    def unknowns(self, series: Series) -> list[Unknown]:
        found: dict[str, Unknown] = {}
        for mode, names in zip(self.modes, self._names, strict=True):
            for name, unknown in zip(names, mode.unknowns(series), strict=True):
                if found.setdefault(name, unknown._replace(name=name)).kind != unknown.kind:
                    raise ValueError(f"the name {name!r} ties values of different kinds; give them different names")
        return [*found.values(), *self._chain_unknowns]

    def _own(self, values: np.ndarray) -> list[np.ndarray]:
        """Each mode's part of the last axis."""
        return [values[..., [self.free.index(name) for name in names]] for names in self._names]

    def _transition(self, values: np.ndarray) -> np.ndarray:
        return chain.filled(self.mode_transition, values[..., len(self.free) - len(self._chain_unknowns) :])

    def with_values(self, values: np.ndarray) -> Self:
        parts, transition = self._own(values), self._transition(values)
        modes = [mode.with_values(part) if len(part) else mode for mode, part in zip(self.modes, parts, strict=True)]
        return replace(self, modes=modes, mode_transition=transition)

    def named(self, values: np.ndarray) -> dict[str, float]:
        parts, transition = self._own(values), self._transition(values)
        stated: dict[str, float] = {}
        for mode, names, part in zip(self.modes, self._names, parts, strict=True):
            stated |= dict(zip(names, mode.named(part).values(), strict=True))
        places = [place for row in chain.free_places(self.mode_transition) for place in row[:-1]]
        return stated | {
            u.name: float(transition[place]) for u, place in zip(self._chain_unknowns, places, strict=True)
        }

    @cached_property
    def _initial(self) -> np.ndarray:
        return self._initial_under(self.mode_transition)

    def _initial_under(self, transition: np.ndarray) -> np.ndarray:
        if self.initial_probability is not None:
            return np.asarray(self.initial_probability)
        return transition if self.mode_transition.ndim == 1 else chain.long_run(transition)

    def _regimes(self, series: Series, systems: list[System], transition: np.ndarray, initial: np.ndarray) -> Regimes:
        _require_alike([system.n_states for system in systems], "states")
        if transition.ndim == 2 and self.step:
            return Regimes(systems, chain.over_gaps(transition, gaps_of(series) / self.step), initial)
        return Regimes(systems, np.broadcast_to(transition, (1, len(systems), len(systems))), initial)

    def regimes(self, series: Series) -> Regimes:
        return self._regimes(series, [mode.system(series) for mode in self.modes], self.mode_transition, self._initial)

    def trials(self, series: Series, values: np.ndarray) -> Iterator[list[tuple[Regimes, Series]]]:
        """Straight from the modes' arrays, since building and checking each model takes longer than a short pass."""
        parts = list(zip(self.modes, self._own(values), strict=True))
        for i, row in enumerate(values):
            systems = [mode.system(series, own[i : i + 1] if own.size else None) for mode, own in parts]
            transition = self._transition(row)
            yield [(self._regimes(series, systems, transition, self._initial_under(transition)), series)]

    def batch(self, series: Series, values: np.ndarray) -> Regimes:
        """The regimes of all rows of values at once: every array has a leading axis over them."""
        count, size, transitions = len(values), len(self.modes), self._transition(values)
        systems = [
            mode.system(series, own) if own.size else _repeated(mode.system(series), count)
            for mode, own in zip(self.modes, self._own(values), strict=True)
        ]
        initial = np.broadcast_to(self._initial_under(transitions), (count, size))
        if self.step:
            moves = np.stack([self._regimes(series, systems, one, initial).transition for one in transitions])
        else:
            moves = np.broadcast_to(transitions.reshape(count, 1, -1, size), (count, 1, size, size))
        return Regimes(systems, moves, initial)


def _repeated(system: System, count: int) -> System:
    return System._make(array.repeat(count, axis=0) if array.ndim == 3 else array for array in system)


def _require_alike(counts: list[int], what: str) -> None:
    for index, count in enumerate(counts):
        if count != counts[0]:
            raise ValueError(
                f"modes[{index}] has {count} {what} and modes[0] has {counts[0]}; all modes need the same {what}"
            )


@dataclass(frozen=True, eq=False, repr=False)
class LevelShifts(SwitchingModel):
    """See `level_shifts`. A setting is one value, or a tuple with one for each coordinate."""

    change_prob: Any = None
    jump_sd: Any = None
    noise_sd: Any = None
    initial_mean: Any = 0.0
    initial_sd: Any = None  # None is diffuse
    dims: int | None = None  # None suits any number of columns
    shared: bool = True
    step: float | None = None

    title = "level shifts"

    def __post_init__(self) -> None:
        dims = None if self.dims is None else checked_count(self.dims, "dims")
        for name, check in _CHECKS.items():
            given = np.array(getattr(self, name), object)
            values = tuple(check(value, name) for value in given.ravel().tolist())
            if given.ndim > 1 or not values or (len(values) > 1 and len(values) != (dims := dims or len(values))):
                raise ValueError(
                    f"{name} has shape {given.shape}; give one value, or one for each of {dims} coordinates"
                )
            object.__setattr__(self, name, values if len(values) > 1 else values[0])
        if self.shared and isinstance(self.change_prob, tuple):
            raise ValueError(
                "change_prob has several entries, but the coordinates share one indicator; pass shared=False"
            )
        require_size(dims or 1, dims or 1)
        object.__setattr__(self, "dims", dims)
        _checked_step(self.step)

    @cached_property
    def params(self) -> dict[str, Value]:
        """The settings that can be learnt, by name."""
        found: dict[str, Value] = {}
        for name in _LEARNT:
            value = getattr(self, name)
            found |= {f"{name}[{k}]": v for k, v in enumerate(value)} if isinstance(value, tuple) else {name: value}
        return found

    def __repr__(self) -> str:
        settings = (f"{name}={'free' if isinstance(v, Free) else format(v, '.4g')}" for name, v in self.params.items())
        return f"<level shifts: {', '.join(settings)}>"

    @property
    def labels(self) -> tuple[str, ...]:
        return ("steady", "change")

    @property
    def n_sensors(self) -> int:
        return self.dims or 1

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.params.items() if isinstance(value, Free))

    def state_names(self, series: Series) -> tuple[str, ...]:
        names = series.labels.names
        return ("level",) if len(names) == 1 else tuple(f"{name}_level" for name in names)

    def settled(self, series: Series) -> Self:
        """Columns that the model did not expect may be in different units, so each gets its own free sizes."""
        dims = series.y.shape[1]
        if self.dims is not None or dims == 1:
            return self
        own: dict[str, Any] = {n: (v,) * dims for n in _LEARNT[1:] if isinstance(v := getattr(self, n), Free)}
        return replace(self, dims=dims, **own)

    def apart(self) -> tuple[Self, ...]:
        return () if self.shared or self.n_sensors == 1 else self._coordinates

    @cached_property
    def _coordinates(self) -> tuple[Self, ...]:
        settings = {name: np.broadcast_to(np.array(getattr(self, name), object), self.n_sensors) for name in _CHECKS}
        return tuple(replace(self, dims=1, **{n: v[k] for n, v in settings.items()}) for k in range(self.n_sensors))

    def unknowns(self, series: Series) -> list[Unknown]:
        changes, found = typical_change(series.y), []
        for name in self.free:
            free, (setting, _, index) = self.params[name], name.rstrip("]").partition("[")
            assert isinstance(free, Free)
            size = float(changes[int(index)] if index else changes.mean())
            if setting == "change_prob":
                found.append(Unknown(name, "fraction", free.start or 0.02))
            else:
                found.append(unknown_sd(name, free, size * (2.5 if setting == "jump_sd" else 0.6), 1e-3))
        return found

    def with_values(self, values: np.ndarray) -> Self:
        settings = self.params | self.named(values)
        found: dict[str, Any] = {n: [v for key, v in settings.items() if key.startswith(n)] for n in _LEARNT}
        return replace(self, **found)

    def regimes(self, series: Series) -> Regimes:
        self.require_sensors(series)
        if series.inputs is not None:
            raise ValueError("level_shifts takes no inputs=; use Switching with LinearGaussian(control=) modes")
        chance = np.array([self.change_prob])
        if self.step:
            chance = 1 - (1 - chance) ** (gaps_of(series) / self.step)
        transition = np.stack([1 - chance, chance], axis=1)[:, None].repeat(2, axis=1)
        return Regimes(self._systems, transition, np.array([1 - self.change_prob, self.change_prob]))

    @cached_property
    def _systems(self) -> list[System]:
        n = self.n_sensors
        ones, none = np.ones((1, 1, n)), np.zeros((1, 1, n))
        unit, start = np.eye(n), np.array(self.initial_sd, float) ** 2
        systems = []
        for jump in (0.0 * unit, unit * np.square(self.jump_sd)):
            first = unit * np.where(np.isnan(start), DIFFUSE, start) + jump
            F, Q, P = (matrix.reshape(1, 1, -1) for matrix in (unit, jump, first))
            noise, mean, no_blocks = (
                ones * np.square(self.noise_sd),
                ones * self.initial_mean,
                np.empty((0, 3), np.int64),
            )
            systems.append(System(F, none, Q, F, none, noise, none[..., :0], mean, P, no_blocks, np.empty((1, 3, 0))))
        return systems


def _checked_chance(value: Any, name: str) -> Value:
    if value is None or isinstance(value, Free):
        return value or Free()
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is {value!r}; give a probability from 0 to 1, or Free()")
    return float(value)


def _checked_mean(value: Any, name: str) -> float:
    if value is not None and not (isinstance(value, Real) and abs(float(value)) <= MAX_MAGNITUDE):
        raise ValueError(f"{name} is {value!r}; give a finite number")
    return float(value or 0.0)


def _checked_start(value: Any, name: str) -> Value | None:
    return None if value is None or isinstance(value, Free) or value == np.inf else checked_sd(value, name)


_CHECKS = {
    "change_prob": _checked_chance,
    "jump_sd": checked_sd,
    "noise_sd": checked_sd,
    "initial_mean": _checked_mean,
    "initial_sd": _checked_start,
}
_LEARNT = ("change_prob", "jump_sd", "noise_sd")


def level_shifts(
    change_prob: Any = None,
    jump_sd: Any = None,
    noise_sd: Any = None,
    initial_mean: Any = 0.0,
    initial_sd: Any = None,
    *,
    dims: int | None = None,
    shared: bool = True,
    step: float | None = None,
) -> LevelShifts:
    """A level that stays put, except that with probability `change_prob` it jumps by N(0, jump_sd^2).

    Mode 0 is steady and mode 1 a change. The level starts as N(initial_mean, initial_sd^2), by default diffuse, and may
    jump at the first row as at any other. `change_prob` is for each row, or for each `step` of time if that is given.

    Each setting is one value or one for each column of y. The columns jump together unless `shared` is false.
    """
    return LevelShifts(change_prob, jump_sd, noise_sd, initial_mean, initial_sd, dims, shared, step)
