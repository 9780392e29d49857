"""Reading memory by address, so that one compiled kernel serves any number of buffers of any library."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmmkit.core.compiling import inlined

# In bytes: a cache line, and how far ahead of a scan to ask for memory. The processor's own guess keeps up only half.
LINE, AHEAD = 64, 4096


def data_address(array: Any) -> int:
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


def emit_prefetch(builder: Any, pointer: Any) -> None:
    option = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, option, option, option])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [builder.bitcast(pointer, cgutils.voidptr_t), option(0), option(3), option(1)])


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line ahead of time. The address need not exist."""
    return types.void(types.int64), lambda c, b, s, values: emit_prefetch(b, b.inttoptr(values[0], cgutils.voidptr_t))


@intrinsic
def _line_strays(_: Any, address: Any, back: Any, even: Any, odd: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = 8 * LINE // even.bitwidth
        line = ir.VectorType(ir.IntType(even.bitwidth), count)
        places = arguments[0], builder.sub(*arguments[:2])
        rise = builder.sub(*(builder.load(builder.inttoptr(at, line.as_pointer()), align=1) for at in places))
        wanted = line(ir.Undefined)
        for n in range(count):
            wanted = builder.insert_element(wanted, arguments[2 + n % 2], ir.IntType(32)(n))
        return cgutils.is_not_null(builder, builder.bitcast(builder.icmp_signed("!=", rise, wanted), ir.IntType(count)))

    return types.boolean(types.int64, types.int64, even, even), build


@inlined
def steady_bytes(address: int, back: int, size: int, even: Any, odd: Any) -> int:
    """For how many of `size` bytes, in whole lines, each integer exceeds the one `back` bytes before it as expected.

    That is by `even` and `odd` in turn, whose type is the integers'.
    """
    done = 0
    while done + LINE <= size and not _line_strays(address + done, back, even, odd):
        prefetch(address + done + AHEAD)
        done += LINE
    return done
