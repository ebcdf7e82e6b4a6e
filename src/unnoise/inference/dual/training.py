"""The weight filter: training a function on clean pairs of input and target."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.inference.dual.methods import Dual
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import as_rows
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.parameters import Free, checked_sd
from unnoise.series import Labels, Series, as_table, checked_inputs, prepare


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


def fit_weights(
    function: Callable[..., Any],
    inputs: Any,
    targets: Any,
    params: Any,
    *,
    noise_sd: Any = None,
    prior_sd: Any = None,
    forgetting: float = 1.0,
    passes: int = 1,
) -> Trained:
    """Learn `params` so that `function(row of inputs, params)` predicts each target, by the extended Kalman filter.

    `params` holds the first guesses. `noise_sd` is the targets' noise; left out, it is learnt too. The other settings
    are those of `Dual`. On a function that is linear in `params` this is recursive least squares.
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
    for _ in range(passes):
        state = learner.start(constants)
        course, constants = learner.filter(state, rows, innovations), learner.constants(state)
    return Trained(
        model.settings.unpack(constants),
        dict(zip(learner.names, course.values[-1].tolist(), strict=True)),
        dict(zip(learner.names, course.sd[-1].tolist(), strict=True)),
        series.labels.shaped(innovations[..., 2]),
        innovations[..., 0] / np.sqrt(innovations[..., 1]),
        function=function,
        labels=series.labels,
    )
