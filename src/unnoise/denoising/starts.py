"""First guesses for the fits. Near a unit root the likelihood is a narrow ridge that a descent from zero misses."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unnoise.denoising.fitting import Fitter, Shape
from unnoise.inference.dual.starting import PRETRAINING_ROWS
from unnoise.models.autoregression import FIRST_SD

_POOL = 400
_MAX_LOOK = 160
_SHARES = (-1.0, -5.0, -10.0, -16.0, -23.0)  # log ratios of the process variance to the noise variance


def bridged(z: np.ndarray) -> np.ndarray:
    """The readings with straight lines across their gaps."""
    seen = np.flatnonzero(z == z)
    return np.interp(np.arange(len(z)), seen, z[seen])


def predictable_directions(z: np.ndarray) -> np.ndarray:
    """Patterns in a stretch of readings, in order of how much of them the stretch before foretells.

    White noise adds nothing to the covariance between past and future, so it does not bias them.
    """
    look = min(len(z) // 4, _MAX_LOOK)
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


def random_start(fitter: Fitter, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Small random weights, trained on the readings as if they were clean and then by the dual filter."""
    point = np.append(rng.normal(0, FIRST_SD, fitter.shape.n_weights), [-1.0, -12.0])
    point[-2 - fitter.shape.order : -2] = 0.0
    point = fitter.wander(point, z[-PRETRAINING_ROWS:], 1)
    point[-2:] = point[-2] - np.log([3.0, 3.0])
    return fitter.wander(point, z, 2)


def picked_start(fitter: Fitter, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Units picked from many random ones as if the readings were clean, and then trained by the dual filter.

    It suits a series too short for training to move the units far.
    """
    order, hidden, _ = fitter.shape
    windows = sliding_window_view(bridged(z), order + 1)
    basis, target = np.column_stack([np.ones(len(windows)), windows[:, -2::-1]]), windows[:, -1]
    units = rng.normal(0, np.array([[0.7]] + [[order**-0.5]] * order), (order + 1, _POOL))
    outputs, picked = np.tanh(basis @ units), list[int]()
    sizes = (outputs * outputs).sum(axis=0) + 1.0
    while True:  # least squares, with a prior of variance 1 on each weight
        inverse = np.linalg.inv(basis.T @ basis + np.eye(basis.shape[1]))
        weights = inverse @ (target @ basis)
        missed, overlap = target - basis @ weights, basis.T @ outputs
        if len(picked) == hidden:
            break
        gains = (missed @ outputs) ** 2 / (sizes - (overlap * (inverse @ overlap)).sum(axis=0))
        gains[picked] = 0.0
        picked.append(int(gains.argmax()))
        basis = np.column_stack([basis, outputs[:, picked[-1]]])
    bias, direct, outer = np.split(weights, [1, order + 1])
    levels = np.full(2, np.log(np.mean(missed**2) / 3 + 1e-26))
    point = np.concatenate([bias, outer, units[0, picked], units[1:, picked].T.ravel(), direct, levels])
    return fitter.wander(point, z, 2)
