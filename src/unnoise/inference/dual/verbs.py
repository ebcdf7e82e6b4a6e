"""The verbs for methods that learn as they filter. With nothing to learn they are the extended filter's."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from unnoise._kernels.dual import smooth_constants
from unnoise._kernels.nonlinear import Rows
from unnoise.inference import engine
from unnoise.inference import nonlinear as extended
from unnoise.inference.dual.methods import Online
from unnoise.inference.dual.running import Course, Learner
from unnoise.inference.dual.starting import learnable, pretrained
from unnoise.inference.future import Horizon, cut_forecast
from unnoise.inference.learnt import Fit
from unnoise.inference.nonlinear.running import LONG, Runner, State, rows_of
from unnoise.inference.nonlinear.verbs import estimate_fields, naming_rows, standardised, width_of_inputs
from unnoise.models.base import Model
from unnoise.models.nonlinear import Nonlinear
from unnoise.results import Estimate, Forecast
from unnoise.series import Series

PASSES = 3  # of `fit` and `smooth`


@dataclass(frozen=True, eq=False, repr=False)
class LearntEstimate(Estimate):
    """An estimate made while learning. `model` holds the last values learnt, and `params` lists them."""

    find_model: Callable[[], Any] = field(kw_only=True)
    params: dict[str, float] = field(kw_only=True)
    param_path: dict[str, np.ndarray] = field(kw_only=True)  # each value at each row
    param_sd: dict[str, np.ndarray] = field(kw_only=True)

    @cached_property
    def model(self) -> Any:
        return self.find_model()

    def columns(self, states: bool = True) -> dict[str, np.ndarray]:
        table = super().columns(states)
        for name, path in self.param_path.items() if states else ():
            label = f"param_{name}" if name in table else name
            table |= {label: path, f"{label}_sd": self.param_sd[name]}
        return table


class Lesson(NamedTuple):
    """A learner before its last pass."""

    given: Any  # the model, which `updated` fills in
    learner: Learner
    state: State
    rows: Rows

    @property
    def learnt(self) -> Callable[[], Any]:
        """What builds the model with the values reached so far."""
        return partial(_filled, self.given, self.learner.model, self.learner.constants(self.state))


def _filled(given: Any, functions: Nonlinear, constants: np.ndarray) -> Any:
    return given.updated(functions.with_constants(constants))


def _lesson(model: Model, series: Series, method: Online, passes: int) -> Lesson | None:
    """Run all passes but the last. None if there is nothing to learn."""
    found = learnable(model, series, method)
    if found is None:
        return None
    given, method = found
    functions = given.general(series)
    learner, rows = Learner.kept(functions, method, width_of_inputs(series)), rows_of(functions, series)
    state = learner.start(pretrained(given, learner, series))
    for _ in range((method.passes or passes) - 1):
        learner.run(state, rows)
        state = learner.start(learner.constants(state))
    return Lesson(given, learner, state, rows)


def _estimate(lesson: Lesson, course: Course, series: Series) -> LearntEstimate:
    names = lesson.learner.names
    return LearntEstimate(
        *estimate_fields(course.track, series, lesson.learner.model),
        series=series,
        find_model=lesson.learnt,
        params=dict(zip(names, course.values[-1].tolist(), strict=True)),
        param_path=dict(zip(names, series.restored(course.values).T, strict=True)),
        param_sd=dict(zip(names, series.restored(course.sd).T, strict=True)),
    )


def filter(model: Model, series: Series, method: Online) -> Estimate:
    with naming_rows(series):
        if lesson := _lesson(model, series, method, 1):
            return _estimate(lesson, lesson.learner.filter(lesson.state, lesson.rows), series)
    return extended.filter(model, series)


def smooth(model: Model, series: Series, method: Online) -> Estimate:
    """Smooth the path of the values, and then the state along that path."""
    with naming_rows(series):
        if lesson := _lesson(model, series, method, PASSES):
            learner = lesson.learner
            course = learner.filter(lesson.state, lesson.rows)
            values, variance = course.values, course.sd**2
            smooth_constants(values, variance, method.forgetting)
            runner = Runner(learner.model, None, width_of_inputs(series), len(series.y) >= LONG)
            constants = learner.constants(lesson.state)
            rows = learner.along(lesson.state.args, lesson.rows, learner.places, values)
            constants[learner.places] = values[0]
            return _estimate(
                lesson, Course(runner.smooth(runner.start(constants), rows), values, np.sqrt(variance)), series
            )
    return extended.smooth(model, series)


def loglik(model: Model, series: Series, method: Online) -> float:
    with naming_rows(series):
        if lesson := _lesson(model, series, method, 1):
            return float(engine.loglik_of(lesson.learner.run(lesson.state, lesson.rows)))
    return extended.loglik(model, series)


def fit(model: Model, series: Series, method: Online) -> Any:
    """`converged` says that the last pass left the values, on average, within two standard errors of their start."""
    with naming_rows(series):
        if not (lesson := _lesson(model, series, method, PASSES)):
            return extended.fit(model, series)
        learner, innovations = lesson.learner, np.empty((*series.y.shape, 3))
        before = learner.constants(lesson.state)[learner.places]
        course = learner.filter(lesson.state, lesson.rows, innovations)
    values, sd, learnt = course.values[-1], course.sd[-1], lesson.learnt()
    return Fit(
        learnt,
        dict(zip(learner.names, values.tolist(), strict=True)),
        extended.loglik(learnt, series),
        bool(np.mean(((values - before) / np.where(sd > 0, sd, 1.0)) ** 2) < 4),
        find_errors=lambda: dict(zip(learner.names, sd.tolist(), strict=True)),
        find_residuals=lambda: standardised(innovations),
    )


def forecast(model: Model, horizon: Horizon, method: Online) -> Forecast:
    """Learn from the past, and forecast with the values reached.

    The last pass runs on through rows that lie ahead, since its bands include the doubt about those values.
    """
    with naming_rows(horizon.whole):
        if not (lesson := _lesson(model, horizon.past, method, PASSES)):
            return extended.forecast(model, horizon)
        learner = lesson.learner
        if not horizon.ahead:
            learner.run(lesson.state, lesson.rows)
            return extended.forecast(lesson.learnt(), horizon)
        course = learner.filter(
            lesson.state, rows_of(learner.model, horizon.whole, horizon.past.timeline.stamps is None)
        )
    plain = extended.forecast(lesson.learnt(), horizon)
    wide = cut_forecast(horizon, _estimate(lesson, course, horizon.whole), np.zeros((1, 1)))
    noise = plain.reading_sd**2 - plain.signal_sd**2
    return replace(plain, cov=wide.cov, signal_sd=wide.signal_sd, reading_sd=np.sqrt(wide.signal_sd**2 + noise))
