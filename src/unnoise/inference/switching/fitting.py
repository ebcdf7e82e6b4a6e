"""Maximum likelihood for switching models.

Resampling makes the likelihood slightly rough, so narrow differences say nothing. Newton's method here takes its
differences along the axes of the curvature, wide enough that the likelihood falls by several times its roughness.
The likelihood of a hidden Markov model is exact, and goes to the ordinary optimiser.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unnoise.inference.learnt import Fit, as_fit
from unnoise.inference.optimiser import Coordinates, Optimum, maximise
from unnoise.inference.switching import markov
from unnoise.inference.switching.method import Mixture
from unnoise.inference.switching.passes import Passes
from unnoise.inference.switching.verbs import as_switching, passes_of
from unnoise.models.base import Model
from unnoise.models.switching import Switching, SwitchingModel
from unnoise.series import Series

MAX_UNKNOWNS = 30
MAX_DOUBTED = 500  # readings from which a fit has rivals; with more, doubt about its values hardly widens a band
_ITERATIONS = 40
_LEAST_FALL = 0.02
_WIDEST = 0.7  # a difference, in unit-free coordinates
_EXACT_STARTS = 5
_COLLAPSED = 1e-4  # a noise level, in unit-free coordinates
_NEAR = 0.1  # in log-likelihood: a top that has converged is preferred to one that is no higher than this above it
_LENGTHS = np.array([1.0, 0.5, 2.0, 0.15])[:, None]

# Maps points (trials, unknowns) in unit-free coordinates, and a number to add to the seed, to log-likelihoods.
Surface = Callable[[np.ndarray, int], np.ndarray]


def _slopes(surface: Surface, theta: np.ndarray, axes: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
    """The gradient and minus the Hessian along `axes` (one to a row), and the best point met, with its score."""
    p, (i, j) = len(theta), np.triu_indices(len(theta), 1)
    offsets = np.vstack([np.eye(p), (np.eye(p)[i] + np.eye(p)[j]) * 0.5**0.5])
    points = theta + np.vstack([offsets, -offsets]) @ axes
    scores = np.maximum(surface(points, 0), level - 1e6)
    up, down = scores.reshape(2, -1)
    bends = 2 * level - up - down
    bend = np.diag(bends[:p])
    bend[i, j] = bend[j, i] = bends[p:] - (bends[i] + bends[j]) / 2
    return np.linalg.lstsq(offsets, (up - down) / 2)[0], bend, points[scores.argmax()], scores.max()


def _climb(surface: Surface, theta: np.ndarray, iterations: int) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """The top, its log-likelihood, the curvature there, and whether it was reached."""
    axes, roughness, converged = 0.2 * np.eye(len(theta)), 0.0, False
    for _ in range(iterations):
        repeats = np.array([surface(theta[None], seed)[0] for seed in range(4)])
        level, roughness = repeats.mean(), float(np.sqrt((roughness**2 + repeats.var(ddof=1)) / 2))
        fall = max(_LEAST_FALL, 6 * roughness)
        gradient, bend, best, highest = _slopes(surface, theta, axes, level)
        inverse = np.linalg.inv(axes)
        curvature = inverse @ bend @ inverse.T
        bends, turn = np.linalg.eigh(bend)
        axes, along = turn.T @ axes, turn.T @ gradient
        newton = along / np.maximum(np.abs(bends), 0.2 * fall)
        move = newton @ axes
        trials = theta + _LENGTHS * move / max(np.abs(move).max() / 1.5, 1.0)
        scores = surface(trials, 0)
        choice = 0 if scores[0] >= scores.max() - 2 * roughness else scores.argmax()
        slack = 3 * roughness + 1e-3
        converged = along @ newton < 0.25 * fall and highest < level + 2 * slack and np.abs(bends).max() < 10 * fall
        if highest > max(scores[choice], level) + slack:
            theta, level = best, highest
        elif scores[choice] > level - slack:
            theta, level = trials[choice], scores[choice]
        if converged:
            break
        axes *= np.clip(np.sqrt(2 * fall / (np.abs(bends) + 1e-12)), 0.1, 3.0)[:, None]
        left, lengths, right = np.linalg.svd(axes)
        axes = (left * np.clip(lengths, 1e-7, _WIDEST)) @ right
    return theta, float(level), curvature, bool(converged)


def _hidden_markov(model: SwitchingModel, pool: list[Series], values: np.ndarray, method: Mixture) -> Switching | None:
    """The model, if it is a hidden Markov one. `values` is a random row, so that any zeros are the model's own."""
    if not isinstance(model, Switching):
        return None
    trials = (part for series in pool for parts in model.trials(series, values) for part in parts)
    usable = (not any(s.blocks.size for s in r.systems) and markov.serves(Passes(r, y, method)) for r, y in trials)
    return model if all(usable) else None


