"""Plots of a denoised series."""

from typing import Any

import numpy as np

from unnoise.report.canvas import draw_band, draw_readings, panels, plain, styled

_CLOSE_UP = 200  # rows


def plot_denoised(found: Any) -> Any:
    """One panel for each column. A single long series also gets a close-up of its end."""
    series, names = found.series, found.series.labels.names
    t = np.arange(len(series.y)) if series.timeline.stamps is None else series.timeline.stamps
    bands = [series.sorted(values).reshape(series.y.shape) for values in (found.mean, found.lower, found.upper)]
    close = len(names) == 1 and len(t) > 3 * _CLOSE_UP
    figure, axes = panels(len(names) + close)
    views = [(k, slice(None)) for k in range(len(names))]
    if close:
        axes.pop().remove()
        axes.append(styled(figure.add_subplot(axes[0].get_gridspec()[1])))
        axes[0].tick_params(labelbottom=True)
        axes[1].set_title(f"the last {_CLOSE_UP} rows", loc="left", fontsize="medium")
        views.append((0, slice(-_CLOSE_UP, None)))
    for panel, (k, rows) in zip(axes, views, strict=True):
        draw_readings(panel, t[rows], series.y[rows, k])
        mean, lower, upper = (values[rows, k] for values in bands)
        draw_band(panel, t[rows], mean, lower, upper, "clean signal")
        panel.set_ylabel(plain(names[k]))
    axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    return figure
