"""Nonlinear and dual filters beside dynamax, filterpy and a JAX scan of the dual recursion."""

import itertools
import warnings
from functools import cache

import numpy as np
from harness import Case

import unnoise as un

DT = 0.02
SPREAD = {"alpha": 1.0, "beta": 2.0, "kappa": 0.0}


def pendulum(xp, gravity=9.81):
    Q = 0.3 * np.array([[DT**3 / 3, DT**2 / 2], [DT**2 / 2, DT]])

    def swing(x):
        speed = x[1] - DT * (gravity * xp.sin(x[0]) + 0.3 * x[1])
        return xp.array([x[0] + DT * speed, speed])

    return swing, lambda x: xp.array([xp.sin(x[0])]), Q, np.array([[0.01]]), np.array([1.0, 0.0]), 0.05 * np.eye(2)


def range_bearing(xp):
    F = np.kron([[1.0, 1.0], [0.0, 0.95]], np.eye(2))
    Q = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1.0]], np.eye(2))

    def radar(x):
        return xp.array([xp.sqrt(x[0] ** 2 + x[1] ** 2), xp.arctan2(x[1], x[0])])

    return lambda x: F @ x, radar, Q, np.diag([1.0, 1e-6]), np.array([3000.0, 500.0, 1.0, 0.0]), np.eye(4)


@cache
def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def dynamax_model(parts):
    from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM

    f, h, *arrays = parts
    Q, R, mean, cov = map(_jax().numpy.asarray, arrays)
    return ParamsNLGSSM(mean, cov, f, Q, h, R)


def jitted(function, *arguments):
    compiled, on_device = _jax().jit(function), [_jax().numpy.asarray(argument) for argument in arguments]
    return lambda: _jax().block_until_ready(compiled(*on_device))


def dynamax_run(parts, name):
    from dynamax import nonlinear_gaussian_ssm as peer

    model = dynamax_model(parts)
    extra = [peer.UKFHyperParams(**SPREAD)] if name.startswith("unscented") else []
    kind = "smoothed" if name.endswith("smoother") else "filtered"

    def run(y):
        found = getattr(peer, name)(model, y, *extra)
        return getattr(found, f"{kind}_means"), getattr(found, f"{kind}_covariances")

    compiled = _jax().jit(run)
    return lambda y: _jax().block_until_ready(compiled(y))[0]


def slopes(problem):
    """Hand-written Jacobians, as filterpy needs them."""
    if problem is pendulum:

        def swing(x):
            pull, kept = -DT * 9.81 * np.cos(x[0]), 1 - 0.3 * DT
            return np.array([[1 + DT * pull, DT * kept], [pull, kept]])

        return swing, lambda x: np.array([[np.cos(x[0]), 0.0]])
    F = np.kron([[1.0, 1.0], [0.0, 0.95]], np.eye(2))

    def radar(x):
        square = x[0] ** 2 + x[1] ** 2
        return np.array([[x[0] / square**0.5, x[1] / square**0.5, 0, 0], [-x[1] / square, x[0] / square, 0, 0]])

    return lambda x: F, radar


def filterpy_run(problem, y, unscented):
    from filterpy import kalman

    f, h, Q, R, mean, cov = problem(np)
    (F, H), n, m = slopes(problem), len(Q), len(R)
    if unscented:
        points = kalman.MerweScaledSigmaPoints(n, **SPREAD)
        peer = kalman.UnscentedKalmanFilter(n, m, DT, h, lambda x, dt: f(x), points)
        peer.sigmas_f = points.sigma_points(mean, cov)
    else:
        peer = kalman.ExtendedKalmanFilter(n, m)
        peer.predict_x = lambda u: setattr(peer, "x", f(peer.x))
    peer.x, peer.P, peer.Q, peer.R = mean, cov, Q, R
    means, covs = np.empty((len(y), n)), np.empty((len(y), n, n))
    for t, row in enumerate(y):
        if t:
            peer.F = None if unscented else F(peer.x)
            peer.predict()
        peer.update(row, *(() if unscented else (H, h)))
        means[t], covs[t] = peer.x, peer.P
    return means


