"""The mixture smoother's backward pass.

It grows *futures*: paths of modes from the last row backwards. What the later readings say about the state, given a
future, is a *message*: n made-up sensors with a unit upper triangular H. The Kalman update then joins any
particle of the filter to any future, so the past is never reduced to the few ancestors of the last particles.
Futures branch on every mode and are thinned by optimal resampling, as the particles are.

A table of futures is laid out like one of particles: the made-up readings as the mean, their precisions as d.
"""

from typing import Any

import numpy as np

from .across import sum_across
from .buffers import ONE, Buffer, Space, cursor, like, matrix, vector
from .constants import DIFFUSE, INFINITE
from .jit import kernel, routine, step
from .kalman import (
    Belief,
    Dynamics,
    correct_mean,
    dot,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    triangularise,
)
from .lanes import TINY, WIDTH, Number, reciprocal, where
from .likelihood import add_reading, new_score
from .mixture import load_motion, load_sensors, log_chance, log_density
from .particles import (
    LOG_WEIGHT,
    MEAN,
    MODE,
    NEVER,
    QUIET,
    Moments,
    choose_above,
    choose_optimally,
    count_above,
    factor_field,
    field,
    find_threshold,
    groups_of,
    load_belief,
    normalise,
    possible,
    store_belief,
    store_signals,
    summarise,
    uniform,
)
from .system import Sensors, load_matrix, load_vector, new_sensors


@step
def _precision(variance: Number) -> Number:
    return where(variance > TINY, reciprocal(variance), DIFFUSE)


@step
def _pull_back(sources: Buffer, row: int, H: Buffer, k: int, value: Number, dynamics: Dynamics) -> None:
    """Write sensor k, which reads the next state, as a row over (process noise, this state, reading)."""
    n = len(dynamics.d)
    for j in range(n):
        noise, state = like(sources, 0.0), like(sources, 0.0)
        for i in range(n):
            noise += H[k, i] * dynamics.U[j, i]
            state += H[k, i] * dynamics.Ft[j, i]
        sources[row, j], sources[row, n + j] = where(dynamics.d[j] > TINY, noise, 0.0), state
    sources[row, 2 * n] = value - dot(H, k, dynamics.offset)


@routine
def _extend(
    message: Belief, sensors: Sensors, dynamics: Dynamics, joint: Belief, sources: Buffer, weights: Buffer
) -> None:
    """Add a row's sensors to a message and move it one row back, by orthogonalising the process noise away."""
    n, m = len(message.d), len(sensors.seen)
    for k in range(n):
        _pull_back(sources, k, message.U, k, message.mean[k], dynamics)
        weights[k] = message.d[k]
    for k in range(m):
        _pull_back(sources, n + k, sensors.rows, k, sensors.value[k], dynamics)
        weights[n + k] = sensors.seen[k] * _precision(sensors.noise[k])
    for j in range(2 * n + 1):
        weights[n + m + j] = reciprocal(dynamics.d[j]) if j < n else like(weights, 0.0)
        for i in range(2 * n + 1):
            sources[n + m + j, i] = like(weights, 1.0 if i == j else 0.0)
    triangularise(joint, sources, weights, n + m, True)
    for j in range(n):
        message.d[j], message.mean[j] = joint.d[n + j], joint.U[n + j, 2 * n]
        for i in range(j + 1, n):
            message.U[j, i] = joint.U[n + j, n + i]


