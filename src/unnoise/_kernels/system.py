"""Loading one step of a linear model (`unnoise.models.system.System`) into buffers."""

from typing import Any, NamedTuple

import numpy as np

from .buffers import ONE, Buffer, Space, along, constructor, gather, like, matrix, strips, vector
from .constants import CHAIN, DAMPED
from .jit import routine, step
from .kalman import Belief, Dynamics, eliminate, factor
from .lanes import Number, cos, exp, sin, trim, where


@step
def load_vector(v: Buffer, stack: np.ndarray, models: Any, t: int) -> None:
    """Read step t of each lane's model from a stack of shape (models, steps or 1, size)."""
    start = min(t, stack.shape[1] - 1) * stack.shape[2]
    for i in range(len(v)):
        v[i] = gather(v, stack, models, start + i)


@step
def load_matrix(A: Buffer, width: int, stack: np.ndarray, models: Any, t: int) -> None:
    start = min(t, stack.shape[1] - 1) * stack.shape[2]
    for j in range(len(A)):
        for i in range(width):
            A[j, i] = gather(A, stack, models, start + j * width + i)


@step
def load_prior(belief: Belief, scratch: Buffer, system: Any, models: Any) -> None:
    load_vector(belief.mean, system.initial_mean, models, 0)
    load_matrix(scratch, len(scratch), system.initial_cov, models, 0)
    factor(belief.U, belief.d, scratch)


_MEAN_KEPT = (1 / 5040, -1 / 720, 1 / 120, -1 / 24, 1 / 6, -1 / 2, 1.0)
_SUMMED = (127 / 181440, -1 / 320, 31 / 2520, -1 / 24, 7 / 60, -1 / 4, 1 / 3)


