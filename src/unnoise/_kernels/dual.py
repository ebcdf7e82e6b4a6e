"""The dual filter: an extended filter for the state, beside filters for the weights and for the log variances.

A *tangent* is the derivative of one quantity by everything learnt: one row of a matrix, with the weights' columns
first and then the variances'. Each column is in units of its prior standard deviation.
"""

import math
from typing import NamedTuple

import numpy as np

from .buffers import ONE, Buffer, Space, columns, constructor, cursor, matrix, span, strips, vector
from .history import multiply_out, new_spread
from .jit import kernel, routine, step
from .kalman import Belief, correct_mean, dot, measurement_update, new_belief, new_dynamics, time_update
from .lanes import log, reciprocal, total
from .likelihood import add_reading, new_score
from .nonlinear import (
    Rows,
    SensorNoise,
    absorb,
    gap_before,
    load_sensors,
    load_step,
    take_inputs,
    transfer_belief,
)
from .programs import Program, call, linearise, place, transfer
from .system import Sensors, new_sensors

_LONGEST_STEP = 0.1  # of a log variance, on one reading
_REVIEW = 16  # rows between checks of which directions may still be forgotten


class Partials(NamedTuple):
    """A program that writes a linear program's outputs and then their derivatives, with the table of those."""

    address: int
    table: np.ndarray  # rows (output, state or n + column)
    live: np.ndarray  # whether each output has a tangent
    outputs: np.ndarray  # those that do


class Learning(NamedTuple):
    places: np.ndarray  # where each column's value stands in the argument vector
    prior_sd: np.ndarray
    weights: int  # how many columns are weights
    carried: int  # how many of the first states are weights, as in the joint filter
    forgetting: float
    variance_forgetting: float
    recurrent: bool  # the weights' tangents pass from row to row
    through_gain: bool  # and through the covariance


class Report(NamedTuple):
    """What to keep of each row. Any array may have no rows."""

    mean: np.ndarray
    cov: np.ndarray
    values: np.ndarray  # (rows, columns)
    sd: np.ndarray  # like `values`; goes with `cov`
    innovations: np.ndarray  # (rows, sensors, 3): the innovation, its variance, and the prediction before the row
    slopes: np.ndarray  # (rows, sensors, columns): the tangent of that prediction


class Tangents(NamedTuple):
    state: Buffer
    shift: Buffer  # of what this row's readings add to the state
    cov: Buffer  # row i * n + j
    half: Buffer  # scratch like `cov`
    pull: Buffer  # of P h
    few: Buffer  # the rows below


PREDICTION, VARIANCE, SCALE, GAIN_MASK, STATE_MASK, SCRATCH = range(6)


@constructor
def new_tangents(space: Space, square: int, few: int, width: int) -> Tangents:
    return Tangents(
        *(matrix(space, rows, width, ONE, ONE) for rows in (space.n, space.n, square, square, space.n, few))
    )


class Learner(NamedTuple):
    """A filter for constants. Its mean is the step that the present row's readings call for."""

    belief: Belief
    growth: Buffer  # one row: the factor on each d from row to row
    slope: Buffer
    gain: Buffer


@constructor
def new_learner(space: Space) -> Learner:
    return Learner(new_belief(space, ONE), *(matrix(space, ONE, space.n, ONE, ONE) for _ in range(3)))


@step
def clear(A: Buffer, row: int) -> None:
    for c in range(0, columns(A), span(A)):
        strips(A)[row, c] = 0.0


@step
def add_row(A: Buffer, row: int, amount: float, B: Buffer, source: int) -> None:
    if amount != 0.0:
        for c in range(0, columns(A), span(A)):
            strips(A)[row, c] += amount * strips(B)[source, c]


@routine
def differentiate(T: Buffer, partials: Partials, out: np.ndarray, tangents: Tangents, n: int) -> None:
    """Fill T with the tangents of a program's outputs."""
    first = len(partials.live)
    for e in range(len(partials.outputs)):
        clear(T, partials.outputs[e])
    for e in range(np.uint64(len(partials.table))):
        row, by, slope = partials.table[e, 0], partials.table[e, 1], out[np.uint64(first) + e]
        if by < n:
            add_row(T, row, slope, tangents.state, by)
        else:
            T[row, by - n] += slope * tangents.few[SCALE, by - n]


