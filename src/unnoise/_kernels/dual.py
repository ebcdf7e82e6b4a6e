"""The dual filter: an extended filter for the state, beside filters for the weights and for the log variances."""

import math
from typing import NamedTuple

import numpy as np

from .buffers import (
    ONE,
    TILE,
    Buffer,
    Space,
    along,
    block,
    constructor,
    copy_run,
    cursor,
    matrix,
    span,
    strips,
    transposed,
    vector,
)
from .history import History, Spread, keep_factor, keep_link, keep_vector, new_spread
from .jit import lean_kernel, routine
from .kalman import Belief, correct_mean, dot, measurement_update, new_belief, new_dynamics, time_update
from .lanes import log
from .large import plus, put, tile, triangular_gram
from .likelihood import add_reading, new_score
from .nonlinear import Rows, SensorNoise, absorb, gap_before, load_readings, load_step, take_inputs, transfer_belief
from .programs import Program, Rule, call, linearise, place, transfer
from .system import new_sensors
from .tangents import (
    GAIN_MASK,
    PREDICTION,
    SCALE,
    STATE,
    STATE_MASK,
    VARIANCE,
    Layout,
    Partials,
    Tangents,
    absorb_tangents,
    correct_tangents,
    differentiate,
    predict_tangents,
    separate_tangents,
)

_MAX_STEP = 0.1  # of a log variance, on one reading
_REVIEW = 16  # rows between checks of which directions may still be forgotten


class Learning(NamedTuple):
    places: np.ndarray  # where each column's value stands in the argument vector
    prior_sd: np.ndarray
    weights: int  # how many columns are weights
    carried: int  # how many of the first states are weights, as in the joint filter
    forgetting: float
    recurrent: bool  # the weights' tangents pass from row to row
    through_gain: bool  # and through the covariance
    realign: bool  # each step of the weights moves the state along its tangent


class Report(NamedTuple):
    """What to keep of each row. Any array may have no rows."""

    mean: np.ndarray
    cov: np.ndarray
    values: np.ndarray  # (rows, columns)
    sd: np.ndarray  # like `values`; goes with `cov`
    innovations: np.ndarray  # (rows, sensors, 3): the innovation, its variance, and the prediction before the row
    slopes: np.ndarray  # (2, rows, sensors, columns): of the prediction and its variance. Nothing is then learnt
    history: History  # for a backward pass, from a filter that has seen no rows


class Learner(NamedTuple):
    """A filter for constants. Its mean is the step that the present row's readings call for."""

    belief: Belief
    growth: Buffer  # one row: the factor on each d from row to row
    slope: Buffer
    gain: Buffer


@constructor
def new_learner(space: Space) -> Learner:
    return Learner(new_belief(space, ONE), *(matrix(space, ONE, space.n, ONE, ONE) for _ in range(3)))


@routine
def learn(learner: Learner, T: Buffer, row: int, first: int, innovation: float, noise: float) -> float:
    """Update on a reading whose slopes are `T[row, first:]`. Returns the variance of its innovation."""
    belief = learner.belief
    copy_run(learner.slope, (0, 0), T, (row, first), len(belief.d))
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
def find_sd(learner: Learner, T: Buffer, first: int, sd: np.ndarray, t: int) -> None:
    belief, U = learner.belief, strips(learner.belief.U)
    for c in along(U, 0, len(U)):
        variance = belief.d[0] * U[0, c] * U[0, c]
        for j in range(1, min(c + span(U), len(U))):
            variance += belief.d[j] * U[j, c] * U[j, c]
        strips(belief.row)[c] = variance
    for j in range(len(U)):
        sd[t, first + j] = math.sqrt(belief.row[j]) * T[SCALE, first + j]


