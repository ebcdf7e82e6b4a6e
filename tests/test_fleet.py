"""A fleet gives what its series give one at a time."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unnoise as un
from unnoise.inference.fleet import FailedSeriesWarning, map_series

LEVEL = un.local_level(0.3, 1.0)
TRACK = un.constant_velocity(2, 0.2, 0.7)
FIELDS = ("mean", "cov", "signal", "signal_sd")


def walks(count, rows, sensors=1, missing=0.1, seed=0):
    rng = np.random.default_rng(seed)
    y = 0.3 * rng.normal(size=(count, rows, sensors)).cumsum(axis=1) + rng.normal(size=(count, rows, sensors))
    return np.where(rng.random(y.shape) < missing, np.nan, y + 10 * rng.normal(size=(count, 1, sensors)))


def assert_same(ours, alone):
    known = np.isfinite(alone.sd).all(axis=1)  # the mean of a diffuse state says nothing
    assert_allclose(ours.loglik, alone.loglik, rtol=1e-10, atol=1e-10)
    assert_array_equal(np.isfinite(ours.sd), np.isfinite(alone.sd))
    for name in FIELDS:
        assert_allclose(getattr(ours, name)[known], getattr(alone, name)[known], rtol=1e-8, atol=1e-9, err_msg=name)


def correlated(rows, seed=0):
    """Four states, two correlated sensors, offsets, and matrices that change with time."""
    rng = np.random.default_rng(seed)
    return un.LinearGaussian(
        0.9 * np.linalg.qr(rng.normal(size=(rows, 4, 4)))[0],
        rng.normal(size=(rows, 2, 4)),
        0.1 * np.eye(4) + 0.05,
        [[1.0, 0.4], [0.4, 0.5]],
        rng.normal(size=4),
        np.diag([1.0, np.inf, 2.0, 3.0]),
        rng.normal(size=(rows, 4)),
        rng.normal(size=(rows, 2)),
    )


def long_table(count=11, seed=0):
    rng = np.random.default_rng(seed)
    parts = []
    for i, y in enumerate(walks(count, 60, seed=seed)):
        rows = rng.integers(20, 60)
        when = np.datetime64("2026-03-01") + rng.integers(0, 900, rows) * np.timedelta64(1, "s")
        parts.append(pd.DataFrame({"id": f"pump {i}", "t": when, "v": y[:rows, 0], "bar": rng.uniform(0.1, 1, rows)}))
    return pd.concat(parts, ignore_index=True).sample(frac=1, random_state=1)


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
@pytest.mark.parametrize("model", [LEVEL, TRACK, correlated(70)], ids=["level", "track", "correlated"])
@pytest.mark.parametrize("gaps", ["own", "none", "shared", "mixed"])
def test_array_equals_one_at_a_time(verb, model, gaps):
    y = walks(75, 70, model.n_sensors, missing=0.1 * (gaps == "own"))
    if gaps in ("shared", "mixed"):
        y[:, :2] = y[:, 30:35, 0] = np.nan
    if gaps == "mixed":
        y[::7, 50] = np.nan
    found = verb(model, y)
    assert found.mean.shape[:2] == found.cov.shape[:2] == (75, 70)
    for i in (0, 1, 7, 40, 74):
        assert_same(found[i], verb(model, y[i]))
        assert_array_equal(found.upper[i], found[i].upper)
    assert_allclose(un.loglik(model, y), found.loglik, rtol=1e-10)


def test_shared_covariances_are_held_once():
    found = un.smooth(TRACK, walks(64, 40, 2, missing=0))
    assert found.cov.strides[0] == 0 and found.cov.shape == (64, 40, 4, 4)


@pytest.mark.parametrize("own", [False, True])
def test_array_with_times_and_error_bars(own):
    rng, y = np.random.default_rng(1), walks(50, 40, 2, missing=0)
    times, bars = rng.uniform(0, 30, (50, 40) if own else 40), rng.uniform(0.1, 2, (50, 40, 2) if own else (40, 2))
    found = un.smooth(TRACK, y, times=times, error_sd=bars)
    for i in (0, 23, 49):
        assert_same(
            found[i], un.smooth(TRACK, y[i], times=times[i] if own else times, error_sd=bars[i] if own else bars)
        )


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
@pytest.mark.parametrize("model", [LEVEL, TRACK], ids=["level", "track"])
def test_ragged_series(verb, model):
    lengths = [1, 2, 300, 17, 5000, 64, 65, 3, 120, 33, 200]
    ys = [y[:rows] for y, rows in zip(walks(11, 5000, model.n_sensors), lengths, strict=True)]
    found, named = verb(model, ys), verb(model, {f"s{i}": y for i, y in enumerate(ys)})
    for i, y in enumerate(ys):
        assert_same(found[i], verb(model, y))
        assert_array_equal(named.mean[f"s{i}"], found.mean[i])
    assert len(found.to_frame()) == sum(lengths)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_long_table(library):
    table = long_table()
    found = un.smooth(LEVEL, library(table), by="id", times="t", error_sd="bar")
    frame = found.to_frame()
    assert type(frame) is type(library(table)) and list(frame.columns)[:4] == ["id", "t", "v", "v_estimate"]
    assert list(frame["id"]) == list(table["id"])
    for name, part in table.groupby("id"):
        alone = un.smooth(LEVEL, part["v"], times=part["t"], error_sd=part["bar"])
        assert_same(found[name], alone)
        assert_allclose(np.asarray(frame["v_estimate"])[table["id"] == name], alone.signal)
    if library is pd.DataFrame:
        assert frame.index.equals(table.index)


def test_calendar_months_count_as_they_do_alone():
    model, ys = un.local_level(1e-4, 1.0), list(walks(3, 30)[:, :, 0])
    months = (np.datetime64("2020-01") + np.arange(30)).astype("M8[D]")
    times = [
        months,
        months - np.timedelta64(1, "D"),
        np.datetime64("2020-01-01") + np.timedelta64(31, "D") * np.arange(30),
    ]
    found = un.smooth(model, ys, times=times)
    for i in range(3):
        assert_same(found[i], un.smooth(model, ys[i], times=times[i]))


def test_models_that_depend_on_each_series_spacing():
    model, ys = un.local_level(0.2, 1.0) + un.autoregressive(2, [0.5, 0.2], 0.4), list(walks(3, 30)[:, :, 0])
    times = [np.arange(30), 2 * np.arange(30), np.delete(np.arange(32), [4, 9])]
    found = un.filter(model, ys, times=times)
    for i in range(3):
        assert_same(found[i], un.filter(model, ys[i], times=times[i]))


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_seasons(missing):
    model, y = un.local_level(0.2, 1.0) + un.seasonal(4, 0.1), walks(50, 60, missing=missing)
    found, alone = un.filter(model, y), un.filter(model, y[31])
    assert_allclose(found.loglik[31], alone.loglik, rtol=1e-7)
    assert_allclose(found.sd[31], alone.sd, rtol=1e-6)
    assert_allclose(un.smooth(model, y).mean[31], un.smooth(model, y[31]).mean, atol=1e-5)


def test_seasons_fitted_to_series_of_very_different_size():
    model = un.local_level() + un.seasonal(4)
    y = (walks(3, 120) + np.sin(np.pi / 2 * np.arange(120))[:, None]) * np.array([1e9, 1, 1e-9])[:, None, None]
    fits = un.fit(model, y, shared=False)
    assert_allclose(fits.loglik, [un.fit(model, one).loglik for one in y], atol=1e-4)
    assert_allclose(un.filter(fits, y).signal_sd[2], un.filter(fits[2], y[2]).signal_sd, rtol=1e-6)


@pytest.mark.parametrize("family", ["switching", "nonlinear", "robust"])
def test_other_families_run_series_by_series(family):
    model, method = {
        "switching": (un.level_shifts(change_prob=0.05, jump_sd=3.0, noise_sd=1.0), None),
        "nonlinear": (un.Nonlinear(lambda x: x + 0.1 * np.sin(x), lambda x: x, 0.1, 1.0, [0.0], 100.0), None),
        "robust": (LEVEL, un.Robust()),
    }[family]
    y = walks(4, 40)
    found = un.smooth(model, y, method=method, threads=2)
    assert_array_equal(found.mean, [un.smooth(model, one, method=method).mean for one in y])
    assert_array_equal(un.loglik(model, y, method=method), [un.loglik(model, one, method=method) for one in y])


def test_pooling_under_a_nonlinear_model():
    model, y = un.Nonlinear(lambda x: x, lambda x: x, None, None, [0.0], 400.0), walks(4, 100)
    linear = un.LinearGaussian(1.0, 1.0, None, None, 0.0, 400.0)
    assert_allclose(un.fit(model, y).loglik, un.fit(linear, y).loglik, atol=1e-5)


def test_changes_and_moments_take_fleets():
    y = np.random.default_rng(0).normal(size=(3, 80, 1)) + 8.0 * (np.arange(80) >= 50)[:, None]
    assert [list(own) for own in un.changepoints(y).locations] == [[50]] * 3
    assert_array_equal(un.track_moments(y).mean[1], un.track_moments(y[1]).mean)


def test_results_do_not_depend_on_the_threads():
    y = walks(700, 600)
    one, three = (un.smooth(LEVEL, y, threads=threads) for threads in (1, 3))
    for name in (*FIELDS, "loglik"):
        assert_array_equal(getattr(one, name), getattr(three, name))
    for shared in (True, False):
        one, three = (un.fit(un.local_level(), y, shared=shared, threads=threads) for threads in (1, 3))
        assert_array_equal(one.params["drift_sd"], three.params["drift_sd"])


def test_a_bad_series_is_named_and_spoils_no_other():
    ys = dict(zip("abcdefghij", walks(10, 50)[:, :, 0], strict=True))
    clean = un.smooth(LEVEL, ys)
    ys["b"][7], ys["e"], ys["f"], ys["g"] = np.inf, ["x", "y"], [], np.ones((50, 2))
    with pytest.warns(FailedSeriesWarning, match="4 of 10 series.*'b': y is inf at row 7"):
        found = un.smooth(LEVEL, ys)
    assert list(found.failures) == list("befg") and list(found) == list("acdhij")
    assert np.isnan(found.mean["b"]).all() and np.isnan(found.loglik[1])
    for name in found:
        assert_same(found[name], clean[name])
    with pytest.raises(ValueError, match="'b' has no result"):
        found["b"]


def test_a_series_that_the_model_rules_out():
    y = np.ones((60, 20, 1))
    y[3, 9] = 2.0
    with pytest.warns(FailedSeriesWarning, match="series 3: .*row 9.*rules out"):
        found = un.smooth(un.local_level(0.0, 0.0), y)
    assert_allclose(np.delete(found.signal, 3, axis=0), 1.0)


def test_a_missing_time_or_error_bar_costs_one_series():
    table = long_table()
    table.loc[table.index[table["id"] == "pump 2"][0], "t"] = pd.NaT
    table.loc[table["id"] == "pump 5", "bar"] = -1.0
    with pytest.warns(FailedSeriesWarning):
        found = un.filter(LEVEL, table, by="id", times="t", error_sd="bar")
    assert set(found.failures) == {"pump 2", "pump 5"}
    assert np.isfinite(found.loglik).sum() == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "ID"}, "names the column 'ID'"),
        ({"by": [1, 2]}, "an entry for each row"),
        ({"by": "id", "times": "t"}, "2 sensor|1 sensor"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        un.smooth(LEVEL, long_table(), **arguments)


def test_a_row_without_a_series_is_refused():
    with pytest.raises(ValueError, match="by is missing at row 1"):
        un.smooth(LEVEL, np.arange(3.0), by=np.array(["a", None, "b"]))


@pytest.mark.parametrize("ragged", [False, True])
def test_fitting_each_series(ragged):
    y = walks(20, 150) * np.logspace(-6, 6, 20)[:, None, None]
    ys = [own[: 150 - 3 * i] for i, own in enumerate(y)] if ragged else y
    fits = un.fit(un.local_level(), ys, shared=False)
    smoothed = un.smooth(fits, ys)
    assert fits.converged.all() and len(fits.to_frame()) == 20 and "median" in fits.summary()
    for i in (0, 7, 19):
        alone = un.fit(un.local_level(), ys[i])
        assert_allclose(fits.loglik[i], alone.loglik, atol=1e-6)
        assert_allclose([fits.params[name][i] for name in alone.params], list(alone.params.values()), rtol=1e-3)
        assert_allclose(fits[i].standard_errors["noise_sd"], alone.standard_errors["noise_sd"], rtol=0.02)
        assert_allclose(smoothed.signal[i], un.smooth(fits[i], ys[i]).signal, rtol=1e-9)
    with pytest.raises(ValueError, match="pick one"):
        un.smooth(fits, ys[0])


def test_fitted_models_are_matched_by_name():
    table = long_table().drop(columns="bar")
    table = pd.concat([table, pd.DataFrame({"id": ["stub"], "t": table["t"].iloc[:1].to_numpy(), "v": [1.0]})])
    with pytest.warns(FailedSeriesWarning, match="'stub': y has too few readings"):
        fits = un.fit(un.local_level(), table, by="id", times="t", shared=False)
    with pytest.warns(FailedSeriesWarning, match="'stub': the fit has no model"):
        found = un.smooth(fits, table.iloc[::-1], by="id", times="t")
    part = table.iloc[::-1].query("id == 'pump 4'")
    assert_same(found["pump 4"], un.smooth(fits["pump 4"], part["v"], times=part["t"]))


@pytest.mark.parametrize("fit", ["each", "each, one by one", "pooled", "chosen for one"])
@pytest.mark.parametrize("verb", [un.filter, un.smooth, partial(un.forecast, steps=4)])
def test_the_bands_of_a_fit_allow_for_doubt_as_they_do_alone(verb, fit):
    y = walks(5, 30)
    y[1] = 3.0  # its values are sure, so it has no rivals
    if fit == "chosen for one":
        fits = un.select_model(y[0])
    else:
        method = un.Robust() if "one by one" in fit else None
        fits = un.fit(un.local_level(), y, shared=fit == "pooled", method=method)
    found = verb(fits, y, threads=2)
    assert np.mean(found.signal_sd[:, -4:]) > 1.001 * np.mean(verb(fits.model, y).signal_sd[:, -4:])
    for i in range(len(y)):
        alone = verb(fits[i] if "each" in fit else fits, y[i])
        assert_same(found[i], alone)
        assert_allclose(found.upper[i, -4:], alone.upper[-4:], rtol=1e-8)
        assert_allclose(found[i].upper[-4:], alone.upper[-4:], rtol=1e-8)


def test_the_doubt_of_a_fleet_is_that_of_single_fits():
    y = [own[:rows] for own, rows in zip(walks(4, 600), (15, 60, 600, 200), strict=True)]
    found = un.smooth(un.fit(un.local_level(), y, shared=False), y)
    for own, sd in zip(y, found.signal_sd, strict=True):
        assert_allclose(sd, un.smooth(un.fit(un.local_level(), own), own).signal_sd, rtol=2e-3)


@pytest.mark.parametrize(("rows", "shared"), [(20, False), (60, False), (300, False), (20, True)])
def test_calibration_of_a_fitted_fleet(rows, shared):
    rng = np.random.default_rng(rows)
    truth = 0.3 * rng.normal(size=(500, rows + 5, 1)).cumsum(axis=1)
    y = truth + rng.normal(size=truth.shape)
    past = np.where(rng.random((500, rows, 1)) < 0.05, np.nan, y[:, :rows])
    fits = un.fit(un.local_level(), past, shared=shared)
    bands = un.filter(fits, past), un.smooth(fits, past), un.forecast(fits, past, 5)
    for band, target in zip(bands, (truth[:, :rows], truth[:, :rows], y[:, rows:]), strict=True):
        assert 0.925 < np.mean((band.lower < target) & (target < band.upper)) < 0.975


def test_pooled_fit_maximises_the_sum():
    ys = [y[: 100 - i] for i, y in enumerate(walks(40, 100))]
    fit = un.fit(un.local_level(), ys)

    def total(drift_sd, noise_sd):
        return sum(un.loglik(un.local_level(drift_sd, noise_sd), y) for y in ys)

    best = np.array(list(fit.params.values()))
    assert fit.converged and fit.diagnostics.white
    assert_allclose(fit.loglik, total(*best), rtol=1e-10)
    assert all(total(*best * move) < fit.loglik for move in ([1.01, 1], [0.99, 1], [1, 1.01], [1, 0.99]))
    assert_allclose(best, [0.3, 1.0], rtol=0.1)


@pytest.mark.parametrize("layout", ["array", "fitted", "table"])
def test_forecast(layout):
    if layout == "table":
        table = long_table().drop(columns="bar")
        found, part = un.forecast(LEVEL, table, 5, by="id", times="t"), table[table["id"] == table["id"].iloc[0]]
        alone = un.forecast(LEVEL, part["v"], 5, times=part["t"])
    else:
        y = walks(11, 40)
        model = LEVEL if layout == "array" else un.fit(un.local_level(), y, shared=False)
        found, alone = un.forecast(model, y, 5), un.forecast(LEVEL if layout == "array" else model[0], y[0], 5)
    for name in ("mean", "signal", "reading_sd", "upper", "times"):
        assert len(getattr(found, name)) == 11
        assert_allclose(getattr(found, name)[0].astype(float), getattr(alone, name).astype(float), rtol=1e-9)
    assert len(found.to_frame()) == 55


def test_map_series_gathers_any_result():
    table = long_table().drop(columns="bar")
    found = map_series(lambda y, times: un.filter(LEVEL, y, times=times), table, by="id", times="t", threads=2)
    together = un.filter(LEVEL, table, by="id", times="t")
    assert_allclose(found.signal_sd, together.signal_sd)
    assert_allclose(found.loglik, together.loglik)
    assert list(found.to_frame().columns) == list(together.to_frame().columns)
    assert "11 series" in repr(found) and found.plot("pump 3").axes


def test_lanes_on_a_processor_without_wide_vectors(tmp_path):
    """Compile for the plainest x86-64 or ARM processor, and compare with this one."""
    y = np.concatenate([walks(9, 40), walks(50, 40, missing=0)])
    np.save(tmp_path / "y.npy", y)
    code = (
        "import numpy as np, unnoise as un;"
        "np.save('mean.npy', un.smooth(un.local_level(0.3, 1.0), np.load('y.npy')).mean)"
    )
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=plain, check=True)
    assert_allclose(np.load(tmp_path / "mean.npy"), un.smooth(LEVEL, y).mean, rtol=1e-10)
