"""A linear fit: its coefficients, its predictions, and adding readings to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from unnoise.series import Labels, as_floats, as_table
from unnoise.trajectory.bases import Columns
from unnoise.trajectory.posterior import Evidence, Posterior, band_factor, mean_and_sd, posterior
from unnoise.trajectory.prediction import Prediction
from unnoise.trajectory.priors import Prior
from unnoise.trajectory.readings import Readings, checked_design, checked_readings, error_bars

BANDS = ("pointwise", "curve", "reading")


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit:
    """The posterior of the coefficients of a linear model.

    With p coefficients, `coef` is (p,) and `cov` (p, p). If y has d columns they are (p, d) and (d, p, p), and the
    single figures become vectors. With learnt noise, `cov` is the usual least-squares estimate: the scale matrix of
    Student's t with `dof` degrees of freedom.
    """

    basis: Columns
    priors: list[Prior]
    evidence: list[Evidence]
    labels: Labels
    has_error_bars: bool
    learns_scale: bool
    batches: tuple[Readings, ...]
    posteriors: list[Posterior] = field(init=False)

    def __post_init__(self) -> None:
        vars(self)["posteriors"] = [
            posterior(evidence, prior, self.basis, self.learns_scale, name)
            for evidence, prior, name in zip(self.evidence, self.priors, self.labels.names, strict=True)
        ]

    def _stacked(self, values: Sequence[Any], axis: int = -1) -> Any:
        return values[0] if self.labels.flat else np.stack(values, axis)

    @cached_property
    def coef(self) -> np.ndarray:
        pairs = zip(self.priors, self.posteriors, strict=True)
        return self._stacked([np.where(a.free, self.basis.reported(b.pairs), a.reported_fixed) for a, b in pairs])

    @cached_property
    def cov(self) -> np.ndarray:
        roots = [self.basis.transform.dot(found.root) for found in self.posteriors]
        return self._stacked([root.dot(root.T) for root in roots], 0)

    @property
    def sd(self) -> np.ndarray:
        """Of the coefficients."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1)).T

    @property
    def coef_interval(self) -> np.ndarray:
        """The 95% interval of each coefficient, along a last axis."""
        half = self.sd * self._stacked([band_factor(0.95, found.dof) for found in self.posteriors])
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    @property
    def dof(self) -> Any:
        """The degrees of freedom of the bands; inf with known error bars."""
        return self._stacked([found.dof for found in self.posteriors])

    @property
    def noise_sd(self) -> Any:
        """The learnt noise level, or the root mean square of the error bars times `error_scale`."""
        sizes = [math.sqrt(part.error_squares / part.count) if part.count else math.nan for part in self.evidence]
        return self.error_scale * self._stacked(sizes)

    @property
    def error_scale(self) -> Any:
        return self._stacked([found.scale for found in self.posteriors])

    @property
    def reduced_chi_square(self) -> Any:
        """About 1 if the model and the error bars are right. NaN where no reading is to spare."""
        return self._stacked(
            [f.chi_square / f.residual_dof if f.residual_dof > 1e-6 else math.nan for f in self.posteriors]
        )

    @property
    def readings(self) -> Readings:
        return Readings(*map(np.concatenate, zip(*self.batches, strict=True)))

    @property
    def residuals(self) -> np.ndarray:
        """The readings less their fitted values, in the order given."""
        x, y, _ = self.readings
        return self.labels.shaped(y - self.basis.matrix(x) @ np.column_stack([f.pairs[0] for f in self.posteriors]))

    def _points(self, x: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """Checked points, their times if they are times, and whether a single one was given."""
        size, values = len(self.basis.names), as_floats(x, "X")
        single = values.ndim == 0 or (values.ndim == 1 and size > 1)
        rows = checked_design(values.reshape(1, -1) if single else values)
        if rows.shape[1] != size:
            raise ValueError(f"X has {rows.shape[1]} columns; give {size}, as in the fit")
        if hasattr(x, "columns") and set(names := list(map(str, x.columns))) == set(self.basis.names):
            rows = rows[:, [names.index(name) for name in self.basis.names]]
        return rows, None, single

    def update(self, x: Any, y: Any, error_sd: Any = None) -> Self:
        """A new fit that includes more readings, at a cost that does not depend on the number before."""
        if (error_sd is not None) != self.has_error_bars:
            raise ValueError(f"the fit was made with{'' if self.has_error_bars else 'out'} error_sd; update it alike")
        points, _, single = self._points(x)
        values = as_table(as_floats(y, "y").reshape(1, -1) if single else y)[0]
        readings, batches = checked_readings(points, values, error_sd), list(self.batches)
        if values.shape[1] != len(self.priors):
            raise ValueError(f"y has {values.shape[1]} columns; give {len(self.priors)}, as in the fit")
        evidence = [before.plus(self.basis, self.priors[k], readings, k) for k, before in enumerate(self.evidence)]
        while batches and len(batches[-1].y) <= len(readings.y):  # so that n updates copy n log n rows
            readings = Readings(*map(np.concatenate, zip(batches.pop(), readings, strict=True)))
        return replace(self, evidence=evidence, batches=(*batches, readings))

    def predict(self, x: Any, *, band: str = "pointwise", level: float = 0.95, error_sd: Any = None) -> Prediction:
        """The fitted values at the rows of a design matrix, with a band that holds with probability `level`.

        "pointwise" bounds each value, "curve" all possible values at once, and "reading" a new reading whose error
        bar is `error_sd`, by default a typical one.
        """
        return self._predicted(x, 0, band, level, error_sd)

    def _predicted(self, x: Any, derivative: int, band: str, level: float, error_sd: Any) -> Prediction:
        if band not in BANDS:
            raise ValueError(f"band is {band!r}; give one of {', '.join(map(repr, BANDS))}")
        if derivative if band == "reading" else error_sd is not None:
            raise ValueError('error_sd goes with band="reading", which is for positions and not for derivatives')
        points, times, single = self._points(x)
        rows = self.basis.matrix(points, derivative)
        mean, sd = map(self._stacked, zip(*[mean_and_sd(found, rows) for found in self.posteriors], strict=True))
        if band == "reading" and error_sd is not None:
            noise = error_bars(error_sd, mean.reshape(len(mean), -1))[0].reshape(mean.shape)
            sd = np.sqrt(sd * sd + (noise * self.error_scale if self.has_error_bars else noise) ** 2)
        elif band == "reading":
            if np.isnan(self.noise_sd).any():
                raise ValueError("the fit has no readings to take a typical error bar from; give error_sd")
            sd = np.sqrt(sd * sd + self.noise_sd**2)
        unknowns = [self.basis.unknowns(prior.free, derivative) if band == "curve" else 1 for prior in self.priors]
        factor = self._stacked([band_factor(level, f.dof, k) for f, k in zip(self.posteriors, unknowns, strict=True)])
        index = x.index if not single and type(x).__module__.startswith("pandas") and hasattr(x, "iloc") else None
        labels = self.labels if index is None else replace(self.labels, index=index, library="pandas")
        pick: Any = 0 if single else slice(None)
        return Prediction(mean[pick], sd[pick], factor, band, level, times, labels=labels)

    def columns(self) -> dict[str, np.ndarray]:
        """One row for each coefficient of each column of y."""
        terms, names = self.basis.names, self.labels.names
        lower, upper = np.moveaxis(self.coef_interval, -1, 0)
        parts = {"coef": self.coef, "sd": self.sd, "lower": lower, "upper": upper}
        keys = {} if self.labels.flat else {"column": np.repeat(names, len(terms))}
        return keys | {"term": np.tile(terms, len(names))} | {name: v.T.ravel() for name, v in parts.items()}

    def to_frame(self) -> Any:
        """The coefficients with their 95% intervals. For fitted values use `predict(...).to_frame()`."""
        return self.labels.frame(self.columns())

    def plot(self) -> Any:
        """Draw the readings against their fitted values; return the Matplotlib figure."""
        from unnoise.report.trajectory import plot_linear_fit

        return plot_linear_fit(self)

    def __repr__(self) -> str:
        coef, sd = (values.reshape(len(values), -1).T for values in (self.coef, self.sd))
        parts = [
            f"{name}, {part.count} readings: "
            + ", ".join(
                f"[{term}] {c:.6g} ± {s:.2g}" for term, c, s in zip(self.basis.names, coef[k], sd[k], strict=True)
            )
            for k, (name, part) in enumerate(zip(self.labels.names, self.evidence, strict=True))
        ]
        return f"{type(self).__name__}({'; '.join(parts)})"
