"""Small problems, where Python's overhead would exceed the work: the same kernels, chained inside one call."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.trellis import Expectation, Trellis
from hmmkit.engine.cpu import lanes as field
from hmmkit.engine.cpu import terms
from hmmkit.engine.cpu.access import Tile
from hmmkit.engine.cpu.counts import add_few_pair_products, add_first_states
from hmmkit.engine.cpu.moves import Dense
from hmmkit.engine.cpu.paths import trace
from hmmkit.engine.cpu.recursions import Seams, backward, bound_losses, exponentiate, forward, forward_best
from hmmkit.engine.seams import SAFE, TINY

MOST_WORK, MOST_SEQUENCES = 500_000, 8
LIKELIHOOD, FILTER, SMOOTH, COUNT = range(4)
_filler: Any = cache(terms.fill.dispatch)
_summer: Any = cache(terms.sums.dispatch)


def applies(trellis: Trellis) -> bool:
    graph, rows = trellis.graph, trellis.offsets.item(-1)
    size = len(graph.start)
    work = rows * size * (size + 30)
    plain = type(graph.moves) is np.ndarray and graph.column is None and graph.visible is None and bool(trellis.terms)
    whole = graph.log_start is None and graph.log_end is None and not trellis.offsets.item(0)
    return (
        plain
        and whole
        and work < (MOST_WORK if len(trellis.offsets) <= MOST_SEQUENCES else MOST_WORK // 4)
        and size <= 12
    )


@lru_cache(maxsize=256)
def _layout(offsets: bytes) -> tuple[Ints, Tile, Floats]:
    """One lane that takes the sequences in turn, so that a tile's steps are the data's rows. And weights of one."""
    bounds = np.frombuffer(offsets, np.int64)
    lanes = np.zeros((len(bounds) - 1, field.N_FIELDS), np.int64)
    lanes[:, [field.BASE, field.FIRST]] = bounds[:-1, None]
    lanes[:, [field.SPAN, field.HIGH, field.STEPS]] = np.diff(bounds)[:, None]
    lanes[:, field.PIECE] = np.arange(len(lanes))
    return lanes, np.arange(bounds[-1])[:, None], np.ones(len(lanes))


def _evidence(trellis: Trellis) -> tuple[Ints, Tile, Floats, Tile]:
    lanes, rows, ones = _layout(trellis.offsets.tobytes())
    tile, add = np.empty((len(rows), len(trellis.graph.start))), False
    for term in trellis.terms:
        _filler(type(term))(term, rows, tile, add)
        add = True
    return lanes, rows, ones, tile


def run(trellis: Trellis, goal: int) -> Any:
    """The logliks, the laws or the expectation; or None if some sequence needs the reference engine."""
    lanes, rows, weights, evidence = _evidence(trellis)
    graph = trellis.graph
    if goal == COUNT and trellis.weights is not None:
        weights = np.array(trellis.weights, float)
    size, logliks = evidence.shape[1], np.empty(len(lanes))
    # The counts of the moves, and under them those of the first states.
    counts = np.zeros((size + 1, size)) if goal == COUNT else evidence
    if not _chained(lanes, read_only(graph.start), read_only(graph.moves), weights, evidence, logliks, counts, goal):
        return None
    if goal != COUNT:
        return logliks if goal == LIKELIHOOD else evidence
    return Expectation(
        logliks, counts[size], counts[:size], [_summer(type(term))(term, rows, evidence) for term in trellis.terms]
    )


def viterbi(trellis: Trellis) -> Ints | None:
    lanes, rows, _, evidence = _evidence(trellis)
    graph, path = trellis.graph, np.empty((1, len(rows)), np.int64)
    return path[0] if _chained_best(lanes, read_only(graph.start), read_only(graph.moves), evidence, path) else None


@kernel
def _chained(
    lanes: Ints,
    start: Floats,
    matrix: Floats,
    weights: Floats,
    evidence: Tile,
    logliks: Floats,
    counts: Floats,
    goal: int,
) -> bool:
    """Leaves the filter or the posteriors in `evidence`. False if a sequence is not to be trusted."""
    steps, size = evidence.shape
    nothing, lowest = np.empty((0, 0)), 1.0
    entering, leaving = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        for j in range(size):
            entering[j, i] = leaving[i, j] = matrix[i, j]
            lowest = min(lowest, matrix[i, j])
    shift, alpha, scale = np.empty((steps, 1)), np.empty((steps, size)), np.empty((steps, 1))
    tiles, seams = (evidence, shift, alpha, scale), Seams(nothing, nothing)
    exponentiate(evidence, shift)
    forward(lanes, Dense(entering), start, nothing, tiles, seams, logliks, SAFE if lowest >= SAFE else TINY)
    if lowest < SAFE:
        bound_losses(lanes, Dense(entering), tiles, logliks)
    for loglik in logliks:
        if loglik != loglik:
            return False
    if goal == LIKELIHOOD:
        return True
    laws = alpha
    if goal >= SMOOTH:
        laws = np.empty((steps, size))
        backward(lanes, Dense(leaving), weights, nothing, tiles, laws, seams)
    if goal == COUNT:
        pairs = np.empty((size, size + 1))
        for i in range(size):
            for j in range(size + 1):
                pairs[i, j] = 0.0
        add_few_pair_products(alpha, evidence, pairs)
        add_first_states(lanes, laws, counts[size])
        for i in range(size):
            for j in range(size):
                counts[i, j] = pairs[i, j] * matrix[i, j]
    for t in range(steps):
        total = 0.0
        for j in range(size):
            total += laws[t, j]
        for j in range(size):
            evidence[t, j] = laws[t, j] if goal == COUNT else laws[t, j] / total
    return True


@kernel
def _chained_best(lanes: Ints, start: Floats, matrix: Floats, scores: Tile, path: Ints) -> bool:
    size = len(start)
    entering, first, verdicts = np.empty((size, size)), np.empty(size), np.empty(len(lanes))
    for i in range(size):
        first[i] = np.log(start[i])
        for j in range(size):
            entering[j, i] = np.log(matrix[i, j])
    nothing = np.empty((0, 1))
    seams = Seams(nothing, nothing)
    forward_best(lanes, Dense(entering), first, nothing, scores, seams, verdicts)
    for verdict in verdicts:
        if verdict != verdict:
            return False
    trace(lanes, Dense(entering), scores, nothing, np.empty((len(scores), 1)), seams, path, np.int64(-1))
    return True
