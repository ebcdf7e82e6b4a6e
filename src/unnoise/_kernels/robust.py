"""Telling wild readings from real jumps, by following the best few stories of the series on separate lanes.

A surprising row splits each story: the reading was ordinary, it was wild, the level jumped, or the level and its rates
did. A story's cost is minus its log probability, with Cauchy sizes for what is wild or jumps. Later rows decide.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import ONE, Space, compact, cursor, gather, like, matrix, scatter, vector
from .constants import INFINITE
from .history import multiply_out, new_spread, write_estimate
from .jit import lean_kernel, routine, step
from .kalman import (
    Belief,
    copy_matrix,
    correct_mean,
    dot,
    factor,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    predict_mean,
    project,
    time_update,
)
from .lanes import TINY, WIDTH, anywhere, where
from .system import load_prior, load_process, load_sensors, load_vector, new_sensors, separate_sensors, separate_values

ORDINARY, WILD, JUMP, RESTART = range(4)
SURPRISE = 9.0  # squared standard deviations from which a reading splits the stories
WIDE = 25.0  # squared scale of the Cauchy sizes, in variances of the innovation
AGAIN = 1.5  # the cost of being wild right after a wild reading
STUCK = 4.0  # the cost of a wild reading that repeats the one before, beyond that of an ordinary one
PATIENCE = 0.1  # how fast the tolerance follows the recent size of the innovations


class Stories(NamedTuple):
    """All that the search carries from row to row. Arrays have one row for each lane, unless noted."""

    beliefs: np.ndarray  # the mean, d, and the rows of U
    cost: np.ndarray  # inf for a lane that is not in use
    last_event: np.ndarray  # its index among the events; where none are recorded, the row of the last jump; or -1
    last_wild: np.ndarray  # for each sensor, the innovation of its last reading if that was wild, otherwise NaN
    status: np.ndarray  # rows seen, events recorded, the last time, and the tolerance


class Choices(NamedTuple):
    """Scratch for one row."""

    errors: np.ndarray  # (lanes, sensors): innovations, NaN where there is no reading
    variances: np.ndarray
    offers: np.ndarray  # (lanes, kinds): costs
    picks: np.ndarray  # (lanes, 3): the parent, kind and last event of each new story
    used: np.ndarray  # (lanes, sensors): 1 where the new story takes the reading
    jumps: np.ndarray  # (lanes, states): variances
    wild: np.ndarray  # like Stories.last_wild


@routine
def _offer(stories: Stories, choices: Choices, prices: np.ndarray) -> bool:
    """Price each way to continue each story. Says whether any is surprised."""
    compact()
    errors, offers, tolerance, surprised = choices.errors, choices.offers, stories.status[3], False
    for lane in range(WIDTH):
        plain = wild = jump = stories.cost[lane]
        splits = False
        for k in range(errors.shape[1] if plain < np.inf else 0):
            error, variance = errors[lane, k], choices.variances[lane, k] * tolerance
            if error == error and variance <= INFINITE:
                base, square = 0.5 * np.log(variance), error * error / variance
                usual = base + 0.5 * square
                plain += usual
                if square > SURPRISE:
                    heavy, repeat = (
                        base + np.log(np.sqrt(np.pi * WIDE / 2) * (1 + square / WIDE)),
                        error - stories.last_wild[lane, k],
                    )
                    stuck = base + STUCK + 0.25 * repeat * repeat / variance
                    size = stories.last_wild[lane, k] ** 2 + variance
                    alike = 0.5 * np.log(size) + np.log(1.25 * (1 + error * error / size))  # as wild as the last
                    wild += min(min(heavy, alike) + AGAIN, stuck) if repeat == repeat else heavy + prices[0]
                    jump, splits = jump + heavy, True
                else:
                    wild, jump = wild + usual, jump + usual
        offers[lane, ORDINARY] = min(plain, 1e300) if stories.cost[lane] < np.inf else np.inf
        offers[lane, WILD] = wild if splits else np.inf
        offers[lane, JUMP] = jump + prices[1] if splits else np.inf
        offers[lane, RESTART] = jump + prices[2] if splits else np.inf
        surprised |= splits
    return surprised


@routine
def _forget_twins(stories: Stories, choices: Choices, leader: int) -> None:
    """Drop the stories that now predict what a cheaper one does, or that are far behind."""
    compact()
    errors, variances, cost = choices.errors, choices.variances, stories.cost
    for lane in range(WIDTH):
        for other in range(WIDTH if cost[lane] < np.inf else 0):
            alike, compared = cost[other] < cost[lane] or (other == leader and lane != leader), False
            for k in range(errors.shape[1] if alike else 0):
                gap, variance = errors[lane, k] - errors[other, k], variances[other, k]
                if gap == gap:
                    compared = True
                    alike &= gap * gap <= 0.01 * variance and abs(variances[lane, k] - variance) <= 0.02 * variance
                    alike &= np.isnan(stories.last_wild[lane, k]) == np.isnan(stories.last_wild[other, k])
            if (alike and compared) or cost[lane] > cost[leader] + 200.0:
                cost[lane] = np.inf


@routine
def _split(stories: Stories, choices: Choices, shapes: np.ndarray, events: np.ndarray, t: int) -> None:
    """Keep the cheapest offer of each kind, then the cheapest of the rest, and record what they say happened."""
    compact()
    offers, picks, m = choices.offers, choices.picks, choices.errors.shape[1]
    for lane in range(WIDTH):
        best, parent, kind = np.inf, 0, ORDINARY
        for c in range(4):
            for source in range(WIDTH if lane >= 4 or lane == c else 0):
                if offers[source, c] < best:
                    best, parent, kind = offers[source, c], source, c
        if best < np.inf:
            offers[parent, kind] = np.inf
        stories.cost[lane], picks[lane, 0], picks[lane, 1], picks[lane, 2] = (
            best,
            parent,
            kind,
            stories.last_event[parent],
        )
        event = int(stories.status[1])
        recorded = kind != ORDINARY and event < events.shape[0]
        if recorded:
            events[event, 0], events[event, 1], events[event, 2] = picks[lane, 2], t, kind
            picks[lane, 2], stories.status[1] = event, event + 1
        elif kind >= JUMP:
            picks[lane, 2] = int(stories.status[0])
        for j in range(shapes.shape[2]):
            choices.jumps[lane, j] = 0.0
        for k in range(m):
            error, variance = choices.errors[parent, k], choices.variances[parent, k] * stories.status[3]
            odd = error * error > SURPRISE * variance
            choices.used[lane, k] = 0.0 if odd and kind == WILD else 1.0
            choices.wild[lane, k] = (
                stories.last_wild[parent, k] if error != error else error if odd and kind == WILD else np.nan
            )
            if recorded:
                events[event, 3 + k] = (1.0 if kind == WILD else error * error) if odd else 0.0
            for j in range(shapes.shape[2] if odd and kind >= JUMP else 0):
                choices.jumps[lane, j] += error * error * shapes[kind - JUMP, k, j]
    for lane in range(WIDTH):
        stories.last_event[lane] = picks[lane, 2]
        for k in range(m):
            stories.last_wild[lane, k] = choices.wild[lane, k]


@routine
def _leader(stories: Stories) -> int:
    best = 0
    for lane in range(WIDTH):
        if stories.cost[lane] < stories.cost[best]:
            best = lane
    return best


@routine
def _judge(
    stories: Stories,
    choices: Choices,
    prices: np.ndarray,
    shapes: np.ndarray,
    events: np.ndarray,
    t: int,
) -> bool:
    """Continue the stories through row t. Says whether they split, so that lanes must take their parents' beliefs."""
    compact()
    leader, alive, square, count = _leader(stories), 0, 0.0, 0
    for k in range(choices.errors.shape[1]):
        if choices.errors[leader, k] == choices.errors[leader, k]:
            variance = choices.variances[leader, k]
            square, count = max(square, choices.errors[leader, k] ** 2 / variance), count + 1
    for lane in range(WIDTH):
        alive += stories.cost[lane] < np.inf
    split = False
    if count > 0 and (alive > 1 or square > SURPRISE * stories.status[3]):
        _forget_twins(stories, choices, leader)
        split = _offer(stories, choices, prices)
        if split:
            _split(stories, choices, shapes, events, t)
        else:
            for lane in range(WIDTH):
                stories.cost[lane] = choices.offers[lane, ORDINARY]
    for lane in range(0 if split else WIDTH):
        choices.picks[lane, 1] = ORDINARY
        for k in range(choices.errors.shape[1]):
            choices.used[lane, k] = 1.0
            if choices.errors[lane, k] == choices.errors[lane, k]:
                stories.last_wild[lane, k] = np.nan
    if count > 0:
        tolerance = stories.status[3]
        stories.status[3] = max(1.0, tolerance + PATIENCE * (min(square / np.sqrt(count), 4.0 * tolerance) - tolerance))
    return split


