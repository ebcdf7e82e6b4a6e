"""Plots of fitted paths, linear fits, predictions and plans."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unnoise.report.canvas import ALERT, ESTIMATE, READING, draw_band, draw_readings, panels, plain
from unnoise.trajectory import Event, LinearFit, Plan, Prediction, Trajectory

MAX_COLUMNS = 4
POINTS = 400


def _legend(axes: Any) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=6, frameon=False)


def _column(prediction: Prediction, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = len(prediction.labels.names)
    mean, lower, upper = (
        np.reshape(a, (-1, width))[:, k] for a in (prediction.mean, prediction.lower, prediction.upper)
    )
    return mean, lower, upper


def plot_trajectory(fit: Trajectory, events: Sequence[Event] = ()) -> Any:
    """For each dimension: the readings with the path and its bands, the velocity, and the residuals."""
    x, y, _ = fit.readings
    shown = np.concatenate([x, fit.clock.offsets(np.array([event.time for event in events]))])
    t = fit.clock.stamps(np.linspace(shown.min(), shown.max(), POINTS) if shown.size else np.linspace(0, 1, POINTS))
    path, whole, velocity = fit.predict(t), fit.predict(t, band="curve"), fit.velocity(t)
    names, times = fit.labels.names[:MAX_COLUMNS], fit.clock.stamps(x)
    residuals = fit.residuals.reshape(y.shape)
    figure, axes = panels(3 * len(names))
    for k, name in enumerate(names):
        top, middle, bottom = axes[3 * k : 3 * k + 3]
        draw_readings(top, times, y[:, k])
        draw_band(top, t, *_column(path, k), label="path")
        for edge, label in zip(_column(whole, k)[1:], ("band of the whole path", None), strict=True):
            top.plot(t, edge, "--", color=ESTIMATE, linewidth=0.7, label=label)
        for event in (event for event in events if event.column == k):
            top.plot([event.time] * 2, np.nan_to_num(event.height_interval, posinf=event.height), color=ALERT)
            top.plot(event.time_interval, [event.height] * 2, color=ALERT, scalex=False)
            top.plot([event.time], [event.height], "o", color=ALERT, markersize=4, zorder=4)
            top.annotate(event.kind, (event.time, event.height), (-5, -14), textcoords="offset points", ha="right")
        draw_band(middle, t, *_column(velocity, k), label=None)
        draw_readings(bottom, times, residuals[:, k], None)
        bottom.axhline(0, color=ESTIMATE, linewidth=0.8)
        for panel, label in zip((top, middle, bottom), (plain(name), "velocity", "residual"), strict=True):
            panel.set_ylabel(label)
    _legend(axes[0])
    axes[-1].set_xlabel("time")
    return figure


def plot_linear_fit(fit: LinearFit) -> Any:
    x, y, _ = fit.readings
    names = fit.labels.names[:MAX_COLUMNS]
    figure, axes = panels(len(names))
    for k, (name, panel) in enumerate(zip(names, axes, strict=True)):
        fitted = fit.basis.matrix(x) @ fit.posteriors[k].pairs[0]
        order = np.argsort(fitted)
        draw_readings(panel, fitted[order], y[order, k])
        panel.plot(fitted[order], fitted[order], color=ESTIMATE, label="fit")
        panel.set_ylabel(plain(name))
    _legend(axes[0])
    axes[-1].set_xlabel("fitted value")
    return figure


def plot_prediction(prediction: Prediction) -> Any:
    names = prediction.labels.names[:MAX_COLUMNS]
    t = np.arange(len(_column(prediction, 0)[0])) if prediction.times is None else prediction.times
    order = np.argsort(t)
    figure, axes = panels(len(names))
    for k, (name, panel) in enumerate(zip(names, axes, strict=True)):
        mean, lower, upper = _column(prediction, k)
        draw_band(panel, t[order], mean[order], lower[order], upper[order], label=None)
        panel.set_ylabel(plain(name))
    axes[0].set_title(f"{prediction.level:.0%} {prediction.band} band", loc="right", fontsize="medium")
    axes[-1].set_xlabel("row" if prediction.times is None else "time")
    return figure


def plot_plan(plan: Plan) -> Any:
    clock, schedule = plan.fit.clock, plan.columns()
    ends = np.concatenate([clock.offsets(plan.times), clock.offsets(plan.horizon)])
    t = clock.stamps(np.linspace(ends.min(), ends.max(), POINTS))
    figure, (top, bottom) = panels(2)
    top.plot(t, plan.path_sd(t), color=ESTIMATE)
    top.set(ylim=(0, None), ylabel="standard deviation of the path")
    bottom.vlines(schedule["time"], 0, schedule["readings"], color=READING, linewidth=3)
    bottom.set(ylim=(0, None), ylabel="readings", xlabel="time")
    bottom.yaxis.get_major_locator().set_params(integer=True)
    return figure
