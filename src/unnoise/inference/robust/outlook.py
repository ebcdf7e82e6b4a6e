"""Room in a forecast's band for further jumps, as frequent and as large as those of the past."""

import math
from dataclasses import replace

import numpy as np

from unnoise.inference.future import Horizon
from unnoise.inference.robust.events import Events, jump_shapes
from unnoise.models.system import System
from unnoise.results import Z95, Forecast

_Z = np.linspace(0.0, 6.0, 601)
_OUTSIDE = np.array([math.erfc(z / 2**0.5) for z in _Z])  # the chance that a standard normal number is beyond +-z


def _reach(variance: np.ndarray, expected: np.ndarray, square: np.ndarray) -> np.ndarray:
    """The 95% point of |a normal error plus a Poisson number of normal jumps|, of which `expected` are expected."""
    chance = -np.expm1(-expected)
    calm, shaken = np.sqrt(variance), np.sqrt(variance + square * expected / np.maximum(chance, 1e-300))
    low, high = Z95 * calm, Z95 * shaken
    for _ in range(30):
        middle = (low + high) / 2
        tails = [np.interp(middle / (sd + 1e-9 * middle + 1e-300), _Z, _OUTSIDE) for sd in (calm, shaken)]
        short = (1 - chance) * tails[0] + chance * tails[1] > 0.05
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return low


def with_further_jumps(ahead: Forecast, horizon: Horizon, events: Events, system: System) -> Forecast:
    """Add the variance with which the band holds 95% of readings. Jumps too rare to matter by then add little."""
    whole, counts = horizon.whole, np.count_nonzero(events.squares, axis=0)
    if not counts.any():
        return ahead
    times = whole.timeline.offsets
    first, last = times[np.flatnonzero((whole.y == whole.y).any(axis=1))[[0, -1]]]
    waits = np.maximum(whole.restored(times)[horizon.picks, None] - last, 0.0)
    variance = ahead.reading_sd.reshape(len(waits), -1) ** 2
    variance = np.where(np.isfinite(variance), variance, 0.0)
    reach = _reach(variance, waits * counts / (last - first or 1.0), events.squares.sum(axis=0) / np.maximum(counts, 1))
    extra = np.maximum((reach / Z95) ** 2 - variance, 0.0)
    cov, shaped = ahead.cov.copy(), whole.labels.shaped(extra)
    np.einsum("tii->ti", cov)[:] += extra @ jump_shapes(system, whole.timeline.step)[0]
    signal_sd, reading_sd = (np.sqrt(sd * sd + shaped) for sd in (ahead.signal_sd, ahead.reading_sd))
    return replace(ahead, cov=cov, signal_sd=signal_sd, reading_sd=reading_sd)
