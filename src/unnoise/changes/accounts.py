"""Choosing among accounts of a standardised track: changes alone, amid seasons, or along a smooth curve."""

import numpy as np

from unnoise._kernels.segments import WHITE
from unnoise.changes import vetting
from unnoise.changes.detection import Detection, coarsened, detect, less_patterns
from unnoise.changes.learning import SAMPLE
from unnoise.changes.lines import neighbour_correlation
from unnoise.changes.locating import segment_of
from unnoise.changes.model import Track
from unnoise.changes.seasons import Pattern, find_pattern, fit_pattern, intricate_pattern

MAX_DEGREE = 6
_SHOWN_WITHIN = 0.35  # of a smooth cycle's wave, within flat segments fitted to it
_PLATEAU = 16  # rows; a cycle made of flat stretches this long is a run of changes


def _tempered(track: Track) -> Track:
    """Count columns with correlated noise as the number of independent ones that they amount to."""
    rows, m = track.y.shape
    if m == 1:
        return track
    steps = np.diff(track.y[:: rows // (4 * SAMPLE) + 1], axis=0)
    seen, steps = (steps == steps) * 1.0, np.nan_to_num(steps)
    steps = np.clip(steps - seen * np.median(steps, axis=0), -3, 3)
    squares = (steps**2).T @ seen
    shared = (steps.T @ steps) ** 2 / (squares * squares.T + 1e-300) - 1.5 / np.maximum(seen.T @ seen, 1.5)
    excess = (shared.sum() - np.trace(shared)) / m
    return track._replace(temper=1 / (1 + excess) if excess > 0.05 else 1.0)


def _refitted(track: Track, detection: Detection) -> list[Pattern]:
    """The seasons once more, now that the changes, the outliers and the memory of the noise are known."""
    segment, patterns = segment_of(detection.found, len(track.y)), list(detection.patterns)
    for k, (pattern, lines) in enumerate(zip(patterns, detection.lines, strict=True)):
        if pattern.seasons:
            y = np.where(detection.outliers[k], np.nan, track.y[:, k])
            level = np.nan_to_num(lines.at(track.time, segment))
            memory = neighbour_correlation(detection.assumed.columns[k])
            patterns[k] = fit_pattern(pattern.seasons, y, track.time, segment, memory, level)
    return patterns


def _intricate(track: Track, seasonal: Detection, plain: Detection) -> Detection:
    """With shapes of any form in place of the seasons, if that beats both accounts and needs fewer changes."""
    leader, best = max(seasonal, plain, key=lambda detection: detection.score), seasonal
    count = len(coarsened(track, leader).found.location)
    for _ in range(2 if count > 1 else 0):  # the second time without the changes that the first has found
        segment = segment_of(best.found, len(track.y))
        levels = [0.0 if best is seasonal else np.nan_to_num(lines.at(track.time, segment)) for lines in best.lines]
        patterns = [
            intricate_pattern(pattern, y - level, track.time)
            for pattern, y, level in zip(seasonal.patterns, track.y.T, levels, strict=True)
        ]
        if all(new is old for new, old in zip(patterns, seasonal.patterns, strict=True)):
            return seasonal
        best = detect(track, patterns)
    return best if best.score > leader.score and len(coarsened(track, best).found.location) < count else seasonal


def _without_white(track: Track, detection: Detection) -> Detection:
    layered = detection.assumed.columns[:, WHITE].max() > 0.1 and not len(track.bars)
    return detect(track, detection.patterns, layered=False) if layered else detection


def _is_stepwise(track: Track, plain: Detection, patterns: list[Pattern]) -> bool:
    """Whether a cycle is made of long, flat segments: its main wave then shows between them, but not within them."""
    rows, segment = plain.lines[0].rows, segment_of(plain.found, len(track.y))
    tilted = [(lines.slope != 0) & (lines.trend_var == 0) for lines in plain.lines]  # by more than a shared trend
    sloping = sum(lines.rows[own].sum() for lines, own in zip(plain.lines, tilted, strict=True))
    flat = 1 - sloping / sum(np.nansum(lines.rows) for lines in plain.lines)
    if len(rows) <= 3 or not np.nanmedian(rows) >= _PLATEAU or flat <= 0.75:
        return False
    shown = expected = 0.0
    for y, pattern, wild in zip(track.y.T, patterns, plain.outliers, strict=True):
        if pattern.seasons:
            usable = (y == y) & ~wild
            turn = np.exp(2j * np.pi * track.time[usable] / max(pattern.periods))
            wave, own = 2 * (np.mean(pattern.values[usable] / turn) * turn).real, segment[usable]
            wave -= np.bincount(own, wave)[own] / np.bincount(own)[own]
            seen, whole = np.bincount(own, wave * y[usable]), np.bincount(own, wave * wave) + 1e-300
            weights = np.minimum(np.median(whole) / whole, 1.0)  # a segment that missed a change must not decide
            shown, expected = shown + float(weights @ seen), expected + float(weights @ whole)
    return shown < _SHOWN_WITHIN * expected


def _curved(track: Track, detection: Detection) -> list[Pattern]:
    """The patterns, with a smooth curve in each column whose lines only bend one way and fit no better than it."""
    patterns, segment = list(detection.patterns), segment_of(detection.found, len(track.y))
    for k, (lines, y) in enumerate(zip(detection.lines, less_patterns(track, patterns).y.T, strict=True)):
        bends, usable = np.diff(lines.slope), (y == y) & ~detection.outliers[k]
        if abs(np.nansum(bends)) > 0.9 * np.nansum(np.abs(bends)) and np.count_nonzero(bends) > 1:
            time, misfit = track.time[usable], np.var((y - lines.at(track.time, segment))[usable])
            degrees, n = np.arange(2, MAX_DEGREE + 1), len(time)
            curves = [np.polynomial.Legendre.fit(time, y[usable], int(d), full=True)[0](track.time) for d in degrees]
            misfits = np.array([np.var((y - curve)[usable]) for curve in curves])
            best = int((misfits * n ** (degrees / n)).argmin())
            if misfits[best] < misfit * n ** (len(bends) / n):
                patterns[k] = patterns[k]._replace(curve=curves[best], degree=int(degrees[best]))
    return patterns


def best_account(track: Track) -> Detection:
    track = _tempered(track)
    patterns = [find_pattern(column, track.time) for column in track.y.T]
    none = [Pattern([], np.zeros(len(track.y)))] * len(patterns)
    best = detect(track, none)
    if any(pattern.seasons for pattern in patterns):
        seasonal = detect(track, patterns)
        again = detect(track, _refitted(track, coarsened(track, seasonal)))
        seasonal = _intricate(track, again if again.score > seasonal.score else seasonal, best)
        if seasonal.score > best.score:
            slow = any(period > 2 * _PLATEAU - 1 for pattern in patterns for period in pattern.periods)
            stepwise = slow and _is_stepwise(track, best := _without_white(track, best), seasonal.patterns)
            best = best if stepwise else seasonal
        elif vetting.wandering(best.assumed):  # its changes are no account of the cycle
            best = best._replace(patterns=seasonal.patterns)
    curved = [] if vetting.wandering(best.assumed) else _curved(track, best)
    if any(pattern.degree for pattern in curved):
        best = max(best, detect(track, curved), key=lambda detection: detection.score)
    return coarsened(track, best)
