"""Matrices whose entries are cells: one number, or one for each of LANES filters that run side by side.

An array's dtype says which, so one kernel source serves both. A run is RUN neighbours in a row, as one vector. Rows are
padded to whole runs, so no loop has a remainder. Nothing here checks bounds.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, Vector, maximum, shuffled, widened
from hmmkit.engine.cpu.transposes import transposed

LANES = RUN = 4
STRETCH = 4 * RUN
CELL = np.dtype([("lanes", float, (LANES,))])
Cells = Any
_INDEX = types.intp


def wide(size: int, unit: int = RUN) -> int:
    return -(-size // unit) * unit


def aligned(*shape: int, make: Callable[[int], Floats] = np.zeros) -> Floats:
    """A vector that straddles two cache lines takes twice as long to load."""
    spare = make(prod(shape) + RUN)
    skip = -spare.ctypes.data // 8 % RUN
    return spare[skip : skip - RUN].reshape(shape)


def zeros(*shape: int, lanes: int = 1) -> Cells:
    shape = (*shape[:-1], wide(shape[-1]))
    return np.zeros(shape) if lanes == 1 else aligned(*shape, LANES).view(CELL).reshape(shape)


def padded(matrix: Floats, lanes: int = 1) -> Cells:
    """The same matrix in every lane."""
    result = zeros(*matrix.shape, lanes=lanes)
    numbers(result)[..., : matrix.shape[-1], :] = matrix[..., None]
    return result


def numbers(cells: Cells) -> Floats:
    """A view with a last axis of lanes."""
    return cells["lanes"] if cells.dtype == CELL else cells[..., None]


def _lanes(matrix: Any) -> int:
    return 1 if matrix.dtype == types.float64 else LANES


def _address(context: Any, builder: Any, kind: Any, values: Any, element: Any) -> Any:
    # The loops here are short and already use vectors. Unrolling them gains nothing, and doubles the time to compile.
    builder.function.attributes.add("optsize")
    matrix, row, column = values[:3]
    array = context.make_array(kind)(context, builder, matrix)
    down, along = cgutils.unpack_tuple(builder, array.strides)
    along = INTEGER(8 * _lanes(kind)) if kind.layout == "C" else along
    offset = builder.add(builder.mul(row, down), builder.mul(column, along))
    return builder.bitcast(builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset]), element.as_pointer())


def _accessors(count: int) -> tuple[Any, Any]:
    @intrinsic
    def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
        kind = ir.VectorType(DOUBLE, count * _lanes(matrix))
        signature = Vector(kind.count)(matrix, _INDEX, _INDEX)
        return signature, lambda c, b, s, values: b.load(_address(c, b, matrix, values, kind), align=8, typ=kind)

    @intrinsic
    def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            vector = widened(context, builder, values[3], value, Vector(count * _lanes(matrix)))
            builder.store(vector, _address(context, builder, matrix, values, vector.type), align=8)

        return types.void(matrix, _INDEX, _INDEX, value), emit

    return load, store


# Each takes (matrix, row, column). A number that is stored fills every lane.
cell, set_cell = _accessors(1)
run, set_run = _accessors(RUN)
stretch, set_stretch = _accessors(STRETCH)


@intrinsic
def flip(typing: Any, matrix: Any, row: Any, column: Any, out: Any, mirror: Any) -> Any:
    """Put the square of RUN by RUN numbers that begins here in its place in the transpose.

    With `mirror`, its own lower triangle takes the place of the transpose's.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def runs(kind: Any, array: Any, top: Any, left: Any) -> list[Any]:
            places = ((array, builder.add(top, INTEGER(down)), left) for down in range(RUN))
            return [_address(context, builder, kind, place, vector) for place in places]

        vector = ir.VectorType(DOUBLE, RUN)
        rows = [builder.load(place, align=8, typ=vector) for place in runs(matrix, *values[:3])]
        for i, (value, place) in enumerate(zip(transposed(builder, rows), runs(out, *values[3:0:-1]), strict=True)):
            mirrored = shuffled(builder, rows[i], value, [j + RUN * (j > i) for j in range(RUN)])
            builder.store(builder.select(values[4], mirrored, value), place, align=8)

    return types.void(matrix, _INDEX, _INDEX, out, types.boolean), emit


@intrinsic
def pick(typing: Any, matrix: Any, row: Any, column: Any, lane: Any) -> Any:
    """One lane of a cell."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.gep(_address(context, builder, matrix, values, DOUBLE), [values[3]]))

    return types.float64(matrix, _INDEX, _INDEX, _INDEX), emit


@intrinsic
def place(typing: Any, matrix: Any, row: Any, column: Any, lane: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[4], builder.gep(_address(context, builder, matrix, values, DOUBLE), [values[3]]))

    return types.void(matrix, _INDEX, _INDEX, _INDEX, types.float64), emit


@intrinsic
def lanes_of(typing: Any, matrix: Any) -> Any:
    return _INDEX(matrix), lambda *_: INTEGER(_lanes(matrix))


@intrinsic
def across(typing: Any, value: Any) -> Any:
    """A cell, repeated to fill a run."""
    order = list(range(value.width)) * RUN
    return Vector(len(order))(value), lambda c, b, s, values: shuffled(b, values[0], values[0], order)


@intrinsic
def blank(typing: Any, matrix: Any) -> Any:
    """A run of zeros."""
    wanted = Vector(RUN * _lanes(matrix))
    return wanted(matrix), lambda c, b, s, values: c.get_value_type(wanted)(None)


@intrinsic
def part(typing: Any, matrix: Any, row: Any, column: Any, height: Any, width: Any) -> Any:
    """matrix[row : row + height, column : column + width], without the cost of checking and clipping."""
    wanted = matrix.copy(layout="A")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, new = context.make_array(matrix)(context, builder, values[0]), context.make_array(wanted)(context, builder)
        data = _address(context, builder, matrix, values, context.get_data_type(matrix.dtype))
        strides = [builder.extract_value(old.strides, 0), INTEGER(8 * _lanes(matrix))]
        return populate_array(new, data, list(values[3:]), strides, old.itemsize, None)._getvalue()

    return wanted(matrix, _INDEX, _INDEX, _INDEX, _INDEX), emit


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [values[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{value.width}f64")
        return builder.call(function, values)

    return value(value), emit


@inlined
def magnitude(value: Any) -> Any:
    return maximum(0.0 - value, value)