@routine
def predict_tangents(tangents: Tangents, T: Buffer, live: np.ndarray, out: np.ndarray, P: Buffer, second: bool) -> None:
    """Move the tangents of the state, and with `second` those of its covariance P, through one step."""
    n, dP, half = len(P), tangents.cov, tangents.half
    for i in range(n):
        for c in range(0, columns(T), span(T)):
            strips(tangents.state)[i, c] = strips(T)[i, c]
    if not second:
        return
    for i in range(n):  # half = A dP / 2 + dA P
        for j in range(n):
            clear(half, i * n + j)
        for k in range(n):
            slope = out[n + i * n + k]
            for j in range(n if slope != 0.0 else 0):
                add_row(half, i * n + j, 0.5 * slope, dP, k * n + j)
            for j in range(n if live[n + i * n + k] else 0):
                add_row(half, i * n + j, P[k, j], T, n + i * n + k)
    for j in range(n):  # dP = half A' + its transpose + dQ
        for i in range(n):
            clear(dP, i * n + j)
        for k in range(n):
            slope = out[n + j * n + k]
            for i in range(n if slope != 0.0 else 0):
                add_row(dP, i * n + j, slope, half, i * n + k)
    rows = strips(dP)
    for i in range(n):
        for j in range(i + 1):
            for c in range(0, columns(T), span(T)):
                rows[i * n + j, c] = rows[j * n + i, c] = rows[i * n + j, c] + rows[j * n + i, c]
            if live[n + n * n + i * n + j]:
                add_row(dP, i * n + j, 1.0, T, n + n * n + i * n + j)
                add_row(dP, j * n + i, 1.0 if j < i else 0.0, T, n + n * n + i * n + j)


@routine
def separate_tangents(T: Buffer, sensors: Sensors, n: int) -> None:
    """Do to the tangents of the sensors' values and slopes what `separate_sensors` did to those."""
    m = len(sensors.seen)
    for k in range(m):
        for j in range(k):
            add_row(T, k, -sensors.mixing[j, k], T, j)
            for i in range(n):
                add_row(T, m + k * n + i, -sensors.mixing[j, k], T, m + j * n + i)


@routine
def correct_tangents(
    tangents: Tangents,
    T: Buffer,
    live: np.ndarray,
    sensors: Sensors,
    k: int,
    shift: Buffer,
    P: Buffer,
    gains: Buffer,
    innovation: float,
    variance: float,
    second: bool,
) -> None:
    """Carry the tangents through the update on sensor k, and find those of its prediction and its variance.

    `shift` and P are the mean and covariance before the update. P is updated too.
    """
    n, m, H = len(P), len(sensors.seen), sensors.rows
    few, pull, dP, slopes = tangents.few, tangents.pull, tangents.cov, m + k * n
    clear(few, PREDICTION)
    add_row(few, PREDICTION, 1.0, T, k)
    for i in range(n):
        add_row(few, PREDICTION, H[k, i], tangents.shift, i)
        add_row(few, PREDICTION, shift[i] if live[slopes + i] else 0.0, T, slopes + i)
    for i in range(n):
        add_row(tangents.shift, i, -gains[k, i], few, PREDICTION)
    if not second:
        return
    clear(few, VARIANCE)
    add_row(few, VARIANCE, 1.0, T, m + m * n + k * m + k)
    for i in range(n):
        clear(pull, i)
    for j in range(n):
        for i in range(n if H[k, j] != 0.0 else 0):
            add_row(pull, i, H[k, j], dP, j * n + i)
        for i in range(n if live[slopes + j] else 0):
            add_row(pull, i, P[j, i], T, slopes + j)
    for i in range(n):
        add_row(few, VARIANCE, H[k, i], pull, i)
        add_row(few, VARIANCE, gains[k, i] * variance if live[slopes + i] else 0.0, T, slopes + i)
    surprise, rows = innovation * reciprocal(variance), strips(pull)
    for i in range(n):
        for c in range(0, columns(T), span(T)):
            half = (0.5 * gains[k, i]) * strips(few)[VARIANCE, c]
            rows[i, c] -= half
            strips(tangents.shift)[i, c] += surprise * (rows[i, c] - half) * strips(few)[GAIN_MASK, c]
    for i in range(n):
        for j in range(n):
            P[i, j] -= gains[k, i] * gains[k, j] * variance
            mine, other = gains[k, j], gains[k, i]
            for c in range(0, columns(T), span(T)):
                strips(dP)[i * n + j, c] -= mine * rows[i, c] + other * rows[j, c]


@routine
def learn(learner: Learner, few: Buffer, row: int, first: int, innovation: float, noise: float) -> float:
    """Update on a reading whose slopes are `few[row, first:]`. Returns the variance of its innovation."""
    belief = learner.belief
    for j in range(len(belief.d)):
        learner.slope[0, j] = few[row, first + j]
    variance = measurement_update(belief, learner.slope, 0, noise, learner.gain, False)
    correct_mean(belief.mean, learner.gain, 0, innovation - dot(learner.slope, 0, belief.mean))
    return float(variance)


