"""Source separation beside Picard and scikit-learn's FastICA, and its theory beside what one would do without it."""

import os
import warnings
from pathlib import Path

import numpy as np
from harness import Case
from picard import picard
from scipy.integrate import quad
from scipy.optimize import linear_sum_assignment
from scipy.stats import gennorm
from sklearn.decomposition import FastICA

import unnoise as un
from unnoise import separation as sep
from unnoise.separation import generalised_gaussian, match_sources
from unnoise.separation.transformer import NoisyICA

EEG = Path(os.environ.get("UNNOISE_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "data/ica/eeg_32ch.csv"


def mixing_matrix(channels, n, rng):
    """Of condition number 5, into channels of variance 1 on average."""
    left, _, right = np.linalg.svd(rng.normal(size=(channels, n)), full_matrices=False)
    singular = np.geomspace(1, 0.2, n)
    return left * singular * np.sqrt(channels / np.sum(singular**2)) @ right


def mixture(n, samples, noise_sd=0.0, channels=None):
    """Channels, and the Laplace sources that they mix."""
    rng = np.random.default_rng()
    sources = generalised_gaussian(np.ones(n), samples, rng)
    clean = sources @ mixing_matrix(channels or n, n, rng).T
    return clean + noise_sd * rng.normal(size=clean.shape), sources


def alike(least):
    return lambda ours, peer: match_sources(ours, peer).correlation.min() > least


def close(rtol):
    return lambda ours, peer: np.allclose(ours, peer, rtol, atol=0)


def no_worse(sources, slack=1.05):
    return lambda ours, peer: match_sources(ours, sources).mse.sum() < slack * match_sources(peer, sources).mse.sum()


def same_blink(ours, peer):
    blink = peer[:, np.argmax(np.mean(peer**4, 0) / np.var(peer, 0) ** 2)]
    return match_sources(ours, blink).correlation[0] > 0.9


def quietly(function):
    def call():
        with warnings.catch_warnings(action="ignore"):
            return function()

    return call


def by_picard(X, n=None):
    return picard(X.T, n_components=n, ortho=False, extended=False, tol=1e-4, fastica_it=10, random_state=0)[2].T


def beside_peers(name, X, agree, method, n=None):
    """The default is timed beside Picard alone, since FastICA's separation is the poorer one."""
    ours = quietly(lambda: un.separate(X, n, method=method, progress=False).sources)
    yield Case(name, ours, "Picard", quietly(lambda: by_picard(X, n)), agree, 3 if method == "ica" else 2)
    if method == "ica":
        yield Case(name, ours, "FastICA", quietly(lambda: FastICA(n, random_state=0).fit_transform(X)), agree)


def blind_cases():
    for n, samples, least in (2, 100, 0.6), (3, 1000, 0.6), (8, 20_000, None), (4, 200_000, None), (32, 100_000, None):
        X, sources = mixture(n, samples)
        # The errors of a few weights vary too much to be compared closely.
        agree = alike(least) if least else no_worse(sources, 1.05 if n > 8 else 3)
        yield from beside_peers(f"plain ICA, {n} x {samples}", X, agree, "ica")
        if n != 4:
            yield from beside_peers(f"default, no noise, {n} x {samples}", X, agree, "noisy")
    for n, samples in (4, 5000), (8, 20_000), (32, 100_000), (64, 30_000):
        X, sources = mixture(n, samples, 0.1**0.5)
        yield from beside_peers(f"default, 10 dB, {n} x {samples}", X, no_worse(sources, 1), "noisy")
    X, sources = mixture(5, 20_000, 0.1**0.5, channels=12)
    yield from beside_peers("default, 10 dB, 5 sources in 12 x 20000", X, no_worse(sources, 1), "noisy", 5)
    if EEG.exists():
        X = np.loadtxt(EEG, delimiter=",", skiprows=1)
        yield from beside_peers("plain ICA, EEG, 32 x 11520", X, same_blink, "ica")
        yield from beside_peers("default, EEG, 32 x 11520", X, same_blink, "noisy")


def correlations_by_numpy(outputs, sources):
    table = np.abs(np.corrcoef(sources.T, outputs.T)[: sources.shape[1], sources.shape[1] :])
    return table[linear_sum_assignment(table**2, maximize=True)]


def without_first(ica, outputs):
    kept = outputs.copy()
    kept[:, 0] = 0
    return ica.inverse_transform(kept)


def sample_cases(X, sources, fitted, peer):
    """What is done with samples once a separation is fitted."""
    size = f"{X.shape[1]} x {len(X)}"
    plain, outputs = fitted["plain"].apply(X), peer.transform(X)
    same = match_sources(plain.sources, outputs).order[0]
    for name, ours, target in [
        ("apply, linear", lambda: fitted["plain"].apply(X).sources, 2),
        ("apply, posterior means (no target)", lambda: fitted["noisy"].apply(X).sources, 0),
        ("NoisyICA.transform, posterior means (no target)", lambda: fitted["transformer"].transform(X), 0),
    ]:
        yield Case(f"{name}, {size}", ours, "FastICA.transform", lambda: peer.transform(X), alike(0.8), target)
    yield Case(
        f"rebuild, {size}",
        lambda: plain.rebuild(same),
        "FastICA.inverse_transform",
        lambda: without_first(peer, outputs),
        lambda a, b: np.std(a - b) < 0.1 * np.std(b),
    )
    yield Case(
        f"match_sources, {size}",
        lambda: match_sources(outputs, sources).correlation,
        "NumPy corrcoef without checks",
        lambda: correlations_by_numpy(outputs, sources),
        close(1e-9),
        1,
    )
    yield Case(
        f"generalised_gaussian, {X.size} draws",
        lambda: generalised_gaussian(1.5, X.size),
        "SciPy gennorm",
        lambda: gennorm.rvs(1.5, scale=gennorm.std(1.5) ** -1, size=X.size, random_state=np.random.default_rng(1)),
        lambda a, b: abs(a.var() - b.var()) < 8 / X.size**0.5,
        1,
    )


def kappa_by_quadrature(shape):
    moment = quad(lambda s: (shape * s ** (shape - 1)) ** 2 * gennorm.pdf(s, shape), 0, np.inf)[0]
    return 2 * moment * gennorm.var(shape)


def known_cases(n):
    """The algebra of a known mixture, beside the bare formulas."""
    A, eye, bare = mixing_matrix(n, n, np.random.default_rng()), np.eye(n), "the formula without checks (no target)"
    W = np.linalg.inv(A)
    noise = 0.01 * W @ W.T
    k = float(sep.kappa(4))
    M = np.where(eye, k / 2, k / (k + 1))

    def mse(matrix):
        return np.sum((matrix @ A - eye) ** 2) + 0.01 * np.sum(matrix**2)

    def mmse():
        return np.linalg.solve(A @ A.T + 0.01 * eye, A).T

    for name, ours, formula in [
        ("inverse_demixer", lambda: sep.inverse_demixer(A), lambda: np.linalg.inv(A)),
        ("mmse_demixer", lambda: sep.mmse_demixer(A, 0.01), mmse),
        ("demixer_mse", lambda: sep.demixer_mse(W, A, 0.01, compensate=False), lambda: mse(W)),
        ("relative_mse", lambda: sep.relative_mse(W, A, 0.01, compensate=False), lambda: mse(W) / mse(mmse())),
        ("predicted_mse", lambda: sep.predicted_mse(A, 0.01, 4).mmse, lambda: mse(mmse())),
        ("first_order_ica", lambda: sep.first_order_ica(A, 0.01, 4), lambda: (eye - M * noise) @ np.linalg.inv(A)),
        ("cramer_rao_floor", lambda: sep.cramer_rao_floor([k] * n, 100), lambda: (1 - eye) * k / (k * k - 1) / 100),
    ]:
        yield Case(f"{name}, {n} x {n}", ours, bare, formula, close(1e-6), 0)


def theory_cases():
    shapes = np.linspace(1.1, 8, 5)
    yield Case(
        "kappa, rho, lambda_ and scaling_matrix, 5 shapes",
        lambda: (sep.kappa(shapes), sep.rho(shapes), sep.lambda_(shapes), sep.scaling_matrix(shapes))[0],
        "SciPy quad, for kappa alone",
        lambda: [kappa_by_quadrature(shape) for shape in shapes],
        close(1e-6),
    )
    A, rng = np.array([[1, 0.5], [0.5, 1]]), np.random.default_rng()
    X = generalised_gaussian([1, 1], 1_000_000, rng) @ A.T + 0.3 * rng.normal(size=(1_000_000, 2))
    yield Case(
        "limiting_ica, 2 x 2",
        lambda: sep.limiting_ica(A, 0.09, 1),
        "Picard on a million simulated samples",
        lambda: by_picard(X),
        lambda demixer, outputs: alike(0.999)(X @ demixer.T, outputs),
    )


def cases():
    yield from blind_cases()
    X, sources = mixture(6, 300_007, 0.1**0.5)
    fitted = {
        "plain": un.separate(X[:20_000], 6, method="ica"),
        "noisy": un.separate(X[:20_000], 6),
        "transformer": NoisyICA(6).fit(X[:20_000]),
    }
    peer = FastICA(random_state=0).fit(X[:20_000])
    for rows in 100, len(X):
        yield from sample_cases(X[:rows], sources[:rows], fitted, peer)
    for n in 3, 100:
        yield from known_cases(n)
    yield from theory_cases()