def _highest(totals: Callable[[np.ndarray], np.ndarray], coordinates: Coordinates, starts: np.ndarray) -> Optimum:
    """The best of the tops of an exact likelihood that are reached from these values.

    The likelihood has no bound where a mode's noise shrinks around one value. Such a spike is the last choice.
    """

    def objective(values: np.ndarray, _: np.ndarray) -> np.ndarray:
        return totals(values.reshape(-1, values.shape[2])).reshape(values.shape[:2])

    tops = maximise(objective, coordinates.take(np.zeros(len(starts), np.int64)), starts)
    spikes = coordinates.sd & (np.abs(tops.theta) < _COLLAPSED) & (np.abs(tops.curvature.diagonal(0, 1, 2)) > 1)
    tops.converged[spikes.any(axis=1)] = False
    best = np.lexsort((tops.loglik + _NEAR * tops.converged, ~spikes.any(axis=1)))[-1:]
    return Optimum(*(part[best] for part in tops))


def _residuals(model: Model, pool: list[Series], method: Mixture) -> np.ndarray:
    """The normal quantile of each reading's rank in its predicted mixture."""
    from scipy.special import ndtri

    found = []
    for series in pool:
        columns = []
        for passes in passes_of(model, series, method):
            ranks = np.empty(passes.series.y.shape)
            passes.require_possible(passes.advance(passes.start(), 0, passes.rows, ranks=ranks))
            columns.append(ranks)
        found.append(np.where(np.isnan(series.y), np.nan, ndtri(np.clip(np.hstack(columns), 1e-16, 1 - 1e-16))))
    return np.vstack(found)


def fit_pooled(model: Model, pool: list[Series], method: Mixture | None = None) -> Fit:
    """Fit one set of values to all the series in `pool`."""
    longest, chosen = max(pool, key=lambda series: len(series.y)), method or Mixture()
    settled = as_switching(model).settled(longest)
    for series in pool:
        settled.require_sensors(series)
    p, readings = len(settled.free), sum(int(np.isfinite(series.y).sum()) for series in pool)
    if p > MAX_UNKNOWNS:
        raise ValueError(f"the model has {p} free values; the most for a switching model is {MAX_UNKNOWNS}")
    if p and readings <= p + settled.n_sensors:
        raise ValueError(
            f"y has {readings} readings, too few to learn {', '.join(settled.free)}; "
            "give more, or give some of the values"
        )
    coordinates, only = Coordinates.of(settled.unknowns(longest)), np.zeros(1, np.int64)
    theta, curvature, converged = coordinates.theta(coordinates.start)[0], np.empty((p, p)), True
    reach = np.where(coordinates.sd, 2.5, np.where(coordinates.real, 2.0, 1.0))
    points = theta + np.vstack([np.zeros(p), np.random.default_rng(0).uniform(-1, 1, (8 * p, p))]) * reach
    exact = _hidden_markov(settled, pool, coordinates.values(points[None, -1:], only)[0], chosen)

    def totals(trials: np.ndarray, way: Mixture = chosen) -> np.ndarray:
        if exact:
            return np.sum([markov.logliks(exact, series, trials) for series in pool], axis=0)
        scores = np.zeros(len(trials))
        for series in pool:
            scores += [sum(Passes(*part, way).loglik() for part in parts) for parts in settled.trials(series, trials)]
        return scores

    def surface_with(particles: int) -> Surface:
        def surface(points: np.ndarray, seed: int) -> np.ndarray:
            way = replace(chosen, particles=particles, rng=chosen.rng + seed)
            return np.fmax(totals(coordinates.values(points[None], only)[0], way), -1e100)

        return surface

    rough = surface_with(min(chosen.particles, 16))
    starts = points[np.argsort(-rough(points, 0), kind="stable")]
    if p and exact:
        optimum = _highest(totals, coordinates, coordinates.values(starts[None, :_EXACT_STARTS], only)[0])
    else:
        if p:
            few = starts[: 1 if p == 1 else 2 if p <= 3 else 3]
            theta = max((_climb(rough, start, 8) for start in few), key=lambda top: top[1])[0]
            theta, _, curvature, converged = _climb(surface_with(chosen.particles), theta, _ITERATIONS)
        values = coordinates.values(theta[None, None], only)[0]
        optimum = Optimum(theta[None], values, totals(values), curvature[None], np.array([converged]))
    doubted = (lambda trials, _: totals(trials[0])[None]) if p and readings <= MAX_DOUBTED else None
    return as_fit(settled, coordinates, optimum, lambda fitted: _residuals(fitted, pool, chosen), objective=doubted)


def fit(model: Model, series: Series, method: Mixture | None = None) -> Fit:
    return fit_pooled(model, [series], method)
