"""What `separate` does with awkward input, and what can be done with its result."""

import io
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference.mixtures import UNIFORM, simulate
from sklearn.utils.estimator_checks import check_estimator

import unnoise as un
from unnoise.separation import match_sources, progress
from unnoise.separation.transformer import NoisyICA


@pytest.fixture(scope="module")
def case():
    return simulate(3, 3, 10, shapes=[1, UNIFORM, 0.7])


@pytest.fixture(scope="module")
def found(case):
    return un.separate(case.X)


def test_fields_describe_the_model(case, found):
    assert_allclose(found.mixing @ found.mixing.T + found.noise_cov, np.cov(case.X.T), atol=0.03)
    assert_allclose(found.sources.var(0) + found.error_var, 1, atol=0.02)
    linear = un.separate(case.X, output="linear")
    assert_allclose(linear.sources, (case.X - found.mean) @ found.demixing.T, atol=1e-12)
    assert np.all(linear.error_var > found.error_var)
    assert repr(found).startswith("Separation(3 sources in 5000 samples of 3 channels")


def test_order_and_sign_do_not_depend_on_seed_or_channel_order(case, found):
    assert_array_equal(un.separate(case.X).sources, found.sources)
    for other in un.separate(case.X, rng=1), un.separate(case.X, rng=2), un.separate(case.X[:, ::-1]):
        assert np.mean((other.sources - found.sources) ** 2) < 1e-3


@pytest.mark.parametrize(("units", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7), ([1e-6, 1, 1e6], 0)])
def test_units_and_offsets_do_not_matter(case, found, units, offset):
    other = un.separate(case.X * units + offset)
    assert_allclose(other.sources, found.sources, atol=2e-3)
    assert_allclose(other.noise_cov.diagonal() / np.square(units), found.noise_cov.diagonal(), rtol=0.01)


def test_flat_empty_and_repeated_channels_are_set_aside(case, found):
    frame = pd.DataFrame({"stuck": 0.1, "a": case.X[:, 0], "b": case.X[:, 1], "dead": np.nan, "c": case.X[:, 2]})
    frame["sum"] = frame["a"] - 2 * frame["c"] + 5
    other = un.separate(frame)
    assert other.set_aside == {"stuck": "flat", "dead": "only 0 readings", "sum": "follows from a, c"}
    assert_allclose(other.sources, found.sources, atol=2e-3)
    cleaned = other.rebuild(without=0)
    assert_allclose(cleaned[:, 5], cleaned[:, 1] - 2 * cleaned[:, 4] + 5, atol=1e-9)
    assert_array_equal(cleaned[:, 0], 0.1)
    with pytest.raises(ValueError, match="1 to 3, the rank of X; stuck: flat"):
        un.separate(frame, 4)


@pytest.mark.parametrize("store", [lambda X: X, lambda X: X.astype(np.float32), lambda X: X.round(3)])
def test_rank_is_found_through_rounding(store):
    tall = simulate(3, 6, 400)
    other = un.separate(store(tall.X))
    assert other.n_sources == 3
    assert tall.error(other.sources) < 0.01


def test_a_nearly_singular_mixture_keeps_all_its_sources(case):
    X = case.sources @ np.array([[1, 1, 1], [1, 1.0001, 1], [1, 1, 1.001]]).T
    assert case.error(un.separate(X).sources) < 0.01


@pytest.mark.parametrize(("n", "channels", "lost"), [(3, 3, 0.05), (3, 6, 0.2), (4, 24, 0.3)])
def test_missing_entries(n, channels, lost):
    whole = simulate(n, channels, 10)
    X = np.where(np.random.default_rng(0).random(whole.X.shape) < lost, np.nan, whole.X)
    X[7] = np.nan
    other = un.separate(X)
    assert other.n_sources == n
    assert_array_equal(np.isnan(other.sources).any(1), np.isnan(X).all(1))
    assert whole.error(other.sources) < 1.05 * whole.error(un.separate(whole.X).apply(X).sources)
    assert_allclose(other.error_var.sum(), whole.error(other.sources), rtol=0.2)
    assert_array_equal(np.isnan(other.rebuild(without=0)), np.isnan(X))


def test_gaussian_sources_are_named():
    mixed = simulate(4, 4, 200, shapes=[1, 2, 2, UNIFORM])
    with pytest.warns(UserWarning, match=r"source\d, source\d are too nearly Gaussian"):
        other = un.separate(mixed.X)
    match = match_sources(other.sources, mixed.sources)
    assert set(other.too_gaussian) == set(match.order[1:3])
    assert match.correlation[[0, 3]].min() > 0.99
    assert other.error_var[list(other.too_gaussian)].min() > 0.3


@pytest.mark.filterwarnings("error")
def test_one_gaussian_source_is_separable():
    mixed = simulate(3, 3, 200, shapes=[1, 2, UNIFORM])
    assert mixed.error(un.separate(mixed.X).sources) < 0.01


