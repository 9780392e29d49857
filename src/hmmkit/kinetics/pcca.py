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
    for _ in range(200):
        slope = 2 * mixing / mixing[0]
        slope[0] -= (mixing**2).sum(0) / mixing[0] ** 2
        if (found := _furthest_along(basis, slope)) is None:
            break
        better = _feasible(basis, found)
        # A set that has emptied, or merged with another, is no longer one of the sets asked for.
        if better[0].min() <= 0 or np.linalg.cond(better) > 1e6 or _crispness(better) < _crispness(mixing) + 1e-7:
            break
        mixing = better
    return mixing


def _furthest_along(basis: Floats, slope: Floats) -> Floats | None:
    """The feasible mixing that goes furthest along `slope`, by the dual simplex method. None if that stalls.

    It starts at the best corner of the box that holds every feasible mixing, and takes in the most negative share as a
    constraint until there is none. Only a few outlying states ever bind, so a general solver's set-up costs far more.
    """
    n_sets = len(slope)
    # The first set has what the others leave, so the unknowns are the other columns.
    spread = np.column_stack([-np.ones(n_sets - 1), np.eye(n_sets - 1)])
    gains = (slope @ spread.T).ravel()
    # Each row of `edges` leaves one binding constraint and keeps the others. Its price is what that loses.
    point, prices = np.where(gains < 0, -1.0, 1.0), np.abs(gains)
    edges = -np.diag(point)
    for _ in range(200 * len(point)):
        mixing = point.reshape(n_sets, -1) @ spread
        mixing[0, 0] += 1
        shares = basis @ mixing
        state, column = divmod(int(shares.argmin()), n_sets)
        if shares[state, column] > -1e-9:
            return mixing
        rises = edges @ (basis[state, :, None] * spread[:, column]).ravel()
        # Among edges of nearly the same cost, the steepest is the safest to divide by.
        costs = (prices + 1e-12) / np.maximum(rises, 1e-300)
        if rises[best := costs.argmin()] < 1e-11:
            break
        edge, price = edges[best] / rises[best], prices[best] / rises[best]
        point -= shares[state, column] * edge
        edges -= rises[:, None] * edge
        prices = np.maximum(prices - price * rises, 0)
        edges[best], prices[best] = edge, price
    return None