@routine
def add_doubt(P: Buffer, belief: Belief, T: Buffer, V: Buffer, W: Buffer) -> None:
    """Add to the state's covariance what doubt about the weights implies. V and W (weights x states) are scratch."""
    n, p = len(P), len(belief.d)
    for j in range(p):
        for i in range(n):
            W[j, i] = T[STATE + i, j]
    for i in along(P, 0, n):
        for r in range(0, p, TILE):
            put(V, r, i, tile(transposed(belief.U), r, W, i, r, p))
        for j in range(p):
            strips(W)[j, i] = belief.d[j] * strips(V)[j, i]
    for i in along(P, 0, n):
        for r in range(0, n, TILE):
            put(P, r, i, plus(P, r, i, 1.0, tile(V, r, W, i, 0, p)))


@routine
def _multiply_out(spread: Spread, belief: Belief) -> None:
    for j in range(len(belief.d)):
        for i in along(belief.U, 0, len(belief.d)):
            strips(spread.root)[j, i] = math.sqrt(belief.d[j]) * strips(belief.U)[j, i]
    triangular_gram(spread.cov, spread.root, len(belief.d))


@routine
def _transfer_learner(learner: Learner, memory: np.ndarray, start: int, saving: bool) -> int:
    start = transfer_belief(learner.belief, learner.belief.mean, memory, start, saving)
    return transfer(learner.growth, 0, 1, len(learner.belief.d), memory, start, saving)


