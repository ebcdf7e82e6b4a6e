"""Scores of a separation against the truth. Blind methods cannot know order, sign or scale, so these resolve them."""

from typing import Any, NamedTuple

import numpy as np

from unnoise.separation.channels import moments
from unnoise.separation.known import checked_mixture, mmse_demixer
from unnoise.series import as_floats, as_table


class Match(NamedTuple):
    """For each true source: the output that stands for it, and how well."""

    order: np.ndarray
    gain: np.ndarray  # the least-squares factor from the output to the source, both less their means
    correlation: np.ndarray  # positive
    mse: np.ndarray  # as a share of the source's variance


def _assign(cross: np.ndarray, output_var: np.ndarray) -> Match:
    """From the covariances (sources, outputs) of unit-variance sources with the outputs."""
    from scipy.optimize import linear_sum_assignment

    if len(cross) > len(output_var):
        raise ValueError(f"there are {len(output_var)} outputs for {len(cross)} true sources; give at least as many")
    gains = cross / np.where(output_var > 0, output_var, 1)
    explained = np.minimum(gains * cross, 1)
    chosen = linear_sum_assignment(explained, maximize=True)
    return Match(chosen[1], gains[chosen], np.sqrt(explained[chosen]), 1 - explained[chosen])


def match_sources(estimated: Any, true: Any) -> Match:
    """Pair the columns of two arrays (samples, sources) so that the total error is least. Rows with NaN are skipped."""
    outputs, sources = as_table(estimated, "estimated")[0], as_table(true, "true")[0]
    if len(outputs) != len(sources):
        raise ValueError(f"estimated has {len(outputs)} rows and true has {len(sources)}; give the same samples")
    n, cov = sources.shape[1], moments(sources, outputs)[1]
    if np.isnan(cov).any() and (seen := ~(np.isnan(outputs).any(1) | np.isnan(sources).any(1))).any():
        cov = moments(sources[seen], outputs[seen])[1]
    if not (cov.diagonal()[:n] > 0).all() or np.isnan(cov).any():
        raise ValueError("each true source must vary over the rows that both arrays have")
    sd = np.sqrt(cov.diagonal()[:n])
    match = _assign(cov[:n, n:] / sd[:, None], cov.diagonal()[n:])
    return match._replace(gain=match.gain * sd)


def demixer_mse(demixing: Any, mixing: Any, noise_cov: Any, compensate: bool = True) -> float:
    """The mean squared error of a linear demixer on a known mixture, summed over the sources.

    With `compensate`, outputs are matched to sources and given their best gains. Without, they are taken as they are.
    """
    (matrix, noise), weights = checked_mixture(mixing, noise_cov), as_floats(demixing, "demixing")
    if weights.shape != matrix.T.shape or not np.isfinite(weights).all():
        raise ValueError(f"demixing has shape {weights.shape}; give a finite matrix of shape {matrix.T.shape}")
    response, leaked = weights @ matrix, (weights @ noise * weights).sum(1)
    if compensate:
        return float(_assign(response.T, (response**2).sum(1) + leaked).mse.sum())
    return float(np.sum((response - np.eye(len(response))) ** 2) + leaked.sum())


def relative_mse(demixing: Any, mixing: Any, noise_cov: Any, compensate: bool = True) -> float:
    """`demixer_mse` over that of the MMSE demixer. No linear demixer scores below 1."""
    least = demixer_mse(mmse_demixer(mixing, noise_cov), mixing, noise_cov, compensate=False)
    if least < 1e-20:
        raise ValueError("the MMSE demixer has no error with this noise_cov, so there is no ratio; use demixer_mse")
    return demixer_mse(demixing, mixing, noise_cov, compensate) / least
