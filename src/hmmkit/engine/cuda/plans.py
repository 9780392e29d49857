"""Cutting sequences into as many pieces as the card can run at once, and the table that tells kernels of them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.engine.cuda.runtime import xp
from hmmkit.engine.pieces import Pieces

# A piece takes STEPS steps from row FIRST, in its pass's direction. The first LEAD only forget a guess, which is then
# recorded at SEAM_IN; what the last step finds is recorded at SEAM_OUT. Seam 0 is no seam.
FIRST, LEAD, STEPS, SEAM_IN, SEAM_OUT, PIECE, SEQUENCE = range(7)
N_FIELDS = 7


class Bounds:
    """Offsets as the key of a cache. Hashing them all would take as long as a pass."""

    def __init__(self, offsets: Ints) -> None:
        self.offsets = offsets

    def __hash__(self) -> int:
        return hash((len(self.offsets), self.offsets.item(-1)))

    def __eq__(self, other: Any) -> bool:
        return self.offsets is other.offsets or np.array_equal(self.offsets, other.offsets)


class Plan(NamedTuple):
    table: Any  # on the card and flat: the longest piece first, and then empty ones to fill the last block
    blocks: int
    n_pieces: int
    heads: Ints  # each sequence's first piece, in a forward plan
    seam_sequences: Ints  # the sequence of each seam, from seam 1 on


@lru_cache(maxsize=4)
def first_rows(bounds: Bounds) -> Any:
    return xp.asarray(bounds.offsets[:-1])


@lru_cache(maxsize=16)
def plan_for(bounds: Bounds, overlap: int, slots: int, per_block: int, backward: bool) -> Plan:
    """A sequence's first piece has no lead, and takes that many more rows instead."""
    n_rows = bounds.offsets.item(-1)
    offsets = n_rows - bounds.offsets[::-1] if backward else bounds.offsets
    lengths = np.diff(offsets)
    rests = np.concatenate([[0], np.cumsum(np.maximum(lengths - overlap, 1))])
    # One piece too many would cost a second round, so each sequence is allowed a slot for its remainder.
    longest = -(-int(rests[-1]) // max(slots - len(lengths), slots // 2, 1))
    pieces = Pieces(rests, max(longest, overlap // 4))
    sequence = pieces.sequence
    first = offsets[sequence] + pieces.begin - rests[sequence]
    steps = pieces.end - pieces.begin + (lengths - np.diff(rests))[sequence]
    if backward:
        first, sequence = n_rows - 1 - first, len(lengths) - 1 - sequence
    lead, number = overlap * (pieces.seam_in > 0), np.arange(len(first))
    table = np.stack([first, lead, steps, pieces.seam_in, pieces.seam_out, number, sequence], 1, dtype=np.int64)
    table = np.pad(table[np.argsort(-steps, kind="stable")], ((0, -len(table) % per_block), (0, 0)))
    return Plan(xp.asarray(table.ravel()), len(table) // per_block, len(first), pieces.heads, sequence[lead > 0])
