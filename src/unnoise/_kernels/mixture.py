"""The mixture Kalman filter: every particle takes the Kalman step of every mode, and a few children survive.

The modes are the models of one `System`. All that a run needs to go on lies in `Particles`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .across import max_across, sum_across
from .buffers import ONE, Buffer, Space, cursor, like, matrix
from .jit import kernel, routine, step
from .kalman import (
    correct_mean,
    dot,
    factor,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    predict_mean,
    time_update,
)
from .lanes import WIDTH, Number, anywhere, sqrt, where
from .likelihood import Score, add_reading, new_score
from .loop_math import loop_log
from .particles import (
    LOG_WEIGHT,
    MODE,
    NEVER,
    QUIET,
    Moments,
    choose_above,
    choose_optimally,
    count_above,
    field,
    find_threshold,
    groups_of,
    load_belief,
    normalise,
    possible,
    signal_field,
    store_belief,
    store_signals,
    summarise,
    uniform,
)
from .system import (
    Sensors,
    load_dynamics,
    load_matrix,
    load_prior,
    load_vector,
    new_sensors,
    separate_sensors,
    separate_values,
)

OPTIMAL, PLAIN, BEST_PATHS = range(3)
COUNT, ROWS, SEED = range(3)
GAIN_EXPONENT = -0.8
HANDICAP = 4.0  # on a path that enters a mode together with a better one
_LOG_TWO_PI = math.log(2 * math.pi)


class Particles(NamedTuple):
    table: np.ndarray
    counters: np.ndarray  # particles in use, rows seen, seed
    loglik: np.ndarray  # one entry
    noise: np.ndarray  # (2, sensors): the factor on each noise variance, and the readings it was learnt from


class Settings(NamedTuple):
    size: int
    scheme: int
    learn_noise: bool
    window: int
    forgetful: bool  # no state outlasts its row, so that particles in the same mode are alike and can be merged


class Trace(NamedTuple):
    """What else to keep of each row. An array with no rows is not filled."""

    tables: np.ndarray  # the survivors
    ancestry: np.ndarray  # (rows, size): slots of the table times the mode, plus the parent's slot
    noise: np.ndarray  # (rows + 1, sensors): the factors before each row, and after the last
    ranks: np.ndarray  # (rows, sensors): the predicted probability of a lower reading


@step
def load_sensors(sensors: Sensors, n: int, system: Any, models: Any, readings: Any, t: int, factors: Any) -> bool:
    """Load row t as independent sensors, with `factors` on the noise variances. Says whether any is exact."""
    load_matrix(sensors.H, n, system.observation, models, t)
    load_vector(sensors.offset, system.observation_offset, models, t)
    load_vector(sensors.variance, system.observation_var, models, t)
    for k in range(len(sensors.seen)):
        value = readings.y[t, k]
        sensors.seen[k] = like(sensors.seen, 1.0 if value == value else 0.0)
        sensors.value[k] = where(sensors.seen[k] > 0.0, value - sensors.offset[k], 0.0)
        sensors.variance[k] *= factors[k]
        if readings.error_var.shape[0] > 0:
            sensors.variance[k] += readings.error_var[t, k]
    separate_sensors(sensors, n, system, models, t, 1.0)
    separate_values(sensors, system)
    exact = False
    for k in range(len(sensors.seen)):
        exact |= anywhere(sensors.noise[k] == 0.0)
    return exact


@step
def load_motion(dynamics: Any, system: Any, models: Any, t: int) -> None:
    """Load and factor the step from row t to the next."""
    load_matrix(dynamics.Ft, len(dynamics.d), system.transition, models, t)
    load_matrix(dynamics.Q, len(dynamics.d), system.process_cov, models, t)
    load_vector(dynamics.offset, system.transition_offset, models, t)
    factor(dynamics.U, dynamics.d, dynamics.Q)


@step
def log_density(score: Score) -> Number:
    return -0.5 * (score.logs + loop_log(score.product) + score.squares + score.count * _LOG_TWO_PI)


@step
def log_chance(modes: Number, chain: np.ndarray, t: int, target: int) -> Number:
    """The log-probability of going from each lane's mode at row t to `target`. The last mode stands for none yet."""
    at = max(min(t, chain.shape[0] - 1), 0)
    result = 0.0 * modes + chain[at, 0, target]
    for mode in range(1, chain.shape[1]):
        result = where(modes == mode, chain[at, mode, target], result)
    return result


