"""The number of sources: that of the channels, unless sensor noise is shown to explain the rest."""

import numpy as np

from unnoise.separation.factors import analyse, fewest_factors, freedom
from unnoise.separation.search import Search

CLEAR = 0.25  # sources stand clear of the noise if it has at most this share of their weakest combination
FEWEST_ROWS = 500  # with fewer, looking Gaussian says little


def _suffice(search: Search, n: int) -> bool:
    """Whether n sources and sensor noise explain the samples as well as one source for each channel does.

    A weak source looks like noise. So unless there are enough channels to fix the noise from the covariance alone,
    the n sources must stand clear of it.
    """
    m = search.m
    if n == 1 or freedom(m, n) < 0:
        shares = np.linalg.svd(search.sensors, compute_uv=False)[::-1] ** 2
        if shares[n - 1] > 2 * CLEAR * shares[n] or search.noisy_fit(n).parts()[0].shares[-1] > CLEAR:
            return False
    fewer, full, spare = search.noisy_fit(n), search.noisy_fit(m), m - n
    worth = fewer.problem.blocks.worth
    gain = full.loglik() * worth / full.problem.blocks.worth - fewer.loglik()
    return bool(gain < 0.5 * (spare * (m + 3) - spare * (spare - 1) / 2) * np.log(worth))


def count_sources(search: Search, read: float) -> int:
    """`read` is the share of the entries that were not filled in. The others add scatter to the covariance."""
    m, rows, outputs = search.m, search.blocks.rows, search.start(search.m).rotation
    shaped = m - len(search.too_gaussian(outputs))
    if (n := fewest_factors(search.sensors, round(rows * read**4))) is not None:
        # Noise need not be Gaussian. It is noise if ICA, too, keeps it apart from the factors.
        inside = ((outputs @ analyse(search.sensors, n, rows).subspace.T) ** 2).sum(1)
        if (shaped <= n and rows >= FEWEST_ROWS) or np.sort(inside)[-n:].mean() > 0.9:
            return n
    # Where fewer factors have failed and these many fit exactly, the covariance vouches for a drowned source.
    exact = [k for k in range(2, m) if freedom(m, k) == 0 and n is None]
    n = max([shaped, *exact])
    return n if shaped > 0 and n < m and rows >= FEWEST_ROWS and _suffice(search, n) else m
