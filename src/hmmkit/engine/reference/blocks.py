"""A run of whole sequences, cut into blocks small enough that only the forward messages are ever held in full."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, log
from hmmkit.core.errors import ImpossibleRow
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Trellis
from hmmkit.engine.reference import recursions

BLOCK_CELLS = 2**17


class Block(NamedTuple):
    span: slice  # its positions in the run
    rows: Ints
    sequence: Ints  # of each row, as a position in the run
    first: Bools
    last: Bools


class Run:
    """Some of a trellis's sequences, all by default, laid end to end."""

    def __init__(self, trellis: Trellis, sequences: Ints | None = None, path: Ints | None = None) -> None:
        self.trellis, self.graph, self.path = trellis, trellis.graph, path
        self.sequences = np.arange(len(trellis.offsets) - 1) if sequences is None else sequences
        self.begins = trellis.offsets[self.sequences]
        self.offsets = np.concatenate([[0], np.cumsum(trellis.offsets[self.sequences + 1] - self.begins)])
        self.n_rows = int(self.offsets[-1])
        self.edges = edges = self.graph.edges
        if "reference" not in self.graph.layouts:
            order = np.lexsort((edges.source, edges.target))
            bounds = np.searchsorted(edges.target[order], np.arange(self.graph.size + 1))
            logs = np.empty((0, 0)) if self.graph.varies else log(np.asarray(edges.probs)[order])[None]
            moves = recursions.Moves(bounds, edges.source[order].astype(np.int64), logs)
            self.graph.layouts["reference"] = order, moves
        self.order, self._moves = self.graph.layouts["reference"]

    def blocks(self, reverse: bool = False) -> Iterator[Block]:
        width = max(self.graph.size, len(self.order) if self.graph.varies else 0)
        step = max(1, BLOCK_CELLS // width)
        for begin in range(0, self.n_rows, step)[:: -1 if reverse else 1]:
            yield self.block(begin, min(begin + step, self.n_rows))

    def block(self, begin: int, end: int) -> Block:
        positions = np.arange(begin, end)
        sequence = np.searchsorted(self.offsets, positions, side="right") - 1
        within = positions - self.offsets[sequence]
        last = positions == self.offsets[sequence + 1] - 1
        return Block(slice(begin, end), self.begins[sequence] + within, sequence, within == 0, last)

    def moves(self, block: Block) -> recursions.Moves:
        if not self.graph.varies:
            return self._moves
        term: Any = self.edges.probs
        return self._moves._replace(logs=np.ascontiguousarray(log(term_values(term, block.rows)[:, self.order])))

    def evidence(self, block: Block) -> Floats:
        """(n, N) log-densities."""
        total = np.zeros((len(block.rows), self.graph.n_columns))
        for term in self.trellis.terms:
            total += term_values(term, block.rows)
        if self.graph.column is not None:
            total = total.take(self.graph.column, axis=1)
        if (ends := self.graph.ends) is not None:
            for side, rows in enumerate((block.first, block.last)):
                total[rows] += ends.logs[ends.codes[self.sequences[block.sequence[rows]], side]]
        if self.path is not None:
            total[self.path[block.rows, None] != np.arange(self.graph.size)] = -np.inf
        return total

    def first_states(self, block: Block, posterior: Floats) -> Floats:
        if (ends := self.graph.ends) is None:
            return posterior[block.first].sum(0)
        counts = np.zeros(ends.logs.shape)
        np.add.at(counts, ends.codes[self.sequences[block.sequence[block.first]], 0], posterior[block.first])
        return counts

    def forward(self, best: bool = False, keep: Floats | None = None) -> Iterator[tuple[Block, Floats, Floats]]:
        """Each block with its log messages and log normalisers. The messages also go to keep[1:], if it is given."""
        before, start = np.zeros(self.graph.size), log(self.graph.start)
        for block in self.blocks():
            count = len(block.rows)
            alpha = np.empty((count + 1, len(start))) if keep is None else keep[block.span.start : block.span.stop + 1]
            alpha[0], scale = before, np.empty(count)
            recursions.forward(self.moves(block), start, block.first, self.evidence(block), alpha, scale, best)
            before = alpha[-1]
            yield block, alpha[1:], scale

    def messages(self, best: bool = False) -> tuple[Floats, Floats]:
        """All log messages, after one spare row, and all log normalisers. Every sequence must be possible."""
        alpha, scales = np.empty((self.n_rows + 1, self.graph.size)), np.empty(self.n_rows)
        for block, _, scale in self.forward(best, alpha):
            require_possible(block, scale)
            scales[block.span] = scale
        return alpha, scales

    def backward(self, alpha: Floats, weights: Floats, by_row: bool) -> Iterator[tuple[Block, Floats, Floats]]:
        """Each block, last first, with its states' posteriors and its edges', summed or by row. Overwrites `alpha`."""
        for block in self.blocks(reverse=True):
            pairs = np.zeros((len(block.rows) if by_row else 1, len(self.order)))
            held = alpha[block.span.start : block.span.stop + 1]
            recursions.backward(self.moves(block), block.first, block.last, weights[block.sequence], held, pairs)
            yield block, held[1:], pairs.take(np.argsort(self.order), axis=1)


def require_possible(block: Block, scale: Floats) -> None:
    if np.isneginf(scale).any():
        raise ImpossibleRow(int(block.rows[np.argmax(np.isneginf(scale))]))
