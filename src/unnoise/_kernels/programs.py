"""Calling a nonlinear model's compiled programs: linearising, integrating and placing sigma points.

A program reads `args` (n states, dt, inputs, constants). For r outputs it writes their values; a *linear* one goes on
to write their Jacobian (r x n) and the covariance of their noise (r x r), row by row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from .buffers import Buffer
from .constants import INFINITE
from .jit import routine, step
from .lanes import DOUBLE, primitive, trim

MAX_SUBSTEPS = 1 << 20
_TOLERANCE = 1e-5  # between a solution and one with half as many steps, whose error is 16 times as large
_ROUNDING = 2.0**-49
_WIDEST_ANGLE = 1.5  # sigma points go no further, or they would wrap round


class Program(NamedTuple):
    """One equation of a model."""

    value: int  # addresses
    linear: int
    curved: bool
    noise_varies: bool
    continuous: bool  # it takes one Runge-Kutta step
    angles: np.ndarray  # which outputs
    out: np.ndarray
    work: np.ndarray  # three times as long as `out`


def _emit_call(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    pointer = DOUBLE.as_pointer()
    target = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer, pointer]).as_pointer())
    builder.call(target, [context.make_array(sig.args[k])(context, builder, args[k]).data for k in (1, 2)])
    return context.get_dummy_value()


@primitive(lambda address, args, out: types.none, _emit_call)
def call(address: int, args: np.ndarray, out: np.ndarray) -> None:
    raise NotImplementedError


@step
def wrap(angle: float) -> float:
    return angle - math.tau * np.rint(angle * (1 / math.tau))


@step
def place(args: np.ndarray, x: Buffer) -> None:
    for i in range(len(x)):
        args[np.uint64(i)] = x[i]


@routine
def _compose(program: Program, args: np.ndarray, n: int, steps: int) -> None:
    """Take `steps` steps from the state in `args`, and leave in `out` what one linear program for them all would."""
    out, work, F, Q = program.out, program.work, n, n + n * n
    spare = Q + n * n
    for s in range(steps):
        call(program.linear, args, work if s else out)
        for part in range(3 if s else 0):  # F = A F, then twice Q = (A Q)'
            source = Q if part else F
            for i in range(n):
                for j in range(n):
                    entry = 0.0
                    for k in range(n):
                        entry += work[F + i * n + k] * out[source + k * n + j]
                    work[spare + (j * n + i if part else i * n + j)] = entry
            for i in range(n * n):
                out[source + i] = work[spare + i] + (work[Q + i] if part == 2 else 0.0)
        for i in range(n):
            args[i] = out[i] = work[i] if s else out[i]


@routine
def integrate(program: Program, args: np.ndarray, n: int) -> int:
    """Cover the gap in `args` with ever more steps until the answer settles. Returns their number, 0 if it never does.

    `args` is left with the state that it had and the length of one step.
    """
    out, work, gap, size = program.out, program.work, args[n], n + 2 * n * n
    start, coarse, steps = 2 * size, 2 * size + n, 1
    for i in range(n):
        work[start + i] = args[i]
    while steps <= MAX_SUBSTEPS:
        args[n] = gap / steps
        _compose(program, args, n, steps)
        settled = steps > 1
        for i in range(n):
            args[i] = work[start + i]
            value, slope, noise = out[i], out[n + i * n + i], out[n + n * n + i * n + i]
            size_of_move = abs(value - args[i]) + math.sqrt(abs(noise))
            settled &= abs(value - work[coarse + i]) <= _TOLERANCE * size_of_move + steps * _ROUNDING * abs(value)
            settled &= abs(slope - work[coarse + n + i]) <= 10 * _TOLERANCE * (1.0 + abs(slope))
            work[coarse + i], work[coarse + n + i] = value, slope
        if settled:
            return steps
        steps *= 2
    out[0] = np.nan
    return 0


@step
def linearise(program: Program, args: np.ndarray, x: Buffer) -> int:
    """Fill `program.out` at the state x. Returns the number of steps that this took."""
    place(args, x)
    if program.continuous:
        return integrate(program, args, len(x))
    call(program.linear, args, program.out)
    return 1


class Rule(NamedTuple):
    """How to linearise. Sigma points lie `spread` standard deviations out; with 0 there are none."""

    spread: float
    centre_weight: float  # beta - alpha**2
    iterations: int


@routine
def unscent(
    program: Program,
    args: np.ndarray,
    steps: int,
    rule: Rule,
    x: Buffer,
    belief: Any,
    state_angles: np.ndarray,
    scratch: Any,
) -> None:
    """Turn the tangent in `program.out` into the regression on sigma points, and add its residual to the noise.

    Only what the tangent misses at each point is used, and that is 0 wherever it is lost in rounding.
    So a linear function stays exactly as it is, at any offset. Diffuse and exact directions keep the tangent.
    """
    out, work, U = program.out, program.work, belief.U
    slopes, limit, along, odd, even, shift = scratch
    n, r = len(x), len(shift)
    J, cov = r, r + r * n
    for i in range(r):
        size, shift[i] = abs(out[i]), 0.0
        for k in range(n):
            if not abs(out[J + i * n + k]) < np.inf:
                out[J + i * n + k] = 0.0
            size += abs(out[J + i * n + k] * x[k])
        limit[i] = _ROUNDING * size
    for j in range(n):
        for i in range(r):
            slopes[j, i] = 0.0
        if not 0.0 < belief.d[j] < INFINITE:
            continue
        root = math.sqrt(belief.d[j])
        reach = rule.spread * root
        for a in range(len(state_angles)):
            reach = min(reach, _WIDEST_ANGLE / abs(U[j, state_angles[a]]))
        for _ in range(30):  # draw the pair in until both lie in the function's domain
            for i in range(r):
                along[i], odd[i], even[i], size = 0.0, 0.0, 0.0, 0.0
                for k in range(n):
                    along[i] += out[J + i * n + k] * U[j, k]
            for side in (1.0, -1.0):
                for k in range(n):
                    args[k] = x[k] + side * reach * U[j, k]
                call(program.value, args, work)
                for _step in range(1, steps):
                    for k in range(n):
                        args[k] = work[k]
                    call(program.value, args, work)
                for a in range(len(program.angles)):
                    i = program.angles[a]
                    work[i] = out[i] + wrap(work[i] - out[i])
                for i in range(r):
                    move = side * reach * along[i]
                    missed = trim(work[i] - out[i] - move, limit[i] + _ROUNDING * abs(move))
                    odd[i] += side * missed
                    even[i] += missed
                    size += missed
            if abs(size) < np.inf:
                break
            reach *= 0.5
        inverse = 0.5 / reach
        share = 2.0 * (root * inverse) ** 2
        for i in range(r):
            slopes[j, i] = odd[i] * inverse
            shift[i] += even[i] * share
            for k in range(r):
                out[cov + i * r + k] += 0.5 * share * even[i] * even[k]
    for i in range(r):
        out[i] += shift[i]
        for k in range(r):
            out[cov + i * r + k] += rule.centre_weight * shift[i] * shift[k]
        for j in range(n - 1, -1, -1):
            for k in range(j + 1, n):
                slopes[j, i] -= U[j, k] * slopes[k, i]
            out[J + i * n + j] += slopes[j, i]


@step
def read_matrix(A: Buffer, rows: int, width: int, out: np.ndarray, start: int) -> None:
    for j in range(rows):
        for i in range(width):
            A[j, i] = out[np.uint64(start + j * width + i)]


@routine
def transfer(A: Buffer, rows: int, width: int, memory: np.ndarray, start: int, saving: bool) -> int:
    """Copy a matrix to or from `memory[start:]`, and return where the next one starts. A vector is one row."""
    for j in range(rows):
        for i in range(width):
            if saving:
                memory[start + j * width + i] = A[j, i]
            else:
                A[j, i] = memory[start + j * width + i]
    return start + rows * width
