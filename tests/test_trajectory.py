import json
import pickle
from itertools import combinations_with_replacement

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import unnoise
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared
from scipy import stats

import unnoise as un

THROW = {"error_sd": 50, "prior_cov": 50**2, "fixed": {2: -4.9}}
NIST = {"Norris": 1, "Longley": None, "Filip": 10, "Wampler1": 5, "Wampler3": 5, "Wampler5": 5, "NoInt1": None}


def throw(seed, n=12, sd=1.0):
    rng = np.random.default_rng(seed)
    t = np.linspace(0, 6, n)
    return t, 10 + 40 * t - 4.9 * t**2 + sd * rng.normal(size=n)


def inside(interval, truth):
    return (interval[..., 0] <= truth) & (truth <= interval[..., 1])


def digits(found, certified):
    return -np.log10(max(np.max(np.abs(found - np.array(certified)) / np.abs(certified)), 1e-15))


def test_exact_case():
    fit = un.fit_trajectory([1, 2, 9, 10], [260, 270, 240, 190], prior_mean=[200, 50], **THROW)
    assert_allclose(fit.coef, [203.936585, 47.805322, -4.9], rtol=0, atol=5e-7)
    assert_allclose(fit.cov, [[1036.585366, -121.951220, 0], [-121.951220, 27.716186, 0], [0, 0, 0]], rtol=1e-7)


@pytest.mark.parametrize("name", NIST)
def test_certified_regressions(name):
    certified = json.loads(shared("data/nist_strd/certified.json").read_text())[name]
    frame = pd.read_csv(shared(f"data/nist_strd/{name}.csv"), dtype=str).astype(float)
    y, X = frame["y"].to_numpy(), frame.drop(columns="y").to_numpy()
    if NIST[name] is None:
        X = np.column_stack([np.ones(len(y)), X]) if name == "Longley" else X
        fit = un.fit_linear(X, y)
    else:
        fit, X = un.fit_trajectory(X[:, 0], y, NIST[name]), polynomial.polyvander(X[:, 0], NIST[name])
        assert digits(un.fit_linear(X, y).coef, certified["estimate"]) >= 13.6
    assert digits(fit.coef, certified["estimate"]) >= 13
    assert_allclose(fit.sd, certified["standard_deviation"], rtol=1e-11, atol=1e-8 * (name == "Wampler1"))
    assert_allclose(
        fit.noise_sd, certified["residual_standard_deviation"], rtol=1e-12, atol=1e-8 * (name == "Wampler1")
    )


def test_a_design_of_powers_is_fitted_as_a_polynomial_and_still_takes_any_row():
    t, y = throw(0)
    far, path = polynomial.polyvander(t + 1e5, 3), un.fit_trajectory(t + 1e5, y, 3)
    assert_allclose(un.fit_linear(far, y).predict(far).interval, path.predict(t + 1e5).interval, rtol=1e-10)
    X, odd = polynomial.polyvander(t, 3), np.array([[0.0, 1, 4, 12], [2, 0, 1, 0]])
    fit, expected = un.fit_linear(X, y).update(odd, [20, 15]), np.linalg.lstsq(np.r_[X, odd], np.r_[y, 20, 15])[0]
    assert_allclose(fit.coef, expected, rtol=1e-10)
    assert_allclose(fit.predict(odd).mean, odd @ expected, rtol=1e-10)
    assert_allclose(fit.residuals, np.r_[y, 20, 15] - np.r_[X, odd] @ expected, atol=1e-10)


def test_the_posterior_is_that_of_dense_algebra():
    rng = np.random.default_rng(0)
    t, y, sd = rng.uniform(2, 5, 9), rng.normal(size=9), rng.uniform(0.5, 2, 9)
    root, mean = rng.normal(size=(4, 4)), rng.normal(size=4)
    H, prior = polynomial.polyvander(t, 3), root @ root.T
    gain = prior @ H.T @ np.linalg.inv(H @ prior @ H.T + np.diag(sd**2))
    coef, cov = mean + gain @ (y - H @ mean), prior - gain @ H @ prior
    known = {"error_sd": sd, "prior_mean": mean, "prior_cov": prior}
    for fit in (un.fit_trajectory(t, y, 3, **known), un.fit_linear(H, y, **known)):
        assert_allclose(fit.coef, coef, rtol=1e-7)
        assert_allclose(fit.cov, cov, rtol=1e-6)
    for j in range(4):  # fixing a coefficient is conditioning on it
        fit = un.fit_trajectory(t, y, 3, fixed={j: 0.3}, **known)
        assert_allclose(fit.coef, coef + cov[j] * (0.3 - coef[j]) / cov[j, j], rtol=1e-6)
        assert_allclose(fit.cov, cov - np.outer(cov[j], cov[j]) / cov[j, j], atol=1e-7)


