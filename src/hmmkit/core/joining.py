"""Many arrays end to end. NumPy takes longer over each short one than a likelihood of its rows would."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmmkit.core.arrays import Floats, Ints, is_finite
from hmmkit.core.compiling import kernel
from hmmkit.core.headers import NDARRAY, header, type_code
from hmmkit.core.threads import in_parallel

# The bytes that are worth another thread.
_SHARE = 2**20


class Joined(NamedTuple):
    rows: Any
    lengths: Ints
    finite: bool  # whether the rows are doubles with no NaN and no infinity, which costs little to see while copying


def joined(sequences: Sequence[Any]) -> Joined | None:
    """None unless all are contiguous arrays of numbers of one type and width."""
    first, held = sequences[0], tuple(sequences)
    if type(first) is not np.ndarray or first.dtype.kind not in "biuf":
        return None
    places, lengths = np.empty((2, len(held)), np.int64)
    if not _locate(id(held), NDARRAY, type_code(first.dtype), places, lengths):
        return None
    ends = lengths.cumsum()
    rows = np.empty((ends.item(-1), *first.shape[1:]), first.dtype)
    shares = 2 * min(rows.nbytes // _SHARE, 8)
    cuts = ends.searchsorted(np.arange(1, shares) * len(rows) // shares).tolist() if shares else []
    doubles = rows.ravel() if rows.dtype == float else np.empty(0)
    size, target = rows[:1].nbytes, rows.ctypes.data
    spans = list(pairwise([0, *cuts, len(held)]))
    finite = in_parallel(lambda span: _copy(places, ends, *span, size, target, doubles), spans)
    return Joined(rows, lengths, all(finite) and rows.dtype == float)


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
def _copy(places: Ints, ends: Ints, first: int, last: int, size: int, target: int, doubles: Floats) -> bool:
    """`doubles` shows the target, or is empty. Returns whether those that were written are finite."""
    finite = True
    for n in range(first, last):
        begin = ends[n - 1] if n else 0
        _copy_bytes(target + begin * size, places[n], (ends[n] - begin) * size)
        finite &= is_finite(doubles, begin * size // 8, min(ends[n] * size // 8, len(doubles)))
    return finite
