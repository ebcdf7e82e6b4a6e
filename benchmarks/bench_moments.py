"""Tracking a mean and variance, beside pandas (which ignores the error bars) and NumPy."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Case
from scipy.signal import lfilter
from scipy.special import ndtr

import unnoise as un
from unnoise.moments import OnlineMoments

WINDOW = 50
Z95 = 1.959964


def readings(n):
    rng = np.random.default_rng()
    r = rng.uniform(0, 4, n)
    return np.sin(np.arange(n) / 600) + rng.normal(size=n) * np.sqrt(1 + r), np.sqrt(r)


def ewm(series):
    weighted = series.ewm(com=WINDOW)
    return weighted.mean(), weighted.var()


def numpy_posterior(y, sd, window):
    """The discounted posterior on 400 variances, vectorised over time and over the grid."""
    v = np.geomspace(0.01, 100, 400) * y.var() / 3
    w, z = 1 / (v + sd[:, None] ** 2), (y - y.mean())[:, None]
    A, B, C = (lfilter([1], [1, -np.exp(-1 / window)], x, axis=0) for x in (w, w * z, w * z * z - np.log(w)))
    means = B / A
    log = -0.5 * (C - B * means + np.log(A))
    p = np.exp(log - log.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    return v, p, means + y.mean(), A


def numpy_grid(y, sd, window=None):
    """Its summaries, with one Newton step for the mean's interval. Without a window, the best of six is taken."""
    if window is None:
        window = max((8, 32, 128, 512, 2048, np.inf), key=partial(numpy_score, y, sd))
    v, p, means, precision = numpy_posterior(y, sd, window)
    below, mean = p.cumsum(axis=1), np.einsum("ij,ij->i", p, means)
    variances = [v[(below < level).sum(axis=1).clip(max=399)] for level in (0.5, 0.025, 0.975)]
    spread = np.sqrt(np.einsum("ij,ij->i", p, 1 / precision + (means - mean[:, None]) ** 2))
    bounds = []
    for sign, level in ((-1, 0.025), (1, 0.975)):
        guess = mean + sign * Z95 * spread
        mass = np.einsum("ij,ij->i", p, ndtr((guess[:, None] - means) * np.sqrt(precision)))
        bounds.append(guess - (mass - level) * spread / 0.05845)
    return mean, variances, bounds


def numpy_score(y, sd, window):
    v, p, means, precision = numpy_posterior(y, sd, window)
    spread = v + sd[1:, None] ** 2 + 1 / precision[:-1]
    return np.log(
        np.einsum("ij,ij->i", p[:-1], np.exp(-0.5 * (y[1:, None] - means[:-1]) ** 2 / spread) / spread**0.5)
    ).sum()


def close_to_grid(found, peer):
    """Typical differences are small beside the intervals; the two differ in their priors and their windows' tails."""
    pairs = (found.mean, peer[0], found.mean_interval), (found.var, peer[1][0], found.var_interval)
    return all(
        np.median(abs(ours - theirs)[20:] / np.ptp(interval[20:], axis=1)) < 0.2 for ours, theirs, interval in pairs
    )


def close_to_ewm(found, peer):
    return np.median(abs(found.mean - peer[0])) < 0.4


def streamed(y, sd):
    live = OnlineMoments(WINDOW)
    return [live.update(v, error_sd=e) for v, e in zip(y, sd, strict=True)][-1].mean


def refitted(y, sd):
    return [
        numpy_grid(y[max(t - 5 * WINDOW, 0) : t], sd[max(t - 5 * WINDOW, 0) : t], WINDOW) for t in range(2, len(y) + 1)
    ][-1][0][-1]


def cases():
    for n in (100, 1_300_000):
        y, sd = readings(n)
        for method in ("conventional", "extension"):
            ours = partial(un.track_moments, y, sd, WINDOW, method=method)
            peer = partial(ewm, pd.Series(y))
            yield Case(f"MAP, {method}, {n} rows", ours, "pandas ewm mean and var", peer, close_to_ewm)
    for n in (100, 9_000):
        y, sd = readings(n)
        for window, name in ((WINDOW, "given"), (None, "learnt")):
            ours, peer = partial(un.track_moments, y, sd, window), partial(numpy_grid, y, sd, window)
            yield Case(f"posterior, window {name}, {n} rows", ours, "vectorised NumPy", peer, close_to_grid, 5)
    for n in (100, 1_003):
        y, sd = readings(n)
        ours, peer = partial(streamed, y, sd), partial(refitted, y, sd)
        yield Case(f"stream, {n} rows", ours, "NumPy on the latest rows", peer, lambda a, b: abs(a - b) < 0.1, 5)
