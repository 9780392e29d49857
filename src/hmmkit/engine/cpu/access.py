"""Reading and writing tiles from kernels. Nothing here checks bounds.

A tile is [step][column][lane]. With three dimensions it holds a vector in each cell; with two it has one lane, and
holds plain numbers. Numba compiles a kernel for whichever it is given.

With very few columns, loops over them cost more than the arithmetic. Such a tile may have trailing axes of length one,
one fewer than its columns. Their number is part of its type, so `size_of` is then a constant and the loops unroll.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, LANES, Vector, as_integers, shuffled, widened

# The vector width of `load_run`: one AVX2 register, so that a kernel can hold eight sums at once.
RUN = 4
Tile = Any
_INDEX = types.intp


def _cell_type(tile: Any) -> Any:
    return Vector(LANES) if tile.ndim >= 3 else types.float64


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any, width: int = 1) -> Any:
    """Of array[row, column] in a C-ordered array, as a pointer to `width` elements."""
    assert kind.layout == "C", f"kernels need contiguous arrays, not {kind}"
    array = context.make_array(kind)(context, builder, array)
    shape = cgutils.unpack_tuple(builder, array.shape)
    stride = INTEGER(kind.ndim - 2) if kind.ndim > 3 else shape[min(kind.ndim - 1, 1)]
    offset = builder.add(builder.mul(row, stride), column) if kind.ndim > 1 else row
    pointer = builder.gep(array.data, [builder.mul(offset, INTEGER(LANES)) if kind.ndim >= 3 else offset])
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(pointer, (element if width == 1 else ir.VectorType(element, width)).as_pointer())


def _read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(pointer, align=8, typ=kind)


@intrinsic
def load(typing: Any, tile: Any, step: Any, column: Any) -> Any:
    """A cell, as doubles even if the tile holds integers."""
    wanted = _cell_type(tile)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, width = context.get_value_type(wanted), getattr(wanted, "width", 1)
        pointer = _address(context, builder, tile, *values, width)  # type: ignore[call-arg]
        if tile.dtype == types.float64:
            return _read(builder, pointer, kind)
        return builder.sitofp(_read(builder, pointer, INTEGER if width == 1 else ir.VectorType(INTEGER, width)), kind)

    return wanted(tile, _INDEX, _INDEX), emit


@intrinsic
def load_run(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """RUN neighbours from a row of a matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, matrix, values[0], values[1], values[2], RUN)
        return _read(builder, pointer, ir.VectorType(DOUBLE, RUN))

    return Vector(RUN)(matrix, _INDEX, _INDEX), emit


@intrinsic
def store(typing: Any, tile: Any, step: Any, column: Any, value: Any) -> Any:
    """A number fills every lane. A vector stored in a two-dimensional array runs along the row."""
    wanted = value if isinstance(value, Vector) else _cell_type(tile)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _address(context, builder, tile, values[0], values[1], values[2], getattr(wanted, "width", 1))
        cell = widened(context, builder, values[3], value, wanted)
        builder.store(cell if tile.dtype == types.float64 else as_integers(builder, cell), pointer, align=8)

    return types.void(tile, _INDEX, _INDEX, value), emit


@intrinsic
def like(typing: Any, tile: Any, number: Any) -> Any:
    """A number in each of a tile's lanes."""
    wanted = _cell_type(tile)
    return wanted(tile, number), lambda c, b, s, values: widened(c, b, values[1], number, wanted)


@intrinsic
def width(typing: Any, tile: Any) -> Any:
    return _INDEX(tile), lambda *_: INTEGER(LANES if tile.ndim >= 3 else 1)


@intrinsic
def columns(typing: Any, tile: Any, otherwise: Any) -> Any:
    """The tile's number of columns if its type tells it, and else `otherwise`."""
    return _INDEX(tile, _INDEX), lambda c, b, s, values: INTEGER(tile.ndim - 2) if tile.ndim > 3 else values[1]


@inlined
def size_of(tile: Tile) -> int:
    return columns(tile, tile.shape[1])


def _lane_address(context: Any, builder: Any, tile: Any, values: Any) -> Any:
    pointer = _address(context, builder, tile, values[0], values[1], values[2])
    return builder.gep(pointer, [values[3]]) if tile.ndim >= 3 else pointer


@intrinsic
def get(typing: Any, tile: Any, step: Any, column: Any, lane: Any) -> Any:
    """One lane of a cell."""
    return tile.dtype(tile, _INDEX, _INDEX, _INDEX), lambda c, b, s, values: b.load(_lane_address(c, b, tile, values))


