"""The Kalman step for one reading at a time. Everything it needs lies in one array, so that a call costs little."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .buffers import ONE, Buffer, Size, Space, cursor, matrix
from .constants import MAX_MAGNITUDE
from .history import multiply_out, new_spread
from .jit import F, kernel, step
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
from .lanes import INT64, primitive
from .likelihood import add_reading, new_score
from .system import discretise, new_sensors, separate_sensors, separate_values

DONE, TOO_LARGE, RULED_OUT, OVERFLOW = range(4)
LOGLIK, ROWS, CORRELATED = range(3)  # the first entries of a filter's memory
_LOG_2_PI = math.log(2 * math.pi)


class Places(NamedTuple):
    """Where each part starts in a filter's memory. The parts before `d` are what it reports."""

    mean: int
    cov: int
    signal: int
    signal_sd: int
    d: int
    U: int
    Ft: int  # from here on, the model for the next row
    offset: int
    Q: int
    noise_U: int
    noise_d: int
    H: int
    sensor_offset: int
    variance: int
    R: int
    y: int  # the next row
    error_var: int
    arena: int


@step
def places(n: int, m: int) -> Places:
    d = 3 + n + n * n + 2 * m
    Ft = d + n + n * n
    Q = Ft + n * n + n
    H = Q + 2 * n * n + n
    R = H + m * n + 2 * m
    y = R + m * m
    return Places(
        3,
        3 + n,
        d - 2 * m,
        d - m,
        d,
        d + n,
        Ft,
        Q - n,
        Q,
        Q + n * n,
        H - n,
        H,
        R - 2 * m,
        R - m,
        R,
        y,
        y + m,
        y + 2 * m,
    )


def _emit_count(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return INT64(len(sig.args[0])) if isinstance(sig.args[0], types.BaseTuple) else args[0]


@primitive(lambda size: types.int64, _emit_count)
def _count(size: Size) -> int:
    return len(size) if isinstance(size, tuple) else int(size)


class _Noise(NamedTuple):
    observation_cov: np.ndarray


@step
def _get(A: Buffer, rows: int, width: int, memory: np.ndarray, start: int) -> None:
    """A vector is one row."""
    for j in range(rows):
        for i in range(width):
            A[j, i] = memory[np.uint64(start + j * width + i)]


@step
def _put(A: Buffer, rows: int, width: int, memory: np.ndarray, start: int) -> None:
    for j in range(rows):
        for i in range(width):
            memory[np.uint64(start + j * width + i)] = A[j, i]


def _brief(function: F) -> F:
    """A kernel that creates no arrays, and ends sooner than the interpreter's lock could be handed over."""
    return kernel(function, _nrt=False, nogil=False)


@_brief
def retime(memory: np.ndarray, n: int, m: int, blocks: np.ndarray, rates: np.ndarray, dt: float) -> None:
    """Work out the continuous-time blocks of F and Q for a gap of dt, and factor Q."""
    at = places(n, m)
    space = Space(memory[at.arena :], ONE, n, m)
    space.arena[0] = 0.0
    dynamics, models = new_dynamics(space), cursor(space)
    models[0] = 0
    _get(dynamics.Ft, n, n, memory, at.Ft)
    _get(dynamics.Q, n, n, memory, at.Q)
    discretise(dynamics.Ft, dynamics.Q, blocks, rates, models, dt)
    factor(dynamics.U, dynamics.d, dynamics.Q)
    _put(dynamics.Ft, n, n, memory, at.Ft)
    _put(dynamics.Q, n, n, memory, at.Q)
    _put(dynamics.U, n, n, memory, at.noise_U)
    _put(dynamics.d, 1, n, memory, at.noise_d)


@_brief
def advance(memory: np.ndarray, states: Size, readings: Size, first: float) -> Any:
    """Take in the row at `y`, whose first entry is `first` if there is just one. Memory changes only if DONE."""
    n, m = _count(states), _count(readings)
    at = places(n, m)
    space = Space(memory[at.arena :], ONE, states, readings)
    space.arena[0] = 0.0
    belief, dynamics, sensors, spread = (
        new_belief(space, ONE),
        new_dynamics(space),
        new_sensors(space),
        new_spread(space),
    )
    gains, models = matrix(space, readings, states, ONE, ONE), cursor(space)
    noise = _Noise(memory[None, None, at.R : at.y if memory[CORRELATED] else at.R])
    models[0] = 0
    _get(belief.mean, 1, n, memory, at.mean)
    _get(belief.d, 1, n, memory, at.d)
    _get(belief.U, n, n, memory, at.U)
    diffuse = delicate = is_diffuse(belief.d)
    if memory[ROWS]:
        _get(dynamics.Ft, n, n, memory, at.Ft)
        _get(dynamics.offset, 1, n, memory, at.offset)
        _get(dynamics.U, n, n, memory, at.noise_U)
        _get(dynamics.d, 1, n, memory, at.noise_d)
        predict_mean(belief, dynamics)
        time_update(belief, dynamics, diffuse)

    _get(sensors.H, m, n, memory, at.H)
    for k in range(m):
        value = first if m == 1 else memory[at.y + k]
        if abs(value) > MAX_MAGNITUDE:
            return TOO_LARGE
        sensors.seen[k] = 1.0 if value == value else 0.0
        sensors.value[k] = value - memory[at.sensor_offset + k] if value == value else 0.0
        sensors.variance[k] = memory[at.variance + k] + memory[at.error_var + k]
    separate_sensors(sensors, n, noise, models, 0, 1.0)
    separate_values(sensors, noise)
    for k in range(m):
        delicate |= sensors.noise[k] == 0.0
    score = new_score(belief.mean)
    for k in range(m):
        if sensors.seen[k] > 0.0:
            variance = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, delicate)
            innovation = sensors.value[k] - dot(sensors.rows, k, belief.mean)
            correct_mean(belief.mean, gains, k, innovation)
            score = add_reading(score, sensors.value[k], innovation, variance, 1.0, delicate)
    check = 0.0
    for j in range(n):
        check += belief.mean[j] + belief.d[j]
    if not abs(check) < np.inf:
        return OVERFLOW
    if score.squares == np.inf:
        return RULED_OUT

    multiply_out(spread, belief.U, belief.d, sensors.H, diffuse and is_diffuse(belief.d))
    memory[LOGLIK] -= 0.5 * (score.logs + math.log(score.product) + score.squares + score.count * _LOG_2_PI)
    memory[ROWS] += 1.0
    _put(belief.mean, 1, n, memory, at.mean)
    _put(belief.d, 1, n, memory, at.d)
    _put(belief.U, n, n, memory, at.U)
    _put(spread.cov, n, n, memory, at.cov)
    for k in range(m):
        memory[at.signal + k] = dot(sensors.H, k, belief.mean) + memory[at.sensor_offset + k]
        memory[at.signal_sd + k] = spread.sd[k]
    return DONE
