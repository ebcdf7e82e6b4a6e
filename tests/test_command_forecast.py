"""`unnoise forecast`: future times, seasons and bands."""

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_array_equal


@pytest.fixture
def forecast(tmp_path):
    def forecast(times, *options, values=None):
        values = np.random.default_rng(0).normal(size=len(times)) if values is None else values
        pd.DataFrame({"time": times, "v": values}).to_csv(tmp_path / "log.csv", index=False)
        return unnoise("forecast", tmp_path / "log.csv", *options)

    return forecast


def test_a_season_is_found_and_carried_on(forecast):
    t, months = np.arange(168), pd.date_range("2010-01-01", periods=168, freq="MS")
    truth = 0.1 * t + 3 * np.sin(2 * np.pi * t / 12)
    y = truth + 0.3 * np.random.default_rng(1).normal(size=168)
    done = forecast(months[:144], "--steps", 24, values=y[:144])
    table = done.table
    assert list(table) == ["time", "v_estimate", "v_sd", "v_lower", "v_upper"] and "of 1 year" in done.err
    assert np.abs(table.v_estimate - truth[144:]).max() < 0.4
    assert np.mean((table.v_lower < y[144:]) & (y[144:] < table.v_upper)) > 0.85 and table.v_sd.max() < 0.5


@pytest.mark.parametrize("gap", ["MS", "ME", "QS", "YS", "B", "D", "W", "15min", "250ms"])
def test_future_dates_follow_the_calendar(forecast, gap):
    times = pd.date_range("1990-01-01", periods=42, freq=gap)
    assert_array_equal(pd.to_datetime(forecast(times[:30]).table.time), times[30:])


def test_future_numbers_are_written_like_the_past(forecast):
    assert forecast(range(1990, 2020), "--steps", 2).out.splitlines()[1].startswith("2020,")
    assert forecast(np.round(np.arange(30) * 0.05, 2), "--steps", 3).table.time.tolist() == [1.5, 1.55, 1.6]
    table = forecast(1_700_000_000 + 60 * np.arange(30), "--steps", 1).table
    assert (table.time[0], table.time_utc[0]) == (1_700_001_800, "2023-11-14T22:43:20Z")


def test_until(forecast):
    days = pd.date_range("2024-01-01", periods=30)
    assert forecast(days, "--until", "2024-02-02").table.time.tolist() == ["2024-01-31", "2024-02-01", "2024-02-02"]
    for bad in (["--until", "2024-01-05"], ["--until", "7"], ["--until", "9024-01-01"], ["--steps", 0]):
        assert forecast(days, *bad).code == 2
