"""A column of ids or symbols seen as bytes where it lies, to find its runs and to number its distinct values.

No Python object is made for a row, and nothing is copied. The layouts of text are those of the Arrow format.
"""

import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.addresses import data_address, load, steady_bytes, word
from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.data.values import factorise_items
from hmmkit.core.threads import in_parallel

FIXED, OFFSETS, VIEWS = range(3)
ARROW_TEXT = {"string": (OFFSETS, 4), "large_string": (OFFSETS, 8), "string_view": (VIEWS, 16)}
# A view holds text of up to this many bytes in itself.
INLINE_BYTES = 12
RUN_BLOCK, HASH_BLOCK, MOST_SKIPPED = 2**19, 2**16, 256
# No result depends on it, and so no data can be made to collide.
SEED = int.from_bytes(os.urandom(7))
MIX = 0x1E3779B97F4A7C15
HASH, SIZE, HEAD, TAIL, ADDRESS, FIRST = range(6)


class Chunk(NamedTuple):
    """Rows that share buffers. `cells`, `text` and `valid` are addresses."""

    layout: int
    first_row: int
    n_rows: int
    cells: int  # the values, the offsets or the views
    width: int  # of one of those, in bytes
    text: int = 0  # the bytes that offsets point into or, for views, a list of such addresses
    valid: int = 0  # a bit for each row, or 0 if no row is null
    first_bit: int = 0


