"""What the verbs ask of a model."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from unnoise.models.parameters import Unknown
from unnoise.models.system import System
from unnoise.series import Series


class Model(ABC):
    """An immutable description of how readings arise. It holds no readings."""

    family: ClassVar[str]  # the module of `unnoise.inference` that serves it

    @property
    @abstractmethod
    def n_sensors(self) -> int: ...

    @property
    @abstractmethod
    def free(self) -> tuple[str, ...]:
        """The names of the values that `fit` has yet to learn."""

    @abstractmethod
    def unknowns(self, series: Series) -> list[Unknown]:
        """One entry for each name in `free`, with guesses scaled to the readings."""

    @abstractmethod
    def with_values(self, values: np.ndarray) -> Self:
        """The model with its unknowns filled in."""

    def named(self, values: np.ndarray) -> dict[str, float]:
        """Values of the unknowns as a user would state them."""
        return dict(zip(self.free, values.tolist(), strict=True))

    def require_known(self) -> None:
        if self.free:
            raise ValueError(
                f"the model leaves {', '.join(self.free)} free; give them, or learn them first with fit(model, y)"
            )

    def require_sensors(self, series: Series) -> None:
        if series.y.shape[1] != self.n_sensors:
            raise ValueError(
                f"y has shape {series.y.shape} but the model has {self.n_sensors} sensor(s); "
                f"give y as (rows, {self.n_sensors}) with time first, or a model with dims={series.y.shape[1]}"
            )


class LinearModel(Model):
    """A model that is linear and Gaussian."""

    family = "linear"

    @abstractmethod
    def system(self, series: Series, values: np.ndarray | None = None) -> System:
        """The arrays for the kernels: one model for each row of `values`, which fills in the unknowns.

        A row that gives no valid model has NaN in its initial mean.
        """

    @abstractmethod
    def state_names(self, series: Series) -> tuple[str, ...]: ...

    def settled(self, series: Series) -> Self:
        """The model with any choice that depends on the spacing of the readings made once and for all."""
        return self

    @property
    def shifts_freely(self) -> bool:
        """Whether adding a constant to a sensor's readings leaves the likelihood as it is."""
        return False