@routine
def forget(belief: Belief, growth: Buffer, count: int, rate: float, review: bool) -> None:
    """Inflate the first `count` parts of a belief, except those already as wide as the prior: they would wind up."""
    for j in range(count if review else 0):
        size = 0.0
        for i in range(j, count):
            size += belief.U[j, i] * belief.U[j, i]
        growth[0, j] = 1.0 / rate if belief.d[j] * size < 1.0 else 1.0
    for j in range(count):
        belief.d[j] *= growth[0, j]


@routine
def add_doubt(report: Report, t: int, learner: Learner, state: Buffer, few: Buffer, seen: Buffer) -> None:
    """Write the weights' standard deviations, and add what their doubt implies to the state's covariance."""
    belief, n, p = learner.belief, len(seen), len(learner.belief.d)
    U, width = strips(belief.U), span(few)
    clear(few, SCRATCH)
    for j in range(p):
        for c in range(j - j % width, p, width):
            strips(few)[SCRATCH, c] += belief.d[j] * U[j, c] * U[j, c]
        for i in range(n):
            along = U[j, j - j % width] * strips(state)[i, j - j % width]
            for c in range(j - j % width + width, p, width):
                along += U[j, c] * strips(state)[i, c]
            seen[i] = total(along)
        for i in range(n):
            for k in range(n):
                report.cov[t, i, k] += belief.d[j] * seen[i] * seen[k]
    for j in range(p):
        report.sd[t, j] = math.sqrt(few[SCRATCH, j]) * few[SCALE, j]


@routine
def _transfer_learner(learner: Learner, memory: np.ndarray, start: int, saving: bool) -> int:
    start = transfer_belief(learner.belief, learner.belief.mean, memory, start, saving)
    return transfer(learner.growth, 1, len(learner.belief.d), memory, start, saving)


