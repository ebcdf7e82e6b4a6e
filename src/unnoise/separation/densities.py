"""Each source's density: a mixture of normal densities with mean 0 and variance 1.

Its parameters are logits, centres and log-variances, before the mixture is standardised. A weak normal prior holds
them near a family of peaked or of flat densities. The data overrule it, except where they cannot tell a source's own
Gaussian part from sensor noise.
"""

from typing import NamedTuple

import numpy as np

from unnoise._kernels.sites import COMPONENTS, PARAMETERS, standardise

_ZEROS = np.zeros(COMPONENTS)
# Close to the Laplace and the uniform density. `_SHARPER` leads on to sparser sources and to sharper edges.
_PEAKED = np.concatenate([np.log([0.07, 0.2, 0.36, 0.3, 0.07]), _ZEROS, np.log([0.02, 0.16, 0.58, 1.6, 4.0])])
_FLAT = np.concatenate(
    [np.log([0.08, 0.22, 0.4, 0.22, 0.08]), [-1.55, -1.05, 0, 1.05, 1.55], np.log([0.016, 0.09, 0.3, 0.09, 0.016])]
)
_CENTRES = np.array([_PEAKED, _FLAT])
_SHARPER = np.array([[*_ZEROS, *_ZEROS, -2.0, -1.6, -1.0, -0.3, 0.5], [*_ZEROS, *_ZEROS, *(_ZEROS - 1)]])
_SPREAD = np.repeat([0.4, 0.15, 0.4], COMPONENTS)
_PRECISIONS = np.linalg.inv(np.diag(_SPREAD**2) + _SHARPER[:, :, None] * _SHARPER[:, None])


class Prior(NamedTuple):
    centre: np.ndarray  # (sources, parameters)
    precision: np.ndarray  # (sources, parameters, parameters)


def starting_densities(shapes: np.ndarray) -> tuple[np.ndarray, Prior]:
    """Parameters to start from, and their prior, for outputs with these generalised Gaussian shapes."""
    flat = (shapes > 2).astype(int)
    lead = np.where(flat, -0.5, (2.5 * (1 - shapes)).clip(0, 1))
    return _CENTRES[flat] + lead[:, None] * _SHARPER[flat], Prior(_CENTRES[flat], _PRECISIONS[flat])


def mixtures_of(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(weights, means, variances) by source and component, and the Jacobians of `standardise`."""
    n = len(parameters)
    mixtures, jacobian = np.empty((3, n, COMPONENTS)), np.empty((n, PARAMETERS, PARAMETERS))
    standardise(parameters, mixtures, jacobian)
    return mixtures, jacobian
