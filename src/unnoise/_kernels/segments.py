"""The probability of a change at each row, for readings that are a line plus autoregressive noise.

A *hypothesis* is the row at which the present segment began. For each column it holds eight Kalman filters over
(slope, level, noise), one in each lane: bit 0 of the lane says that the level jumped then, bit 1 the slope and bit 2
the noise variance. Covariances are in units of that variance, which is integrated out, so predictions are Student's t.

Each row starts a new hypothesis, from the likeliest filter of the one whose age is the median. Neighbours in time that
have come to predict alike are merged, and the backward pass shares their probability out again.
"""

import math
from typing import NamedTuple

import numpy as np

from .across import lane, sum_across
from .buffers import ONE, Buffer, Space, like, matrix, numbers_at
from .jit import kernel, routine, step
from .kalman import Belief, Dynamics, correct_mean, dot, measurement_update, new_belief, new_dynamics, time_update
from .lanes import WIDTH, Number, sqrt, where
from .loop_math import loop_exp, loop_log
from .particles import factor_field, field, load_belief, signal_field, spread_along, store_belief
from .segment_lines import correlation_over

SHARE, FREEDOM, SQUARES = range(3)  # of each filter: its probability, and the variance as SQUARES / FREEDOM
MEMORY, JUMP, TURN, WILD, WHITE, TREND, FLOOR = range(7)  # the settings of each column
SLOPE, LEVEL, NOISE = range(3)  # the states
LEVEL_BIT, SLOPE_BIT, VARIANCE_BIT = 1, 2, 4
FRESH_FREEDOM, FRESH_SCALE = 1.5, 0.6  # a new variance, relative to the one before
COLLAPSE, COLLAPSE_CHANCE = 0.01, 0.1  # a fall too deep for that prior, such as a stuck sensor, gets its own
OUTLIER_SCALE = 2.5  # of a Cauchy distribution, in standard deviations of the prediction
_ERROR, _SPREAD, _INVERSE, _EXPONENT, _DOUBT, FIELDS = range(signal_field(3), signal_field(3) + 6)  # of the row at hand
_AHEAD = 8
_BITS = np.array([[float(k & bit > 0) for k in range(WIDTH)] for bit in (LEVEL_BIT, SLOPE_BIT, VARIANCE_BIT)])


class Record(NamedTuple):
    """What the forward pass leaves for the backward one."""

    weights: np.ndarray  # (rows, slots)
    born: np.ndarray  # (rows,): the slot of the hypothesis that began there, or -1
    merges: np.ndarray  # (rows, 3): the row, the slot kept and the slot freed
    shares: np.ndarray  # (rows,): the freed slot's part of each merge
    kinds: np.ndarray  # (rows, 8): the probability of each kind of latest change


# A reading is taken in by four short loops over the hypotheses, which the processor overlaps; one long one it cannot.


@step
def _drift(belief: Belief, gap: float, kept: float, renewed: float) -> None:
    """Between changes each state depends only on those before it, so the factor stays triangular as it moves."""
    belief.mean[LEVEL] += gap * belief.mean[SLOPE]
    belief.U[SLOPE, LEVEL] += gap
    belief.mean[NOISE] *= kept
    belief.U[SLOPE, NOISE] *= kept
    belief.U[LEVEL, NOISE] *= kept
    belief.d[NOISE] = belief.d[NOISE] * (kept * kept) + renewed


@step
def _compare(
    belief: Belief, H: Buffer, table: np.ndarray, group: int, value: float, white: float, floor: float
) -> None:
    """Note how far the reading lies from the prediction."""
    d = belief.d
    freedom, squares = field(d, table, FREEDOM)[group], field(d, table, SQUARES)[group]
    field(d, table, SQUARES)[group] = squares = where(squares > floor * freedom, squares, floor * freedom)
    field(d, table, _SPREAD)[group] = spread = spread_along(belief, H, 0, False) + white
    field(d, table, _ERROR)[group] = value - dot(H, 0, belief.mean)
    field(d, table, _INVERSE)[group] = 1.0 / (spread * squares)


@step
def _ratio(kind: Buffer, table: np.ndarray, group: int) -> Number:
    error = field(kind, table, _ERROR)[group]
    return error * error * field(kind, table, _INVERSE)[group]


