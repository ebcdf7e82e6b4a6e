"""The forward and backward passes over linear models.

A *job* is a row (model, first reading, length, first output row). A kernel takes as many jobs at
once as its space has lanes, so the same code runs one series, a fleet, or a fit's trial models.
"""

from typing import Any

import numpy as np

from .buffers import (
    ONE,
    Buffer,
    Size,
    Space,
    along,
    block,
    columns,
    cursor,
    gather,
    if_large,
    like,
    matrix,
    scatter,
    span,
    strips,
    unroll,
    vector,
)
from .history import (
    keep_factor,
    keep_link,
    keep_vector,
    multiply_out,
    new_spread,
    recall_factor,
    recall_link,
    recall_vector,
    write_estimate,
)
from .jit import lean_kernel, step
from .kalman import (
    Belief,
    Dynamics,
    copy_matrix,
    correct_mean,
    dot,
    factor,
    has_settled,
    is_diffuse,
    measurement_update,
    new_belief,
    new_dynamics,
    predict_mean,
    time_update,
)
from .lanes import anywhere, log, where
from .large import quick_time_update, triangular_product
from .likelihood import add_reading, new_score
from .system import (
    load_matrix,
    load_prior,
    load_process,
    load_sensors,
    load_vector,
    new_sensors,
    separate_sensors,
    separate_values,
)

LEAST_KEPT = 1e-6  # a short-cut link serves while the smoothed variance is at least this share of the filtered one


@step
def choose_jobs(space: Space, jobs: np.ndarray, first: int, chosen: Any, models: Any) -> int:
    """Give each lane its job, repeating the last one in spare lanes, and return the greatest length."""
    longest = 0
    for lane in range(len(space.lanes)):
        chosen[lane] = min(first + lane, jobs.shape[0] - 1)
        models[lane] = jobs[chosen[lane], 0]
        longest = max(longest, jobs[chosen[lane], 2])
    return longest


@step
def find_rows(space: Space, jobs: np.ndarray, chosen: Any, t: int, column: int, rows: Any, spare: int) -> None:
    """Point each lane at its row t, or at row `spare` once its series has ended."""
    for lane in range(len(space.lanes)):
        job = chosen[lane]
        rows[lane] = jobs[job, column] + t if len(space.lanes) == 1 or t < jobs[job, 2] else spare


@step
def _try_short_cut(belief: Belief, dynamics: Dynamics, work: Buffer, floor: Buffer, large: Any) -> bool:
    if large is None:
        return False
    return quick_time_update(belief, dynamics, work, floor)


