"""From whitened samples to a fitted mixture: how many sources, the start from ICA, and the noisy fit."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unnoise.separation.blocks import Blocks, whitened
from unnoise.separation.channels import Channels
from unnoise.separation.densities import Mixtures, Quadrature
from unnoise.separation.factors import Factors, analyse, fewest_factors, freedom
from unnoise.separation.gaussianity import memory, too_gaussian
from unnoise.separation.ica import Solver, quasi_newton, rotate, solve_ica
from unnoise.separation.noisy import NoisyFit, beats_ica, evidence_of_noise, fit_noisy, noiseless_rival
from unnoise.separation.scores import learn_shapes, unit_rows

CLEAR = 0.25  # sources stand clear of the noise if it has at most this share of their weakest combination


class Found(NamedTuple):
    """A mixture in whitened channels."""

    mixing: np.ndarray
    demixing: np.ndarray
    noise: np.ndarray  # in the units of Search.sensors
    kappas: np.ndarray  # of the linear outputs
    converged: bool
    mixtures: Mixtures | None = None  # None where the sources are to be the linear outputs

    def error(self, sensors: np.ndarray) -> np.ndarray:
        """The covariance of the linear outputs' error."""
        if self.mixtures:
            return np.asarray(np.eye(len(self.demixing)) - self.demixing @ self.mixing)
        leaks = self.demixing @ sensors
        return np.asarray(leaks * self.noise @ leaks.T)

    def cov(self, sensors: np.ndarray) -> np.ndarray:
        """The covariance of the channels."""
        if self.mixtures:
            return np.asarray(self.mixing @ self.mixing.T + sensors * self.noise @ sensors.T)
        return np.eye(len(sensors))

    def sizes(self) -> np.ndarray:
        """Each source's standard deviation in the samples, which differs from its density's if it has heavy tails."""
        unseen = 1 - (self.demixing * self.mixing.T).sum(1)
        return np.asarray(np.sqrt((self.demixing**2).sum(1) + unseen))


