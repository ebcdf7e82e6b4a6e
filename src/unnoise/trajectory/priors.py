"""What is known about the coefficients beforehand: fixed values and a normal prior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from unnoise.series import as_floats
from unnoise.trajectory.bases import Columns, Polynomial


@dataclass(frozen=True, eq=False)
class Prior:
    """For one dimension, in working coefficients: `rows @ coef ~ N(targets, I)`, and fixed values (NaN if free)."""

    rows: np.ndarray
    targets: np.ndarray
    fixed: np.ndarray
    reported_fixed: np.ndarray

    @cached_property
    def free(self) -> np.ndarray:
        return np.isnan(self.fixed)

    @cached_property
    def size(self) -> int:
        """The number of free coefficients."""
        return int(np.count_nonzero(self.free))


@lru_cache
def _flat_prior(size: int) -> Prior:
    return Prior(np.empty((0, size)), np.empty(0), *np.full((2, size), np.nan))


def _fixed_values(fixed: Mapping[Any, Any] | None, names: tuple[str, ...], width: int) -> np.ndarray:
    table = np.full((width, len(names)), np.nan)
    if fixed is not None and not isinstance(fixed, Mapping):
        raise ValueError(f"fixed is {fixed!r}; give a dict from coefficient to value, such as {{2: -4.9}}")
    for key, value in (fixed or {}).items():
        if key not in names and not (isinstance(key, int | np.integer) and 0 <= key < len(names)):
            raise ValueError(f"fixed names coefficient {key!r}; give a number below {len(names)} or one of {names}")
        values = as_floats(value, f"fixed[{key!r}]")
        if values.shape not in ((), (width,)) or np.isinf(values).any():
            raise ValueError(f"fixed[{key!r}] is {value!r}; give a finite number, or one for each of y's columns")
        table[:, names.index(key) if key in names else key] = values
    return table


def _spread(values: np.ndarray, name: str, free: np.ndarray) -> np.ndarray:
    """The coefficients that an array's first axis stands for: all of them, or only the free ones."""
    if len(values) not in (len(free), free.sum()):
        raise ValueError(f"{name} has {len(values)} entries; give {len(free)}, one for each coefficient")
    return np.arange(len(free)) if len(values) == len(free) else np.flatnonzero(free)


def _normal_prior(mean: np.ndarray, cov: np.ndarray, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and targets in reported coefficients. A variance of inf is flat; one of 0 is entered in `fixed`."""
    size, free = len(fixed), np.isnan(fixed)
    mean, cov = (np.full(size, a) if a.ndim == 0 else a for a in (mean, cov))
    cov = np.diag(cov) if cov.ndim == 1 else cov
    if mean.ndim != 1 or not np.isfinite(mean).all():
        raise ValueError(f"prior_mean is {mean}; give a finite value for each coefficient")
    if cov.ndim != 2 or len(cov) != len(cov.T) or not np.allclose(cov, cov.T, 1e-9, 0) or (np.diag(cov) < 0).any():
        raise ValueError("prior_cov must be a variance of 0 or more, a vector of them, or a symmetric matrix")
    centre, full = np.zeros(size), np.diag(np.full(size, np.inf))
    centre[_spread(mean, "prior_mean", free)] = mean
    full[np.ix_(*[_spread(cov, "prior_cov", free)] * 2)] = cov
    variances = np.diag(full)
    np.copyto(fixed, centre, where=free & (variances == 0))
    normal = (variances > 0) & np.isfinite(variances)
    # Fixed coefficients come first, so that the rows of the others are conditional on them.
    order = np.concatenate([np.flatnonzero(normal & ~free), np.flatnonzero(normal & free)])
    sd, rows = np.sqrt(variances[order]), np.zeros((len(order), size))
    try:
        rows[:, order] = np.tril(np.linalg.inv(np.linalg.cholesky(full[np.ix_(order, order)] / np.outer(sd, sd)))) / sd
    except np.linalg.LinAlgError:
        raise ValueError("prior_cov is not positive definite; use fixed= for what is known exactly") from None
    rows = rows[free[order]]
    return rows, rows @ centre


def settle_priors(
    basis: Columns, width: int, prior_mean: Any, prior_cov: Any, fixed: Mapping[Any, Any] | None
) -> tuple[Columns, list[Prior]]:
    """A prior for each of `width` dimensions, and the basis in which to work with them."""
    if prior_mean is None and prior_cov is None and fixed is None:
        return basis, [_flat_prior(len(basis.names))] * width
    size, known = len(basis.names), _fixed_values(fixed, basis.names, width)
    normals = [(np.empty((0, size)), np.empty(0))] * width
    if prior_cov is None and prior_mean is not None:
        raise ValueError("prior_mean was given without prior_cov; give both, or neither for a flat prior")
    if prior_cov is not None:
        mean, cov = (
            as_floats(0.0 if prior_mean is None else prior_mean, "prior_mean"),
            as_floats(prior_cov, "prior_cov"),
        )
        if (mean.ndim == 2 and mean.shape[1] != width) or (cov.ndim == 3 and len(cov) != width):
            raise ValueError(f"give prior_mean the shape ({size}, {width}) and prior_cov ({width}, {size}, {size})")
        normals = [
            _normal_prior(mean[:, k] if mean.ndim == 2 else mean, cov[k] if cov.ndim == 3 else cov, known[k])
            for k in range(width)
        ]
    # Moving the centre mixes high powers into low ones, so what is known about low ones pins it to the origin.
    free = np.isnan(known)
    if isinstance(basis, Polynomial) and ((free[:, 1:] > free[:, :-1]).any() or any(r[:, 0].any() for r, _ in normals)):
        basis = replace(basis, centre=basis.zero)
    return basis, [
        Prior(rows @ basis.transform, targets, basis.working_fixed(values), values)
        for (rows, targets), values in zip(normals, known, strict=True)
    ]
