"""Filters of one model, side by side, and the graph as their kernels read it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.errors import ImpossibleRow, ModelError
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine import engine_on
from hmmkit.models.impossible import impossible
from hmmkit.models.stream.steps import COUNT, LOGLIK, LOGS, OVERDUE, ROUNDING, take_block

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# Rows times states from which the vector engine repays its set-up.
LONG_BLOCK = 2**15
# The most floats that one stream may keep for its lag.
MOST_LAGGED = 2**27


class PackedGraph:
    """A graph laid out for the kernels, with its edges sorted by target.

    Laws come out for the user's states or, `by_column`, for the emission's columns.
    """

    def __init__(self, model: "HMM", graph: Graph, lag: int, by_column: bool) -> None:
        self.graph, self.lag, self.by_column, self.size = graph, lag, by_column, graph.size
        source, target, probs = graph.edges
        self.width = LOGS + 2 * graph.size + lag * len(source)
        if self.width > MOST_LAGGED:
            raise ModelError(f"lag={lag} with {len(source):,} moves needs over 1 GB; use a shorter lag")
        self.order = np.lexsort((source, target))
        self.source, self.target = source[self.order], target[self.order]
        bounds = np.searchsorted(self.target, np.arange(graph.size + 1))
        column = np.arange(graph.size) if graph.column is None else graph.column
        shown_as, self.n_shown = (column, graph.n_columns) if by_column else (graph.shown_as, graph.n_visible)
        n_exact, margin = graph.layouts.get("exact states", graph.size), 0
        if n_exact < graph.size:
            from hmmkit.models.stream.ages import negligible

            margin = negligible(model)
        sizes = [graph.size, lag, n_exact, margin]
        self.ints = np.concatenate([sizes, bounds, column, shown_as, self.source]).astype(np.int64)
        self.floats = np.concatenate([graph.start, probs[self.order] if isinstance(probs, np.ndarray) else []])
        self.steady = self.floats[None, graph.size :]

    @classmethod
    def of(cls, model: "HMM", graph: Graph, lag: int = 0, by_column: bool = False) -> "PackedGraph":
        if (key := ("packed", lag, by_column)) not in graph.layouts:
            graph.layouts[key] = cls(model, graph, lag, by_column)
        return graph.layouts[key]

    def deepened(self, model: "HMM", least: int) -> "PackedGraph":
        """For a semi-Markov chain, with ages enough for at least this many states."""
        if least <= self.size:
            return self
        from hmmkit.models.stream.ages import steady_graph

        return PackedGraph.of(model, steady_graph(model, least), self.lag, self.by_column)

    def moved(self, carried: Floats, deeper: "PackedGraph") -> Floats:
        """What the filters carry, laid out for a deeper graph. It lacks only the loops of this one's oldest age."""
        if deeper is self or not len(carried):
            return carried
        wider, size = np.zeros((len(carried), deeper.width)), self.size
        deeper.set_laws(wider, self.laws(carried))
        wider[:, : LOGS + size] = carried[:, : LOGS + size]
        keys = (each.target * deeper.size + each.source for each in (self, deeper))
        _, old, new = np.intersect1d(*keys, return_indices=True)
        for row in range(self.lag):
            ratios = carried[:, LOGS + 2 * size + row * len(self.order) + old]
            wider[:, LOGS + 2 * deeper.size + row * len(deeper.order) + new] = ratios
        return wider

    def laws(self, carried: Floats) -> Floats:
        """(S, N): the filter's probabilities in each carried row."""
        return carried[:, LOGS + self.size : LOGS + 2 * self.size]

    def set_laws(self, carried: Floats, laws: Floats) -> None:
        """Laws from a graph with fewer ages give the others nothing."""
        self.laws(carried)[:] = 0
        self.laws(carried)[:, : laws.shape[1]] = laws
        carried[:, LOGS : LOGS + self.size] = log(self.laws(carried))


class Filters:
    """Each row of `carried` is one. Taking in rows may deepen the graph, which replaces `packed` and `carried`."""

    def __init__(self, model: "HMM", packed: PackedGraph, count: int) -> None:
        self.model, self.packed, self.carried = model, packed, np.zeros((count, packed.width))

    @property
    def laws(self) -> Floats:
        return self.packed.laws(self.carried)

    def chosen(self, which: Any) -> "Filters":
        """A copy of some of them."""
        others = Filters(self.model, self.packed, 0)
        others.carried = self.carried[which].copy()
        return others

    def take(self, trellis: Trellis, rows: Ints, owners: Ints, where: Callable[[int], str]) -> tuple[Floats, Floats]:
        """Give row rows[t] to filter owners[t]. Returns `take_block`'s laws, and log p(row | the rows before it)."""
        graph, packed, begin = trellis.graph, self.packed, 0
        if len(self.carried) == 1 and len(rows) == trellis.offsets[-1] and self._suits_engine(len(rows)):
            try:
                return self._take_in_lanes(trellis)
            except ImpossibleRow:
                pass  # the kernel finds the impossible row, below
        laws, gain = np.empty((len(rows), 1 + (packed.lag > 0), packed.n_shown)), np.empty(len(rows))
        while begin < len(rows):
            packed, n_edges = self.packed, len(self.packed.order)
            # Short enough to stay in cache, and for Ctrl-C to act.
            length = min(2**16 // (n_edges if graph.varies else graph.n_columns), 2**24 // (n_edges * (packed.lag + 1)))
            span = slice(begin, begin + max(length, 1))
            evidence, moves = np.zeros((len(rows[span]), graph.n_columns)), packed.steady
            for term in trellis.terms:
                evidence += term_values(term, rows[span])
            if graph.varies:
                by_row: Any = graph.edges.probs
                moves = term_values(by_row, rows[span]).take(packed.order, axis=1)
            given = moves, evidence, owners[span], self.carried, laws[span], gain[span]
            done, outcome = take_block(packed.ints, packed.floats, *given)
            begin += done
            if outcome == OVERDUE:
                self.packed = packed.deepened(self.model, packed.size + 1)
                self.carried = packed.moved(self.carried, self.packed)
            elif outcome:
                row = int(rows[begin])
                raise impossible(self.model, trellis, row, where(row))
        return laws, gain

    def _suits_engine(self, n_rows: int) -> bool:
        """The engine drops probabilities under 1e-290, which is harmless only if every state feeds every other."""
        packed, graph = self.packed, self.packed.graph
        mixes = graph.is_plain and isinstance(graph.moves, np.ndarray) and n_rows * graph.size >= LONG_BLOCK
        return mixes and not packed.lag and packed.steady.size == graph.size**2 and packed.steady.min() > 1e-100

    def _take_in_lanes(self, trellis: Trellis) -> tuple[Floats, Floats]:
        engine, graph, carried = engine_on("cpu"), self.packed.graph, self.carried[0]
        if carried[COUNT]:
            trellis = trellis._replace(graph=Graph(read_only(self.laws[0] @ graph.moves), graph.moves))
        laws, gain = engine.filter(trellis), engine.step_logliks(trellis)
        self.packed.set_laws(self.carried, laws[-1:])
        carried[:LOGS] = carried[LOGLIK] + (gain.sum() - carried[ROUNDING]), 0, carried[COUNT] + len(gain), -gain[-1]
        return laws[:, None], gain