@pytest.mark.parametrize("fixed", [{3: 0.5}, {2: -1.0, 3: 0.5}, {0: 2.0}, {1: 1.0, 3: 0.5}])
def test_fixed_coefficients_are_subtracted(fixed):
    t, y = throw(1)
    H, free = polynomial.polyvander(t + 3, 3), [j for j in range(4) if j not in fixed]
    expected = np.linalg.lstsq(H[:, free], y - H[:, list(fixed)] @ list(fixed.values()))[0]
    fit = un.fit_trajectory(t + 3, y, 3, fixed=fixed)
    assert_allclose(fit.coef[free], expected, rtol=1e-9)
    assert_allclose(fit.predict(t + 3), H @ fit.coef, rtol=1e-10)


def test_a_narrow_prior_fixes_and_an_infinite_one_is_flat():
    t, y = throw(2)
    fixed = un.fit_trajectory(t, y, fixed={"t^2": -4.9})
    for var in (0, 1e-16):
        fit = un.fit_trajectory(t, y, prior_mean=[0, 0, -4.9], prior_cov=[np.inf, np.inf, var])
        assert_allclose([*fit.coef, fit.noise_sd, fit.dof], [*fixed.coef, fixed.noise_sd, fixed.dof], rtol=1e-6)


def test_one_at_a_time_from_the_prior_equals_the_batch():
    (t, y), prior = throw(3), {"prior_mean": [200, 50], **THROW}
    fit, batch = un.fit_trajectory([], [], **prior), un.fit_trajectory(t, y, **prior)
    assert_allclose(fit.coef, [200, 50, -4.9])
    assert_allclose(fit.sd, [50, 50, 0])
    for i in np.random.default_rng(3).permutation(len(t)):
        fit = fit.update(t[i], y[i], error_sd=50)
    assert_allclose(fit.coef, batch.coef, rtol=1e-14)
    assert_allclose(fit.cov, batch.cov, rtol=1e-13)
    assert sorted(fit.readings.x) == list(t)


def test_updates_learn_the_noise_as_the_batch_does():
    t, y = throw(4)
    H = polynomial.polyvander(t, 2)
    batch = un.fit_trajectory(t, y)
    for fit in (
        un.fit_trajectory(t[:4], y[:4]).update(t[4:], y[4:]),
        un.fit_linear(H[:-1], y[:-1]).update(H[-1], y[-1]),
    ):
        assert_allclose(fit.cov, batch.cov, rtol=1e-11)


def test_learnt_noise_gives_the_textbook_bands():
    t, y = throw(5)
    line, fit, at = stats.linregress(t, y), un.fit_trajectory(t, y, 1), np.array([-1.0, 2.0, 9.0])
    s = np.sqrt(np.sum((y - line.intercept - line.slope * t) ** 2) / 10)
    lever = 1 / 12 + (at - t.mean()) ** 2 / np.sum((t - t.mean()) ** 2)
    factors = stats.t.ppf(0.975, 10), np.sqrt(2 * stats.f.ppf(0.95, 2, 10)), stats.t.ppf(0.975, 10)
    for band, factor, extra in zip(("pointwise", "curve", "reading"), factors, (0, 0, 1), strict=True):
        expected = line.intercept + line.slope * at + factor * s * np.sqrt(lever + extra)
        assert_allclose(fit.predict(at, band=band).upper, expected)
    assert_allclose(fit.velocity(3.0).sd, line.stderr)
    assert fit.acceleration(3.0).mean == 0


def test_error_bars_known_up_to_a_factor():
    t, y = throw(6)
    sd = np.linspace(1, 3, 12)
    coef, cov = np.polyfit(t, y, 2, w=1 / sd, cov=True)
    fit = un.fit_trajectory(t, y, error_sd=7 * sd, learn_error_scale=True)
    assert_allclose(fit.coef, coef[::-1])
    assert_allclose(fit.cov, cov[::-1, ::-1])


