"""The Kalman step: one measurement update and one time update, on a factored covariance.

A belief is x = mean + U' z, with U unit upper triangular and independent z[j] ~ N(0, d[j]), so
that cov = U' diag(d) U. Nothing subtracts one covariance from another or inverts a matrix.

*Diffuse states* have d = DIFFUSE, so large that the limit is reached to rounding. While any is left
the steps run `delicate`: a sum that cancels to rounding becomes exactly 0, which keeps an infinite
variance from leaking into states that are known. Exact sensors need the same care.
That suits a few diffuse states; for many that mix, see `unnoise.models.start`.

*Smoothing* doubles the width of the belief. The second block holds z of the step before, which
rides through both updates. Afterwards it reads z_before = shift + J' z + noise, and `time_update`
with those as the dynamics is the backward pass.
"""

from typing import NamedTuple

from .buffers import (
    ONE,
    TWO,
    Buffer,
    Size,
    Space,
    along,
    block,
    columns,
    constructor,
    like,
    matrix,
    span,
    strip_of,
    strips,
    unroll,
    vector,
)
from .constants import INFINITE
from .jit import step
from .lanes import TINY, Number, anywhere, lead_with_one, magnitude, reciprocal, sqrt, total, trim, where

CANCELLED = 1e-11
ROUNDING = 2.0**-50
SETTLED = 1e-13


class Belief(NamedTuple):
    mean: Buffer
    U: Buffer
    d: Buffer
    sources: Buffer  # the rest is scratch
    weights: Buffer
    row: Buffer


class Dynamics(NamedTuple):
    """x_next = offset + F x + noise. `Ft` is F transposed; the noise has covariance Q = U' diag(d) U."""

    Ft: Buffer
    offset: Buffer
    Q: Buffer
    U: Buffer
    d: Buffer


@constructor
def new_belief(space: Space, blocks: Size) -> Belief:
    """`blocks` is ONE to filter and TWO to smooth."""
    n = space.n
    return Belief(
        vector(space, n, blocks),
        matrix(space, n, n, blocks, blocks),
        vector(space, n, blocks),
        matrix(space, n, n, TWO, blocks),
        vector(space, n, TWO),
        vector(space, n, blocks),
    )


@constructor
def new_dynamics(space: Space) -> Dynamics:
    n = space.n
    return Dynamics(
        matrix(space, n, n, ONE, ONE),
        vector(space, n, ONE),
        matrix(space, n, n, ONE, ONE),
        matrix(space, n, n, ONE, ONE),
        vector(space, n, ONE),
    )


@step
def row_end(v: Buffer) -> int:
    """One past the last entry in use, in a vector of one or two blocks."""
    return columns(v) - block(v) + len(v)


@step
def copy_matrix(target: Buffer, source: Buffer, rows: int, width: int) -> None:
    for j in range(rows):
        for i in along(target, 0, width):
            strips(target)[j, i] = strips(source)[j, i]


@step
def eliminate(U: Buffer, d: Buffer, start: int, stop: int, end: int) -> None:
    """Turn rows start to stop of a covariance into rows of its factor, in place.

    The rows before `start` must have been subtracted already. A pivot lost in rounding becomes 0.
    """
    rows = strips(U)
    for j in range(start, stop):
        before = U[j, j]
        for k in range(start, j):
            weight = d[k] * U[k, j]
            for i in along(U, j, end):
                rows[j, i] -= weight * rows[k, i]
        d[j] = where(U[j, j] > before * (ROUNDING * (j - start)), U[j, j], 0.0)
        inverse = reciprocal(d[j])
        for i in along(U, start, end):
            rows[j, i] = lead_with_one(rows[j, i] * inverse, j - i)


@step
def factor(U: Buffer, d: Buffer, cov: Buffer) -> None:
    """Factor a positive semi-definite matrix, of which only the upper triangle is read."""
    copy_matrix(U, cov, len(d), len(d))
    eliminate(U, d, 0, len(d), len(d))


