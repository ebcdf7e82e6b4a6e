"""Readings that come in whole steps. Where they repeat, a likelihood would take them for free of noise."""

import numpy as np

FLICKERS = 0.04  # the share of readings that hop one step and back, from which such hops are noise and not events


def resolution(y: np.ndarray) -> np.ndarray:
    """For each column that often repeats its last reading, the least step that it takes; for the others, 0."""
    found = np.zeros(y.shape[1])
    for k, column in enumerate(y.T):
        seen = column[column == column]
        steps = seen[1:] - seen[:-1]
        if 0 < np.count_nonzero(steps) < 0.75 * len(steps):
            found[k] = np.abs(steps[steps != 0]).min()
    return found


def flicker_variances(y: np.ndarray) -> np.ndarray:
    """For each column, the least noise with which to seek events.

    Where it flickers between neighbouring values, one step must be no surprise. Where it is held, a trace of noise
    keeps the price of a jump finite.
    """
    steps = resolution(y)
    for k in steps.nonzero()[0]:
        seen = y[y[:, k] == y[:, k], k]
        hops = (seen[2:] == seen[:-2]) & (np.abs(np.abs(seen[1:-1] - seen[2:]) / steps[k] - 1) < 0.5)
        steps[k] *= 1.0 if np.count_nonzero(hops) >= max(FLICKERS * len(seen), 3) else 1e-3
    return np.asarray(steps * steps / 6)
