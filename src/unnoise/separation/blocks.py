"""Whitened samples in single precision, cut into blocks that stay in the processor's cache."""

import math
from typing import NamedTuple

import numpy as np

from unnoise._kernels.singles import RUN

CHUNK_ENTRIES = 1 << 15  # of a table, handled by NumPy at one time
SCRATCH = 4  # blocks that the passes work in


def padded(count: int) -> int:
    return -(-count // RUN) * RUN


def aligned(*shape: int) -> np.ndarray:
    """A float32 array of zeros that starts on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + RUN, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


def chunks(table: np.ndarray) -> list[slice]:
    size = max(512, CHUNK_ENTRIES // table.shape[1])
    return [slice(start, start + size) for start in range(0, len(table), size)]


def _block_length(rows: int, channels: int) -> int:
    """The length of each of the equal blocks that hold so many rows. Odd runs keep rows apart in the cache."""
    longest = RUN * (63 if channels <= 32 else 31)
    return RUN * (padded(math.ceil(rows / math.ceil(rows / longest))) // RUN | 1)


def _scattered(rows: int, start: int, stop: int) -> np.ndarray:
    """Part of an order of range(rows) in which every stretch is spread evenly over the whole."""
    stride = round(rows * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, rows) > 1:
        stride += 1
    return np.arange(start * stride, stop * stride, stride) % rows


class Blocks(NamedTuple):
    """The first few blocks are a fair sample of them all."""

    data: np.ndarray  # (blocks, channels, length), the last padded with zeros
    rows: int
    scratch: np.ndarray
    memory: float = 1.0  # how many neighbouring samples are worth one independent sample

    @property
    def worth(self) -> float:
        """The number of independent samples, which is not taken to fall below 1000 by dependence alone."""
        return max(self.rows / self.memory, min(self.rows, 1000))

    def head(self, rows: int) -> "Blocks":
        """The first blocks, with about so many rows; all of them where that would save less than half."""
        length = self.data.shape[2]
        kept = math.ceil(rows / length)
        return self if 2 * kept > len(self.data) else self._replace(data=self.data[:kept], rows=kept * length)

    def within(self, subspace: np.ndarray) -> "Blocks":
        """The samples' coordinates along some orthonormal rows. A square matrix stands for the identity."""
        if len(subspace) == subspace.shape[1]:
            return self
        data = aligned(len(self.data), len(subspace), self.data.shape[2])
        return self._replace(data=np.matmul(subspace.astype(np.float32), self.data, out=data))

    def seen_through(self, unmixing: np.ndarray) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        """The arguments with which every pass over the outputs of a matrix starts."""
        return self.data, self.rows, self.scratch, unmixing.astype(np.float32, order="C")

    def second_moments(self) -> np.ndarray:
        return np.asarray((self.data @ self.data.mT).sum(0, dtype=float) / self.rows)


def whitened(table: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> Blocks:
    """(table - mean) @ whitening.T, worked out in double precision."""
    rows, m = table.shape
    length = _block_length(rows, m)
    count, batch = math.ceil(rows / length), math.ceil(CHUNK_ENTRIES / (m * length))
    memory = aligned(SCRATCH + count, m, length)
    data = memory[SCRATCH:]
    for first in range(0, count, batch):
        last = min(first + batch, count)
        part = table.take(_scattered(rows, first * length, last * length), axis=0).reshape(-1, length, m)
        data[first:last] = whitening @ np.subtract(part.mT, mean[:, None], order="C")
    data[-1, :, rows - (count - 1) * length :] = 0
    return Blocks(data, rows, memory[:SCRATCH])
