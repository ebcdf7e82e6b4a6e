"""The probability of a change at each row, for readings that are a line plus autoregressive noise.

A *hypothesis* is the row at which the present segment began. For each column it holds eight Kalman filters over
(level, slope, noise), one in each lane: bit 0 of the lane says that the level jumped then, bit 1 the slope and bit 2
the noise variance. Covariances are in units of that variance, which is integrated out, so predictions are Student's t.

Each row starts a new hypothesis from the most probable filter so far. Neighbours in time that have come to
predict alike are merged, and the backward pass shares their probability out again.
"""

import math
from typing import NamedTuple

import numpy as np

from .across import lane, lanes_exp, lanes_log, sum_across
from .buffers import ONE, Buffer, Space, like, matrix, numbers_at
from .jit import kernel, routine, step
from .kalman import Belief, correct_mean, dot, measurement_update, new_belief, new_dynamics, predict_mean, time_update
from .lanes import WIDTH, Number, sqrt, where
from .particles import field, load_belief, spread_along, store_belief

SHARE, FREEDOM, SQUARES = range(3)  # of each filter: its probability, and the variance as SQUARES / FREEDOM
MEMORY, JUMP, TURN, WILD, WHITE, FLOOR = range(6)  # the settings of each column
LEVEL_BIT, SLOPE_BIT, VARIANCE_BIT = 1, 2, 4
FRESH_FREEDOM, FRESH_SCALE = 1.5, 0.6  # a new variance, relative to the one before
COLLAPSE, COLLAPSE_CHANCE = 0.01, 0.1  # a fall too deep for that prior, such as a stuck sensor, gets its own
OUTLIER_SCALE = 2.5  # of a Cauchy distribution, in standard deviations of the prediction
NEGLIGIBLE = 1e-3  # a merge that loses less than this is made even when there is room
_SHORTEST_GAP = 0.1
_AHEAD = 8
_BITS = np.array([[float(k & bit > 0) for k in range(WIDTH)] for bit in (LEVEL_BIT, SLOPE_BIT, VARIANCE_BIT)])


class Record(NamedTuple):
    """What the forward pass leaves for the backward one."""

    weights: np.ndarray  # (rows, slots)
    born: np.ndarray  # (rows,): the slot of the hypothesis that began there, or -1
    merges: np.ndarray  # (rows, 3): the row, the slot kept and the slot freed
    shares: np.ndarray  # (rows,): the freed slot's part of each merge
    kinds: np.ndarray  # (rows, 8): the probability of each kind of latest change


@step
def _observe(
    belief: Belief,
    H: Buffer,
    gains: Buffer,
    table: np.ndarray,
    group: int,
    value: float,
    white: float,
    settings: np.ndarray,
) -> Number:
    """Weigh a reading by how little it looks like an outlier, and take it in. Returns its density."""
    d = belief.d
    freedom, squares = field(d, table, FREEDOM)[group], field(d, table, SQUARES)[group]
    squares = where(squares > settings[FLOOR] * freedom, squares, settings[FLOOR] * freedom)
    spread, error = spread_along(belief, H, 0, False) + white, value - dot(H, 0, belief.mean)
    inverse = 1.0 / (spread * squares)
    ratio = error * error * inverse
    student = lanes_exp(-0.5 * (freedom + 1.0) * lanes_log(1.0 + ratio)) * (1.0 - 1.0 / (4.0 * freedom + 0.7))
    usual = (1.0 - settings[WILD]) / math.sqrt(2 * math.pi) * student + 1e-100
    wild = settings[WILD] * OUTLIER_SCALE / math.pi / (OUTLIER_SCALE**2 + ratio * freedom)
    odds = wild / usual
    trust = 1.0 / (1.0 + odds)
    measurement_update(belief, H, 0, white + spread * odds, gains, False)
    correct_mean(belief.mean, gains, 0, error)
    field(d, table, FREEDOM)[group] = freedom + trust
    field(d, table, SQUARES)[group] = squares * (1.0 + trust * ratio)
    return (usual + wild) * sqrt(inverse * freedom)


