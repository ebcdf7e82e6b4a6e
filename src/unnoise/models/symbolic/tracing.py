"""Recording a user's function by running it on symbols.

A branch on a value is followed both ways, and the outcomes are joined by a recorded choice. A function that cannot be
recorded, or whose record disagrees with it, stays in Python as a `Foreign` node of the graph.
"""

import math
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from unnoise.models.symbolic.graph import RULES, Symbol, Term, as_term, decide, symbols, where

MAX_PATHS = 128
MAX_DECISIONS = 64  # on one path

_FROM_MATH = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1", "sqrt", "cbrt", "fabs")},
    **{name: name for name in ("log", "log1p", "log2", "log10", "hypot", "radians", "degrees")},
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    "pow": "power",
}


def _holds_symbols(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbols, value))
    return isinstance(value, Symbol) or (isinstance(value, np.ndarray) and value.dtype == object)


def _maker(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Like `np.zeros`, but an array of floats can then be assigned symbols."""
    made = make(*args, **options)
    return symbols(made.astype(object)) if made.dtype == np.float64 else symbols(made)


def _converter(convert: Callable[..., Any], values: Any, dtype: Any = None, **options: Any) -> Any:
    if _holds_symbols(values) and np.dtype(float if dtype is _float else dtype) == np.float64:
        dtype = object
    return symbols(convert(values, float if dtype is _float else dtype, **options))


def _on_symbols(function: Callable[..., Any], rule: Callable[..., Term], *args: Any) -> Any:
    return rule(*map(as_term, args)) if _holds_symbols(args) else function(*args)


class _float(float):
    """Stands for `float`: it lets a symbol through, and still serves as a dtype."""

    dtype = np.dtype(np.float64)

    def __new__(cls, value: Any = 0.0) -> Any:
        return as_term(value) if _holds_symbols(value) else float(value)


_STAND_INS: dict[int, Any] = {
    **{id(make): partial(_maker, make) for make in (np.zeros, np.ones, np.full, np.eye, np.identity)},
    **{id(convert): partial(_converter, convert) for convert in (np.array, np.asarray)},
    **{id(getattr(math, a)): partial(_on_symbols, getattr(math, a), RULES[b]) for a, b in _FROM_MATH.items()},
    id(np.empty): partial(_maker, np.zeros),
}


class _Module:
    """NumPy or math, with stand-ins for the functions that insist on floats."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _STAND_INS.get(id(found), found)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, types.CodeType)))


def _lenient(value: Any, copies: dict[int, Any]) -> Any:
    """A copy of a function, and of those it names, that sees the stand-ins. Nothing of the user's is changed."""
    if value is np or value is math:
        return _Module(value)
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(getattr(value, "py_func", None), types.FunctionType):  # compiled by Numba
        return _lenient(value.py_func, copies)
    if isinstance(value, types.MethodType):
        return types.MethodType(_lenient(value.__func__, copies), value.__self__)
    if isinstance(value, partial):
        return partial(_lenient(value.func, copies), *value.args, **value.keywords)
    if not isinstance(value, types.FunctionType) or str(value.__module__).startswith(("numpy.", "scipy.", "unnoise.")):
        return value
    scope, cells = {"float": _float} | value.__globals__, tuple(types.CellType() for _ in value.__closure__ or ())
    copy = copies[id(value)] = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    for name in _names(value.__code__) & value.__globals__.keys():
        scope[name] = _lenient(scope[name], copies)
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        cell.cell_contents = _lenient(original.cell_contents, copies)
    return copy


def lenient(function: Callable[..., Any]) -> Any:
    plain = isinstance(type(function).__call__, types.FunctionType) and not hasattr(function, "py_func")
    return _lenient(function.__call__ if plain else function, dict(_STAND_INS))  # type: ignore[operator]


def flattened(result: Any) -> list[Any]:
    """The entries of a number, an array, or a list of either."""
    if isinstance(result, list | tuple):
        return [entry for part in result for entry in flattened(part)]
    return list(np.asarray(result).flat)


def record(run: Callable[[], Any]) -> list[Term]:
    """The terms that `run` returns, over every way through its branches."""
    paths = 0

    def explore(taken: list[bool]) -> list[Term]:
        nonlocal paths
        paths += 1
        asked: list[Symbol] = []

        def answer(condition: Symbol) -> bool:
            asked.append(condition)
            if len(asked) > MAX_DECISIONS or paths > MAX_PATHS:
                raise TypeError("it branches or loops on the state too often")
            return len(asked) <= len(taken) and taken[len(asked) - 1]

        token = decide.set(answer)
        try:
            terms = [as_term(entry) for entry in flattened(run())]
        finally:
            decide.reset(token)
        for depth in reversed(range(len(taken), len(asked))):
            other = explore([*taken, *[False] * (depth - len(taken)), True])
            terms = [where(asked[depth], a, b) for a, b in zip(other, terms, strict=True)]
        return terms

    return explore([])
