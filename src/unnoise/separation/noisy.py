"""Maximum likelihood for x = A s + noise, with independent sources and one noise variance for each sensor."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from unnoise._kernels.squares import noise_prior
from unnoise.separation.ascent import ascend
from unnoise.separation.blocks import Blocks
from unnoise.separation.curvature import Curvature, Stiffness
from unnoise.separation.densities import Prior, mixtures_of, starting_densities
from unnoise.separation.energy import FreeEnergy
from unnoise.separation.geometry import REPULSION, SILENCE, Geometry, split
from unnoise.separation.ica import Solution
from unnoise.separation.matrices import identity, inverse, unit_rows


class Problem:
    """The penalised log-likelihood per sample, of a vector of loadings, log noise variances and densities."""

    def __init__(self, blocks: Blocks, sensors: np.ndarray, prior: Prior) -> None:
        self.blocks, self.sensors, self.prior, self.rows = blocks, sensors, prior, blocks.worth
        self.m, self.n = len(sensors), len(prior.centre)
        # A step that gains this much moves the answer by a small part of its sampling error. Where neighbouring
        # samples depend on each other, the last gains come from fitting slow drifts, and are worth still less.
        slack = math.sqrt(blocks.rows / blocks.worth)
        self.tolerance = 3e-3 * slack * (self.m * self.n + prior.centre.size) / blocks.worth
        self.cov, self.energy = blocks.second_moments(), FreeEnergy(blocks, self.n, slack * self.tolerance)
        self.stiffness = Stiffness(prior, self.m, blocks.worth)

    def __call__(self, position: np.ndarray) -> "NoisyFit | None":
        loadings, log_noise, _ = split(position, self.m, self.n)
        geometry = Geometry(loadings, np.exp(log_noise), self.sensors)
        fit = NoisyFit(self, position, geometry) if geometry.feasible else None
        return fit if fit and math.isfinite(fit.value) else None


class NoisyFit:
    """One point of a problem. Its derivatives are worked out when a search asks for them."""

    converged = False

    def __init__(self, problem: Problem, position: np.ndarray, geometry: Geometry) -> None:
        self.problem, self.position, self.geometry = problem, position, geometry
        _, log_noise, parameters = split(position, problem.m, problem.n)
        self.mixtures, self.jacobian = mixtures_of(parameters)
        self.wiener = geometry.root @ geometry.unmixing
        self.energy = problem.energy(self.wiener, geometry.error, self.mixtures)

        gaussian = geometry.log_det + np.vdot(geometry.unmixing @ problem.cov, geometry.unmixing)
        gaussian += np.vdot(geometry.residual, problem.cov) if problem.m > problem.n else 0
        self.loglik = float(self.energy.value - 0.5 * gaussian)  # per sample, and up to a constant
        strayed, self.by_noise_prior = parameters - problem.prior.centre, np.empty(problem.m)
        self.restoring = np.matvec(problem.prior.precision, strayed)
        log_prior = noise_prior(log_noise, self.by_noise_prior) - 0.5 * np.vdot(strayed, self.restoring)
        log_prior += 2 * REPULSION * math.fsum(map(math.log, geometry.roots.tolist()))
        self.value = self.loglik + float(log_prior) / problem.rows

    @cached_property
    def gradient(self) -> np.ndarray:
        geometry, energy, cov, rows = self.geometry, self.energy, self.problem.cov, self.problem.rows
        unmixing, error, vectors, leaks = geometry.unmixing, geometry.error, geometry.vectors, geometry.leaks
        by_unmixing = geometry.root @ energy.by_wiener - unmixing @ cov
        by_error = energy.by_error + geometry.root_change(vectors.T @ energy.by_wiener @ unmixing.T @ vectors)
        by_error = by_error + by_error.T - (vectors * (2 * REPULSION / rows / (1 - geometry.shares))) @ vectors.T
        by_loadings = -unmixing.T @ (identity(len(error)) + by_unmixing @ unmixing.T + by_error @ error)
        by_noise = 0.5 * np.vecdot(leaks.T, leaks.T @ by_error)
        by_noise += self.by_noise_prior / rows
        if self.problem.m > self.problem.n:
            left = geometry.residual @ geometry.axes
            by_loadings += geometry.residual @ (by_unmixing.T @ error + cov @ unmixing.T)
            by_noise += (left * (0.5 * (cov @ left - geometry.axes) - by_unmixing.T @ leaks)).sum(0)
        by_density = np.vecmat(energy.by_mixture, self.jacobian) - self.restoring / rows
        return np.concatenate([by_loadings.ravel(), by_noise, by_density.ravel()])

    @cached_property
    def curvature(self) -> Curvature:
        by_noise = split(self.gradient, self.problem.m, self.problem.n)[1]
        return Curvature(self.geometry, self.energy, self.jacobian, self.problem.stiffness, by_noise)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.curvature.solve(vector)

    def reach(self, step: np.ndarray) -> float:
        turn, noise, density = split(step, self.problem.m, self.problem.n)
        return float(
            np.abs(np.concatenate([4 * (self.geometry.unmixing @ turn), noise / 2, density / 1.5], None)).max()
        )

    @property
    def kappas(self) -> np.ndarray:
        return 1 + self.energy.excess_information

    def noise_doubt(self) -> float:
        """The standard error of the mean log noise variance."""
        return math.sqrt(max(inverse(self.curvature.noise_information).sum(), 0) / self.problem.rows) / self.problem.m


def _climb(problem: Problem, start: np.ndarray, tick: Callable[[], None]) -> NoisyFit:
    fit, converged = ascend(problem, start, problem.tolerance, 400, tick)
    fit.converged = converged
    return fit


def fit_noisy(
    blocks: Blocks,
    sensors: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    shapes: np.ndarray,
    tick: Callable[[], None],
) -> NoisyFit:
    """Climb from the loadings that ICA found. The starting noise is cut down until it leaves room for the sources."""
    room = 0.5 if len(sensors) == len(shapes) else 0.9
    noise = noise * min(1.0, room / Geometry(loadings, noise, sensors).shares[-1])
    parameters, prior = starting_densities(shapes)
    start = np.concatenate([loadings.ravel(), np.log(noise), parameters.ravel()])
    sample = blocks.head(max(10_000, 400 * len(sensors)))  # on which most of the way is climbed
    if sample is not blocks:
        rough = Problem(sample, sensors, prior)
        start = ascend(rough, start, 5 * rough.tolerance, 100, tick)[0].position
    return _climb(Problem(blocks, sensors, prior), start, tick)


def _silenced(fit: NoisyFit, loadings: np.ndarray | None = None) -> np.ndarray:
    position = fit.position.copy()
    own_loadings, log_noise, _ = split(position, fit.problem.m, fit.problem.n)
    log_noise[:] = SILENCE
    if loadings is not None:
        own_loadings[:] = loadings
    return position


def evidence_of_noise(fit: NoisyFit, noiseless: NoisyFit) -> float:
    """The gain in log-likelihood from the noise, scaled so that chance gives about 0 and seldom 1.

    The more noise is claimed, the more a false claim would cost, and the more gain is asked for.
    """
    return float(((fit.loglik - noiseless.loglik) * fit.problem.rows + 1) / (3 + 10 * fit.geometry.shares[-1]))


def noiseless_rival(fit: NoisyFit, tick: Callable[[], None]) -> NoisyFit | None:
    """The best fit without noise, if the data cannot tell that there is any."""
    drowned = fit.geometry.shares[-1] > 0.55 and fit.problem.rows >= 150  # with fewer rows the prior alone can do that
    if fit.problem.m > fit.problem.n or drowned or fit.noise_doubt() < 0.15:
        return None
    rival = _climb(fit.problem, _silenced(fit), tick)
    return rival if evidence_of_noise(fit, rival) < 1 else None


def beats_ica(fit: NoisyFit, plain: Solution) -> bool:
    """Whether a noiseless fit is further from plain ICA than two equally good estimates would be."""
    loadings = fit.geometry.loadings
    scales = (plain.unmixing @ loadings).diagonal()
    other = fit.problem(_silenced(fit, inverse(plain.unmixing) * scales)) if scales.min() > 0.1 else None
    n, blocks = fit.problem.n, fit.problem.blocks
    return other is None or (fit.value - other.value) * blocks.rows / blocks.memory > 0.5 * n * (n - 1) + 2


def collapsed(fit: NoisyFit) -> bool:
    """Whether a nearly noiseless fit has blown up its outputs, to make the most of a value that they often repeat.

    The likelihood of a source that rests at one value has no summit.
    """
    variances = np.vecdot(fit.wiener, fit.wiener)
    return bool(variances.max() > 1.15 and (fit.geometry.error.diagonal() / variances).max() < 0.02)


def agrees_with_ica(fit: NoisyFit, unmixing: np.ndarray) -> bool:
    """Whether each output is as near to one of plain ICA as its noise allows."""
    apart = 1 - np.square(unit_rows(fit.wiener) @ unmixing.T).max(1)
    return bool(apart.max() < (fit.geometry.error.diagonal() / np.vecdot(fit.wiener, fit.wiener)).max())
