"""Foretell a rocket's apogee from part of its coast: python rocket_coast.py [FLIGHT.csv START END]

The file needs the columns time (s) and altitude (m). Without one, a flight is simulated.
"""

import sys

import numpy as np
import pandas as pd

import unnoise as un

if len(sys.argv) > 3:
    flight, start, end = pd.read_csv(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
else:
    t, start, end = np.arange(8, 30, 0.5), 10, 20
    altitude = 3150 - 4.9 * (t - 25) ** 2 + np.random.default_rng(0).normal(0, 15, len(t))
    flight = pd.DataFrame({"time": t, "altitude": altitude})

coast = flight[flight["time"].between(start, end)]
for label, model in (("gravity only", {"fixed": {2: -9.81 / 2}}), ("cubic", {"degree": 3}), ("parabola", {})):
    fit = un.fit_trajectory(coast["time"], coast["altitude"], **model)
    print(f"{label}: noise {fit.noise_sd:.2f} m, correlation of residuals {fit.residual_correlation:.2f}")
    print("  ", fit.apex())
print(f"At {end} s it climbs at", fit.velocity(end))
fit.apex().plot().savefig("rocket_coast.png", dpi=70)

# With only six readings to spend on the same stretch, when should they be taken?
horizon = np.linspace(start, fit.apex().time, 101)
print(un.plan_measurements(6, (start, end), criterion="I", error_sd=fit.noise_sd, horizon=horizon))
print(un.plan_measurements(times=np.linspace(start, end, 6), error_sd=fit.noise_sd, horizon=horizon))
