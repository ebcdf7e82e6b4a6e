"""`denoise`: from the user's readings to the contest of models, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unnoise._kernels.blending import LEVEL, TOTALS, blend, screen
from unnoise.denoising.breaks import REACH, Levels, find_jumps, find_outliers, first_levels
from unnoise.denoising.contest import SHAPES, WINDOW, Contest, stretches
from unnoise.denoising.result import Denoised
from unnoise.denoising.smoothing import blank, smooth_window
from unnoise.inference.verbs import Seed
from unnoise.series import Series, prepare_one

_JITTER = 0.3  # how far a gap may lie from a whole number of steps
_REVIEWS = 3
_HARMLESS = 0.05  # the share of the innovations' variance that outliers may hold without a new fit
MAX_BLANKS = 1_000_000  # rows to add for the gaps in `times`, beyond ten for each reading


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
    slots = _slots(series)
    for name, column in zip(series.labels.names, series.y.T, strict=True):
        if np.isnan(column).all():
            raise ValueError(f"{name} has no readings: every row is missing")

    columns, models = [], []
    for column in series.y.T:
        even = np.full(slots[-1] + 1, np.nan)
        even[slots] = column
        run = _Run(even, np.random.default_rng(rng))
        for start, stop in stretches(len(even)):
            with np.errstate(all="ignore"):
                run.advance(start, stop)
            if progress:
                progress(int(np.diff(np.searchsorted(slots, [start, stop]))[0]))
        columns.append([values[slots] for values in (run.mean, run.variance, run.prediction, run.outlier, run.jump)])
        models.append(run.model)
    mean, variance, prediction, outlier, jump = (
        series.labels.shaped(series.restored(np.column_stack(parts))) for parts in zip(*columns, strict=True)
    )
    model = models[0] if series.labels.flat else tuple(models)
    return Denoised(mean, np.sqrt(variance), prediction, outlier, model, jump=jump, series=series)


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
    if steps.sum() > 10 * len(steps) + MAX_BLANKS:
        raise ValueError(
            f"the gap before row {series.given_row(int(steps.argmax()) + 1)} spans {steps.max():.3g} usual steps, "
            "too many to bridge; denoise the parts on either side of it apart"
        )
    return np.append(0, np.cumsum(steps)).astype(np.int64)


class _Run:
    """One column on an even grid. Each window is smoothed by the candidates fitted to it, so memory stays bounded."""

    def __init__(self, y: np.ndarray, rng: np.random.Generator) -> None:
        self.mean, self.variance, self.prediction = np.empty((3, len(y)))
        self.outlier, self.jump = np.zeros((2, len(y)), bool)
        self._y, self._rng, self._contest = y, rng, Contest(rng)
        self._errors, self._totals = np.zeros((len(SHAPES) + 2, 2)), np.zeros(TOTALS)
        self._calm, self._level = np.empty(len(y)), 0.0  # the readings less the breaks known so far; the latest level
        self._screened = y.copy()
        screen(self._screened)

    def advance(self, start: int, stop: int) -> None:
        """Predict the rows from start to stop, and then learn from them."""
        contest, y, calm, window = self._contest, self._y, self._calm, slice(max(stop - WINDOW, 0), stop)
        calm[start:stop] = self._screened[start:stop] - self._level
        found, rivals = contest.predict(calm, start, stop), np.empty((stop - start, len(SHAPES) + 2))
        rivals[:, :-2] = found[0].T + self._level
        record = self._errors.copy(), self._totals[LEVEL]
        blend(self._screened[start:stop], rivals, self._errors, self._totals, self.prediction[start:stop])

        lead = min(window.start, REACH)  # rows before the window, by which to judge its first
        readings = y[window.start - lead : stop]
        tame = np.where(find_outliers(readings), np.nan, readings)
        jump = find_jumps(tame)
        levels = first_levels(tame, jump, max(start - 1 - window.start + lead, 0), self._level).since(lead)
        tame, jump = tame[lead:], jump[lead:]
        levels = contest.level(levels, tame, linear=True)
        calm[window] = tame - levels.offset
        if jump[start - stop :].any():  # the candidates are not to blame for missing those
            found, (self._errors, self._totals[LEVEL]) = contest.predict(calm, start, stop), record
        contest.judge(calm[start:stop], found)
        contest.refit(calm[window], last=stop == len(y))
        self._level = levels.values[-1]
        if stop % WINDOW == 0 or stop == len(y):
            self._finish(window, tame, jump, levels)

    def _finish(self, window: slice, tame: np.ndarray, jump: np.ndarray, levels: Levels) -> None:
        """Let the fitted models look at the breaks again, and then smooth the window."""
        contest, y, stop = self._contest, self._y, window.stop
        for _ in range(_REVIEWS):
            sizes = contest.outliers(tame - levels.offset) * ~jump
            tame[sizes > 0], before = np.nan, levels.values
            levels = contest.level(levels, tame)
            if sizes @ sizes < _HARMLESS * len(sizes) and not levels.differ_from(before):
                break
            contest.refit(tame - levels.offset, last=stop == len(y))
        self._calm[window], self._level = tame - levels.offset, levels.values[-1]
        candidates, empty = list(contest.candidates.values()), np.isnan(tame).all()
        mean, variance, self.model, _ = (
            blank(y, len(tame)) if empty else smooth_window(candidates, tame, levels, self._rng)
        )
        wild, own = np.isnan(tame) & ~np.isnan(y[window]), slice((stop - 1) // WINDOW * WINDOW - stop, None)
        if wild[-1] and stop < len(y) and not find_outliers(y[window.start : stop + REACH])[len(wild) - 1]:
            # The rows after the window show that its last one began a jump.
            mean[-1], variance[-1], wild[-1], jump[-1] = y[stop - 1], self.model.noise_sd**2, False, True
        for whole, part in ((self.mean, mean), (self.variance, variance), (self.outlier, wild), (self.jump, jump)):
            whole[window][own] = part[own]
