"""Keep a nearest-mean classifier right while its class means change abruptly.

Each class has its own filter, which sees a reading only when that class's label arrives. A point is classified
before its label is used.
"""

import numpy as np

import unnoise as un

ROWS, CLASSES = 4000, 3
rng = np.random.default_rng(0)
regime = np.cumsum(rng.random(ROWS) < 0.005)
means = rng.normal(0, 2.5, (regime[-1] + 1, CLASSES, 2))[regime]
label = rng.integers(CLASSES, size=ROWS)
points = means[np.arange(ROWS), label] + rng.normal(size=(ROWS, 2))
labelled = [np.where(label[:, None] == c, points, np.nan) for c in range(CLASSES)]


def error_rate(centres):
    """`centres[t]` classifies point t + 1."""
    return np.mean(np.square(points[1:, None] - centres[:-1]).sum(axis=2).argmin(axis=1) != label[1:])


def tracked(model):
    fitted = un.fit(model, labelled[0])
    print(fitted)
    return np.stack([un.filter(fitted, y).signal for y in labelled], axis=1)


rates = {
    "fixed means": error_rate(np.broadcast_to(np.nanmean(labelled, axis=1), means.shape)),
    "Kalman filter": error_rate(tracked(un.local_level(dims=2))),
    "mixture filter": error_rate(tracked(un.level_shifts(dims=2))),
    "true means": error_rate(means),
}
for name, rate in rates.items():
    print(f"{name:15} {rate:.1%} wrong")
