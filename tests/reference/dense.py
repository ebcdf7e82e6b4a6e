"""A linear model as one big joint Gaussian, conditioned by dense algebra."""

import numpy as np


def condition(F, H, Q, R, m0, P0, y, c=None, d=None):
    """Smoothed means, covariances (whole path too) and the log-likelihood. All matrices are stacks over time.

    States with inf in P0 have a flat prior, and are solved for by generalised least squares.
    """
    (T, m), n = y.shape, len(m0)
    c, d = np.zeros((T, n)) if c is None else c, np.zeros((T, m)) if d is None else d
    flat = np.isinf(np.diagonal(P0))
    loads, mean, shocks = np.zeros((T, n, T * n)), np.zeros((T, n)), np.zeros((T * n, T * n))
    loads[0, :, :n], mean[0], shocks[:n, :n] = np.eye(n), m0, np.where(np.isinf(P0), 0, P0)
    for t in range(1, T):
        own = slice(t * n, (t + 1) * n)
        loads[t], mean[t], shocks[own, own] = F[t - 1] @ loads[t - 1], F[t - 1] @ mean[t - 1] + c[t - 1], Q[t - 1]
        loads[t, :, own] = np.eye(n)
    loads, mean = loads.reshape(T * n, -1), mean.ravel()
    Z, noise = np.zeros((T * m, T * n)), np.zeros((T * m, T * m))
    for t in range(T):
        Z[t * m : (t + 1) * m, t * n : (t + 1) * n], noise[t * m : (t + 1) * m, t * m : (t + 1) * m] = H[t], R[t]
    seen = ~np.isnan(y.ravel())
    Z, noise, prior, A = Z[seen], noise[np.ix_(seen, seen)], loads @ shocks @ loads.T, loads[:, :n][:, flat]
    error, S, X = (y - d).ravel()[seen] - Z @ mean, Z @ prior @ Z.T + noise, Z @ A
    gain, information = np.linalg.solve(S, Z @ prior).T, X.T @ np.linalg.solve(S, X)
    start = np.linalg.solve(information, X.T @ np.linalg.solve(S, error))
    error, lever = error - X @ start, A - gain @ X
    cov = prior - gain @ Z @ prior + lever @ np.linalg.solve(information, lever.T)
    terms = np.linalg.slogdet(S)[1] + np.linalg.slogdet(information)[1] + error @ np.linalg.solve(S, error)
    loglik = -0.5 * (terms + (seen.sum() - flat.sum()) * np.log(2 * np.pi))
    blocks = np.array([cov[t * n : (t + 1) * n, t * n : (t + 1) * n] for t in range(T)])
    return (mean + A @ start + gain @ error).reshape(T, n), blocks, loglik, cov


def condition_model(model, y, extra_var=None):
    """`condition` for a LinearGaussian without inputs."""
    T = len(y)

    def stack(array, ndim=2):
        return array if array.ndim > ndim else np.repeat(array[None], T, axis=0)

    R = stack(model.observation_cov)
    R = R if extra_var is None else R + extra_var[:, :, None] * np.eye(y.shape[1])
    F, H, Q = stack(model.transition), stack(model.observation), stack(model.process_cov)
    c, d = stack(model.transition_offset, 1), stack(model.observation_offset, 1)
    return condition(F, H, Q, R, model.initial_mean, model.initial_cov, y, c, d)
