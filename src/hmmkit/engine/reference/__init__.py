"""The plain log-space engine: the oracle in tests, and the fallback where scaled arithmetic cannot be trusted.

With `sequences`, a function works on those alone. With `out`, it writes their rows there and leaves the others.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, add_statistics
from hmmkit.core.term_values import term_sums
from hmmkit.core.trellis import Expectation, Trellis, summed_by
from hmmkit.engine.reference import recursions
from hmmkit.engine.reference.blocks import Run, require_possible


def logliks(trellis: Trellis, sequences: Ints | None = None) -> Floats:
    """(S,)"""
    run = Run(trellis, sequences)
    totals = np.zeros(len(run.sequences))
    for block, _, scale in run.forward():
        lowest = block.sequence[0]
        totals[lowest : block.sequence[-1] + 1] += np.bincount(block.sequence - lowest, scale)
    return totals


def step_logliks(trellis: Trellis, sequences: Ints | None = None, out: Floats | None = None) -> Floats:
    """(T,): log p(row | the rows before it). Minus infinity from an impossible row to the end of its sequence."""
    out = np.empty(trellis.offsets[-1]) if out is None else out
    for block, _, scale in Run(trellis, sequences).forward():
        out[block.rows] = scale
    return out


def filter(
    trellis: Trellis, sequences: Ints | None = None, out: Floats | None = None, by_column: bool = False
) -> Floats:
    """(T, K)"""
    graph = trellis.graph
    out = np.empty((trellis.offsets[-1], graph.n_visible), order="F" if by_column else "C") if out is None else out
    for block, alpha, scale in Run(trellis, sequences).forward():
        require_possible(block, scale)
        out[block.rows] = graph.shown(np.exp(alpha))
    return out


def smooth(
    trellis: Trellis, sequences: Ints | None = None, out: Floats | None = None, by_column: bool = False
) -> Floats:
    """(T, K)"""
    run, graph = Run(trellis, sequences), trellis.graph
    alpha, _ = run.messages()
    out = np.empty((trellis.offsets[-1], graph.n_visible), order="F" if by_column else "C") if out is None else out
    for block, posterior, _ in run.backward(alpha, np.ones(len(run.sequences)), by_row=False):
        out[block.rows] = graph.shown(posterior)
    return out


def viterbi(trellis: Trellis, sequences: Ints | None = None, out: Ints | None = None) -> Ints:
    """(T,) states of the graph."""
    return sample_paths(trellis, 1, -1, sequences, None if out is None else out[None])[0]


def sample_paths(
    trellis: Trellis, count: int, seed: int, sequences: Ints | None = None, out: Ints | None = None
) -> Ints:
    """(count, T) states of the graph. The seed is below 2^63; a negative one gives the best path."""
    paths = np.empty((count, trellis.offsets[-1]), np.int64) if out is None else out
    for chosen in [None] if sequences is None else sequences[:, None]:
        run = Run(trellis, chosen)
        alpha, _ = run.messages(best=seed < 0)
        for block in run.blocks(reverse=True):
            held = alpha[block.span.start : block.span.stop + 1]
            recursions.trace(run.moves(block), block.first, block.last, held, paths, block.rows[0], seed)
    return paths


def expect_sampled(trellis: Trellis, seed: int, sequences: Ints | None = None) -> Expectation:
    """`expect` as if the path that `sample_paths` draws with this seed were known. The logliks stay marginal."""
    totals = logliks(trellis, sequences)
    possible = (np.arange(len(totals)) if sequences is None else sequences)[np.isfinite(totals)]
    path = sample_paths(trellis, 1, seed, possible, np.zeros((1, trellis.offsets[-1]), np.int64))[0]
    return expect(trellis, sequences, path)._replace(logliks=totals)


def expect(trellis: Trellis, sequences: Ints | None = None, path: Ints | None = None) -> Expectation:
    """The E-step, given the path through the graph if there is one."""
    run, graph = Run(trellis, sequences, path), trellis.graph
    alpha, totals = np.empty((run.n_rows + 1, graph.size)), np.zeros(len(run.sequences))
    for block, _, scale in run.forward(keep=alpha):
        np.add.at(totals, block.sequence, scale)
    weights = np.isfinite(totals) * (1.0 if trellis.weights is None else trellis.weights[run.sequences])
    by_row: Any = run.edges.probs
    found = None
    for block, posterior, pairs in run.backward(alpha, weights, by_row=graph.varies):
        by_column = posterior if graph.column is None else summed_by(graph.column, posterior, graph.n_columns)
        moves = term_sums(by_row, block.rows, pairs) if graph.varies else graph.shaped_like_moves(pairs[0])
        sums = [term_sums(term, block.rows, by_column) for term in trellis.terms]
        found = add_statistics(found, (run.first_states(block, posterior), moves, sums))
    return Expectation(totals, *found)  # type: ignore[misc]
