"""Numbers that record what is done to them, and the exact derivatives of such a record.

A *term* is a float or a `Symbol`. Truth values are the numbers 0 and 1.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from numbers import Real
from typing import Any

import numpy as np

Term = Any

_serials = itertools.count()
decide: ContextVar[Callable[["Symbol"], bool]] = ContextVar("decide")  # answers `if symbol:` during a trace


class Symbol:
    """The result of `op` on the terms `args`. Later symbols have greater serial numbers."""

    __slots__ = ("args", "detail", "op", "serial")
    shape, ndim, size = (), 0, 1

    def __init__(self, op: str, *args: Term, detail: Any = None) -> None:
        self.op, self.args, self.detail, self.serial = op, args, detail, next(_serials)

    def __bool__(self) -> bool:
        return decide.get()(self)

    def __float__(self) -> float:
        raise TypeError("it needs the state as a plain number")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        return _apply_function(function, args, options)

    def __getattr__(self, name: str) -> Any:
        """NumPy applies `sin` to a plain array of objects by calling each one's method of that name."""
        if name not in RULES:
            raise AttributeError(name)
        return lambda *others: RULES[name](self, *map(as_term, others))

    def item(self) -> "Symbol":
        return self

    copy = item


class Symbols(np.ndarray):
    """An array of terms, on which comparisons and choices are recorded too."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        return _apply_function(function, args, options)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        return self.copy() if np.dtype(dtype) == np.float64 else super().astype(dtype, *args, **options)


def as_term(value: Any) -> Term:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        return as_term(value.item())
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"it computes with a {type(value).__name__}")
    return float(value)


def symbols(values: Any) -> Any:
    """Terms as a `Symbols` array, or as they are if there is no array."""
    return values.view(Symbols) if isinstance(values, np.ndarray) and values.dtype == object else values


def variables(count: int) -> Any:
    """Symbols for the first `count` entries of a program's argument vector."""
    return np.array([Symbol("argument", detail=i) for i in range(count)], object)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Symbol | Symbols) else value


def _elementwise(rule: Callable[..., Term], *inputs: Any) -> Any:
    return symbols(np.frompyfunc(lambda *terms: rule(*map(as_term, terms)), len(inputs), 1)(*_plain(inputs)))


