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
_MAX_STEP = 2.0  # the longest plain step in a bounded or logarithmic coordinate
_SHORT = 0.3  # a step up to this long is Newton's to take, since no other length would do better
_LENGTHS = np.array([1.0, 1.7, 4.0, 0.5, 0.15, 0.02, 0.001, 1.0])[:, None]  # the last also zeroes falling noise levels
_RUNGS = np.array([0.0, 1.0, 2.5, 4.0, 5.5, 7.0, 9.0, 12.0])
_EDGE = 1 - 1e-7
_any = np.count_nonzero  # several times quicker than `any` on the few entries of a single fit


class Coordinates:
    """The map from unbounded, unit-free coordinates to the values of the unknowns, for a batch of problems."""

    def __init__(self, kinds: Sequence[str], start: np.ndarray, scale: np.ndarray) -> None:
        """`start` and `scale` are (problems, unknowns)."""
        self.kinds, self.start, self.scale = np.array(kinds), start, scale
        self.sd, self.real = self.kinds == "sd", self.kinds == "real"
        self.longest = np.where(self.real, np.inf, _MAX_STEP)
        self.others = [(kind, self.kinds == kind) for kind in set(kinds) - {"sd"}]

    @classmethod
    def of(cls, unknowns: Sequence[Unknown], problems: int = 1) -> "Coordinates":
        start, scale = np.array([[u.start for u in unknowns], [u.scale for u in unknowns]])[:, None].repeat(
            problems, axis=1
        )
        return cls([u.kind for u in unknowns], start, scale)

    def take(self, problems: np.ndarray | slice) -> "Coordinates":
        return Coordinates(self.kinds.tolist(), self.start[problems], self.scale[problems])

    def values(self, theta: np.ndarray, problems: np.ndarray) -> np.ndarray:
        """`theta` is (problems, trials, unknowns)."""
        scale = self.scale[problems][:, None]
        values = scale * np.sinh(np.minimum(np.abs(theta), 60.0))
        for kind, own in self.others:
            if kind == "real":
                found = self.start[problems][:, None] + scale * theta
            elif kind == "positive":
                found = np.exp(np.minimum(np.maximum(theta, -300.0), 300.0))
            else:
                found = _EDGE * np.tanh(theta) if kind == "correlation" else 0.5 + 0.5 * _EDGE * np.tanh(theta)
            np.copyto(values, found, where=own)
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


def usable(logliks: np.ndarray) -> np.ndarray:
    """With a very low number for NaN and for either infinity, which comes of variances that underflow."""
    return np.where(np.abs(logliks) < 1e300, logliks, -1e300)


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


class _Step(NamedTuple):
    """What the scores of a stencil say. One row for each problem."""

    move: np.ndarray  # Newton's, turned uphill
    promise: np.ndarray  # twice the rise that it would bring to a quadratic
    curvature: np.ndarray
    spacing: np.ndarray  # that suits the next stencil
    inside: np.ndarray  # every point had a likelihood
    sound: np.ndarray  # and the differences were narrow enough to trust
    concave: np.ndarray  # clearly, in every direction


def _rounding(loglik: np.ndarray) -> np.ndarray:
    return np.asarray(4e-15 * np.abs(loglik) + 1e-13)


def _newton_step(scores: np.ndarray, spacing: np.ndarray) -> _Step:
    p, level, inside = spacing.shape[1], scores[:, :1], scores.min(axis=1) > -1e299
    slopes = ((scores - level) * inside[:, None]) @ _stencil(p)[1]
    gradient, bend = slopes[:, :p], slopes[:, p:].reshape(-1, p, p)  # in units of the spacing
    own = np.abs(slopes[:, p :: p + 1]) + _rounding(level)
    size = own**-0.5
    eigenvalues, axes = np.linalg.eigh(bend * size[:, :, None] * size[:, None])
    along = np.vecmat(gradient * size, axes)
    newton = along / (np.abs(eigenvalues) + 1e-6)
    return _Step(
        np.matvec(axes, newton) * size * spacing,
        np.vecdot(along, newton),
        bend / (spacing[:, :, None] * spacing[:, None]),
        np.maximum(spacing * np.where(inside[:, None], np.minimum(_SPACING * size, 100.0), 0.1), 1e-13),
        inside,
        inside & (own.max(axis=1) < 100 * _SPACING**2),
        eigenvalues[:, 0] > 0.02,
    )


def _line(here: np.ndarray, move: np.ndarray, coordinates: Coordinates) -> np.ndarray:
    """Trials (problems, lengths, unknowns) along each move, once it is cut to a safe size."""
    longest = coordinates.longest
    if _any(np.abs(move) > longest):
        move = move / np.maximum(np.abs(move / longest).max(axis=1, keepdims=True) / 4, 1.0)
        move = np.minimum(np.maximum(move, -longest), longest)
    trials = here[:, None] + _LENGTHS * move[:, None]
    trials[:, -1] *= ~(coordinates.sd & (move * here < -0.25 * np.minimum(np.abs(here), here * here)))
    return np.asarray(trials)


