"""The extended, iterated and unscented filters. Their smoother is the linear backward pass.

The state is `centre + belief.mean`: the point of linearisation, and what the present row's readings add to it.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import (
    ONE,
    Buffer,
    Size,
    Space,
    along,
    block,
    columns,
    constructor,
    copy_run,
    cursor,
    matrix,
    numbers_at,
    strips,
    transposed,
    unroll,
    vector,
)
from .constants import INFINITE
from .history import Estimates, keep_factor, keep_link, keep_vector, multiply_out, new_spread
from .jit import kernel, step
from .kalman import (
    Belief,
    Dynamics,
    copy_matrix,
    correct_mean,
    dot,
    factor,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    time_update,
)
from .lanes import log, sqrt
from .likelihood import add_reading, new_score
from .programs import Program, Rule, call, linearise, place, read_matrix, transfer, unscent, wrap
from .simulation import add_noise
from .system import Sensors, new_sensors, separate_sensors, separate_values

_SETTLED = 1e-12  # the iterated update stops once its squared step is this share of the variance


class Rows(NamedTuple):
    """Readings in time order, as read-only arrays. An array with no rows is not in use."""

    y: np.ndarray
    gaps: np.ndarray  # the time that leads to each row; one entry where all are alike
    error_var: np.ndarray
    inputs: np.ndarray  # copied into the argument vector after dt, so that further columns replace its constants


class SensorNoise(NamedTuple):
    """A view (1, 1, m * m) of the covariance that the observation writes; with no entries where it is diagonal."""

    observation_cov: np.ndarray


class SigmaScratch(NamedTuple):
    slopes: Buffer
    limit: Buffer
    along: Buffer
    odd: Buffer
    even: Buffer
    shift: Buffer


@constructor
def new_scratch(space: Space, size: Size) -> SigmaScratch:
    return SigmaScratch(matrix(space, space.n, size, ONE, ONE), *(vector(space, size, ONE) for _ in range(5)))


@step
def transfer_belief(belief: Belief, mean: Buffer, memory: np.ndarray, start: int, saving: bool) -> int:
    n = len(mean)
    transfer(mean, 0, 1, n, memory, start, saving)
    transfer(belief.d, 0, 1, n, memory, start + n, saving)
    return transfer(belief.U, 0, n, n, memory, start + 2 * n, saving)


@kernel
def factor_prior(space: Space, prior: np.ndarray, memory: np.ndarray) -> None:
    """Write a mean and the covariance below it as `transfer_belief` keeps them, after the count of rows seen."""
    space.arena[0] = 0.0
    belief, cov = new_belief(space, ONE), matrix(space, space.n, space.n, ONE, ONE)
    n = len(belief.d)
    transfer(cov, 0, n, n, prior, transfer(belief.mean, 0, 1, n, prior, 0, False), False)
    factor(belief.U, belief.d, cov)
    transfer_belief(belief, belief.mean, memory, 1, True)


@step
def gap_before(rows: Rows, t: int) -> float:
    return float(rows.gaps[min(t, len(rows.gaps) - 1)])


@step
def take_inputs(args: np.ndarray, n: int, rows: Rows, t: int) -> None:
    for k in range(rows.inputs.shape[1]):
        args[np.uint64(n + 1 + k)] = rows.inputs[np.uint64(t), np.uint64(k)]


@step
def stand_still(program: Program, centre: Buffer) -> None:
    """Write what a transition over no time would."""
    n, out = len(centre), numbers_at(centre, program.out, 0)
    for i in range(n + 2 * n * n):
        out[i] = 0.0
    for i in range(n):
        out[i], out[n + i * n + i] = centre[i], 1.0


@step
def load_step(dynamics: Dynamics, centre: Buffer, transition: Program, fresh: bool) -> None:
    """Move the centre on. Unless `fresh`, the dynamics still hold a step of the same length."""
    n, out = len(centre), transition.out
    read_matrix(centre, 1, n, out, 0)
    if fresh or transition.slopes_vary:
        read_matrix(transposed(dynamics.Ft), n, n, out, n)
    if fresh or transition.noise_varies:
        read_matrix(dynamics.Q, n, n, out, n + n * n)
        factor(dynamics.U, dynamics.d, dynamics.Q)


@step
def load_readings(
    sensors: Sensors, observation: Program, noise: SensorNoise, models: Any, rows: Rows, t: int, shift: Buffer
) -> bool:
    """Describe row t as independent sensors of the state's distance from the centre. Returns whether one is exact.

    The observation was linearised at the centre plus `shift`.
    """
    n, m = len(shift), len(sensors.seen)
    out, y = numbers_at(shift, observation.out, 0), numbers_at(shift, rows.y, t * m)
    read_matrix(sensors.H, m, n, observation.out, m)
    for k in range(m):
        seen, value = y[k] == y[k], y[k] - out[k]
        for a in range(len(observation.angles)):
            value = wrap(value) if observation.angles[a] == k else value
        sensors.seen[k], sensors.value[k] = (1.0, value + dot(sensors.H, k, shift)) if seen else (0.0, 0.0)
        sensors.variance[k] = out[m + m * n + k * m + k]
        if len(rows.error_var):
            sensors.variance[k] += numbers_at(shift, rows.error_var, t * m)[k]
        for i in along(shift, 0, 0 if seen else n):
            strips(sensors.H)[k, i] = 0.0
        unroll(sensors.seen)
    separate_sensors(sensors, n, noise, models, 0, 1.0)
    separate_values(sensors, noise)
    exact = False
    for k in range(m):
        exact |= sensors.noise[k] == 0.0
    return exact


@step
def absorb(centre: Buffer, belief: Belief, angles: np.ndarray) -> bool:
    """Move the centre to the updated mean. Returns whether the belief is still finite."""
    check = 0.0
    for i in range(len(centre)):
        moved = centre[i] + belief.mean[i]
        for a in range(len(angles)):
            moved = wrap(moved) if angles[a] == i else moved
        centre[i], check = moved, check + moved + belief.d[i]
        unroll(centre)
    for i in along(centre, 0, columns(belief.mean)):
        strips(belief.mean)[i] = 0.0
    return bool(abs(check) < np.inf)


@kernel
def forward(
    space: Space,
    blocks: Size,
    transition: Program,
    observation: Program,
    signal: Program,
    noise: SensorNoise,
    rule: Rule | None,
    args: np.ndarray,
    memory: np.ndarray,
    rows: Rows,
    scores: np.ndarray,
    innovations: np.ndarray,
    out: Estimates,
    history: Any,
) -> int:
    """Filter on from `memory` and `args`, which are updated. Returns the number of rows before any failure.

    `scores` and `innovations` are as in the linear `forward`. `innovations` and `out` may have no rows.
    """
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, blocks), new_dynamics(space), new_sensors(space)
    before, spread, models = new_belief(space, blocks), new_spread(space), cursor(space)
    centre, shift, point = vector(space, space.n, ONE), vector(space, space.n, ONE), vector(space, space.n, ONE)
    gains, H = matrix(space, space.m, space.n, ONE, blocks), matrix(space, space.m, space.n, ONE, ONE)
    for_states, for_sensors = new_scratch(space, space.n), new_scratch(space, space.m)
    n, m, wide = len(centre), len(sensors.seen), columns(belief.d)
    models[0] = 0
    transfer_belief(belief, centre, memory, 1, False)
    score, diffuse, last_gap = new_score(centre), is_diffuse(belief.d), -1.0
    bent_step, iterations, smoothing = False, 1, wide > block(belief.d)
    if rule is not None:
        bent_step = rule.spread > 0 and transition.curved > 0
        iterations = rule.iterations if observation.curved else 1

    for t in range(rows.y.shape[0]):
        gap = gap_before(rows, t)
        if t > 0 or memory[0] > 0:
            if history is not None and smoothing:
                keep_factor(history, t - 1, belief)
            args[n] = gap
            if gap > 0:
                steps = linearise(transition, args, centre, rule)
                if rule is not None and bent_step:
                    unscent(transition, args, steps, rule, centre, belief, transition.angles, for_states)
            else:
                stand_still(transition, centre)
            load_step(dynamics, centre, transition, bent_step or gap != last_gap)
            time_update(belief, dynamics, diffuse)
            last_gap = gap
        args[n] = gap
        take_inputs(args, n, rows, t)

        earlier = score
        for iteration in range(iterations):
            if rule is not None and iterations > 1:
                source, target = (before, belief) if iteration else (belief, before)
                copy_matrix(target.U, source.U, n, wide)
                for i in range(wide):
                    target.d[i], belief.mean[i] = source.d[i], 0.0
            for i in range(n):
                point[i] = centre[i] + shift[i]
            place(args, point)
            call(observation.linear, args, observation.out)
            if rule is not None and rule.spread > 0 and observation.curved:
                unscent(observation, args, 1, rule, centre, belief, transition.angles, for_sensors)
            delicate = load_readings(sensors, observation, noise, models, rows, t, shift) or diffuse
            score = earlier
            for k in range(m):
                innovation = variance = np.nan
                if sensors.seen[k] > 0.0:
                    variance = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, delicate)
                    innovation = sensors.value[k] - dot(sensors.rows, k, belief.mean)
                    correct_mean(belief.mean, gains, k, innovation)
                    score = add_reading(score, rows.y[t, k], innovation, variance, 1.0, delicate)
                if len(innovations):
                    innovations[t, k, 0], innovations[t, k, 1] = innovation, variance
                unroll(sensors.seen)
            if rule is not None and iterations > 1:
                moved = False
                for i in range(n):
                    moved |= (belief.mean[i] - shift[i]) ** 2 > _SETTLED * belief.d[i]
                moved &= iteration + 1 < iterations
                for i in range(n):
                    shift[i] = belief.mean[i] if moved else 0.0
                if not moved:
                    break

        if history is not None and smoothing and t > 0:
            keep_link(history, t - 1, belief)
            keep_vector(history.shifts, t - 1, belief.mean, block(belief.mean))
            history.origins[t - 1] = 2 * (t - 1)
        if not absorb(centre, belief, transition.angles):
            return t
        diffuse = diffuse and is_diffuse(belief.d)
        if history is not None and smoothing:
            keep_vector(history.means, t, centre, 0)
        if not smoothing and len(out.mean):
            place(args, centre)
            call(signal.linear, args, signal.out)
            read_matrix(H, m, n, signal.out, m)
            multiply_out(spread, belief.U, belief.d, H, diffuse)
            keep_vector(out.mean, t, centre, 0)
            transfer(spread.cov, 0, n, n, out.cov, t * n * n, True)
            copy_run(numbers_at(H, out.signal, t * m), 0, numbers_at(H, signal.out, 0), 0, m)
            keep_vector(out.signal_sd, t, spread.sd, 0)

    if history is not None and smoothing:
        keep_factor(history, rows.y.shape[0] - 1, belief)
    memory[0] += rows.y.shape[0]
    transfer_belief(belief, centre, memory, 1, True)
    scores[0], scores[1], scores[2] = score.logs + log(score.product), score.squares, score.count
    return int(rows.y.shape[0])


@kernel
def read_signal(
    space: Space, signal: Program, args: np.ndarray, rows: Rows, found: Estimates, noise: np.ndarray
) -> None:
    """From each mean and covariance: the signal, its sd to first order, and the variance of `noise` if it has rows."""
    space.arena[0] = 0.0
    x, H = vector(space, space.n, ONE), matrix(space, space.m, space.n, ONE, ONE)
    n, m, out = len(x), len(H), numbers_at(x, signal.out, 0)
    for t in range(len(rows.y)):
        read_matrix(x, 1, n, found.mean, t * n)
        place(args, x)
        args[n] = gap_before(rows, t)
        take_inputs(args, n, rows, t)
        call(signal.linear, args, signal.out)
        cov = numbers_at(x, found.cov, t * n * n)
        for k in range(m):
            variance, slopes = 0.0, numbers_at(x, signal.out, m + k * n)
            for j in range(n):
                for i in range(n if slopes[j] != 0.0 else 0):
                    variance += slopes[j] * slopes[i] * cov[j * n + i] if slopes[i] != 0.0 else 0.0
                unroll(x)
            sd = sqrt(max(variance, 0.0)) if abs(variance) < INFINITE else np.inf
            numbers_at(x, found.signal, t * m)[k], numbers_at(x, found.signal_sd, t * m)[k] = out[k], sd
            if len(noise):
                noise[t, k] = out[m + m * n + k * m + k]


@kernel
def simulate(
    space: Space,
    transition: Program,
    observation: Program,
    rule: Rule | None,
    args: np.ndarray,
    memory: np.ndarray,
    rows: Rows,
    states: np.ndarray,
    y: np.ndarray,
) -> None:
    """`states` and `y` come in as standard normal numbers."""
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, ONE), new_dynamics(space), new_sensors(space)
    x, R = belief.mean, matrix(space, space.m, space.m, ONE, ONE)
    n, m = len(x), len(sensors.seen)
    transfer_belief(belief, x, memory, 1, False)
    add_noise(x, belief.U, belief.d, states, 0)
    for t in range(len(states)):
        gap = args[n] = gap_before(rows, t)
        if t > 0 and gap > 0:
            linearise(transition, args, x, rule)
            load_step(dynamics, x, transition, True)
            add_noise(x, dynamics.U, dynamics.d, states, t)
        args[n] = gap
        take_inputs(args, n, rows, t)
        place(args, x)
        call(observation.linear, args, observation.out)
        read_matrix(sensors.value, 1, m, observation.out, 0)
        read_matrix(R, m, m, observation.out, m + m * n)
        factor(sensors.mixing, sensors.noise, R)
        add_noise(sensors.value, sensors.mixing, sensors.noise, y, t)
        keep_vector(states, t, x, 0)
        keep_vector(y, t, sensors.value, 0)
        if not abs(x[0]) < np.inf:
            return
