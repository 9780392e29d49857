"""Queries whose answers are larger than T x K, or are the recursions' own workings."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import kernel
from hmmkit.core.trellis import Trellis, summed_by
from hmmkit.engine.reference.blocks import Run
from hmmkit.engine.reference.recursions import Moves, scaled_betas


def pair_probabilities(trellis: Trellis) -> Floats:
    """(T, K, K): the posterior of the move into each row, which is zero at the first row of a sequence."""
    run, graph = Run(trellis), trellis.graph
    size = graph.n_visible
    cell = graph.shown_as[run.edges.source] * size + graph.shown_as[run.edges.target]
    out = np.empty((run.n_rows, size * size))
    for block, _, pairs in run.backward(run.messages()[0], np.ones(len(run.sequences)), by_row=True):
        out[block.span] = summed_by(cell, pairs, size * size)
    return out.reshape(-1, size, size)


def pairs_from_laws(moves: Floats, filtered: Floats, smoothed: Floats) -> Floats:
    """`pair_probabilities` but for first rows, where no move is so unlikely that a state's underflow could matter."""
    out = np.zeros((len(filtered), *moves.shape))
    np.einsum("ti,tj->tij", filtered[:-1], smoothed[1:] / (filtered[:-1] @ moves), out=out[1:])
    out *= moves
    return out


def messages(trellis: Trellis, sequence: int) -> tuple[Floats, Floats, Floats]:
    """One sequence's alpha, beta and scale, as the textbook's scaled recursions define them."""
    run = Run(trellis, np.array([sequence]))
    alpha, scale = run.messages()
    whole, beta = run.block(0, run.n_rows), np.empty_like(alpha[1:])
    scaled_betas(run.moves(whole), run.evidence(whole), scale, beta)
    with np.errstate(over="ignore"):
        return np.exp(alpha[1:]), np.exp(beta), np.exp(scale)


def best_paths(trellis: Trellis, sequence: int, count: int) -> tuple[Ints, Floats]:
    """Up to `count` possible paths through the graph, best first, and their joint log-probabilities."""
    run = Run(trellis, np.array([sequence]))
    _, shifts = run.messages(best=True)
    size = trellis.graph.size
    scores = np.full((size, count), -np.inf)
    came_from = np.zeros((run.n_rows, size, count), np.min_scalar_type(-size * count - 2**15))
    for block in run.blocks():
        evidence = run.evidence(block) - shifts[block.span, None]
        if block.first[0]:
            scores[:, 0] = evidence[0] + np.log(trellis.graph.start, where=trellis.graph.start > 0, out=scores[:, 0])
        _extend_best(run.moves(block), evidence, int(block.first[0]), scores, came_from[block.span])
    ends = np.argsort(-scores.ravel(), kind="stable")[:count]
    ends = ends[scores.ravel()[ends] > -np.inf]
    return _unwind(came_from, ends), scores.ravel()[ends] + shifts.sum()


@kernel
def _extend_best(moves: Moves, evidence: Floats, begin: int, scores: Floats, came_from: Ints) -> None:
    """Each state keeps its best few scores in order, so the next row's come from merging those lists."""
    size, count = scores.shape
    used = np.zeros(size, np.int64)
    for t in range(begin, len(evidence)):
        before, row = scores.copy(), min(t, len(moves.logs) - 1)
        for j in range(size):
            for rank in range(count):
                top, winner = -np.inf, -1
                for e in range(moves.bounds[j], moves.bounds[j + 1]):
                    i = moves.source[e]
                    if used[i] < count and before[i, used[i]] + moves.logs[row, e] > top:
                        top, winner = before[i, used[i]] + moves.logs[row, e], i
                scores[j, rank] = top + evidence[t, j]
                if winner >= 0:
                    came_from[t, j, rank] = winner * count + used[winner]
                    used[winner] += 1
            for e in range(moves.bounds[j], moves.bounds[j + 1]):
                used[moves.source[e]] = 0


@kernel
def _unwind(came_from: Ints, ends: Ints) -> Ints:
    length, _, count = came_from.shape
    paths = np.empty((len(ends), length), np.int64)
    for path in range(len(ends)):
        entry = ends[path]
        for t in range(length - 1, -1, -1):
            paths[path, t] = entry // count
            entry = came_from[t, entry // count, entry % count]
    return paths
