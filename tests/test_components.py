"""Components against matrix exponentials, known covariance functions and least squares."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.dense import condition_model
from scipy.linalg import block_diag, expm, toeplitz
from scipy.stats import multivariate_normal

import unnoise as un

RNG = np.random.default_rng(0)
TIMES = np.r_[0, np.cumsum([1, 0.3, 0, 2.5, 1e-3, 0.7, 4, 0, 1, 0.2, 1.6, 0.9, 0.4, 2, 1.1])]
Y = RNG.normal(size=len(TIMES)).cumsum()


def from_drift(A, intensity, H, start, times=TIMES):
    """The exact model at the given times, by Van Loan's exponential."""
    A, n = np.array(A, float), len(A)
    steps = np.array([expm(np.block([[-A, np.diag(intensity)], [0 * A, A.T]]) * dt) for dt in np.diff(times)])
    F = np.swapaxes(steps[:, n:, n:], 1, 2)
    return un.LinearGaussian(F, [H], F @ steps[:, :n, n:], 0.25, initial_cov=np.diag(start))


def turn(period, decay=0.0):
    return [[-decay, 2 * np.pi / period], [-2 * np.pi / period, -decay]]


CHAIN, INF = [[0, 1], [0, 0]], np.inf
CASES = {
    "level": (un.local_level(2, 0.5), [[0]], [4], [1], [INF]),
    "trend": (un.local_trend(2, 3, 0.5), CHAIN, [4, 9], [1, 0], [INF, INF]),
    "damped": (un.damped_trend(2, 3, 1.5, 0.5), [[0, 1], [0, -1 / 1.5]], [4, 9], [1, 0], [INF, 6.75]),
    "barely damped": (un.damped_trend(0, 1, 90, 0.5), [[0, 1], [0, -1 / 90]], [0, 1], [1, 0], [INF, 45]),
    "acceleration": (un.constant_acceleration(1, 0.3, 0.5), np.eye(3, k=1), [0, 0, 0.09], [1, 0, 0], [INF] * 3),
    "cycle": (un.cycle(5, 4, 2, 0.5), turn(5, 0.25), [2, 2], [1, 0], [4, 4]),
    "velocity and season": (
        un.constant_velocity(1, 1, 0.5) + un.seasonal(7.3, 0.2, harmonics=2),
        block_diag(CHAIN, turn(7.3), turn(3.65)),
        [0, 1, *[0.04] * 4],
        [1, 0] * 3,
        [INF] * 6,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_discretisation_is_exact_at_unsorted_and_repeated_times(name):
    model, *drift = CASES[name]
    mean, cov, loglik, _ = condition_model(from_drift(*drift), Y[:, None])
    order = RNG.permutation(len(Y))
    estimate = un.smooth(model, Y[order], times=TIMES[order])
    assert_allclose(estimate.mean, mean[order], atol=1e-7)
    assert_allclose(estimate.cov, cov[order], atol=1e-7)
    assert_allclose(estimate.loglik, loglik, rtol=1e-8)


def test_dimensions_are_independent_copies():
    y = RNG.normal(size=(len(TIMES), 2))
    both = un.smooth(un.constant_velocity(2, 0.7, [0.5, 2.0]), y, times=TIMES)
    apart = [un.smooth(un.constant_velocity(1, 0.7, sd), y[:, k], times=TIMES).mean for k, sd in enumerate([0.5, 2.0])]
    assert_allclose(both.mean, np.hstack(apart), atol=1e-10)


def test_autoregression_has_the_covariances_of_its_recursion():
    a, b = 0.5, -0.6
    covariances = [(1 - b) / ((1 + b) * ((1 - b) ** 2 - a * a)), 0.0]
    covariances[1] = covariances[0] * a / (1 - b)
    while len(covariances) < len(Y):
        covariances.append(a * covariances[-1] + b * covariances[-2])
    kept = np.array([0, 1, 2, 5, 6, 7, 8, 12, 13, 15])
    cov = (toeplitz(covariances) + 0.25 * np.eye(len(Y)))[np.ix_(kept, kept)]
    found = un.loglik(un.autoregressive(2, [a, b], 1.0, 0.5), Y[kept], times=10.0 * kept)
    assert_allclose(found, multivariate_normal(cov=cov).logpdf(Y[kept]))


@pytest.mark.parametrize("roots", [[0.6], [0.8, 0.3]])
def test_autoregression_between_steps_keeps_its_poles(roots):
    model = un.autoregressive(len(roots), -np.poly(roots)[1:], 1.0, 0.5, step=1.0)
    lag, rates = np.abs(TIMES[:, None] - TIMES), -np.log(roots)
    impulse = np.convolve(*(r ** np.arange(400.0) for r in [*roots, 0.0][:2]))
    shape = np.exp(-rates[0] * lag)
    if len(roots) == 2:
        shape = (rates[1] * shape - rates[0] * np.exp(-rates[1] * lag)) / (rates[1] - rates[0])
    expected = multivariate_normal(cov=impulse @ impulse * shape + 0.25 * np.eye(len(Y))).logpdf(Y)
    assert_allclose(un.loglik(model, Y, times=TIMES), expected)


def test_fixed_components_are_least_squares():
    """A year of days starts the diffuse filter on nearly collinear rows."""
    t = np.arange(800.0)
    X = RNG.normal(size=(800, 2)) + np.array([0, 1e6])
    waves = [wave(2 * np.pi * k * t / 365.25) for k in (1, 2) for wave in (np.cos, np.sin)]
    design, y = np.column_stack([t**0, t / 800, *waves, X - X.mean(axis=0)]), RNG.normal(size=800)
    estimate = un.smooth(un.local_trend(0, 0, 1) + un.seasonal(365.25, 0, harmonics=2) + un.regression(X), y)
    hat = design @ np.linalg.pinv(design)
    assert_allclose(estimate.signal, hat @ y, atol=1e-4)
    assert_allclose(estimate.signal_sd**2, np.diagonal(hat), rtol=1e-4)


@pytest.mark.parametrize(("period", "rows"), [(12, 60), (52, 200), (365.25, 1500)])
def test_a_fixed_season_is_least_squares_with_all_its_harmonics(period, rows):
    t, y = np.arange(rows), np.random.default_rng(1).normal(size=rows)
    waves = [
        wave(2 * np.pi * k * t / period)
        for k in range(1, 1 + (period // 2 if period < 60 else 12))
        for wave in (np.cos, np.sin)
    ]
    design = np.column_stack([t**0, t / rows, *waves])
    hat = design @ np.linalg.pinv(design, rcond=1e-9)
    estimate = un.smooth(un.local_trend(0, 0, 1) + un.seasonal(period, 0), y)
    assert_allclose(estimate.signal, hat @ y, atol=1e-6)
    assert_allclose(estimate.signal_sd**2, np.diagonal(hat), rtol=1e-6)


def test_regression_forecasts_from_new_rows():
    X = RNG.normal(size=(30, 2))
    ahead = un.forecast(un.regression(X[:27], noise_sd=1e-3), X[:27] @ [2, -1], 3, regressors=X[27:])
    assert_allclose(ahead.signal, X[27:] @ [2, -1], atol=1e-9)


def test_every_spelling_of_the_same_times_gives_one_answer():
    start, model = datetime.datetime(2024, 3, 31, 0, 59, 55, tzinfo=datetime.UTC), un.local_trend(1, 0.5, 0.5)
    dates = [start + datetime.timedelta(seconds=t) for t in TIMES]
    zoned = pd.Series(dates).dt.tz_convert("Europe/Berlin")
    expected = un.smooth(model, Y, times=TIMES).mean
    for times in (dates, zoned, pd.DatetimeIndex(zoned), [d.isoformat() for d in dates], pd.to_timedelta(TIMES, "s")):
        assert_allclose(un.smooth(model, Y, times=times).mean, expected, atol=1e-8)


def test_monthly_dates_are_even_steps():
    y, model = RNG.normal(size=48), un.local_level(0, 1) + un.seasonal(12, 0)
    for months in (pd.date_range("2001", periods=48, freq="MS"), pd.period_range("2001-01", periods=48, freq="M")):
        assert_allclose(un.smooth(model, y, times=months).signal, np.tile(y.reshape(4, 12).mean(axis=0), 4), atol=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 3600.0, 86400.0])
def test_a_diffuse_start_does_not_depend_on_the_unit_of_time(unit):
    def model(unit):
        return un.constant_acceleration(1, 0.05 / unit**2.5, 0.5)

    plain, scaled = un.smooth(model(1), Y, times=TIMES), un.smooth(model(unit), Y, times=TIMES * unit)
    assert_allclose([scaled.signal, scaled.signal_sd], [plain.signal, plain.signal_sd], atol=1e-9)
    assert_allclose(scaled.loglik, plain.loglik - 3 * np.log(unit), atol=1e-8)


@pytest.mark.parametrize("blank", [14, 600, 30_000])
def test_missing_rows_before_the_first_reading_change_nothing(blank):
    model = un.constant_acceleration(1, 0.05, 0.5)
    plain, late = un.smooth(model, Y), un.smooth(model, np.r_[np.full(blank, np.nan), Y])
    assert_allclose(late.signal[blank:], plain.signal, atol=1e-9)
    assert_allclose(late.loglik, plain.loglik, atol=1e-8)


def test_a_rigid_trend_and_regression_are_least_squares_in_any_units():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        times = np.r_[10 ** rng.uniform(-1, 2, 4), np.ones(26)].cumsum()
        X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
        X[: seed % 7] = X[0]
        design = np.c_[np.vander(times / times[-1], 3), X]
        model = un.constant_acceleration(1, 0, 1.0) + un.regression(X * 10 ** rng.uniform(-3, 3, 2))
        found = un.smooth(model, y, times=times * 10 ** rng.uniform(-3, 5))
        assert_allclose(found.signal, design @ np.linalg.lstsq(design, y)[0], atol=1e-6)
