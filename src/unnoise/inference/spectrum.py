"""The spectrum in which seasons are sought.

It is that of the changes between readings, in which trends and jumps leave only a smooth background.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np


def median(values: np.ndarray) -> float:
    """As `np.median`, which takes ten times as long on a few hundred values."""
    ordered = np.sort(values)
    return float(0.5 * (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]))


class Spectrum:
    """The power of evenly spaced changes, and its ratio to a smooth background. Frequency counts cycles in all."""

    def __init__(self, changes: np.ndarray) -> None:
        self.changes, self.size = changes - changes.mean(), len(changes)
        self._length = 1 << (max(min(16, (1 << 18) // self.size), 2) * self.size - 1).bit_length()
        self.power = self._power(self.changes)
        self.cycles = np.arange(len(self.power)) * (self.size / self._length)

    def smoothed(self, power: np.ndarray, reach: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The mean power that a running median implies. `reach` maps frequencies to how far it looks on each side."""
        centres = np.unique(np.geomspace(1, self.size / 2, 48).round())
        edges = np.searchsorted(self.cycles, [np.maximum(centres - reach(centres), 0.5), centres + reach(centres)])
        medians = [median(power[low : high : 1 + (high - low) // 1000]) for low, high in edges.T.tolist()]
        return np.asarray(np.interp(self.cycles, centres, medians) / np.log(2))

    @cached_property
    def background(self) -> np.ndarray:
        """Without the strongest line, which would lift it."""
        rest = self._power(self.without(self.cycles[[self.power.argmax()]]))
        return np.asarray(self.smoothed(rest, lambda at: np.maximum(0.3 * at, 6)) + 1e-12 * self.power.max() + 1e-300)

    @cached_property
    def ratio(self) -> np.ndarray:
        return np.asarray(self.power / self.background)

    def _power(self, changes: np.ndarray) -> np.ndarray:
        tapered, edge = changes.copy(), np.arange(0.5, 0.1 * self.size)
        taper = np.sin(np.pi * edge / (0.2 * self.size)) ** 2
        tapered[: len(edge)] *= taper
        tapered[::-1][: len(edge)] *= taper
        transform = np.fft.rfft(tapered, self._length)
        return np.asarray(transform.real**2 + transform.imag**2)

    def at(self, cycles: np.ndarray) -> np.ndarray:
        return np.interp(cycles, self.cycles, self.ratio, right=0.0)

    def without(self, cycles: np.ndarray) -> np.ndarray:
        """The changes less the waves of the given frequencies."""
        angles = np.outer(np.arange(self.size) * (2 * np.pi / self.size), cycles)
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        return np.asarray(
            self.changes - waves @ np.linalg.lstsq(waves.T @ waves, waves.T @ self.changes, rcond=1e-9)[0]
        )
