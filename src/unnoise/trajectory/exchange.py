"""Choosing how many readings to take at each candidate time, by exchanging readings between candidates."""

from dataclasses import dataclass

import numpy as np

STARTS = 8
EVENNESS = 1e-6  # of schedules that are equally good, the one that spreads its readings most evenly wins
GAIN = 1e-10  # a smaller relative gain is rounding


@dataclass(frozen=True)
class Problem:
    """Minimise det(cov), or trace(weight @ cov), where inv(cov) = known + the outer products of the chosen rows."""

    rows: np.ndarray
    known: np.ndarray
    weight: np.ndarray | None
    repeats: bool

    def cov(self, counts: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(counts)
        information = self.known + (self.rows[used].T * counts[used]) @ self.rows[used]
        return np.linalg.inv(information + 1e-9 * np.eye(len(information)))

    def loss(self, counts: np.ndarray) -> float:
        cov = self.cov(counts)
        size = np.linalg.slogdet(cov)[1] if self.weight is None else np.log(np.sum(self.weight * cov))
        return float(size + EVENNESS * np.sum((counts / counts.sum()) ** 2))

    def best_addition(self, counts: np.ndarray, batch: int) -> int:
        moved = self.rows @ self.cov(counts)
        gain = np.einsum("ij,ij->i", moved, self.rows)
        if self.weight is not None:
            gain = np.einsum("ij,ij->i", moved @ self.weight, moved) / (1 + batch * gain)
        gain *= 1 - EVENNESS * counts / (counts.max() + 1)
        return int(np.argmax(gain if self.repeats else np.where(counts > 0, -np.inf, gain)))

    def improve(self, counts: np.ndarray, batch: int) -> float:
        """Move readings, `batch` at a time, to where they help most until no move helps. Returns the loss."""
        loss, before = self.loss(counts), np.inf
        while loss < before:
            before = loss
            for source in np.flatnonzero(counts >= batch):
                counts[source] -= batch
                target = self.best_addition(counts, batch)
                counts[target] += batch
                if target != source and (new := self.loss(counts)) < loss - GAIN:
                    loss = new
                else:
                    counts[target] -= batch
                    counts[source] += batch
        return loss


def best_counts(problem: Problem, total: int, rng: np.random.Generator) -> np.ndarray:
    """The best of several searches, each from a few random readings completed greedily."""
    candidates, size = problem.rows.shape
    best, lowest = np.zeros(candidates, np.int64), np.inf
    for start in range(STARTS if problem.repeats or total <= 50 else 1):
        counts = np.zeros(candidates, np.int64)
        counts[rng.choice(candidates, min(size, total, candidates) if start else 0, replace=False)] = 1
        batch = max(total // (8 * size), 1) if problem.repeats else 1
        while (amount := min(batch, total - counts.sum())) > 0:
            counts[problem.best_addition(counts, amount)] += amount
        for halvings in range(batch.bit_length()):
            loss = problem.improve(counts, batch >> halvings)
        if loss < lowest - GAIN:
            best, lowest = counts, loss
    return best