@pytest.mark.parametrize("fixed", [None, {2: -4.9}])
def test_time_stamps_lose_nothing(fixed):
    t, y = throw(7, 25)
    plain, start = un.fit_trajectory(t, y, fixed=fixed), 1_700_000_000
    dates = np.datetime64("2024-05-01T10:00") + (t * 1000).astype("m8[ms]")
    for stamps in (t + start, dates, pd.Series(dates).dt.tz_localize("UTC")):
        fit = un.fit_trajectory(stamps, y, fixed=fixed)
        assert_allclose(fit.predict(stamps).interval, plain.predict(t).interval, rtol=1e-13)
        assert_allclose(fit.velocity(stamps).interval, plain.velocity(t).interval, rtol=1e-12)
        assert_allclose(fit.apex().height_interval, plain.apex().height_interval, rtol=1e-9)
    assert_allclose(fit.coef, plain.coef, rtol=1e-13)
    assert_allclose((fit.apex().time - dates[0]) / np.timedelta64(1, "s"), plain.apex().time, atol=1e-6)
    assert_allclose(un.fit_trajectory(t + start, y, fixed=fixed, origin=start).cov, plain.cov, rtol=1e-12)


def test_coefficients_of_time_stamps_are_exact():
    t, y = throw(8, 25)
    with mpmath.workdps(100):
        H = mpmath.matrix([[mpmath.mpf(stamp) ** j for j in range(3)] for stamp in t + 1.7e9])
        expected = [float(c) for c in mpmath.lu_solve(H.T * H, H.T * mpmath.matrix(y))]
    assert_allclose(un.fit_trajectory(t + 1.7e9, y).coef, expected, rtol=1e-15)
    nanoseconds = 1_700_000_000_000_000_001 + np.arange(25)
    assert_allclose(
        un.fit_trajectory(nanoseconds, y).predict(nanoseconds), un.fit_trajectory(t, y).predict(t), rtol=1e-13
    )


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e20, 0), (1, 2.0**30)])
def test_units_and_offsets_change_nothing(unit, offset):
    t, y = throw(9)
    plain, moved = un.fit_trajectory(t, y), un.fit_trajectory(t * unit, y * unit + offset)
    assert_allclose(moved.predict(t * unit).sd / unit, plain.predict(t).sd, rtol=1e-6)
    assert_allclose(moved.apex().time_interval / unit, plain.apex().time_interval, rtol=1e-6)


def test_dimensions_are_fitted_apart_with_their_own_gaps():
    (t, z), x = throw(10), throw(11)[1]
    x[3] = np.nan
    fit = un.fit_trajectory(t, pd.DataFrame({"x": x, "z": z}), fixed={2: [None, -4.9]})
    apart = un.fit_trajectory(np.delete(t, 3), np.delete(x, 3)), un.fit_trajectory(t, z, fixed={2: -4.9})
    for k, one in enumerate(apart):
        assert_allclose(fit.coef[:, k], one.coef)
        assert_allclose(fit.cov[k], one.cov)
        assert_allclose(fit.predict(t, band="curve").upper[:, k], one.predict(t, band="curve").upper)
    assert_allclose(fit.apex(column="z").time, apart[1].apex().time)
    assert list(fit.to_frame()["column"]) == list("xxxzzz")
    assert len(fit.plot().axes) == 6


def test_a_basis_of_functions():
    t = np.linspace(0, 3, 40)
    y = 1 + 2 * np.sin(t) + 1e-9 * np.random.default_rng(12).normal(size=40)
    for basis in ([lambda t: 1, np.sin, np.cos], lambda t: np.column_stack([t**0, np.sin(t), np.cos(t)])):
        fit = un.fit_trajectory(t, y, basis=basis)
        assert_allclose(fit.coef, [1, 2, 0], atol=1e-8)
        assert_allclose(fit.velocity(t), 2 * np.cos(t), atol=1e-8)
        assert_allclose(fit.acceleration(t), -2 * np.sin(t), atol=1e-7)
        assert_allclose([fit.apex().time, fit.apex().height], [np.pi / 2, 3], atol=1e-8)
        assert_allclose([event.time for event in fit.crossings(2)], [np.pi / 6, 5 * np.pi / 6], atol=1e-8)


