"""Simulated mixtures, and their exact posterior by summing over every combination of components."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import logsumexp

from unnoise.separation import generalised_gaussian, match_sources, mmse_demixer

UNIFORM = 1000.0  # a generalised Gaussian shape


@dataclass
class Mixture:
    X: np.ndarray
    sources: np.ndarray
    mixing: np.ndarray
    noise: np.ndarray

    def error(self, outputs):
        return match_sources(outputs, self.sources).mse.sum()

    def mmse_outputs(self):
        return self.X @ mmse_demixer(self.mixing, self.noise).T

    def relative_error(self, outputs):
        return self.error(outputs) / self.error(self.mmse_outputs())


def mix(sources, channels, snr, rng, unevenness=1.0):
    """Condition number 5, channels of variance 1 on average, and noise variances spread over 1 : unevenness."""
    n = sources.shape[1]
    left, _, right = np.linalg.svd(rng.normal(size=(channels, n)), full_matrices=False)
    mixing = left * np.geomspace(1, 0.2, n) @ right
    mixing *= np.sqrt(channels / np.sum(mixing**2))
    noise = np.geomspace(1, unevenness, channels)
    noise *= 10 ** (-snr / 10) / noise.mean()
    X = sources @ mixing.T + np.sqrt(noise) * rng.normal(size=(len(sources), channels))
    return Mixture(X, sources, mixing, noise)


def simulate(n, channels, snr, seed=0, shapes=(1.0,), samples=5000, unevenness=1.0):
    rng = np.random.default_rng(seed)
    return mix(generalised_gaussian(np.resize(shapes, n), samples, rng), channels, snr, rng, unevenness)


def exact_posterior(X, mixing, noise_cov, weights, means, variances):
    """The log-density of each row and the posterior mean of its sources, for Gaussian-mixture sources."""
    logs, estimates, each = [], [], np.arange(len(weights))
    for chosen in product(range(weights.shape[1]), repeat=len(weights)):
        mean, spread = means[each, chosen], variances[each, chosen]
        cov = mixing * spread @ mixing.T + noise_cov
        gaps = X - mixing @ mean
        pulls = np.linalg.solve(cov, gaps.T).T
        log_density = -0.5 * (np.linalg.slogdet(2 * np.pi * cov)[1] + (gaps * pulls).sum(1))
        logs.append(np.log(weights[each, chosen]).sum() + log_density)
        estimates.append(mean + spread * (pulls @ mixing))
    total = logsumexp(logs, axis=0)
    return total, np.einsum("ct,cti->ti", np.exp(logs - total), estimates)
