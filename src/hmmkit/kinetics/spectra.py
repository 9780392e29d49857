"""Eigenvalues of a transition matrix, and the timescales that they imply."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import with_entries
from hmmkit.kinetics.matrices import (
    DENSE_UP_TO,
    Matrix,
    compressed,
    dense,
    factorised,
    fills_in,
    flat,
    is_dense,
    mirrored,
    quickest_form,
)
from hmmkit.kinetics.stationary import some_stationary_law

# The most states for which a dense decomposition is attempted.
MOST_DENSE = 10_000


def balancing_law(matrix: Matrix) -> Floats | None:
    """A positive stationary law with which the matrix is in detailed balance, if there is one."""
    if ((matrix != 0) != (matrix.T != 0)).sum():
        return None
    law = _law_along_tree(matrix) if matrix.shape[0] > DENSE_UP_TO else None
    law = some_stationary_law(matrix) if law is None else law
    flows = matrix * law[:, None]
    return law if law.all() and ((1 - 1e-8) * flows > flows.T).sum() == 0 else None


def _law_along_tree(matrix: Matrix) -> Floats | None:
    """What balance along a spanning tree implies, which needs no linear solve. None if no tree spans the states."""
    from scipy.sparse.csgraph import breadth_first_order

    reached, parent = breadth_first_order(compressed(matrix), 0)
    if len(reached) < len(parent):
        return None
    child, parent = np.arange(len(parent)), np.maximum(parent, 0)
    log_law = np.append(0, np.log(matrix[parent[1:], child[1:]] / matrix[child[1:], parent[1:]]))
    while parent.any():
        log_law, parent = log_law + log_law[parent], parent[parent]
    return (law := np.exp(log_law - log_law.max())) / law.sum()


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
    law = balancing_law(matrix) if size > 12 or vectors else None
    if law is not None:
        # This has the same eigenvalues, and is symmetric.
        matrix = with_entries(matrix, np.sqrt(flat(matrix)) * np.sqrt(mirrored(matrix)))
    found = None
    if size > DENSE_UP_TO and count < size / 20 and (law is None or not is_dense(matrix) or size > 2000):
        found = _iterated(matrix, count, law is not None, rightmost=vectors)
    if found is None:
        if size > MOST_DENSE:
            raise ModelError(f"could not find {count:,} eigenvalues of a chain with {size:,} states; ask for fewer")
        found = _direct(dense(matrix), count, law is not None, vectors)
    return found[0], found[1] / np.sqrt(law)[:, None] if vectors and law is not None else found[1]


def _direct(matrix: Floats, count: int, symmetric: bool, vectors: bool) -> tuple[Floats, Any]:
    if not vectors:
        return (np.linalg.eigvalsh if symmetric else np.linalg.eigvals)(matrix), None
    if not symmetric:
        return np.linalg.eig(matrix)
    if len(matrix) <= 1000:
        return np.linalg.eigh(matrix)
    from scipy.linalg import eigh

    return eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))


def _iterated(matrix: Matrix, count: int, symmetric: bool, rightmost: bool) -> tuple[Floats, Floats] | None:
    """By ARPACK, on a function of the matrix that pulls the wanted eigenvalues apart. None if it fails."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs, eigsh

    size = matrix.shape[0]
    options = {"k": count + (not symmetric), "v0": np.random.default_rng(0).random(size), "maxiter": 1000}
    options["ncv"] = min(size, max(3 * count, 24))
    for apply, which in _spreaders(matrix, symmetric, rightmost):
        try:
            vectors = (eigsh if symmetric else eigs)(
                LinearOperator((size, size), apply, dtype=float), which=which, **options
            )[1]
        except ArpackError:
            continue
        images = matrix @ vectors
        values = (vectors.conj() * images).sum(0)
        if np.abs(images - vectors * values).max() < 1e-9:
            return values, vectors
    return None


def _spreaders(matrix: Matrix, symmetric: bool, rightmost: bool) -> list[tuple[Any, str]]:
    """Operators with the matrix's eigenvectors, quickest first, and which end of their spectrum is wanted."""
    plain = (matrix.__matmul__, ("LA" if symmetric else "LR") if rightmost else "LM")
    if symmetric and not is_dense(matrix) and not fills_in(matrix):
        from scipy.sparse import eye_array

        edge = (1 + 1e-6) * eye_array(matrix.shape[0])
        above = factorised(edge - matrix)
        # With every state likelier kept than left, no eigenvalue is negative.
        if rightmost or matrix.diagonal().min() >= 0.5:
            return [(above, "LM"), plain]
        below = factorised(edge + matrix)
        return [(lambda vector: above(vector) - below(vector), "LM"), plain]
    if is_dense(matrix) or (rightmost and not symmetric):
        return [plain]

    def seven_steps(vector: Floats) -> Floats:
        for _ in range(7):
            vector = matrix @ vector
        return vector

    return [(seven_steps, plain[1]), plain]
