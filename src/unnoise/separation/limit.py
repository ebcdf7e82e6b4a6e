"""Where KL-divergence ICA settles with endless noisy samples, by numerical integration."""

from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import gammaincc

from unnoise.separation.theory import expansion, width

CELLS = 1 << 13
MAX_SOURCES = 6


def _characteristic_function(shape: float) -> CubicSpline:
    """From the probability in each of many narrow cells. It is NaN at frequencies too high to matter."""
    count, cell = 1 << 17, 0.002
    edges = (np.arange(count + 1) + 0.5) * cell / width(shape)
    with np.errstate(over="ignore"):
        half = -np.diff(gammaincc(1 / shape, edges**shape), prepend=1.0) / 2
    half[0] *= 2
    cycles = np.fft.rfftfreq(2 * count)
    values = np.fft.hfft(half)[: count + 1] / np.sinc(cycles)
    return CubicSpline(2 * np.pi * cycles / cell, values, bc_type="clamped", extrapolate=False)


def limiting_ica(mixing: Any, noise_cov: Any, shapes: Any) -> np.ndarray:
    """The W that solves E[phi(W x) (W x)'] = I for generalised Gaussian sources, their own scores and Gaussian noise.

    Unlike `first_order_ica`, it holds at any noise level.
    """
    inverse, noise, shapes = expansion(mixing, noise_cov, shapes)
    n, widths = len(shapes), width(shapes)
    if n > MAX_SOURCES:
        raise ValueError(f"mixing has {n} sources; at most {MAX_SOURCES} can be integrated over")
    tables = [_characteristic_function(shape) for shape in shapes]
    reach = max(8.0, np.max(widths * 18 ** (1 / shapes)))
    cell = 2 * reach / CELLS
    distances = np.abs(np.fft.fftfreq(CELLS)) * 2 * reach
    frequencies = 2 * np.pi * np.fft.rfftfreq(CELLS, cell)

    def cost(i: int, row: np.ndarray) -> float:
        """E[-log density_i(y)] for y = row @ A^-1 x, up to a constant."""
        blur = np.exp(-0.5 * (row @ noise @ row) * frequencies**2)
        spectra = [np.nan_to_num(table(abs(gain) * frequencies)) for table, gain in zip(tables, row, strict=True)]
        masses = np.fft.irfft(blur * np.prod(spectra, axis=0))
        return float(np.where(np.abs(masses) > 1e-15, masses, 0) @ (distances / widths[i]) ** shapes[i])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        response, nudges = flat.reshape(n, n), 1e-4 * np.eye(n)
        value = sum(cost(i, row) for i, row in enumerate(response)) - np.linalg.slogdet(response)[1]
        slopes = [[(cost(i, row + d) - cost(i, row - d)) / 2e-4 for d in nudges] for i, row in enumerate(response)]
        return value, (slopes - np.linalg.inv(response).T).ravel()

    values, vectors = np.linalg.eigh(np.eye(n) + noise)
    start = (vectors / np.sqrt(values)) @ vectors.T
    return np.asarray(minimize(objective, start.ravel(), jac=True, tol=1e-7).x.reshape(n, n) @ inverse)
