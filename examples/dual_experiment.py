"""Wan and Nelson's experiment: recover a small network's output from noise. Usage: dual_experiment.py [SEEDS]"""

import sys

import numpy as np

import unnoise as un

INNER = [1.0, -1.0, 0.5, 1.2, 0.4, 1.4, 1.4, -0.8, 1.5]
WEIGHTS = [0.0, -1.4, 1.4, -0.5, -0.4, 0.2, 0.0, *INNER]
NOISES = {"white": {"noise_sd": 0.5**0.5}, "coloured": {"noise_sd": 0.18**0.5, "noise_ar": [0.8]}}
seeds = range(int(sys.argv[1]) if sys.argv[1:] else 2)

for colour, noise in NOISES.items():
    true = un.NeuralAutoregression(3, 3, 0.05**0.5, weights=WEIGHTS, **noise)
    unknown = un.NeuralAutoregression(3, 5, 0.05**0.5, **noise)
    filters = {
        "extended, true model": (true, un.Extended()),
        "dual, full": (unknown, un.Dual()),
        "dual, no gain": (unknown, un.Dual("no_gain")),
        "dual, static": (unknown, un.Dual("static")),
        "joint": (unknown, un.Joint()),
        "dual, variances learnt too": (un.NeuralAutoregression(3, 5, noise_ar=noise.get("noise_ar", ())), un.Dual()),
    }
    runs = [un.simulate(true, 10_000, rng=seed) for seed in seeds]
    print(f"{colour} noise: squared error over the second half, as a share of the signal's variance; 95% coverage")
    print(f"  {'readings':28}{np.mean([np.var(run.y - run.signal) / run.signal.var() for run in runs]):.3f}")
    for name, (model, method) in filters.items():
        scores = []
        for run in runs:
            found = un.filter(model, run.y, method=method)
            error = (found.signal - run.signal)[5000:]
            scores.append(
                [np.mean(error**2) / run.signal.var(), np.mean(np.abs(error) < 1.96 * found.signal_sd[5000:])]
            )
        print(f"  {name:28}{{:.3f}}  {{:.0%}}".format(*np.mean(scores, axis=0)))
