"""Learn the measurement noise online, and see why a running average of squared residuals cannot.

The estimate has already been pulled towards the reading, so the residual is too small. A smaller noise pulls it
further, and the two chase each other to zero. `learn_noise=True` adds the estimate's own variance, which makes up the
difference exactly.
"""

from dataclasses import replace

import numpy as np

import unnoise as un
from unnoise.inference import switching
from unnoise.series import prepare

model = un.level_shifts(change_prob=0.02, jump_sd=5, noise_sd=1, initial_sd=5)
truth = un.simulate(model, 2000, rng=1)


def report(name, variance, signal):
    print(f"{name:40} variance {variance:.3f} (truly 1), RMSE {np.sqrt(np.mean((signal - truth.signal) ** 2)):.2f}")


for start in (0.01, 100):
    found = un.filter(replace(model, noise_sd=start**0.5), truth.y, method=un.Mixture(20, learn_noise=True))
    report(f"learn_noise, from {start}", found.noise_var[-1], found.signal)

method, variance, signal = un.Mixture(20), 1.0, np.empty(len(truth.y))
state = switching.start(model, prepare(truth.y), method)
for t, reading in enumerate(truth.y):
    rows = prepare(truth.y[max(t - 1, 0) : t + 1])
    signal[t] = switching.advance(replace(model, noise_sd=variance**0.5), rows, method, state).signal[0]
    variance += ((reading - signal[t]) ** 2 - variance) / (t + 1)
report("running average, from the true value", variance, signal)
