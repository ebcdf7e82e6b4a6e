"""Find the changes in a series with a season, a trend, outliers and autocorrelated noise."""

import numpy as np

import unnoise as un

rng, t = np.random.default_rng(0), np.arange(600)
noise = un.simulate(un.autoregressive(1, [0.4], ar_sd=1.0, noise_sd=0.0), 600, rng=rng).y
y = 0.03 * t + 2 * np.sin(2 * np.pi * t / 24) + np.where(t < 480, 1, 3) * noise
y += 5 * (t >= 150) - 0.1 * np.maximum(t - 320, 0)
y[[60, 230]] += 12

found = un.changepoints(y)
print("put in: a step of 5 at 150, a change of slope by -0.1 at 320, and 3 times the noise from 480")
for row, (first, last), kind, chance in zip(found.locations, found.interval, found.kind, found.confidence, strict=True):
    print(f"found: {kind} at {row} (95%: {first} to {last}), probability {chance:.2f}")
print(f"seasons {found.periods}, outliers at {np.flatnonzero(found.outlier).tolist()}")
found.plot().savefig("changepoints.png", dpi=80)
