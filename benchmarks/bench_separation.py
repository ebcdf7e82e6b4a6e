"""Source separation beside Picard and scikit-learn's FastICA."""

import os
import warnings
from pathlib import Path

import numpy as np
from harness import Case
from picard import picard
from sklearn.decomposition import FastICA

import unnoise as un
from unnoise.separation import generalised_gaussian, match_sources

EEG = Path(os.environ.get("UNNOISE_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "data/ica/eeg_32ch.csv"


def mixture(channels, samples, noise_sd=0.0):
    """Laplace sources, mixed with condition number 5 into channels of variance 1 on average."""
    rng = np.random.default_rng()
    sources = generalised_gaussian(np.ones(channels), samples, rng)
    left, _, right = np.linalg.svd(rng.normal(size=(channels, channels)))
    singular = np.geomspace(1, 0.2, channels)
    mixing = left * singular / np.sqrt(np.mean(singular**2)) @ right
    return sources @ mixing.T + noise_sd * rng.normal(size=sources.shape), sources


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


def beside_peers(name, X, agree, method, targets):
    ours = quietly(lambda: un.separate(X, method=method, progress=False).sources)
    peers = {
        "Picard": lambda: picard(X.T, ortho=False, extended=False, tol=1e-4, fastica_it=10, random_state=0)[2].T,
        "FastICA": lambda: FastICA(random_state=0).fit_transform(X),
    }
    for peer, target in targets.items():
        yield Case(name, ours, peer, quietly(peers[peer]), agree, target)


def cases():
    plain = {"Picard": 3, "FastICA": 1}
    X, sources = mixture(2, 100)
    yield from beside_peers(
        "plain ICA, 2 x 100", X, lambda a, b: match_sources(a, b).correlation.min() > 0.7, "ica", plain
    )
    for channels, samples in (4, 200_000), (32, 100_000):
        X, sources = mixture(channels, samples)
        agree = no_worse(sources, 1.05 if channels > 4 else 3)  # 12 weights are too few for their errors to average
        yield from beside_peers(f"plain ICA, {channels} x {samples}", X, agree, "ica", plain)
    yield from beside_peers("default, no noise, 32 x 100000", X, agree, "noisy", {"Picard": 1})
    for channels, samples in (4, 5000), (32, 100_000):
        X, sources = mixture(channels, samples, noise_sd=0.1**0.5)
        name = f"default, 10 dB, {channels} x {samples}"
        yield from beside_peers(name, X, no_worse(sources, 1), "noisy", {"Picard": 1})
    if EEG.exists():
        X = np.loadtxt(EEG, delimiter=",", skiprows=1)
        yield from beside_peers("plain ICA, EEG, 32 x 11520", X, same_blink, "ica", plain)
        yield from beside_peers("default, EEG, 32 x 11520", X, same_blink, "noisy", {"Picard": 1})
