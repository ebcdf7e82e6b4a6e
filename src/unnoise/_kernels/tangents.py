"""The recurrent derivatives of the extended filter.

A *tangent* is the derivative of one quantity by everything learnt: a row with the weights' columns first and then the
variances', each in units of its prior standard deviation. All tangents are rows of one matrix, and each new one is a
short sum of multiples of others, so the zeros in a model's Jacobians cost nothing.
"""

from typing import NamedTuple

import numpy as np

from .buffers import Buffer, along, columns, like, numbers_at, span, strips
from .jit import routine, step
from .lanes import reciprocal
from .system import Sensors

PREDICTION, VARIANCE, SCALE, GAIN_MASK, STATE_MASK, STATE = range(6)  # rows; the state's run on from STATE


class Partials(NamedTuple):
    """A program that writes a linear program's outputs and then their derivatives, with the table of those."""

    address: int
    table: np.ndarray  # sorted rows (output, state or n + column), and a last one of -1
    rows: np.ndarray  # the row of each output's tangent; -1 where it has none
    outputs: np.ndarray  # those that have one


class Layout(NamedTuple):
    """The first row of each group of tangents."""

    shift: int  # n: of what the present row's readings add to the state
    pull: int  # n: of P h
    half: int  # n * n: of A P
    cov: int  # the upper triangle of P
    spare: int  # as many again; the two change places at each step
    end: int


class Tangents(NamedTuple):
    rows: Buffer
    amounts: Buffer  # the terms of the sum being gathered
    sources: Buffer


@step
def pair(i: int, j: int) -> int:
    """The place of entry (i, j) in a packed symmetric matrix."""
    return (max(i, j) * (max(i, j) + 1) >> 1) + min(i, j)


@step
def term(tangents: Tangents, count: int, amount: float, row: int) -> int:
    """Add a term to the `count` gathered so far, unless it is zero, and return the new count."""
    tangents.amounts[count], tangents.sources[count] = amount, row
    return count + ((amount != 0.0) & (row >= 0))


@routine
def settle(tangents: Tangents, count: int, target: int) -> None:
    """Write the sum of the terms to row `target`, which may be among them."""
    rows, width, c = strips(tangents.rows), span(tangents.rows), 0
    while c + 4 * width <= columns(rows):
        first = second = third = fourth = like(rows, 0.0)
        for k in range(count):
            amount, row = tangents.amounts[k], int(tangents.sources[k])
            first, second = first + amount * rows[row, c], second + amount * rows[row, c + width]
            third, fourth = third + amount * rows[row, c + 2 * width], fourth + amount * rows[row, c + 3 * width]
        rows[target, c], rows[target, c + width] = first, second
        rows[target, c + 2 * width], rows[target, c + 3 * width] = third, fourth
        c += 4 * width
    for rest in along(rows, c, columns(rows)):
        first = like(rows, 0.0)
        for k in range(count):
            first += tangents.amounts[k] * rows[int(tangents.sources[k]), rest]
        rows[target, rest] = first


@routine
def differentiate(tangents: Tangents, partials: Partials, out: np.ndarray, n: int) -> None:
    """Find the tangents of a program's outputs."""
    rows, table, e = tangents.rows, partials.table, np.uint64(0)
    slopes = numbers_at(rows, out, len(partials.rows))
    for k in range(len(partials.outputs)):
        output, count = partials.outputs[k], 0
        target = partials.rows[output]
        while table[e, 0] == output and table[e, 1] < n:
            count, e = term(tangents, count, slopes[e], STATE + table[e, 1]), e + np.uint64(1)
        settle(tangents, count, target)
        while table[e, 0] == output:
            rows[target, table[e, 1] - n] += slopes[e] * rows[SCALE, table[e, 1] - n]
            e += np.uint64(1)


