"""Sequences that cross from one shard to the next. All of a shard's crossings are handled together.

If the rows of a stretch's transfer matrix are all alike, it has forgotten its past, and the message at the border
follows from it alone. Otherwise the matrices are multiplied from shard to shard.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, add_statistics, log
from hmmkit.core.term_values import term_sums
from hmmkit.core.trellis import Ends, Expectation, Trellis
from hmmkit.engine import cpu
from hmmkit.engine.seams import BEST, messages_agree
from hmmkit.engine.transfers import arrivals, from_start, transfers

# The first windows hold about this many rows in all, since fewer take no less time, and each holds at least this many.
FIRST_ROWS, LEAST_WINDOW, GROWTH = 512, 48, 3
# The first rows of the table of weights on ends.
FLAT, START, N_COMMON = range(3)


class Stretches:
    """A shard's sequences. The first ones enter it, and count from `begins`, after rows that lead into them."""

    def __init__(self, offsets: Ints, begins: Ints, leaving: Ints) -> None:
        self.offsets, self.begins, self.leaving = offsets, begins, leaving

    @cached_property
    def apart(self) -> tuple[Ints, Ints, Ints]:
        """With each lead as a sequence of its own: the offsets, where the real ones are, and the codes of the ends."""
        entering, sequences = np.arange(count := len(self.begins)), np.arange(len(self.offsets) - 1)
        offsets, real = np.insert(self.offsets, entering + 1, self.begins), sequences + np.minimum(sequences + 1, count)
        codes = np.full((len(offsets) - 1, 2), FLAT)
        codes[real, 0] = np.where(sequences < count, N_COMMON + sequences, START)
        codes[real[self.leaving], 1] = N_COMMON + count + np.arange(len(self.leaving))
        return offsets, real, codes


class Passage(NamedTuple):
    """What a shard passes on, in logs. For sequences that remember what entered, only their matrices tell."""

    forward: Floats  # for each that leaves
    backward: Floats  # for each that enters
    remembering: Ints  # positions among those that leave
    matrices: Floats


class Borders(NamedTuple):
    """Log messages from other shards."""

    before: Floats  # forward, at the row before the first of each sequence that enters
    last: Floats  # forward, at the last row of each that leaves
    after: Floats  # backward, at that row


def combined(logs: Floats, axis: int, best: bool = False) -> Floats:
    return logs.max(axis) if best else np.logaddexp.reduce(logs, axis)


def normalised(logs: Floats) -> Floats:
    total = combined(logs, 1)[:, None]
    return logs - np.where(total > -np.inf, total, 0.0)


def _forgetting(matrices: Floats) -> tuple[Bools, Floats]:
    """Whether each matrix's possible rows are all alike, and its largest row."""
    tops = matrices.max(2)
    largest = matrices[np.arange(len(tops)), tops.argmax(1)]
    return (messages_agree(matrices, largest[:, None], BEST) | (tops == -np.inf)).all(1), largest


