"""Where to stop counting the age of a semi-Markov stay, so that stopping changes no result.

Data can force a stay that its law all but rules out, so the law alone cannot say. Dropping the stays that outlast the
cut gives a lower bound on every likelihood, and favouring them gives an upper one. The cut deepens until they meet.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.errors import DataError
from hmmkit.core.trellis import Expectation, Graph, Trellis

if TYPE_CHECKING:
    from hmmkit.models.prepared import Prepared

TOLERANCE = 1e-10
# The most rows of one sequence times states of the graph that deepening may lead to.
MAX_CELLS = 2**31


def has_cut(chain: Any) -> bool:
    return hasattr(chain, "first_cut")


def _deeper(cut: Any, states: Bools, longest: int) -> Any:
    deeper = cut._replace(ages=np.minimum(cut.ages * (1 + states), longest))
    if int(deeper.ages.sum()) * longest > MAX_CELLS:
        raise DataError(
            f"the data calls for a stay of more than {cut.ages[states].max():,} rows in a sequence of {longest:,}, "
            f"which is past the limit of {MAX_CELLS:,} for rows x states x longest stay; thin the rows, or use a "
            "Markov chain"
        )
    return deeper


def _agree(lower: Floats, upper: Floats, offsets: Ints) -> bool:
    """Whether two sets of step log-likelihoods give every beginning of every sequence the same likelihood."""
    possible = upper > -np.inf
    if (lower[possible] == -np.inf).any():
        return False
    gaps = np.subtract(upper, lower, out=np.zeros(len(upper)), where=possible)
    gaps[np.abs(gaps) < 1e-14 * np.abs(upper)] = 0
    running = np.cumsum(gaps)
    running -= np.repeat((running - gaps)[offsets[:-1]], np.diff(offsets))
    return bool(running.max() < TOLERANCE + 1e-15 * np.diff(offsets).max())


def settled(chain: Any, prepared: "Prepared", lowered: Callable[[Graph], Trellis]) -> Any:
    """What the chain makes its graph for this data from. `lowered` adds the evidence to a graph."""
    if prepared.for_chain is not None or not has_cut(chain):
        return prepared.for_chain
    offsets = prepared.data.offsets
    cut = chain.first_cut(longest := int(np.diff(offsets).max()))
    while (doubtful := chain.outlasting(cut, longest)).any():
        bounds = (lowered(chain.graph(cut._replace(tail=tail))) for tail in ("dropped", "favoured"))
        if _agree(*map(prepared.engine.step_logliks, bounds), offsets):  # type: ignore[call-arg]
            break
        cut = _deeper(cut, doubtful, longest)
    return cut


def exact_expectation(
    chain: Any, prepared: "Prepared", expect: Callable[[Graph], Expectation]
) -> tuple[Expectation, Any]:
    """With what its graph was made from. One E-step on the upper bound will do, if next to no stay reached the cut."""
    if prepared.for_chain is not None or not has_cut(chain):
        return expect(chain.graph(prepared.for_chain)), prepared.for_chain
    data = prepared.data
    cut = chain.first_cut(longest := int(np.diff(data.offsets).max()))
    # A fit asks again and again about the same data, and needs much the same cut each time.
    if np.shape(prepared.ages_needed) == cut.ages.shape:
        cut = cut._replace(ages=np.where(chain.outlasting(cut, longest), prepared.ages_needed, cut.ages))
    lightest = 1.0 if data.weights is None else data.weights[data.weights > 0].min(initial=np.inf)
    negligible = (TOLERANCE / 100 + 1e-16 * data.n_rows) * lightest / chain.n_states
    while True:
        doubtful = chain.outlasting(cut, longest)
        cut = cut._replace(tail="favoured" if doubtful.any() else "kept")
        found = expect(chain.graph(cut))
        reached = chain.ages_reached(cut, found.start, found.moves, negligible)
        if not (doubtful := doubtful & (reached >= cut.ages)).any():
            break
        cut = _deeper(cut, doubtful, longest)
    wanted = np.minimum((1.1 * reached).astype(int) + 4, longest)
    # An engine plans anew for each size of graph, so a cut that still serves well is kept.
    serves = (cut.ages >= np.minimum(reached + 2, longest)).all() and cut.ages.sum() <= 1.1 * wanted.sum()
    prepared.ages_needed = cut.ages if serves else wanted
    return found, cut


def exact_best(
    chain: Any, prepared: "Prepared", search: Callable[["Prepared"], tuple[Ints, Any]], offsets: Ints
) -> Any:
    """`search` gives (n, T) best paths, with a result to return. They are right once none takes a favoured stay."""
    if not has_cut(chain):
        return search(prepared)[1]
    trial = copy(prepared)
    cut = chain.first_cut(longest := int(np.diff(offsets).max()))
    while True:
        doubtful = chain.outlasting(cut, longest)
        trial.for_chain = cut._replace(tail="favoured") if doubtful.any() else cut
        paths, result = search(trial)
        if doubtful.any():
            doubtful &= np.any([chain.longest_stays(path, offsets) >= cut.ages for path in paths], 0)
        if not doubtful.any():
            return result
        cut = _deeper(cut, doubtful, longest)
