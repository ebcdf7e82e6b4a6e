"""The extended and unscented filters, against the Kalman filter, textbook twins and simulation."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from outside import shared, shared_files
from reference.nonlinear import textbook
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from test_reference_cases import worst_error

import unnoise as un

METHODS = [un.Extended(), un.Extended(iterations=10), un.Unscented(), un.Unscented(alpha=1e-3)]
F = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(2))
Q = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1.0]], np.eye(2))


def radar(x):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def radar_slopes(x):
    square = x[0] ** 2 + x[1] ** 2
    return np.array([[x[0] / square**0.5, x[1] / square**0.5, 0, 0], [-x[1] / square, x[0] / square, 0, 0]])


def tracker(start=(40.0, 20.0, 0.5, 0.2), **more):
    return un.Nonlinear(lambda x: F @ x, radar, Q, [[0.25, 0.002], [0.002, 1e-3]], start, np.diag([9, 9, 1, 1]), **more)


def swing(x, params, dt=0.05):
    speed = x[1] - dt * (9.81 / params["length"] * np.sin(x[0]) + params["damping"] * x[1])
    return np.array([x[0] + dt * speed, speed])


def pendulum(length=1.0, damping=0.2, noise=0.01):
    params = {"length": length, "damping": damping}
    return un.Nonlinear(
        swing, lambda x: np.sin(x[0]), np.diag([0, 4e-3]), noise, [0.8, 0], 0.02 * np.eye(2), params=params
    )


def assert_same(ours, theirs, tolerance=1e-9):
    assert_allclose(ours.mean, theirs.mean, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.cov, theirs.cov, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.signal, theirs.signal, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.signal_sd, theirs.signal_sd, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.loglik, theirs.loglik, rtol=tolerance)


@pytest.mark.parametrize("name", shared_files("hard-cases/*.json"))
def test_hard_linear_cases_written_as_functions(name):
    case = json.loads(shared(name).read_text())
    A, H, noise = (np.array(case[key], float) for key in ("transition", "observation", "process_cov"))
    rest, n, inputs = [case[key] for key in ("observation_cov", "initial_mean", "initial_cov")], H.shape[1], None
    model = un.Nonlinear(lambda x: A @ x, lambda x: H @ x, noise if noise.ndim == 2 else noise[0], *rest)
    if A.ndim == 3:
        inputs = np.pad(np.hstack([A.reshape(len(A), -1), noise.reshape(len(A), -1)]), ((0, 1), (0, 0)))
        model = un.Nonlinear(lambda x, u: u[: n * n].reshape(n, n) @ x, lambda x: H @ x, lambda u: u[n * n :], *rest)
    expected = case["expected"]
    for method in [*METHODS, un.Dual(), un.Joint()]:
        for verb, kind in ((un.filter, "filtered"), (un.smooth, "smoothed")):
            found = verb(model, case["y"], method=method, inputs=inputs)
            assert worst_error(found, expected[f"{kind}_mean"], expected[f"{kind}_cov"]) <= case["rtol"]
            assert_allclose(found.loglik, expected["log_likelihood"], rtol=case["rtol"], atol=case["rtol"])


@pytest.mark.parametrize("method", METHODS)
def test_sigma_points_leave_a_disguised_linear_function_alone_at_a_large_offset(method):
    y = 1e9 + np.random.default_rng(0).normal(size=50).cumsum()
    hidden = un.Nonlinear(lambda x: np.maximum(x, 0), np.abs, 1.0, 0.5, [1e9], 4.0)
    assert_allclose(
        un.smooth(hidden, y, method=method).mean,
        un.smooth(un.LinearGaussian(1, 1, 1, 0.5, 1e9, 4), y).mean,
        atol=1e-5,
        rtol=0,
    )


def test_methods_take_linear_models():
    model = un.local_level(drift_sd=0.3, noise_sd=1.0)
    y = un.simulate(model, 30).y
    for method in [*METHODS, un.Dual(), un.Joint()]:
        assert_same(un.smooth(model, y, method=method), un.smooth(model, y))


def test_diffuse_start_error_bars_inputs_and_gaps_equal_the_kalman_filter():
    rng = np.random.default_rng(1)
    A, y, u, bars = np.array([[1, 1], [0, 0.9]]), rng.normal(size=40), rng.normal(size=(40, 1)), rng.uniform(0, 2, 40)
    y[[0, 7, 8, 39]] = np.nan
    linear = un.LinearGaussian(A, [[1, 0]], np.eye(2), 0.3, control=[[0], [2]], feedthrough=[[3]])
    model = un.Nonlinear(lambda x, u: A @ x + [0, 2 * u[0]], lambda x, u: x[0] + 3 * u[0], np.eye(2), 0.3, [0, 0])
    given = {"inputs": u, "error_sd": bars}
    assert_same(un.smooth(model, y, method=un.Unscented(), **given), un.smooth(linear, y, **given))
    ours, theirs = (un.forecast(m, y, 3, future_inputs=u[:3], **given) for m in (model, linear))
    assert_same(ours, theirs)
    assert_allclose(ours.upper, theirs.upper)


@pytest.mark.parametrize("sigma", [None, (1.0, 2.0, 0.0), (0.5, 2.0, 1.0), (1.0, 0.0, 0.0)])
def test_filter_and_smoother_equal_the_textbook(sigma):
    method = un.Unscented(*sigma) if sigma else un.Extended()
    swung = pendulum()
    problems = [(tracker(), lambda x: F @ x, radar), (swung, lambda x: swing(x, swung.params), lambda x: np.sin(x[:1]))]
    for model, f, h in problems:
        y = un.simulate(model, 60, rng=2).y.reshape(60, -1)
        y[5], y[9, 0] = np.nan, np.nan
        filtered, smoothed, loglik = textbook(f, h, model, y, sigma)
        for found, (mean, cov) in (
            (un.filter(model, y, method=method), filtered),
            (un.smooth(model, y, method=method), smoothed),
        ):
            assert worst_error(found, mean, cov) < 1e-6
            assert_allclose(found.loglik, loglik, rtol=1e-7)
        assert_allclose(un.loglik(model, y, method=method), loglik, rtol=1e-7)


def test_range_and_bearing_agree_with_filterpy():
    kalman = pytest.importorskip("filterpy.kalman")
    model = tracker()
    y = un.simulate(model, 80, rng=3).y
    points = kalman.MerweScaledSigmaPoints(4, 0.7, 2.0, 0.0)
    ekf, ukf = (
        kalman.ExtendedKalmanFilter(4, 2),
        kalman.UnscentedKalmanFilter(4, 2, 1, radar, lambda x, dt: F @ x, points),
    )
    ekf.F, ukf.sigmas_f = F, points.sigma_points(model.initial_mean, model.initial_cov)
    for peer, method, extra in ((ekf, un.Extended(), (radar_slopes, radar)), (ukf, un.Unscented(0.7), ())):
        peer.x, peer.P, peer.Q, peer.R = model.initial_mean.copy(), model.initial_cov.copy(), Q, model.observation_cov
        found = un.filter(model, y, method=method)
        for row, mean, cov in zip(y, found.mean, found.cov, strict=True):
            peer.update(row, *extra)
            assert_allclose(mean, peer.x, rtol=1e-8, atol=1e-9)
            assert_allclose(cov, peer.P, rtol=1e-7, atol=1e-9)
            peer.predict()


def test_kernels_compiled_for_a_size_agree_with_the_general_one():
    model = pendulum()
    y = un.simulate(model, 1000, rng=4).y
    y[-1] = np.nan
    assert_allclose(un.smooth(model, y).mean[:-1], un.smooth(model, y[:-1]).mean, atol=1e-10)


def test_iterated_update_finds_the_most_probable_state():
    model = un.Nonlinear(lambda x: x, radar, np.eye(2), np.diag([1e-2, 1e-4]), [3.0, 1.0], 4 * np.eye(2))
    y = np.array([[4.0, 1.2]])

    def cost(x):
        return ((y[0] - radar(x)) ** 2 / [1e-2, 1e-4]).sum() + ((x - [3, 1]) ** 2).sum() / 4

    best = minimize(cost, [1.5, 3.7], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}).x
    assert_allclose(un.filter(model, y, method=un.Extended(iterations=30)).mean[0], best, atol=1e-5)
    assert np.abs(un.filter(model, y).mean[0] - best).max() > 0.1


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("verb", [un.filter, un.smooth])
def test_calibration_of_a_heading_near_pi(verb, method):
    def drive(x):
        return np.array([x[0] + np.cos(x[2]), x[1] + np.sin(x[2]), np.arctan2(np.sin(x[2]), np.cos(x[2]))])

    noise, angles = np.diag([0.01, 0.01, 1e-4]), {"state_angles": [2], "observation_angles": [2]}
    model = un.Nonlinear(
        drive, lambda x: x, noise, np.diag([1, 1, 0.04]), [0, 0, np.pi], np.diag([1, 1, 0.01]), **angles
    )
    scores = []
    for seed in range(12):
        truth = un.simulate(model, 300, rng=seed)
        found = verb(model, truth.y, method=method)
        assert np.ptp(truth.y[:, 2]) > 6 and np.abs(found.mean[:, 2]).max() <= np.pi
        scores.append(np.angle(np.exp(1j * (found.mean - truth.states)[:, 2])) / found.sd[:, 2])
    assert np.abs(scores).max() < 4.5
    assert 0.92 < np.mean(np.abs(scores) < 1.96) < 0.98


def test_an_unknown_heading_does_not_wrap_the_sigma_points():
    model = un.Nonlinear(
        lambda x: x,
        lambda x: (x + np.pi) % (2 * np.pi) - np.pi,
        0,
        0.01,
        [3.0],
        25.0,
        state_angles=0,
        observation_angles=0,
    )
    found = un.filter(model, [-3.0], method=un.Unscented())
    assert_allclose([found.mean[0, 0], found.sd[0, 0]], [-3.0, 0.1], atol=1e-3)


@pytest.mark.parametrize("method", METHODS[:3])
def test_calibration_of_a_bearing_across_the_cut(method):
    model, inside = tracker((-200.0, 0.0, 0.0, 0.0), observation_angles=[1]), []
    for seed in range(30):
        truth = un.simulate(model, 50, rng=seed)
        found = un.smooth(model, truth.y, method=method)
        inside.append(np.abs(found.mean - truth.states) < 1.96 * found.sd)
    assert 0.92 < np.mean(inside) < 0.98


@pytest.mark.parametrize("method", METHODS[::2])
def test_a_derivative_is_integrated_over_any_gap(method):
    def rate(x):
        return np.array([x[1], 2 * (1 - x[0] ** 2) * x[1] - x[0]])

    times = np.array([0, 0.01, 0.01, 0.5, 9.0])
    model = un.Nonlinear(
        derivative=rate,
        observation=lambda x: x[0],
        process_cov=np.zeros((2, 2)),
        observation_cov=1.0,
        initial_mean=[2.0, 0.0],
        initial_cov=1e-12 * np.eye(2),
    )
    exact = solve_ivp(lambda t, x: rate(x), (0, 9), [2, 0], rtol=1e-11, atol=1e-12, dense_output=True).sol(times).T
    assert_allclose(un.filter(model, np.full(5, np.nan), times=times, method=method).mean, exact, atol=1e-5)


def test_continuous_noise_equals_the_exact_linear_model():
    rng = np.random.default_rng(5)
    times, y = rng.exponential(2.0, 40).cumsum(), rng.normal(size=40)
    decays = np.exp(-3 * np.diff(times))[:, None, None]
    exact = un.LinearGaussian(decays, 1, 0.7 * (1 - decays**2) / 6, 0.2, 0, 1)
    model = un.Nonlinear(None, lambda x: x, 0.7, 0.2, [0.0], 1.0, derivative=lambda x: -3 * x)
    assert_same(un.smooth(model, y, times=times), un.smooth(exact, y, times=times), 1e-4)


def test_dt_comes_from_times_or_the_model_or_the_default():
    def model(**more):
        return un.Nonlinear(lambda x, dt=0.5: x + dt, lambda x: x, lambda dt: dt, 1.0, [0.0], 0.0, **more)

    blank = np.full(3, np.nan)
    assert_allclose(un.filter(model(), blank).mean[:, 0], [0, 0.5, 1])
    assert_allclose(un.filter(model(dt=2), blank).cov[:, 0, 0], [0, 2, 4])
    assert_allclose(un.filter(model(dt=2), blank, times=[7, 0, 1]).mean[:, 0], [7, 0, 1])
    assert_allclose(un.forecast(model(), blank, 2).signal, [1.5, 2])


def test_coloured_noise_equals_the_augmented_linear_model():
    y = np.random.default_rng(6).normal(size=50)
    model = un.Nonlinear(lambda x: 0.9 * x, lambda x: x, 1.0, 0.18, [0.0], 2.0, noise_ar=[0.8])
    both = un.smooth(
        un.LinearGaussian(np.diag([0.9, 0.8]), [[1, 1]], np.diag([1, 0.18]), 0, [0, 0], np.diag([2, 0.5])), y
    )
    found = un.smooth(model, y)
    assert_allclose([found.signal, found.signal_sd], [both.mean[:, 0], both.sd[:, 0]], atol=1e-10)
    assert found.mean.shape == (50, 1)
    white = [un.Nonlinear(np.sin, lambda x: x, 1.0, 0.5, [0.0], 2.0, noise_ar=a) for a in ([0.0], [])]
    assert_same(*(un.filter(one, y) for one in white))


@pytest.mark.parametrize("method", METHODS[::2])
def test_fit_recovers_parameters_and_noise(method):
    y = un.simulate(pendulum(), 900, rng=7).y
    fitted = un.fit(pendulum(un.Free(1.4), un.Free(0.5), None), y, method=method)
    assert fitted.converged
    for name, truth in {"length": 1.0, "damping": 0.2, "observation_cov[0, 0]": 0.01}.items():
        assert abs(fitted.params[name] - truth) < 3 * fitted.standard_errors[name] < 1.5 * truth
    assert_allclose(un.loglik(fitted, y, method=method), fitted.loglik)
    assert abs(np.nanstd(fitted.residuals) - 1) < 0.05


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_fit_of_linear_functions_equals_the_linear_fit(unit):
    y = unit * un.simulate(un.LinearGaussian(0.8, 1, 1.0, 0.5, 0, 1), 300, rng=8).y
    ours = un.fit(
        un.Nonlinear(lambda x, params: params * x, lambda x: x, None, None, [0], unit**2, params=un.Free(0.5)), y
    )
    theirs = un.fit(un.LinearGaussian(un.Free(), 1, None, None, 0, unit**2), y)
    assert_allclose(list(ours.params.values()), list(theirs.params.values()), rtol=1e-3)


def test_calibration_of_paths_against_the_linear_posterior():
    A, H, start = np.array([[0.9, 0.3], [0.0, 0.8]]), np.array([[1.0, 0.5]]), ([1.0, 2.0], np.eye(2))
    y, noise = [0.3, np.nan, 1.5, 2.0, -0.4], np.diag([0.0, 0.5])
    ours = un.sample_paths(un.Nonlinear(lambda x: A @ x, lambda x: H @ x, noise, 0.3, *start), y, 4000)
    linear = un.LinearGaussian(A, H, noise, 0.3, *start)
    assert_allclose(ours.mean(axis=0), un.smooth(linear, y).mean, atol=0.04)
    theirs = un.sample_paths(linear, y, 4000, rng=1)
    assert_allclose(*(np.cov(paths.reshape(4000, -1).T) for paths in (ours, theirs)), atol=0.05)


def test_paths_of_a_state_that_nothing_determines_are_refused():
    with pytest.raises(ValueError, match="do not determine"):
        un.sample_paths(un.Nonlinear(lambda x: x, lambda x: x[0], np.eye(2), 1.0, [0, 0]), np.ones(5))


@pytest.mark.parametrize("method", METHODS[::2])
def test_calibration_of_states_signals_and_forecasts(method):
    model, states, signals, readings = pendulum(), [], [], []
    for seed in range(100):
        truth = un.simulate(model, 60, rng=seed)
        for found in (verb(model, truth.y, method=method) for verb in (un.filter, un.smooth)):
            states.append(np.abs(found.mean - truth.states) < 1.96 * found.sd)
            signals.append((found.lower < truth.signal) & (truth.signal < found.upper))
        ahead = un.forecast(model, truth.y[:40], 20, method=method)
        readings.append((ahead.lower < truth.y[40:]) & (truth.y[40:] < ahead.upper))
    assert_allclose([np.mean(states), np.mean(signals), np.mean(readings)], 0.95, atol=0.02)


def test_calibration_of_a_fit_to_a_short_series():
    model, unknown, inside, errors = pendulum(), pendulum(un.Free(1.1), noise=un.Free()), [], []
    for seed in range(30):
        truth = un.simulate(model, 30, rng=seed)
        fit = un.fit(unknown, truth.y)
        found = un.smooth(fit, truth.y)
        inside.append((found.lower < truth.signal) & (truth.signal < found.upper))
        errors.append((fit.params["length"] - 1) / fit.standard_errors["length"])
    assert 0.92 < np.mean(inside) < 0.98 and 0.6 < np.std(errors) < 1.4


def test_doubt_about_a_fit_goes_the_short_way_round_an_angle():
    angles = {"state_angles": [0], "observation_angles": [0]}
    y = np.angle(np.exp(1j * np.random.default_rng(0).normal(np.pi, 0.1, 25)))
    fit = un.fit(un.Nonlinear(lambda x: x, lambda x: x, 1e-3, un.Free(), [np.pi], 0.01, **angles), y)
    found = un.filter(fit, y)
    assert fit.rivals and max(found.sd.max(), found.signal_sd.max()) < 0.1 and len(un.sample_paths(fit, y, 5)) == 5


def test_sigma_points_stay_in_the_domain():
    model = un.Nonlinear(lambda x: x, np.log, 1e-4, 0.01, [1.0], 9.0)
    assert abs(un.filter(model, np.log(np.full(200, 1.5)), method=un.Unscented()).mean[-1, 0] - 1.5) < 0.02


def test_divergence_is_an_error_and_a_lost_track_a_warning():
    with pytest.raises(ValueError, match=r"diverged at row \d+"):
        un.filter(un.Nonlinear(lambda x: x**3, lambda x: x, 1.0, 1.0, [3.0], 1.0), np.full(30, np.nan))
    with pytest.warns(UserWarning, match="lost track"):
        un.filter(un.Nonlinear(np.sin, lambda x: x, 1e-4, 1e-4, [0.0], 1.0), np.arange(30.0))


def test_frames_threads_and_pickling():
    model = un.Nonlinear(np.sin, np.tanh, 0.1, 0.1, [0.0], 1.0, state_names=["phase"])
    y = pd.Series(un.simulate(model, 500).y, index=np.arange(500) * 2, name="volts")
    found = un.smooth(model, y)
    assert {"volts_estimate", "phase_sd"} <= set(found.to_frame()) and found.to_frame().index.equals(y.index)
    assert_array_equal(un.smooth(pickle.loads(pickle.dumps(model)), y).mean, found.mean)
    with ThreadPoolExecutor(3) as pool:
        for mean in pool.map(lambda _: un.smooth(model, y).mean, range(30)):
            assert_array_equal(mean, found.mean)


@pytest.mark.parametrize(
    ("change", "call", "message"),
    [
        ({"transition": lambda x: x[:1]}, {}, "transition returns 1 values; it must return 2"),
        ({"transition": lambda x, g: x}, {}, "argument 'g'"),
        ({"transition": np.eye(2)}, {}, "give a function"),
        ({"transition": lambda x, params: x}, {}, "has none"),
        ({"transition": lambda x, u: x}, {}, "give inputs="),
        ({"transition": lambda x: x + np.random.default_rng().normal()}, {}, "different answers"),
        ({"derivative": np.sin}, {}, "either transition"),
        ({"initial_mean": None}, {}, "initial_mean is missing"),
        ({"observation_cov": -1.0}, {}, "negative"),
        ({"observation_cov": None}, {}, "free"),
        ({"state_angles": [2]}, {}, "positions of the angles"),
        ({"noise_ar": [1.0]}, {}, "without bound"),
        ({}, {"times": [0, 1, 5]}, "unevenly spaced"),
        ({}, {"inputs": [0, 1, 5]}, "argument named u"),
        ({}, {"method": un.Unscented(kappa=-2)}, "kappa"),
    ],
)
def test_bad_input_is_named(change, call, message):
    good = {"transition": np.sin, "observation": lambda x: x[0], "process_cov": np.eye(2), "observation_cov": 1.0}
    with pytest.raises(ValueError, match=message):
        un.filter(un.Nonlinear(**good | {"initial_mean": [0, 0], "initial_cov": np.eye(2)} | change), [1, 2, 3], **call)
