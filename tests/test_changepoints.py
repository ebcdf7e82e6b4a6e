"""`changepoints` on series whose changes are known, and on series that have none."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import unnoise
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared
from scipy import stats

import unnoise as un
from unnoise.changes import lines, model

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from change_cases import CHANGING, STEADY, noise, places, steps, wave
from change_scores import annotated_series, covering, f1_score


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


STEP = np.repeat([10.0, 16.0], [120, 80]) + normal(200)


def test_the_scores_match_their_published_checks():
    assert_allclose([f1_score([[], [10], [50]], found) for found in ([10], [])], [0.9091, 0.8], atol=1e-4)
    assert_allclose([covering([[], [10], [40]], found, 45) for found in ([10], [])], [0.7954, 0.8189], atol=1e-4)


def test_the_annotated_real_series():
    found = [
        (y, marks, un.changepoints(y).locations) for _, y, marks, real in annotated_series(shared("data/tcpd")) if real
    ]
    assert len(found) == 13
    assert np.mean([f1_score(marks, rows) for _, marks, rows in found]) >= 0.75
    assert np.mean([covering(marks, rows, len(y)) for y, marks, rows in found]) >= 0.72


def test_the_likelihood_without_changes_is_that_of_a_dense_student_t():
    time = np.cumsum(np.random.default_rng(0).integers(1, 4, 40)) * 1.0
    y, memory, white = 0.05 * time + normal(40), 0.6, 0.5
    weigher = model.Weigher(model.Track(y[:, None], time, np.empty((0, 1))))
    settings = np.array([[memory, 3.0, 0.1, 1e-14, white, 1.0, 1e-9]])
    found = weigher(model.Assumptions(0.0, np.ones(8), settings)).loglik[0]

    shares, freedom, squares, _, level, _, slope_var, _, level_var = weigher.prior[:9]
    since, noise_var = time - time[0] + 1, 1 / (1 - memory**2)
    rest = noise_var * memory ** np.abs(time - time[:, None]) + white * np.eye(40) + noise_var + 9 * white
    scale = squares[0] / freedom[0] / (2 / (1 + memory) + 2 * white)
    shapes = [scale * (rest + a + b * np.outer(since, since)) for a, b in zip(level_var, slope_var, strict=True)]
    densities = [stats.multivariate_t(np.full(40, level[0]), shape, freedom[0]).pdf(y) for shape in shapes]
    assert found == pytest.approx(np.log(shares @ densities), abs=0.01)


def test_lines_are_those_of_generalised_least_squares():
    time, values = np.cumsum(np.random.default_rng(0).integers(1, 4, 30)) * 1.0, normal(2, 30)
    segment = np.repeat([0, 2], [12, 18])
    basis = lines.new_basis(time, segment, 0.7)
    fits = lines.without_lines(basis, values.copy())
    for s in (0, 2):
        t, own = time[segment == s], values[:, segment == s].T
        root = np.linalg.cholesky(0.7 ** np.abs(t - t[:, None]) / (1 - 0.7**2))
        design = np.column_stack([np.ones(len(t)), t - basis.centre[s]])
        coef, squares = np.linalg.lstsq(np.linalg.solve(root, design), np.linalg.solve(root, own))[:2]
        assert_allclose(fits[:, :, s], [*coef, squares], rtol=1e-6)


def test_a_step_is_described():
    found = un.changepoints(STEP)
    assert found.locations.tolist() == [120] and found.kind == ("level",) and found.interval.tolist() == [[120, 120]]
    assert found.confidence[0] > 0.99 and found.probability[120] > 0.99
    assert_allclose(found.mean, np.repeat([STEP[:120].mean(), STEP[120:].mean()], [120, 80]), atol=0.02)
    assert_allclose([found.size[0], found.size_sd[0]], [STEP[120:].mean() - STEP[:120].mean(), 0.144], rtol=0.15)


def test_slope_and_variance_are_told_apart():
    t = np.arange(600) * 0.5
    found = un.changepoints(0.4 * np.maximum(t - 100, 0) + normal(600) * np.where(t < 200, 1, 4), times=t)
    assert found.kind == ("slope", "variance")
    assert_allclose(found.locations, [200, 400], atol=5)
    assert_allclose([found.slope_change[0], found.noise_ratio[1]], [0.4, 4], rtol=0.15)


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_at_most_one_in_twenty_steady_series_report_a_change(memory):
    rng = np.random.default_rng(1)
    assert sum(len(un.changepoints(noise(rng, 200, memory)).locations) > 0 for _ in range(80)) <= 4


def test_calibration_of_alarms_in_heavy_tails():
    rng = np.random.default_rng(1)
    assert sum(len(un.changepoints(rng.standard_t(3, 300)).locations) > 0 for _ in range(80)) <= 4


@pytest.mark.parametrize(
    "name", ["trend", "outliers", "counts", "season of 12 + trend", "4 correlated columns", "random walk"]
)
def test_nuisances_are_not_changes(name):
    assert sum(len(un.changepoints(STEADY[name](np.random.default_rng(seed))).locations) > 0 for seed in range(10)) <= 1


@pytest.mark.parametrize("name", CHANGING)
def test_many_changes_are_found(name):
    cases = [CHANGING[name](np.random.default_rng(seed)) for seed in range(100, 104)]
    assert np.mean([f1_score([truth], un.changepoints(y).locations) for y, truth in cases]) > 0.8


def test_calibration_of_probabilities_and_intervals():
    made = [un.simulate(un.level_shifts(0.01, 3, 1), 1000, rng=seed) for seed in range(20)]
    found = [un.changepoints(one.y) for one in made]
    chance, truth = np.concatenate([f.probability for f in found]), np.concatenate([one.mode_path for one in made])
    for low, high in [(0.01, 0.05), (0.05, 0.2), (0.2, 0.5), (0.5, 0.9), (0.9, 1.01)]:
        own = (chance >= low) & (chance < high)
        assert abs(truth[own].sum() - chance[own].sum()) < 3 * np.sqrt((chance[own] * (1 - chance[own])).sum()) + 1
    pairs = zip(made, found, strict=True)
    assert np.mean([one.mode_path[first : last + 1].any() for one, f in pairs for first, last in f.interval]) > 0.92


@pytest.mark.parametrize(
    ("name", "runs"), [("4 changes of slope", 25), ("4 changes of variance", 25), ("square wave of 2 sd", 10)]
)
def test_calibration_of_intervals_of_each_kind(name, runs):
    cases = [CHANGING[name](np.random.default_rng(seed)) for seed in range(300, 300 + runs)]
    held = [np.any((a <= truth) & (truth <= b)) for y, truth in cases for a, b in un.changepoints(y).interval]
    assert 0.91 < np.mean(held) < 0.995


def test_calibration_of_confidence():
    held, claimed = [], []
    for y, truth in (steps(np.random.default_rng(seed), 600, 12, 1, 2.5) for seed in range(25)):
        found = un.changepoints(y)
        held += [np.any((a <= truth) & (truth <= b)) for a, b in found.interval]
        claimed += list(found.confidence)
    held, claimed = np.array(held), np.array(claimed)
    for own in (claimed < 0.8, (claimed >= 0.8) & (claimed < 0.95), claimed >= 0.95):
        spread = np.sqrt(np.sum(0.95 * claimed[own] * (1 - 0.95 * claimed[own])))
        assert 0.95 * claimed[own].sum() - 3 * spread < held[own].sum() < claimed[own].sum() + 3 * spread


@pytest.mark.parametrize(
    ("low", "high", "rest"),
    [
        (1, 2, lambda rng: noise(rng, 600)),
        (2, 5, lambda rng: noise(rng, 600) + 0.01 * np.arange(600)),
        (4, 7, lambda rng: noise(rng, 600, 0.95) + 0.7 * noise(rng, 600)),
    ],
    ids=["some too faint to list", "on a faint trend", "amid a slow drift"],
)
def test_calibration_of_sizes_where_the_segments_are_in_doubt(low, high, rest):
    rng, errors = np.random.default_rng(5), []
    for _ in range(15):
        (starts, segment), jumps = places(rng, 600, 10), rng.uniform(low, high, 10) * rng.choice([-1, 1], 10)
        found = un.changepoints(np.append(0, jumps.cumsum())[segment] + rest(rng))
        nearest = np.abs(found.locations[:, None] - starts).argmin(axis=1)
        errors += list(((found.size - jumps[nearest]) / found.size_sd)[np.abs(found.locations - starts[nearest]) <= 5])
    assert len(errors) > 90 and np.mean(np.abs(errors) < 1.96) > 0.9 and np.mean(np.abs(errors) < 1) < 0.85


def test_calibration_of_sizes():
    rng = np.random.default_rng(0)
    jumps = rng.uniform(3, 6, 150) * rng.choice([-1, 1], 150)
    y = np.repeat(np.append(0, jumps.cumsum()), 40) + rng.normal(size=151 * 40)
    found = un.changepoints(y)
    nearest = np.abs(found.locations - 40 * np.arange(1, 151)[:, None]).argmin(axis=1)
    ours = np.mean(np.abs(found.size[nearest] - jumps) < 1.96 * found.size_sd[nearest])
    told = np.mean(np.abs(np.diff(y.reshape(-1, 40).mean(axis=1)) - jumps) < 1.96 * np.sqrt(2 / 40))
    assert ours == pytest.approx(told, abs=0.03)  # as often as one who is told the rows and the noise


def test_a_season_is_found_and_taken_out():
    season = wave(np.random.default_rng(0), 200, 12)
    found = un.changepoints(STEP + season)
    assert found.locations.tolist() == [120] and found.periods == (12.0,)
    assert np.std(found.season - season) < 0.3


def test_a_cycle_whose_phase_drifts_is_no_season():
    y = 3 * np.sin(np.cumsum(0.6 + 0.2 * normal(20_000))) + normal(20_000, seed=1)
    assert un.changepoints(y).periods == ()


def test_large_steps_do_not_turn_a_slow_drift_into_changes():
    rng = np.random.default_rng(0)
    cases = [steps(rng, 800, 8, 4, 7, 0.95)[0] + 0.7 * noise(rng, 800) for _ in range(5)]
    assert np.median([len(un.changepoints(y).locations) for y in cases]) == 8


def test_an_interval_spans_the_missing_rows_before_a_change():
    found = un.changepoints(np.where((np.arange(200) >= 115) & (np.arange(200) < 124), np.nan, STEP))
    assert found.locations.tolist() == [124] and found.interval.tolist() == [[115, 124]]


def test_outliers_are_marked_wherever_they_are():
    y, wild = normal(200), [0, 50, 100, 101, 102, 199]
    y[wild] = [30, 1e12, 15, 15, 15, -20]
    found = un.changepoints(y)
    assert not len(found.locations) and np.flatnonzero(found.outlier).tolist() == wild
    assert np.abs(found.mean).max() < 0.2


@pytest.mark.parametrize(
    ("y", "wanted"),
    [
        ([1.0], []),
        (np.ones(50), []),
        (np.arange(100) * 0.1, []),
        (np.sin(np.arange(300) * 0.3), []),
        (np.exp(np.arange(200) / 40) + normal(200), []),
        (np.repeat([0, 100, 101, 50], 40), [40, 80, 120]),
        ([0, 0.1, -0.1, 0, 0.1, 5, 5.1, 4.9, 5, 5.2], [5]),
        (np.repeat([0, 1e9], 100) + normal(200), [100]),
        (np.r_[normal(100), np.zeros(50), normal(100, seed=1)], [100, 150]),
    ],
)
def test_unusual_series(y, wanted):
    found = un.changepoints(y)
    assert found.locations.tolist() == wanted and np.isfinite(found.mean).all()


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (-1e15, 1e21)])
def test_units_and_offsets_change_nothing(unit, offset):
    y = steps(np.random.default_rng(2), 400, 5, 1.5, 4, 0.4)[0]
    base, moved = un.changepoints(y), un.changepoints(y * unit + offset, times=1e9 + 60 * np.arange(400))
    assert_array_equal(moved.locations, base.locations)
    assert_allclose(moved.probability, base.probability, atol=1e-5)
    assert_allclose(moved.size / unit, base.size, rtol=1e-5)


def test_missing_rows_are_gaps_in_time_and_order_does_not_matter():
    rng = np.random.default_rng(3)
    kept = rng.permutation(np.flatnonzero((rng.random(200) < 0.8) | (np.arange(200) == 120)))
    holed = un.changepoints(np.where(np.isin(np.arange(200), kept), STEP, np.nan))
    timed = un.changepoints(STEP[kept], times=kept)
    assert holed.locations.tolist() == kept[timed.locations].tolist() == [120]
    assert_allclose(timed.probability, holed.probability[kept], atol=1e-9)
    assert_allclose(timed.mean, holed.mean[kept])


def test_error_bars_explain_changes_in_scatter():
    bars = np.where(np.arange(200) // 20 % 2, 4, 0.5)
    y = np.repeat([0, 2.0], [90, 110]) + bars * normal(200)
    assert un.changepoints(y, error_sd=bars).locations.tolist() == [90]
    assert len(un.changepoints(y).locations) > 5


def test_columns_pool_their_evidence_and_may_be_constant_or_empty():
    y = np.repeat([0, 0.8], 60)[:, None] + normal(120, 12)
    found = un.changepoints(np.column_stack([y * np.geomspace(1e-6, 1e6, 12), np.ones(120), np.full(120, np.nan)]))
    assert_allclose(found.locations, [60], atol=1)
    assert found.size.shape == (1, 14) and np.all(found.mean[:, 12] == 1)


def test_a_long_series_is_learnt_from_a_sample():
    y, truth = steps(np.random.default_rng(4), 60_000, 3, 1, 2, 0.5, shortest=3000)
    assert_allclose(un.changepoints(y).locations, truth, atol=30)


def test_frames_and_fleets():
    index = pd.date_range("2020-01-01", periods=200)
    found = un.changepoints(pd.Series(STEP, index, name="flow"))
    frame = found.to_frame()
    assert frame.index.equals(index) and frame["segment"].sum() == 80 and "flow_mean" in frame
    assert found.table()["time"].tolist() == [index[120]] and "120 (level" in repr(found)
    assert isinstance(un.changepoints(pl.DataFrame({"a": STEP, "b": STEP[::-1]})).table(), pl.DataFrame)
    assert len(found.plot().axes) == 2
    fleet = un.changepoints({"a": STEP, "b": STEP[:100]})
    assert fleet["a"].locations.tolist() == [120] and not len(fleet["b"].locations)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([np.nan] * 9, {}, "no readings"),
        ([1, np.inf, 2], {}, "row 1"),
        (STEP, {"times": np.zeros(200)}, "all the same"),
        (np.zeros((3, 2000)), {}, "time is the first axis"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        un.changepoints(y, **options)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    days = pd.date_range("2020-01-01", periods=200)
    pd.DataFrame({"day": days, "flow": STEP, "calm": normal(200, seed=5)}).to_csv(path, index=False)
    return path


def test_the_command_lists_and_plots_changes(log):
    done = unnoise("changes", log, "--value", "flow", "--plot", log.with_suffix(".png"))
    assert done.code == 0 and log.with_suffix(".png").stat().st_size > 5000
    assert done.table[["day", "kind", "row"]].to_numpy().tolist() == [["2020-04-30", "level", 120]]
    assert "day 2020-04-30 (probability 0.99 or more): the level rose by" in done.err


def test_the_command_may_find_nothing(log):
    done = unnoise("changes", log, "--value", "calm", "--report", log.with_suffix(".html"))
    assert done.code == 0 and done.table.empty and "No change in calm" in done.err


def test_the_command_takes_several_columns(log):
    both = ("changes", log, "--value", "flow", "--value", "calm")
    assert json.loads(unnoise(*both, "--json").out)["changes"][0]["flow_size"] == pytest.approx(6, abs=0.5)
    assert unnoise(*both, "--separately").table["column"].tolist() == ["flow"]
    assert unnoise(*both, "--rows").table["change_probability"].idxmax() == 120
