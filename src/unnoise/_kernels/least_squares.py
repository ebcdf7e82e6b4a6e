"""Least squares through sums of products kept to twice the working precision.

A number is a pair (high, low) of floats whose sum holds about 32 digits. The normal equations then lose less than
a QR factorisation in plain floats does, and readings can be added at any time, in any order.
"""

import math
from typing import Any

import numpy as np
from numba import types

from .jit import kernel, routine, step
from .lanes import primitive

Pair = tuple[float, float]
DEPENDENT = 1e-27  # a column with less than this share of its square left is a combination of the others


@primitive(lambda a, b, c: types.float64, lambda context, builder, signature, args: builder.fma(*args))
def fused(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once."""
    from fractions import Fraction

    return float(Fraction(a) * Fraction(b) + Fraction(c))


@step
def _exact_sum(a: float, b: float) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@step
def _times(a: Pair, b: Pair) -> Pair:
    high = fused(a[0], b[0], 0.0)  # a plain product might be fused into a later sum, and so not be rounded
    return high, fused(a[0], b[0], -high) + (a[0] * b[1] + a[1] * b[0])


@routine
def _less_product(a: Pair, b: Pair, c: Pair) -> Pair:
    product = _times(b, c)
    high, low = _exact_sum(a[0], -product[0])
    return _exact_sum(high, low + (a[1] - product[1]))


@routine
def _over(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return _exact_sum(first, _less_product(a, (first, 0.0), b)[0] / b[0])


@step
def _at(pairs: Any, i: int, j: int) -> Pair:
    return pairs[0, i, j], pairs[1, i, j]


@kernel
def accumulate(
    sums: np.ndarray, X: np.ndarray, powers: bool, centre: float, scale: float, fixed: np.ndarray, y: np.ndarray,
    sd: np.ndarray,
) -> int:  # fmt: skip
    """Add the rows (free columns, y less the fixed columns' part) / sd to the upper triangle of their products.

    `fixed` is NaN for free coefficients. With `powers` the columns are those of (X[:, 0] - centre) / scale.
    `sd` may hold one entry for all rows. Returns the number of readings that were not missing.
    """
    size, count, shrink = sums.shape[1], 0, 1.0 / scale
    high, low = np.empty(size), np.empty(size)
    for t in range(len(y)):
        if y[t] != y[t]:
            continue
        weight = (1.0 / sd[min(t, len(sd) - 1)], 0.0)
        offset = _exact_sum(X[t, 0], -centre)
        entry, rest, k = weight, _times((y[t], 0.0), weight), 0
        for j in range(len(fixed)):
            if not powers:
                entry = _times((X[t, j], 0.0), weight)
            elif j:
                entry = _times(entry, (offset[0] * shrink, offset[1] * shrink))
            if fixed[j] == fixed[j]:
                rest = _less_product(rest, entry, (fixed[j], 0.0))
            else:
                high[k], low[k], k = entry[0], entry[1], k + 1
        high[k], low[k] = rest
        count += 1
        for i in range(size):
            left = (high[i], low[i])
            for j in range(np.uint64(i), np.uint64(size)):
                product = _times(left, (high[j], low[j]))
                sums[0, i, j], lost = _exact_sum(sums[0, i, j], product[0])
                sums[1, i, j] += lost + product[1]
        for i in range(size if count % 64 == 0 else 0):
            for j in range(i, size):
                sums[0, i, j], sums[1, i, j] = _exact_sum(sums[0, i, j], sums[1, i, j])
    return count


@kernel
def solve(sums: np.ndarray, coef: np.ndarray, root: np.ndarray) -> tuple[int, float]:
    """Write the coefficients as pairs, and a triangular root of their covariance: cov = root root'.

    Returns the first column that the others explain (or -1), and the sum of squared residuals.
    """
    k = sums.shape[1] - 1
    U, pivots = np.zeros(sums.shape), np.zeros((2, k + 1, k + 1))  # sums = U' pivots, with a unit diagonal in U
    for i in range(k + 1):
        for j in range(i, k + 1):
            rest = _exact_sum(sums[0, i, j], sums[1, i, j])
            for m in range(i):
                rest = _less_product(rest, _at(U, m, i), _at(pivots, m, j))
            pivots[0, i, j], pivots[1, i, j] = rest
            U[0, i, j], U[1, i, j] = _over(rest, _at(pivots, i, i))
        if i < k and not pivots[0, i, i] > DEPENDENT * sums[0, i, i]:
            return i, 0.0
    for i in range(k - 1, -1, -1):
        rest = _at(U, i, k)
        for j in range(i + 1, k):
            rest = _less_product(rest, _at(U, i, j), (coef[0, j], coef[1, j]))
        coef[0, i], coef[1, i] = rest
        root[i, i] = 1.0 / math.sqrt(pivots[0, i, i])
        for m in range(i + 1, k):
            for j in range(m, k):
                root[i, j] -= U[0, i, m] * root[m, j]
    return -1, max(pivots[0, k, k], 0.0)


@kernel
def shift_polynomial(coef: np.ndarray, centre: float) -> None:
    """Turn coefficients, as pairs, of the powers of t - centre into those of the powers of t."""
    for i in range(coef.shape[1] - 1):
        for j in range(coef.shape[1] - 2, i - 1, -1):
            above = (coef[0, j + 1], coef[1, j + 1])
            coef[0, j], coef[1, j] = _less_product((coef[0, j], coef[1, j]), above, (centre, 0.0))
