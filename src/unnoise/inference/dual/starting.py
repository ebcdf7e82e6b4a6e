"""Where learning starts: which models have anything to learn, and first weights for the built-in networks."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unnoise.inference.dual.methods import Dual, Online
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import Diverged, as_rows
from unnoise.inference.nonlinear.verbs import general
from unnoise.models.autoregression import NeuralAutoregression, count_weights, network
from unnoise.models.base import LinearModel, Model
from unnoise.models.linear import LinearGaussian
from unnoise.models.matrices import split_free
from unnoise.models.nonlinear import Nonlinear
from unnoise.models.parameters import Free
from unnoise.series import Series

WEIGHT_SD = 0.1**0.5
PRETRAINING_ROWS = 500
DRAWS = 4
_MATRICES = ("transition", "transition_offset", "control", "observation", "observation_offset", "feedthrough")


class _Matrices(NamedTuple):
    """A LinearGaussian with free entries, seen as functions of those."""

    linear: LinearGaussian

    def general(self, series: Series) -> Nonlinear:
        linear = self.linear
        given = {name: getattr(linear, name) for name in _MATRICES if getattr(linear, name) is not None}
        if any(array.ndim > 2 - name.endswith("offset") for name, array in given.items()):
            raise ValueError("a LinearGaussian with stacks over time cannot be learnt while filtering; use fit()")
        starts = {u.name: u.start for u in linear.unknowns(series)}
        places = {name: split_free(array, name)[1] for name, array in given.items()}
        labels = {(name, at): free.name or f"{name}{list(at)}" for name in given for at, free in places[name].items()}

        def affine(names: tuple[str, ...], x: np.ndarray, u: Any, params: Any) -> Any:
            parts = {name: given[name].astype(object) for name in names if name in given}
            for (name, at), label in labels.items():
                if name in parts:
                    parts[name][at] = params[label]
            return parts[names[0]] @ x + parts[names[1]] + (parts[names[2]] @ u if names[2] in parts else 0.0)

        return Nonlinear(
            lambda x, u=None, params=None: affine(_MATRICES[:3], x, u, params),
            lambda x, u=None, params=None: affine(_MATRICES[3:], x, u, params),
            linear.process_cov,
            linear.observation_cov,
            linear.initial_mean,
            linear.initial_cov,
            params={label: Free(starts[label]) for label in labels.values()},
        )

    def updated(self, general: Nonlinear) -> LinearGaussian:
        filled = {"process_cov": general.process_cov, "observation_cov": general.observation_cov}
        for name in (name for name in _MATRICES if getattr(self.linear, name) is not None):
            filled[name], free = split_free(getattr(self.linear, name), name)
            for at, entry in free.items():
                filled[name][at] = general.params[entry.name or f"{name}{list(at)}"]
        return replace(self.linear, **filled)


def learnable(model: Model, series: Series, method: Online) -> tuple[Any, Online] | None:
    """The model in a form that has `general` and `updated`, and the method with its defaults; None if all is known."""
    if isinstance(model, LinearModel):
        if not model.free:
            return None
        if isinstance(model, LinearGaussian):
            return _Matrices(model), method
        raise ValueError(
            f"the model leaves {', '.join(model.free)} free, and {type(method).__name__}() cannot learn components; "
            "learn them first with fit(model, y), or state the model as a LinearGaussian"
        )
    if isinstance(model, NeuralAutoregression):
        return model.settled(series), replace(method, prior_sd=WEIGHT_SD) if method.prior_sd is None else method
    functions = general(model, series)
    return (model, method) if functions.free or functions.settings.n_params else None


@cache
def _pair_model(order: int, hidden: int, direct: bool) -> Nonlinear:
    weights = np.ones(count_weights(order, hidden, direct))
    return Nonlinear(lambda x: x, lambda x, u, params: network(u, params, hidden), 0, 1, [0], 0, params=weights)


def train_on_lags(model: NeuralAutoregression, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Run the weight filter on standardised readings as if they were clean."""
    windows = sliding_window_view(z, model.order + 1) if len(z) > model.order else np.empty((0, 1))
    windows = windows[~np.isnan(windows).any(axis=1)]
    if not len(windows):
        return weights
    method = Dual("static", forgetting=1.0, prior_sd=1.0)
    learner = Learner(_pair_model(model.order, model.hidden, model.direct), method, model.order)
    state = learner.start(weights)
    learner.run(state, as_rows(windows[:, -1:], 1.0, inputs=windows[:, -2::-1]))
    return learner.constants(state)


def pretrained(model: Any, learner: Learner, series: Series) -> np.ndarray:
    """The constants from which to learn.

    Random weights make a poor filter, so a built-in network first sees the start of the series as if it were clean.
    Some draws still settle in a poor hollow: of several, the one that then filters that start best is kept.
    """
    constants = learner.first_constants(series)
    if not (isinstance(model, NeuralAutoregression) and model.weights is None and model.hidden):
        return constants
    y = series.y[np.isnan(series.y[:, 0]).argmin() :][: 2 * PRETRAINING_ROWS]
    z, best, lowest = (y[:PRETRAINING_ROWS, 0] - (model.centre or 0.0)) / (model.scale or 1.0), constants, np.inf
    for draw in range(DRAWS):
        weights = train_on_lags(model, z, model.first_weights(draw))
        trial = np.append(weights, constants[len(weights) :])
        with suppress(Diverged):
            if (cost := learner.run(learner.start(trial), as_rows(y, 1.0))[:2].sum()) < lowest:
                best, lowest = trial, cost
    return best
