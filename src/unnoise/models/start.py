"""Diffuse starts for states that mix with each other, such as the harmonics of a season.

An infinite variance is exact while the first readings pin the states down one at a time, as they do for levels, slopes
and regression coefficients. The first weeks of daily readings hardly tell yearly harmonics apart, and no test can
say whether a direction is still unknown or only rounding. Such states get a variance 1e16 times the noise instead.
The factored step carries that with no test at all, and results are within about 1e-7 of the limit.
"""

import math

import numpy as np

from unnoise._kernels.constants import DIFFUSE
from unnoise.models.system import System
from unnoise.series import Series

WIDE = 1e16
UNKNOWN = 1e-7  # a variance above this share of a wide one still counts as infinite
_FEW = 3  # so many states may mix and yet start exactly


def mixing_states(F: np.ndarray, diffuse: np.ndarray) -> np.ndarray:
    """Which diffuse states need a wide start, given the sizes of the transition's entries."""
    n = len(F)
    if not diffuse.any() or not np.tril(F, -1).any():
        return np.zeros(n, bool)
    reach = (F != 0) & ~np.eye(n, dtype=bool)  # [i, j]: state j feeds state i
    for _ in range(n.bit_length()):
        reach = reach | (reach.astype(np.float32) @ reach.astype(np.float32) > 0)
    loops = np.diagonal(reach)
    fed = loops & reach[:, diffuse].any(axis=1)
    rounded_zeros = (F > 0) & (1e-9 * np.sqrt(F * F.T).max() > F)
    if fed.sum() <= _FEW and not np.diagonal(rounded_zeros)[fed].any():
        return np.zeros(n, bool)
    return np.asarray(diffuse & reach[loops].any(axis=0))


def least_noise(series: Series) -> np.ndarray:
    """For each sensor, a variance that its innovations can hardly be below, even if the model has no noise."""
    rows = np.flatnonzero((series.y[:4096] == series.y[:4096]).any(axis=1))[:256]
    floors = np.zeros(series.y.shape[1])
    for k, column in enumerate(series.y[rows].T):
        steps = np.abs(np.diff(column[column == column]))
        steps = np.sort(steps[steps > 0])
        floors[k] = 1e-4 * steps[len(steps) // 2] ** 2 if len(steps) else 0.0
    return floors if series.error_var is None or not len(rows) else floors + series.error_var[rows].mean(axis=0)


def widened(system: System, mixing: np.ndarray, variances: np.ndarray) -> System:
    """Give the `mixing` states a wide start. `variances` (models, states) is the size of the noise in their units."""
    n = system.n_states
    start = system.initial_cov.reshape(-1, n * n).copy()
    own = start[:, :: n + 1]
    wide = np.where(mixing & (own >= DIFFUSE), WIDE * np.where(variances > 0, variances, 1.0), 0.0)
    own[wide > 0] = wide[wide > 0]
    return system._replace(initial_cov=start[:, None], wide=wide[:, None])


def as_if_diffuse(scores: np.ndarray, system: System, models: np.ndarray) -> np.ndarray:
    """Correct the kernels' sums (jobs, 3), in place, so that wide states count as diffuse ones do."""
    if system.wide.size:
        wide = system.wide[models, 0]
        scores[:, 0] -= np.log(np.where(wide > 0, wide, 1.0)).sum(axis=1)
        scores[:, 2] -= np.count_nonzero(wide, axis=1)
    return scores


def unknown_above(system: System) -> tuple[np.ndarray, np.ndarray]:
    """The variances from which each state and each sensor of model 0 counts as not yet known."""
    n, m, wide = system.n_states, system.n_sensors, system.wide[0, 0]
    sensors = (system.observation[0].reshape(-1, m, n)[:256] ** 2).mean(axis=0) @ wide
    return UNKNOWN * np.where(wide > 0, wide, math.inf), UNKNOWN * np.where(sensors > 0, sensors, math.inf)


def mark_unknown(system: System, cov: np.ndarray, signal_sd: np.ndarray) -> None:
    """Write infinity, in place, over the variances that are still those of a wide start."""
    if not system.wide.size:
        return
    states, sensors = unknown_above(system)
    signal_sd[signal_sd * signal_sd > sensors] = np.inf
    variances = np.einsum("tii->ti", cov)
    rows = np.flatnonzero((variances > states).any(axis=1))
    variances[rows] = np.where(
        variances[rows] > np.where(np.isinf(states), states.min(), states), np.inf, variances[rows]
    )
