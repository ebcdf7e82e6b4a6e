"""`denoise` and its command."""

import numpy as np
import pandas as pd
import pytest
from commands import unnoise
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared
from reference.network_series import network_series, nmse

import unnoise as un
from unnoise.denoising import breaks, contest, job
from unnoise.denoising.fitting import Fitter
from unnoise.inference.nonlinear.running import Diverged

RINGING = un.LinearGaussian([[1.5, -0.8], [1, 0]], [[1, 0]], np.diag([1.0, 0]), 3.0, [0, 0], 9 * np.eye(2))


def wave(rows, seed=0):
    x = np.sin(np.arange(rows) / 7)
    return x, x + np.random.default_rng(seed).normal(0, 0.3, rows)


def logistic(rows):
    x = np.full(rows, 0.3)
    for t in range(1, rows):
        x[t] = 3.9 * x[t - 1] * (1 - x[t - 1])
    return x


def mackey_glass(rows, every):
    x = [1.2] * 35
    for _ in range(2 * every * (rows + 100)):
        x.append(x[-1] + 0.1 * x[-35] / (1 + x[-35] ** 10) - 0.05 * x[-1])
    return np.array(x[:: 2 * every][-rows:])


def covered(found, x):
    return np.mean((found.lower < x) & (x < found.upper))


def benchmark(name):
    return np.loadtxt(shared(f"data/nonlinear/{name}.csv"), delimiter=",", skiprows=1)[:, 1]


def test_the_reference_experiment():
    x, y = network_series(11)
    found = un.denoise(y)
    assert nmse(found.mean, x) < 0.11 and found.model.hidden > 0
    assert_allclose(found.noise_sd, 0.5**0.5, rtol=0.05)
    assert 0.92 < np.mean((found.lower < x) & (x < found.upper)) < 0.98


def test_the_laser():
    y = benchmark("santa_fe_laser")
    assert np.mean((un.denoise(y).prediction - y)[1000:] ** 2) / y[1000:].var() < 0.03


@pytest.mark.parametrize("seed", [0, 1])
def test_sunspots_are_predicted_better_than_by_nine_lags(seed):
    y = benchmark("sunspots_yearly")
    errors = (un.denoise(y, rng=seed).prediction - y) ** 2 / 1535
    assert errors[221:256].mean() < 0.123 and errors[256:280].mean() < 0.342


def test_calibration_and_error_beside_the_true_model():
    inside, ratios = [], []
    for seed in range(8):
        truth = un.simulate(RINGING, 300, rng=seed)
        found = un.denoise(truth.y)
        inside.append(np.abs(found.mean - truth.signal) < 1.96 * found.sd)
        ratios.append(np.var(found.mean - truth.signal) / np.var(un.smooth(RINGING, truth.y).signal - truth.signal))
    assert 0.92 < np.mean(inside) < 0.98 and np.mean(ratios) < 1.1


def test_calibration_on_chaotic_series():
    shares, rng = [], np.random.default_rng(7)
    for x, noise in ((mackey_glass(300, 6), 0.15), (mackey_glass(300, 3), 0.5), (logistic(250), 0.15)):
        shares.append(covered(un.denoise(x + rng.normal(0, noise * x.std(), len(x))), x))
    assert min(shares) > 0.88 and 0.92 < np.mean(shares) < 0.99


def test_calibration_on_short_series_with_a_jump():
    shares = []
    for seed in range(16):
        truth, leap = un.simulate(RINGING, 45, rng=seed), 1e4 * (np.arange(45) > 20)
        shares.append(covered(un.denoise(truth.y + leap), truth.signal + leap))
    assert 0.9 < np.mean(shares) < 0.99


