"""The approximate Hessian that lets the noisy likelihood be climbed in a few steps."""

import numpy as np

from unnoise._kernels.sites import PARAMETERS
from unnoise._kernels.squares import NOISE_SPREAD
from unnoise.separation.densities import Prior
from unnoise.separation.energy import Energy
from unnoise.separation.geometry import REPULSION, Geometry, split
from unnoise.separation.matrices import PairSolver, diagonal, identity, inverse

# The likelihood is far from quadratic in a mixture's parameters, so their weak directions are made to look stiffer.
DAMPING = 0.01


class Stiffness:
    """What the priors and the damping add to the curvature, wherever the search is."""

    def __init__(self, prior: Prior, m: int, rows: float) -> None:
        self.density = prior.precision / rows + DAMPING * identity(PARAMETERS)
        self.noise = (identity(m) * (1 / NOISE_SPREAD**2 + 0.1 / m) - 1 / (m * NOISE_SPREAD**2)) / rows
        self.repulsion = REPULSION / rows


class Curvature:
    """An approximate Fisher information, in which only the noise links pairs of sources and their densities."""

    def __init__(
        self, geometry: Geometry, energy: Energy, jacobian: np.ndarray, stiffness: Stiffness, by_noise: np.ndarray
    ) -> None:
        self.geometry, leaks = geometry, geometry.leaks
        n, m = leaks.shape
        excess, stretch = energy.excess_information[:, None] + 0.005, (1 - energy.cavity[:, None]) ** -0.5

        # One source: its density, its scale, and (last) its share of noise.
        scores = energy.scores.astype(float)
        scores[:, :PARAMETERS] = jacobian.mT @ scores[:, :PARAMETERS]
        single = scores @ scores.mT
        single[:, :PARAMETERS, :PARAMETERS] += stiffness.density
        self.single_inverse = inverse(single[:, :-1, :-1])
        self.single_follow = np.matvec(self.single_inverse, single[:, -1, :-1])
        self.blur = np.square(energy.response @ leaks)
        blur_weight = single[:, -1, -1] - np.vecdot(single[:, -1, :-1], self.single_follow)

        # Pairs of sources: noise turns each Wiener output towards the others, and makes them depend on each other.
        self.pairs = PairSolver((1 + excess).repeat(n, 1), scales=False)
        rotated = leaks.T @ geometry.vectors
        turns = geometry.root_change(rotated[:, :, None] * rotated[:, None]) * stretch
        turns.reshape(m, -1)[:, :: n + 1] = 0
        links = excess * turns
        self.pair_follow = self.pairs(links).reshape(m, -1)
        weighted, relaxed = leaks * (np.sqrt(excess) * stretch), rotated / geometry.roots
        squares = np.square(weighted)

        schur = links.reshape(m, -1) @ (turns.reshape(m, -1) - self.pair_follow).T
        schur += 0.5 * (np.square(weighted.T @ weighted) - squares.T @ squares)
        schur += (self.blur.T * np.maximum(blur_weight, 0)) @ self.blur
        schur += stiffness.repulsion * np.square(relaxed @ relaxed.T) + stiffness.noise
        if m > n:
            schur += 0.5 * np.square(geometry.axes.T @ geometry.residual @ geometry.axes)
            leftover = geometry.axes - geometry.loadings @ leaks
            self.leftover = leftover @ leftover.T
            self.strength = (geometry.vectors / (geometry.roots**4 + 0.01)) @ geometry.vectors.T
        self.noise_information = schur
        self.noise_inverse = inverse(schur + identity(m) * (0.5 * np.abs(by_noise)))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        loadings = self.geometry.loadings
        m, n = loadings.shape
        by_loadings, by_noise, by_density = split(vector, m, n)
        relative = -loadings.T @ by_loadings
        by_single = np.concatenate([by_density, relative.diagonal()[:, None]], axis=1)
        noise = self.noise_inverse @ (
            by_noise - self.pair_follow @ relative.ravel() - np.vecdot(self.single_follow, by_single) @ self.blur
        )
        single = np.matvec(self.single_inverse, by_single) - self.single_follow * (self.blur @ noise)[:, None]
        turn = (noise @ self.pair_follow).reshape(n, n) - self.pairs(relative)
        diagonal(turn)[:] -= single[:, -1]
        step = loadings @ turn
        if m > n:
            step += self.leftover @ by_loadings @ self.strength
        return np.concatenate([step.ravel(), noise, single[:, :-1].ravel()])
