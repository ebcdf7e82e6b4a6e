"""Measuring a repeating pattern: the latest periods are averaged, and each harmonic shrunk by the doubt about it."""

from typing import NamedTuple

import numpy as np

FEWEST_PERIODS = 3
FEWEST_ROWS = 1000  # of the latest periods, where there are so many
PLAIN = 4  # the harmonics that a season of states holds cheaply
_SHORTFALL = 0.1  # of a period, which the first may lack
_MOST_POINTS = 1 << 18
_STRENGTHS = np.array([0.0, 1.0, 4.0, 16.0, 100.0, 1e3, 1e4, 1e6, 1e9])[:, None]  # a harmonic's power over its error's
_OCTAVE_PRICE = 4.0  # in log-likelihood, for learning how strong the harmonics of an octave are
_WILD = 3.5  # root mean squares, at which departures from the pattern are clipped


class Shape(NamedTuple):
    period: float
    end: float  # the time of the last value
    values: np.ndarray  # evenly spread over one period, with a mean of 0
    span: float  # the length of time, up to `end`, that it was measured on
    evidence: np.ndarray  # for each harmonic, from the first: the log Bayes factor that it brings
    absorbed: float  # the share of the rest's variance that went into the values

    def at(self, times: np.ndarray) -> np.ndarray:
        count = len(self.values)
        return np.interp((times - self.end) / self.period * count - 1, np.arange(count), self.values, period=count)


def _folded(times: np.ndarray, y: np.ndarray, period: float, step: float) -> np.ndarray:
    """The readings on a grid (periods, points) that ends with the last. NaN more than a step from any."""
    steps = period / step
    points = round(steps) if abs(steps - round(steps)) < 1e-3 else 2 * int(steps + 1)
    count = int(min((times[-1] - times[0]) / period + _SHORTFALL, _MOST_POINTS / points))
    grid = times[-1] + np.arange(1 - count * points, 1) * (period / points)
    after = np.clip(times.searchsorted(grid), 1, len(times) - 1)
    near = np.minimum(np.abs(times[after] - grid), np.abs(grid - times[after - 1])) < 1.001 * step
    return np.where(near, np.interp(grid, times, y), np.nan).reshape(count, points)


def _slow_part(table: np.ndarray) -> np.ndarray:
    """A straight line plus the running mean, over one period, of what that leaves."""
    y, half = table.ravel(), table.shape[1] / 2
    seen, ramp = y == y, np.arange(y.size + 1.0)
    middles = ramp[1:] - 0.5
    centred = middles - middles[seen].mean()
    line = y[seen].mean() + centred * (centred[seen] @ y[seen]) / (centred[seen] @ centred[seen])
    sums, counts = (
        np.interp(middles + half, ramp, total) - np.interp(middles - half, ramp, total)
        for total in (np.append(0.0, part.cumsum()) for part in (np.where(seen, y - line, 0.0), seen))
    )
    return np.asarray(line + sums / np.maximum(counts, 1.0)).reshape(table.shape)


def _typical(table: np.ndarray) -> np.ndarray:
    """The median period, less its mean. Points that were never read lie between their neighbours."""
    points, read = table.shape[1], np.flatnonzero((table == table).any(axis=0))
    values = np.interp(np.arange(points), read, np.nanmedian(table[:, read], axis=0), period=points)
    return np.asarray(values - values.mean())


def _levelled(table: np.ndarray) -> np.ndarray:
    """Without its slow part, with wild departures clipped and gaps filled."""
    typical = _typical(table - _slow_part(table))
    for _ in range(2):
        level = table - _slow_part(table - typical)
        typical = _typical(level)
    departures, seen = np.nan_to_num(level - typical), np.count_nonzero(table == table)
    for _ in range(3):
        limit = _WILD * np.sqrt(np.vdot(departures, departures) / seen)
        departures = departures.clip(-limit, limit)
    return np.asarray(typical + departures)


