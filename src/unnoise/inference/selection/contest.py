"""Scoring models against each other: by their one-step predictions, and by their errors at left-out readings."""

import math
from typing import Any, NamedTuple

import numpy as np

from unnoise.inference import engine
from unnoise.inference.learnt import Fit
from unnoise.inference.robust.events import Events, adjusted
from unnoise.inference.robust.verbs import fit_given
from unnoise.inference.selection.sampling import states_of
from unnoise.models.components import Seasonal
from unnoise.models.structural import Structural
from unnoise.series import Series

FOLDS = 8
CLEARLY = 10.0  # a lead in log-likelihood that is not chance
ROUGH: dict[str, Any] = {"gain": 1e-3, "tries": 1}


class Trial(NamedTuple):
    model: Structural  # with its values free
    fit: Fit
    loss: float
    ahead: float  # its loss by one-step predictions alone

    def behind(self, best: "Trial") -> float:
        """Its loss against the chosen model: by the kinder score, unless the two clearly disagree."""
        ahead = self.ahead - best.ahead
        return min(self.loss - best.loss, max(ahead, 0.0) if ahead > -CLEARLY else math.inf)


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


class Contest:
    """Models scored on the same readings, given the same events."""

    def __init__(self, whole: Series, series: Series, events: Events, states: int, period: float) -> None:
        self.whole, self.series, self.events, self.trials = whole, series, events, list[Trial]()
        taken = np.flatnonzero(((series.y == series.y) & ~events.wild).any(axis=1))
        times = series.timeline.offsets[taken]
        # Scoring starts once no model is diffuse, and a season has been seen through.
        first = max(states, min(int(np.searchsorted(times - times[0], period)), len(taken) // 2))
        self.count, self.unscored = max(len(taken) - first, 1), int(taken[min(first, len(taken) - 1)])

    def penalty(self, model: Structural) -> float:
        seasons = sum(isinstance(part, Seasonal) for part in model.components)  # each period was sought, too
        return 0.5 * (len(model.free) + seasons) * math.log(max(self.count, 8))

    def enter(self, model: Structural, start: Fit | None = None) -> Trial:
        model = model.settled(self.whole)
        if earlier := next((trial for trial in self.trials if trial.model.title == model.title), None):
            return earlier
        fit = fit_given(model, self.series, self.events, start=start, **ROUGH)
        system = fit.model.system(self.series)
        readings = engine.readings_of(adjusted(self.series, self.events, system))
        score = engine.first_loglik(engine.score(system, readings, engine.whole(readings), self.unscored))
        loss = self.penalty(model) - float(np.fmax(score, -1e300))
        self.trials.append(Trial(model, fit, loss, loss))
        return self.trials[-1]

    def ranked(self) -> list[Trial]:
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
        levels = np.array([states_of(trial.model, self.whole) == 1 for trial in self.trials])  # these cannot overshoot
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
