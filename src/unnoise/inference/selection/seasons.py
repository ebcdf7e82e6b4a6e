"""Proposing seasons from the lines in a series' spectrum. The predictive score has the last word on them."""

import datetime
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unnoise.inference.robust.events import suspects
from unnoise.inference.spectrum import Spectrum
from unnoise.models.components import ALL_HARMONICS_UP_TO, Seasonal
from unnoise.models.structural import Structural, seasonal
from unnoise.series import Series
from unnoise.timeline import MONTH

MAX_READINGS = 1 << 16  # readings, from the end, in which seasons are sought
_CALENDAR = (3600.0, 86400.0, 7 * 86400.0, 12 * MONTH)
_CUSTOMARY = [4.0, 7.0, 12.0, 24.0, 52.0]  # periods in rows, where there are no dates
_WORK = 1e8  # rows times states cubed, up to which a spike may take a season beyond twelve harmonics
_MULTIPLES = np.arange(1, 13)
_FEW = 8  # with fewer periods than this, a season can hide in the background, so those of the calendar are tried anyway
_TWICE = 1.9
_LINE = 5.0  # times the background, from which a harmonic counts


class _Season(NamedTuple):
    period: float  # in steps
    harmonics: int


def spectrum_of(series: Series) -> Spectrum | None:
    """Of the first column. None where there are too few readings, or they are too sparse for a grid."""
    seen, timeline = series.y[:, 0] == series.y[:, 0], series.timeline
    times, values = timeline.offsets[seen][-MAX_READINGS:], series.y[seen, 0][-MAX_READINGS:]
    if len(times) < 12 or not 11 <= (times[-1] - times[0]) / timeline.step <= 4 * len(times):
        return None
    grid = times[0] + timeline.step * np.arange(int((times[-1] - times[0]) / timeline.step + 1.001))
    return Spectrum(np.diff(np.interp(grid, times, values)))


def _harmonics(spectrum: Spectrum, period: float) -> int:
    """The highest harmonic that shows; all of them in a short season that is no plain wave."""
    lines = spectrum.at(spectrum.size / period * _MULTIPLES) * (period / 2 + 1e-6 >= _MULTIPLES)
    worth = np.cumsum(lines - _LINE / 2)  # a lone high harmonic must pay for those below it
    highest = int(_MULTIPLES[np.where(lines > _LINE, worth, -np.inf).argmax()]) if lines.max() > _LINE else 0
    return int(period / 2 + 1e-6) if period < 12.5 and highest > 1 else highest


def _strongest(spectrum: Spectrum, calendar: list[float], round_periods: list[float]) -> _Season | None:
    size, usable = spectrum.size, spectrum.ratio * (spectrum.cycles >= 2.5)
    peak = spectrum.cycles[usable.argmax()] if usable.max() > np.log(size) + 3 else None
    for period in calendar:
        cycles = size / period
        if peak is None:
            plausible = spectrum.at(cycles * _MULTIPLES[:2]).max() > _LINE
        else:
            plausible = np.abs(peak - cycles * _MULTIPLES[:4]).min() < 0.5
        if plausible or (peak is None and cycles < _FEW):
            if cycles < _TWICE:
                return _Season(period, 2)
            return _Season(period, max(_harmonics(spectrum, period), min(4, int(period / 2)) if cycles < _FEW else 1))
    if peak is None:
        return None

    def strength(cycles: np.ndarray) -> np.ndarray:
        """Against the background at the middle trial, whose slope would otherwise pull on the answer."""
        lines = cycles[..., None] * _MULTIPLES
        power = np.interp(lines, spectrum.cycles, spectrum.power, right=0.0)
        return np.asarray(
            (
                power / np.interp(lines.reshape(-1, len(_MULTIPLES)).mean(axis=0), spectrum.cycles, spectrum.background)
            ).sum(axis=-1)
        )

    # The peak may be a harmonic. Then lines show between its multiples, once those and their skirts are gone.
    near = peak + np.linspace(-0.4, 0.4, 81)
    peak = near[strength(near).argmax()]
    rest = Spectrum(spectrum.without(peak * _MULTIPLES[peak * _MULTIPLES <= size / 2 + 0.3]))
    divisors = _MULTIPLES[peak / _MULTIPLES >= 1.9]
    support = np.log(np.maximum(rest.at(peak / divisors[:, None] * _MULTIPLES) / _LINE, 1.0)).sum(axis=1)
    cycles = peak / divisors[(support - 0.8 * divisors).argmax()]
    for period in [*round_periods, float(round(size / cycles)), size / cycles]:
        close = period >= 2 and abs(size / period - cycles) < 0.5
        if close and strength(np.array([size / period, cycles])) @ [1, -0.97] > -4:
            return _Season(period, harmonics) if (harmonics := _harmonics(spectrum, period)) else None
    return None


