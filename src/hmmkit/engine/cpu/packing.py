"""Packing pieces of sequences into tiles and jobs.

Nothing here depends on the number of threads, so neither does the order of any sum.
"""

from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.engine.cpu import lanes as field
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.pieces import Pieces

# A tile aims at the first size, which balances the cache against Python's cost per call, and stops at the second.
TILE_BYTES, TILE_LIMIT = 2**21, 2**24
# Work, in multiplications or the like, that is worth handing to another thread.
THREAD_WORK = 2**20


class Shape(NamedTuple):
    """What packing needs to know of a model."""

    columns: int  # of its widest tile
    work: int  # for one row
    max_jobs: int
    lane_cost: int  # a step of all lanes costs about as much as this many steps of one

    def steps(self, size: int, lanes: int) -> int:
        """How many steps fill `size` bytes."""
        return max(1, size // (8 * lanes * (self.columns + 1)))


class TilePlan(NamedTuple):
    lanes: Ints  # the table that `engine.cpu.lanes` describes
    steps: int


class Job(NamedTuple):
    pieces: Ints
    tiles: list[TilePlan]


class Packer(Pieces):
    def __init__(self, offsets: Ints, longest: int) -> None:
        super().__init__(offsets, longest)
        self._packed: dict[object, list[Job]] = {}

    def every_job(self, shape: Shape, lead: int, trail: int) -> list[Job]:
        """`jobs` for all the pieces, which a fit asks for again at every update."""
        key = (shape, lead, trail)
        if (jobs := self._packed.get(key)) is None:
            self._packed = dict(list(self._packed.items())[-3:])
            jobs = self._packed[key] = self.jobs(self.all, shape, lead, trail)
        return jobs

    def jobs(self, chosen: Ints, shape: Shape, lead: int, trail: int) -> list[Job]:
        """Pieces of like length share a group. They overlap their neighbours by `lead` and `trail` rows."""
        sequence, begin, end = self.sequence[chosen], self.begin[chosen], self.end[chosen]
        first = np.maximum(begin - lead, self.offsets[sequence])
        steps = np.minimum(end + trail, self.offsets[sequence + 1]) - first
        table = np.zeros((len(chosen), field.N_FIELDS), np.int64)
        table[:, field.FIRST :] = np.stack(
            [first, begin - first, end - first, steps, chosen, self.seam_in[chosen], self.seam_out[chosen]], 1
        )
        table = table[np.argsort(-steps, kind="stable")]
        steps = table[:, field.STEPS]
        # A piece goes alone if it would not fit a tile of lanes, or if too little else is there to fill them.
        following = np.concatenate([np.cumsum(steps[::-1])[::-1], np.zeros(LANES, np.int64)])
        # A single group also leaves the other threads idle.
        idling = len(steps) <= LANES and following[0] * shape.work > 2 * THREAD_WORK
        worthwhile = following[:-LANES] - following[LANES:] >= shape.lane_cost * (1 + idling) * steps
        worthwhile &= steps <= shape.steps(TILE_LIMIT, LANES)
        alone = int(np.argmax(worthwhile)) if worthwhile.any() and following[0] * shape.work > 2**15 else len(steps)
        tiles = _tiles(table[:alone], shape, 1) + _tiles(table[alone:], shape, LANES)
        count = min(len(tiles), shape.max_jobs)
        return [
            Job(np.concatenate([_pieces_in(tile) for tile in tiles[n::count]]), tiles[n::count]) for n in range(count)
        ]


def _pieces_in(tile: TilePlan) -> Ints:
    return tile.lanes[:, field.PIECE][tile.lanes[:, field.STEPS] > 0]


def _tiles(table: Ints, shape: Shape, lanes: int) -> list[TilePlan]:
    if not len(table):
        return []
    spans = table[::lanes, field.STEPS]
    if lanes > 1:
        padded = np.zeros((len(spans) * lanes, field.N_FIELDS), np.int64)
        padded[: len(table)] = table
        table = np.ascontiguousarray(padded.reshape(-1, lanes, field.N_FIELDS).transpose(0, 2, 1))
    total = int(spans.sum())
    count = -(-total // shape.steps(TILE_BYTES, lanes))
    if total * lanes * shape.work > 2 * THREAD_WORK:
        count += count & 1
    middles = np.cumsum(spans) - spans / 2
    starts = np.unique(np.searchsorted(middles, np.arange(count) * (total / count))).tolist()
    tiles = []
    for begin, end in zip(starts, [*starts[1:], len(spans)], strict=True):
        if begin < end:
            own, span = table[begin:end].copy(), spans[begin:end]
            own[:, field.BASE].T[...], own[:, field.SPAN].T[...] = np.cumsum(span) - span, span
            tiles.append(TilePlan(own, int(span.sum())))
    return tiles