def test_calibration_of_the_bands_under_the_prior():
    rng, t, at = np.random.default_rng(13), np.arange(1.0, 11), np.linspace(0, 10, 101)
    coef = np.vstack([rng.normal((200, 50), 50, (4000, 2)).T, np.full(4000, -4.9)])
    y, truth = polynomial.polyval(t, coef).T + rng.normal(0, 50, (10, 4000)), polynomial.polyval(at, coef).T
    fit = un.fit_trajectory(t, y, prior_mean=[200, 50], **THROW)
    new = truth + rng.normal(0, 50, truth.shape)
    held = {
        band: (abs(found.mean - target) <= found.upper - found.mean)
        for band, target in (("pointwise", truth), ("curve", truth), ("reading", new))
        for found in [fit.predict(at, band=band)]
    }
    assert_allclose([held["pointwise"].mean(), held["reading"].mean()], 0.95, atol=0.01)
    assert 0.945 <= held["curve"].all(axis=0).mean() <= 0.97
    assert_allclose(np.sqrt(np.mean((fit.predict(at).mean - truth) ** 2, axis=0)).mean(), 18.1, rtol=0.03)


@pytest.mark.parametrize("prior", [False, True])
def test_calibration_with_few_readings_and_learnt_noise(prior):
    rng, t = np.random.default_rng(14), np.arange(6.0)
    coef = rng.normal(size=(3, 1500))
    y = polynomial.polyval(t, coef).T + rng.normal(0, 2, (6, 1500))
    interval = un.fit_trajectory(t, y, prior_cov=1 if prior else None).coef_interval
    assert 0.93 <= inside(interval, coef).mean() <= (0.985 if prior else 0.97)


def test_calibration_of_apex_and_landing():
    held, top, landing = [], 40 / 9.8, (40 + np.sqrt(1600 + 196)) / 9.8
    for seed in range(500):
        fit = un.fit_trajectory(*throw(seed, 8, 5.0))
        apex, down = fit.apex(), fit.crossings(0)[-1]
        pairs = (apex.time_interval, top), (apex.height_interval, 10 + 20 * top), (down.time_interval, landing)
        held.append([low <= truth <= high for (low, high), truth in pairs])
    assert_allclose(np.mean(held, axis=0), 0.95, atol=0.022)


@pytest.mark.parametrize("bars", ["known", "up to a factor", "none"])
@pytest.mark.parametrize("kind", ["polynomial", "functions", "design"])
def test_calibration_of_every_band_with_a_flat_prior(kind, bars):
    rng, t, at = np.random.default_rng(16), np.linspace(0, 6, 9) ** 1.2, np.linspace(-1, 10, 45)
    sd = np.full(9, 2.0) if bars == "none" else rng.uniform(1, 4, 9)
    functions = [np.ones_like, np.sin, np.cos] if kind != "polynomial" else [np.ones_like, np.positive, np.square]
    X, rows, coef = *(np.column_stack([f(x) for f in functions]) for x in (t, at)), np.array([3.0, 8.0, -1.0])
    y, truth = (X @ coef)[:, None] + sd[:, None] * rng.normal(size=(9, 1500)), (rows @ coef)[:, None]
    factor = 1.0 if bars == "known" else 3.0
    options = {} if bars == "none" else {"error_sd": sd / factor, "learn_error_scale": factor > 1}
    if kind == "design":
        fit, at = un.fit_linear(X, y, **options), rows
    else:
        fit = un.fit_trajectory(t, y, basis=functions if kind == "functions" else None, **options)
    new = fit.predict(at, band="reading", error_sd=None if bars == "none" else 2.0 / factor)
    pairs = [(fit.coef_interval, coef[:, None]), (fit.predict(at).interval, truth)]
    pairs += [(new.interval, truth + 2.0 * rng.normal(size=new.mean.shape))]
    if kind == "polynomial":
        pairs += [(fit.velocity(at).interval, 8 - 2 * at[:, None]), (fit.acceleration(at).interval, -2.0)]
    if kind == "functions":
        pairs += [(fit.velocity(at).interval, (8 * np.cos(at) + np.sin(at))[:, None])]
    assert_allclose([inside(*pair).mean() for pair in pairs], 0.95, atol=0.017)
    assert_allclose(inside(fit.predict(at, level=0.8).interval, truth).mean(), 0.8, atol=0.025)
    assert 0.935 <= inside(fit.predict(at, band="curve").interval, truth).all(axis=0).mean() <= 0.975
    assert_allclose(np.sqrt(np.mean(fit.sd**2, axis=1)), fit.coef.std(axis=1), rtol=0.06)


