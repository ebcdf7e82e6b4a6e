"""How well `unnoise smooth` fills in blanked readings: python benchmarks/score_tracking.py FOLDER [LOG ...]

Every seventh reading of a log is blanked, in each of the seven possible ways. The table gives the error at the blanks
over that of linear interpolation, and how often the blanks fall in the 95% band for a reading. Blanks outside the span
of the other readings, and those that the whole log shows to be wild, are not scored.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import unnoise as un

LOGS = {
    "rocket_juno3_altimeter": ("time", ["altitude", "pressure"]),
    "rocket_juno3_gnss": ("time", ["ALT", "LAT"]),
    "rocket_hedy_barometer": ("ts", ["P", "T"]),
    "rocket_hedy_gnss": ("ts", ["latitude", "longitude"]),
    "car_gps_imu_2014-02-14": ("millis", ["ax", "speed", "latitude"]),
    "gps_cerknica_lake": ("time", ["lat", "lon", "ele"]),
    "imu_9axis": ("Time (s)", ["Gyroscope X (deg/s)", "Accelerometer Z (g)", "Magnetometer X (uT)"]),
    "weather_mast_1min": ("MST", ["Global PSP [W/m^2]", "Temperature @ 2m [deg C]"]),
}


def seconds(column):
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float)
    stamps = pd.to_datetime(column, format="mixed")
    return (stamps - stamps.min()).dt.total_seconds().to_numpy()


def errors(times, y):
    """For each way of blanking: our errors, those of interpolation, and whether ours are within the band."""
    wild = un.smooth_automatically(y, times)[1].outlier
    for first in range(7):
        blank = np.arange(len(y)) % 7 == first
        estimate = un.smooth_automatically(np.where(blank, np.nan, y), times)[1]
        kept = ~blank
        scored = blank & ~wild & (times > times[kept & ~wild][0]) & (times < times[kept & ~wild][-1])
        ours = (estimate.signal - y)[scored]
        yield (
            ours,
            np.interp(times[scored], times[kept], y[kept]) - y[scored],
            np.abs(ours) <= 1.96 * np.hypot(estimate.signal_sd, estimate.noise_sd)[scored],
        )


def main(folder):
    wanted = sys.argv[2:] or LOGS
    print("| log | column | RMS error | worst of the 7 | mean absolute error | in the band |\n" + "|---" * 6 + "|")
    for name, (time, columns) in ((name, LOGS[name]) for name in wanted):
        log = pd.read_csv(Path(folder) / f"{name}.csv")
        times = seconds(log[time])
        order = np.argsort(times, kind="stable")
        for column in columns:
            ways = list(errors(times[order], log[column].to_numpy(float)[order]))
            worst = max(np.linalg.norm(ours) / np.linalg.norm(theirs) for ours, theirs, _ in ways)
            ours, theirs, inside = map(np.concatenate, zip(*ways, strict=True))
            ratios = (np.linalg.norm(ours) / np.linalg.norm(theirs), worst, np.abs(ours).sum() / np.abs(theirs).sum())
            cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"| {name} | {column} | {cells} | {inside.mean():.0%} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
