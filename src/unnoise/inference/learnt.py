"""The result of a fit: what was learnt, how surely, and whether the model suits the readings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unnoise.inference.diagnostics import Diagnostics, diagnose
from unnoise.inference.doubt import Rival, plausible_values
from unnoise.inference.optimiser import Coordinates, Objective, Optimum
from unnoise.models.base import Model
from unnoise.series import Labels


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model with its free values learnt.

    Any verb takes a Fit in place of a model. Its bands, unlike those of `model`, allow for doubt about the values.
    """

    model: Any
    params: dict[str, float]
    loglik: float
    converged: bool
    raw: dict[str, float] = field(kw_only=True, default_factory=dict)  # as the optimiser had them, to start from again
    find_errors: Callable[[], dict[str, float]] = field(kw_only=True)
    find_residuals: Callable[[], np.ndarray] = field(kw_only=True)
    find_rivals: Callable[[], list[Rival]] = field(kw_only=True, default=list)

    @cached_property
    def standard_errors(self) -> dict[str, float]:
        """From the curvature of the likelihood. NaN for a noise level at zero; inf for what the data leave open."""
        return self.find_errors()

    @cached_property
    def residuals(self) -> np.ndarray:
        """Innovations over their standard deviations, (rows, sensors) in time order: N(0, 1) if the model is right."""
        return self.find_residuals()

    @cached_property
    def rivals(self) -> list[Rival]:
        """Pairs (weight, model) that the readings also allow; none where the learnt values are sure."""
        return self.find_rivals()

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.residuals, len(self.params))

    def summary(self) -> str:
        """What was learnt and whether the model fits, in plain words."""
        lines = [f"Model: {getattr(self.model, 'title', self.model)}", f"Log-likelihood: {self.loglik:.8g}"]
        width = max(map(len, self.params), default=0)
        for name, value in self.params.items():
            error = self.standard_errors[name]
            doubt = (
                f"+- {error:.2g}"
                if np.isfinite(error)
                else "(at zero)"
                if value == 0
                else "(not determined by the data)"
            )
            lines.append(f"  {name:<{width}}  {value:.6g} {doubt}")
        if not self.converged:
            lines.append("The fit did not converge: these values are not a maximum of the likelihood.")
        return "\n".join(lines + self.diagnostics.sentences())

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what the finders give, so that a fit can return from another process."""
        found: dict[str, Any] = {
            "find_errors": self.standard_errors,
            "find_residuals": self.residuals,
            "find_rivals": self.rivals,
        }
        return vars(self) | {name: value.copy for name, value in found.items()}

    def to_frame(self) -> Any:
        table = {
            "parameter": self.params,
            "value": self.params.values(),
            "standard_error": self.standard_errors.values(),
        }
        return Labels().frame({name: np.array(list(column)) for name, column in table.items()})

    def plot(self) -> Any:
        """Draw the standardised innovations, their spread and their autocorrelation."""
        from unnoise.report.estimate import plot_residuals

        return plot_residuals(self.residuals)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.5g}" for name, value in self.params.items())
        verdict = "converged" if self.converged else "NOT converged"
        return f"{type(self).__name__}({values}; loglik {self.loglik:.8g}; {verdict})"


def standard_errors(model: Model, coordinates: Coordinates, optimum: Optimum, problem: int = 0) -> dict[str, float]:
    """Carry the curvature at a maximum over to the values as `model.named` states them."""
    theta, curvature, p = optimum.theta[problem], optimum.curvature[problem], optimum.theta.shape[1]
    points = coordinates.values(theta + 1e-6 * np.vstack([np.eye(p), -np.eye(p)])[None], np.array([problem]))[0]
    stated = np.array([list(model.named(point).values()) for point in points])
    inner = ~(coordinates.sd & (theta == 0))
    slopes = ((stated[:p] - stated[p:]) / 2e-6)[inner]
    size = (np.abs(np.diagonal(curvature)[inner]) + 1e-300) ** -0.5
    eigenvalues, axes = np.linalg.eigh(curvature[np.ix_(inner, inner)] * size[:, None] * size)
    along, pinned = axes.T @ (slopes * size[:, None]), eigenvalues > 5e-4
    errors = np.sqrt((along[pinned] ** 2 / eigenvalues[pinned, None]).sum(axis=0))
    loose = (along[~pinned] ** 2).sum(axis=0) > 1e-3 * (along**2).sum(axis=0)
    errors = np.where(loose, np.inf, np.where(slopes.any(axis=0), errors, np.nan))
    return dict(zip(model.named(optimum.values[problem]), errors.tolist(), strict=True))


def as_fit(
    model: Model,
    coordinates: Coordinates,
    optimum: Optimum,
    residuals: Callable[[Any], np.ndarray],
    problem: int = 0,
    objective: Objective | None = None,
) -> Fit:
    """The Fit of one problem. `residuals` maps the fitted model to its standardised innovations.

    With the `objective` that was maximised, for a single problem, the fit can find its rivals.
    """
    values = optimum.values[problem]
    fitted = model.with_values(values)

    def rivals() -> list[Rival]:
        rows = [] if objective is None else list(plausible_values(objective, coordinates, optimum))
        return [Rival(1 / len(rows), model.with_values(row)) for row in rows]

    return Fit(
        fitted,
        model.named(values),
        float(optimum.loglik[problem]),
        bool(optimum.converged[problem]),
        raw=dict(zip(model.free, values.tolist(), strict=True)),
        find_errors=lambda: standard_errors(model, coordinates, optimum, problem) if len(values) else {},
        find_residuals=lambda: residuals(fitted),
        find_rivals=rivals,
    )
