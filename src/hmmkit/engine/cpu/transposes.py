"""Moving numbers between the rows of a matrix and the lanes of a tile."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, joined, shuffled
from hmmkit.engine.cpu.tiles import RUN, address, columns_of, read, write

_INDEX = types.int64


@intrinsic
def indices(typing: Any, tile: Any, step: Any, column: Any) -> Any:
    """A cell of whole numbers, as a tuple with one for each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = [builder.load(address(builder, tile, *values, INTEGER(lane))) for lane in range(tile.lanes)]
        return cgutils.pack_array(builder, [context.cast(builder, item, tile.dtype, _INDEX) for item in items])

    return types.UniTuple(_INDEX, tile.lanes)(tile, _INDEX, _INDEX), emit


@intrinsic
def looked_up(typing: Any, codes: Any, rows: Any, apart: Any) -> Any:
    """codes[row] + lane * apart, for each lane's row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = enumerate(cgutils.unpack_tuple(builder, values[1]))
        items = [(lane, builder.load(address(builder, codes, values[0], row, INTEGER(0)))) for lane, row in lanes]
        moved = [builder.add(item, builder.mul(values[2], INTEGER(lane))) for lane, item in items]
        return cgutils.pack_array(builder, moved)

    return rows(codes, rows, _INDEX), emit


def _transpose(builder: Any, sources: list[Any], targets: list[Any], add: bool) -> None:
    block = [read(builder, source, ir.VectorType(DOUBLE, len(targets))) for source in sources]
    whole = joined(builder, block)
    for position, target in enumerate(targets):
        vector = shuffled(builder, whole, whole, range(position, whole.type.count, len(targets)))
        write(builder, target, builder.fadd(read(builder, target, vector.type), vector) if add else vector)


def _mover(inward: bool, add: bool = False) -> Any:
    @intrinsic
    def move(typing: Any, matrix: Any, rows: Any, tile: Any, step: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            lanes, count = cgutils.unpack_tuple(builder, values[1]), columns_of(builder, tile, values[2])

            def some(column: Any, width: int) -> None:
                for first in range(0, len(lanes), RUN):
                    in_rows = [address(builder, matrix, values[0], row, column) for row in lanes[first : first + RUN]]
                    in_cells = [
                        address(builder, tile, *values[2:], builder.add(column, INTEGER(n)), INTEGER(first))
                        for n in range(width)
                    ]
                    _transpose(builder, *((in_rows, in_cells) if inward else (in_cells, in_rows)), add)

            with cgutils.for_range_slice(builder, INTEGER(0), builder.and_(count, INTEGER(-4)), INTEGER(4)) as loop:
                some(loop[0], 4)
            for width in (2, 1):
                with builder.if_then(cgutils.is_not_null(builder, builder.and_(count, INTEGER(width)))):
                    some(builder.and_(count, INTEGER(-2 * width)), width)

        return types.void(matrix, rows, tile, _INDEX), emit

    return move


# Each takes (matrix, rows, tile, step), and pairs matrix[rows[lane], :] with tile[step, :, lane].
take_rows, put_rows, add_to_rows = _mover(inward=True), _mover(inward=False), _mover(inward=False, add=True)
