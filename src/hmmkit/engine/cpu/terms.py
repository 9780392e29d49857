"""Terms on tiles. `rows` is a tile of data rows; C counts a term's columns and D its variables.

Each kind of term registers `fill` and `sums`. A kernel takes the term's arrays as a plain tuple.
"""

from functools import singledispatch
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Statistics, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.terms import Computed, Gaussian, Linear, Quadratic, Table
from hmmkit.engine.cpu.access import (
    Tile,
    add_from_rows,
    add_to_rows,
    get,
    indices,
    like,
    load,
    looked_up,
    scratch,
    size_of,
    store,
    take_column,
    take_rows,
)
from hmmkit.engine.cpu.simd import every, fused, lane_sum, where

# Sums are kept in registers over this many steps, whose data stay in the cache meanwhile.
BLOCK_STEPS = 32


@singledispatch
def fill(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    """Write the term's values into a tile of C columns, or add them to it."""
    raise TypeError(f"the CPU engine has no kernel for a {type(term).__name__} term")


@singledispatch
def sums(term: Any, rows: Tile, weights: Tile) -> Statistics:
    """The term's sums under a tile of weights, which are zero in cells that do not count."""
    raise TypeError(f"the CPU engine has no kernel for a {type(term).__name__} term")


def arrays(term: Any) -> tuple[Any, ...]:
    """Contiguous and read-only, so that a kernel compiles once whatever the arrays' origin."""
    return tuple([read_only(array, None) for array in term])


@inlined
def emit(tile: Tile, t: int, c: int, value: Any, add: bool) -> None:
    store(tile, t, c, load(tile, t, c) + value if add else value)


@inlined
def unpack(x: Floats, rows: Tile, t: int, values: Tile, step: int) -> Any:
    """Bring a step's data into values[step]. Returns the lanes whose row has no NaN."""
    if x.shape[1] == 1:
        take_column(x, indices(rows, t, 0), values, step, 0, False)
        return load(values, step, 0) == load(values, step, 0)
    take_rows(x, indices(rows, t, 0), values, step)
    total = like(values, 0.0)
    for d in range(x.shape[1]):
        total += load(values, step, d)
    return total == total


@kernel
def _fill_table(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    codes, values = term
    for t in range(len(tile)):
        entries = looked_up(codes, indices(rows, t, 0))
        if add:
            add_from_rows(values, entries, tile, t)
        else:
            take_rows(values, entries, tile, t)


@kernel
def _sum_table(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    for t in range(len(weights)):
        add_to_rows(out, looked_up(term[0], indices(rows, t, 0)), weights, t)


@kernel
def _fill_gaussian(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    x, mean, inverse_sd, constant = term
    size = x.shape[1]
    values, whole = scratch(tile, 1, size), np.empty((len(mean), 1))
    for c in range(len(mean)):
        whole[c, 0] = 0.0
        for d in range(size):
            whole[c, 0] += constant[c, d]
    for t in range(len(tile)):
        if size == 1:
            take_column(x, indices(rows, t, 0), values, 0, 0, False)
            value = load(values, 0, 0)
            if every(value == value):
                for c in range(size_of(tile)):
                    z = (value - load(mean, c, 0)) * load(inverse_sd, c, 0)
                    emit(tile, t, c, fused(z * z, -0.5, load(whole, c, 0)), add)
                continue
        elif every(unpack(x, rows, t, values, 0)):
            for c in range(len(mean)):
                total = like(tile, 0.0)
                for d in range(size):
                    z = (load(values, 0, d) - load(mean, c, d)) * load(inverse_sd, c, d)
                    total = fused(z, z, total)
                emit(tile, t, c, fused(total, -0.5, load(whole, c, 0)), add)
            continue
        for c in range(len(mean)):
            total = like(tile, 0.0)
            for d in range(size):
                z = (load(values, 0, d) - load(mean, c, d)) * load(inverse_sd, c, d)
                total += where(z == z, load(constant, c, d) - 0.5 * z * z, 0.0)
            emit(tile, t, c, total, add)


@kernel
def _sum_gaussian(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    x, mean, _, _ = term
    # An odd stride, and a state's weights side by side, keep a block's cells from evicting each other.
    values, own = scratch(weights, BLOCK_STEPS, x.shape[1] | 1), scratch(weights, 1, BLOCK_STEPS)
    zero = like(weights, 0.0)
    for begin in range(0, len(weights), BLOCK_STEPS):
        count, complete = min(BLOCK_STEPS, len(weights) - begin), True
        for t in range(count):
            complete &= every(unpack(x, rows, begin + t, values, t))
        for c in range(len(mean)):
            seen = zero
            for t in range(count):
                store(own, 0, t, load(weights, begin + t, c))
                seen += load(own, 0, t)
            whole = lane_sum(seen)
            for d in range(x.shape[1]):
                centre, first, second = load(mean, c, d), zero, zero
                if complete:
                    for t in range(count):
                        deviation = load(values, t, d) - centre
                        weighted = load(own, 0, t) * deviation
                        first, second = first + weighted, fused(weighted, deviation, second)
                else:
                    seen = zero
                    for t in range(count):
                        deviation = load(values, t, d) - centre
                        weight = where(deviation == deviation, load(own, 0, t), 0.0)
                        deviation = where(deviation == deviation, deviation, 0.0)
                        weighted = weight * deviation
                        seen, first, second = seen + weight, first + weighted, fused(weighted, deviation, second)
                    whole = lane_sum(seen)
                out[0, c, d] += whole
                out[1, c, d] += lane_sum(first)
                out[2, c, d] += lane_sum(second)


@kernel
def _fill_quadratic(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    x, mean, whiten, constant = term
    size, rank = x.shape[1], len(whiten) // len(mean)
    values, deviation = scratch(tile, 1, size), scratch(tile, 1, size)
    for t in range(len(tile)):
        complete = unpack(x, rows, t, values, 0)
        for c in range(len(mean)):
            for d in range(size):
                store(deviation, 0, d, load(values, 0, d) - load(mean, c, d))
            total = like(tile, 0.0)
            if rank & 1:
                for d in range(size - rank + 1):
                    total = fused(load(whiten, c * rank, d), load(deviation, 0, d), total)
                total *= total
            for r in range(rank & 1, rank, 2):
                one = other = like(tile, 0.0)
                for d in range(size - rank + r + 2):
                    value = load(deviation, 0, d)
                    one = fused(load(whiten, c * rank + r, d), value, one)
                    other = fused(load(whiten, c * rank + r + 1, d), value, other)
                total = fused(one, one, fused(other, other, total))
            emit(tile, t, c, where(complete, fused(total, -0.5, get(constant, c, 0, 0)), 0.0), add)


@kernel
def _sum_quadratic(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    x, mean = term[0], term[1]
    size = x.shape[1]
    values, present = scratch(weights, BLOCK_STEPS, size), scratch(weights, BLOCK_STEPS, 1)
    deviation, weighted = scratch(weights, size + 1, BLOCK_STEPS + 1), scratch(weights, 1, BLOCK_STEPS)
    for begin in range(0, len(weights), BLOCK_STEPS):
        count = min(BLOCK_STEPS, len(weights) - begin)
        for t in range(count):
            store(present, t, 0, where(unpack(x, rows, begin + t, values, t), 1.0, 0.0))
            store(deviation, size, t, load(present, t, 0))
        for c in range(len(mean)):
            for t in range(count):
                complete = load(present, t, 0) > 0.0
                for d in range(size):
                    store(deviation, d, t, where(complete, load(values, t, d) - load(mean, c, d), 0.0))
            for a in range(size + 1):
                for t in range(count):
                    store(weighted, 0, t, load(weights, begin + t, c) * load(deviation, a, t))
                for b in range(0, a + 1, 2):
                    one = other = like(weights, 0.0)
                    for t in range(count):
                        one = fused(load(weighted, 0, t), load(deviation, b, t), one)
                        other = fused(load(weighted, 0, t), load(deviation, min(b + 1, a), t), other)
                    out[c, a, b] += lane_sum(one)
                    if b < a:
                        out[c, a, b + 1] += lane_sum(other)
    for c in range(len(mean)):
        for a in range(size + 1):
            for b in range(a):
                out[c, b, a] = out[c, a, b]


@kernel
def _fill_linear(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    features, coefficients = term
    values = scratch(tile, 1, features.shape[1])
    for t in range(len(tile)):
        take_rows(features, indices(rows, t, 0), values, 0)
        seen = load(values, 0, 0) == load(values, 0, 0)
        for c in range(len(coefficients)):
            total = like(tile, 0.0)
            for d in range(features.shape[1]):
                total = fused(load(coefficients, c, d), load(values, 0, d), total)
            emit(tile, t, c, where(seen, total, 0.0), add)


@kernel
def _sum_linear(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    features = term[0]
    values = scratch(weights, BLOCK_STEPS, features.shape[1])
    for begin in range(0, len(weights), BLOCK_STEPS):
        count = min(BLOCK_STEPS, len(weights) - begin)
        for t in range(count):
            take_rows(features, indices(rows, begin + t, 0), values, t)
            seen = load(values, t, 0) == load(values, t, 0)
            for d in range(features.shape[1]):
                store(values, t, d, where(seen, load(values, t, d), 0.0))
        for c in range(len(out)):
            for d in range(features.shape[1]):
                total = like(weights, 0.0)
                for t in range(count):
                    total = fused(load(weights, begin + t, c), load(values, t, d), total)
                out[c, d] += lane_sum(total)


def register(kind: type, filler: Any, summer: Any, shape: Any, pack: Any = arrays) -> None:
    """Serve a kind of term with two kernels. `shape(term)` is that of its sums, which start at zero."""

    def summed(term: Any, rows: Tile, weights: Tile) -> Floats:
        out = np.zeros(shape(term))
        summer(pack(term), rows, weights, out)
        return out

    fill.register(kind, lambda term, rows, tile, add: filler(pack(term), rows, tile, add))
    sums.register(kind, summed)


def _flat_quadratic(term: Quadratic) -> tuple[Any, ...]:
    return arrays((term.x, term.mean, term.whiten.reshape(-1, term.x.shape[1]), term.constant[:, None]))


register(Table, _fill_table, _sum_table, lambda term: term.values.shape)
register(Gaussian, _fill_gaussian, _sum_gaussian, lambda term: (3, *term.mean.shape))
register(Linear, _fill_linear, _sum_linear, lambda term: term.coefficients.shape)
register(
    Quadratic,
    _fill_quadratic,
    _sum_quadratic,
    lambda term: (len(term.mean), *[term.x.shape[1] + 1] * 2),
    _flat_quadratic,
)


def _by_row(rows: Tile, block: Floats) -> tuple[Any, Tile]:
    """A block with one row for each cell, as a Table."""
    cells = np.arange(rows.size)
    return arrays((cells, block)), cells.reshape(rows.shape)


@fill.register
def _fill_computed(term: Computed, rows: Tile, tile: Tile, add: bool) -> None:
    values = np.asarray(term.values(rows.ravel()), float)
    if values.shape != (wanted := (rows.size, tile.shape[1])):
        values = np.broadcast_to(values, wanted)
    _fill_table(*_by_row(rows, values), tile, add)


@sums.register
def _sum_computed(term: Computed, rows: Tile, weights: Tile) -> Statistics:
    if term.sums is None:
        return None
    block = np.zeros((rows.size, weights.shape[1]))
    _sum_table(*_by_row(rows, block), weights, block)
    return term.sums(rows.ravel(), block)
