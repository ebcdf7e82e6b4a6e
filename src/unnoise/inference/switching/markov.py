"""Exact passes without particles, for hidden Markov models: those whose modes carry no state from row to row."""

import numpy as np

from unnoise._kernels import markov
from unnoise._kernels.buffers import Space, new_space
from unnoise._kernels.constants import INFINITE
from unnoise._kernels.lanes import WIDTH
from unnoise._kernels.particles import NEVER, Moments, groups_of
from unnoise.inference import engine
from unnoise.inference.switching.passes import Passes, stacked
from unnoise.models.switching import Regimes, Switching
from unnoise.models.system import Readings, System
from unnoise.series import Series

_LEAST_CHANCE = 1e-100  # of any move; below it, a mode whose probability underflows could matter later
_BLOCK = 128  # rows whose densities are held at once
_BATCH = 1 << 22  # trials whose arrays are built at once, times their rows and moves between modes


def _leading(system: System, series: Series, width: int) -> tuple[Space, System, Readings, np.ndarray]:
    """The first arguments of the kernels that read the series."""
    fresh = np.ones(len(series.y), bool)
    if series.error_var is None and all(stack.shape[1] == 1 for stack in system[: System._fields.index("blocks")]):
        missing = np.isnan(series.y)
        fresh[2:] = (missing[2:] != missing[1:-1]).any(axis=1)
    return new_space(system.n_states, system.n_sensors, width), system, engine.readings_of(series), fresh


def _forward(
    system: System, series: Series, transitions: np.ndarray, initial: np.ndarray, kept: np.ndarray | None = None
) -> np.ndarray:
    """The log-likelihood of each trial. `transitions` is (trials, gaps or 1, modes, modes)."""
    count, modes = initial.shape
    first = np.log(initial, out=np.full(initial.shape, NEVER), where=initial > 0)
    chain = transitions.copy().reshape(count, -1, modes * modes), first[:, None]
    work, loglik = np.empty((_BLOCK + 2 + modes, modes * WIDTH)), np.zeros(groups_of(count) * WIDTH)
    kept = np.empty((2, 0, modes)) if kept is None else kept
    markov.forward(*_leading(system, series, WIDTH), *chain, work, loglik, kept)
    return np.fmax(loglik[:count], -np.inf)


def serves(passes: Passes) -> bool:
    """Whether these passes give what the particles would."""
    plain = passes.forgetful and not passes.method.learn_noise and not passes.likeliest.wide.size
    return bool(plain and passes.chances.size and passes.chances[:, :-1].min() > _LEAST_CHANCE)


def loglik(passes: Passes, kept: np.ndarray | None = None) -> float:
    chances = passes.chances
    return float(_forward(passes.system, passes.series, chances[None, :, :-1], chances[:1, -1], kept)[0])


def estimate(passes: Passes, smoothed: bool) -> tuple[Moments, float, np.ndarray]:
    """The moments of each row, the log-likelihood and the path of modes."""
    logs, probability = kept = np.empty((2, passes.rows, passes.modes))
    if (score := loglik(passes, kept)) == -np.inf:
        passes.require_possible(int(np.isnan(probability[:, 0]).argmax()))
    out = Moments(*(np.zeros(part.shape) for part in passes.moments(passes.rows)))
    out.mode_probability[:] = probability
    markov.backward(passes.chances, out.mode_probability, smoothed, passes.method.window, out.recent)
    markov.describe(*_leading(passes.system, passes.series, 1), out)
    for spread in (out.cov[0], out.signal_var[0]):  # only the first row can be diffuse
        spread[np.abs(spread) > INFINITE] *= np.inf
    path = np.empty(passes.rows, np.int64) if smoothed else probability.argmax(axis=1)
    if smoothed:
        markov.best_path(passes.chain, logs, path)
    return out, score, path


def _score(trials: Regimes, series: Series) -> np.ndarray:
    return _forward(stacked(trials.systems), series, trials.transition, trials.initial)


def logliks(model: Switching, series: Series, values: np.ndarray) -> np.ndarray:
    """One for each row of values."""
    size = max(_BATCH // (len(series.y) * len(model.modes) ** 2 * WIDTH), 1) * WIDTH
    return np.hstack([_score(model.batch(series, values[i : i + size]), series) for i in range(0, len(values), size)])
