"""Emissions that remember earlier states: any chain's graph, expanded to carry the recent path.

A history is a number in base K whose last digit is the present state. The first row of a sequence fixes its history
(the first state, repeated), so each path of the chain's graph has exactly one path here, and Viterbi stays right.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints, Statistics, read_only
from hmmkit.core.errors import ModelError
from hmmkit.core.term_values import term_sums, term_values
from hmmkit.core.terms import Computed, Gaussian, Linear, Quadratic, Table, Term
from hmmkit.core.trellis import Edges, Expectation, Graph, summed_by

MAX_EDGES = 2**23
# Terms whose columns can be copied by indexing their arrays. The others are worked out narrow and then spread.
BY_COLUMN = (Table, Gaussian, Quadratic, Linear)


class Layout(NamedTuple):
    """The pairs of a graph state and a history that can be reached, and the moves between them."""

    history: Ints  # of each pair
    first: Ints  # the pair that each possible first state begins in
    source: Ints
    target: Ints
    parent: Ints  # the edge of the chain's graph that each move follows


@lru_cache(4)
def _layout(n_states: int, memory: int, *packed: bytes) -> Layout:
    source, target, shown, begins = (np.frombuffer(array, np.int64) for array in packed)
    size, order = n_states ** (memory + 1), np.argsort(source, kind="stable")
    bounds = np.searchsorted(source[order], np.arange(len(shown) + 1))
    first = begins * size + shown[begins] * sum(n_states**back for back in range(memory + 1))
    seen, frontier, found, n_edges = set(first.tolist()), first, [], 0
    while len(frontier):
        node = frontier // size
        degree = bounds[node + 1] - bounds[node]
        if (n_edges := n_edges + int(degree.sum())) > MAX_EDGES:
            raise ModelError(f"remembering {memory} states makes more than {MAX_EDGES:,} moves; lower the order")
        parent = order[np.repeat(bounds[node + 1] - np.cumsum(degree), degree) + np.arange(degree.sum())]
        left = np.repeat(frontier, degree)
        entered = target[parent] * size + (left % size * n_states + shown[target[parent]]) % size
        found.append((left, entered, parent))
        new = set(entered.tolist()) - seen
        seen |= new
        frontier = np.array(sorted(new), np.int64)
    pairs, (left, entered, parent) = np.array(sorted(seen)), map(np.concatenate, zip(*found, strict=True))
    by_source = np.argsort(left, kind="stable")
    numbered = (np.searchsorted(pairs, keys) for keys in (first, left[by_source], entered[by_source]))
    return Layout(*(read_only(array, np.int64) for array in (pairs % size, *numbered, parent[by_source])))


def _layout_of(graph: Graph, memory: int) -> Layout:
    arrays = (graph.edges.source, graph.edges.target, graph.shown_as, np.flatnonzero(graph.start))
    return _layout(graph.n_visible, memory, *(np.asarray(array, np.int64).tobytes() for array in arrays))


def with_histories(graph: Graph, memory: int) -> Graph:
    """The same law of paths, on a graph whose emission columns are the histories."""
    if ("histories", memory) not in graph.layouts:
        layout, probs, n_states = _layout_of(graph, memory), graph.edges.probs, graph.n_visible
        start = np.zeros(len(layout.history))
        start[layout.first] = graph.start[graph.start != 0]
        n_edges = len(graph.edges.source)
        moves = probs[layout.parent] if isinstance(probs, np.ndarray) else _copied(probs, layout.parent, n_edges)
        visible = np.arange(n_states ** (memory + 1)) % n_states
        expanded = Graph(start, Edges(layout.source, layout.target, moves), layout.history, visible)
        if "exact states" in graph.layouts:
            inexact = graph.edges.target[layout.parent] >= graph.layouts["exact states"]
            expanded.layouts["exact states"] = int(layout.target[inexact].min(initial=expanded.size))
        graph.layouts["histories", memory] = expanded
    return graph.layouts["histories", memory]


def widened(term: Term, size: int) -> Term:
    """A term that remembers fewer states than its neighbours, with a column for each of `size` histories."""
    width = _width(term)
    return term if width == size else _copied(term, np.arange(size) % width, width)


def folded(found: Expectation, graph: Graph, terms: list[Term], memory: int) -> Expectation:
    """An E-step on histories, as counts on the chain's own graph and sums for the emission's own terms."""
    layout, probs, n_edges = _layout_of(graph, memory), graph.edges.probs, len(graph.edges.source)
    start = np.zeros(graph.size)
    start[graph.start != 0] = found.start[layout.first]
    if isinstance(probs, np.ndarray):
        moves = graph.shaped_like_moves(np.bincount(layout.parent, found.moves, n_edges))
    else:
        moves = _gathered(probs, found.moves, layout.parent, n_edges)
    size, sums = graph.n_visible ** (memory + 1), []
    for term, own in zip(terms, found.sums, strict=False):
        width = _width(term) if isinstance(term, BY_COLUMN) else size
        sums.append(own if width == size else _gathered(term, own, np.arange(size) % width, width))
    return Expectation(found.logliks, start, moves, sums)


def _width(term: Term) -> int:
    if not isinstance(term, BY_COLUMN):
        return term_values(term, np.zeros(1, np.int64)).shape[1]
    return term.values.shape[1] if isinstance(term, Table) else len(term[1])


def _copied(term: Term, columns: Ints, width: int) -> Any:
    """The term whose column j is this one's `columns[j]`."""
    if isinstance(term, Table):
        return Table(term.codes, read_only(term.values[:, columns]))
    if isinstance(term, BY_COLUMN):
        arrays: Any = term[1:]
        return type(term)(term[0], *(read_only(array[columns]) for array in arrays))
    return Computed(
        lambda rows: term_values(term, rows)[:, columns],
        lambda rows, weights: term_sums(term, rows, summed_by(columns, weights, width)),
    )


def _gathered(term: Term, sums: Statistics, columns: Ints, width: int) -> Statistics:
    """The sums of a `_copied` term, as those of the original."""
    if not isinstance(term, BY_COLUMN):
        return sums
    axis = 1 if isinstance(term, Table | Gaussian) else 0
    total = np.zeros((*sums.shape[:axis], width, *sums.shape[axis + 1 :]))
    np.add.at(total.swapaxes(0, axis), columns, sums.swapaxes(0, axis))
    return total
