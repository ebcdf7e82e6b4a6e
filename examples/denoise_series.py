"""Denoise with no model given. Usage: denoise_series.py [--all | FILE.csv]

With --all it scores several kinds of signal. With a file it scores the one-step predictions of the last column.
"""

import sys

import numpy as np

import unnoise as un


def henon(rows):
    x = np.zeros(rows + 100)
    for t in range(2, len(x)):
        x[t] = 1 - 1.4 * x[t - 1] ** 2 + 0.3 * x[t - 2]
    return x[100:]


def mackey_glass(rows):
    x = [1.2] * 35
    for _ in range(12 * (rows + 100)):
        x.append(x[-1] + 0.1 * x[-35] / (1 + x[-35] ** 10) - 0.05 * x[-1])
    return np.array(x[::12][-rows:])


def driven(weights, order, hidden, rows, process_sd=1.0):
    return un.simulate(un.NeuralAutoregression(order, hidden, process_sd, 0.0, weights=weights), rows).signal


NETWORK = [0.0, -1.4, 1.4, -0.5, -0.4, 0.2, 0.0, 1.0, -1.0, 0.5, 1.2, 0.4, 1.4, 1.4, -0.8, 1.5]
SIGNALS = {  # each with the share of its variance that is added as noise
    "Henon map": (henon(300), 0.04),
    "tanh network": (driven(NETWORK, 3, 3, 10_000, 0.05**0.5), 0.43),
    "AR(2)": (driven([0, 1.5, -0.8], 2, 0, 2000), 0.36),
    "random walk": (driven([0, 1], 1, 0, 2000), 0.04),
    "two sines": (np.sin(np.arange(2000) / 30) + 0.5 * np.sin(np.arange(2000) / 5), 0.25),
    "steps": (np.repeat(np.random.default_rng(3).normal(size=10), 100), 0.16),
    "Mackey-Glass": (mackey_glass(1000), 0.25),
    "a sine with a huge jump": (np.sin(np.arange(500) / 7) + 1000 * (np.arange(500) > 200), 4e-7),
}

if sys.argv[1:] and sys.argv[1] != "--all":
    y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)[:, -1]
    found, first = un.denoise(y), min(1000, len(y) * 5 // 7)
    print(found.summary())
    error = np.mean((y - found.prediction)[first:] ** 2) / y[first:].var()
    print(f"mean squared one-step error from row {first}, over the variance there: {error:.4f}")
    sys.exit()

for name, (x, share) in list(SIGNALS.items())[: None if sys.argv[1:] else 1]:
    found = un.denoise(x + np.random.default_rng(1).normal(0, x.std() * share**0.5, len(x)))
    error, inside = np.mean((found.mean - x) ** 2) / x.var(), np.mean((found.lower < x) & (x < found.upper))
    print(f"{name}, {len(x)} rows: noise {share}, error {error:.3g}, coverage {inside:.0%}, {found.model.title}")
    if name == "Henon map":
        found.plot().savefig("denoise.png", dpi=60)
