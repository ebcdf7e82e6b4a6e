"""The plot of a separation: channels, sources and the weights that link them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from unnoise.report.canvas import ALERT, DPI, ESTIMATE, READING, WIDTH, Sheet, extreme_rows, label_dates, plain

if TYPE_CHECKING:
    from unnoise.separation import Separation

MAX_LABELLED = 64


def _named_ticks(axis: Any, names: list[str]) -> None:
    every = -(-len(names) // MAX_LABELLED)
    size = 9 if len(names) < 20 else 7
    axis.set_ticks(range(0, len(names), every), [plain(name[:24]) for name in names[::every]], fontsize=size)


def _draw_stack(axes: Any, t: np.ndarray, table: np.ndarray, names: list[str], colours: list[str]) -> None:
    """One trace under the other, each scaled to fill its lane."""
    for lane, (values, colour) in enumerate(zip(table.T, colours, strict=True)):
        rows = extreme_rows(values)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        trace = (values[rows] - (low + high) / 2) / (high - low if high > low else 1.0)
        axes.plot(t[rows], lane - 0.95 * trace, color=colour, linewidth=0.6)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    _named_ticks(axes.yaxis, names)
    label_dates(axes, t)


def plot_separation(found: "Separation", times: Any = None, time_name: str = "") -> Sheet:
    rows, m = found.readings.shape
    t = np.arange(rows) if times is None else np.asarray(times)
    if t.shape != (rows,):
        raise ValueError(f"times has shape {t.shape}; give one time for each of the {rows} samples")
    figure = Sheet(figsize=(1.2 * WIDTH, min(max(3.2, 1 + 0.38 * m), 12)), dpi=DPI, layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=[3, 3, 1.2 + min(found.n_sources, 32) / 16])

    channels, sources = list(found.labels.names), list(found.names)
    _draw_stack(left, t, found.readings, channels, [ALERT if name in found.set_aside else READING for name in channels])
    colours = [ALERT if k in found.too_gaussian else ESTIMATE for k in range(len(sources))]
    _draw_stack(middle, t, found.sources, sources, colours)
    left.set_title("Channels" + " (red: set aside)" * bool(found.set_aside), loc="left")
    middle.set_title("Sources" + " (red: too Gaussian)" * bool(found.too_gaussian), loc="left")
    for axes in left, middle:
        axes.set_xlabel(plain(time_name or ("sample" if times is None else "time")))

    image = right.imshow(np.sign(found.mixing) * np.sqrt(found.shares), cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    _named_ticks(right.yaxis, channels)
    right.set_xticks(range(0, len(sources), -(-len(sources) // 8)))
    right.set_xlabel("source")
    right.set_title("Mixing weights", loc="left")
    figure.colorbar(image, ax=right, label="in the channel's sd", aspect=40)
    return figure