class Keys:
    """Rows with equal bytes have equal values. If the keys are `plain` the converse holds too, and none is missing."""

    def __init__(self, chunks: list[Chunk], plain: bool, owners: Any) -> None:
        self.chunks, self.plain, self._owners = chunks, plain, owners

    @classmethod
    def of_array(cls, values: Any, plain: bool = True) -> "Keys":
        """The bytes of an object are its address."""
        values = np.ascontiguousarray(values, object if values.dtype.kind == "T" else None)
        chunk = Chunk(FIXED, 0, len(values), data_address(values), values.nbytes // len(values))
        kind = values.dtype.kind
        return cls([chunk], plain and (kind in "biuUS" or (kind in "mM" and not np.isnat(values).any())), values)

    @classmethod
    def of_text(cls, column: Any) -> "Keys":
        """From a Polars or Arrow column of strings."""
        from nanoarrow import c_array_stream

        chunks, owners, first_row = [], [], 0
        for array in filter(len, c_array_stream(column)):
            view, (valid, cells, *texts) = array.view(), array.buffers
            (layout, width), listed = ARROW_TEXT[view.storage_type], np.array(texts, np.int64)
            text, start = data_address(listed) if layout == VIEWS else texts[0], array.offset
            valid = valid if view.null_count else 0
            chunks.append(Chunk(layout, first_row, len(array), cells + start * width, width, text, valid, start))
            owners.append((array, listed))
            first_row += len(array)
        return cls(chunks, not any(chunk.valid for chunk in chunks), owners)

    def run_starts(self) -> Ints:
        """The rows whose bytes differ from the row before, and the first row of each chunk."""

        def search(job: tuple[Chunk, int]) -> Ints:
            chunk, begin = job
            found = np.empty(min(RUN_BLOCK, chunk.n_rows - begin), np.int64)
            return found[: _find_changes(chunk, begin, begin + len(found), found)].copy()

        found = in_parallel(search, [(c, begin) for c in self.chunks for begin in range(0, c.n_rows, RUN_BLOCK)])
        return found[0] if len(found) == 1 else np.concatenate(found)

    def numbered(self, rows: Ints | None = None) -> tuple[Ints, Ints]:
        """Of some rising rows, or of all: the row where each distinct key first appears, and each one's key."""
        codes = np.empty(sum(chunk.n_rows for chunk in self.chunks) if rows is None else len(rows), np.int64)
        seen, count, placed = np.empty((0, FIRST + 1), np.int64), 0, 0
        for chunk in self.chunks:
            span = chunk.first_row, chunk.first_row + chunk.n_rows
            low, high = span if rows is None else rows.searchsorted(span).tolist()
            for begin in range(low, high, HASH_BLOCK):
                end = min(begin + HASH_BLOCK, high)
                if count + end - begin > len(seen):
                    capacity = 1 << (2 * count + end - begin - 1).bit_length()
                    seen, known = np.empty((capacity, FIRST + 1), np.int64), seen[:count]
                    seen[:count], slots, placed = known, np.zeros(2 * capacity, np.uint32), 0
                block = np.arange(begin, end) if rows is None else rows[begin:end]
                placed = count = _number(chunk, block, SEED, slots, seen, placed, count, codes[begin:end])
        return seen[:count, FIRST].copy(), codes

    def factorised(self, items_at: Callable[[Ints], list[Any]]) -> tuple[list[Hashable], Ints]:
        """The distinct values and each row's position among them. `items_at` gives the values of some rows."""
        first_rows, codes = self.numbered()
        if self.plain:
            return items_at(first_rows), codes
        distinct, merged = factorise_items(items_at(first_rows))
        return distinct, codes if len(distinct) == len(merged) else merged.take(codes)


@inlined
def _offset(chunk: Chunk, row: int) -> Any:
    return word(chunk.cells + 8 * row) if chunk.width == 8 else load(chunk.cells + 4 * row, np.int32)


@inlined
def _key(chunk: Chunk, row: int) -> Any:
    """A row's size (-1 for null), first and last bytes, and address. Up to 16 bytes, the first three say it all."""
    address, size, bit = chunk.cells + row * chunk.width, chunk.width, chunk.first_bit + row
    if chunk.valid and not load(chunk.valid + (bit >> 3), np.uint8) >> (bit & 7) & 1:
        return -1, 0, 0, 0
    if chunk.layout == OFFSETS:
        address, size = chunk.text + _offset(chunk, row), _offset(chunk, row + 1) - _offset(chunk, row)
    elif chunk.layout == VIEWS:
        size = load(address, np.int32)
        if size <= INLINE_BYTES:
            return size, word(address), word(address + 8), address  # the format pads it with zeros
        address = word(chunk.text + 8 * load(address + 8, np.int32)) + load(address + 12, np.int32)
    if size >= 8:
        return size, word(address), word(address + size - 8), address
    if size >= 4:
        return size, np.int64(load(address, np.int32)), np.int64(load(address + size - 4, np.int32)), address
    if size >= 2:
        return size, np.int64(load(address, np.int16)), np.int64(load(address + size - 2, np.int16)), address
    return size, np.int64(load(address, np.int8)) if size else 0, 0, address


@inlined
def _same_middle(one: int, other: int, size: int) -> bool:
    at = 8
    while at < size - 8 and word(one + at) == word(other + at):
        at += 8
    return at >= size - 8


@inlined
def _repeats(address: int, width: int, n_rows: int) -> Any:
    """A lower bound on how many of `n_rows` rows, `width` bytes each, from `address` on, equal the row before."""
    done = steady_bytes(address, width, n_rows * width, np.int64(0), np.int64(0))
    return n_rows if done == n_rows * width else done // width


@inlined
def _end_to_end(chunk: Chunk, cell: int, n_rows: int, size: int) -> Any:
    """A lower bound on how many rows of text, from `cell` on, have this size and follow the one before in memory."""
    if chunk.layout == VIEWS:
        return steady_bytes(cell, 16, 16 * n_rows, np.int64(0), size << 32) >> 4
    if chunk.width == 8:
        return steady_bytes(cell + 8, 8, 8 * n_rows, size, size) >> 3
    return steady_bytes(cell + 4, 4, 4 * n_rows, np.int32(size), np.int32(size)) >> 2


@inlined
def _skipped(chunk: Chunk, row: int, n_rows: int, size: int, address: int) -> Any:
    """How many rows from `row` on plainly repeat the one before, which has `size` bytes at `address`."""
    cell, done = chunk.cells + row * chunk.width, 0
    if chunk.layout == FIXED or (chunk.layout == VIEWS and word(cell + 8) == word(cell - 8)):
        return _repeats(cell, chunk.width, n_rows)
    # Rows that lie end to end can be compared as if that were their width. Taking turns keeps both reads in flight.
    while chunk.layout == OFFSETS or size > INLINE_BYTES:
        count = _end_to_end(chunk, cell + done * chunk.width, min(n_rows - done, MOST_SKIPPED), size)
        count = _repeats(address + (done + 1) * size, size, count)
        done += count
        if count < MOST_SKIPPED:
            break
    return done


@kernel
def _find_changes(chunk: Chunk, begin: int, end: int, found: Ints) -> int:
    """Lists the rows from `begin` to `end` that differ from the one before, and counts them."""
    count, row, run, last = 0, max(begin - 1, 0), 0, (-2, 0, 0, 0)
    while row < end:
        key = _key(chunk, row)
        if key[0] == last[0] and key[1] == last[1] and key[2] == last[2] and _same_middle(key[3], last[3], key[0]):
            run += 1
            if run & 31 == 2 and key[0] > 0 and not chunk.valid and row + 1 < end:
                row += _skipped(chunk, row + 1, end - row - 1, key[0], key[3])
        else:
            found[count] = chunk.first_row + row
            count, run, last = count + (row >= begin), 0, key
        row += 1
    return count


@inlined
def _mixed(state: int, value: int) -> int:
    state = (state ^ value) * MIX
    return state ^ (state >> 29)


@kernel
def _number(chunk: Chunk, rows: Ints, seed: int, slots: Any, seen: Ints, placed: int, count: int, codes: Ints) -> int:
    """`seen` holds `count` keys, of which `placed` are in the open hash table `slots`, as their position plus one."""
    mask = len(slots) - 1
    for code in range(placed, count):
        slot = seen[code, HASH] & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = code + 1
    for position in range(len(rows)):
        size, head, tail, address = _key(chunk, rows[position] - chunk.first_row)
        state = _mixed(seed + size, head)
        for at in range(8, size - 8, 8):
            state = _mixed(state, word(address + at))
        state = _mixed(state, tail) * MIX >> 30
        slot = state & mask
        while True:
            code = int(slots[np.uint64(slot)]) - 1
            if code < 0:
                break
            known = np.uint64(code)
            alike = (seen[known, HEAD] == head) & (seen[known, TAIL] == tail) & (seen[known, SIZE] == size)
            if alike and _same_middle(address, seen[known, ADDRESS], size):
                break
            slot = (slot + 1) & mask
        if code < 0:
            code, count = count, count + 1
            seen[code, HASH], seen[code, SIZE], seen[code, HEAD], seen[code, TAIL] = state, size, head, tail
            seen[code, ADDRESS], seen[code, FIRST], slots[slot] = address, rows[position], count
        codes[position] = code
    return count