@lean_kernel
def forward(
    space: Space,
    blocks: Size,
    system: Any,
    readings: Any,
    jobs: np.ndarray,
    unscored: int,
    careful: int,
    scores: np.ndarray,
    innovations: np.ndarray,
    out: Any,
    history: Any,
) -> None:
    """Filter every job.

    `scores[job]` receives the sums of log variances and of squared standardised innovations, and their count,
    over the rows from `unscored` on. `innovations[row]`, unless it is empty, receives each sensor's innovation
    and its variance. `out` (Estimates) and `history` (History, with `blocks` TWO) may be None, or have no rows:
    where the size is not fixed, `blocks` may be an integer too, and one compiled kernel then does every kind of pass.
    The first `careful` steps take no short cut.
    """
    space.arena[0] = 0.0
    belief, dynamics, sensors = new_belief(space, blocks), new_dynamics(space), new_sensors(space)
    spread, adjusted = new_spread(space), matrix(space, space.n, space.n, ONE, ONE)
    gains, variances = matrix(space, space.m, space.n, ONE, blocks), vector(space, space.m, ONE)
    last_U, last_d = matrix(space, space.n, space.n, ONE, ONE), vector(space, space.n, ONE)
    work, no_floor = matrix(space, space.n, space.n, ONE, blocks), vector(space, space.n, ONE)
    chosen, models, rows, out_rows = cursor(space), cursor(space), cursor(space), cursor(space)
    mean, n, m = belief.mean, len(belief.d), len(variances)
    moves = system.transition.shape[1] > 1 or system.process_cov.shape[1] > 1
    turns = system.observation.shape[1] > 1
    varies = system.observation_var.shape[1] > 1 or system.observation_cov.shape[1] > 1
    timed, barred = readings.times.shape[0] > 0, readings.error_var.shape[0] > 0
    scaled, jumpy = readings.scales.shape[0] > 0, readings.jump_var.shape[0] > 0
    record, keeping = 0, columns(mean) > block(mean)

    for first in range(0, jobs.shape[0], len(space.lanes)):
        longest = choose_jobs(space, jobs, first, chosen, models)
        load_prior(belief, adjusted, system, models)
        diffuse, exact, steady, quick, factored = is_diffuse(belief.d), False, False, False, False
        score, unchanged, origin = new_score(mean), 0, 0
        now, dt, length = like(mean, 0.0), like(mean, readings.gap), gather(mean, jobs, chosen, 2)
        for t in range(longest):
            find_rows(space, jobs, chosen, t, 1, rows, 0)
            find_rows(space, jobs, chosen, t, 3, out_rows, innovations.shape[0] - 1)
            running = where(length > t, 1.0, 0.0) if len(space.lanes) > 1 else like(mean, 1.0)
            if t == unscored:
                score = new_score(mean)

            reload = t == 1 or moves or scaled or jumpy
            if timed:
                before, now = now, gather(mean, readings.times, rows, 0)
                gap = running * (now - before)
                reload |= anywhere(gap != dt)
                dt = gap
            rewire = t == 0 or turns or varies or barred or scaled
            if t == 0 or system.observation_offset.shape[1] > 1:
                load_vector(sensors.offset, system.observation_offset, models, t)
            for k in range(m):
                value = gather(mean, readings.y, rows, k)
                seen = where(value == value, running, 0.0)
                rewire |= anywhere(seen != sensors.seen[k])
                sensors.seen[k], sensors.value[k] = seen, where(seen > 0.0, value - sensors.offset[k], 0.0)
            unchanged = 0 if reload or rewire else unchanged + 1
            steady &= unchanged > 0
            if history is not None and keeping and t > 0 and not steady:
                origin = record - 1
                keep_factor(history, origin, belief)

            if t > 0:
                if t == 1 or system.transition_offset.shape[1] > 1:
                    load_vector(dynamics.offset, system.transition_offset, models, t - 1)
                if reload:
                    load_process(dynamics, system, readings, models, rows, t, dt, t == 1)
                    factored = False
                predict_mean(belief, dynamics)
                if not steady:
                    quick = (
                        t > careful and not diffuse and _try_short_cut(belief, dynamics, work, no_floor, if_large(mean))
                    )
                    if not quick:
                        if not factored:
                            factor(dynamics.U, dynamics.d, dynamics.Q)
                            factored = True
                        time_update(belief, dynamics, diffuse)

            if rewire:
                scale = load_sensors(sensors, n, system, readings, models, rows, t, t == 0)
                separate_sensors(sensors, n, system, models, t, scale)
                exact = False
                for k in range(m):
                    exact |= anywhere(sensors.noise[k] == 0.0)
            separate_values(sensors, system)
            for k in range(m):
                innovation = like(mean, 0.0)
                if anywhere(sensors.seen[k] > 0.0):
                    if not steady:
                        variances[k] = measurement_update(
                            belief, sensors.rows, k, sensors.noise[k], gains, diffuse or exact
                        )
                    innovation = sensors.value[k] - dot(sensors.rows, k, mean)
                    correct_mean(mean, gains, k, innovation)
                    score = add_reading(
                        score, sensors.value[k], innovation, variances[k], sensors.seen[k], diffuse or exact
                    )
                if innovations.shape[0] > 0:
                    scatter(innovations, out_rows, 2 * k, where(sensors.seen[k] > 0.0, innovation, np.nan))
                    scatter(innovations, out_rows, 2 * k + 1, where(sensors.seen[k] > 0.0, variances[k], np.nan))
            if diffuse:
                diffuse, unchanged = is_diffuse(belief.d), 0

            if out is not None and out.mean.shape[0] > 0:
                if not steady:
                    multiply_out(spread, belief.U, belief.d, sensors.H, diffuse)
                find_rows(space, jobs, chosen, t, 3, out_rows, out.mean.shape[0] - 1)
                write_estimate(out, out_rows, mean, spread, sensors.H, sensors.offset)
            if history is not None and keeping:
                keep_vector(history.means, record, mean, 0)
                if t > 0:
                    if not steady:
                        keep_link(history, origin, belief)
                    keep_vector(history.shifts, record - 1, mean, block(mean))
                    history.origins[record - 1] = 2 * origin + quick
                record += 1
            if not steady and unchanged % 16 >= 14:
                steady = has_settled(belief, last_U, last_d, unchanged % 16 == 15)

        if history is not None and keeping:
            keep_factor(history, record - 1, belief)
        scatter(scores, chosen, 0, score.logs + log(score.product))
        scatter(scores, chosen, 1, score.squares)
        scatter(scores, chosen, 2, score.count)


