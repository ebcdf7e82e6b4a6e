"""Maximum likelihood against a general optimiser on the dense likelihood, and against simulation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.dense import condition_model
from scipy.optimize import minimize

import unnoise as un
from unnoise import Free


def test_single_entries_reach_the_maximum_of_the_dense_likelihood():
    def build(a, h, q, r, d):
        return un.LinearGaussian(
            [[a, 0.2], [0, 0.5]], [[1, 0], [h, 1]], [[q, 0], [0, 1]], [[r, 0], [0, r]], None, np.eye(2), None, [0, d]
        )

    y = un.simulate(build(0.8, 0.5, 2.0, 0.7, 3.0), 60, rng=1).y
    fitted = un.fit(build(Free(), Free(), Free(), Free(name="r"), Free()), y)
    best = minimize(
        lambda v: -condition_model(build(v[0], v[1], v[2] ** 2, v[3] ** 2, v[4]), y)[2], [0.8, 0.5, 1.4, 0.8, 3.0]
    )
    assert fitted.converged
    assert_allclose(fitted.loglik, -best.fun, atol=1e-6)
    assert_allclose([fitted.params["transition[0, 0]"], fitted.params["r"]], [best.x[0], best.x[3] ** 2], rtol=1e-3)


def test_a_whole_covariance_of_white_noise_is_the_sample_covariance():
    y = np.random.default_rng(2).normal(size=(200, 3)) @ [[1, 2e3, 0], [0, 1e3, -1e-3], [0, 0, 2e-3]]
    fitted = un.fit(un.LinearGaussian(0, np.zeros((3, 1)), 0, Free(), initial_cov=0), y)
    assert_allclose(fitted.model.observation_cov, y.T @ y / 200, rtol=2e-3)


@pytest.mark.parametrize(
    "model", [un.local_level(), un.local_trend(), un.local_trend() + un.autoregressive(2), un.LinearGaussian(1, 1)]
)
def test_the_same_answer_in_any_units(model):
    y = un.simulate(un.local_trend(0.5, 0.03, 1.0) + un.autoregressive(2, [1.2, -0.7], 1.0), 400, rng=3).y
    plain = un.smooth(un.fit(model, y), y)
    for unit, offset in ((1e-9, 0), (1e6, 0), (1, 1e9)):
        fitted = un.fit(model, y * unit + offset)
        assert fitted.converged
        assert_allclose(un.smooth(fitted, y * unit + offset).signal_sd / unit, plain.signal_sd, rtol=2e-3, atol=1e-4)


def test_the_same_answer_in_any_unit_of_time():
    times = np.random.default_rng(4).exponential(size=300).cumsum()
    y = un.simulate(un.constant_velocity(1, 0.3, 1.0) + un.autoregressive(1, [0.7], 2.0), times=times).y
    model = un.constant_velocity() + un.autoregressive(1)
    found = [
        un.smooth(un.fit(model, y, times=t), y, times=t).signal for t in (times, times * 86400 + 1.7e9, times * 1e-6)
    ]
    assert_allclose(found[1:], [found[0]] * 2, atol=2e-3)


def test_a_variance_that_belongs_at_zero_is_zero():
    y = np.random.default_rng(5).normal(size=300)
    y = y[1:] - 0.3 * y[:-1]
    fitted = un.fit(un.local_level(), y)
    assert fitted.converged
    assert fitted.params["drift_sd"] == 0
    assert_allclose(fitted.params["noise_sd"], y.std(ddof=1), rtol=1e-4)
    assert_allclose(fitted.standard_errors["noise_sd"], y.std(ddof=1) / np.sqrt(2 * 298), rtol=0.01)
    assert "at zero" in fitted.summary()


def test_calibration_of_standard_errors():
    truth = un.local_level(0.5, 1.0)
    fits = [un.fit(un.local_level(), un.simulate(truth, 500, rng=seed).y) for seed in range(400)]
    for name in ("drift_sd", "noise_sd"):
        assert (
            0.92
            < np.mean([abs(f.params[name] - truth.params[name]) < 1.96 * f.standard_errors[name] for f in fits])
            < 0.975
        )
    assert np.mean([f.diagnostics.white for f in fits]) > 0.97
    assert all(f.converged and f.diagnostics.right_size for f in fits)


def test_pooling_maximises_the_sum_of_likelihoods():
    pool = [un.simulate(un.local_level(0.4, 1.0), rows, rng=rows).y + rows for rows in (30, 200, 77)]
    fitted = un.fit(un.local_level(), pool)
    best = minimize(lambda v: -sum(un.loglik(un.local_level(*np.abs(v)), y) for y in pool), [0.4, 1.0])
    assert_allclose(list(fitted.params.values()), np.abs(best.x), rtol=1e-3)


def test_a_fit_can_return_from_another_process():
    fitted = un.fit(un.local_level(), un.simulate(un.local_level(1, 1), 100).y)
    assert pickle.loads(pickle.dumps(fitted)).summary() == fitted.summary()


def test_the_summary_says_when_the_model_is_wrong():
    y = un.simulate(un.local_level(0.1, 0.3) + un.cycle(9, 30, 1.0), 600).y
    assert "not white" in un.fit(un.local_level(), y).summary()
    assert "not of the right size" in un.fit(un.local_level(0.01, 0.1), y).summary()
    good = un.fit(un.local_level() + un.cycle(Free(10)), y)
    assert "are white" in good.summary()
    assert_allclose(good.params["period"], 9, rtol=0.03)


def test_what_the_data_leave_open_has_no_standard_error():
    fitted = un.fit(un.local_level() + un.local_level(), un.simulate(un.local_level(1, 1), 300).y)
    assert (
        np.isinf(fitted.standard_errors["drift_sd"])
        or np.isinf(fitted.standard_errors["drift_sd_2"])
        or 0 in fitted.params.values()
    )
    assert np.isfinite(fitted.standard_errors["noise_sd"])


def test_a_likelihood_without_a_maximum_is_not_converged():
    y = np.random.default_rng(6).normal(size=50).cumsum()
    assert not un.fit(un.local_level(), y.repeat(2), times=np.arange(50).repeat(2)).converged


@pytest.mark.parametrize(
    ("model", "y"), [(un.local_level(), np.full(30, 7.1)), (un.local_trend(), 0.1 * np.arange(-9, 30))]
)
def test_readings_without_noise_come_back_as_they_are(model, y):
    estimate = un.smooth(un.fit(model, y), y)
    assert_allclose(estimate.signal, y, atol=1e-12)
    assert_allclose(estimate.signal_sd, 0, atol=1e-12)


@pytest.mark.parametrize("model", [un.constant_acceleration(), un.local_trend()], ids=["acceleration", "trend"])
@pytest.mark.parametrize(("period", "size"), [(7, 10), (12, 3), (12, 10), (30, 1)])
def test_the_higher_of_two_peaks_is_found(model, period, size):
    """A wave may be followed, or taken for noise."""
    t = np.arange(400)
    y = 30 * (t / 400) ** 3 + size * np.sin(2 * np.pi * t / period) + np.random.default_rng(period).normal(size=400)
    grid = [(fast, noise) for fast in np.geomspace(1e-5, 30, 30) for noise in np.geomspace(0.3, 10, 12)]
    best = max(un.loglik(model.with_values(np.array([0.0, *pair])[-len(model.free) :]), y) for pair in grid)
    assert un.fit(model, y).loglik > best - 0.01
