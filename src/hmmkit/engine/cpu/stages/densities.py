"""The stages of the terms in core/terms.py, whose symbols these are. `values` is a tile of the rows' own numbers.

A `fill` stage writes a term's log-densities to `tile`. A `sum` stage adds to `out` under a tile of weights, which are
zero in cells that do not count.
"""

from typing import Any

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import dot, every, fused, lane_sum, where
from hmmkit.engine.cpu.stages.lanes import LISTED
from hmmkit.engine.cpu.tiles import HALF, Sized, Tile, half, like
from hmmkit.engine.cpu.transposes import add_to_rows, advanced, indices, looked_up, take_rows


def unpack(rows: Sized, x: Sized, values: Sized) -> None:
    for lane in range(0, rows.lanes, HALF):
        for t in range(len(rows)):
            take_rows(x, indices(half(rows, lane), t, 0), half(values, lane), t)


def add_rows(rows: Sized, weights: Tile, out: Tile) -> None:
    for t in range(len(rows)):
        add_to_rows(out, indices(rows, t, 0), weights, t)


def list_rows(lanes: Tile, rows: Sized, places: Sized) -> None:
    """Each cell's place in the list of the call's rows."""
    for t in range(len(rows)):
        places[t, 0] = rows[t, 0] + lanes[0, LISTED]


@inlined
def complete(values: Tile, t: int) -> Any:
    """The lanes whose row has no NaN."""
    total = values[t, 0]
    for d in range(1, values.columns):
        total += values[t, d]
    return total == total


def fill_table(rows: Sized, codes: Sized, table: Sized, tile: Sized) -> None:
    for lane in range(0, rows.lanes, HALF):
        own, last = half(rows, lane), len(rows) - 1
        if every(own[last, 0] - own[0, 0] == last):
            first = indices(own, 0, 0)
            for t in range(len(rows)):
                take_rows(table, looked_up(codes, advanced(first, t), 0), half(tile, lane), t)
            continue
        for t in range(len(rows)):
            take_rows(table, looked_up(codes, indices(own, t, 0), 0), half(tile, lane), t)


def sum_table(rows: Sized, codes: Sized, table: Tile, weights: Sized, out: Sized) -> None:
    """`out` may have a copy of the table for each of HALF lanes, so that their additions do not wait for each other."""
    apart = len(table) if len(out) > len(table) else 0
    for t in range(len(rows)):
        for lane in range(0, rows.lanes, HALF):
            add_to_rows(out, looked_up(codes, indices(half(rows, lane), t, 0), apart), half(weights, lane), t)


def fill_gaussian(values: Sized, mean: Sized, inverse_sd: Sized, constant: Sized, whole: Tile, tile: Tile) -> None:
    for c in range(0 if tile.first else len(mean)):
        for d in range(values.columns):
            whole[0, c] += constant[c, d]
    for t in range(len(tile)):
        if every(complete(values, t)):
            for c in range(len(mean)):
                z = (values[t, 0] - mean[c, 0]) * inverse_sd[c, 0]
                total = z * z
                for d in range(1, values.columns):
                    z = (values[t, d] - mean[c, d]) * inverse_sd[c, d]
                    total = fused(z, z, total)
                tile[t, c] = fused(total, -0.5, whole[0, c])
            continue
        for c in range(len(mean)):
            total = like(tile, 0.0)
            for d in range(values.columns):
                z = (values[t, d] - mean[c, d]) * inverse_sd[c, d]
                total += where(z == z, constant[c, d] - 0.5 * z * z, 0.0)
            tile[t, c] = total


def sum_gaussian(values: Sized, mean: Sized, weights: Tile, whole: Tile, out: Tile) -> None:
    count, zero = len(mean), like(weights, 0.0)
    for c in range(count):
        seen = zero
        for t in range(len(weights)):
            seen += weights[t, c]
        whole[0, c] = lane_sum(seen)
    for d in range(values.columns):
        for c in range(count):
            centre, first, second = mean[c, d], zero, zero
            for t in range(len(weights)):
                deviation = values[t, d] - centre
                weighted = weights[t, c] * deviation
                first, second = first + weighted, fused(weighted, deviation, second)
            weight, moment = whole[0, c], lane_sum(first)
            if moment != moment:
                seen = first = second = zero
                for t in range(len(weights)):
                    deviation = values[t, d] - centre
                    counted = where(deviation == deviation, weights[t, c], 0.0)
                    deviation = where(deviation == deviation, deviation, 0.0)
                    weighted = counted * deviation
                    seen, first, second = seen + counted, first + weighted, fused(weighted, deviation, second)
                weight, moment = lane_sum(seen), lane_sum(first)
            out[0, c * values.columns + d] += weight
            out[1, c * values.columns + d] += moment
            out[2, c * values.columns + d] += lane_sum(second)