def test_calibration_of_what_a_plan_promises():
    plan, rng = un.plan_measurements(8, (0, 10), criterion="I", error_sd=lambda t: 1 + t), np.random.default_rng(17)
    sd = 1 + plan.times
    fit = un.fit_trajectory(plan.times, sd[:, None] * rng.normal(size=(8, 2000)), error_sd=sd)
    errors = fit.predict(plan.horizon).mean
    assert_allclose(plan.sd, fit.coef.std(axis=1), rtol=0.05)
    assert_allclose(plan.path_sd(plan.horizon), errors.std(axis=1), rtol=0.05)
    assert_allclose([plan.rms_sd, plan.rmse], [errors.std(), np.sqrt(np.mean(errors**2, axis=0)).mean()], rtol=0.03)


def test_events_that_the_readings_do_not_bound():
    fit = un.fit_trajectory([0, 1, 2, 3], [0, 10, 19.9, 29.7], error_sd=1)
    assert fit.apex().time_interval[1] == fit.apex().height_interval[1] == np.inf
    assert fit.crossings(1e6) == []
    assert [event.kind for event in fit.crossings(5)] == ["rising", "falling"]
    assert len(fit.crossings(5, between=(0, 3))) == 1
    with pytest.raises(ValueError, match="never turns"):
        un.fit_trajectory([0, 1, 2, 3], [0, 1, 4, 9.1]).apex()


@pytest.mark.parametrize(
    ("times", "coef_sd", "path_sd", "rmse"),
    [
        (np.arange(1, 11) / 10, (22.911, 34.503), (22.91, 155.99, 328.13), 148),
        (np.r_[1:6, 96:101] / 10, (20.929, 3.162), (20.93, 15.13, 22.80), 15.5),
        (np.arange(1, 11), (28.113, 4.746), (28.11, 15.08, 28.11), 18.1),
        ([0] * 5 + [10] * 5, (20.395, 3.022), (20.40, 15.14, 22.34), 15.2),
    ],
)
def test_proposed_schedules(times, coef_sd, path_sd, rmse):
    plan = un.plan_measurements(times=times, between=(0, 10), **THROW)
    assert_allclose(plan.sd[:2], coef_sd, atol=6e-4)
    assert_allclose(plan.path_sd([0, 5, 10]), path_sd, atol=6e-3)
    assert_allclose(plan.rmse, rmse, rtol=0.015)


@pytest.mark.parametrize(("criterion", "early"), [("D", 5), ("I", 5), ("A", 9)])
def test_the_best_times_for_a_throw(criterion, early):
    plan = un.plan_measurements(10, (0, 10), criterion=criterion, **THROW)
    assert_array_equal(plan.times, [0] * early + [10] * (10 - early))


@pytest.mark.parametrize("criterion", ["D", "A", "I"])
def test_plans_equal_exhaustive_search(criterion):
    rng = np.random.default_rng(15)
    for _ in range(5):
        t, sd = np.sort(rng.uniform(-1, 2, 8)), rng.uniform(0.5, 2, 8)
        rows = (polynomial.polyvander(t, 2) / sd[:, None])[list(combinations_with_replacement(range(8), 6))]
        covs = np.linalg.inv(rows.mT @ rows + 1e-10 * np.eye(3))
        H = polynomial.polyvander(np.linspace(t[0], t[-1], 101), 2)
        weight = np.eye(3) if criterion == "A" else H.T @ H
        plan = un.plan_measurements(6, candidates=t, error_sd=sd, criterion=criterion)
        covs = np.concatenate([covs, plan.cov[None]])
        losses = np.linalg.det(covs) if criterion == "D" else np.sum(covs * weight, axis=(1, 2))
        assert_allclose(losses[-1], losses[:-1][losses[:-1] > 0].min(), rtol=1e-6)


