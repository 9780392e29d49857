"""The law of each row's state when that row itself is not looked at, which is what model checks need."""

from collections.abc import Iterator

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, log
from hmmkit.core.compiling import kernel
from hmmkit.core.trellis import Trellis, summed_by
from hmmkit.engine.reference.blocks import Run
from hmmkit.engine.reference.recursions import Moves, _arriving


def outlooks(trellis: Trellis, n_hidden: int, later: bool) -> Iterator[tuple[Ints, Floats]]:
    """Blocks of rows, with the (n, C) law of each row's column given the rows before it and, if `later`, after it.

    The first `n_hidden` terms are left out at the row itself. The others, such as known states, still count there.
    """
    run, graph = Run(trellis), trellis.graph
    known = Run(trellis._replace(terms=trellis.terms[n_hidden:]))
    alpha, carried = run.messages()[0], np.zeros(graph.size)
    for block in run.blocks(reverse=True):
        moves, logs = run.moves(block), known.evidence(block)
        _add_predicted(moves, log(graph.start), block.first, alpha[block.span], logs)
        if later:
            _add_later(moves, block.last, run.evidence(block), carried, logs)
        laws = np.exp(logs - logs.max(1, keepdims=True))
        laws = laws if graph.column is None else summed_by(graph.column, laws, graph.n_columns)
        yield block.rows, laws / laws.sum(1, keepdims=True)


@kernel
def _add_predicted(moves: Moves, start: Floats, first: Bools, before: Floats, logs: Floats) -> None:
    """`before[t]` is the forward message of the row before row t."""
    for t in range(len(logs)):
        for j in range(len(start)):
            logs[t, j] += start[j] if first[t] else _arriving(moves, t, before[t], j, False)


@kernel
def _add_later(moves: Moves, last: Bools, evidence: Floats, beta: Floats, logs: Floats) -> None:
    """`beta` is the backward message of the block's last row, and is left as that of the row before the block."""
    size, earlier = len(beta), np.empty(len(beta))
    for t in range(len(logs) - 1, -1, -1):
        top = -np.inf
        for j in range(size):
            beta[j] = 0.0 if last[t] else beta[j]
            logs[t, j] += beta[j]
            beta[j] += evidence[t, j]
            top, earlier[j] = max(top, beta[j]), -np.inf
        for j in range(size):
            for e in range(moves.bounds[j], moves.bounds[j + 1]):
                i, step = moves.source[e], moves.logs[min(t, len(moves.logs) - 1), e]
                earlier[i] = np.logaddexp(earlier[i], beta[j] - top + step)
        for j in range(size):
            beta[j] = earlier[j]
