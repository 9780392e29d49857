"""Where to stop counting the age of a semi-Markov stay, so that stopping changes no result.

Data can force a stay that its law all but rules out, so the law alone cannot say. Dropping the stays that outlast the
cut gives a lower bound on every likelihood, and favouring them gives an upper one. The cut deepens until they meet.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import DataError
from hmmkit.core.trellis import Expectation, Graph, Trellis

if TYPE_CHECKING:
    from hmmkit.models.prepared import Prepared

TOLERANCE = 1e-10
# The most rows of one sequence times states of the graph that deepening may lead to.
MAX_CELLS = 2**31


def has_cut(chain: Any) -> bool:
    return hasattr(chain, "first_cut")


def _deeper(chain: Any, cut: Any, longest: int) -> Any:
    deeper = cut._replace(ages=min(2 * cut.ages, longest))
    if deeper.ages * chain.n_states * longest > MAX_CELLS:
        raise DataError(
            f"the data calls for a stay of more than {cut.ages:,} rows in a sequence of {longest:,}, which is past the "
            f"limit of {MAX_CELLS:,} for rows x states x longest stay; thin the rows, or use a Markov chain"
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


def exact_graph(chain: Any, prepared: "Prepared", lowered: Callable[[Graph], Trellis]) -> Graph:
    """The chain's graph for this data. `lowered` adds the evidence to a graph."""
    if prepared.for_chain is not None or not has_cut(chain):
        return chain.graph(prepared.for_chain)
    offsets = prepared.data.offsets
    cut = chain.first_cut(longest := int(np.diff(offsets).max()))
    while not chain.is_exact_at(cut, longest):
        bounds = (lowered(chain.graph(cut._replace(tail=tail))) for tail in ("dropped", "favoured"))
        if _agree(*map(prepared.engine.step_logliks, bounds), offsets):  # type: ignore[call-arg]
            break
        cut = _deeper(chain, cut, longest)
    return chain.graph(cut)


def exact_expectation(chain: Any, prepared: "Prepared", expect: Callable[[Graph], Expectation]) -> Expectation:
    """One E-step on the upper bound is enough, if it shows that next to no stay reached the cut."""
    if prepared.for_chain is not None or not has_cut(chain):
        return expect(chain.graph(prepared.for_chain))
    data = prepared.data
    cut = chain.first_cut(longest := int(np.diff(data.offsets).max()))
    # A fit asks again and again about the same data, and needs much the same cut each time.
    if (ages := prepared.ages_needed) and not chain.is_exact_at(cut, longest):
        cut = cut._replace(ages=min(ages, longest))
    lightest = 1.0 if data.weights is None else data.weights[data.weights > 0].min(initial=np.inf)
    negligible = (TOLERANCE / 100 + 1e-16 * data.n_rows) * lightest
    while not (exact := chain.is_exact_at(cut, longest)):
        found = expect(chain.graph(cut._replace(tail="favoured")))
        stays = chain.stays_by_age(found.start, found.moves)
        if stays[-1] <= negligible:
            break
        cut = _deeper(chain, cut, longest)
    if exact:
        found = expect(chain.graph(cut))
        stays = chain.stays_by_age(found.start, found.moves)
    prepared.ages_needed = int(1.2 * (stays > negligible).sum()) + 4
    return found


def exact_best(
    chain: Any, prepared: "Prepared", search: Callable[["Prepared"], tuple[Ints, Any]], offsets: Ints
) -> Any:
    """`search` gives (n, T) best paths, with a result to return. They are right once none takes a favoured stay."""
    if not has_cut(chain):
        return search(prepared)[1]
    trial = copy(prepared)
    cut = chain.first_cut(longest := int(np.diff(offsets).max()))
    while True:
        exact = chain.is_exact_at(cut, longest)
        trial.for_chain = cut if exact else cut._replace(tail="favoured")
        paths, result = search(trial)
        if exact or all(chain.longest_stay(path, offsets) < cut.ages for path in paths):
            return result
        cut = _deeper(chain, cut, longest)
