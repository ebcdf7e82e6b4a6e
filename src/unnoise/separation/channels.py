"""Which channels carry something of their own, and their whitening."""

from dataclasses import dataclass

import numpy as np

from unnoise.separation.blocks import chunks
from unnoise.separation.gaps import learning_rows
from unnoise.separation.matrices import identity, inverse

MAX_CHANNELS = 256
SUSPECT = 1e-4  # a channel that adds a smaller share of its variance to the others may add only rounding error
EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Channels:
    """`kept` indexes the channels in use. Each channel, less its mean, is `expansion` times those."""

    kept: np.ndarray
    mean: np.ndarray
    cov: np.ndarray  # of the kept channels
    expansion: np.ndarray
    set_aside: dict[str, str]
    read: float  # the share of the entries in the rows to learn from that were read, not filled in

    def whitening(self) -> np.ndarray:
        sd = np.sqrt(self.cov.diagonal())
        values, vectors = np.linalg.eigh(self.cov / sd / sd[:, None])
        return np.asarray((vectors * np.maximum(values, EPSILON) ** -0.5) @ vectors.T / sd)


def moments(*tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the columns of some tables of the same length."""
    rows = len(tables[0])
    sample = np.sort(np.concatenate([table[:: max(1, rows // 16)] for table in tables], axis=1), axis=0)
    m, shift = sample.shape[1], sample[len(sample) // 2]
    total, products = np.zeros(m), np.zeros((m, m))
    for chunk in chunks(tables[0]):
        pieces = [table[chunk].T for table in tables]
        part = np.concatenate(pieces, out=np.empty((m, pieces[0].shape[1])))
        part -= shift[:, None]
        total += part.sum(1)
        products += part @ part.T
    offset = total / rows
    return shift + offset, products / rows - offset * offset[:, None]


def _varies(mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    return np.asarray(cov.diagonal() > np.square(4 * EPSILON * mean))


def _plainly_independent(mean: np.ndarray, cov: np.ndarray) -> bool:
    """Whether every channel is complete, varies, and is far from following from the others."""
    if not all(_varies(mean, cov).tolist()):
        return False
    sd = np.sqrt(cov.diagonal())
    return all(0 < inflation < 1 / SUSPECT for inflation in inverse(cov / sd / sd[:, None]).diagonal().tolist())


def _rounding_variances(table: np.ndarray) -> np.ndarray:
    """The variance of each column's rounding error, from the smallest step between its values."""
    sample = table[:: max(1, len(table) // 4000)]
    steps = np.diff(np.sort(sample, axis=0), axis=0)
    least = np.where(steps > 0, steps, np.inf).min(0)
    squares = np.where(np.isfinite(least), least, 0.0) ** 2
    single = np.all(sample == sample.astype(np.float32), axis=0)
    return np.asarray(squares / 12 + np.where(single, 2.0**-24, EPSILON) ** 2 * np.mean(sample**2, axis=0))


def _independent(table: np.ndarray, cov: np.ndarray, candidates: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Take channels in order, skipping those that the earlier ones give to within rounding."""
    sd = np.sqrt(np.maximum(cov.diagonal(), np.finfo(float).tiny))
    left, weights = cov / np.outer(sd, sd), np.eye(len(cov))  # row c of weights @ channels is what c still adds
    kept: list[int] = []
    rounding = None
    for c in candidates:
        if left[c, c] < SUSPECT:
            rounding = _rounding_variances(table) / sd**2 if rounding is None else rounding
            if left[c, c] < weights[c] ** 2 @ (5 * rounding + 1e-13):
                continue
        kept.append(c)
        share = left[:, c] / left[c, c]
        weights -= np.outer(share, weights[c])
        left -= np.outer(share, left[c])
    expansion = np.zeros((len(cov), len(kept)))
    expansion[candidates] = ((np.eye(len(cov)) - weights) * sd[:, None] / sd)[candidates][:, kept]
    expansion[kept] = np.eye(len(kept))
    return kept, expansion


def _check_size(rows: int, channels: int) -> None:
    if channels < 2:
        raise ValueError("X has one channel; separation needs at least two, as columns of (samples, channels)")
    if rows <= max(channels, 2):
        raise ValueError(
            f"X has {rows} samples of {channels} channels; give more samples than channels, and at least 3. "
            "If the channels are in rows, transpose it"
        )
    if channels > MAX_CHANNELS:
        raise ValueError(f"X has {channels} channels; at most {MAX_CHANNELS} can be separated")


def screen(table: np.ndarray, names: tuple[str, ...], rng: np.random.Generator) -> tuple[Channels, np.ndarray]:
    """Sort out the channels. Also return gap-free rows of the kept ones, to learn from."""
    _check_size(*table.shape)
    m, rows, read = table.shape[1], table, 1.0
    present, reasons = np.arange(m), {}
    mean, cov = moments(table)
    if _plainly_independent(mean, cov):
        return Channels(present, mean, cov, identity(m), {}, read), table
    if np.isnan(mean).any():
        counts = len(table) - np.isnan(table).sum(0)
        low, high = np.fmin.reduce(table), np.fmax.reduce(table)
        reasons = {c: f"only {counts[c]} readings" if counts[c] <= m else "flat" for c in range(m)}
        reasons = {c: reason for c, reason in reasons.items() if counts[c] <= m or low[c] == high[c]}
        present, mean = np.setdiff1d(present, list(reasons)), np.nan_to_num(low)
        if len(present):
            rows, read = learning_rows(table, present, rng)
            mean[present], cov = moments(rows)
    varies = _varies(mean[present], cov) if len(present) else np.zeros(0, bool)
    if not varies.any():
        raise ValueError(
            "no channel of X varies, or has more readings than X has channels; there is nothing to separate"
        )
    kept, inner = _independent(rows, cov, np.flatnonzero(varies))
    expansion = np.zeros((m, len(kept)))
    expansion[present] = inner
    for k in np.setdiff1d(np.arange(len(present)), kept):
        weights = np.abs(inner[k]) * np.sqrt(cov.diagonal()[kept])
        parents = present[kept][weights > 0.02 * weights.max()]
        reasons[present[k]] = "follows from " + ", ".join(names[c] for c in parents) if varies[k] else "flat"
    set_aside = {names[c]: reasons[c] for c in sorted(reasons)}
    channels = Channels(present[kept], mean, cov[np.ix_(kept, kept)], expansion, set_aside, read)
    return channels, rows if len(kept) == rows.shape[1] else rows[:, kept]