@step
def dot(H: Buffer, k: int, v: Buffer) -> Number:
    """Row k of H times the first block of v."""
    result = strips(H)[k, 0] * strips(v)[0]
    for i in along(v, span(v), len(v)):
        result += strips(H)[k, i] * strips(v)[i]
    return total(result)


@step
def project(f: Buffer, U: Buffer, H: Buffer, k: int, delicate: bool) -> None:
    """f = U h for row k of H: how much of each independent part of the belief the sensor sees."""
    n, rows, h = len(f), strips(U), strips(H)
    for j in range(n):
        first = strip_of(U, j)
        seen = rows[j, first] * h[k, first]
        for i in along(U, first + span(U), n):
            seen += rows[j, i] * h[k, i]
        f[j] = total(seen)
        unroll(f)
    if delicate:
        for j in range(n):
            size = like(rows, 0.0)
            for i in along(U, j, n):
                size += magnitude(rows[j, i] * h[k, i])
            f[j] = trim(f[j], CANCELLED * total(size))


@step
def measurement_update(belief: Belief, H: Buffer, k: int, noise: Number, gains: Buffer, delicate: bool) -> Number:
    """Condition the covariance on sensor k, whose noise has variance `noise` (Bierman's update).

    Returns the variance of the innovation, and leaves the gain in row k of `gains` for `correct_mean`.
    A row of zeros in H with noise 1 changes nothing, which is how one lane skips a reading.
    """
    d, f, rows, gain = belief.d, belief.row, strips(belief.U), strips(gains)
    end = row_end(d)
    project(f, belief.U, H, k, delicate)
    for i in along(belief.d, 0, end):
        gain[k, i] = 0.0
    variance = noise
    inverse = reciprocal(variance)
    for back in range(len(d)):
        j = len(d) - 1 - back
        weight, pull, before = d[j] * f[j], f[j] * inverse, variance
        variance = before + weight * f[j]
        inverse = reciprocal(variance)
        d[j] *= where(variance > TINY, before * inverse, 1.0)
        for i in along(belief.d, j, end):
            old = rows[j, i]
            new = old - pull * gain[k, i]
            rows[j, i] = trim(new, CANCELLED * old) if delicate else new
            gain[k, i] += weight * old
        unroll(d)
    for i in along(belief.d, 0, end):
        gain[k, i] *= inverse
    return variance


@step
def correct_mean(mean: Buffer, gains: Buffer, k: int, innovation: Number) -> None:
    for i in along(mean, 0, row_end(mean)):
        strips(mean)[i] += innovation * strips(gains)[k, i]


@step
def predict_mean(belief: Belief, dynamics: Dynamics) -> None:
    mean, n = belief.mean, len(belief.mean)
    for i in along(mean, 0, n):
        moved = strips(dynamics.offset)[i]
        for k in range(n):
            moved += mean[k] * strips(dynamics.Ft)[k, i]
        strips(belief.row)[i] = moved
    for i in along(mean, 0, row_end(mean)):
        strips(mean)[i] = strips(belief.row)[i] if i < n else like(strips(mean), 0.0)


@step
def time_update(belief: Belief, dynamics: Dynamics, delicate: bool) -> None:
    """Move the covariance one step on."""
    n, p = len(belief.d), block(belief.d)
    sources, Ft, U = strips(belief.sources), strips(dynamics.Ft), belief.U
    for j in range(n):
        belief.weights[j], belief.weights[n + j] = belief.d[j], dynamics.d[j]
        for i in along(belief.d, 0, n):
            moved = Ft[j, i]
            for k in range(j + 1, n):
                moved += U[j, k] * Ft[k, i]
            sources[j, i], sources[n + j, i] = moved, strips(dynamics.U)[j, i]
        for i in along(belief.d, p, row_end(belief.d)):
            sources[j, i], sources[n + j, i] = lead_with_one(like(sources, 0.0), p + j - i), like(sources, 0.0)
        unroll(U)
    if delicate:
        for j in range(n):
            for i in along(belief.d, 0, n):
                size = like(sources, 0.0)
                for k in range(j, n):
                    size += magnitude(U[j, k] * Ft[k, i])
                sources[j, i] = trim(sources[j, i], CANCELLED * size)
    triangularise(belief, belief.sources, belief.weights, n, delicate)


