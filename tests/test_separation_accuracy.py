"""Blind separation against the MMSE demixer that knows the mixture, against FastICA, and on recordings."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from outside import shared
from reference.mixtures import UNIFORM, mix, simulate
from scipy.signal import find_peaks
from scipy.stats import kurtosis
from sklearn.decomposition import FastICA

import unnoise as un
from unnoise.separation import limiting_ica, match_sources

pytestmark = pytest.mark.filterwarnings("ignore:.*too nearly Gaussian", "ignore:FastICA did not converge")
SIZES = [(2, 2), (4, 4), (8, 8), (4, 8)]


def fast_ica(case):
    return FastICA(case.sources.shape[1], random_state=0).fit_transform(case.X)


def mean_errors(*arguments, seeds=8, **settings):
    """Relative errors of the posterior mean, the Wiener output and FastICA."""
    errors = []
    for seed in range(seeds):
        case = simulate(*arguments, seed=seed, **settings)
        found = un.separate(case.X, case.sources.shape[1])
        errors.append([case.relative_error(y) for y in (found.sources, case.X @ found.demixing.T, fast_ica(case))])
    return np.mean(errors, axis=0)


@pytest.mark.parametrize(
    ("size", "settings", "most"),
    [
        *((size, {}, 0.97) for size in SIZES),
        ((4, 4), {"unevenness": 10}, 0.97),
        ((4, 4), {"shapes": [UNIFORM]}, 0.97),
        ((4, 4), {"shapes": [UNIFORM, 1]}, 0.97),
        ((4, 4), {"shapes": [0.5]}, 0.75),
    ],
)
def test_beats_the_mmse_demixer_at_10_db(size, settings, most):
    posterior, wiener, _ = mean_errors(*size, 10, **settings)
    assert posterior <= most
    assert wiener <= 1.02


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        *((size, {}) for size in SIZES),
        ((4, 4), {"unevenness": 10}),
        ((4, 4), {"shapes": [UNIFORM]}),
        ((4, 4), {"shapes": [UNIFORM, 1]}),
    ],
)
def test_beats_fastica_at_0_db(size, settings):
    posterior, wiener, peer = mean_errors(*size, 0, seeds=12, **settings)
    assert max(posterior, wiener) < peer


@pytest.mark.parametrize("size", SIZES)
def test_keeps_up_with_fastica_at_20_db(size):
    posterior, _, peer = mean_errors(*size, 20)
    assert posterior < peer + 0.01


@pytest.mark.parametrize("shapes", [[1], [UNIFORM], [0.5, 4]])
def test_without_noise_it_is_no_worse_than_plain_ica(shapes):
    cases = [simulate(4, 4, 200, seed, shapes) for seed in range(5)]
    found = [un.separate(case.X) for case in cases]
    ours = sum(case.error(one.sources) for case, one in zip(cases, found, strict=True))
    assert ours < 1.02 * sum(case.error(un.separate(case.X, method="ica").sources) for case in cases)
    assert ours < sum(case.error(fast_ica(case)) for case in cases)
    assert not any(one.noise_modelled for one in found)
    assert np.mean([one.noise_cov.diagonal() for one in found]) < 0.005


def test_smooth_sources_are_not_mistaken_for_noisy_ones():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        case = mix(rng.logistic(scale=3**0.5 / np.pi, size=(5000, 3)), 3, 200, rng)
        assert not un.separate(case.X).noise_modelled


@pytest.mark.parametrize("seed", range(6))
def test_three_sources_on_six_unequal_sensors(seed):
    case = simulate(3, 6, 5, seed, unevenness=100)
    found = un.separate(case.X, 3)
    ours, best = (match_sources(y, case.sources).correlation.min() for y in (found.sources, case.mmse_outputs()))
    assert ours > best - 0.02
    assert_allclose(found.noise_cov.diagonal()[-2:], case.noise[-2:], rtol=0.15)


@pytest.mark.parametrize(
    ("n", "channels", "snr"),
    [(1, 3, 15), (2, 3, 25), (3, 4, 25), (3, 6, 10), (4, 8, 10), (5, 20, 5), (4, 4, 5), (8, 8, 0), (3, 5, 10)],
)
def test_the_number_of_sources_is_found(n, channels, snr):
    for seed in range(3):
        assert un.separate(simulate(n, channels, snr, seed, unevenness=5).X).n_sources == n


@pytest.mark.parametrize(("n", "channels", "snr", "samples"), [(2, 2, 10, 1000), (4, 8, 0, 5000), (3, 6, 0, 5000)])
def test_calibration_of_the_count_of_weak_sources(n, channels, snr, samples):
    cases = [simulate(n, channels, snr, seed, samples=samples) for seed in range(200, 212)]
    counts = np.array([un.separate(case.X, method="ica").n_sources for case in cases])
    assert np.sum(counts < n) <= 1
    assert np.sum(counts > n) <= 2


@pytest.mark.parametrize("snr", [12, 200])
def test_skewed_sources_without_kurtosis(snr):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        case = mix(((rng.random((2000, 3)) < 0.21) - 0.21) / 0.407, 3, snr, rng)
        assert case.error(un.separate(case.X).sources) < 0.5 * case.error(case.mmse_outputs()) + 0.005


@pytest.mark.parametrize("snr", [50, 200])
@pytest.mark.parametrize("resting", ["each by itself", "all at once"])
def test_sources_that_rest_at_one_value(resting, snr):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        active = rng.random((2000, 3)) < 0.03 if resting == "each by itself" else np.arange(2000)[:, None] > 1000
        sources = rng.laplace(size=(2000, 3)) * active
        case = mix(sources / sources.std(0), 3, snr, rng)
        assert case.error(un.separate(case.X).sources) < 0.02


def test_equal_crosstalk_is_not_taken_for_one_source_and_noise():
    case = simulate(5, 5, 200)
    assert case.error(un.separate(case.sources @ (np.eye(5) + 1)).sources) < 0.02


def test_sensor_noise_need_not_be_gaussian():
    case = simulate(3, 8, 200)
    assert un.separate(case.X + np.random.default_rng(0).laplace(scale=0.15, size=case.X.shape)).n_sources == 3


def test_sixty_four_channels():
    case = simulate(64, 64, 10, shapes=[1, 1, 1, UNIFORM], samples=40_000)
    found = un.separate(case.X)
    assert found.converged
    assert case.relative_error(found.sources) < 0.99


@pytest.mark.parametrize(("size", "shapes"), [((4, 4), [1]), ((4, 8), [1]), ((4, 4), [0.5, UNIFORM])])
def test_calibration_of_the_expected_error(size, shapes):
    claimed, actual = np.zeros(4), np.zeros(4)
    for seed in range(6):
        case = simulate(*size, 10, seed, shapes)
        found = un.separate(case.X)
        match = match_sources(found.sources, case.sources)
        claimed, actual = claimed + found.error_var[match.order], actual + match.mse
    assert_allclose(claimed, actual, rtol=0.15)


@pytest.mark.parametrize("samples", [1000, 5000])
def test_calibration_of_the_expected_error_where_noise_is_too_small_to_measure(samples):
    totals = np.zeros(2)
    for seed, snr in enumerate(np.linspace(5, 45, 80)):
        n = 2 + seed % 3
        case = simulate(n, n, snr, seed, [1, 0.7, 1.3, UNIFORM], samples)
        if not (found := un.separate(case.X, n)).noise_modelled and not found.too_gaussian:
            totals += found.error_var.sum(), case.error(found.sources)
    assert 0.67 < totals[0] / totals[1] < 1.5


@pytest.mark.parametrize(("size", "snr"), [((6, 6), 200), ((3, 6), 10)])
def test_calibration_of_the_expected_error_of_plain_ica(size, snr):
    cases = [simulate(*size, snr, seed, [1, 4]) for seed in range(20)]
    found = [un.separate(case.X, size[0], method="ica") for case in cases]
    actual = sum(case.error(one.sources) for case, one in zip(cases, found, strict=True))
    assert_allclose(sum(one.error_var.sum() for one in found), actual, rtol=0.2)


@pytest.mark.parametrize(("size", "rtol"), [((4, 8), 0.05), ((4, 4), 0.15)])
def test_calibration_of_the_noise_variances(size, rtol):
    cases = [simulate(*size, 10, seed, unevenness=3) for seed in range(12)]
    ratios = [un.separate(case.X, size[0]).noise_cov.diagonal() / case.noise for case in cases]
    assert_allclose(np.median(ratios), 1, rtol=rtol)


@pytest.mark.parametrize("samples", [200, 3000])
def test_calibration_of_the_warning_of_gaussian_sources(samples):
    def warned(shapes):
        cases = [simulate(3, 3, 200, seed, shapes, samples) for seed in range(60)]
        return np.mean([bool(un.separate(case.X, 3, method="ica").too_gaussian) for case in cases])

    assert warned([2, 2, UNIFORM]) >= 0.9
    assert warned([UNIFORM]) <= 0.05


def test_both_solvers_reach_the_solution_of_the_ica_equation():
    case = simulate(2, 2, 15, shapes=[1.5, 4], samples=400_000)
    limit = case.X @ limiting_ica(case.mixing, case.noise, [1.5, 4]).T
    newton, natural = (
        un.separate(case.X, method="ica", shape=[1.5, 4], solver=solver).sources
        for solver in ("quasi-newton", "natural-gradient")
    )
    assert match_sources(newton, limit).mse.max() < 1e-4
    assert match_sources(newton, natural).mse.max() < 1e-6


@pytest.mark.parametrize("solver", ["quasi-newton", "natural-gradient"])
def test_plain_ica_learns_sources_of_every_kind(solver):
    rng, t = np.random.default_rng(0), np.arange(5000)
    kinds = [np.sin(0.05 * t), np.sign(np.sin(0.031 * t)), rng.exponential(size=5000), rng.standard_t(3, 5000)]
    case = mix(np.column_stack(kinds), 4, 200, rng)
    found = un.separate(case.X, method="ica", solver=solver)
    assert found.converged
    assert match_sources(found.sources, case.sources).correlation.min() > 0.999


@pytest.mark.parametrize("snr", [0, 10, 20])
def test_noisy_mixtures_of_speech_and_music(snr):
    names = "speech_libri_198", "speech_arctic_aew_a0002", "music_trumpet"
    clips = np.column_stack([soundfile.read(shared(f"data/audio/{name}.wav"))[0][:60_000] for name in names])
    case = mix(clips / clips.std(0), 3, snr, np.random.default_rng(snr))
    assert case.error(un.separate(case.X).sources) < 0.9 * case.error(fast_ica(case))


@pytest.mark.parametrize("method", ["noisy", "ica"])
def test_the_foetal_heartbeat_is_found(method):
    X = pd.read_csv(shared("data/ica/foetal_ecg_daisy.csv")).iloc[:, 1:]
    rates = []
    for source in np.abs(un.separate(X, method=method).sources.T):
        gaps = np.diff(find_peaks(source, height=0.5 * source.max(), distance=50)[0])
        rates += [60 * 250 / gaps.mean()] if len(gaps) > 5 and gaps.std() < 0.05 * gaps.mean() else []
    assert any(abs(rate - 134) < 2 for rate in rates)
    assert any(abs(rate - 81) < 2 for rate in rates)


@pytest.mark.parametrize("method", ["noisy", "ica"])
def test_the_blink_is_found_and_removed(method):
    X = pd.read_csv(shared("data/ica/eeg_32ch.csv"))
    blink = X.to_numpy() @ pd.read_csv(shared("data/ica/eeg_32ch_unmixing.csv"))[X.columns].to_numpy()[2]
    found = un.separate(X, method=method)
    match, front = match_sources(found.sources, blink), X.columns.get_loc("FPz")
    assert match.correlation[0] > 0.9
    assert np.abs(found.mixing[:, match.order[0]]).argmax() == front
    assert kurtosis(found.rebuild(without=match.order)[:, front]) < 0.2 * kurtosis(X["FPz"])


def test_the_twelve_lead_ecg_has_rank_eight():
    found = un.separate(pd.read_csv(shared("data/ica/ecg_12lead.csv")))
    assert found.n_sources == 8
    assert found.set_aside == dict.fromkeys(["iii", "avr", "avl", "avf"], "follows from i, ii")
