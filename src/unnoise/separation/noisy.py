"""Maximum likelihood for x = A s + noise, with independent sources and one noise variance for each sensor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise.separation.ascent import Point, ascend
from unnoise.separation.blocks import Blocks
from unnoise.separation.curvature import Curvature
from unnoise.separation.densities import Mixtures, Prior, standardise, starting_densities
from unnoise.separation.energy import FreeEnergy
from unnoise.separation.geometry import REPULSION, SILENCE, Geometry, noise_prior, split
from unnoise.separation.ica import Solution


class Problem:
    """The penalised log-likelihood per sample, of a vector of loadings, log noise variances and densities."""

    def __init__(self, blocks: Blocks, sensors: np.ndarray, prior: Prior) -> None:
        self.blocks, self.sensors, self.prior = blocks, sensors, prior
        self.m, self.n = len(sensors), len(prior.centre)
        # A step that gains this much moves the answer by a small part of its sampling error. Where neighbouring
        # samples depend on each other, the last gains come from fitting slow drifts, and are worth still less.
        slack = np.sqrt(blocks.rows / blocks.worth)
        self.tolerance = 3e-3 * slack * (self.m * self.n + prior.centre.size) / blocks.worth
        self.cov, self.energy = blocks.second_moments(), FreeEnergy(blocks, self.n, slack * self.tolerance)

    def log_prior(self, geometry: Geometry, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, the gradient of the noise's own prior, and minus that of the densities'."""
        value, by_noise = noise_prior(np.log(geometry.noise))
        strayed = parameters - self.prior.centre
        restoring = (self.prior.precision @ strayed[..., None])[..., 0]
        value += REPULSION * np.log1p(-geometry.shares).sum() - 0.5 * np.vdot(strayed, restoring)
        return value, by_noise, restoring

    def __call__(self, position: np.ndarray) -> Point | None:
        loadings, log_noise, parameters = split(position, self.m, self.n)
        geometry = Geometry(loadings, np.exp(log_noise), self.sensors)
        if not geometry.feasible:
            return None
        unmixing, residual, error, vectors = geometry.unmixing, geometry.residual, geometry.error, geometry.vectors
        mixtures, jacobian = standardise(parameters)
        energy = self.energy(geometry.root @ unmixing, error, mixtures)
        rows, cov = self.blocks.worth, self.cov

        log_prior, by_noise_prior, restoring = self.log_prior(geometry, parameters)
        gaussian = -0.5 * (geometry.log_det + np.vdot(unmixing @ cov, unmixing) + np.vdot(residual, cov))
        value = gaussian + energy.value + log_prior / rows
        if not np.isfinite(value):
            return None

        by_unmixing = geometry.root @ energy.by_wiener - unmixing @ cov
        by_error = energy.by_error + geometry.root_change(vectors.T @ energy.by_wiener @ unmixing.T @ vectors)
        by_error = (by_error + by_error.T) / 2 - (vectors * (REPULSION / rows / (1 - geometry.shares))) @ vectors.T
        by_loadings = residual @ (by_unmixing.T @ error + cov @ unmixing.T)
        by_loadings -= unmixing.T @ (np.eye(self.n) + by_unmixing @ unmixing.T + 2 * by_error @ error)
        leaks, left = geometry.leaks, residual @ geometry.axes
        by_noise = (leaks * (by_error @ leaks - by_unmixing @ left)).sum(0)
        by_noise += 0.5 * (left * (cov @ left - geometry.axes)).sum(0) + by_noise_prior / rows
        by_density = (energy.by_mixture[:, None] @ jacobian)[:, 0] - restoring / rows

        def reach(step: np.ndarray) -> float:
            turn, noise, density = split(step, self.m, self.n)
            return float(max(4 * np.abs(unmixing @ turn).max(), np.abs(noise).max() / 2, np.abs(density).max() / 1.5))

        gradient = np.concatenate([by_loadings.ravel(), by_noise, by_density.ravel()])
        curvature = Curvature(geometry, energy.sites, self.prior, jacobian, rows)
        return Point(position, value, gradient, curvature.solver(by_noise), reach)


class NoisyFit(NamedTuple):
    """Where a search ended."""

    problem: Problem
    point: Point
    converged: bool

    def parts(self) -> tuple[Geometry, Mixtures]:
        loadings, log_noise, parameters = split(self.point.position, self.problem.m, self.problem.n)
        return Geometry(loadings, np.exp(log_noise), self.problem.sensors), standardise(parameters)[0]

    def noise_doubt(self) -> float:
        """The standard error of the mean log noise variance."""
        probe = np.zeros_like(self.point.position)
        split(probe, self.problem.m, self.problem.n)[1][:] = 1 / self.problem.m
        return float(np.sqrt(probe @ self.point.solve(probe) / self.problem.blocks.worth))

    def loglik(self) -> float:
        """Of all the samples, without the prior, and up to a constant."""
        parameters = split(self.point.position, self.problem.m, self.problem.n)[2]
        return self.point.value * self.problem.blocks.worth - self.problem.log_prior(self.parts()[0], parameters)[0]


def _climb(problem: Problem, start: np.ndarray, tick: Callable[[], None]) -> NoisyFit:
    """Climb on a sample of the rows first, where they are many."""
    sample = problem.blocks.head(max(10_000, 400 * problem.m))
    if sample is not problem.blocks:
        rough = Problem(sample, problem.sensors, problem.prior)
        start = ascend(rough, start, 5 * rough.tolerance, 100, tick)[0].position
    return NoisyFit(problem, *ascend(problem, start, problem.tolerance, 400, tick))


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
    return _climb(Problem(blocks, sensors, prior), start, tick)


def _silenced(fit: NoisyFit, loadings: np.ndarray | None = None) -> np.ndarray:
    position = fit.point.position.copy()
    own_loadings, log_noise, _ = split(position, fit.problem.m, fit.problem.n)
    log_noise[:] = SILENCE
    if loadings is not None:
        own_loadings[:] = loadings
    return position


def evidence_of_noise(fit: NoisyFit, noiseless: NoisyFit) -> float:
    """The gain in log-likelihood from the noise, scaled so that chance gives about 0 and seldom 1.

    The more noise is claimed, the more a false claim would cost, and the more gain is asked for.
    """
    return float((fit.loglik() - noiseless.loglik() + 1) / (3 + 10 * fit.parts()[0].shares[-1]))


def noiseless_rival(fit: NoisyFit, tick: Callable[[], None]) -> NoisyFit | None:
    """The best fit without noise, if the data cannot tell that there is any."""
    if fit.problem.m > fit.problem.n or fit.noise_doubt() < 0.15 or fit.parts()[0].shares[-1] > 0.55:
        return None
    rival = _climb(fit.problem, _silenced(fit), tick)
    return rival if evidence_of_noise(fit, rival) < 1 else None


def beats_ica(fit: NoisyFit, plain: Solution) -> bool:
    """Whether a noiseless fit is further from plain ICA than two equally good estimates would be."""
    loadings = fit.parts()[0].loadings
    scales = (plain.unmixing @ loadings).diagonal()
    other = fit.problem(_silenced(fit, np.linalg.inv(plain.unmixing) * scales)) if scales.min() > 0.1 else None
    n, blocks = fit.problem.n, fit.problem.blocks
    return other is None or (fit.point.value - other.value) * blocks.rows / blocks.memory > 0.5 * n * (n - 1) + 2