@lean_kernel
def forward(
    space: Space,
    transition: Program,
    observation: Program,
    noise: SensorNoise,
    rule: Rule | None,
    moving: Partials,
    sensing: Partials,
    at: Layout,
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
    history, smoothing = report.history, len(report.history.means) > 0
    belief, dynamics = new_belief(space, 1 + smoothing), new_dynamics(space)
    sensors, spread = new_sensors(space), new_spread(space)
    weights = new_learner(Space(space.arena, space.lanes, p, 1))
    variances = new_learner(Space(space.arena, space.lanes, width - p, 1))
    T, growth, most = matrix(space, at.end, width, ONE, ONE), matrix(space, ONE, n, ONE, ONE), 3 * n + m + 2
    tangents = Tangents(T, vector(space, most, ONE), vector(space, most, ONE))
    centre, nothing, P = vector(space, n, ONE), vector(space, n, ONE), spread.cov
    V, W = matrix(space, p, n, ONE, ONE), matrix(space, p, n, ONE, ONE)
    gains, models = matrix(space, m, n, ONE, 1 + smoothing), cursor(space)
    second, correlated = width > p or (p > 0 and learning.through_gain), noise.observation_cov.shape[2] > 0
    models[0], score, last_gap, probing = 0, new_score(centre), -1.0, len(report.slopes) > 0
    for c in range(width):
        T[GAIN_MASK, c], T[STATE_MASK, c] = c >= p or learning.through_gain, c >= p or learning.recurrent
        T[SCALE, c] = learning.prior_sd[c] * (1.0 if c < p else args[learning.places[c]])

    for saving in (False, True):
        start = transfer(growth, 0, 1, n, memory, transfer_belief(belief, centre, memory, 1, saving), saving)
        start = transfer(T, STATE, n, width, memory, start, saving)
        start = transfer(T, at.cov, n * (n + 1) // 2, width, memory, start, saving)
        _transfer_learner(variances, memory, _transfer_learner(weights, memory, start, saving), saving)
        for t in range(0 if saving else len(rows.y)):
            gap, review = gap_before(rows, t), int(memory[0]) % _REVIEW == 0
            if width or learning.carried:
                forget(weights.belief, weights.growth, p, learning.forgetting, review)
                forget(variances.belief, variances.growth, width - p, learning.forgetting, review)
                forget(belief, growth, learning.carried, learning.forgetting, review)
            args[n], steps = gap, int(memory[0] > 0 and gap > 0)
            if rule is not None and steps:
                steps = linearise(transition, args, centre, rule)
                if not steps:
                    return t
            for _ in range(steps):
                place(args, centre)
                call(moving.address, args, transition.out)
                if second:
                    _multiply_out(spread, belief)
                if width:
                    differentiate(tangents, moving, transition.out, n)
                    predict_tangents(
                        tangents, at, moving.rows, transition.out, P, spread.root, spread.f, belief.row, second
                    )
                    at = Layout(at.shift, at.pull, at.half, at.spare, at.cov, at.end)
                load_step(dynamics, centre, transition, args[n] != last_gap)
                time_update(belief, dynamics, False)
                last_gap = args[n]
            args[n] = gap
            take_inputs(args, n, rows, t)

            place(args, centre)
            call(sensing.address, args, observation.out)
            exact = load_readings(sensors, observation, noise, models, rows, t, nothing)
            if width:
                differentiate(tangents, sensing, observation.out, n)
                if correlated:
                    separate_tangents(tangents, sensing.rows, sensors, n)
            if second:
                _multiply_out(spread, belief)
            for k in range(m):
                innovation = doubt = np.nan
                if sensors.seen[k] > 0.0:
                    doubt = variance = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, exact)
                    innovation = sensors.value[k] - dot(sensors.rows, k, belief.mean)
                    if width:
                        correct_tangents(
                            tangents, at, sensing.rows, sensors, k, belief.mean, P, gains, innovation, variance, second
                        )
                    correct_mean(belief.mean, gains, k, innovation)
                    if probing:
                        transfer(T, PREDICTION, 1, width, report.slopes, (t * m + k) * width, True)
                        transfer(T, VARIANCE, 1, width, report.slopes, ((len(rows.y) + t) * m + k) * width, True)
                    if p > 0 and not probing:
                        doubt = learn(weights, T, PREDICTION, 0, innovation, variance)
                    if width > p and not probing:  # Fisher scoring: what the innovation says, and what its square says
                        learn(variances, T, PREDICTION, p, innovation, doubt)
                        learn(variances, T, VARIANCE, p, innovation * innovation - doubt, 2.0 * doubt * doubt)
                    score = add_reading(score, rows.y[t, k], innovation, doubt, 1.0, exact)
                if len(report.innovations):
                    report.innovations[t, k, 0], report.innovations[t, k, 1] = innovation, doubt
                    report.innovations[t, k, 2] = observation.out[k]

            if smoothing and t > 0:
                keep_link(history, t - 1, belief)
                keep_vector(history.shifts, t - 1, belief.mean, block(belief.mean))
            absorb_tangents(tangents, at, n)
            for i in range(n if learning.realign and p > 0 else 0):
                belief.mean[i] += dot(T, STATE + i, weights.belief.mean)
            check = 0.0
            for c in range(p):
                args[learning.places[c]] += T[SCALE, c] * weights.belief.mean[c]
                check, weights.belief.mean[c] = check + weights.belief.mean[c], 0.0
            for c in range(p, width):
                change, variances.belief.mean[c - p] = learning.prior_sd[c] * variances.belief.mean[c - p], 0.0
                args[learning.places[c]] *= math.exp(min(max(change, -_MAX_STEP), _MAX_STEP))
                check, T[SCALE, c] = check + change, learning.prior_sd[c] * args[learning.places[c]]
            if not (absorb(centre, belief, transition.angles) and abs(check) < np.inf):
                return t
            memory[0] += 1.0

            if smoothing:
                keep_vector(history.means, t, centre, 0)
                keep_factor(history, t, belief)
            for c in range(width if len(report.values) else 0):
                report.values[t, c] = args[learning.places[c]]
            if len(report.mean):
                _multiply_out(spread, belief)
                add_doubt(P, weights.belief, T, V, W)
                keep_vector(report.mean, t, centre, 0)
                transfer(P, 0, n, n, report.cov, t * n * n, True)
                find_sd(weights, T, 0, report.sd, t)
                find_sd(variances, T, p, report.sd, t)

    scores[0], scores[1], scores[2] = score.logs + log(score.product), score.squares, score.count
    return len(rows.y)


@lean_kernel
def smooth_constants(values: np.ndarray, variance: np.ndarray, forgetting: float) -> None:
    """The backward pass, in place. Where the covariance is divided by `forgetting` each row, that is its gain."""
    for t in range(len(values) - 2, -1, -1):
        for c in range(values.shape[1]):
            values[t, c] += forgetting * (values[t + 1, c] - values[t, c])
            variance[t, c] = (1.0 - forgetting) * variance[t, c] + forgetting**2 * variance[t + 1, c]
