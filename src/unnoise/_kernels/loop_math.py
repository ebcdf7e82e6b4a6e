"""A logarithm and an exponential without calls or branches, so that loops over them are vectorised."""

import numpy as np

from .jit import step

LN2 = 0.6931471805599453
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of sqrt(1/2)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves a small whole number in the lowest bits
_ROUNDER_BITS = 0x4338000000000000


@step
def loop_log(x: float) -> float:
    """The logarithm of a positive normal number, to about 1e-15."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    q = s * s
    tail = 2 / 9 + q * (2 / 11 + q * (2 / 13 + q * (2 / 15 + q * (2 / 17))))
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * tail)))
    return float(s * series + LN2 * (np.int64(power + _ROUNDER_BITS).view(np.float64) - _ROUNDER))


@step
def loop_exp(x: float) -> float:
    """The exponential of a number below 700, to about 1e-11. Below -700 it stays at exp(-700)."""
    x = x if x > -700.0 else -700.0
    shifted = x * (1.0 / LN2) + _ROUNDER
    q = x - (shifted - _ROUNDER) * LN2
    tail = 1 / 120 + q * (1 / 720 + q * (1 / 5040 + q * (1 / 40320 + q * (1 / 362880))))
    series = 1.0 + q * (1.0 + q * (1 / 2 + q * (1 / 6 + q * (1 / 24 + q * tail))))
    return float(series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64))
