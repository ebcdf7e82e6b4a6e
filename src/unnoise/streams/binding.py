"""Calling a kernel without Numba's dispatcher, whose look at each argument costs more than one row does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

_entry_points: dict[Any, Callable[..., Any]] = {}


def _kind(value: Any) -> Any:
    """All that a value's Numba type depends on, found far sooner than that type."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_kind, value)) if isinstance(value, tuple) else type(value)


def bound(kernel: Any, *arguments: Any, numbers: int = 0) -> partial[Any]:
    """The kernel with these arguments. It then takes so many more `numbers`, as floats."""
    example = (*arguments, *[0.0] * numbers)
    if (key := (kernel, _kind(example))) not in _entry_points:
        _entry_points[key] = kernel.compile(tuple(map(numba.typeof, example)))
    return partial(_entry_points[key], *arguments)