def test_predictions_use_only_the_past():
    y = network_series(0, 300)[1]
    changed = np.append(y[:200], 50 + 9 * y[200:260])
    assert_array_equal(un.denoise(changed).prediction[:201], un.denoise(y).prediction[:201])


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0.0), (1e6, 1e9)])
def test_units_do_not_matter(unit, offset):
    y = un.simulate(RINGING, 300).y
    plain, scaled = un.denoise(y), un.denoise(unit * y + offset)
    assert np.abs(((scaled.mean - offset) / unit - plain.mean) / plain.sd).max() < 1e-3
    assert_allclose(scaled.sd / abs(unit), plain.sd, rtol=1e-3)


def test_gaps_are_bridged_and_the_model_forecasts():
    x, y = wave(440)
    y[:5], y[150:190], y[::9] = np.nan, np.nan, np.nan
    found = un.denoise(y[:400])
    assert np.std(found.mean - x[:400]) < 0.06 and np.abs((found.mean - x[:400]) / found.sd).max() < 4
    assert np.isfinite(found.prediction[6:]).all()
    assert np.abs(un.forecast(found.model, y[:400], 40).signal - x[400:]).max() < 0.15
    kept = np.flatnonzero(y[:400] == y[:400])[::-1]
    assert np.abs(un.denoise(y[kept], times=kept * 0.1).mean - x[kept]).max() < 0.15


def test_noise_alone_gives_a_constant_and_a_clean_signal_stays():
    found = [un.denoise(np.random.default_rng(seed).normal(5, 1, 100)) for seed in range(8)]
    assert sum(np.abs(one.mean - 5).max() < 0.5 and "No pattern" in one.summary() for one in found) >= 7
    x = wave(200)[0]
    assert_allclose(un.denoise(x).mean, x, atol=1e-6)


@pytest.mark.parametrize(
    "y", [[3.0], [1.0, 2.0], [2.0] * 40, [np.nan, 1, 3, 2, 5], np.arange(30.0), [0] * 50 + [1] * 50, [0] * 70 + [1]]
)
def test_short_and_degenerate_series(y):
    found = un.denoise(y)
    assert np.isfinite(found.mean).all() and not np.isnan(found.sd).any()
    assert not np.any(np.abs(found.mean - y) > 9 * np.hypot(found.sd, found.noise_sd) + 1e-6)


def test_wild_readings_are_set_aside():
    x, y = wave(200)
    found = un.denoise(np.where(np.isin(np.arange(200), [2, 90, 150, 151]), -999.0, y))
    assert np.flatnonzero(found.outlier).tolist() == [2, 90, 150, 151] and np.std(found.mean - x) < 0.08


@pytest.mark.parametrize(("row", "size"), [(50, 6.0), (50, 1e7), (3, -300.0), (98, 300.0)])
def test_a_jump_of_any_size_costs_little(row, size):
    (x, y), leap = wave(100), size * (np.arange(100) >= row)
    found = un.denoise(y + leap)
    assert np.flatnonzero(found.jump).tolist() == [row] and not found.outlier.any()
    assert np.mean((found.mean - x - leap) ** 2) < 0.2 * 0.3**2 and 0.25 < found.noise_sd < 0.35


def test_a_jump_in_a_gap_may_have_come_at_any_of_its_rows():
    (x, y), leap = wave(100), 50.0 * (np.arange(100) >= 47)
    y[45:52] = np.nan
    found = un.denoise(y + leap)
    assert np.abs((found.mean - x - leap) / found.sd).max() < 4 and found.sd[45:52].min() > 10 * found.sd[:45].max()


def test_the_model_describes_the_last_level():
    y = np.repeat([0.0, 40.0, 15.0], 30) + np.random.default_rng(0).normal(size=90)
    assert_allclose(un.forecast(un.denoise(y).model, y[60:], 3).signal, y[60:].mean(), atol=0.3)


def test_outliers_within_the_range_of_a_chaotic_series_are_set_aside():
    x = logistic(250)
    y, rows = x + np.random.default_rng(2).normal(0, 0.02, 250), [40, 111, 180]
    y[rows] += np.where(x[rows] > 0.5, -0.5, 0.5)
    found = un.denoise(y)
    assert np.flatnonzero(found.outlier).tolist() == rows and np.std(found.mean - x) < 0.02


