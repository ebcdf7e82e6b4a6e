"""The form in which linear models and readings reach the kernels."""

from typing import NamedTuple

import numpy as np

MAX_STATES = 1000
MAX_SENSORS = 1000


class System(NamedTuple):
    """A batch of linear models. All but `blocks` have the shape (models, steps or 1, entries)."""

    transition: np.ndarray  # F transposed
    transition_offset: np.ndarray
    process_cov: np.ndarray
    observation: np.ndarray
    observation_offset: np.ndarray
    observation_var: np.ndarray  # the diagonal of R
    observation_cov: np.ndarray  # all of R; no entries where R is diagonal
    initial_mean: np.ndarray
    initial_cov: np.ndarray
    blocks: np.ndarray  # rows (kind, first state, size): parts of F and Q that follow from the gap in time
    rates: np.ndarray  # (models, 3, states): variance gained in unit time, decay rate, angular speed
    wide: np.ndarray = np.empty((1, 1, 0))  # the variances in initial_cov that stand for a diffuse start; see start.py

    @property
    def n_states(self) -> int:
        return int(self.initial_mean.shape[2])

    @property
    def n_sensors(self) -> int:
        return int(self.observation_var.shape[2])


class Readings(NamedTuple):
    """Series end to end, each in time order, as read-only arrays. An array with no rows is not in use."""

    y: np.ndarray  # (rows, sensors)
    times: np.ndarray  # (rows,)
    gap: float  # between rows, where there are no times
    error_var: np.ndarray  # (rows, sensors), added to the diagonal of R
    scales: np.ndarray  # (rows, 2): factors on the Q that leads to the row, and on its R
    jump_var: np.ndarray  # (rows, states), added to the diagonal of the Q that leads to the row


def read_only(array: np.ndarray | None, ndim: int = 2) -> np.ndarray:
    """View an array as the one type that the kernels take for readings, copying only if they must."""
    if array is None:
        return _UNUSED[ndim - 1]
    view = np.ascontiguousarray(array, np.float64)
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


_UNUSED = (read_only(np.empty(0)), read_only(np.empty((0, 0))))


def require_size(n_states: int, n_sensors: int) -> None:
    for count, limit, what in ((n_states, MAX_STATES, "states"), (n_sensors, MAX_SENSORS, "sensors")):
        if not 1 <= count <= limit:
            raise ValueError(f"the model has {count} {what}; it may have from 1 to {limit}")
