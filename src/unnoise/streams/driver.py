"""What `OnlineFilter` asks of each family of models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from unnoise.results import Estimate
from unnoise.series import prepare
from unnoise.streams.rows import Row
from unnoise.streams.update import Update

State = Sequence[np.ndarray]

_DRIVERS = {
    "linear": ("linear", "LinearDriver"),
    "robust": ("robust", "RobustDriver"),
    "switching": ("switching", "SwitchingDriver"),
    "nonlinear": ("nonlinear", "NonlinearDriver"),
    "dual": ("nonlinear", "DualDriver"),
}


class Setup(NamedTuple):
    """The arguments of `OnlineFilter`."""

    model: Any
    method: Any
    lag: int
    step: float | None
    irregular: bool
    sample: np.ndarray | None


class Entry(NamedTuple):
    """A row, or None at the start, and a snapshot of the state after it."""

    row: Row | None
    snapshot: bytes


class Driver(ABC):
    """Runs one model. It is made from the setup and the first row, and `state` is all that it carries."""

    state: State
    timed: bool = True  # otherwise it takes the same step between all rows
    grids: Sequence[float] = ()  # gaps must be whole multiples of these
    assumes_step: bool = False  # it was not told the usual gap, and has taken it to be 1

    @abstractmethod
    def advance(self, before: Row | None, row: Row) -> Update:
        """Take in a row. After an error the caller restores `state`."""

    def folded_in(self, updates: list[Update], late: Row, replaced: State) -> Update:
        """The answer to a late reading, given the updates from its row on and the state before it came."""
        return updates[-1]

    @abstractmethod
    def smooth(self, before: Entry, rows: list[Row], states: list[State]) -> Estimate:
        """Smooth the newest rows, given the state after each."""

    @cached_property
    def snapshot(self) -> Callable[[], bytes]:
        """Call it for the bytes of `state` as it stands."""
        return partial(b"".join, [array.data for array in self.state])

    def state_in(self, snapshot: bytes) -> State:
        arrays, start, copy = [], 0, bytearray(snapshot)
        for own in self.state:
            arrays.append(np.frombuffer(copy, own.dtype, own.size, start).reshape(own.shape))
            start += own.nbytes
        return arrays

    def restore(self, snapshot: bytes) -> None:
        for own, kept in zip(self.state, self.state_in(snapshot), strict=True):
            own[...] = kept

    def check(self, state: State) -> None:
        """Refuse a state from a file that the kernels could not safely start from."""
        if [(a.shape, a.dtype) for a in state] != [(a.shape, a.dtype) for a in self.state]:
            raise ValueError("its state does not fit its model")


def driver_for(setup: Setup, first: Row) -> Driver:
    family, model = (setup.method or setup.model).family, setup.model
    if family == "dual" and not (model.free or getattr(model, "params", None) is not None or hasattr(model, "weights")):
        family, setup = "nonlinear", setup._replace(method=None)
    if family in ("nonlinear", "dual") and model.family == "linear" and not model.free:
        family = "linear"
    module, name = _DRIVERS[family]
    return getattr(import_module(f"unnoise.streams.{module}"), name)(setup, first)


def rows_of(estimate: Estimate, kept: list[int]) -> Estimate:
    """Leave out the rows that stood for steps without a reading."""
    if len(kept) == len(estimate.mean):
        return estimate
    parts = {field.name: getattr(estimate, field.name) for field in fields(estimate)}
    parts = {name: value[kept] if isinstance(value, np.ndarray) else value for name, value in parts.items()}
    series = prepare(estimate.series.labels.shaped(estimate.series.y)[kept], estimate.times[kept])
    parts["series"] = series
    return type(estimate)(**parts)