def test_calibration_of_false_outliers_and_jumps():
    noise = np.random.default_rng(0).normal(size=(300, 100))
    rough = [*noise, *noise.cumsum(axis=1), *np.rint(0.4 * noise), *(noise * np.repeat([1, 30], [70, 30]))]
    assert np.mean([breaks.find_outliers(y).any() or breaks.find_jumps(y).any() for y in rough]) < 0.02


def test_calibration_within_a_long_gap_in_a_chaotic_series():
    x = logistic(500)
    y = x + np.random.default_rng(2).normal(0, 0.05, 500)
    y[300:400] = np.nan
    found = un.denoise(y)
    assert found.model.hidden > 0 and np.mean((np.abs(found.mean - x) < 1.96 * found.sd)[300:400]) > 0.9


def test_a_diverging_candidate_is_never_returned(monkeypatch):
    x = logistic(300)
    y = x + np.random.default_rng(2).normal(0, 0.05, 300)
    assert un.denoise(y).model.hidden > 0

    class Wild(Fitter):
        def smooth(self, point, z):
            if self.shape[:2] == (9, 3):
                raise Diverged(0)
            return super().smooth(point, z) * (1e3 if self.shape.hidden else 1.0)

    monkeypatch.setattr(contest, "Fitter", Wild)
    found = un.denoise(y)
    assert found.model.hidden == 0 and nmse(found.mean, x) < 0.5


def test_each_window_of_a_long_series_has_its_own_model(monkeypatch):
    for module in (contest, job):
        monkeypatch.setattr(module, "WINDOW", 256)
    x = np.append(wave(512)[0], 5 + np.sin(np.arange(512) / 2))
    y = x + np.random.default_rng(3).normal(0, 0.3, 1024)
    assert np.std(un.denoise(y).mean - x) < 0.12


@pytest.mark.parametrize("row", [63, 64, 65, 140])
def test_a_jump_at_the_edge_of_a_window(monkeypatch, row):
    for module in (contest, job):
        monkeypatch.setattr(module, "WINDOW", 64)
    (x, y), leap = wave(150), 1e3 * (np.arange(150) >= row)
    found = un.denoise(y + leap)
    assert np.flatnonzero(found.jump).tolist() == [row] and np.std(found.mean - x - leap) < 0.15


def test_frames_keep_their_columns_and_index():
    frame = pd.DataFrame({"a": wave(60)[1], "b": wave(60, 1)[1]}, index=np.arange(60) + 5)
    done = []
    found = un.denoise(frame, progress=done.append)
    assert_array_equal(found.to_frame()["b_estimate"], un.denoise(frame["b"]).mean)
    assert found.to_frame().index.equals(frame.index) and len(found.plot().axes) == 2 and sum(done) == 120


@pytest.mark.parametrize(
    ("y", "times", "message"),
    [
        ([np.nan] * 9, None, "no readings"),
        ([1, np.inf, 2], None, "row 1"),
        (np.ones(50), np.random.default_rng(0).exponential(size=50).cumsum(), "not evenly spaced"),
        (np.ones(50), np.append(np.arange(49), 1e12), "too many to bridge"),
    ],
)
def test_bad_input_is_named(y, times, message):
    with pytest.raises(ValueError, match=message):
        un.denoise(y, times=times)


def test_the_command(tmp_path):
    y = wave(120)[1]
    pd.DataFrame({"time": np.arange(120) / 10, "volts": y}).to_csv(tmp_path / "in.csv", index=False)
    done = unnoise("denoise", tmp_path / "in.csv", "--plot", tmp_path / "out.png")
    assert done.code == 0 and "noise has sd" in done.err and (tmp_path / "out.png").stat().st_size > 0
    assert list(done.table) == [
        "time",
        "volts",
        *(f"volts_{s}" for s in ("estimate", "sd", "lower", "upper", "prediction", "outlier", "jump")),
    ]
    assert_allclose(done.table["volts_estimate"], un.denoise(y).mean, atol=1e-6)
