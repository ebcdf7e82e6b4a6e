"""The posterior of the sources at each sample, by expectation propagation on RUN samples at a time."""

import numpy as np

from .jit import lean_kernel, step
from .lanes import Number
from .singles import LN2, RUN, exp2, larger, load, repeated, root, smaller, store
from .sites import COMPONENTS

LOOSEST = 0.05  # the least precision of a source's stand-in prior, which keeps it a proper density
MEAN, PRECISION, SHIFT, COLUMN, LEVEL, HEIGHT, PULL, SLOPE = range(8)  # the rows of `work`


@step
def _tilt(r: Number, v: Number, prior: np.ndarray, i: int, work: np.ndarray) -> tuple[Number, Number]:
    """The first two derivatives in r of log E[q(s) / N(s; 0, 1)] for s ~ N(r, v), q being source i's mixture."""
    top = repeated(-1e30)
    for k in range(COMPONENTS):
        mean, variance = prior[1, i, k], prior[2, i, k]
        inverse = 1.0 / (variance * (1.0 - v) + v)
        pull = (mean - r * (1.0 - variance)) * inverse
        level = (0.5 / LN2) * (r * pull + mean * (r - mean * (1.0 - v)) * inverse)
        store(work, LEVEL, k * RUN, level)
        store(work, HEIGHT, k * RUN, prior[0, i, k] * root(inverse))
        store(work, PULL, k * RUN, pull)
        store(work, SLOPE, k * RUN, (variance - 1.0) * inverse)
        top = larger(top, level)
    mass = first = second = repeated(0.0)
    for k in range(COMPONENTS):
        weight = load(work, HEIGHT, k * RUN) * exp2(load(work, LEVEL, k * RUN) - top)
        store(work, HEIGHT, k * RUN, weight)
        mass, first = mass + weight, first + weight * load(work, PULL, k * RUN)
    first = first / mass
    for k in range(COMPONENTS):
        gap = load(work, PULL, k * RUN) - first
        second += load(work, HEIGHT, k * RUN) * (gap * gap + load(work, SLOPE, k * RUN))
    return first, second / mass


@lean_kernel
def propagate(
    means: np.ndarray,
    variances: np.ndarray,
    start: np.ndarray,
    prior: np.ndarray,
    sweeps: int,
    cov: np.ndarray,
    work: np.ndarray,
) -> None:
    """Turn Wiener outputs in `means` (sources, samples) into posterior means, and write posterior variances.

    `start` holds the lower triangle of the Wiener error covariance, row by row, for each sample or for the first
    RUN alone. `prior` is (weights, means, variances). `cov` is scratch of shape (1, triangle * RUN).
    """
    n = len(means)
    for t in range(0, means.shape[1], RUN):
        for entry in range(len(start)):
            store(cov, 0, entry * RUN, load(start, entry, t if start.shape[1] > RUN else 0))
        for i in range(n):
            store(work, MEAN, i * RUN, load(means, i, t))
            store(work, PRECISION, i * RUN, 0.0)
            store(work, SHIFT, i * RUN, 0.0)
        for sweep in range(sweeps + 1):
            for i in range(n):
                row = i * (i + 1) // 2
                own, mean = load(cov, 0, (row + i) * RUN), load(work, MEAN, i * RUN)
                precision, shift = load(work, PRECISION, i * RUN), load(work, SHIFT, i * RUN)
                undo = 1.0 / larger(1.0 - precision * own, 1e-5)
                v, r = smaller(larger(own * undo, 0.0), 0.99999), (mean - own * shift) * undo
                first, second = _tilt(r, v, prior, i, work)
                if sweep == sweeps:
                    store(means, i, t, r + v * first)
                    store(variances, i, t, v * (1.0 + v * second))
                    continue
                wanted = larger(-second / larger(1.0 + v * second, 1e-4), LOOSEST - 1.0)
                change, push = wanted - precision, first + wanted * (r + v * first) - shift
                store(work, PRECISION, i * RUN, wanted)
                store(work, SHIFT, i * RUN, shift + push)
                damp = 1.0 / (1.0 + change * own)
                move, shrink = (push - change * mean) * damp, change * damp
                for j in range(n):
                    column = load(cov, 0, (row + j if j < i else j * (j + 1) // 2 + i) * RUN)
                    store(work, COLUMN, j * RUN, column)
                    store(work, MEAN, j * RUN, load(work, MEAN, j * RUN) + move * column)
                for j in range(n):
                    # In the last sweep, only the variances matter of the sources that have had their turn.
                    factor, at = shrink * load(work, COLUMN, j * RUN), j * (j + 1) // 2
                    for k in range(j if sweep == sweeps - 1 and j <= i else 0, j + 1):
                        entry = (at + k) * RUN
                        store(cov, 0, entry, load(cov, 0, entry) - factor * load(work, COLUMN, k * RUN))
