"""Why no path of states explains a row."""

from typing import TYPE_CHECKING

import numpy as np

from hmmkit.core.errors import DataError
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Trellis

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


def impossible(model: "HMM", trellis: Trellis, row: int, place: str, n_rules: int | None = None) -> DataError:
    """The last `n_rules` terms are those of labels and `final`, if it is known which they are."""
    graph, n_own = trellis.graph, len(trellis.terms) - (n_rules or 0)
    allowed = np.ones((len(trellis.terms), graph.n_columns), bool)
    for position, term in enumerate(trellis.terms):
        allowed[position] = term_values(term, np.array([row]))[0] > -np.inf
    if len(columns := np.flatnonzero(allowed.all(0))):
        states = model.state_names(np.unique(columns if graph.visible is None else graph.visible[columns])).tolist()
        cause = (
            f"it can be only in {f'state {states[0]!r}' if len(states) == 1 else f'the states {states!r:.200}'}, and "
            "every way there has a start, a transition or a stay of probability zero"
        )
    elif allowed[:n_own].all(0).any():
        cause = "its label, or `final`, rules out every state that emits it"
    else:
        cause = "no state that it can be in emits it" if n_rules is None else "no state emits it"
    return DataError(f"{place} is impossible under the model: {cause}")
