"""Linear filtering, smoothing and fitting. Covariances are returned; "gaps" means 5% of rows missing."""

import warnings

import numpy as np
from harness import Case

import unnoise as un

RNG = np.random.default_rng()


def close(a, b, tolerance=1e-6):
    return np.allclose(a, b, rtol=tolerance, atol=tolerance)


def dense(n, m):
    root = RNG.normal(size=(n, 2 * n))
    F = 0.95 * np.linalg.qr(RNG.normal(size=(n, n)))[0]
    return un.LinearGaussian(F, RNG.normal(size=(m, n)), root @ root.T / n, np.eye(m), np.zeros(n), np.eye(n))


def trend_and_season(period):
    """Level, slope and a season of dummies, as statsmodels writes them."""
    n = period + 1
    F, H = np.eye(n, k=-1), np.zeros((1, n))
    F[:3], H[0, [0, 2]] = 0, 1
    F[0, :2], F[1, 1], F[2, 2:] = 1, 1, -1
    return un.LinearGaussian(F, H, np.diag([0.1, 0.001, 0.05] + [0] * (n - 3)), 1.0, np.zeros(n), 10 * np.eye(n))


def readings(model, rows, gaps):
    y = un.simulate(model, rows, rng=RNG).y.reshape(rows, -1)
    y[RNG.random(rows) < 0.05 * gaps] = np.nan
    return y


def statsmodels_for(model, y):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV
    from statsmodels.tsa.statespace.simulation_smoother import SimulationSmoother

    shocked = np.diagonal(model.process_cov) > 0
    peer = SimulationSmoother(model.n_sensors, model.n_states, shocked.sum())
    peer.bind(y)
    peer["design"], peer["obs_cov"], peer["transition"] = model.observation, model.observation_cov, model.transition
    peer["selection"], peer["state_cov"] = (
        np.eye(model.n_states)[:, shocked],
        model.process_cov[np.ix_(shocked, shocked)],
    )
    peer.initialize_known(model.initial_mean.copy(), model.initial_cov.copy())
    peer.smoother_output = SMOOTHER_STATE | SMOOTHER_STATE_COV
    return peer


def against_statsmodels(name, model, rows, gaps):
    y, target = readings(model, rows, gaps), 10 if model.n_states <= 4 else 2
    peer, name = statsmodels_for(model, y), f"{name}, {rows} rows{', gaps' * gaps}"
    yield Case(
        f"filter {name}",
        lambda: un.filter(model, y),
        "statsmodels",
        peer.filter,
        lambda a, b: close(a.mean, b.filtered_state.T) and close(a.cov, b.filtered_state_cov.T),
        target,
    )
    yield Case(
        f"smooth {name}",
        lambda: un.smooth(model, y),
        "statsmodels",
        peer.smooth,
        lambda a, b: close(a.mean, b.smoothed_state.T) and close(a.cov, b.smoothed_state_cov.T),
        target,
    )


def against_fit(name, model, truth, target, **structure):
    """The peer's model is ours in discrete time. Our maximum must be as high as our likelihood at its answer."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = un.simulate(truth, 500, rng=RNG).y

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            return UnobservedComponents(y, **structure).fit(disp=False)

    def as_good(fit, result):
        noise, level, *others = result.params
        drift = level + others[0] / 6 if others else level
        return fit.converged and fit.loglik >= un.loglik(model.with_values(np.sqrt([drift, *others, noise])), y) - 1e-5

    return Case(f"fit {name}, 500 rows", lambda: un.fit(model, y), "statsmodels", theirs, as_good, target)


def against_others(n, m, rows=20_011):
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, lgssm_smoother, make_lgssm_params

    model = dense(n, m)
    y, name = readings(model, rows, False), f"{n} x {m}, {rows} rows"
    parts = (model.initial_mean, model.initial_cov, model.transition, model.process_cov)
    params = make_lgssm_params(*map(jax.numpy.asarray, (*parts, model.observation, model.observation_cov)))
    for verb, theirs, field in (
        (un.filter, lgssm_filter, "filtered_means"),
        (un.smooth, lgssm_smoother, "smoothed_means"),
    ):
        yield Case(
            f"{verb.__name__} {name}",
            lambda verb=verb: verb(model, y),
            "dynamax",
            lambda run=jax.jit(theirs): jax.block_until_ready(run(params, y)),  # noqa: B008
            lambda a, b, field=field: close(a.mean, getattr(b, field)),
        )
    yield from against_small_peers(model, y, name)


def against_small_peers(model, y, name):
    """Both predict before their first update, so only late estimates are compared."""
    import jax
    import kalman
    from kalman_py import KalmanFilter

    matrices = (model.transition, model.observation, model.process_cov, model.observation_cov)
    peer, rows = KalmanFilter(*matrices, x0=model.initial_mean, P0=model.initial_cov), jax.numpy.asarray(y)
    yield Case(
        f"filter {name}",
        lambda: un.filter(model, y),
        "kalman-py (JAX)",
        lambda: jax.block_until_ready(peer.filter(rows, backend="jax").means),
        lambda a, b: close(a.mean[-1], b[-1]),
    )
    fast = kalman.LinearKalmanFilter(model.n_states, model.n_sensors)
    fast.F, fast.H, fast.Q, fast.R = (matrix.ravel().tolist() for matrix in matrices)

    def run_fast():
        fast.x, fast.P = model.initial_mean.tolist(), model.initial_cov.ravel().tolist()
        fast.update_many(y)
        return fast.x

    yield Case(
        f"filter {name}",
        lambda: un.filter(model, y),
        "fast-kalman (no history)",
        run_fast,
        lambda a, b: close(a.mean[-1], b),
    )


def cases():
    for n, m, rows in (
        (1, 1, 10_007),
        (3, 1, 10_007),
        (4, 2, 10_007),
        (7, 3, 5003),
        (20, 3, 2003),
        (32, 8, 1009),
        (64, 4, 503),
    ):
        for gaps in (True, False):
            yield from against_statsmodels(f"{n} x {m} dense", dense(n, m), rows, gaps)
    for period in (12, 63):
        yield from against_statsmodels(f"trend + {period} seasons", trend_and_season(period), 1009, True)
    for rows in (101, 1_000_003):
        yield from against_statsmodels("3 x 1 dense", dense(3, 1), rows, True)
    model = dense(4, 2)
    y = readings(model, 10_007, True)
    yield Case(
        "loglik 4 x 2 dense, gaps",
        lambda: un.loglik(model, y),
        "statsmodels",
        statsmodels_for(model, y).loglike,
        close,
        10,
    )
    yield against_fit("local level", un.local_level(), un.local_level(0.3, 1), 10, level="llevel")
    seasons = {"level": "lltrend", "freq_seasonal": [{"period": 12}]}
    truth = un.local_trend(0.3, 0.02, 1) + un.seasonal(12, 0.05)
    yield against_fit("trend + 12 seasons", un.local_trend() + un.seasonal(12), truth, 5, **seasons)
    for n, m in ((1, 1), (4, 2)):
        yield from against_others(n, m)
