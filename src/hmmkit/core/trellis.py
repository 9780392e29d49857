"""The lowered form that engines see: a graph of states, and evidence for every row.

N counts the graph's states, C the emission's columns, K the user's states, E edges, S sequences and T rows.
"""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics
from hmmkit.core.terms import Term


class Edges(NamedTuple):
    """Moves as a list. A term for `probs` gives, for each row, the E weights (not logs) of the move into that row.

    It is also asked about the first row of a sequence, where any finite answer will do and the sums get no weight.
    """

    source: Ints
    target: Ints
    probs: Floats | Term


class Ends(NamedTuple):
    """Weights, at most one, on the first and the last row of sequences that are stretches of longer ones."""

    codes: Ints  # (S, 2): for each sequence, the row of `logs` that takes the place of the start, and that for its end
    logs: Floats  # (M, N)


class Tracks(NamedTuple):
    """A second account of a graph whose states are the ages of stays, for an engine that can make use of it.

    Track m has column m % C. A state moves on along its track, the last to itself, or leaves for one of the first C
    states. The edges are all N of the first kind and then the second. Counts of the second need only be right when
    summed for each source, and for each pair of columns.
    """

    bounds: Ints  # track m is positions bounds[m] to bounds[m + 1]; there are C tracks, or 2 C
    states: Ints  # (N,), by position
    weights: Floats  # (N, 2), by position: of moving on, and of leaving
    transitions: Floats  # (C, C): the share of leaving that goes to each state
    spread: float  # the log of a bound on how much likelier any later rows are from one state than from another


@dataclass(eq=False)
class Graph:
    """Never changed once made. It is not frozen only because a fit makes one at every update, and that is slower."""

    start: Floats  # (N,)
    moves: Floats | Edges  # (N, N) with rows the state left, or a list
    column: Ints | None = None  # (N,), the emission column of each state; None when they are the same
    visible: Ints | None = None  # (C,), the user's state for each column; None when they are the same
    ends: Ends | None = None  # see `between`
    tracks: Tracks | None = None  # never with `ends`
    # Engines keep their own layouts of the graph here, so that a model pays for them once.
    layouts: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def between(self, ends: Ends) -> "Graph":
        """For the CPU and reference engines. An E-step then counts first states for each row of the logs, as (M, N)."""
        stretch = copy(self)
        stretch.__dict__.update(start=np.ones(self.size), ends=ends)
        return stretch

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def n_columns(self) -> int:
        if self.visible is not None:
            return len(self.visible)
        return self.size if self.column is None else int(self.column.max()) + 1

    @cached_property
    def shown_as(self) -> Ints:
        """(N,), the user's state for each state of the graph."""
        column = np.arange(self.size) if self.column is None else self.column
        return column if self.visible is None else self.visible[column]

    @cached_property
    def n_visible(self) -> int:
        return self.n_columns if self.visible is None else int(self.visible.max()) + 1

    @property
    def is_plain(self) -> bool:
        """Whether the graph's states are the user's."""
        return self.column is None and self.visible is None

    def shown(self, probabilities: Floats) -> Floats:
        """From (n, N) for the graph's states to (n, K) for the user's."""
        return probabilities if self.is_plain else summed_by(self.shown_as, probabilities, self.n_visible)

    @cached_property
    def edges(self) -> Edges:
        """The moves as a list, whichever way they were given."""
        if isinstance(self.moves, Edges):
            return self.moves
        source, target = np.nonzero(self.moves)
        return Edges(source, target, self.moves[source, target])

    @cached_property
    def n_moves(self) -> int:
        return len(self.moves.source) if isinstance(self.moves, Edges) else int(np.count_nonzero(self.moves))

    @cached_property
    def varies(self) -> bool:
        """Whether the moves differ from row to row."""
        return isinstance(self.moves, Edges) and not isinstance(self.moves.probs, np.ndarray)

    def shaped_like_moves(self, edge_counts: Statistics) -> Statistics:
        """Counts for `edges`, in the form in which the moves were given."""
        if isinstance(self.moves, Edges):
            return edge_counts
        counts = np.zeros(self.moves.shape)
        counts[self.edges.source, self.edges.target] = edge_counts
        return counts


class Trellis(NamedTuple):
    graph: Graph
    terms: list[Term]
    offsets: Ints  # (S + 1,) int64: sequence s is rows offsets[s] to offsets[s + 1], and is never empty
    weights: Floats | None = None  # (S,), used by the E-step alone
    hints: dict[Any, Any] | None = None  # what an engine learned in earlier passes over the same rows


class Expectation(NamedTuple):
    """What an E-step finds. All but `logliks` are weighted, and leave out impossible sequences."""

    logliks: Floats  # (S,)
    start: Floats  # (N,), expected counts of the first state
    moves: Statistics  # expected counts, (N, N) or (E,) as the moves were given; for a term, its sums
    sums: list[Statistics]  # one for each term


def summed_by(group: Ints, values: Floats, n_groups: int) -> Floats:
    """(n, n_groups): the columns of `values`, added up within each group."""
    order = np.argsort(group, kind="stable")
    present, starts = np.unique(group[order], return_index=True)
    sums = np.zeros((len(values), n_groups))
    sums[:, present] = np.add.reduceat(values[:, order], starts, axis=1)
    return sums