def within(share):
    return lambda ours, theirs: bool(np.all(np.abs(ours.mean - np.asarray(theirs)) < share * ours.sd))


def filter_cases(problem, rows, seed):
    model = un.Nonlinear(*problem(np))
    y = un.simulate(model, rows, rng=seed).y.reshape(rows, -1)
    on_device, parts, small = _jax().numpy.asarray(y), problem(_jax().numpy), rows < 1000
    for kind, method in (("extended", un.Extended()), ("unscented", un.Unscented(**SPREAD))):
        for verb, name in ((un.filter, "filter"), (un.smooth, "smoother")):
            peer = dynamax_run(parts, f"{kind}_kalman_{name}")
            yield Case(
                f"{kind} {name}, {problem.__name__}, {rows} rows",
                lambda verb=verb, method=method: verb(model, y, method=method),
                "dynamax",
                lambda peer=peer: peer(on_device),
                within(0.02),
                2 if small else 10,
            )
        if not small:
            yield Case(
                f"{kind} filter, {problem.__name__}, 5300 rows",
                lambda method=method: un.filter(model, y[:5300], method=method),
                "filterpy",
                lambda kind=kind: filterpy_run(problem, y[:5300], kind == "unscented"),
                within(0.5),
                200,
            )


def verb_cases(rows, seed):
    """The other verbs, on the pendulum."""
    from dynamax import nonlinear_gaussian_ssm as peer

    jax, model = _jax(), un.Nonlinear(*pendulum(np))
    xp, theirs, y = jax.numpy, dynamax_model(pendulum(jax.numpy)), un.simulate(model, rows, rng=seed).y[:, None]
    track, key, target = un.smooth(model, y), jax.random.PRNGKey(seed), 2 if rows < 1000 else 5

    def ahead(y):
        def step(belief, _):
            F, move = jax.jacfwd(theirs.dynamics_function)(belief[0]), theirs.dynamics_function
            return ((move(belief[0]), F @ belief[1] @ F.T + theirs.dynamics_covariance),) * 2

        found = peer.extended_kalman_filter(theirs, y, output_fields=["filtered_means", "filtered_covariances"])
        return jax.lax.scan(step, (found.filtered_means[-1], found.filtered_covariances[-1]), length=20)[1]

    def paths(key, y):
        return jax.vmap(lambda key: peer.extended_kalman_posterior_sample(key, theirs, y))(jax.random.split(key, 10))

    def like_the_smoother(*draws):
        return all(0.7 < np.std((np.asarray(paths) - track.mean) / track.sd) < 1.3 for paths in draws)

    def like_the_sensor(ours, theirs):
        return abs(np.std(ours.y - ours.signal) / np.std(theirs[1][:, 0] - xp.sin(theirs[0][:, 0])) - 1) < 0.3

    jobs = {
        "loglik": (
            lambda: un.loglik(model, y),
            jitted(lambda y: peer.extended_kalman_filter(theirs, y, output_fields=[]).marginal_loglik, y),
            lambda ours, theirs: abs(ours - theirs) < 1e-3 * rows,
        ),
        "forecast": (lambda: un.forecast(model, y, 20), jitted(ahead, y), lambda a, b: within(0.02)(a, b[0])),
        "simulate": (
            lambda: un.simulate(model, rows),
            jitted(lambda key: peer.NonlinearGaussianSSM(2, 1).sample(theirs, key, rows), key),
            like_the_sensor,
        ),
        "sample_paths, 10": (lambda: un.sample_paths(model, y, 10), jitted(paths, key, y), like_the_smoother),
    }
    for name, (ours, run, agree) in jobs.items():
        yield Case(f"{name}, pendulum, {rows} rows", ours, "dynamax", run, agree, target)


