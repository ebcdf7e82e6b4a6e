"""Forecasts of series with long or intricate seasons."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import unnoise as un
from unnoise.inference.shape import measure

WEEK = 168


def office(hours):
    """Working hours on working days, with a dip at noon."""
    hour, day = hours % 24, hours // 24 % 7
    return 10.0 * ((hour >= 8) & (hour < 18) & (day < 5)) - 3.0 * ((hour == 12) & (day < 5))


def swings(rng, rows, memory=0.7):
    return lfilter([1], [1, -memory], rng.normal(size=rows))


def hourly(rows):
    return np.datetime64("2024-01-01T00") + np.arange(rows)


def test_an_exact_pattern_is_recovered_beside_a_trend():
    t = np.arange(5.5 * WEEK)
    shape = measure(t, office(t) + 0.3 * t + 1e6, WEEK, 1.0)
    assert_allclose(shape.at(t + 3 * WEEK), office(t) - office(t[:WEEK]).mean(), atol=0.02)


@pytest.mark.parametrize("memory", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("missing", [0.0, 0.4])
def test_noise_has_no_pattern(memory, missing):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows = WEEK * (3 + seed % 6)
        y = np.where(rng.random(rows) < missing, np.nan, swings(rng, rows, memory))
        assert measure(np.arange(rows, dtype=float), y, WEEK, 1.0).evidence[4:].sum() < 12


@pytest.mark.parametrize("dated", [True, False])
def test_working_days_are_forecast_despite_gaps_and_wild_readings(dated):
    rng, t = np.random.default_rng(0), np.arange(13 * WEEK + 37)
    y = office(t) + 0.5 * swings(rng, len(t)) + 60 * (rng.random(len(t)) < 0.003)
    y[500:700] = y[rng.random(len(t)) < 0.05] = np.nan
    fit, ahead = un.forecast_automatically(y[:-WEEK], WEEK, times=hourly(len(t))[:-WEEK] if dated else None)
    assert fit.model.title.endswith("pattern of 7 days" if dated else "pattern of 168")
    assert np.sqrt(np.mean((ahead.signal - office(t[-WEEK:])) ** 2)) < 0.5


def test_a_pattern_that_has_changed_is_taken_from_the_latest_periods():
    rng, t = np.random.default_rng(1), np.arange(41 * WEEK)
    truth = office(t + 3 * (t > 28 * WEEK))
    ahead = un.forecast_automatically((truth + 0.3 * rng.normal(size=len(t)))[:-WEEK], WEEK, times=hourly(40 * WEEK))[1]
    assert np.abs(ahead.signal - truth[-WEEK:]).max() < 0.6


def test_holidays_and_weekends_in_daily_readings():
    days, rng = pd.date_range("2010-01-01", "2018-06-30"), np.random.default_rng(2)
    closed = (days.month == 12) & (days.day > 20) | (days.month == 8) & (days.day < 15)
    truth = 20 - 6.0 * (days.day_of_week > 4) - 8.0 * closed
    fit, ahead = un.forecast_automatically((truth + rng.normal(size=len(days)))[:-365], 365, times=days[:-365])
    assert "season of 7 days" in fit.model.title and "pattern of 1 year" in fit.model.title
    assert np.abs(ahead.signal - truth[-365:]).mean() < 0.5


@pytest.mark.parametrize("years", [1.6, 4, 14])
def test_a_yearly_wave_amid_weather_is_forecast(years):
    rows, rng = int(365 * years), np.random.default_rng(3)
    truth = 12 + 10 * np.sin(2 * np.pi * np.arange(rows + 365) / 365.25)
    y, days = truth[:rows] + 2.5 * swings(rng, rows), np.datetime64("2001-01-01") + np.arange(rows)
    assert np.sqrt(np.mean((un.forecast_automatically(y, 365, times=days)[1].signal - truth[rows:]) ** 2)) < 2


@pytest.mark.parametrize("weeks", [3, 10])
def test_calibration_of_forecasts_with_a_pattern(weeks):
    covered = []
    for seed in range(15):
        rng, t = np.random.default_rng(seed), np.arange((weeks + 2) * WEEK)
        y = office(t) + swings(rng, len(t)) + 0.05 * swings(rng, len(t), 1.0)
        fit, ahead = un.forecast_automatically(y[: weeks * WEEK], 2 * WEEK, times=hourly(weeks * WEEK))
        assert "pattern" in fit.model.title
        covered.append((ahead.lower < y[-2 * WEEK :]) & (y[-2 * WEEK :] < ahead.upper))
    assert 0.93 < np.mean(covered) < 0.975


@pytest.fixture(scope="module")
def chosen():
    t = np.arange(6 * WEEK)
    y = office(t) + swings(np.random.default_rng(4), len(t))
    return y, hourly(len(t)), *un.forecast_automatically(y, 50, times=hourly(len(t)))


def test_units_offsets_and_the_order_of_rows_do_not_matter(chosen):
    y, times, _, ahead = chosen
    order = np.random.default_rng(5).permutation(len(y))
    moved = un.forecast_automatically(1e-9 * y[order] + 1e-4, 50, times=times[order])[1]
    assert_allclose((moved.signal - 1e-4) * 1e9, ahead.signal, atol=1e-3)
    assert_allclose(moved.reading_sd * 1e9, ahead.reading_sd, rtol=1e-3)


def test_the_fit_and_its_saved_model_forecast_again(chosen, tmp_path):
    y, times, fit, ahead = chosen
    again = un.forecast(fit, y, 50, times=times, method=un.Robust(adapt=True))
    assert_allclose([again.signal, again.upper], [ahead.signal, ahead.upper], atol=1e-6)
    un.save_model(fit, tmp_path / "model.json")
    saved = un.load_model(tmp_path / "model.json")
    assert_allclose(un.forecast_automatically(y, 50, times=times, model=saved)[1].signal, ahead.signal, atol=1e-6)
    later = un.forecast(saved, y[29:], 50, times=times[29:])  # a file that starts elsewhere in the week
    assert np.abs(later.signal - ahead.signal).mean() < 0.5
    fleet = un.forecast(saved, [y, y[:-5]], 50, times=[times, times[:-5]])
    assert_allclose(fleet[0].signal, un.forecast(saved, y, 50, times=times).signal)


def test_times_before_among_and_after_the_readings(chosen):
    y, times, fit, _ = chosen
    hours = np.array([len(y) + 10, -WEEK + 9, 3 * WEEK + 2, 24 * 6 + 10])
    assert_allclose(un.forecast(fit, y, at=times[0] + hours, times=times).signal, office(hours), atol=3.5)


def test_each_column_has_its_own_shape(chosen):
    y, times, _, _ = chosen
    both = pd.DataFrame({"a": y, "b": -np.roll(y, 24)})
    frame, hours = un.forecast_automatically(both, WEEK, times=times)[1].to_frame(), np.arange(WEEK)
    assert np.abs(frame["a_estimate"] - office(hours)).mean() < 0.7
    assert np.abs(frame["b_estimate"] + office(hours - 24)).mean() < 0.7


def test_what_a_pattern_cannot_do_is_refused(chosen):
    y, times, fit, _ = chosen
    for job in (
        lambda: un.smooth(fit, y, times=times),
        lambda: un.smooth_automatically(y, times, model=fit.model),
        lambda: un.filter(fit, [y, y], times=[times, times]),
        lambda: un.simulate(fit, 10),
        lambda: un.OnlineFilter(fit),
    ):
        with pytest.raises(ValueError, match="serves only forecasts"):
            job()
    with pytest.raises(ValueError, match="3 or more whole periods"):
        un.forecast(fit, y[:400], 5, times=times[:400])
    with pytest.raises(ValueError, match="must be dates"):
        un.forecast(fit, y, 5)


@pytest.mark.parametrize("seed", range(4))
def test_working_hours_and_weekends_are_not_changes(seed):
    t = np.arange(4 * WEEK)
    found = un.changepoints(office(t) + 0.5 * swings(np.random.default_rng(seed), len(t), 0.5) + 3 * (t >= 383))
    assert found.periods == (WEEK,)
    assert_allclose(found.locations, [383], atol=2)


def test_a_part_of_the_week_is_not_taken_for_the_whole():
    t = np.arange(5 * WEEK)
    daylight = 8 * np.maximum(np.sin(2 * np.pi * (t - 6) / 24), 0) * np.where(t // 24 % 7 < 5, 1, 0.5)
    for seed in range(12):
        y = daylight + un.simulate(un.local_level(0.02, 1), len(t), rng=seed).y
        assert un.forecast_automatically(y, 5, times=hourly(len(t)))[0].model.title.endswith("pattern of 7 days")
