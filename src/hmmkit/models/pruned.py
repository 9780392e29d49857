"""Viterbi for higher-order chains that drops the histories which provably cannot win.

Two histories that go on through the same states meet the same evidence, and soon merge. So one can gain only a bounded
amount on the other, and if it is further behind than that, it is on no best path. Where the evidence is sharp, as in
tagging, few histories are left. Where it is not, the search gives up early and leaves the work to the engine.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.term_values import term_values
from hmmkit.core.threads import in_parallel
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.models.labelled import Steps, steps_of

FEW_EDGES, MOST_STATES, MOST_ROUNDS = 1000, 2048, 6
JOB_ROWS, LONGEST = 3200, 2**15
# The engine's vectors make it as quick as a search that keeps one history in this many.
WORTHWHILE = 10
# The rows' worth of entries that a sequence may overspend.
GRACE = 64
# Far more than rounding, so that it never decides what is dropped.
MARGIN = 1e-6
# Unsigned, so that kernels need not test for negative indices.
Index = np.uint32


class Bounds(NamedTuple):
    """The start is state N. A move that cannot happen has a score of minus infinity."""

    following: Ints  # (N + 1, K)
    scores: Floats  # (N + 1, K)
    gains: Floats  # (N + 1, N + 1): [r, s] is the most that a path now in s can gain on one now in r


class Trail(NamedTuple):
    """The histories that survive in one sequence, row after row, as entries."""

    state: Ints
    parent: Ints  # the entry that it came from
    score: Floats
    entry_of: Ints  # (N + 1,), each state's latest entry


def _bounds(steps: Steps) -> Bounds | None:
    possible = steps.edge_of >= 0
    following = read_only(np.where(possible, steps.entered[steps.edge_of], 0), Index)
    scores = read_only(np.where(possible, log(steps.probs[steps.edge_of]), -np.inf))
    gains = np.zeros((len(scores), len(scores)))
    for _ in range(MOST_ROUNDS):
        further = np.empty_like(gains)
        _look_further(following, scores, gains, further)
        if np.array_equal(further, gains):
            return Bounds(following, scores, read_only(gains))
        gains = further
    return None


def _bounds_of(graph: Graph, n_rows: int) -> Bounds | None:
    # The bounds cost about as much as decoding a few rows for each state.
    if "gains" not in graph.layouts and n_rows >= 8 * graph.size:
        graph.layouts["gains"] = (steps := steps_of(graph)) and _bounds(steps)
    return graph.layouts.get("gains")


def pruned_viterbi(trellis: Trellis) -> Ints | None:
    """(T,) states of the graph, or None if the engine would be as quick, or some row is impossible."""
    graph, offsets = trellis.graph, trellis.offsets
    if graph.column is None or graph.visible is not None or graph.size > MOST_STATES:
        return None
    if len(graph.edges.source) < FEW_EDGES or np.diff(offsets).max() > LONGEST:
        return None
    if (bounds := _bounds_of(graph, offsets[-1])) is None:
        return None
    path, failed = np.empty(offsets[-1], np.int64), list[tuple[int, int]]()

    def decode(span: tuple[int, int]) -> None:
        if failed:
            return
        own, width = offsets[span[0] : span[1] + 1], graph.size // WORTHWHILE + 1
        rows, size = np.arange(own[0], own[-1]), width * (np.diff(own).max() + GRACE) + graph.size
        first, *rest = (term_values(term, rows) for term in trellis.terms)
        trail = Trail(np.empty(size, Index), np.empty(size, Index), np.empty(size), np.zeros(graph.size + 1, Index))
        evidence, starts = read_only(sum(rest, first)), read_only(own - own[0], np.int64)
        if not _search(bounds, evidence, starts, width, trail, path[own[0] : own[-1]]):
            failed.append(span)

    cuts = np.unique(np.searchsorted(offsets, [*range(0, offsets[-1], JOB_ROWS), offsets[-1]]))
    in_parallel(decode, list(pairwise(cuts.tolist())))
    return None if failed else path


@kernel
def _look_further(following: Ints, scores: Floats, gains: Floats, further: Floats) -> None:
    for r in range(len(scores)):
        for s in range(len(scores)):
            most = 0.0  # the sequence may end here
            for k in range(scores.shape[1]):
                if scores[s, k] > -np.inf:
                    most = max(most, scores[s, k] - scores[r, k] + gains[following[r, k], following[s, k]])
            further[r, s] = most


@kernel
def _search(bounds: Bounds, evidence: Floats, offsets: Ints, width: int, trail: Trail, path: Ints) -> bool:
    """False as soon as a row is impossible, or a sequence has kept more than `width` entries a row."""
    return _search_each(bounds, evidence, offsets, width, trail, path)


@inlined
def _search_each(bounds: Bounds, evidence: Floats, offsets: Ints, width: int, trail: Trail, path: Ints) -> bool:
    for sequence in range(len(offsets) - 1):
        trail.state[0], trail.score[0], begin, end, leader = len(bounds.scores) - 1, 0.0, Index(0), Index(1), Index(0)
        for t in range(offsets[sequence], offsets[sequence + 1]):
            filled, leader = _advance(bounds, evidence[t], trail, begin, end, leader)
            if filled == end or filled > width * (t - offsets[sequence] + GRACE):
                return False
            begin, end = end, filled
        for t in range(offsets[sequence + 1] - 1, offsets[sequence] - 1, -1):
            path[t], leader = trail.state[leader], trail.parent[leader]
    return True


@inlined
def _advance(bounds: Bounds, row: Floats, trail: Trail, begin: Any, end: Any, leader: Any) -> tuple[Any, Any]:
    """Append the survivors among the moves from entries `begin` to `end`. Returns their end, and the best of them."""
    (following, scores, gains), (state, parent, score, entry_of) = bounds, trail
    # The leader's best move is a real path, so it serves as the rival that the others must keep up with.
    top, choice, lead = -np.inf, 0, state[leader]
    for k in range(len(row)):
        value = scores[lead, k] + row[k]
        choice, top = (k, value) if value > top else (choice, top)
    base, best, filled, hopes = score[leader], -np.inf, end, gains[following[lead, choice]]
    for entry in range(begin, end):
        source, behind = state[entry], score[entry] - base
        # An entry that was kept against an earlier rival may be hopeless against the one that turned out best.
        if behind + gains[lead, source] < -MARGIN:
            continue
        own, targets, needed = scores[source], following[source], top - behind - MARGIN
        for k in range(len(row)):
            if own[k] + row[k] + hopes[targets[k]] > needed:
                value, target = behind + own[k] + row[k], targets[k]
                place = entry_of[target]
                if not (end <= place < filled and state[place] == target):
                    place = entry_of[target] = filled
                    state[place], score[place], filled = target, -np.inf, Index(filled + 1)
                if value > score[place] or (value == score[place] and source < state[parent[place]]):
                    score[place], parent[place] = value, entry
                if value > best or (value == best and target < state[leader]):
                    best, leader = value, place
    return filled, leader
