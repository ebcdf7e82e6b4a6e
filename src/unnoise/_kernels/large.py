"""Matrix products in register tiles, and the short cut through the time update that they allow.

With many states it is several times faster to multiply out the next covariance and factor it than to
orthogonalise. That loses digits where a pivot is far below its diagonal entry, so the short cut
checks every pivot, and leaves the belief alone for `kalman.time_update` if one is small.
"""

from .buffers import TILE, Buffer, along, block, like, span, strip_of, strips, transposed
from .jit import routine, step
from .kalman import Belief, Dynamics, eliminate, row_end
from .lanes import Number, anywhere, magnitude, sqrt

SMALLEST_PIVOT = 1e-5  # as a share of its diagonal entry: at most five digits are given up


@step
def tile(A: Buffer, r: int, B: Buffer, i: int, start: int, stop: int) -> tuple[Number, ...]:
    """A[start:stop, r:r + 4].T @ B[start:stop, strip i]."""
    rows = strips(B)
    a = b = c = d = like(rows, 0.0)
    for k in range(start, stop):
        row = rows[k, i]
        a += A[k, r] * row
        b += A[k, r + 1] * row
        c += A[k, r + 2] * row
        d += A[k, r + 3] * row
    return a, b, c, d


@step
def put(C: Buffer, r: int, i: int, values: tuple[Number, ...]) -> None:
    out = strips(C)
    out[r, i], out[r + 1, i], out[r + 2, i], out[r + 3, i] = values


@step
def plus(C: Buffer, r: int, i: int, sign: float, values: tuple[Number, ...]) -> tuple[Number, ...]:
    old, (a, b, c, d) = strips(C), values
    return old[r, i] + sign * a, old[r + 1, i] + sign * b, old[r + 2, i] + sign * c, old[r + 3, i] + sign * d


@routine
def triangular_product(C: Buffer, U: Buffer, B: Buffer, n: int) -> None:
    """C = U B for upper triangular U, skipping the zeros at both ends of each column of B."""
    for i in along(C, 0, n):
        start, stop = 0, n
        while start < stop and not anywhere(strips(B)[start, i] != 0.0):
            start += 1
        while stop > start and not anywhere(strips(B)[stop - 1, i] != 0.0):
            stop -= 1
        for r in range(0, n, TILE):
            put(C, r, i, tile(transposed(U), r, B, i, max(r, start), stop))


@routine
def triangular_gram(P: Buffer, V: Buffer, n: int) -> None:
    """P = V' V for upper triangular V."""
    for i in along(P, 0, n):
        for r in range(0, min(i + span(P), n), TILE):
            put(P, r, i, tile(V, r, V, i, 0, min(r + TILE, i + span(P), n)))
    for j in range(n):
        for i in range(0, strip_of(P, j) // TILE * TILE, TILE):
            P[j, i], P[j, i + 1], P[j, i + 2], P[j, i + 3] = P[i, j], P[i + 1, j], P[i + 2, j], P[i + 3, j]


@routine
def quick_time_update(belief: Belief, dynamics: Dynamics, work: Buffer, floor: Buffer) -> bool:
    """Do what `time_update` does, from `dynamics.Q`, unless a pivot would fall too low; say whether it did.

    A pivot must also reach its entry of `floor`. When smoothing, the noise of the link back is left as a
    covariance, not a factor, in the last block of `belief.U`. `work` has the shape of `belief.U`.
    """
    n, p, end, width = len(belief.d), block(belief.d), row_end(belief.d), span(belief.d)
    W, d, diagonal, root = belief.sources, belief.weights, belief.row, belief.row
    triangular_product(W, belief.U, dynamics.Ft, n)
    for j in range(n):
        root[j] = sqrt(belief.d[j])
        for i in along(W, 0, n):
            strips(W)[j, i] *= root[j]
    if end > n:
        for j in range(n):
            for i in range(n):
                work[j, p + i] = W[i, j] * root[i]
    for i in along(W, 0, n):
        top = n
        while top > 0 and not anywhere(strips(W)[top - 1, i] != 0.0):
            top -= 1
        for r in range(0, min(i + width, n), TILE):
            put(work, r, i, plus(dynamics.Q, r, i, 1.0, tile(W, r, W, i, 0, top)))
    for j in range(n):
        diagonal[j] = work[j, j]

    scaled = W  # from here on it holds diag(d) U
    for r in range(0, n, TILE):
        for i in along(W, r, end):
            put(work, r, i, plus(work, r, i, -1.0, tile(scaled, r, work, i, 0, r)))
        eliminate(work, d, r, min(r + TILE, n), end)
        for j in range(r, min(r + TILE, n)):
            if anywhere((d[j] < SMALLEST_PIVOT * magnitude(diagonal[j])) | (d[j] < floor[j])):
                return False
            for i in along(W, r, end):
                strips(scaled)[j, i] = d[j] * strips(work)[j, i]

    for j in range(n):
        for i in along(W, j, end):
            strips(belief.U)[j, i] = strips(work)[j, i]
    if end > n:
        for i in along(W, p, end):
            for r in range(p, min(i + width, end), TILE):
                a, b, c, e = tile(scaled, r, work, i, 0, n)
                put(belief.U, r, i, (-a, -b, -c, -e))
        for j in range(n):
            belief.d[p + j] = belief.d[j] + belief.U[p + j, p + j]
    for j in range(n):
        belief.d[j] = d[j]
    return True
