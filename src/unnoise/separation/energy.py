"""What the sources' non-Gaussianity adds to the log-likelihood, by expectation propagation with shared variances.

If the sources were Gaussian, their posterior at a sample would be N(h, V), h being the Wiener output. The true
log-likelihood exceeds the Gaussian one by J = log E[prod_i q_i(s_i) / N(s_i; 0, 1)] under that posterior. Each ratio
is replaced by a normal factor, its site, whose mean belongs to the sample and whose precision is common to all
samples. A pass over the data then costs a few matrix products, where the exact sum has 5^n terms a sample.
"""

from typing import NamedTuple

import numpy as np

from unnoise._kernels.singles import RUN
from unnoise._kernels.sites import (
    CAVITY,
    COMPONENTS,
    INFORMATION,
    MISMATCH,
    PARAMETERS,
    PRECISION,
    free_energy,
    share_sites,
)
from unnoise.separation.blocks import Blocks, aligned
from unnoise.separation.matrices import diagonal


class Energy(NamedTuple):
    """The mean of J over the samples, its derivatives, and what their curvature follows from."""

    value: float
    by_wiener: np.ndarray  # with respect to the matrix that gives h
    by_error: np.ndarray  # V
    by_mixture: np.ndarray  # (log-weights, means, variances) of each source
    cavity: np.ndarray  # the variance of each source given the sample and the other sources' sites
    response: np.ndarray  # of the cavity means to h
    excess_information: np.ndarray  # kappa - 1 of each standardised cavity mean
    scores: np.ndarray  # the root of each source's Fisher information for (mixture, log-scale, share of noise)


class FreeEnergy:
    """J for a Wiener matrix, its error covariance and the sources' densities, to about `tolerance`."""

    def __init__(self, blocks: Blocks, n: int, tolerance: float) -> None:
        self.blocks, self.tolerance = blocks, tolerance
        self.table, self.swaps = np.empty((n, COMPONENTS, 4), np.float32), np.empty(n, np.intp)
        self.work = aligned(2, PARAMETERS * RUN)

    def __call__(self, wiener: np.ndarray, error: np.ndarray, mixtures: np.ndarray) -> Energy:
        n, table, work = len(wiener), self.table, self.work
        shared, inverse = np.empty((MISMATCH + 1, n)), np.empty((n, n))
        scores = np.empty((n, PARAMETERS + 2, COMPONENTS * RUN), np.float32)
        value = share_sites(error, mixtures, shared, table, scores, inverse[None], self.swaps, work)
        response = inverse / inverse.diagonal()[:, None]
        coupling = (response @ error).astype(np.float32)
        diagonal(coupling)[:] = 0
        sums = by_wiener, products, by_mixture = np.zeros(wiener.shape), np.zeros((2, n, n)), np.zeros((n, PARAMETERS))
        value += free_energy(*self.blocks.seen_through(wiener), coupling, shared, table, self.tolerance, work, *sums)
        by_error = products[0] - shared[PRECISION, :, None] * inverse + (response.T * shared[MISMATCH]) @ response
        return Energy(
            value, by_wiener, 0.5 * by_error, by_mixture, shared[CAVITY], response, shared[INFORMATION], scores
        )
