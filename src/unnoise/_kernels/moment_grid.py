"""The posterior of a drifting mean and variance, on a grid of variances.

Each node v of the grid runs its own discounted estimate of the mean, and adds up how badly it predicted each
reading. The prior is flat in the mean. In log v it is the fourth root of the Fisher information: flat in log v
where v is well above the error variances, and flat in the standard deviation below them. No unit or offset enters.

A reading that is a windows old has weight exp(-a) in the mean and (1 + 2a) exp(-2a) in the variance. Both add up to
one window, but the shorter tail keeps precise old readings from outvoting noisy new ones for long.

Values with heavier tails than normal ones say less about their variance than this likelihood claims. So each node also
adds up the squares of its scores, and where they exceed the information the variance's interval is widened to suit.

A state has one row for each of these sums over the nodes, and a last row of counters.
"""

import math

import numpy as np

from .constants import Z95
from .jit import kernel, lean_kernel, routine, step
from .loop_math import loop_log
from .moment_quantiles import MARGIN, MAX_CELLS, central_quantiles, interpolate_pair

SPACING = 0.5  # between nodes, in log variance
# YOUNG: the deviance with weights exp(-2a). DISPERSION: the squared scores, which for normal values match INFORMATION.
MEAN, PRECISION, DEVIANCE, YOUNG, INFORMATION, DISPERSION, COUNTERS = range(7)
WEIGHT, SQUARES, FREEDOM, YOUNG_FREEDOM, IDLE = range(5)  # SQUARES: of the weights; IDLE: windows since a reading
LEAST_FREEDOM = 3.0  # forgetting leaves this many readings' worth of evidence on the variance
UNRESOLVED = 1e-3  # information under which a variance is as good as zero, and the prior is flat in it
SLIGHT = 0.04  # an excess of dispersion up to this hardly moves an interval, and is not worth a second pass
UNSCORED = 4  # the first readings, which are not predicted
_BOUND_WEIGHT = 0.5 / Z95**2  # with the rest on the median, three points then have the variance of a normal law


@step
def _fade(counters: np.ndarray, factor: float) -> tuple[float, float]:
    """Age the counters, with a discount `factor` on the mean.

    Returns (kept, passed): the evidence on the variance becomes kept * (itself + passed * its YOUNG part).
    """
    passed = 2.0 * counters[IDLE]
    kept = math.exp(-passed)
    if kept * counters[FREEDOM] < LEAST_FREEDOM:
        limit = 0.0
        for _ in range(2):
            limit = math.log(max((counters[FREEDOM] + limit * counters[YOUNG_FREEDOM]) / LEAST_FREEDOM, 1.0))
        passed = min(passed, limit)
        kept = math.exp(-passed)
    counters[WEIGHT] *= factor
    counters[SQUARES] *= factor * factor
    counters[FREEDOM] = kept * (counters[FREEDOM] + passed * counters[YOUNG_FREEDOM])
    counters[YOUNG_FREEDOM] *= kept
    counters[IDLE] = 0.0
    return kept, passed


@step
def _join(counters: np.ndarray, weight: float, squares: float) -> float:
    """Count in a second group of readings. Returns the degrees of freedom in the gap between the two means.

    Discounting overstates the doubt about each mean, so the gap is worth less than one. Weighting its
    log variance by this share keeps the variance unbiased, after a long pause too.
    """
    own = counters[WEIGHT]
    share = (counters[SQUARES] / own**2 + squares / weight**2) / (1.0 / own + 1.0 / weight)
    counters[WEIGHT] += weight
    counters[SQUARES] += squares
    counters[FREEDOM] += share
    counters[YOUNG_FREEDOM] += share
    return float(share)


@step
def _discount(idle: float) -> float:
    return math.exp(-min(idle, 40.0))


@routine
def absorb(state: np.ndarray, nodes: np.ndarray, y: float, r: float) -> None:
    """Add a reading y with error variance r."""
    mean, precision, deviance, information = state[MEAN], state[PRECISION], state[DEVIANCE], state[INFORMATION]
    young, dispersion, counters = state[YOUNG], state[DISPERSION], state[COUNTERS]
    if counters[WEIGHT] == 0.0:
        counters[WEIGHT], counters[SQUARES], counters[IDLE] = 1.0, 1.0, 0.0
        for j in range(len(nodes)):
            mean[j], precision[j] = y, 1.0 / (nodes[j] + r)
        return
    factor = _discount(counters[IDLE])
    kept, passed = _fade(counters, factor)
    share = _join(counters, 1.0, 1.0)
    for j in range(len(nodes)):
        new, old = 1.0 / (nodes[j] + r), factor * precision[j]
        gain, miss, seen = new / (old + new), y - mean[j], nodes[j] * new
        mean[j] += gain * miss
        precision[j] = old + new
        square = miss * miss * (old * gain)
        surprise = square - share * loop_log(old * gain)
        deviance[j] = kept * (deviance[j] + passed * young[j]) + surprise
        young[j] = kept * young[j] + surprise
        information[j] = kept * information[j] + share * seen * seen
        dispersion[j] = kept * dispersion[j] + (0.5 / share) * (seen * (square - share)) ** 2


