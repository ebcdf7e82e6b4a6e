"""The spectrum in which seasons are sought.

It is that of the changes between readings, in which trends and jumps leave only a smooth background.
"""

import numpy as np

_LONG = 1 << 18  # in a longer series the background is measured too widely for one line to lift it


def median(values: np.ndarray) -> float:
    """As `np.median`, which takes ten times as long on a few hundred values."""
    ordered = np.sort(values)
    return float(0.5 * (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]))


class Spectrum:
    """The power of evenly spaced changes, and its ratio to a smooth background. Frequency counts cycles in all."""

    def __init__(self, changes: np.ndarray) -> None:
        self.changes, self.size = changes - changes.mean(), len(changes)
        self._length = 1 << (max(min(16, (1 << 18) // self.size), 2) * self.size - 1).bit_length()
        self.power = rest = self._power(self.changes)
        self.cycles = np.arange(len(self.power)) * (self.size / self._length)
        if self.size <= _LONG:  # a strong line would lift the background
            rest = self._power(self.without(self.cycles[[self.power.argmax()]]))
        centres = np.unique((((self.size / 2) ** (1 / 47)) ** np.arange(48)).round(6).round())
        reach = np.maximum(0.3 * centres, 6)
        starts, stops = np.searchsorted(self.cycles, [np.maximum(centres - reach, 0.5), centres + reach]).tolist()
        medians = [median(rest[low : high : 1 + (high - low) // 1000]) for low, high in zip(starts, stops, strict=True)]
        self.background = np.interp(self.cycles, centres, medians) / np.log(2) + 1e-12 * self.power.max() + 1e-300
        self.ratio = self.power / self.background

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
