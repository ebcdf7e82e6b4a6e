"""The approximate Hessian that lets the noisy likelihood be climbed in a few steps."""

from collections.abc import Callable

import numpy as np

from unnoise.separation.densities import Prior
from unnoise.separation.energy import Sites
from unnoise.separation.geometry import NOISE_SPREAD, REPULSION, Geometry, split
from unnoise.separation.ica import PairSolver

# The likelihood is far from quadratic in a mixture's parameters, so their weak directions are made to look stiffer.
DAMPING = 0.01


class Curvature:
    """An approximate Fisher information, in which only the noise links pairs of sources and their densities."""

    def __init__(self, geometry: Geometry, sites: Sites, prior: Prior, jacobian: np.ndarray, rows: float) -> None:
        self.geometry, self.rows, leaks = geometry, rows, geometry.leaks
        n, m = leaks.shape
        excess, kept = sites.quadrature.excess_information() + 0.005, 1 - sites.cavity
        off = 1 - np.eye(n)

        # One source: its density, its scale, and (last) its share of noise.
        size = jacobian.shape[1]
        means, variances = sites.blurred.means, sites.blurred.variances
        zeros, ones = np.zeros_like(means), np.ones_like(means)
        chain = np.zeros((n, size + 1, size + 2))
        chain[:, :size, :size] = (
            jacobian * np.hstack([ones, ones * np.sqrt(kept)[:, None], ones * kept[:, None]])[..., None]
        )
        chain[:, size, size] = 1
        chain[:, :size, -1] = np.hstack([zeros, -means / 2, 1 - variances]) / kept[:, None]
        single = chain.transpose(0, 2, 1) @ sites.quadrature.information() @ chain
        single[:, :size, :size] += prior.precision / rows + DAMPING * np.eye(size)
        self.single_inverse = np.linalg.inv(single[:, :-1, :-1])
        self.single_follow = (self.single_inverse @ single[:, :-1, -1:])[..., 0]
        self.blur = (sites.response / sites.response.diagonal()[:, None] @ leaks) ** 2
        blur_weight = single[:, -1, -1] - (single[:, -1, :-1] * self.single_follow).sum(1)

        # Pairs of sources: noise turns each Wiener output towards the others, and makes them depend on each other.
        self.pairs = PairSolver(np.repeat(1 + excess[:, None], n, 1))
        rotated = (geometry.vectors.T @ leaks).T
        turns = geometry.root_change(rotated[:, :, None] * rotated[:, None]) * (off / np.sqrt(kept)[:, None])
        links = excess[:, None] * turns
        self.pair_follow = self.pairs(links).reshape(m, -1)
        weighted = leaks * np.sqrt(excess / kept)[:, None]
        relaxed = rotated / np.sqrt(1 - geometry.shares)

        schur = links.reshape(m, -1) @ (turns.reshape(m, -1) - self.pair_follow).T
        schur += 0.5 * ((weighted.T @ weighted) ** 2 - weighted.T**2 @ weighted**2)
        schur += (self.blur.T * np.maximum(blur_weight, 0)) @ self.blur
        schur += 0.5 * (geometry.axes.T @ geometry.residual @ geometry.axes) ** 2
        schur += (REPULSION * (relaxed @ relaxed.T) ** 2 + (np.eye(m) - 1 / m) / NOISE_SPREAD**2) / rows
        self.schur = schur

    def solver(self, noise_gradient: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        geometry, rows = self.geometry, self.rows
        loadings, unmixing = geometry.loadings, geometry.unmixing
        m, n = loadings.shape
        inverse = np.linalg.inv(self.schur + np.diag(0.5 * np.abs(noise_gradient) + 0.1 / (m * rows)))
        leftover = (np.eye(m) - loadings @ unmixing) @ geometry.axes
        strength = (geometry.vectors / ((1 - geometry.shares) ** 2 + 0.01)) @ geometry.vectors.T

        def solve(vector: np.ndarray) -> np.ndarray:
            by_loadings, by_noise, by_density = split(vector, m, n)
            relative = -loadings.T @ by_loadings
            by_single = np.column_stack([by_density, relative.diagonal()])
            noise = inverse @ (
                by_noise - self.pair_follow @ relative.ravel() - (self.single_follow * by_single).sum(1) @ self.blur
            )
            single = (self.single_inverse @ by_single[..., None])[..., 0]
            single -= self.single_follow * (self.blur @ noise)[:, None]
            turn = self.pairs(relative) - (noise @ self.pair_follow).reshape(n, n) + np.diag(single[:, -1])
            step = leftover @ (leftover.T @ by_loadings) @ strength - loadings @ turn
            return np.concatenate([step.ravel(), noise, single[:, :-1].ravel()])

        return solve
