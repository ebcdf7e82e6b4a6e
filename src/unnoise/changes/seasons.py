"""Finding patterns that repeat, so that they can be taken out before looking for changes.

A season shows as sharp lines in the spectrum. Its shape is a sum of harmonics, whose size may grow with time and with
the level.
"""

from typing import NamedTuple

import numpy as np

from unnoise.changes.lines import new_basis, without_lines
from unnoise.inference.shape import measure
from unnoise.inference.spectrum import Spectrum, median

FEWEST_CYCLES = 3
MAX_SEASONS = 3
MAX_HARMONICS = 30
_CLEAR_GROWTH = 4.0  # standard errors
_CLOSE = 25.0  # cycles on each side, above which a line must stand: a cycle whose phase drifts makes only a hump
_FAINT = 0.01  # the least share of the lines' heights that a longer period must add
_CHUNK = 1 << 15


class Season(NamedTuple):
    frequency: float  # cycles in one usual gap
    harmonics: np.ndarray


class Pattern(NamedTuple):
    seasons: list[Season]
    values: np.ndarray  # at each row
    curve: np.ndarray | float = 0.0  # a smooth trend that is taken out with them
    degree: int = 0

    @property
    def periods(self) -> list[float]:
        """In usual gaps, leaving out seasons that only modulate a harmonic of an earlier one."""
        kept: list[float] = []
        for season in self.seasons:
            ratios = season.frequency * np.array(kept)
            if not np.any((np.abs(ratios - np.rint(ratios)) < 0.15) & (ratios > 0.5)):
                kept.append(1 / season.frequency)
        return kept

    @property
    def size(self) -> int:
        """The number of values that were fitted."""
        return self.degree + sum(2 * len(season.harmonics) + 3 for season in self.seasons)


def _tamed_steps(y: np.ndarray) -> np.ndarray:
    steps = np.diff(y)
    steps -= median(steps)
    limit = 4 * np.sort(np.abs(steps))[int(0.9 * (len(steps) - 1) + 0.5)]
    return np.asarray(np.clip(steps, -limit, limit) if limit > 0 else steps)


def _spectrum(y: np.ndarray, time: np.ndarray) -> Spectrum:
    """On a grid of usual gaps, with the readings of one cell averaged."""
    cells = np.rint(time - time[0]).astype(np.int64)
    filled = np.bincount(cells)
    known = np.flatnonzero(filled)
    return Spectrum(
        _tamed_steps(np.interp(np.arange(len(filled)), known, np.bincount(cells, y)[known] / filled[known]))
    )


def _strongest_season(y: np.ndarray, time: np.ndarray) -> Season | None:
    span = time[-1] - time[0]
    if len(y) < 16 or not 15 < span < 20 * len(y):
        return None
    spectrum = _spectrum(y, time)
    power, cycles, least = spectrum.power, spectrum.cycles, np.log(span)
    background = spectrum.smoothed(power, lambda at: np.maximum(np.clip(at, 7, 14), 0.15 * at))
    prominence = power / (background + 1e-5 * power.max() + 1e-12) * (cycles >= FEWEST_CYCLES - 0.3)
    first = cycles.searchsorted(max(cycles[prominence.argmax()] - 2, FEWEST_CYCLES - 0.3))
    peak = first + power[first : cycles.searchsorted(cycles[first] + 4)].argmax()
    close = median(power[slice(*cycles.searchsorted([cycles[peak] - _CLOSE, cycles[peak] + _CLOSE]))]) / np.log(2)
    if prominence[peak] < least + 2 or (cycles[peak] > 4 * _CLOSE and power[peak] < least * close):
        return None
    best, score = None, least + 4.5
    for divisor in range(1, 13):  # the highest line may be any harmonic
        frequency = cycles[peak] / spectrum.size / divisor
        if frequency * span < FEWEST_CYCLES - 0.3:
            break
        harmonics = np.arange(1, min(int((0.5 + 0.5 / span) / frequency), MAX_HARMONICS) + 1)
        places = np.rint(harmonics * peak / divisor).astype(np.int64)[:, None] + np.arange(-2, 3)
        heights = prominence[np.minimum(places, len(prominence) - 1)].max(axis=1)
        support = np.minimum(heights, 60)[heights > 3.5].sum() - 3.5 * (heights > 3.5).sum() + 3.5
        support -= 0.4 * (len(harmonics) - 1) ** 0.75 + 4 * (divisor > 1)
        own = heights[harmonics % divisor > 0].sum()
        if support > score and (divisor == 1 or own > _FAINT * heights.sum()):
            best, score = Season(frequency, harmonics[heights > max(2.5, 0.4 * least)]), support + 4
    return best


def _waves(seasons: list[Season], time: np.ndarray) -> np.ndarray:
    """(harmonics, rows), as complex numbers."""
    turns = np.concatenate([season.frequency * season.harmonics for season in seasons])[:, None] * time
    angle = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return np.cos(angle) + 1j * np.sin(angle)


