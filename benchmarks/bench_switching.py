"""Switching models beside dynamax, fast-bocpd and statsmodels, and `changepoints` beside fast-bocpd and ruptures.

UNNOISE_LONG=1 runs `changepoints` on a million rows, which takes about a minute more.
"""

import os
from functools import partial

import numpy as np
from change_cases import steps
from change_scores import f1_score
from harness import Case

import unnoise as un

SHIFTS = un.level_shifts(change_prob=0.02, jump_sd=5, noise_sd=1, initial_mean=0, initial_sd=5)


def _dynamax_filter(y, particles):
    """The filtered mean of the same model, compiled, in double precision."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.slds.inference import DiscreteParamsSLDS, LGParamsSLDS, ParamsSLDS, rbpfilter_optimal

    array, chances = jax.numpy.array, jax.numpy.array([[0.98, 0.02]] * 2)
    ones, zeros = array([[[1.0]]] * 2), array([[0.0]] * 2)
    linear = LGParamsSLDS(
        zeros, 25 * ones, ones, array([[[0.0]], [[25.0]]]), zeros, 0 * ones, ones, ones, zeros, 0 * ones, True
    )
    params = ParamsSLDS(DiscreteParamsSLDS(chances[0], chances, chances), linear)

    @jax.jit
    def run(readings):
        out = rbpfilter_optimal(particles, params, readings)
        return (out["weights"] * out["means"][..., 0]).sum(axis=1)

    readings = array(y[:, None])
    return lambda: np.asarray(run(readings))


def _bocpd(y, rate, spread, known_noise):
    """fast-bocpd's own output: the probability of a change at each row, at its default of 200 run lengths."""
    from fast_bocpd import BOCPD, ConstantHazard, GaussianNIG

    weight = 1000.0 if known_noise else 1.0
    return BOCPD(GaussianNIG(0.0, spread**-2.0, weight, weight), ConstantHazard(1 / rate)).batch_update(y)


def _kernel_cpd(y):
    from ruptures import KernelCPD

    return KernelCPD("linear", min_size=2).fit_predict(y, pen=3 * np.log(len(y)))[:-1]


def _filter_cases():
    made = un.simulate(SHIFTS, 3100, rng=11)

    def as_close(ours, theirs):
        return np.std(ours.signal - made.signal) < 1.02 * np.std(theirs - made.signal)

    ours = partial(un.filter, SHIFTS, made.y, method=un.Mixture(100))
    yield Case(
        "mixture filter, 100 particles, 3100 rows",
        ours,
        "dynamax rbpfilter_optimal",
        _dynamax_filter(made.y, 100),
        as_close,
        30,
    )
    for rows in (100, 43_000):
        long = un.simulate(SHIFTS, rows, rng=12)

        def as_sharp(ours, theirs, truth=long.mode_path[1:]):
            return np.mean((ours.mode_probability[1:, 1] - truth) ** 2) <= np.mean((theirs[1:] - truth) ** 2) + 1e-3

        ours, peer = (
            partial(un.filter, SHIFTS, long.y, method=un.Mixture(20)),
            partial(_bocpd, long.y, 0.02, long.y.std(), True),
        )
        yield Case(
            f"mixture filter, 20 particles, {rows} rows", ours, "fast-bocpd", peer, as_sharp, 5 if rows > 100 else 2
        )


def _regime_cases():
    """Two regimes with their own mean and noise. They have no state, so statsmodels' Hamilton filter is exact."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    def regimes(means, variances, chain):
        modes = [
            un.LinearGaussian(0, 0, 0, variance, 0, 0, 0, [mean])
            for mean, variance in zip(means, variances, strict=True)
        ]
        return un.Switching(modes, chain)

    def peer_model(y):
        return MarkovRegression(y, 2, switching_variance=True)

    def same_modes(ours, theirs):
        return np.abs(ours.mode_probability - theirs.smoothed_marginal_probabilities).mean() < 0.01

    def as_likely(ours, theirs):
        return ours.loglik > theirs.llf - 0.5

    known = regimes([0.0, 2.0], [1.0, 2.0], [[0.95, 0.05], [0.1, 0.9]])
    unknown = regimes([un.Free(0.0), un.Free(1.0)], [un.Free(), un.Free()], None)
    for rows in (100, 10_003):
        y = un.simulate(known, rows, rng=15).y

        def peer_smooth(y=y):
            return peer_model(y).smooth([0.95, 0.1, 0.0, 2.0, 1.0, 2.0], cov_type="none")

        peer = "statsmodels MarkovRegression"
        yield Case(f"smooth two regimes, {rows} rows", partial(un.smooth, known, y), peer, peer_smooth, same_modes)
        yield Case(
            f"fit two regimes, {rows} rows",
            partial(un.fit, unknown, y),
            peer,
            lambda y=y: peer_model(y).fit(),
            as_likely,
        )


def _changepoint_cases():
    longest = 1_000_000 if os.environ.get("UNNOISE_LONG") else 210_000
    for rows in (100, 1000, 10_000, longest):
        y, truth = steps(np.random.default_rng(13), rows, max(rows // 1000, 1), 2, 5)

        def as_good(ours, theirs, truth=truth):
            return f1_score([truth], ours.locations) >= f1_score([truth], np.flatnonzero(theirs > 0.5)) - 0.02

        ours, peer = partial(un.changepoints, y), partial(_bocpd, y, 1e-3, y.std(), False)
        yield Case(f"changepoints, {rows} rows", ours, "fast-bocpd", peer, as_good)
    # KernelCPD is told the noise level and looks for steps alone.
    for rows in (100, 1000, 10_000, longest):
        y, truth = steps(np.random.default_rng(14), rows, max(rows // 1000, 1), 3, 5)

        def agree(ours, theirs, truth=truth):
            return f1_score([truth], ours.locations) >= f1_score([truth], theirs) - 0.05

        ours, peer = partial(un.changepoints, y), partial(_kernel_cpd, y)
        yield Case(f"changepoints, {rows} rows", ours, "ruptures KernelCPD", peer, agree)


def cases():
    yield from _filter_cases()
    yield from _regime_cases()
    yield from _changepoint_cases()
