"""The tile: what stages know of memory. Nothing here checks bounds.

A tile is [step][column][lane], and shows `len(tile)` steps of a group, from step `tile.first` on. `tile[t, j]` is a
cell: a vector with a number for each lane, or a plain number if there is one lane. `tile[t, j, lane]` is one of those
numbers. Any array of NumPy's is seen as a tile of one lane. The number of lanes is part of a tile's type, and so may
be its number of columns, which makes loops over them unroll. One source thus compiles for every width.
"""

import operator
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, lower_getattr_generic, models, register_model, type_callable

from hmmkit.core.addresses import emit_prefetch
from hmmkit.engine.cpu.simd import DOUBLE, INTEGER, Vector, as_doubles, as_integers, widened

Tile = Any
# A stage's argument for which it is compiled anew with each small number of columns.
Sized = Annotated[Any, "sized"]
# Sixteen lanes of several columns outgrow AVX2's registers, so inner loops take a half or a run of them at a time.
HALF, RUN = 8, 4
FIELDS = DATA, STEPS, COLUMNS, PITCH, FIRST = range(5)


class TileType(types.Type):
    """`stride` counts the lanes in memory, of which this tile shows `lanes`. Zero `columns` leaves them open."""

    def __init__(self, dtype: Any, lanes: int, columns: int = 0, stride: int = 0) -> None:
        self.dtype, self.lanes, self.columns, self.stride = dtype, lanes, columns, stride or lanes
        super().__init__(f"tile({dtype}, {lanes}, {columns}, {self.stride})")

    @property
    def cell(self) -> Any:
        if self.lanes > 1:
            return Vector(self.lanes)
        return self.number

    @property
    def number(self) -> Any:
        return types.float64 if self.dtype == types.float64 else types.int64


@register_model(TileType)
class _TileModel(models.StructModel):
    """Passed by address, so that every stage's arguments are plain pointers and the driver can call any of them."""

    def __init__(self, manager: Any, kind: TileType) -> None:
        numbers = [(name, types.int64) for name in ("steps", "columns", "pitch", "first")]
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), *numbers])

    def get_argument_type(self) -> Any:
        return self.get_value_type().as_pointer()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return cgutils.alloca_once_value(builder, value)

    def from_argument(self, builder: Any, value: Any) -> Any:
        # LLVM otherwise spills vectors wherever the stack lies, and one that straddles a page can triple a loop's time.
        builder.function.attributes.alignstack = 64
        builder.function.attributes.add("nounwind")  # llvmlite prints the alignment only beside a named attribute
        return builder.load(value, typ=self.get_value_type())


def columns_of(builder: Any, kind: TileType, tile: Any, field: int = COLUMNS) -> Any:
    return INTEGER(kind.columns) if kind.columns else builder.extract_value(tile, field)


def address(builder: Any, kind: TileType, tile: Any, step: Any, column: Any, lane: Any = None) -> Any:
    offset = builder.add(builder.mul(step, columns_of(builder, kind, tile, PITCH)), column)
    offset = builder.mul(offset, INTEGER(kind.stride))
    return builder.gep(builder.extract_value(tile, DATA), [offset if lane is None else builder.add(offset, lane)])


def read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4, typ=kind)


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = TileType

    def generic_resolve(self, kind: TileType, name: str) -> Any:
        if name == "shape":
            return types.UniTuple(types.int64, 2)
        return types.int64 if name in ("columns", "lanes", "first") else None


@lower_getattr_generic(TileType)
def _attribute(context: Any, builder: Any, kind: TileType, tile: Any, name: str) -> Any:
    columns = columns_of(builder, kind, tile)
    if name == "shape":
        return cgutils.pack_array(builder, [builder.extract_value(tile, STEPS), columns])
    return {"columns": columns, "lanes": INTEGER(kind.lanes), "first": builder.extract_value(tile, FIRST)}[name]


type_callable(len)(lambda context: lambda tile: types.int64 if isinstance(tile, TileType) else None)
lower_builtin(len, TileType)(lambda context, builder, signature, values: builder.extract_value(values[0], STEPS))


def _item_type(tile: Any, index: Any) -> Any:
    if isinstance(tile, TileType) and isinstance(index, types.BaseTuple):
        return tile.cell if len(index) == 2 else tile.number
    return None


def _item_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    given = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    index = [context.cast(builder, value, kind, types.int64) for value, kind in given]
    return address(builder, signature.args[0], values[0], *index)


type_callable(operator.getitem)(lambda context: _item_type)
type_callable(operator.setitem)(lambda context: lambda tile, index, value: _item_type(tile, index) and types.none)


@lower_builtin(operator.getitem, TileType, types.BaseTuple)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A vector is of doubles even if the tile holds integers."""
    tile, wanted = signature.args[0], signature.return_type
    pointer = _item_address(context, builder, signature, values)
    if not isinstance(wanted, Vector):
        return context.cast(builder, builder.load(pointer), tile.dtype, wanted)
    if tile.dtype == types.float64:
        return read(builder, pointer, ir.VectorType(DOUBLE, tile.lanes))
    return as_doubles(builder, read(builder, pointer, ir.VectorType(INTEGER, tile.lanes)))


@lower_builtin(operator.setitem, TileType, types.BaseTuple, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A number stored in a cell fills every lane."""
    tile, index, given = signature.args
    wanted = _item_type(tile, index)
    if isinstance(wanted, Vector):
        assert given == wanted or not isinstance(given, Vector), f"{given} does not fit {tile}"
        value = widened(context, builder, values[2], given, wanted)
        value = value if tile.dtype == types.float64 else as_integers(builder, value)
    else:
        value = context.cast(builder, values[2], given, tile.dtype)
    write(builder, _item_address(context, builder, signature, values), value)
    return context.get_dummy_value()


@intrinsic
def like(typing: Any, tile: Any, number: Any) -> Any:
    """A number in each of a tile's lanes."""
    wanted = Vector(tile.lanes) if tile.lanes > 1 else types.float64
    return wanted(tile, number), lambda c, b, s, values: widened(c, b, values[1], number, wanted)


def _strip(count: int) -> Any:
    @intrinsic
    def strip(typing: Any, tile: Any, lane: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.insert_value(
                values[0], builder.gep(builder.extract_value(values[0], DATA), [values[1]]), DATA
            )

        return TileType(tile.dtype, min(count, tile.lanes), tile.columns, tile.stride)(tile, types.int64), emit

    return strip


# Each takes (tile, lane), and shows up to HALF or RUN lanes from that one on.
half, run = _strip(HALF), _strip(RUN)


@intrinsic
def across(typing: Any, tile: Any) -> Any:
    """For a tile of one lane, a view whose cell j is the RUN columns from j on. Any other tile as it is."""
    wanted = tile if tile.lanes > 1 else TileType(tile.dtype, RUN, tile.columns, 1)
    return wanted(tile), lambda context, builder, signature, values: values[0]


@intrinsic
def prefetch(typing: Any, tile: Any, step: Any, column: Any) -> Any:
    """Ask for a cell's cache line ahead of time. The cell need not exist."""
    return types.void(tile, types.int64, types.int64), lambda c, b, s, at: emit_prefetch(b, address(b, tile, *at))
