"""Metastable sets by PCCA+ (Röblitz and Weber, 2013)."""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import ModelError
from hmmkit.kinetics.classes import closed_classes
from hmmkit.kinetics.matrices import Matrix, quickest_form
from hmmkit.kinetics.spectra import slow_modes
from hmmkit.kinetics.stationary import some_stationary_law


class MetastableSets(NamedTuple):
    """A chain of K states seen as m fuzzy sets, in the order of their states."""

    memberships: Floats  # (K, m): M, each state's share in each set
    transitions: Floats  # (m, m): (M'M)^-1 M'PM, which keeps the slow timescales and may dip below zero
    stationary: Floats  # (m,)
    distributions: Floats  # (m, K): the stationary law of the states within each set
    assignments: Ints  # (K,): the set in which each state has its largest share
    sets: list[Any]  # for each set, the states assigned to it


def pcca(matrix: Matrix, n_sets: int, names: Any = None, crispest: bool = True) -> MetastableSets:
    """Without `crispest`, the memberships are those of the inner simplex, which are cheaper and usually close."""
    matrix, size = quickest_form(matrix), matrix.shape[0]
    if n_sets > size:
        raise ModelError(f"there cannot be more metastable sets ({n_sets}) than states ({size})")
    law = some_stationary_law(matrix)
    if n_sets in (1, size):
        memberships = np.ones((size, 1)) if n_sets == 1 else np.eye(size)
    else:
        basis = _slow_basis(matrix, n_sets, law if law.all() else np.full(size, 1 / size))
        mixing = _feasible(basis, np.linalg.inv(basis[_corners(basis)]))
        memberships = np.maximum(basis @ (_crispest(basis, mixing) if crispest and n_sets > 2 else mixing), 0)
        memberships /= memberships.sum(1, keepdims=True)
        memberships = memberships[:, np.argsort(np.arange(size) @ memberships / memberships.sum(0))]
    coarse = np.linalg.solve(memberships.T @ memberships, memberships.T @ (matrix @ memberships))
    weights, assignments = law @ memberships, memberships.argmax(1)
    # A set of transient states has no stationary weight, so its states count alike.
    within = memberships.T * np.where(weights[:, None] > 0, law, 1.0)
    states = np.arange(size) if names is None else names
    sets = [states[assignments == k] for k in range(n_sets)]
    return MetastableSets(memberships, coarse, weights, within / within.sum(1, keepdims=True), assignments, sets)


def _slow_basis(matrix: Matrix, n_sets: int, weights: Floats) -> Floats:
    """Real columns that span the slow eigenvectors and are orthonormal under `weights`. The first is constant."""
    values, vectors = slow_modes(matrix, n_sets + 1)
    if values[n_sets].real > 1 - 1e-12 and (n_closed := len(closed_classes(matrix))) > n_sets:
        raise ModelError(f"the chain has {n_closed} disconnected classes, more than the {n_sets} metastable sets")
    if values[n_sets - 1].imag > 1e-10:
        raise ModelError(
            f"{n_sets} metastable sets would split a pair of complex eigenvalues, which together describe a cycle; "
            f"ask for {n_sets + 1}, or fit a reversible chain"
        )
    real = np.where(values.imag < 0, vectors.imag, vectors.real)[:, :n_sets]
    real = real / np.sqrt(weights @ real**2)
    centred = real - weights @ real
    _, lengths, axes = np.linalg.svd(centred * np.sqrt(weights)[:, None], full_matrices=False)
    if lengths[n_sets - 2] < 1e-7:
        raise ModelError(f"the chain has no {n_sets} independent slow processes; ask for fewer metastable sets")
    return np.column_stack([np.ones(len(real)), centred @ (axes[: n_sets - 1].T / lengths[: n_sets - 1])])


def _corners(basis: Floats) -> list[int]:
    """The states that span the widest simplex, each the furthest from the plane through those before it."""
    corners = [int(np.argmax((basis**2).sum(1)))]
    rest = basis - basis[corners[0]]
    for _ in range(basis.shape[1] - 1):
        squares = (rest**2).sum(1)
        corners.append(int(np.argmax(squares)))
        rest = rest - np.outer(rest @ rest[corners[-1]], rest[corners[-1]] / squares[corners[-1]])
    return corners


def _feasible(basis: Floats, mixing: Floats) -> Floats:
    """Move each face of the simplex until it just encloses the states, so that memberships are a law."""
    mixing = mixing.copy()
    mixing[1:, 0] = -mixing[1:, 1:].sum(1)
    mixing[0] = -(basis[:, 1:] @ mixing[1:]).min(0)
    return mixing / mixing[0].sum()


def _crispness(mixing: Floats) -> float:
    return float(((mixing**2).sum(0) / mixing[0]).sum())


def _crispest(basis: Floats, mixing: Floats) -> Floats:
    """Crispness is convex and the feasible set a polytope, so each linear programme on its slope can only gain."""
    from scipy.optimize import milp
    from scipy.sparse import csr_array

    n_sets = len(mixing)
    # Only a few outlying states bind. The programme starts with those, and takes in any that it turns out to need.
    watched = np.zeros((len(basis), n_sets), bool)
    sums, totals = np.kron(np.eye(n_sets), np.ones(n_sets)), np.eye(n_sets)[0]
    shares = basis @ mixing
    for _ in range(200):
        np.put_along_axis(watched, np.argsort(shares, axis=0)[: 4 * n_sets], True, 0)
        state, column = np.nonzero(watched)
        rows = csr_array(
            np.vstack([sums, (basis[state, :, None] * np.eye(n_sets)[column, None]).reshape(len(state), -1)])
        )
        slope = 2 * mixing / mixing[0]
        slope[0] -= (mixing**2).sum(0) / mixing[0] ** 2
        limits = np.append(totals, np.zeros(len(state))), np.append(totals, np.full(len(state), np.inf))
        found = milp(-slope.ravel(), constraints=(rows, *limits), bounds=(-1, 1), options={"presolve": False}).x
        if found is None:
            break
        shares = basis @ found.reshape(n_sets, n_sets)
        if shares[~watched].min(initial=0) < -1e-7:
            shares[watched] = np.inf
            continue
        better = _feasible(basis, found.reshape(n_sets, n_sets))
        # A set that has emptied, or merged with another, is no longer one of `n_sets`.
        if better[0].min() <= 0 or np.linalg.cond(better) > 1e6 or _crispness(better) < _crispness(mixing) + 1e-7:
            break
        mixing = better
    return mixing
