"""A star's own variability, and what is left once its period is known: python moments_light_curve.py [STAR.csv PERIOD]

The file needs the columns mjd, band, mag and mag_err, with -99.99 for missing; the period is in days.
Without one, a star is simulated.
"""

import sys

import numpy as np
import pandas as pd

import unnoise as un

if len(sys.argv) > 2:
    star, period = pd.read_csv(sys.argv[1], na_values=[-99.99]).dropna(), float(sys.argv[2])
else:
    rng, period = np.random.default_rng(0), 0.6143
    mjd, error = rng.uniform(51000, 54400, 120), rng.uniform(0.01, 0.08, 120)
    mag = 17.4 + 0.3 * np.sin(2 * np.pi * mjd / period) + error * rng.normal(size=120)
    star = pd.DataFrame({"mjd": mjd, "band": np.tile(["g", "r"], 60), "mag": mag, "mag_err": error})

for band, rows in star.groupby("band"):
    whole = un.track_moments(rows["mag"], rows["mag_err"], np.inf)
    folded = un.track_moments(rows["mag"], rows["mag_err"], times=rows["mjd"] / period % 1, smooth=True)
    low, high = whole.sd_interval[-1]
    print(
        f"{band}: varies by {whole.sd[-1]:.3f} mag ({low:.3f} to {high:.3f}) beyond its error bars; "
        f"by {np.median(folded.sd):.3f} about the folded curve"
    )
figure = folded.plot()
figure.axes[-1].set_xlabel("phase")
figure.savefig("moments_light_curve.png", dpi=80)
