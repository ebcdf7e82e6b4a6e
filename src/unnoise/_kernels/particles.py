"""Tables of weighted Kalman filters: their traffic with lanes, their moments, and the choice of survivors.

A table is an array (fields, slots), so that a *group* of `WIDTH` neighbouring slots loads as one number.
After the fixed fields come the mean and the packed factor; a table of children also has each sensor's
signal and its variance.
"""

from typing import NamedTuple

import numpy as np

from .across import max_across, sum_across
from .buffers import Buffer, like, numbers_at
from .constants import INFINITE
from .jit import routine, step
from .kalman import Belief, dot, project
from .lanes import WIDTH, Number, where
from .loop_math import loop_exp

LOG_WEIGHT, MODE, QUIET, MEAN = range(4)  # QUIET counts the rows since a mode other than 0
NEVER = -1e300  # the log-weight of an empty slot
_TICKS = 1 << 40  # to one spacing of a systematic sample


class Moments(NamedTuple):
    """One row for each reading. With no rows, nothing is kept."""

    mean: np.ndarray
    cov: np.ndarray
    signal: np.ndarray
    signal_var: np.ndarray
    mode_probability: np.ndarray
    recent: np.ndarray  # the probability of a mode other than 0 within the last few rows


@step
def factor_field(n: int, j: int, i: int) -> int:
    """Where U[j, i] lies for j < i, and d[i] for j = i."""
    return MEAN + n + i * (i + 1) // 2 + j


@step
def signal_field(n: int) -> int:
    return factor_field(n, 0, n)


