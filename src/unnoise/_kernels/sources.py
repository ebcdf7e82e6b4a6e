"""The passes of ICA over the samples, for outputs y = unmixing @ x.

`blocks` is a stack of padded float32 matrices that hold `rows` samples in all. `scratch` is a few more of them.
"""

import math

import numpy as np

from .jit import lean_kernel, step
from .lanes import where
from .products import combine, correlate
from .singles import RUN, absolute, exp2, load, log2, positions, repeated, root, store, summed

COST, SLOPE, PULL, PRECISION = range(4)
SD, SIZE, CHI_SQUARED, STRETCHED, LOPSIDED = range(5)
LAGS = 3 * RUN
GAUSSIAN_SIZE = math.sqrt(2 / math.pi)  # E|y| of a standard normal y


@step
def _score(scratch: np.ndarray, count: int, contrast: np.ndarray, weight: float, sums: np.ndarray) -> None:
    """From y in scratch[0], write G', G'' and y^2 to the others, and add G, G'', G' y and G'^2 to `sums`."""
    y, scores, slopes, squares = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(contrast.shape[1]):
        shape, corner = contrast[0, i], repeated(contrast[1, i] * contrast[1, i])
        power, bend = repeated(0.5 * shape), repeated(shape - 2.0)
        cost = slope = pull = square = repeated(0.0)
        for t in range(0, y.shape[1], RUN):
            x = load(y, i, t)
            base = x * x + corner
            value = where(positions() < count - t, root(base) if shape == 1.0 else exp2(power * log2(base)), 0.0)
            inverse = 1.0 / base
            gain = (power + power) * value * inverse
            first, second = gain * x, gain * (1.0 + bend * x * x * inverse)
            store(scores, i, t, first)
            store(slopes, i, t, second)
            store(squares, i, t, x * x)
            cost, slope, pull, square = cost + value, slope + second, pull + first * x, square + first * first
        sums[COST, i] += weight * summed(cost)
        sums[SLOPE, i] += weight * summed(slope)
        sums[PULL, i] += weight * summed(pull)
        sums[PRECISION, i] += weight * summed(square)


@lean_kernel
def average_scores(
    blocks: np.ndarray,
    rows: int,
    scratch: np.ndarray,
    unmixing: np.ndarray,
    contrasts: np.ndarray,
    means: np.ndarray,
    products: np.ndarray,
) -> None:
    """Averages for each of several contrasts G(y_i) = (y_i^2 + corner_i^2)^(shape_i / 2), given as (shapes, corners).

    `means` gets those of G, G'' and G' y, and how well the score pins down its output: kappa - 1 for the true score,
    and negative if it repels. `products` gets the first so many of G'(y_i) y_j, G''(y_i) y_j^2 and y_i^2 y_j, for
    the last contrast. Both come in as zeros.
    """
    for b in range(len(blocks)):
        combine(unmixing, blocks[b], blocks[b], False, scratch[0])
        for c in range(len(contrasts)):
            _score(scratch, rows - b * blocks.shape[2], contrasts[c], 1.0 / rows, means[c])
        for k in range(len(products)):
            correlate(scratch[1 + k], scratch[3 * (k % 2)], 1.0 / rows, False, products[k])
    for c in range(len(contrasts)):
        for i in range(len(unmixing)):
            pull, square = means[c, PULL, i], means[c, PRECISION, i]
            margin = means[c, SLOPE, i] - pull
            means[c, PRECISION, i] = margin * abs(margin) / max(square - pull * pull, 1e-4 * square)


@lean_kernel
def describe(blocks: np.ndarray, rows: int, scratch: np.ndarray, unmixing: np.ndarray, out: np.ndarray) -> None:
    """Write these rows for the outputs, over zeros:

    SD: the root mean square. SIZE: the mean magnitude over that.
    CHI_SQUARED: the distance from Gaussian on three degrees of freedom, from skewness, kurtosis and mean magnitude.
    STRETCHED: the same with negative kurtosis stretched, since chance seldom takes that near its bound of -2.
    LOPSIDED: how well the score y^2 pins down the output, on the scale of PRECISION.
    """
    y = scratch[0]
    for b in range(len(blocks)):
        combine(unmixing, blocks[b], y, False, y)
        for i in range(len(unmixing)):
            first = second = third = fourth = repeated(0.0)
            for t in range(0, y.shape[1], RUN):
                x = load(y, i, t)
                square = x * x
                first, second = first + absolute(x), second + square
                third, fourth = third + square * x, fourth + square * square
            out[0, i] += summed(second) / rows
            out[1, i] += summed(first) / rows
            out[2, i] += summed(third) / rows
            out[3, i] += summed(fourth) / rows
    for i in range(len(unmixing)):
        variance = out[0, i] + 1e-12
        sd = math.sqrt(variance)
        size, skewness, kurtosis = out[1, i] / sd, out[2, i] / (sd * variance), out[3, i] / (variance * variance) - 3.0
        excess = size - GAUSSIAN_SIZE * (1.0 - kurtosis / 24.0)
        excess_var = 1.0 - GAUSSIAN_SIZE * GAUSSIAN_SIZE * (1.0 + 1.0 / 2.0 + 1.0 / 24.0)
        out[SD, i], out[SIZE, i] = sd, size
        out[LOPSIDED, i] = skewness * skewness / max(kurtosis + 2.0 - skewness * skewness, 0.01)
        others = skewness * skewness / 6.0 + excess * excess / excess_var
        stretched = kurtosis / (1.0 + 0.5 * min(kurtosis + 12.0 / rows, 0.0) + 1e-3)
        out[CHI_SQUARED, i] = rows * (others + kurtosis * kurtosis / 24.0)
        out[STRETCHED, i] = rows * (others + stretched * stretched / 24.0)


@lean_kernel
def cubed_autocorrelations(y: np.ndarray, out: np.ndarray) -> None:
    """Sum |correlation|^3 over the lags from 1 to LAGS, for each centred row. The rows end in LAGS zeros."""
    for i in range(len(y)):
        near = middle = far = repeated(0.0)
        power = 1e-30
        for t in range(y.shape[1] - LAGS):
            x = y[i, t]
            power += x * x
            near, middle = near + x * load(y, i, t + 1), middle + x * load(y, i, t + 1 + RUN)
            far += x * load(y, i, t + 1 + 2 * RUN)
        near, middle, far = absolute(near / power), absolute(middle / power), absolute(far / power)
        out[i] = summed(near * near * near + middle * middle * middle + far * far * far)