def passage(trellis: Trellis, stretches: Stretches, best: bool, backward: bool) -> Passage:
    """Longer and longer windows are tried at each border, and a whole stretch only if none of them forgets."""
    leaving, n_entering, size = stretches.leaving, len(stretches.begins), trellis.graph.size
    begins, ends = np.concatenate([stretches.begins, trellis.offsets[n_entering:-1]]), trellis.offsets[1:]
    sent, sent_back = np.zeros((len(leaving), size)), np.zeros((n_entering, size))
    # The messages still to be found: forward, by position among those that leave, and backward.
    tails, heads = np.arange(len(leaving)), np.arange(n_entering * backward)
    window, lengths = max(LEAST_WINDOW, FIRST_ROWS // max(len(tails) + len(heads), 1)), ends - begins
    while True:
        at_end, at_start = tails[lengths[leaving[tails]] > 2 * window], heads[lengths[heads] > 2 * window]
        if not len(firsts := np.concatenate([ends[leaving[at_end]] - window, begins[at_start]])):
            break
        matrices, count = transfers(trellis, firsts, firsts + window, best), len(at_end)
        forgot, largest = _forgetting(matrices)
        sent[at_end], sent_back[at_start] = largest[:count], combined(matrices[count:], 2, best)
        tails, heads = np.setdiff1d(tails, at_end[forgot[:count]]), np.setdiff1d(heads, at_start[forgot[count:]])
        window *= GROWTH
    if len(opening := tails[leaving[tails] >= n_entering]):
        sent[opening] = from_start(trellis, begins[leaving[opening]], ends[leaving[opening]], best)
    if not len(whole := np.union1d(heads, leaving[tails[leaving[tails] < n_entering]])):
        return Passage(sent, sent_back, whole, np.empty((0, size, size)))
    matrices = transfers(trellis, begins[whole], ends[whole], best)
    (forgot, largest), leaves = _forgetting(matrices), np.isin(whole, leaving)
    sent[leaving.searchsorted(whole[leaves])], sent_back[whole] = largest[leaves], combined(matrices, 2, best)
    return Passage(sent, sent_back, leaving.searchsorted(whole[leaves & ~forgot]), matrices[leaves & ~forgot])


class BorderEngine:
    """The CPU engine on one shard, whose sequences `borders` join to other shards. Rows of leads hold no result."""

    def __init__(self, stretches: Stretches, borders: Borders) -> None:
        self.stretches, self.borders = stretches, borders
        self.offsets, self.real, self.codes = stretches.apart

    def _joined(self, trellis: Trellis, first: Floats | None = None) -> Trellis:
        graph, weights = trellis.graph, np.zeros(len(self.codes))
        first = arrivals(graph, self.stretches.begins, self.borders.before)[1] if first is None else first
        logs = np.vstack([np.zeros(graph.size), log(graph.start), first, self.borders.after])
        weights[self.real] = 1.0 if trellis.weights is None else trellis.weights
        return trellis._replace(graph=graph.between(Ends(self.codes, logs)), offsets=self.offsets, weights=weights)

    def logliks(self, trellis: Trellis) -> Floats:
        return cpu.logliks(self._joined(trellis))[self.real]

    def step_logliks(self, trellis: Trellis) -> Floats:
        return cpu.step_logliks(self._joined(trellis))

    def filter(self, trellis: Trellis, by_column: bool = False) -> Floats:
        return cpu.filter(self._joined(trellis), by_column)

    def smooth(self, trellis: Trellis, by_column: bool = False) -> Floats:
        return cpu.smooth(self._joined(trellis), by_column)

    def viterbi(self, trellis: Trellis) -> Ints:
        """The messages single out the states of the best path."""
        return cpu.viterbi(self._joined(trellis))

    def expect(self, trellis: Trellis) -> Expectation:
        graph, rows, (before, last, after) = trellis.graph, self.stretches.begins, self.borders
        along, first = arrivals(graph, rows, before)
        logliks, starts, moves, sums = cpu.expect(self._joined(trellis, first))
        # The likelihood of a stretch came out multiplied by the mean of `after` at its last row.
        logliks, means = logliks[self.real], combined(last + after, 1)
        logliks[self.stretches.leaving] -= np.where(means > -np.inf, means, 0.0)
        if len(rows):
            # The first state of a sequence that enters is not a start: it is shared out among the moves into it.
            target, by_row = graph.edges.target, graph.edges.probs
            shares = np.exp(along - np.where(first > -np.inf, first, 0.0)[:, target])
            pairs: Any = starts[N_COMMON : N_COMMON + len(rows), target] * shares
            across = term_sums(by_row, rows, pairs) if graph.varies else graph.shaped_like_moves(pairs.sum(0))  # type: ignore[arg-type]
            moves = add_statistics(moves, across)
        return Expectation(logliks, starts[START], moves, sums)
