"""The parts that a structural model adds up: polynomial motion, seasons, autoregression and regression."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from unnoise._kernels.constants import CHAIN, DAMPED, DIFFUSE, ROTATION
from unnoise.models import discrete
from unnoise.models.parameters import Free, Unknown, Value, unknown_sd
from unnoise.series import Series
from unnoise.timeline import Timeline

ALL_HARMONICS_UP_TO = 60  # readings in a period
LONG_PERIOD_HARMONICS = 12


class Block(NamedTuple):
    """One component's share of a system. Arrays broadcast against a leading axis over models."""

    observation: np.ndarray  # (rows or 1, states)
    initial_cov: np.ndarray | None = None  # None is diffuse
    continuous: tuple[tuple[int, int, int], ...] = ()  # (kind, first state, size), for the kernels to discretise
    rates: np.ndarray | None = None  # (models, 3, states), with those
    step: discrete.Step | None = None  # or (models, gaps or 1, states, states) twice
    mixes: bool = False  # it has diffuse states that feed each other


@dataclass(frozen=True, eq=False)
class Component(ABC):
    """`settings` maps the name of each number that may be learnt to its value."""

    title: str
    settings: tuple[tuple[str, Value], ...]

    @abstractmethod
    def state_names(self, timeline: Timeline) -> list[str]: ...

    @abstractmethod
    def block(self, series: Series, values: np.ndarray) -> Block:
        """`values` has a row for each model and a column for each setting."""

    @abstractmethod
    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        """Describe a free setting, where `change` is the typical step between readings."""

    def settled(self, timeline: Timeline) -> Self:
        return self

    def restate(self, values: np.ndarray) -> None:  # noqa: B027
        """Turn the coordinates in which the settings are fitted, in place, into the settings as users state them."""


@cache
def _first_of(size: int) -> np.ndarray:
    """The observation of a block whose first state is its signal."""
    return np.eye(1, size)


def _rates(variances: np.ndarray) -> np.ndarray:
    rates = np.zeros((len(variances), 3, variances.shape[1]))
    rates[:, 0] = variances
    return rates


