"""Quick algebra on small square matrices."""

from functools import cache

import numpy as np

from unnoise._kernels.squares import invert, invert_pairs, orthonormalise


@cache
def identity(n: int) -> np.ndarray:
    matrix = np.eye(n)
    matrix.flags.writeable = False
    return matrix


def inverse_and_log_det(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Of one matrix or a stack. The determinant's sign is dropped."""
    result = matrix.copy()
    return result, invert(result if result.ndim == 3 else result[None], np.empty(result.shape[-1], np.intp))


def inverse(matrix: np.ndarray) -> np.ndarray:
    return inverse_and_log_det(matrix)[0]


def orthonormal(matrix: np.ndarray) -> np.ndarray:
    """The nearest orthogonal matrix."""
    result, n = matrix.copy(), len(matrix)
    orthonormalise(result, np.empty((1, n, n)), np.empty(n, np.intp))
    return result


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix / np.sqrt(np.vecdot(matrix, matrix))[:, None])


def diagonal(matrix: np.ndarray) -> np.ndarray:
    """A view to write through, of the diagonal of a C-ordered square matrix."""
    return matrix.reshape(-1, copy=False)[:: len(matrix) + 1]


class PairSolver:
    """Divides by the Hessian that couples only E_ij and E_ji, by [[h_ij, 1], [1, h_ji]], for a change (I + E) W.

    The step has no diagonal, unless `scales` asks for E_ii to be solved for too.
    """

    def __init__(self, curvature: np.ndarray, scales: bool) -> None:
        rows = np.empty((2, *curvature.shape))
        invert_pairs(curvature, scales, rows)
        self.own, self.other = rows[0], rows[1]

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        """The step for one gradient or a stack."""
        return np.asarray(self.own * gradient + self.other * gradient.mT)
