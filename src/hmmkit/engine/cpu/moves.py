"""A graph's moves laid out for the stages, and the product that carries a message across them."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from hmmkit.core.arrays import Floats, log
from hmmkit.core.compiling import INLINE, inlined
from hmmkit.core.trellis import Graph
from hmmkit.engine.cpu.program import FEW, Builder, View
from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, LANES, fused, joint, maximum, plus, repeated
from hmmkit.engine.cpu.tiles import HALF, RUN, Tile, address, like, read, write
from hmmkit.engine.cpu.transposes import transposed

# The most targets in a panel, whose sums the product holds in registers.
PANEL = 32
# This many numbers of the source, 16 KB, stay in the first-level cache while every target passes over them.
SOURCE_BLOCK = 2048
# Targets are reordered only within blocks of this many, whose edges stay in cache.
VISIT_BLOCK = 512


class Direct(NamedTuple):
    """For so few states that each target's sum is best made where it is used."""

    matrix: Tile  # as the graph has it


class Panels(NamedTuple):
    panels: Tile  # [panel][source][target in the panel]


class Sparse(NamedTuple):
    """The edges into target j are positions bounds[j] to bounds[j + 1]."""

    bounds: Tile
    visit: Tile  # the targets, with those of equal degree together so that the processor can foresee each loop's end
    source: Tile
    edge: Tile  # each position's number in the graph's own list
    weights: Tile  # by position


class Varying(NamedTuple):
    """`Sparse`, with `weights` a tile [step][edge] of the moves into each step."""

    bounds: Tile
    visit: Tile
    source: Tile
    edge: Tile
    weights: Tile


class GraphForm(NamedTuple):
    """What programs and plans depend on."""

    size: int
    n_moves: int
    listed: bool = False  # whether the moves are given as edges
    varies: bool = False
    guarded: bool = False  # whether some move is too unlikely for underflow to be harmless
    n_columns: int = 0  # zero if every state has its own
    n_visible: int = 0  # zero if the graph's states are the user's
    has_tracks: bool = False

    def storage(self, lanes: int) -> type:
        """A matrix that is mostly zeros is treated as a list, sooner where a list too can fill the vectors."""
        if self.listed or (self.size > 6 and self.n_moves <= self.size**2 * (0.5 if lanes > 1 else 0.12)):
            return Varying if self.varies else Sparse
        return Direct if self.size <= (FEW if lanes == LANES else 8) else Panels


def _targets(size: int, lanes: int, logs: bool) -> int:
    """Eight registers of sums, or twelve where that repays its padding and no registers are needed for comparing."""
    return (48 if lanes > 1 and size > 32 and not logs else PANEL) // lanes


def laid_out(graph: Graph, storage: type, lanes: int, backward: bool, logs: bool) -> tuple[Any, ...]:
    """The arrays that `declared` expects. With `backward`, sources and targets change places."""
    if storage is Direct and not backward and not logs:
        return (np.ascontiguousarray(graph.moves, float),)
    if (key := (storage, lanes * (storage is Panels), backward, logs)) not in graph.layouts:
        if storage in (Sparse, Varying):
            graph.layouts[key] = _listed(graph, backward, logs)
        else:
            matrix = np.asarray(graph.moves).T if backward else np.asarray(graph.moves)
            targets = _targets(graph.size, lanes, logs)
            matrix = np.ascontiguousarray(matrix, float) if storage is Direct else _panels(matrix, targets)
            graph.layouts[key] = (log(matrix) if logs else matrix,)
    return graph.layouts[key]


def declared(builder: Builder, storage: type, size: int, logs: bool, weights: View | None) -> Any:
    """`weights` is the tile for moves that vary."""
    if storage is Direct:
        return Direct(builder.operand(columns=size))
    if storage is Panels:
        return Panels(builder.operand(columns=_targets(size, builder.width, logs))._replace(sized=True))
    lists, fixed = [builder.operand(np.int32, 1) for _ in range(4)], builder.operand(columns=1)
    return storage(*lists, weights or fixed)


def _panels(matrix: Floats, targets: int) -> Floats:
    size = len(matrix)
    whole, rest = divmod(size, targets)
    panels = np.zeros((whole + bool(rest), size, targets))
    panels[:whole] = matrix[:, : size - rest].reshape(size, whole, targets).transpose(1, 0, 2)
    panels[whole:, :, :rest] = matrix[:, size - rest :]
    return panels.reshape(-1, targets)


