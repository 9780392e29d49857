"""How threads share the work of a step.

A piece of a sequence belongs to a team of `lanes` threads, and lane l keeps states l, l + lanes, ... in registers. With
few states a team is one thread. The helpers here are all that the recursions need to know of the difference.

Every thread of a block must call each helper together, since they hold barriers. Each ends with a barrier if it has
used the block's shared memory, which is then free for the next.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.engine.cuda.runtime import MULTIPROCESSORS, SIMULATED, block, device

# Up to this many states, one thread runs a piece alone.
FEW = 16
# The threads that a block aims at, and the most that it may have if each is to get 255 registers.
THREADS, MOST_THREADS = (2, 4) if SIMULATED else (64, 256)
WARP = 1 if SIMULATED else 32
# The product goes in tiles of this many rows and columns of the matrix, and hands in this many pieces at a time.
TILE = 4


class Team(NamedTuple):
    size: int  # N
    lanes: int
    held: int  # states in each lane
    pieces: int  # in a block
    # In the product, the pieces that each loaded entry serves, and the number of threads that share a column's sum.
    depth: int = 1
    slices: int = 1

    @property
    def width(self) -> int:
        """N with its padding."""
        return self.lanes * self.held

    @property
    def threads(self) -> int:
        return self.lanes * self.pieces

    @property
    def pitch(self) -> int:
        """Room for a lone thread's states and their row. It is odd, so that neighbours use different banks."""
        return self.size + 1 | 1

    @property
    def cells(self) -> int:
        """The doubles of shared memory in a block."""
        return self.size**2 + self.threads * self.pitch if self.lanes == 1 else self.threads * TILE * TILE

    @property
    def slots(self) -> int:
        """The pieces that the card runs at once, if each multiprocessor has registers for MOST_THREADS."""
        return MULTIPROCESSORS * max(1, MOST_THREADS // (-(-self.threads // WARP) * WARP)) * self.pieces


def product_team(size: int, deep: bool) -> Team:
    """A `deep` team runs twice the pieces for each reading of the matrix, which pays if there are enough of them."""
    if size <= FEW:
        return Team(size, 1, size, THREADS)
    width = -(-size // TILE**2) * TILE**2
    slices = 4 if size <= 256 else 2 if size <= 512 else 1
    depth = 2 * TILE if deep and slices > 1 else TILE
    held = TILE * depth // slices
    return Team(size, width // held, held, depth * max(1, 2 * THREADS // width), depth, slices)


def tracing_team(size: int) -> Team:
    lanes = 1 if size <= FEW else min(32, -(-size // 8))
    return Team(size, lanes, -(-size // lanes), max(1, THREADS // lanes))


@device
def own_thread() -> int:
    """The mask changes nothing, but shows the compiler that no index made from this needs wrapping round."""
    return block.threadIdx.x & 1023


@device
def _added(a: float, b: float) -> float:
    return a + b


@device
def larger(a: float, b: float) -> float:
    """`a`, if `b` is NaN."""
    return b if b > a else a


@cache
def reducer(lanes: int, best: bool) -> Any:
    """The sum, or the largest, of one value from each lane. All lanes get the same bits."""
    combine, strands = larger if best else _added, min(lanes, 4)

    def reduced(value: float, shared: Any, thread: int) -> float:
        if lanes == 1:
            return value
        shared[thread] = value
        block.syncthreads()
        # Several running results, so that each addition need not wait for the one before.
        first, results = thread - thread % lanes, block.local.array(strands, np.float64)
        for lane in range(strands):
            results[lane] = shared[first + lane]
        for lane in range(strands, lanes):
            results[lane % strands] = combine(results[lane % strands], shared[first + lane])
        value = results[0]
        for lane in range(1, strands):
            value = combine(value, results[lane])
        block.syncthreads()
        return value

    return device(reduced)


@cache
def writer(team: Team) -> Any:
    """Write a team's values to a row of a flat (T, N) array, unless the row is negative."""
    size, lanes, held, threads, pitch = team.size, team.lanes, team.held, team.threads, team.pitch

    def side_by_side(out: Any, row: int, values: Any, shared: Any, thread: int) -> None:
        for q in range(held):
            state = thread % lanes + q * lanes
            if row >= 0 and state < size:
                out[row * size + state] = values[q]

    def through_shared(out: Any, row: int, values: Any, shared: Any, thread: int) -> None:
        # Alone, neighbouring threads would write far apart, and each store would fill a quarter of a memory sector.
        own = size * size + thread * pitch
        for j in range(size):
            shared[own + j] = values[j]
        shared[own + size] = row * size
        block.syncthreads()
        for turn in range(size):
            cell = thread + turn * threads
            theirs, j = size * size + cell // size * pitch, cell % size
            place, value = np.int64(shared[theirs + size]), shared[theirs + j]
            if place >= 0:
                out[place + j] = value
        block.syncthreads()

    return device(through_shared if lanes == 1 else side_by_side)


@cache
def multiplier(team: Team, best: bool) -> tuple[Any, Any]:
    """`begin(matrix, shared, thread)`, once; and then `product(matrix, message, out, shared, thread, step)`.

    That makes out = message @ matrix or, with `best`, the same with sums for products and the largest for the sum. The
    matrix is flat, and padded to the team's width with moves that cannot happen.
    """
    combine, nothing = (larger, -np.inf) if best else (_added, 0.0)
    size, threads, alone = team.size, team.threads, team.lanes == 1

    @device
    def extended(total: float, message: float, move: float) -> float:
        return larger(total, message + move) if best else total + message * move

    def begin(matrix: Any, shared: Any, thread: int) -> None:
        if alone:
            for cell in range(thread, size * size, threads):
                shared[cell] = matrix[cell]

    def product_alone(matrix: Any, message: Any, out: Any, shared: Any, thread: int, step: int) -> None:
        # This also stops the compiler from keeping the whole matrix in registers, of which there are too few.
        block.syncthreads()
        for j in range(size):
            out[j] = nothing
        for i in range(size):
            for j in range(size):
                out[j] = extended(out[j], message[i], shared[i * size + j])

    return device(begin), device(product_alone if alone else _tiled_product(team, extended, combine, nothing))


def _tiled_product(team: Team, extended: Any, combine: Any, nothing: float) -> Any:
    """The teams of `depth` pieces pool their threads. Each thread takes TILE columns and a slice of the rows for all of
    those pieces, so that an entry of the matrix is used `depth` times and one of a message TILE times."""
    lanes, held, depth, slices, width = team.lanes, team.held, team.depth, team.slices, team.width
    spread, stride = width // TILE, slices * TILE
    batches, n_entries, n_sums = width // stride, TILE * TILE, depth * TILE

    @device
    def fetch(matrix: Any, corner: int, entries: Any) -> None:
        for u in range(TILE):
            for c in range(TILE):
                entries[u * TILE + c] = matrix[corner + u * width + c * spread]

    def product(matrix: Any, message: Any, out: Any, shared: Any, thread: int, step: int) -> None:
        piece, lane = thread // lanes, thread % lanes
        pool, part, column = piece // depth, thread // spread % slices, thread % spread
        for q in range(held):
            shared[piece * width + lane + q * lanes] = message[q]
        sums = block.local.array(n_sums, np.float64)
        entries, coming = block.local.array(n_entries, np.float64), block.local.array(n_entries, np.float64)
        for cell in range(n_sums):
            sums[cell] = nothing
        # Odd steps go up the matrix, and so begin with the rows that the step before has left in the cache.
        i, onward = (part * TILE + width - stride, -stride) if step & 1 else (part * TILE, stride)
        fetch(matrix, i * width + column, coming)
        block.syncthreads()
        for batch in range(batches):
            for cell in range(n_entries):
                entries[cell] = coming[cell]
            following = i + onward if batch < batches - 1 else i
            fetch(matrix, following * width + column, coming)
            # Left alone, the compiler would fetch after the sums, and then have nothing to do while it waits.
            block.syncwarp()
            corner = pool * depth * width + (i & 1020)  # the same as i, which is now known to be a small multiple of 4
            for u in range(TILE):
                for r in range(depth):
                    weight = shared[corner + r * width + u]
                    for c in range(TILE):
                        sums[r * TILE + c] = extended(sums[r * TILE + c], weight, entries[u * TILE + c])
            i = following
        for turn in range(depth // TILE):
            block.syncthreads()
            for r in range(TILE):
                place = ((pool * slices + part) * TILE + r) * width + column
                for c in range(TILE):
                    shared[place + c * spread] = sums[(turn * TILE + r) * TILE + c]
            block.syncthreads()
            if piece % depth // TILE == turn:
                place = (pool * stride + piece % TILE) * width + lane
                for q in range(held):
                    total = shared[place + q * lanes]
                    for other in range(1, slices):
                        total = combine(total, shared[place + other * TILE * width + q * lanes])
                    out[q] = total
        block.syncthreads()

    return product