def maximise(
    objective: Objective,
    coordinates: Coordinates,
    start: np.ndarray,
    iterations: int = MAX_ITERATIONS,
    gain: float = GAIN,
    skip: np.ndarray | None = None,
    tries: int = 1,
) -> Optimum:
    """Climb from the values `start` (problems, unknowns) to a maximum of each problem, except those to `skip`.

    Each run of `tries` problems is one problem from several starts. Those that fall behind, or join the leader, stop.
    """
    theta = coordinates.theta(start)  # always a point whose score is in `loglik`, once there is one
    (count, p), sd = theta.shape, coordinates.sd
    loglik, curvature, converged = np.full(count, -np.inf), np.zeros((count, p, p)), np.zeros(count, bool)
    active = np.arange(count) if skip is None else np.flatnonzero(~skip)
    # These have a row for each active problem. `leap` is a move that was taken on trust; `wary` ones take no more.
    spacing, leap = np.full((len(active), p), 2e-3), np.zeros((len(active), p))
    stalls, wary = np.zeros(len(active), np.int64), np.zeros(len(active), bool)
    offsets, widest = _stencil(p)[0], np.where(coordinates.real, 1e12, 0.05)

    def score(points: np.ndarray, problems: np.ndarray) -> np.ndarray:
        return usable(objective(coordinates.values(points, problems), problems))

    def take_best(trials: np.ndarray, problems: np.ndarray) -> np.ndarray:
        """Move to the best trial if it is higher. Gives its rise in any case."""
        scores = score(trials, problems)
        best = np.arange(len(problems)), scores.argmax(axis=1)
        rise = (highest := scores[best]) - loglik[problems]
        up = rise > 0 if _any(rise <= 0) else slice(None)
        theta[problems[up]], loglik[problems[up]] = trials[best][up], highest[up]
        return np.asarray(rise)

    for iteration in range(iterations):
        if not len(active):
            break
        here, around = theta[active] + leap, offsets * spacing[:, None]
        scores = score(here[:, None] + around, active)
        if _any(leap) and _any(fell := (scores[:, 0] <= loglik[active]) & leap.any(axis=1)):
            here[fell], wary[fell] = theta[active[fell]], True
            scores[fell] = score(here[fell, None] + around[fell], active[fell])
        step = _newton_step(scores, spacing)
        theta[active], loglik[active], curvature[active] = here, scores[:, 0], step.curvature

        # A short step on a concave surface needs no search. The next stencil checks it; the last gets one trial.
        short = (np.abs(step.move) < _SHORT * np.where(sd, np.minimum(np.abs(here), 1.0), 1.0)).all(axis=1)
        trusted, close = short & step.concave & ~wary, step.promise < 1e3 * gain
        rise, leap = step.promise / 2, step.move * (trusted & ~close)[:, None]
        if _any(last := trusted & close):
            rise[last] = take_best((here + step.move)[last, None], active[last])
        if _any(~trusted):
            searched = ~trusted if _any(trusted) else slice(None)
            rise[searched] = take_best(_line(here[searched], step.move[searched], coordinates), active[searched])

        spacing, stalls = np.minimum(step.spacing, widest), (stalls + 1) * (rise < 0.1 * gain)
        flat = close & step.concave & (np.abs(rise) < 1e3 * gain)
        done = (step.sound & (flat | (step.promise < gain))) | (stalls >= 4)
        if _any(done):
            escaped = _settle_zeros(score, theta, loglik, active[done], sd, curvature, gain)
            on_top = step.inside & (step.promise < 1e4 * gain + 1e3 * _rounding(scores[:, 0]))
            converged[active[done]], stalls[done] = on_top[done] & ~escaped, 0
            done[done] = ~escaped
        if tries > 1 and iteration >= 2:
            leaders = (loglik.reshape(-1, tries).argmax(axis=1) + np.arange(0, count, tries))[active // tries]
            apart = np.where(sd, np.abs(theta[active]) - np.abs(theta[leaders]), theta[active] - theta[leaders])
            behind = loglik[active] + 30 * np.maximum(rise, step.promise) + 1 < loglik[leaders]
            done |= (active != leaders) & ((behind & (iteration >= 5)) | (np.abs(apart).max(axis=1) < 0.3))
        if not _any(~done):
            break
        if _any(done):
            active, spacing, leap, stalls, wary = (rows[~done] for rows in (active, spacing, leap, stalls, wary))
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
    weak = sd & (curvature.diagonal(0, 1, 2)[problems] * np.minimum(theta[problems] ** 2, 1.0) < 0.05)
    for k in weak.any(axis=0).nonzero()[0]:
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
