import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import unnoise
from numpy.testing import assert_allclose
from outside import shared
from reference.moments import map_step, stationary_posterior
from scipy import stats

import unnoise as un
from unnoise.moments import OnlineMoments

START = (0, 1, 1, 1)
METHODS = ["grid", "conventional", "extension", "weighted-extension"]
STEPS = np.arange(4000)
MEAN, VAR = np.sin(2 * np.pi * STEPS / 4000), 1 + 0.5 * np.sin(2 * np.pi * STEPS / 2000)


def readings(seed, c, n=2000, mean=1.0, var=1.0):
    rng = np.random.default_rng(seed)
    r = rng.uniform(0, c, n)
    return mean + rng.normal(size=n) * np.sqrt(var + r), np.sqrt(r)


def table(found):
    return np.column_stack([found.mean, found.mean_interval, found.var, found.var_interval])


def inside(interval, truth):
    return (interval[..., 0] <= truth) & (truth <= interval[..., 1])


@pytest.mark.parametrize(
    ("kappa", "r", "y", "var"), [(4, 2, 3, 1.10064952), (10, 1000, 250, 1.0086), (10, 1000, 300, 7284)]
)
def test_exact_cases_of_the_extension(kappa, r, y, var):
    found = un.track_moments([y], np.sqrt(r), np.inf, method="extension", start=(0, 1, kappa, 5))
    assert_allclose(found.var, var, rtol=1e-8 if r == 2 else 5e-6)
    assert_allclose(found.mean, y / (1 + kappa * (1 + r)))


def test_the_extension_takes_the_best_root():
    rng, triples = np.random.default_rng(0), 0
    for _ in range(1500):
        kappa, nu, r = 10 ** rng.uniform((0, 0, -3), (2, 2, 4))
        y = rng.normal() * np.sqrt(1 + r) * 10 ** rng.uniform(0, 1.5)
        mean, var, roots = map_step(0, 1, kappa, nu, y, r)
        found = un.track_moments([y], np.sqrt(r), np.inf, method="extension", start=(0, 1, kappa, nu))
        assert_allclose([found.mean[0], found.var[0]], [mean, var], rtol=1e-8)
        triples += roots == 3
    assert triples > 50


@pytest.mark.parametrize("window", [20, np.inf])
def test_zero_error_is_the_conventional_recursion(window):
    y, sd = readings(0, 4, 200)
    (m, var, kappa, nu), expected = START, []
    for value in y:
        var = ((nu + 3) * var + (value - m) ** 2 / (1 + 1 / kappa)) / (nu + 4)
        m, kappa, nu = m + (value - m) / (kappa + 1), min(kappa + 1, window), min(nu + 1, window)
        expected.append((m, var))
    for method, errors in (("conventional", sd), ("extension", 0.0), ("weighted-extension", None)):
        found = un.track_moments(y, errors, window, method=method, start=START)
        assert_allclose(np.column_stack([found.mean, found.var]), expected, rtol=1e-12)
        assert_allclose(found.var_interval[-1], (nu + 3) * var / stats.chi2.ppf([0.975, 0.025], nu))


@pytest.mark.parametrize("method", ["grid", "extension"])
def test_a_reading_with_a_vast_error_bar_changes_nothing(method):
    y, sd = readings(1, 1, 100)
    found = un.track_moments(np.append(y, 50.0), np.append(sd, 1e9), np.inf, method=method)
    assert_allclose([found.mean[-1], found.var[-1]], [found.mean[-2], found.var[-2]], rtol=1e-6)


@pytest.mark.parametrize("n", [2, 3, 10, 300, 200_000])
def test_without_error_or_drift_the_intervals_are_the_textbook_ones(n):
    y = readings(2, 0, n)[0]
    found = un.track_moments(y, window=np.inf)
    half = stats.t.ppf(0.975, n - 1) * stats.sem(y)
    assert_allclose(found.mean_interval[-1], y.mean() + np.array([-half, half]), atol=0.01 * half)
    expected = n * y.var() / stats.chi2.ppf([0.975, 0.025], n - 1)
    assert_allclose(found.var_interval[-1], expected, rtol=0.02 / np.sqrt(n))