@step
def field(kind: Buffer, table: np.ndarray, index: int) -> Buffer:
    """One field of a table, group by group."""
    return numbers_at(kind, table, index * (table.shape[-1] // WIDTH))


@step
def groups_of(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH


@step
def load_belief(belief: Belief, table: np.ndarray, group: int) -> None:
    d, n = belief.d, len(belief.d)
    for i in range(n):
        belief.mean[i], d[i] = field(d, table, MEAN + i)[group], field(d, table, factor_field(n, i, i))[group]
        belief.U[i, i] = like(d, 1.0)
        for j in range(i):
            belief.U[j, i] = field(d, table, factor_field(n, j, i))[group]


@step
def store_belief(table: np.ndarray, group: int, belief: Belief) -> None:
    d, n = belief.d, len(belief.d)
    for i in range(n):
        field(d, table, MEAN + i)[group], field(d, table, factor_field(n, i, i))[group] = belief.mean[i], d[i]
        for j in range(i):
            field(d, table, factor_field(n, j, i))[group] = belief.U[j, i]


@step
def spread_along(belief: Belief, H: Buffer, k: int, delicate: bool) -> Number:
    """The variance of what sensor k would read without its noise."""
    project(belief.row, belief.U, H, k, delicate)
    variance = like(belief.d, 0.0)
    for j in range(len(belief.d)):
        variance += belief.d[j] * belief.row[j] * belief.row[j]
    return variance


@step
def store_signals(table: np.ndarray, group: int, belief: Belief, H: Buffer, offset: Buffer, delicate: bool) -> None:
    first = signal_field(len(belief.d))
    for k in range(len(offset)):
        field(offset, table, first + 2 * k)[group] = dot(H, k, belief.mean) + offset[k]
        field(offset, table, first + 2 * k + 1)[group] = spread_along(belief, H, k, delicate)


@step
def possible(log_weight: Number) -> Number:
    """Give NaN and -inf the weight of an empty slot."""
    return where(log_weight > NEVER, log_weight, NEVER)


@routine
def normalise(weights: Buffer, logs: Buffer, start: int, stop: int, mass: float) -> float:
    """Set `weights` in proportion to exp(logs), to add up to `mass`. Returns the logarithm of sum(exp(logs))."""
    highest, summed = like(logs, NEVER), like(logs, 0.0)
    for g in range(start, stop):
        highest = where(logs[g] > highest, logs[g], highest)
    top = max(max_across(highest), 0.5 * NEVER)
    for g in range(start, stop):
        weights[g] = loop_exp(logs[g] - top)
        summed += weights[g]
    whole = sum_across(summed)
    factor = mass / whole if whole > 0.0 else 0.0
    for g in range(start, stop):
        weights[g] *= factor
    return top + np.log(whole)


@step
def _average(weights: Buffer, values: Buffer, groups: int) -> float:
    summed = like(weights, 0.0)
    for g in range(groups):
        summed += weights[g] * values[g]
    return sum_across(summed)


@routine
def summarise(out: Moments, t: int, table: np.ndarray, weights: Buffer, groups: int, window: int) -> None:
    """Write row t of `out` from a table of children. A diffuse variance comes out as infinity."""
    n = out.mean.shape[1]
    for i in range(n):
        means = field(weights, table, MEAN + i)
        out.mean[t, i] = centre = _average(weights, means, groups)
        for j in range(i + 1):
            summed, others, other_centre = like(weights, 0.0), field(weights, table, MEAN + j), out.mean[t, j]
            for g in range(groups):
                own = field(weights, table, factor_field(n, j, j))[g]
                if j < i:
                    own *= field(weights, table, factor_field(n, j, i))[g]
                for k in range(j):
                    own += (
                        field(weights, table, factor_field(n, k, k))[g]
                        * field(weights, table, factor_field(n, k, j))[g]
                        * field(weights, table, factor_field(n, k, i))[g]
                    )
                summed += weights[g] * (own + (means[g] - centre) * (others[g] - other_centre))
            cov = sum_across(summed)
            out.cov[t, i, j] = out.cov[t, j, i] = cov * np.inf if abs(cov) > INFINITE else cov
    for k in range(out.signal.shape[1]):
        signals, spreads = (
            field(weights, table, signal_field(n) + 2 * k),
            field(weights, table, signal_field(n) + 2 * k + 1),
        )
        out.signal[t, k] = centre = _average(weights, signals, groups)
        summed = like(weights, 0.0)
        for g in range(groups):
            summed += weights[g] * (spreads[g] + (signals[g] - centre) * (signals[g] - centre))
        variance = sum_across(summed)
        out.signal_var[t, k] = np.inf if variance > INFINITE else variance
    modes, quiet = field(weights, table, MODE), field(weights, table, QUIET)
    for c in range(out.mode_probability.shape[1]):
        summed = like(weights, 0.0)
        for g in range(groups):
            summed += where(modes[g] == c, weights[g], 0.0)
        out.mode_probability[t, c] = min(sum_across(summed), 1.0)
    summed = like(weights, 0.0)
    for g in range(groups):
        summed += where(quiet[g] < window, weights[g], 0.0)
    out.recent[t] = min(sum_across(summed), 1.0)


@routine
def uniform(seed: int, row: int, draw: int) -> float:
    """A random number in [0, 1) that depends only on its arguments (SplitMix64), so that a run can be resumed."""
    z = np.uint64(seed) + np.uint64(row * 1_000_003 + draw) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@routine
def count_above(values: Buffer, groups: int, limit: float) -> tuple[float, float]:
    """How many values exceed `limit`, and the sum of the others."""
    count, rest = like(values, 0.0), like(values, 0.0)
    for g in range(groups):
        count += where(values[g] > limit, 1.0, 0.0)
        rest += where(values[g] > limit, 0.0, values[g])
    return sum_across(count), sum_across(rest)


@routine
def choose_above(chosen: np.ndarray, values: np.ndarray, slots: int, limit: float, most: int) -> int:
    count = 0
    for slot in range(slots):
        chosen[count] = slot
        count += values[slot] > limit
    return min(count, most)


@routine
def find_threshold(weights: Buffer, groups: int, most: int, guess: float) -> float:
    """Solve sum(min(1, weights / a)) = most, by Newton's method in 1 / a. The guess changes only the time taken."""
    count, rest = count_above(weights, groups, guess)
    threshold, before = min(rest / (most - count), 1.0 / most) if count < most and rest > 0.0 else 1.0 / most, -1.0
    for _ in range(most + 2):
        count, rest = count_above(weights, groups, threshold)
        if count == before or count >= most or rest == 0.0:
            break
        threshold, before = rest / (most - count), count
    return threshold


@routine
def choose_optimally(
    chosen: np.ndarray, weights: np.ndarray, slots: int, threshold: float, most: int, offset: float
) -> int:
    """Keep every slot at or above the threshold, and a systematic sample of the others (Fearnhead and Clifford)."""
    position, scale = int(offset * _TICKS), _TICKS / threshold
    for slot in range(slots):
        chosen[position >> 40] = slot
        position += int(min(weights[slot] * scale, _TICKS))
    return min(position >> 40, most)