@step
def _compose(product: Buffer, A: Buffer, B: Buffer, large: Any) -> None:
    """Multiply two unit upper triangular matrices."""
    n = len(A)
    if large is None:
        for j in range(n):
            for i in along(A, 0, n):
                entry = strips(B)[j, i]
                for k in range(j + 1, n):
                    entry += A[j, k] * strips(B)[k, i]
                strips(product)[j, i] = entry
            unroll(A)
    if large is not None:
        triangular_product(product, A, B, n)


@step
def _add_whitened(mean: Buffer, U: Buffer, z: Buffer) -> None:
    """mean += U' z."""
    for i in along(z, 0, len(z)):
        moved = z[0] * strips(U)[0, i]
        for j in range(1, min(len(z), i + span(z))):
            moved += z[j] * strips(U)[j, i]
        strips(mean)[i] += moved


@lean_kernel
def backward(space: Space, system: Any, jobs: np.ndarray, history: Any, out: Any) -> int:
    """Smooth every job from the history that `forward` kept.

    Returns 0, or a step at which a short-cut link proved too coarse: `forward` must then run again, carefully.
    """
    space.arena[0] = 0.0
    z, link, spread = new_belief(space, ONE), new_dynamics(space), new_spread(space)
    U, d, mean = matrix(space, space.n, space.n, ONE, ONE), vector(space, space.n, ONE), vector(space, space.n, ONE)
    last_U, last_d = matrix(space, space.n, space.n, ONE, ONE), vector(space, space.n, ONE)
    work, floor = matrix(space, space.n, space.n, ONE, ONE), vector(space, space.n, ONE)
    H, offset = matrix(space, space.m, space.n, ONE, ONE), vector(space, space.m, ONE)
    chosen, models, rows = cursor(space), cursor(space), cursor(space)
    n, start = len(d), 0

    for first in range(0, jobs.shape[0], len(space.lanes)):
        longest = choose_jobs(space, jobs, first, chosen, models)
        origin, unchanged, steady, diffuse = start + longest - 1, 0, False, False
        for back in range(longest):
            t = longest - 1 - back
            if back == 0:
                recall_factor(U, d, history, origin)
                diffuse = is_diffuse(d)
                for j in range(n):
                    z.mean[j], z.d[j] = like(d, 0.0), d[j]
                    for i in range(n):
                        z.U[j, i] = like(d, 1.0 if i == j else 0.0)
            else:
                code = history.origins[start + t]
                unchanged = unchanged + 1 if code // 2 == origin else 0
                if unchanged == 0:
                    origin, steady = code // 2, False
                    recall_factor(U, d, history, origin)
                    recall_link(link, history, origin)
                    diffuse = diffuse or is_diffuse(link.d)
                recall_vector(link.offset, history.shifts, start + t)
                predict_mean(z, link)
                if not steady and code % 2 == 1:
                    copy_matrix(link.Q, link.U, n, n)
                    for j in range(n):
                        link.Q[j, j], floor[j] = link.d[j], LEAST_KEPT * d[j]
                    if not _try_short_cut(z, link, work, floor, if_large(d)):
                        return t + 1
                elif not steady:
                    time_update(z, link, diffuse)

            if back == 0 or system.observation.shape[1] > 1:
                load_matrix(H, n, system.observation, models, t)
            if back == 0 or system.observation_offset.shape[1] > 1:
                load_vector(offset, system.observation_offset, models, t)
            recall_vector(mean, history.means, start + t)
            _add_whitened(mean, U, z.mean)
            if not steady:
                _compose(work, z.U, U, if_large(d))
                multiply_out(spread, work, z.d, H, diffuse)
                if unchanged % 16 >= 14:
                    steady = has_settled(z, last_U, last_d, unchanged % 16 == 15)
            find_rows(space, jobs, chosen, t, 3, rows, out.mean.shape[0] - 1)
            write_estimate(out, rows, mean, spread, H, offset)
        start += longest
    return 0