def _listed(graph: Graph, backward: bool, logs: bool) -> tuple[Any, ...]:
    source, target, probs = graph.edges
    source, target = (target, source) if backward else (source, target)
    order = np.argsort(target.astype(np.int64) * graph.size + source, kind="stable")
    degrees = np.bincount(target, minlength=graph.size)
    bounds, visit = (
        np.concatenate([[0], np.cumsum(degrees)]),
        np.lexsort((degrees, np.arange(graph.size) // VISIT_BLOCK)),
    )
    weights = probs[order].astype(float) if isinstance(probs, np.ndarray) else np.empty(0)
    return *(array.astype(np.int32) for array in (bounds, visit, source[order], order)), log(
        weights
    ) if logs else weights


def product(moves: Any, source: Tile, step: int, into: int, arrivals: Tile, best: bool) -> None:
    """Prepare `arriving` for one step. `into` is the step that the moves enter. `arrivals` has a panel to spare."""


def arriving(moves: Any, source: Tile, step: int, j: int, arrivals: Tile, best: bool, backward: bool) -> Any:
    """The sum over i of weight(i, j) * source[step, i]; with `best`, the largest weight + source."""


def edge_weight(moves: Sparse | Varying, position: int, into: int) -> Any:
    """A number, or a cell if the moves differ from row to row."""


@overload(edge_weight, jit_options=INLINE)
def _edge_weight(moves, position, into):  # type: ignore[no-untyped-def]
    if moves.instance_class is Sparse:
        return lambda moves, position, into: moves.weights[position, 0]
    return lambda moves, position, into: moves.weights[into, moves.edge[position, 0]]


@inlined
def _joined(total: Any, weight: Any, value: Any, best: bool) -> Any:
    return maximum(plus(weight, value), total) if best else fused(weight, value, total)


@intrinsic(prefer_literal=True)
def _add_panel(
    typing: Any, panels: Any, row: Any, source: Any, step: Any, span: Any, out: Any, j: Any, best: Any
) -> Any:
    """Join sources span[0] to span[1] into a panel's targets in `out`, from column j on. They start afresh at source 0.

    With all LANES, a register of sums runs across the lanes. With fewer it runs across the targets.
    """
    lanes, targets, wide = source.lanes, panels.columns, source.lanes == LANES

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        width = HALF if lanes != RUN and "+avx512f" in context.codegen().magic_tuple()[2] else RUN
        vector, (low, high) = ir.VectorType(DOUBLE, width), cgutils.unpack_tuple(builder, values[4])
        # The target and the lane of each register, in an order that keeps few other values alive.
        firsts = range(0, targets, 1 if wide else width)
        parts = [(n, lane) for lane in range(0, lanes, width if wide else 1) for n in firsts]
        parts = sorted(parts) if targets == 2 else parts
        cells = [(n + lane, 0) if lanes == RUN else (n, lane) for n, lane in parts]
        places = [
            address(builder, out, values[5], INTEGER(0), builder.add(values[6], INTEGER(n)), INTEGER(lane))
            for n, lane in cells
        ]

        def turned(vectors: list[Any]) -> list[Any]:
            """Between a vector for each lane and a vector for each target."""
            for first in range(len(firsts) if lanes == RUN else 0):
                vectors[first :: len(firsts)] = transposed(builder, vectors[first :: len(firsts)])
            return vectors

        def operand(pointer: Any, is_vector: bool) -> Any:
            return read(builder, pointer, vector) if is_vector else repeated(builder, builder.load(pointer), width)

        nothing = ir.Constant(vector, [-np.inf if best.literal_value else 0.0] * width)
        totals = [cgutils.alloca_once_value(builder, nothing) for _ in places]
        with builder.if_then(cgutils.is_not_null(builder, low)):
            for total, sums in zip(totals, turned([read(builder, place, vector) for place in places]), strict=True):
                builder.store(sums, total)
        with cgutils.for_range(builder, high, low) as loop:
            at = builder.add(values[1], loop.index)
            for (n, lane), total in zip(parts, totals, strict=True):
                value = operand(address(builder, source, values[2], values[3], loop.index, INTEGER(lane)), wide)
                weight = operand(address(builder, panels, values[0], at, INTEGER(n)), not wide)
                builder.store(joint(builder, builder.load(total), weight, value, best.literal_value), total)
        for place, sums in zip(places, turned([builder.load(total) for total in totals]), strict=True):
            write(builder, place, sums)

    index = types.int64
    return types.void(panels, index, source, index, types.UniTuple(index, 2), out, index, best), emit


def _panel_product(moves, source, step, into, arrivals, best):  # type: ignore[no-untyped-def]
    size, block, targets = source.columns, SOURCE_BLOCK // source.lanes, moves.panels.columns
    last = (size - 1) // targets
    for low in range(0, size, block):
        span = low, min(low + block, size)
        for turn in range(last + 1):
            # Every other step begins with the panels that the step before left in the cache.
            panel = last - turn if step & 1 and source.lanes < LANES else turn
            if best:
                _add_panel(moves.panels, panel * size, source, step, span, arrivals, panel * targets, True)
            else:
                _add_panel(moves.panels, panel * size, source, step, span, arrivals, panel * targets, False)


def _sparse_product(moves, source, step, into, arrivals, best):  # type: ignore[no-untyped-def]
    for k in range(len(moves.visit)):
        j, total = moves.visit[k, 0], like(source, -np.inf if best else 0.0)
        for position in range(moves.bounds[j, 0], moves.bounds[j + 1, 0]):
            total = _joined(total, edge_weight(moves, position, into), source[step, moves.source[position, 0]], best)
        arrivals[0, j] = total


@overload(product, jit_options=INLINE)
def _product(moves, source, step, into, arrivals, best):  # type: ignore[no-untyped-def]
    if moves.instance_class is Direct:
        return lambda moves, source, step, into, arrivals, best: None
    return _panel_product if moves.instance_class is Panels else _sparse_product


def _direct_sum(moves, source, step, j, arrivals, best, backward):  # type: ignore[no-untyped-def]
    weight = moves.matrix[j, 0] if backward else moves.matrix[0, j]
    total = plus(weight, source[step, 0]) if best else weight * source[step, 0]
    for i in range(1, source.columns):
        total = _joined(total, moves.matrix[j, i] if backward else moves.matrix[i, j], source[step, i], best)
    return total


@overload(arriving, jit_options=INLINE)
def _arriving(moves, source, step, j, arrivals, best, backward):  # type: ignore[no-untyped-def]
    if moves.instance_class is Direct:
        return _direct_sum
    return lambda moves, source, step, j, arrivals, best, backward: arrivals[0, j]
