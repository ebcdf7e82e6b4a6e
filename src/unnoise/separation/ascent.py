"""L-BFGS that starts each step from an approximate Hessian supplied by the problem."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MEMORY = 12


class Point(NamedTuple):
    """A log-likelihood per sample with its gradient. `solve` divides a vector by the approximate Hessian."""

    position: np.ndarray
    value: float
    gradient: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]
    reach: Callable[[np.ndarray], float]  # the length of a step, 1 being as far as the Hessian can be trusted


def _direction(point: Point, history: deque[tuple[np.ndarray, np.ndarray, float]]) -> np.ndarray:
    vector, weights = point.gradient, []
    for moved, turned, curvature in reversed(history):
        weights.append(moved @ vector / curvature)
        vector = vector - weights[-1] * turned
    vector = point.solve(vector)
    for (moved, turned, curvature), weight in zip(history, reversed(weights), strict=True):
        vector = vector + (weight - turned @ vector / curvature) * moved
    return vector


def ascend(
    evaluate: Callable[[np.ndarray], Point | None],
    start: np.ndarray,
    tolerance: float,
    steps: int,
    tick: Callable[[], None],
) -> tuple[Point, bool]:
    """Climb until a step promises less than `tolerance`. `evaluate` gives None outside the model's domain.

    The flag is False if the steps ran out first.
    """
    point = evaluate(start)
    if point is None:
        raise ValueError("the separation cannot start: the likelihood is not finite; look for wild values in X")
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MEMORY)
    for _ in range(steps):
        tick()
        step = _direction(point, history)
        if step @ point.gradient < 2 * tolerance:
            return point, True
        step = step / max(1.0, point.reach(step))
        while (trial := evaluate(point.position + step)) is None or trial.value < point.value:
            promise = step @ point.gradient
            if promise < tolerance:
                break
            shortfall = promise if trial is None else promise + point.value - trial.value
            step = step * max(0.2, 0.5 * promise / shortfall)
        if trial is None or trial.value < point.value:
            if not history:  # not even a short step along the gradient gains
                return point, True
            history.clear()
            continue
        turned = point.gradient - trial.gradient
        if (curvature := step @ turned) > 0:
            history.append((step, turned, curvature))
        point = trial
    return point, False
