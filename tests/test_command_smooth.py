"""`unnoise smooth` from file to table, against the truth behind simulated logs."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared

SUFFIXES = ["", "_estimate", "_sd", "_lower", "_upper", "_outlier"]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture
def walk(tmp_path):
    rng = np.random.default_rng(3)
    truth = 20 + 0.2 * rng.normal(size=400).cumsum()
    frame = pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=400, freq="10min"), "v": truth + rng.normal(size=400)}
    )
    frame.loc[[50, 200], "v"] = 90, np.nan
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "walk.csv", index=False)
    return tmp_path / "walk.csv", frame, truth


def test_one_row_for_each_input_row_in_time_order(walk):
    path, frame, truth = walk
    done = unnoise("smooth", path)
    table = done.table
    assert list(table) == ["time", *("v" + suffix for suffix in SUFFIXES)]
    assert_array_equal(pd.to_datetime(table.time), frame.time)
    assert_array_equal(table.v, frame.v)
    assert np.flatnonzero(table.v_outlier).tolist() == [50] and "2024-01-01 08:20" in done.err
    assert rms(table.v_estimate - truth) < 0.4 and np.mean((table.v_lower < truth) & (truth < table.v_upper)) > 0.88
    assert "A step is 10 minutes" in done.err
    assert not unnoise("smooth", path, "--no-robust").table.v_outlier.any()


def test_columns_are_modelled_apart_and_in_any_units(walk):
    path, frame, _ = walk
    frame.assign(w=1e-6 * frame.v).to_csv(path, index=False)
    table = unnoise("smooth", path, "--value", "v", "--value", "w").table
    assert list(table) == ["time", *(name + suffix for name in "vw" for suffix in SUFFIXES)]
    assert_allclose(1e6 * table.w_estimate, table.v_estimate, atol=1e-3)


def test_error_bars_weigh_the_readings(tmp_path):
    rng = np.random.default_rng(4)
    truth, sd = np.sin(np.arange(300) / 30), rng.choice([0.05, 2.0], 300)
    pd.DataFrame({"t": range(300), "v": truth + sd * rng.normal(size=300), "e": sd}).to_csv(
        tmp_path / "e.csv", index=False
    )
    assert rms(unnoise("smooth", tmp_path / "e.csv", "--error", "e").table.v_estimate - truth) < 0.03


def test_a_saved_model_is_used_again(walk, tmp_path):
    path, frame, _ = walk
    first = json.loads(unnoise("smooth", path, "--save-model", tmp_path / "model.json", "--json").out)
    frame[:50].to_csv(path, index=False)
    for command in ("smooth", "forecast"):
        again = json.loads(unnoise(command, path, "--model", tmp_path / "model.json", "--json").out)
        assert (again["model"], again["params"]) == (first["model"], first["params"])


@pytest.mark.parametrize("start", [179.98, 10.0, 359.98])
def test_a_track_is_smoothed_in_metres_across_the_date_line(tmp_path, start):
    rng, t = np.random.default_rng(5), np.arange(300)
    degree = np.array([111412.0, 55800.0])  # metres at 60 degrees north
    truth = np.array([60, start]) + np.outer(t, [6, 8]) / degree
    seen = truth + 5 * rng.normal(size=truth.shape) / degree
    seen[100] = 0
    west = 0 if start > 180 else -180
    frame = pd.DataFrame({"time (s)": t, "lat": seen[:, 0], "lon": (seen[:, 1] - west) % 360 + west})
    frame.to_csv(tmp_path / "track.csv", index=False)
    saved = tmp_path / "model.json"
    table = unnoise("smooth", tmp_path / "track.csv", "--plot", tmp_path / "map.png", "--save-model", saved).table
    sure = unnoise("smooth", tmp_path / "track.csv", "--model", saved).table  # no doubt, so both axes have one band
    errors = ((table[["lat_estimate", "lon_estimate"]] - truth + 180) % 360 - 180) * degree
    assert rms(errors) < 1.5 and table.lon_estimate.between(west, west + 360).all()
    assert_allclose(table.speed, 10, atol=0.3)
    assert_allclose(sure.lat_sd * degree[0], sure.lon_sd * degree[1], rtol=0.02)
    assert np.flatnonzero(table.lat_outlier).tolist() == [100]
    assert_array_equal(table.lon, frame.lon)


@pytest.mark.parametrize("values", [[5] * 30, [1, 2, 4], [0] * 12])
def test_constant_and_tiny_series(tmp_path, values):
    (tmp_path / "few.csv").write_text("v\n" + "\n".join(map(str, values)))
    table = unnoise("smooth", tmp_path / "few.csv", "--report", tmp_path / "few.html").table
    assert table.v_estimate.between(min(values) - 1e-9, max(values) + 1e-9).all()


def test_the_rocket_altimeter():
    path = shared("data/tracking/rocket_juno3_altimeter.csv")
    table = unnoise("smooth", path, "--time", "time", "--value", "altitude").table
    assert len(table) == 611 and table.altitude_outlier[table.altitude.abs().gt(4000) | table.altitude.lt(-100)].all()
    assert 3100 < table.altitude_estimate.max() < 3250 and table.altitude_estimate.min() > -10


def test_speed_from_a_car_s_held_fixes_agrees_with_its_speedometer():
    path = shared("data/tracking/car_gps_imu_2014-02-14.csv")
    assert np.median(np.abs(3.6 * unnoise("smooth", path, "--time", "time").table.speed - pd.read_csv(path).speed)) < 3