@routine
def _pool(pooled: np.ndarray, state: np.ndarray, nodes: np.ndarray, in_gap: bool) -> None:
    """Add a state, aged to the present, to `pooled`. In a gap the mean's variance grows as a random walk's would."""
    theirs, counters = state[COUNTERS], pooled[COUNTERS]
    if theirs[WEIGHT] == 0.0:
        return
    weight, squares, freedom = counters[WEIGHT], counters[SQUARES], counters[FREEDOM]
    factor = 1.0 / (1.0 + theirs[IDLE]) if in_gap else _discount(theirs[IDLE])
    for i in range(IDLE + 1):
        counters[i] = theirs[i]
    kept, passed = _fade(counters, factor)
    mean, precision, deviance, information = pooled[MEAN], pooled[PRECISION], pooled[DEVIANCE], pooled[INFORMATION]
    own = 1.0 if weight > 0.0 else 0.0
    for j in range(len(nodes)):
        deviance[j] = own * deviance[j] + kept * (state[DEVIANCE, j] + passed * state[YOUNG, j])
        information[j] = own * information[j] + kept * state[INFORMATION, j]
        pooled[DISPERSION, j] = own * pooled[DISPERSION, j] + kept * state[DISPERSION, j]
    if weight == 0.0:
        for j in range(len(nodes)):
            mean[j], precision[j] = state[MEAN, j], factor * state[PRECISION, j]
        return
    share, count = _join(counters, weight, squares), counters[WEIGHT]
    counters[FREEDOM] += freedom
    for j in range(len(nodes)):
        new, old = factor * state[PRECISION, j], precision[j]
        gain, miss, seen = new / (old + new), state[MEAN, j] - mean[j], nodes[j] * (old + new) / count
        mean[j] += gain * miss
        precision[j] = old + new
        deviance[j] += miss * miss * (old * gain) - share * loop_log(old * gain)
        information[j] += share * seen * seen


@routine
def _variance_quantiles(state: np.ndarray, work: np.ndarray, dilution: float) -> tuple[float, float, float]:
    """Counted in nodes, with the log likelihood divided by `dilution`."""
    heights, deviance, information = work[0, MARGIN:], state[DEVIANCE], state[INFORMATION]
    for j in range(len(deviance)):
        known = information[j] + 1e-150
        heights[j] = 0.25 * loop_log(known * known / (known + UNRESOLVED)) - (0.5 / dilution) * deviance[j]
    return central_quantiles(work, len(deviance))


@step
def _student_factor(spread: float) -> float:
    """The 95% half-width of a scale mixture of normals, in median standard deviations.

    `spread` is the log ratio of the 97.5% point of its variance to the median. The formula is fitted
    to Student's t, which it matches to 0.5% for any degrees of freedom.
    """
    spread = min(spread, 8.0)
    return Z95 * math.exp(spread * spread / (8.76 + spread * (2.95 - 0.034 * spread)))


@step
def _dilution(state: np.ndarray, node: float) -> float:
    """How many readings say as much about the variance as one normal one would; 1 unless the tails are clearly heavy.

    A sample mostly shows less kurtosis than its source has, so the excess that it does show counts double.
    """
    dispersion, information = interpolate_pair(state[DISPERSION], state[INFORMATION], node)
    excess = dispersion / (information + 1e-150) - 1.0
    significance = excess * math.sqrt(state[COUNTERS, FREEDOM] / 6.0)
    if not (significance > 1.0 and excess > SLIGHT):
        return 1.0
    return 1.0 + 2.0 * min(excess - SLIGHT, 1e3) * min(significance - 1.0, 1.0)