@step
def _weigh(kind: Buffer, table: np.ndarray, group: int, share: float, telling: float) -> Number:
    """Learn the variance from the reading, as far as it looks like no outlier. Returns its density.

    Amid a `share` of outliers, a reading is only `telling` times as informative about the variance.
    """
    freedom = field(kind, table, FREEDOM)[group]
    square = _ratio(kind, table, group) * freedom
    wide, gamma = OUTLIER_SCALE**2 + square, 4.0 * freedom + 0.7
    # Both densities are multiplied by wide * gamma, which saves dividing.
    student = loop_exp(field(kind, table, _EXPONENT)[group]) * (gamma - 1.0) * wide
    usual, wild = (1.0 - share) / math.sqrt(2 * math.pi) * student + 1e-100, share * OUTLIER_SCALE / math.pi * gamma
    trust = usual / (usual + wild)
    field(kind, table, _DOUBT)[group] = field(kind, table, _SPREAD)[group] * (wild / usual)
    field(kind, table, FREEDOM)[group] = more = freedom + trust * telling
    # A doubtful reading has a bounded pull: an early outlier would otherwise inflate the variance for long.
    weight, common = freedom + trust + (1.0 - trust) * (1.0 - trust) * square, 1.0 / (wide * gamma)
    more += (1.0 - trust) * (square - OUTLIER_SCALE**2) * (gamma * common)  # outliers, too, scale with the variance
    pull = (freedom + trust) * trust * (square - 1.0)
    field(kind, table, SQUARES)[group] *= (more * weight + pull) / (freedom * weight)
    return (usual + wild) * common * sqrt(field(kind, table, _INVERSE)[group] * freedom)


@routine
def _coming_variance(y: np.ndarray, t: int, k: int) -> float:
    """The variance of the next few steps in column k, or infinity if too many are missing."""
    summed, squares, count = 0.0, 0.0, 0
    for row in range(t + 1, min(t + _AHEAD, y.shape[0])):
        moved = y[row, k] - y[row - 1, k]
        if moved == moved:
            summed, squares, count = summed + moved, squares + moved * moved, count + 1
    return (squares - summed * summed / count) / (count - 1) if count > _AHEAD // 2 else np.inf


@step
def _inherit(kind: Buffer, table: np.ndarray, target: int, source: int) -> None:
    """Fill the lanes of one group with the most probable filter of another."""
    best = source * WIDTH
    for i in range(best + 1, best + WIDTH):
        best = i if table[SHARE, i] > table[SHARE, best] else best
    for f in range(_ERROR):
        field(kind, table, f)[target] = like(kind, table[f, best])


@step
def _change(
    belief: Belief,
    jumps: Dynamics,
    table: np.ndarray,
    group: int,
    prior: Number,
    error: Number,
    gap: float,
    calm: float,
    settings: np.ndarray,
) -> None:
    """Let each lane undergo its kind of change, at some time within the gap. `calm` is the variance to come."""
    d, bits = belief.d, numbers_at(belief.d, _BITS, 0)
    freedom, squares = field(d, table, FREEDOM)[group], field(d, table, SQUARES)[group]
    variance, usual = squares / freedom, settings[JUMP] * settings[JUMP]
    # Widening the jump to suit a large error, at a matching price, gives it Cauchy's tails.
    needed = error * error / (6.0 * variance)
    jump, turn = where(needed > usual, needed, usual), bits[1] * (settings[TURN] * settings[TURN])
    share = prior * where(bits[0] > 0.0, settings[JUMP] / sqrt(jump), 1.0)
    fresh, growth = FRESH_SCALE * variance, like(d, 1.0)
    if calm < COLLAPSE * lane(variance, 0):
        fresh = like(d, max(calm, settings[FLOOR]))
        share *= where(bits[2] > 0.0, COLLAPSE_CHANCE, 1.0)
        growth = where(bits[2] > 0.0, variance / fresh, 1.0)  # the doubt about the line stays
        d[SLOPE], d[LEVEL] = d[SLOPE] * growth, d[LEVEL] * growth
    field(d, table, SHARE)[group] = share
    field(d, table, FREEDOM)[group] = where(bits[2] > 0.0, FRESH_FREEDOM, freedom)
    field(d, table, SQUARES)[group] = where(bits[2] > 0.0, FRESH_FREEDOM * fresh, squares)
    jumps.U[SLOPE, LEVEL] = like(d, 0.5 * gap)
    jumps.d[SLOPE], jumps.d[LEVEL] = turn * growth, (bits[0] * jump + turn * (gap * gap / 12)) * growth
    time_update(belief, jumps, False)


