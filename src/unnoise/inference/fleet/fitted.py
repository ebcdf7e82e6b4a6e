"""One fitted model for each series of a fleet."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from unnoise.inference.doubt import Rival
from unnoise.inference.fleet.members import Members
from unnoise.inference.fleet.results import FleetResult
from unnoise.models.base import LinearModel, Model
from unnoise.series import Labels, Series


@dataclass(frozen=True, eq=False, repr=False)
class FleetModel(Model):
    """What `fit(shared=False)` learnt. The verbs match its models to a fleet's series by name."""

    family = "fleet"

    template: Model  # with the learnt values still free
    positions: dict[Any, int]  # of the series that have a model
    model_at: Callable[[int], Model]
    values: np.ndarray | None = None  # a row for each position, where `template.system` takes them all at once

    def __getitem__(self, name: Any) -> Model:
        if name not in self.positions:
            raise ValueError("the fit has no model for a series of this name")
        return self.model_at(self.positions[name])

    def with_rows(self, values: np.ndarray) -> "FleetModel":
        """The same series with other values: a row for each position."""
        return FleetModel(self.template, self.positions, lambda i: self.template.with_values(values[i]), values)

    def places(self, members: Members) -> np.ndarray:
        """The position here of each series' model; -1 where there is none."""
        return np.array([self.positions.get(name, -1) for name in members.names])

    def batch(self, members: Members) -> tuple[LinearModel, np.ndarray, np.ndarray] | None:
        """The linear template, its values for each series, and which series have none."""
        if self.values is None or not isinstance(self.template, LinearModel):
            return None
        rows = self.places(members)
        return self.template, self.values[np.where(rows < 0, next(iter(self.positions.values())), rows)], rows < 0

    @property
    def n_sensors(self) -> int:
        return self.template.n_sensors

    @property
    def free(self) -> tuple[str, ...]:
        return ()

    def require_known(self) -> NoReturn:
        """Only the path of a single series asks this."""
        raise ValueError("this fit has a model for each series of a fleet; give the fleet, or pick one with fit[name]")

    def unknowns(self, series: Series) -> NoReturn:
        self.require_known()

    def with_values(self, values: np.ndarray) -> NoReturn:
        self.require_known()

    def __repr__(self) -> str:
        return f"FleetModel({len(self.positions)} fits of {self.template!r})"


@dataclass(frozen=True, eq=False, repr=False)
class FleetFit(FleetResult):
    """`fit[name]` is one series' Fit. `params` holds an array for each name, as do `loglik` and `converged`.

    Any verb takes a FleetFit in place of a model. Its bands, unlike those of `model`, allow for doubt about the values.
    """

    find_rivals: Callable[[], tuple[np.ndarray, np.ndarray]] | None = field(kw_only=True, default=None)  # all at once

    @cached_property
    def rivals(self) -> list[Rival]:
        """The first rival of every series, the second, and so on: a weight for each, maybe 0, and a FleetModel."""
        model: FleetModel = self.model
        if self.find_rivals is not None:
            values, weights = self.find_rivals()
            return [Rival(weights[:, k], model.with_rows(values[:, k])) for k in np.flatnonzero(weights.any(axis=0))]
        each = {i: self.result_at(i).rivals for i in model.positions.values()}

        def rival(k: int) -> Rival:
            own = {i: rivals[k] for i, rivals in each.items() if k < len(rivals)}
            weights = np.array([own[i].weight if i in own else 0.0 for i in range(len(self))])
            return Rival(
                weights, replace(model, model_at=lambda i: own[i].model if i in own else model.model_at(i), values=None)
            )

        return list(map(rival, range(max(map(len, each.values())))))

    def to_frame(self) -> Any:
        """One row for each series."""
        keys = self.members.key_columns(np.arange(len(self)))
        columns = keys | self.params | {"loglik": self.loglik, "converged": self.converged}
        return Labels(library=self.members.library).frame(columns)

    def summary(self) -> str:
        """The spread of what was learnt, in plain words."""
        lines = [f"Fitted {len(self) - len(self.failures)} series, of which {self.converged.sum()} converged."]
        width = max(map(len, self.params), default=0)
        for name, values in self.params.items():
            low, middle, high = np.nanpercentile(values, [5, 50, 95])
            lines.append(f"  {name:<{width}}  median {middle:.4g}; 90% lie from {low:.4g} to {high:.4g}")
        return "\n".join(
            lines + [f"Series {name!r} has no fit: {why}" for name, why in list(self.failures.items())[:10]]
        )
