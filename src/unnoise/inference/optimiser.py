"""Newton's method for many small likelihoods at once.

The kernels score eight trial models for the price of one or two, so derivatives come from differences and the line
search tries all its lengths together. SciPy's optimisers ask for one point at a time, and for one problem.

Coordinates are free of units. A standard deviation is scale * sinh(theta): like a logarithm while it is large, and
even about 0, so that a variance that belongs at zero is an ordinary maximum.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from unnoise.models.parameters import Unknown

# Maps values (problems, trials, unknowns), and the indices of those problems, to log-likelihoods (problems, trials).
Objective = Callable[[np.ndarray, np.ndarray], np.ndarray]

MAX_ITERATIONS = 200
GAIN = 1e-7  # converged once Newton's step promises less log-likelihood than this
_SPACING = 0.005  # of differences, in standard errors
_LONGEST = 2.0  # the longest plain step in a bounded or logarithmic coordinate
_LENGTHS = np.array([1.0, 1.7, 4.0, 0.5, 0.15, 0.02, 0.001, 1.0])[:, None]  # the last also zeroes falling noise levels
_RUNGS = np.array([0.0, 1.0, 2.5, 4.0, 5.5, 7.0, 9.0, 12.0])
_EDGE = 1 - 1e-7


class Coordinates:
    """The map from unbounded, unit-free coordinates to the values of the unknowns, for a batch of problems."""

    def __init__(self, kinds: Sequence[str], start: np.ndarray, scale: np.ndarray) -> None:
        """`start` and `scale` are (problems, unknowns)."""
        self.kinds, self.start, self.scale = np.array(kinds), start, scale
        self.sd, self.real = self.kinds == "sd", self.kinds == "real"
        self.others = [(kind, self.kinds == kind) for kind in set(kinds) - {"sd"}]

    @classmethod
    def of(cls, unknowns: Sequence[Unknown], problems: int = 1) -> "Coordinates":
        start, scale = np.array([[u.start for u in unknowns], [u.scale for u in unknowns]])[:, None].repeat(
            problems, axis=1
        )
        return cls([u.kind for u in unknowns], start, scale)

    def values(self, theta: np.ndarray, problems: np.ndarray) -> np.ndarray:
        """`theta` is (problems, trials, unknowns)."""
        scale = self.scale[problems, None]
        values = scale * np.sinh(np.minimum(np.abs(theta), 60.0))
        for kind, own in self.others:
            part = theta[..., own]
            if kind == "real":
                values[..., own] = self.start[problems, None][..., own] + scale[..., own] * part
            elif kind == "positive":
                values[..., own] = np.exp(np.clip(part, -300, 300))
            else:
                values[..., own] = _EDGE * np.tanh(part) if kind == "correlation" else 0.5 + 0.5 * _EDGE * np.tanh(part)
        return np.asarray(values)

    def theta(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`, for one point (problems, unknowns) in each problem."""
        theta = np.arcsinh(values / self.scale)
        for kind, own in self.others:
            part = values[:, own]
            if kind == "real":
                theta[:, own] = (part - self.start[:, own]) / self.scale[:, own]
            elif kind == "positive":
                theta[:, own] = np.log(part)
            else:
                theta[:, own] = np.arctanh(
                    np.clip(part if kind == "correlation" else 2 * part - 1, -0.999999, 0.999999)
                )
        return np.asarray(theta)


class Optimum(NamedTuple):
    """One row for each problem."""

    theta: np.ndarray
    values: np.ndarray
    loglik: np.ndarray
    curvature: np.ndarray  # minus the Hessian in theta
    converged: np.ndarray


