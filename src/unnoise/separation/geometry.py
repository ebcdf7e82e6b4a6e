"""The coordinates in which a noisy mixture x = A s + noise is searched for. Channels are whitened.

The search is not over A but over loadings B = A (I - N)^(-1/2), where N is the covariance of the noise in the best
unbiased estimate u = U x of B's factors. Then u has unit covariance whatever the noise, so that a change of noise
leaves the fit to the data's covariance alone, and ICA gives B nearly at once. The Wiener output is (I - N)^(1/2) u
and N is also its error covariance. A noise variance is measured as a share of what the other channels cannot predict
of its channel, which it cannot exceed.
"""

import numpy as np

from unnoise.separation.matrices import inverse_and_log_det

# The weight of log det(I - N) in the prior, which keeps the mixing matrix from losing rank. The noise's own prior
# offsets it.
REPULSION = 1.0
SILENCE = -40.0  # a log noise variance that stands for none


def split(vector: np.ndarray, m: int, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loadings, the log noise variances and the densities' parameters, for n sources on m sensors."""
    return vector[: m * n].reshape(m, n), vector[m * n : m * n + m], vector[m * n + m :].reshape(n, -1)


class Geometry:
    """The matrices that follow from loadings and noise variances. `sensors` has each sensor's whitened axis."""

    def __init__(self, loadings: np.ndarray, noise: np.ndarray, sensors: np.ndarray) -> None:
        m, n = loadings.shape
        self.loadings, self.noise, self.axes = loadings, noise, sensors * np.sqrt(noise)
        if m == n:
            self.unmixing, log_det = inverse_and_log_det(loadings)
        else:
            basis, triangle = np.linalg.qr(loadings, "complete")
            within, log_det = inverse_and_log_det(triangle[:n])
            outside, log_noise_det = inverse_and_log_det(np.linalg.qr(self.axes.T @ basis[:, n:]).R)
            rest, pseudo = outside.T @ basis[:, n:].T, within @ basis[:, :n].T
            self.residual = rest.T @ rest  # the precision of what the loadings cannot explain
            self.unmixing = pseudo - pseudo @ self.axes @ (rest @ self.axes).T @ rest
            log_det += log_noise_det
        self.log_det, self.leaks = 2 * log_det, self.unmixing @ self.axes
        self.error = self.leaks @ self.leaks.T
        self.shares, self.vectors = np.linalg.eigh(self.error)
        self.feasible = bool(self.shares[-1] < 1 - 1e-6)
        if self.feasible:
            self.roots = np.sqrt(1 - self.shares)
            self.root = (self.vectors * self.roots) @ self.vectors.T  # (I - N)^(1/2)
            self._rates = -1 / (self.roots + self.roots[:, None])

    def root_change(self, rotated: np.ndarray) -> np.ndarray:
        """The change of `root` with a change of N, or a stack of them, given in the basis of N's eigenvectors."""
        return np.asarray(self.vectors @ (rotated * self._rates) @ self.vectors.T)