@routine
def _learn_noise(
    noise: np.ndarray, children: np.ndarray, weights: Buffer, groups: int, system: Any, readings: Any, t: int
) -> None:
    """Move each factor towards the expected squared noise, of which the doubt about the signal is a part."""
    stated, first = system.observation_var, signal_field(system.initial_mean.shape[2])
    for k in range(noise.shape[1]):
        value, excess = readings.y[t, k], like(weights, 0.0)
        if value != value:
            continue
        bar = readings.error_var[t, k] if readings.error_var.shape[0] > 0 else 0.0
        signals, spreads = field(weights, children, first + 2 * k), field(weights, children, first + 2 * k + 1)
        for mode in range(stated.shape[0]):
            own = noise[0, k] * stated[mode, min(t, stated.shape[1] - 1), k]
            for g in range(mode * groups, (mode + 1) * groups if own > 0.0 else 0):
                square = (value - signals[g]) * (value - signals[g]) + spreads[g]
                excess += weights[g] * (square * (1.0 / (own + bar)) - 1.0) * (own / (own + bar))
        noise[1, k] += 1.0
        noise[0, k] *= 1.0 + math.pow(noise[1, k] + 1.0, GAIN_EXPONENT) * sum_across(excess)


@routine
def _choose_plainly(
    chosen: np.ndarray, work: np.ndarray, children: np.ndarray, stride: int, modes: int, size: int, seed: int, row: int
) -> None:
    """Chen and Liu: each particle keeps one child and all its children's weight; resample below half the size."""
    squares = 0.0
    for j in range(size):
        mass = 0.0
        for mode in range(modes):
            mass += work[0, mode * stride + j]
        mode, left = 0, mass * uniform(seed, row, j + 1) - work[0, j]
        while left >= 0.0 and mode < modes - 1:
            mode += 1
            left -= work[0, mode * stride + j]
        chosen[j] = chosen[size + j] = mode * stride + j
        work[1, j], squares = mass, squares + mass * mass
        children[LOG_WEIGHT, chosen[j]] = math.log(mass) if mass > 0.0 else NEVER
    if squares * size > 2.0:
        j, reached, offset = 0, work[1, 0], uniform(seed, row, 0)
        for i in range(size):
            while reached * size <= i + offset and j < size - 1:
                j += 1
                reached += work[1, j]
            chosen[i] = chosen[size + j]
            children[LOG_WEIGHT, chosen[i]] = -math.log(size)


@routine
def _choose_best(
    chosen: np.ndarray, table: np.ndarray, children: np.ndarray, kind: Buffer, groups: int, modes: int, size: int
) -> int:
    """Keep the best paths, handicapping near copies so that they do not crowd out the rest.

    QUIET holds each path's handicap so far, which its log-weight includes.
    """
    logs, handicaps = field(kind, children, LOG_WEIGHT), field(kind, children, QUIET)
    before, inherited = field(kind, table, MODE), field(kind, table, QUIET)
    for mode in range(modes):
        entering = like(logs, NEVER)
        for g in range(groups):
            own = logs[mode * groups + g]
            entering = where((before[g] != mode) & (own > entering), own, entering)
        best = max_across(entering)
        for g in range(groups):
            slot = mode * groups + g
            added = where((before[g] != mode) & (logs[slot] < best), HANDICAP, 0.0)
            logs[slot], handicaps[slot] = logs[slot] - added, inherited[g] + added
    low, high = 0.5 * NEVER, 1.0
    for _ in range(60):
        if count_above(logs, groups * modes, low)[0] <= size:
            break
        middle = max(0.5 * (low + high), 4.0 * high - 20.0)
        low, high = (middle, high) if count_above(logs, groups * modes, middle)[0] >= size else (low, middle)
    return choose_above(chosen, children[LOG_WEIGHT], groups * modes * WIDTH, low, size)


