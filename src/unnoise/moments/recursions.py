"""The published MAP recursions, and the conjugate intervals that go with them."""

from collections.abc import Sequence

import numpy as np

from unnoise._kernels.moment_map import recurse
from unnoise.series import as_floats

RECURSIONS = ("conventional", "extension", "weighted-extension")
METHODS = ("grid", *RECURSIONS)


def check_method(method: str, start: Sequence[float] | None) -> None:
    if method not in METHODS:
        raise ValueError(f"method is {method!r}; give one of {', '.join(map(repr, METHODS))}")
    if start is not None and method == "grid":
        raise ValueError(f"start is only for the methods {', '.join(RECURSIONS)}; the default method needs none")


def first_state(start: Sequence[float] | None) -> np.ndarray:
    state = np.array([np.nan, np.nan, 0.0, 0.0, 0.0, 0.0, 0.0])
    if start is not None:
        given = as_floats(start, "start")
        if given.shape != (4,) or not np.isfinite(given).all() or (given[1:] <= 0).any():
            raise ValueError(f"start is {start!r}; give (mean, var, kappa, nu), finite and the last three above 0")
        state[:4] = given
    return state


def advance(
    state: np.ndarray, method: str, y: np.ndarray, r: np.ndarray, gaps: np.ndarray, window: float
) -> np.ndarray:
    """Advance a state. Each row of the answer holds the mean, the variance, kappa and nu."""
    out = np.empty((4, len(y)))
    recurse(state, y, np.zeros(1) if method == "conventional" else r, gaps, window, method == RECURSIONS[2], out)
    return out.T


def conjugate_intervals(beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% intervals of the mean and the variance, from an array whose last axis is as `advance` gives it."""
    from scipy.special import chdtri, stdtrit

    mean, var, kappa, nu = np.moveaxis(beliefs, -1, 0)
    distinct, index = np.unique(nu, return_inverse=True)
    with np.errstate(all="ignore"):
        scale = (nu + 3) * var
        half = np.where(nu > 0, stdtrit(distinct, 0.975)[index] * np.sqrt(scale / (nu * kappa)), np.inf)
        bounds = scale[..., None] / chdtri(distinct[:, None], (0.025, 0.975))[index]
    bounds[nu == 0] = 0.0, np.inf
    return np.nan_to_num(mean)[..., None] + half[..., None] * (-1, 1), bounds
