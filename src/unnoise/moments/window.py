"""The memory of a tracker, as users give it."""

import datetime
import math
from typing import Any

import numpy as np


def is_duration(window: Any) -> bool:
    return isinstance(window, datetime.timedelta | np.timedelta64)


def window_length(window: Any) -> float:
    """A checked window as a number; seconds for a duration."""
    try:
        length = float(window / np.timedelta64(1, "s") if is_duration(window) else window)
    except (TypeError, ValueError):
        length = math.nan
    if not length > 0:
        raise ValueError(f"window is {window!r}; give a number or a duration above 0, or np.inf for no forgetting")
    return length


def describe_window(window: float, dated: bool) -> str:
    """A window in words. For dates it is in seconds."""
    if math.isinf(window):
        return "endless"
    if not dated:
        return f"{window:.4g}"
    units = (("days", 86400.0), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0))
    name, size = next((unit for unit in units if window >= 2 * unit[1]), units[-1])
    return f"{window / size:.4g} {name}"
