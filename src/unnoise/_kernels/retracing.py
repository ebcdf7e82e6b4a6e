"""Walking back along the links that a smoothing pass kept, for callers that need no covariances.

The state at row t is its filtered mean plus U' z, and each link says how z follows from that of the row after.
"""

import numpy as np

from .buffers import ONE, Space, matrix, vector
from .history import History, keep_vector, recall_factor, recall_link, recall_vector
from .jit import lean_kernel
from .kalman import new_belief, new_dynamics, predict_mean, time_update
from .simulation import add_noise


@lean_kernel
def smooth_first_state(space: Space, history: History, mean: np.ndarray, variance: np.ndarray) -> None:
    """U is unit upper triangular, so the first state is its filtered mean plus the first entry of z.

    No state may be diffuse.
    """
    space.arena[0] = 0.0
    z, link, last = new_belief(space, ONE), new_dynamics(space), len(mean) - 1
    for j in range(len(z.d)):
        z.U[j, j], z.d[j] = 1.0, history.factors[last, j, j]
    for back in range(len(mean)):
        t = last - back
        if back:
            recall_link(link, history, t)
            recall_vector(link.offset, history.shifts, t)
            predict_mean(z, link)
            time_update(z, link, False)
        mean[t], variance[t] = history.means[t, 0] + z.mean[0], z.d[0]


@lean_kernel
def draw_paths(space: Space, history: History, paths: np.ndarray) -> None:
    """`paths` (rows, paths, states) comes in as standard normal numbers."""
    space.arena[0] = 0.0
    z, link, x = new_belief(space, ONE), new_dynamics(space), vector(space, space.n, ONE)
    U, d = matrix(space, space.n, space.n, ONE, ONE), vector(space, space.n, ONE)
    n, last = len(d), len(paths) - 1
    for back in range(len(paths)):  # draw z at each row; the second loop turns it into the state
        t = last - back
        if back:
            recall_link(link, history, t)
            recall_vector(link.offset, history.shifts, t)
        else:
            recall_factor(U, link.d, history, t)
            for j in range(n):
                link.U[j, j] = 1.0
        row, after = paths[t], paths[min(t + 1, last)]
        for k in range(len(row)):
            recall_vector(z.mean, after, k)
            predict_mean(z, link)
            add_noise(z.mean, link.U, link.d, row, k)
            keep_vector(row, k, z.mean, 0)
    for t in range(len(paths)):
        recall_factor(U, d, history, t)
        row = paths[t]
        for j in range(n):
            d[j] = 1.0
        for k in range(len(row)):
            recall_vector(x, history.means, t)
            add_noise(x, U, d, row, k)
            keep_vector(row, k, x, 0)
