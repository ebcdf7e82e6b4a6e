"""Choosing among sums of components by how well they predict."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from unnoise.inference import engine
from unnoise.inference.doubt import Rival
from unnoise.inference.learnt import Fit
from unnoise.inference.robust.events import Events, adjusted
from unnoise.inference.robust.rounding import resolution
from unnoise.inference.robust.verbs import fit_given, fit_with_events
from unnoise.inference.selection.seasons import propose_seasons, ringing_period
from unnoise.models import structural
from unnoise.models.components import Autoregression, Cycle, Seasonal
from unnoise.models.parameters import Free
from unnoise.models.structural import Structural
from unnoise.series import Series, prepare_one
from unnoise.timeline import Timeline

SAMPLE = 4096  # rows on which models are compared
FINAL_SAMPLE = 32768  # rows on which the chosen one is fitted
FOLDS = 8
FLEETING = 0.5  # the least share of itself that a short-memory part of a signal keeps over a step
CLEARLY = 10.0  # a lead in log-likelihood that is not chance
MAX_RIVALS = 3  # models that count in the bands
RIVAL_WITHIN = 3.0  # of the best, in log-likelihood
SMALL = 16  # states up to which a model is cross-validated
_WORK = 3e7  # rows times states cubed, beyond which fewer rows are used
_ROUGH: dict[str, Any] = {"gain": 1e-3, "tries": 1}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Fit):
    """The fit of the chosen model. `scores` gives each model tried its loss against it, in units of log-likelihood."""

    scores: dict[str, float] = field(kw_only=True)

    def summary(self) -> str:
        rivals = [f"{title} ({loss:.0f} behind)" for title, loss in self.scores.items()][1:3]
        chosen = f"It predicted best of {len(self.scores)} models; next came {' and '.join(rivals)}."
        return "\n".join([super().summary(), *([chosen] if rivals else [])])


class _Trial(NamedTuple):
    model: Structural  # with its values free
    fit: Fit
    loss: float
    ahead: float  # its loss by one-step predictions alone

    def behind(self, best: "_Trial") -> float:
        """Its loss against the chosen model: by the kinder score, unless the two clearly disagree."""
        ahead = self.ahead - best.ahead
        return min(self.loss - best.loss, max(ahead, 0.0) if ahead > -CLEARLY else math.inf)


def sample(series: Series, rows: int) -> Series:
    """A long series cut down to 8 stretches spread along it. They keep their times, so the gaps are true."""
    if len(series.y) <= rows:
        return series
    taken = np.flatnonzero((series.y == series.y).any(axis=1))
    if len(taken) > rows:
        taken = taken[
            (np.linspace(0, len(taken) - rows // 8, 8).astype(np.int64)[:, None] + np.arange(rows // 8)).ravel()
        ]
    stamps = series.timeline.stamps
    timeline = Timeline(len(taken), None if stamps is None else stamps[taken], series.timeline.offsets[taken])
    error_var = None if series.error_var is None else series.error_var[taken]
    return Series(series.y[taken], timeline, replace(series.labels, index=None), error_var=error_var)


def blank_errors(models: list[Structural], series: Series, events: Events) -> np.ndarray:
    """For each model, each reading less its estimate when it and every eighth is left out.

    NaN for wild readings and the ends.
    """
    rows, taken = len(series.y), np.flatnonzero(((series.y == series.y) & ~events.wild).any(axis=1))[1:-1]
    fold, starts = np.full(rows, -1), rows * np.arange(FOLDS)
    fold[taken] = np.arange(len(taken)) % FOLDS
    folds = [events._replace(wild=events.wild | (fold == k)[:, None]) for k in range(FOLDS)]
    jobs = np.column_stack([0 * starts, starts, 0 * starts + rows, starts])
    errors, readings = np.full((len(models), *series.y.shape), np.nan), None
    for own, model in zip(errors, models, strict=True):
        system = model.system(series)
        if readings is None or len(events.rows):  # only the room for jumps depends on the model
            readings = engine.joined([engine.readings_of(adjusted(series, part, system)) for part in folds])
        own[taken] = series.y[taken] - engine.smooth_jobs(system, readings, jobs)[0].signal[fold[taken] * rows + taken]
    return np.where(events.wild, np.nan, errors)


class _Contest:
    """Models scored on the same readings, given the same events."""

    def __init__(self, whole: Series, series: Series, events: Events, states: int, period: float) -> None:
        self.whole, self.series, self.events, self.trials = whole, series, events, list[_Trial]()
        taken = np.flatnonzero(((series.y == series.y) & ~events.wild).any(axis=1))
        # Scoring starts once no model is diffuse, and a season has been seen through.
        first = max(states, min(int(np.searchsorted(series.timeline.offsets[taken], period)), len(taken) // 2))
        self.count, self.unscored = max(len(taken) - first, 1), int(taken[min(first, len(taken) - 1)])

    def penalty(self, model: Structural) -> float:
        seasons = sum(isinstance(part, Seasonal) for part in model.components)  # each period was sought, too
        return 0.5 * (len(model.free) + seasons) * math.log(max(self.count, 8))

    def enter(self, model: Structural, start: Fit | None = None) -> _Trial:
        model = model.settled(self.whole)
        fit = fit_given(model, self.series, self.events, start=start, **_ROUGH)
        system = fit.model.system(self.series)
        readings = engine.readings_of(adjusted(self.series, self.events, system))
        score = engine.first_loglik(engine.score(system, readings, engine.whole(readings), self.unscored))
        loss = self.penalty(model) - float(np.fmax(score, -1e300))
        self.trials.append(_Trial(model, fit, loss, loss))
        return self.trials[-1]

    def ranked(self) -> list[_Trial]:
        return sorted(self.trials, key=lambda trial: trial.loss)

    def cross_validate(self) -> None:
        """Rank by the error at left-out readings as well, which is what a smoother is judged by.

        On real logs a few large errors make up much of any total. So a lead counts only as far as it holds reading by
        reading, the one-step score counts by its square root, and a model pays for each fold in which it overshoots.
        """
        errors = blank_errors([trial.fit.model for trial in self.trials], self.series, self.events)
        errors = np.fmin(np.abs(errors[:, np.isfinite(errors[0])]), 1e100)
        unit, count = max(errors.mean(axis=1).min(), 1e-30 * errors.max(), 1e-300), errors.shape[1]
        errors = errors / unit + 1e-9
        folds = [errors[:, k::FOLDS] for k in range(FOLDS)]
        roots, means = np.array([[np.sqrt((e * e).mean(axis=1)), e.mean(axis=1)] for e in folds]).transpose(1, 2, 0)
        sizes = 0.5 * count * np.log(roots * means).mean(axis=1)
        excess = errors - errors[sizes.argmin()]
        sureness = np.maximum(excess.mean(axis=1), 0) / (excess.std(axis=1) + 1e-12)
        penalties = np.array([self.penalty(trial.model) for trial in self.trials])
        ahead = np.array([trial.ahead for trial in self.trials]) - penalties
        losses = np.minimum(sizes - sizes.min(), count * sureness**2) + 0.6 * np.sqrt(ahead - ahead.min()) + penalties
        levels = np.array([_states(trial.model, self.whole) == 1 for trial in self.trials])  # these cannot overshoot
        plain = roots[levels].min(axis=0)
        risky = _invites_overshoot(self.series)
        limit = 1.1 if risky else max(1.3, 1 + 2 * (count / FOLDS) ** -0.5)  # small folds differ more by chance
        overshoots = np.count_nonzero(roots > limit * plain, axis=1) + risky * ~levels
        self.trials = [
            t._replace(loss=loss) for t, loss in zip(self.trials, (losses + 12 * overshoots).tolist(), strict=True)
        ]


def _invites_overshoot(series: Series) -> bool:
    """Whether the readings are mostly held, like stairs, or often pause for long."""
    taken = (series.y == series.y).all(axis=1)
    held, gaps = (np.diff(series.y[taken], axis=0) == 0).all(axis=1), np.diff(series.timeline.offsets[taken])
    return bool(len(gaps) and (held.mean() > 0.5 or np.mean(gaps > 10 * np.median(gaps)) > 0.02))


def _hides_noise(model: Structural, step: float) -> bool:
    """Whether its last part forgets most of itself within a step, and so would pass noise off as signal."""
    part = model.components[-1]
    values = [cast(float, value) for _, value in part.settings]
    if isinstance(part, Autoregression):
        return bool(np.abs(np.roots([-1.0, *values[:-1]])).max() < FLEETING)
    return isinstance(part, Cycle) and math.exp(-step / values[1]) < FLEETING


def _season(model: Structural) -> Seasonal:
    return next(part for part in model.components if isinstance(part, Seasonal))


def _states(model: Structural, series: Series) -> int:
    return len(model.state_names(series)) // model.dims


def _affordable(model: Structural, whole: Series) -> int:
    """The rows on which to try a model: fewer for many states, but enough to see its seasons several times."""
    states = _states(model, whole) * model.dims
    periods = [part.period / whole.timeline.step for part in model.components if isinstance(part, Seasonal)]
    return int(min(SAMPLE, max(_WORK / states**3, 20 * states, 6 * max(periods, default=0.0))))


def _compete(whole: Series, robust: bool, purpose: str) -> list[_Trial]:
    dims, count = whole.y.shape[1], min(SAMPLE, int(np.count_nonzero((whole.y == whole.y).any(axis=1))))
    level, velocity, trend = (
        structural.local_level(dims=dims),
        structural.constant_velocity(dims),
        structural.local_trend(dims=dims),
    )
    seasons = propose_seasons(whole)
    if purpose == "smooth":  # a smoother follows a slow and intricate pattern as well without its many states
        seasons = [s for s in seasons if _season(s).period <= 60 * whole.timeline.step or _states(s, whole) <= 4]
    while seasons and 2 * _states(sum(seasons, trend), whole) > count:
        seasons.pop()
    fullest = sum(seasons, trend).settled(whole)
    states, series = _states(fullest, whole) + 1, sample(whole, _affordable(fullest, whole))
    events = Events.without_jumps(np.zeros(series.y.shape, bool))
    if robust:
        events = fit_with_events(fullest, series, False, **_ROUGH)[1]
    periods = [_season(season).period for season in seasons]
    contest = _Contest(whole, series, events, states, max(periods, default=0.0))
    best = min(map(contest.enter, (level, velocity, trend)), key=lambda trial: trial.loss)
    kept: list[Structural] = []
    for season in seasons:
        trial = contest.enter(sum(kept, trend) + season)
        if trial.loss < best.loss:
            best, kept = trial, [*kept, season]
    for motion in (level, velocity) if kept else ():
        contest.enter(sum(kept, motion), best.fit)
    if count < 40:
        return contest.ranked()
    costly = _states(best.model, whole) > SMALL // 2
    for motion in () if costly and best.fit.diagnostics.white_p > 0.2 else (level, velocity):
        contest.enter(sum(kept, motion) + structural.autoregressive(1), best.fit)
    drift = None if "drift_sd" in best.model.free and "slope_sd" in best.model.free else 0.0
    damped = contest.enter(sum(kept, structural.damped_trend(drift, dims=dims)))
    if damped.fit.model.slope_memory < series.timeline.step / 2:
        contest.trials.pop()  # it is a plain level in disguise
    if len(kept) == 1 and _season(kept[0]).harmonics == 1 and not _season(kept[0]).alternates:
        contest.enter(level + structural.cycle(Free(_season(kept[0]).period), Free(10 * _season(kept[0]).period)))
    if not kept:
        period = ringing_period(replace(series, y=np.where(events.wild, np.nan, series.y)))
        for motion in (level, velocity) if period else ():
            contest.enter(motion + structural.cycle(Free(period)))
        if series.timeline.uneven is None:
            contest.enter(level + structural.autoregressive(2))
    if purpose == "smooth":
        contest.trials = [trial for trial in contest.trials if not _hides_noise(trial.fit.model, series.timeline.step)]
    if purpose == "smooth" and not kept:  # it forecasts wildly
        contest.enter(structural.constant_acceleration(dims))
    if purpose == "smooth" and resolution(series.y).all():
        contest.enter(Structural((replace(level.components[0], title="level, read without noise"),), (0.0,), dims))
    if purpose == "smooth" and max(_states(trial.model, whole) for trial in contest.trials) <= SMALL:
        contest.cross_validate()
    return contest.ranked()


def _without_echoes(series: Series) -> Series:
    """Blank the rows that a logger wrote twice, which would pass for proof that there is no noise."""
    if series.timeline.uneven is None:
        return series
    y, times = series.y.copy(), series.timeline.uneven
    for column in y.T:
        taken = np.flatnonzero(column == column)
        repeats = np.flatnonzero(np.diff(times[taken]) == 0)
        echoes = repeats[column[taken[repeats]] == column[taken[repeats + 1]]]
        if 2 * len(echoes) >= len(repeats):
            column[taken[echoes + 1]] = np.nan
    return replace(series, y=y)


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
    whole = _without_echoes(prepare_one(y, times, error_sd))
    counts = np.count_nonzero(whole.y == whole.y, axis=0)
    if counts.min() < 3:
        name = whole.labels.names[counts.argmin()]
        raise ValueError(f"{name} has {counts.min()} reading(s); at least 3 are needed to learn how noisy they are")
    others = []
    with engine.any_size():
        model, start, scores = structural.local_level(dims=len(counts)), None, {"level": 0.0}
        if counts.min() >= 10:
            ranked = _compete(whole, robust, purpose)
            model, start = ranked[0].model, ranked[0].fit
            likeliest = min(ranked, key=lambda trial: trial.ahead)
            if _states(model, whole) == 1 and likeliest.ahead < ranked[0].ahead - CLEARLY:
                model = replace(model, least_noise_sd=float(likeliest.fit.model.noise_sd))
            others = [(trial.behind(ranked[0]), trial.fit) for trial in ranked[1:] if len(whole.y) <= SAMPLE]
            if _states(model, whole) > SMALL:  # their own rivals would cost as much as the contest did
                others = [(loss, replace(other, find_rivals=list)) for loss, other in others]
            scores = {trial.model.title: trial.loss - ranked[0].loss for trial in ranked}
        series = sample(whole, FINAL_SAMPLE if _states(model, whole) <= 4 else _affordable(model, whole))
        if robust and counts.min() >= 10:
            fit = fit_with_events(model, series, purpose == "smooth", start=start, gain=1e-5)[0]
        else:
            fit = fit_given(model, series, Events.without_jumps(np.zeros(series.y.shape, bool)), start=start)
        residuals = fit.residuals  # now, while the same kernels serve
    parts = {part.name: getattr(fit, part.name) for part in fields(fit)}
    parts |= {"find_residuals": residuals.copy, "find_rivals": lambda: _pooled_rivals([(0.0, fit), *others])}
    return Selection(**parts, scores=scores)
