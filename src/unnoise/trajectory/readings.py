"""Checked readings, as a fit takes them."""

from typing import Any, NamedTuple

import numpy as np

from unnoise.series import MAX_MAGNITUDE, as_floats, checked_inputs, error_variances


class Readings(NamedTuple):
    x: np.ndarray  # offsets, or rows of the design matrix
    y: np.ndarray  # (rows, columns)
    sd: np.ndarray  # like y; 1 where there are no error bars


def checked_design(X: np.ndarray) -> np.ndarray:
    """Floats as the rows of a design matrix. One sum of squares clears all but a faulty one."""
    if X.ndim == 2 and X.size and X.flags.c_contiguous and np.vdot(X, X) <= MAX_MAGNITUDE**2:
        return X
    return checked_inputs(X, len(X) if X.ndim else 1, "X")


def error_bars(error_sd: Any, y: np.ndarray) -> tuple[np.ndarray, bool]:
    """Checked error bars in the shape of y, and whether they are known to be above 0."""
    sd = as_floats(error_sd, "error_sd")
    plain = y.shape[1] == 1 and sd.shape in ((), (len(y),))
    if plain and np.minimum.reduce(sd, None) > 1 / MAX_MAGNITUDE and np.vdot(sd, sd) <= MAX_MAGNITUDE**2:
        bars = np.empty(y.shape)
        bars[:, 0] = sd
        return bars, True
    return np.sqrt(error_variances(sd, y)), False


def checked_readings(x: np.ndarray, y: np.ndarray, error_sd: Any) -> Readings:
    if len(x) != len(y):
        name = "t" if x.ndim == 1 else "X"
        raise ValueError(f"{name} has {len(x)} rows and y has {len(y)}; give one for each reading")
    if error_sd is None or not len(y):
        return Readings(x, y, np.broadcast_to(1.0, y.shape))
    sd, positive = error_bars(error_sd, y)
    if not positive and (exact := (sd == 0) & (y == y)).any():
        raise ValueError(
            f"error_sd is 0 at row {np.argwhere(exact)[0, 0]}; give each reading an error bar above 0, "
            "or leave error_sd out to learn the noise"
        )
    return Readings(x, y, sd)
