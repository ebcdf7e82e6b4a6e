"""How near ICA comes to the MMSE demixer under noise, after Loesch and Yang (2011).

Sources have variance 1 and generalised Gaussian densities, proportional to exp(-|s / width|^shape), with score
phi = -d log density / ds. The expansions are in Rt = A^-1 noise_cov A^-T, and hold while M * Rt is small.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from unnoise.separation.known import checked_mixture, inverse_demixer
from unnoise.series import as_floats

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def _shapes(shape: Any, least: float = 0.5) -> np.ndarray:
    shapes = as_floats(shape, "shape")
    if not np.all((shapes > least) & np.isfinite(shapes)):
        raise ValueError(f"shape is {shape}; give finite numbers above {least}")
    return shapes


def kappa(shape: Any) -> Any:
    """E[phi'(s)], the Fisher information for a shift. It is 1 for a Gaussian (shape 2), and larger otherwise."""
    b = _shapes(shape)
    return b**2 * np.exp(_log_gamma(2 - 1 / b) + _log_gamma(3 / b) - 2 * _log_gamma(1 / b))


def rho(shape: Any) -> Any:
    """E[phi'(s) s^2]."""
    return _shapes(shape, 0) - 1


def lambda_(shape: Any) -> Any:
    """E[phi''(s) s]."""
    return (_shapes(shape) - 2) * kappa(shape)


def pair_determinants(kappas: np.ndarray) -> np.ndarray:
    determinants = kappas * kappas[:, None] - 1
    determinants.flat[:: len(kappas) + 1] = np.inf
    return determinants


def scaling_matrix(shapes: Any) -> np.ndarray:
    """M, for one shape per source. The MMSE demixer corresponds to all ones, and the inverse to all zeros."""
    shapes = np.atleast_1d(_shapes(shapes))
    kappas = kappa(shapes)
    determinants = pair_determinants(kappas)
    if determinants.min() < 1e-12:
        raise ValueError("more than one shape is 2, and Gaussian sources cannot be separated from each other")
    scaling = np.outer(kappas - 1, kappas) / determinants
    np.fill_diagonal(scaling, (kappas + lambda_(shapes) / 2) / (1 + rho(shapes)))
    return scaling


def expansion(mixing: Any, noise_cov: Any, shapes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A^-1, Rt and the shape of each source."""
    matrix, noise = checked_mixture(mixing, noise_cov)
    n = matrix.shape[1]
    if np.shape(shapes) not in ((), (n,)):
        raise ValueError(f"shapes is {shapes}; give one number, or one for each of the {n} sources")
    inverse = inverse_demixer(matrix, noise)
    return inverse, inverse @ noise @ inverse.T, np.broadcast_to(_shapes(shapes), n)


def first_order_ica(mixing: Any, noise_cov: Any, shapes: Any) -> np.ndarray:
    """(I - M * Rt) A^-1: where KL-divergence ICA with the true scores settles, to first order in the noise."""
    inverse, noise, shapes = expansion(mixing, noise_cov, shapes)
    return np.asarray(inverse - scaling_matrix(shapes) * noise @ inverse)


def cramer_rao_floor(kappas: Any, samples: int) -> np.ndarray:
    """The least E[(W A)_ij^2], i != j, of any unbiased demixer learnt from so many noise-free samples.

    Give each source's `kappa`. The diagonal is 0, and the entries of two Gaussian sources are infinite.
    """
    kappas = np.atleast_1d(as_floats(kappas, "kappas"))
    if kappas.ndim > 1 or not np.all((kappas > 1 - 1e-9) & np.isfinite(kappas)):
        raise ValueError(f"kappas is {kappas}; give kappa(shape) of each source, which is at least 1")
    if not samples > 0:
        raise ValueError(f"samples is {samples}; give a positive number")
    determinants = pair_determinants(kappas)
    return np.where(determinants < 1e-12, np.inf, kappas / (samples * np.maximum(determinants, 1e-12)))


class PredictedError(NamedTuple):
    """Mean squared errors, summed over the sources."""

    inverse: float
    mmse: float
    ica: float


def predicted_mse(
    mixing: Any, noise_cov: Any, shapes: Any, samples: int | None = None, compensate: bool = False
) -> PredictedError:
    """The error of the inverse and MMSE demixers, exactly, and that of ICA to second order in the noise.

    With `samples`, ICA's includes the Cramer-Rao floor. With `compensate`, each output is given its best gain.
    """
    _, noise, shapes = expansion(mixing, noise_cov, shapes)
    shares, own = np.linalg.eigvalsh(noise), noise.diagonal()
    excess = ((1 - scaling_matrix(shapes)) * noise) ** 2
    if compensate:
        np.fill_diagonal(excess, 0)
    mmse = np.sum(shares / (1 + shares))
    floor = 0.0 if samples is None else cramer_rao_floor(kappa(shapes), samples).sum()
    inverse = np.sum(own / (1 + own) if compensate else own)
    return PredictedError(float(inverse), float(mmse), float(mmse + excess.sum() + floor))


def width(shape: Any) -> Any:
    """The width that gives a density of this shape variance 1."""
    shapes = _shapes(shape, 0)
    return np.exp((_log_gamma(1 / shapes) - _log_gamma(3 / shapes)) / 2)


def generalised_gaussian(shape: Any, samples: int, rng: int | np.random.Generator | None = 0) -> np.ndarray:
    """Draw sources of variance 1: (samples,) for one shape, (samples, sources) for several."""
    shapes, generator = _shapes(shape, 0), np.random.default_rng(rng)
    size = (samples, *shapes.shape)
    heights = generator.gamma(1 + 1 / shapes, size=size)
    return np.asarray(width(shapes) * generator.uniform(-1, 1, size) * heights ** (1 / shapes))
