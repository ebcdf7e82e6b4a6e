"""Fleets, beside simdkalman, dynamax under jit(vmap), and a loop over statsmodels."""

import os
import warnings
from functools import partial

import numpy as np
from harness import Case

import unnoise as un

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def matrices(n, m):
    if n == 1:
        return np.eye(1), np.eye(1), 0.1 * np.eye(1), np.eye(1)
    rng = np.random.default_rng(n)
    root = rng.normal(size=(n, n))
    return 0.95 * np.linalg.qr(root)[0], rng.normal(size=(m, n)), 0.1 * root @ root.T / n + 0.01 * np.eye(n), np.eye(m)


def fleet(count, rows, n, m, missing):
    rng = np.random.default_rng()
    y = 0.3 * rng.normal(size=(count, rows, m)).cumsum(axis=1) + rng.normal(size=(count, rows, m))
    y[rng.random((count, rows)) < missing] = np.nan  # whole rows, since simdkalman takes no others
    return un.LinearGaussian(*matrices(n, m), np.zeros(n), np.eye(n)), y


def close(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def with_gaps(count, rows, n, m, target):
    import simdkalman

    (model, y), (F, H, Q, R) = fleet(count, rows, n, m, 0.05), matrices(n, m)
    peer = simdkalman.KalmanFilter(F, Q, H, R)
    return Case(
        f"smooth {count} series x {rows}, {n} x {m}, own gaps",
        lambda: un.smooth(model, y).mean,
        "simdkalman",
        lambda: peer.smooth(y, initial_value=np.zeros(n), initial_covariance=np.eye(n)).states.mean,
        close,
        target,
    )


def without_gaps(count, rows, n, m):
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm import lgssm_smoother
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    (model, y), (F, H, Q, R) = fleet(count, rows, n, m, 0.0), map(jax.numpy.asarray, matrices(n, m))
    params, there = make_lgssm_params(jax.numpy.zeros(n), jax.numpy.eye(n), F, Q, H, R), jax.numpy.asarray(y)

    def one(series):
        found = lgssm_smoother(params, series)
        return found.smoothed_means, found.smoothed_covariances, found.marginal_loglik

    peer = jax.jit(jax.vmap(one))
    return Case(
        f"smooth {count} series x {rows}, {n} x {m}, no gaps",
        lambda: un.smooth(model, y).mean,
        "dynamax, jit(vmap)",
        lambda: jax.block_until_ready(peer(there))[0],
        close,
        3,
    )


def fitting(count, rows, timed):
    """The peer fits only `timed` of the series, on one core, so the target is scaled to match."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = fleet(count, rows, 1, 1, 0.0)[1]

    def peer():
        with warnings.catch_warnings(action="ignore"):
            models = (UnobservedComponents(one, "llevel") for one in y[:timed])
            return np.sqrt([model.fit(disp=False, return_params=True)[0] for model in models])

    share = count / timed / CORES
    return Case(
        f"fit {count} local levels x {rows}",
        lambda: un.fit(un.local_level(), y, shared=False).params["noise_sd"][:timed],
        f"statsmodels on {timed} of them: on {CORES} cores the whole would take {share:g} times as long",
        peer,
        lambda ours, theirs: np.allclose(ours, theirs, rtol=0.02),
        100 / share,
    )


def their_bands(y):
    """statsmodels takes what it learns as true, where unnoise also allows for its doubt."""
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    with warnings.catch_warnings(action="ignore"):
        return [UnobservedComponents(one, "llevel").fit(disp=False).smoothed_state[0] for one in y]


def fitted_bands(count, rows):
    y = fleet(count, rows, 1, 1, 0.05)[1]
    return Case(
        f"fit each and smooth, {count} series x {rows}",
        lambda: un.smooth(un.fit(un.local_level(), y, shared=False), y).signal[..., 0],
        "a loop over statsmodels",
        lambda: their_bands(y),
        lambda ours, theirs: np.median(np.abs(ours - theirs)) < 0.01,
    )


def pooling(count, rows):
    from scipy.optimize import minimize

    y = fleet(count, rows, 1, 1, 0.05)[1]

    def peer():
        return np.exp(minimize(lambda logs: -un.loglik(un.local_level(*np.exp(logs)), y).mean(), [0.0, 0.0]).x)

    return Case(
        f"pooled fit, {count} series x {rows}",
        lambda: list(un.fit(un.local_level(), y).params.values()),
        "SciPy's BFGS on the fleet's loglik",
        peer,
        lambda ours, theirs: np.allclose(ours, theirs, atol=0.02),
    )


def mapping(count, rows):
    """`map_series` only spreads a function over threads, so the baseline is that function in a plain loop."""
    model, y = fleet(count, rows, 4, 2, 0.05)
    return Case(
        f"map_series, {count} series x {rows}",
        lambda: un.map_series(partial(un.smooth, model), y).loglik,
        "a loop over the series (no target)",
        lambda: [un.smooth(model, one).loglik for one in y],
        close,
        0,
    )


def threads(name, run):
    return Case(f"{name}, two threads", lambda: run(2), "one thread", lambda: run(1), np.array_equal, 1.7)


def against_loop(name, together, alone, y):
    return Case(name, lambda: together(y), "a loop over the series", lambda: [alone(one) for one in y], close)


def cases():
    yield with_gaps(2000, 500, 1, 1, 25)
    yield with_gaps(2000, 500, 4, 2, 25)
    yield with_gaps(203, 317, 7, 3, 2)
    yield with_gaps(10, 10, 1, 1, 2)
    yield without_gaps(2000, 500, 1, 1)
    yield without_gaps(2000, 500, 4, 2)
    yield fitting(10_000, 500, 50)
    yield from (fitted_bands(3, 33), fitted_bands(53, 500))
    yield from (pooling(3, 33), pooling(503, 500))
    yield from (mapping(3, 33), mapping(23, 20_011))
    model, y = fleet(2000, 500, 4, 2, 0.05)
    yield threads("smooth 2000 series x 500, 4 x 2", lambda count: un.smooth(model, y, threads=count).loglik)
    level, free, y1 = un.local_level(0.3, 1.0), un.local_level(), fleet(4000, 500, 1, 1, 0.05)[1]
    yield threads("fit 4000 local levels", lambda count: un.fit(free, y1, shared=False, threads=count).loglik)
    ragged = [one[: 100 + i % 397] for i, one in enumerate(y1[:1001])]
    for name, verb in {
        "loglik": lambda series: un.loglik(level, series),
        "filter": lambda series: un.filter(level, series).loglik,
    }.items():
        yield against_loop(f"{name}, 1001 ragged series", verb, verb, ragged)

    def ahead(series):
        return un.forecast(level, series, 12).upper

    yield against_loop("forecast 10 series x 10", ahead, ahead, y1[:10, :10])
    yield against_loop("forecast 1001 series x 500", ahead, ahead, y1[:1001])
