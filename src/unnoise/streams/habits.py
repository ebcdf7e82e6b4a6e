"""Noticing that a stream no longer behaves as it did while its model was learnt.

The tests compare blocks of readings with those learnt from, not with the model, so that a stream which no model fits
is not learnt over and over. Each limit is four or five standard errors.
"""

from typing import NamedTuple

import numpy as np

BLOCK = 128  # readings
_RATIO, _BIAS, _CORRELATION = 1.5, 0.5, 0.35


class Habits(NamedTuple):
    """Of readings, and of residuals: readings less their estimates. All are clipped, for the sake of wild ones."""

    step: float  # the mean size of a change from one reading to the next
    residual: float  # the mean size of a residual
    bias: float  # the mean residual
    correlation: float  # of each residual with the next

    @classmethod
    def of(cls, y: np.ndarray, residuals: np.ndarray) -> "Habits":
        sizes = (np.minimum(np.abs(part), 5 * np.abs(part).mean()).mean() for part in (np.diff(y), residuals))
        return cls(*map(float, _measured(y, residuals, *sizes)))

    def first_break(self, y: np.ndarray, residuals: np.ndarray) -> int | None:
        """The number of readings up to the end of the first whole block that breaks these habits, if one does."""
        if not (count := len(y) // BLOCK):
            return None
        y, residuals = (values[: count * BLOCK].reshape(count, BLOCK) for values in (y, residuals))
        step, residual, bias, correlation = _measured(y, residuals, self.step, self.residual)
        broken = (step > _RATIO * self.step) | (step < self.step / _RATIO)
        if self.residual > 1e-3 * self.step:  # otherwise the estimates are just the readings
            broken |= (residual > _RATIO * self.residual) | (np.abs(bias) > abs(self.bias) + _BIAS * self.residual)
            broken |= np.abs(correlation) > abs(self.correlation) + _CORRELATION
        return (int(broken.argmax()) + 1) * BLOCK if broken.any() else None


def _measured(y: np.ndarray, residuals: np.ndarray, step: float, residual: float) -> tuple[np.ndarray, ...]:
    """The fields of `Habits` along the last axis, given the usual sizes."""
    steps, r = np.minimum(np.abs(np.diff(y)), 4 * step), np.clip(residuals, -4 * residual, 4 * residual)
    correlation = (r[..., 1:] * r[..., :-1]).sum(axis=-1) / np.maximum((r * r).sum(axis=-1), 1e-300)
    return steps.mean(axis=-1), np.abs(r).mean(axis=-1), r.mean(axis=-1), correlation
