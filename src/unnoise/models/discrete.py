"""Exact steps over gaps of any length, for blocks that the kernels do not discretise themselves.

Matrices carry a leading axis over models; results add one over gaps.
"""

import numpy as np

Step = tuple[np.ndarray, np.ndarray]  # a transition and its noise covariance


def _then(first: Step, second: Step) -> Step:
    return second[0] @ first[0], second[0] @ first[1] @ second[0].mT + second[1]


def repeated(F: np.ndarray, Q: np.ndarray, counts: np.ndarray) -> Step:
    """The step (F, Q) taken counts[t] times."""
    if len(counts) == 1 == counts[0]:
        return F[:, None], Q[:, None]
    distinct, which = np.unique(counts, return_inverse=True)
    shape = (len(F), len(distinct), *F.shape[1:])
    whole, part = (np.broadcast_to(np.eye(F.shape[1]), shape), np.zeros(shape)), (F[:, None], Q[:, None])
    for bit in range(int(distinct[-1]).bit_length()):
        use, longer = ((distinct >> bit) & 1)[:, None, None] == 1, _then(whole, part)
        whole, part = (np.where(use, longer[0], whole[0]), np.where(use, longer[1], whole[1])), _then(part, part)
    return whole[0][:, which], whole[1][:, which]


def integrated(A: np.ndarray, intensity: np.ndarray, gaps: np.ndarray) -> Step:
    """The steps of dx = A x dt + noise: Taylor series over a small part of each gap, then doubled."""
    distinct, which = np.unique(gaps, return_inverse=True)
    doublings = int(np.ceil(np.log2(max(8 * np.abs(A).sum(axis=2).max() * distinct[-1], 1.0))))
    terms, term = [], (np.broadcast_to(np.eye(A.shape[1]), A.shape), intensity)
    for order in range(1, 14 + 2 * A.shape[1]):
        terms.append(term)
        grown = A @ term[1]
        term = (A @ term[0] / order, (grown + np.swapaxes(grown, 1, 2)) / (order + 1))
    h = distinct / 2.0**doublings
    F, Q = np.einsum("gk,kpbij->pbgij", h[:, None] ** np.arange(len(terms)), np.array(terms), optimize=True)
    step = (F, Q * h[:, None, None])
    for _ in range(doublings):
        step = _then(step, step)
    return step[0][:, which], step[1][:, which]


def stationary(F: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """The covariance that a stable step settles at."""
    if F.shape[-1] == 1:
        return np.asarray(Q / np.maximum((1 - F) * (1 + F), 2.0**-64))
    for _ in range(64):
        if not 1e-18 < np.vdot(F, F) < 1e60:
            break
        F, Q = _then((F, Q), (F, Q))
    return Q
