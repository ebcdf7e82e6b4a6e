"""From whitened samples to a fitted mixture: the start from ICA, and the plain or noisy fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unnoise.separation.blocks import Blocks, whitened
from unnoise.separation.channels import Channels
from unnoise.separation.densities import Quadrature
from unnoise.separation.factors import Factors, analyse, freedom
from unnoise.separation.found import Found
from unnoise.separation.gaussianity import memory, non_gaussianity, too_gaussian
from unnoise.separation.ica import Solver, quasi_newton, rotate, solve_ica
from unnoise.separation.noisy import NoisyFit, beats_ica, evidence_of_noise, fit_noisy, noiseless_rival
from unnoise.separation.scores import learn_shapes, unit_rows


class Start(NamedTuple):
    factors: Factors
    rotation: np.ndarray  # a rough solution within the factors' subspace
    blocks: Blocks  # with the memory of those outputs


def _best(fits: list[NoisyFit]) -> NoisyFit:
    return max(fits, key=lambda fit: fit.point.value)


class Search:
    """The fits to one recording, each made once."""

    def __init__(
        self, channels: Channels, rows: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
    ) -> None:
        self.whitening, self.tick = channels.whitening(), tick
        mean = channels.mean[channels.kept]
        self.m, self.blocks = len(mean), whitened(rows, mean, self.whitening)
        self.stretch = (rows[:2048] - mean) @ self.whitening.T
        self.noise_units = 1 / (self.whitening**2).sum(0)
        self.sensors = self.whitening * np.sqrt(self.noise_units)
        self.draw = rng.normal(size=(self.m, self.m))
        self._starts: dict[int, Start] = {}
        self._fits: dict[int, NoisyFit] = {}

    def start(self, n: int) -> Start:
        if n not in self._starts:
            factors = analyse(self.sensors, n, self.blocks.rows)
            rotation = rotate(self.blocks.within(factors.subspace), self.draw[:n, :n], self.tick)
            span = memory(self.stretch @ (rotation @ factors.subspace).T).mean()
            self._starts[n] = Start(factors, rotation, replace(self.blocks, memory=span))
        return self._starts[n]

    def non_gaussianity(self, demixing: np.ndarray) -> np.ndarray:
        return non_gaussianity(self.blocks, demixing, self.stretch)

    def _shapes(self, unmixing: np.ndarray) -> np.ndarray:
        """Each output's shape. One that looks Gaussian is taken to be a drowned source of the prevailing kind."""
        (shapes, flatness), unclear = learn_shapes(self.blocks, unmixing), too_gaussian(self.non_gaussianity(unmixing))
        unclear = unclear[np.abs(flatness[unclear]) < 2.5 + 0.2 * len(unclear)]
        shapes[unclear] = 4.0 if np.clip(flatness, -10, 10).sum() > 0 else 1.0
        return shapes

    def _fit_from(self, start: Start, unmixing: np.ndarray) -> NoisyFit:
        """Fitted again if the Wiener outputs, which are cleaner than ICA's, show a source to be of the other kind."""
        blocks, noise, shapes = start.blocks, start.factors.noise, self._shapes(unmixing)
        fits = [fit_noisy(blocks, self.sensors, unmixing.T, noise, shapes, self.tick)]
        geometry = fits[0].parts()[0]
        revised, flatness = learn_shapes(blocks, geometry.root @ geometry.unmixing)
        if (changed := ((revised > 2) != (shapes > 2)) & (np.abs(flatness) > 2)).any():
            shapes = np.where(changed, revised, shapes)
            fits.append(fit_noisy(blocks, self.sensors, geometry.loadings, noise, shapes, self.tick))
        return _best(fits)

    def noisy_fit(self, n: int) -> NoisyFit:
        """With few spare channels, factor analysis can miss a source. ICA on all of them gives a second start."""
        if n not in self._fits:
            start = self.start(n)
            fits = [self._fit_from(start, start.rotation @ start.factors.subspace)]
            if n < self.m and freedom(self.m, n) < self.m:
                outputs = self.start(self.m).rotation
                outputs = outputs[np.argsort(-self.non_gaussianity(outputs))[:n]]
                if np.linalg.svd(outputs @ start.factors.subspace.T, compute_uv=False)[-1] < 0.9:
                    fits.append(self._fit_from(start, outputs))
            self._fits[n] = _best(fits)
        return self._fits[n]

    def plain(self, n: int, shapes: np.ndarray | None, solver: Solver) -> Found:
        factors, rotation, blocks = self.start(n)
        solution = solve_ica(blocks.within(factors.subspace), rotation, shapes, solver, self.tick)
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
        plain = solve_ica(fit.problem.blocks, unmixing, None, quasi_newton, self.tick)
        unmixing, converged = (
            (unmixing, rival.converged) if beats_ica(rival, plain) else (plain.unmixing, plain.converged)
        )
        unmixing = unit_rows(unmixing)
        noise = geometry.noise * max(evidence_of_noise(fit, rival), 0.0)
        return Found(np.linalg.inv(unmixing), unmixing, noise, kappas, converged)