@kernel
def look_back(
    space: Space,
    wide: Space,
    system: Any,
    chain: np.ndarray,
    readings: Any,
    tables: np.ndarray,
    factors: np.ndarray,
    first: int,
    start: int,
    stop: int,
    written: int,
    futures: np.ndarray,
    count: int,
    size: int,
    forgetful: bool,
    seed: int,
    pairs: np.ndarray,
    work: np.ndarray,
    chosen: np.ndarray,
    window: int,
    out: Moments,
) -> int:
    """Go back from row stop - 1 to `start`, writing the rows before `written`. Returns the number of futures.

    `tables` holds the particles from row `first` on, and `factors` those on the noise of every row, or of one for all.
    `futures[0]` has `count` futures that begin at row `stop`; with none, the series ends there. LOG_WEIGHT holds
    their plain weights. `wide` is a space for 2n + 1 states and 3n + m + 1 sensors.
    If the model is `forgetful`, futures say nothing of the state, and those that begin in the same mode are merged.
    """
    space.arena[0] = wide.arena[0] = 0.0
    belief, message, joint = new_belief(space, ONE), new_belief(space, ONE), new_belief(wide, ONE)
    dynamics, sensors, models = new_dynamics(space), new_sensors(space), cursor(space)
    sources, source_weights = matrix(wide, wide.m, wide.n, ONE, ONE), vector(wide, wide.m, ONE)
    rows, gains = matrix(space, space.n, space.n, ONE, ONE), matrix(space, space.n, space.n, ONE, ONE)
    d, n, modes, now, parents = belief.d, len(belief.d), chain.shape[2], futures[0], futures[1]
    logs, weights, one = field(d, pairs, LOG_WEIGHT), field(d, work, 0), like(d, 1.0)

    for t in range(stop - 1, start - 1, -1):
        table, ended, groups = tables[t - first], count == 0, 1
        for i in range(table.shape[1]):
            groups = i // WIDTH + 1 if table[LOG_WEIGHT, i] > NEVER else groups
        if ended:
            count = 1
            for f in range(now.shape[0]):
                now[f, 0] = 1.0 if f == LOG_WEIGHT else 0.0

        for g in range(groups):
            for lane in range(WIDTH):
                models[lane] = int(table[MODE, g * WIDTH + lane])
            load_matrix(sensors.H, n, system.observation, models, t)
            load_vector(sensors.offset, system.observation_offset, models, t)
            own = field(d, table, MODE)[g]
            for j in range(count):
                load_belief(belief, table, g)
                slot, score, diffuse = j * groups + g, new_score(d), is_diffuse(d)
                for k in range(n):
                    precision, value = now[factor_field(n, k, k), j], one * now[MEAN + k, j]
                    if precision > 1.0 / INFINITE:
                        for i in range(n):
                            rows[k, i] = one * (now[factor_field(n, k, i), j] if i > k else 1.0 if i == k else 0.0)
                        delicate, noise = (
                            diffuse or precision > INFINITE,
                            0.0 if precision > INFINITE else 1.0 / precision,
                        )
                        variance = measurement_update(belief, rows, k, one * noise, gains, delicate)
                        innovation = value - dot(rows, k, belief.mean)
                        correct_mean(belief.mean, gains, k, innovation)
                        score = add_reading(score, value, innovation, variance, one, delicate)
                prior = field(d, table, LOG_WEIGHT)[g]
                if not ended:
                    prior += log_chance(own, chain, t, int(now[MODE, j]))
                logs[slot], field(d, pairs, MODE)[slot] = possible(prior + log_density(score)), own
                if t < written:
                    field(d, pairs, QUIET)[slot] = field(d, table, QUIET)[g]
                    store_belief(pairs, slot, belief)
                    store_signals(pairs, slot, belief, sensors.H, sensors.offset, diffuse)

        used, whole = groups_of(count * modes), 0.0
        for g in range(used):
            field(d, work, 1)[g] = like(d, 0.0)
        for j in range(count):
            normalise(weights, logs, j * groups, (j + 1) * groups, now[LOG_WEIGHT, j])
            for mode in range(modes):
                mass = like(d, 0.0)
                for slot in range(j * groups, (j + 1) * groups):
                    mass += where(field(d, pairs, MODE)[slot] == mode, weights[slot], 0.0)
                work[1, mode * count + (0 if forgetful else j)] += sum_across(mass)
                whole += sum_across(mass)
        if t < written:
            for slot in range(count * groups):
                weights[slot] *= 1.0 / whole
            summarise(out, t, pairs, weights, count * groups, window)
        if t == 0:
            break

        branches, before, least = field(d, work, 1), count, 0.0
        for g in range(used):
            branches[g] *= 1.0 / whole
        if count_above(branches, used, 0.0)[0] <= size:
            count = choose_above(chosen, work[1], used * WIDTH, 0.0, size)
        else:
            least = find_threshold(branches, used, size, 1e-3 / size)
            count = choose_optimally(chosen, work[1], used * WIDTH, least, size, uniform(seed, t, -1))
        for i in range(groups_of(count) * WIDTH):
            branch = chosen[i if i < count else 0]
            for f in range(MEAN, now.shape[0]):
                parents[f, i] = now[f, branch % before]
            parents[LOG_WEIGHT, i], parents[MODE, i] = max(work[1, branch], least), branch // before
        for g in range(groups_of(count)):
            for lane in range(WIDTH):
                i = g * WIDTH + lane
                models[lane], now[MODE, i], now[LOG_WEIGHT, i] = (
                    int(parents[MODE, i]),
                    parents[MODE, i],
                    parents[LOG_WEIGHT, i],
                )
            if forgetful:
                continue
            load_belief(message, parents, g)
            load_sensors(sensors, n, system, models, readings, t, factors[min(t, factors.shape[0] - 1)])
            load_motion(dynamics, system, models, t - 1)
            _extend(message, sensors, dynamics, joint, sources, source_weights)
            store_belief(now, g, message)
    return count
