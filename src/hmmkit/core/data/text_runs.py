"""Where a long Arrow column of text changes. Arrow's own comparison takes longer than a likelihood of the same rows."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.compiling import inlined, kernel

BLOCK = 32


@inlined
def _repeats(offsets: Any, text: Any, begin: int, end: int) -> bool:
    """Whether rows begin..end-1 all equal the row before: they are as wide, and the bytes equal those a row earlier."""
    width = offsets[begin] - offsets[begin - 1]
    uneven = 0
    # Unsigned positions need no check for wrapping round, so these loops run on vectors.
    for row in range(np.uint64(begin), np.uint64(end)):
        uneven |= (offsets[row + np.uint64(1)] - offsets[row]) ^ width
    if uneven:
        return False
    differs = np.uint8(0)
    for at in range(np.uint64(offsets[begin]), np.uint64(offsets[end])):
        differs = np.uint8(differs | (text[at] ^ text[at - np.uint64(width)]))
    return not differs


@kernel
def _find_changes(offsets: Any, text: Any, found: Any) -> int:
    """Row t is text[offsets[t]:offsets[t + 1]]. Lists the rows that differ from the one before, and counts them."""
    count, n_rows = 0, len(offsets) - 1
    row, size = 1, BLOCK
    while row < n_rows:
        end = min(row + size, n_rows)
        if _repeats(offsets, text, row, end):
            row, size = end, min(2 * size, 8 * BLOCK)
        elif end - row > 1:
            size = (end - row + 3) // 4
        else:
            found[count] = row
            count, row = count + 1, end
            size = 4
    return count


def text_run_starts(column: Any) -> Ints:
    """For a chunked array of string or large_string with no nulls. The first row of each chunk counts as a change."""
    starts: list[Any] = []
    before = 0
    for chunk in filter(len, column.chunks):
        _, offsets, text = chunk.buffers()
        kind = np.int64 if str(chunk.type) == "large_string" else np.int32
        offsets = read_only(np.frombuffer(offsets, kind, len(chunk) + 1, chunk.offset * kind().itemsize), kind)
        found = np.empty(len(chunk), np.int64)
        count = _find_changes(offsets, read_only(np.frombuffer(text or b"", np.uint8), np.uint8), found)
        starts += [[before], found[:count] + before]
        before += len(chunk)
    return np.concatenate(starts)
