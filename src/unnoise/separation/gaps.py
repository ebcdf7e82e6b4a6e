"""Missing entries, predicted from the rest of their row."""

from collections.abc import Iterator

import numpy as np

BATCH_ENTRIES = 1 << 18


def by_pattern_size(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rows that lack the same number of entries, some but not all: the rows, and each one's columns."""
    counts, m = missing.sum(1), missing.shape[1]
    size = max(16, BATCH_ENTRIES // m**2)
    for count in np.unique(counts[(counts > 0) & (counts < m)]):
        rows = np.flatnonzero(counts == count)
        for batch in np.split(rows, range(size, len(rows), size)):
            yield batch, np.nonzero(missing[batch])[1].reshape(len(batch), count)


def fill(centred: np.ndarray, columns: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows with their missing `columns` replaced by the best linear prediction, and its error covariances."""
    filled = np.nan_to_num(centred)
    cov = np.linalg.inv(precision[columns[:, :, None], columns[:, None]])
    pulls = np.take_along_axis(filled @ precision, columns, 1)
    np.put_along_axis(filled, columns, -(cov @ pulls[..., None])[..., 0], 1)
    return filled, cov


def _completed(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the gaps with draws from a normal distribution, fitted by expectation-maximisation."""
    mean, sd = np.nanmean(table, 0), np.nanstd(table, 0)
    missing, m = np.isnan(table), table.shape[1]
    standard = (table - mean) / np.where(sd > 0, sd, 1)
    filled, doubt, cov = np.nan_to_num(standard), np.diag(missing.sum(0)).astype(float), np.zeros((m, m))
    for _ in range(50):
        centre, before = filled.mean(0), cov
        cov = ((filled - centre).T @ (filled - centre) + doubt) / len(table)
        precision = np.linalg.inv(cov + 1e-10 * np.eye(m))
        if np.abs(precision @ (cov - before)).max() < 0.01:
            break
        doubt[:] = 0
        for rows, columns in by_pattern_size(missing):
            part, errors = fill(standard[rows] - centre, columns, precision)
            filled[rows] = part + centre
            np.add.at(doubt, (columns[:, :, None], columns[:, None]), errors)
    for rows, columns in by_pattern_size(missing):
        variances, axes = np.linalg.eigh(fill(filled[rows], columns, precision)[1])
        roots = axes * np.sqrt(np.maximum(variances, 0.0))[:, None]  # channels that follow from others have none
        filled[rows[:, None], columns] += np.matvec(roots, rng.normal(size=columns.shape))
    return np.where(missing, filled * sd + mean, table)


def learning_rows(table: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The complete rows of some columns. Where those are too few, the most nearly complete rows, filled in.

    Also the share of their entries that were read.
    """
    missing = np.isnan(table)[:, columns]
    counts, m = missing.sum(1), len(columns)
    wanted = min(max(1000, 100 * m), -(-int(np.count_nonzero(counts < m)) // 2))
    chosen = counts <= np.partition(counts, wanted - 1)[wanted - 1]
    for column in np.flatnonzero((~missing[chosen]).sum(0) <= 2 * m):
        chosen |= ~missing[:, column]
    part = table[np.ix_(chosen, columns)]
    return _completed(part, rng) if counts[chosen].any() else part, 1 - counts[chosen].mean() / m
