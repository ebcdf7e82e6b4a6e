"""How far do polls differ beyond their sampling error? python moments_polls.py [POLLS.csv]

The file needs the columns End (month/day/year), SampleSize and Yes (per cent), as FiveThirtyEight's impeachment
polls have. Without one, polls are simulated.
"""

import sys

import numpy as np
import pandas as pd

import unnoise as un

if len(sys.argv) > 1:
    polls = pd.read_csv(sys.argv[1], parse_dates=["End"], date_format="%m/%d/%Y")
else:
    rng = np.random.default_rng(0)
    days, sizes = rng.integers(0, 500, 400), rng.integers(500, 3000, 400)
    support = 0.40 + 0.08 / (1 + np.exp((300 - days) / 10)) + rng.normal(0, 0.025, 400)
    dates = pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")
    polls = pd.DataFrame({"End": dates, "SampleSize": sizes, "Yes": 100 * rng.binomial(sizes, support) / sizes})

sampling_error = np.sqrt(polls["Yes"] * (100 - polls["Yes"]) / polls["SampleSize"])
found = un.track_moments(polls["Yes"], sampling_error, times=polls["End"], smooth=True)
print(found)
print(f"Median sampling error {sampling_error.median():.1f} points; scatter beyond it {np.median(found.sd):.1f} points")
found.plot().savefig("moments_polls.png", dpi=80)
