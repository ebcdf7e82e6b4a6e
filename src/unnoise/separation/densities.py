"""Each source's density: a mixture of normal densities with mean 0 and variance 1.

Its parameters are logits, centres and log-variances, before the mixture is standardised. A weak normal prior holds
them near a family of peaked or of flat densities. The data overrule it, except where they cannot tell a source's own
Gaussian part from sensor noise.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from unnoise._kernels.sources import COMPONENTS

NARROWEST = 1e-3  # the least variance of a component
_STEPS = np.linspace(-1, 1, COMPONENTS)
_ZEROS = np.zeros(COMPONENTS)
# Close to the Laplace and the uniform density. `_SHARPER` leads on to sparser sources and to sharper edges.
_PEAKED = np.concatenate([np.log([0.07, 0.2, 0.36, 0.3, 0.07]), _ZEROS, np.log([0.02, 0.16, 0.58, 1.6, 4.0])])
_FLAT = np.concatenate(
    [np.log([0.08, 0.22, 0.4, 0.22, 0.08]), [-1.55, -1.05, 0, 1.05, 1.55], np.log([0.016, 0.09, 0.3, 0.09, 0.016])]
)
_SHARPER = np.concatenate([_ZEROS, _ZEROS, [-2.0, -1.6, -1.0, -0.3, 0.5]]), np.concatenate([_ZEROS, _ZEROS, _ZEROS - 1])
_SPREAD = np.repeat([0.4, 0.15, 0.4], COMPONENTS)


class Mixtures(NamedTuple):
    """Arrays of shape (sources, components)."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def blurred(self, share: np.ndarray) -> "Mixtures":
        """The densities of sqrt(1 - share) source + sqrt(share) Gaussian noise."""
        kept = 1 - share[:, None]
        return Mixtures(self.weights, np.sqrt(kept) * self.means, kept * self.variances + share[:, None])


class Prior(NamedTuple):
    centre: np.ndarray  # (sources, parameters)
    precision: np.ndarray  # (sources, parameters, parameters)


def starting_densities(shapes: np.ndarray) -> tuple[np.ndarray, Prior]:
    """Parameters to start from, and their prior, for outputs with these generalised Gaussian shapes."""
    flat = (shapes > 2).astype(int)
    centre, sharper = np.array([_PEAKED, _FLAT])[flat], np.array(_SHARPER)[flat]
    precisions = np.linalg.inv([np.diag(_SPREAD**2) + np.outer(way, way) for way in _SHARPER])
    lead = np.where(flat, -0.5, np.clip(2.5 * (1 - shapes), 0, 1))
    return centre + lead[:, None] * sharper, Prior(centre, precisions[flat])


def standardise(parameters: np.ndarray) -> tuple[Mixtures, np.ndarray]:
    """The mixtures, and the derivatives of their (log-weights, means, variances) with respect to the parameters."""
    logits, centres, logs = parameters.reshape(-1, 3, COMPONENTS).transpose(1, 0, 2)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    gaps, widths = centres - (weights * centres).sum(1, keepdims=True), np.exp(logs)
    total = (weights * (gaps**2 + widths)).sum(1, keepdims=True)
    factor = (1 - NARROWEST) / total
    means, spreads, zeros = gaps * np.sqrt(factor), widths * factor, np.zeros_like(weights)
    # How the mean and the log of the variance, which are taken out, depend on the parameters.
    shift = np.hstack([weights * gaps, weights, zeros]) * np.sqrt(factor)
    growth = np.hstack([weights * (gaps**2 + widths - total), 2 * weights * gaps, weights * widths]) / total
    jacobian = np.concatenate(
        [
            np.repeat(-np.hstack([weights, zeros, zeros])[:, None], COMPONENTS, 1),
            -shift[:, None] - 0.5 * means[..., None] * growth[:, None],
            -spreads[..., None] * growth[:, None],
        ],
        axis=1,
    )
    own = np.arange(3 * COMPONENTS)
    jacobian[:, own, own] += np.hstack([zeros + 1, zeros + np.sqrt(factor), spreads])
    return Mixtures(weights, means, spreads + NARROWEST), jacobian


@cache
def _nodes() -> tuple[np.ndarray, np.ndarray]:
    nodes = np.linspace(-3.6, 3.6, 10)
    weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


class Quadrature:
    """Expectations under each mixture, from a few points under each of its components."""

    def __init__(self, mixtures: Mixtures) -> None:
        weights, means, variances = (values[..., None] for values in mixtures)
        nodes, masses = _nodes()
        self.points = (means + np.sqrt(variances) * nodes).reshape(len(weights), 1, -1)
        self.masses = (weights * masses).reshape(self.points.shape)
        self.precisions = 1 / variances
        gaps = self.points - means
        self.pulls = gaps * self.precisions
        shares = weights * np.sqrt(self.precisions) * np.exp(np.maximum(-0.5 * gaps * self.pulls, -100))
        self.shares = shares / shares.sum(1, keepdims=True)
        self.score = (self.shares * self.pulls).sum(1, keepdims=True)

    def excess_information(self) -> np.ndarray:
        """kappa - 1: the Fisher information for a shift, beyond that of a normal density."""
        return np.asarray((self.masses * (self.score - self.points) ** 2).sum((1, 2)))

    def information(self) -> np.ndarray:
        """The Fisher information for (log-weights, means, variances, log-scale)."""
        shares, pulls = self.shares, self.pulls
        parts = [shares, shares * pulls, 0.5 * shares * (pulls**2 - self.precisions), 1 - self.points * self.score]
        scores = np.concatenate(parts, axis=1)
        return np.asarray((scores * self.masses) @ scores.transpose(0, 2, 1))
