"""Eigenvalues of a transition matrix, and the timescales that they imply."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import with_entries
from hmmkit.kinetics.balance import balancing_law
from hmmkit.kinetics.krylov import leading_modes
from hmmkit.kinetics.matrices import DENSE_UP_TO, Matrix, dense, flat, is_dense, mirrored, quickest_form

# The most states for which a dense decomposition is attempted.
MOST_DENSE = 10_000


def eigenvalues(matrix: Matrix, count: int) -> Floats:
    """The `count` largest in modulus, starting with 1. They are complex only where they must be."""
    values = _decompose(quickest_form(matrix), count, vectors=False)[0]
    values = values[np.lexsort((-values.imag, -values.real, -np.abs(values).round(14)))[:count]]
    return values if values.imag.any() else values.real


def slow_modes(matrix: Matrix, count: int) -> tuple[Floats, Floats]:
    """The `count` eigenvalues with the largest real parts, and their right eigenvectors as columns."""
    values, vectors = _decompose(quickest_form(matrix), count, vectors=True)
    order = np.lexsort((-values.imag, -values.real))[:count]
    return values[order], vectors[:, order]


def timescales(matrix: Matrix, count: int) -> Floats:
    """-1 / log|eigenvalue| for the `count` slowest processes, in steps. Infinite for those that never decay."""
    moduli = np.abs(eigenvalues(matrix, count + 1)[1:])
    lasting = moduli > 1 - 2e-15 * np.sqrt(matrix.shape[0])
    return np.where(lasting, np.inf, -1 / log(np.where(lasting, 0.5, moduli)))


def _decompose(matrix: Matrix, count: int, vectors: bool) -> tuple[Floats, Any]:
    """At least the eigenvalues wanted: with `vectors` the rightmost, and otherwise the largest."""
    size = matrix.shape[0]
    if not is_dense(matrix) and not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    # For a handful of states, testing for balance costs more than it saves.
    balance = balancing_law(matrix, 1e-8) if size > 12 or vectors else None
    # Eigenvectors are divided by the root of the law, which must then not underflow.
    law = balance[0] if balance and (balance[0].all() or not vectors) else None
    if law is not None:
        # This has the same eigenvalues, and is symmetric.
        root = with_entries(matrix, np.sqrt(flat(matrix)))
        matrix = with_entries(matrix, flat(root) * mirrored(root))
    found = None
    if size > DENSE_UP_TO and count < size / 20 and (law is None or not is_dense(matrix) or size > 2000):
        found = leading_modes(matrix, count, law is not None, rightmost=vectors)
    elif size > DENSE_UP_TO and count < size / 50 and not vectors:
        # A dense solver is quick here, so iteration gets a brief try. It cannot tell apart values crowded against 1.
        found = leading_modes(matrix, count, True, False, restarts=size // 150)
        found = found if found and np.abs(found[0]).min() < 1 - 1e-6 else None
    if found is None:
        if size > MOST_DENSE:
            raise ModelError(f"could not find {count:,} eigenvalues of a chain with {size:,} states; ask for fewer")
        found = _direct(dense(matrix), count, law is not None, vectors)
    return found[0], found[1] / np.sqrt(law)[:, None] if vectors and law is not None else found[1]


def _direct(matrix: Floats, count: int, symmetric: bool, vectors: bool) -> tuple[Floats, Any]:
    if not vectors:
        return np.linalg.eigvalsh(matrix) if symmetric else np.linalg.eigvals(matrix), None
    if not symmetric:
        return np.linalg.eig(matrix)
    if len(matrix) <= DENSE_UP_TO:
        return np.linalg.eigh(matrix)
    from scipy.linalg import eigh

    return eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))
