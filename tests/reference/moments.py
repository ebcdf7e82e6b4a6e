"""Slow, obvious routes to the mean and variance of readings with error bars."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr


def map_step(m, var, kappa, nu, y, r):
    """One step of the extension, with the variance found among the roots that NumPy gives for the quartic."""
    v, n, a = np.polynomial.Polynomial([0, 1]), nu + 3, 1 + 1 / kappa
    S, D, b, gain = n * var, (y - m) ** 2 / a, r / a, var / (var + r)
    roots = ((S - n * v) * (v + r) * (v + b) ** 2 - v**2 * (v + b) ** 2 + D * v**2 * (v + r)).roots()
    roots = roots.real[(abs(roots.imag) < 1e-9 * abs(roots)) & (roots.real > 0)]
    height = -n * np.log(roots) - np.log(roots + r) - S / roots - D / (roots + b)
    return m + (y - m) * gain / (kappa + gain), roots[np.argmax(height)], len(roots)


def stationary_posterior(y, r):
    """The mean's and the variance's median and 95% interval, by quadrature on a dense grid."""
    v = np.geomspace(1e-9, 1e6, 20001)[:, None] * (np.var(y) + r.mean())
    w = 1 / (v + r)
    precision = w.sum(1)
    mean = w @ y / precision
    information = ((v * w)[:, 1:] ** 2).sum(1)
    log = 0.5 * (np.log(w).sum(1) - (w * (y - mean[:, None]) ** 2).sum(1) - np.log(precision))
    p = np.exp(log - log.max()) * (information**2 / (information + 1e-3)) ** 0.25
    p /= p.sum()
    levels, reach = (0.025, 0.5, 0.975), 100 * (np.ptp(y) + np.sqrt(r.max()))

    def excess(x, level):
        return p @ ndtr((x - mean) * np.sqrt(precision)) - level

    means = [brentq(excess, y.min() - reach, y.max() + reach, (level,)) for level in levels]
    return np.array(means), np.interp(levels, np.cumsum(p) - p / 2, v[:, 0])