class Search:
    """The fits to one recording, each made once."""

    def __init__(
        self, channels: Channels, rows: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
    ) -> None:
        self.whitening, self.rng, self.tick = channels.whitening(), rng, tick
        mean = channels.mean[channels.kept]
        self.m, self.blocks = len(mean), whitened(rows, mean, self.whitening)
        self.stretch = (rows[:2048] - mean) @ self.whitening.T
        self.noise_units = 1 / (self.whitening**2).sum(0)
        self.sensors = self.whitening * np.sqrt(self.noise_units)
        self._starts: dict[int, tuple[Factors, np.ndarray]] = {}
        self._fits: dict[int, NoisyFit] = {}

    def _within(self, subspace: np.ndarray) -> Blocks:
        if len(subspace) == self.m:
            return self.blocks
        return Blocks([subspace.astype(np.float32) @ block for block in self.blocks.data], self.blocks.counts)

    def start(self, n: int) -> tuple[Factors, np.ndarray]:
        """The subspace of n sources, and a rough rotation within it."""
        if n not in self._starts:
            factors = analyse(self.sensors, n, self.blocks.rows) if n < self.m else Factors(np.ones(n), np.eye(n), 0.0)
            self._starts[n] = factors, rotate(self._within(factors.subspace), self.rng.normal(size=(n, n)), self.tick)
        return self._starts[n]

    def too_gaussian(self, demixing: np.ndarray) -> np.ndarray:
        return too_gaussian(self.blocks, demixing, self.stretch)

    def _shapes(self, unmixing: np.ndarray) -> np.ndarray:
        """Each output's shape. One that looks Gaussian is taken to be a drowned source of the prevailing kind."""
        (shapes, flatness), unclear = learn_shapes(self.blocks, unmixing), self.too_gaussian(unmixing)
        unclear = unclear[np.abs(flatness[unclear]) < 2.5 + 0.2 * len(unclear)]
        shapes[unclear] = 4.0 if np.clip(flatness, -10, 10).sum() > 0 else 1.0
        return shapes

    def noisy_fit(self, n: int) -> NoisyFit:
        """Fitted again if the Wiener outputs, which are cleaner than ICA's, show a source to be of the other kind."""
        if n not in self._fits:
            factors, rotation = self.start(n)
            unmixing = rotation @ factors.subspace
            shapes, span = self._shapes(unmixing), memory(self.stretch @ unmixing.T).mean()
            fit = fit_noisy(self.blocks, self.sensors, unmixing.T, factors.noise, shapes, span, self.tick)
            geometry = fit.parts()[0]
            revised, flatness = learn_shapes(self.blocks, geometry.root @ geometry.unmixing)
            if (changed := ((revised > 2) != (shapes > 2)) & (np.abs(flatness) > 2)).any():
                shapes = np.where(changed, revised, shapes)
                again = fit_noisy(self.blocks, self.sensors, geometry.loadings, factors.noise, shapes, span, self.tick)
                fit = max(fit, again, key=lambda candidate: candidate.point.value)
            self._fits[n] = fit
        return self._fits[n]

    @cached_property
    def count(self) -> int:
        """The number of sources: that of the channels, unless sensor noise is shown to explain the rest."""
        m, rows, outputs = self.m, self.blocks.rows, self.start(self.m)[1]
        shaped = m - len(self.too_gaussian(outputs))
        if (n := fewest_factors(self.sensors, rows)) is not None:
            # Noise need not be Gaussian. It is noise if ICA, too, keeps it apart from the factors.
            inside = ((outputs @ analyse(self.sensors, n, rows).subspace.T) ** 2).sum(1)
            if shaped <= n or np.sort(inside)[-n:].mean() > 0.9:
                return n
        if not 0 < shaped < m:
            return m
        overdetermined = shaped > 1 and freedom(m, shaped) >= 0
        shares = np.linalg.svd(self.sensors, compute_uv=False)[::-1] ** 2
        if not overdetermined and shares[shaped - 1] > 2 * CLEAR * shares[shaped]:
            return m
        fewer, spare = self.noisy_fit(shaped), m - shaped
        if not overdetermined and fewer.parts()[0].shares[-1] > CLEAR:
            return m
        parameters = spare * (m + 3) - spare * (spare - 1) / 2
        return (
            shaped
            if self.noisy_fit(m).loglik() - fewer.loglik() < 0.5 * parameters * np.log(fewer.problem.worth)
            else m
        )

    def plain(self, n: int, shapes: np.ndarray | None, solver: Solver) -> Found:
        factors, rotation = self.start(n)
        solution = solve_ica(self._within(factors.subspace), rotation, shapes, solver, self.tick)
        mixing = factors.subspace.T @ np.linalg.inv(solution.unmixing)
        noise = factors.noise if n < self.m else np.zeros(n)
        return Found(mixing, solution.unmixing @ factors.subspace, noise, solution.kappas, solution.converged)

    def noisy(self, n: int) -> Found:
        fit = self.noisy_fit(n)
        geometry, mixtures = fit.parts()
        kappas = 1 + Quadrature(mixtures.blurred(geometry.error.diagonal())).excess_information()
        if (rival := noiseless_rival(fit, self.tick)) is None:
            mixing, demixing = geometry.loadings @ geometry.root, geometry.root @ geometry.unmixing
            return Found(mixing, demixing, geometry.noise, kappas, fit.converged, mixtures)
        unmixing = rival.parts()[0].unmixing
        plain = solve_ica(self.blocks, unmixing, None, quasi_newton, self.tick)
        unmixing, converged = (
            (unmixing, rival.converged) if beats_ica(rival, plain) else (plain.unmixing, plain.converged)
        )
        unmixing = unit_rows(unmixing)
        noise = geometry.noise * max(evidence_of_noise(fit, rival), 0.0)
        return Found(np.linalg.inv(unmixing), unmixing, noise, kappas, converged)
