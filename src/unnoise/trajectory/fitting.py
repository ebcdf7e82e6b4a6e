"""Fitting a path, or any model that is linear in its coefficients."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from unnoise.series import Labels, as_floats, as_table
from unnoise.trajectory.bases import Columns, Functions, design_basis, time_basis
from unnoise.trajectory.clock import Clock, checked_times
from unnoise.trajectory.linear import LinearFit
from unnoise.trajectory.path import Trajectory
from unnoise.trajectory.posterior import Evidence
from unnoise.trajectory.priors import settle_priors
from unnoise.trajectory.readings import checked_design, checked_readings


def fit_trajectory(
    t: Any,
    y: Any,
    degree: int = 2,
    *,
    error_sd: Any = None,
    basis: Functions | None = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    fixed: Mapping[Any, Any] | None = None,
    learn_error_scale: bool = False,
    origin: Any = None,
) -> Trajectory:
    """Fit y = coef[0] + coef[1] t + ... + coef[degree] t**degree + noise, with t counted from `origin`.

    t holds numbers or dates, in any order. The origin is 0 for numbers, and for dates the earliest, with t in seconds.
    y is (rows,) or (rows, dimensions) with NaN for missing. `basis` replaces the powers of t by a list of functions
    of t, or by one function that returns a matrix. The other arguments are those of `fit_linear`.

    With a prior and `error_sd` there may be no readings yet; `update` adds them.
    """
    stamps = checked_times(t)
    clock = Clock.of(stamps, origin)
    offsets = clock.offsets(stamps)
    functions = time_basis(degree, basis, offsets, clock.zero)
    known = (prior_mean, prior_cov, fixed)
    return _fitted(Trajectory, functions, offsets, y, error_sd, learn_error_scale, known, clock=clock)


def fit_linear(
    X: Any,
    y: Any,
    *,
    error_sd: Any = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    fixed: Mapping[Any, Any] | None = None,
    learn_error_scale: bool = False,
) -> LinearFit:
    """Fit y = X @ coef + noise. X is (rows, coefficients); add a column of ones for an intercept.

    `error_sd` gives known error bars: one number, one for each row, or one for each entry. Left out, the noise level
    is learnt and the bands are Student's t. `learn_error_scale` takes the error bars as right up to a common factor.

    The prior is flat, which gives weighted least squares, unless `prior_cov` holds a variance, a vector of them (inf
    for flat) or a matrix, about `prior_mean`. `fixed` maps a coefficient's number or name to its known value; where
    y has columns, a value may be a list with None for the columns in which it is free.
    """
    values = as_floats(X, "X")
    rows = values if values.ndim == 2 and not len(values) else checked_design(values)
    numbered = values.ndim == 2 and not (len(values) and hasattr(X, "columns"))
    names = _numbered_columns(rows.shape[1]) if numbered else as_table(X, "X")[1].names
    known = (prior_mean, prior_cov, fixed)
    return _fitted(LinearFit, design_basis(rows, names), rows, y, error_sd, learn_error_scale, known)


@cache
def _numbered_columns(count: int) -> tuple[str, ...]:
    return tuple(f"X{j}" for j in range(count))


def _fitted(
    kind: Any,
    basis: Columns,
    x: np.ndarray,
    y: Any,
    error_sd: Any,
    learn: bool,
    known: tuple[Any, Any, Any],
    **more: Any,
) -> Any:
    if len(x) == 0 and np.size(y) == 0:
        labels = as_table(np.zeros((1, *np.shape(y)[1:])))[1]
        values = np.empty((0, len(labels.names)))
    else:
        values, labels = as_table(y)
    readings = checked_readings(x, values, error_sd)
    basis, priors = settle_priors(basis, values.shape[1], *known)
    given, labels = error_sd is not None, Labels(labels.names, labels.flat, labels.library)
    evidence = [Evidence.none(prior).plus(basis, prior, readings, k) for k, prior in enumerate(priors)]
    return kind(basis, priors, evidence, labels, given, learn or not given, (readings,), **more)