@routine
def _merge_alike(
    chosen: np.ndarray, weights: np.ndarray, children: np.ndarray, slots: int, modes: int, window: int, best: bool
) -> int:
    """Keep one child for each mode and each count of quiet rows up to `window`, with the weight of them all.

    In the search for the `best` path, keep only the heaviest of each mode.
    """
    count, logs, keys = 0, children[LOG_WEIGHT], modes + window
    for key in range(keys):
        chosen[key] = -1
    for slot in range(slots):
        if logs[slot] > 0.5 * NEVER:
            if best:
                children[QUIET, slot] = 0.0
            quiet = int(min(children[QUIET, slot], window))
            key = modes - 1 + quiet if quiet > 0 else int(children[MODE, slot])
            other = chosen[key]
            if other >= 0:
                weights[slot] = weights[other] = weights[slot] + weights[other]
            chosen[key] = slot if other < 0 or logs[slot] > logs[other] else other
    for key in range(keys):
        slot = chosen[key]
        if slot >= 0:
            chosen[count], count = slot, count + 1
            if weights[slot] > 0.0 and not best:
                logs[slot] = math.log(weights[slot])
    return count


@routine
def _rank(ranks: np.ndarray, t: int, work: np.ndarray, kind: Buffer, groups: int) -> None:
    """Rows 2 + 2k and 3 + 2k of `work` hold each child's log-weight before sensor k, and its standardised error."""
    for k in range(ranks.shape[1]):
        normalise(field(kind, work, 1), field(kind, work, 2 + 2 * k), 0, groups, 0.5)
        ranks[t, k] = 0.0
        for slot in range(groups * WIDTH):
            if work[1, slot] > 0.0:
                ranks[t, k] += work[1, slot] * math.erfc(-work[3 + 2 * k, slot] * 0.5**0.5)


@kernel
def advance(
    space: Space,
    system: Any,
    chain: np.ndarray,
    readings: Any,
    start: int,
    stop: int,
    settings: Settings,
    particles: Particles,
    children: np.ndarray,
    work: np.ndarray,
    chosen: np.ndarray,
    out: Moments,
    trace: Trace,
) -> int:
    """Filter the rows from `start` to `stop`, writing results from row 0 on.

    Returns -1, or a row that no child can explain; the particles are then as they were before it.
    """
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, ONE), new_dynamics(space), new_sensors(space)
    gains, models, d = matrix(space, space.m, space.n, ONE, ONE), cursor(space), belief.d
    table, counters, size = particles.table, particles.counters, settings.size
    n, m, modes = len(d), len(sensors.seen), chain.shape[2]
    logs, weights, threshold = field(d, children, LOG_WEIGHT), field(d, work, 0), 1.0
    ranking, described = trace.ranks.shape[0] > 0, out.mean.shape[0] > 0 or settings.learn_noise

    for t in range(start, stop):
        groups, row = groups_of(counters[COUNT]), counters[ROWS]
        for mode in range(modes):
            for lane in range(WIDTH):
                models[lane] = mode
            exact = load_sensors(sensors, n, system, models, readings, t, particles.noise[0])
            if row > 0:
                load_motion(dynamics, system, models, t - 1)
            for g in range(groups):
                slot = mode * groups + g
                if row > 0:
                    load_belief(belief, table, g)
                    predict_mean(belief, dynamics)
                    time_update(belief, dynamics, is_diffuse(d))
                else:
                    load_prior(belief, dynamics.Q, system, models)
                prior = field(d, table, LOG_WEIGHT)[g] + log_chance(field(d, table, MODE)[g], chain, t - 1, mode)
                score, delicate = new_score(d), exact or is_diffuse(d)
                for k in range(m):
                    if readings.y[t, k] == readings.y[t, k]:
                        variance = measurement_update(belief, sensors.rows, k, sensors.noise[k], gains, delicate)
                        innovation = sensors.value[k] - dot(sensors.rows, k, belief.mean)
                        correct_mean(belief.mean, gains, k, innovation)
                        before = score
                        score = add_reading(score, sensors.value[k], innovation, variance, sensors.seen[k], delicate)
                        if ranking:
                            field(d, work, 2 + 2 * k)[slot] = possible(prior + log_density(before))
                            field(d, work, 3 + 2 * k)[slot] = where(
                                score.count > before.count, innovation / sqrt(variance), np.nan
                            )
                logs[slot], field(d, children, MODE)[slot] = possible(prior + log_density(score)), like(d, mode * 1.0)
                field(d, children, QUIET)[slot] = field(d, table, QUIET)[g] + 1.0 if mode == 0 else like(d, 0.0)
                store_belief(children, slot, belief)
                if described:
                    store_signals(children, slot, belief, sensors.H, sensors.offset, delicate)

        used = groups * modes
        evidence = normalise(weights, logs, 0, used, 1.0)
        if not evidence > 0.25 * NEVER:
            return t
        for g in range(used):
            logs[g] -= evidence
        particles.loglik[0] += evidence
        if out.mean.shape[0] > 0:
            summarise(out, t - start, children, weights, used, settings.window)
        if ranking:
            _rank(trace.ranks, t - start, work, d, used)
        if settings.learn_noise:
            _learn_noise(particles.noise, children, weights, groups, system, readings, t)
        for k in range(m if trace.noise.shape[0] > 0 else 0):
            trace.noise[t - start + 1, k] = particles.noise[0, k]

        count, least = size, NEVER
        if settings.forgetful:
            best = settings.scheme == BEST_PATHS
            count = _merge_alike(chosen, work[0], children, used * WIDTH, modes, settings.window, best)
        elif settings.scheme == PLAIN:
            _choose_plainly(chosen, work, children, groups * WIDTH, modes, size, counters[SEED], row)
        elif settings.scheme == BEST_PATHS:
            count = _choose_best(chosen, table, children, d, groups, modes, size)
        elif count_above(logs, used, 0.5 * NEVER)[0] <= size:
            count = choose_above(chosen, children[LOG_WEIGHT], used * WIDTH, 0.5 * NEVER, size)
        elif count_above(weights, used, 0.0)[0] <= size:
            count = choose_above(chosen, work[0], used * WIDTH, 0.0, size)
        else:
            threshold = find_threshold(weights, used, size, threshold)
            count = choose_optimally(chosen, work[0], used * WIDTH, threshold, size, uniform(counters[SEED], row, 0))
            least = math.log(threshold)

        filled = groups_of(count) * WIDTH
        for i in range(count, filled):
            chosen[i] = chosen[0]
        for i in range(filled):
            source = np.uint64(chosen[i])
            for f in range(signal_field(n)):
                table[f, i] = children[f, source]
        for g in range(groups_of(count)):
            kept = field(d, table, LOG_WEIGHT)
            kept[g] = where(kept[g] > least, kept[g], least)
        for i in range(count, table.shape[1]):
            table[LOG_WEIGHT, i] = NEVER
        counters[COUNT], counters[ROWS] = count, row + 1
        for f in range(table.shape[0] if trace.tables.shape[0] > 0 else 0):
            for i in range(table.shape[1]):
                trace.tables[t - start, f, i] = table[f, i]
        for i in range(count if trace.ancestry.shape[0] > 0 else 0):
            trace.ancestry[t - start, i] = int(table[MODE, i]) * (table.shape[1] - groups * WIDTH) + chosen[i]
    return -1


