"""Wild readings, jumps and changing noise, against the smoother that is told the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unnoise as un

MODEL = un.local_trend(0.1, 0.01, 1.0)


def rms(x):
    return np.sqrt(np.mean(x * x))


def test_clean_readings_are_smoothed_as_usual():
    y = un.simulate(MODEL, 3000, rng=1).y
    estimate = un.smooth(MODEL, y, method=un.Robust(adapt=True))
    assert estimate.outlier.sum() <= 1
    assert not estimate.jump.any()
    assert rms(estimate.signal - un.smooth(MODEL, y).signal) < 0.01


@pytest.mark.parametrize("rows", [[0], [1], [0, 1], [150], [150, 151, 152], [298, 299], [299]])
@pytest.mark.parametrize("size", [12, 1e3, 1e9])
def test_wild_readings_count_as_missing(rows, size):
    y = un.simulate(MODEL, 300, rng=2).y
    y[rows] += size * np.array([1, 1, -0.8])[: len(rows)]
    estimate = un.smooth(MODEL, y, method=un.Robust())
    assert_array_equal(np.flatnonzero(estimate.outlier), rows)
    y[rows] = np.nan
    assert_allclose(estimate.signal, un.smooth(MODEL, y).signal, atol=1e-6)


@pytest.mark.parametrize("size", [8, 1e3])
def test_a_jump_is_followed_from_its_first_reading(size):
    truth = un.simulate(MODEL, 400, rng=3)
    step = size * (np.arange(400) >= 200)
    estimate = un.smooth(MODEL, truth.y + step, method=un.Robust())
    assert_array_equal(np.flatnonzero(estimate.jump), [200])
    assert not estimate.outlier.any()
    assert np.abs(estimate.signal - truth.signal - step).max() < 1.5


def test_the_filter_looks_only_back_and_recovers_after_a_jump():
    truth = un.simulate(MODEL, 200, rng=4)
    step = 50.0 * (np.arange(200) >= 120)
    y = truth.y + step
    y[60] += 1000
    estimate = un.filter(MODEL, y, method=un.Robust())
    assert estimate.outlier[60]
    assert np.abs(estimate.signal - truth.signal - step)[np.r_[10:120, 124:200]].max() < 2
    assert_allclose(un.filter(MODEL, y[:122], method=un.Robust()).signal, estimate.signal[:122])


def test_one_wild_sensor_leaves_the_other_in_use():
    model = un.constant_velocity(2, 0.1, 1.0)
    y = un.simulate(model, 100, rng=5).y
    y[40, 1] += 60
    estimate = un.smooth(model, y, method=un.Robust())
    assert_array_equal(np.argwhere(estimate.outlier), [[40, 1]])


def test_fit_learns_the_noise_under_wild_readings_and_jumps():
    rng = np.random.default_rng(6)
    clean = un.simulate(un.local_level(0.1, 1.0), 2000, rng=rng).y
    y = clean + 40 * (np.arange(2000) // 700) + (rng.random(2000) < 0.08) * rng.normal(0, 300, 2000)
    found, told = un.fit(un.local_level(), y, method=un.Robust()), un.fit(un.local_level(), clean)
    assert_allclose(list(found.params.values()), list(told.params.values()), rtol=0.1)


def test_calibration_when_the_noise_changes():
    rng = np.random.default_rng(7)
    truth, loud = un.simulate(un.local_level(0.05, 0), 6000, rng=rng).signal, np.arange(6000) // 1000 % 2 == 1
    _, estimate = un.smooth_automatically(truth + rng.normal(size=6000) * np.where(loud, 1.5, 0.2))
    covered = (estimate.lower < truth) & (truth < estimate.upper)
    assert 0.9 < covered[loud].mean() < 0.99
    assert 0.9 < covered[~loud].mean() < 0.99
    assert estimate.outlier.sum() < 6


def test_calibration_of_forecasts_of_a_level_that_keeps_jumping():
    model, covered = un.local_level(0.1, 1.0), []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        y = un.simulate(model, 660, rng=rng).y + np.cumsum((rng.random(660) < 0.015) * rng.normal(0, 15, 660))
        ahead = un.forecast(model, y[:600], 60, method=un.Robust())
        covered.append((ahead.lower < y[600:]) & (y[600:] < ahead.upper))
    assert_allclose(np.mean(covered, axis=0).reshape(3, -1).mean(axis=1), 0.95, atol=0.03)
    assert ahead.reading_sd[0] < 1.3  # one step on, a jump is too unlikely to matter
    assert_allclose(ahead.sd[:, 0], ahead.signal_sd)


@pytest.mark.parametrize("noise", [(0.5, 2.0), (2.0, 0.5)])
def test_calibration_of_forecasts_after_the_noise_has_changed(noise):
    covered = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        y = np.cumsum(0.2 * rng.normal(size=310)) + rng.normal(size=310) * np.repeat(noise, [180, 130])
        ahead = un.forecast(un.fit(un.local_level(), y[:300]), y[:300], 10, method=un.Robust(adapt=True))
        covered.append((ahead.lower < y[300:]) & (y[300:] < ahead.upper))
    assert 0.92 < np.mean(covered) < 0.99


def test_runs_of_garbage_are_seldom_taken_for_excursions():
    rng = np.random.default_rng(8)
    y, wild = un.simulate(MODEL, 20_000, rng=rng).y, np.zeros(20_000, bool)
    for start in range(50, 20_000, 100):
        wild[start : start + rng.integers(1, 5)] = True
    y[wild] += rng.uniform(20, 200, wild.sum())
    assert un.smooth(MODEL, y, method=un.Robust()).outlier[wild].mean() > 0.98
