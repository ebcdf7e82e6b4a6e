"""A function that stays in Python, which compiled code calls back. Its derivatives are central differences."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

_POINTER = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, _POINTER, _POINTER)
_ROUNDING = 2.0**-52
_raised = threading.local()


def wrapped(angle: Any) -> Any:
    """Angles brought into [-pi, pi]."""
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def raise_pending() -> None:
    """Raise what a foreign function raised while compiled code was running on this thread."""
    if error := vars(_raised).pop("error", None):
        raise error


class Foreign:
    """`function` maps a vector to `size` numbers. `scales` holds a typical change of each argument."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], size: int, scales: np.ndarray, angles: Any):
        self.function, self.size, self.scales, self.angles = function, size, scales, list(angles)
        self._callback = _CALLBACK(self._serve)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _serve(self, first: int, second: int, args: Any, out: Any) -> None:
        values: Any = np.full(self.size, np.nan)
        if not vars(_raised):
            try:
                by = [j for j in (first, second) if j >= 0]
                with np.errstate(all="ignore"):
                    values = self._derivative(np.array(args[: len(self.scales)]), by, 1 / (2 + len(by)))
            except BaseException as error:  # it cannot pass through compiled code, which stops at the NaN
                _raised.error = error
        for k, value in enumerate(values.tolist()):
            out[k] = value

    def _derivative(self, args: np.ndarray, by: list[int], exponent: float) -> np.ndarray:
        if not by:
            return self.function(args)
        j, scale = by[0], self.scales[by[0]]
        step = scale * (_ROUNDING * max(abs(args[j]) / scale, 1.0)) ** exponent
        step = max(step, 1e3 * _ROUNDING * abs(args[j]))
        above, below = args.copy(), args.copy()
        above[j], below[j] = args[j] + step, args[j] - step
        width = above[j] - below[j]
        change = self._derivative(above, by[1:], exponent) - self._derivative(below, by[1:], exponent)
        if len(by) == 1 and self.angles:
            change[self.angles] = wrapped(change[self.angles])
        return np.asarray(change / width)