@step
def _series(c: tuple[float, ...], x: Number) -> Number:
    return (((((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]) * x + c[5]) * x + c[6]


@routine
def discretise(Ft: Buffer, Q: Buffer, blocks: np.ndarray, rates: np.ndarray, models: Any, dt: Number) -> None:
    """Write the exact transition and noise of each continuous-time block over a gap of dt.

    `blocks` has rows (kind, first state, size). `rates[model]` has three rows over the states: the variance
    gained in unit time and, at the first state of a block, its decay rate and its angular speed.
    """
    n = len(Ft)
    for b in range(blocks.shape[0]):
        first, size = blocks[b, 1], blocks[b, 2]
        if blocks[b, 0] == CHAIN:
            power = like(Ft, 1.0)
            for order in range(size):
                for i in range(first, first + size - order):
                    Ft[i + order, i] = power
                power *= dt * (1.0 / (order + 1))
            for j in range(first, first + size):
                for i in range(j, first + size):
                    cov = like(Ft, 0.0)
                    for s in range(i, first + size):
                        cov += gather(Ft, rates, models, s) * Ft[s, i] * Ft[s, j] * (1.0 / (2 * s - i - j + 1))
                    Q[j, i] = Q[i, j] = cov * dt
        else:
            decay, angle = gather(Ft, rates, models, n + first) * dt, gather(Ft, rates, models, 2 * n + first) * dt
            kept, brief = exp(-decay), decay < 0.02  # where series are more exact than differences
            mean = where(brief, _series(_MEAN_KEPT, decay), (1.0 - kept) / decay)
            gained = dt * mean * (0.5 + 0.5 * kept)
            if blocks[b, 0] == DAMPED:
                noise, last = gather(Ft, rates, models, first + 1), first + 1
                summed = where(brief, _series(_SUMMED, decay), (1.0 - mean * (1.5 - 0.5 * kept)) / (decay * decay))
                Ft[first, first], Ft[last, first], Ft[last, last] = like(Ft, 1.0), dt * mean, kept
                Q[first, first] = dt * (gather(Ft, rates, models, first) + noise * dt * dt * summed)
                Q[first, last] = Q[last, first] = noise * 0.5 * (dt * mean) * (dt * mean)
                Q[last, last] = noise * gained
            else:
                straight = kept * cos(angle)
                for i in range(first, first + size):
                    Ft[i, i], Q[i, i] = straight, gather(Ft, rates, models, i) * gained
                if size == 2:
                    across = kept * trim(sin(angle), 4e-16 * angle)
                    Ft[first + 1, first], Ft[first, first + 1] = across, -across


@step
def load_dynamics(dynamics: Dynamics, system: Any, models: Any, t: int, dt: Number, fresh: bool) -> None:
    """Load F and Q from step t to t + 1, unfactored. Unless `fresh`, the buffers still hold the step before."""
    n = len(dynamics.d)
    if fresh or system.transition.shape[1] > 1:
        load_matrix(dynamics.Ft, n, system.transition, models, t)
    if fresh or system.process_cov.shape[1] > 1:
        load_matrix(dynamics.Q, n, system.process_cov, models, t)
    if system.blocks.shape[0] > 0:
        discretise(dynamics.Ft, dynamics.Q, system.blocks, system.rates, models, dt)


@step
def load_process(
    dynamics: Dynamics, system: Any, readings: Any, models: Any, rows: Any, t: int, dt: Number, fresh: bool
) -> None:
    """Load the F and Q that lead to row t, with that row's own scale and jump."""
    Q, scaled, jumpy = dynamics.Q, readings.scales.shape[0] > 0, readings.jump_var.shape[0] > 0
    load_dynamics(dynamics, system, models, t - 1, dt, fresh or scaled or jumpy)
    for j in range(len(Q)):
        if scaled:
            for i in along(Q, 0, len(Q)):
                strips(Q)[j, i] *= gather(Q, readings.scales, rows, 0)
        if jumpy:
            Q[j, j] += gather(Q, readings.jump_var, rows, j)


class Sensors(NamedTuple):
    """One row of readings. `rows`, `noise` and `value` describe independent sensors that say the same."""

    H: Buffer
    offset: Buffer
    variance: Buffer
    seen: Buffer  # 1 or 0
    rows: Buffer
    noise: Buffer
    value: Buffer
    mixing: Buffer  # the factor U of the noise covariance


@constructor
def new_sensors(space: Space) -> Sensors:
    n, m = space.n, space.m
    return Sensors(
        matrix(space, m, n, ONE, ONE),
        vector(space, m, ONE),
        vector(space, m, ONE),
        vector(space, m, ONE),
        matrix(space, m, n, ONE, ONE),
        vector(space, m, ONE),
        vector(space, m, ONE),
        matrix(space, m, m, ONE, ONE),
    )


@step
def load_sensors(
    sensors: Sensors, n: int, system: Any, readings: Any, models: Any, rows: Any, t: int, fresh: bool
) -> Number:
    """Load `H` and `variance` for row t, with that row's own scale and error bars. Returns the scale."""
    variance = sensors.variance
    if fresh or system.observation.shape[1] > 1:
        load_matrix(sensors.H, n, system.observation, models, t)
    load_vector(variance, system.observation_var, models, t)
    scale = gather(variance, readings.scales, rows, 1) if readings.scales.shape[0] > 0 else like(variance, 1.0)
    for k in range(len(variance)):
        variance[k] *= scale
        if readings.error_var.shape[0] > 0:
            variance[k] += gather(variance, readings.error_var, rows, k)
    return scale


@step
def separate_sensors(sensors: Sensors, n: int, system: Any, models: Any, t: int, scale: Number) -> None:
    """Fill `rows` and `noise` from `H`, `variance` and `seen`, undoing any correlation between sensors.

    `scale` multiplies the covariances between sensors. A sensor not seen gets a row of zeros and noise 1.
    """
    m, seen, rows, U = len(sensors.seen), sensors.seen, strips(sensors.rows), sensors.mixing
    for k in range(m):
        sensors.noise[k] = where(seen[k] > 0.0, sensors.variance[k], 1.0)
        for i in along(seen, 0, n):
            rows[k, i] = seen[k] * strips(sensors.H)[k, i]
    if m > 1 and system.observation_cov.shape[2] > 0:
        load_matrix(U, m, system.observation_cov, models, t)
        for k in range(m):
            for j in range(k + 1, m):
                U[k, j] *= seen[k] * seen[j] * scale
            U[k, k] = sensors.noise[k]
        eliminate(U, sensors.noise, 0, m, m)
        for k in range(m):
            for j in range(k):
                for i in along(seen, 0, n):
                    rows[k, i] = trim(rows[k, i] - U[j, k] * rows[j, i], 1e-15 * rows[k, i])


@step
def separate_values(sensors: Sensors, system: Any) -> None:
    """Do to `value` what `separate_sensors` did to the rows."""
    m = len(sensors.seen)
    if m > 1 and system.observation_cov.shape[2] > 0:
        for k in range(m):
            for j in range(k):
                sensors.value[k] -= sensors.mixing[j, k] * sensors.value[j]
