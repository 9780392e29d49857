"""The stationary law of a transition matrix."""

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import ModelError


def stationary_law(transitions: Floats) -> Floats:
    """By state reduction (Grassmann, Taksar and Heyman, 1985), which never subtracts and so keeps tiny entries."""
    matrix, size = np.array(transitions), len(transitions)
    kept, removed = list(range(size)), []
    np.fill_diagonal(matrix, 0)
    while len(kept) > 1:
        leaving = matrix[np.ix_(kept, kept)].sum(1)
        if not leaving.any():
            raise ModelError(f"the stationary law is not unique: states {kept} never reach each other")
        position = int(np.argmax(leaving))
        state = kept.pop(position)
        matrix[kept, state] /= leaving[position]
        matrix[np.ix_(kept, kept)] += np.outer(matrix[kept, state], matrix[state, kept])
        np.fill_diagonal(matrix, 0)
        removed.append(state)
    law = np.zeros(size)
    law[kept] = 1
    for state in reversed(removed):
        law[state] = law @ matrix[:, state]
    return law / law.sum()