@pytest.mark.parametrize(("n", "c", "var"), [(8, 1, 1), (40, 4, 1), (200, 64, 1), (200, 4, 0), (500, 0.01, 1)])
def test_the_grid_agrees_with_dense_quadrature(n, c, var):
    y, sd = readings(3, c, n, var=var)
    means, variances = stationary_posterior(y, sd**2)
    found = un.track_moments(y, sd, np.inf)
    assert_allclose(table(found)[-1, [1, 0, 2]], means, atol=0.025 * np.ptp(means))
    assert_allclose(table(found)[-1, [4, 3, 5]], variances, atol=0.01 * np.ptp(variances))


def test_without_forgetting_every_smoothed_row_is_the_last_filtered_one():
    y, sd = readings(4, 4, 1300)
    y[[0, 600, 601, 1299]] = np.nan
    smoothed = table(un.track_moments(y, sd, np.inf, smooth=True))
    assert_allclose(smoothed, np.tile(table(un.track_moments(y, sd, np.inf))[-1], (1300, 1)), rtol=2e-3)


def test_the_mean_is_weighted_exponentially_in_time():
    rng = np.random.default_rng(5)
    t, y = np.sort(rng.uniform(0, 900, 1200)), rng.normal(size=1200)
    weights = np.exp(-abs(t[:, None] - t) / 12)
    for smooth, w in ((False, np.tril(weights)), (True, weights)):
        assert_allclose(un.track_moments(y, window=12, times=t, smooth=smooth).mean, w @ y / w.sum(1), atol=1e-9)


@pytest.mark.parametrize(
    ("c", "expected"), [(4, (3.0, 1.08, 1.02)), (16, (9.01, 1.15, 1.08)), (64, (33.0, 1.11, 1.22))]
)
def test_the_recursions_reproduce_the_stationary_experiment(c, expected):
    for method, value in zip(METHODS[1:], expected, strict=True):
        last = [un.track_moments(*readings(s, c), np.inf, method=method, start=START).var[-1] for s in range(200)]
        assert abs(np.mean(last) - value) < 4 * np.std(last) / np.sqrt(120)


@pytest.mark.parametrize(
    ("c", "method", "expected"),
    [
        (0, "conventional", (0.109, 0.146)),
        (4, "conventional", (0.176, 2.03)),
        (4, "extension", (0.167, 0.251)),
        (64, "extension", (0.460, 0.463)),
        (4, "grid", (0.161, 0.339)),
        (16, "grid", (0.238, 0.582)),
    ],
)
def test_the_tracking_experiment_is_reproduced(c, method, expected):
    start, errors = None if method == "grid" else START, []
    for seed in range(30):
        found = un.track_moments(*readings(seed, c, 4000, MEAN, VAR), 50, method=method, start=start)
        errors.append(np.sqrt(np.mean(np.square([found.mean - MEAN, found.var - VAR])[:, 500::10], axis=1)))
    assert_allclose(np.mean(errors, axis=0), expected, rtol=0.15)


@pytest.mark.parametrize("c", [0, 4, 64])
def test_calibration_when_stationary(c):
    last = np.array([table(un.track_moments(*readings(seed, c), np.inf))[-1] for seed in range(1000)])
    assert abs(last[:, 3].mean() - 1) < 0.05
    assert 0.93 <= inside(last[:, 1:3], 1).mean() <= 0.97
    assert 0.93 <= inside(last[:, 4:], 1).mean() <= 0.97


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("c", [0, 4, 64])
def test_calibration_when_tracking_with_a_learnt_window(c, smooth):
    runs = [un.track_moments(*readings(seed, c, 4000, MEAN, VAR), smooth=smooth) for seed in range(12)]
    assert np.mean([inside(found.mean_interval, MEAN) for found in runs]) >= 0.9
    assert np.mean([inside(found.var_interval, VAR) for found in runs]) >= 0.9
    assert all(20 < found.window < 600 for found in runs)


