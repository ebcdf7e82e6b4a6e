"""L-BFGS that starts each step from an approximate Hessian supplied by the problem."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from unnoise._kernels.squares import recur

MEMORY = 12


class Point(Protocol):
    """A log-likelihood per sample at some position."""

    position: np.ndarray
    value: float

    @property
    def gradient(self) -> np.ndarray: ...

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Divide by the approximate Hessian."""

    def reach(self, step: np.ndarray) -> float:
        """The length of a step, 1 being as far as the Hessian can be trusted."""


P = TypeVar("P", bound=Point)


class _History:
    """The latest steps, and the changes of the gradient along them."""

    def __init__(self, size: int) -> None:
        self.moved, self.turned, self.weights = np.empty((MEMORY, size)), np.empty((MEMORY, size)), np.empty(MEMORY)
        self.count = 0

    def add(self, moved: np.ndarray, turned: np.ndarray) -> None:
        if (curvature := moved @ turned) > 0:
            np.multiply(moved, curvature**-0.5, out=self.moved[self.count % MEMORY])
            np.multiply(turned, curvature**-0.5, out=self.turned[self.count % MEMORY])
            self.count += 1

    def direction(self, point: Point) -> np.ndarray:
        vector, oldest = point.gradient.copy(), max(self.count - MEMORY, 0)
        recur(vector, self.moved, self.turned, self.weights, self.count - 1, oldest - 1, -1)
        vector = point.solve(vector)
        recur(vector, self.turned, self.moved, self.weights, oldest, self.count, 1)
        return vector


def first_point(evaluate: Callable[[np.ndarray], P | None], start: np.ndarray) -> P:
    if (point := evaluate(start)) is None:
        raise ValueError("the separation cannot start: the likelihood is not finite; look for wild values in X")
    return point


def ascend(
    evaluate: Callable[[np.ndarray], P | None],
    start: np.ndarray,
    tolerance: float,
    steps: int,
    tick: Callable[[], None],
    relative: float = 0.0,
) -> tuple[P, bool]:
    """Climb until a step promises less than `tolerance`, plus the share `relative` of the value's distance from 0.

    `evaluate` gives None outside the model's domain. The flag is False if the steps ran out first.
    """
    point, history = first_point(evaluate, start), _History(len(start))
    for _ in range(steps):
        tick()
        step = history.direction(point)
        if step @ point.gradient < 2 * (tolerance + relative * abs(point.value)):
            return point, True
        step /= max(1.0, point.reach(step))
        while (trial := evaluate(point.position + step)) is None or trial.value < point.value:
            promise = step @ point.gradient
            if promise < tolerance:
                break
            shortfall = promise if trial is None else promise + point.value - trial.value
            step *= max(0.2, 0.5 * promise / shortfall)
        if trial is None or trial.value < point.value:
            if not history.count:  # not even a short step along the gradient gains
                return point, True
            history.count = 0
            continue
        history.add(step, point.gradient - trial.gradient)
        point = trial
    return point, False
