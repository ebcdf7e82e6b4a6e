"""The search for changes in one standardised track: seasons out, assumptions learnt, changes weighed and vetted."""

from typing import NamedTuple

import numpy as np

from unnoise._kernels.segments import FLOOR, WHITE
from unnoise.changes import vetting
from unnoise.changes.learning import SAMPLE, learn
from unnoise.changes.lines import Lines, fit_lines, neighbour_correlation
from unnoise.changes.locating import Found, locate, segment_of, with_intervals
from unnoise.changes.model import Assumptions, Track
from unnoise.changes.seasons import Pattern, find_pattern, fit_pattern

_HIGHEST_DEGREE = 6
_SHOWN_WITHIN = 0.35  # of a smooth cycle's wave, within flat segments fitted to it
_PLATEAU = 16  # rows; a cycle made of flat stretches this long is a run of changes


class Detection(NamedTuple):
    found: Found
    probability: np.ndarray
    assumed: Assumptions
    score: float
    patterns: list[Pattern]  # these three have one entry for each column
    lines: list[Lines]
    outliers: list[np.ndarray]
    wandering: float = 0.0


def _less(track: Track, patterns: list[Pattern]) -> Track:
    if not any(pattern.size for pattern in patterns):
        return track
    return track._replace(y=track.y - np.column_stack([pattern.values + pattern.curve for pattern in patterns]))


def _fitted(
    plain: Track, found: Found, assumed: Assumptions, probability: np.ndarray
) -> tuple[list[Lines], list[np.ndarray]]:
    segment, bars = segment_of(found, len(plain.y)), plain.bars.T if len(plain.bars) else [None] * plain.y.shape[1]
    unlisted = _scaled(probability, found, np.zeros(len(found.location)))
    fits = [
        fit_lines(y, plain.time, segment, settings, bar, unlisted)
        for y, settings, bar in zip(plain.y.T, assumed.columns, bars, strict=True)
    ]
    lines = [own for own, _ in fits]
    share = vetting.unlisted_share(vetting.clarity_of(found, lines, plain.time), unlisted.sum())
    lines = [own._replace(start_var=share * own.start_var, end_var=share * own.end_var) for own in lines]
    return lines, [outlier for _, outlier in fits]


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


def _detect(track: Track, patterns: list[Pattern], layered: bool = True) -> Detection:
    plain = _less(track, patterns)
    assumed, score, probability, ends = learn(plain, layered)
    found = locate(probability, assumed.rate * np.ptp(track.time) / len(track.time), ends)
    lasting = vetting.without_excursions(found, plain.y)
    cleared = _only(probability, found, lasting)
    fitted = _fitted(plain, lasting, assumed, cleared)
    confidence = vetting.reweighed(lasting, vetting.clarity_of(lasting, fitted[0], track.time), len(track.y))
    kept = with_intervals(lasting._replace(confidence=confidence).take(confidence > 0.5), probability, ends)
    probability = _scaled(cleared, lasting, confidence / lasting.confidence)
    if len(kept.location) < len(lasting.location):
        fitted = _fitted(plain, kept, assumed, probability)
    price = 0.5 * sum(pattern.size for pattern in patterns) * np.log(len(track.y))
    return Detection(kept, probability, assumed, score - track.temper * price, patterns, *fitted)


def _scaled(probability: np.ndarray, found: Found, factors: np.ndarray) -> np.ndarray:
    """With the stretch of each change multiplied by its factor."""
    probability = probability.copy()
    for i in np.flatnonzero(factors != 1):
        probability[found.first[i] : found.last[i] + 1] *= factors[i]
    return probability


def _only(probability: np.ndarray, found: Found, kept: Found) -> np.ndarray:
    """Clear the stretches of the changes that were set aside."""
    return _scaled(probability, found, np.isin(found.location, kept.location))


def _is_noiseless(detection: Detection) -> bool:
    pairs = zip(detection.lines, detection.assumed.columns, strict=True)
    return not any(np.any(lines.noise_var > settings[FLOOR]) for lines, settings in pairs)


