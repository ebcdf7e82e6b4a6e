"""Plots of an estimate or a forecast, and of the innovations of a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unnoise.inference.diagnostics import autocorrelation
from unnoise.report.canvas import (
    ALERT,
    DPI,
    ESTIMATE,
    READING,
    WIDTH,
    Sheet,
    draw_band,
    draw_readings,
    panels,
    plain,
    styled,
)
from unnoise.results import Z95, Estimate, Forecast

MAX_PANELS = 12


def draw_outliers(axes: Any, t: np.ndarray, y: np.ndarray) -> None:
    """Mark wild readings. Those far beyond the rest go on the edge, so that they do not flatten the picture."""
    low, high = axes.get_ylim()
    near = (y > low - 0.3 * (high - low)) & (y < high + 0.3 * (high - low))
    if near.any():
        axes.plot(t[near], y[near], "x", color=ALERT, markersize=5, label="outliers", zorder=4)
    low, high = axes.set_ylim(axes.get_ylim())
    label: str | None = "outliers beyond the axis"
    for marker, edge, far in (("^", high, y > high), ("v", low, y < low)):
        if far.any():
            axes.plot(t[far], np.full(far.sum(), edge), marker, color=ALERT, markersize=5, clip_on=False, label=label)
            label = None


def plot_estimate(estimate: Estimate, names: Sequence[str] | None = None, time_name: str | None = None) -> Sheet:
    """One panel for each sensor: readings, signal, 95% band and outliers. A forecast shows the recent past too."""
    names, rows = names or estimate.series.labels.names, len(estimate.signal)
    order = slice(None) if estimate.series.order is None else estimate.series.order
    t, wild = estimate.times[order], getattr(estimate, "outlier", np.zeros(estimate.signal.shape, bool))
    signal, lower, upper, wild = (
        a.reshape(rows, -1)[order] for a in (estimate.signal, estimate.lower, estimate.upper, wild)
    )
    figure, all_axes = panels(min(len(names), MAX_PANELS))
    for k, axes in enumerate(all_axes):
        if isinstance(estimate, Forecast):
            past = estimate.past
            times = np.arange(len(past.y)) if past.timeline.stamps is None else past.timeline.stamps
            recent = slice(min(max(len(times) - max(5 * rows, 150), 0), int(np.searchsorted(times, t[0]))), None)
            draw_readings(axes, times[recent], past.y[recent, k])
            draw_band(axes, t, signal[:, k], lower[:, k], upper[:, k], "forecast")
            if rows < 4:
                axes.errorbar(t, signal[:, k], upper[:, k] - signal[:, k], fmt="o", color=ESTIMATE, markersize=4)
        else:
            y = estimate.series.y[:, k]
            draw_readings(axes, t, np.where(wild[:, k], np.nan, y))
            draw_band(axes, t, signal[:, k], lower[:, k], upper[:, k])
            draw_outliers(axes, t[wild[:, k]], y[wild[:, k]])
        axes.set_ylabel(plain(names[k]))
    all_axes[-1].set_xlabel(plain(time_name or ("row" if estimate.series.timeline.stamps is None else "time")))
    all_axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderaxespad=0.2)
    return figure


def plot_residuals(residuals: np.ndarray, title: str | None = None) -> Sheet:
    """Standardised innovations, (rows, sensors): in order, beside the normal curve, and their autocorrelation."""
    figure = Sheet(figsize=(WIDTH, 3.0), dpi=DPI, layout="constrained")
    course, spread, memory = map(styled, figure.subplots(1, 3, width_ratios=(2, 1, 1)))
    residuals = np.where(np.isfinite(residuals), residuals, np.nan).reshape(len(residuals), -1)
    for column in residuals.T[:MAX_PANELS]:
        draw_readings(course, np.arange(len(column)), column)
    course.axhspan(-Z95, Z95, color=ESTIMATE, alpha=0.12, linewidth=0)
    course.set(title="Prediction errors (95% belong in the band)", xlabel="row", ylabel="standard deviations")
    seen, z = residuals[residuals == residuals], np.linspace(-5, 5, 201)
    if len(seen):
        spread.hist(
            np.clip(seen, -5, 5), np.linspace(-5, 5, 41 if len(seen) > 300 else 21), density=True, color=READING
        )
    spread.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi), color=ESTIMATE)
    spread.set(title="Their spread", xlabel="standard deviations", yticks=[])
    if len(seen) > 2:
        lags = int(np.clip(len(residuals) // 5, 1, 24))
        memory.bar(np.arange(1, lags + 1), autocorrelation(residuals, lags)[0], color=READING)
        memory.axhspan(-Z95 / len(seen) ** 0.5, Z95 / len(seen) ** 0.5, color=ESTIMATE, alpha=0.12, linewidth=0)
    memory.set(title="Their autocorrelation", xlabel="lag")
    if title:
        figure.suptitle(plain(title), x=0.01, ha="left", fontweight="bold")
    return figure
