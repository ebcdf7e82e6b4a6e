"""The functions of which a fit is a weighted sum.

Each basis has working coefficients, in which the arithmetic is well conditioned, and reported ones.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from unnoise._kernels.least_squares import accumulate, shift_polynomial
from unnoise.models.parameters import checked_count
from unnoise.series import as_floats

MAX_DEGREE = 30
Functions = Callable[[np.ndarray], Any] | Sequence[Callable[[np.ndarray], Any]]


def for_kernel(values: np.ndarray) -> np.ndarray:
    """The one type of array for which the kernels are compiled."""
    return values if values.flags.carray else values.copy()


def _are_powers(rows: np.ndarray) -> bool:
    """Whether the columns are 1, x, x**2 and so on, to rounding."""
    with np.errstate(over="ignore"):
        return bool((rows[:, 0] == 1).all()) and all(
            (np.abs(rows[:, j - 1] * rows[:, 1] - rows[:, j]) <= 5e-16 * np.abs(rows[:, j])).all()
            for j in range(2, rows.shape[1])
        )


@dataclass(frozen=True)
class Columns:
    """The columns of a design matrix, as given."""

    names: tuple[str, ...]

    def matrix(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        """One row for each point and one column for each working coefficient."""
        return x

    def add(self, sums: np.ndarray, x: np.ndarray, fixed: np.ndarray, y: np.ndarray, sd: np.ndarray) -> int:
        """Add readings to the sums of products, and count them."""
        return accumulate(sums, for_kernel(self.matrix(x)), False, 0.0, 1.0, fixed, y, sd)

    @cached_property
    def transform(self) -> np.ndarray:
        """From working coefficients to reported ones."""
        return np.eye(len(self.names))

    def reported(self, pairs: np.ndarray) -> np.ndarray:
        """The same for coefficients held as (high, low) parts."""
        return np.asarray(pairs[0])

    def working_fixed(self, fixed: np.ndarray) -> np.ndarray:
        return fixed

    def unknowns(self, free: np.ndarray, derivative: int) -> int:
        """How many free coefficients a derivative depends on."""
        return int(free.sum())


@cache
def _binomials(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the term in t^i of (t + a)^j, at [i, j]: its factor, its power of a, and i."""
    i, j = np.indices((size, size))
    return np.vectorize(math.comb)(j, i).astype(float), np.maximum(j - i, 0.0), i.astype(float)


