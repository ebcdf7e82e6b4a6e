"""From whitened samples to a fitted mixture: the start from ICA, and the plain or noisy fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unnoise.separation.blocks import Blocks, whitened
from unnoise.separation.channels import Channels
from unnoise.separation.factors import FactorAnalysis, Factors, freedom
from unnoise.separation.found import Found
from unnoise.separation.gaussianity import first_stretch, memory, non_gaussianity, too_gaussian
from unnoise.separation.ica import Solution, Solver, quasi_newton, solve_ica
from unnoise.separation.matrices import identity, inverse, unit_rows
from unnoise.separation.noisy import (
    NoisyFit,
    agrees_with_ica,
    beats_ica,
    collapsed,
    evidence_of_noise,
    fit_noisy,
    noiseless_rival,
)
from unnoise.separation.rotation import rotate
from unnoise.separation.scores import learn_shapes


def _unseen_share(rows: int) -> float:
    """Noise for which the data hold no evidence may still be there, as this share of what the noisy fit finds.

    That is its average in simulations over signal-to-noise ratios from 5 to 45 dB.
    """
    return min(1.0, math.cbrt(250 / rows))


class Start(NamedTuple):
    factors: Factors
    rotation: np.ndarray  # a rough solution within the factors' subspace
    blocks: Blocks  # with the memory of those outputs


def _best(fits: list[NoisyFit]) -> NoisyFit:
    return max(fits, key=lambda fit: fit.value)


class Search:
    """The fits to one recording, each made once."""

    def __init__(
        self, channels: Channels, rows: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
    ) -> None:
        self.whitening, self.tick = channels.whitening(), tick
        mean = channels.mean[channels.kept]
        self.m, self.blocks = len(mean), whitened(rows, mean, self.whitening)
        self.stretch = first_stretch(rows, self.whitening)
        self.noise_units = 1 / np.vecdot(self.whitening.T, self.whitening.T)
        self.sensors = self.whitening * np.sqrt(self.noise_units)
        self.analysis = FactorAnalysis(self.sensors, len(rows))
        self.draw = rng.normal(size=(self.m, self.m))
        self._starts: dict[int, Start] = {}
        self._fits: dict[int, NoisyFit] = {}

    def start(self, n: int) -> Start:
        if n not in self._starts:
            factors = self.analysis.factors(n)
            rotation = rotate(self.blocks.within(factors.subspace), self.draw[:n, :n], self.tick)
            span = sum(memory(self.stretch, rotation @ factors.subspace).tolist()) / n
            self._starts[n] = Start(factors, rotation, self.blocks._replace(memory=span))
        return self._starts[n]

    def non_gaussianity(self, demixing: np.ndarray) -> np.ndarray:
        return non_gaussianity(self.blocks, demixing, self.stretch)

    def _shapes(self, unmixing: np.ndarray) -> np.ndarray:
        """Each output's shape. One that looks Gaussian is taken to be a drowned source of the prevailing kind."""
        (shapes, flatness), unclear = learn_shapes(self.blocks, unmixing), too_gaussian(self.non_gaussianity(unmixing))
        if unclear := [k for k in unclear if abs(flatness[k]) < 2.5 + 0.2 * len(unclear)]:
            shapes[unclear] = 4.0 if np.clip(flatness, -10, 10).sum() > 0 else 1.0
        return shapes

    def _fit_from(self, start: Start, unmixing: np.ndarray) -> NoisyFit:
        """Fitted again if the Wiener outputs, which are cleaner than ICA's, show a source to be of the other kind."""
        blocks, noise, shapes = start.blocks, start.factors.noise, self._shapes(unmixing)
        fits = [fit_noisy(blocks, self.sensors, unmixing.T, noise, shapes, self.tick)]
        revised, flatness = learn_shapes(blocks, fits[0].wiener)
        if (changed := ((revised > 2) != (shapes > 2)) & (np.abs(flatness) > 2)).any():
            shapes = np.where(changed, revised, shapes)
            fits.append(fit_noisy(blocks, self.sensors, fits[0].geometry.loadings, noise, shapes, self.tick))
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

    def _linear(self, solution: Solution, subspace: np.ndarray, noise: np.ndarray, feared: np.ndarray) -> Found:
        """The outputs of ICA within a subspace. Their error is worked out for the noise `feared`."""
        demixing = solution.unmixing @ subspace
        mixing, leaks = subspace.T @ inverse(solution.unmixing), demixing @ self.sensors
        return Found(mixing, demixing, noise, leaks * feared @ leaks.T, solution.kappas, solution.converged)

    def plain(self, n: int, shapes: np.ndarray | None, solver: Solver) -> Found:
        factors, rotation, blocks = self.start(n)
        solution = solve_ica(blocks.within(factors.subspace), rotation, shapes, solver, self.tick)
        noise = factors.noise if n < self.m else np.zeros(n)
        return self._linear(solution, factors.subspace, noise, noise)

    def noisy(self, n: int) -> Found:
        fit = self.noisy_fit(n)
        geometry = fit.geometry
        if collapsed(fit) and not agrees_with_ica(fit, (plain := self.plain(n, None, quasi_newton)).demixing):
            return plain
        if (rival := noiseless_rival(fit, self.tick)) is None:
            mixing = geometry.loadings @ geometry.root
            return Found(mixing, fit.wiener, geometry.noise, geometry.error, fit.kappas, fit.converged, fit.mixtures)
        solution = solve_ica(fit.problem.blocks, rival.geometry.unmixing, None, quasi_newton, self.tick)
        if beats_ica(rival, solution):
            solution = Solution(unit_rows(rival.geometry.unmixing), fit.kappas, rival.converged)
        evidence = max(evidence_of_noise(fit, rival), 0.0)
        feared = geometry.noise * (evidence + (1 - evidence) * _unseen_share(self.blocks.rows))
        return self._linear(solution, identity(n), geometry.noise * evidence, feared)