@routine
def _store(array: np.ndarray, rows: Any, belief: Belief) -> None:
    n = len(belief.d)
    for j in range(n):
        scatter(array, rows, j, belief.mean[j])
        scatter(array, rows, n + j, belief.d[j])
        for i in range(n):
            scatter(array, rows, (j + 2) * n + i, belief.U[j, i])


@routine
def _fetch(belief: Belief, array: np.ndarray, rows: Any) -> None:
    n = len(belief.d)
    for j in range(n):
        belief.mean[j], belief.d[j] = gather(belief.d, array, rows, j), gather(belief.d, array, rows, n + j)
        for i in range(n):
            belief.U[j, i] = gather(belief.d, array, rows, (j + 2) * n + i)


@step
def _copy(target: Belief, source: Belief) -> None:
    n = len(source.d)
    copy_matrix(target.U, source.U, n, n)
    for j in range(n):
        target.mean[j], target.d[j] = source.mean[j], source.d[j]


@lean_kernel
def search(
    space: Space,
    system: Any,
    readings: Any,
    prices: np.ndarray,
    shapes: np.ndarray,
    stories: Stories,
    choices: Choices,
    events: np.ndarray,
    out: Any,
    verdicts: np.ndarray,
) -> None:
    """Carry `stories` through more rows of one series.

    `prices` are the costs of a wild reading, a jump and a restart; `shapes[0 or 1, sensor]` the variances that those
    two give the states, per squared innovation.
    While there is room, `events` receives rows (event before, row, kind, then for each sensor 1 if wild, or the squared
    size of its jump). If `verdicts` has rows, `out` receives the estimate of the story that leads at each row, and
    `verdicts` its kind, its `last_event`, and 1 for each reading that it used.
    """
    space.arena[0] = 0.0
    belief, before, dynamics, sensors = (
        new_belief(space, ONE),
        new_belief(space, ONE),
        new_dynamics(space),
        new_sensors(space),
    )
    spread, gains, present = new_spread(space), matrix(space, space.m, space.n, ONE, ONE), vector(space, space.m, ONE)
    models, lanes, rows = cursor(space), cursor(space), cursor(space)
    mean, n, m = belief.mean, len(belief.d), len(present)
    for lane in range(WIDTH):
        models[lane], lanes[lane] = 0, lane
    if stories.status[0] == 0:
        load_prior(belief, dynamics.Q, system, models)
    else:
        _fetch(belief, stories.beliefs, lanes)
    steady = system.transition.shape[1] == 1 and system.process_cov.shape[1] == 1
    steady &= readings.scales.shape[0] == 0 and readings.jump_var.shape[0] == 0
    dt, stale, diffuse = readings.gap, True, True

    for t in range(readings.y.shape[0]):
        started, gap = stories.status[0] > 0, dt
        if readings.times.shape[0] > 0:
            gap, stories.status[2] = readings.times[t] - stories.status[2], readings.times[t]
        for lane in range(WIDTH):
            rows[lane] = t
        scale = load_sensors(sensors, n, system, readings, models, rows, t, t == 0)
        load_vector(sensors.offset, system.observation_offset, models, t)
        diffuse = diffuse and is_diffuse(belief.d)
        _copy(before, belief)
        for again in range(2):
            if started:
                if stale or again == 1 or gap != dt or not steady:
                    load_process(dynamics, system, readings, models, rows, max(t, 1), like(mean, gap), stale)
                    for j in range(n * again):
                        dynamics.Q[j, j] += gather(mean, choices.jumps, lanes, j)
                    factor(dynamics.U, dynamics.d, dynamics.Q)
                    dt, stale = gap, again == 1
                load_vector(dynamics.offset, system.transition_offset, models, max(t - 1, 0))
                predict_mean(belief, dynamics)
                time_update(belief, dynamics, diffuse)
            if again == 1:
                break
            for k in range(m):
                value = readings.y[t, k]
                project(belief.row, belief.U, sensors.H, k, diffuse)
                variance = sensors.variance[k] + (TINY + (1e-26 * value * value if value == value else 0.0))
                for j in range(n):
                    variance += belief.d[j] * belief.row[j] * belief.row[j]
                scatter(choices.errors, lanes, k, value - sensors.offset[k] - dot(sensors.H, k, mean))
                scatter(choices.variances, lanes, k, variance)
            if not _judge(stories, choices, prices, shapes, events, t):
                break
            _store(stories.beliefs, lanes, before)
            for lane in range(WIDTH):
                lanes[lane] = choices.picks[lane, 0]
            _fetch(belief, stories.beliefs, lanes)
            for lane in range(WIDTH):
                lanes[lane] = lane

        for k in range(m):
            value = readings.y[t, k]
            sensors.seen[k] = gather(mean, choices.used, lanes, k) * (1.0 if value == value else 0.0)
            sensors.value[k] = where(sensors.seen[k] > 0.0, value - sensors.offset[k], 0.0)
        separate_sensors(sensors, n, system, models, t, scale)
        separate_values(sensors, system)
        for k in range(m):
            measurement_update(
                belief, sensors.rows, k, sensors.noise[k], gains, diffuse or anywhere(sensors.noise[k] == 0.0)
            )
            correct_mean(mean, gains, k, sensors.value[k] - dot(sensors.rows, k, mean))
        stories.status[0] += 1

        if verdicts.shape[0] > 0:
            leader = _leader(stories)
            for lane in range(WIDTH):
                rows[lane] = t if lane == leader else out.mean.shape[0] - 1
            multiply_out(spread, belief.U, belief.d, sensors.H, diffuse)
            write_estimate(out, rows, mean, spread, sensors.H, sensors.offset)
            verdicts[t, 0], verdicts[t, 1] = choices.picks[leader, 1], stories.last_event[leader]
            for k in range(m):
                verdicts[t, 2 + k] = choices.used[leader, k]
    _store(stories.beliefs, lanes, belief)


@lean_kernel
def weigh_regimes(likelihoods: np.ndarray, switch: float, weights: np.ndarray) -> float:
    """Forward and backward passes of a hidden Markov chain that at each row starts afresh with probability `switch`.

    `likelihoods` and the posterior `weights` are (rows, regimes); the first is overwritten. Returns the log-likelihood.
    """
    rows, count = likelihoods.shape
    loglik = 0.0
    for t in range(rows):
        total = 0.0
        for k in range(count):
            prior = (1 - switch) * weights[t - 1, k] + switch / count if t > 0 else 1 / count
            weights[t, k] = prior * likelihoods[t, k]
            total += weights[t, k]
        loglik += np.log(total)
        for k in range(count):
            weights[t, k] *= 1 / total
    for t in range(rows - 2, -1, -1):
        restarted = 0.0
        for k in range(count):
            likelihoods[t, k] = weights[t + 1, k] / ((1 - switch) * weights[t, k] + switch / count)
            restarted += likelihoods[t, k] * (switch / count)
        for k in range(count):
            weights[t, k] *= (1 - switch) * likelihoods[t, k] + restarted
    return loglik
