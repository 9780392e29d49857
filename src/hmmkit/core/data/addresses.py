"""Reading memory by address, so that one compiled kernel serves any number of buffers of any library."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from hmmkit.core.compiling import inlined


def address_of(array: Any) -> int:
    """The caller must keep the array alive for as long as it uses the address."""
    return int(array.ctypes.data)


@intrinsic
def load(_: Any, address: Any, kind: Any) -> Any:
    """The number of NumPy type `kind` at an address, which need not be aligned."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_data_type(kind.dtype).as_pointer())
        return builder.load(pointer, align=1)

    return kind.dtype(types.int64, kind), build


@inlined
def word(address: int) -> Any:
    return load(address, types.int64)
