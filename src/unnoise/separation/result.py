"""What `separate` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unnoise.separation.blocks import chunks
from unnoise.separation.demixer import Demixer
from unnoise.separation.progress import Progress
from unnoise.series import Labels, as_table


def source_names(indices: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"source{k}" for k in indices)


@dataclass(frozen=True, eq=False, repr=False)
class Separation:
    """Sources of variance 1 such that X = mean + sources @ mixing.T + noise.

    The estimates vary a little less than the sources, by what cannot be known of them. They are ordered by their
    share of the channels' variance, and each raises the channel of which it has the largest share.
    """

    sources: np.ndarray  # (samples, sources); NaN where a sample has no reading
    mixing: np.ndarray  # (channels, sources)
    demixing: np.ndarray  # (sources, channels): the linear estimate is (X - mean) @ demixing.T
    noise_cov: np.ndarray  # (channels, channels)
    mean: np.ndarray  # (channels,)
    error_var: np.ndarray  # (sources,): the mean squared error expected of each source
    set_aside: dict[str, str]  # the channels that were not used, and why
    too_gaussian: tuple[int, ...]  # sources that may still be mixed with each other
    noise_modelled: bool  # False if the outputs are those of noiseless ICA
    converged: bool
    readings: np.ndarray = field(kw_only=True)  # X itself, not a copy
    labels: Labels = field(kw_only=True)
    demixer: Demixer = field(kw_only=True)
    crosstalk: np.ndarray = field(kw_only=True)  # each source's error from the limited number of samples

    @property
    def n_sources(self) -> int:
        return int(self.mixing.shape[1])

    @property
    def names(self) -> tuple[str, ...]:
        return source_names(range(self.n_sources))

    @property
    def shares(self) -> np.ndarray:
        """(channels, sources): the share of each channel's variance that comes from each source."""
        total = (self.mixing**2).sum(1) + self.noise_cov.diagonal()
        return np.asarray(self.mixing**2 / np.where(total > 0, total, 1)[:, None])

    def apply(self, X: Any, progress: bool = True) -> "Separation":
        """The same separation on new readings. Where both came in data frames, columns are matched by name."""
        fitted = self.labels
        if fitted.library and hasattr(X, "columns") and tuple(map(str, X.columns)) != fitted.names:
            given = {str(name): name for name in X.columns}
            if absent := [name for name in fitted.names if name not in given]:
                raise ValueError(f"X lacks the channels {', '.join(absent)}, which the separation was fitted to")
            X = X[[given[name] for name in fitted.names]]
        table, labels = as_table(X, "X")
        if table.shape[1] != len(self.mean):
            raise ValueError(f"X has shape {np.shape(X)}; give (samples, {len(self.mean)}), as in the fit")
        return self.of_table(table, labels if labels.library else replace(labels, names=fitted.names), progress)

    def of_table(self, table: np.ndarray, labels: Labels, progress: bool) -> "Separation":
        """`apply`, for readings that have been checked."""
        with Progress(progress, "Estimating sources", len(chunks(table))) as bar:
            sources, doubt = self.demixer(table, bar)
        error_var = doubt + self.crosstalk * np.maximum(1 - doubt, 0)
        return replace(self, sources=sources, error_var=error_var, readings=table, labels=labels)

    def rebuild(self, without: int | str | Iterable[int | str] = (), denoise: bool = False) -> np.ndarray:
        """The channels less the chosen sources, given by number or name.

        Everything else stays as it was read, gaps included. With `denoise`, the channels are instead built from the
        other sources alone, which drops the sensor noise and fills the gaps.
        """
        chosen = np.zeros(self.n_sources, bool)
        for source in [without] if isinstance(without, int | np.integer | str) else without:
            if source not in self.names and source not in range(self.n_sources):
                raise ValueError(f"without has {source!r}; give numbers from 0 to {self.n_sources - 1}, or their names")
            chosen[self.names.index(source) if isinstance(source, str) else int(source)] = True
        if denoise:
            return np.asarray(self.mean + self.sources[:, ~chosen] @ self.mixing[:, ~chosen].T)
        rebuilt, weights = np.empty_like(self.readings), np.ascontiguousarray((self.mixing * chosen).T)
        for rows in chunks(rebuilt):
            unwanted = self.sources[rows] @ weights
            unwanted = np.nan_to_num(unwanted) if np.isnan(np.vdot(unwanted, unwanted)) else unwanted
            np.subtract(self.readings[rows], unwanted, out=rebuilt[rows])
        return rebuilt

    def columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.sources.T, strict=True))

    def to_frame(self) -> Any:
        """The sources as a data frame of the kind that came in, with its index."""
        return self.labels.frame(self.columns())

    def plot(self, times: Any = None) -> Any:
        """Draw the channels, the sources and the mixing weights; return the Matplotlib figure."""
        from unnoise.report.separation import plot_separation

        return plot_separation(self, times)

    def __repr__(self) -> str:
        rows, m = self.readings.shape
        parts = [f"{self.n_sources} sources in {rows} samples of {m} channels"]
        parts.append(f"error variance {self.error_var.min():.2g} to {self.error_var.max():.2g}")
        parts += [f"set aside {', '.join(self.set_aside)}"] if self.set_aside else []
        parts += [f"too Gaussian {', '.join(source_names(self.too_gaussian))}"] if self.too_gaussian else []
        return f"Separation({'; '.join(parts + ([] if self.converged else ['not converged']))})"
