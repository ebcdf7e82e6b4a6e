"""The number of sources: that of the channels, unless sensor noise is shown to explain the rest."""

import math

import numpy as np

from unnoise.separation.factors import freedom
from unnoise.separation.gaussianity import chance_limit, memory, too_gaussian
from unnoise.separation.search import Search

CLEAR = 0.3  # sources stand clear of the noise if it has at most this share of their weakest combination
FEWEST_ROWS = 500  # with fewer, looking Gaussian says little


def _gain(search: Search, n: int, more: int) -> float:
    """In the log-likelihood of all the samples, from n sources to more."""
    fewer = search.noisy_fit(n)
    return (search.noisy_fit(more).loglik - fewer.loglik) * fewer.problem.rows


def _suffice(search: Search, n: int) -> bool:
    """Whether one source for each channel does no better than n sources and sensor noise, beyond chance.

    A weak source looks like noise. So where one source or one spare channel is all the evidence, the sources must
    also stand well clear of the noise.
    """
    spare = search.m - n
    if min(n, spare) == 1 and search.noisy_fit(n).geometry.shares[-1] > CLEAR / 3:
        return False
    expected = (spare * (search.m + 3) - spare * (spare - 1) / 2) / 2
    return _gain(search, n, search.m) < expected + 3 * math.sqrt(expected)


def _hides_another(search: Search, n: int, weight: float) -> bool:
    """Whether a source is left among the spare channels.

    The tests of n sources spread their power over every way to fail. Here chance passes each step about one time in
    twenty: a hint in the covariance, and then the gain from exactly one source more. No hint is needed with one
    spare channel, or with few if the weakest source is itself half noise.
    """
    spare, analysis = search.m - n, search.analysis
    hint, misfit = 2 * spare / weight, analysis.misfit(n)
    suspect = spare == 1 or (freedom(search.m, n) < search.m and analysis.factors(n).drowning > 0.45)
    if not (suspect or (misfit > hint and misfit - analysis.misfit(n + 1) > hint)):
        return False
    return _gain(search, n, n + 1) > spare + 2.7 * math.sqrt(spare)


def _fewest(search: Search, outputs: np.ndarray, statistics: np.ndarray, shaped: int, weight: float) -> int:
    """`outputs` are those of ICA on all channels, by rising non-Gaussianity. The last `shaped` are not Gaussian."""
    m, enough, candidates = search.m, search.blocks.rows >= FEWEST_ROWS, []
    if (n := search.analysis.fewest(weight)) is not None:
        # Noise need not be Gaussian. It is noise if ICA, too, keeps it apart from the factors.
        factors, ample = search.analysis.factors(n), freedom(m, n) >= m
        apart = np.sort(((outputs @ factors.subspace.T) ** 2).sum(1))[-n:].mean() > 0.9
        # ICA may also count the same sources by itself, beyond all doubt.
        agreed = shaped == n > 1 and statistics[-n] > 10 * chance_limit(m - n)
        if (apart and (ample or agreed or factors.drowning < CLEAR)) or (ample and shaped <= n and enough):
            return n
        candidates = [k for k in (n, n + 1) if k >= shaped and freedom(m, k) >= 0]
    elif shaped > 0:
        # Fewer factors have failed, so the covariance vouches for these, even if one of them looks Gaussian.
        candidates = [k for k in range(max(shaped, 2), m) if freedom(m, k) == 0]
    if (n or 1) <= shaped < m and statistics[-shaped] > 3 * chance_limit(m - shaped):
        # The Gaussian outputs stand well apart from the others. They are noise if they are also nearly white.
        candidates += [shaped] if enough and memory(search.stretch, outputs[:-shaped]).max() < 2 else []
    return next((k for k in sorted(set(candidates)) if enough and _suffice(search, k)), m)


def count_sources(search: Search, read: float) -> int:
    """`read` is the share of the entries that were not filled in. The others add scatter to the covariance."""
    m, outputs, weight = search.m, search.start(search.m).rotation, read**4
    statistics = search.non_gaussianity(outputs)
    order, shaped = statistics.argsort(), m - len(too_gaussian(statistics))
    n = _fewest(search, outputs[order], statistics[order], shaped, weight)
    # With many more shaped outputs than sources the noise is not Gaussian, and any further source would gain.
    while shaped - 1 <= n < m and _hides_another(search, n, weight):
        n = n + 1 if n + 2 < m else m  # so close to the noise, one spare channel cannot be told from a source
    return n
