"""Known-mixture demixers, the Loesch and Yang analysis, and the scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.mixtures import simulate
from scipy.integrate import quad
from scipy.stats import gennorm, kstest

from unnoise import separation as sep

A = np.array([[1, 0.5], [0.5, 1]])


def noise_at(snr):
    return 1.25 * 10 ** (-snr / 10)


def unit_gennorm(shape):
    return gennorm(shape, scale=1 / gennorm(shape).std())


@pytest.mark.parametrize("shape", [1.5, 3.0, 4.0, 8.0])
def test_kappa_rho_and_lambda_match_their_integrals(shape):
    density, factor = unit_gennorm(shape).pdf, shape * gennorm(shape).std() ** shape

    def moment(power):
        return 2 * quad(lambda s: factor * (shape - 1) * s**power * density(s), 0, 20)[0]

    expected = moment(shape - 2), moment(shape), (shape - 2) * moment(shape - 2)
    assert_allclose([sep.kappa(shape), sep.rho(shape), sep.lambda_(shape)], expected, rtol=1e-6)


def test_kappa_of_known_densities():
    assert_allclose(sep.kappa([0.75, 1, 2]), [5.7312, 2, 1], atol=1e-4)


@pytest.mark.parametrize("shape", [0.5, 1, 6])
def test_draws_follow_their_density(shape):
    assert kstest(sep.generalised_gaussian(shape, 20_000), unit_gennorm(shape).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("shapes", "formula"), [((4, 4), [[0.685, 0.578], [0.578, 0.685]]), ((1.5, 4), [[0.548, 0.261], [0.809, 0.685]])]
)
def test_scaling_matrix_agrees_with_the_solved_equation(shapes, formula):
    assert_allclose(sep.scaling_matrix(shapes), formula, atol=6e-4)
    limit, inverse = sep.limiting_ica(A, 1e-3, shapes), np.linalg.inv(A)
    assert_allclose((np.eye(2) - limit @ A) / (1e-3 * inverse @ inverse.T), formula, atol=4e-3)
    assert_allclose(sep.first_order_ica(A, 1e-3, shapes), limit, atol=5e-5)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (0.75, [1.018, 1.019, 1.001, 1.012]),
        (1, [1.024, 1.038, 1.002, 1.003]),
        (1.5, [1.030, 1.080, 1.004, 1.010]),
        (3, [1.030, 1.075, 1.004, 1.009]),
        (4, [1.026, 1.054, 1.003, 1.006]),
        (8, [1.017, 1.017, 1.002, 1.003]),
    ],
)
def test_relative_error_of_ica_with_endless_samples(shape, expected):
    limits = {noise: sep.limiting_ica(A, noise, shape) for noise in map(noise_at, (10, 20))}
    found = [sep.relative_mse(W, A, noise, compensate) for noise, W in limits.items() for compensate in (True, False)]
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(("snr", "mmse", "inverse"), [(10, 0.38596, (1.1265, 1.4394)), (20, 0.05314, (1.0171, 1.0454))])
def test_errors_of_the_known_demixers(snr, mmse, inverse):
    noise = noise_at(snr)
    assert_allclose(sep.demixer_mse(sep.mmse_demixer(A, noise), A, noise), mmse, atol=1e-5)
    for compensate, expected in zip((True, False), inverse, strict=True):
        assert_allclose(sep.relative_mse(sep.inverse_demixer(A), A, noise, compensate), expected, atol=1e-4)
        predicted = sep.predicted_mse(A, noise, 4, compensate=compensate)
        assert_allclose([predicted.mmse, predicted.inverse / predicted.mmse], [mmse, expected], atol=1e-4)


@pytest.mark.parametrize("compensate", [True, False])
def test_predicted_excess_of_ica_is_the_leading_term(compensate):
    noise = noise_at(27)
    predicted = sep.predicted_mse(A, noise, 4, compensate=compensate)
    actual = sep.demixer_mse(sep.limiting_ica(A, noise, 4), A, noise, compensate)
    assert_allclose(predicted.ica - predicted.mmse, actual - predicted.mmse, rtol=0.1)


def test_calibration_of_the_cramer_rao_floor():
    predicted = [sep.predicted_mse(A, noise_at(snr), 4, samples=1000) for snr in (20, 30, 40)]
    assert_allclose([p.ica / p.mmse for p in predicted], [1.06, 1.56, 6.6], rtol=0.01)
    errors = []
    for seed in range(200):
        X = sep.generalised_gaussian([4, 4], 1000, seed) @ A.T
        errors.append(sep.demixer_mse(sep.separate(X, 2, method="ica", shape=4).demixing, A, 0))
    assert_allclose(np.mean(errors), sep.cramer_rao_floor(sep.kappa([4, 4]), 1000).sum(), rtol=0.2)


def test_demixers_of_a_tall_mixture_are_the_regressions_they_claim_to_be():
    case = simulate(3, 6, 10, samples=200_000, unevenness=30)
    fitted = np.linalg.lstsq(case.X, case.sources)[0].T
    assert_allclose(sep.mmse_demixer(case.mixing, case.noise), fitted, atol=0.02)
    weighted = case.mixing.T / case.noise
    assert_allclose(sep.inverse_demixer(case.mixing, case.noise), np.linalg.solve(weighted @ case.mixing, weighted))
    assert_allclose(sep.mmse_demixer(case.mixing, 0) @ case.mixing, np.eye(3), atol=1e-12)
    units = np.geomspace(1e-9, 1e9, 6)
    rescaled = sep.mmse_demixer(units[:, None] * case.mixing, units**2 * case.noise)
    assert_allclose(rescaled * units, sep.mmse_demixer(case.mixing, case.noise))


def test_matching_resolves_order_sign_scale_and_offset():
    case = simulate(3, 3, 10, samples=100_000)
    match = sep.match_sources(case.sources[:, [2, 0, 1]] * [-2, 5, 0.1] + 7, case.sources)
    assert match.order.tolist() == [1, 2, 0]
    assert_allclose([match.gain, match.correlation, match.mse], [[0.2, 10, -0.5], [1] * 3, [0] * 3], atol=1e-12)
    W = np.linalg.inv(case.mixing)[::-1]
    assert_allclose(case.error(case.X @ W.T), sep.demixer_mse(W, case.mixing, case.noise), rtol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sep.kappa(0.5), "above 0.5"),
        (lambda: sep.scaling_matrix([2, 2, 1]), "Gaussian"),
        (lambda: sep.inverse_demixer(np.ones((2, 2))), "rank 1"),
        (lambda: sep.mmse_demixer(A, -1), "not a covariance"),
        (lambda: sep.mmse_demixer(A, [1, 2, 3]), "noise_cov has shape"),
        (lambda: sep.relative_mse(A, A, 0), "no ratio"),
        (lambda: sep.match_sources(np.eye(3)[:, :2], np.eye(3)), "2 outputs for 3"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
