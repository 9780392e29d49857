"""Sequences that cross from one shard to the next.

A stretch of rows acts on messages through its transfer matrix: entry (i, k) is the log-probability of the rows and
of ending in state k, given state i at the row before. If its rows are all alike the stretch has forgotten its past,
and the message at the border follows from it alone. Otherwise the matrices are multiplied from shard to shard.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, add_statistics, log, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.errors import ImpossibleRow
from hmmkit.core.term_values import term_sums, term_values
from hmmkit.core.trellis import Expectation, Graph, Trellis
from hmmkit.engine import cpu
from hmmkit.engine.reference.blocks import Run
from hmmkit.engine.seams import BEST, SAFE, messages_agree

FIRST_WINDOW, GROWTH = 256, 4
# Multiplications in one call of the kernel, which Ctrl-C must wait for.
CALL_WORK = 2**26


class Passage(NamedTuple):
    """What a shard's part of a sequence passes on, in logs. `matrix` is there if either message could not be found."""

    forward: Floats | None
    backward: Floats | None
    matrix: Floats | None


class Ends(NamedTuple):
    """Log messages from other shards. None where the sequence truly begins or ends."""

    before: Floats | None = None  # forward, at the row before the first
    after: Floats | None = None  # backward, at the last row
    last: Floats | None = None  # forward, at the last row


def combined(logs: Floats, axis: int, best: bool = False) -> Floats:
    return logs.max(axis) if best else np.logaddexp.reduce(logs, axis)


def normalised(logs: Floats) -> Floats:
    total = combined(logs, 0)
    return logs - total if total > -np.inf else logs


def _arrivals(graph: Graph, row: int, before: Floats) -> tuple[Floats, Floats]:
    """The log-weight along each edge into `row`, and their sum at each state."""
    source, target, probs = graph.edges
    along = before[source] + log(probs if isinstance(probs, np.ndarray) else term_values(probs, np.array([row]))[0])
    total = np.full(graph.size, -np.inf)
    np.logaddexp.at(total, target, along)
    return along, total


def _stretch(trellis: Trellis, begin: int, end: int, ends: Ends, weight: Any = None) -> Trellis:
    """Its likelihood is that of the rows given `before`, times the mean of `after` at the last row."""
    first = None if ends.before is None else _arrivals(trellis.graph, begin, ends.before)[1]
    return Trellis(trellis.graph.between(first, ends.after), trellis.terms, np.array([begin, end]), weight)


@kernel
def _advance(messages: Floats, matrix: Floats, evidence: Floats, best: bool) -> None:
    """Take (R, N) log messages through (n, N) log evidence, up to a constant that all of them share.

    Every move must be at least SAFE. Then whatever underflows in a step is nothing beside what arrives in the next.
    """
    size, offsets = len(matrix), np.empty(len(messages))
    scaled, predicted = np.empty(size), np.empty(size)
    for r in range(len(messages)):
        offsets[r] = max(messages[r].max(), -1e308)
        for j in range(size):
            messages[r, j] = np.exp(messages[r, j] - offsets[r])
    for t in range(len(evidence)):
        top, common = max(evidence[t].max(), -1e308), max(offsets.max(), -1e308)
        for j in range(size):
            scaled[j] = np.exp(evidence[t, j] - top)
        for r in range(len(messages)):
            predicted.fill(0.0)
            for i in range(size):
                message = messages[r, i]
                for j in range(size):
                    along = message * matrix[i, j]
                    predicted[j] = max(predicted[j], along) if best else predicted[j] + along
            offsets[r] -= common
            if t == len(evidence) - 1:
                for j in range(size):
                    messages[r, j] = np.log(predicted[j]) + (evidence[t, j] - top) + offsets[r]
                continue
            total = 0.0
            for j in range(size):
                total += predicted[j] * scaled[j]
            offsets[r] += np.log(total)
            for j in range(size):
                messages[r, j] = predicted[j] * scaled[j] / total if total else 0.0


def _last_message(stretch: Trellis, best: bool) -> Floats:
    """The log-probability of the rows together with each last state, by the reference engine."""
    total, last = 0.0, stretch.graph.start
    for _, alpha, scale in Run(stretch).forward(best):
        total, last = total + scale.sum(), alpha[-1]
    return last + total


