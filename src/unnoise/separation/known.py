"""Demixers for a known mixture x = A s + noise of unit-variance independent sources."""

from typing import Any

import numpy as np

from unnoise.series import as_floats


def checked_mixture(mixing: Any, noise_cov: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mixing matrix, and the noise covariance from a matrix, one variance for each channel, or one for all."""
    matrix, noise = as_floats(mixing, "mixing"), as_floats(noise_cov, "noise_cov")
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError(f"mixing has shape {matrix.shape}; give a finite matrix of shape (channels, sources)")
    m = len(matrix)
    if noise.shape not in ((), (m,), (m, m)):
        raise ValueError(f"noise_cov has shape {noise.shape}; give one variance, {m} of them, or a {m} x {m} matrix")
    cov = noise if noise.ndim == 2 else noise * np.eye(m)
    if np.isfinite(cov).all() and cov.diagonal().min() >= 0:
        sd = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1))
        correlation = cov / np.outer(sd, sd)
        if np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > -1e-9:
            return matrix, cov
    raise ValueError("noise_cov is not a covariance: it must be finite, symmetric and have no negative variance")


def _standardised(mixing: np.ndarray, noise_cov: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mixing matrix and a root of the noise covariance for channels of variance 1, and the channels' sizes."""
    sd = np.sqrt((mixing**2).sum(1) + noise_cov.diagonal())
    sd[sd == 0] = 1
    values, vectors = np.linalg.eigh(noise_cov / np.outer(sd, sd))
    return mixing / sd[:, None], vectors * np.sqrt(np.maximum(values, 0)), sd


def inverse_demixer(mixing: Any, noise_cov: Any = 0.0) -> np.ndarray:
    """W with W A = I. With more channels than sources, the one that lets through the least noise."""
    matrix, root, sd = _standardised(*checked_mixture(mixing, noise_cov))
    m, n = matrix.shape
    if (rank := np.linalg.matrix_rank(matrix)) < n:
        raise ValueError(f"mixing has rank {rank}, so its {n} sources have no inverse; use mmse_demixer")
    inverse = np.linalg.pinv(matrix)
    if m > n:
        blind = np.linalg.svd(matrix)[0][:, n:].T  # combinations of channels that hold noise alone
        inverse = inverse - inverse @ root @ np.linalg.pinv(blind @ root) @ blind
    return np.asarray(inverse / sd)


def mmse_demixer(mixing: Any, noise_cov: Any) -> np.ndarray:
    """W = A' (A A' + noise_cov)^-1, the linear demixer of least mean squared error."""
    matrix, root, sd = _standardised(*checked_mixture(mixing, noise_cov))
    return np.asarray(np.linalg.pinv(np.hstack([matrix, root]))[: matrix.shape[1]] / sd)