def learning_cases(rows, seed):
    """Learning the pendulum's gravity: with its sensor's noise by likelihood, and alone while filtering."""
    from dynamax.nonlinear_gaussian_ssm import extended_kalman_filter
    from scipy.optimize import minimize

    jax, (_, h, Q, R, mean, cov) = _jax(), pendulum(np)
    xp, y = jax.numpy, un.simulate(un.Nonlinear(*pendulum(np)), rows, rng=seed).y[:, None]

    def free(noise):
        return un.Nonlinear(lambda x, params: pendulum(np, params)[0](x), h, Q, noise, mean, cov, params=un.Free(9.0))

    def cost(values):
        model = dynamax_model(pendulum(xp, values[0]))._replace(emission_covariance=xp.exp(values[1:])[None])
        return -extended_kalman_filter(model, xp.asarray(y), output_fields=[]).marginal_loglik

    slope, both, gravity = jax.jit(jax.value_and_grad(cost)), free(un.Free()), free(R)
    yield Case(
        f"fit, pendulum, {rows} rows",
        lambda: un.fit(both, y),
        "SciPy on dynamax's gradient",
        lambda: minimize(
            lambda values: tuple(map(np.asarray, slope(values))), [9.0, -3.0], jac=True, method="L-BFGS-B"
        ),
        lambda ours, theirs: ours.loglik > -theirs.fun - 0.01 - 1e-5 * rows,
    )
    parts = (
        lambda x: xp.append(pendulum(xp, x[2])[0](x), x[2]),
        pendulum(xp)[1],
        np.pad(Q, (0, 1)),
        R,
        np.append(mean, 9.0),
        np.diag([*np.diagonal(cov), 1.0]),
    )
    peer, on_device = dynamax_run(parts, "extended_kalman_filter"), xp.asarray(y)
    for method, share in ((un.Joint(forgetting=1, prior_sd=1.0), 0.02), (un.Dual(forgetting=1, prior_sd=1.0), 1.0)):
        yield Case(
            f"{type(method).__name__.lower()} filter, pendulum, {rows} rows",
            lambda method=method: un.filter(gravity, y, method=method),
            "dynamax, joint",
            lambda: peer(on_device),
            lambda ours, theirs, share=share: within(share)(ours, np.asarray(theirs)[:, :2]),
        )


def weights_case(rows, seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 5, rows)
    y = 3 * np.exp(-0.7 * t) + rng.normal(0, 0.05, rows)

    def decay(t, p):
        return p[0] * np.exp(-p[1] * t)

    def filterpy():
        from filterpy.kalman import ExtendedKalmanFilter

        peer = ExtendedKalmanFilter(2, 1)
        peer.x, peer.P, peer.R = np.array([2.5, 0.8]), 0.25 * np.eye(2), 0.05**2
        for at, target in zip(t[:, None], y, strict=True):
            peer.update(
                target, lambda p, t: (decay(t, p) * [1 / p[0], -t[0]])[None], lambda p, t: decay(t, p), None, at, at
            )
        return peer.x

    return Case(
        f"fit_weights, {rows} rows",
        lambda: un.fit_weights(decay, t, y, [2.5, 0.8], noise_sd=0.05, prior_sd=0.5),
        "filterpy",
        filterpy,
        lambda ours, theirs: np.allclose(ours.params, theirs),
    )


def compile_case():
    """Each call meets a model that neither side has seen."""
    y = un.simulate(un.Nonlinear(*pendulum(np)), 100).y[:, None]
    ours, theirs = itertools.count(), itertools.count()
    return Case(
        "first call on a new model",
        lambda: un.filter(un.Nonlinear(*pendulum(np, 9.7 + 0.001 * next(ours))), y),
        "dynamax",
        lambda: dynamax_run(pendulum(_jax().numpy, 9.7 + 0.001 * next(theirs)), "extended_kalman_filter")(y),
        within(0.02),
        1 / 3,
    )


