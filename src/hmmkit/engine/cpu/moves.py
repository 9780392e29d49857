"""A graph's moves laid out for the kernels, and the matrix product that carries a message across them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from hmmkit.core.arrays import Floats, Ints, log
from hmmkit.core.compiling import INLINE, inlined
from hmmkit.core.trellis import Graph
from hmmkit.engine.cpu.access import Tile, at, like, load, size_of, store
from hmmkit.engine.cpu.simd import LANES, fused, maximum

# This many source cells, 16 KB of vectors, stay in the first-level cache while every target passes over them.
SOURCE_BLOCK = 128
# Targets are reordered only within blocks of this many, whose edges stay in cache.
VISIT_BLOCK = 512


class Dense(NamedTuple):
    matrix: Floats  # [target][source]


class Across(NamedTuple):
    """For one lane and many states: the vector runs across the targets."""

    blocks: Floats  # [block of targets][source][target in the block]


class Sparse(NamedTuple):
    """The edges into target j are positions bounds[j] to bounds[j + 1]."""

    bounds: Ints
    visit: Ints  # the targets, with those of equal degree together so that the processor can foresee each loop's end
    source: Ints
    edge: Ints  # each position's number in the graph's own list
    weights: Floats  # (E,) by position, or a tile [step][edge] of the moves into each step


Moves = Dense | Across | Sparse


def is_dense(graph: Graph, lanes: int) -> bool:
    """A matrix that is mostly zeros is treated as a list, sooner where a list too can fill the vectors."""
    if not isinstance(graph.moves, np.ndarray):
        return False
    return graph.size <= 6 or graph.n_moves > graph.size**2 * (0.5 if lanes > 1 else 0.12)


def laid_out(graph: Graph, lanes: int, backward: bool = False, logs: bool = False) -> Moves:
    key = ("moves", lanes, backward, logs)
    if key not in graph.layouts:
        graph.layouts[key] = (_dense if is_dense(graph, lanes) else _sparse)(graph, lanes, backward, logs)
    return graph.layouts[key]


def _dense(graph: Graph, lanes: int, backward: bool, logs: bool) -> Moves:
    matrix: Any = log(graph.moves) if logs else graph.moves
    matrix = matrix if backward else matrix.T
    if lanes > 1 or graph.size <= 4:
        return Dense(np.array(matrix, order="C"))
    padded = np.zeros((-(-graph.size // LANES) * LANES, graph.size))
    padded[: graph.size] = matrix
    return Across(np.ascontiguousarray(padded.reshape(-1, LANES, graph.size).transpose(0, 2, 1)))


def _sparse(graph: Graph, lanes: int, backward: bool, logs: bool) -> Moves:
    source, target, probs = graph.edges
    source, target = (target, source) if backward else (source, target)
    order = np.argsort(target.astype(np.int64) * graph.size + source, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(target, minlength=graph.size))])
    weights = probs[order].astype(float) if isinstance(probs, np.ndarray) else np.empty(0)
    visit = np.lexsort((np.diff(bounds), np.arange(graph.size) // VISIT_BLOCK))
    return Sparse(
        bounds.astype(np.int32),
        visit.astype(np.int32),
        source[order].astype(np.int32),
        order,
        log(weights) if logs else weights,
    )


@inlined
def _joined(total: Any, weight: Any, value: Any, best: bool) -> Any:
    return maximum(weight + value, total) if best else fused(weight, value, total)


def product(moves: Moves, source: Tile, step: int, into: int, target: Tile, best: bool) -> None:
    """target[0, j] = the sum over i of weight(i, j) * source[step, i]; with `best`, the largest weight + source.

    `into` is the step that the moves enter. `target` has room for its columns rounded up to LANES.
    """


def edge_weight(moves: Sparse, position: int, into: int) -> Any:
    """A number, or a cell if the moves differ from row to row."""


@overload(edge_weight, jit_options=INLINE)
def _edge_weight(moves, position, into):  # type: ignore[no-untyped-def]
    if moves[4].ndim == 1:
        return lambda moves, position, into: at(moves.weights, position)
    return lambda moves, position, into: load(moves.weights, into, at(moves.edge, position))


def _dense_product(moves, source, step, into, target, best):  # type: ignore[no-untyped-def]
    matrix, size, nothing = moves.matrix, size_of(source), like(source, -np.inf if best else 0.0)
    for low in range(0, size, SOURCE_BLOCK):
        high = min(low + SOURCE_BLOCK, size)
        for j in range(0, size - 1, 2):
            one = other = nothing
            if low:
                one, other = load(target, 0, j), load(target, 0, j + 1)
            for i in range(low, high):
                value = load(source, step, i)
                one = _joined(one, load(matrix, j, i), value, best)
                other = _joined(other, load(matrix, j + 1, i), value, best)
            store(target, 0, j, one)
            store(target, 0, j + 1, other)
    if size & 1:
        one = nothing
        for i in range(size):
            one = _joined(one, load(matrix, size - 1, i), load(source, step, i), best)
        store(target, 0, size - 1, one)


def _product_across(moves, source, step, into, target, best):  # type: ignore[no-untyped-def]
    blocks, size = moves.blocks, moves.blocks.shape[1]
    for block in range(len(blocks)):
        # Two sums hide the latency of one.
        even = odd = like(blocks, -np.inf if best else 0.0)
        for i in range(0, size - 1, 2):
            even = _joined(even, load(blocks, block, i), load(source, step, i), best)
            odd = _joined(odd, load(blocks, block, i + 1), load(source, step, i + 1), best)
        if size & 1:
            even = _joined(even, load(blocks, block, size - 1), load(source, step, size - 1), best)
        store(target, 0, block * LANES, maximum(even, odd) if best else even + odd)


def _sparse_product(moves, source, step, into, target, best):  # type: ignore[no-untyped-def]
    for k in range(len(moves.visit)):
        j, total = at(moves.visit, k), like(source, -np.inf if best else 0.0)
        for position in range(at(moves.bounds, j), at(moves.bounds, j + 1)):
            value = load(source, step, at(moves.source, position))
            total = _joined(total, edge_weight(moves, position, into), value, best)
        store(target, 0, j, total)


@overload(product, jit_options=INLINE)
def _product(moves, source, step, into, target, best):  # type: ignore[no-untyped-def]
    return {Dense: _dense_product, Across: _product_across, Sparse: _sparse_product}[moves.instance_class]