@step
def _begin(kind: Buffer, table: np.ndarray, prior: np.ndarray, k: int, settings: np.ndarray) -> None:
    """Start column k from its prior, whose SQUARES are those of the steps between readings."""
    for f in range(_ERROR):
        field(kind, table, f)[k] = field(kind, prior, f)[k]
    noise, sloped = (
        1.0 / (1.0 - settings[MEMORY] * settings[MEMORY]),
        field(kind, prior, factor_field(3, SLOPE, SLOPE))[k] > 0.0,
    )
    field(kind, table, SHARE)[k] *= where(sloped, settings[TREND], 1.0)
    stepping = 2.0 / (1.0 + settings[MEMORY]) + 2.0 * settings[WHITE]
    field(kind, table, SQUARES)[k] *= (1.0 - math.sqrt(settings[WILD])) / stepping  # outliers widened those steps
    field(kind, table, factor_field(3, NOISE, NOISE))[k] = like(kind, noise)
    field(kind, table, factor_field(3, LEVEL, LEVEL))[k] += noise + 9.0 * settings[WHITE]


@step
def _cheapest_merge(order: np.ndarray, count: int, weights: np.ndarray, began: np.ndarray, t: int) -> tuple[int, float]:
    """The neighbours whose merging loses least: those with little weight, or of nearly the same age.

    The loss is the smaller weight times the fourth power of the relative difference in age.
    """
    place, least = 0, np.inf
    for i in range(count - 1):
        older, younger = np.uint64(order[i]), np.uint64(order[i + 1])
        apart = (began[younger] - began[older]) / (t + 1.0 - 0.5 * (began[younger] + began[older]))
        loss = min(weights[older], weights[younger]) * (apart * apart) * (apart * apart)
        place, least = i if loss < least else place, min(loss, least)
    return place, least


@routine
def _look_back(record: Record, merged: int, weights: np.ndarray, probability: np.ndarray) -> None:
    """From the weights of the last row, the probability that a hypothesis began at each."""
    for t in range(len(probability) - 1, -1, -1):
        while merged > 0 and record.merges[merged - 1, 0] == t:
            merged -= 1
            stays, goes = record.merges[merged, 1], record.merges[merged, 2]
            weights[goes] = weights[stays] * record.shares[merged]
            weights[stays] -= weights[goes]
        probability[t] = 0.0
        if record.born[t] >= 0:
            began = min(weights[record.born[t]], 1.0)
            probability[t], weights[record.born[t]] = began, 0.0
            for s in range(len(weights)):
                weights[s] += began * record.weights[t - 1, s]


