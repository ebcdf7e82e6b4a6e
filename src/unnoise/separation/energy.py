"""What the sources' non-Gaussianity adds to the log-likelihood, by expectation propagation with shared variances.

If the sources were Gaussian, their posterior at a sample would be N(h, V), h being the Wiener output. The true
log-likelihood exceeds the Gaussian one by J = log E[prod_i q_i(s_i) / N(s_i; 0, 1)] under that posterior. Each ratio
is replaced by a normal factor, its site, whose mean belongs to the sample and whose precision is common to all
samples. A pass over the data then costs a few matrix products, where the exact sum has 5^n terms a sample.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from unnoise._kernels.singles import RUN
from unnoise._kernels.sources import COMPONENTS, LN2, tally_sites, update_sites
from unnoise.separation.blocks import Blocks, aligned
from unnoise.separation.densities import Mixtures, Quadrature

MAX_SWEEPS = 8


class Sites(NamedTuple):
    precision: np.ndarray
    response: np.ndarray  # (I + V diag(precision))^-1
    cavity: np.ndarray  # the variance of each source given the sample and the other sources' sites
    blurred: Mixtures  # the density of each standardised cavity mean
    quadrature: Quadrature


def _sites(error: np.ndarray, mixtures: Mixtures) -> Sites:
    """Site precisions that reproduce each source's posterior variance, averaged over the model."""
    cavity = error.diagonal()
    quadrature = Quadrature(mixtures.blurred(cavity))
    for _ in range(3):
        slope = quadrature.excess_information() / (1 - cavity)
        precision = slope / np.maximum(1 - cavity * slope, 0.05)
        response = np.linalg.inv(np.eye(len(error)) + error * precision)
        cavity = np.einsum("ij,ji->i", response, error) / response.diagonal()
        blurred = mixtures.blurred(cavity)
        quadrature = Quadrature(blurred)
    return Sites(precision, response, cavity, blurred, quadrature)


class Energy(NamedTuple):
    """The mean of J over the samples, and its derivatives."""

    value: float
    by_wiener: np.ndarray  # with respect to the matrix that gives h
    by_error: np.ndarray  # V
    by_mixture: np.ndarray  # (log-weights, means, variances) of each source
    sites: Sites


def _table(blurred: Mixtures) -> np.ndarray:
    weights, means, variances = blurred
    heights = np.log2(np.maximum(weights, 1e-30) / np.sqrt(variances))
    return np.stack([heights, means, 1 / variances, 0.5 / LN2 / variances], axis=2).astype(np.float32)


class Sweeper:
    """The equations of the sites' means at one setting of the parameters, solved a block at a time."""

    def __init__(self, wiener: np.ndarray, error: np.ndarray, sites: Sites, scratch: list[np.ndarray]) -> None:
        self.gain, self.stretch = 1 + sites.precision * sites.cavity, 1 / np.sqrt(1 - sites.cavity)
        self.rescaled = sites.response / sites.response.diagonal()[:, None]
        coupling = self.rescaled @ error
        np.fill_diagonal(coupling, 0)
        self.influence = np.linalg.norm(coupling, axis=0) * self.gain  # of each site on the other sources
        self.tables = _table(sites.blurred), np.column_stack([self.stretch, sites.precision, self.gain])
        self.direct, self.offset = wiener.astype(np.float32), (self.rescaled @ wiener).astype(np.float32)
        self.coupling = coupling.astype(np.float32)
        self.h, self.base, self.means, self.site, self.work = scratch

    def sweeps(self, block: np.ndarray) -> Iterator[np.ndarray]:
        """Improve the sites and the cavity means in turn, yielding the sites."""
        np.matmul(self.direct, block, out=self.h)
        np.matmul(self.offset, block, out=self.base)
        for sweep in range(MAX_SWEEPS):
            update_sites(
                self.means if sweep else self.h, *self.tables, 0.25 if sweep > 2 else 0.0, self.site, self.work
            )
            np.matmul(self.coupling, self.site, out=self.means)
            self.means += self.base
            yield self.site

    def sweeps_needed(self, block: np.ndarray, tolerance: float) -> int:
        sweeps = self.sweeps(block)
        before = next(sweeps).copy()
        for done, site in enumerate(sweeps, 1):
            before -= site
            if np.vecdot(before, before) @ (self.influence / self.gain**2) < 2 * tolerance * block.shape[1]:
                return done
            before[:] = site
        return MAX_SWEEPS


class FreeEnergy:
    """J for a Wiener matrix, its error covariance and the sources' densities, to about `tolerance`."""

    def __init__(self, blocks: Blocks, n: int, tolerance: float) -> None:
        self.blocks, self.tolerance = blocks, tolerance
        self.scratch = [*blocks.scratch(n, 4), aligned(4, COMPONENTS * RUN)]

    def __call__(self, wiener: np.ndarray, error: np.ndarray, mixtures: Mixtures) -> Energy:
        n, rows = len(wiener), self.blocks.rows
        sites = _sites(error, mixtures)
        sweeper = Sweeper(wiener, error, sites, self.scratch)
        needed = sweeper.sweeps_needed(self.blocks.data[0], self.tolerance)
        sums, moments = np.zeros((n, 3)), np.zeros((3, n, COMPONENTS))
        by_wiener, products, excesses = np.zeros(wiener.shape), np.zeros((n, n)), np.zeros((n, n))
        for block, count in self.blocks:
            *_, site = islice(sweeper.sweeps(block), needed)
            tally_sites(sweeper.means, sweeper.h, count, *sweeper.tables, site, sweeper.work, sums, moments)
            by_wiener += site @ block.T
            products += site @ site.T
            excesses += sweeper.means @ sweeper.means.T

        precision, response, cavity, blurred, _ = sites
        gain, stretch, rescaled = sweeper.gain, sweeper.stretch, sweeper.rescaled
        energy, unsettled, mismatch = sums.T / rows
        # J is a saddle in the sites. Charging for their error stops a search from gaining by leaving them unsettled.
        value = energy.sum() - 0.5 * unsettled @ sweeper.influence
        value += 0.5 * (np.linalg.slogdet(response)[1] + np.log(gain).sum())
        # Shared precisions flatter two nearly parallel sources whose sharp parts alternate. The next term of the
        # expansion says by how much, and is charged likewise.
        neglected = 0.25 * (sweeper.coupling * gain) ** 2 * excesses / rows
        value += np.minimum(neglected.sum(1), 0).sum()
        by_error = 0.5 * (products / rows - precision[:, None] * response + (rescaled.T * mismatch) @ rescaled)
        mass, first, second = moments / rows
        by_mean = first / blurred.variances / stretch[:, None]
        by_variance = 0.5 * (second / blurred.variances - mass) / blurred.variances * (1 - cavity[:, None])
        return Energy(value, by_wiener / rows, by_error, np.hstack([mass, by_mean, by_variance]), sites)
