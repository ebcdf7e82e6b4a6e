"""Plots of changes, and of the modes of a switching model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unnoise.report.canvas import ALERT, ESTIMATE, Sheet, draw_band, draw_readings, extreme_rows, panels, plain
from unnoise.report.estimate import draw_outliers
from unnoise.series import Series

if TYPE_CHECKING:
    from unnoise.changes.result import Changes
    from unnoise.inference.switching.results import ModeEstimate

MAX_COLUMNS = 8
MAX_MARKED = 200  # changes that get a line and an interval


def _layout(series: Series, names: Sequence[str] | None, time_name: str | None) -> tuple[Sheet, list[Any], Any]:
    """A panel for each column, and a lower one for probabilities."""
    names = (names or series.labels.names)[:MAX_COLUMNS]
    figure, (*upper, lower) = panels(len(names) + 1, 2.2 if len(names) < 4 else None)
    lower.get_gridspec().set_height_ratios([2.2] * len(names) + [1])
    for axes, name in zip(upper, names, strict=True):
        axes.set_ylabel(plain(name))
    lower.set_ylim(0, 1.05)
    lower.set_xlabel(plain(time_name or ("row" if series.timeline.stamps is None else "time")))
    return figure, upper, lower


def _legend(axes: Any) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, frameon=False, borderaxespad=0.2)


def plot_changes(found: "Changes", names: Sequence[str] | None = None, time_name: str | None = None) -> Sheet:
    """The readings with the fitted segments and each change's 95% interval; below, the probability of a change."""
    series = found.series
    figure, upper, lower = _layout(series, names, time_name)
    t, probability = series.sorted(found.times), series.sorted(found.probability)
    mean, season, wild = (series.sorted(a).reshape(series.y.shape) for a in (found.mean, found.season, found.outlier))
    starts = np.flatnonzero(np.diff(series.sorted(found.columns()["segment"]))) + 1
    when, marked = found.times[found.locations], len(starts) <= MAX_MARKED
    for k, axes in enumerate(upper):
        y, lines = series.y[:, k], mean[:, k] - season[:, k]
        draw_readings(axes, t, np.where(wild[:, k], np.nan, y))
        if season[:, k].any():
            rows = extreme_rows(mean[:, k])
            axes.plot(t[rows], mean[rows, k], color=ESTIMATE, alpha=0.35, linewidth=0.8, label="with the season")
        rows = np.union1d(extreme_rows(lines), np.append(starts, starts - 1))
        cuts = np.searchsorted(rows, starts)
        broken = np.insert(t[rows], cuts, t[starts]), np.insert(lines[rows], cuts, np.nan)
        axes.plot(*broken, color=ESTIMATE, linewidth=1.8, label="segments", zorder=3)
        draw_outliers(axes, t[wild[:, k]], y[wild[:, k]])
        for i, (first, last) in enumerate(found.times[found.interval] if marked else ()):
            axes.axvspan(first, last, color=ALERT, alpha=0.12, linewidth=0)
            axes.axvline(when[i], color=ALERT, linewidth=0.9, label=None if i else "changes")
    rows = extreme_rows(probability)
    lower.vlines(t[rows], 0, probability[rows], color=ESTIMATE, linewidth=1.5, label="at this row")
    lower.plot(when, found.confidence, "o", color=ALERT, markersize=4 if marked else 1, label="around here")
    lower.set_ylabel("P(change)")
    _legend(upper[0])
    _legend(lower)
    return figure


def plot_modes(estimate: "ModeEstimate") -> Sheet:
    """The readings and the signal; below, the probability of each mode but the first."""
    series = estimate.series
    figure, upper, lower = _layout(series, None, None)
    t = series.sorted(estimate.times)
    band = [series.sorted(a).reshape(series.y.shape) for a in (estimate.signal, estimate.lower, estimate.upper)]
    for k, axes in enumerate(upper):
        draw_readings(axes, t, series.y[:, k])
        draw_band(axes, t, band[0][:, k], band[1][:, k], band[2][:, k])
    modes = len(estimate.mode_names)
    for i, (name, chance) in enumerate(estimate.mode_columns().items()):
        if i % modes or modes == 1:
            rows = extreme_rows(chance := series.sorted(chance))
            lower.plot(t[rows], chance[rows], linewidth=1.2, label=plain(name.removesuffix("_probability")))
    lower.set_ylabel("probability")
    _legend(upper[0])
    _legend(lower)
    return figure
