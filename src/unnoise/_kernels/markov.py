"""Hidden Markov models: modes whose transition is 0, so that a row's readings depend on its mode alone.

The chain is followed in plain probabilities, which is exact as long as none of its chances is near underflow.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import ONE, Buffer, Space, constructor, cursor, gather, like, matrix, vector
from .jit import kernel, step
from .kalman import Belief, correct_mean, dot, factor, is_diffuse, measurement_update, new_belief
from .lanes import WIDTH, Number, where
from .likelihood import add_reading, new_score
from .loop_math import loop_exp, loop_log
from .mixture import load_sensors, log_density
from .particles import NEVER, Moments, field, groups_of, possible, spread_along
from .system import Sensors, load_matrix, load_vector, new_sensors, separate_values


class _Reader(NamedTuple):
    belief: Belief
    sensors: Sensors
    prior_mean: Buffer
    prior_cov: Buffer
    gains: Buffer
    variances: Buffer


@constructor
def _new_reader(space: Space) -> _Reader:
    n, m = space.n, space.m
    return _Reader(
        new_belief(space, ONE),
        new_sensors(space),
        vector(space, n, ONE),
        matrix(space, n, n, ONE, ONE),
        matrix(space, m, n, ONE, ONE),
        vector(space, m, ONE),
    )


@step
def _prepare(reader: _Reader, system: Any, models: Any, readings: Any, t: int, ones: np.ndarray) -> bool:
    """The part of row t's update that does not depend on the values read. Says whether it is delicate."""
    belief, sensors, n = reader.belief, reader.sensors, len(reader.prior_mean)
    load_vector(reader.prior_mean, system.transition_offset if t else system.initial_mean, models, max(t - 1, 0))
    load_matrix(reader.prior_cov, n, system.process_cov if t else system.initial_cov, models, max(t - 1, 0))
    factor(belief.U, belief.d, reader.prior_cov)
    delicate = load_sensors(sensors, n, system, models, readings, t, ones) or is_diffuse(belief.d)
    for k in range(len(sensors.seen)):
        if readings.y[t, k] == readings.y[t, k]:
            reader.variances[k] = measurement_update(belief, sensors.rows, k, sensors.noise[k], reader.gains, delicate)
    return delicate


@step
def _read(reader: _Reader, system: Any, y: np.ndarray, t: int, delicate: bool) -> Number:
    """The rest of the update. Returns the log-density of the row."""
    mean, sensors, score = reader.belief.mean, reader.sensors, new_score(reader.prior_mean)
    for i in range(len(mean)):
        mean[i] = reader.prior_mean[i]
    for k in range(len(sensors.seen)):
        sensors.value[k] = where(sensors.seen[k] > 0.0, y[t, k] - sensors.offset[k], 0.0)
    separate_values(sensors, system)
    for k in range(len(sensors.seen)):
        if y[t, k] == y[t, k]:
            innovation = sensors.value[k] - dot(sensors.rows, k, mean)
            correct_mean(mean, reader.gains, k, innovation)
            score = add_reading(score, sensors.value[k], innovation, reader.variances[k], sensors.seen[k], delicate)
    return log_density(score)


