"""The coordinates in which a noisy mixture x = A s + noise is searched for. Channels are whitened.

The search is not over A but over loadings B = A (I - N)^(-1/2), where N is the covariance of the noise in the best
unbiased estimate u = U x of B's factors. Then u has unit covariance whatever the noise, so that a change of noise
leaves the fit to the data's covariance alone, and ICA gives B nearly at once. The Wiener output is (I - N)^(1/2) u
and N is also its error covariance.
"""

from functools import cached_property

import numpy as np

# A noise variance is measured as a share of what the other channels cannot predict of its channel, which it cannot
# exceed. The shares' logarithms have a Student's t prior about their mean, with this scale.
NOISE_SPREAD = 0.7
REPULSION = 1.0  # the weight of log det(I - N) in the prior, which keeps the mixing matrix from losing rank
SILENCE = -40.0  # a log noise variance that stands for none


def noise_prior(log_noise: np.ndarray) -> tuple[float, np.ndarray]:
    """The log prior and its gradient. It leans towards more noise, which offsets REPULSION, until near silence."""
    uneven, noise = (log_noise - log_noise.mean()) / NOISE_SPREAD, np.exp(log_noise)
    pull, level = 4 * uneven / (3 + uneven**2) / NOISE_SPREAD, noise.sum() + 1e-12
    return 2 * np.log(level) - 2 * np.log1p(uneven**2 / 3).sum(), 2 * noise / level - pull + pull.mean()


def split(vector: np.ndarray, m: int, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loadings, the log noise variances and the densities' parameters, for n sources on m sensors."""
    return vector[: m * n].reshape(m, n), vector[m * n : m * n + m], vector[m * n + m :].reshape(n, -1)


class Geometry:
    """The matrices that follow from loadings and noise variances. `sensors` has each sensor's whitened axis."""

    def __init__(self, loadings: np.ndarray, noise: np.ndarray, sensors: np.ndarray) -> None:
        m, n = loadings.shape
        self.loadings, self.noise, self.axes = loadings, noise, sensors * np.sqrt(noise)
        if m == n:
            self.unmixing, self.residual = np.linalg.inv(loadings), np.zeros((m, m))
            self.log_det = 2 * np.linalg.slogdet(loadings)[1]
        else:
            basis, triangle = np.linalg.qr(loadings, "complete")
            factor = np.linalg.qr(self.axes.T @ basis[:, n:]).R
            rest = np.linalg.solve(factor.T, basis[:, n:].T)
            self.residual = rest.T @ rest  # the precision of what the loadings cannot explain
            pseudo = np.linalg.solve(triangle[:n], basis[:, :n].T)
            self.unmixing = pseudo - pseudo @ self.axes @ (rest @ self.axes).T @ rest
            self.log_det = 2 * (np.log(np.abs(triangle.diagonal())).sum() + np.log(np.abs(factor.diagonal())).sum())
        self.leaks = self.unmixing @ self.axes
        self.error = self.leaks @ self.leaks.T
        self.shares, self.vectors = np.linalg.eigh(self.error)

    @property
    def feasible(self) -> bool:
        return bool(self.shares[-1] < 1 - 1e-6)

    @cached_property
    def root(self) -> np.ndarray:
        """(I - N)^(1/2)."""
        return np.asarray((self.vectors * np.sqrt(1 - self.shares)) @ self.vectors.T)

    def root_change(self, rotated: np.ndarray) -> np.ndarray:
        """The change of `root` with a change of N, or a stack of them, given in the basis of N's eigenvectors."""
        roots = np.sqrt(1 - self.shares)
        return np.asarray(self.vectors @ (rotated / -np.add.outer(roots, roots)) @ self.vectors.T)