@step
def _reflect(belief: Belief, sources: Buffer, weights: Buffer, count: int, j: int) -> None:
    """Take row j of the factor out of the sources, by a Householder reflection if it is diffuse.

    That uses up the heaviest source exactly. A projection would leave rounding in it, which with an infinite weight
    passes for one more unknown direction.
    """
    rows, U, taken, end = strips(sources), strips(belief.U), strips(belief.row), row_end(belief.d)
    top, heaviest, lead = like(sources, INFINITE), like(sources, -1.0), like(sources, 1.0)
    for k in range(count):
        part = weights[k] * sources[k, j] * sources[k, j]
        heaviest, lead = where(part > top, float(k), heaviest), where(part > top, sources[k, j], lead)
        top = where(part > top, part, top)
    share = where(heaviest < 0.0, 0.0, sqrt(top * reciprocal(belief.d[j])))
    kept = 1.0 / (1.0 + share)
    for i in along(sources, j, end):
        taken[i] = kept * U[j, i]
        for k in range(count):
            taken[i] += where(heaviest == float(k), share * kept / lead, 0.0) * rows[k, i]
    for k in range(count):
        amount, left = sources[k, j], where(heaviest == float(k), 0.0, 1.0)
        for i in along(sources, j, end):
            rows[k, i] = left * trim(rows[k, i] - amount * taken[i], CANCELLED * rows[k, i])


@step
def triangularise(belief: Belief, sources: Buffer, weights: Buffer, dense: int, delicate: bool) -> None:
    """Set the covariance to the sum of weights[k] * outer(sources[k]), by weighted Gram-Schmidt.

    `sources` has `dense` rows of any shape and then n upper triangular ones. It is overwritten.
    """
    n, p, end = len(belief.d), block(belief.d), row_end(belief.d)
    rows, U = strips(sources), strips(belief.U)
    for pivot in range(n * (columns(belief.d) // p)):
        j = pivot if pivot < n else pivot - n + p
        count = dense + min(pivot + 1, n)
        for i in along(sources, j, end):
            even, odd = (weights[0] * sources[0, j]) * rows[0, i], (weights[1] * sources[1, j]) * rows[1, i]
            for k in range(2, count):  # two sums, since each addition waits for the one before
                even, odd = odd, even + (weights[k] * sources[k, j]) * rows[k, i]
                unroll(sources)
            U[j, i] = even + odd
        belief.d[j] = belief.U[j, j]
        inverse = reciprocal(belief.d[j])
        for i in along(sources, j, end):
            U[j, i] = lead_with_one(U[j, i] * inverse, j - i)
        if delicate:
            _reflect(belief, sources, weights, count, j)
        else:
            for k in range(count):
                amount = sources[k, j]
                for i in along(sources, j, end):
                    rows[k, i] -= amount * U[j, i]
                unroll(sources)
        unroll(sources)


@step
def is_diffuse(d: Buffer) -> bool:
    found = False
    for j in range(len(d)):
        found |= anywhere(d[j] > INFINITE)
    return found


@step
def has_settled(belief: Belief, U: Buffer, d: Buffer, compare: bool) -> bool:
    """Whether the covariance equals the one kept in (U, d), in its own units. It is then kept there in turn."""
    n, moved = len(d), not compare
    for j in range(n if compare else 0):
        moved |= anywhere(magnitude(belief.d[j] - d[j]) > SETTLED * d[j])
    for j in range(0 if moved else n):
        for i in along(d, j, n):
            change = strips(belief.U)[j, i] - strips(U)[j, i]
            moved |= anywhere(change * change * d[j] > SETTLED**2 * strips(d)[i])
    if not compare:
        copy_matrix(U, belief.U, n, n)
        for j in range(n):
            d[j] = belief.d[j]
    return not moved
