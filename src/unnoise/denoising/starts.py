"""First guesses for the fits. Near a unit root the likelihood is a narrow ridge that a descent from zero misses."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unnoise.denoising.fitting import Fitter, Shape
from unnoise.models.autoregression import FIRST_SD

_LONGEST_LOOK = 160
_SHARES = (-1.0, -5.0, -10.0, -16.0, -23.0)  # log ratios of the process variance to the noise variance


def bridged(z: np.ndarray) -> np.ndarray:
    """The readings with straight lines across their gaps."""
    seen = np.flatnonzero(z == z)
    return np.interp(np.arange(len(z)), seen, z[seen])


def predictable_directions(z: np.ndarray) -> np.ndarray:
    """Patterns in a stretch of readings, in order of how much of them the stretch before foretells.

    White noise adds nothing to the covariance between past and future, so it does not bias them.
    """
    look = min(len(z) // 4, _LONGEST_LOOK)
    windows = sliding_window_view(bridged(z), 2 * look)[:: 1 + len(z) // 2048]
    return np.asarray(np.linalg.svd(windows[:, look:].T @ windows[:, :look])[0])


def _from_poles(poles: np.ndarray) -> np.ndarray:
    return np.asarray(-np.poly(poles / np.maximum(np.abs(poles), 1.0)).real[1:])


def linear_starts(fitter: Fitter, z: np.ndarray, directions: np.ndarray) -> Iterator[np.ndarray]:
    """From least squares, from the poles of the predictable directions, and from a smooth trend."""
    order = fitter.shape.order
    windows = sliding_window_view(bridged(z), order + 1)
    lags, target = windows[:, -2::-1], windows[:, -1]
    coefficients = np.linalg.lstsq(lags, target)[0]
    level = np.log(np.mean((target - lags @ coefficients) ** 2) + 1e-26)
    yield np.concatenate([[0.0], coefficients, [level - 0.3, level - 2 - np.log1p(coefficients @ coefficients)]])
    guesses = [_from_poles(np.ones(order))] if order <= 3 else []
    if order < len(directions):
        guesses.append(
            _from_poles(np.linalg.eigvals(np.linalg.lstsq(directions[:-1, :order], directions[1:, :order])[0]))
        )
    for guess in guesses:
        points = [np.concatenate([[0.0], guess, [level + share, level]]) for share in _SHARES]
        logs, squares, count = np.array([fitter.sums(point, z) for point in points]).T
        with np.errstate(all="ignore"):
            excess = np.log(squares / count + 1e-30)
            best = int(np.nan_to_num(logs + count * excess, nan=np.inf).argmin())
        if np.isfinite(excess[best]):
            points[best][-2:] += excess[best]
            yield points[best]


def widened(point: np.ndarray, shape: Shape, wider: Shape, rng: np.random.Generator) -> np.ndarray:
    """The same model with more lags and units. The new units are random, and not yet listened to."""
    bias, outer, offsets, inner, direct, levels = shape.split(point)
    more = wider.hidden - shape.hidden
    longer = np.pad(inner, ((0, 0), (0, wider.order - shape.order)))
    units = np.append(outer, np.zeros(more)), offsets, rng.normal(0, FIRST_SD, more), longer.ravel()
    fresh = rng.normal(0, FIRST_SD, more * wider.order)
    return np.concatenate([bias, *units, fresh, direct, np.zeros(wider.order - shape.order), levels])


def network_start(fitter: Fitter, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random weights, trained on the readings as if they were clean and then by the dual filter."""
    point = np.append(rng.normal(0, FIRST_SD, fitter.shape.n_weights), [-1.0, -12.0])
    point[-2 - fitter.shape.order : -2] = 0.0
    point = fitter.wander(point, z[-500:], 1)
    point[-2:] = point[-2] - np.log([3.0, 3.0])
    return fitter.wander(point, z, 2)
