"""Filtering, smoothing, forecasting and simulating a switching model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unnoise._kernels.mixture import ROWS, Particles
from unnoise._kernels.particles import Moments
from unnoise.inference import linear
from unnoise.inference.future import Horizon, cut_forecast
from unnoise.inference.switching import markov
from unnoise.inference.switching.method import Mixture
from unnoise.inference.switching.passes import Passes
from unnoise.inference.switching.results import ModeEstimate, ModeSimulation
from unnoise.models.base import LinearModel, Model
from unnoise.models.switching import Switching, SwitchingModel
from unnoise.results import Forecast
from unnoise.series import Series

_DEFAULT = Mixture()


def as_switching(model: Model) -> SwitchingModel:
    if isinstance(model, LinearModel):
        return Switching([model], [1.0])
    if not isinstance(model, SwitchingModel):
        raise ValueError(f"Mixture serves Switching and level_shifts models, and the model is {model!r}")
    return model


def passes_of(model: Model, series: Series, method: Mixture | None) -> list[Passes]:
    """One for each indicator."""
    switching = as_switching(model).settled(series)
    switching.require_sensors(series)
    return [Passes(regimes, part, method or _DEFAULT) for regimes, part in switching.indicators(series)]


def _estimate(
    model: Model,
    series: Series,
    loglik: float,
    outs: Sequence[Moments],
    noise: Sequence[np.ndarray],
    paths: Sequence[np.ndarray] | None = None,
) -> ModeEstimate:
    paths = paths or [out.mode_probability.argmax(axis=1) for out in outs]
    if len(outs) == 1:
        (mean, cov, signal, variance, chances, recent), path, noise_var = outs[0], paths[0], noise[0]
    else:
        mean, spreads, signal, variance, chances, recent = (
            np.stack(parts, axis=1) for parts in zip(*outs, strict=True)
        )
        mean, signal, variance, path, noise_var = (
            mean[..., 0],
            signal[..., 0],
            variance[..., 0],
            np.stack(paths, axis=1),
            np.hstack(noise),
        )
        cov = np.where(np.eye(len(outs), dtype=bool), spreads[..., 0], 0.0)
    switching, restored, shaped = as_switching(model), series.restored, series.labels.shaped
    return ModeEstimate(
        restored(mean),
        restored(cov),
        loglik,
        shaped(restored(signal)),
        shaped(restored(np.sqrt(variance))),
        switching.state_names(series),
        restored(chances),
        restored(path),
        restored(recent),
        shaped(restored(noise_var)),
        switching.labels,
        series=series,
    )


def _loglik_of(state: Sequence[Particles]) -> float:
    return float(sum(particles.loglik[0] for particles in state))


def _hidden_markov(model: Model, series: Series, passes: Passes, smoothed: bool) -> ModeEstimate:
    out, loglik, path = markov.estimate(passes, smoothed)
    return _estimate(model, series, loglik, [out], [passes.noise_var(out, np.ones((1, passes.m)))], [path])


def start(model: Model, series: Series, method: Mixture | None = None) -> list[Particles]:
    """The state of a filter that has seen nothing, as plain arrays. `series` gives only the shape of the readings."""
    return [passes.start(passes.method.particles) for passes in passes_of(model, series, method)]


def advance(
    model: Model, series: Series, method: Mixture | None, state: Sequence[Particles], smoothed: bool = False
) -> ModeEstimate:
    """Filter more rows, changing `state` in place. In any chunks, the result is that of one call.

    Once the state has seen a row, the first row of `series` stands for the last one seen: it gives that row's time and
    inputs, its readings are not used, and it has no row in the result. If `smoothed`, each new row's estimate
    also uses the later ones.
    """
    return _continued(model, series, passes_of(model, series, method), state, smoothed)


def _continued(
    model: Model, series: Series, parts: list[Passes], state: Sequence[Particles], smoothed: bool = False
) -> ModeEstimate:
    first = int(state[0].counters[ROWS] > 0)
    run = Passes.smooth if smoothed else Passes.filter
    found = [run(passes, particles, first) for passes, particles in zip(parts, state, strict=True)]
    noise = [passes.noise_var(*result, first) for passes, result in zip(parts, found, strict=True)]
    if first:
        line = series.timeline
        stamps, uneven, bars = (None if a is None else a[1:] for a in (line.stamps, line.uneven, series.error_var))
        line = replace(line, size=line.size - 1, stamps=stamps, uneven=uneven)
        series = Series(series.y[1:], line, replace(series.labels, index=None), None, bars)
    return _estimate(model, series, _loglik_of(state), [out for out, _ in found], noise)


def filter(model: Model, series: Series, method: Mixture | None = None) -> ModeEstimate:
    parts = passes_of(model, series, method)
    if len(parts) == 1 and markov.serves(parts[0]):
        return _hidden_markov(model, series, parts[0], False)
    return _continued(model, series, parts, [passes.start() for passes in parts])


def smooth(model: Model, series: Series, method: Mixture | None = None) -> ModeEstimate:
    lag = (method or _DEFAULT).lag
    if lag == 0:
        return filter(model, series, method)
    parts = passes_of(model, series, method)
    if lag is None and len(parts) == 1 and markov.serves(parts[0]):
        return _hidden_markov(model, series, parts[0], True)
    state, outs, noise, paths = [], [], [], []
    for passes in parts:
        state.append(passes.start())
        out, factors = passes.smooth(state[-1])
        outs.append(out)
        noise.append(passes.noise_var(out, factors))
        if lag is None:
            paths.append(passes.best_path(factors[-1]))
    return _estimate(model, series, _loglik_of(state), outs, noise, paths)


def loglik(model: Model, series: Series, method: Mixture | None = None) -> float:
    parts = passes_of(model, series, method)
    return sum(markov.loglik(passes) if markov.serves(passes) else passes.loglik() for passes in parts)


def forecast(model: Model, horizon: Horizon, method: Mixture | None = None) -> Forecast:
    """The mean and variance are those of the mixture; the band is the normal one that has them."""
    settled, whole = as_switching(model).settled(horizon.past), horizon.whole
    estimate = (filter if horizon.ahead else smooth)(settled, whole, method)
    return cut_forecast(horizon, estimate, whole.sorted(estimate.noise_var).reshape(whole.y.shape))


def simulate(model: Model, blank: Series, rng: np.random.Generator) -> ModeSimulation:
    draws = []
    for passes in passes_of(model, blank, Mixture(particles=1)):
        path, system = passes.draw(rng)
        draws.append((*linear.draw(system, passes.series, rng), path[:, None]))
    states, signal, y, paths = (blank.restored(np.hstack(parts)) for parts in zip(*draws, strict=True))

    def flat(values: np.ndarray) -> Any:
        return values[:, 0] if values.shape[1] == 1 else values

    return ModeSimulation(flat(y), flat(signal), states, flat(paths))
