"""Factor analysis: the subspace of the sources and each sensor's noise, from the covariance alone.

Channels are whitened, and the columns of `sensors` are the sensors' axes, of unit length.
"""

import math
from bisect import bisect_left
from functools import partial
from typing import NamedTuple

import numpy as np

from unnoise._kernels.squares import NOISE_SPREAD, noise_prior
from unnoise.separation.ascent import ascend
from unnoise.separation.matrices import diagonal, identity, inverse


class Factors(NamedTuple):
    noise: np.ndarray
    subspace: np.ndarray  # (factors, channels), orthonormal rows
    drowning: float  # the share of noise in the factors' weakest combination


def freedom(m: int, n: int) -> int:
    """How many more entries a covariance of m channels has than n factors and the noise can set."""
    return ((m - n) ** 2 - m - n) // 2


class _Noise:
    """The likelihood of some log noise variances, with the best n factors for them. `overlaps` is sensors' sensors."""

    def __init__(self, position: np.ndarray, overlaps: np.ndarray, n: int, rows: int) -> None:
        sd, restoring = np.exp(0.5 * position), np.empty(len(position))
        shares, vectors = np.linalg.eigh(overlaps * sd * sd[:, None])
        factors = min(n, int(shares.searchsorted(1.0)))
        shares, vectors = np.maximum(shares[factors:], 1e-15), vectors[:, factors:]  # what is left to the noise
        excess = 1 / shares - 1
        self.position, self.misfit = position, rows * math.fsum((excess + np.log(shares)).tolist())
        self.value = (noise_prior(position, restoring) - 0.5 * self.misfit) / rows
        self.gradient = np.square(vectors) @ (0.5 * excess) + restoring / rows
        self.information = 0.5 * np.square(vectors @ vectors.T)
        diagonal(self.information)[:] += np.abs(self.gradient) + 1 / (NOISE_SPREAD**2 * rows)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return np.asarray(inverse(self.information) @ vector)

    def reach(self, step: np.ndarray) -> float:
        return float(max(map(abs, step.tolist())))


class FactorAnalysis:
    """The fits to one covariance of so many rows, each made once."""

    def __init__(self, sensors: np.ndarray, rows: int) -> None:
        self.sensors, self.rows, self.m = sensors, rows, len(sensors)
        self._fits: dict[int, _Noise] = {}

    def _climb(self, n: int, start: np.ndarray, relative: float) -> _Noise:
        evaluate = partial(_Noise, overlaps=self.sensors.T @ self.sensors, n=n, rows=self.rows)
        return ascend(evaluate, start, 0.01 / self.rows, 60, lambda: None, relative)[0]

    def _rough(self, n: int) -> _Noise:
        if n not in self._fits:
            self._fits[n] = self._climb(n, np.full(self.m, math.log(1 - n / self.m)), 0.02)
        return self._fits[n]

    def factors(self, n: int) -> Factors:
        if n == self.m:
            return Factors(np.ones(n), identity(n), 1.0)
        noise = np.exp(self._climb(n, self._rough(n).position, 0.0).position)
        directions, singular, _ = np.linalg.svd(self.sensors * np.sqrt(noise))
        return Factors(noise, directions.T[self.m - n :], float(singular[self.m - n] ** 2))

    def misfit(self, n: int) -> float:
        """Chi-squared on `freedom` degrees of freedom, if n factors are enough."""
        return self._rough(n).misfit * (1 - self.m / (2 * self.rows)) if n < self.m else 0.0

    def fewest(self, weight: float) -> int | None:
        """The fewest factors that explain the covariance, among the numbers small enough for that to be a test.

        Misfits are multiplied by `weight`.
        """

        def explains(n: int) -> bool:
            spare = freedom(self.m, n)
            return weight * self.misfit(n) < spare + 4 * math.sqrt(2 * spare) + 6

        testable = [n for n in range(1, self.m) if freedom(self.m, n) > 0]
        if not testable or not explains(testable[-1]):
            return None
        return testable[bisect_left(testable[:-1], True, key=explains)]
