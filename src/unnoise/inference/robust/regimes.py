"""Noise levels that change along a series, as when a sensor lies still and is then moved.

A bank of filters runs the model with its process and measurement noise scaled up and down. A hidden Markov chain
over the bank says which scales suit each stretch. A short series may instead show noise that grows steadily.
"""

import itertools
from dataclasses import replace

import numpy as np

from unnoise._kernels.robust import weigh_regimes
from unnoise.inference import engine
from unnoise.models.system import Readings, System
from unnoise.series import Series

BANK = np.array(  # factors on the process and the measurement variance
    [
        *((1.0, factor) for factor in (1.0, 20.0, 6.0, 2.5, 0.4, 0.15, 0.055, 0.02, 0.006, 0.001)),
        *((factor, 1.0) for factor in (100.0, 20.0, 4.0, 0.25, 0.05, 0.005, 1e-4)),
        *itertools.product([30.0, 5.0, 0.2, 0.02, 1e-4], [8.0, 0.12, 0.008]),
    ]
)
_FAMILIES = (BANK[:, 0] == 1, BANK[:, 1] == 1, BANK[:, 0] > 0)  # one kind of noise changes, the other, or both
SWITCH = 0.01  # the chance at each row that the scales are drawn afresh
EVIDENCE = 12.0  # the gain in log-likelihood that changing scales must bring
_FREEDOM = 9  # of the Student's t that scores innovations, so that one odd reading starts no regime
_GROWTHS = np.array([0.0, 0.8, 1.6, 2.4, 3.4, 4.6, 6.0, 8.0])  # of the log variance, over a whole series
_GROWTH_EVIDENCE = 3.0
_SHORT = 2048  # rows; in more, the chain sees steady growth well enough
_CHUNK, _OVERLAP = 1 << 15, 512


def _bank(system: System, factors: np.ndarray) -> System:
    process, measurement = factors.T[:, :, None, None]
    bank = System(*(array if array is system.blocks else array.repeat(len(BANK), axis=0) for array in system))
    bank.rates[:, :1] *= process
    for array, factor in (
        (bank.process_cov, process),
        (bank.observation_var, measurement),
        (bank.observation_cov, measurement),
    ):
        array *= factor
    return bank


def _likelihoods(bank: System, readings: Readings, start: int, stop: int) -> np.ndarray:
    """(rows, bank): the density of each row, up to a factor for the row."""
    rows, members = stop - start, np.arange(len(BANK))
    jobs = np.column_stack([members, 0 * members + start, 0 * members + rows, members * rows])
    error, variance = (part.reshape(len(BANK), rows, -1) for part in engine.innovations(bank, readings, jobs))
    scored = (variance.min(axis=0) > 0) & (variance.max(axis=0) < np.inf)
    error, variance = np.where(scored, error, 0.0), np.where(scored, variance, 1.0)
    fall = 1 / (1 + error * error / ((_FREEDOM - 2) * variance))
    density = fall * np.square(np.square(fall)) * np.sqrt(variance[0] / variance) + 1e-100
    return np.ascontiguousarray((density / density.max(axis=0)).prod(axis=2).T) + 1e-100


def _even(system: System, readings: Readings, start: int, stop: int) -> bool:
    """Whether the innovations have the right size all along: a quick look that spares a costly series the bank."""
    error, variance = engine.innovations(system, readings, np.array([[0, start, stop - start, 0]]))
    scored = (variance > 0) & (variance < np.inf)
    squares = error[scored] ** 2 / variance[scored]
    means = squares[: len(squares) // 128 * 128].reshape(-1, 128).mean(axis=1)
    return bool(np.all((means > 0.5) & (means < 1.75)))


def _steady_growth(system: System, series: Series, taken: np.ndarray) -> tuple[float, np.ndarray]:
    """The gain in log-likelihood if all noise grows by a constant rate, as in a growing quantity; and its scales."""
    times, rows = series.timeline.offsets, len(series.y)
    progress = np.minimum((times - times[taken[0]]) / (times[taken[-1]] - times[taken[0]] or 1.0), 1.5) - 0.5
    scales = np.exp(_GROWTHS[:, None] * np.maximum(progress, -0.5))[:, :, None].repeat(2, axis=2)
    readings = engine.joined([engine.readings_of(replace(series, scales=own)) for own in scales])
    starts = rows * np.arange(len(scales))
    logs, squares, counts = engine.score(
        system, readings, np.column_stack([0 * starts, starts, 0 * starts + rows, starts])
    ).T
    if not np.all((squares > 0) & (squares < np.inf) & (counts > 0)):
        return 0.0, scales[0]
    best = (losses := logs + counts * np.log(squares / counts)).argmin()  # each at its own best overall size
    return float(losses[0] - losses[best]) / 2, scales[best] * squares[best] / counts[best]


def find_scales(system: System, series: Series, least: np.ndarray) -> np.ndarray | None:
    """(rows, 2): factors on the process and measurement variances, or None if constant ones do as well.

    No factor takes a sensor's variance below its entry of `least`.
    """
    lowest = (least / np.maximum(system.observation_var[0].min(axis=0), least + 1e-300)).max()
    factors = np.maximum(BANK, [0.0, lowest])
    bank, readings, rows = _bank(system, factors), engine.readings_of(replace(series, scales=None)), len(series.y)
    stacked = any(array.shape[1] > 1 for array in system[:7])  # a stack cannot be entered halfway
    scales, gains, chunk = np.ones((len(_FAMILIES), rows, 2)), np.zeros(len(_FAMILIES)), rows if stacked else _CHUNK
    for first in range(0, rows, chunk):
        start, stop = max(first - _OVERLAP, 0), min(first + chunk + _OVERLAP, rows)
        if (rows > _CHUNK or (rows > 1024 and system.n_states > 16)) and _even(system, readings, start, stop):
            continue
        likelihoods = _likelihoods(bank, readings, start, stop)
        gains -= np.log(likelihoods[:, 0]).sum()
        for k, members in enumerate(_FAMILIES):
            own = np.ascontiguousarray(likelihoods[:, members])
            weights = np.empty_like(own)
            gains[k] += weigh_regimes(own, SWITCH, weights)
            scales[k, first:stop] = (weights[first - start :] @ np.sqrt(factors[members])) ** 2
    taken = np.flatnonzero((series.y == series.y).any(axis=1))
    if 0 < len(taken) <= rows <= _SHORT and series.error_var is None and not least.any():
        gain, growing = _steady_growth(system, series, taken)
        if gain - _GROWTH_EVIDENCE > max(gains.max() - EVIDENCE / 2, 0.0):
            return growing
    if not gains.max() > EVIDENCE:
        return None
    scales = scales[gains.argmax()].copy()
    scales[: taken[-1], 0] = scales[taken[np.searchsorted(taken, np.arange(taken[-1]))], 0]  # one scale for a whole gap
    times, last = series.timeline.offsets, taken[-1]
    lasting = (1 - SWITCH) ** ((times[last:, None] - times[last]) / series.timeline.step)
    scales[last:] = lasting * scales[last] + (1 - lasting) * scales[taken].mean(axis=0)  # after the last reading
    return scales
