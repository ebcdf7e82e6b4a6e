"""The approximate likelihood and posterior of a noisy mixture, against exact sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.mixtures import UNIFORM, exact_posterior, simulate

import unnoise as un
from unnoise._kernels.sources import power_scores
from unnoise.separation.channels import screen
from unnoise.separation.search import Search


def fitted(case):
    rng = np.random.default_rng(0)
    channels, rows = screen(case.X, tuple("abcdef"), rng)
    search = Search(channels, rows, rng, lambda: None)
    return search.noisy_fit(case.sources.shape[1]), (case.X - channels.mean) @ search.whitening.T


@pytest.mark.parametrize("shape", [0.4, 1.0, 2.6, 8.0])
def test_vectorised_scores_match_numpy(shape):
    y = np.concatenate([np.geomspace(1e-4, 300, 500), -np.geomspace(1e-4, 300, 524)]).astype(np.float32)[None]
    score, slope, sums = np.empty_like(y), np.empty_like(y), np.zeros((1, 4))
    power_scores(y, 1001, np.array([[shape / 2, 0.04]]), score, slope, sums)
    x = y[0, :1001].astype(float)
    assert_allclose(score[0, :1001], shape * x * (x**2 + 0.04) ** (shape / 2 - 1), rtol=1e-5)
    assert_allclose(sums[0, 0], np.sum((x**2 + 0.04) ** (shape / 2)), rtol=1e-5)
    assert not score[0, 1001:].any()


@pytest.mark.parametrize(("channels", "snr", "shapes"), [(3, 10, [1]), (5, 5, [1]), (3, 0, [UNIFORM, 1])])
def test_likelihood_is_near_the_exact_one(channels, snr, shapes):
    fit, white = fitted(simulate(3, channels, snr, shapes=shapes, samples=3000, unevenness=5))
    geometry, mixtures = fit.parts()
    exact = exact_posterior(white, geometry.loadings @ geometry.root, geometry.axes @ geometry.axes.T, *mixtures)[0]
    assert abs(fit.loglik() / len(white) - 0.5 * channels * np.log(2 * np.pi) - exact.mean()) < 0.004


@pytest.mark.parametrize("channels", [3, 5])
def test_gradient_matches_differences(channels):
    fit, _ = fitted(simulate(3, channels, 10, samples=2000))
    fit.problem.energy.tolerance = 1e-12
    rng = np.random.default_rng(1)
    position = fit.point.position + 0.05 * rng.normal(size=len(fit.point.position))
    nudges = 3e-3 * np.eye(len(position))
    slopes = [(fit.problem(position + d).value - fit.problem(position - d).value) / 6e-3 for d in nudges]
    # The gradient holds the shared precisions fixed, which is exact only where the model fits the samples.
    assert np.linalg.norm(fit.problem(position).gradient - slopes) < 0.01 * np.linalg.norm(slopes)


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
