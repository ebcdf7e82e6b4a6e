"""Adding up a Gaussian log-likelihood with one logarithm for many readings."""

from typing import NamedTuple

import numpy as np

from .buffers import Buffer, like
from .constants import DIFFUSE, INFINITE
from .jit import step
from .kalman import CANCELLED
from .lanes import TINY, Number, anywhere, log, magnitude, reciprocal, where


class Score(NamedTuple):
    """loglik = -(logs + log(product) + squares + count * log(2 pi)) / 2."""

    logs: Number
    product: Number
    squares: Number
    count: Number  # readings that were neither diffuse nor already known exactly


@step
def new_score(buffer: Buffer) -> Score:
    return Score(like(buffer, 0.0), like(buffer, 1.0), like(buffer, 0.0), like(buffer, 0.0))


@step
def add_reading(
    score: Score, value: Number, innovation: Number, variance: Number, seen: Number, delicate: bool
) -> Score:
    """Count one reading. A diffuse one adds only the logarithm of its variance's diffuse part, as in KFAS."""
    square = innovation * innovation * reciprocal(variance)
    if delicate:
        impossible = (variance <= TINY) & (magnitude(innovation) > CANCELLED * magnitude(value))
        square = where(impossible, np.inf, square)
        seen = where((variance > INFINITE) | (variance <= TINY), 0.0, seen)
        variance = where(variance > INFINITE, variance * (1.0 / DIFFUSE), where(variance > TINY, variance, 1.0))
    logs, product = score.logs, score.product * variance
    if anywhere((product > 1e100) | (product < 1e-100)):
        logs, product = logs + log(product), product * 0.0 + 1.0
    return Score(logs, product, score.squares + square, score.count + seen)
