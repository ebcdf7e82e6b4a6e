"""Choosing a model from simulated and real readings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared

import unnoise as un

KINDS = {
    "level": un.local_level(0.3, 1.0),
    "constant velocity": un.constant_velocity(1, 0.05, 1.0),
    "level + AR(1)": un.local_level(0.02, 0.3) + un.autoregressive(1, [0.7], 1.0),
}


@pytest.mark.parametrize("title", KINDS)
def test_the_true_kind_of_model_is_chosen(title):
    assert un.select_model(un.simulate(KINDS[title], 2000, rng=1).y).model.title == title


@pytest.mark.parametrize(("period", "rows"), [(12, 96), (7, 300), (23.7, 1000), (24, 60_000)])
def test_a_season_is_found_and_forecast(period, rows):
    t, rng = np.arange(rows + 50), np.random.default_rng(2)
    truth = 0.01 * t + 2 * np.sin(2 * np.pi * t / period) + 3 * np.cos(4 * np.pi * t / period)
    fit, ahead = un.forecast_automatically(truth[:rows] + 0.5 * rng.normal(size=rows), 50)
    assert "season" in fit.model.title
    assert np.sqrt(np.mean((ahead.signal - truth[rows:]) ** 2)) < 0.35


def test_daily_and_weekly_seasons_in_dated_readings():
    hours = np.arange(24 * 7 * 9)
    truth = 3 * np.sin(2 * np.pi * hours / 24) + 2 * np.sin(2 * np.pi * hours / 168)
    y, times = (
        truth + np.random.default_rng(3).normal(size=len(hours)),
        pd.date_range("2024", periods=len(hours), freq="h"),
    )
    fit, ahead = un.forecast_automatically(y[:-168], 168, times=times[:-168])
    assert fit.model.title.count("season") == 2
    assert_array_equal(ahead.times, times[-168:].to_numpy())
    assert np.abs(ahead.signal - truth[-168:]).max() < 0.6


@pytest.mark.parametrize(("dated", "years", "freq"), [(True, 12, "MS"), (False, 12, "MS"), (True, 2.3, "3D")])
def test_one_strong_yearly_wave_is_a_season(dated, years, freq):
    times = pd.date_range("2000", end=pd.Timestamp("2000") + pd.Timedelta(days=365 * years), freq=freq)
    year = (times - times[0]).days.to_numpy() / 365.25
    y = 2 * year + 12 * np.sin(2 * np.pi * year) + np.random.default_rng(5).normal(size=len(year))
    title = un.select_model(y, times if dated else None).model.title
    assert title.endswith("season of 1 year" if dated else "season of 12")


def test_the_choice_does_not_depend_on_units():
    y, t = un.simulate(KINDS["constant velocity"], 500, rng=4).y, np.arange(500.0)
    y[100] += 30
    plain, moved = un.smooth_automatically(y, t)[1], un.smooth_automatically(y * 1e-9 + 1e-3, t * 3600 + 1.7e9)[1]
    assert_allclose((moved.signal - 1e-3) * 1e9, plain.signal, atol=1e-3)
    assert_array_equal(moved.outlier, plain.outlier)


@pytest.mark.parametrize("title", ["level", "constant velocity"])
def test_calibration_with_everything_learnt(title):
    covered = []
    for seed in range(12):
        truth, rng = un.simulate(KINDS[title], 600, rng=seed), np.random.default_rng(seed + 99)
        estimate = un.smooth_automatically(truth.y + (rng.random(600) < 0.02) * rng.normal(0, 50, 600))[1]
        covered.append((estimate.lower < truth.signal) & (truth.signal < estimate.upper))
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("rows", [3, 5, 11, 25, 45, 300])
@pytest.mark.parametrize(
    "shape", [lambda t: 0 * t + 4.2, lambda t: 0.1 * t, lambda t: 1.0 * (t > len(t) // 2), lambda t: t * t]
)
def test_short_and_noiseless_series_come_back(rows, shape):
    y = shape(np.arange(rows, dtype=float))
    estimate = un.smooth_automatically(y)[1]
    assert_allclose(estimate.signal, y, atol=1e-6 if rows > 10 else np.ptp(y) / 2)
    assert np.isfinite(estimate.signal_sd).all()


def test_rounding_widens_the_band_but_a_switch_does_not():
    truth = np.arange(600) / 40
    assert_allclose(np.median(un.smooth_automatically(np.round(truth))[1].signal_sd), 12**-0.5, rtol=0.1)
    switch = 100.0 * (truth > 7)
    switch[50] = 900
    assert np.median(un.smooth_automatically(switch)[1].signal_sd) < 1


def test_a_track_that_is_only_joined_up_keeps_a_band():
    log = pd.read_csv(shared("data/tracking/gps_cerknica_lake.csv"))
    metres = log[["lat", "lon"]].to_numpy() * [111_000, 77_500]
    fit, estimate = un.smooth_automatically(metres, pd.to_datetime(log["time"]))
    assert fit.model.noise_sd < fit.model.least_noise_sd
    assert np.median(estimate.signal_sd) >= fit.model.least_noise_sd
    given = un.smooth_automatically(metres, pd.to_datetime(log["time"]), model=fit.model)[1]
    assert_allclose(np.median(given.signal_sd), fit.model.least_noise_sd, rtol=0.01)


def test_the_altimeter_log():
    log = pd.read_csv(shared("data/tracking/rocket_juno3_altimeter.csv"))
    estimate = un.smooth_automatically(log["altitude"], log["time"])[1]
    assert_array_equal(estimate.outlier, (log["altitude"] > 3300) | (log["altitude"] < -100))
    assert 3190 < estimate.signal.max() < 3220


def error_ratio(estimate, truth, y):
    return np.linalg.norm(estimate.signal - truth) / np.linalg.norm(y - truth)


@pytest.mark.parametrize(("period", "phases", "dated"), [(12, [11], False), (12, [11], True), (7, [5, 6], True)])
def test_a_spike_that_keeps_to_a_season_is_forecast(period, phases, dated):
    t, rng = np.arange(9 * period), np.random.default_rng(period)
    truth = 0.02 * t + 25.0 * np.isin(t % period, phases)
    y, past = truth + rng.normal(size=len(t)), slice(-period)
    y[17] -= 40
    times = pd.date_range("2015", periods=len(t), freq="MS" if period == 12 else "D")[past] if dated else None
    assert np.abs(un.forecast_automatically(y[past], period, times=times)[1].signal - truth[-period:]).max() < 2
    assert_array_equal(np.flatnonzero(un.smooth_automatically(y[past], times)[1].outlier), [17])


def test_a_glitch_at_no_customary_period_stays_an_outlier():
    y = un.simulate(KINDS["level"], 400, rng=6).y
    y[10::25] += 30
    assert_array_equal(np.flatnonzero(un.smooth_automatically(y)[1].outlier), np.arange(10, 400, 25))


@pytest.mark.parametrize("rows", [100, 1000])
@pytest.mark.parametrize("kind", ["yes or no", "rounded", "counts"])
def test_readings_in_whole_steps_are_smoothed_like_others(kind, rows):
    rng, wave = np.random.default_rng(rows), np.sin(9 * np.linspace(0, 1, rows))
    truth, y = {
        "yes or no": (0.5 + 0.45 * wave, 1.0 * (rng.random(rows) < 0.5 + 0.45 * wave)),
        "rounded": (3 * wave, np.round(3 * wave + 0.3 * rng.normal(size=rows))),
        "counts": (1.1 + wave, 1.0 * rng.poisson(1.1 + wave)),
    }[kind]
    estimate = un.smooth_automatically(y)[1]
    assert error_ratio(estimate, truth, y) < (0.8 if rows == 100 else 0.35)
    assert estimate.outlier.sum() <= 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shape", [lambda t: 100 * np.exp(-0.3 * np.abs(t)) * (t >= 0), lambda t: 20 * np.exp(-t * t / 5)]
)
def test_a_shock_or_a_narrow_peak_is_followed(shape, seed):
    truth = shape(np.arange(100.0) - 30)
    y = truth + np.random.default_rng(seed).normal(size=100)
    y[70] += 20
    estimate = un.smooth_automatically(y)[1]
    assert_array_equal(np.flatnonzero(estimate.outlier), [70])
    assert np.abs(estimate.signal - truth).max() < 5


def test_noise_with_a_short_memory_is_not_passed_off_as_signal():
    rng = np.random.default_rng(7)
    truth = un.simulate(un.local_level(0.05, 0.0), 1000, rng=rng).y
    y = truth + un.simulate(un.autoregressive(1, [0.3], 1.0, 0.0), 1000, rng=rng).y
    assert error_ratio(un.smooth_automatically(y)[1], truth, y) < 0.7


def awkward_log(rng):
    """Readings, times and error bars of a kind that sensors do write."""
    rows, columns = rng.choice([4, 9, 12, 17, 45, 130]), 1 + (rng.random() < 0.2)
    shape, t = (rows, columns), np.arange(rows)[:, None]
    y = [
        (rng.random(shape) < rng.choice([0.03, 0.1, 0.3])) * rng.exponential(5, shape),
        np.round(3 * np.sin(t / rng.uniform(1, 20)) + rng.choice([0, 0.05, 0.5]) * rng.normal(size=shape)),
        rng.standard_cauchy(shape),
        rng.normal(size=(7, columns))[t[:, 0] % 7] * (1 + (t > rows // 2)),
        np.exp(rng.normal(size=shape).cumsum(axis=0)),
    ][rng.integers(5)]
    y = (y.cumsum(axis=0) if rng.random() < 0.3 else y) * 10.0 ** rng.choice([-12, 0, 0, 9]) + rng.choice([0, 0, 1e3])
    y[4:][rng.random((rows - 4, columns)) < rng.choice([0, 0, 0.4])] = np.nan
    times = [None, rng.exponential(size=rows).cumsum(), rng.integers(0, rows, rows), rng.pareto(0.5, rows).cumsum()]
    bars = rng.uniform(0.1, 1, shape) * np.nanstd(y) if rng.random() < 0.15 else None
    return y, times[rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])], bars


@pytest.mark.parametrize("seed", range(40))
def test_any_log_gets_a_finite_answer(seed):
    y, times, bars = awkward_log(np.random.default_rng(seed))
    track = un.smooth_automatically(y, times, bars)[1]
    ahead = un.forecast_automatically(y, 3, times=times, error_sd=bars)[1]
    assert np.isfinite([track.signal, track.signal_sd]).all() and np.isfinite([ahead.lower, ahead.upper]).all()
    assert np.nanmedian(np.abs(track.signal - y)) <= np.nanmax(y) - np.nanmin(y) + 1e-12 * np.nanmax(np.abs(y))


def test_calibration_of_forecasts_whose_swings_grow_with_their_level():
    t, covered = np.arange(108), []
    for seed in range(20):
        rng = np.random.default_rng(100 + seed)
        logs = 0.015 * t + 0.02 * rng.normal(size=108).cumsum() + 0.15 * rng.normal(size=4)[t % 4]
        y = 100 * np.exp(logs + 0.015 * rng.normal(size=108))
        ahead = un.forecast_automatically(y[:100], 8)[1]
        covered.append((ahead.lower < y[100:]) & (y[100:] < ahead.upper))
    assert 0.9 < np.mean(covered) <= 0.99


@pytest.mark.parametrize("dated", [False, True])
def test_a_long_series_is_forecast_from_its_end_as_from_all_of_it(dated):
    t, rng = np.arange(70_000), np.random.default_rng(9)
    y = pd.Series(0.1 * rng.normal(size=len(t)).cumsum() + rng.normal(0, 3, 7)[t % 7] + rng.normal(size=len(t)))
    times = pd.date_range("1800", periods=len(t)) if dated else None
    fit, ahead = un.forecast_automatically(y, 9, times=times, robust=False)
    whole = un.forecast(fit, y, 9, times=times)
    assert ahead.loglik > 0.7 * whole.loglik  # it ran on fewer rows
    assert_allclose(ahead.signal, whole.signal, atol=0.05)
    assert_allclose(ahead.reading_sd, whole.reading_sd, rtol=0.01)
    assert ahead.to_frame().index.equals(whole.to_frame().index)
    assert_array_equal(ahead.times, whole.times)


def test_readings_all_at_one_time_give_their_mean():
    y = 1.0 * (np.random.default_rng(0).random(400) < 0.4)
    assert_allclose(un.smooth_automatically(y, np.zeros(400))[1].signal, y.mean())
