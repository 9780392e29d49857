"""What comes out of a tile after the recursions: counts of moves, and rows of results."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import kernel
from hmmkit.engine.cpu.access import RUN, Tile, at, get, indices, like, load, load_run, put_rows, size_of, store, width
from hmmkit.engine.cpu.lanes import SEAM_IN, STEPS, extent
from hmmkit.engine.cpu.moves import Sparse
from hmmkit.engine.cpu.simd import LANES, lane_sum, log

BLOCK_STEPS = 16


@kernel
def add_pair_products(alpha: Tile, message: Tile, pairs: Floats) -> None:
    """pairs[i, j] += the sum over steps and lanes of alpha[t, i] * message[t + 1, j]. Its sides are multiples of 4.

    Blocks are repacked so that each state's numbers are contiguous, and then multiplied 4 x 2 states at a time.
    """
    size, padded = size_of(alpha), len(pairs)
    # Rows of an odd number of cache lines do not evict each other.
    left, right = np.zeros((padded, BLOCK_STEPS * LANES + 8)), np.zeros((padded, BLOCK_STEPS * LANES + 8))
    for begin in range(0, len(alpha) - 1, BLOCK_STEPS):
        count = min(BLOCK_STEPS, len(alpha) - 1 - begin)
        for t in range(count):
            for i in range(size):
                store(left, i, t * LANES, load(alpha, begin + t, i))
                store(right, i, t * LANES, load(message, begin + t + 1, i))
        for i in range(0, size, 4):
            for j in range(0, size, 2):
                a = b = c = d = e = f = g = h = load_run(left, 0, BLOCK_STEPS * LANES)
                for n in range(0, count * LANES, RUN):
                    one, other = load_run(right, j, n), load_run(right, j + 1, n)
                    value = load_run(left, i, n)
                    a, b = a + value * one, b + value * other
                    value = load_run(left, i + 1, n)
                    c, d = c + value * one, d + value * other
                    value = load_run(left, i + 2, n)
                    e, f = e + value * one, f + value * other
                    value = load_run(left, i + 3, n)
                    g, h = g + value * one, h + value * other
                for row, (one, other) in enumerate(((a, b), (c, d), (e, f), (g, h))):
                    store(pairs, i + row, j, load(pairs, i + row, j) + lane_sum(one))
                    store(pairs, i + row, j + 1, load(pairs, i + row, j + 1) + lane_sum(other))


@kernel
def add_few_pair_products(alpha: Tile, message: Tile, pairs: Floats) -> None:
    """`add_pair_products` for so few states that repacking would cost more than it saves."""
    size = size_of(alpha)
    for begin in range(1, len(alpha), 2 * BLOCK_STEPS):
        for i in range(size):
            for j in range(0, size, 2):
                one = other = like(alpha, 0.0)
                for t in range(begin, min(begin + 2 * BLOCK_STEPS, len(alpha))):
                    one += load(alpha, t - 1, i) * load(message, t, j)
                    other += load(alpha, t - 1, i) * load(message, t, min(j + 1, size - 1))
                store(pairs, i, j, load(pairs, i, j) + lane_sum(one))
                store(pairs, i, j + 1, load(pairs, i, j + 1) + lane_sum(other))


@kernel
def add_edge_products(moves: Sparse, alpha: Tile, message: Tile, pairs: Floats) -> None:
    """`add_pair_products` for the graph's edges alone."""
    block = BLOCK_STEPS if size_of(alpha) < 4096 else 4
    for begin in range(1, len(alpha), block):
        for j in range(size_of(alpha)):
            for position in range(at(moves.bounds, j), at(moves.bounds, j + 1)):
                i, total = at(moves.source, position), like(alpha, 0.0)
                for t in range(begin, min(begin + block, len(alpha))):
                    total += load(alpha, t - 1, i) * load(message, t, j)
                pairs[at(moves.edge, position)] += lane_sum(total)


@kernel
def edge_posteriors(moves: Sparse, alpha: Tile, message: Tile) -> None:
    """Turn each step's tile of move weights into the posteriors of those moves."""
    for t in range(len(alpha)):
        for j in range(size_of(alpha)):
            after = load(message, t, j)
            for position in range(at(moves.bounds, j), at(moves.bounds, j + 1)):
                edge, before = at(moves.edge, position), load(alpha, max(t - 1, 0), at(moves.source, position))
                store(moves.weights, t, edge, before * load(moves.weights, t, edge) * after)


@kernel
def add_first_states(lanes: Ints, posterior: Tile, counts: Floats) -> None:
    for group in range(len(lanes)):
        base, _ = extent(lanes, group)
        for lane in range(width(posterior)):
            if get(lanes, group, STEPS, lane) and not get(lanes, group, SEAM_IN, lane):
                for j in range(len(counts)):
                    counts[j] += get(posterior, base, j, lane)


@kernel
def spread(columns: Tile, column: Ints, states: Tile) -> None:
    """Give each state its column's value."""
    for t in range(len(states)):
        for j in range(len(column)):
            store(states, t, j, load(columns, t, at(column, j)))


@kernel
def fold(states: Tile, column: Ints, columns: Tile) -> None:
    """Give each column the sum over its states."""
    for t in range(len(states)):
        for c in range(columns.shape[1]):
            store(columns, t, c, 0.0)
        for j in range(len(column)):
            store(columns, t, at(column, j), load(columns, t, at(column, j)) + load(states, t, j))


@kernel
def write_laws(tile: Tile, slots: Any, out: Floats) -> None:
    """Normalise each cell's weights, and write them to its row of `out`."""
    for t in range(len(tile)):
        total = like(tile, 0.0)
        for j in range(size_of(tile)):
            total += load(tile, t, j)
        inverse = 1.0 / total
        for j in range(size_of(tile)):
            store(tile, t, j, load(tile, t, j) * inverse)
        put_rows(out, indices(slots, t, 0), tile, t)


@kernel
def write_logliks(scale: Tile, shift: Tile, slots: Any, out: Floats) -> None:
    for t in range(len(scale)):
        value = log(load(scale, t, 0))
        store(scale, t, 0, value + load(shift, t, 0) if len(shift) else value)
        put_rows(out, indices(slots, t, 0), scale, t)
