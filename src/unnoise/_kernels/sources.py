"""The passes of source separation over blocks of samples: float32 matrices with one source to a row.

Rows are padded to a multiple of RUN, and `count` says how many samples are real.
"""

import math

import numpy as np

from .jit import kernel, step
from .lanes import Number, where
from .singles import RUN, absolute, exp2, larger, load, log2, positions, repeated, store, summed

LN2 = math.log(2.0)
COMPONENTS = 5  # normal densities in the mixture that describes one source


@kernel
def power_scores(
    y: np.ndarray, count: int, contrast: np.ndarray, score: np.ndarray, slope: np.ndarray, sums: np.ndarray
) -> None:
    """For G(y) = (y^2 + c)^p with (p, c) = contrast[i], write G' and G'', and add G, G'', G'^2 and |y| to sums[i]."""
    for i in range(len(y)):
        power, corner = repeated(contrast[i, 0]), repeated(contrast[i, 1])
        cost = curvature = square = size = repeated(0.0)
        for t in range(0, y.shape[1], RUN):
            x = load(y, i, t)
            base = x * x + corner
            value = where(positions() < count - t, exp2(power * log2(base)), 0.0)
            inverse = 1.0 / base
            gain = 2.0 * power * value * inverse
            second = gain * (1.0 + 2.0 * (power - 1.0) * x * x * inverse)
            store(score, i, t, gain * x)
            store(slope, i, t, second)
            cost, curvature = cost + value, curvature + second
            square, size = square + (gain * x) * (gain * x), size + absolute(x)
        sums[i, 0] += summed(cost)
        sums[i, 1] += summed(curvature)
        sums[i, 2] += summed(square)
        sums[i, 3] += summed(size)


@step
def _weigh(z: Number, table: np.ndarray, i: int, work: np.ndarray) -> tuple[Number, Number, Number]:
    """Put in row 0 of `work` each component's density at z over 2^top. Return top, their total and its -d/dz."""
    top = repeated(-1e30)
    for k in range(COMPONENTS):
        gap = z - table[i, k, 1]
        level = table[i, k, 0] - gap * gap * table[i, k, 3]
        store(work, 0, k * RUN, level)
        top = larger(top, level)
    mass = pull = repeated(0.0)
    for k in range(COMPONENTS):
        weight = exp2(load(work, 0, k * RUN) - top)
        store(work, 0, k * RUN, weight)
        mass, pull = mass + weight, pull + weight * (z - table[i, k, 1]) * table[i, k, 2]
    return top, mass, pull


@kernel
def update_sites(
    cavity: np.ndarray, table: np.ndarray, shared: np.ndarray, inertia: float, site: np.ndarray, work: np.ndarray
) -> None:
    """Write the linear term of the normal factor that stands in for each source's prior at each sample.

    table[i, k] holds the log2 height, mean, precision and precision / (2 ln 2) of a component of the density of
    z = cavity * shared[i, 0]. shared[i, 1:] holds the site's precision and 1 + that times the cavity's variance.
    """
    for i in range(len(cavity)):
        stretch, precision, gain = repeated(shared[i, 0]), repeated(shared[i, 1]), repeated(shared[i, 2])
        for t in range(0, cavity.shape[1], RUN):
            r = load(cavity, i, t)
            z = r * stretch
            _, mass, pull = _weigh(z, table, i, work)
            fresh = gain * stretch * (z - pull / mass) + precision * r
            store(site, i, t, fresh + inertia * (load(site, i, t) - fresh) if inertia else fresh)


@kernel
def tally_sites(
    cavity: np.ndarray,
    wiener: np.ndarray,
    count: int,
    table: np.ndarray,
    shared: np.ndarray,
    site: np.ndarray,
    work: np.ndarray,
    sums: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add up the free energy, the sites' squared error and excess curvature, and each component's moments.

    `site` is overwritten with the derivative of the free energy with respect to the Wiener output, and `cavity`
    with the excess: how far the second derivative is from the one that the shared precision stands for.
    """
    for i in range(len(cavity)):
        stretch, precision, share = repeated(shared[i, 0]), repeated(shared[i, 1]), repeated(1.0 / shared[i, 2])
        energy = unsettled = mismatch = repeated(0.0)
        for k in range(COMPONENTS):
            for order in range(3):
                store(work, 1 + order, k * RUN, 0.0)
        for t in range(0, cavity.shape[1], RUN):
            real = where(positions() < count - t, repeated(1.0), 0.0)
            r = load(cavity, i, t)
            z = r * stretch
            top, mass, pull = _weigh(z, table, i, work)
            inverse = real / mass
            pull = pull * inverse
            second = real - pull * pull
            for k in range(COMPONENTS):
                weight, gap = load(work, 0, k * RUN) * inverse, z - table[i, k, 1]
                square = weight * gap * gap
                store(work, 1, k * RUN, load(work, 1, k * RUN) + weight)
                store(work, 2, k * RUN, load(work, 2, k * RUN) + weight * gap)
                store(work, 3, k * RUN, load(work, 3, k * RUN) + square)
                second += (square * table[i, k, 2] - weight) * table[i, k, 2]
            slope, assumed = stretch * (real * z - pull), real * (load(site, i, t) - precision * r) * share
            reaction = assumed * (r - load(wiener, i, t))
            energy += real * (LN2 * (top + log2(mass)) + 0.5 * (z * z - reaction))
            unsettled += (slope - assumed) * (slope - assumed)
            store(site, i, t, slope)
            excess = second * stretch * stretch + real * precision * share
            mismatch += excess
            store(cavity, i, t, excess)
        sums[i, 0] += summed(energy)
        sums[i, 1] += summed(unsettled)
        sums[i, 2] += summed(mismatch)
        for k in range(COMPONENTS):
            for order in range(3):
                moments[order, i, k] += summed(load(work, 1 + order, k * RUN))