@dataclass(frozen=True)
class Polynomial(Columns):
    """Working coefficients go with the powers of (t - centre) / scale, and reported ones with those of t - zero."""

    centre: float
    scale: float  # a power of 2, so that dividing by it is exact
    zero: float

    def matrix(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        rows, u = np.zeros((len(self.names), len(x))), (x - self.centre) * (1 / self.scale)
        if derivative < len(rows):
            rows[derivative] = math.factorial(derivative) / self.scale**derivative
        for j in range(derivative + 1, len(rows)):
            np.multiply(rows[j - 1], u * (j / (j - derivative)) if derivative else u, out=rows[j])
        return rows.T

    def add(self, sums: np.ndarray, x: np.ndarray, fixed: np.ndarray, y: np.ndarray, sd: np.ndarray) -> int:
        return accumulate(sums, for_kernel(x).reshape(-1, 1), True, self.centre, self.scale, fixed, y, sd)

    @cached_property
    def transform(self) -> np.ndarray:
        binomials, lowered, powers = _binomials(len(self.names))
        return np.asarray(binomials * ((self.zero - self.centre) / self.scale) ** lowered / self.scale**powers)

    def reported(self, pairs: np.ndarray) -> np.ndarray:
        pairs = pairs / self.scale ** _binomials(len(self.names))[2][:, 0]
        shift_polynomial(pairs, self.centre - self.zero)
        return np.asarray(pairs[0])

    def working_fixed(self, fixed: np.ndarray) -> np.ndarray:
        known, result = fixed == fixed, fixed.copy()
        for j in np.flatnonzero(known)[::-1]:
            result[j] = (fixed[j] - self.transform[j, j + 1 :] @ np.nan_to_num(result[j + 1 :])) / self.transform[j, j]
        return result

    def unknowns(self, free: np.ndarray, derivative: int) -> int:
        return int(free[derivative:].sum())


@dataclass(frozen=True)
class Powers(Polynomial):
    """A design matrix with the columns 1, x, x**2 and so on.

    Powers that were rounded one by one spoil a fit of high degree, so they are formed again from x, about its centre.
    """

    def matrix(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        return super().matrix(x[:, 1]) if _are_powers(x) else x @ self.transform

    def add(self, sums: np.ndarray, x: np.ndarray, fixed: np.ndarray, y: np.ndarray, sd: np.ndarray) -> int:
        if _are_powers(x):
            return super().add(sums, x[:, 1], fixed, y, sd)
        return Columns.add(self, sums, x, fixed, y, sd)


@dataclass(frozen=True)
class Custom(Columns):
    """The user's functions of t - zero. Derivatives are central differences of order 8."""

    functions: Functions
    step: float
    zero: float

    def matrix(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        if not derivative:
            return _evaluate(self.functions, x - self.zero)
        if derivative > 3:
            raise ValueError(f"derivative is {derivative}; a basis of functions has derivatives up to the third")
        steps = np.arange(-4.0, 5.0)
        weights = np.linalg.solve(
            np.vander(steps, increasing=True).T, math.factorial(derivative) * np.eye(9)[derivative]
        )
        here = self.matrix(x)
        changes = (w * (self.matrix(x + k * self.step) - here) for k, w in zip(steps, weights, strict=True) if k)
        return np.asarray(sum(changes)) / self.step**derivative


def _evaluate(functions: Functions, t: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        parts = functions(t) if callable(functions) else [function(t) for function in functions]
    if isinstance(parts, list | tuple):
        parts = np.column_stack([np.broadcast_to(part, t.shape) for part in parts])
    values = as_floats(parts, "basis")
    if values.ndim != 2 or len(values) != len(t) or not values.shape[1]:
        raise ValueError(f"basis gave shape {values.shape} for {len(t)} times; give one column for each function")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"basis function {column} is {values[row, column]} at t = {t[row]:g}; it must be finite")
    return values


def _centre_and_scale(x: np.ndarray) -> tuple[float, float]:
    low, high = float(np.minimum.reduce(x)), float(np.maximum.reduce(x))
    return (low + high) / 2, 2.0 ** math.frexp((high - low) / 2 or 0.5)[1]


def design_basis(rows: np.ndarray, names: tuple[str, ...]) -> Columns:
    """The columns of a design matrix, which may turn out to be a polynomial's."""
    likely = len(rows) and 3 <= len(names) <= MAX_DEGREE + 1 and rows[0, 0] == 1
    if likely and math.isclose(rows[-1, 1] ** 2, rows[-1, 2]) and _are_powers(rows):
        return Powers(names, *_centre_and_scale(rows[:, 1]), 0.0)
    return Columns(names)


def time_basis(degree: int, functions: Functions | None, offsets: np.ndarray, zero: float) -> Columns:
    """A polynomial centred on the times, or the user's functions."""
    centre, scale = _centre_and_scale(offsets) if offsets.size else (zero, 1.0)
    if functions is not None:
        size = _evaluate(functions, offsets[:1] - zero if offsets.size else np.ones(1)).shape[1]
        return Custom(tuple(f"f{j}" for j in range(size)), functions, scale / 2048, zero)
    degree = checked_count(degree, "degree", least=0)
    if degree > MAX_DEGREE:
        raise ValueError(f"degree is {degree}; give at most {MAX_DEGREE}, or a basis of your own")
    names = ("1", "t", *(f"t^{j}" for j in range(2, degree + 1)))
    return Polynomial(names[: degree + 1], centre, scale, zero)
