"""Finding patterns that repeat, so that they can be taken out before looking for changes.

A season shows as sharp lines in the spectrum of the steps between readings, where trends and jumps leave only a
smooth background. Its shape is a sum of harmonics, whose size may grow with time and with the level.
"""

from typing import NamedTuple

import numpy as np

from unnoise.changes.lines import Whitener

FEWEST_CYCLES = 3
_MOST_SEASONS = 3
_MOST_HARMONICS = 30
_CLEAR_GROWTH = 4.0  # standard errors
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
    steps -= np.median(steps)
    limit = 4 * np.quantile(np.abs(steps), 0.9)
    return np.asarray(np.clip(steps, -limit, limit) if limit > 0 else steps)


def _prominence(y: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The spectrum over its own background, the place of its clearest line, and the length of the transform."""
    cells = np.rint(time - time[0]).astype(np.int64)
    filled = np.bincount(cells)
    known = np.flatnonzero(filled)
    steps = _tamed_steps(np.interp(np.arange(len(filled)), known, np.bincount(cells, y)[known] / filled[known]))
    n = len(steps)
    taper = (
        np.sin(0.5 * np.pi * np.minimum(np.minimum(np.arange(n) + 0.5, n - 0.5 - np.arange(n)) / (0.15 * n), 1)) ** 2
    )
    length = 1 << int(np.ceil(np.log2(n * (8 if n < 1 << 15 else 2))))
    power = np.abs(np.fft.rfft((steps - steps.mean()) * taper, length)) ** 2
    bin_width, centres, levels, centre = length / n, [], [], FEWEST_CYCLES * length / n
    while centre < len(power):
        half = max(min(centre, 14 * bin_width), 0.15 * centre, 7 * bin_width)
        near = power[max(int(centre - half), 0) : int(centre + half)]
        centres.append(centre)
        levels.append(np.median(near[:: len(near) // 2000 + 1]) / np.log(2))
        centre += 0.5 * half
    prominence = power / (np.interp(np.arange(len(power)), centres, levels) + 1e-5 * power.max() + 1e-12)
    prominence[: int((FEWEST_CYCLES - 0.3) * bin_width)] = 0.0
    first = int(max(int(prominence.argmax()) - 2 * bin_width, FEWEST_CYCLES * bin_width - 2, 1))
    return prominence, first + int(power[first : first + int(4 * bin_width)].argmax()), length


def _strongest_season(y: np.ndarray, time: np.ndarray) -> Season | None:
    span = time[-1] - time[0]
    if len(y) < 16 or not 15 < span < 20 * len(y):
        return None
    prominence, peak, length = _prominence(y, time)
    best, score = None, np.log(span) + 4.5
    if prominence[peak] < np.log(span) + 2:
        return None
    for divisor in range(1, 13):  # the highest line may be any harmonic
        frequency = peak / length / divisor
        if frequency * span < FEWEST_CYCLES - 0.3:
            break
        harmonics = np.arange(1, min(int((0.5 + 0.5 / span) / frequency), _MOST_HARMONICS) + 1)
        places = np.rint(harmonics * peak / divisor).astype(np.int64)[:, None] + np.arange(-1, 2)
        heights = prominence[np.minimum(places, len(prominence) - 1)].max(axis=1)
        support = np.minimum(heights, 60)[heights > 3.5].sum() - 3.5 * (heights > 3.5).sum() + 3.5
        support -= 0.4 * (len(harmonics) - 1) ** 0.75 + 4 * (divisor > 1)
        if support > score:
            best, score = Season(frequency, harmonics[heights > 2.5]), support + 4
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
    whiteners = [Whitener(time[rows], segment[rows] - segment[rows[0]], memory) for rows in chunks]

    for _ in range(4 if len(chunks) == 1 else 3):
        gram, pull, squares = np.zeros((size, size)), np.zeros(size), 0.0
        for rows, white in zip(chunks, whiteners, strict=True):
            waves, gain = _waves(seasons, time[rows]), 1 + growth @ drivers[:, rows]
            wave = (shape @ waves).real
            drifts = [gain * time[rows] * ((shape * rates * (owner == k)) @ waves).real for k in range(len(seasons))]
            columns = [*(gain * waves.real), *(-gain * waves.imag), *drifts, *(wave * drivers[:, rows])]
            design = np.array([white.without_lines(column)[0] for column in columns])
            rest = white.without_lines(y[rows] - gain * wave)[0]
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
    while len(pattern.seasons) < _MOST_SEASONS and (
        season := _strongest_season((y - pattern.values)[seen], time[seen])
    ):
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