@kernel
def weigh_changes(
    space: Space,
    y: np.ndarray,
    bars: np.ndarray,
    gaps: np.ndarray,
    chance: np.ndarray,
    settings: np.ndarray,
    kinds: np.ndarray,
    temper: float,
    negligible: float,
    prior: np.ndarray,
    table: np.ndarray,
    record: Record,
    scores: np.ndarray,
    probability: np.ndarray,
) -> None:
    """Fill `probability`, and add each column's log-likelihood to `scores`.

    `gaps[t]` leads to row t, `chance[t]` is the prior probability of a change there, and `kinds` that of each lane.
    `bars`, unless it is empty, multiplies the white part of each reading's noise variance.
    Likelihoods are raised to the power `temper`. A merge whose loss is `negligible` is made even when there is room.
    `prior` has a group for each column, and `table` for each slot and column.
    """
    space.arena[0] = 0.0
    belief, jumps = new_belief(space, ONE), new_dynamics(space)
    H, gains, d = matrix(space, space.m, space.n, ONE, ONE), matrix(space, space.m, space.n, ONE, ONE), belief.d
    rows, m, slots = y.shape[0], y.shape[1], record.weights.shape[1]
    H[0, LEVEL] = H[0, NOISE] = like(d, 1.0)
    for j in range(3):
        jumps.Ft[j, j] = jumps.U[j, j] = like(d, 1.0)
    shares, order, state = field(d, table, SHARE), np.empty(slots, np.int64), np.empty((4, slots))
    weights, began, idle, was_idle = state[0], state[1], state[2], state[3]  # idle: the chance that no column changed
    for slot in range(slots):
        order[slot], began[slot], weights[slot], idle[slot] = slot, 0.0, 1.0 if slot == 0 else 0.0, 0.0
    for k in range(m):
        _begin(d, table, prior, k, settings[k])
    count, merged, all_idle = 1, 0, math.pow(kinds[0], float(m))

    for t in range(rows):
        new = record.born[t] = order[count] if chance[t] > 0.0 else -1
        if new >= 0:
            middle, older = 0, 0.0
            for i in range(count):
                s = np.uint64(order[i])
                middle, older = order[i] if older < 0.5 else middle, older + weights[s]
                weights[s] *= 1.0 - chance[t]
            for k in range(m):
                _inherit(d, table, new * m + k, middle * m + k)
            weights[new], began[new], idle[new], count = chance[t], t, all_idle, count + 1
        for i in range(count if m > 1 else 0):
            was_idle[order[i]], idle[order[i]] = idle[order[i]], 1.0

        for k in range(m):
            value, own, gap = y[t, k], settings[k], gaps[t]
            white, floor, share = own[WHITE] * (bars[t, k] if bars.shape[0] > 0 else 1.0), own[FLOOR], own[WILD]
            kept = correlation_over(gap, own[MEMORY])
            renewed, telling = (1.0 - kept * kept) / (1.0 - own[MEMORY] * own[MEMORY]), 1.0 - math.sqrt(share)
            for i in range(count):
                group = order[i] * m + k
                load_belief(belief, table, group)
                _drift(belief, gap, kept, renewed)
                if order[i] == new:
                    error, calm = value - dot(H, 0, belief.mean), _coming_variance(y, t, k)
                    _change(belief, jumps, table, group, numbers_at(d, kinds, 0)[0], error, gap, calm, own)
                store_belief(table, group, belief)
                _compare(belief, H, table, group, value, white, floor)
            if value == value:
                for i in range(count):
                    group = order[i] * m + k
                    power = -0.5 * (field(d, table, FREEDOM)[group] + 1.0)
                    field(d, table, _EXPONENT)[group] = power * loop_log(1.0 + _ratio(d, table, group))
                for i in range(count):
                    group = order[i] * m + k
                    shares[group] *= _weigh(d, table, group, share, telling)
                for i in range(count):
                    group = order[i] * m + k
                    load_belief(belief, table, group)
                    measurement_update(belief, H, 0, white + field(d, table, _DOUBT)[group], gains, False)
                    correct_mean(belief.mean, gains, 0, field(d, table, _ERROR)[group])
                    store_belief(table, group, belief)
                    density = sum_across(shares[group])
                    shares[group] = shares[group] * (1.0 / density) + 1e-60
                    weights[np.uint64(order[i])] *= density if temper == 1.0 else math.pow(density, temper)
            whole = 0.0
            for i in range(count):
                s = np.uint64(order[i])
                if m > 1:
                    idle[s] *= lane(shares[order[i] * m + k], 0)
                    weights[s] *= max(1.0 - idle[s], 1e-12) / max(1.0 - was_idle[s], 1e-12) if k == m - 1 else 1.0
                whole += weights[s]
            scores[k] += math.log(whole)
            for i in range(count):
                s = np.uint64(order[i])
                weights[s] = weights[s] * (1.0 / whole) + 1e-100

        while count > 1:
            place, loss = _cheapest_merge(order, count, weights, began, t)
            if count < slots and loss > negligible:
                break
            stays, goes = order[place], order[place + 1]
            if weights[goes] > weights[stays]:
                stays, goes = goes, stays
            weights[stays] += weights[goes]
            record.merges[merged, 0], record.merges[merged, 1], record.merges[merged, 2] = t, stays, goes
            record.shares[merged], weights[goes] = weights[goes] / weights[stays], 0.0
            count, merged, order[place] = count - 1, merged + 1, stays
            for i in range(place + 1, count):
                order[i] = order[i + 1]
            order[count] = goes
            if loss > negligible:
                break
        for slot in range(slots):
            record.weights[t, slot] = weights[slot] if weights[slot] > 1e-30 else 0.0
        if record.kinds.shape[0] > 0:
            latest = like(d, 0.0)
            for i in range(count):
                for k in range(m if began[order[i]] > 0 else 0):
                    latest += shares[order[i] * m + k] * weights[order[i]]
            numbers_at(d, record.kinds, t)[0] = latest * (1.0 / m)
    _look_back(record, merged, weights, probability)
