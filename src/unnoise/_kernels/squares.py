"""The small arrays of source separation, for which a call of NumPy would cost more than the arithmetic."""

import math

import numpy as np

from .jit import lean_kernel

LEAST_CURVATURE = 0.01
NOISE_SPREAD = 0.7  # the scale of the Student's t prior of the log noise variances about their mean
LEAST_PIVOT = 1e-40  # stands in for 0, so that a singular matrix has a huge inverse


@lean_kernel
def invert(stack: np.ndarray, swaps: np.ndarray) -> float:
    """Invert each matrix in place, by Gauss-Jordan elimination. Return the total of log |det|."""
    n, log_det = stack.shape[1], 0.0
    for which in range(len(stack)):
        a = stack[which]
        for k in range(n):
            best = k
            for i in range(k + 1, n):
                if abs(a[i, k]) > abs(a[best, k]):
                    best = i
            pivot = a[best, k] if a[best, k] != 0.0 else LEAST_PIVOT
            swaps[k], a[best, k] = best, 1.0
            log_det += math.log(abs(pivot))
            for j in range(n):
                a[best, j], a[k, j] = a[k, j], a[best, j] * (1.0 / pivot)
            for i in range(n):
                if i != k:
                    row, lead, share = a[i], a[k], a[i, k]
                    row[k] = 0.0
                    for j in range(n):
                        row[j] -= share * lead[j]
        for k in range(n - 1, -1, -1):
            for i in range(n):
                a[i, k], a[i, swaps[k]] = a[i, swaps[k]], a[i, k]
    return log_det


@lean_kernel
def orthonormalise(matrix: np.ndarray, work: np.ndarray, swaps: np.ndarray) -> None:
    """Replace a matrix by the nearest orthogonal one, by Higham's scaled iteration. `work` is a stack of one."""
    n = len(matrix)
    for _ in range(30):
        size = inverse_size = change = 0.0
        for i in range(n):
            for j in range(n):
                work[0, j, i] = matrix[i, j] + 1e-14 * (i == j)
                size += work[0, j, i] * work[0, j, i]
        invert(work, swaps)
        for i in range(n):
            for j in range(n):
                inverse_size += work[0, i, j] * work[0, i, j]
        scale = math.sqrt(math.sqrt(inverse_size / size))
        for i in range(n):
            for j in range(n):
                own, other = matrix[i, j] * scale, work[0, i, j] / scale
                matrix[i, j] = 0.5 * (own + other)
                change += (own - other) * (own - other)
        if change < 1e-8:
            return


@lean_kernel
def invert_pairs(curvature: np.ndarray, scales: bool, out: np.ndarray) -> None:
    """Write the first row of the inverse of [[h_ij, 1], [1, h_ji]], made positive definite, to out[:, i, j].

    The diagonal gets 1 / (1 + h_ii) with `scales`, and 0 without.
    """
    for i in range(len(curvature)):
        for j in range(len(curvature)):
            a, b = curvature[i, j], curvature[j, i]
            lift = max(LEAST_CURVATURE - 0.5 * (a + b - math.sqrt((a - b) * (a - b) + 4.0)), 0.0)
            factor = 0.0 if i == j else 1.0 / ((a + lift) * (b + lift) - 1.0)
            out[0, i, j], out[1, i, j] = (b + lift) * factor, -factor
        out[0, i, i] = scales / max(1.0 + curvature[i, i], 0.3)


@lean_kernel
def recur(
    vector: np.ndarray, probes: np.ndarray, shifts: np.ndarray, weights: np.ndarray, start: int, stop: int, way: int
) -> None:
    """One of the two loops of L-BFGS, over a ring of pairs with probes[k] @ shifts[k] = 1."""
    for turn in range(start, stop, way):
        k = turn % len(probes)
        probe, shift, weight = probes[k], shifts[k], 0.0
        for j in range(len(vector)):
            weight += probe[j] * vector[j]
        change = weights[k] - weight if way > 0 else -weight
        weights[k] = weight
        for j in range(len(vector)):
            vector[j] += change * shift[j]


@lean_kernel
def noise_prior(log_noise: np.ndarray, gradient: np.ndarray) -> float:
    """Return the log prior and write its gradient. It leans towards more noise, until near silence."""
    m, centre, level, value, mean_pull = len(log_noise), 0.0, 1e-12, 0.0, 0.0
    for i in range(m):
        centre += log_noise[i] / m
        level += math.exp(log_noise[i])
    for i in range(m):
        uneven = (log_noise[i] - centre) / NOISE_SPREAD
        pull = 4.0 * uneven / (3.0 + uneven * uneven) / NOISE_SPREAD
        value -= 2.0 * math.log(1.0 + uneven * uneven / 3.0)
        gradient[i] = 2.0 * math.exp(log_noise[i]) / level - pull
        mean_pull += pull / m
    for i in range(m):
        gradient[i] += mean_pull
    return value + 2.0 * math.log(level)
