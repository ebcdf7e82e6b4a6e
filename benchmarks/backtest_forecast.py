"""Back-test the automatic forecast beside statsmodels' ETS and the seasonal naive forecast.

    python benchmarks/backtest_forecast.py DATA

DATA is the folder of reference data. Each method is fitted afresh at each origin, on the readings before it.
The peers are told the length of the season; unnoise finds its own.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from unnoise.inference.selection import forecast_automatically
from unnoise.io.readings import Request, read_readings
from unnoise.results import Z95

ORIGINS = 10
# name, file, column, rows in a season, rows ahead, first origin
SERIES = [
    ("CO2, monthly", "messy/noaa_co2_monthly.csv", "average", 12, 24, 240),
    ("Sea ice, every other day", "messy/nsidc_sea_ice_daily.csv", "Extent", 183, 45, 400),
    ("Global temperature, monthly", "messy/nasa_gistemp.csv", None, 12, 24, 600),
    ("Mast temperature, each minute", "tracking/weather_mast_1min.csv", "Temperature @ 2m", 1, 60, 360),
]


def ours(y, times, at, season):
    ahead = forecast_automatically(y, at=at, times=times)[1]
    return ahead.signal, ahead.lower, ahead.upper


def ets(y, times, at, season):
    """The additive ETS model with the lowest AICc."""
    seasonal = {"seasonal": "add", "seasonal_periods": season} if season > 1 else {}
    start = "heuristic" if season > 24 else "estimated"
    trends = ({}, {"trend": "add"}, {"trend": "add", "damped_trend": True})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = [ETSModel(pd.Series(y), initialization_method=start, **t, **seasonal).fit(disp=False) for t in trends]
    frame = min(fits, key=lambda fit: fit.aicc).get_prediction(len(y), len(y) + len(at) - 1).summary_frame()
    return frame[["mean", "pi_lower", "pi_upper"]].to_numpy().T


def seasonal_naive(y, times, at, season):
    seasons, place = np.divmod(np.arange(len(at)), season)
    mean, sd = y[-season:][place], np.sqrt(np.mean((y[season:] - y[:-season]) ** 2) * (seasons + 1))
    return mean, mean - Z95 * sd, mean + Z95 * sd


def main(data):
    methods = {"unnoise": ours, "ETS": ets, "seasonal naive": seasonal_naive}
    print("| Series | Steps ahead | " + " | ".join(methods) + " |\n|" + "---|" * (2 + len(methods)))
    for name, file, column, season, steps, first in SERIES:
        readings = read_readings(data / file, Request(value=[column] if column else []))
        y, times, cells = readings.y, readings.times, []
        origins = np.linspace(first, len(y) - steps, ORIGINS).astype(int)
        truth = np.concatenate([y[k : k + steps] for k in origins])
        for method in methods.values():
            mean, lower, upper = np.hstack([method(y[:k], times[:k], times[k : k + steps], season) for k in origins])
            cells.append(f"{np.mean(np.abs(mean - truth)):.3f}, {np.mean((lower <= truth) & (truth <= upper)):.0%}")
        print(f"| {name} | 1 to {steps} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