def test_apply_to_new_readings(case):
    frame = pd.DataFrame(case.X, columns=list("abc"), index=np.arange(5000) * 2)
    first = un.separate(frame[:3000])
    rest = first.apply(frame[3000:].assign(extra="text")[["c", "extra", "a", "b"]])
    assert match_sources(rest.sources, case.sources[3000:]).mse.sum() < case.error(case.mmse_outputs())
    assert rest.to_frame().index.equals(frame.index[3000:])
    assert_array_equal(first.apply(case.X[3000:3001]).sources, rest.sources[:1])
    with pytest.raises(ValueError, match="lacks the channels b"):
        first.apply(frame[["a", "c"]])
    with pytest.raises(ValueError, match=r"give \(samples, 3\)"):
        first.apply(case.X[:, :2])


def test_polars_in_gives_polars_out(case, found):
    frame = un.separate(pl.DataFrame(case.X, schema=list("abc"))).to_frame()
    assert frame.columns == ["source0", "source1", "source2"]
    assert_array_equal(frame.to_numpy(), found.sources)


def test_rebuild(case, found):
    assert_array_equal(found.rebuild(), case.X)
    unwanted = np.outer(case.sources[:, 2], case.mixing[:, 2])
    name = found.names[match_sources(found.sources, case.sources).order[2]]
    assert np.mean((found.rebuild(without=name) - case.X + unwanted) ** 2) < 0.3 * np.mean(unwanted**2)
    assert np.mean((found.rebuild(denoise=True) - case.sources @ case.mixing.T) ** 2) < 0.75 * case.noise.mean()
    with pytest.raises(ValueError, match="from 0 to 2"):
        found.rebuild(without=[3])


def test_a_wild_reading_does_not_spoil_the_rest():
    tall = simulate(3, 6, 15)
    X = tall.X.copy()
    X[100, 2] = 1e4
    rest = np.arange(len(X)) != 100
    assert match_sources(un.separate(X).sources[rest], tall.sources[rest]).correlation.min() > 0.9


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (np.arange(10.0), {}, "one channel"),
        (np.ones((3, 100)), {}, "transpose"),
        (np.ones((100, 3)), {}, "nothing to separate"),
        (np.full((100, 3), np.nan), {}, "nothing to separate"),
        (np.ones((400, 300)), {}, "at most 256"),
        ([[1, 2], [3, np.inf], [4, 1]], {}, "row 1, column 1"),
        (np.eye(9, 3), {"n_sources": 0}, "n_sources is 0"),
        (np.eye(9, 3), {"method": "pca"}, "'noisy' or 'ica'"),
        (np.eye(9, 3), {"shape": 1}, "method='ica'"),
        (np.eye(9, 3), {"method": "ica", "shape": 2}, "Gaussian"),
        (np.eye(9, 3), {"names": "ab"}, "names has 2"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises(ValueError, match=message):
        un.separate(X, **settings)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(30))
def test_tiny_and_odd_tables_give_finite_answers(seed):
    rng = np.random.default_rng(seed)
    m = rng.integers(2, 7)
    X = rng.standard_t(1 + seed % 3, size=(m + 2 + rng.integers(30), m))
    X = X.round() if seed % 2 else X
    X[rng.random(X.shape) < 0.1 * (seed % 5 == 0)] = np.nan
    other = un.separate(X, method="ica" if seed % 7 == 0 else "noisy")
    assert np.isfinite(other.sources[~np.isnan(X).any(1)]).all()
    assert np.isfinite(other.mixing).all()
    assert np.all(other.error_var >= 0)


@pytest.mark.parametrize("lost", [0, 100])
def test_memory_stays_within_three_times_the_input(found, lost):
    X = simulate(8, 8, 10, samples=150_000).X
    X[:lost, 0] = np.nan
    tracemalloc.start()
    un.separate(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


@pytest.mark.parametrize("wanted", [True, False])
def test_a_long_fit_shows_a_bar_on_a_terminal(case, monkeypatch, wanted):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    un.separate(case.X, progress=wanted)
    assert ("Separating" in terminal.getvalue()) == wanted


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_transformer_passes_scikit_learns_checks(case, found):
    check_estimator(NoisyICA())
    transformer = NoisyICA().fit(case.X)
    assert_array_equal(transformer.transform(case.X), found.sources)
    assert_allclose(transformer.inverse_transform(found.sources), found.rebuild(denoise=True))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_channels_that_follow_from_others_may_have_gaps():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(200, 4))
    X = sources @ rng.normal(size=(4, 12))
    X[rng.random(200) < 0.6, 2:] = np.nan
    found, whole = un.separate(X), ~np.isnan(X).any(axis=1)
    assert_allclose(found.rebuild(denoise=True)[whole], X[whole], atol=0.5)