@routine
def summarise(state: np.ndarray, nodes: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """Write the mean, its two bounds, the variance and its two bounds."""
    mean, precision, deviance, counters = state[MEAN], state[PRECISION], state[DEVIANCE], state[COUNTERS]
    centre, half, var, lower, upper = mean[0], np.inf, 0.0, 0.0, np.inf
    if counters[WEIGHT] == 0.0:
        centre = var = np.nan
    elif counters[FREEDOM] > 0.2:
        low, middle, high = _variance_quantiles(state, work, 1.0)
        half = upper = 0.0
        if middle >= 0.0:
            centre, usual = interpolate_pair(mean, precision, middle)
            above, least = interpolate_pair(mean, precision, high)
            below, _ = interpolate_pair(mean, precision, low)
            half = math.sqrt(_student_factor(math.log(usual / least)) ** 2 / usual + 0.25 * (above - below) ** 2)
            dilution = _dilution(state, middle)
            wide = _variance_quantiles(state, work, dilution) if dilution > 1.0 else (low, middle, high)
            var, upper = nodes[0] * math.exp(SPACING * middle), nodes[0] * math.exp(SPACING * max(high, wide[2]))
            # The interval reaches down to no scatter at all unless the readings reject that.
            if deviance[0] - interpolate_pair(deviance, deviance, middle)[0] > dilution * Z95 * Z95:
                lower = nodes[0] * math.exp(SPACING * min(low, wide[0]))
    else:
        centre = mean[len(nodes) - 1]
    out[0], out[3], out[4], out[5] = centre, var, lower, upper
    out[1], out[2] = (centre - half, centre + half) if half < np.inf else (-np.inf, np.inf)


@step
def _workspace_size(nodes: np.ndarray) -> int:
    return len(nodes) + 2 * (MAX_CELLS + 2 * MARGIN)


@kernel
def track(
    state: np.ndarray, nodes: np.ndarray, y: np.ndarray, r: np.ndarray, ages: np.ndarray, later: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Run over the rows; `ages` holds the windows that pass before each. `later` is empty or comes from `record`."""
    work, pooled = np.empty((3, _workspace_size(nodes))), np.zeros(state.shape)
    for t in range(len(y)):
        state[COUNTERS, IDLE] += ages[t]
        in_gap = y[t] != y[t]
        if not in_gap:
            absorb(state, nodes, y[t], r[t])
        if in_gap or len(later):
            pooled[COUNTERS, WEIGHT] = 0.0
            _pool(pooled, state, nodes, in_gap)
            if len(later):
                _pool(pooled, later[len(y) - 1 - t], nodes, in_gap)
        summarise(pooled if in_gap or len(later) else state, nodes, work, out[t])


@kernel
def record(
    state: np.ndarray, nodes: np.ndarray, y: np.ndarray, r: np.ndarray, ages: np.ndarray, history: np.ndarray
) -> None:
    """Run over the rows. Unless `history` is empty, keep in it the state just before each reading."""
    for t in range(len(y)):
        state[COUNTERS, IDLE] += ages[t]
        for i in range(len(state) if len(history) else 0):
            for j in range(len(nodes)):
                history[t, i, j] = state[i, j]
        if y[t] == y[t]:
            absorb(state, nodes, y[t], r[t])


@kernel
def predictive_score(
    nodes: np.ndarray, y: np.ndarray, r: np.ndarray, gaps: np.ndarray, window: float, doubt: bool
) -> float:
    """The log likelihood of each reading given those before it, up to a constant.

    The variance is held at its median, which is looked up again whenever an eighth of the evidence is new. With `doubt`
    its two bounds count too, and it is looked up more often: that is slower, but makes the score a marginal likelihood.
    Misses beyond four standard deviations count logarithmically, so that a few cannot decide the score.
    """
    state, work = np.zeros((COUNTERS + 1, len(nodes))), np.empty((3, _workspace_size(nodes)))
    counters, score, count, stale = state[COUNTERS], 0.0, 0, np.inf
    places, variances = np.empty(3), np.empty(3)
    for t in range(len(y)):
        counters[IDLE] += gaps[t] / window
        if y[t] != y[t]:
            continue
        count, stale = count + 1, stale + 1.0
        if count > UNSCORED:
            if stale > 1.0 + (0.02 if doubt else 0.125) * counters[FREEDOM]:
                stale, (places[1], places[0], places[2]) = 0.0, _variance_quantiles(state, work, 1.0)
                for k in range(3 if doubt else 1):
                    places[k] = max(places[k], 0.0)
                    variances[k] = nodes[0] * math.exp(SPACING * places[k])
            central, mixture = 0.0, 1.0 - 2.0 * _BOUND_WEIGHT
            for k in range(3 if doubt else 1):
                mean, precision = interpolate_pair(state[MEAN], state[PRECISION], places[k])
                spread = variances[k] + r[t] + (1.0 + counters[IDLE]) / precision
                square = (y[t] - mean) ** 2 / spread
                own = -0.5 * (math.log(spread) + (square if square < 16.0 else 16.0 * (1.0 + math.log(square / 16.0))))
                if k == 0:
                    central = own
                else:
                    mixture += _BOUND_WEIGHT * math.exp(min(own - central, 600.0))
            score += central + math.log(mixture) if doubt else central
        absorb(state, nodes, y[t], r[t])
    return score


@lean_kernel
def level_misses(x: np.ndarray, noise: np.ndarray, gaps: np.ndarray, window: float, misses: np.ndarray) -> float:
    """Predict each value but the first by the discounted mean of those before it, given their variances `noise`.

    Writes the misses in standard deviations, and returns the sum of the logarithms of their variances.
    """
    mean, precision, logs, last_gap, factor = x[0], 1.0 / noise[0], 0.0, 0.0, 1.0
    for t in range(1, len(x)):
        if gaps[t] != last_gap:
            last_gap, factor = gaps[t], _discount(gaps[t] / window)
        spread, new = noise[t] + (1.0 + gaps[t] / window) / precision, 1.0 / noise[t]
        misses[t - 1], logs = (x[t] - mean) / math.sqrt(spread), logs + loop_log(spread)
        precision = factor * precision + new
        mean += (x[t] - mean) * (new / precision)
    return logs
