"""What lets the functions here treat a dense array and a CSR array alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import ModelError

# A square NumPy array, or a SciPy CSR array.
type Matrix = Any
# Up to this many states, dense algorithms beat sparse ones.
DENSE_UP_TO = 300
# The most states of a widely linked sparse chain that are worth factorising.
MOST_FACTORISED = 20_000


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Floats:
    return matrix if is_dense(matrix) else matrix.toarray()


def compressed(matrix: Matrix) -> Matrix:
    """As CSR."""
    from scipy.sparse import csr_array

    if not is_dense(matrix):
        return matrix
    flat, size = np.flatnonzero(matrix != 0), len(matrix)
    bounds = np.searchsorted(flat, np.arange(size + 1) * size)
    return csr_array((matrix.ravel()[flat], (flat % size).astype(np.int32), bounds.astype(np.int32)), matrix.shape)


def quickest_form(matrix: Matrix) -> Matrix:
    """Dense if it is small or well filled, and CSR otherwise."""
    size = matrix.shape[0]
    if size <= DENSE_UP_TO or (np.count_nonzero(matrix != 0) if is_dense(matrix) else matrix.nnz) > size**2 / 25:
        return dense(matrix)
    return compressed(matrix)


def flat(matrix: Matrix) -> Floats:
    """The stored entries, row after row."""
    return matrix.ravel() if is_dense(matrix) else matrix.data


def positions(matrix: Matrix) -> tuple[Ints, Ints]:
    """The row and the column of each stored entry."""
    size = matrix.shape[0]
    if is_dense(matrix):
        return np.divmod(np.arange(size * size), size)
    return np.repeat(np.arange(size), np.diff(matrix.indptr)), matrix.indices.astype(np.int64)


def mirrored(matrix: Matrix) -> Floats:
    """For each stored entry (i, j), entry (j, i). A CSR matrix must store both, in sorted order."""
    return flat(matrix.T if is_dense(matrix) else matrix.T.tocsr())


def submatrix(matrix: Matrix, states: Ints) -> Matrix:
    if is_dense(matrix):
        return matrix.take(states, 0).take(states, 1)
    return matrix[states][:, states].sorted_indices()


def generator(matrix: Matrix) -> Matrix:
    """I - P for a CSR matrix, with the diagonal summed from the other entries so that nothing cancels."""
    from scipy.sparse import diags_array

    moves = matrix - diags_array(matrix.diagonal())
    return (diags_array(moves.sum(1)) - moves).tocsr()


def laplacian(i: Ints, j: Ints, coupling: Floats, diagonal: Floats) -> Matrix:
    """The matrix with `diagonal`, and minus `coupling` at each (i, j) off it, in its quickest form."""
    size = len(diagonal)
    if size <= DENSE_UP_TO or len(i) > size**2 / 25:
        matrix = np.zeros((size, size))
        matrix[i, j] = -coupling
        matrix.flat[:: size + 1] = diagonal
        return matrix
    from scipy.sparse import csr_array, diags_array

    return diags_array(diagonal) - csr_array((coupling, (i, j)), (size, size))


def solve_dominant(matrix: Matrix, right: Floats) -> Floats:
    """Solve a system whose diagonal dominates its rows or its columns."""
    if is_dense(matrix):
        return np.linalg.solve(matrix / matrix.diagonal()[:, None], right / matrix.diagonal())
    if fills_in(matrix):
        # Graphs with no narrow cut ruin a factorisation, and are those on which iteration converges quickly.
        if (found := _iterated(matrix, right)) is not None:
            return found
        if matrix.shape[0] > MOST_FACTORISED:
            raise ModelError(
                f"the chain mixes too slowly to solve by iteration, and its "
                f"{len(right):,} states are too many and too widely linked to solve directly"
            )
    return factorised(matrix)(right)


def _iterated(matrix: Matrix, right: Floats) -> Floats | None:
    """Rounds of BiCGSTAB on the residual, until it is as small as a direct solve would leave it."""
    from scipy.sparse.linalg import bicgstab

    scaled, right = (matrix / matrix.diagonal()[:, None]).tocsr(), right / matrix.diagonal()
    # From zero, a right side with few entries makes the method break down.
    found = np.abs(right).mean() * np.random.default_rng(0).random(len(right))
    for _ in range(8):
        residual = right - scaled @ found
        if (size := np.abs(residual).max()) <= 1e-14 * (abs(scaled) @ np.abs(found)).max():
            return found
        found += size * bicgstab(scaled, residual / size, rtol=1e-7, maxiter=1000)[0]
    return None


def factorised(matrix: Matrix) -> Callable[[Floats], Floats]:
    """A solver for a sparse system that needs no pivoting."""
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def fills_in(matrix: Matrix) -> bool:
    """Whether no numbering of the states keeps the entries near the diagonal."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if matrix.shape[0] < 1000:
        return False
    matrix = matrix.tocsr()
    rank, (rows, columns) = np.argsort(reverse_cuthill_mckee(matrix)), positions(matrix)
    return bool(np.abs(rank[rows] - rank[columns]).mean() > 4 * np.sqrt(matrix.shape[0]))
