"""The dual, joint and weight filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.network_series import WEIGHTS, network_series, nmse
from test_nonlinear import assert_same, pendulum

import unnoise as un
from unnoise.inference.dual import fit_weights
from unnoise.inference.dual.running import Learner
from unnoise.inference.nonlinear.running import Runner, as_rows
from unnoise.models.autoregression import NeuralAutoregression

WHITE = {"process_sd": 0.05**0.5, "noise_sd": 0.5**0.5}
COLOURED = {"process_sd": 0.05**0.5, "noise_sd": 0.18**0.5, "noise_ar": [0.8]}


def test_the_worked_example():
    model = NeuralAutoregression(3, 3, weights=WEIGHTS, **WHITE)
    expected = [0.52813042, -0.22238574, 1.21901943, -0.13656139, -0.17019501]
    for method in (un.Extended(), un.Dual(prior_sd=0), un.Joint(prior_sd=0)):
        # Its prior stands one step before the first reading.
        assert_allclose(
            un.filter(model, [np.nan, 0.5, -0.3, 1.2, 0.8, -1.0], method=method).signal[1:], expected, atol=1e-8
        )


def tangled(observation_cov):
    def f(x, params):
        return np.array([np.tanh(params[0] * x[1] + x[0] * x[2]), 0.9 * x[0], np.sin(x[1]) * params[1] - 0.3 * x[2]])

    def h(x, params):
        return np.array([x[0] + params[2] * x[1] ** 2, np.exp(0.3 * x[2] * params[0])])

    def noise(x, params):
        return np.diag([0.1 * params[1] ** 2, 0.05, 0.1 + 0.05 * x[0] ** 2])

    return un.Nonlinear(f, h, noise, observation_cov, [0.1, 0.2, 0.3], np.eye(3), params=[0.8, 0.7, 0.3])


@pytest.mark.parametrize(
    "model",
    [
        NeuralAutoregression(3, 3, un.Free(0.3), un.Free(0.6), weights=WEIGHTS).general(),
        NeuralAutoregression(9, 4, 0.3, 0.5, noise_ar=[0.5, 0.2], direct=True).general(),
        tangled([[0.3, 0.1], [0.1, 0.2]]),
        tangled([[un.Free(0.3), 0], [0, un.Free(0.2)]]),
    ],
)
def test_recurrent_derivatives_equal_differences(model):
    y = np.random.default_rng(0).normal(size=(30, model.n_sensors))
    y[4], y[7, 0] = np.nan, np.nan
    rows, runner, errors = as_rows(y, 1.0), Runner(model), {}
    for kind in ("full", "no_gain", "static"):
        learner = Learner(model, un.Dual(kind, prior_sd=1.0))
        constants = np.append(model.settings.start, [0.2] * len(model.noise.free))
        slopes = learner.probe(learner.start(constants), rows)[1]
        for column, place in enumerate(learner.places):
            step = 1e-6 * np.eye(len(constants))[place] * (1 if column < learner.n_weights else constants[place])
            above, below = (runner.innovations(runner.start(constants + side * step), rows) for side in (1, -1))
            expected = np.nan_to_num(above - below) / 2e-6
            errors[kind] = max(errors.get(kind, 0), np.abs(slopes[0, ..., column] + expected[..., 0]).max())
            if kind == "full":
                assert_allclose(slopes[1, ..., column], expected[..., 1], atol=1e-6)
    assert errors["full"] < 1e-6 and min(errors["no_gain"], errors["static"]) > 1e-2


def scores(method, settings, seeds=8):
    pairs = [network_series(seed, coloured="noise_ar" in settings) for seed in range(seeds)]
    models = [NeuralAutoregression(3, 5, **settings)] * seeds
    return np.array([nmse(un.filter(m, y, method=method).signal, x) for m, (x, y) in zip(models, pairs, strict=True)])


def test_the_reference_experiment():
    assert scores(un.Dual(), WHITE).mean() < 0.12
    full = scores(un.Dual(), COLOURED)
    assert full.mean() < 0.10 and np.all(full < scores(un.Dual("static"), COLOURED))
    assert scores(un.Joint(), WHITE, 3).mean() < 0.13


def test_variances_are_learnt_online():
    y = network_series(1)[1]
    model = un.Nonlinear(
        lambda x: NeuralAutoregression(3, 3).general().transition(x, {"weights": WEIGHTS}),
        lambda x: x[0],
        [[un.Free(0.3), 0, 0], [0, 0, 0], [0, 0, 0]],
        un.Free(0.25),
        np.zeros(3),
        np.eye(3),
    )
    assert_allclose(list(un.filter(model, y, method=un.Dual()).params.values()), [0.045, 0.5], rtol=0.2)


@pytest.mark.parametrize("method", [un.Dual(forgetting=1), un.Joint(forgetting=1)])
def test_calibration_of_a_pendulum_learnt_while_tracked(method):
    inside, errors = [], []
    for seed in range(20):
        truth = un.simulate(pendulum(), 900, rng=seed)
        found = un.filter(pendulum(un.Free(1.3), un.Free(0.4)), truth.y, method=method)
        errors.append([(found.params[k] - v) / found.param_sd[k][-1] for k, v in pendulum().params.items()])
        inside.append(np.abs(found.mean - truth.states) < 1.96 * found.sd)
        assert abs(found.model.params["length"] - 1) < 0.08
    assert 0.9 < np.mean(inside) < 0.98 and np.mean(np.square(errors)) < 2


@pytest.mark.parametrize("method", [un.Dual(), un.Joint()])
def test_every_verb_learns_a_continuous_model_and_its_noise(method):
    def model(length, noise):
        def rate(x, params):
            return np.array([x[1], -9.81 / params * np.sin(x[0]) - 0.2 * x[1]])

        return un.Nonlinear(
            None, lambda x: x[0], np.diag([0, 0.05]), noise, [0.8, 0], 0.02 * np.eye(2), derivative=rate, params=length
        )

    times = np.random.default_rng(1).exponential(0.1, 900).cumsum()
    truth, unknown = un.simulate(model(1.0, 0.01), times=times), model(un.Free(1.3), None)
    fitted = un.fit(unknown, truth.y, times=times, method=method)
    assert fitted.converged
    assert_allclose(list(fitted.params.values()), [1.0, 0.01], rtol=0.12)
    errors = [
        np.std(un.smooth(m, truth.y, times=times, method=how).mean - truth.states)
        for m, how in ((unknown, method), (model(1.0, 0.01), None))
    ]
    assert errors[0] < 1.05 * errors[1]
    assert_allclose(
        un.forecast(unknown, truth.y, 5, times=times, method=method).signal,
        un.forecast(fitted, truth.y, 5, times=times).signal,
    )


@pytest.mark.parametrize("method", [un.Dual(), un.Joint()])
def test_calibration_of_smoothing_and_forecasting_while_learning(method):
    model, unknown, signals, readings = pendulum(), pendulum(un.Free(1.2), un.Free(0.25)), [], []
    for seed in range(40):
        truth = un.simulate(model, 70, rng=seed)
        found = un.smooth(unknown, truth.y[:40], method=method)
        ahead = un.forecast(unknown, truth.y[:40], 30, method=method)
        signals.append((found.lower < truth.signal[:40]) & (truth.signal[:40] < found.upper))
        readings.append((ahead.lower < truth.y[40:]) & (truth.y[40:] < ahead.upper))
    assert_allclose([np.mean(signals), np.mean(readings)], 0.95, atol=0.03)


@pytest.mark.parametrize(("noise", "passes"), [(0.05, 3), (0.5, None), (1e-4, None)])
def test_calibration_of_the_weight_filter(noise, passes):
    rng, errors = np.random.default_rng(0), []
    for _ in range(60):
        t = rng.uniform(0, 5, 200)
        y = 3 * np.exp(-0.7 * t) + rng.normal(0, noise, 200)
        found = un.fit_weights(lambda t, p: p[0] * np.exp(-p[1] * t), t, y, [2.5, 0.8], passes=passes)
        errors.append((np.array([*found.values.values()]) - [3, 0.7, noise**2]) / [*found.standard_errors.values()])
    assert 0.9 < np.mean(np.abs(errors)[:, :2] < 1.96) < 0.99
    assert 0.9 < np.mean(np.abs(errors) < 1.96) < 0.99


def test_forgetting_follows_a_drift_and_does_not_wind_up():
    rng, gains = np.random.default_rng(2), np.repeat([0.9, -0.5], 1500)
    x = np.zeros(3000)
    for t in range(1, 3000):
        x[t] = gains[t] * x[t - 1] + rng.normal()
    y = np.concatenate([x + rng.normal(0, 0.3, 3000), np.full(80_000, np.nan)])
    model = un.Nonlinear(
        lambda x, params: params[0] * x + 0 * params[1], lambda x: x, 1.0, 0.09, [0], 1.0, params=[0.5, 1.0]
    )
    found = un.filter(model, y, method=un.Dual(forgetting=0.99))
    assert_allclose(found.param_path["params[0]"][[1499, 2999]], [0.9, -0.5], atol=0.15)
    assert found.param_sd["params[0]"].max() < 0.28 and found.param_sd["params[1]"].max() < 0.56
    smoothed = un.smooth(model, y[:3000], method=un.Dual(forgetting=0.99))
    assert_allclose(smoothed.param_path["params[0]"][[700, 2200]], [0.9, -0.5], atol=0.15)


@pytest.mark.parametrize("method", [un.Dual(), un.Joint()])
def test_free_entries_of_a_linear_model_are_learnt(method):
    y = un.simulate(un.LinearGaussian(0.8, 1, 1.0, 0.5, 0, 1), 3000, rng=3).y
    found = un.filter(un.LinearGaussian(un.Free(0.5), 1, None, 0.5, 0, 1), y, method=method)
    assert_allclose([found.model.transition.item(), found.model.process_cov.item()], [0.8, 1.0], rtol=0.12)


def test_with_no_doubt_about_the_weights_it_is_the_kalman_filter_at_a_large_offset():
    y = 1e9 + np.random.default_rng(4).normal(size=50).cumsum()
    model = un.Nonlinear(lambda x, params: params * x, lambda x: x, 1.0, 0.5, [1e9], 4.0, params=1.0)
    exact = un.filter(un.LinearGaussian(1, 1, 1, 0.5, 1e9, 4), y)
    for method in (un.Dual(prior_sd=0), un.Joint(prior_sd=0)):
        assert_allclose(un.filter(model, y, method=method).mean, exact.mean, atol=1e-5, rtol=0)


def test_built_in_models_do_not_depend_on_units():
    y = network_series(5, 900)[1]
    plain, scaled = (un.filter(NeuralAutoregression(3, 2), v, method=un.Dual()) for v in (y, 1e-6 * y + 1e-3))
    assert_allclose((scaled.signal - 1e-3) * 1e6, plain.signal, atol=1e-5)


def test_fit_of_a_built_in_model_gives_one_that_forecasts():
    y = un.simulate(NeuralAutoregression(2, 0, 1.0, 0.7, weights=[0, 1.5, -0.8]), 900, rng=6).y
    fitted = un.fit(NeuralAutoregression(2, 0), y)
    assert_allclose([*fitted.model.weights[1:], fitted.model.noise_sd], [1.5, -0.8, 0.7], atol=0.1)
    assert un.forecast(fitted, y, 4).signal.shape == (4,)


def test_the_weight_filter_on_a_linear_function_is_least_squares():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(200, 3))
    targets = X @ [1, -2, 0.5] + rng.normal(0, 0.3, 200)
    trained = fit_weights(lambda x, w: x @ w, X, targets, np.zeros(3), noise_sd=0.3, prior_sd=2.0)
    cov = np.linalg.inv(X.T @ X / 0.09 + np.eye(3) / 4)
    assert_allclose(trained.params, cov @ X.T @ targets / 0.09, rtol=1e-9)
    assert_allclose(list(trained.standard_errors.values()), np.sqrt(np.diag(cov)), rtol=1e-9)
    assert_allclose(trained.predict(X), X @ trained.params)


def test_with_the_noise_learnt_the_weight_filter_settles_on_least_squares():
    rng = np.random.default_rng(9)
    X = rng.normal(size=(80, 3))
    targets = X @ [1, -2, 0.5] + rng.normal(0, 0.01, 80)
    trained, (best, (squares,), *_) = (
        fit_weights(lambda x, w: x @ w, X, targets, np.ones(3)),
        np.linalg.lstsq(X, targets),
    )
    assert_allclose(list(trained.values.values()), [*best, squares / 77], rtol=1e-4)
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 77)
    assert_allclose(list(trained.standard_errors.values())[:3], errors, rtol=0.03)


def test_the_weight_filter_learns_a_curve_and_its_noise():
    rng = np.random.default_rng(8)
    t = rng.uniform(0, 5, 600)
    targets = 3 * np.exp(-0.7 * t) + rng.normal(0, 0.05, 600)
    trained = fit_weights(
        lambda t, p: p["size"] * np.exp(-p["rate"] * t), t, targets, {"size": 2.0, "rate": 1.0}, passes=3
    )
    assert_allclose(list(trained.values.values()), [3, 0.7, 0.0025], rtol=0.15)


@pytest.mark.parametrize("method", [un.Unscented(), un.Dual(forgetting=0.99), un.Joint()])
def test_rows_fed_one_at_a_time_equal_the_batch(method):
    y = un.simulate(pendulum(), 70).y
    model = pendulum(un.Free(1.2), 0.2, un.Free(0.02)) if hasattr(method, "learns") else pendulum()
    live, batch = un.OnlineFilter(model, method=method), un.filter(model, y, method=method)
    updates = [live.update(row) for row in y]
    assert_allclose([update.mean for update in updates], batch.mean, atol=1e-12)
    assert_allclose([update.cov for update in updates], batch.cov, atol=1e-12)


def test_passes_start_from_the_values_last_reached():
    y = un.simulate(pendulum(), 200).y
    method = un.Dual(prior_sd=0.2)
    first = un.filter(pendulum(1.3, 0.4), y, method=method)
    assert_same(
        un.filter(pendulum(1.3, 0.4), y, method=un.Dual(prior_sd=0.2, passes=2)),
        un.filter(first.model, y, method=method),
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: un.Dual(forgetting=1.1), "forgetting"),
        (lambda: un.Dual("some"), "derivatives"),
        (lambda: un.Joint(prior_sd=-1), "prior_sd"),
        (lambda: un.filter(pendulum(), [1, 2], method=un.Dual(prior_sd={"mass": 1})), "prior_sd names"),
        (lambda: un.filter(tangled(un.Free()), np.ones((3, 2)), method=un.Dual()), "correlated"),
        (lambda: NeuralAutoregression(3, 2, weights=[1, 2]), "has 11"),
        (lambda: NeuralAutoregression(1000), "the most"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
