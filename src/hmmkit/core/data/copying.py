"""Rearranging many rows on all threads: columns into rows and back, and rows into another order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.data.addresses import AHEAD, address_of, load, prefetch
from hmmkit.core.threads import in_parallel

# The cells of one thread's job, and the rows that stay in the first cache while each of their columns is copied.
JOB_CELLS, TILE_ROWS = 2**18, 32
# The rows in each chunk of a table that is handed back in chunks.
CHUNK_ROWS = 2**16


def in_blocks(work: Callable[[int, int], Any], n_rows: int, width: int = 1) -> list[Any]:
    size = max(JOB_CELLS // width, TILE_ROWS)
    return in_parallel(lambda begin: work(begin, min(begin + size, n_rows)), range(0, n_rows, size))


def taken(values: Any, rows: Ints) -> Any:
    """`values[rows]`, for rows that are known to exist."""
    if len(rows) < JOB_CELLS or values.dtype == object or not values.flags.c_contiguous:
        return values.take(rows, axis=0)
    out = np.empty((len(rows), *values.shape[1:]), values.dtype)
    # In its default mode NumPy would write to a buffer first.
    in_blocks(lambda begin, end: values.take(rows[begin:end], 0, out[begin:end], "clip"), len(rows))
    return out


def converted(values: Any, dtype: Any) -> Any:
    """`values.astype(dtype)`, with no copy if they are of that type."""
    if values.dtype == dtype or len(values) < JOB_CELLS:
        return values.astype(dtype, copy=False)
    out = np.empty(values.shape, dtype)
    in_blocks(lambda begin, end: np.copyto(out[begin:end], values[begin:end], "unsafe"), len(values))
    return out


def with_room_for_gaps(values: Any) -> Any:
    """The values, in a type that has a missing value."""
    kind = values.dtype.kind
    return values if kind in "mM" else converted(values, float if kind in "biuf" else object)


def columns_as_rows(columns: list[Any]) -> tuple[Floats, bool]:
    """(T, D) floats from D columns of numbers, and whether all are finite."""
    floats = [np.ascontiguousarray(converted(column, np.float64)) for column in columns]
    addresses, rows = np.array(list(map(address_of, floats))), np.empty((len(floats[0]), len(floats)))
    return rows, all(in_blocks(lambda begin, end: _fill_rows(addresses, rows, begin, end), *rows.shape))


def rows_as_columns(rows: Any) -> Any:
    """(D, T) from (T, D), each column in one piece."""
    if not _worth_a_kernel(rows):
        return np.ascontiguousarray(rows.T)
    rows, columns = read_only(rows), np.empty(rows.shape[::-1])
    in_blocks(lambda begin, end: _fill_columns(rows, columns, begin, end), *rows.shape)
    return columns


def turn_in_place(rows: Any) -> list[list[tuple[int, int]]] | None:
    """Rearrange long (T, D) floats so that each column lies in a few pieces, and give each piece's start and length.

    A second array as large would take longer to get from the system than this does. None means that nothing was done.
    """
    if not (_worth_a_kernel(rows) and rows.flags.writeable) or len(rows) < 2 * CHUNK_ROWS:
        return None

    def turn(stretch: Floats) -> None:
        _fill_columns(read_only(stretch.copy()), stretch.reshape(stretch.shape[::-1]), 0, len(stretch))

    spans = [(begin, min(CHUNK_ROWS, len(rows) - begin)) for begin in range(0, len(rows), CHUNK_ROWS)]
    in_parallel(turn, [rows[begin : begin + size] for begin, size in spans])
    width = rows.shape[1]
    return [[(begin * width + column * size, size) for begin, size in spans] for column in range(width)]


def _worth_a_kernel(rows: Any) -> bool:
    return bool(rows.size >= JOB_CELLS and rows.shape[1] > 1 and rows.dtype == float and rows.flags.c_contiguous)


def copy_stretches(source: Any, starts: Ints, target: Any, places: Ints, lengths: Ints) -> None:
    """Copy `lengths` rows from each of `starts` to each of `places`. A row's size is a multiple of 8 bytes."""
    source, target = (array.view(np.int64).reshape(len(array), -1) for array in (read_only(source, None), target))
    size = max(1, len(starts) * JOB_CELLS // source.size)
    jobs = [slice(begin, begin + size) for begin in range(0, len(starts), size)]
    in_parallel(lambda job: _copy_stretches(source, starts[job], target, places[job], lengths[job]), jobs)


@kernel
def _copy_stretches(source: Ints, starts: Ints, target: Ints, places: Ints, lengths: Ints) -> None:
    width, old, new = source.shape[1], source.reshape(-1), target.reshape(-1)
    for stretch in range(len(starts)):
        start, place = np.uint64(starts[stretch] * width), np.uint64(places[stretch] * width)
        for cell in range(np.uint64(lengths[stretch] * width)):
            new[place + cell] = old[start + cell]


@kernel
def _fill_rows(addresses: Ints, rows: Floats, begin: int, end: int) -> bool:
    # Unsigned positions need no check for wrapping round.
    finite, cells, width = True, rows.reshape(-1), np.uint64(len(addresses))
    for first in range(begin, end, TILE_ROWS):
        low, high = np.uint64(first), np.uint64(min(first + TILE_ROWS, end))
        for column in range(width):
            address = addresses[column]
            for row in range(first, first + TILE_ROWS, 8):
                prefetch(address + 8 * row + AHEAD)
            for row in range(low, high):
                cells[row * width + column] = load(address + 8 * np.int64(row), np.float64)
        for cell in range(low * width, high * width):
            finite &= abs(cells[cell]) < np.inf
    return finite


@kernel
def _fill_columns(rows: Floats, columns: Floats, begin: int, end: int) -> None:
    for first in range(begin, end, TILE_ROWS):
        for column in range(len(columns)):
            for row in range(np.uint64(first), np.uint64(min(first + TILE_ROWS, end))):
                columns[column, row] = rows[row, column]