@routine
def predict_tangents(
    tangents: Tangents,
    at: Layout,
    rows: np.ndarray,
    out: np.ndarray,
    P: Buffer,
    PA: Buffer,
    only: Buffer,
    bent: Buffer,
    second: bool,
) -> None:
    """Move the state's tangents through one step, and with `second` those of its covariance P, to `at.spare`.

    `rows` are those of the transition's outputs. PA, `only` and `bent` are scratch.
    """
    n = len(P)
    A = numbers_at(P, out, n)
    for i in range(n):
        settle(tangents, term(tangents, 0, 1.0, rows[i]), STATE + i)
    if not second:
        return
    for i in range(n):  # only[i] is the one state that feeds state i, as in a delay line, or else -1
        count, bent[i] = 0, 0.0
        for k in along(P, 0, n):
            strips(PA)[i, k] = 0.0
        for k in range(n):
            bent[i] += rows[n + i * n + k] >= 0
            if A[i * n + k] != 0.0:
                count, only[i] = count + 1, k
                for j in along(P, 0, n):
                    strips(PA)[i, j] += A[i * n + k] * strips(P)[k, j]
        if count != 1:
            only[i] = -1.0
            for j in range(n):
                count = 0
                for k in range(n):
                    count = term(tangents, count, A[i * n + k], at.cov + pair(k, j))
                settle(tangents, count, at.half + i * n + j)
    for j in range(n):
        for i in range(j + 1):
            count = term(tangents, 0, 1.0, rows[n + n * n + i * n + j])
            for a, b in ((i, j), (j, i)):
                for k in range(n if bent[a] else 0):
                    count = term(tangents, count, PA[b, k], rows[n + a * n + k])
            a, b = (j, i) if only[i] >= 0 else (i, j)
            k, m = int(only[a]), int(only[b])
            if k >= 0:
                count = term(tangents, count, A[a * n + k] * A[b * n + m], at.cov + pair(k, m))
            for k in range(max(m, 0), (m + 1 if m >= 0 else n) if only[a] < 0 else 0):
                count = term(tangents, count, A[b * n + k], at.half + a * n + k)
            settle(tangents, count, at.spare + pair(i, j))


@routine
def separate_tangents(tangents: Tangents, rows: np.ndarray, sensors: Sensors, n: int) -> None:
    """Do to the tangents of the sensors' values and slopes what `separate_sensors` did to those."""
    m = len(sensors.seen)
    for k in range(m):
        for i in range(-1, n):
            count = 0
            for j in range(k + 1):
                row = rows[j if i < 0 else m + j * n + i]
                count = term(tangents, count, -sensors.mixing[j, k] if j < k else 1.0, row)
            settle(tangents, count, row)


@routine
def correct_tangents(
    tangents: Tangents,
    at: Layout,
    rows: np.ndarray,
    sensors: Sensors,
    k: int,
    shift: Buffer,
    P: Buffer,
    gains: Buffer,
    innovation: float,
    variance: float,
    second: bool,
) -> None:
    """Carry the tangents through the update on sensor k, and find those of its prediction and of its variance.

    `rows` are those of the observation's outputs. `shift` and P are the mean and covariance before the update;
    P is updated too.
    """
    n, m, H, T = len(P), len(sensors.seen), sensors.rows, strips(tangents.rows)
    slopes, count = m + k * n, term(tangents, 0, 1.0, rows[k])
    for i in range(n):
        count = term(tangents, term(tangents, count, H[k, i], at.shift + i), shift[i], rows[slopes + i])
    settle(tangents, count, PREDICTION)
    if second:
        for i in range(n):
            count = 0
            for j in range(n):
                count = term(tangents, term(tangents, count, H[k, j], at.cov + pair(i, j)), P[i, j], rows[slopes + j])
            settle(tangents, count, at.pull + i)
        count = term(tangents, 0, 1.0, rows[m + m * n + k * m + k])
        for i in range(n):
            count = term(
                tangents, term(tangents, count, H[k, i], at.pull + i), gains[k, i] * variance, rows[slopes + i]
            )
        settle(tangents, count, VARIANCE)
    surprise = innovation * reciprocal(variance) if second else 0.0
    for i in range(n):
        gain = gains[k, i]
        for c in along(T, 0, columns(T)):
            half = (0.5 * gain) * T[VARIANCE, c]
            T[at.pull + i, c] -= half
            T[at.shift + i, c] += surprise * (T[at.pull + i, c] - half) * T[GAIN_MASK, c] - gain * T[PREDICTION, c]
        for j in range(i + 1 if second else 0):
            other, row = gains[k, j], at.cov + pair(i, j)
            P[i, j] = P[j, i] = P[i, j] - gain * other * variance
            for c in along(T, 0, columns(T)):
                T[row, c] -= other * T[at.pull + i, c] + gain * T[at.pull + j, c]


@step
def absorb_tangents(tangents: Tangents, at: Layout, n: int) -> None:
    T = strips(tangents.rows)
    for i in range(n):
        for c in along(T, 0, columns(T)):
            T[STATE + i, c], T[at.shift + i, c] = (T[STATE + i, c] + T[at.shift + i, c]) * T[STATE_MASK, c], 0.0
