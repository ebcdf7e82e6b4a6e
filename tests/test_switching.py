"""The mixture filter and smoother against enumeration, the Kalman filter and the published experiment."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference.enumeration import enumerate_paths
from scipy import stats

import unnoise as un
from unnoise.inference import switching
from unnoise.inference.switching import markov, passes
from unnoise.series import prepare

SHIFTS = un.level_shifts(change_prob=0.02, jump_sd=5, noise_sd=1, initial_mean=0, initial_sd=5)
SHIFT_MODES = [un.LinearGaussian(1, 1, jump, 1, 0, 25 + jump) for jump in (0, 25)]
EXACT_CASE = np.array([0.3, -0.5, 0.1, 4.2, 5.1, 4.6, 4.9, 1.0])
FIELDS = ("mean", "cov", "signal", "signal_sd", "mode_probability")


def random_mode(rng, noise=1.0):
    Q, R, P = (a @ a.T for a in (rng.normal(size=(2, rng.integers(1, 3))), *rng.normal(size=(2, 2, 2))))
    F, H, (m0, c, d) = 0.7 * rng.normal(size=(2, 2)), rng.normal(size=(2, 2)), rng.normal(size=(3, 2))
    return un.LinearGaussian(F, H, Q, noise * R, m0, P, c, d)


def random_case(seed, modes=3, rows=5):
    rng = np.random.default_rng(seed)
    chain = rng.dirichlet(np.ones(modes), modes + 1)
    model = un.Switching([random_mode(rng) for _ in range(modes)], chain[1:], chain[0])
    y = un.simulate(model, rows, rng=rng).y
    y[1, 0] = y[3] = np.nan
    return model, y


def exact(model, y, **options):
    return enumerate_paths(model.modes, model.mode_transition, model.initial_probability, y, **options)


def assert_same(found, wanted, row=slice(None), other=None, tolerance=1e-8):
    for name in FIELDS:
        ours, theirs = getattr(found, name)[row], getattr(wanted, name)[row if other is None else other]
        assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=tolerance, atol=tolerance, err_msg=name)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_the_published_exact_case():
    found = un.filter(SHIFTS, EXACT_CASE, method=un.Mixture(particles=256))
    ours = found.mean[-1, 0], found.cov[-1, 0, 0], found.mode_probability[-1, 1], found.loglik
    assert_allclose(ours, [2.7534927678, 2.3940670387, 0.4170137998, -21.5902980140], atol=1e-9, rtol=0)


def test_level_shifts_smooth_as_enumeration_does():
    found = un.smooth(SHIFTS, EXACT_CASE, method=un.Mixture(particles=256))
    wanted = enumerate_paths(SHIFT_MODES, [0.98, 0.02], [0.98, 0.02], EXACT_CASE)
    assert_same(found, wanted)
    assert_array_equal(found.mode_path, wanted.mode_path)


@pytest.mark.parametrize("seed", range(4))
def test_any_modes_equal_enumeration(seed):
    (model, y), method, bars = random_case(seed), un.Mixture(particles=243), 0.3 * (seed % 2)
    filtered, smoothed = (verb(model, y, method=method, error_sd=bars or None) for verb in (un.filter, un.smooth))
    lagged = un.smooth(model, y, method=replace(method, lag=2), error_sd=bars or None)
    for t in range(len(y)):
        wanted = exact(model, y[: t + 1], error_sd=bars)
        assert_same(filtered, wanted, t)
        assert_same(lagged, wanted, slice(max(t - 2, 0), t + 1 if t == 4 else max(t - 1, 0)))
    assert_same(smoothed, wanted)
    assert_array_equal(smoothed.mode_path, wanted.mode_path)
    assert_allclose([filtered.loglik, un.loglik(model, y, method=method, error_sd=bars or None)], wanted.loglik)


@pytest.mark.parametrize("lag", [None, 2])
def test_modes_that_forget_the_state_are_exact_with_few_particles(lag):
    model, y = random_case(2, rows=6)
    model = hidden_markov(model)
    found, wanted = (un.smooth(model, y, method=un.Mixture(5, lag=lag, window=2)), exact(model, y))
    assert_same(found, wanted, slice(3 if lag else 0, None))
    assert_allclose([found.loglik, un.loglik(model, y, method=un.Mixture(5, window=2))], wanted.loglik)
    if lag is None:
        assert_array_equal(found.mode_path, wanted.mode_path)
    faint = replace(model, modes=[replace(mode, transition=1e-12 * np.eye(2)) for mode in model.modes])
    everyone = un.smooth(faint, y, method=un.Mixture(729, lag=lag, window=2))
    assert_allclose(found.recent_change, everyone.recent_change, atol=1e-9)


def hidden_markov(model):
    return replace(model, modes=[replace(mode, transition=np.zeros((2, 2))) for mode in model.modes])


@pytest.mark.parametrize("seed", range(4))
def test_hidden_markov_models_equal_enumeration(seed, monkeypatch):
    (model, y), bars = random_case(seed, modes=2, rows=8), 0.3 * (seed % 2) * np.arange(1, 17).reshape(8, 2)
    model, known = hidden_markov(model), {"error_sd": bars if bars.any() else None}
    monkeypatch.setattr(markov, "_BLOCK", 6)
    monkeypatch.delattr(passes.Passes, "advance")
    filtered, smoothed = un.filter(model, y, **known), un.smooth(model, y, **known)
    for t in range(len(y)):
        assert_same(filtered, wanted := exact(model, y[: t + 1], error_sd=bars[: t + 1]), t)
    assert_same(smoothed, wanted)
    assert_array_equal(smoothed.mode_path, wanted.mode_path)
    assert_allclose([filtered.loglik, smoothed.loglik, un.loglik(model, y, **known)], wanted.loglik)


def regimes(chain=None, means=(0.0, 2.0), variances=(1.0, 2.0), **options):
    modes = [un.LinearGaussian(0, 0, 0, v, 0, 0, 0, [mean]) for mean, v in zip(means, variances, strict=True)]
    return un.Switching(modes, chain, **options)


STICKY, RNG = [[0.95, 0.05], [0.1, 0.9]], np.random.default_rng(0)
STEPS = [un.LinearGaussian(0, 1, RNG.uniform(0.1, 1, (300, 1, 1)), v, 0, 1, [v]) for v in (1, 3)]
DRIVEN = [un.LinearGaussian(0, 1, 1, v, 0, 1, control=[[v]], feedthrough=[[-1]]) for v in (1, 3)]
HIDDEN_MARKOV = {
    "plain": (regimes(STICKY), {}),
    "independent": (regimes([0.7, 0.3]), {}),
    "known first mode": (regimes(STICKY, initial_probability=[0, 1]), {}),
    "never going back": (regimes([[0.99, 0.01], [0, 1]], initial_probability=[1, 0]), {}),
    "diffuse": (un.Switching([un.LinearGaussian(0, 1, q, 1) for q in (1, 9)], STICKY), {}),
    "diffuse and unseen": (un.Switching([un.LinearGaussian(0, 0, 0, v) for v in (1, 9)], STICKY), {}),
    "noiseless": (un.Switching([un.LinearGaussian(0, 1, q, 0, 0, q) for q in (1, 9)], STICKY), {}),
    "many modes": (regimes(RNG.dirichlet(np.ones(11), 11), np.arange(11.0), np.ones(11)), {}),
    "uneven times": (un.Switching(STEPS, STICKY, step=2), {"times": RNG.permutation(RNG.uniform(1, 5, 300).cumsum())}),
    "inputs": (un.Switching(DRIVEN, STICKY), {"inputs": RNG.normal(size=300)}),
}


@pytest.mark.parametrize(("model", "known"), HIDDEN_MARKOV.values(), ids=HIDDEN_MARKOV)
def test_hidden_markov_passes_equal_the_particles(model, known, monkeypatch):
    y = un.simulate(model, 300, **known).y
    y[[0, 50, 51, 128]], y[200] = np.nan, 1e3
    found = un.filter(model, y, **known), un.smooth(model, y, **known)
    monkeypatch.setattr(markov, "serves", lambda _: False)
    for ours, theirs in zip(found, (un.filter(model, y, **known), un.smooth(model, y, **known)), strict=True):
        for name in (*FIELDS, "recent_change", "noise_var", "mode_path", "loglik"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-9, err_msg=name, strict=True)


def test_a_stream_of_hidden_markov_regimes_equals_the_batch():
    y, live = un.simulate(model := regimes(STICKY), 50).y, un.OnlineFilter(model)
    updates, batch = [live.update(value) for value in y], un.filter(model, y)
    for name in (*FIELDS, "recent_change"):
        assert_allclose([getattr(update, name) for update in updates], getattr(batch, name), atol=1e-10)


@pytest.mark.parametrize(
    ("chain", "options"),
    [(None, {}), ([un.Free(), un.Free()], {}), (None, {"step": 0.4}), (STICKY, {"initial_probability": [1, 0]})],
)
def test_fit_reaches_the_top_for_hidden_markov_regimes(chain, options):
    y = un.simulate(regimes(STICKY, means=(0.0, 4.0)), 400).y
    y[::9] = np.nan
    model = regimes(chain, (0.0, un.Free(3.0)), (1.0, un.Free()), **options)
    fitted = un.fit(model, y)
    assert fitted.converged and fitted.loglik == pytest.approx(un.loglik(fitted.model, y), abs=1e-8)
    top, unit = np.array(list(fitted.raw.values())), np.eye(len(fitted.raw))
    assert all(un.loglik(model.with_values(top * (1 + 1e-3 * move)), y) < fitted.loglik for move in [*unit, *-unit])
    assert abs(fitted.params["mode_1.observation_offset[0]"] - 4) < 0.5


def test_trial_models_score_together_as_they_do_alone():
    rng, stack = np.random.default_rng(2), np.full((40, 1, 1), 0.5)
    driven = un.LinearGaussian(0, [[1], [2]], stack, un.Free(), 0, 1, feedthrough=[[un.Free()], [1]])
    known = un.LinearGaussian(0, [[1], [0]], stack, np.eye(2), feedthrough=[[0], [0]])
    model = un.Switching([driven, known, driven], step=2)
    y, given = rng.normal(size=(40, 2)), {"times": rng.uniform(1, 5, 40).cumsum(), "inputs": rng.normal(size=40)}
    values = rng.uniform(0.1, 0.9, (11, len(model.free)))
    wanted = [un.loglik(model.with_values(row), y, **given) for row in values]
    assert_allclose(markov.logliks(model, prepare(y, **given), values), wanted, rtol=1e-10)


def test_no_regime_shrinks_onto_one_of_the_rounded_values():
    y = un.simulate(regimes(STICKY), 200, rng=1).y.round()
    fitted = un.fit(regimes(None, (un.Free(), un.Free()), (un.Free(), un.Free())), y)
    assert fitted.converged and min(mode.observation_cov[0, 0] for mode in fitted.model.modes) > 0.5


def test_calibration_of_a_hidden_markov_fit():
    model, errors = regimes(None, (un.Free(0.0), un.Free(1.0)), (un.Free(), un.Free())), []
    for seed in range(40):
        fitted = un.fit(model, un.simulate(regimes(STICKY, means=(0.0, 3.0)), 600, rng=seed).y)
        found, sd = (np.array(list(part.values())) for part in (fitted.params, fitted.standard_errors))
        truth = [1, 0, 2, 3, 0.05, 0.1] if found[1] < found[3] else [2, 3, 1, 0, 0.1, 0.05]
        errors.append((found - truth) / sd)
    assert np.mean(np.abs(errors) < 1.96) > 0.9 and 0.85 < np.std(errors) < 1.2


def test_noiseless_sensors_smooth_as_enumeration_does():
    modes = [
        un.LinearGaussian([[a, 0.3], [0, 0.8]], [[1, 1]], q * np.eye(2), 0, None, np.eye(2))
        for a, q in ((1, 0.1), (0, 2))
    ]
    model = un.Switching(modes, [[0.8, 0.2], [0.4, 0.6]], [0.5, 0.5])
    assert_same(un.smooth(model, EXACT_CASE[:6]), exact(model, EXACT_CASE[:6]), tolerance=1e-6)


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
@pytest.mark.parametrize("timed", [False, True])
def test_one_possible_mode_is_the_kalman_filter(verb, timed):
    rng = np.random.default_rng(1)
    times = rng.permutation(np.cumsum(rng.exponential(size=300))) if timed else None
    trend = un.local_trend(0.3, 0.05, 1.0)
    y = un.simulate(trend, 300, times=times, rng=rng).y
    y[rng.random(300) < 0.2] = np.nan
    other = un.local_level(2.0, 3.0) + un.autoregressive(1, [0.5], 1.0)
    found, wanted = verb(un.Switching([other, trend], [0, 1]), y, times=times), verb(trend, y, times=times)
    known = np.isfinite(wanted.cov).all(axis=(1, 2))
    assert_array_equal(np.isfinite(found.cov).all(axis=(1, 2)), known)
    for name in FIELDS[:4]:
        assert_allclose(getattr(found, name)[known], getattr(wanted, name)[known], rtol=1e-8, atol=1e-9)
    assert_allclose(found.loglik, wanted.loglik)


@pytest.mark.parametrize(("chance", "jump", "drift"), [(0, 5, 0), (1, 5, 5), (0.3, 0, 0)])
def test_level_shifts_that_always_or_never_jump_are_a_local_level(chance, jump, drift):
    y = un.simulate(SHIFTS, 200).y
    found, wanted = un.filter(un.level_shifts(chance, jump, 1), y), un.filter(un.local_level(drift, 1), y)
    assert_allclose(found.mean, wanted.mean, atol=1e-9)
    assert_allclose(found.loglik, wanted.loglik, atol=1e-6)


def test_the_reference_experiment():
    errors = np.zeros((100, 4))
    for seed, row in enumerate(errors):
        made = un.simulate(SHIFTS, 500, rng=seed)
        methods = un.Mixture(10), un.Mixture(10, "plain"), un.Mixture(300)
        optimal, plain, best = (un.filter(SHIFTS, made.y, method=method).signal for method in methods)
        row[:] = rmse(optimal, made.signal), rmse(plain, made.signal), rmse(optimal, best), rmse(plain, best)
    optimal, plain, optimal_gap, plain_gap = errors.mean(axis=0)
    assert optimal < 0.40 and optimal < plain < 0.42
    assert optimal_gap < 0.04 < plain_gap < 0.14


@pytest.mark.parametrize("resampling", ["optimal", "plain"])
def test_the_likelihood_is_unbiased(resampling):
    model, y = random_case(7, modes=2, rows=7)
    logs = [un.loglik(model, y, method=un.Mixture(3, resampling, rng=seed)) for seed in range(1500)]
    ratios = np.exp(np.array(logs) - exact(model, y).loglik)
    assert ratios.std() > 0
    assert abs(ratios.mean() - 1) < 3.5 * ratios.std() / np.sqrt(len(ratios))


@pytest.mark.parametrize("verb", [un.filter, un.smooth])
def test_calibration_of_modes_and_bands(verb):
    made = un.simulate(un.level_shifts(0.03, 2.5, 1, 0, 5), 40_000, rng=3)
    found = verb(un.level_shifts(0.03, 2.5, 1, 0, 5), made.y, method=un.Mixture(50))
    recent = np.convolve(made.mode_path, np.ones(10))[: len(made.y)] > 0
    for chance, truth in [(found.mode_probability[:, 1], made.mode_path), (found.recent_change[::20], recent[::20])]:
        for low, high in [(0, 0.02), (0.02, 0.1), (0.1, 0.3), (0.3, 0.6), (0.6, 0.9), (0.9, 1.01)]:
            own = (chance >= low) & (chance < high)
            spread = np.sqrt((chance[own] * (1 - chance[own])).sum())
            assert abs(truth[own].sum() - chance[own].sum()) <= 3.5 * spread
    assert 0.94 < np.mean((found.lower < made.signal) & (made.signal < found.upper)) < 0.97
    assert np.mean((found.mean - made.states) ** 2) == pytest.approx(np.mean(found.sd**2), rel=0.06)


def test_calibration_of_forecasts():
    model, errors = un.level_shifts(0.05, 3, 1), []
    for made in (un.simulate(model, 40, rng=seed) for seed in range(1000)):
        ahead = un.forecast(model, made.y[:30], 10, method=un.Mixture(16))
        errors.append((made.y[30:] - ahead.signal) / ahead.reading_sd)
    assert np.std(errors) == pytest.approx(1, abs=0.08)
    # A normal band on a mixture: over the rows ahead, the exact coverage is that of a binomial number of jumps.
    rows, jumps = np.arange(1, 11)[:, None], np.arange(11)
    inside = 2 * stats.norm.cdf(1.96 * np.sqrt((1.3 + 0.45 * rows) / (1.3 + 9 * jumps))) - 1
    wanted = (stats.binom.pmf(jumps, rows, 0.05) * inside).sum(axis=1).mean()
    assert np.mean(np.abs(errors) < 1.96) == pytest.approx(wanted, abs=0.02)


def test_calibration_of_a_fit_and_its_bands():
    truth, errors, inside = {"change_prob": 0.1, "jump_sd": 5.0, "noise_sd": 1.0}, [], []
    for made in (un.simulate(un.level_shifts(**truth), 300, rng=seed) for seed in range(20)):
        fitted = un.fit(un.level_shifts(), made.y, method=un.Mixture(16))
        errors += [(fitted.params[name] - value) / fitted.standard_errors[name] for name, value in truth.items()]
        found = un.smooth(fitted, made.y, method=un.Mixture(16))
        inside.append((found.lower < made.signal) & (made.signal < found.upper))
    assert np.mean(np.abs(errors) < 1.96) > 0.87 and 0.8 < np.std(errors) < 1.3
    assert 0.93 < np.mean(inside) < 0.975


def test_the_best_path_of_a_long_series_is_that_of_segment_search():
    """With levels drawn afresh the segments are independent, and dynamic programming is exact."""
    modes = [un.LinearGaussian(kept, 1, 9 * (1 - kept), 1, 0, 9) for kept in (1, 0)]
    model = un.Switching(modes, [0.97, 0.03], [0, 1])
    y = un.simulate(model, 1500, rng=5).y
    sums, best, origin = np.append(0, y.cumsum()), np.zeros(len(y) + 1), np.zeros(len(y) + 1, int)
    for stop in range(1, len(y) + 1):
        size = stop - np.arange(stop)
        scores = best[:stop] + 0.5 * (sums[stop] - sums[:stop]) ** 2 / (size + 1 / 9) - 0.5 * np.log1p(9 * size)
        best[stop], origin[stop] = scores.max() + np.log(0.03 / 0.97), scores.argmax()
    starts = [origin[-1]]
    while starts[-1]:
        starts.append(origin[starts[-1]])
    assert_array_equal(np.flatnonzero(un.smooth(model, y).mode_path), starts[::-1])


@pytest.mark.parametrize("start", [0.01, 100])
def test_the_noise_is_learnt_online_from_any_start(start):
    model, method = replace(SHIFTS, noise_sd=start**0.5), un.Mixture(20, learn_noise=True)
    ends = [un.filter(model, un.simulate(SHIFTS, 5000, rng=seed).y, method=method).noise_var[-1] for seed in range(20)]
    assert abs(np.mean(ends) - 1) < 0.02 and np.std(ends) < 0.05


def test_each_coordinate_learns_its_own_noise_beside_error_bars():
    y = un.simulate(un.level_shifts(0.02, 5, [1.5**0.5, 3**0.5]), 20_000).y
    y[::3, 1] = np.nan
    found = un.filter(un.level_shifts(0.02, 5, 1), y, error_sd=1.0, method=un.Mixture(20, learn_noise=True))
    assert_allclose(found.noise_var[10_000:].mean(axis=0), [0.5, 2], rtol=0.1)


@pytest.mark.parametrize("method", [un.Mixture(20), un.Mixture(20, "plain"), un.Mixture(20, learn_noise=True)])
def test_chunks_equal_the_batch(method):
    model = un.Switching(
        [un.local_trend(0.0, 0.01, 1.0), un.local_trend(2.0, 0.5, 1.0)], [[0.9, 0.1], [0.5, 0.5]], step=1
    )
    times = np.cumsum(np.random.default_rng(0).integers(1, 4, 60))
    y = un.simulate(model, times=times).y
    state, parts = switching.start(model, prepare(y), method), []
    for first, stop in [(0, 1), (0, 2), (1, 30), (29, 31), (30, 60)]:
        parts.append(switching.advance(model, prepare(y[first:stop], times[first:stop]), method, state))
    whole = un.filter(model, y, times=times, method=method)
    for name in (*FIELDS, "recent_change", "noise_var"):
        assert_allclose(np.concatenate([getattr(part, name) for part in parts]), getattr(whole, name), rtol=1e-13)
    assert parts[-1].loglik == whole.loglik


def test_smoothing_goes_on_from_a_state():
    state = switching.start(SHIFTS, prepare(EXACT_CASE), method := un.Mixture(256))
    switching.advance(SHIFTS, prepare(EXACT_CASE[:3]), method, state)
    found = switching.advance(SHIFTS, prepare(EXACT_CASE[2:]), method, state, smoothed=True)
    assert_same(found, un.smooth(SHIFTS, EXACT_CASE, method=method), other=slice(3, None))


@pytest.mark.parametrize("method", [un.Mixture(16), un.Mixture(16, lag=5), un.Mixture(16, learn_noise=True)])
def test_smoothing_in_blocks_changes_nothing(monkeypatch, method):
    y = un.simulate(SHIFTS, 150).y
    whole = un.smooth(SHIFTS, y, method=method)
    monkeypatch.setattr(passes, "_KEPT", 1)
    assert_same(un.smooth(SHIFTS, y, method=method), whole, tolerance=1e-12)


def test_separate_indicators_equal_a_mode_for_each_combination():
    y = np.column_stack([EXACT_CASE[1:5], 2 * EXACT_CASE[4:]])
    found = un.smooth(un.level_shifts([0.1, 0.2], 5, [1, 2], 0, 3, shared=False), y)
    jumps = [np.diag([a, b]) for a in (0, 25) for b in (0, 25)]
    modes = [un.LinearGaussian(np.eye(2), np.eye(2), Q, np.diag([1, 4]), None, 9 * np.eye(2) + Q) for Q in jumps]
    chances = np.outer([0.9, 0.1], [0.8, 0.2]).ravel()
    wanted = enumerate_paths(modes, chances, chances, y)
    assert_allclose(found.mean, wanted.mean)
    assert_allclose(found.cov, wanted.cov, atol=1e-10)
    assert_allclose(found.mode_probability[:, 0, 1], wanted.mode_probability[:, 2:].sum(axis=1))
    assert_allclose(found.loglik, wanted.loglik)
    shared = un.smooth(un.level_shifts(0.1, 5, [1, 2], 0, 3), y)
    assert_same(shared, enumerate_paths(modes[::3], [0.9, 0.1], [0.9, 0.1], y))


def test_a_chain_with_a_step_runs_in_time():
    times, chance = np.array([0, 1, 4, 4.5, 7, 7, 20, 21]), np.array([0.98, 0.02])
    stay = 0.98 ** np.diff(times)
    wanted = enumerate_paths(SHIFT_MODES, np.stack([stay, 1 - stay], 1)[:, None], chance, EXACT_CASE)
    assert_same(un.smooth(replace(SHIFTS, step=1), EXACT_CASE, times=times, method=un.Mixture(256)), wanted)
    model = un.Switching(SHIFT_MODES, M := np.array([[0.9, 0.1], [0.6, 0.4]]), chance, step=1)
    wanted = enumerate_paths(SHIFT_MODES, M @ M @ M, chance, EXACT_CASE[:6])
    assert_same(un.smooth(model, EXACT_CASE[:6], times=3 * np.arange(6)), wanted)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_offsets_change_nothing(unit):
    y = un.simulate(SHIFTS, 200).y
    base = un.smooth(un.level_shifts(0.02, 5, 1), y)
    moved = un.smooth(un.level_shifts(0.02, 5 * unit, unit), (y + 1000) * unit)
    assert_allclose(moved.signal / unit - 1000, base.signal, atol=1e-6)
    assert_allclose(moved.mode_probability, base.mode_probability, atol=1e-6)


def test_a_huge_jump_underflows_nothing():
    y = np.repeat([0.0, 1e6], 20)
    found = un.smooth(SHIFTS, y)
    assert np.isfinite(found.loglik) and found.mode_probability[20, 1] == pytest.approx(1)


def test_fit_learns_level_shifts():
    fitted = un.fit(un.level_shifts(), 1e-6 * un.simulate(SHIFTS, 4000, rng=2).y)
    assert fitted.converged
    for name, truth in {"change_prob": 0.02, "jump_sd": 5e-6, "noise_sd": 1e-6}.items():
        assert abs(fitted.params[name] - truth) < 3 * fitted.standard_errors[name] < 0.6 * truth
    assert abs(np.nanstd(fitted.residuals) - 1) < 0.03


def test_fit_learns_transitions_and_tied_values():
    truth = un.Switching([un.local_level(0.1, 1.0), un.local_level(2.0, 1.0)], [[0.98, 0.02], [0.1, 0.9]])
    noise = un.Free(name="noise_sd")
    model = un.Switching(
        [un.local_level(un.Free(0.2), noise), un.local_level(un.Free(1.0), noise)], mode_names=["calm", "wild"]
    )
    y = un.simulate(truth, 3000, rng=1).y
    fitted = un.fit(model, y, method=un.Mixture(50))
    assert fitted.converged and fitted.loglik > un.loglik(truth, y) - 1
    wanted = {
        "calm.drift_sd": 0.1,
        "noise_sd": 1,
        "wild.drift_sd": 2,
        "mode_transition[0, 1]": 0.02,
        "mode_transition[1, 0]": 0.1,
    }
    for name, value in wanted.items():
        assert abs(fitted.params[name] - value) < 3 * fitted.standard_errors[name] < value


def test_fit_with_one_mode_finds_the_kalman_maximum():
    y = un.simulate(un.local_level(0.4, 1.0), 300).y
    found, wanted = un.fit(un.local_level(), y, method=un.Mixture()), un.fit(un.local_level(), y)
    assert_allclose(list(found.params.values()), list(wanted.params.values()), rtol=5e-3)
    assert_allclose(list(found.standard_errors.values()), list(wanted.standard_errors.values()), rtol=0.05)


def test_a_forecast_widens_by_the_expected_jumps():
    last, ahead = (
        un.filter(SHIFTS, EXACT_CASE, method=un.Mixture(2048)),
        un.forecast(SHIFTS, EXACT_CASE, 3, method=un.Mixture(2048)),
    )
    assert_allclose(ahead.signal, last.signal[-1])
    assert_allclose(ahead.reading_sd**2, last.cov[-1, 0, 0] + 0.5 * np.arange(1, 4) + 1)


def test_frames_plots_and_rebuilding():
    y = pd.Series(EXACT_CASE, index=list("abcdefgh"), name="flow")
    found = un.smooth(SHIFTS, y)
    frame = found.to_frame()
    assert list(frame.index) == list(y.index) and frame["change_probability"].idxmax() == "d"
    assert len(found.plot().axes) == 2
    for value in (SHIFTS, un.Switching(SHIFT_MODES), un.Mixture(rng=np.random.default_rng(1))):
        assert repr(type(value)(**{field.name: getattr(value, field.name) for field in fields(value)})) == repr(value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: un.Switching([]), "1 to 64"),
        (lambda: un.Switching([SHIFTS]), r"modes\[0\] is a LevelShifts"),
        (lambda: un.Switching(SHIFT_MODES, [[0.9, 0.2], [0.1, 0.8]]), "row 0 of mode_transition"),
        (lambda: un.Switching(SHIFT_MODES, [1.5, -0.5]), "probability from 0 to 1"),
        (lambda: un.Switching(SHIFT_MODES, np.eye(3)), "has shape"),
        (
            lambda: un.filter(un.Switching([un.local_level(1, 1), un.local_trend(1, 1, 1)], [0.5, 0.5]), [1, 2]),
            "same states",
        ),
        (lambda: un.level_shifts(change_prob=2), "change_prob is 2"),
        (lambda: un.level_shifts(jump_sd=[1, 2], noise_sd=[1, 2, 3]), "noise_sd has shape"),
        (lambda: un.filter(un.level_shifts(), [1, 2]), "fit"),
        (lambda: un.fit(un.level_shifts(), [1, 2]), "too few"),
        (lambda: un.filter(un.level_shifts(0, 1, 0), [1, 1, 2]), "at row 2"),
        (lambda: un.smooth(regimes(STICKY, variances=(0, 0)), [0, 2, 1, 2]), "at row 2"),
        (lambda: un.Mixture(particles=0), "particles is 0"),
        (lambda: un.Mixture(particles=10**9), "the most is"),
        (lambda: un.Mixture(resampling="best"), "optimal"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_season_with_its_wide_start_is_the_kalman_smoother():
    linear = un.local_level(0.2, 1.0) + un.seasonal(12, 0.05)
    y = un.simulate(linear, 60).y
    model = un.Switching([un.local_level(3.0, 5.0) + un.seasonal(12, 0.05), linear], [0, 1])
    found, wanted = un.smooth(model, y, method=un.Mixture(4)), un.smooth(linear, y)
    assert_allclose([found.signal, found.signal_sd], [wanted.signal, wanted.signal_sd], atol=1e-5)
    assert_allclose(found.loglik, wanted.loglik, atol=1e-5)
    assert_array_equal(np.isinf(un.filter(model, y).sd), np.isinf(un.filter(linear, y).sd))
    assert np.abs(un.simulate(model, 20).y).max() < 100
