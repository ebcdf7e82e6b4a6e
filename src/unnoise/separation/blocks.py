"""Whitened samples in single precision, cut into blocks that stay in the processor's cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unnoise._kernels.singles import RUN

BLOCK_ENTRIES = 1 << 15


def padded(count: int) -> int:
    return -(-count // RUN) * RUN


def aligned(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix of zeros that starts on a cache line."""
    memory = np.zeros(rows * columns + RUN, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


def block_length(rows: int, channels: int) -> int:
    """The padded length of each of the equal blocks that hold so many rows."""
    longest = min(4096, max(512, BLOCK_ENTRIES // channels))
    return padded(math.ceil(rows / math.ceil(rows / longest)))


def scattered(rows: int, start: int, stop: int) -> np.ndarray:
    """Part of an order of range(rows) in which every stretch is spread evenly over the whole."""
    stride = round(rows * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, rows) > 1:
        stride += 1
    return np.arange(start, min(stop, rows)) * stride % rows


@dataclass(frozen=True, eq=False)
class Blocks:
    """Matrices (channels, length), padded with zeros. The first few are a fair sample of them all."""

    data: list[np.ndarray]
    counts: list[int]
    memory: float = 1.0  # how many neighbouring samples are worth one independent sample

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        return zip(self.data, self.counts, strict=True)

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def worth(self) -> float:
        """The number of independent samples, which is not taken to fall below 1000 by dependence alone."""
        return max(self.rows / self.memory, min(self.rows, 1000))

    def head(self, rows: int) -> "Blocks":
        """The first blocks, with about so many rows; all of them where that would save less than half."""
        kept = math.ceil(rows / self.counts[0])
        return self if 2 * kept > len(self.data) else Blocks(self.data[:kept], self.counts[:kept], self.memory)

    def within(self, subspace: np.ndarray) -> "Blocks":
        """The samples' coordinates along some orthonormal rows. A square matrix stands for the identity."""
        if len(subspace) == subspace.shape[1]:
            return self
        return Blocks([subspace.astype(np.float32) @ block for block in self.data], self.counts, self.memory)

    def scratch(self, rows: int, matrices: int) -> list[np.ndarray]:
        return [aligned(rows, self.data[0].shape[1]) for _ in range(matrices)]

    def second_moments(self) -> np.ndarray:
        return np.asarray(sum((block @ block.T).astype(np.float64) for block in self.data) / self.rows)


def whitened(table: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> Blocks:
    """(table - mean) @ whitening.T, worked out in double precision."""
    length = block_length(len(table), len(whitening))
    data, counts = [], []
    for start in range(0, len(table), length):
        part = table.take(scattered(len(table), start, start + length), axis=0).T
        block = aligned(len(whitening), length)
        block[:, : part.shape[1]] = whitening @ np.subtract(part, mean[:, None], order="C")
        data.append(block)
        counts.append(part.shape[1])
    return Blocks(data, counts)
