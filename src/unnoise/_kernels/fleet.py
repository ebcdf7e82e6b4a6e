"""Fleets: looking over many series, and the means-only pass for those that share their covariances.

Covariances and gains do not depend on the values read. For series with one model and one pattern of gaps,
`record` works them out once, and `replay` moves only the means.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .buffers import ONE, TWO, Buffer, Space, block, cursor, gather, like, matrix, scatter, vector
from .history import keep_vector, recall_vector
from .jit import kernel, step
from .kalman import (
    correct_mean,
    dot,
    factor,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    predict_mean,
    time_update,
)
from .lanes import log
from .likelihood import add_reading, new_score
from .system import load_dynamics, load_matrix, load_prior, load_vector, new_sensors, separate_sensors, separate_values


@step
def _mix(digest: np.uint64, word: np.uint64) -> np.uint64:
    digest = (digest ^ word) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(0x9E3779B97F4A7C15)
    digest = (digest ^ (digest >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return digest ^ (digest >> np.uint64(32))


@kernel
def survey(
    y: np.ndarray, times: np.ndarray, bars: np.ndarray, starts: np.ndarray, m: int, largest: float, patterns: np.ndarray
) -> None:
    """Hash what decides each series' covariances: its length, gaps, times and error bars. All arrays are flat.

    A series with a reading beyond `largest` gets the pattern 0. `times` and `bars` are bits, and may be empty.
    """
    for i in range(len(patterns)):
        first, last = starts[i], starts[i + 1]
        own, unusual, digest = y[first * m : last * m], 0, _mix(np.uint64(0), np.uint64(last - first))
        for k in range(len(own)):
            unusual += not abs(own[k]) <= largest
        for k in range(len(own) if unusual else 0):
            if own[k] != own[k]:
                digest, unusual = _mix(digest, np.uint64(k)), unusual - 1
        for word in times[first:last]:
            digest = _mix(digest, word)
        for word in bars[first * m : last * m]:
            digest = _mix(digest, word)
        patterns[i] = np.uint64(0) if unusual else digest | np.uint64(1)


@kernel
def size_up(y: np.ndarray, starts: np.ndarray, centred: np.ndarray, changes: np.ndarray) -> None:
    """For each series and sensor: the readings less the first of them, and the root mean square step (0 if none)."""
    for i in range(len(changes)):
        for k in range(y.shape[1]):
            origin, before, squares, steps = np.nan, np.nan, 0.0, 0
            for row in range(starts[i], starts[i + 1]):
                value = y[row, k]
                if value == value:
                    if origin != origin:
                        origin = value
                    else:
                        squares, steps = squares + (value - before) ** 2, steps + 1
                    before = value
                centred[row, k] = value - origin
            changes[i, k] = math.sqrt(squares / max(steps, 1))


class Tape(NamedTuple):
    """For each step, everything that the means need. Each array is (steps, rows, columns)."""

    Ft: np.ndarray  # n x n, leading to the step
    H: np.ndarray  # m x n
    rows: np.ndarray  # m x n: H for independent sensors
    mixing: np.ndarray  # m x m
    gains: np.ndarray  # m x 2n
    variances: np.ndarray  # 2 x m: of the innovations, and 1 where the sensor was read
    U: np.ndarray  # n x n: the filtered factor
    J: np.ndarray  # n x n: the link to the step before


def new_tape(steps: int, n: int, m: int) -> Tape:
    shapes = ((n, n), (m, n), (m, n), (m, m), (m, 2 * n), (2, m), (n, n), (n, n))
    return Tape(*(np.zeros((steps, *shape)) for shape in shapes))


@step
def _write(array: np.ndarray, t: int, to: int, A: Buffer, start: int, width: int) -> None:
    for j in range(array.shape[1]):
        for i in range(width):
            array[t, j, to + i] = A[j, start + i]


@step
def _read(A: Buffer, to: int, array: np.ndarray, t: int, start: int, width: int) -> None:
    for j in range(len(A)):
        for i in range(width):
            A[j, to + i] = array[t, j, start + i]


@kernel
def record(space: Space, system: Any, readings: Any, first: int, tape: Tape) -> None:
    """Fill the tape for model 0 and the series whose readings start at row `first`. The space has one lane."""
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, TWO), new_dynamics(space), new_sensors(space)
    gains, models = matrix(space, space.m, space.n, ONE, TWO), cursor(space)
    n, m, p = len(belief.d), len(sensors.seen), block(belief.d)
    models[0] = 0
    load_prior(belief, dynamics.Q, system, models)
    for t in range(len(tape.Ft)):
        row, delicate = first + t, is_diffuse(belief.d)
        if t > 0:
            dt = readings.times[row] - readings.times[row - 1] if len(readings.times) else readings.gap
            load_dynamics(dynamics, system, models, t - 1, dt, True)
            factor(dynamics.U, dynamics.d, dynamics.Q)
            time_update(belief, dynamics, delicate)
        load_matrix(sensors.H, n, system.observation, models, t)
        load_vector(sensors.variance, system.observation_var, models, t)
        for k in range(m):
            sensors.seen[k] = tape.variances[t, 1, k] = 0.0 if math.isnan(readings.y[row, k]) else 1.0
            if len(readings.error_var):
                sensors.variance[k] += readings.error_var[row, k]
        separate_sensors(sensors, n, system, models, t, 1.0)
        for k in range(m):
            delicate |= sensors.noise[k] == 0.0
        for k in range(m):
            if sensors.seen[k] > 0.0:
                tape.variances[t, 0, k] = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, delicate)
        _write(tape.Ft, t, 0, dynamics.Ft, 0, n)
        _write(tape.H, t, 0, sensors.H, 0, n)
        _write(tape.rows, t, 0, sensors.rows, 0, n)
        _write(tape.mixing, t, 0, sensors.mixing, 0, m)
        _write(tape.gains, t, 0, gains, 0, n)
        _write(tape.gains, t, n, gains, p, n)
        _write(tape.U, t, 0, belief.U, 0, n)
        _write(tape.J, t, 0, belief.U, p, n)


@step
def _write_means(out: Any, rows: Any, t: int, mean: Buffer, sensors: Any) -> None:
    n, m = len(mean), len(sensors.seen)
    for j in range(n):
        scatter(out.mean, rows, t * n + j, mean[j])
    for k in range(m):
        scatter(out.signal, rows, t * m + k, dot(sensors.H, k, mean) + sensors.offset[k])


@kernel
def replay(
    space: Space, system: Any, y: np.ndarray, firsts: np.ndarray, tape: Tape, kept: np.ndarray, scores: Any, out: Any
) -> None:
    """Move the means of the series that start at the rows `firsts`, and write their means and signals to `out`.

    It smooths if `kept` has room for 2n numbers a step, and writes no estimates if `out` has no rows.
    """
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, TWO), new_dynamics(space), new_sensors(space)
    z, link, gains = new_belief(space, ONE), new_dynamics(space), matrix(space, space.m, space.n, ONE, TWO)
    smoothed = vector(space, space.n, ONE)
    chosen, models, rows = cursor(space), cursor(space), cursor(space)
    mean, n, m, p, steps = belief.mean, len(belief.d), len(sensors.seen), block(belief.d), len(tape.Ft)
    for first in range(0, len(firsts), len(space.lanes)):
        for lane in range(len(space.lanes)):
            chosen[lane], models[lane] = min(first + lane, len(firsts) - 1), 0
            rows[lane] = firsts[chosen[lane]]
        load_vector(mean, system.initial_mean, models, 0)
        score = new_score(mean)
        for t in range(steps):
            if t > 0:
                if t == 1 or system.transition_offset.shape[1] > 1:
                    load_vector(dynamics.offset, system.transition_offset, models, t - 1)
                _read(dynamics.Ft, 0, tape.Ft, t, 0, n)
                predict_mean(belief, dynamics)
            if t == 0 or system.observation_offset.shape[1] > 1:
                load_vector(sensors.offset, system.observation_offset, models, t)
            for k in range(m):
                value = gather(mean, y, rows, t * m + k) - sensors.offset[k]
                sensors.value[k] = value if tape.variances[t, 1, k] > 0.0 else like(mean, 0.0)
            _read(sensors.mixing, 0, tape.mixing, t, 0, m)
            separate_values(sensors, system)
            _read(sensors.rows, 0, tape.rows, t, 0, n)
            _read(gains, 0, tape.gains, t, 0, n)
            _read(gains, p, tape.gains, t, n, n)
            for k in range(m):
                if tape.variances[t, 1, k] > 0.0:
                    innovation, variance = sensors.value[k] - dot(sensors.rows, k, mean), tape.variances[t, 0, k]
                    correct_mean(mean, gains, k, innovation)
                    delicate = not 1e-80 < variance < 1e80
                    score = add_reading(
                        score, sensors.value[k], innovation, like(mean, variance), like(mean, 1.0), delicate
                    )
            if len(kept):
                keep_vector(kept, 2 * t, mean, 0)
                keep_vector(kept, 2 * t + 1, mean, p)
            elif len(out.mean):
                _read(sensors.H, 0, tape.H, t, 0, n)
                _write_means(out, rows, t, mean, sensors)
        scatter(scores, chosen, 0, score.logs + log(score.product))
        scatter(scores, chosen, 1, score.squares)
        scatter(scores, chosen, 2, score.count)

        for j in range(n):
            z.mean[j] = like(mean, 0.0)
        for back in range(steps if len(kept) else 0):
            t = steps - 1 - back
            if back > 0:
                _read(link.Ft, 0, tape.J, t + 1, 0, n)
                recall_vector(link.offset, kept, 2 * t + 3)
                predict_mean(z, link)
            recall_vector(smoothed, kept, 2 * t)
            for j in range(n):
                for i in range(j, n):
                    smoothed[i] += z.mean[j] * tape.U[t, j, i]
            if system.observation_offset.shape[1] > 1:
                load_vector(sensors.offset, system.observation_offset, models, t)
            _read(sensors.H, 0, tape.H, t, 0, n)
            _write_means(out, rows, t, smoothed, sensors)
