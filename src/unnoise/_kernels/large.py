"""Matrix products in register tiles, and the short cut through the time update that they allow.

With many states it is several times faster to multiply out the next covariance and factor it than to
orthogonalise. That loses digits where a pivot is far below its diagonal entry, so the short cut
checks every pivot, and leaves the belief alone for `kalman.time_update` if one is small.
"""

from .buffers import TILE, Buffer, block, columns, like, span, strip_of, strips, transposed
from .jit import routine, step
from .kalman import Belief, Dynamics, copy_matrix, eliminate, row_end
from .lanes import anywhere, magnitude, sqrt

SMALLEST_PIVOT = 1e-5  # as a share of its diagonal entry: at most five digits are given up


@step
def add_tile(C: Buffer, r: int, i: int, A: Buffer, B: Buffer, start: int, stop: int, sign: float) -> None:
    """C[r:r + 4, strip i] += sign * A[start:stop, r:r + 4].T @ B[start:stop, strip i]."""
    out, rows = strips(C), strips(B)
    a = b = c = d = like(rows, 0.0)
    for k in range(start, stop):
        row = rows[k, i]
        a += A[k, r] * row
        b += A[k, r + 1] * row
        c += A[k, r + 2] * row
        d += A[k, r + 3] * row
    out[r, i] += sign * a
    out[r + 1, i] += sign * b
    out[r + 2, i] += sign * c
    out[r + 3, i] += sign * d


@step
def clear(A: Buffer, start: int, stop: int, width: int) -> None:
    for j in range(start, stop):
        for i in range(0, width, span(A)):
            strips(A)[j, i] = 0.0


@routine
def triangular_product(C: Buffer, U: Buffer, B: Buffer, n: int) -> None:
    """C = U B for upper triangular U, skipping the zeros at both ends of each column of B."""
    clear(C, 0, block(C), n)
    for i in range(0, n, span(C)):
        start, stop = 0, n
        while start < stop and not anywhere(strips(B)[start, i] != 0.0):
            start += 1
        while stop > start and not anywhere(strips(B)[stop - 1, i] != 0.0):
            stop -= 1
        for r in range(0, stop, TILE):
            add_tile(C, r, i, transposed(U), B, max(r, start), stop, 1.0)


@routine
def triangular_gram(P: Buffer, V: Buffer, n: int) -> None:
    """P = V' V for upper triangular V."""
    clear(P, 0, block(P), n)
    for i in range(0, n, span(P)):
        for r in range(0, n, TILE):
            add_tile(P, r, i, V, V, 0, min(r + TILE, i + span(P), n), 1.0)


@routine
def quick_time_update(belief: Belief, dynamics: Dynamics, work: Buffer, floor: Buffer) -> bool:
    """Do what `time_update` does, from `dynamics.Q`, unless a pivot would fall too low; say whether it did.

    A pivot must also reach its entry of `floor`. When smoothing, the noise of the link back is left as a
    covariance, not a factor, in the last block of `belief.U`. `work` has the shape of `belief.U`.
    """
    n, p, end, width = len(belief.d), block(belief.d), row_end(belief.d), span(belief.d)
    W, d, diagonal, root = belief.sources, belief.weights, belief.row, belief.row
    triangular_product(W, belief.U, dynamics.Ft, n)
    copy_matrix(work, dynamics.Q, p, n)
    for j in range(n):
        root[j] = sqrt(belief.d[j])
        for i in range(0, n, width):
            strips(W)[j, i] *= root[j]
    if end > n:
        for j in range(n):
            for i in range(n):
                work[j, p + i] = W[i, j] * root[i]
    for i in range(0, n, width):
        top = n
        while top > 0 and not anywhere(strips(W)[top - 1, i] != 0.0):
            top -= 1
        for r in range(0, min(i + width, n), TILE):
            add_tile(work, r, i, W, W, 0, top, 1.0)
    for j in range(n):
        diagonal[j] = work[j, j]

    scaled = W  # from here on it holds diag(d) U
    for r in range(0, n, TILE):
        for i in range(strip_of(W, r), end, width):
            add_tile(work, r, i, scaled, work, 0, r, -1.0)
        eliminate(work, d, r, min(r + TILE, n), end)
        for j in range(r, min(r + TILE, n)):
            if anywhere((d[j] < SMALLEST_PIVOT * magnitude(diagonal[j])) | (d[j] < floor[j])):
                return False
            for i in range(strip_of(W, r), end, width):
                strips(scaled)[j, i] = d[j] * strips(work)[j, i]

    copy_matrix(belief.U, work, n, end)
    if end > n:
        clear(belief.U, p, columns(belief.U), end)
        for j in range(n):
            belief.U[p + j, p + j] = belief.d[j]
        for i in range(p, end, width):
            for r in range(p, min(i + width, end), TILE):
                add_tile(belief.U, r, i, scaled, work, 0, n, -1.0)
        for j in range(p, end):
            belief.d[j] = belief.U[j, j]
    for j in range(n):
        belief.d[j] = d[j]
    return True
