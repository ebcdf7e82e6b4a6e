"""An exponential and a logarithm without calls or branches, for lanes and for loops that are to be vectorised."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .jit import step
from .lanes import INT64, F, Number, primitive, where

_LOG_TWO = math.log(2.0)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest whole number in the lowest bits
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of sqrt(1/2)


def _on_bits(change: Callable[..., Any]) -> Callable[[F], F]:
    """`change(builder, bits, constant)` maps the bits of the argument to those of the result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        whole = ir.VectorType(INT64, kind.count) if isinstance(kind, ir.VectorType) else INT64
        return builder.bitcast(change(builder, builder.bitcast(args[0], whole), whole), kind)

    return primitive(lambda x: x, emit)


@_on_bits(lambda b, bits, c: b.shl(b.add(bits, c(1023)), c(52)))
def _power_of_two(rounded: Number) -> Number:
    return 2.0 ** (rounded - _ROUNDER)


@_on_bits(lambda b, bits, c: b.or_(b.lshr(b.add(bits, c((1023 << 52) - _ROOT_HALF)), c(52)), c(1075 << 52)))
def _raised_exponent(x: Number) -> Number:
    """2^52 + 1023 + k, where x / 2^k lies within a factor sqrt(2) of 1."""
    return 2.0**52 + 1023 + round(math.log2(x))


@_on_bits(lambda b, bits, c: b.add(b.and_(b.sub(bits, c(_ROOT_HALF)), c((1 << 52) - 1)), c(_ROOT_HALF)))
def _mantissa(x: Number) -> Number:
    return x / 2.0 ** round(math.log2(x))


@step
def loop_exp(x: Number) -> Number:
    """exp(x) for x below 700, to about 1e-14. It is 0 below -600, so that products stay clear of denormals."""
    within = where(x > -600.0, x, 0.0)
    rounded = within * (1.0 / _LOG_TWO) + _ROUNDER
    r = within - (rounded - _ROUNDER) * _LOG_TWO
    r2 = r * r
    r4 = r2 * r2
    low = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    return where(x > -600.0, (low + r4 * (middle + r4 * high)) * _power_of_two(rounded), 0.0)


@step
def loop_log(x: Number) -> Number:
    """log(x) for a positive normal number, to about 1e-15."""
    mantissa = _mantissa(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    z2 = z * z
    low = (2.0 + z * (2 / 3)) + z2 * (2 / 5 + z * (2 / 7))
    high = (2 / 9 + z * (2 / 11)) + z2 * ((2 / 13 + z * (2 / 15)) + z2 * (2 / 17))
    return (_raised_exponent(x) - (2.0**52 + 1023)) * _LOG_TWO + s * (low + z2 * z2 * high)