def _newton_step(gram: np.ndarray, pull: np.ndarray, count: int, growth: np.ndarray, noise: float) -> np.ndarray:
    """Solve for `count` cosines, as many sines, the frequencies and the growth, which stays 0 unless it is clear."""
    size = np.sqrt(np.diagonal(gram)) + 1e-150
    size[: 2 * count] = np.tile(np.maximum(size[:count], size[count : 2 * count]), 2)  # one of a pair may vanish
    gram, pull = gram / size / size[:, None], pull / size
    free = np.ones(len(pull), bool)
    while True:
        move = np.zeros(len(pull))
        move[-2:] = -growth * size[-2:] * ~free[-2:]
        inverse = np.linalg.pinv(gram * free * free[:, None], 1e-4, hermitian=True)
        move += inverse @ (pull - gram @ move)
        clarity = (growth * size[-2:] + move[-2:]) ** 2 / (noise * np.diagonal(inverse)[-2:] + 1e-200)
        doubtful = np.where(free[-2:], clarity, np.inf)
        if doubtful.min() > _CLEAR_GROWTH**2:
            return np.asarray(move / size)
        free[doubtful.argmin() - 2] = False


def fit_pattern(
    seasons: list[Season], y: np.ndarray, time: np.ndarray, segment: np.ndarray, memory: float, level: np.ndarray
) -> Pattern:
    """Fit the seasons together with a line in each segment, by Gauss-Newton steps. y may have NaN."""
    time, seen = time - 0.5 * (time[0] + time[-1]), np.flatnonzero(y == y)
    owner = np.concatenate([np.full(len(season.harmonics), k) for k, season in enumerate(seasons)])
    rates = 2j * np.pi * np.concatenate([season.harmonics for season in seasons])
    drivers = np.array([(v - v.mean()) / (v.std() + 1e-6) for v in (time, level)])
    shape, growth, count = np.zeros(len(owner), complex), np.zeros(2), len(owner)
    size = 2 * count + len(seasons) + 2
    chunks = np.array_split(seen, len(seen) // _CHUNK + 1)
    bases = [new_basis(time[rows], segment[rows] - segment[rows[0]], memory) for rows in chunks]

    for _ in range(4 if len(chunks) == 1 else 3):
        gram, pull, squares = np.zeros((size, size)), np.zeros(size), 0.0
        for rows, basis in zip(chunks, bases, strict=True):
            waves, gain = _waves(seasons, time[rows]), 1 + growth @ drivers[:, rows]
            wave = (shape @ waves).real
            drifts = [gain * time[rows] * ((shape * rates * (owner == k)) @ waves).real for k in range(len(seasons))]
            columns = np.vstack(
                [gain * waves.real, -gain * waves.imag, *drifts, wave * drivers[:, rows], y[rows] - gain * wave]
            )
            without_lines(basis, columns)
            design, rest = columns[:-1], columns[-1]
            limit = 4 * np.quantile(np.abs(rest), 0.8) if shape.any() else np.inf
            weighted = design * np.where(np.abs(rest) > limit, 0.0, 1.0)
            gram, pull = gram + weighted @ design.T, pull + weighted @ rest
            squares += np.minimum(rest**2, limit**2).sum()
        move = _newton_step(gram, pull, count, growth, squares / len(seen))
        shape, growth = shape + move[:count] + 1j * move[count : 2 * count], np.clip(growth + move[-2:], -0.6, 0.6)
        shifts = np.clip(move[2 * count : -2], -0.25 / time[-1], 0.25 / time[-1])
        seasons = [
            season._replace(frequency=season.frequency + shift) for season, shift in zip(seasons, shifts, strict=True)
        ]
    parts = np.array_split(time, len(chunks))
    return Pattern(seasons, (1 + growth @ drivers) * np.concatenate([(shape @ _waves(seasons, t)).real for t in parts]))


def find_pattern(y: np.ndarray, time: np.ndarray) -> Pattern:
    """A first fit of the seasons in one column, which may have none."""
    seen, pattern = y == y, Pattern([], np.zeros(len(y)))
    while len(pattern.seasons) < MAX_SEASONS and (season := _strongest_season((y - pattern.values)[seen], time[seen])):
        lines = np.concatenate([[np.inf], *(s.frequency * s.harmonics for s in pattern.seasons)])
        fresh = np.abs(season.frequency * season.harmonics[:, None] - lines).min(axis=1) * (time[-1] - time[0]) > 2
        if not fresh.any():
            break
        seasons = [*pattern.seasons, season._replace(harmonics=season.harmonics[fresh])]
        tamed = np.full(len(y), np.nan)
        tamed[seen] = np.append(0.0, _tamed_steps(y[seen]).cumsum())
        memory = max(1 - 4 * min(s.frequency for s in seasons), 0.9)
        pattern = fit_pattern(seasons, tamed, time, np.zeros(len(y), np.int64), memory, time)
    return pattern


def _whole(period: float, span: float) -> float:
    """The nearest whole period, unless it would slip by more than a twentieth of itself along the series."""
    return float(round(period)) if abs(period - round(period)) * span < 0.05 * period * period else period


def intricate_pattern(plain: Pattern, y: np.ndarray, time: np.ndarray) -> Pattern:
    """In place of `plain`, a shape of any form over one of its longer periods, or a week of them, if there is one."""
    periods = [_whole(period, time[-1] - time[0]) for period in plain.periods[:2]]
    tried = sorted(p for p in {*periods, *(7 * period for period in periods[:1])} if p > 2 * MAX_HARMONICS)
    shapes = [shape for period in tried if (shape := measure(time, y, period, 1.0, latest=False))]
    if not shapes:
        return plain
    best = max(shapes, key=lambda shape: shape.evidence.sum())
    return Pattern([Season(1 / best.period, np.flatnonzero(best.evidence > 1) + 1)], best.at(time))