def fill_quadratic(values: Sized, mean: Sized, whiten: Sized, constant: Sized, spare: Sized, tile: Tile) -> None:
    """`whiten` is [column, variable][row], so that its type can tell the number of rows."""
    size, rank = values.columns, whiten.columns
    for t in range(len(tile)):
        for lane in range(0, tile.lanes, HALF):
            x, deviation = half(values, lane), half(spare, lane)
            seen = complete(x, t)
            for c in range(len(mean)):
                for d in range(size):
                    deviation[0, d] = x[t, d] - mean[c, d]
                total = like(x, -0.0)
                if rank & 1:
                    for d in range(size - rank + 1):
                        total = fused(whiten[c * size + d, 0], deviation[0, d], total)
                    total *= total
                for r in range(rank & 1, rank, 2):
                    one = other = like(x, -0.0)
                    for d in range(size - rank + r + 1):
                        one = fused(whiten[c * size + d, r], deviation[0, d], one)
                        other = fused(whiten[c * size + d, r + 1], deviation[0, d], other)
                    d = size - rank + r + 1
                    other = fused(whiten[c * size + d, r + 1], deviation[0, d], other)
                    total = fused(one, one, fused(other, other, total))
                half(tile, lane)[t, c] = where(seen, fused(total, -0.5, constant[c, 0]), 0.0)


def blank_incomplete(values: Sized, present: Sized) -> None:
    """Turn a row that holds a NaN into zeros. `present` is zero there, and one elsewhere."""
    for t in range(len(values)):
        seen = complete(values, t)
        present[t, 0] = where(seen, 1.0, 0.0)
        for d in range(0 if every(seen) else values.columns):
            values[t, d] = where(seen, values[t, d], 0.0)


def sum_quadratic(
    values: Sized, present: Sized, mean: Sized, weights: Tile, deviation: Sized, totals: Tile, out: Tile
) -> None:
    """`totals` has a few lanes for each entry of the lower triangle, and is left at zero."""
    size, side = values.columns, values.columns + 1
    for c in range(len(mean)):
        for t in range(len(weights)):
            weight, entry = weights[t, c] * present[t, 0], 0
            for a in range(size):
                deviation[0, a] = values[t, a] - mean[c, a]
                weighted = weight * deviation[0, a]
                for b in range(a + 1):
                    totals[0, entry + b] = dot(weighted, deviation[0, b], totals[0, entry + b])
                totals[1, a] = dot(weighted, 1.0, totals[1, a])
                entry += a + 1
            totals[1, size] = dot(weight, 1.0, totals[1, size])
        for a in range(side):
            for b in range(a + 1):
                step, entry = (0, a * (a + 1) // 2 + b) if a < size else (1, b)
                out[c, a * side + b] += lane_sum(totals[step, entry])
                out[c, b * side + a] = out[c, a * side + b]
                totals[step, entry] = 0.0


def fill_linear(values: Sized, coefficients: Sized, tile: Tile) -> None:
    for t in range(len(tile)):
        seen = values[t, 0] == values[t, 0]
        for c in range(len(coefficients)):
            total = coefficients[c, 0] * values[t, 0]
            for d in range(1, values.columns):
                total = fused(coefficients[c, d], values[t, d], total)
            tile[t, c] = where(seen, total, 0.0)


def sum_linear(values: Sized, weights: Tile, out: Tile) -> None:
    for t in range(len(values)):
        seen = values[t, 0] == values[t, 0]
        for d in range(0 if every(seen) else values.columns):
            values[t, d] = where(seen, values[t, d], 0.0)
    for c in range(len(out)):
        for d in range(values.columns):
            total = like(weights, 0.0)
            for t in range(len(weights)):
                total = fused(weights[t, c], values[t, d], total)
            out[c, d] += lane_sum(total)
