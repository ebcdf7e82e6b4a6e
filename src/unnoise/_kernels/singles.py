"""Sixteen single-precision numbers in one vector, with exp and log that stay in the vector unit.

The operators and `where` come from `lanes`. The Python bodies say what each function means.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model

from .jit import step
from .lanes import INT32, Floats, Number, primitive, splat, where

RUN = 16
LN2 = math.log(2.0)
_VECTOR = ir.VectorType(ir.FloatType(), RUN)
_BITS = ir.VectorType(INT32, RUN)
_MANTISSA = 23


class Singles(Floats):
    """Neighbouring entries of a float32 array."""


_SINGLES = Singles(RUN)


@register_model(Singles)
class _SinglesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Singles) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Float, Singles)
@lower_cast(types.Integer, Singles)
def _repeat(context: Any, builder: Any, source: Any, target: Singles, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, source, types.float32), RUN)


@lower_builtin(operator.neg, Singles)
def _negate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.fneg(args[0])


def _vectorised(emit: Any) -> Any:
    return primitive(lambda *kinds: _SINGLES, emit)


@_vectorised(lambda context, builder, sig, args: context.cast(builder, args[0], sig.args[0], _SINGLES))
def repeated(x: float) -> Number:
    return np.full(RUN, x, np.float32)


@_vectorised(lambda context, builder, sig, args: _VECTOR([float(lane) for lane in range(RUN)]))
def positions() -> Number:
    return np.arange(RUN, dtype=np.float32)


def _address(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[k], sig.args[k], types.int64) for k in (1, 2))
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset], inbounds=True), _VECTOR.as_pointer())


@_vectorised(lambda context, builder, sig, args: builder.load(_address(context, builder, sig, args), align=4))
def load(array: np.ndarray, row: int, column: int) -> Number:
    """Read from a C-ordered float32 matrix."""
    return array[row, column : column + RUN].copy()


def _emit_store(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    value = context.cast(builder, args[3], sig.args[3], _SINGLES)
    builder.store(value, _address(context, builder, sig, args), align=4)
    return context.get_dummy_value()


@primitive(lambda *kinds: types.none, _emit_store)
def store(array: np.ndarray, row: int, column: int, value: Number) -> None:
    array[row, column : column + RUN] = value


def _emit_sum(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    single = ir.FloatType()
    kind, name = ir.FunctionType(single, [single, _VECTOR]), f"llvm.vector.reduce.fadd.v{RUN}f32"
    add = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.fpext(builder.call(add, [single(-0.0), args[0]], fastmath=("reassoc",)), ir.DoubleType())


@primitive(lambda x: types.float64, _emit_sum)
def summed(x: Number) -> float:
    return float(np.sum(x))


def _intrinsic(name: str) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{RUN}f32"), args)

    return _vectorised(emit)


@_intrinsic("fabs")
def absolute(x: Number) -> Number:
    return np.abs(x)


@_intrinsic("sqrt")
def root(x: Number) -> Number:
    return np.sqrt(x)


@_intrinsic("rint")
def _nearest(x: Number) -> Number:
    return np.rint(x)


def _emit_scaled(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    shift = builder.shl(builder.fptosi(args[1], _BITS), _BITS([_MANTISSA] * RUN))
    return builder.bitcast(builder.add(builder.bitcast(args[0], _BITS), shift), _VECTOR)


@_vectorised(_emit_scaled)
def _scaled(x: Number, exponent: Number) -> Number:
    return x * 2.0**exponent


def _emit_exponent(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    half_root = int(np.float32(math.sqrt(0.5)).view(np.int32))
    bits = builder.sub(builder.bitcast(args[0], _BITS), _BITS([half_root] * RUN))
    return builder.sitofp(builder.ashr(bits, _BITS([_MANTISSA] * RUN)), _VECTOR)


@_vectorised(_emit_exponent)
def _exponent(x: Number) -> Number:
    return np.floor(np.log2(x) + 0.5)


@step
def larger(a: Number, b: Number) -> Number:
    return where(a > b, a, b)


@step
def smaller(a: Number, b: Number) -> Number:
    return where(a < b, a, b)


@step
def exp2(x: Number) -> Number:
    """2**x to 2e-7, for x below 127. It stops falling at 2**-60, so that products never become slow subnormals."""
    x = larger(x, -60.0)
    whole = _nearest(x)
    f = x - whole
    tail = 0.05550734 + f * (0.009671513 + f * 0.001326473)
    return _scaled(1.0 + f * (0.6931470 + f * (0.2402224 + f * tail)), whole)


@step
def log2(x: Number) -> Number:
    """The base-2 logarithm of a positive normal number."""
    whole = _exponent(x)
    mantissa = _scaled(x, -whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    q = s * s
    return whole + s * (2 / LN2 + q * (2 / (3 * LN2) + q * (2 / (5 * LN2) + q * (2 / (7 * LN2)))))
