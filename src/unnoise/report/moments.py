"""Plots of a drifting mean and scatter."""

from typing import Any

import numpy as np

from unnoise.moments.result import Moments
from unnoise.report.canvas import draw_band, draw_readings, panels, plain

MAX_COLUMNS = 6


def plot_moments(found: Moments) -> Any:
    """For each column, the readings with their mean, and below it the true scatter beside the error bars."""
    series = found.series
    names, stamps = series.labels.names[:MAX_COLUMNS], series.timeline.stamps
    t = np.arange(len(series.y)) if stamps is None else stamps
    mean, sd = (series.sorted(a).reshape(len(t), -1) for a in (found.mean, found.sd))
    means, sds = (series.sorted(a).reshape(len(t), -1, 2) for a in (found.mean_interval, found.sd_interval))
    figure, axes = panels(2 * len(names))
    for k, name in enumerate(names):
        top, bottom, y = axes[2 * k], axes[2 * k + 1], series.y[:, k]
        draw_readings(top, t, y)
        # The first bands are vast, and would squash the rest.
        top.set_ylim(top.get_ylim())
        draw_band(top, t, mean[:, k], means[:, k, 0], means[:, k, 1], label="mean")
        top.set_ylabel(plain(name))
        highest = np.quantile(np.nan_to_num(sds[:, k, 1], posinf=0.0), 0.9)
        if series.error_var is not None:
            errors = np.where(y == y, np.sqrt(series.error_var[:, k]) * np.atleast_1d(found.error_scale)[k], np.nan)
            draw_readings(bottom, t, errors, "error bars")
            highest = max(highest, np.nanquantile(errors, 0.9))
        draw_band(bottom, t, sd[:, k], sds[:, k, 0], sds[:, k, 1], label="true scatter")
        bottom.set(ylim=(0, 1.5 * highest or 1.0), ylabel="standard deviation")
    for panel in axes[:2]:
        panel.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False)
    axes[-1].set_xlabel("row" if stamps is None else "time")
    return figure
