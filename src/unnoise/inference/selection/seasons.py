"""Proposing seasons from the lines in a series' spectrum. The predictive score has the last word on them."""

import datetime
from typing import NamedTuple

import numpy as np

from unnoise.models.structural import Structural, seasonal
from unnoise.series import Series
from unnoise.timeline import MONTH

MOST_HARMONICS = 12
_CALENDAR = (3600.0, 86400.0, 7 * 86400.0, 12 * MONTH)
_LINE = 5.0  # times the background, from which a harmonic counts


class Spectrum:
    """The power of a column's changes, on an even grid, relative to its smooth background."""

    def __init__(self, times: np.ndarray, values: np.ndarray, step: float) -> None:
        changes = np.diff(
            np.interp(np.arange(int((times[-1] - times[0]) / step + 1.001)) * step + times[0], times, values)
        )
        self.size = len(changes)
        edge = np.minimum(np.minimum(np.arange(self.size), np.arange(self.size)[::-1]) + 0.5, 0.1 * self.size)
        tapered = (changes - changes.mean()) * np.sin(np.pi * edge / (0.2 * self.size)) ** 2
        self.fine = max(min(32, (1 << 19) // self.size), 2)
        self.length = 1 << (self.fine * self.size - 1).bit_length()
        self.power = np.abs(np.fft.rfft(tapered, self.length)) ** 2
        self.cycles = np.arange(len(self.power)) * (self.size / self.length)  # in the whole series
        centres = np.unique(np.geomspace(1, self.size / 2, 48).round())
        reach = np.maximum(0.3 * centres, 6)
        bands = zip(
            *(np.searchsorted(self.cycles, bound) for bound in (np.maximum(centres - reach, 0.5), centres + reach)),
            strict=True,
        )
        medians = [np.median(self.power[low : high : max((high - low) // 2000, 1)]) for low, high in bands]
        self.ratio = self.power / (
            np.interp(self.cycles, centres, medians) / np.log(2) + 1e-12 * self.power.max() + 1e-300
        )

    def at(self, cycles: np.ndarray) -> np.ndarray:
        return np.interp(cycles, self.cycles, self.ratio, right=0.0)

    def erase(self, cycles: float) -> None:
        """Remove a season's lines, with the skirts that strong ones have."""
        distance = np.abs((self.cycles / cycles + 0.5) % 1 - 0.5) * cycles
        self.ratio[(distance < max(2.5, 0.08 * cycles)) & (self.cycles > 0.5 * cycles)] = 0.0


class _Season(NamedTuple):
    period: float  # in steps
    harmonics: int


def spectrum_of(series: Series) -> Spectrum | None:
    """Of the first column. None where there are too few readings, or they are too sparse for a grid."""
    seen, timeline = series.y[:, 0] == series.y[:, 0], series.timeline
    times = timeline.offsets[seen]
    if len(times) < 12 or not 11 <= (times[-1] - times[0]) / timeline.step <= 4 * len(times):
        return None
    return Spectrum(times, series.y[seen, 0], timeline.step)


def _strongest(spectrum: Spectrum, round_periods: list[float]) -> _Season | None:
    size, multiples = spectrum.size, np.arange(1, MOST_HARMONICS + 1)
    usable = spectrum.ratio * (spectrum.cycles >= 2.5)
    known = [period for period in round_periods if 2 <= period <= size / 1.9]
    lines = [np.minimum(spectrum.at(size / period * multiples[:2]), 1e6).max() for period in known]
    if usable.max() > np.log(size) + 3:
        peak = spectrum.cycles[usable.argmax()]
    elif lines and max(lines) > _LINE:
        peak = size / known[int(np.argmax(lines))]
    else:
        return None

    def support(cycles: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(spectrum.at(cycles[..., None] * multiples) / _LINE, 1.0)).sum(axis=-1))

    divisors = multiples[peak / multiples >= 1.9]  # the peak may be a harmonic of the season
    trials = (peak + np.linspace(-0.3, 0.3, 61)) / divisors[:, None]
    divisor = (
        int((support(trials).max(axis=1) - 1.2 * np.log(divisors) - 0.5 * (divisors > 1)).argmax())
        if len(divisors)
        else 0
    )
    near = trials[divisor] if len(divisors) else np.array([peak])
    strength = spectrum.at(near[:, None] * multiples).sum(axis=1)
    period = size / near[strength.argmax()]
    for plain in [*known, float(round(period))]:
        if (
            plain >= 2
            and abs(size / plain - size / period) < 0.5
            and spectrum.at(size / plain * multiples).sum() > 0.95 * strength.max() - 4
        ):
            period = plain
            break
    shown = multiples[(spectrum.at(size / period * multiples) > _LINE) & (multiples <= period / 2 + 1e-6)]
    if not len(shown):
        return None
    return _Season(period, int(period / 2) if period <= 12 and shown.max() > 1 else int(shown.max()))


def propose_seasons(series: Series, most: int = 2) -> list[Structural]:
    spectrum, timeline, found = spectrum_of(series), series.timeline, list[_Season]()
    step = timeline.step
    calendar = [period / step for period in _CALENDAR] if timeline.dated else []
    while spectrum and len(found) < most and (season := _strongest(spectrum, calendar)):
        spectrum.erase(spectrum.size / season.period)
        for other in found:  # two seasons must not share a harmonic
            ratios = np.arange(1, season.harmonics + 1) * other.period / season.period
            shared = (np.abs(ratios - ratios.round()) * spectrum.size / other.period < 1) & (
                ratios.round() <= other.harmonics
            )
            season = season._replace(harmonics=int(np.append(shared, True).argmax()))
        if not season.harmonics:
            break
        found.append(season)
    lengths = [datetime.timedelta(seconds=s.period * step) if timeline.dated else s.period * step for s in found]
    return [seasonal(length, harmonics=season.harmonics) for length, season in zip(lengths, found, strict=True)]


def ringing_period(series: Series) -> float | None:
    """The period at which the changes of a series are strongest, in its unit of time: a first guess for a cycle."""
    spectrum = spectrum_of(series)
    if spectrum is None:
        return None
    total = np.append(0.0, spectrum.power.cumsum())
    centres = np.geomspace(3, spectrum.size / 2.3, 60)
    low, high = (np.searchsorted(spectrum.cycles, centres * factor) for factor in (0.9, 1.1))
    power = (total[high] - total[low]) / np.maximum(high - low, 1) / np.sin(np.pi * centres / spectrum.size)
    return float(spectrum.size / centres[power.argmax()] * series.timeline.step)
