"""`denoise`: from the user's readings to the contest of models, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unnoise._kernels.blending import TOTALS, blend, screen
from unnoise.denoising.contest import SHAPES, WINDOW, Contest, stretches
from unnoise.denoising.result import Denoised
from unnoise.denoising.smoothing import Smoothed, smooth_stretch
from unnoise.inference.verbs import Seed
from unnoise.series import Series, prepare_one

_JITTER = 0.3  # how far a gap may lie from a whole number of steps
_MOST_BLANK = 1_000_000  # rows to add for the gaps in `times`, beyond ten for each reading


def denoise(
    y: Any, *, times: Any = None, rate: float | None = None, rng: Seed = 0, progress: Callable[[int], Any] | None = None
) -> Any:
    """Recover a signal from readings in white noise, learning its dynamics and the noise level from them.

    y is (rows,), or (rows, columns) for several signals, each treated alone. NaN marks a missing reading. Rows are
    evenly spaced; `times` may leave some out. `progress` is called with each number of rows done.
    For sound, give the sampling `rate` in hertz: the result is then that of `denoise_audio`.
    """
    if rate is not None:
        if times is not None:
            raise ValueError("give either times= or rate=, not both")
        from unnoise.audio import denoise_audio

        return denoise_audio(y, rate)
    series = prepare_one(y, times)
    slots, found = _slots(series), np.empty((3, *series.y.shape))
    for name, column in zip(series.labels.names, series.y.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"{name} has no readings: every row is missing")
    models, outlier = [], np.empty(series.y.shape, bool)

    def advance(start: int, stop: int) -> None:
        if progress:
            progress(int(np.diff(np.searchsorted(slots, [start, stop]))[0]))

    for k, column in enumerate(series.y.T):
        doubted, wild, even = (
            np.zeros(len(column), bool),
            np.zeros(len(column), bool),
            np.full((2, slots[-1] + 1), np.nan),
        )
        screen(column.copy(), doubted, wild)
        even[:, slots] = np.where([doubted, wild], np.nan, column)
        with np.errstate(all="ignore"):
            smoothed, prediction = _denoise(even[0], even[1], np.random.default_rng(rng), advance)
        found[:, :, k], outlier[:, k] = (
            (smoothed.mean[slots], np.sqrt(smoothed.variance[slots]), prediction[slots]),
            wild,
        )
        models.append(smoothed.model)
    mean, sd, prediction, outlier = (series.labels.shaped(series.restored(part)) for part in (*found, outlier))
    return Denoised(mean, sd, prediction, outlier, models[0] if series.labels.flat else tuple(models), series=series)


def _slots(series: Series) -> np.ndarray:
    """The place of each row on an even grid."""
    timeline = series.timeline
    if timeline.uneven is None and timeline.gap:
        return np.arange(timeline.size)
    ratios = np.diff(timeline.offsets) / timeline.step
    steps = np.maximum(np.rint(ratios), 1)
    off = np.abs(ratios - steps) > _JITTER
    if off.mean() > 0.05:
        raise ValueError(
            f"times are not evenly spaced: the gap before row {series.given_row(int(off.argmax()) + 1)} is "
            f"{ratios[off.argmax()]:.3g} times the usual one. denoise learns from one step to the next; "
            "for readings at any times use smooth"
        )
    if steps.sum() > 10 * len(steps) + _MOST_BLANK:
        raise ValueError(
            f"the gap before row {series.given_row(int(steps.argmax()) + 1)} spans {steps.max():.3g} usual steps, "
            "too many to bridge; denoise the parts on either side of it apart"
        )
    return np.append(0, np.cumsum(steps)).astype(np.int64)


def _denoise(
    y: np.ndarray, tame: np.ndarray, rng: np.random.Generator, advance: Callable[[int, int], None]
) -> tuple[Smoothed, np.ndarray]:
    """Each window of a long series is smoothed by the candidates fitted to it, so memory stays bounded.

    y lacks every reading that was doubted when it came, and `tame` only those that the next one showed to be wild.
    """
    contest, parts, prediction = Contest(rng), list[Smoothed](), np.empty(len(y))
    errors, totals = np.zeros((len(SHAPES) + 2, 2)), np.zeros(TOTALS)
    for start, stop in stretches(len(y)):
        found, rivals = contest.predict(y, start, stop), np.empty((stop - start, len(SHAPES) + 2))
        rivals[:, :-2] = found[0].T
        blend(y[start:stop], rivals, errors, totals, prediction[start:stop])
        contest.judge(y[start:stop], found)
        window = tame[max(stop - WINDOW, 0) : stop].copy()
        for latest in np.flatnonzero(window == window)[-1:]:  # whether it is tame is not known yet
            window[latest] = y[stop - len(window) + latest]
        contest.refit(window, last=stop == len(y))
        if stop % WINDOW == 0 or stop == len(y):
            parts.append(smooth_stretch(list(contest.candidates.values()), tame, len(parts) * WINDOW, stop, rng))
        advance(start, stop)
    means, variances, models = zip(*parts, strict=True)
    return Smoothed(np.concatenate(means), np.concatenate(variances), models[-1]), prediction
