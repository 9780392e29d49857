"""Rearranging many rows on all threads: columns into rows and back, and rows into another order."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from hmmkit.core.addresses import AHEAD, data_address, load, prefetch
from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.data.recycling import recycled
from hmmkit.core.threads import in_parallel

# The cells of one thread's job, and the rows that stay in the first cache while each of their columns is copied.
JOB_CELLS, TILE_ROWS = 2**18, 32


def in_blocks(work: Callable[[int, int], Any], n_rows: int, width: float = 1) -> list[Any]:
    """A row takes as long as copying `width` cells."""
    size = max(int(JOB_CELLS / width), TILE_ROWS)
    return in_parallel(lambda begin: work(begin, min(begin + size, n_rows)), range(0, n_rows, size))


def taken(values: Any, rows: Ints) -> Any:
    """`values[rows]`, for rows that are known to exist."""
    if len(rows) < JOB_CELLS or values.dtype == object or not values.flags.c_contiguous:
        return values.take(rows, axis=0)
    out = recycled((len(rows), *values.shape[1:]), values.dtype)
    # In its default mode NumPy would write to a buffer first.
    in_blocks(lambda begin, end: values.take(rows[begin:end], 0, out[begin:end], "clip"), len(rows))
    return out


def placed(values: Any, rows: Ints) -> Any:
    """The array whose `rows`, which are all of them, hold these values. Its columns lie as theirs do."""
    out = np.empty_like(values)
    if values.size < JOB_CELLS or values.dtype.kind not in "biuf":
        out[rows] = values
    else:
        for old, new in paired_strips(values, out):
            in_blocks(partial(_put, old, new, rows), len(rows))
    return out


def _put(values: Any, out: Any, rows: Ints, begin: int, end: int) -> None:
    out[rows[begin:end]] = values[begin:end]


def paired_strips(values: Any, out: Any) -> Iterable[tuple[Any, Any]]:
    """Flat views of both, with an item for each row: whole rows if `out` has them in one piece, and else columns."""
    if not out.flags.c_contiguous:
        return zip(values.T, out.T, strict=True)
    row = f"V{out[:1].nbytes}" if out.ndim > 1 else out.dtype
    return [tuple(np.ascontiguousarray(array).reshape(-1).view(row) for array in (values, out))]  # type: ignore[list-item]


def converted(values: Any, dtype: Any) -> Any:
    """`values.astype(dtype)`, with no copy if they are of that type."""
    if values.dtype == dtype or len(values) < JOB_CELLS:
        return values.astype(dtype, copy=False)
    out = recycled(values.shape, dtype)
    in_blocks(lambda begin, end: np.copyto(out[begin:end], values[begin:end], "unsafe"), len(values))
    return out


def with_room_for_gaps(values: Any) -> Any:
    """The values, in a type that has a missing value."""
    kind = values.dtype.kind
    return values if kind in "mM" else converted(values, float if kind in "biuf" else object)


def columns_as_rows(columns: list[Any]) -> tuple[Floats, bool]:
    """(T, D) floats from D columns of numbers, and whether all are finite."""
    floats = [np.ascontiguousarray(converted(column, np.float64)) for column in columns]
    addresses, rows = np.array(list(map(data_address, floats))), recycled((len(floats[0]), len(floats)))
    return rows, all(in_blocks(lambda begin, end: _fill_rows(addresses, rows, begin, end), *rows.shape))


def rows_as_columns(rows: Any) -> Any:
    """(D, T) from (T, D), each column in one piece."""
    if rows.size < JOB_CELLS or rows.dtype != float or rows.flags.f_contiguous or not rows.flags.c_contiguous:
        return np.ascontiguousarray(rows.T)
    rows, columns = read_only(rows), np.empty(rows.shape[::-1])
    in_blocks(lambda begin, end: _fill_columns(rows, columns, begin, end), *rows.shape)
    return columns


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
