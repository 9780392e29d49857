"""Many arrays end to end. NumPy takes longer over each short one than a likelihood of its rows would."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import kernel
from hmmkit.core.headers import NDARRAY, header, type_code
from hmmkit.core.threads import in_parallel

# The bytes that are worth another thread.
_SHARE = 2**20


def joined(sequences: Sequence[Any]) -> tuple[Any, Ints] | None:
    """Their rows and their lengths, or None unless all are contiguous arrays of numbers of one type and width."""
    first, held = sequences[0], tuple(sequences)
    if type(first) is not np.ndarray or first.dtype.kind not in "biuf":
        return None
    places, lengths = np.empty((2, len(held)), np.int64)
    if not _locate(id(held), NDARRAY, type_code(first.dtype), places, lengths):
        return None
    ends = lengths.cumsum()
    rows = np.empty((ends.item(-1), *first.shape[1:]), first.dtype)
    shares = 2 * min(rows.nbytes // _SHARE, 8) or 1
    bounds = sorted({0, *ends.searchsorted(np.arange(1, shares) * len(rows) // shares).tolist(), len(held)})
    size, target = rows[:1].nbytes, rows.ctypes.data
    in_parallel(lambda share: _copy(places, ends, *share, size, target), list(pairwise(bounds)))
    return rows, lengths


@kernel
def _locate(arrays: int, ndarray: int, code: int, places: Ints, lengths: Ints) -> bool:
    _, _, axes, _, width = header(arrays, 0, ndarray)
    for n in range(len(places)):
        own_code, places[n], own_axes, lengths[n], own_width = header(arrays, n, ndarray)
        if own_code != code or own_axes != axes or own_width != width or axes > 2:
            return False
    return True


@intrinsic
def _copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]), values[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@kernel
def _copy(places: Ints, ends: Ints, first: int, last: int, size: int, target: int) -> None:
    for n in range(first, last):
        begin = ends[n - 1] if n else 0
        _copy_bytes(target + begin * size, places[n], (ends[n] - begin) * size)
