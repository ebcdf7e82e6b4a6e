"""Simulated series with known changes. Each case maps a generator to (readings, rows of the changes)."""

import numpy as np
from scipy.signal import lfilter


def noise(rng, rows, memory=0.0):
    """First-order autoregressive, with variance 1."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=rows + 500))[500:]


def places(rng, rows, count, shortest=10):
    """The rows of `count` changes, and the segment of each row."""
    starts = np.sort(rng.integers(0, rows - (count + 1) * shortest, count)) + shortest * np.arange(1, count + 1)
    return starts, np.searchsorted(starts, np.arange(rows), "right")


def steps(rng, rows, count, low, high, memory=0.0, shortest=10):
    starts, segment = places(rng, rows, count, shortest)
    levels = np.cumsum(rng.uniform(low, high, count + 1) * rng.choice([-1, 1], count + 1))
    return levels[segment] + noise(rng, rows, memory), starts


def spiked(rng, y, share=0.02):
    return y + (rng.random(len(y)) < share) * rng.choice([-1, 1], len(y)) * rng.uniform(5, 15, len(y))


def wave(rng, rows, period, size=3.0):
    angle = 2 * np.pi * np.arange(rows) / period + rng.uniform(0, 7)
    return size * (np.sin(angle) + 0.4 * np.sin(2 * angle + 1))


def kinks(rng, rows=600, count=4):
    starts, segment = places(rng, rows, count, 50)
    slopes = rng.uniform(0.1, 0.3, count + 1) * (-1) ** np.arange(count + 1)
    return slopes[segment].cumsum() + noise(rng, rows), starts


def variances(rng, rows=800, count=4):
    starts, segment = places(rng, rows, count, 50)
    return 3.0 ** (segment % 2) * noise(rng, rows), starts


def some_columns(rng, rows=600, count=6, columns=5):
    starts, segment = places(rng, rows, count, 20)
    jumps = np.eye(columns)[rng.integers(0, columns, count + 1)] * rng.choice([-2.5, 2.5], (count + 1, 1))
    return jumps.cumsum(axis=0)[segment] + rng.normal(size=(rows, columns)), starts


def everything(rng):
    """A step, a change of slope and one of variance, amid a trend, a season, outliers and autocorrelated noise."""
    t = np.arange(600)
    y = 0.03 * t + wave(rng, 600, 24, 2.0) + np.where(t < 480, 1, 3) * noise(rng, 600, 0.4)
    return spiked(rng, y + 5 * (t >= 150) - 0.1 * np.maximum(t - 320, 0), 0.005), np.array([150, 320, 480])


def _plus(case, extra):
    return case[0] + extra, case[1]


STEADY = {
    "white, 50 rows": lambda rng: noise(rng, 50),
    "white": lambda rng: noise(rng, 500),
    "AR(1) -0.5": lambda rng: noise(rng, 300, -0.5),
    "AR(1) 0.5": lambda rng: noise(rng, 300, 0.5),
    "AR(1) 0.7, 100 rows": lambda rng: noise(rng, 100, 0.7),
    "AR(1) 0.9": lambda rng: noise(rng, 300, 0.9),
    "AR(1) 0.98": lambda rng: noise(rng, 300, 0.98),
    "random walk": lambda rng: noise(rng, 300).cumsum(),
    "AR(1) 0.95 + white": lambda rng: noise(rng, 400, 0.95) + noise(rng, 400),
    "AR(2)": lambda rng: lfilter([1], [1, -1.2, 0.4], rng.normal(size=400))[100:],
    "trend": lambda rng: 0.05 * np.arange(300) + noise(rng, 300),
    "outliers": lambda rng: spiked(rng, noise(rng, 300)),
    "Student's t, 3 degrees": lambda rng: rng.standard_t(3, 300),
    "counts": lambda rng: rng.poisson(1.0, 300),
    "season of 12 + trend": lambda rng: wave(rng, 240, 12) + 0.03 * np.arange(240) + noise(rng, 240),
    "season of 100": lambda rng: wave(rng, 500, 100) + noise(rng, 500),
    "4 correlated columns": lambda rng: noise(rng, 200)[:, None] + 0.5 * rng.normal(size=(200, 4)),
}
CHANGING = {
    "1 step of 1 sd in 200": lambda rng: steps(rng, 200, 1, 1, 1, shortest=50),
    "20 steps of 1-2 sd": lambda rng: steps(rng, 1000, 20, 1, 2),
    "20 steps of 2-5 sd": lambda rng: steps(rng, 1000, 20, 2, 5),
    "40 steps of 3-6 sd in 500": lambda rng: steps(rng, 500, 40, 3, 6, shortest=5),
    "square wave of 2 sd": lambda rng: (2.0 * (np.arange(600) // 50 % 2) + noise(rng, 600), np.arange(50, 600, 50)),
    "10 steps in AR(1) 0.6": lambda rng: steps(rng, 800, 10, 3, 5, 0.6),
    "6 steps in AR(1) 0.9": lambda rng: steps(rng, 600, 6, 3, 5, 0.9),
    "10 steps + outliers": lambda rng: _plus(steps(rng, 600, 10, 2, 5), spiked(rng, np.zeros(600))),
    "5 steps + trend": lambda rng: _plus(steps(rng, 500, 5, 2, 5), 0.2 * np.arange(500)),
    "5 steps + season": lambda rng: _plus(steps(rng, 500, 5, 2, 5), wave(rng, 500, 24)),
    "4 changes of slope": kinks,
    "4 changes of variance": variances,
    "6 steps, each in 1 of 5 columns": some_columns,
    "everything at once": everything,
}