def _telling_periods(level: np.ndarray, fewest: int) -> int:
    """How many periods to average: the number that would have predicted the later ones best."""
    count, totals = len(level), np.vstack([0 * level[0], level.cumsum(axis=0)])
    targets, choices = np.arange(count // 2, count), [count]
    while choices[-1] > fewest:
        choices.append(max(choices[-1] // 2, fewest))

    def error(periods: int) -> float:
        firsts = np.maximum(targets - periods, 0)
        return float(np.var(level[targets] - (totals[targets] - totals[firsts]) / (targets - firsts)[:, None]))

    return min(choices, key=error)


def _weighed(between: np.ndarray, within: np.ndarray, periods: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of each harmonic to keep, and the evidence for it, from its sums of squares over the periods.

    Its strength has a prior that is learnt for each octave, since patterns range from a few lines to all of them.
    """
    logs = periods * np.log((within + between) / (within + between / (1 + _STRENGTHS))) - np.log1p(_STRENGTHS)
    top = logs.max(axis=0)
    odds, kept, evidence = np.exp(logs - top), np.zeros(len(top)), np.zeros(len(top))
    first, last = 0, PLAIN
    while first < len(top):
        own, prior = odds[:, first:last], np.full((len(odds), 1), 1 / len(odds))
        for _ in range(25 if first else 0):
            prior = prior * (own / (prior.T @ own)).mean(axis=1, keepdims=True) + 1e-12
        gains = np.log(prior.T @ own)[0] + top[first:last]
        if not first or gains.sum() > _OCTAVE_PRICE:
            kept[first:last] = (prior * _STRENGTHS / (1 + _STRENGTHS)).T @ own / (prior.T @ own)
            evidence[first:last] = gains - _OCTAVE_PRICE / len(gains)
        first, last = last, 2 * last
    return kept, evidence


def measure(times: np.ndarray, y: np.ndarray, period: float, step: float, latest: bool = True) -> Shape | None:
    """The pattern in one column, or None if too few periods were read. Unless `latest`, all of them count."""
    times, y = times[y == y], y[y == y]
    if len(y) < 2 or not 2 * step <= period <= (times[-1] - times[0]) / (FEWEST_PERIODS - _SHORTFALL):
        return None
    table = _folded(times, y - y[0], period, step)
    counts = np.count_nonzero(table == table, axis=1)
    read = np.flatnonzero(2 * counts > counts.max(initial=0))
    if len(read) < FEWEST_PERIODS or 4 * counts.max() < table.shape[1]:
        return None
    fewest = max(2 * FEWEST_PERIODS, int(FEWEST_ROWS * step / period + 1))
    count, points = _telling_periods(_levelled(table)[read], fewest) if latest else len(read), table.shape[1]
    table, read = table[read[-count] :], read[-count:] - read[-count]
    level = _levelled(table)[read]
    mean = level.mean(axis=0)
    rest = (level - mean).ravel()
    # Whitened, so that neither the steps between periods nor slow swings leak into every harmonic.
    memory = max(rest[1:] @ rest[:-1] / (rest @ rest + 1e-300), 0.0)
    own = slice(1, int(min(points, period / step) / 2 + 1e-3) + 1)
    whitened = np.fft.rfft((rest - memory * np.append(rest[0], rest[:-1])).reshape(count, points))[:, own]
    harmonics = np.fft.rfft(mean)
    response = np.abs(1 - memory * np.exp(-2j * np.pi * np.arange(own.stop)[own] / points))
    seen = table[read] == table[read]
    within = np.sum(np.abs(whitened / response) ** 2, axis=0) / seen[:, seen.any(axis=0)].mean() ** 2
    between = count * np.abs(harmonics[own]) ** 2
    within += 1e-20 * between.max() + 1e-300
    kept, evidence = _weighed(between, within, count)
    harmonics[own] *= kept
    harmonics[0] = harmonics[own.stop :] = 0.0
    span, absorbed = period * len(table), float(kept @ within / within.sum() / count)
    return Shape(period, times[-1], np.fft.irfft(harmonics, points), span, evidence, absorbed)
