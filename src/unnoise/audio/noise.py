"""Estimating the spectrum of steady noise from a recording that holds sound too.

The time-frequency plane is cut into patches. Where a patch holds only noise, its mean power has a known, narrow
distribution, so the quietest patches of a band pile up at the noise level. A band without such a pile never falls
silent. Its quietest patches are sound, not noise, and it takes its level from the bands in which the noise shows.
"""

from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import gammainc, gammaincinv

from unnoise.audio.transform import OVERLAP, frame_spectra, power

PATCH_FRAMES = 12
NARROWEST = 4  # bins in a band
WIDEST = 0.12  # of a band, relative to its frequency
STEEPEST = 2.5  # noise rises towards low frequencies no faster than this power; brown noise has 2
TONAL = 0.74  # a bin of noise flickers, with a geometric mean 0.62 of its mean power; a held note does not
KEPT = 0.8  # the share of pure-noise patches that count towards the level


def _band_edges(bins: int) -> np.ndarray:
    """The bins at 0 and at half the rate are left out: they are real, and the first holds any offset."""
    edges = [1]
    while (edge := edges[-1] + max(NARROWEST, round(WIDEST * edges[-1]))) + NARROWEST < bins:
        edges.append(edge)
    return np.array([*edges, bins - 1])


def _pile(patches: np.ndarray, shape: float, spacing: int) -> tuple[float, float]:
    """The level of the lowest pile of sorted patch powers, and from 0 to 1 how much it looks like steady noise.

    Under noise alone the powers are the level times Gamma(shape) / shape, and every `spacing`-th is independent.
    """
    limit, middle = gammaincinv(shape, (KEPT, 0.5))
    shortfall = gammainc(shape + 1, limit) / KEPT
    means = np.cumsum(patches) / np.arange(1, len(patches) + 1)
    level, count = float(patches[len(patches) // 50]) * shape / gammaincinv(shape, 0.1), 1
    for _ in range(6):
        count = max(int(np.searchsorted(patches, level * limit / shape)), 1)
        level = float(means[count - 1] / shortfall)
    # Of the patches up to five standard deviations over the level, a pile has half under its median; a slope has few.
    lower, upper = np.searchsorted(patches, level * np.array([middle / shape, 1 + 5 / np.sqrt(shape)]))
    share = lower / max(upper, 1)
    return level, float(np.clip((share - 0.2) / 0.15, 0, 1) * min(count / (4 * spacing), 1))


def _floor(levels: np.ndarray, trust: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The log noise level of each band, given the log of its quietest power and of its frequency."""
    sure = (trust > 0.5) & (uniform_filter1d(trust, 5, mode="mirror") > 0.5)
    sure[np.argmin(levels)] = True
    floor = np.interp(where, where[sure], levels[sure])
    if sure.mean() > 0.5 and sure.sum() > 2:  # plainly noisy: the trend goes on under the bass
        lowest = np.flatnonzero(sure)[:10]
        slope = np.clip(np.polyfit(where[lowest], levels[lowest], 1)[0], -STEEPEST, 0.0)
        floor += slope * np.minimum(where - where[lowest[0]], 0.0)
    floor = np.minimum(floor, levels)
    # A peak in the lowest band is a hum or a held note, and not broadband noise.
    floor[0] = min(floor[0], floor[1] + STEEPEST * (where[1] - where[0]))
    return np.asarray(floor)


def _live_powers(samples: np.ndarray, size: int) -> np.ndarray:
    """The power spectra of the frames that hold no digital silence, which says nothing about the noise elsewhere."""
    if len(samples) < size:
        return np.empty((0, size // 2 + 1))
    hops = samples[: len(samples) - len(samples) % (size // OVERLAP)].reshape(-1, size // OVERLAP)
    silent = np.convolve(np.ptp(hops, axis=1) == 0, np.ones(OVERLAP), "valid") > 0
    return np.asarray(power(frame_spectra(samples, size))[~silent], np.float64)


def _patches(powers: np.ndarray, edges: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Each band's patch powers, sorted, and over its quiet patches the ratio of geometric to plain mean power."""
    inside = slice(frames // 2, len(powers) - (frames - 1) // 2)
    plain, logs = (uniform_filter1d(values, frames, axis=0)[inside] for values in (powers, np.log(powers + 1e-30)))
    plain, geometric = (np.add.reduceat(v[:, :-1], edges[:-1], axis=1) / np.diff(edges) for v in (plain, np.exp(logs)))
    order = np.argsort(plain, axis=0)
    plain, quiet = np.take_along_axis(plain, order, 0).clip(1e-30), len(order) // 4 + 1
    return plain, np.take_along_axis(geometric, order[:quiet], 0).sum(axis=0) / plain[:quiet].sum(axis=0)


def _valleys(powers: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The most noise that each band can hold, judged by its weakest coefficients, such as those between harmonics."""
    bounds = np.full(len(edges) - 1, np.inf)
    for k, (low, high) in enumerate(pairwise(edges) if len(powers) else ()):
        band = powers[:, low:high].ravel()
        weak = np.partition(band, len(band) // 8)[len(band) // 8]
        bounds[k] = weak / -np.log1p(-1 / 8) * (1.15 + 10 / np.sqrt(len(band)))  # with room for sampling error
    return bounds


def noise_spectrum(samples: np.ndarray, size: int) -> np.ndarray:
    """The noise power in each bin of frames of `size` samples; 0 where there is too little sound to tell."""
    powers, bins = _live_powers(samples, size), size // 2 + 1
    if len(powers) < OVERLAP:
        return np.zeros(bins)
    edges, frames = _band_edges(bins), min(PATCH_FRAMES, len(powers))
    widths, where = np.diff(edges), np.log((edges[1:] + edges[:-1] - 1) / 2)
    patches, steadiness = _patches(powers, edges, frames)
    shapes = (1 + (frames - 1) / 2.65) * (1 + (widths - 1) / 1.55)  # the window correlates neighbours
    levels, trust = np.array([_pile(band, shape, frames) for band, shape in zip(patches.T, shapes, strict=True)]).T
    valleys = np.minimum(_valleys(powers, edges), _valleys(_live_powers(samples, 4 * size), 4 * edges - 2))
    trust *= (steadiness < TONAL) & (valleys > 0.8 * levels)
    floor = _floor(np.log(np.minimum(levels, valleys) + 1e-30), trust, where)
    return np.exp(np.interp(np.log(np.maximum(np.arange(bins), 1)), where, floor))
