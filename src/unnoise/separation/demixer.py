"""A fitted mixture, and the estimation of its sources from readings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unnoise._kernels.propagation import SLOPE, propagate
from unnoise._kernels.singles import RUN
from unnoise._kernels.sources import COMPONENTS
from unnoise.separation.blocks import aligned, padded
from unnoise.separation.channels import chunks
from unnoise.separation.densities import Mixtures
from unnoise.separation.gaps import by_pattern_size, fill

SWEEPS = 2


@dataclass(frozen=True, eq=False)
class Demixer:
    """Matrices are over the channels in `kept` alone."""

    kept: np.ndarray
    mean: np.ndarray
    linear: np.ndarray  # (sources, channels)
    error: np.ndarray  # the covariance of the linear outputs' error
    precision: np.ndarray  # the inverse of the channels' covariance
    mixtures: Mixtures | None  # None for linear outputs
    gains: np.ndarray  # from the scale of the mixtures to that of the results

    def _posterior(self, outputs: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Posterior means and total variances, from linear outputs (sources, rows) and one or a stack of errors."""
        n, rows = outputs.shape
        if self.mixtures is None:
            return outputs, rows * errors.diagonal() if errors.ndim == 2 else errors.sum(0).diagonal()
        means, variances = aligned(n, padded(rows)), aligned(n, padded(rows))
        means[:, :rows] = outputs
        triangle = errors[(..., *np.tril_indices(n))].T
        start = aligned(len(triangle), RUN if errors.ndim == 2 else padded(rows))
        start[:, : RUN if errors.ndim == 2 else rows] = triangle.reshape(len(triangle), -1)
        cov, work = aligned(1, len(triangle) * RUN), aligned(SLOPE + 1, max(n, COMPONENTS) * RUN)
        propagate(means, variances, start, np.array(self.mixtures, np.float32), SWEEPS, cov, work)
        return means[:, :rows], variances[:, :rows].sum(1)

    def __call__(self, table: np.ndarray, tick: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """The sources at each row, NaN where nothing was read, and each source's mean posterior variance."""
        sources = np.empty((len(table), len(self.linear)))
        doubt, seen = np.zeros(len(self.linear)), len(table)
        columns = self.kept if len(self.kept) < table.shape[1] else slice(None)
        for rows in chunks(table):
            tick()
            centred = np.subtract(table[rows].T[columns], self.mean[:, None], order="C")
            missing = np.isnan(centred)
            if missing.any():
                means, variances = self._with_gaps(centred.T, missing.T)
                seen -= int(missing.all(0).sum())
            else:
                means, variances = self._posterior(self.linear @ centred, self.error)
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