def _least_cycles(period: float) -> float:
    """A period of the calendar that holds many readings is tried, as a plain wave, before it has shown twice."""
    return 1.3 if period > ALL_HARMONICS_UP_TO else _TWICE


def _from_lines(series: Series, calendar: list[float], spiky: float | None) -> list[_Season]:
    """Up to two seasons. A `spiky` period is taken first, with all its harmonics."""
    spectrum, found = spectrum_of(series), list[_Season]()
    calendar = [period for period in calendar if spectrum and 2 <= period <= spectrum.size / _least_cycles(period)]
    season = _Season(spiky, int(spiky / 2 + 1e-6)) if spiky else None
    while spectrum and len(found) < 2:
        if not (season := season or _strongest(spectrum, calendar, [1 / series.timeline.step])):
            break
        calendar = [period for period in calendar if period != season.period]
        size = spectrum.size
        spectrum = Spectrum(spectrum.without(size / season.period * np.arange(1, season.harmonics + 1)))
        for other in found:  # two seasons must not share a harmonic
            ratios = np.arange(1, season.harmonics + 1) * other.period / season.period
            shared = (np.abs(ratios - ratios.round()) * size / other.period < 2) & (ratios.round() <= other.harmonics)
            season = season._replace(harmonics=int(np.append(shared, True).argmax()))
        if not season.harmonics:
            break
        found, season = [*found, season], None
    return found


def _recurring(steps: np.ndarray, sizes: np.ndarray, period: float, span: float) -> np.ndarray:
    """Which spikes, at these steps and of these sizes, come back at one point of most periods, and alike."""
    phases = np.rint(steps % period).astype(np.int64) % round(period)
    found = np.zeros(len(steps), bool)
    for phase in np.flatnonzero(np.bincount(phases) >= (least := max(3, 0.6 * span / period))):
        usual = np.median(sizes[phases == phase])
        alike = (phases == phase) & (np.abs(sizes - usual) < 0.6 * abs(usual))
        found |= alike & (np.count_nonzero(alike) >= least)
    return found


def propose_seasons(series: Series) -> list[Structural]:
    """Spikes are left out of the search, unless they keep to a season, as a shop's Sundays or Decembers do."""
    timeline, step, start = series.timeline, series.timeline.step, max(len(series.y) - MAX_READINGS, 0)
    y, steps = series.y[:, :1].copy(), timeline.offsets / step
    y[:start] = np.nan
    spikes = start + np.flatnonzero(suspects(y[start:]))
    values, y[spikes] = y[spikes, 0], np.nan
    calendar = [period / step for period in _CALENDAR] if timeline.dated else []
    found = _from_lines(replace(series, y=y), calendar, None)
    if len(spikes) >= 3:
        kept = np.flatnonzero(y == y)
        sizes = values - np.interp(steps[spikes], steps[kept], y[kept, 0])
        periods = [p for p in [*(s.period for s in found), *(calendar or _CUSTOMARY)] if 3 <= p <= ALL_HARMONICS_UP_TO]
        seasonal_spikes = {p: _recurring(steps[spikes], sizes, p, steps[-1] - steps[start]) for p in sorted(periods)}
        most = max((own.sum() for own in seasonal_spikes.values()), default=0)
        if spiky := next((p for p, own in seasonal_spikes.items() if own.sum() > 0.8 * most), None):
            y[spikes[seasonal_spikes[spiky]], 0] = values[seasonal_spikes[spiky]]
            affordable = spiky < 25 or len(y) * spiky**3 < _WORK
            found = _from_lines(replace(series, y=y), calendar, spiky if affordable else None)
    lengths = [datetime.timedelta(seconds=s.period * step) if timeline.dated else s.period * step for s in found]
    return [seasonal(length, harmonics=season.harmonics) for length, season in zip(lengths, found, strict=True)]


def season_of(model: Structural) -> Seasonal:
    return next(part for part in model.components if isinstance(part, Seasonal))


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