def dual_scan(order, hidden, q, r):
    """The full dual recursion without forgetting, in covariance form."""
    jax = _jax()
    xp = jax.numpy

    def move(z, w):
        outer, offsets, inner = xp.split(w[1:], [hidden, 2 * hidden])
        return xp.concatenate([(w[0] + outer @ xp.tanh(inner.reshape(hidden, order) @ z + offsets))[None], z[:-1]])

    def step(carry, given):
        (z, P, Z, dP, w, Pw), (y, first) = carry, given
        A, by_weight = jax.jacfwd(move, (0, 1))(z, w)
        bend, cross = jax.jacfwd(jax.grad(lambda z, w: move(z, w)[0]), (0, 1))(z, w)
        half = xp.zeros_like(dP).at[:, 0].set((cross + bend @ Z).T @ P @ A.T)
        moved = move(z, w), (A @ P @ A.T).at[0, 0].add(q), A @ Z + by_weight, half + half.mT + A @ dP @ A.T
        z, P, Z, dP = (xp.where(first, old, new) for old, new in zip((z, P, Z, dP), moved, strict=True))
        e, s, h = y - z[0], P[0, 0] + r, Z[0]
        K = P[0] / s
        J = xp.eye(order).at[:, 0].add(-K)
        pull = Pw @ h
        gain, z = pull / (h @ pull + s), z + K * e
        Z = J @ (Z + dP[:, 0].T * (e / s))
        return (z, J @ P @ J.T + r * xp.outer(K, K), Z, J @ dP @ J.T, w + gain * e, Pw - xp.outer(gain, pull)), z

    @jax.jit
    def run(y, w):
        p = len(w)
        start = xp.zeros(order), xp.eye(order), xp.zeros((order, p)), xp.zeros((p, order, order)), w, 0.1 * xp.eye(p)
        return jax.lax.scan(step, start, (y, xp.arange(len(y)) == 0))[1]

    return lambda y, w: jax.block_until_ready(run(y, w))


def dual_case(order, hidden, rows, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 0.6, hidden * (order + 2) + 1)
    y = un.simulate(un.NeuralAutoregression(order, hidden, 0.3, 0.5, weights=truth), rows, rng=rng).y
    start, peer = truth + rng.normal(0, 0.1, len(truth)), dual_scan(order, hidden, 0.09, 0.25)
    model, method = (
        un.NeuralAutoregression(order, hidden, 0.3, 0.5, weights=start),
        un.Dual(forgetting=1, realign=False),
    )
    return Case(
        f"full dual filter, {order}-{hidden}-1 network, {rows} rows",
        lambda: un.filter(model, y, method=method),
        "JAX scan",
        lambda: peer(y, start),
        within(1e-3),
        5,
    )


def denoise_case(rows, seed):
    """No library does this job. The baseline searches statsmodels' models of the same linear orders only."""
    model = un.LinearGaussian([[1.3, -0.7], [1, 0]], [[1, 0]], np.diag([1.0, 0]), 2.0, [0, 0], np.eye(2))
    truth = un.simulate(model, rows, rng=seed)

    def search():
        from statsmodels.tsa.statespace.sarimax import SARIMAX

        with warnings.catch_warnings(action="ignore"):
            fits = [
                SARIMAX(truth.y, order=(order, 0, 0), trend="c", measurement_error=True).fit(disp=False, maxiter=200)
                for order in (1, 2, 3, 4, 6, 9, 16)
            ]
        return min(fits, key=lambda fit: fit.bic).smoothed_state[0]

    def as_good(ours, theirs):
        return np.std(ours.mean - truth.signal) < 1.15 * np.std(theirs - truth.signal)

    return Case(f"denoise, {rows} rows", lambda: un.denoise(truth.y), "statsmodels order search", search, as_good)


def cases():
    yield from filter_cases(pendulum, 21_700, 31)
    yield from filter_cases(range_bearing, 13_900, 32)
    yield from filter_cases(pendulum, 100, 33)
    for rows in (100, 10_700):
        yield from verb_cases(rows, 38)
        yield from learning_cases(rows, 39)
        yield weights_case(rows, 40)
    yield compile_case()
    yield dual_case(3, 5, 9_300, 34)
    yield dual_case(10, 8, 3_100, 35)
    yield denoise_case(100, 36)
    yield denoise_case(1_300, 37)
