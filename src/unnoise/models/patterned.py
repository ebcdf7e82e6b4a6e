"""A model for forecasts of series whose season is too intricate to hold in states."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from unnoise.models.base import Model
from unnoise.models.parameters import Unknown
from unnoise.models.structural import Structural, length_in_words
from unnoise.series import Series


@dataclass(frozen=True, eq=False, repr=False)
class Patterned(Model):
    """A pattern that repeats every `period`, plus `rest`. Each verb measures its shape from the readings at hand.

    The period is in seconds if `dated`, and otherwise in the unit of the times, or in rows.
    """

    rest: Structural
    period: float
    dated: bool

    family = "patterned"
    takes_rivals = ("forecast",)

    def __post_init__(self) -> None:
        if not isinstance(self.rest, Structural):
            raise ValueError(f"rest is a {type(self.rest).__name__}; give a sum of components")
        if not (isinstance(self.period, Real) and 0 < self.period < 1e12):
            raise ValueError(f"period is {self.period!r}; give a length of time above 0")

    @property
    def title(self) -> str:
        return f"{self.rest.title} + pattern of {length_in_words(self.period, self.dated)}"

    def __repr__(self) -> str:
        return f"<{self.title}: {repr(self.rest).rpartition(': ')[2]}"

    @property
    def params(self) -> dict[str, Any]:
        return self.rest.params

    @property
    def n_sensors(self) -> int:
        return self.rest.n_sensors

    @property
    def free(self) -> tuple[str, ...]:
        return self.rest.free

    def unknowns(self, series: Series) -> list[Unknown]:
        return self.rest.unknowns(series)

    def with_values(self, values: np.ndarray) -> Self:
        return replace(self, rest=self.rest.with_values(values))