@kernel
def trace_back(ancestry: np.ndarray, slots: int, last: int, path: np.ndarray) -> None:
    """The modes of the particle that ends in slot `last`."""
    for t in range(len(path) - 1, -1, -1):
        path[t], last = divmod(ancestry[t, last], slots)


@kernel
def draw_modes(cumulative: np.ndarray, uniforms: np.ndarray, path: np.ndarray) -> None:
    """`cumulative` holds the probabilities of a chain, summed along their last axis."""
    mode = cumulative.shape[2]
    for t in range(len(path)):
        before, mode = mode, 0
        at = max(min(t, cumulative.shape[0]) - 1, 0)
        while mode < cumulative.shape[2] - 1 and cumulative[at, before, mode] <= uniforms[t]:
            mode += 1
        path[t] = mode


@kernel
def unfold(space: Space, system: Any, gaps: np.ndarray, transition: np.ndarray, process_cov: np.ndarray) -> None:
    """Write out F transposed and Q for each gap, of a system with blocks in continuous time."""
    space.arena[0] = 0.0
    dynamics, models = new_dynamics(space), cursor(space)
    n, models[0] = len(dynamics.d), 0
    for t in range(transition.shape[0]):
        load_dynamics(dynamics, system, models, t, gaps[min(t, len(gaps) - 1)], t == 0)
        for j in range(n):
            for i in range(n):
                transition[t, j * n + i], process_cov[t, j * n + i] = dynamics.Ft[j, i], dynamics.Q[j, i]
