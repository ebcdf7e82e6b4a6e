"""Quick algebra on small square matrices."""

import numpy as np

from unnoise._kernels.squares import invert, invert_pairs, orthonormalise


def inverse_and_log_det(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Of one matrix or a stack. The determinant's sign is dropped."""
    result, n = np.array(matrix, float, order="C"), matrix.shape[-1]
    return result, invert(result.reshape(-1, n, n), np.empty(n, np.intp))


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
    """Divides by the Hessian that couples only E_ij and E_ji, by [[h_ij, 1], [1, h_ji]], for a change (I + E) W."""

    def __init__(self, curvature: np.ndarray) -> None:
        rows = np.empty((2, *curvature.shape))
        invert_pairs(curvature, rows)
        self.own, self.other = rows[0], rows[1]

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        """The off-diagonal part of the step, for one gradient or a stack."""
        return np.asarray(self.own * gradient + self.other * gradient.mT)
