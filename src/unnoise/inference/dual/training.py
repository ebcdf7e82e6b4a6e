"""The weight filter: training a function on clean pairs of input and target."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise._kernels.nonlinear import Rows
from unnoise.inference.dual.methods import Dual
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import as_rows
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.parameters import Free, checked_sd
from unnoise.series import Labels, Series, as_table, checked_inputs, prepare

MAX_PASSES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """`params` has the shape in which it was given. `prediction` is each target's, before the last pass saw it."""

    params: Any
    values: dict[str, float]
    standard_errors: dict[str, float]
    prediction: np.ndarray
    residuals: np.ndarray  # over their standard deviations
    function: Callable[..., Any] = field(kw_only=True)
    labels: Labels = field(kw_only=True)

    def predict(self, inputs: Any) -> np.ndarray:
        return np.array([self.function(row, self.params) for row in as_table(inputs, "inputs")[0]])

    def to_frame(self) -> Any:
        columns = self.prediction.reshape(len(self.prediction), -1).T
        return self.labels.frame({f"{n}_prediction": c for n, c in zip(self.labels.names, columns, strict=True)})

    def plot(self) -> Any:
        from unnoise.report.estimate import plot_residuals

        return plot_residuals(self.residuals)

    def __repr__(self) -> str:
        shown = [f"{name}={value:.5g}" for name, value in self.values.items()]
        return f"Trained({', '.join(shown if len(shown) <= 8 else [*shown[:6], '...', *shown[-2:]])})"


def _until_settled(
    learner: Learner, constants: np.ndarray, rows: Rows, innovations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hold the noise through each pass, and then take it from the residuals. Gives the constants, values and errors.

    Learnt within a pass, it would follow the first errors, which are those of the guess.
    """
    p, levels, seen = learner.n_weights, learner.places[learner.n_weights :], rows.y == rows.y
    freedom = np.maximum(seen.sum(axis=0) - p / len(levels), 1.0)
    least = 1e-12 * constants[levels]
    for _ in range(MAX_PASSES):
        state, before = learner.start(constants), constants[learner.places]
        learner.narrow(state, np.diag([1.0] * p + [1e-20] * len(levels)))
        sd, constants = learner.filter(state, rows, innovations).sd[-1], learner.constants(state)
        squares = np.nansum(learner.probe(learner.start(constants), rows)[0][..., 0] ** 2, axis=0)
        constants[levels] = np.where(seen.any(axis=0), np.maximum(squares / freedom, least), before[p:])
        values = constants[learner.places]
        if np.all(np.abs(values - before) <= np.append(0.5 * sd[:p], 0.05 * values[p:])):
            break
    return constants, values, np.append(sd[:p], values[p:] * np.sqrt(2 / freedom))


def fit_weights(
    function: Callable[..., Any],
    inputs: Any,
    targets: Any,
    params: Any,
    *,
    noise_sd: Any = None,
    prior_sd: Any = None,
    forgetting: float = 1.0,
    passes: int | None = None,
) -> Trained:
    """Learn `params` so that `function(row of inputs, params)` predicts each target, by the extended Kalman filter.

    `params` holds the first guesses. `noise_sd` is the targets' noise; left out, it is learnt too. The other settings
    are those of `Dual`. On a function that is linear in `params` this is recursive least squares.

    `passes` defaults to 1, unless the noise is to be learnt with no forgetting: then they go on until it settles.
    """
    series = prepare(targets)
    table, m = checked_inputs(inputs, len(series.y)), series.y.shape[1]
    level = checked_sd(noise_sd, "noise_sd")
    noise = np.full((m, m), 0.0, object)
    for k in range(m):
        noise[k, k] = (
            Free(level.start and level.start**2, f"noise_var{k or ''}") if isinstance(level, Free) else level**2
        )
    model = Nonlinear(lambda x: x, lambda x, u, params: function(u, params), 0.0, noise, [0.0], 0.0, params=params)
    method = Dual("static", forgetting=forgetting, prior_sd=prior_sd, passes=passes)
    learner, rows = Learner(model, method, table.shape[1]), as_rows(series.y, 1.0, inputs=table)
    constants = learner.first_constants(Series(series.y, series.timeline, inputs=table))
    innovations = np.empty((*series.y.shape, 3))
    if passes is None and forgetting == 1 and isinstance(level, Free):
        constants, values, sd = _until_settled(learner, constants, rows, innovations)
    else:
        for _ in range(passes or 1):
            state = learner.start(constants)
            course, constants = learner.filter(state, rows, innovations), learner.constants(state)
        values, sd = course.values[-1], course.sd[-1]
    return Trained(
        model.settings.unpack(constants),
        dict(zip(learner.names, values.tolist(), strict=True)),
        dict(zip(learner.names, sd.tolist(), strict=True)),
        series.labels.shaped(innovations[..., 2]),
        innovations[..., 0] / np.sqrt(innovations[..., 1]),
        function=function,
        labels=series.labels,
    )
