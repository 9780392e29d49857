"""Which states reach which."""

from collections.abc import Callable

import numpy as np

from hmmkit.core.arrays import Bools, Ints
from hmmkit.kinetics.matrices import Matrix, compressed, positions


def links(matrix: Matrix) -> Matrix:
    """As CSR with no stored zeros, which SciPy's graph routines would take for edges."""
    matrix = compressed(matrix)
    return matrix if matrix.data.all() else (matrix != 0).astype(float)


def class_labels(matrix: Matrix) -> Ints:
    """For each state, a number that it shares with exactly the states that it reaches and is reached from."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(links(matrix), connection="strong")[1]


def _grouped(labels: Ints) -> list[Ints]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels))[:-1])


def communicating_classes(matrix: Matrix) -> list[Ints]:
    """Largest first, and among equals by their first state."""
    return sorted(_grouped(class_labels(matrix)), key=lambda states: (-len(states), states[0]))


def closed_classes(matrix: Matrix) -> list[Ints]:
    """The classes that are never left, by their first state."""
    matrix = links(matrix)
    labels, (source, target) = class_labels(matrix), positions(matrix)
    left = np.bincount(labels[source], labels[source] != labels[target], labels.max() + 1)
    closed = (states for states, exits in zip(_grouped(labels), left, strict=True) if not exits)
    return sorted(closed, key=lambda states: states[0])


def reaching(matrix: Matrix, goal: Bools, through: Bools) -> Bools:
    """The states in `goal`, and those with a way to it that until then stays within `through`."""
    from scipy.sparse.csgraph import dijkstra

    backwards = links(links(matrix).multiply(through[:, None]).T.tocsr())
    return np.isfinite(dijkstra(backwards, indices=np.flatnonzero(goal), unweighted=True, min_only=True))


def described(classes: list[Ints], state_name: Callable[[int], str] = str) -> str:
    """The first few states of the first few classes, for a message."""
    shown = ["{" + ", ".join(map(state_name, c[:5].tolist())) + ", ..." * (len(c) > 5) + "}" for c in classes[:4]]
    return ", ".join(shown) + ", ..." * (len(classes) > 4)
