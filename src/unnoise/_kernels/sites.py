"""Expectation propagation for a noisy mixture, with site precisions that all samples share.

Each source's density is a mixture of normal ones: `mixtures` is (weights, means, variances) by source and component.
Its standardised cavity mean z has that density blurred by noise. table[i, k] describes a component of the latter.
"""

import math

import numpy as np

from .jit import lean_kernel, routine, step
from .lanes import Number, where
from .products import combine, correlate
from .singles import LN2, RUN, exp2, larger, load, log2, positions, repeated, store, summed
from .squares import invert

COMPONENTS = 5
PARAMETERS = 3 * COMPONENTS
NARROWEST = 1e-3  # the least variance of a component
MAX_SWEEPS = 5
# The columns of `table`: log2 height, mean, precision, and precision / (2 ln 2).
HEIGHT, CENTRE, SHARPNESS, DECAY = range(4)
# The rows of `shared`: the variance of a source given the sample and the other sites, the site's precision,
# kappa - 1 of z, the site's influence on the other sources, and the mean of the excess (see `_tally`).
CAVITY, PRECISION, INFORMATION, INFLUENCE, MISMATCH = range(5)


@lean_kernel
def standardise(parameters: np.ndarray, mixtures: np.ndarray, jacobian: np.ndarray) -> None:
    """Mixtures of mean 0 and variance 1 from each source's logits, centres and log-variances.

    `jacobian` gets the derivatives of each source's (log-weights, means, variances) with respect to those.
    """
    for i in range(len(parameters)):
        raw, weights, means, spreads = parameters[i], mixtures[0, i], mixtures[1, i], mixtures[2, i]
        mass = centre = total = 0.0
        for k in range(COMPONENTS):
            weights[k], spreads[k] = math.exp(raw[k]), math.exp(raw[2 * COMPONENTS + k])
            mass += weights[k]
            centre += weights[k] * raw[COMPONENTS + k]
        for k in range(COMPONENTS):
            weights[k], means[k] = weights[k] / mass, raw[COMPONENTS + k] - centre / mass
            total += weights[k] * (means[k] * means[k] + spreads[k])
        scale = math.sqrt((1.0 - NARROWEST) / total)
        for k in range(COMPONENTS):
            means[k], spreads[k] = means[k] * scale, spreads[k] * scale * scale
        for column in range(PARAMETERS):
            kind, j = column // COMPONENTS, column % COMPONENTS
            weight, mean, spread = weights[j], means[j], spreads[j]
            # How the total weight, the mean and the log of the variance, which are taken out, depend on the parameter.
            if kind == 0:
                own, heavier, shift, growth = 1.0, weight, weight * mean, mean * mean + spread - (1.0 - NARROWEST)
            elif kind == 1:
                own, heavier, shift, growth = scale, 0.0, weight * scale, 2.0 * mean * scale
            else:
                own, heavier, shift, growth = spread, 0.0, 0.0, spread
            growth *= weight / (1.0 - NARROWEST)
            for k in range(COMPONENTS):
                jacobian[i, k, column] = -heavier
                jacobian[i, COMPONENTS + k, column] = -shift - 0.5 * means[k] * growth
                jacobian[i, 2 * COMPONENTS + k, column] = -spreads[k] * growth
            jacobian[i, column, column] += own
        for k in range(COMPONENTS):
            spreads[k] += NARROWEST


@step
def _weigh(z: Number, table: np.ndarray, work: np.ndarray) -> tuple[Number, Number, Number]:
    """Put in row 0 of `work` each component's density at z over 2^top. Return top, their total and its -d/dz."""
    top = repeated(-1e30)
    for k in range(COMPONENTS):
        gap = z - table[k, CENTRE]
        level = table[k, HEIGHT] - gap * gap * table[k, DECAY]
        store(work, 0, k * RUN, level)
        top = larger(top, level)
    mass = pull = repeated(0.0)
    for k in range(COMPONENTS):
        weight = exp2(load(work, 0, k * RUN) - top)
        store(work, 0, k * RUN, weight)
        mass, pull = mass + weight, pull + weight * (z - table[k, CENTRE]) * table[k, SHARPNESS]
    return top, mass, pull


@step
def _blur(mixtures: np.ndarray, i: int, share: float, table: np.ndarray) -> None:
    """Tabulate the density of sqrt(1 - share) source + sqrt(share) Gaussian noise."""
    for k in range(COMPONENTS):
        sharpness = 1.0 / ((1.0 - share) * mixtures[2, i, k] + share)
        table[k, HEIGHT] = math.log((mixtures[0, i, k] + 1e-30) * math.sqrt(sharpness)) / LN2
        table[k, CENTRE] = math.sqrt(1.0 - share) * mixtures[1, i, k]
        table[k, SHARPNESS], table[k, DECAY] = sharpness, sharpness * (0.5 / LN2)


