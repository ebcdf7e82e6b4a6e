"""Switching models by brute force: every path of modes, each as one dense Gaussian."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


class Posterior(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    signal: np.ndarray
    signal_sd: np.ndarray
    mode_probability: np.ndarray
    mode_path: np.ndarray
    loglik: float


def _given_path(modes, y, error_var):
    """The log-density of y, then the means and variances of all states and signals."""
    rows, n, m = len(y), modes[0].n_states, y.shape[1]
    mean, mix, noise = np.zeros((rows, n)), np.zeros((rows, n, rows * n)), np.zeros((rows * n, rows * n))
    H, R = np.zeros((rows * m, rows * n)), np.diag(error_var.ravel())
    for t, mode in enumerate(modes):
        own, read = slice(t * n, t * n + n), slice(t * m, t * m + m)
        mean[t] = mode.transition @ mean[t - 1] + mode.transition_offset if t else mode.initial_mean
        mix[t] = mode.transition @ mix[t - 1] if t else 0
        mix[t, :, own], noise[own, own] = np.eye(n), mode.process_cov if t else mode.initial_cov
        H[read, own] = mode.observation
        R[read, read] += mode.observation_cov
    mix, mean = mix.reshape(rows * n, -1), mean.ravel()
    cov, offset = mix @ noise @ mix.T, np.concatenate([mode.observation_offset for mode in modes])
    seen = ~np.isnan(y.ravel())
    S, error = (H @ cov @ H.T + R)[np.ix_(seen, seen)], (y.ravel() - H @ mean - offset)[seen]
    gain = np.linalg.solve(S, H[seen] @ cov).T
    mean, cov = mean + gain @ error, cov - gain @ H[seen] @ cov
    blocks = np.einsum("titj->tij", cov.reshape(rows, n, rows, n))
    signal, variance = (H @ mean + offset).reshape(rows, m), np.diag(H @ cov @ H.T).reshape(rows, m)
    return multivariate_normal(cov=S).logpdf(error), mean.reshape(rows, n), blocks, signal, variance


def enumerate_paths(modes, transition, initial, y, error_sd=0.0):
    """The posterior of every row given all of y. `modes` are LinearGaussian; `transition` may be a stack."""
    y = np.reshape(y, (len(y), -1))
    transition = np.broadcast_to(transition, (len(y) - 1, len(modes), len(modes)))
    paths = np.array(list(itertools.product(range(len(modes)), repeat=len(y))))
    prior = np.asarray(initial)[paths[:, 0]] * transition[np.arange(len(y) - 1), paths[:, :-1], paths[:, 1:]].prod(1)
    paths, prior, bars = paths[prior > 0], prior[prior > 0], np.broadcast_to(np.square(error_sd), y.shape)
    given = (_given_path([modes[c] for c in path], y, bars) for path in paths)
    density, means, covs, signals, variances = map(np.array, zip(*given, strict=True))
    joint = density + np.log(prior)
    w = np.exp(joint - logsumexp(joint))
    mean, signal = np.tensordot(w, means, 1), np.tensordot(w, signals, 1)
    off = means - mean
    return Posterior(
        mean,
        np.tensordot(w, covs + off[..., None] * off[..., None, :], 1),
        signal,
        np.sqrt(np.maximum(np.tensordot(w, variances + (signals - signal) ** 2, 1), 0)),
        np.tensordot(w, np.eye(len(modes))[paths], 1),
        paths[joint.argmax()],
        logsumexp(joint),
    )
