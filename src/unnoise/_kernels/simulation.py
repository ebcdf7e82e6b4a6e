"""Drawing states and readings from a linear model."""

from typing import Any

import numpy as np

from .buffers import ONE, Buffer, Space, along, cursor, strips, vector
from .jit import lean_kernel, step
from .kalman import dot, factor, new_belief, new_dynamics, predict_mean
from .system import load_dynamics, load_prior, load_sensors, load_vector, new_sensors, separate_sensors


@step
def add_noise(v: Buffer, U: Buffer, d: Buffer, normal: np.ndarray, t: int) -> None:
    """Add a draw with covariance U' diag(d) U, made from row t of standard normal numbers."""
    for j in range(len(v)):
        z = np.sqrt(d[j]) * normal[t, j]
        for i in along(v, 0, len(v)):
            strips(v)[i] += z * strips(U)[j, i]


@lean_kernel
def simulate(space: Space, system: Any, readings: Any, states: np.ndarray, signal: np.ndarray, y: np.ndarray) -> None:
    """`states` and `y` come in as standard normal numbers. Of `readings` only times and error bars are used."""
    space.arena[0] = 0.0
    belief, dynamics, sensors, models = new_belief(space, ONE), new_dynamics(space), new_sensors(space), cursor(space)
    noise, rows = vector(space, space.m, ONE), cursor(space)
    n, m, dt = len(belief.d), len(noise), readings.gap
    models[0] = 0
    moves = system.transition.shape[1] > 1 or system.process_cov.shape[1] > 1 or readings.times.shape[0] > 0
    load_prior(belief, dynamics.Q, system, models)
    add_noise(belief.mean, belief.U, belief.d, states, 0)
    for t in range(states.shape[0]):
        if t > 0:
            if readings.times.shape[0] > 0:
                dt = readings.times[t] - readings.times[t - 1]
            if t == 1 or moves:
                load_dynamics(dynamics, system, models, t - 1, dt, t == 1)
                factor(dynamics.U, dynamics.d, dynamics.Q)
            load_vector(dynamics.offset, system.transition_offset, models, t - 1)
            predict_mean(belief, dynamics)
            add_noise(belief.mean, dynamics.U, dynamics.d, states, t)
        rows[0] = t
        load_sensors(sensors, n, system, readings, models, rows, t, t == 0)
        load_vector(sensors.offset, system.observation_offset, models, t)
        for k in range(m):
            sensors.seen[k], sensors.mixing[k, k], noise[k] = 1.0, 1.0, 0.0
        separate_sensors(sensors, n, system, models, t, 1.0)
        add_noise(noise, sensors.mixing, sensors.noise, y, t)
        for j in range(n):
            states[t, j] = belief.mean[j]
        for k in range(m):
            signal[t, k] = dot(sensors.H, k, belief.mean) + sensors.offset[k]
            y[t, k] = signal[t, k] + noise[k]
