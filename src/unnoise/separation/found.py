"""A fitted mixture in whitened channels, whichever method found it."""

from typing import NamedTuple

import numpy as np

from unnoise.separation.densities import Mixtures


class Found(NamedTuple):
    mixing: np.ndarray
    demixing: np.ndarray
    noise: np.ndarray  # in the units of Search.sensors
    kappas: np.ndarray  # of the linear outputs
    converged: bool
    mixtures: Mixtures | None = None  # None where the sources are to be the linear outputs

    def error(self, sensors: np.ndarray) -> np.ndarray:
        """The covariance of the linear outputs' error."""
        if self.mixtures:
            return np.asarray(np.eye(len(self.demixing)) - self.demixing @ self.mixing)
        leaks = self.demixing @ sensors
        return np.asarray(leaks * self.noise @ leaks.T)

    def cov(self, sensors: np.ndarray) -> np.ndarray:
        """The covariance of the channels."""
        if self.mixtures:
            return np.asarray(self.mixing @ self.mixing.T + sensors * self.noise @ sensors.T)
        return np.eye(len(sensors))

    def sizes(self) -> np.ndarray:
        """Each source's standard deviation in the samples, which differs from its density's if it has heavy tails."""
        unseen = 1 - (self.demixing * self.mixing.T).sum(1)
        return np.asarray(np.sqrt((self.demixing**2).sum(1) + unseen))

    def arranged(self, correlations: np.ndarray) -> "Found":
        """Put the strongest source first, and make each raise the channel that follows it most closely."""
        order = np.argsort(-(correlations**2).sum(0), kind="stable")
        signs = np.where(correlations.max(0) >= -correlations.min(0), 1.0, -1.0)[order]
        mixtures = None
        if self.mixtures:
            weights, means, variances = (values[order] for values in self.mixtures)
            mixtures = Mixtures(weights, means * signs[:, None], variances)
        mixing, demixing = self.mixing[:, order] * signs, self.demixing[order] * signs[:, None]
        return self._replace(mixing=mixing, demixing=demixing, kappas=self.kappas[order], mixtures=mixtures)
