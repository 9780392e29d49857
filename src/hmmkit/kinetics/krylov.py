"""A few eigenvalues of a large transition matrix, by ARPACK on a function of it that pulls them apart."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.kinetics.matrices import Matrix, factorised, fills_in, is_dense, positions


class _Spreader(NamedTuple):
    """An operator with the matrix's eigenvectors."""

    apply: Callable[[Floats], Floats]
    which: str  # the end of its spectrum that is wanted, in ARPACK's terms
    least_room: int = 24  # vectors for ARPACK to work with
    blind_below: float = -np.inf  # it may overlook eigenvalues up to this modulus


def leading_modes(
    matrix: Matrix, count: int, symmetric: bool, rightmost: bool, restarts: int = 1000
) -> tuple[Floats, Floats] | None:
    """At least the `count` largest or rightmost eigenvalues, and their vectors. None if they cannot be had this way."""
    from scipy.sparse.linalg import ArpackError

    for spreader in _spreaders(matrix, symmetric, rightmost):
        try:
            if (found := _with_every_copy(matrix, spreader, count, symmetric, rightmost, restarts)) is not None:
                return found
        except ArpackError:
            continue
    return None


def _with_every_copy(
    matrix: Matrix, spreader: _Spreader, count: int, symmetric: bool, rightmost: bool, restarts: int
) -> tuple[Floats, Floats] | None:
    """One run can miss copies of a repeated eigenvalue, so further runs look outside the span of those found."""
    from scipy.sparse.linalg import LinearOperator, eigs, eigsh

    def outside(vectors: Floats) -> Floats:
        return vectors - basis @ (basis.T @ vectors)

    size, rng, rank = matrix.shape[0], np.random.default_rng(0), np.real if rightmost else np.abs
    operator = LinearOperator((size, size), lambda vector: outside(spreader.apply(outside(vector))), dtype=float)
    basis, found, least = np.empty((size, 0)), None, -np.inf
    for wanted in (count, *[1] * count):
        options = {
            "v0": rng.random(size),
            "ncv": min(size, max(3 * wanted, spreader.least_room)),
            "maxiter": restarts,
            "tol": 1e-13,
        }
        new = outside(
            (eigsh if symmetric else eigs)(operator, wanted + (not symmetric), which=spreader.which, **options)[1]
        )
        if rank((new.conj() * (matrix @ new)).sum(0)).max() <= least + 1e-12:
            return found
        axes, lengths, _ = np.linalg.svd(np.hstack([new.real, new.imag]), full_matrices=False)
        basis = np.linalg.qr(np.hstack([basis, axes[:, lengths > 1e-7]]))[0]
        images = matrix @ basis
        if basis.shape[1] < count or np.abs(outside(images)).max() > 1e-9:
            return None
        within = basis.T @ images
        values, vectors = np.linalg.eigh(within) if symmetric else np.linalg.eig(within)
        found, least = (values, basis @ vectors), np.sort(rank(values))[-count]
        if least < spreader.blind_below:
            return None
    return None


def _spreaders(matrix: Matrix, symmetric: bool, rightmost: bool) -> Iterator[_Spreader]:
    """Quickest first."""

    def seven_steps(vector: Floats) -> Floats:
        for _ in range(7):
            vector = matrix @ vector
        return vector

    which = ("LA" if symmetric else "LR") if rightmost else "LM"
    if symmetric and not is_dense(matrix) and not fills_in(matrix):
        above = _resolvent(matrix)
        # No eigenvalue is further below zero than this (Gershgorin).
        if (negative := -np.inf if rightmost else 1 - 2 * matrix.diagonal().min()) < 1:
            yield _Spreader(above, "LM", 10, negative)
        if not rightmost:
            below = _resolvent(-matrix)
            yield _Spreader(lambda vector: above(vector) - below(vector), "LM", 10)
    elif not is_dense(matrix) and (symmetric or not rightmost):
        yield _Spreader(seven_steps, which)
    yield _Spreader(matrix.__matmul__, which)


def _resolvent(matrix: Matrix) -> Callable[[Floats], Floats]:
    """The inverse of (a little over I) - matrix, for a symmetric CSR matrix. Chains of bins are often banded."""
    from scipy.linalg import cho_solve_banded, cholesky_banded
    from scipy.sparse import eye_array

    size, (rows, columns) = matrix.shape[0], positions(matrix)
    if (width := (rows - columns).max()) > 150:
        return factorised((1 + 1e-6) * eye_array(size) - matrix)
    bands, lower = np.zeros((width + 1, size), order="F"), rows >= columns
    bands[(rows - columns)[lower], columns[lower]] = -matrix.data[lower]
    bands[0] += 1 + 1e-6
    factor = cholesky_banded(bands, overwrite_ab=True, lower=True, check_finite=False)
    return lambda vector: cho_solve_banded((factor, True), vector, check_finite=False)
