"""Checking the matrices of a model, some of whose entries may be free."""

from typing import Any

import numpy as np

from unnoise.models.parameters import Free
from unnoise.series import MAX_MAGNITUDE, as_floats


def split_free(value: Any, name: str) -> tuple[np.ndarray, dict[tuple[int, ...], Free]]:
    """The numbers of an array, with 0 for free entries, and those entries by position."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length") from None
    if array.dtype != object:
        return as_floats(array, name).copy(), {}
    free = {place: entry for place, entry in np.ndenumerate(array) if isinstance(entry, Free)}
    array = array.copy()
    for place in free:
        array[place] = 0.0
    return as_floats(array, name), free


def with_free(numbers: np.ndarray, free: dict[tuple[int, ...], Free]) -> np.ndarray:
    """The reverse of `split_free`, as a read-only array."""
    if free:
        numbers = numbers.astype(object)
        for place, entry in free.items():
            numbers[place] = entry
    numbers.flags.writeable = False
    return numbers


def require_finite(array: np.ndarray, name: str) -> None:
    bad = ~(np.abs(array) <= MAX_MAGNITUDE**2)
    if bad.any():
        place = tuple(np.argwhere(bad)[0].tolist())
        raise ValueError(f"{name}{list(place)} is {array[place]}; give a finite number, or Free() to learn it")


def require_shape(array: np.ndarray, name: str, shape: tuple[int, ...], stack: bool = True) -> None:
    if array.shape != shape and not (stack and array.shape[1:] == shape and len(array)):
        over_time = f", or a stack over time of shape (steps, {', '.join(map(str, shape))})" if stack else ""
        raise ValueError(f"{name} has shape {array.shape}; it must be {shape}{over_time}")


def is_covariance(cov: np.ndarray) -> np.ndarray:
    """Whether each symmetric matrix in a stack is positive semi-definite up to rounding, whatever its units."""
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    bound = sd[..., :, None] * sd[..., None, :]
    within = np.all(np.abs(cov) <= bound * (1 + 1e-9), axis=(-2, -1))
    if cov.shape[-1] <= 2:
        return np.asarray(within)
    correlation = np.clip(cov / np.where(bound > 0, bound, 1.0), -1, 1)
    return np.asarray(within & (np.linalg.eigvalsh(np.nan_to_num(correlation))[..., 0] >= -1e-9))


def checked_covariance(cov: np.ndarray, name: str, complete: bool = True) -> np.ndarray:
    """Refuse what is not a covariance, or a stack of them, and return it exactly symmetric.

    Unless `complete`, entries are still to be learnt, so that definiteness cannot be judged yet.
    """
    variances = np.diagonal(cov, axis1=-2, axis2=-1)
    if np.any(variances < 0):
        *step, i = np.argwhere(variances < 0)[0].tolist()
        raise ValueError(f"{name}{[*step, i, i]} is {cov[(*step, i, i)]}; a variance cannot be negative")
    flipped, sd = np.swapaxes(cov, -1, -2), np.sqrt(variances)
    uneven = np.abs(cov - flipped) > 1e-8 * sd[..., :, None] * sd[..., None, :]
    if uneven.any():
        *step, i, j = np.argwhere(uneven)[0].tolist()
        raise ValueError(
            f"{name} is not symmetric: {[*step, i, j]} is {cov[(*step, i, j)]} "
            f"but {[*step, j, i]} is {cov[(*step, j, i)]}"
        )
    cov = (cov + flipped) / 2
    valid = is_covariance(cov) if complete else np.True_
    if not valid.all():
        step_name = f" at step {np.flatnonzero(~valid)[0]}" if cov.ndim == 3 else ""
        raise ValueError(
            f"{name}{step_name} is not positive semi-definite: its covariances are too large for its variances"
        )
    return cov


def checked_prior(initial_cov: Any, n: int) -> np.ndarray:
    """The covariance of the first state, with inf on the diagonal for a diffuse state; all are for None."""
    if initial_cov is None:
        return np.diag(np.full(n, np.inf))
    cov = np.atleast_2d(as_floats(initial_cov, "initial_cov")).copy()
    require_shape(cov, "initial_cov", (n, n), stack=False)
    diffuse = np.flatnonzero(np.diagonal(cov) == np.inf)
    cov[diffuse, :] = cov[:, diffuse] = 0.0
    require_finite(cov, "initial_cov")
    cov = checked_covariance(cov, "initial_cov")
    cov[diffuse, diffuse] = np.inf
    return cov
