"""Choosing among sums of components by how well they predict."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, cast

import numpy as np

from unnoise.inference import engine
from unnoise.inference.doubt import Rival
from unnoise.inference.learnt import Fit
from unnoise.inference.robust.events import Events
from unnoise.inference.robust.rounding import resolution
from unnoise.inference.robust.verbs import fit_given, fit_with_events
from unnoise.inference.selection.contest import CLEARLY, ROUGH, Contest, Trial
from unnoise.inference.selection.sampling import (
    FINAL_SAMPLE,
    SAMPLE,
    affordable_rows,
    sample,
    states_of,
    without_echoes,
)
from unnoise.inference.selection.seasons import propose_seasons, ringing_period, season_of
from unnoise.models import structural
from unnoise.models.components import Autoregression, Cycle
from unnoise.models.parameters import Free
from unnoise.models.structural import Structural
from unnoise.series import Series, prepare_one

FLEETING = 0.5  # the least share of itself that a short-memory part of a signal keeps over a step
MAX_RIVALS = 3  # models that count in the bands
RIVAL_WITHIN = 3.0  # of the best, in log-likelihood
_TELLING = 500  # readings from which white innovations of a plain level rule out the more elaborate models
SMALL = 16  # states up to which a model is cross-validated


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Fit):
    """The fit of the chosen model. `scores` gives each model tried its loss against it, in units of log-likelihood."""

    scores: dict[str, float] = field(kw_only=True)

    def summary(self) -> str:
        rivals = [f"{title} ({loss:.0f} behind)" for title, loss in self.scores.items()][1:3]
        chosen = f"It predicted best of {len(self.scores)} models; next came {' and '.join(rivals)}."
        return "\n".join([super().summary(), *([chosen] if rivals else [])])


def _hides_noise(model: Structural, step: float) -> bool:
    """Whether its last part forgets most of itself within a step, and so would pass noise off as signal."""
    part = model.components[-1]
    values = [cast(float, value) for _, value in part.settings]
    if isinstance(part, Autoregression):
        return bool(np.abs(np.roots([-1.0, *values[:-1]])).max() < FLEETING)
    return isinstance(part, Cycle) and math.exp(-step / values[1]) < FLEETING


def _compete(whole: Series, seasons: list[Structural], robust: bool, purpose: str) -> list[Trial]:
    dims, count = whole.y.shape[1], min(SAMPLE, int(np.count_nonzero((whole.y == whole.y).any(axis=1))))
    level, velocity, trend = (
        structural.local_level(dims=dims),
        structural.constant_velocity(dims),
        structural.local_trend(dims=dims),
    )
    if purpose == "smooth":  # a smoother follows a slow and intricate pattern as well without its many states
        seasons = [s for s in seasons if season_of(s).period <= 60 * whole.timeline.step or states_of(s, whole) <= 4]
    while seasons and 2 * states_of(sum(seasons, trend), whole) > count:
        seasons = seasons[:-1]
    fullest = sum(seasons, trend).settled(whole)
    states, series = states_of(fullest, whole) + 1, sample(whole, affordable_rows(fullest, whole))
    events = Events.without_jumps(np.zeros(series.y.shape, bool))
    if robust:
        events = fit_with_events(fullest, series, False, **ROUGH)[1]
    periods = [season_of(season).period for season in seasons]
    contest = Contest(whole, series, events, states, max(periods, default=0.0))
    best = min(map(contest.enter, (level, velocity, trend)), key=lambda trial: trial.loss)
    kept: list[Structural] = []
    for season in seasons:
        trial = contest.enter(sum(kept, trend) + season)
        if trial.loss < best.loss:
            best, kept = trial, [*kept, season]
    motions = [level, velocity]
    if states_of(best.model, whole) > SMALL:  # each fit is slow, so a motion that the trend had no use for is not tried
        motions = [m for m, name in ((level, "drift_sd"), (velocity, "slope_sd")) if best.fit.params[name]] or [level]
    for motion in motions if kept else ():
        contest.enter(sum(kept, motion), best.fit)
    if count < 40:
        return contest.ranked()
    plain = count >= _TELLING and best.model.title == level.title and best.fit.diagnostics.white_p > 0.1
    motions = [level] if plain else motions
    for season in (season for season in seasons if season not in kept and purpose == "forecast" and not plain):
        # A slow season barely helps to predict the next reading, until the noise's memory is allowed for.
        trial = contest.enter(sum(kept, level) + season + structural.autoregressive(1))
        if trial.loss < contest.enter(sum(kept, level) + structural.autoregressive(1)).loss and trial.loss < best.loss:
            best, kept = trial, [*kept, season]
    costly = states_of(best.model, whole) > SMALL // 2
    for motion in () if costly and best.fit.diagnostics.white_p > 0.2 else motions:
        contest.enter(sum(kept, motion) + structural.autoregressive(1), best.fit)
    drift = None if "drift_sd" in best.model.free and "slope_sd" in best.model.free else 0.0
    damped = contest.enter(sum(kept, structural.damped_trend(drift, dims=dims)))
    if damped.fit.model.slope_memory < series.timeline.step / 2:
        contest.trials.pop()  # it is a plain level in disguise
    if len(kept) == 1 and season_of(kept[0]).harmonics == 1 and not season_of(kept[0]).alternates:
        contest.enter(level + structural.cycle(Free(season_of(kept[0]).period), Free(10 * season_of(kept[0]).period)))
    if not kept:
        period = ringing_period(replace(series, y=np.where(events.wild, np.nan, series.y)))
        for motion in motions if period else ():
            contest.enter(motion + structural.cycle(Free(period)))
    if whole.timeline.uneven is None and not plain and (not kept or (purpose == "forecast" and not costly)):
        contest.enter(sum(kept, level) + structural.autoregressive(2))
    if purpose == "smooth":
        contest.trials = [trial for trial in contest.trials if not _hides_noise(trial.fit.model, series.timeline.step)]
    if purpose == "smooth" and not kept:  # it forecasts wildly
        contest.enter(structural.constant_acceleration(dims))
    if purpose == "smooth" and resolution(series.y).all() and series.timeline.gap:
        contest.enter(Structural((replace(level.components[0], title="level, read without noise"),), (0.0,), dims))
    if purpose == "smooth" and max(states_of(trial.model, whole) for trial in contest.trials) <= SMALL:
        contest.cross_validate()
    return contest.ranked()


def _pooled_rivals(fits: list[tuple[float, Fit]]) -> list[Rival]:
    """The rivals of the best few fits, weighted by how little each lost against the first."""
    best = sorted(fits, key=lambda pair: pair[0])[:MAX_RIVALS]
    weighted = [(math.exp(-loss), fit) for loss, fit in best if loss < RIVAL_WITHIN]
    if len(weighted) == 1:
        return weighted[0][1].rivals
    total = sum(weight for weight, _ in weighted)
    return [
        Rival(weight / total * share, model)
        for weight, fit in weighted
        for share, model in fit.rivals or [Rival(1.0, fit.model)]
    ]


def select_model(
    y: Any,
    times: Any = None,
    error_sd: Any = None,
    robust: bool = False,
    purpose: Literal["smooth", "forecast"] = "forecast",
) -> Selection:
    """Choose and fit a sum of components: a level, velocity or trend, seasons, and autoregression or a cycle.

    Models are ranked by the log density of their one-step predictions, on the rows after which none is diffuse, less
    half the log of the number of readings for each free value. For the `purpose` "smooth", their error at left-out
    readings counts too. Several columns share one model and its noise levels, so they should share a unit.
    With `robust`, wild readings and jumps are allowed for: then use the model with `method=Robust()`.
    """
    if purpose not in ("smooth", "forecast"):
        raise ValueError(f"purpose is {purpose!r}; give 'smooth' or 'forecast'")
    whole = require_readings(without_echoes(prepare_one(y, times, error_sd)))
    return select_among(whole, propose_seasons(whole), robust, purpose)


def require_readings(series: Series) -> Series:
    counts = np.count_nonzero(series.y == series.y, axis=0)
    if counts.min() < 3:
        name = series.labels.names[counts.argmin()]
        raise ValueError(f"{name} has {counts.min()} reading(s); at least 3 are needed to learn how noisy they are")
    return series


def select_among(whole: Series, seasons: list[Structural], robust: bool, purpose: str) -> Selection:
    """`select_model` for checked readings, with these seasons to try."""
    counts, others = np.count_nonzero(whole.y == whole.y, axis=0), []
    with engine.any_size():
        model, start, scores = structural.local_level(dims=len(counts)), None, {"level": 0.0}
        if counts.min() >= 10:
            ranked = _compete(whole, seasons, robust, purpose)
            model, start = ranked[0].model, ranked[0].fit
            likeliest = min(ranked, key=lambda trial: trial.ahead)
            if states_of(model, whole) == 1 and likeliest.ahead < ranked[0].ahead - CLEARLY:
                model = replace(model, least_noise_sd=float(likeliest.fit.model.noise_sd))
            others = [(trial.behind(ranked[0]), trial.fit) for trial in ranked[1:] if len(whole.y) <= SAMPLE]
            if states_of(model, whole) > SMALL:  # their own rivals would cost as much as the contest did
                others = [(loss, replace(other, find_rivals=list)) for loss, other in others]
            scores = {trial.model.title: trial.loss - ranked[0].loss for trial in ranked}
        series = sample(whole, FINAL_SAMPLE if states_of(model, whole) <= 4 else affordable_rows(model, whole))
        if robust and counts.min() >= 10:
            fit = fit_with_events(model, series, purpose == "smooth", start=start, gain=1e-5)[0]
        else:
            fit = fit_given(model, series, Events.without_jumps(np.zeros(series.y.shape, bool)), start=start)
        residuals = fit.residuals  # now, while the same kernels serve
    parts = {part.name: getattr(fit, part.name) for part in fields(fit)}
    parts |= {"find_residuals": residuals.copy, "find_rivals": lambda: _pooled_rivals([(0.0, fit), *others])}
    return Selection(**parts, scores=scores)