@intrinsic
def put(typing: Any, tile: Any, step: Any, column: Any, lane: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[4], _lane_address(context, builder, tile, values))

    return types.void(tile, _INDEX, _INDEX, _INDEX, tile.dtype), emit


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """array[index] in one dimension, without the cost of allowing negative indices."""
    return array.dtype(array, _INDEX), lambda c, b, s, values: b.load(_address(c, b, array, values[0], values[1], None))


def _lane_tuple(count: int) -> Any:
    return types.UniTuple(_INDEX, count)


@intrinsic
def indices(typing: Any, tile: Any, step: Any, column: Any) -> Any:
    """A cell of whole numbers, as a tuple with one for each lane."""
    wanted = _lane_tuple(LANES if tile.ndim >= 3 else 1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = [builder.load(_lane_address(context, builder, tile, [*values, INTEGER(n)])) for n in range(len(wanted))]
        items = [context.cast(builder, item, tile.dtype, _INDEX) for item in items]
        return context.make_tuple(builder, wanted, items)

    return wanted(tile, _INDEX, _INDEX), emit


@intrinsic
def looked_up(typing: Any, codes: Any, rows: Any) -> Any:
    """codes[row] for each lane's row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = cgutils.unpack_tuple(builder, values[1])
        items = [builder.load(_address(context, builder, codes, values[0], row, None)) for row in lanes]
        return context.make_tuple(builder, rows, items)

    return rows(codes, rows), emit


def _joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        order = range(2 * vectors[0].type.count)
        vectors = [shuffled(builder, a, b, order) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    whole, count = _joined(builder, vectors), vectors[0].type.count
    return [shuffled(builder, whole, whole, range(n, whole.type.count, count)) for n in range(count)]


def _mover(count: int, inward: bool) -> Any:
    """An intrinsic that moves a few columns between a tile's cells and a matrix's rows, four lanes at a time."""

    @intrinsic
    def move(typing: Any, matrix: Any, rows: Any, tile: Any, step: Any, column: Any, add: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            lanes, group = cgutils.unpack_tuple(builder, values[1]), min(len(rows), 4)
            for first in range(0, len(rows), group):
                in_rows = [
                    _address(context, builder, matrix, values[0], row, values[4])
                    for row in lanes[first : first + group]
                ]
                in_cells = [
                    _lane_address(
                        context, builder, tile, [*values[2:4], builder.add(values[4], INTEGER(n)), INTEGER(first)]
                    )
                    for n in range(count)
                ]
                sources, targets = (in_rows, in_cells) if inward else (in_cells, in_rows)
                read, written = ir.VectorType(DOUBLE, len(targets)), ir.VectorType(DOUBLE, len(sources))
                block = [_read(builder, builder.bitcast(source, read.as_pointer()), read) for source in sources]
                for target, vector in zip(targets, _transposed(builder, block), strict=True):
                    pointer = builder.bitcast(target, written.as_pointer())
                    if add.literal_value:
                        vector = builder.fadd(_read(builder, pointer, written), vector)
                    builder.store(vector, pointer, align=8)

        return (types.void(matrix, rows, tile, _INDEX, _INDEX, add), emit) if isinstance(add, types.Literal) else None

    return move


def _row_mover(inward: bool, add: bool) -> Any:
    four, two, one = (_mover(count, inward) for count in (4, 2, 1))

    @inlined
    def move_rows(matrix: Any, rows: Any, tile: Tile, step: int) -> None:
        count = columns(tile, matrix.shape[1])
        for column in range(0, count - 3, 4):
            four(matrix, rows, tile, step, column, add)
        if count & 2:
            two(matrix, rows, tile, step, count & -4, add)
        if count & 1:
            one(matrix, rows, tile, step, count - 1, add)

    move_rows.__qualname__ += f"_{inward}_{add}"
    return move_rows


# Each takes (matrix, rows, tile, step), and pairs matrix[rows[lane], :] with tile[step, :, lane].
take_rows = _row_mover(inward=True, add=False)
add_from_rows = _row_mover(inward=True, add=True)
put_rows = _row_mover(inward=False, add=False)
add_to_rows = _row_mover(inward=False, add=True)

# (matrix, rows, tile, step, column, False) takes that one column.
take_column = _mover(1, inward=True)


def scratch(tile: Tile, steps: int, count: int) -> Tile:
    """A new, unfilled tile with as many lanes as `tile`."""
    return np.empty((steps, count, *tile.shape[2:3]))


@overload(scratch)
def _scratch(tile, steps, count):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambdas'
    if tile.ndim >= 3:
        return lambda tile, steps, count: np.empty((steps, count, LANES))
    return lambda tile, steps, count: np.empty((steps, count))
