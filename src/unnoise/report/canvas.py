"""The look that all plots share. Figures are made without pyplot, so no window opens and no global state changes."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from unnoise.io.atomic import replacing

READING, ESTIMATE, ALERT = "#8a9099", "#1f66b3", "#d1402f"
WIDTH, DPI = 10.0, 110
MAX_DRAWN = 4000  # stretches of a long series; each is drawn by its extremes


class Sheet(Figure):
    """A figure that a notebook shows whether or not pyplot was imported."""

    def _repr_png_(self) -> bytes:
        return as_png(self)

    @classmethod
    def of(cls, figures: dict[str, Figure]) -> "Sheet":
        """Pictures of several figures, one below the other under their titles."""
        pictures = []
        for title, figure in figures.items():
            earlier = figure.get_suptitle()
            figure.suptitle(plain(title) + f", {earlier}" * bool(earlier), x=0.01, ha="left", fontweight="bold")
            figure.set_dpi(DPI)
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
            pictures.append(np.asarray(canvas.buffer_rgba()))
        width, top = max(picture.shape[1] for picture in pictures), sum(map(len, pictures))
        sheet = cls(figsize=(width / DPI, top / DPI), dpi=DPI)
        for picture in pictures:
            top -= len(picture)
            sheet.figimage(picture, 0, top)
        return sheet


def plain(text: str) -> str:
    """Users' text as a label, which Matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def styled(axes: Any) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8eaed", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def panels(rows: int = 1, height: float | None = None) -> tuple[Sheet, list[Any]]:
    """A figure of panels, each `height` inches high, that share their horizontal axis."""
    height = height or (4.2 if rows == 1 else max(1.1, min(2.6, 12 / rows)))
    figure = Sheet(figsize=(WIDTH, rows * height), dpi=DPI, layout="constrained")
    return figure, [styled(axes) for axes in figure.subplots(rows, sharex=True, squeeze=False)[:, 0]]


def label_dates(axes: Any, t: np.ndarray) -> None:
    if t.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def extreme_rows(values: np.ndarray) -> np.ndarray:
    """The rows to draw: all of a short series, and of a long one the lowest and highest of each stretch."""
    size = len(values) // MAX_DRAWN
    if size < 3:
        return np.arange(len(values))
    whole = len(values) // size * size
    parts, starts = values[:whole].reshape(-1, size), np.arange(0, whole, size)
    low, high = np.where(parts == parts, parts, np.inf).argmin(1), np.where(parts == parts, parts, -np.inf).argmax(1)
    return np.unique(np.concatenate([starts + low, starts + high, np.arange(whole, len(values))]))


def draw_readings(axes: Any, t: np.ndarray, y: np.ndarray, label: str | None = "readings") -> None:
    t, y = np.asarray(t), np.asarray(y)
    rows = np.union1d(extreme_rows(y), np.arange(0, len(y), len(y) // (5 * MAX_DRAWN) + 1))
    axes.plot(
        t[rows],
        y[rows],
        ".",
        color=READING,
        markersize=5 if len(y) < 300 else 2.5,
        label=label,
        rasterized=len(rows) > MAX_DRAWN,
    )
    label_dates(axes, t)


def draw_band(
    axes: Any,
    t: np.ndarray,
    mean: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    label: str | None = "estimate",
    color: str = ESTIMATE,
) -> None:
    """A line within its 95% band. Where the band is unbounded, neither is drawn."""
    t, known = np.asarray(t), np.isfinite(upper - lower)
    mean, lower, upper = (np.where(known, values, np.nan) for values in (mean, lower, upper))
    rows = np.union1d(extreme_rows(lower), extreme_rows(upper))
    axes.fill_between(
        t[rows], lower[rows], upper[rows], color=color, alpha=0.22, linewidth=0, label=label and "95% band"
    )
    axes.plot(t[rows], mean[rows], color=color, linewidth=1.4, label=label, zorder=3)
    label_dates(axes, t)


def _save(figure: Figure, target: Any, format: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(target, format=format)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    _save(figure, buffer, "png")
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        _save(figure, temporary, path.suffix[1:].lower())