def _carried(trellis: Trellis, begin: int, end: int, befores: Floats, best: bool) -> Floats:
    """The log messages at the last row, from each of several at the row before the first, up to a shared constant."""
    matrix = trellis.graph.moves
    if not isinstance(matrix, np.ndarray) or matrix.min() < SAFE:
        return np.array([_last_message(_stretch(trellis, begin, end, Ends(before)), best) for before in befores])
    run, messages = Run(_stretch(trellis, begin, end, Ends())), befores.copy()
    step = max(1, CALL_WORK // (matrix.size * len(befores)))
    for block in run.blocks():
        evidence = run.evidence(block)
        for first in range(0, len(evidence), step):
            _advance(messages, read_only(matrix), evidence[first : first + step], best)
    return messages


def _transfer(trellis: Trellis, begin: int, end: int, best: bool) -> Floats:
    return _carried(trellis, begin, end, log(np.eye(trellis.graph.size)), best)


def _has_forgotten(matrix: Floats) -> bool:
    possible = matrix[matrix.max(1) > -np.inf]
    return bool(messages_agree(possible, possible[:1], BEST).all())


def passage(trellis: Trellis, begin: int, end: int, enters: bool, leaves: bool, best: bool) -> Passage:
    """Longer and longer windows are tried at each border, and the whole stretch only if none of them forgets."""
    forward = backward = None
    window = FIRST_WINDOW
    while window < (end - begin) // 2:
        if leaves and forward is None and _has_forgotten(tail := _transfer(trellis, end - window, end, best)):
            forward = tail[tail.max(1).argmax()]
        if enters and backward is None and _has_forgotten(head := _transfer(trellis, begin, begin + window, best)):
            backward = combined(head, 1, best)
        if leaves == (forward is not None) and enters == (backward is not None):
            return Passage(forward, backward, None)
        window *= GROWTH
    if not enters:
        first = _last_message(_stretch(trellis, begin, begin + 1, Ends()), best)
        last = first if end == begin + 1 else _carried(trellis, begin + 1, end, first[None], best)[0]
        return Passage(last, None, None)
    matrix = _transfer(trellis, begin, end, best)
    return Passage(forward, combined(matrix, 1, best) if not leaves or _has_forgotten(matrix) else backward, matrix)


class BorderEngine:
    """The CPU engine on one shard. Sequence s counts from row begins[s], and `ends` joins some to other shards."""

    def __init__(self, begins: Ints, ends: dict[int, Ends]) -> None:
        self.begins, self.ends = begins, ends

    def _parts(self, trellis: Trellis, backward: bool) -> Iterator[tuple[Trellis, Ends]]:
        """Each crossing sequence alone, and the runs of whole ones between them."""
        offsets, weights, done = trellis.offsets, trellis.weights, 0
        for sequence in [*sorted(self.ends), len(self.begins)]:
            if done < sequence:
                own = None if weights is None else weights[done:sequence]
                yield trellis._replace(offsets=offsets[done : sequence + 1], weights=own), Ends()
            if (ends := self.ends.get(sequence)) is not None:
                ends = ends if backward else Ends(ends.before)
                own = None if weights is None else weights[sequence : sequence + 1]
                yield _stretch(trellis, self.begins[sequence], offsets[sequence + 1], ends, own), ends
            done = sequence + 1

    def logliks(self, trellis: Trellis) -> Floats:
        return np.concatenate([cpu.logliks(part) for part, _ in self._parts(trellis, False)])

    def _by_row(self, query: Any, trellis: Trellis, backward: bool) -> Any:
        # A result has room for every row up to its part's end, so the last part's can take in the others.
        *earlier, last = (part for part, _ in self._parts(trellis, backward))
        try:
            out, done = query(last), 0
        except ImpossibleRow:
            for part in earlier:
                query(part)  # it is the first impossible row that must be named
            raise
        for part in earlier:
            begin, end = part.offsets[[0, -1]]
            query(part, out)
            out[done:begin], done = 0, end
        out[done : last.offsets[0]] = 0
        return out

    def step_logliks(self, trellis: Trellis) -> Floats:
        return self._by_row(cpu.step_logliks, trellis, False)

    def filter(self, trellis: Trellis) -> Floats:
        return self._by_row(cpu.filter, trellis, False)

    def smooth(self, trellis: Trellis) -> Floats:
        return self._by_row(cpu.smooth, trellis, True)

    def viterbi(self, trellis: Trellis) -> Ints:
        return self._by_row(cpu.viterbi, trellis, True)

    def expect(self, trellis: Trellis) -> Expectation:
        logliks, total, graph = [], None, trellis.graph
        for part, ends in self._parts(trellis, True):
            own, start, moves, sums = cpu.expect(part)
            if ends.after is not None and own[0] > -np.inf:
                own = own - combined(ends.last + ends.after, 0)
            if ends.before is not None:
                # Its first state is not a start: it is shared out among the moves across the border.
                row = int(part.offsets[0])
                along, arriving = _arrivals(graph, row, ends.before)
                target = graph.edges.target
                pairs = start[target] * np.exp(along - np.where(arriving > -np.inf, arriving, 0.0)[target])
                by_row: Any = graph.edges.probs
                across = (
                    term_sums(by_row, np.array([row]), pairs[None]) if graph.varies else graph.shaped_like_moves(pairs)
                )
                start, moves = np.zeros(graph.size), add_statistics(moves, across)
            logliks.append(own)
            total = add_statistics(total, (start, moves, sums))
        return Expectation(np.concatenate(logliks), *total)  # type: ignore[misc]