def _derivative_noise(order: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
    guess = 0.5 * change * 0.1**order / timeline.step ** (order + 0.5)
    return unknown_sd(name, free, guess, timeline.size ** -(order + 1.0))


@dataclass(frozen=True, eq=False)
class Motion(Component):
    """A level and its derivatives. The settings are the sd that each of the last states gains in unit time."""

    states: tuple[str, ...]

    def state_names(self, timeline: Timeline) -> list[str]:
        return list(self.states)

    def block(self, series: Series, values: np.ndarray) -> Block:
        size = len(self.states)
        rates = np.zeros((len(values), 3, size))
        rates[:, 0, size - values.shape[1] :] = values * values
        return Block(_first_of(size), None, ((CHAIN, 0, size),), rates)

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        return _derivative_noise(len(self.states) - len(self.settings) + index, name, free, timeline, change)


@dataclass(frozen=True, eq=False)
class DampedMotion(Motion):
    """A level and its slope, which fades over the time given by a last setting."""

    def block(self, series: Series, values: np.ndarray) -> Block:
        rates, start = _rates(values[:, :2] ** 2), np.zeros((len(values), 2, 2))
        rates[:, 1, 0] = 1 / values[:, 2]
        start[:, 0, 0], start[:, 1, 1] = DIFFUSE, rates[:, 0, 1] * values[:, 2] / 2
        return Block(_first_of(2), start, ((DAMPED, 0, 2),), rates)

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        if index == 2:
            return Unknown(name, "positive", free.start or 10 * timeline.step)
        return _derivative_noise(index, name, free, timeline, change)


@dataclass(frozen=True, eq=False)
class Seasonal(Component):
    """A sum of harmonics, each a pair of states that turns and drifts."""

    period: float
    in_seconds: bool = False  # otherwise in the unit of numeric times, and in usual gaps for dates
    harmonics: int | None = None
    alternates: bool | None = None  # the last harmonic flips sign from reading to reading, and needs one state

    def settled(self, timeline: Timeline) -> Self:
        if self.alternates is not None:
            return self
        if self.in_seconds and not timeline.dated:
            raise ValueError(
                "the period of seasonal() is a duration, so times must be dates; or give the period as a number"
            )
        period = self.period * (timeline.step if timeline.dated and not self.in_seconds else 1.0)
        readings, on_grid = period / timeline.step, timeline.counts(timeline.step) is not None
        most = int(readings / 2 + 1e-6) if on_grid else max(int(readings / 2), 4)
        if (self.harmonics or 1) > most and on_grid:
            raise ValueError(
                f"a season of {readings:g} readings shows at most {most} harmonics; "
                "give fewer, or a longer period (with numeric times it is in their unit)"
            )
        harmonics = self.harmonics or (most if readings <= ALL_HARMONICS_UP_TO else LONG_PERIOD_HARMONICS)
        alternates = on_grid and abs(readings - 2 * harmonics) < 1e-6
        return replace(self, period=period, in_seconds=timeline.dated, harmonics=harmonics, alternates=alternates)

    def state_names(self, timeline: Timeline) -> list[str]:
        season = self.settled(timeline)
        names = [f"season_{part}{k + 1}" for k in range(season.harmonics or 0) for part in ("cos", "sin")]
        return names[:-1] if season.alternates and timeline.counts(season.period / len(names)) is not None else names

    def block(self, series: Series, values: np.ndarray) -> Block:
        season = self.settled(series.timeline)
        size = len(season.state_names(series.timeline))
        rates, first = _rates(np.repeat(values * values, size, axis=1)), np.arange(0, size, 2)
        rates[:, 2, first] = np.pi * (first + 2) / season.period
        pairs = tuple((ROTATION, i, min(2, size - i)) for i in first.tolist())
        return Block(1.0 - np.arange(size)[None] % 2, None, pairs, rates, mixes=True)

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        return unknown_sd(name, free, 0.02 * change / timeline.step**0.5, 1 / timeline.size)


@dataclass(frozen=True, eq=False)
class Cycle(Component):
    """An oscillation that dies away and is driven anew. The settings are its period, its memory and its sd."""

    def state_names(self, timeline: Timeline) -> list[str]:
        return ["cycle_cos", "cycle_sin"]

    def block(self, series: Series, values: np.ndarray) -> Block:
        period, memory, variance = values[:, :1], values[:, 1:2], values[:, 2:] ** 2
        rates = np.empty((len(values), 3, 2))
        rates[:, 0], rates[:, 1], rates[:, 2] = 2 * variance / memory, 1 / memory, 2 * np.pi / period
        return Block(_first_of(2), variance[:, :, None] * np.eye(2), ((ROTATION, 0, 2),), rates)

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        if index == 2:
            return unknown_sd(name, free, change, timeline.size**-0.5)
        period = self.settings[0][1]
        return Unknown(
            name, "positive", free.start or (period.start if isinstance(period, Free) else period) or 10 * timeline.step
        )


@dataclass(frozen=True, eq=False)
class Autoregression(Component):
    """The settings are the coefficients, then the sd of the shock in each `step` of time.

    Free coefficients are fitted as partial autocorrelations, so that every trial model is stationary.
    """

    step: float | None = None

    @property
    def order(self) -> int:
        return len(self.settings) - 1

    def settled(self, timeline: Timeline) -> Self:
        return self if self.step else replace(self, step=timeline.step)

    def state_names(self, timeline: Timeline) -> list[str]:
        return ["ar", *(f"ar_{k}" for k in range(1, self.order))]

    def restate(self, values: np.ndarray) -> None:
        if isinstance(self.settings[0][1], Free):
            for k in range(1, self.order):  # Durbin and Levinson's recursion
                values[:, :k] -= values[:, k : k + 1] * values[:, k - 1 :: -1]

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        if index == self.order:
            return unknown_sd(name, free, 0.5 * change, timeline.size**-0.5)
        if timeline.counts(self.step or timeline.step) is not None:
            return Unknown(name, "correlation", 0.5 if index == 0 else 0.0)
        return Unknown(name, "fraction" if self.order == 1 else "correlation", 0.7 * (-0.4) ** index / (index + 1) ** 2)

    def block(self, series: Series, values: np.ndarray) -> Block:
        timeline, p, step = series.timeline, self.order, self.step or series.timeline.step
        F, Q = np.zeros((2, len(values), p, p))
        F[:, 0], Q[:, 0, 0] = values[:, :p], values[:, p] ** 2
        F.reshape(len(F), -1)[:, p :: p + 1] = 1.0  # the subdiagonal
        roots = F[:, 0] if p == 1 else np.linalg.eigvals(F)
        stable = np.abs(roots).max(axis=1) < 1 - 1e-9
        start = discrete.stationary(F * stable[:, None, None], Q)
        observation = _first_of(p)
        if p == 1 and (stable & (roots[:, 0] > 0)).all():
            rates = np.zeros((len(values), 3, 1))
            rates[:, 1] = -np.log(roots) / step
            rates[:, 0] = 2 * rates[:, 1] * start[:, 0]
            return Block(observation, start, ((ROTATION, 0, 1),), rates)
        if (counts := timeline.counts(step)) is not None:
            start = start if stable.all() else np.where(stable[:, None, None], start, DIFFUSE * np.eye(p))
            return Block(observation, start, step=discrete.repeated(F, Q, counts), mixes=p > 1 and not stable.all())
        valid = stable & ~np.any((roots.imag == 0) & (roots.real <= 0), axis=1)
        if not (valid.all() or isinstance(self.settings[0][1], Free)):
            raise ValueError(
                f"the autoregressive coefficients {values[0, :p].tolist()} have no stationary form in continuous time; "
                f"give times that are whole steps of {step:g} apart"
            )
        poles = np.log(np.where(valid[:, None], roots, 0.5).astype(complex))
        gaps = np.array([timeline.gap]) if timeline.uneven is None else np.diff(timeline.uneven)
        return _continuous_autoregression(poles, np.where(valid, start[:, 0, 0], np.nan), gaps / step)


def _continuous_autoregression(poles: np.ndarray, variance: np.ndarray, gaps: np.ndarray) -> Block:
    """The process in continuous time with given poles and variance. Its states are the value and its derivatives."""
    count, p = poles.shape
    A, intensity = np.zeros((2, count, p, p))
    A[:, :-1, 1:], A[:, -1], intensity[:, -1, -1] = np.eye(p - 1), [-np.poly(row).real[:0:-1] for row in poles], 1.0
    start = discrete.stationary(*(part[:, 0] for part in discrete.integrated(A, intensity, np.ones(1))))
    scale = (variance / start[:, 0, 0])[:, None, None]
    return Block(_first_of(p), start * scale, step=discrete.integrated(A, intensity * scale, gaps))


@dataclass(frozen=True, eq=False)
class Regression(Component):
    """Known columns times coefficients. The settings are the sd that each coefficient gains in unit time."""

    columns: Any
    names: tuple[str, ...]

    def state_names(self, timeline: Timeline) -> list[str]:
        return list(self.names)

    def block(self, series: Series, values: np.ndarray) -> Block:
        if len(self.columns) != len(series.y):
            raise ValueError(
                f"X of regression() has {len(self.columns)} rows and y has {len(series.y)}; "
                "give one for each reading, and those for a forecast as forecast(..., regressors=)"
            )
        chains = tuple((CHAIN, i, 1) for i in range(len(self.names)))
        return Block(series.sorted(self.columns), None, chains, _rates(values * values))

    def unknown(self, index: int, name: str, free: Free, timeline: Timeline, change: float) -> Unknown:
        size = float(np.abs(self.columns[:, index]).mean()) or 1.0
        return unknown_sd(name, free, 0.1 * change / size / timeline.step**0.5, 1 / timeline.size)
