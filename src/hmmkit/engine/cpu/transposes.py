"""Moving numbers between the rows of a matrix and the lanes of a tile."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, Vector, joined, shuffled, widened
from hmmkit.engine.cpu.tiles import RUN, address, columns_of, read, write

_INDEX = types.int64


@intrinsic
def indices(typing: Any, tile: Any, step: Any, column: Any) -> Any:
    """A cell of whole numbers, as a tuple with one for each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = [
            builder.load(address(builder, tile, values[0], values[1], values[2], INTEGER(lane)))
            for lane in range(tile.lanes)
        ]
        return cgutils.pack_array(builder, [context.cast(builder, item, tile.dtype, _INDEX) for item in items])

    return types.UniTuple(_INDEX, tile.lanes)(tile, _INDEX, _INDEX), emit


@intrinsic
def advanced(typing: Any, rows: Any, count: Any) -> Any:
    """Each lane's row, `count` rows on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(
            builder, [builder.add(row, values[1]) for row in cgutils.unpack_tuple(builder, values[0])]
        )

    return rows(rows, _INDEX), emit


@intrinsic
def looked_up(typing: Any, codes: Any, rows: Any, apart: Any) -> Any:
    """codes[row] + lane * apart, for each lane's row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = enumerate(cgutils.unpack_tuple(builder, values[1]))
        items = [(lane, builder.load(address(builder, codes, values[0], row, INTEGER(0)))) for lane, row in lanes]
        moved = [builder.add(item, builder.mul(values[2], INTEGER(lane))) for lane, item in items]
        return cgutils.pack_array(builder, moved)

    return rows(codes, rows, _INDEX), emit


def transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    whole, count = joined(builder, vectors), vectors[0].type.count
    return [shuffled(builder, whole, whole, range(n, whole.type.count, count)) for n in range(count)]


def _moving(builder: Any, kinds: Any, values: Any, move: Callable[[list[Any], list[Any], int], None]) -> None:
    """For up to RUN lanes and columns at a time, call `move` with their rows, their cells and their first lane."""
    (matrix, _, tile), rows = kinds[:3], cgutils.unpack_tuple(builder, values[1])
    count = columns_of(builder, tile, values[2])

    def some(column: Any, width: int) -> None:
        for first in range(0, len(rows), RUN):
            in_rows = [address(builder, matrix, values[0], row, column) for row in rows[first : first + RUN]]
            columns = [builder.add(column, INTEGER(n)) for n in range(width)]
            move(in_rows, [address(builder, tile, values[2], values[3], own, INTEGER(first)) for own in columns], first)

    with cgutils.for_range_slice(builder, INTEGER(0), builder.and_(count, INTEGER(-4)), INTEGER(4)) as loop:
        some(loop[0], 4)
    for width in (2, 1):
        with builder.if_then(cgutils.is_not_null(builder, builder.and_(count, INTEGER(width)))):
            some(builder.and_(count, INTEGER(-2 * width)), width)


def _vectors(builder: Any, places: list[Any], count: int) -> list[Any]:
    return [read(builder, place, ir.VectorType(DOUBLE, count)) for place in places]


@intrinsic
def take_rows(typing: Any, matrix: Any, rows: Any, tile: Any, step: Any) -> Any:
    """tile[step, :, lane] = matrix[rows[lane], :]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def move(in_rows: list[Any], in_cells: list[Any], _: int) -> None:
            cells = transposed(builder, _vectors(builder, in_rows, len(in_cells)))
            for place, cell in zip(in_cells, cells, strict=True):
                write(builder, place, cell)

        _moving(builder, signature.args, values, move)

    return types.void(matrix, rows, tile, _INDEX), emit


@intrinsic
def put_rows(typing: Any, matrix: Any, rows: Any, tile: Any, step: Any, factor: Any) -> Any:
    """matrix[rows[lane], :] = tile[step, :, lane] * factor[lane]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        factors = widened(context, builder, values[4], factor, Vector(tile.lanes))

        def move(in_rows: list[Any], in_cells: list[Any], first: int) -> None:
            own = shuffled(builder, factors, factors, range(first, first + len(in_rows)))
            cells = [builder.fmul(cell, own) for cell in _vectors(builder, in_cells, len(in_rows))]
            for place, row in zip(in_rows, transposed(builder, cells), strict=True):
                write(builder, place, row)

        _moving(builder, signature.args, values, move)

    return types.void(matrix, rows, tile, _INDEX, factor), emit


@intrinsic
def put_column(typing: Any, columns: Any, rows: Any, column: Any, cell: Any) -> Any:
    """columns[column, rows[lane]] = cell[lane]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, row in enumerate(cgutils.unpack_tuple(builder, values[1])):
            number = builder.extract_element(values[3], INTEGER(lane)) if isinstance(cell, Vector) else values[3]
            write(builder, address(builder, columns, values[0], values[2], row), number)

    return types.void(columns, rows, _INDEX, cell), emit


@intrinsic
def add_to_rows(typing: Any, matrix: Any, rows: Any, tile: Any, step: Any) -> Any:
    """matrix[rows[lane], :] += tile[step, :, lane], one lane after another."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def move(in_rows: list[Any], in_cells: list[Any], _: int) -> None:
            for place, row in zip(in_rows, transposed(builder, _vectors(builder, in_cells, len(in_rows))), strict=True):
                write(builder, place, builder.fadd(read(builder, place, row.type), row))

        _moving(builder, signature.args, values, move)

    return types.void(matrix, rows, tile, _INDEX), emit
