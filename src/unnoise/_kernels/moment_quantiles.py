"""Quantiles of a smooth density whose logarithm is known only at evenly spaced nodes.

The nodes that hold the mass are subdivided by interpolation until enough points span it,
so a density far narrower than the spacing of the nodes is still resolved.
"""

import math

import numpy as np

from .jit import routine, step
from .loop_math import loop_exp

MARGIN = 6  # points kept on each side, from which a subdivision leaves as many again
DEPTH = 10.0  # a log density this far under the peak holds no mass
SHARPEST = 0.3  # the second difference at the peak, once points are about half a standard deviation apart
MAX_CELLS = 64  # a mass that spans more is not subdivided


@step
def _mass_range(heights: np.ndarray, size: int) -> tuple[int, int, int]:
    """The highest of the points after the margin, and the first and last that bracket the mass."""
    peak, best = MARGIN, heights[MARGIN]
    for i in range(MARGIN + 1, MARGIN + size):
        if heights[i] > best:
            peak, best = i, heights[i]
    first, last = MARGIN, MARGIN + size - 1
    while first + 1 < peak and heights[first + 1] < best - DEPTH:
        first += 1
    while last - 1 > peak and heights[last - 1] < best - DEPTH:
        last -= 1
    return peak, first, last


@step
def _subdivide(source: np.ndarray, target: np.ndarray, first: int, last: int) -> None:
    """Write points first to last, their midpoints and the margins, through polynomials of degree 7."""
    s = source[first - MARGIN :]
    for i in range(last - first + MARGIN):
        near = 1225.0 * (s[i + 3] + s[i + 4]) - 245.0 * (s[i + 2] + s[i + 5])
        target[2 * i] = s[i + 3]
        target[2 * i + 1] = (near + 49.0 * (s[i + 1] + s[i + 6]) - 5.0 * (s[i] + s[i + 7])) * (1.0 / 2048.0)
    target[2 * (last - first + MARGIN)] = s[last - first + MARGIN + 3]


@step
def _position(density: np.ndarray, below: np.ndarray, cell: int, mass: float) -> tuple[int, float]:
    """The cell, from `cell` on, and the part of it at which the cumulative mass reaches `mass`."""
    while below[cell + 1] < mass:
        cell += 1
    inside = below[cell + 1] - below[cell]
    wanted, left, right = (mass - below[cell]) / inside, density[cell + 1] / inside, density[cell + 2] / inside
    square, cube = 3.0 - 2.0 * left - right, left + right - 2.0
    x = wanted
    for _ in range(2):
        slope = max(left + x * (2.0 * square + 3.0 * x * cube), 0.05)
        x = min(max(x - (x * (left + x * (square + x * cube)) - wanted) / slope, 0.0), 1.0)
    return cell, x


@routine
def central_quantiles(work: np.ndarray, size: int) -> tuple[float, float, float]:
    """The 2.5%, 50% and 97.5% points, counted in nodes; all -1 if the density is highest at the first node.

    The log density is in work[0, MARGIN : MARGIN + size], and all three rows of `work` are overwritten.
    """
    heights, spare, below = work[0], work[1], work[2]
    end = MARGIN + size - 1
    for i in range(1, MARGIN + 1):
        heights[MARGIN - i] = 2.0 * heights[MARGIN - i + 1] - heights[MARGIN - i + 2]
        heights[end + i] = 2.0 * heights[end + i - 1] - heights[end + i - 2]
    peak, first, last = _mass_range(heights, size)
    if peak == MARGIN:
        return -1.0, -1.0, -1.0
    origin, spacing = float(first - MARGIN), 1.0
    while 2.0 * heights[peak] - heights[peak - 1] - heights[peak + 1] > SHARPEST and last - first <= MAX_CELLS:
        if spacing < 1e-9:
            break
        _subdivide(heights, spare, first, last)
        heights, spare, spacing = spare, heights, 0.5 * spacing
        peak, first, last = _mass_range(heights, 2 * (last - first) + 1)
        origin += (first - MARGIN) * spacing
    cells, top, inside, density = last - first, heights[peak], heights[first - 1 :], spare
    for i in range(cells + 3):
        density[i] = loop_exp(min(inside[i] - top, 1.0))
    total = below[0] = 0.0
    for i in range(cells):
        total += max(13.0 * (density[i + 1] + density[i + 2]) - density[i] - density[i + 3], 0.0) * (1.0 / 24.0)
        below[i + 1] = total
    if not (math.isfinite(total) and total > 0.0):
        return -1.0, -1.0, -1.0
    a, low = _position(density, below, 0, 0.025 * total)
    b, middle = _position(density, below, a, 0.5 * total)
    c, high = _position(density, below, b, 0.975 * total)
    return origin + spacing * (a + low), origin + spacing * (b + middle), origin + spacing * (c + high)


@step
def interpolate_pair(f: np.ndarray, g: np.ndarray, x: float) -> tuple[float, float]:
    """Two smooth functions of the nodes at position x, through the six nearest."""
    start = min(max(int(x) - 2, 0), len(f) - 6)
    a = x - start
    b, c, d, e, h = a - 1.0, a - 2.0, a - 3.0, a - 4.0, a - 5.0
    ab, cd, eh = a * b, c * d, e * h
    weights = (
        -b * cd * eh,
        5.0 * a * cd * eh,
        -10.0 * ab * d * eh,
        10.0 * ab * c * eh,
        -5.0 * ab * cd * h,
        ab * cd * e,
    )
    first = second = 0.0
    for i in range(6):
        first += weights[i] * f[start + i]
        second += weights[i] * g[start + i]
    return first * (1.0 / 120.0), second * (1.0 / 120.0)
