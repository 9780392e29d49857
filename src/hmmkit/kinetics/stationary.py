"""The stationary law of a transition matrix."""

from collections.abc import Callable

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import ModelError
from hmmkit.kinetics.balance import balancing_law
from hmmkit.kinetics.classes import closed_classes, described
from hmmkit.kinetics.matrices import Matrix, dense, generator, is_dense, quickest_form, solve_dominant, submatrix
from hmmkit.kinetics.reduction import law_of


def stationary_law(transitions: Matrix, state_name: Callable[[int], str] = str) -> Floats:
    """The one law that the transitions leave unchanged, or a ModelError if there are several."""
    law, closed = _mixed_law(transitions)
    if len(closed) > 1:
        raise ModelError(
            f"the stationary law is not unique: the chain has {len(closed)} closed classes of states, which never "
            f"reach each other: {described(closed, state_name)}"
        )
    return law


def some_stationary_law(transitions: Matrix) -> Floats:
    """Where there are several, the one that gives each closed class the same weight."""
    return _mixed_law(transitions)[0]


def _mixed_law(transitions: Matrix) -> tuple[Floats, list[Ints]]:
    matrix = quickest_form(transitions)
    # On few states reduction is as quick, and a fit is spared a kernel.
    if matrix.shape[0] > 100 and (found := balancing_law(matrix, 1e-12)) and found[1] == 1:
        return found[0], []
    if is_dense(matrix) and (law := law_of(matrix)) is not None:
        return law, []
    closed, law = closed_classes(matrix), np.zeros(matrix.shape[0])
    for states in closed:
        whole = len(states) == len(law)
        law[states] = 1.0 if len(states) == 1 else _irreducible_law(matrix if whole else submatrix(matrix, states))
    return law / len(closed), closed


def _irreducible_law(matrix: Matrix) -> Floats:
    matrix = quickest_form(matrix)
    if not is_dense(matrix):
        return _sparse_law(matrix)
    # Reduction stops at a state that is left too rarely for a float. Such a state makes a good root.
    leaving = (dense(matrix) * (1 - np.eye(len(matrix)))).sum(1)
    order = np.argsort(-leaving)
    law = law_of(submatrix(matrix / leaving.max(), order))
    if law is None:
        raise ModelError("the stationary law is out of reach: some states are joined by probabilities below 1e-300")
    return law[np.argsort(order)]


def _sparse_law(matrix: Matrix) -> Floats:
    """Each state's visits between two visits to a root. They are accurate only if the root is a common state."""
    outflow, size = generator(matrix), matrix.shape[0]
    law = 1 - outflow.sum(0) / outflow.diagonal()
    for _ in range(20):
        root = int(np.argmax(np.nan_to_num(np.abs(law))))
        others = np.delete(np.arange(size), root)
        visits = solve_dominant(submatrix(outflow, others).T, -outflow[[root]].toarray()[0, others])
        law = np.insert(visits, root, 1.0)
        if np.abs(law).max() < 1e3:
            break
    law = np.maximum(law, 0)
    return law / law.sum()
