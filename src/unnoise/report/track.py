"""The map of a smoothed track."""

import numpy as np

from unnoise.report.canvas import DPI, ESTIMATE, WIDTH, Sheet, draw_band, draw_readings, plain, styled
from unnoise.report.estimate import draw_outliers
from unnoise.results import Estimate


def plot_track(estimate: Estimate, speed: np.ndarray, speed_name: str, time_name: str) -> Sheet:
    """`estimate` is of metres north and east: the map, beside both coordinates and the speed over time."""
    figure = Sheet(figsize=(WIDTH, 5.5), dpi=DPI, layout="constrained")
    axes = figure.subplot_mosaic("mn;me;ms")
    y, t = estimate.series.y, estimate.times
    wild = getattr(estimate, "outlier", np.zeros(y.shape, bool))
    kept, some = np.where(wild, np.nan, y), slice(None, None, len(y) // 50_000 + 1)
    draw_readings(axes["m"], kept[:, 1], kept[:, 0])
    axes["m"].plot(*estimate.signal[some, ::-1].T, color=ESTIMATE, linewidth=1.4, label="estimate")
    styled(axes["m"]).set(xlabel="east (m)", ylabel="north (m)")
    axes["m"].set_aspect("equal", "datalim")
    axes["m"].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    for k, (key, name) in enumerate((("n", "north (m)"), ("e", "east (m)"))):
        axes[key].sharex(axes["s"])
        draw_readings(axes[key], t, kept[:, k])
        draw_band(axes[key], t, estimate.signal[:, k], estimate.lower[:, k], estimate.upper[:, k])
        draw_outliers(axes[key], t[wild[:, k]], y[wild[:, k], k])
        styled(axes[key]).set_ylabel(name)
        axes[key].xaxis.set_tick_params(labelbottom=False)
        axes[key].xaxis.offsetText.set_visible(False)
    draw_band(axes["s"], t, speed, speed, speed)
    styled(axes["s"]).set(xlabel=plain(time_name), ylabel=plain(speed_name))
    return figure
