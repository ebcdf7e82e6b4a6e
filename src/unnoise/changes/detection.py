"""One search for changes in a track less its patterns: assumptions learnt, changes weighed and vetted, lines fitted."""

from typing import NamedTuple

import numpy as np

from unnoise._kernels.segments import FLOOR
from unnoise.changes import vetting
from unnoise.changes.learning import learn
from unnoise.changes.lines import Lines, fit_lines
from unnoise.changes.locating import Found, locate, segment_of, with_intervals
from unnoise.changes.model import Assumptions, Track
from unnoise.changes.seasons import Pattern


class Detection(NamedTuple):
    found: Found
    probability: np.ndarray
    assumed: Assumptions
    score: float
    patterns: list[Pattern]  # these three have one entry for each column
    lines: list[Lines]
    outliers: list[np.ndarray]
    wandering: float = 0.0


def less_patterns(track: Track, patterns: list[Pattern]) -> Track:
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


def detect(track: Track, patterns: list[Pattern], layered: bool = True) -> Detection:
    """Unless `layered`, white noise is not tried on top of the autoregression."""
    plain = less_patterns(track, patterns)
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


def coarsened(track: Track, detection: Detection) -> Detection:
    """Where the series wanders, with only its salient changes."""
    share = len(detection.found.location) and vetting.wandering(detection.assumed)
    if not share or _is_noiseless(detection):
        return detection
    plain = less_patterns(track, detection.patterns)
    period = max((1 / pattern.seasons[0].frequency for pattern in detection.patterns if pattern.seasons), default=0.0)
    kept = vetting.salient(detection.found, plain, detection.assumed, np.nanvar(track.y, axis=0), period)
    probability = _only(detection.probability, detection.found, kept)
    lines, outliers = _fitted(plain, kept, detection.assumed, detection.probability)
    return detection._replace(found=kept, probability=probability, lines=lines, outliers=outliers, wandering=share)