@cache
def _stencil(p: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets at which to score, and the matrix that turns those scores into a gradient and minus a Hessian."""
    unit, (i, j) = np.eye(p), np.triu_indices(p, 1)
    offsets = np.vstack([np.zeros(p), unit, -unit, unit[i] + unit[j], -unit[i] - unit[j]])
    pick = np.eye(len(offsets))
    centre, up, down, both = pick[0], pick[1 : p + 1], pick[p + 1 : 2 * p + 1], sum(np.split(pick[2 * p + 1 :], 2))
    curvature = np.zeros((p, p, len(offsets)))
    curvature[range(p), range(p)] = 2 * centre - up - down
    curvature[i, j] = curvature[j, i] = (up[i] + up[j] + down[i] + down[j] - both) / 2 - centre
    return offsets, np.vstack([(up - down) / 2, curvature.reshape(p * p, -1)]).T.copy()


def maximise(
    objective: Objective,
    coordinates: Coordinates,
    start: np.ndarray,
    iterations: int = MAX_ITERATIONS,
    gain: float = GAIN,
    skip: np.ndarray | None = None,
    rivals: int = 1,
) -> Optimum:
    """Climb from the values `start` (problems, unknowns) to a maximum of each problem, except those to `skip`.

    Each run of `rivals` problems is one problem from several starts. Those that fall behind, or join the leader, stop.
    """
    theta = coordinates.theta(start)
    (count, p), sd = theta.shape, coordinates.sd
    offsets, differences = _stencil(p)
    loglik, curvature, converged = np.full(count, -np.inf), np.zeros((count, p, p)), np.zeros(count, bool)
    spacing, stalls, active = np.full((count, p), 2e-3), np.zeros(count, np.int64), np.arange(count)
    active = active if skip is None else active[~skip]
    widest, longest = np.where(coordinates.real, 1e12, 0.05), np.where(coordinates.real, np.inf, _LONGEST)

    def score(points: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmax(objective(coordinates.values(points, problems), problems), -1e300))

    for iteration in range(iterations):
        if not len(active):
            break
        here, h = theta[active], spacing[active]
        scores = score(here[:, None] + offsets * h[:, None], active)
        level = scores[:, 0]
        inside = scores.min(axis=1) > -1e299
        slopes = ((scores - level[:, None]) * inside[:, None]) @ differences
        gradient, bend = slopes[:, :p], slopes[:, p:].reshape(-1, p, p)  # in units of h
        noise = 4e-15 * np.abs(level[:, None]) + 1e-13
        own = np.abs(slopes[:, p :: p + 1]) + noise
        size = own**-0.5
        eigenvalues, axes = np.linalg.eigh(bend * size[:, :, None] * size[:, None])
        along = ((gradient * size)[:, None] @ axes)[:, 0]
        newton = along / (np.abs(eigenvalues) + 1e-6)
        move = (axes @ newton[:, :, None])[:, :, 0] * size * h
        promise = (along * newton).sum(axis=1)
        loglik[active], curvature[active] = level, bend / (h[:, :, None] * h[:, None])
        change = np.where(inside[:, None], np.minimum(_SPACING * size, 100.0), 0.1)
        spacing[active] = np.minimum(np.maximum(h * change, 1e-13), widest)
        sound = inside & (own.max(axis=1) < 100 * _SPACING**2)  # the differences were narrow enough to trust

        move = np.minimum(
            np.maximum(move / np.maximum(np.abs(move / longest).max(axis=1, keepdims=True) / 4, 1.0), -longest), longest
        )
        trials = here[:, None] + _LENGTHS * move[:, None]
        trials[:, -1] *= ~(sd & (move * here < -0.25 * np.minimum(np.abs(here), here * here)))
        scores = score(trials, active)
        best = scores.argmax(axis=1)
        rows = np.arange(len(active))
        rise = scores[rows, best] - level
        better = rise > 0
        theta[active[better]], loglik[active[better]] = trials[rows, best][better], (level + rise)[better]
        stalls[active] = (stalls[active] + 1) * (rise < 0.1 * gain)
        flat = sound & (promise < 1e3 * gain) & (np.abs(rise) < 1e3 * gain) & (eigenvalues[:, 0] > 0.02)
        done = flat | (sound & (promise < gain)) | (stalls[active] >= 4)
        if done.any():
            finished = active[done]
            converged[finished] = (inside & (promise < 1e4 * gain + 1e3 * noise[:, 0]))[done]
            escaped = _settle_zeros(score, theta, loglik, finished, sd, curvature, gain)
            converged[finished[escaped]], stalls[finished] = False, 0
            done[np.flatnonzero(done)[escaped]] = False
        if rivals > 1 and iteration >= 2:
            leaders = (loglik.reshape(-1, rivals).argmax(axis=1) + np.arange(0, count, rivals))[active // rivals]
            apart = np.where(sd, np.abs(theta[active]) - np.abs(theta[leaders]), theta[active] - theta[leaders])
            behind = loglik[active] + 30 * np.maximum(rise, promise) + 1 < loglik[leaders]
            done |= (active != leaders) & ((behind & (iteration >= 5)) | (np.abs(apart).max(axis=1) < 0.3))
        active = active[~done]
    return Optimum(theta, coordinates.values(theta[:, None], np.arange(count))[:, 0], loglik, curvature, converged)


def _settle_zeros(
    score: Objective,
    theta: np.ndarray,
    loglik: np.ndarray,
    problems: np.ndarray,
    sd: np.ndarray,
    curvature: np.ndarray,
    gain: float,
) -> np.ndarray:
    """Try each ill-determined noise level at zero and at rising sizes. Say which problems found higher ground.

    Near zero the slope vanishes, whether or not that is where the noise level belongs.
    """
    escaped = np.zeros(len(problems), bool)
    weak = sd & (np.diagonal(curvature[problems], axis1=1, axis2=2) * np.minimum(theta[problems] ** 2, 1.0) < 0.05)
    for k in np.flatnonzero(weak.any(axis=0)):
        own = problems[weak[:, k]]
        trials = theta[own, None].repeat(len(_RUNGS), axis=1)
        trials[:, :, k] = _RUNGS
        scores = score(trials, own)
        higher = scores.max(axis=1) > np.maximum(loglik[own], scores[:, 0]) + 10 * gain
        best = np.where(higher, scores.argmax(axis=1), 0)
        found = scores[np.arange(len(own)), best]
        taken = higher | (found > loglik[own] - gain)
        escaped[weak[:, k]] |= taken & (found > loglik[own] + 10 * gain)
        theta[own[taken], k], loglik[own[taken]] = _RUNGS[best[taken]], found[taken]
    return escaped
