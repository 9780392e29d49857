"""Where a forecast starts: the law of the graph's state at the end of each sequence."""

from contextlib import suppress

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ImpossibleRow
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine import engine_on
from hmmkit.models.cut import has_cut
from hmmkit.models.hmm import HMM
from hmmkit.models.memory import widened
from hmmkit.models.stream.filters import Filters, PackedGraph
from hmmkit.models.stream.rows import lowered

# From this many rows in each sequence, the vector engine repays the work of finding a semi-Markov chain's ages.
LONG_SEQUENCE = 2000


def last_laws(model: HMM, data: Sequences, since: Ints) -> Floats:
    """(S, N): the law at the row before the last `since` rows of each sequence."""
    trellis, ends = lowered(model, data), data.offsets[1:] - since
    with suppress(ImpossibleRow):  # which is named below
        if trellis.graph.is_plain:
            return engine_on("cpu").filter(trellis)[ends - 1]
        is_long = data.device == "cpu" and (ends - data.offsets[:-1]).min() >= LONG_SEQUENCE
        if is_long and has_cut(model.chain) and not model.emission.memory:
            laws = _from_entries(model.prepare(data).trellis(model, ending=False), ends)
            # Each entry is a lower bound, so a total of one shows that nothing was lost.
            if (np.abs(laws.sum(1) - 1) < 1e-10).all() and laws.shape[1] <= trellis.graph.size:
                return laws
    filters = Filters(model, PackedGraph.of(model, trellis.graph), len(data))
    owners = np.arange(len(data)).repeat(np.diff(data.offsets))
    rows = np.flatnonzero(np.arange(data.n_rows) < ends[owners])
    filters.take(trellis, rows, owners[rows], data.where)
    return filters.laws


@np.errstate(all="ignore")
def _from_entries(trellis: Trellis, ends: Ints) -> Floats:
    """An engine shows only the user's states. Made to show which stays begin at each row, it tells their ages too."""
    graph, engine, size = trellis.graph, engine_on("cpu"), trellis.graph.n_columns
    split = Graph(graph.start, graph.moves, graph.shown_as + size * (np.arange(graph.size) >= size))
    shown = Trellis(split, [widened(term, split.n_columns) for term in trellis.terms], trellis.offsets)
    begun, gains, (source, target, probs) = engine.filter(shown), engine.step_logliks(shown), graph.edges
    # Each state has its own number of ages here, and they all have the same number in a stream.
    laws, places = np.zeros((len(ends), graph.size)), graph.layouts["places"]
    for law, begin, end in zip(laws, trellis.offsets, ends, strict=False):
        rows = np.arange(max(begin, end - 1 - places[-1] // size), end)
        weights = np.exp(sum(term_values(term, rows) for term in trellis.terms) - gains[rows, None])
        for row, weight in zip(rows, weights, strict=True):
            law[:] = np.bincount(target, law[source] * np.asarray(probs), graph.size) * weight[graph.shown_as]
            law[:size] = begun[row, :size]
    whole = np.zeros((len(ends), places[-1] + 1))
    whole[:, places] = laws
    return whole
