"""Viterbi for higher-order chains that drops the histories which provably cannot win.

Two histories that go on through the same states meet the same evidence, and soon merge. So one can gain only a bounded
amount on the other, and if it is further behind than that, it is on no best path. Where the evidence is sharp, as in
tagging, few histories are left. Where it is not, the search gives up early and leaves the work to the engine.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.cpu.threads import in_parallel
from hmmkit.models.labelled import Steps, steps_of

FEW_EDGES, MOST_STATES, MOST_ROUNDS = 1000, 2048, 6
JOB_ROWS, LONGEST = 3200, 2**15
# The engine's vectors make it as quick as a search that keeps one history in this many.
WORTHWHILE = 10
# Far more than rounding, so that it never decides what is dropped.
MARGIN = 1e-6


class Bounds(NamedTuple):
    """The start is state N. A move that cannot happen has a score of minus infinity."""

    following: Ints  # (N + 1, K)
    scores: Floats  # (N + 1, K)
    gains: Floats  # (N + 1, N + 1): [r, s] is the most that a path now in s can gain on one now in r
    hopes: Floats  # (N + 1, K): [r, k] is the most that any move into state k can score and then gain on r


def _bounds(steps: Steps) -> Bounds | None:
    possible = steps.edge_of >= 0
    following = read_only(np.where(possible, steps.entered[steps.edge_of], 0), np.int64)
    scores = read_only(np.where(possible, log(steps.probs[steps.edge_of]), -np.inf))
    gains = np.zeros((len(scores), len(scores)))
    for _ in range(MOST_ROUNDS):
        further = np.empty_like(gains)
        _look_further(following, scores, gains, further)
        if np.array_equal(further, gains):
            hopes = np.stack(
                [(own + gains[:, into]).max(1) for own, into in zip(scores.T, following.T, strict=True)], 1
            )
            return Bounds(following, scores, read_only(gains), read_only(hopes))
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
    path, failed = np.empty(offsets[-1], np.int64), []

    def decode(span: tuple[int, int]) -> None:
        own = offsets[span[0] : span[1] + 1]
        if not failed:
            rows = np.arange(own[0], own[-1])
            first, *rest = (term_values(term, rows) for term in trellis.terms)
            evidence, width = read_only(sum(rest, first)), graph.size // WORTHWHILE + 1
            if not _search(bounds, evidence, read_only(own - own[0], np.int64), width, path[own[0] : own[-1]]):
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
def _search(bounds: Bounds, evidence: Floats, offsets: Ints, width: int, path: Ints) -> bool:
    """Each surviving history is an entry with a state, a score and the entry that it came from.

    False as soon as a row is impossible, or the rows so far have kept more than `width` entries each.
    """
    following, scores, gains, hopes = bounds
    size, n_states = scores.shape
    capacity = width * (np.diff(offsets).max() + 64) + size
    state, parent, score = np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
    entry_of = np.zeros(size, np.int64)
    for sequence in range(len(offsets) - 1):
        state[0], score[0], begin, end, leader = size - 1, 0.0, 0, 1, 0
        for t in range(offsets[sequence], offsets[sequence + 1]):
            if end > width * (t - offsets[sequence] + 64):
                return False
            # The leader's best move is a real path, so it serves as the rival that the others must keep up with.
            top, rival = -np.inf, 0
            for k in range(n_states):
                value = scores[state[leader], k] + evidence[t, k]
                if value > top:
                    top, rival = value, following[state[leader], k]
            best, filled, base = -np.inf, end, score[leader]
            for k in range(n_states):
                if hopes[rival, k] + evidence[t, k] < top - MARGIN:
                    continue
                # The best move into this state is a closer rival, since its history differs less.
                near, first = -np.inf, begin
                for entry in range(begin, end):
                    value = score[entry] + scores[state[entry], k]
                    first, near = entry if value > near else first, max(near, value)
                peer, lift = following[state[first], k], evidence[t, k] - base
                for entry in range(begin, end):
                    s = state[entry]
                    value, target = score[entry] + scores[s, k], following[s, k]
                    slack = min(value + gains[peer, target] - near, value + lift + gains[rival, target] - top)
                    if slack >= -MARGIN and value + lift > -np.inf:
                        value, place = value + lift, entry_of[target]
                        if not (end <= place < filled and state[place] == target):
                            place = entry_of[target] = filled
                            state[place], score[place], filled = target, -np.inf, filled + 1
                        if value > score[place] or (value == score[place] and s < state[parent[place]]):
                            score[place], parent[place] = value, entry
                        if value > best or (value == best and target < state[leader]):
                            best, leader = value, place
            if filled == end:
                return False
            begin, end = end, filled
        for t in range(offsets[sequence + 1] - 1, offsets[sequence] - 1, -1):
            path[t], leader = state[leader], parent[leader]
    return True
