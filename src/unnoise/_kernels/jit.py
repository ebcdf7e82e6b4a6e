"""The compile options and the disk cache, in one place."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Fused multiply-adds only: the other fast-math flags would erase the tests for NaN.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}

_SIBLING = re.compile(r"^from (?:\.(\w+) import|\. import ([\w, ]+))", re.MULTILINE)


@cache
def source_digest(path: Path) -> str:
    """Hash a kernel module together with every sibling module that it imports, however indirectly."""
    text = path.read_text(encoding="utf-8")
    names = {name.strip() for one, many in _SIBLING.findall(text) for name in (one or many).split(",")}
    parts = [text, *(source_digest(path.with_name(f"{name}.py")) for name in sorted(names))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


class _DiskCache(FunctionCache):
    """Numba's cache, which would otherwise import all of the compiler, and SciPy, just to load machine code."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: F, **options: Any) -> F:
    """Compile a driver that Python calls, on first use, and keep it on disk.

    Numba's cache watches only the function's own file. The digest in the name, from which cache
    files are named, makes it watch the steps too, so kernel modules must import each other
    with `from .sibling import name`.
    """
    source = Path(cast(str, sys.modules[function.__module__].__file__))
    function.__qualname__ += f"_{source_digest(source)}"
    options = OPTIONS | {"nogil": True} | options
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no writable cache directory
        compiled._cache = _DiskCache(function)
    return cast(F, compiled)


def lean_kernel(function: F) -> F:
    """A kernel that creates no arrays. With no references to count, it compiles and starts sooner."""
    return kernel(function, _nrt=False)


def step(function: F) -> F:
    """Mark a plain function that kernels call. It is inlined, and may not create NumPy arrays."""
    return cast(F, register_jitable(forceinline=True, _nrt=False, no_cpython_wrapper=True, **OPTIONS)(function))


def routine(function: F) -> F:
    """Like `step`, for long or rarely run code that is better called than inlined."""
    return cast(F, register_jitable(_nrt=False, no_cpython_wrapper=True, **OPTIONS)(function))
