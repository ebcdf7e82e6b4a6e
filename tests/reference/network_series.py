"""The test series of Wan and Nelson's dual filter: a small tanh network driven by noise, and read in noise."""

import numpy as np

INNER = np.array([[1.0, -1.0, 0.5], [1.2, 0.4, 1.4], [1.4, -0.8, 1.5]])
OFFSETS = np.array([-0.4, 0.2, 0.0])
OUTER = np.array([-1.4, 1.4, -0.5])
WEIGHTS = np.concatenate([[0.0], OUTER, OFFSETS, INNER.ravel()])


def network_series(seed, rows=10_000, coloured=False):
    """The signal and its readings. Process variance 0.05; noise variance 0.5, white or AR(1) with coefficient 0.8."""
    rng = np.random.default_rng(seed)
    pushes, shocks = rng.normal(0, 0.05**0.5, rows + 200), rng.normal(size=rows + 200)
    x, noise, lags = np.empty(rows + 200), shocks * (0.18 if coloured else 0.5) ** 0.5, np.zeros(3)
    for t in range(rows + 200):
        x[t] = OUTER @ np.tanh(INNER @ lags + OFFSETS) + pushes[t]
        lags = np.array([x[t], lags[0], lags[1]])
        noise[t] += 0.8 * noise[t - 1] * (coloured and t > 0)
    return x[200:], (x + noise)[200:]


def nmse(estimate, x):
    """Over the second half, as a share of the signal's variance."""
    return np.mean((estimate - x)[len(x) // 2 :] ** 2) / x.var()
