"""A fitted mixture in whitened channels, whichever method found it."""

from typing import NamedTuple

import numpy as np

from unnoise.separation.matrices import identity, inverse


def arrangement(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that puts the strongest source first, and the signs with which each raises its closest channel."""
    columns, squares = correlations.T, np.square(correlations.T)
    order = (-squares.sum(1)).argsort(kind="stable")
    return order, np.copysign(1.0, columns[order, squares.argmax(1)[order]])


class Found(NamedTuple):
    mixing: np.ndarray
    demixing: np.ndarray
    noise: np.ndarray  # in the units of Search.sensors
    error: np.ndarray  # the covariance of the linear outputs' error
    kappas: np.ndarray  # of the linear outputs
    converged: bool
    mixtures: np.ndarray | None = None  # None where the sources are to be the linear outputs

    def precision(self, sensors: np.ndarray) -> np.ndarray:
        """The inverse of the channels' covariance."""
        if self.mixtures is None:
            return identity(len(sensors))
        return inverse(self.mixing @ self.mixing.T + sensors * self.noise @ sensors.T)

    def sizes(self) -> np.ndarray:
        """Each source's standard deviation in the samples, which differs from its density's if it has heavy tails."""
        return np.asarray(np.sqrt(1 + np.vecdot(self.demixing, self.demixing - self.mixing.T)))

    def arranged(self, order: np.ndarray, signs: np.ndarray) -> "Found":
        turn, mixtures = identity(len(order))[order] * signs[:, None], None
        if self.mixtures is not None:
            mixtures = self.mixtures[:, order]
            mixtures[1] *= signs[:, None]
        mixing, demixing, error = self.mixing @ turn.T, turn @ self.demixing, turn @ self.error @ turn.T
        return Found(mixing, demixing, self.noise, error, self.kappas[order], self.converged, mixtures)