def _coarsened(track: Track, detection: Detection) -> Detection:
    share = len(detection.found.location) and vetting.wandering(detection.assumed)
    if not share or _is_noiseless(detection):
        return detection
    plain = _less(track, detection.patterns)
    period = max((1 / pattern.seasons[0].frequency for pattern in detection.patterns if pattern.seasons), default=0.0)
    kept = vetting.salient(detection.found, plain, detection.assumed, np.nanvar(track.y, axis=0), period)
    probability = _only(detection.probability, detection.found, kept)
    lines, outliers = _fitted(plain, kept, detection.assumed, detection.probability)
    return detection._replace(found=kept, probability=probability, lines=lines, outliers=outliers, wandering=share)


def _refitted(track: Track, detection: Detection) -> list[Pattern]:
    """The seasons once more, now that the changes, the outliers and the memory of the noise are known."""
    segment, patterns = segment_of(detection.found, len(track.y)), list(detection.patterns)
    for k, (pattern, lines) in enumerate(zip(patterns, detection.lines, strict=True)):
        if pattern.seasons:
            y, level = (
                np.where(detection.outliers[k], np.nan, track.y[:, k]),
                np.nan_to_num(lines.at(track.time, segment)),
            )
            memory = neighbour_correlation(detection.assumed.columns[k])
            patterns[k] = fit_pattern(pattern.seasons, y, track.time, segment, memory, level)
    return patterns


def _without_white(track: Track, detection: Detection) -> Detection:
    layered = detection.assumed.columns[:, WHITE].max() > 0.1 and not len(track.bars)
    return _detect(track, detection.patterns, layered=False) if layered else detection


def _is_stepwise(track: Track, plain: Detection, patterns: list[Pattern]) -> bool:
    """Whether a cycle is made of long, flat segments: its main wave then shows between them, but not within them."""
    rows, segment = plain.lines[0].rows, segment_of(plain.found, len(track.y))
    flat = np.mean(
        [lines.rows[(lines.slope == 0) | (lines.trend_var > 0)].sum() / np.nansum(lines.rows) for lines in plain.lines]
    )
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
            shown, expected = shown + weights @ seen, expected + weights @ whole
    return shown < _SHOWN_WITHIN * expected


def _curved(track: Track, detection: Detection) -> list[Pattern]:
    """The patterns, with a smooth curve in each column whose lines only bend one way and fit no better than it."""
    patterns, segment = list(detection.patterns), segment_of(detection.found, len(track.y))
    for k, (lines, y) in enumerate(zip(detection.lines, _less(track, patterns).y.T, strict=True)):
        bends, usable = np.diff(lines.slope), (y == y) & ~detection.outliers[k]
        if abs(np.nansum(bends)) > 0.9 * np.nansum(np.abs(bends)) and np.count_nonzero(bends) > 1:
            time, misfit = track.time[usable], np.var((y - lines.at(track.time, segment))[usable])
            degrees, n = np.arange(2, _HIGHEST_DEGREE + 1), len(time)
            curves = [np.polynomial.Legendre.fit(time, y[usable], int(d), full=True)[0](track.time) for d in degrees]
            misfits = np.array([np.var((y - curve)[usable]) for curve in curves])
            best = int((misfits * n ** (degrees / n)).argmin())
            if misfits[best] < misfit * n ** (len(bends) / n):
                patterns[k] = patterns[k]._replace(curve=curves[best], degree=int(degrees[best]))
    return patterns


def detect(track: Track) -> Detection:
    track = _tempered(track)
    patterns = [find_pattern(column, track.time) for column in track.y.T]
    none = [Pattern([], np.zeros(len(track.y)))] * len(patterns)
    best = _detect(track, none)
    if any(pattern.seasons for pattern in patterns):
        seasonal = _detect(track, patterns)
        again = _detect(track, _refitted(track, _coarsened(track, seasonal)))
        seasonal = again if again.score > seasonal.score else seasonal
        if seasonal.score > best.score:
            slow = any(period > 2 * _PLATEAU - 1 for pattern in patterns for period in pattern.periods)
            stepwise = slow and _is_stepwise(track, best := _without_white(track, best), seasonal.patterns)
            best = best if stepwise else seasonal
        elif vetting.wandering(best.assumed):  # its changes are no account of the cycle
            best = best._replace(patterns=seasonal.patterns)
    curved = [] if vetting.wandering(best.assumed) else _curved(track, best)
    if any(pattern.degree for pattern in curved):
        best = max(best, _detect(track, curved), key=lambda detection: detection.score)
    return _coarsened(track, best)
