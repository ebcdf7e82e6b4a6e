"""A line through each segment of a series, by least squares on whitened readings."""

import math
from typing import NamedTuple

import numpy as np

from .jit import lean_kernel, step

SHORTEST_GAP = 0.1  # readings closer in time than this still differ as if they were this far apart
# Times the variance of a level. A rare error beyond this misses a 95% interval no more often for being larger.
_FARTHEST = 24.0


class Basis(NamedTuple):
    """How to whiten each row, and each segment's constant and ramp after that. These two are orthogonal."""

    edges: np.ndarray  # the first row of each segment, and then the number of rows
    kept: np.ndarray  # the share of the row before to subtract
    scale: np.ndarray
    one: np.ndarray
    ramp: np.ndarray
    mass: np.ndarray  # the rest have an entry for each segment; this is the sum of one^2
    spread: np.ndarray  # the sum of ramp^2
    centre: np.ndarray  # the time at which the ramp is 0


@step
def correlation_over(gap: float, memory: float) -> float:
    """That of autoregressive noise across a gap, from that across a gap of 1."""
    return memory if gap == 1.0 else math.pow(max(memory, 0.0), max(gap, SHORTEST_GAP))


@lean_kernel
def fill_basis(basis: Basis, time: np.ndarray, memory: float) -> None:
    """`basis.scale` holds the weight of each reading at first."""
    edges, kept, scale, one, ramp = basis.edges, basis.kept, basis.scale, basis.one, basis.ramp
    for s in range(len(edges) - 1):
        first, mass, moment, spread, before = edges[s], 1e-300, 0.0, 1e-9, 0.0
        for t in range(first, edges[s + 1]):
            since = time[t] - time[first]
            kept[t] = correlation_over(since - before, memory) if t > first else 0.0
            scale[t] = math.sqrt(scale[t] * (1.0 - memory * memory) / (1.0 - kept[t] * kept[t]))
            one[t], ramp[t], before = scale[t] * (1.0 - kept[t]), scale[t] * (since - kept[t] * before), since
            mass, moment = mass + one[t] * one[t], moment + one[t] * ramp[t]
        for t in range(first, edges[s + 1]):
            ramp[t] -= moment / mass * one[t]
            spread += ramp[t] * ramp[t]
        basis.mass[s], basis.spread[s] = mass, spread
        basis.centre[s] = time[min(first, len(time) - 1)] + moment / mass


@lean_kernel
def remove_lines(basis: Basis, values: np.ndarray, fits: np.ndarray) -> None:
    """Replace each row of `values` by its whitened residuals.

    `fits` (3, rows of `values`, segments) takes each line's level and slope, and the sum of squared residuals.
    """
    edges, one, ramp = basis.edges, basis.one, basis.ramp
    for k in range(values.shape[0]):
        for s in range(len(edges) - 1):
            level, slope, squares, before = 0.0, 0.0, 0.0, 0.0
            for t in range(np.uint64(edges[s]), np.uint64(edges[s + 1])):
                values[k, t], before = basis.scale[t] * (values[k, t] - basis.kept[t] * before), values[k, t]
                level, slope = level + values[k, t] * one[t], slope + values[k, t] * ramp[t]
            level, slope = level / basis.mass[s], slope / basis.spread[s]
            for t in range(np.uint64(edges[s]), np.uint64(edges[s + 1])):
                values[k, t] -= level * one[t] + slope * ramp[t]
                squares += values[k, t] * values[k, t]
            fits[0, k, s], fits[1, k, s], fits[2, k, s] = level, slope, squares


@step
def _bounded(square: float, most: float) -> float:
    return square * most / (square + most)


@lean_kernel
def weigh_unlisted(
    basis: Basis, rest: np.ndarray, tilt: np.ndarray, noise: np.ndarray, chance: np.ndarray, out: np.ndarray
) -> None:
    """The mean squares by which the start and the end of each segment would move, were there more changes in it.

    With `chance`, one lies at each row; only the residuals on one side of it would then say where that end is.
    These are `rest` plus `tilt` times the ramp, and `noise` is their variance.
    """
    for s in range(len(basis.edges) - 1):
        whole, mass, pull, start, end = basis.mass[s], 0.0, 0.0, 0.0, 0.0
        most = _FARTHEST * noise[s] / whole
        for t in range(basis.edges[s], basis.edges[s + 1]):
            own = basis.one[t] * basis.one[t]
            before, after = 1.0 / max(mass, own), 1.0 / max(whole - mass, own)
            start += chance[t] * _bounded(pull * pull * before * before + noise[s] * (before - 1.0 / whole), most)
            end += chance[t] * _bounded(pull * pull * after * after + noise[s] * (after - 1.0 / whole), most)
            mass, pull = mass + own, pull + basis.one[t] * (rest[t] + tilt[s] * basis.ramp[t])
        out[0, s], out[1, s] = start, end