def coverage(runs, mean, var):
    """Of both intervals over all rows. `mean` and `var` hold the truth of each run, or one for all."""
    intervals = np.array([[found.mean_interval, found.var_interval] for found in runs])
    return inside(intervals[:, 0], mean).mean(), inside(intervals[:, 1], var).mean()


@pytest.mark.parametrize("n", [10, 200])
def test_calibration_when_stationary_with_a_learnt_window(n):
    runs = [un.track_moments(*readings(seed, 2, n)) for seed in range(600)]
    for name in ("mean_interval", "var_interval", "sd_interval"):
        assert 0.93 <= np.mean([inside(getattr(found, name)[-1], 1) for found in runs]) <= 0.975


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(("n", "drift"), [(200, 0.1), (1000, 0.03), (200, 2.0)])
def test_calibration_when_the_mean_wanders(n, drift, smooth):
    means = drift * np.random.default_rng(20).normal(size=(20_000 // n, n)).cumsum(axis=1)
    runs = [un.track_moments(*readings(seed, 1, n, mean), smooth=smooth) for seed, mean in enumerate(means)]
    assert min(coverage(runs, means, 1)) >= 0.88


@pytest.mark.parametrize("law", [stats.t(5, scale=0.6**0.5), stats.laplace(scale=0.5**0.5), stats.expon(-1)])
def test_calibration_with_heavy_tails(law):
    rng = np.random.default_rng(21)
    values = law.rvs((400, 500), rng) + 0.5 * rng.normal(size=(400, 500))
    last = np.array([table(un.track_moments(y, 0.5, np.inf))[-1] for y in values])
    assert 0.92 <= inside(last[:, 1:3], 0).mean() <= 0.98
    assert 0.92 <= inside(last[:, 4:], 1).mean() <= 0.99


@pytest.mark.parametrize("method", METHODS)
def test_calibration_of_a_stream(method):
    """The recursions claim their coverage only where the error bars are small."""
    (y, sd), live = readings(22, 2 if method == "grid" else 0.01, 60 * 500), OnlineMoments(np.inf, method=method)
    for values, errors in zip(y.reshape(60, 500), sd.reshape(60, 500), strict=True):
        now = live.update(values, error_sd=errors)
    assert_allclose([inside(now.mean_interval, 1).mean(), inside(now.var_interval, 1).mean()], 0.95, atol=0.03)


def test_doubt_about_the_window_only_widens_the_intervals():
    y, sd = readings(23, 1, 2000, 0.1 * np.random.default_rng(24).normal(size=2000).cumsum())
    learnt = un.track_moments(y, sd)
    moved = table(learnt)[5:] - table(un.track_moments(y, sd, learnt.window))[5:]
    assert not moved[:, [0, 3]].any() and moved[:, [1, 4]].max() <= 0 <= moved[:, [2, 5]].min()
    assert moved.any()


def test_a_stationary_series_gets_an_endless_window():
    assert np.mean([np.isinf(un.track_moments(*readings(seed, 4, 600)).window) for seed in range(60)]) > 0.9


@pytest.mark.parametrize("window", [50, None])
def test_a_low_variance_does_not_stick(window):
    sd, waits, later = np.repeat([0.0, 2.0], [3000, 3000]), [], []
    for seed in range(20):
        y = np.random.default_rng(seed).normal(size=6000) * np.where(sd > 0, np.sqrt(5), 0.1)
        var = un.track_moments(y, sd, window).var
        waits.append(np.argmax(np.append(var[3020:], 1) > 0.5) + 20)
        later.append(var[3300])
    assert np.quantile(waits, 0.85) < 300
    assert np.median(later) > 0.5


def test_a_leap_in_the_error_bars_alone_keeps_what_was_learnt():
    sd = np.tile(np.repeat([0.1, 10.0], 200), 3)
    for seed in range(5):
        found = un.track_moments(np.random.default_rng(seed).normal(size=1200) * np.sqrt(1 + sd**2), sd)
        assert found.restarts == ()
        assert abs(found.var[-1] - 1) < 0.3


def test_no_scatter_is_within_the_interval_when_there_is_none():
    lowest = [un.track_moments(*readings(seed, 4, 200, var=0), np.inf).var_interval[-1, 0] for seed in range(100)]
    assert np.mean(np.equal(lowest, 0)) >= 0.93


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("unit", "offset"), [(1e-15, 0), (1e15, 0), (1, 1e9)])
def test_units_and_offsets_change_nothing(method, unit, offset):
    y, sd = readings(6, 4, 500, np.linspace(0, 9, 500))
    plain, moved = (un.track_moments(y * k + b, sd * k, method=method) for k, b in ((1, 0), (unit, offset)))
    assert moved.window == plain.window
    assert_allclose((moved.mean_interval - offset) / unit, plain.mean_interval, atol=1e-4)
    assert_allclose(moved.var_interval / unit**2, plain.var_interval, rtol=1e-4)


def test_variances_of_very_different_sizes_are_followed():
    sizes = np.repeat([1.0, 1e6, 1e-6], [300, 300, 3000])
    found = un.track_moments(np.random.default_rng(7).normal(size=3600) * sizes, window=20)
    assert_allclose(found.sd[[299, 599, -1]], [1, 1e6, 1e-6], rtol=0.4)


@pytest.mark.parametrize("method", METHODS)
def test_a_stream_equals_the_batch(method):
    y, sd = readings(8, 4, 300)
    t = np.cumsum(np.random.default_rng(8).exponential(size=300))
    y[[0, 40, 41]] = np.nan
    live = OnlineMoments(25, method=method)
    rows = [live.update(v, error_sd=e, time=at) for v, e, at in zip(y, sd, t, strict=True)]
    streamed = [[row.mean, *row.mean_interval, row.var, *row.var_interval] for row in rows]
    assert_allclose(streamed, table(un.track_moments(y, sd, 25, times=t, method=method)), rtol=1e-3, atol=1e-6)


def test_a_stream_keeps_constant_memory_and_survives_a_bad_reading():
    live, y = OnlineMoments(30), readings(9, 1, 1200)[0]
    pairs = y.reshape(-1, 2)
    sizes = set()
    for row in pairs[:-1]:
        live.update(row, error_sd=0.5)
        sizes.add(len(pickle.dumps(live)))
    assert len(sizes) == 1
    for bad in ((np.inf, 1.0), (1e30, 1.0), (1.0, 2.0, 3.0)):
        with pytest.raises(ValueError, match="y"):
            live.update(bad, error_sd=0.5)
    assert_allclose(live.update(pairs[-1], error_sd=0.5).var, un.track_moments(pairs, 0.5, 30).var[-1], rtol=1e-4)


@pytest.mark.parametrize("method", ["grid", "extension"])
def test_missing_rows_are_the_same_as_absent_ones_and_order_is_kept(method):
    rng, (y, sd) = np.random.default_rng(10), readings(10, 2, 400)
    seen = rng.permutation(400)[:300]
    holed = np.where(np.isin(np.arange(400), seen), y, np.nan)
    sparse = un.track_moments(y[seen], sd[seen], 30, times=seen, method=method)
    assert_allclose(table(sparse), table(un.track_moments(holed, sd, 30, method=method))[seen], rtol=1e-6)


def test_a_long_pause_forgets_the_mean_without_spoiling_the_variance():
    y, sd = readings(11, 1, 400, np.repeat([0.0, 100.0], 200))
    found = un.track_moments(y, sd, 20, times=np.arange(400) + np.repeat([0, 5000], 200))
    assert abs(found.mean[205] - 100) < 2
    assert found.var[200:].max() < 4


def test_frames_dates_and_durations():
    (y, sd), days = readings(12, 1, 200), pd.date_range("2024-01-01", periods=200, tz="UTC")
    expected = un.track_moments(y, sd, 14)
    frame = pd.DataFrame({"a": y, "b": 3 * y}, index=days)
    for window in (datetime.timedelta(days=14), np.timedelta64(2, "W"), pd.Timedelta("14D"), 14):
        found = un.track_moments(frame, np.column_stack([sd, 3 * sd]), window, times=days)
        assert_allclose(found.var, np.column_stack([expected.var, 9 * expected.var]), rtol=1e-6)
    assert found.mean_interval.shape == (200, 2, 2)
    assert found.to_frame().index.equals(days)
    assert "14 days" in repr(pickle.loads(pickle.dumps(found)))
    assert len(found.plot().axes) == 4
    assert_allclose(un.track_moments(pl.Series("a", y), sd, 14).to_frame()["a_sd"], expected.sd)


def test_the_number_of_threads_reaches_the_fleet_and_changes_nothing():
    y = np.random.default_rng(0).normal(size=(3, 40, 1))
    assert_allclose(un.track_moments(y, 0.5, 20, threads=1).var, un.track_moments(y, 0.5, 20, threads=3).var, rtol=0)
    with pytest.raises(ValueError, match="threads"):
        un.track_moments(y, 0.5, 20, threads=0)


def test_a_fleet_is_tracked_series_by_series():
    pairs = {name: readings(seed, 2, 100 + seed) for seed, name in enumerate("ab")}
    fleet = un.track_moments({k: y for k, (y, _) in pairs.items()}, {k: sd for k, (_, sd) in pairs.items()}, 20)
    assert_allclose(table(fleet["b"]), table(un.track_moments(*pairs["b"], 20)))


@pytest.mark.parametrize("smooth", [False, True])
def test_constant_and_single_readings(smooth):
    constant = un.track_moments(np.full(50, 3.0), smooth=smooth)
    assert_allclose(table(constant)[-1], [3, 3, 3, 0, 0, 0])
    assert_allclose(table(un.track_moments([3.0], 1.0, smooth=smooth)), [[3, -np.inf, np.inf, 0, 0, np.inf]])


def test_calibration_of_a_learnt_error_scale():
    runs = []
    for seed in range(40):
        y, sd = readings(seed, 18, 1000)
        runs.append(un.track_moments(y, sd / 1.5, np.inf, learn_error_scale=True))
    assert abs(np.mean([found.error_scale for found in runs]) - 1.5) < 0.04
    assert np.mean([inside(found.error_scale_interval, 1.5) for found in runs]) >= 0.85
    assert np.mean([inside(found.var_interval[-1], 1) for found in runs]) >= 0.85


def test_calibration_of_an_error_scale_learnt_from_few_readings():
    pairs = (readings(seed, 18, 150) for seed in range(2000, 2200))
    runs = [un.track_moments(y, sd / 1.5, np.inf, learn_error_scale=True) for y, sd in pairs]
    assert 0.92 <= np.mean([inside(found.error_scale_interval, 1.5) for found in runs]) <= 0.98
    assert np.mean([inside(found.var_interval[-1], 1) for found in runs]) >= 0.92


def test_equal_error_bars_cannot_be_rescaled():
    y = readings(13, 1, 300)[0]
    with pytest.warns(UserWarning, match="cannot tell"):
        found = un.track_moments(y, 0.5, np.inf, learn_error_scale=True)
    assert_allclose(table(found), table(un.track_moments(y, 0.5, np.inf)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_sd": [1, -1, 1]}, "error_sd is -1.0 at row 1"),
        ({"window": 0}, "window is 0"),
        ({"window": datetime.timedelta(1)}, "no times"),
        ({"method": "map"}, "give one of"),
        ({"method": "extension", "smooth": True}, "one-sided"),
        ({"method": "extension", "start": (0, 0, 1, 1)}, "start is"),
        ({"y": [np.nan] * 3}, "no readings"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        un.track_moments(**({"y": [1.0, 2.0, 4.0]} | options))


def test_the_command_equals_the_library(tmp_path):
    (y, sd), days = readings(14, 2, 200), pd.date_range("2024-01-01", periods=200)
    pd.DataFrame({"day": days, "v": y, "e": sd}).to_csv(tmp_path / "in.csv", index=False)
    options = ("--value", "v", "--error", "e", "--window", "2w", "--plot", tmp_path / "p.png")
    done = unnoise("moments", tmp_path / "in.csv", *options)
    assert_allclose(done.table["v_var"], un.track_moments(y, sd, 14).var, rtol=1e-6)
    assert "14 days" in done.err
    assert (tmp_path / "p.png").stat().st_size > 10_000
    assert unnoise("moments", tmp_path / "in.csv", "--value", "v", "--window", "soon").code == 2


def test_the_command_says_when_drift_may_be_all_of_the_scatter(tmp_path):
    y, sd = readings(15, 0.1, 200, 3.0 * np.arange(200))
    pd.DataFrame({"v": y, "e": sd}).to_csv(tmp_path / "in.csv", index=False)
    done = unnoise("moments", tmp_path / "in.csv", "--value", "v", "--error", "e")
    assert "too quickly" in done.err and "error bars alone" not in done.err and not done.table["v_var_lower"].any()


def test_polls_scatter_beyond_their_sampling_error_around_the_published_average():
    polls = shared("data/error_bars/polls_impeachment.csv")
    found = unnoise(
        "moments", polls, "--time", "End", "--value", "Yes", "--sample-size", "SampleSize", "--smooth"
    ).table
    published = pd.read_csv(shared("data/error_bars/polls_impeachment_published_average.csv")).query(
        "category_group == 'all'"
    )
    average = published.set_index(pd.to_datetime(published["modeldate"]))["yes_estimate"]
    misses = found[["Yes", "Yes_mean"]].sub(average.reindex(pd.to_datetime(found["End"])).to_numpy(), axis=0).std()
    assert misses["Yes_mean"] < misses["Yes"]  # the publisher also adjusts for pollsters, so no closer match is due
    assert found["Yes_sd_lower"].median() > 1.5


@pytest.mark.parametrize("seed", range(4))
def test_awkward_series_give_ordered_answers(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        n = int(rng.choice([2, 3, 7, 40, 300]))
        y = rng.standard_t(rng.choice([0.5, 30]), n) * rng.choice([1, 1e3], n, p=[0.9, 0.1])
        y = np.rint(y / 3) if rng.random() < 0.4 else y
        y[1:][rng.random(n - 1) < rng.choice([0, 0.5])] = np.nan
        sd = 10 ** rng.uniform(-8, 8 * rng.random(), n) * (rng.random(n) < rng.choice([0, 0.5, 1]))
        times = np.cumsum(rng.choice([0, 1, 1e4], n, p=[0.3, 0.65, 0.05])) if rng.random() < 0.5 else None
        window = rng.choice([None, 0.01, 2, 30, np.inf])
        for options in ({}, {"smooth": True}, {"method": "extension"}):
            found = un.track_moments(y, sd, window, times=times, **options)
            assert np.isfinite([found.mean, found.var]).all()
            assert inside(found.mean_interval, found.mean).all()
            assert (found.var_interval[:, 0] >= 0).all()
            assert "method" in options or inside(found.var_interval, found.var).all()
            slack = 1e-3 * (np.nanmax(y) - np.nanmin(y))
            assert np.nanmin(y) - slack <= found.mean.min() and found.mean.max() <= np.nanmax(y) + slack
