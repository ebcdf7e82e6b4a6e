"""The approximate likelihood and posterior of a noisy mixture, against exact sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.mixtures import UNIFORM, exact_posterior, simulate
from scipy.linalg import polar
from scipy.signal import lfilter

import unnoise as un
from unnoise._kernels.sources import COST, LAGS, SLOPE
from unnoise.separation.blocks import whitened
from unnoise.separation.channels import screen
from unnoise.separation.gaussianity import first_stretch, memory
from unnoise.separation.matrices import inverse_and_log_det, orthonormal
from unnoise.separation.scores import averages
from unnoise.separation.search import Search


def fitted(case):
    rng = np.random.default_rng(0)
    channels, rows = screen(case.X, tuple("abcdef"), rng)
    search = Search(channels, rows, rng, lambda: None)
    return search.noisy_fit(case.sources.shape[1]), (case.X - channels.mean) @ search.whitening.T


@pytest.mark.parametrize("shape", [0.4, 1.0, 2.6, 8.0])
@pytest.mark.parametrize(("rows", "n", "m"), [(37, 1, 2), (1001, 3, 3), (2500, 5, 7)])
def test_vectorised_scores_match_numpy(shape, rows, n, m):
    rng = np.random.default_rng(0)
    X, unmixing = rng.laplace(size=(rows, m)), rng.normal(size=(n, m))
    blocks, contrasts = whitened(X, np.zeros(m), np.eye(m)), np.repeat([[shape], [0.2]], n, 1)
    means, products = averages(blocks, unmixing, contrasts, 3)
    y = X @ unmixing.T
    cost, score = (y**2 + 0.04) ** (shape / 2), shape * y * (y**2 + 0.04) ** (shape / 2 - 1)
    slope = shape * (y**2 + 0.04) ** (shape / 2 - 2) * ((shape - 1) * y**2 + 0.04)
    assert_allclose(means[[COST, SLOPE]], [cost.mean(0), slope.mean(0)], rtol=1e-4)
    for found, (left, right) in zip(products, [(score, y), (slope, y**2), (y**2, y)], strict=True):
        assert np.all(np.abs(found - left.T @ right / rows) < 1e-4 * np.abs(left.T) @ np.abs(right) / rows)


@pytest.mark.parametrize("n", [1, 2, 7, 33])
def test_small_matrices_match_lapack(n):
    stack = np.random.default_rng(n).normal(size=(3, n, n))
    stack[0, 0, 0] = n == 1
    inverses, log_det = inverse_and_log_det(stack)
    assert_allclose(inverses, np.linalg.inv(stack), atol=1e-9)
    assert_allclose(log_det, np.linalg.slogdet(stack)[1].sum())
    assert_allclose(orthonormal(stack[1]), polar(stack[1])[0], atol=1e-8)
    nearest = orthonormal(np.ones((n, n)))
    assert_allclose(nearest @ nearest.T, np.eye(n), atol=1e-8)


def test_memory_is_that_of_an_autoregression():
    X = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(2000, 8)), axis=0)
    expected = 1 + 2 * np.sum(0.8 ** (3 * np.arange(1, LAGS + 1)))
    assert_allclose(memory(first_stretch(X, np.eye(8)), np.eye(8)).mean(), expected, rtol=0.1)


@pytest.mark.parametrize(("channels", "snr", "shapes"), [(3, 10, [1]), (5, 5, [1]), (3, 0, [UNIFORM, 1])])
def test_likelihood_is_near_the_exact_one(channels, snr, shapes):
    fit, white = fitted(simulate(3, channels, snr, shapes=shapes, samples=3000, unevenness=5))
    geometry, mixtures = fit.geometry, fit.mixtures
    exact = exact_posterior(white, geometry.loadings @ geometry.root, geometry.axes @ geometry.axes.T, *mixtures)[0]
    assert abs(fit.loglik - 0.5 * channels * np.log(2 * np.pi) - exact.mean()) < 0.004


@pytest.mark.parametrize("channels", [3, 5])
def test_gradient_matches_differences(channels):
    fit, _ = fitted(simulate(3, channels, 10, samples=2000))
    fit.problem.energy.tolerance = 1e-12
    rng = np.random.default_rng(1)
    gradients, slopes, nudges = [], [], 3e-3 * np.eye(len(fit.position))
    for position in fit.position + 0.05 * rng.normal(size=(5, len(nudges))):
        gradients.append(fit.problem(position).gradient)
        slopes.append([(fit.problem(position + d).value - fit.problem(position - d).value) / 6e-3 for d in nudges])
    # The gradient holds the shared precisions fixed, which is exact only where the model fits the samples.
    assert np.linalg.norm(np.subtract(gradients, slopes)) < 0.01 * np.linalg.norm(slopes)


@pytest.mark.parametrize("shapes", [[1], [0.5], [UNIFORM, 1]])
@pytest.mark.parametrize("lost", [[], [1], [0, 3]])
def test_posterior_means_are_near_the_exact_ones(shapes, lost):
    case = simulate(3, 4, 10, shapes=shapes, samples=2000)
    found, seen = un.separate(case.X, 3), np.setdiff1d(range(4), lost)
    X, gains = case.X[:500].copy(), found.demixer.gains
    X[:, lost] = np.nan
    centred, noise = (X - found.mean)[:, seen], found.noise_cov[np.ix_(seen, seen)]
    exact = gains * exact_posterior(centred, found.mixing[seen] * gains, noise, *found.demixer.mixtures)[1]
    applied = found.apply(X)
    assert np.mean((applied.sources - exact) ** 2) < 0.05 * applied.error_var.mean()
