"""The number of sources: that of the channels, unless sensor noise is shown to explain the rest."""

import numpy as np

from unnoise.separation.factors import analyse, fewest_factors, freedom
from unnoise.separation.gaussianity import chance_limit, memory, too_gaussian
from unnoise.separation.search import Search

CLEAR = 0.3  # sources stand clear of the noise if it has at most this share of their weakest combination
FEWEST_ROWS = 500  # with fewer, looking Gaussian says little


def _suffice(search: Search, n: int) -> bool:
    """Whether one source for each channel does no better than n sources and sensor noise, beyond chance.

    A weak source looks like noise. So where one source or one spare channel is all the evidence, the sources must
    also stand well clear of the noise.
    """
    fewer, spare = search.noisy_fit(n), search.m - n
    if min(n, spare) == 1 and fewer.parts()[0].shares[-1] > CLEAR / 3:
        return False
    full = search.noisy_fit(search.m)
    gain = full.loglik() * fewer.problem.blocks.worth / full.problem.blocks.worth - fewer.loglik()
    expected = (spare * (search.m + 3) - spare * (spare - 1) / 2) / 2
    return bool(gain < expected + 3 * np.sqrt(expected))


def count_sources(search: Search, read: float) -> int:
    """`read` is the share of the entries that were not filled in. The others add scatter to the covariance."""
    m, rows, outputs = search.m, search.blocks.rows, search.start(search.m).rotation
    statistics = search.non_gaussianity(outputs)
    outputs, statistics = outputs[np.argsort(statistics)], np.sort(statistics)
    shaped = m - len(too_gaussian(statistics))
    candidates = []
    if (n := fewest_factors(search.sensors, round(rows * read**4))) is not None:
        # Noise need not be Gaussian. It is noise if ICA, too, keeps it apart from the factors.
        factors, ample = analyse(search.sensors, n, rows), freedom(m, n) >= m
        apart = np.sort(((outputs @ factors.subspace.T) ** 2).sum(1))[-n:].mean() > 0.9
        clear = np.linalg.norm(factors.subspace @ search.sensors * np.sqrt(factors.noise), 2) ** 2 < CLEAR
        if (apart and (ample or clear)) or (ample and shaped <= n and rows >= FEWEST_ROWS):
            return n
        candidates = [k for k in (n, n + 1) if k >= shaped and freedom(m, k) >= 0]
    elif shaped > 0:
        # Fewer factors have failed, so the covariance vouches for these, even if one of them looks Gaussian.
        candidates = [k for k in range(max(shaped, 2), m) if freedom(m, k) == 0]
    if (n or 1) <= shaped < m and statistics[-shaped] > 3 * chance_limit(m - shaped):
        # The Gaussian outputs stand well apart from the others. They are noise if they are also nearly white.
        candidates += [shaped] if memory(search.stretch @ outputs[:-shaped].T).max() < 2 else []
    return next((k for k in sorted(set(candidates)) if rows >= FEWEST_ROWS and _suffice(search, k)), m)
