"""Bands that allow for doubt about the learnt values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unnoise as un

TRUTHS = {
    "level": un.local_level(0.3, 1.0),
    "rough level": un.local_level(1.0, 0.5),
    "velocity": un.constant_velocity(1, 0.05, 1.0),
    "trend": un.local_trend(0.3, 0.02, 1.0),
}


def inside(estimate, truth):
    return np.mean((estimate.lower < truth) & (truth < estimate.upper))


@pytest.mark.parametrize("seed", range(4))
def test_the_band_is_near_that_of_a_posterior_summed_on_a_grid(seed):
    y = un.simulate(TRUTHS["level"], 30, rng=seed).y
    estimate = un.smooth(un.fit(un.local_level(), y), y)
    guess = 0.5 * np.sqrt(np.mean(np.diff(y) ** 2))
    grid = [(drift, noise) for drift in np.arange(0.025, 2.5, 0.05) for noise in np.arange(0.05, 2.5, 0.1)]
    runs = [un.smooth(un.local_level(*pair), y) for pair in grid]
    weights = np.exp([run.loglik for run in runs]) * (1 + (np.square(grid) / guess**2).sum(axis=1)) ** -1.5
    squares = [run.signal_sd**2 + (run.signal - estimate.signal) ** 2 for run in runs]
    assert_allclose(estimate.signal_sd.mean(), np.sqrt(np.average(squares, 0, weights)).mean(), rtol=0.12)


@pytest.mark.parametrize("method", [None, un.Robust()])
def test_only_the_spreads_differ_from_those_of_the_fitted_model(method):
    y = un.simulate(TRUTHS["trend"], 40, rng=0).y
    y[20] += 25 * (method is not None)
    fit = un.fit(un.local_trend(), y, method=method)
    for verb in (un.filter, un.smooth, lambda *given, method: un.forecast(*given, 9, method=method)):
        wide, plain = verb(fit, y, method=method), verb(fit.model, y, method=method)
        assert_array_equal(wide.mean, plain.mean)
        assert wide.loglik == plain.loglik
        assert wide.signal_sd[-9:].mean() > 1.02 * plain.signal_sd[-9:].mean()
        assert_allclose(wide.signal_sd, wide.sd[:, 0])
    assert_array_equal(un.smooth(pickle.loads(pickle.dumps(fit)), y).signal_sd, un.smooth(fit, y).signal_sd)


def test_values_that_are_sure_have_no_rivals():
    assert un.fit(un.local_level(), un.simulate(TRUTHS["level"], 5000, rng=0).y).rivals == []
    assert un.fit(un.local_level(), np.ones(20)).rivals == []


def test_a_rival_with_no_form_for_the_times_is_left_out():
    y = un.simulate(un.autoregressive(1, [0.2], 1.0, 0.0), 30, rng=3).y
    fit = un.fit(un.autoregressive(1, noise_sd=0.0), y)
    assert min(model.ar_1 for _, model in fit.rivals) < 0 < fit.model.ar_1
    assert np.isfinite(un.forecast(fit, y, at=[30.5]).reading_sd).all()


def test_rivals_continue_a_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=35)
    y = 2 * x + rng.normal(size=35)
    fit = un.fit(un.local_level() + un.regression(x[:30]), y[:30])
    wide, plain = (un.forecast(given, y[:30], 5, regressors=x[30:]) for given in (fit, fit.model))
    assert np.all(wide.reading_sd > plain.reading_sd)


@pytest.mark.parametrize("rows", [20, 60])
def test_calibration_of_a_fit_to_few_readings(rows):
    covered = []
    for seed in range(160):
        name = list(TRUTHS)[seed % 4]
        truth = un.simulate(TRUTHS[name], rows + 10, rng=1000 + seed)
        free = {"velocity": un.constant_velocity(), "trend": un.local_trend()}.get(name, un.local_level())
        y, signal = truth.y[:rows], truth.signal[:rows]
        fit = un.fit(free, y)
        bands = (un.filter(fit, y), un.smooth(fit, y), un.forecast(fit, y, 10), un.smooth(fit.model, y))
        covered.append(list(map(inside, bands, (signal, signal, truth.y[rows:], signal))))
    *wide, plain = np.mean(covered, axis=0)
    assert_allclose(wide, 0.95, atol=0.03)
    assert plain < 0.9


def test_calibration_with_the_model_chosen_from_few_readings():
    covered = []
    for seed in range(80):
        truth = un.simulate(list(TRUTHS.values())[seed % 4], 42, rng=2000 + seed)
        track, ahead = un.smooth_automatically(truth.y[:30])[1], un.forecast_automatically(truth.y[:30], 12)[1]
        covered.append([inside(track, truth.signal[:30]), inside(ahead, truth.y[30:])])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_paths_from_a_fit_spread_as_its_band_does():
    y = un.simulate(TRUTHS["level"], 12, rng=1).y
    fit = un.fit(un.local_level(), y)
    band, paths = un.smooth(fit, y), un.sample_paths(fit, y, 2000)[:, :, 0]
    assert_allclose(np.sqrt(np.mean((paths - band.signal) ** 2, axis=0)), band.signal_sd, rtol=0.1)
    assert abs(un.smooth(fit.model, y).signal_sd.mean() / band.signal_sd.mean() - 1) > 0.1


def test_a_fit_keeps_its_readings_when_their_array_is_reused():
    model, y = un.autoregressive(1), un.simulate(un.autoregressive(1, [0.8], 1.0, 0.5), 50).y
    kept, reused = un.fit(model, y.copy()), un.fit(model, y)
    y *= 9
    assert_array_equal(un.smooth(reused, y).signal_sd, un.smooth(kept, y).signal_sd)
    assert_array_equal(reused.residuals, kept.residuals)