@routine
def _coming_variance(y: np.ndarray, t: int, k: int) -> float:
    """The variance of the next few steps in column k, or infinity if too many are missing."""
    summed, squares, count = 0.0, 0.0, 0
    for row in range(t + 1, min(t + _AHEAD, y.shape[0])):
        moved = y[row, k] - y[row - 1, k]
        if moved == moved:
            summed, squares, count = summed + moved, squares + moved * moved, count + 1
    return (squares - summed * summed / count) / (count - 1) if count > _AHEAD // 2 else np.inf


@routine
def _inherit(table: np.ndarray, target: int, source: int) -> None:
    """Fill the lanes of one group with the most probable filter of another."""
    best = source * WIDTH
    for i in range(best + 1, best + WIDTH):
        best = i if table[SHARE, i] > table[SHARE, best] else best
    for f in range(table.shape[0]):
        for i in range(target * WIDTH, (target + 1) * WIDTH):
            table[f, i] = table[f, best]


@routine
def _cheapest_merge(order: np.ndarray, count: int, weights: np.ndarray, began: np.ndarray, t: int) -> tuple[int, float]:
    """The neighbours whose merging loses least: those with little weight, or of nearly the same age.

    The loss is the relative difference in age times the fourth root of the smaller weight. Returns loss^4.
    """
    place, least = 0, np.inf
    for i in range(count - 1):
        older, younger = order[i], order[i + 1]
        apart = (began[younger] - began[older]) / (t + 1.0 - 0.5 * (began[younger] + began[older]))
        loss = min(weights[older], weights[younger]) * (apart * apart) * (apart * apart)
        if loss < least:
            place, least = i, loss
    return place, least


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
    table: np.ndarray,
    record: Record,
    scores: np.ndarray,
    probability: np.ndarray,
) -> None:
    """Fill `probability`, and add each column's log-likelihood to `scores`.

    `gaps[t]` leads to row t, `chance[t]` is the prior probability of a change there, and `kinds` that of each lane.
    `bars`, unless it is empty, multiplies the white part of each reading's noise variance.
    Likelihoods are raised to the power `temper`. The table's first groups hold the prior of each column.
    """
    space.arena[0] = 0.0
    belief, dynamics = new_belief(space, ONE), new_dynamics(space)
    H, gains, d = matrix(space, space.m, space.n, ONE, ONE), matrix(space, space.m, space.n, ONE, ONE), belief.d
    rows, m, slots, one = y.shape[0], y.shape[1], record.weights.shape[1], like(d, 1.0)
    H[0, 0] = H[0, 2] = dynamics.Ft[0, 0] = dynamics.Ft[1, 1] = one
    dynamics.U[0, 0] = dynamics.U[1, 1] = dynamics.U[2, 2] = one
    shares, bits, prior = field(d, table, SHARE), numbers_at(d, _BITS, 0), numbers_at(d, kinds, 0)[0]
    order, began, state = np.empty(slots, np.int64), np.empty(slots, np.int64), np.empty((3, slots))
    weights, idle, was_idle = state[0], state[1], state[2]  # idle: the probability that no column changed
    for s in range(slots):
        order[s], began[s], weights[s], idle[s] = s, 0, 1.0 if s == 0 else 0.0, 0.0
    count, merged = 1, 0

    for t in range(rows):
        new = record.born[t] = order[count] if chance[t] > 0.0 else -1
        if new >= 0:
            best = order[0]
            for i in range(count):
                best = order[i] if weights[order[i]] > weights[best] else best
            for i in range(count):
                weights[order[i]] *= 1.0 - chance[t]
            for k in range(m):
                _inherit(table, new * m + k, best * m + k)
            weights[new], began[new], idle[new], count = chance[t], t, math.pow(kinds[0], float(m)), count + 1
        for i in range(count):
            was_idle[order[i]], idle[order[i]] = idle[order[i]], 1.0

        for k in range(m):
            value, own = y[t, k], settings[k]
            white = own[WHITE] * (bars[t, k] if bars.shape[0] > 0 else 1.0)
            kept = own[MEMORY] if gaps[t] == 1.0 else math.pow(max(own[MEMORY], 0.0), max(gaps[t], _SHORTEST_GAP))
            dynamics.Ft[1, 0], dynamics.Ft[2, 2] = one * gaps[t], one * kept
            dynamics.d[2] = one * ((1.0 - kept * kept) / (1.0 - own[MEMORY] * own[MEMORY]))
            dynamics.d[0] = dynamics.d[1] = like(d, 0.0)
            whole = 0.0
            for i in range(count):
                s = order[i]
                group = s * m + k
                load_belief(belief, table, group)
                predict_mean(belief, dynamics)
                if s == new:  # the last in order, so that its noise reaches no other
                    freedom, squares = field(d, table, FREEDOM)[group], field(d, table, SQUARES)[group]
                    variance, error = squares / freedom, value - dot(H, 0, belief.mean)
                    # Widening the jump to suit a large error, at a matching price, gives it Cauchy's tails.
                    needed = error * error / (6.0 * variance)
                    jump = where(needed > own[JUMP] * own[JUMP], needed, own[JUMP] * own[JUMP])
                    dynamics.d[0], dynamics.d[1] = bits[0] * jump, bits[1] * (own[TURN] * own[TURN])
                    shares[group] = prior * where(bits[0] > 0.0, own[JUMP] / sqrt(jump), 1.0)
                    field(d, table, FREEDOM)[group] = where(bits[2] > 0.0, FRESH_FREEDOM, freedom)
                    fresh, calm = FRESH_SCALE * variance, _coming_variance(y, t, k)
                    if calm < COLLAPSE * lane(variance, 0):
                        fresh = one * max(calm, own[FLOOR])
                        shares[group] *= where(bits[2] > 0.0, COLLAPSE_CHANCE, 1.0)
                        growth = where(bits[2] > 0.0, variance / fresh, 1.0)  # the doubt about the line stays
                        for j in range(2):
                            d[j], dynamics.d[j] = d[j] * growth, dynamics.d[j] * growth
                    field(d, table, SQUARES)[group] = where(bits[2] > 0.0, FRESH_FREEDOM * fresh, squares)
                time_update(belief, dynamics, False)
                if value == value:
                    joint = shares[group] * _observe(belief, H, gains, table, group, value, white, own)
                    density = sum_across(joint)
                    shares[group] = joint * (1.0 / density) + 1e-60
                    weights[s] *= density if temper == 1.0 else math.pow(density, temper)
                store_belief(table, group, belief)
                idle[s] *= lane(shares[group], 0)
                if k == m - 1 and m > 1:
                    weights[s] *= max(1.0 - idle[s], 1e-12) / max(1.0 - was_idle[s], 1e-12)
                whole += weights[s]
            scores[k] += math.log(whole)
            for i in range(count):
                weights[order[i]] = weights[order[i]] * (1.0 / whole) + 1e-100

        while count > 1:
            place, loss = _cheapest_merge(order, count, weights, began, t)
            if count < slots and loss > NEGLIGIBLE**4:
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
        for s in range(slots):
            record.weights[t, s] = weights[s] if weights[s] > 1e-30 else 0.0
        if record.kinds.shape[0] > 0:
            latest = like(d, 0.0)
            for i in range(count):
                for k in range(m if began[order[i]] > 0 else 0):
                    latest += shares[order[i] * m + k] * (weights[order[i]] / m)
            numbers_at(d, record.kinds, t)[0] = latest

    for t in range(rows - 1, -1, -1):
        while merged > 0 and record.merges[merged - 1, 0] == t:
            merged -= 1
            stays, goes = record.merges[merged, 1], record.merges[merged, 2]
            weights[goes] = weights[stays] * record.shares[merged]
            weights[stays] -= weights[goes]
        probability[t] = 0.0
        if record.born[t] >= 0:
            probability[t], weights[record.born[t]] = min(weights[record.born[t]], 1.0), 0.0
            for s in range(slots):
                weights[s] += probability[t] * record.weights[t - 1, s]
