"""When to measure. The covariance of a fit depends on the times and the error bars, but not on the readings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unnoise.models.parameters import checked_count
from unnoise.timeline import as_stamps
from unnoise.trajectory.bases import Functions, time_basis
from unnoise.trajectory.clock import Clock, checked_range, checked_times
from unnoise.trajectory.exchange import Problem, best_counts
from unnoise.trajectory.fitting import fit_trajectory
from unnoise.trajectory.path import Trajectory
from unnoise.trajectory.priors import settle_priors
from unnoise.trajectory.readings import checked_readings

CRITERIA = ("D", "A", "I")
CANDIDATES = 1001
HORIZON = np.linspace(0.0, 1.0, 101)  # by default, as shares of the range
MAX_READINGS = 10**7


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A schedule of readings, and how tight a fit to them will be."""

    times: np.ndarray  # sorted, with repeats
    criterion: str | None  # None for a schedule that was proposed
    horizon: np.ndarray  # the times at which the path matters
    fit: Trajectory = field(kw_only=True)  # to readings of 0; only its spread means anything

    @property
    def cov(self) -> np.ndarray:
        """Of the coefficients."""
        return self.fit.cov

    @property
    def sd(self) -> np.ndarray:
        return self.fit.sd

    def path_sd(self, t: Any, derivative: int = 0) -> np.ndarray:
        """The standard deviation that the fitted path, or a derivative of it, will have at times t."""
        return self.fit.predict(t, derivative=derivative).sd

    @property
    def rms_sd(self) -> float:
        """The root of the path's mean variance over the horizon, which the I criterion minimises."""
        return float(np.sqrt(np.mean(self.path_sd(self.horizon) ** 2)))

    @property
    def rmse(self) -> float:
        """The root mean square error over the horizon that one fit can expect. It is a little under `rms_sd`."""
        errors = self.fit.basis.matrix(self.fit.clock.offsets(self.horizon)) @ self.fit.posteriors[0].root
        squares = np.linalg.svd(errors, compute_uv=False) ** 2
        if not squares.any():
            return 0.0
        # E sqrt(X) is the integral of (1 - E exp(-s X)) s^-1.5 / (2 sqrt(pi)), here over log s.
        s, step = np.exp(np.arange(-60.0, 60.0, 0.25)), 0.25
        lost = -np.expm1(-0.5 * np.log1p(2 * np.outer(s, squares / squares.sum())).sum(axis=1))
        return float(self.rms_sd * step * np.sum(lost / np.sqrt(s)) / (2 * np.sqrt(np.pi)))

    def columns(self) -> dict[str, np.ndarray]:
        """Each distinct time, the readings to take then, and the path's standard deviation there."""
        times, counts = np.unique(self.times, return_counts=True)
        return {"time": times, "readings": counts, "path_sd": self.path_sd(times)}

    def to_frame(self) -> Any:
        return self.fit.labels.frame(self.columns())

    def plot(self) -> Any:
        """Draw the path's standard deviation and the times of the readings; return the Matplotlib figure."""
        from unnoise.report.trajectory import plot_plan

        return plot_plan(self)

    def __repr__(self) -> str:
        times, counts = np.unique(self.times, return_counts=True)
        shown = [
            f"{n} at {t if times.dtype.kind == 'M' else format(t, '.10g')}"
            for t, n in zip(times[:6], counts, strict=False)
        ]
        kind = f"{self.criterion}-optimal" if self.criterion else "proposed"
        return f"Plan({kind}: {', '.join(shown)}{', ...' * (len(times) > 6)}; expected RMSE {self.rmse:.4g})"


