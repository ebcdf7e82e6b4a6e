"""How often the 95% band of `unnoise watch` holds the truth, with no --model: python benchmarks/score_watch.py"""

import numpy as np
from scipy.signal import lfilter

from unnoise.results import Z95
from unnoise.streams.stretch import Stretch
from unnoise.streams.tracker import SD, SIGNAL, Tracker

ROWS, SEEDS = 4000, range(2000, 2012)
SPANS = ((12, 48), (48, 384), (384, 1000), (1000, 1300), (1300, ROWS))


def streams(rng):
    """The truth and the readings of each kind. Noise has a standard deviation of 1 unless said."""
    t, (noise, shocks) = np.arange(ROWS), rng.normal(size=(2, ROWS))
    walk, later = shocks.cumsum(), t >= 1000
    truths = {
        "constant": 0.0 * t,
        "random walk, steps of 0.1": 0.1 * walk,
        "random walk, steps of 1": walk,
        "wandering slope": 0.003 * walk.cumsum(),
        "wave of 60 rows": 3 * np.sin(2 * np.pi * t / 60),
        "autoregression": lfilter([0.6], [1, -0.95], shocks),
        "still, and from row 1000 a random walk": 0.5 * (shocks * later).cumsum(),
    }
    yield from ((kind, truth, truth + noise) for kind, truth in truths.items())
    yield "noise 2.5 times as large from row 1000", 0.1 * walk, 0.1 * walk + noise * (1 + 1.5 * later)
    yield "noise of Student's t(3)", 0.1 * walk, 0.1 * walk + rng.standard_t(3, ROWS)
    yield "noise of 0.3, rounded to whole numbers", 0.05 * walk, np.round(0.05 * walk + 0.3 * noise)


def main():
    inside = {}
    for seed in SEEDS:
        for kind, truth, y in streams(np.random.default_rng(seed)):
            found = Tracker(None, learn=384, lag=5, robust=True).take(Stretch(y))[0]
            inside.setdefault(kind, []).append(np.abs(found[:, SIGNAL] - truth) < Z95 * found[:, SD])
    print("| stream | rows " + " | ".join(f"{first}-{last}" for first, last in SPANS) + " |\n" + "|---" * 6 + "|")
    for kind, hits in inside.items():
        print(f"| {kind} | " + " | ".join(f"{np.array(hits)[:, slice(*span)].mean():.0%}" for span in SPANS) + " |")


if __name__ == "__main__":
    main()