def _apply_ufunc(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    if method == "__call__" and not options and ufunc.__name__ in RULES:
        result = _elementwise(RULES[ufunc.__name__], *inputs)
    else:
        result = symbols(getattr(ufunc, method)(*_plain(inputs), **options))
    if out is None:
        return result
    out[0][...] = result
    return out[0]


def _solve(matrix: Any, right: Any) -> Any:
    """Gauss-Jordan elimination, with the choice of pivots recorded."""
    n, right = len(matrix), np.asarray(right, object)
    rows = list(symbols(np.column_stack([np.asarray(matrix, object), right])))
    for j in range(n):
        for k in range(j + 1, n):
            swap = abs(rows[j][j]) < abs(rows[k][j])
            rows[j], rows[k] = _elementwise(where, swap, rows[k], rows[j]), _elementwise(where, swap, rows[j], rows[k])
        rows[j] = rows[j] / rows[j][j]
        rows = [row if k == j else row - row[j] * rows[j] for k, row in enumerate(rows)]
    return symbols(np.array(rows)[:, n:].reshape(right.shape))


def _apply_function(function: Any, args: Any, options: Any) -> Any:
    if function is np.where and len(args) == 3:
        return _elementwise(where, *args)
    if function is np.clip and len(args) == 3 and not options and args[1] is not None and args[2] is not None:
        return _elementwise(RULES["clip"], *args)
    if function is np.linalg.solve:
        return _solve(*args)
    if function is np.linalg.inv:
        return _solve(args[0], np.eye(len(args[0])))
    return symbols(function(*_plain(args), **options))


def _is(term: Term, value: float) -> bool:
    return type(term) is float and term == value


def _record(op: str, *args: Term) -> Term:
    if Symbol in map(type, args):
        return Symbol(op, *args)
    with np.errstate(all="ignore"):
        return float(getattr(np, op)(*args))


def add(a: Term, b: Term) -> Term:
    return b if _is(a, 0) else a if _is(b, 0) else _record("add", a, b)


def multiply(a: Term, b: Term) -> Term:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return b if _is(a, 1) else a if _is(b, 1) else _record("multiply", a, b)


def _divide(a: Term, b: Term) -> Term:
    return a if _is(a, 0) or _is(b, 1) else _record("divide", a, b)


def _power(a: Term, b: Term) -> Term:
    if type(b) is not float or b not in (-3, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4):
        return _record("power", a, b)
    if b < 0:
        return _divide(1.0, _power(a, -b))
    return 1.0 if b == 0 else _record("sqrt", a) if b == 0.5 else multiply(a, _power(a, b - 1))


def where(condition: Term, a: Term, b: Term) -> Term:
    if type(condition) is float:
        return a if condition else b
    return a if a is b or (type(a) is float and _is(b, a)) else Symbol("where", condition, a, b)


def _over(a: Term, size: Term) -> Term:
    """A slope a / size, taken as 0 at the tip of a cone, such as that of a speed at rest."""
    return where(size == 0.0, 0.0, a / size)


# For each recorded operation: from its result and its arguments, the partial derivative by each argument.
_SLOPES: dict[str, Callable[..., tuple[Term, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (_divide(1.0, b), -y / b),
    "power": lambda y, a, b: (b * _power(a, b - 1.0), where(y == 0.0, 0.0, y * _record("log", a))),
    "arctan2": lambda y, a, b: (_over(b, a * a + b * b), _over(-a, a * a + b * b)),
    "less": lambda y, a, b: (0.0, 0.0),
    "less_equal": lambda y, a, b: (0.0, 0.0),
    "equal": lambda y, a, b: (0.0, 0.0),
    "floor": lambda y, a: (0.0,),
    "rint": lambda y, a: (0.0,),
    "absolute": lambda y, a: (a.sign(),),
    "sqrt": lambda y, a: (_over(0.5, y),),
    "cbrt": lambda y, a: (_over(y, 3.0 * a),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1.0,),
    "log": lambda y, a: (1.0 / a,),
    "log1p": lambda y, a: (1.0 / (1.0 + a),),
    "sin": lambda y, a: (a.cos(),),
    "cos": lambda y, a: (-a.sin(),),
    "tan": lambda y, a: (1.0 + y * y,),
    "arcsin": lambda y, a: ((1.0 - a * a) ** -0.5,),
    "arccos": lambda y, a: (-((1.0 - a * a) ** -0.5),),
    "arctan": lambda y, a: (1.0 / (1.0 + a * a),),
    "sinh": lambda y, a: (a.cosh(),),
    "cosh": lambda y, a: (a.sinh(),),
    "tanh": lambda y, a: (1.0 - y * y,),
    "arcsinh": lambda y, a: (1.0 / y.cosh(),),
    "arccosh": lambda y, a: (1.0 / y.sinh(),),
    "arctanh": lambda y, a: (1.0 / (1.0 - a * a),),
}


def _maximum(a: Term, b: Term) -> Term:
    return where(_record("less", a, b), b, a)


def _minimum(a: Term, b: Term) -> Term:
    return where(_record("less", b, a), b, a)


def _logical_and(a: Term, b: Term) -> Term:
    return where(a, where(b, 1.0, 0.0), 0.0)


def _logical_or(a: Term, b: Term) -> Term:
    return where(a, 1.0, where(b, 1.0, 0.0))


# NumPy's elementwise functions, by name.
RULES: dict[str, Callable[..., Term]] = {op: (lambda *args, op=op: _record(op, *args)) for op in _SLOPES} | {
    "add": add,
    "subtract": lambda a, b: a if _is(b, 0) else _record("subtract", a, b),
    "multiply": multiply,
    "divide": _divide,
    "power": _power,
    "float_power": _power,
    "negative": lambda a: multiply(-1.0, a),
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "square": lambda a: a * a,
    "reciprocal": lambda a: _divide(1.0, a),
    "fabs": abs,
    "hypot": lambda a, b: _record("sqrt", a * a + b * b),
    "exp2": lambda a: _power(2.0, a),
    "log2": lambda a: _record("log", a) / math.log(2),
    "log10": lambda a: _record("log", a) / math.log(10),
    "logaddexp": lambda a, b: _maximum(a, b) + _record("log1p", _record("exp", _minimum(a, b) - _maximum(a, b))),
    "expit": lambda a: 0.5 + 0.5 * _record("tanh", 0.5 * a),
    "deg2rad": lambda a: a * (math.pi / 180),
    "radians": lambda a: a * (math.pi / 180),
    "rad2deg": lambda a: a * (180 / math.pi),
    "degrees": lambda a: a * (180 / math.pi),
    "ceil": lambda a: -_record("floor", -a),
    "floor_divide": lambda a, b: _record("floor", _divide(a, b)),
    "remainder": lambda a, b: a - b * _record("floor", _divide(a, b)),
    "sign": lambda a: _record("less", 0.0, a) - _record("less", a, 0.0),
    "greater": lambda a, b: _record("less", b, a),
    "greater_equal": lambda a, b: _record("less_equal", b, a),
    "not_equal": lambda a, b: 1.0 - _record("equal", a, b),
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": lambda a, low, high: _minimum(_maximum(a, low), high),
    "logical_and": _logical_and,
    "bitwise_and": _logical_and,
    "logical_or": _logical_or,
    "bitwise_or": _logical_or,
    "logical_not": lambda a: where(a, 0.0, 1.0),
    "invert": lambda a: where(a, 0.0, 1.0),
}


def _operator(rule: Callable[..., Term], reflected: bool) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        if any(isinstance(operand, np.ndarray | list | tuple) for operand in operands):
            return _elementwise(rule, *operands)
        return rule(*map(as_term, operands))

    return method


_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "mod": "remainder"},
    **{"floordiv": "floor_divide", "and": "logical_and", "or": "logical_or"},
}
_ONE_WAY = {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert", "floor": "floor", "ceil": "ceil"},
}
for _name, _rule in (_OPERATORS | _ONE_WAY).items():
    setattr(Symbol, f"__{_name}__", _operator(RULES[_rule], False))
for _name, _rule in _OPERATORS.items():
    setattr(Symbol, f"__r{_name}__", _operator(RULES[_rule], True))
Symbol.__hash__ = None  # type: ignore[assignment]  # a cache or a look-up table keyed on a value cannot be recorded


def ancestors(terms: Iterable[Term]) -> list[Symbol]:
    """Every symbol that the terms are made from, each after its arguments."""
    found: dict[int, Symbol] = {}
    waiting = list(terms)
    while waiting:
        term = waiting.pop()
        if type(term) is Symbol and term.serial not in found:
            found[term.serial] = term
            waiting += term.args
    return [found[serial] for serial in sorted(found)]


def arguments_of(terms: Iterable[Term]) -> set[int]:
    """The entries of the argument vector on which the terms depend."""
    return {symbol.detail for symbol in ancestors(terms) if symbol.op == "argument"}


def foreign_outputs(function: Any, by: tuple[int, ...], args: Sequence[Term]) -> list[Symbol]:
    """The outputs of a `Foreign` function, differentiated by the arguments at the positions `by`."""
    call = Symbol("call", *args, detail=(function, tuple(sorted(by))))
    return [Symbol("output", call, detail=k) for k in range(function.size)]


def gradients(terms: Sequence[Term], wanted: Iterable[int]) -> list[dict[int, Term]]:
    """For each term, its derivatives by those `wanted` entries of the argument vector on which it depends."""
    wanted, known = set(wanted), dict[int, dict[int, Term]]()

    def of(term: Term) -> dict[int, Term]:
        return known[term.serial] if type(term) is Symbol else {}

    for symbol in ancestors(terms):
        args, found = symbol.args, {}
        if symbol.op == "argument":
            found = {symbol.detail: 1.0} if symbol.detail in wanted else {}
        elif symbol.op == "where":  # not a sum of products, since the branch not taken may be NaN
            a, b = of(args[1]), of(args[2])
            found = {i: where(args[0], a.get(i, 0.0), b.get(i, 0.0)) for i in a | b}
        elif symbol.op == "output":
            (function, by), args = args[0].detail, args[0].args
            slopes = [of(a) and foreign_outputs(function, (*by, j), args)[symbol.detail] for j, a in enumerate(args)]
            found = _chain(slopes, map(of, args))
        elif symbol.op != "call" and any(map(of, args)):
            found = _chain(_SLOPES[symbol.op](symbol, *args), map(of, args))
        known[symbol.serial] = found
    return [of(term) for term in terms]


def _chain(slopes: Iterable[Term], inner: Iterable[dict[int, Term]]) -> dict[int, Term]:
    total: dict[int, Term] = {}
    for slope, gradient in zip(slopes, inner, strict=True):
        for i, term in () if _is(slope, 0) else gradient.items():
            total[i] = add(total.get(i, 0.0), multiply(slope, term))
    return total


def jacobian(terms: Sequence[Term], n: int) -> np.ndarray:
    """The derivatives of the terms by the first n arguments."""
    result = np.full((len(terms), n), 0.0, object)
    for row, gradient in zip(result, gradients(terms, range(n)), strict=True):
        for i, term in gradient.items():
            row[i] = term
    return result
