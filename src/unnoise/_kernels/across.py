"""What weighing particles needs of `Lanes`: sums across them, their largest, and one of them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from .lanes import INT32, F, Number, primitive


def _reduction(combine: Callable[..., Any]) -> Callable[[F], F]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) >= 1:
            index = ir.VectorType(INT32, half)
            halves = (builder.shuffle_vector(value, value, index(list(range(k, k + half)))) for k in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, INT32(0))

    return primitive(lambda x: types.float64, emit)


@_reduction(lambda builder, a, b: builder.fadd(a, b))
def sum_across(x: Number) -> float:
    return float(x)


@_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
def max_across(x: Number) -> float:
    return float(x)


@primitive(lambda x, index: types.float64, lambda context, builder, signature, args: builder.extract_element(*args))
def lane(x: Number, index: int) -> float:
    return float(x)