@kernel
def forward(
    space: Space,
    system: Any,
    readings: Any,
    fresh: np.ndarray,
    chances: np.ndarray,
    first: np.ndarray,
    work: np.ndarray,
    loglik: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Add to `loglik` that of several trial models, one to a lane; it is not finite where the readings are ruled out.

    `system` holds the first mode of every trial, then the second, and so on. `fresh` marks the rows that cannot use
    the gains of the row before. `chances` is (trials, gaps or 1, modes * modes), `first` has the log-probabilities of
    the first mode (trials, 1, modes), and `work` is (a block of rows + 2 + modes, modes * WIDTH).
    If `kept` (2, rows, modes) has rows, it gets the log-densities and the filtered probabilities of the first trial.
    """
    space.arena[0] = 0.0
    reader, models, ones = _new_reader(space), cursor(space), np.ones(readings.y.shape[1])
    d, y, own, (trials, _, modes) = reader.belief.d, readings.y, cursor(space), first.shape
    block = work.shape[0] - 2 - modes
    before, now, moves = field(d, work, block), field(d, work, block + 1), field(d, work, block + 2)
    for g in range(groups_of(trials)):
        summed, delicate = like(d, 0.0), False
        for lane in range(WIDTH):
            own[lane] = min(g * WIDTH + lane, trials - 1)
        for start in range(0, len(y), block):
            stop = min(start + block, len(y))
            for mode in range(modes):
                for lane in range(WIDTH):
                    models[lane] = mode * trials + own[lane]
                for t in range(start, stop):
                    if fresh[t] or t == start:
                        delicate = _prepare(reader, system, models, readings, t, ones)
                    density = _read(reader, system, y, t, delicate)
                    field(d, work, t - start)[mode] = possible(density if t else density + gather(d, first, own, mode))
            for t in range(start, stop):
                logs, top, whole = field(d, work, t - start), like(d, 0.5 * NEVER), like(d, 0.0)
                for entry in range(modes * modes if 0 < t <= chances.shape[1] else 0):
                    moves[entry] = gather(d, chances, own, (t - 1) * modes * modes + entry)
                for j in range(modes):
                    top = where(logs[j] > top, logs[j], top)
                for j in range(modes):
                    predicted = like(d, 0.0 if t else 1.0)
                    for i in range(modes if t else 0):
                        predicted += before[i] * moves[i * modes + j]
                    now[j] = predicted * loop_exp(logs[j] - top)
                    whole += now[j]
                summed += where(whole > 0.0, top + loop_log(whole), -np.inf)
                inverse = 1.0 / whole
                for j in range(modes):
                    before[j] = now[j] * inverse
                for j in range(modes if kept.shape[1] > 0 else 0):
                    kept[0, t, j], kept[1, t, j] = work[t - start, j * WIDTH], work[block, j * WIDTH]
        field(d, loglik, 0)[g] += summed


@kernel
def backward(chances: np.ndarray, probability: np.ndarray, smoothed: bool, window: int, recent: np.ndarray) -> None:
    """Turn filtered probabilities into `smoothed` ones, if asked, and find those of a recent mode other than 0."""
    (rows, modes), entered = probability.shape, np.zeros(len(recent))  # that a row of mode 0 follows another mode
    ratio = np.empty(modes)
    for t in range(rows - 1, 0, -1):
        at = min(t, chances.shape[0]) - 1
        for j in range(modes if smoothed else 1):
            others = 0.0
            for i in range(1, modes):
                others += probability[t - 1, i] * chances[at, i, j]
            inverse = 1.0 / (others + probability[t - 1, 0] * chances[at, 0, j])
            ratio[j] = probability[t, j] * inverse
            if j == 0:
                entered[t] = others * inverse
        for i in range(modes if smoothed else 0):
            pull = 0.0
            for j in range(modes):
                pull += chances[at, i, j] * ratio[j]
            probability[t - 1, i] = min(probability[t - 1, i] * pull, 1.0)
    for t in range(rows):
        chance = 0.0
        for u in range(max(t - window + 2, 1), t + 1):
            chance = entered[u] + (1.0 - entered[u]) * chance
        chance *= probability[t, 0]
        for j in range(1, modes):
            chance += probability[t, j]
        recent[t] = min(chance, 1.0)


@kernel
def best_path(chain: np.ndarray, logs: np.ndarray, path: np.ndarray) -> None:
    """Viterbi's search, given the log-probabilities of the moves. The log-densities `logs` are overwritten."""
    rows, modes = logs.shape
    parents = np.empty((rows, modes), np.uint8)
    for t in range(1, rows):
        at, top = min(t, chain.shape[0]) - 1, -np.inf
        for i in range(modes):
            top = max(top, logs[t - 1, i])
        for j in range(modes):
            best, parent = -np.inf, 0
            for i in range(modes):
                own = logs[t - 1, i] - top + chain[at, i, j]
                best, parent = (own, i) if own > best else (best, parent)
            logs[t, j], parents[t, j] = logs[t, j] + best, parent
    path[rows - 1] = 0
    for j in range(modes):
        if logs[rows - 1, j] > logs[rows - 1, path[rows - 1]]:
            path[rows - 1] = j
    for t in range(rows - 1, 0, -1):
        path[t - 1] = parents[t, path[t]]


@kernel
def describe(space: Space, system: Any, readings: Any, fresh: np.ndarray, out: Moments) -> None:
    """Mix what the modes make of each row into the zeroed moments of `out`, by its probabilities. Not for lanes."""
    space.arena[0] = 0.0
    reader, models, ones = _new_reader(space), cursor(space), np.ones(readings.y.shape[1])
    belief, sensors, shift, delicate = reader.belief, reader.sensors, vector(space, space.n, ONE), False
    (rows, modes), n = out.mode_probability.shape, len(shift)
    totals = np.zeros(rows)
    for mode in range(modes):
        models[0] = mode
        for t in range(rows):
            if fresh[t]:
                delicate = _prepare(reader, system, models, readings, t, ones)
            if out.mode_probability[t, mode] == 0.0:
                continue
            _read(reader, system, readings.y, t, delicate)
            before = totals[t]
            totals[t] += out.mode_probability[t, mode]
            old, new = before / totals[t], out.mode_probability[t, mode] / totals[t]
            for i in range(n):
                shift[i] = belief.mean[i] - out.mean[t, i]
                out.mean[t, i] = old * out.mean[t, i] + new * belief.mean[i]
                for j in range(i + 1):
                    own = old * shift[i] * shift[j]
                    for k in range(j + 1):
                        own += belief.d[k] * (belief.U[k, j] if k < j else 1.0) * (belief.U[k, i] if k < i else 1.0)
                    out.cov[t, i, j] = out.cov[t, j, i] = old * out.cov[t, i, j] + new * own
            for k in range(len(sensors.seen)):
                signal = dot(sensors.H, k, belief.mean) + sensors.offset[k]
                own = spread_along(belief, sensors.H, k, delicate) + old * (signal - out.signal[t, k]) ** 2
                out.signal[t, k] = old * out.signal[t, k] + new * signal
                out.signal_var[t, k] = old * out.signal_var[t, k] + new * own
