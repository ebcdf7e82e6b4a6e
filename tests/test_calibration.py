"""States, innovations, robust bands and the commands' columns against simulation."""

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose

import unnoise as un
from unnoise.inference.diagnostics import diagnose


def coverage(table, name, truth):
    return np.mean((table[f"{name}_lower"].to_numpy() < truth) & (truth < table[f"{name}_upper"].to_numpy()))


def test_calibration_of_states_that_are_not_read():
    model = un.constant_acceleration(1, 0.1, 1.0)
    truth = un.simulate(model, 20_000, rng=0)
    for verb in (un.filter, un.smooth):
        found = verb(model, truth.y)
        assert_allclose(np.mean(np.abs(found.mean - truth.states) < 1.96 * found.sd, axis=0), 0.95, atol=0.01)


@pytest.mark.parametrize("rows", [30, 300])
def test_calibration_of_the_tests_of_innovations(rows):
    found = [diagnose(z) for z in np.random.default_rng(0).normal(size=(2000, rows, 1))]
    chances = np.array([(one.white_p, one.size_p) for one in found])
    assert_allclose(np.mean(chances < 0.1, axis=0), 0.1, atol=0.025)
    assert np.mean(chances < 0.01, axis=0).max() < 0.025


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
def test_calibration_amid_outliers_and_jumps(verb):
    model, rng = un.local_level(0.1, 1.0), np.random.default_rng(1)
    truth, steps = (
        un.simulate(model, 20_000, rng=rng),
        np.cumsum((rng.random(20_000) < 0.005) * rng.normal(0, 15, 20_000)),
    )
    found = verb(model, truth.y + steps + (rng.random(20_000) < 0.02) * rng.normal(0, 50, 20_000), method=un.Robust())
    assert 0.92 < np.mean(np.abs(found.signal - truth.signal - steps) < 1.96 * found.signal_sd) < 0.97


def test_calibration_of_a_noise_level_that_changes():
    rng, noise_sd = np.random.default_rng(2), np.repeat([0.3, 1.5, 0.3, 1.5], 800)
    y = np.cumsum(0.05 * rng.normal(size=3200)) + noise_sd * rng.normal(size=3200)
    found = un.smooth(un.fit(un.local_level(), y), y, method=un.Robust(adapt=True))
    assert_allclose(np.median((found.noise_sd / noise_sd).reshape(4, -1), axis=1), 1, atol=0.2)


def test_calibration_of_the_commands_with_error_bars(tmp_path):
    rng = np.random.default_rng(3)
    signal, bars = 0.3 * rng.normal(size=(40, 110)).cumsum(axis=1), rng.uniform(0.3, 2, (40, 110))
    y = signal + bars * rng.normal(size=signal.shape)
    columns = {"id": np.arange(40).repeat(100), "t": np.tile(np.arange(100), 40)}
    pd.DataFrame(columns | {"v": y[:, :100].ravel(), "e": bars[:, :100].ravel()}).to_csv(
        tmp_path / "in.csv", index=False
    )
    options = [tmp_path / "in.csv", "--by", "id", "--time", "t", "--value", "v", "--error", "e"]
    un.save_model(un.local_level(), tmp_path / "model.json")
    options += ["--model", tmp_path / "model.json"]
    track = unnoise("smooth", *options).table.sort_values(["id", "t"])
    ahead = unnoise("forecast", *options, "--steps", 10).table.sort_values(["id", "t"])
    shares = coverage(track, "v", signal[:, :100].ravel()), coverage(ahead, "v", y[:, 100:].ravel())
    assert_allclose(shares, 0.95, atol=0.03)


def test_calibration_of_positions(tmp_path):
    made, degree = un.simulate(un.constant_velocity(2, 0.2, 5.0), 2000, rng=4), np.array([111412.0, 55800.0])
    truth, seen = [60, 10] + made.signal / degree, [60, 10] + made.y / degree
    pd.DataFrame({"t": np.arange(2000), "lat": seen[:, 0], "lon": seen[:, 1]}).to_csv(tmp_path / "in.csv", index=False)
    track = unnoise("smooth", tmp_path / "in.csv").table
    assert_allclose([coverage(track, "lat", truth[:, 0]), coverage(track, "lon", truth[:, 1])], 0.95, atol=0.03)
