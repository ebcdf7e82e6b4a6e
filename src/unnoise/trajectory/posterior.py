"""The posterior of the coefficients of one dimension."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from unnoise._kernels.least_squares import accumulate, solve
from unnoise.trajectory.bases import Columns, for_kernel
from unnoise.trajectory.priors import Prior
from unnoise.trajectory.readings import Readings


class Undetermined(ValueError):
    """The readings and the prior leave a coefficient, or the noise, unknown."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the readings say: their sums of products, as (high, low) parts."""

    sums: np.ndarray
    count: int = 0
    error_squares: float = 0.0

    @classmethod
    def none(cls, prior: Prior) -> "Evidence":
        size = prior.size + 1
        return cls(np.zeros((2, size, size)))

    def plus(self, basis: Columns, prior: Prior, readings: Readings, column: int) -> "Evidence":
        """With one column of more readings."""
        if not len(readings.y):
            return self
        sums, y, sd = self.sums.copy(), for_kernel(readings.y[:, column]), readings.sd[:, column]
        sd = for_kernel(sd if sd.strides[0] else sd[:1])  # one number stands for all where none were given
        count = basis.add(sums, readings.x, prior.fixed, y, sd)
        seen = sd if count == len(y) or len(sd) < len(y) else sd[y == y]
        squares = float(np.vdot(seen, seen)) * count / max(len(seen), 1)
        return Evidence(sums, self.count + count, self.error_squares + squares)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Working coefficients are `pairs.sum(0) + root @ z`, with z standard normal, or Student's t with `dof`."""

    pairs: np.ndarray
    root: np.ndarray
    dof: float
    scale: float  # of the error bars; the noise level itself where there are none
    chi_square: float  # of the readings, with their error bars as given
    residual_dof: float


def _solved(evidence: Evidence, prior: Prior, basis: Columns, scale: float, dof_known: bool) -> Posterior:
    free, size, sums = prior.free, prior.size, evidence.sums
    if len(prior.rows):
        sums = sums.copy()
        accumulate(sums, prior.rows, False, 0.0, 1.0, prior.fixed, prior.targets, np.array([1.0 / scale]))
    coef, triangle = np.zeros((2, size)), np.zeros((size, size))
    dependent, squares = solve(sums, coef, triangle)
    if dependent >= 0:
        raise Undetermined(
            f"the readings do not determine the coefficient of {basis.names[np.flatnonzero(free)[dependent]]}: over "
            f"them it is a combination of the terms before it; give at least {size - len(prior.rows)} readings that "
            "differ in time or in X, or drop the term, fix it, or give it a prior"
        )
    pairs, root = coef, triangle
    if size < len(free):
        pairs, root = np.stack([prior.fixed, np.zeros(len(free))]), np.zeros((len(free), size))
        pairs[:, free], root[free] = coef, triangle
    left = float(evidence.count - size)
    if len(prior.rows):
        squares = max(squares - scale**2 * float(np.sum((prior.rows @ pairs[0] - prior.targets) ** 2)), 0.0)
        left += scale**2 * float(np.sum((prior.rows @ root) ** 2))
    if dof_known:
        return Posterior(pairs, root, math.inf, 1.0, squares, left)
    learnt = math.sqrt(squares / left)
    return Posterior(pairs, root * learnt, left, learnt, squares, left)


def posterior(evidence: Evidence, prior: Prior, basis: Columns, learn_scale: bool, name: str) -> Posterior:
    """With `learn_scale` the noise level maximises the marginal likelihood, and the posterior is Student's t."""
    size = prior.size
    needed = size + 1 if learn_scale else size - len(prior.rows)
    if evidence.count < needed:
        what = f"{size} coefficients and the noise level" if learn_scale else f"{needed} coefficients with a flat prior"
        raise Undetermined(
            f"{name} has {evidence.count} readings, and {what} need at least {needed}; give more readings, "
            f"fewer terms, or {'error_sd' if learn_scale else 'a prior'}"
        )
    if not (learn_scale and len(prior.rows)):
        return _solved(evidence, prior, basis, 1.0, not learn_scale)
    scale = math.sqrt(evidence.sums[0, -1, -1] / evidence.count) or 1.0
    try:  # from the readings' own answer where they have one
        flat = replace(prior, rows=prior.rows[:0], targets=prior.targets[:0])
        found = _solved(evidence, flat, basis, 1.0, False)
    except Undetermined:
        found = _solved(evidence, prior, basis, scale, False)
    for _ in range(200):
        scale = found.scale
        if scale == 0 or abs((found := _solved(evidence, prior, basis, scale, False)).scale - scale) < 1e-12 * scale:
            break
    return found


@lru_cache
def band_factor(level: float, dof: float, unknowns: int = 1) -> float:
    """The standard deviations that hold one quantity, or every combination of `unknowns` of them at once."""
    from scipy.special import chdtri, fdtri, ndtri, stdtrit

    if not 0 < level < 1:
        raise ValueError(f"level is {level}; give a probability between 0 and 1, such as 0.95")
    if unknowns <= 1:
        return float(ndtri((1 + level) / 2) if math.isinf(dof) else stdtrit(dof, (1 + level) / 2))
    return math.sqrt(chdtri(unknowns, 1 - level) if math.isinf(dof) else unknowns * fdtri(unknowns, dof, level))


def mean_and_sd(found: Posterior, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the combinations of working coefficients in `rows`."""
    parts = found.root.T.dot(rows.T)
    parts *= parts
    return rows.dot(found.pairs[0]), np.sqrt(np.add.reduce(parts))