def plan_measurements(
    n: int | None = None,
    between: Any = None,
    *,
    times: Any = None,
    criterion: str = "D",
    degree: int = 2,
    basis: Functions | None = None,
    error_sd: Any = 1.0,
    prior_cov: Any = None,
    fixed: Mapping[Any, Any] | None = None,
    candidates: Any = None,
    repeats: bool = True,
    horizon: Any = None,
    origin: Any = None,
    rng: int | np.random.Generator | None = 0,
) -> Plan:
    """Choose the times of n readings `between=(start, end)`, or judge a proposed schedule of `times`.

    "D" minimises the determinant of the coefficients' covariance, "A" its trace, and "I" the path's mean variance
    over the `horizon`: times, by default 101 evenly spaced over the range. Readings are placed among `candidates`,
    by default 1001 evenly spaced; without `repeats`, at most one at each. `error_sd` is a number, a function of
    time, or one value for each candidate or proposed time. The model's arguments are those of `fit_trajectory`.
    """
    if (n is None) == (times is None) or (times is None and between is None and candidates is None):
        raise ValueError("give n with between=(start, end) or candidates to choose times, or times= to judge them")
    if criterion not in CRITERIA:
        raise ValueError(f"criterion is {criterion!r}; give one of {', '.join(map(repr, CRITERIA))}")
    listed = times if times is not None else candidates
    stamps = as_stamps(between, "between") if listed is None else checked_times(listed, "candidates" if n else "times")
    if not stamps.size:
        raise ValueError("there are no times to measure at; give at least one")
    clock = Clock.of(stamps, origin)
    offsets = clock.offsets(stamps)
    low, high = (offsets.min(), offsets.max()) if between is None else checked_range(clock, between, "between")
    if listed is None:
        stamps = clock.stamps(np.linspace(low, high, CANDIDATES))
    horizon = clock.stamps(low + (high - low) * HORIZON) if horizon is None else as_stamps(horizon, "horizon")
    sd = error_sd(stamps) if callable(error_sd) else 1.0 if error_sd is None else error_sd
    if n is not None:
        offsets = clock.offsets(stamps)
        sd = checked_readings(offsets, np.zeros((len(stamps), 1)), sd).sd[:, 0]
        functions, (prior,) = settle_priors(time_basis(degree, basis, offsets, clock.zero), 1, None, prior_cov, fixed)
        most = MAX_READINGS if repeats else len(stamps)
        if checked_count(n, "n") > most:
            raise ValueError(f"n is {n}; give at most {most}" + ("" if repeats else ", the number of candidates"))
        rows, known = (functions.matrix(offsets) / sd[:, None])[:, prior.free], prior.rows[:, prior.free]
        target = functions.transform if criterion == "A" else functions.matrix(clock.offsets(horizon))
        problem = _whitened(rows, known, None if criterion == "D" else target[:, prior.free], repeats)
        chosen = np.repeat(np.arange(len(stamps)), best_counts(problem, int(n), np.random.default_rng(rng)))
        stamps, sd = stamps[chosen], sd[chosen]
    model: dict[str, Any] = {"basis": basis, "prior_cov": prior_cov, "fixed": fixed, "origin": clock.origin}
    fit = fit_trajectory(stamps, np.zeros(len(stamps)), degree, error_sd=sd, **model)
    stamps = np.sort(stamps) if np.any(stamps[1:] < stamps[:-1]) else stamps.copy()
    return Plan(stamps, None if n is None else criterion, horizon, fit=fit)


def _whitened(rows: np.ndarray, known: np.ndarray, target: np.ndarray | None, repeats: bool) -> Problem:
    """The problem in coefficients for which the prior and one average reading give unit information."""
    triangle = np.asarray(np.linalg.qr(np.vstack([known, rows / np.sqrt(len(rows))]), mode="r"))
    if not triangle.size:
        raise ValueError("every coefficient is fixed, so no schedule is better than another")
    if len(triangle) < rows.shape[1] or (np.abs(np.diag(triangle)) <= 1e-13 * np.abs(triangle).max(axis=0)).any():
        raise ValueError(f"no readings at these times can determine the {rows.shape[1]} coefficients; give a prior")
    change = np.linalg.inv(triangle)
    weight = None if target is None else (target @ change).T @ (target @ change)
    return Problem(rows @ change, (known @ change).T @ (known @ change), weight, repeats)
