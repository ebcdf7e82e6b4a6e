"""Points that fill a cube more evenly than random ones do."""

from functools import cache

import numpy as np


@cache
def even_points(count: int, p: int) -> np.ndarray:
    """Points spread over (-1, 1)^p by an additive recurrence. The first is the centre."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (p + 1))
    return 2 * ((0.5 + np.arange(count)[:, None] * ratio ** -np.arange(1.0, p + 1)) % 1) - 1
