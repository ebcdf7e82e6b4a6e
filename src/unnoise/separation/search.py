"""From whitened samples to a fitted mixture: how many sources, the start from ICA, and the noisy fit."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unnoise.separation.blocks import Blocks, whitened
from unnoise.separation.channels import Channels
from unnoise.separation.densities import Mixtures, Quadrature
from unnoise.separation.factors import Factors, analyse, fewest_factors, freedom
from unnoise.separation.gaussianity import too_gaussian
from unnoise.separation.ica import Solver, learn_shapes, quasi_newton, rotate, solve_ica
from unnoise.separation.noisy import NoisyFit, beats_ica, fit_noisy, noiseless_rival
from unnoise.separation.theory import kappa

CLEAR = 0.25  # sources stand clear of the noise if it has at most this share of their weakest combination


class Found(NamedTuple):
    """A mixture in whitened channels."""

    mixing: np.ndarray
    demixing: np.ndarray
    noise: np.ndarray  # in the units of Search.sensors
    kappas: np.ndarray  # of the linear outputs
    converged: bool
    mixtures: Mixtures | None = None  # None where the sources are to be the linear outputs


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

    def noisy_fit(self, n: int) -> NoisyFit:
        if n not in self._fits:
            factors, rotation = self.start(n)
            unmixing = rotation @ factors.subspace
            shapes = learn_shapes(self.blocks, unmixing)
            self._fits[n] = fit_noisy(self.blocks, self.sensors, unmixing.T, factors.noise, shapes, self.tick)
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
        return shaped if self.noisy_fit(m).gain_over(fewer) < 0.5 * parameters * np.log(rows) else m

    def plain(self, n: int, shapes: np.ndarray | None, solver: Solver) -> Found:
        factors, rotation = self.start(n)
        solution = solve_ica(self._within(factors.subspace), rotation, shapes, solver, self.tick)
        mixing = factors.subspace.T @ np.linalg.inv(solution.unmixing)
        noise = factors.noise if n < self.m else np.zeros(n)
        kappas = kappa(np.maximum(solution.shapes, 0.7))
        return Found(mixing, solution.unmixing @ factors.subspace, noise, kappas, solution.converged)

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
        unmixing = unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
        return Found(np.linalg.inv(unmixing), unmixing, geometry.noise, kappas, converged)
