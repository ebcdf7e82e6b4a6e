"""What a pass over a series leaves behind: estimates for the caller, and links for the backward pass."""

from typing import Any, NamedTuple

import numpy as np

from .buffers import (
    ONE,
    Buffer,
    Space,
    along,
    block,
    constructor,
    copy_run,
    if_large,
    like,
    matrix,
    numbers_at,
    scatter,
    strips,
    unroll,
    vector,
    width,
)
from .constants import INFINITE
from .jit import step
from .kalman import Belief, Dynamics, dot, project
from .lanes import magnitude, sqrt, where
from .large import triangular_gram


class Estimates(NamedTuple):
    """One row for each reading, and a last one that lanes write to once their series has ended."""

    mean: np.ndarray
    cov: np.ndarray
    signal: np.ndarray
    signal_sd: np.ndarray


class History(NamedTuple):
    """Records of abstract numbers, one for each step.

    With one lane, `means` and `factors` may be the `mean` and `cov` that the backward pass writes.
    """

    means: np.ndarray  # n: the filtered mean
    factors: np.ndarray  # n * n: the filtered d and U, and above its diagonal the noise of the link
    links: np.ndarray  # n * n + n: J, and the diagonal of the link's noise
    shifts: np.ndarray  # n
    origins: np.ndarray  # twice the step whose `factors` and `links` serve this one; plus 1 if that noise is unfactored


class Spread(NamedTuple):
    """A covariance multiplied out, with the standard deviation of each sensor's signal."""

    cov: Buffer
    sd: Buffer
    root: Buffer  # scratch
    f: Buffer


@constructor
def new_spread(space: Space) -> Spread:
    n = space.n
    return Spread(
        matrix(space, n, n, ONE, ONE), vector(space, space.m, ONE), matrix(space, n, n, ONE, ONE), vector(space, n, ONE)
    )


@step
def _gram(P: Buffer, V: Buffer, large: Any) -> None:
    n = len(P)
    if large is None:
        for j in range(n):
            for i in along(P, 0, n):
                cov = V[0, j] * strips(V)[0, i]
                for k in range(1, j + 1):
                    cov += V[k, j] * strips(V)[k, i]
                strips(P)[j, i] = cov
            unroll(P)
    if large is not None:
        triangular_gram(P, V, n)


@step
def multiply_out(spread: Spread, U: Buffer, d: Buffer, H: Buffer, diffuse: bool) -> None:
    """Fill `spread` from the factor (U, d). A diffuse variance comes out as infinity."""
    n = len(spread.f)
    for j in range(n):
        root = sqrt(d[j])
        for i in along(U, 0, n):
            strips(spread.root)[j, i] = root * strips(U)[j, i]
    _gram(spread.cov, spread.root, if_large(U))
    for k in range(len(spread.sd)):
        project(spread.f, U, H, k, diffuse)
        variance = like(d, 0.0)
        for j in range(n):
            variance += d[j] * spread.f[j] * spread.f[j]
        spread.sd[k] = where(variance > INFINITE, np.inf, sqrt(variance))
    if diffuse:
        for j in range(n):
            for i in along(U, 0, n):
                cov = strips(spread.cov)[j, i]
                strips(spread.cov)[j, i] = where(magnitude(cov) > INFINITE, cov * np.inf, cov)


@step
def write_estimate(out: Estimates, rows: Any, mean: Buffer, spread: Spread, H: Buffer, offset: Buffer) -> None:
    """Write each lane's row. `out.cov` may have no columns, for callers that want only the signal's spread."""
    n = len(spread.f)
    for j in range(n):
        scatter(out.mean, rows, j, mean[j])
    if out.cov.shape[1] > 0:
        for j in range(n):
            if width(mean) == 1:
                copy_run(numbers_at(mean, out.cov, rows[0] * n * n), j * n, spread.cov, (j, 0), n)
            else:
                for i in range(n):
                    scatter(out.cov, rows, j * n + i, spread.cov[j, i])
    for k in range(len(offset)):
        scatter(out.signal, rows, k, dot(H, k, mean) + offset[k])
        scatter(out.signal_sd, rows, k, spread.sd[k])


@step
def keep_vector(array: np.ndarray, t: int, v: Buffer, start: int) -> None:
    copy_run(numbers_at(v, array, t * len(v)), 0, v, start, len(v))


@step
def recall_vector(v: Buffer, array: np.ndarray, t: int) -> None:
    copy_run(v, 0, numbers_at(v, array, t * len(v)), 0, len(v))


@step
def keep_factor(history: History, t: int, belief: Belief) -> None:
    """Keep the filtered covariance of step t."""
    n = len(belief.d)
    record = numbers_at(belief.d, history.factors, t * n * n)
    for j in range(n):
        copy_run(record, j * n + j, belief.U, (j, j), n - j)
        record[j * n + j] = belief.d[j]
        unroll(belief.d)


@step
def recall_factor(U: Buffer, d: Buffer, history: History, t: int) -> None:
    n = len(d)
    record = numbers_at(d, history.factors, t * n * n)
    for j in range(n):
        copy_run(U, (j, j), record, j * n + j, n - j)
        d[j], U[j, j] = record[j * n + j], like(d, 1.0)
        unroll(d)


@step
def keep_link(history: History, t: int, belief: Belief) -> None:
    """Keep how z of step t follows from z of step t + 1, given a double-width belief updated at t + 1."""
    n, p = len(belief.d), block(belief.d)
    noise, link = numbers_at(belief.d, history.factors, t * n * n), numbers_at(belief.d, history.links, t * n * (n + 1))
    for j in range(n):
        link[n * n + j] = belief.d[p + j]
        copy_run(link, j * n, belief.U, (j, p), n)
        if j < n - 1:  # row j of this triangle fits the gap in row n - 1 - j of the other
            copy_run(noise, (n - 1 - j) * n, belief.U, (p + j, p + j + 1), n - 1 - j)
        unroll(belief.d)


@step
def recall_link(dynamics: Dynamics, history: History, t: int) -> None:
    """Load the link as dynamics. If its noise is unfactored, `U` and `d` hold the triangle and diagonal of Q."""
    n = len(dynamics.d)
    noise = numbers_at(dynamics.d, history.factors, t * n * n)
    link = numbers_at(dynamics.d, history.links, t * n * (n + 1))
    for j in range(n):
        dynamics.d[j], dynamics.U[j, j] = link[n * n + j], like(dynamics.d, 1.0)
        copy_run(dynamics.Ft, (j, 0), link, j * n, n)
        if j < n - 1:
            copy_run(dynamics.U, (j, j + 1), noise, (n - 1 - j) * n, n - 1 - j)
        unroll(dynamics.d)
