"""Products with blocks of samples: float32 matrices with one channel to a row, padded with zeros to a multiple of RUN.

BLAS spends half its time repacking matrices as thin as these. A tile that overhangs the last row repeats it.
"""

import numpy as np

from .jit import routine
from .singles import RUN, load, repeated, store, summed


@routine
def combine(weights: np.ndarray, block: np.ndarray, base: np.ndarray, based: bool, out: np.ndarray) -> None:
    """out = weights @ block, plus `base` if `based`."""
    last = len(weights) - 1
    for i in range(0, len(weights), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        first, second, third, fourth = weights[i], weights[j], weights[k], weights[m]
        for t in range(0, block.shape[1], RUN):
            a = b = c = d = repeated(0.0)
            if based:
                a, b, c, d = load(base, i, t), load(base, j, t), load(base, k, t), load(base, m, t)
            for row in range(weights.shape[1]):
                x = load(block, row, t)
                a, b, c, d = a + first[row] * x, b + second[row] * x, c + third[row] * x, d + fourth[row] * x
            store(out, i, t, a)
            store(out, j, t, b)
            store(out, k, t, c)
            store(out, m, t, d)


@routine
def correlate(left: np.ndarray, right: np.ndarray, weight: float, lower: bool, out: np.ndarray) -> None:
    """out += weight * left @ right.T. With `lower`, only the lower triangle is of use."""
    rows, columns = out.shape
    for i in range(0, rows, 2):
        k = min(i + 1, rows - 1)
        for j in range(0, i + 1 if lower else columns, 2):
            m = min(j + 1, columns - 1)
            a = b = c = d = repeated(0.0)
            for t in range(0, left.shape[1], RUN):
                p, q, x, y = load(left, i, t), load(left, k, t), load(right, j, t), load(right, m, t)
                a, b, c, d = a + p * x, b + p * y, c + q * x, d + q * y
            out[i, j] += weight * summed(a)
            out[i, m] += weight * (m - j) * summed(b)
            out[k, j] += weight * (k - i) * summed(c)
            out[k, m] += weight * (m - j) * (k - i) * summed(d)