def test_classical_designs():
    cubic = un.plan_measurements(4, (-1, 1), degree=3)
    assert_allclose(cubic.times, [-1, -(0.2**0.5), 0.2**0.5, 1], atol=0.002)
    many = un.plan_measurements(100_000, (-1, 1), criterion="I", horizon=np.linspace(-1, 1, 2001))
    assert_allclose(np.histogram(many.times, 3)[0], [25_000, 50_000, 25_000], rtol=0.002)
    days = np.arange("2024-01-01", "2024-01-11", dtype="M8[D]")
    assert_array_equal(un.plan_measurements(4, candidates=days, degree=1, repeats=False).times, days[[0, 1, 8, 9]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: un.fit_trajectory([0, 1], [1, 2], error_sd=1), "2 readings.*at least 3"),
        (lambda: un.fit_trajectory([0, 1, 2], [1, 2, 4]), "3 readings.*at least 4"),
        (lambda: un.fit_trajectory([0, 0, 1, 1, 1], [1, 2, 4, 3, 2]), r"t\^2.*at least 3"),
        (lambda: un.fit_linear([[1, 0.1], [2, 0.2], [3, 0.3]], [1, 2, 4]), "X1"),
        (lambda: un.fit_trajectory([0, 1, 2], [1, 2]), "t has 3 rows and y has 2"),
        (lambda: un.fit_trajectory([0, np.nan, 2], [1, 2, 3]), "row 1"),
        (lambda: un.fit_trajectory([0, 1, 2], [1, 2, 3], error_sd=[1, 0, 1]), "error_sd is 0 at row 1"),
        (lambda: un.fit_trajectory(*throw(0), fixed={3: 1}), "coefficient 3"),
        (lambda: un.fit_trajectory(*throw(0), prior_cov=np.ones((3, 3))), "positive definite"),
        (lambda: un.fit_trajectory(*throw(0), basis=[np.log]), "function 0 is -inf at t = 0"),
        (lambda: un.plan_measurements(2, (0, 1)), "at least 3"),
        (lambda: un.plan_measurements(5, (1, 0)), "start first"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_frames_and_plots():
    t, y = throw(16)
    X = pd.DataFrame({"one": 1.0, "t": t}, index=list("abcdefghijkl"))
    linear = un.fit_linear(X, pd.Series(y, X.index, name="z"))
    assert linear.predict(X).to_frame().index.equals(X.index)
    assert_allclose(linear.predict(X[["t", "one"]]), y - linear.residuals)
    assert list(linear.to_frame()["term"]) == ["one", "t"]
    fit = pickle.loads(pickle.dumps(un.fit_trajectory(pl.Series(t), pl.Series("z", y))))
    for result in (fit, fit.predict(t), fit.apex()):
        assert isinstance(result.to_frame(), pl.DataFrame)
    for result in (linear, fit, fit.predict(t), fit.apex(), un.plan_measurements(5, (0, 1))):
        assert result.plot().axes[0].lines
        assert len(result.to_frame()) and repr(result).startswith(type(result).__name__)


def test_the_command_equals_the_library(tmp_path):
    t, y = throw(17, 25)
    pd.DataFrame({"time": t + 1.7e9, "z": y}).to_csv(path := tmp_path / "in.csv", index=False)
    fit = un.fit_trajectory(t[2:], y[2:], fixed={2: -4.9})
    options = ("--value", "z", "--acceleration", "-9.8", "--start", 1.7e9 + 0.5, "--crossing", 0)
    done = unnoise("trajectory", path, *options, "--plot", tmp_path / "p.png")
    assert_allclose(done.table["z_upper"], fit.predict(t[2:]).upper, rtol=1e-9)
    assert_allclose(done.table["z_velocity"], fit.velocity(t[2:]), rtol=1e-9)
    assert f"apex of {fit.apex().height:.6g}" in done.err
    assert (tmp_path / "p.png").stat().st_size > 10_000
    events = json.loads(unnoise("trajectory", path, *options, "--json").out)["events"]
    assert_allclose(pd.Timestamp(events[-1]["time"]).timestamp() - 1.7e9, fit.crossings(0)[-1].time, rtol=1e-6)
    assert_allclose(unnoise("trajectory", path, *options, "--at", 1.7e9 + 9).table["z_estimate"], fit.predict([9]))
    assert "too narrow" in unnoise("trajectory", path, "--value", "z", "--degree", 1).err


def test_the_command_reads_its_times_in_the_zone_of_the_file(tmp_path):
    hours = pd.date_range("2024-07-01", periods=12, freq="h")
    pd.DataFrame({"time": hours, "z": throw(18)[1]}).to_csv(path := tmp_path / "in.csv", index=False)
    for start in ("2024-07-01 04:00", "2024-07-01T02:00Z"):
        assert len(unnoise("trajectory", path, "--timezone", "Europe/Berlin", "--start", start).table) == 8


def test_a_rocket_coast_foretells_its_apogee():
    flight = pd.read_csv(shared("data/tracking/rocket_juno3_altimeter.csv"))
    coast = flight[flight["time"].between(14, 22)]
    apex = un.fit_trajectory(coast["time"], coast["altitude"]).apex()
    top = flight[flight["time"].between(24.5, 26.5)]["altitude"].median()
    assert abs(apex.height - top) < 0.01 * top