@step
def _integrate(table: np.ndarray, weights: np.ndarray, kept: float, scores: np.ndarray, work: np.ndarray) -> float:
    """Return kappa - 1 of z, from RUN points under each component.

    Also write, such that scores @ scores.T is their Fisher information, the scores of the source's log-weights, means
    and variances, of its log-scale and of its share of noise.
    """
    nodes = 0.5 * (positions() - 0.5 * (RUN - 1))
    roots = exp2(nodes * nodes * (-0.25 / LN2))
    information = 0.0
    for c in range(COMPONENTS):
        z = table[c, CENTRE] + nodes / math.sqrt(table[c, SHARPNESS])
        height = roots * math.sqrt(weights[c] / summed(roots * roots))
        _, mass, score = _weigh(z, table, work)
        score, by_noise = score / mass, repeated(0.0)
        for k in range(COMPONENTS):
            share, pull = height * load(work, 0, k * RUN) / mass, (z - table[k, CENTRE]) * table[k, SHARPNESS]
            by_variance = 0.5 * share * (pull * pull - table[k, SHARPNESS])
            store(scores, k, c * RUN, share)
            store(scores, COMPONENTS + k, c * RUN, share * pull * math.sqrt(kept))
            store(scores, 2 * COMPONENTS + k, c * RUN, by_variance * kept)
            by_noise += by_variance * (1.0 - 1.0 / table[k, SHARPNESS]) - 0.5 * share * pull * table[k, CENTRE]
        store(scores, PARAMETERS, c * RUN, height * (1.0 - z * score))
        store(scores, PARAMETERS + 1, c * RUN, by_noise / kept)
        information += summed(height * height * (score - z) * (score - z))
    return information


@lean_kernel
def share_sites(
    error: np.ndarray,
    mixtures: np.ndarray,
    shared: np.ndarray,
    table: np.ndarray,
    scores: np.ndarray,
    response: np.ndarray,
    swaps: np.ndarray,
    work: np.ndarray,
) -> float:
    """Find site precisions that reproduce each source's posterior variance, averaged over the model.

    response[0] gets (I + error diag(precision))^-1. Return what the precisions add to the free energy.
    """
    n, energy = len(error), 0.0
    for i in range(n):
        shared[CAVITY, i] = error[i, i]
    for turn in range(4):
        for i in range(n):
            _blur(mixtures, i, shared[CAVITY, i], table[i])
            shared[INFORMATION, i] = _integrate(table[i], mixtures[0, i], 1.0 - shared[CAVITY, i], scores[i], work)
        if turn == 3:
            break
        for i in range(n):
            slope = shared[INFORMATION, i] / (1.0 - shared[CAVITY, i])
            shared[PRECISION, i] = slope / max(1.0 - shared[CAVITY, i] * slope, 0.05)
            for j in range(n):
                response[0, j, i] = (i == j) + error[j, i] * shared[PRECISION, i]
        energy = -0.5 * invert(response, swaps)
        for i in range(n):
            variance = 0.0
            for j in range(n):
                variance += response[0, i, j] * error[i, j]
            shared[CAVITY, i] = variance / response[0, i, i]
            energy += 0.5 * math.log(1.0 + shared[PRECISION, i] * shared[CAVITY, i])
    return energy


@routine
def _update(
    scratch: np.ndarray, shared: np.ndarray, table: np.ndarray, sweep: int, count: int, work: np.ndarray
) -> float:
    """Improve the sites from the cavity means, and return how much their change matters to the free energy.

    `scratch` holds the Wiener outputs h, the cavity means, and each site's linear term less its precision times h.
    """
    wiener, means, sites = scratch[0], scratch[1 if sweep else 0], scratch[2]
    stride, total = repeated(0.75 if sweep > 2 else 1.0), 0.0
    for i in range(len(table)):
        gain, own = 1.0 + shared[PRECISION, i] * shared[CAVITY, i], table[i]
        stretch, precision = repeated(1.0 / math.sqrt(1.0 - shared[CAVITY, i])), repeated(shared[PRECISION, i])
        moved = repeated(0.0)
        for t in range(0, means.shape[1], RUN):
            r, before = load(means, i, t), load(sites, i, t) if sweep else repeated(0.0)
            z = r * stretch
            _, mass, pull = _weigh(z, own, work)
            change = stride * (gain * stretch * (z - pull / mass) + precision * (r - load(wiener, i, t)) - before)
            store(sites, i, t, before + change)
            moved += change * change
        total += summed(moved) * shared[INFLUENCE, i] / (gain * gain)
    return 0.5 * total / count


