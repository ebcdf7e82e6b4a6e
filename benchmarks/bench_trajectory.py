"""Fits with prediction intervals beside statsmodels, and planning beside a general optimiser."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from harness import Case
from scipy.optimize import differential_evolution

import unnoise as un


def ours(fit, x, y, sd):
    found = fit(x, y, error_sd=sd, learn_error_scale=True)
    band = found.predict(x, band="reading", error_sd=sd)
    return found.coef, found.cov, band.lower, band.upper


def wls(X, y, sd):
    found = sm.WLS(y, X, weights=sd**-2).fit(method="qr")
    return found.params, found.cov_params(), *found.get_prediction().conf_int(obs=True).T


def agree(a, b):
    return all(np.allclose(x, y, rtol=1e-6, atol=1e-9) for x, y in zip(a, b, strict=True))


def log_det(times):
    H = np.vander(times, 4)
    return -np.linalg.slogdet(H.T @ H)[1]


def cases():
    rng = np.random.default_rng()
    for n in (100, 1_000_000):
        t, sd = np.sort(rng.uniform(0, 10, n)), rng.uniform(1, 5, n)
        y, H = 200 + 50 * t - 4.9 * t**2 + sd * rng.normal(size=n), np.vander(t, 3, increasing=True)
        yield Case(
            f"fit_trajectory, {n} rows",
            partial(ours, un.fit_trajectory, t, y, sd),
            "statsmodels WLS",
            partial(wls, H, y, sd),
            agree,
        )
    for n, p in ((100, 5), (1_000_000, 5), (30_000, 60)):
        X, sd = rng.normal(size=(n, p)), rng.uniform(1, 5, n)
        y = X.sum(axis=1) + sd * rng.normal(size=n)
        yield Case(
            f"fit_linear, {n} x {p}",
            partial(ours, un.fit_linear, X, y, sd),
            "statsmodels WLS",
            partial(wls, X, y, sd),
            agree,
        )
    for n in (4, 6):
        yield Case(
            f"plan_measurements, {n} readings of a cubic",
            partial(un.plan_measurements, n, (0, 1), degree=3),
            "SciPy differential_evolution",
            partial(differential_evolution, log_det, [(0, 1)] * n, rng=rng),
            lambda plan, best: log_det(plan.times) < best.fun + 1e-4,
        )
    for n in (100, 1_000_000):
        times = np.sort(rng.uniform(0, 10, n))
        yield Case(
            f"plan_measurements, judging {n} times",
            lambda times=times: un.plan_measurements(times=times).cov,
            "statsmodels OLS",
            lambda times=times: sm.OLS(times, np.vander(times, 3, increasing=True)).fit().normalized_cov_params,
            np.allclose,
        )
