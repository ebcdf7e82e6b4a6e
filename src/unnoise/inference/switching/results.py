"""Estimates and simulations that also say which mode was in force."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unnoise.results import Estimate, Simulation


@dataclass(frozen=True, eq=False, repr=False)
class ModeEstimate(Estimate):
    """Where each column has its own indicator, the three arrays about modes have a second axis over the columns."""

    mode_probability: np.ndarray  # (rows, modes)
    mode_path: np.ndarray  # the most probable whole path; for a filter or a fixed lag, each row's most probable mode
    recent_change: np.ndarray  # the probability of a mode other than 0 within the method's window of rows
    noise_var: np.ndarray  # shaped like y: the variance of the measurement noise, as learnt so far if it is learnt
    mode_names: tuple[str, ...]

    def mode_columns(self) -> dict[str, np.ndarray]:
        """The probability of each mode, by name."""
        chances = self.mode_probability.reshape(len(self.mean), -1, len(self.mode_names))
        owners = [f"{name}_" for name in self.series.labels.names] if self.mode_probability.ndim == 3 else [""]
        return {
            f"{owner}{name}_probability": chances[:, k, mode]
            for k, owner in enumerate(owners)
            for mode, name in enumerate(self.mode_names)
        }

    def columns(self, states: bool = True) -> dict[str, np.ndarray]:
        return super().columns(states) | self.mode_columns()

    def plot(self) -> Any:
        """Draw the readings, the signal with its 95% band, and the probability of each mode."""
        from unnoise.report.changes import plot_modes

        return plot_modes(self)


@dataclass(frozen=True, eq=False, repr=False)
class ModeSimulation(Simulation):
    mode_path: np.ndarray  # (rows,), or (rows, columns) where each has its own indicator
