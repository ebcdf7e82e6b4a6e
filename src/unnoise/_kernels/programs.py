"""Calling a nonlinear model's compiled programs: linearising, integrating and placing sigma points.

A program reads `args` (n states, dt, inputs, constants). For r outputs it writes their values; a *linear* one goes on
to write their Jacobian (r x n) and the covariance of their noise (r x r), row by row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from .buffers import Buffer, copy_run, numbers_at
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
    curved: int  # the outputs are linear in every state from this one on
    slopes_vary: bool  # the Jacobian can change while dt does not
    noise_varies: bool
    angles: np.ndarray  # which outputs
    out: np.ndarray
    work: np.ndarray  # three times as long as `out`


class Rule(NamedTuple):
    """All that goes beyond the plain extended filter. Kernels take None for that one, and compile far less."""

    spread: float  # of the sigma points, in standard deviations; with 0 there are none
    centre_weight: float  # beta - alpha**2
    iterations: int
    continuous: bool  # the transition's programs take one Runge-Kutta step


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
    view = numbers_at(x, args, 0)
    for i in range(len(x)):
        view[i] = x[i]


@routine
def _compose(program: Program, args: np.ndarray, x: Buffer, steps: int) -> None:
    """Take `steps` steps from the state x, and leave in `out` what one linear program for them all would."""
    n, out, work = len(x), numbers_at(x, program.out, 0), numbers_at(x, program.work, 0)
    F, Q, spare = n, n + n * n, n + 2 * n * n
    place(args, x)
    for s in range(steps):
        call(program.linear, args, program.work if s else program.out)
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
            numbers_at(x, args, 0)[i] = out[i] = work[i] if s else out[i]


@routine
def integrate(program: Program, args: np.ndarray, x: Buffer) -> int:
    """Cover the gap in `args` with ever more steps until the answer settles.

    Returns their number, or 0 if it never does, and leaves the length of one in `args`.
    """
    n, steps = len(x), 1
    out, coarse, gap = numbers_at(x, program.out, 0), numbers_at(x, program.work, 2 * (n + 2 * n * n)), args[n]
    while steps <= MAX_SUBSTEPS:
        args[n] = gap / steps
        _compose(program, args, x, steps)
        settled = steps > 1
        for i in range(n):
            value, slope, noise = out[i], out[n + i * n + i], out[n + n * n + i * n + i]
            size_of_move = abs(value - x[i]) + math.sqrt(abs(noise))
            settled &= abs(value - coarse[i]) <= _TOLERANCE * size_of_move + steps * _ROUNDING * abs(value)
            settled &= abs(slope - coarse[n + i]) <= 10 * _TOLERANCE * (1.0 + abs(slope))
            settled &= abs(noise - coarse[2 * n + i]) <= 30 * _TOLERANCE * abs(noise)
            coarse[i], coarse[n + i], coarse[2 * n + i] = value, slope, noise
        if settled:
            return steps
        steps *= 2
    out[0] = np.nan
    return 0


@step
def linearise(program: Program, args: np.ndarray, x: Buffer, rule: Rule | None) -> int:
    """Fill the transition's `out` at the state x. Returns the number of steps that this took."""
    if rule is not None and rule.continuous:
        return integrate(program, args, x)
    place(args, x)
    call(program.linear, args, program.out)
    return 1


@step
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
    out, work, point = numbers_at(x, program.out, 0), numbers_at(x, program.work, 0), numbers_at(x, args, 0)
    U, curved = belief.U, min(program.curved, len(x))
    slopes, limit, tangent, odd, even, shift = scratch
    n, r = len(x), len(shift)
    J, cov = r, r + r * n
    for i in range(r):
        size, shift[i] = abs(out[i]), 0.0
        for k in range(n):
            if not abs(out[J + i * n + k]) < np.inf:
                out[J + i * n + k] = 0.0
            size += abs(out[J + i * n + k] * x[k])
        limit[i] = _ROUNDING * size
    for j in range(curved):  # U is triangular, so the other directions move only states that enter linearly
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
                tangent[i], odd[i], even[i], size = 0.0, 0.0, 0.0, 0.0
                for k in range(n):
                    tangent[i] += out[J + i * n + k] * U[j, k]
            for side in (1.0, -1.0):
                for k in range(n):
                    point[k] = x[k] + side * reach * U[j, k]
                call(program.value, args, program.work)
                for _step in range(1, steps):
                    for k in range(n):
                        point[k] = work[k]
                    call(program.value, args, program.work)
                for a in range(len(program.angles)):
                    i = program.angles[a]
                    work[i] = out[i] + wrap(work[i] - out[i])
                for i in range(r):
                    move = side * reach * tangent[i]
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
        for back in range(curved):
            j = curved - 1 - back
            for k in range(j + 1, curved):
                slopes[j, i] -= U[j, k] * slopes[k, i]
            out[J + i * n + j] += slopes[j, i]


@step
def read_matrix(A: Buffer, rows: int, width: int, out: np.ndarray, start: int) -> None:
    view = numbers_at(A, out, start)
    for j in range(rows):
        for i in range(width):
            A[j, i] = view[j * width + i]


@step
def transfer(A: Buffer, first: int, rows: int, width: int, memory: np.ndarray, start: int, saving: bool) -> int:
    """Copy rows of a matrix to or from `memory[start:]`, and return where the next starts. A vector is one row."""
    view = numbers_at(A, memory, start)
    for j in range(rows):
        if saving:
            copy_run(view, j * width, A, (first + j, 0), width)
        else:
            copy_run(A, (first + j, 0), view, j * width, width)
    return start + rows * width