@kernel
def forward(
    space: Space,
    transition: Program,
    observation: Program,
    noise: SensorNoise,
    moving: Partials,
    sensing: Partials,
    learning: Learning,
    args: np.ndarray,
    memory: np.ndarray,
    rows: Rows,
    scores: np.ndarray,
    report: Report,
) -> int:
    """Filter and learn on from `memory` and `args`, which are updated. Returns the number of rows before any failure.

    `memory` holds the count of rows seen, the state's belief, its growth, its tangents and those of its covariance,
    and then the two learners. The programs' `out` must have room for the partial derivatives.
    """
    space.arena[0] = 0.0
    n, m, width, p = space.n, space.m, len(learning.places), learning.weights
    belief, dynamics, sensors, spread = (
        new_belief(space, ONE),
        new_dynamics(space),
        new_sensors(space),
        new_spread(space),
    )
    weights = new_learner(Space(space.arena, space.lanes, p, 1))
    variances = new_learner(Space(space.arena, space.lanes, width - p, 1))
    tangents, growth = new_tangents(space, n * n, SCRATCH + 1, width), matrix(space, ONE, n, ONE, ONE)
    T, S = matrix(space, len(moving.live), width, ONE, ONE), matrix(space, len(sensing.live), width, ONE, ONE)
    centre, nothing, seen = vector(space, n, ONE), vector(space, n, ONE), vector(space, n, ONE)
    gains, models, few, P = matrix(space, m, n, ONE, ONE), cursor(space), tangents.few, spread.cov
    second, correlated = width > p or (p > 0 and learning.through_gain), noise.observation_cov.shape[2] > 0
    models[0], score, last_gap = 0, new_score(centre), -1.0
    for c in range(width):
        few[GAIN_MASK, c], few[STATE_MASK, c] = c >= p or learning.through_gain, c >= p or learning.recurrent
        few[SCALE, c] = learning.prior_sd[c] * (1.0 if c < p else args[learning.places[c]])

    for saving in (False, True):
        start = transfer(growth, 1, n, memory, transfer_belief(belief, centre, memory, 1, saving), saving)
        start = transfer(
            tangents.cov, n * n, width, memory, transfer(tangents.state, n, width, memory, start, saving), saving
        )
        _transfer_learner(variances, memory, _transfer_learner(weights, memory, start, saving), saving)
        for t in range(0 if saving else len(rows.y)):
            gap, review = gap_before(rows, t), int(memory[0]) % _REVIEW == 0
            forget(weights.belief, weights.growth, p, learning.forgetting, review)
            forget(variances.belief, variances.growth, width - p, learning.variance_forgetting, review)
            forget(belief, growth, learning.carried, learning.forgetting, review)
            args[n], steps = gap, int(memory[0] > 0 and gap > 0)
            if steps and transition.continuous:
                steps = linearise(transition, args, centre)
                if not steps:
                    return t
            for _ in range(steps):
                place(args, centre)
                call(moving.address, args, transition.out)
                if second:
                    multiply_out(spread, belief.U, belief.d, sensors.H, False)
                differentiate(T, moving, transition.out, tangents, n)
                predict_tangents(tangents, T, moving.live, transition.out, P, second)
                load_step(dynamics, centre, transition.out, transition.noise_varies or args[n] != last_gap)
                time_update(belief, dynamics, False)
                last_gap = args[n]
            args[n] = gap
            take_inputs(args, n, rows, t)

            place(args, centre)
            call(sensing.address, args, observation.out)
            exact = load_sensors(sensors, observation, noise, models, rows, t, nothing)
            differentiate(S, sensing, observation.out, tangents, n)
            if correlated:
                separate_tangents(S, sensors, n)
            if second:
                multiply_out(spread, belief.U, belief.d, sensors.H, False)
            for k in range(m):
                innovation = doubt = np.nan
                if sensors.seen[k] > 0.0:
                    doubt = variance = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, exact)
                    innovation = sensors.value[k] - dot(sensors.rows, k, belief.mean)
                    correct_tangents(
                        tangents, S, sensing.live, sensors, k, belief.mean, P, gains, innovation, variance, second
                    )
                    correct_mean(belief.mean, gains, k, innovation)
                    if p > 0:
                        doubt = learn(weights, few, PREDICTION, 0, innovation, variance)
                    if width > p:  # Fisher scoring: what the innovation says, and what its square says
                        learn(variances, few, PREDICTION, p, innovation, doubt)
                        learn(variances, few, VARIANCE, p, innovation * innovation - doubt, 2.0 * doubt * doubt)
                    score = add_reading(score, rows.y[t, k], innovation, doubt, 1.0, exact)
                    for c in range(width if len(report.slopes) else 0):
                        report.slopes[t, k, c] = few[PREDICTION, c] / few[SCALE, c]
                if len(report.innovations):
                    report.innovations[t, k, 0], report.innovations[t, k, 1] = innovation, doubt
                    report.innovations[t, k, 2] = observation.out[k]

            for i in range(n):
                for c in range(0, width, span(few)):
                    moved = strips(tangents.state)[i, c] + strips(tangents.shift)[i, c]
                    strips(tangents.state)[i, c], strips(tangents.shift)[i, c] = moved * strips(few)[STATE_MASK, c], 0.0
            check = 0.0
            for c in range(p):
                args[learning.places[c]] += few[SCALE, c] * weights.belief.mean[c]
                check, weights.belief.mean[c] = check + weights.belief.mean[c], 0.0
            for c in range(p, width):
                change, variances.belief.mean[c - p] = learning.prior_sd[c] * variances.belief.mean[c - p], 0.0
                args[learning.places[c]] *= math.exp(min(max(change, -_LONGEST_STEP), _LONGEST_STEP))
                check, few[SCALE, c] = check + change, learning.prior_sd[c] * args[learning.places[c]]
            if not (absorb(centre, belief, transition.angles) and abs(check) < np.inf):
                return t
            memory[0] += 1.0

            for c in range(width if len(report.values) else 0):
                report.values[t, c] = args[learning.places[c]]
            if len(report.mean):
                multiply_out(spread, belief.U, belief.d, sensors.H, False)
                for j in range(n):
                    report.mean[t, j] = centre[j]
                    for i in range(n):
                        report.cov[t, j, i] = P[j, i]
                add_doubt(report, t, weights, tangents.state, few, seen)
                for c in range(p, width):
                    doubt = 0.0
                    for j in range(c - p + 1):
                        doubt += variances.belief.d[j] * variances.belief.U[j, c - p] ** 2
                    report.sd[t, c] = math.sqrt(doubt) * few[SCALE, c]

    scores[0], scores[1], scores[2] = score.logs + log(score.product), score.squares, score.count
    return len(rows.y)


@kernel
def smooth_constants(values: np.ndarray, variance: np.ndarray, forgetting: float) -> None:
    """The backward pass, in place. Where the covariance is divided by `forgetting` each row, that is its gain."""
    for t in range(len(values) - 2, -1, -1):
        for c in range(values.shape[1]):
            values[t, c] += forgetting * (values[t + 1, c] - values[t, c])
            variance[t, c] = (1.0 - forgetting) * variance[t, c] + forgetting**2 * variance[t + 1, c]
