"""A fitted mixture, and the estimation of its sources from readings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unnoise._kernels.propagation import SLOPE, propagate
from unnoise._kernels.singles import RUN
from unnoise._kernels.sites import COMPONENTS
from unnoise.separation.blocks import aligned, chunks, padded
from unnoise.separation.gaps import by_pattern_size, fill

MAX_SWEEPS = 2


def sweeps_for(error: np.ndarray, kappas: np.ndarray) -> int:
    """How many sweeps bring the posterior means to within about 0.1% of their variance of the limit.

    Each sweep shrinks what is left by about the share of a source's error that the other sources can explain.
    """
    own = error.diagonal()
    share = ((np.square(error) @ (kappas - 1) - np.square(own) * (kappas - 1)) / np.maximum(own, 1e-30)).max()
    return 0 if share < 0.001 else 1 if share < 0.03 else MAX_SWEEPS


@dataclass(frozen=True, eq=False)
class Demixer:
    """Matrices are over the channels in `kept` alone."""

    kept: np.ndarray
    mean: np.ndarray
    linear: np.ndarray  # (sources, channels)
    error: np.ndarray  # the covariance of the linear outputs' error
    precision: np.ndarray  # the inverse of the channels' covariance
    mixtures: np.ndarray | None  # None for linear outputs
    gains: np.ndarray  # from the scale of the mixtures to that of the results
    sweeps: int  # for complete rows

    def _posterior(self, outputs: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Posterior means and total variances, from linear outputs (sources, rows) and one or a stack of errors."""
        n, rows = outputs.shape
        if self.mixtures is None:
            return outputs, rows * errors.diagonal() if errors.ndim == 2 else errors.sum(0).diagonal()
        means, variances = aligned(n, padded(rows)), aligned(n, padded(rows))
        means[:, :rows] = outputs
        triangle = errors[..., np.tri(n, dtype=bool)].T
        start = aligned(len(triangle), RUN if errors.ndim == 2 else padded(rows))
        start[:, : RUN if errors.ndim == 2 else rows] = triangle.reshape(len(triangle), -1)
        cov, work = aligned(1, len(triangle) * RUN), aligned(SLOPE + 1, max(n, COMPONENTS) * RUN)
        sweeps = self.sweeps if errors.ndim == 2 else MAX_SWEEPS
        propagate(means, variances, start, self.mixtures.astype(np.float32, order="C"), sweeps, cov, work)
        return means[:, :rows], variances[:, :rows].sum(1)

    def __call__(self, table: np.ndarray, tick: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """The sources at each row, NaN where nothing was read, and each source's mean posterior variance."""
        sources = np.empty((len(table), len(self.linear)))
        doubt, seen = np.zeros(len(self.linear)), len(table)
        columns = self.kept if len(self.kept) < table.shape[1] else slice(None)
        parts, weights = chunks(table), np.multiply(self.linear.T, self.gains, order="C")
        centre = np.tile(self.mean, (len(table[parts[0]]), 1))  # since broadcasting a short row is slow
        room = np.empty_like(centre)
        for rows in parts:
            tick()
            part = table[rows, columns]
            centred = np.subtract(part, centre[: len(part)], out=room[: len(part)])
            if np.isnan(np.vdot(centred, centred)):
                missing = np.isnan(centred)
                means, variances = self._with_gaps(centred, missing)
                seen -= int(missing.all(1).sum())
            elif self.mixtures is None:
                np.matmul(centred, weights, out=sources[rows])
                doubt += len(part) * self.error.diagonal()
                continue
            else:
                means, variances = self._posterior(self.linear @ centred.T, self.error)
            np.multiply(means, self.gains[:, None], out=sources[rows].T)
            doubt += variances
        return sources, self.gains**2 * doubt / max(seen, 1)

    def _with_gaps(self, centred: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, whole = np.full((len(self.linear), len(centred)), np.nan), ~missing.any(1)
        means[:, whole], total = self._posterior(self.linear @ centred[whole].T, self.error)
        for rows, columns in by_pattern_size(missing):
            filled, cov = fill(centred[rows], columns, self.precision)
            weights = self.linear.T[columns]
            errors = self.error + weights.transpose(0, 2, 1) @ cov @ weights
            means[:, rows], variances = self._posterior(self.linear @ filled.T, errors)
            total = total + variances
        return means, total
