"""The abstract number: one float, or several that move through the same arithmetic together.

Code written with `+ - * /`, comparisons and the functions below runs on a float, on `Lanes`
(separate problems side by side) and on a `Strip` (neighbouring entries of one row).
The Python bodies say what each function means for one float.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, lower_cast, models, register_model

Number = Any
F = TypeVar("F", bound=Callable[..., Any])

WIDTH = 8
DOUBLE = ir.DoubleType()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


class Packed(types.Type):
    """An LLVM vector."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class Floats(Packed):
    """A vector of doubles, to which a plain number converts by repetition."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float | types.Integer) else None


class Lanes(Floats):
    """The same quantity in several independent problems."""


class Strip(Floats):
    """Neighbouring entries of one row."""


class Mask(Packed):
    """The result of comparing vectors."""


@register_model(Lanes)
@register_model(Strip)
@register_model(Mask)
class _PackedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Packed) -> None:
        element = ir.IntType(1) if isinstance(kind, Mask) else DOUBLE
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def splat(builder: Any, value: Any, width: int) -> Any:
    """Repeat an LLVM scalar across a vector."""
    blank = ir.VectorType(value.type, width)(None)
    one = builder.insert_element(blank, value, INT32(0))
    return builder.shuffle_vector(one, blank, ir.VectorType(INT32, width)(None))


@lower_cast(types.Float, Floats)
@lower_cast(types.Integer, Floats)
def _repeat(context: Any, builder: Any, source: Any, target: Floats, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, source, types.float64), target.width)


def primitive(returns: Callable[..., Any], emit: Callable[..., Any]) -> Callable[[F], F]:
    """Give a Python function a direct translation to LLVM, which compiles far faster than an overload.

    `returns` maps argument types to the result type; `emit` is a Numba lowering function.
    """

    def register(function: F) -> F:
        declare(function, returns)
        lower_builtin(function, types.VarArg(types.Any))(emit)
        return function

    return register


def declare(function: Any, returns: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            result = returns(*args)
            return None if result is None else signature(result, *args)

    infer_global(function, types.Function(Template))


def _widest(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Floats)), types.float64)


def _converted(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    target = _widest(*kinds)
    return [context.cast(builder, value, kind, target) for kind, value in zip(kinds, values, strict=True)]


def _operator(function: Any, compare: bool, emit: Callable[..., Any]) -> None:
    def returns(a: Any, b: Any) -> Any:
        kind = _widest(a, b)
        if kind is types.float64:
            return None
        return Mask(kind.width) if compare else kind

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_converted(context, builder, signature.args, args))

    declare(function, returns)
    for pair in ((Floats, Floats), (Floats, types.Number), (types.Number, Floats)):
        lower_builtin(function, *pair)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _form in (_name, f"i{_name}"):
        _operator(getattr(operator, _form), False, lambda b, x, y, code=_code: getattr(b, code)(x, y))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator(getattr(operator, _name), True, lambda b, x, y, code=_code: b.fcmp_ordered(code, x, y))
_operator(operator.ne, True, lambda b, x, y: b.fcmp_unordered("!=", x, y))

declare(operator.neg, lambda a: a if isinstance(a, Floats) else None)
lower_builtin(operator.neg, Floats)(  # NVVM lacks `fneg`
    lambda context, builder, signature, args: builder.fsub(
        splat(builder, DOUBLE(-0.0), signature.args[0].width), args[0]
    )
)
for _name in ("and_", "or_"):
    declare(getattr(operator, _name), lambda a, b: a if isinstance(a, Mask) and a == b else None)
    lower_builtin(getattr(operator, _name), Mask, Mask)(
        lambda context, builder, signature, args, name=_name: getattr(builder, name)(*args)
    )


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = value.type
    if builder.module.triple.startswith("nvptx"):  # NVVM lacks these intrinsics: call its library, entry by entry
        callee = cgutils.get_or_insert_function(builder.module, ir.FunctionType(DOUBLE, [DOUBLE]), f"__nv_{name}")
        if not isinstance(kind, ir.VectorType):
            return builder.call(callee, [value])
        for i in map(INT32, range(kind.count)):
            value = builder.insert_element(value, builder.call(callee, [builder.extract_element(value, i)]), i)
        return value
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    callee = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), f"llvm.{name}.{suffix}")
    return builder.call(callee, [value])


def _elementwise(name: str) -> Callable[[F], F]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, name, *_converted(context, builder, signature.args, args))

    return primitive(lambda x: _widest(x), emit)


@_elementwise("fabs")
def magnitude(x: Number) -> Number:
    return abs(x)


@_elementwise("sqrt")
def sqrt(x: Number) -> Number:
    return math.sqrt(x)


@_elementwise("log")
def log(x: Number) -> Number:
    return math.log(x)


@_elementwise("exp")
def exp(x: Number) -> Number:
    return math.exp(x)


@_elementwise("cos")
def cos(x: Number) -> Number:
    return math.cos(x)


@_elementwise("sin")
def sin(x: Number) -> Number:
    return math.sin(x)


def _emit_where(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pairs = zip(signature.args[1:], args[1:], strict=True)
    return builder.select(args[0], *(context.cast(builder, v, kind, signature.return_type) for kind, v in pairs))


def _where_type(condition: Any, a: Any, b: Any) -> Any:
    return _widest(a, b, Lanes(condition.width) if isinstance(condition, Mask) else None)


@primitive(_where_type, _emit_where)
def where(condition: Any, a: Number, b: Number) -> Number:
    return a if condition else b


def _emit_any(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if not isinstance(signature.args[0], Mask):
        return args[0]
    bits = ir.IntType(signature.args[0].width)
    return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))


@primitive(lambda condition: types.boolean, _emit_any)
def anywhere(condition: Any) -> bool:
    """Whether a comparison holds in at least one lane."""
    return bool(condition)


def _emit_total(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = args[0]
    if not isinstance(signature.args[0], Strip):
        return value
    while (half := value.type.count // 2) >= 1:
        index = ir.VectorType(INT32, half)
        low, high = (builder.shuffle_vector(value, value, index(list(range(k, k + half)))) for k in (0, half))
        value = builder.fadd(low, high)
    return builder.extract_element(value, INT32(0))


@primitive(lambda x: types.float64 if isinstance(x, Strip) else x, _emit_total)
def total(x: Number) -> Number:
    """Add up the entries of a strip. Lanes stay apart."""
    return x


def _emit_unit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, (value, position) = signature.args[0], args
    one, zero = (context.cast(builder, DOUBLE(c), types.float64, kind) for c in (1.0, 0.0))
    index = INT64(0)
    if isinstance(kind, Strip):
        position, index = (
            splat(builder, position, kind.width),
            ir.VectorType(INT64, kind.width)(list(range(kind.width))),
        )
    value = builder.select(builder.icmp_signed("==", index, position), one, value)
    return builder.select(builder.icmp_signed("<", index, position), zero, value)


@primitive(lambda x, position: x, _emit_unit)
def lead_with_one(x: Number, position: int) -> Number:
    """Set the entry of a strip at `position` to 1 and those before it to 0."""
    return x if position < 0 else float(position == 0)


def _emit_trim(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value, limit = _converted(context, builder, signature.args, args)
    small = builder.fcmp_ordered("<=", _call(builder, "fabs", value), _call(builder, "fabs", limit))
    return builder.select(small, value.type(None), value)


@primitive(lambda x, limit: _widest(x, limit), _emit_trim)
def trim(x: Number, limit: Number) -> Number:
    """Replace by 0 what is no larger than `limit` in magnitude."""
    return 0.0 if abs(x) <= abs(limit) else x


TINY = 1e-280  # a variance below this is zero


def _emit_reciprocal(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    one, tiny = (context.cast(builder, DOUBLE(c), types.float64, signature.return_type) for c in (1.0, TINY))
    return builder.select(builder.fcmp_ordered(">", args[0], tiny), builder.fdiv(one, args[0]), one.type(None))


@primitive(lambda x: x, _emit_reciprocal)
def reciprocal(x: Number) -> Number:
    """The pseudo-inverse of a variance: 1/x, or 0 at 0."""
    return 1.0 / x if x > TINY else 0.0
