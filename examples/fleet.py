"""A thousand sensors, each with its own noise and gaps: learn every one's noise levels, and smooth them all."""

import numpy as np
from matplotlib.figure import Figure

import unnoise as un

rng = np.random.default_rng(0)
noise_sd = rng.uniform(0.5, 2.0, 1000)
truth = 0.3 * rng.normal(size=(1000, 300, 1)).cumsum(axis=1)
y = truth + noise_sd[:, None, None] * rng.normal(size=truth.shape)
y[rng.random(y.shape) < 0.05] = np.nan

fits = un.fit(un.local_level(), y, shared=False)
found = un.smooth(fits, y)
print(fits.summary())
print(f"The 95% bands cover {np.mean((found.lower < truth) & (truth < found.upper)):.1%} of the true values.")
print(f"The median error of noise_sd is {np.median(np.abs(fits.params['noise_sd'] / noise_sd - 1)):.1%}.")

figure = Figure(figsize=(9, 3), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[1, 2.4])
left.plot(noise_sd, fits.params["noise_sd"], ".", markersize=2)
left.axline((1, 1), slope=1, color="black", linewidth=0.8)
left.set(xlabel="true noise_sd", ylabel="learnt noise_sd", title="1000 series")
right.plot(y[0, :, 0], ".", color="0.6", markersize=3, label="readings")
right.fill_between(range(300), found.lower[0, :, 0], found.upper[0, :, 0], alpha=0.3, label="95% band")
right.plot(truth[0, :, 0], color="black", linewidth=0.8, label="truth")
right.set(xlabel="row", title="series 0")
right.legend(frameon=False, ncols=3)
figure.savefig("fleet.png", dpi=90)
