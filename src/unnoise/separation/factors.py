"""Factor analysis: the subspace of the sources and each sensor's noise, from the covariance alone.

Channels are whitened, and the columns of `sensors` are the sensors' axes, of unit length.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from unnoise.separation.ascent import Point, ascend
from unnoise.separation.geometry import NOISE_SPREAD, noise_prior


class Factors(NamedTuple):
    noise: np.ndarray
    subspace: np.ndarray  # (factors, channels), orthonormal rows
    misfit: float  # chi-squared


def freedom(m: int, n: int) -> int:
    """How many more entries a covariance of m channels has than n factors and the noise can set."""
    return ((m - n) ** 2 - m - n) // 2


def analyse(sensors: np.ndarray, n: int, rows: int) -> Factors:
    m = len(sensors)
    if n == m:
        return Factors(np.ones(m), np.eye(m), 0.0)

    def residue(log_noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The noise shares of the directions left to the noise, their vectors, and the factors' subspace."""
        directions, singular, vectors = np.linalg.svd(sensors * np.exp(log_noise / 2))
        left = (np.arange(m) < m - n) | (singular > 1)
        return singular[left] ** 2, vectors[left].T, directions.T[m - n :]

    def misfit(shares: np.ndarray) -> float:
        return float(np.sum(1 / shares + np.log(shares) - 1))

    def evaluate(log_noise: np.ndarray) -> Point:
        shares, vectors, _ = residue(log_noise)
        log_prior, restoring = noise_prior(log_noise)
        gradient = 0.5 * vectors**2 @ (1 / shares - 1) + restoring / rows
        information = 0.5 * (vectors @ vectors.T) ** 2 + np.diag(np.abs(gradient) + 1 / (NOISE_SPREAD**2 * rows))
        inverse, value = np.linalg.inv(information), log_prior / rows - 0.5 * misfit(shares)
        return Point(log_noise, value, gradient, lambda v: inverse @ v, lambda step: np.abs(step).max())

    log_noise = ascend(evaluate, np.full(m, np.log(1 - n / m)), 0.01 / rows, 60, lambda: None)[0].position
    shares, _, subspace = residue(log_noise)
    return Factors(np.exp(log_noise), subspace, rows * misfit(shares))


def fewest_factors(sensors: np.ndarray, rows: int) -> int | None:
    """The fewest factors that explain the covariance, among the numbers small enough for that to be a test."""
    m = len(sensors)

    def explains(n: int) -> bool:
        spare = freedom(m, n)
        return analyse(sensors, n, rows).misfit * (1 - m / (2 * rows)) < spare + 4 * np.sqrt(2 * spare) + 6

    testable = [n for n in range(1, m) if freedom(m, n) > 0]
    if not testable or not explains(testable[-1]):
        return None
    return testable[bisect_left(testable[:-1], True, key=explains)]
