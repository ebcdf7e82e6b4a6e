"""The recursive MAP estimate of a mean and variance, with known error variances (Krueger and Haeb-Umbach, 2011).

The belief is mean | v ~ N(m, v / kappa) and v ~ S / chi2(nu), kept as its mode (m, var) with S = (nu + 3) var.
"""

import math

import numpy as np

from .jit import lean_kernel, routine, step

MEAN, VAR, KAPPA, NU, IDLE, SPAN, COUNT = range(7)  # a state; the last three measure the usual gap


@step
def _quartic(n: float, S: float, D: float, r: float, b: float) -> tuple[float, float, float, float, float]:
    """Rising coefficients of the polynomial whose positive roots are the stationary points of the posterior."""
    wide = b * (b + 2.0 * r)
    return (
        -S * r * b * b,
        n * r * b * b - S * wide,
        n * wide + b * b - S * (r + 2.0 * b) - D * r,
        n * (r + 2.0 * b) + 2.0 * b - S - D,
        n + 1.0,
    )


@step
def _value(c: tuple[float, ...], v: float) -> float:
    return c[0] + v * (c[1] + v * (c[2] + v * (c[3] + v * c[4])))


@routine
def _root(c: tuple[float, ...], low: float, high: float) -> float:
    """By bisection, where a polynomial changes sign between two positive numbers; `high` if it does not."""
    negative = _value(c, low) < 0.0
    if negative == (_value(c, high) < 0.0):
        return high
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if (_value(c, middle) < 0.0) == negative else (low, middle)
    return high


@routine
def best_root(n: float, S: float, D: float, r: float, b: float) -> float:
    """The variance of highest posterior, among up to three stationary points."""
    unit = S / n
    S, D, r, b = n, D / unit, r / unit, b / unit
    c = _quartic(n, S, D, r, b)
    low, high = S / (n + 1.0), (S + D) / n
    # The slope is monotone between the inflections, and the quartic between the roots of the slope.
    slope = (c[1], 2.0 * c[2], 3.0 * c[3], 4.0 * c[4], 0.0)
    gap = math.sqrt(max(9.0 * c[3] * c[3] - 24.0 * c[4] * c[2], 0.0))
    far = -(3.0 * c[3] + math.copysign(gap, c[3])) / (12.0 * c[4])
    near = c[2] / (6.0 * c[4] * far) if gap > 0.0 else far
    left, right = min(max(min(near, far), low), high), min(max(max(near, far), low), high)
    edges = (low, _root(slope, low, left), _root(slope, left, right), _root(slope, right, high), high)
    best, height = low, -np.inf
    for i in range(5):
        v = _root(c, edges[max(i - 1, 0)], edges[i])
        posterior = -n * math.log(v) - math.log(v + r) - S / v - D / (v + b)
        if posterior > height:
            best, height = v, posterior
    return best * unit


@step
def _new_variance(var: float, n: float, D: float, r: float, b: float) -> float:
    S = n * var
    if r == 0.0:
        return (S + D) * (1.0 / (n + 1.0))  # so that the next reading does not wait for a division
    # Either test shows that the posterior has one stationary point; Halley's method then takes two or three steps.
    if 27.0 * n * b > 8.0 * D or 4.0 * D * b < S * var:
        c, v = _quartic(n, S, D, r, b), var
        for _ in range(8):
            square = v * v
            value = (c[0] + c[1] * v) + square * ((c[2] + c[3] * v) + c[4] * square)
            slope = (c[1] + 2.0 * c[2] * v) + square * (3.0 * c[3] + 4.0 * c[4] * v)
            bend = (c[2] + 3.0 * c[3] * v) + 6.0 * c[4] * square
            change = value * slope / (slope * slope - value * bend)
            v -= change
            if abs(change) < 1e-4 * v and abs(value) < 1e-3 * v * slope:
                return v
    return best_root(n, S, D, r, b)


@lean_kernel
def recurse(
    state: np.ndarray, y: np.ndarray, r: np.ndarray, gaps: np.ndarray, window: float, weighted: bool, out: np.ndarray
) -> None:
    """Write m, var, kappa and nu after each row into the rows of `out`. `r` and `gaps` may hold one entry for all.

    kappa and nu are capped at the number of readings that fit in the window at the recent rate of readings.
    If `weighted`, nu grows by the information in each reading and not by 1. A state with kappa = 0 is empty.
    """
    m, var, kappa, nu, idle, span, count = state[0], state[1], state[2], state[3], state[4], state[5], state[6]
    last_gap, factor = 0.0, 1.0
    for t in range(len(y)):
        idle += gaps[t] if len(gaps) > 1 else gaps[0]
        error = r[t] if len(r) > 1 else r[0]
        if y[t] == y[t] and kappa == 0.0:
            m, var, kappa, idle = y[t], 0.0, 1.0, 0.0
        elif y[t] == y[t]:
            if idle != last_gap:
                last_gap, factor = idle, math.exp(-idle / window)
            span, count, idle = factor * span + idle, factor * count + 1.0, 0.0
            cap = max(window * (count / span), 1.0) if span > 0.0 else np.inf
            kappa, nu = min(kappa, cap), min(nu, cap)
            miss, gain, share = y[t] - m, 1.0, 1.0 / (kappa + 1.0)
            shrink = kappa * share
            if error > 0.0:
                var = var if var != 0.0 else error  # zero would never move again
                gain = var / (var + error)
                share = gain / (kappa + gain)
            m += miss * share
            var = _new_variance(var, nu + 3.0, miss * miss * shrink, error, error * shrink)
            kappa, nu = min(kappa + gain, cap), min(nu + (gain * gain if weighted else 1.0), cap)
        out[MEAN, t], out[VAR, t], out[KAPPA, t], out[NU, t] = m, var, kappa, nu
    state[0], state[1], state[2], state[3], state[4], state[5], state[6] = m, var, kappa, nu, idle, span, count
