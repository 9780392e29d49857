"""Reading a tuple of NumPy arrays from a kernel, given its address.

Numba takes about a microsecond to hand over each array, and compiles again for each number of them. This takes a few
nanoseconds. The offsets are those of PyTupleObject, and of NumPy 2's PyArrayObject and PyArray_Descr, all of which
every C extension has compiled in. The caller keeps the tuple alive.
"""

import sys
from typing import Any

import numpy as np

from hmmkit.core.addresses import load, word
from hmmkit.core.compiling import inlined

_HEAD, _FIRST_ITEM = object.__basicsize__, tuple.__basicsize__
_TYPE = _HEAD - 8
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (0, 8, 16, 40, 48))
_KIND, _BYTE_ORDER, _ITEM_SIZE = (_HEAD + offset for offset in (8, 10, 24))
_C_CONTIGUOUS, _SWAPPED = 1, ord(">" if sys.byteorder == "little" else "<")
UNUSABLE, NDARRAY = -1, id(np.ndarray)


@inlined
def _byte(address: int) -> Any:
    return np.int64(load(address, np.int8))


@inlined
def _int(address: int) -> Any:
    return np.int64(load(address, np.int32))


def type_code(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    return dtype.itemsize << 8 | ord(dtype.kind)


@inlined
def header(arrays: int, position: int, ndarray: int) -> tuple[int, int, int, int, int]:
    """An item's `type_code`, the address of its data, its number of axes, its length and the size of its rows.

    The code is UNUSABLE for all but a plain, contiguous array. `ndarray` is NDARRAY, which a cached kernel
    cannot hold as a constant.
    """
    array = word(arrays + _FIRST_ITEM + 8 * position)
    if word(array + _TYPE) != ndarray:
        return UNUSABLE, 0, 0, 0, 0
    dtype, ndim, shape = word(array + _DTYPE), _int(array + _NDIM), word(array + _SHAPE)
    if not ndim or not _int(array + _FLAGS) & _C_CONTIGUOUS or _byte(dtype + _BYTE_ORDER) == _SWAPPED:
        return UNUSABLE, 0, 0, 0, 0
    width = 1
    for axis in range(1, ndim):
        width *= word(shape + 8 * axis)
    return word(dtype + _ITEM_SIZE) << 8 | _byte(dtype + _KIND), word(array + _DATA), ndim, word(shape), width
