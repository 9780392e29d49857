"""The E-step when every row is labelled: a count along one path, at a cost that does not grow with the graph."""

from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, add_statistics, log, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.term_values import term_sums, term_values
from hmmkit.core.terms import Table, Term
from hmmkit.core.trellis import Expectation, Graph, Trellis

# Below this many edges the recursions are as quick as counting.
FEW_EDGES = 128
MAX_CELLS = 2**25


class Steps(NamedTuple):
    """A graph in which the user's next state decides the move. The start is state N, and its edges come last."""

    edge_of: Ints  # (N + 1, K), or -1 where there is none
    entered: Ints
    probs: Floats


def steps_of(graph: Graph) -> Steps | None:
    """None if the moves vary by row, or some path of the user's states has several paths in the graph."""
    (source, target, probs), size = graph.edges, graph.n_visible
    if not isinstance(probs, np.ndarray) or graph.size * size > MAX_CELLS:
        return None
    begins = np.flatnonzero(graph.start)
    entered, edge_of = np.concatenate([target, begins]), np.full((graph.size + 1, size), -1)
    edge_of[np.append(source, np.full(len(begins), graph.size)), graph.shown_as[entered]] = np.arange(len(entered))
    if (edge_of >= 0).sum() < len(entered):
        return None
    return Steps(edge_of, entered, np.concatenate([probs, graph.start[begins]]))


def counted(trellis: Trellis, labels: Ints) -> Expectation | None:
    """None unless the labels pick out exactly one path of the graph, and a possible one."""
    graph, offsets, n_edges = trellis.graph, trellis.offsets, len(trellis.graph.edges.source)
    if n_edges < FEW_EDGES or (steps := steps_of(graph)) is None:
        return None
    (edge_of, entered, probs), edges = steps, np.empty(len(labels), np.int64)
    if not _follow(edges, *(read_only(array, np.int64) for array in (edge_of, entered, labels, offsets))):
        return None
    columns = entered[edges] if graph.column is None else graph.column[entered[edges]]
    weights = np.ones(len(labels)) if trellis.weights is None else np.repeat(trellis.weights, np.diff(offsets))
    values, sums = zip(*(_along(term, columns, weights, graph.n_columns) for term in trellis.terms), strict=True)
    logliks = np.add.reduceat(log(probs)[edges] + sum(values), offsets[:-1])
    if not np.isfinite(logliks).all():
        return None
    moves, first = np.split(np.bincount(edges, weights, len(probs)), [n_edges])
    start = np.bincount(entered[n_edges:], first, graph.size)
    return Expectation(logliks, start, graph.shaped_like_moves(moves), list(sums))


def _along(term: Term, columns: Ints, weights: Floats, width: int) -> tuple[Floats, Statistics]:
    """A term's value in each row's own column, and its sums."""
    if isinstance(term, Table):
        cells = term.codes * width + columns
        return term.values.ravel()[cells], np.bincount(cells, weights, term.values.size).reshape(-1, width)
    values, sums = np.empty(len(columns)), None
    for rows in np.array_split(np.arange(len(columns)), min(1 + len(columns) * width // 2**16, len(columns))):
        own = columns[rows, None] == np.arange(width)
        values[rows] = term_values(term, rows)[own]
        sums = add_statistics(sums, term_sums(term, rows, own * weights[rows, None]))
    return values, sums


@kernel
def _follow(edges: Ints, edge_of: Ints, entered: Ints, labels: Ints, offsets: Ints) -> bool:
    """Write the edge into each row. False if a row has no label, or no edge leads to it."""
    for sequence in range(len(offsets) - 1):
        state = len(edge_of) - 1
        for t in range(offsets[sequence], offsets[sequence + 1]):
            if labels[t] >= edge_of.shape[1] or edge_of[state, labels[t]] < 0:
                return False
            edges[t] = edge_of[state, labels[t]]
            state = entered[edges[t]]
    return True
