"""What comes out of a block after the recursions: counts of moves, and rows of results."""

from typing import Any

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import every, lane_of, lane_sum, some
from hmmkit.engine.cpu.stages.lanes import HIGH, LOW, in_body
from hmmkit.engine.cpu.tiles import HALF, RUN, Sized, Tile, across, half, like, run
from hmmkit.engine.cpu.transposes import indices, put_column, put_rows

# The messages of this many targets stay in the cache while every source passes over them.
TARGET_BLOCK = 32


@inlined
def _add_block(alpha: Tile, message: Tile, i: int, j: int, pairs: Tile) -> None:
    last = alpha.columns - 1
    second, third, fourth = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    a = b = c = d = e = f = g = h = like(run(alpha, 0), 0.0)
    for t in range(len(alpha)):
        for lane in range(0, alpha.lanes, RUN):
            u, w = run(alpha, lane), run(message, lane)
            one, other = w[t + 1, j], w[t + 1, min(j + 1, last)]
            a, b = a + u[t, i] * one, b + u[t, i] * other
            c, d = c + u[t, second] * one, d + u[t, second] * other
            e, f = e + u[t, third] * one, f + u[t, third] * other
            g, h = g + u[t, fourth] * one, h + u[t, fourth] * other
    totals = (a, b), (c, d), (e, f), (g, h)
    for row in range(min(4, last + 1 - i)):
        pairs[i + row, j] += lane_sum(totals[row][0])
        if j < last:
            pairs[i + row, j + 1] += lane_sum(totals[row][1])


def add_pair_products(alpha: Sized, message: Sized, pairs: Tile) -> None:
    """pairs[i, j] += the sum over steps and lanes of alpha[t, i] * message[t + 1, j], for 4 x 2 states at a time."""
    for first in range(0, alpha.columns, TARGET_BLOCK):
        for i in range(0, alpha.columns, 4):
            for j in range(first, min(first + TARGET_BLOCK, alpha.columns), 2):
                _add_block(alpha, message, i, j, pairs)


def add_outer_products(alpha: Tile, message: Tile, pairs: Tile) -> None:
    """`add_pair_products` for one lane, for 4 x 8 states at a time. What is read past the last state is dropped."""
    size, w = alpha.columns, across(message)
    for i in range(0, size, 4):
        for j in range(0, size, 2 * RUN):
            a = b = c = d = e = f = g = h = like(w, 0.0)
            for t in range(len(alpha)):
                one, other = w[t + 1, j], w[t + 1, j + RUN]
                a, b = a + alpha[t, i] * one, b + alpha[t, i] * other
                c, d = c + alpha[t, i + 1] * one, d + alpha[t, i + 1] * other
                e, f = e + alpha[t, i + 2] * one, f + alpha[t, i + 2] * other
                g, h = g + alpha[t, i + 3] * one, h + alpha[t, i + 3] * other
            totals = (a, b), (c, d), (e, f), (g, h)
            for row in range(min(4, size - i)):
                for column in range(min(2 * RUN, size - j)):
                    pairs[i + row, j + column] += lane_of(totals[row][column // RUN], column % RUN)


def add_edge_products(moves: Sized, alpha: Tile, message: Tile, pairs: Sized) -> None:
    """`add_pair_products` for the graph's edges alone."""
    for j in range(alpha.columns):
        for position in range(moves.bounds[j, 0], moves.bounds[j + 1, 0]):
            i, total = moves.source[position, 0], like(alpha, 0.0)
            for t in range(len(alpha)):
                total += alpha[t, i] * message[t + 1, j]
            pairs[moves.edge[position, 0], 0] += lane_sum(total)


def edge_products(moves: Sized, alpha: Tile, message: Tile, products: Tile) -> None:
    """`add_edge_products` step by step: for each edge, and the move out of each step."""
    for t in range(len(alpha)):
        for j in range(alpha.columns):
            after = message[t + 1, j]
            for position in range(moves.bounds[j, 0], moves.bounds[j + 1, 0]):
                products[t, moves.edge[position, 0]] = alpha[t, moves.source[position, 0]] * after


def weigh_edges(weights: Tile, products: Tile) -> None:
    """Turn `edge_products` into the posteriors of the moves."""
    for t in range(len(products)):
        for edge in range(products.columns):
            products[t, edge] *= weights[t + 1, edge]


def add_first_states(posterior: Tile, counts: Sized) -> None:
    for j in range(0 if posterior.first else posterior.columns):
        counts[j, 0] += lane_sum(posterior[0, j])


def fold(states: Tile, column: Sized, columns: Tile) -> None:
    """Give each column the sum over its states."""
    for t in range(len(states)):
        for c in range(columns.columns):
            columns[t, c] = 0.0
        for j in range(states.columns):
            columns[t, column[j, 0]] += states[t, j]


def _writer(normalise: bool, turned: bool = False) -> Any:
    def write(lanes: Tile, rows: Sized, tile: Sized, out: Sized) -> None:
        for t in range(len(tile)):
            for lane in range(0, tile.lanes, HALF):
                own, cells, step = half(lanes, lane), half(tile, lane), tile.first + t
                total = cells[t, 0] if normalise else like(cells, 1.0)
                for j in range(1, tile.columns):
                    total += cells[t, j]
                inverse, inside = 1.0 / total, in_body(own, step)
                if every(inside) and turned:
                    for j in range(tile.columns):
                        put_column(out, indices(half(rows, lane), t, 0), j, cells[t, j] * inverse)
                    continue
                if every(inside):
                    put_rows(out, indices(half(rows, lane), t, 0), cells, t, inverse)
                    continue
                for n in range(cells.lanes if some(inside) else 0):
                    for j in range(tile.columns if own[0, LOW, n] <= step < own[0, HIGH, n] else 0):
                        row = rows[t, 0, lane + n]
                        out[(j, row) if turned else (row, j)] = cells[t, j, n] * lane_of(inverse, n)

    write.__qualname__ += f"_{normalise}_{turned}"
    return write


# Each writes the cells of the lanes' bodies to their rows of `out`: weights as a law, or one column as it is.
write_laws, write_values = _writer(True), _writer(False)
# Laws likewise, to an `out` that holds each state's column in one piece.
write_columns = _writer(True, True)
