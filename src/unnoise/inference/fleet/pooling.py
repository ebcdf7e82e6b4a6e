"""Maximum likelihood with one set of values for all the series of a fleet."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from unnoise.inference import engine, fitting
from unnoise.inference.fleet.call import Call
from unnoise.inference.fleet.fitting import Scoring, residuals_of
from unnoise.inference.fleet.packed import batches, series_at
from unnoise.inference.fleet.results import failures_of
from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.optimiser import Coordinates
from unnoise.models.base import LinearModel
from unnoise.series import Series

MAX_DOUBTED = 32  # series in a pool whose fit has rivals; doubt widens a band in inverse proportion to their number
_MAX_DIAGNOSED = 200_000  # a pooled fit is diagnosed on its first series, up to about this many rows


class Pool:
    """The series that can be scored, and in `problems` why the others cannot."""

    def __init__(self, call: Call) -> None:
        self.call, self.members = call, call.members
        self.scoring = scoring = Scoring.of(call, shared=True)
        odd = range(len(call.members)) if scoring is None else np.flatnonzero(scoring.packed.patterns == 0).tolist()
        checked, self.problems = call.attempt(self._checked, odd)
        self.singles: list[Series] = list(checked.values())

    def _checked(self, i: int) -> Series:
        model, series = self.call.model, series_at(self.members, i)
        model.require_sensors(series)
        if isinstance(model, LinearModel):
            model.system(series, np.array([[u.start for u in model.unknowns(series)]]) if model.free else None)
        return series

    @cached_property
    def longest(self) -> Series | None:
        packed = [] if self.scoring is None else [self.scoring.packed.series(self.scoring.packed.longest_at)]
        return max(packed + self.singles, key=lambda series: len(series.y), default=None)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The kernels' sums (trials, 3) for values (trials, unknowns)."""
        sums = np.zeros((len(values), 3)) if self.scoring is None else self.scoring.pooled(values)
        return np.asarray(sum((trials.score(values) for trials in self._trials), sums))

    @cached_property
    def _trials(self) -> list[fitting.Trials]:
        model = self.call.model if self.scoring is None else self.scoring.model
        return [fitting.Trials(model, series, model.unknowns(series)) for series in self.singles]


def climb(
    model: LinearModel, guesses: Coordinates, count: int, sums: Callable[..., np.ndarray], shown: Callable[[], list]
) -> Fit:
    """`guesses` are those of a few of the `count` series, and `shown()` lists the series to diagnose the fit on."""
    start, scale = (np.median(part, axis=0)[None] for part in (guesses.start, guesses.scale))
    coordinates = Coordinates(guesses.kinds.tolist(), start, np.where(guesses.sd, scale / count**0.5, scale))

    def scorer(values: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return sums(values.reshape(-1, values.shape[2])).reshape(*values.shape[:2], 3)

    optimum, informative = fitting.find_maximum(scorer, coordinates)
    fitting.require_enough(model, informative[0])
    objective = (lambda *trials: engine.loglik_of(scorer(*trials))) if count <= MAX_DOUBTED else None
    return as_fit(model, coordinates, optimum, lambda fitted: residuals_of(fitted, shown()), objective=objective)


def fit_pooled(call: Call) -> Fit:
    model, method = call.model, call.method
    family = (method or model).family
    if family not in ("linear", "switching", "nonlinear") or "weights" in model.free:
        raise ValueError(f"series cannot be pooled with {method or model!r}; fit each with shared=False")
    pool = Pool(call)
    failures_of(call.members, pool.problems)
    if (scoring := pool.scoring) is not None:
        packed, which = scoring.packed, scoring.packed.ordinary
        first = which[batches(call.members.lengths[which], _MAX_DIAGNOSED)[0]]
        guesses = scoring.coordinates(which[:: len(which) // 64 + 1])
        return climb(scoring.model, guesses, len(which), pool.sums, lambda: list(map(packed.series, first)))
    call.processor.require_fallback()
    if family == "switching":
        from unnoise.inference import switching

        return switching.fit_pooled(model, pool.singles, method)
    if isinstance(model, LinearModel):
        return fitting.fit_linear_model(model, pool.singles)
    from unnoise.inference.nonlinear.verbs import fit_pool

    return fit_pool(model.general(pool.longest), pool.singles, method)
