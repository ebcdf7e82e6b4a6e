"""Filtering, smoothing, forecasting and sampling against dense Gaussian conditioning."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference.dense import condition_model

import unnoise as un
from unnoise.inference.engine import any_size

SIZES = [(1, 1), (2, 1), (3, 3), (4, 2), (9, 2), (13, 1), (21, 5)]


def random_case(seed, n, m, rows=14, varying=False, diffuse=False, singular=False, missing=0.2):
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return rng.normal(size=(rows, *shape) if varying else shape)

    def covariance(size, rank):
        root = draw(size, rank)
        return root @ np.swapaxes(root, -1, -2) / rank

    start = np.diag(np.where(diffuse & (np.arange(n) < 2), np.inf, 2.0))
    Q, R = covariance(n, max(n // 3, 1) if singular else n + 2), covariance(m, m + 2) + 0.1 * np.eye(m)
    F = 0.95 * np.linalg.qr(draw(n, n))[0]
    model = un.LinearGaussian(F, draw(m, n), Q, R, rng.normal(size=n), start, draw(n), draw(m))
    y = 3 * rng.normal(size=(rows, m))
    y[2:][rng.random((rows - 2, m)) < missing] = np.nan
    return model, y


def assert_smooths_exactly(model, y, tolerance=1e-7, **options):
    extra = options["error_sd"] ** 2 if "error_sd" in options else None
    mean, cov, loglik, _ = condition_model(model, y, extra)
    estimate = un.smooth(model, y, **options)
    assert_allclose(estimate.mean, mean, atol=tolerance, rtol=tolerance)
    assert_allclose(estimate.cov, cov, atol=tolerance, rtol=tolerance)
    assert_array_equal(estimate.cov, np.swapaxes(estimate.cov, 1, 2))
    assert_allclose([estimate.loglik, un.loglik(model, y, **options)], loglik, rtol=tolerance)
    H = np.broadcast_to(model.observation, (len(y), *model.observation.shape[-2:]))
    assert_allclose(estimate.signal, (H @ mean[..., None])[..., 0] + model.observation_offset, atol=10 * tolerance)
    assert_allclose(estimate.signal_sd**2, np.einsum("tki,tij,tkj->tk", H, cov, H), atol=10 * tolerance)


@pytest.mark.parametrize(("n", "m"), SIZES)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    varying=st.booleans(),
    diffuse=st.booleans(),
    singular=st.booleans(),
    lanes=st.booleans(),
)
def test_smoother_equals_dense_conditioning(n, m, seed, varying, diffuse, singular, lanes):
    with any_size(lanes):
        assert_smooths_exactly(*random_case(seed, n, m, 14, varying, diffuse, singular))


@pytest.mark.parametrize(("n", "m"), SIZES)
def test_filter_equals_conditioning_on_the_past(n, m):
    model, y = random_case(1, n, m, diffuse=True)
    estimate = un.filter(model, y)
    for t in range(2, len(y)):
        mean, cov, _, _ = condition_model(model, y[: t + 1])
        assert_allclose(estimate.mean[t], mean[-1], atol=1e-8)
        assert_allclose(estimate.cov[t], cov[-1], atol=1e-8)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (4, 2), (9, 2)])
def test_a_settled_covariance_wakes_at_a_gap(n, m):
    model, y = random_case(2, n, m, rows=260, missing=0)
    y[150, 0] = y[151] = np.nan
    assert_smooths_exactly(model, y, 1e-9)


def test_error_bars_add_to_the_noise():
    model, y = random_case(3, 3, 3)
    assert_smooths_exactly(model, y, error_sd=np.random.default_rng(0).uniform(0, 3, y.shape))


def test_an_arma_read_without_noise_smooths_stably():
    """Its smoother gain is unstable, which ruins the usual backward recursion."""
    shock = np.outer([1, 0.4], [1, 0.4])
    model = un.LinearGaussian([[0.7, 1], [0, 0]], [[1, 0]], shock, 0.0, initial_cov=shock + np.diag([2.0, 0]))
    y = un.simulate(model, 600).y[:, None]
    y[30] = np.nan
    assert_smooths_exactly(model, y, 1e-9)


def test_a_large_model_with_a_wide_prior_and_a_long_gap():
    rng = np.random.default_rng(4)
    F, H = np.linalg.qr(rng.normal(size=(10, 10)))[0], rng.normal(size=(1, 10))
    y = rng.normal(size=(70, 1))
    y[:25] = np.nan
    wide, flat = (
        un.smooth(un.LinearGaussian(F, H, 1e-3 * np.eye(10), 1.0, initial_cov=P), y) for P in (1e14 * np.eye(10), None)
    )
    mean, cov, _, _ = condition_model(un.LinearGaussian(F, H, 1e-3 * np.eye(10), 1.0), y)
    for estimate in (wide, flat):
        assert_allclose(estimate.mean, mean, atol=1e-6)
        assert_allclose(estimate.cov, cov, atol=1e-6)


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0.0), (1e15, 0.0), (1.0, 1e9)])
def test_units_and_offsets_change_nothing(unit, offset):
    y = np.random.default_rng(5).normal(size=300).cumsum()
    plain = un.smooth(un.local_trend(0.5, 0.1, 1.0), y)
    moved = un.smooth(un.local_trend(0.5 * unit, 0.1 * unit, unit), y * unit + offset)
    assert_allclose((moved.signal - offset) / unit, plain.signal, atol=1e-5 if offset else 1e-11)
    assert_allclose(moved.cov / unit**2, plain.cov, atol=1e-12)


def test_what_the_readings_cannot_tell_apart_stays_infinite():
    y = np.random.default_rng(6).normal(size=40)
    two, one = un.smooth(un.local_level(0.3, 1.0) + un.local_level(0.4), y), un.smooth(un.local_level(0.5, 1.0), y)
    assert np.isinf(two.sd).all()
    assert_allclose([two.signal, two.signal_sd], [one.signal, one.signal_sd], atol=1e-12)
    assert_array_equal(np.isinf(un.filter(un.local_trend(1, 1, 1), y).sd[:2]), [[False, True], [False, False]])


def test_inputs_act_as_offsets_in_filter_and_smoother():
    rng = np.random.default_rng(7)
    u, y, B, D = rng.normal(size=(20, 2)), rng.normal(size=(20, 1)), rng.normal(size=(2, 2)), rng.normal(size=(1, 2))
    parts = (0.9 * np.eye(2), [[1, 2]], np.eye(2), 1.0, None, np.eye(2))
    driven = un.LinearGaussian(*parts, control=B, feedthrough=D)
    mean = condition_model(un.LinearGaussian(*parts, u @ B.T, u @ D.T), np.vstack([y[:17], np.full((3, 1), np.nan)]))[0]
    assert_allclose(un.smooth(driven, y[:17], inputs=u[:17]).mean, mean[:17], atol=1e-10)
    assert_allclose(un.forecast(driven, y[:17], 3, inputs=u[:17], future_inputs=u[17:]).mean, mean[17:], atol=1e-10)


def test_forecast_is_conditioning_on_missing_rows():
    model, y = random_case(8, 4, 2)
    mean, cov, _, _ = condition_model(model, np.vstack([y, np.full((5, 2), np.nan)]))
    ahead = un.forecast(model, y, steps=5)
    assert_allclose(ahead.mean, mean[-5:], atol=1e-9)
    assert_allclose(ahead.reading_sd**2, ahead.signal_sd**2 + np.diagonal(model.observation_cov))
    assert_allclose(un.forecast(model, y, at=[18, 3]).cov, cov[[18, 3]], atol=1e-9)


def test_calibration_of_sampled_paths():
    model, y = random_case(9, 2, 1, rows=6, diffuse=True)
    mean, _, _, cov = condition_model(model, y)
    paths = un.sample_paths(model, y, 4000).reshape(4000, -1)
    z = np.linalg.solve(np.linalg.cholesky(cov), (paths - mean.ravel()).T)
    assert_allclose(z.mean(axis=1), 0, atol=4 / 4000**0.5)
    assert_allclose(np.cov(z), np.eye(12), atol=0.08)


def test_calibration_of_bands():
    model = un.local_trend(0.3, 0.05, 1.0)
    times = np.random.default_rng(10).exponential(size=20_000).cumsum()
    truth = un.simulate(model, times=times, rng=11)
    for verb in (un.filter, un.smooth):
        estimate = verb(model, truth.y, times=times)
        assert 0.94 < np.mean((estimate.lower < truth.signal) & (truth.signal < estimate.upper)) < 0.96
    paths = [un.simulate(model, 30, rng=seed).y for seed in range(1500)]
    ahead = [un.forecast(model, y[:25], 5) for y in paths]
    assert 0.93 < np.mean([(f.lower < y[25:]) & (y[25:] < f.upper) for f, y in zip(ahead, paths, strict=True)]) < 0.97


def test_times_that_are_even_up_to_summed_rounding_suit_a_fixed_step():
    model, y = random_case(13, 2, 1, rows=3000)
    assert_array_equal(un.smooth(model, y, times=np.full(3000, 0.1).cumsum()).mean, un.smooth(model, y).mean)


def test_frames_come_back_as_they_came():
    index = pd.date_range("2024-01-31", periods=6, freq="ME", name="month")
    y, model = pd.Series([1, 2, None, 4, 5, 6], index, dtype="Float64", name="sales"), un.local_level(1, 1)
    frame = un.smooth(model, y).to_frame()
    assert frame.index.equals(index)
    assert list(frame)[:5] == ["sales", "sales_estimate", "sales_sd", "sales_lower", "sales_upper"]
    polars = un.smooth(model, pl.Series("sales", [1, 2, None, 4, 5, 6])).to_frame()
    assert_allclose(polars["sales_estimate"].to_numpy(), frame["sales_estimate"])
    for times in (None, index):
        assert list(un.forecast(model, y, 2, times=times).to_frame().index.strftime("%F")) == [
            "2024-07-31",
            "2024-08-31",
        ]


@pytest.mark.parametrize("timed", [False, True])
def test_memory(timed):
    rng = np.random.default_rng(12)
    y, times = rng.normal(size=(400_000, 2)), rng.exponential(size=400_000).cumsum() if timed else None
    model, peaks = un.constant_velocity(2, 1.0, 1.0), {}
    for verb in (un.loglik, un.smooth):
        verb(model, y[:9], times=times[:9] if timed else None)
        tracemalloc.start()
        result = verb(model, y, times=times)
        peaks[verb] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[un.loglik] < 1e6
    assert peaks[un.smooth] < 2.5 * (result.mean.nbytes + result.cov.nbytes)