@routine
def _tally(
    scratch: np.ndarray,
    shared: np.ndarray,
    table: np.ndarray,
    sweeps: int,
    count: int,
    work: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Return the free energy of a block, and add up each component's moments and the excess.

    The sites are overwritten with the derivative of the free energy with respect to h, and the cavity means with the
    excess: how far the second derivative is from the one that the shared precision stands for.
    """
    wiener, means, sites, excesses, total = scratch[0], scratch[1 if sweeps else 0], scratch[2], scratch[1], 0.0
    for i in range(len(table)):
        share, own = repeated(1.0 / (1.0 + shared[PRECISION, i] * shared[CAVITY, i])), table[i]
        stretch, precision = repeated(1.0 / math.sqrt(1.0 - shared[CAVITY, i])), repeated(shared[PRECISION, i])
        energy = unsettled = mismatch = repeated(0.0)
        for k in range(PARAMETERS):
            store(work, 1, k * RUN, 0.0)
        for t in range(0, means.shape[1], RUN):
            real = where(positions() < count - t, repeated(1.0), 0.0)
            r = load(means, i, t)
            z, moved = r * stretch, r - load(wiener, i, t)
            top, mass, pull = _weigh(z, own, work)
            inverse = real / mass
            pull = pull * inverse
            second = real - pull * pull
            for k in range(COMPONENTS):
                weight, gap = load(work, 0, k * RUN) * inverse, z - own[k, CENTRE]
                square, at = weight * gap * gap, 3 * k * RUN
                store(work, 1, at, load(work, 1, at) + weight)
                store(work, 1, at + RUN, load(work, 1, at + RUN) + weight * gap)
                store(work, 1, at + 2 * RUN, load(work, 1, at + 2 * RUN) + square)
                second += (square * own[k, SHARPNESS] - weight) * own[k, SHARPNESS]
            slope = stretch * (real * z - pull)
            assumed = real * (load(sites, i, t) - precision * moved) * share if sweeps else repeated(0.0)
            energy += real * (LN2 * (top + log2(mass)) + 0.5 * (z * z - assumed * moved))
            unsettled += (slope - assumed) * (slope - assumed)
            excess = second * stretch * stretch + real * precision * share
            mismatch += excess
            store(sites, i, t, slope)
            store(excesses, i, t, excess)
        # The energy is a saddle in the sites. Charging for their error stops a search from gaining by leaving it.
        total += summed(energy) - 0.5 * summed(unsettled) * shared[INFLUENCE, i]
        shared[MISMATCH, i] += summed(mismatch)
        for k in range(PARAMETERS):
            moments[i, k % 3 * COMPONENTS + k // 3] += summed(load(work, 1, k * RUN))
    return total


@lean_kernel
def free_energy(
    blocks: np.ndarray,
    rows: int,
    scratch: np.ndarray,
    wiener: np.ndarray,
    coupling: np.ndarray,
    shared: np.ndarray,
    table: np.ndarray,
    tolerance: float,
    work: np.ndarray,
    by_wiener: np.ndarray,
    products: np.ndarray,
    by_mixture: np.ndarray,
) -> float:
    """The mean free energy of the samples, to about `tolerance`, and its derivatives, which come in as zeros.

    coupling[i, j] is the effect of site j on cavity mean i. products[0] gets the second moments of the derivative
    with respect to h. The first block shows how many sweeps are needed.
    """
    n, needed, energy = len(wiener), MAX_SWEEPS, 0.0
    for j in range(n):
        square = 0.0
        for i in range(n):
            square += coupling[i, j] * coupling[i, j]
        shared[INFLUENCE, j] = math.sqrt(square) * (1.0 + shared[PRECISION, j] * shared[CAVITY, j])
        shared[MISMATCH, j] = 0.0
    for b in range(len(blocks)):
        combine(wiener, blocks[b], scratch[0], False, scratch[0])
        sweeps = 0
        while sweeps < needed:
            change = _update(scratch, shared, table, sweeps, blocks.shape[2], work)
            combine(coupling, scratch[2], scratch[0], True, scratch[1])
            if b == 0 and change < tolerance:
                needed = sweeps
            sweeps += 1
        energy += _tally(scratch, shared, table, sweeps, rows - b * blocks.shape[2], work, by_mixture) / rows
        correlate(scratch[2], blocks[b], 1.0 / rows, False, by_wiener)
        for k in range(2 if needed else 1):
            correlate(scratch[2 - k], scratch[2 - k], 1.0 / rows, True, products[k])
    for i in range(n):
        # Shared precisions flatter two nearly parallel sources whose sharp parts alternate. The next term of the
        # expansion says by how much, and is charged too.
        neglected, kept = 0.0, 1.0 - shared[CAVITY, i]
        for j in range(n):
            link = coupling[i, j] * (1.0 + shared[PRECISION, j] * shared[CAVITY, j])
            neglected += 0.25 * link * link * products[1, max(i, j), min(i, j)]
            products[0, i, j] = products[0, max(i, j), min(i, j)]
        energy += min(neglected, 0.0)
        shared[MISMATCH, i] /= rows
        for k in range(COMPONENTS):
            sharpness, mass = table[i, k, SHARPNESS], by_mixture[i, k] / rows
            by_mixture[i, k] = mass
            by_mixture[i, COMPONENTS + k] *= sharpness * math.sqrt(kept) / rows
            second = by_mixture[i, 2 * COMPONENTS + k] / rows
            by_mixture[i, 2 * COMPONENTS + k] = 0.5 * (second * sharpness - mass) * sharpness * kept
    return energy
