"""Python values as arrays, and arrays as their distinct values and codes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, count
from numbers import Real
from operator import iadd
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import DataError

# From this many values on, a kernel or Polars repays the cost of calling it.
MANY = 20_000


def is_number(value: Any) -> bool:
    return value is None or isinstance(value, Real | np.bool_)


def flattened(lists: Sequence[Any]) -> list[Any]:
    return reduce(iadd, lists, [])


def rows_as_array(rows: Sequence[Any]) -> Any:
    """Numbers become a numeric array. Anything else stays as it is: NumPy would turn [1, "a"] into text."""
    first: Any = next((row for row in rows if row is not None), None)
    nested = isinstance(first, list | tuple | np.ndarray)
    if nested and len(rows) * len(first) >= MANY and set(map(type, rows)) in ({list}, {tuple}):
        if len(set(map(len, rows))) == 1 and type(first[0]) in (int, float):
            return rows_as_array(flattened(rows)).reshape(len(rows), -1)
    elif len(rows) >= MANY and type(first) in (int, float) and (numbers := _read_by_polars(rows, first)) is not None:
        return numbers.to_numpy()
    if is_number(first) or (nested and all(map(is_number, first))):
        with suppress(ValueError):  # ragged, or whole rows are None
            if (numbers := np.array(rows)).dtype.kind in "biuf":
                return numbers
    if nested and all(row is None or (type(row) is type(first) and len(row) == len(first)) for row in rows):
        blank = [None] * len(first)
        cells = chain.from_iterable(blank if row is None else row for row in rows)
        return np.fromiter(cells, object).reshape(len(rows), -1)
    return np.fromiter(rows, object, len(rows))


def _read_by_polars(items: Any, first: Any) -> Any:
    """A column of the type of `first`, or None if some item is not. Polars reads lists three times as fast as NumPy."""
    import polars

    try:
        column = polars.Series(items, dtype={int: polars.Int64, float: polars.Float64, str: polars.String}[type(first)])
    except (TypeError, OverflowError, UnicodeError):
        return None
    # With a gap they would become floats, which do not hold every integer.
    return None if type(first) is int and column.null_count() else column


def items_of(values: Any) -> list[Any]:
    """Python's values for an array's rows. Rows of several columns become tuples."""
    if values.dtype.kind in "mM":
        # Finer than microseconds, NumPy would give a time as a bare integer.
        values = values.astype(values.dtype.name.replace("[ns]", "[us]"))
    return values.tolist() if values.ndim == 1 else list(map(tuple, values.tolist()))


def factorise_items(items: list[Any]) -> tuple[list[Hashable], Ints]:
    """The distinct items in order of first appearance, and each one's position among them."""
    position: dict[Hashable, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(position.__getitem__, items), np.int64, len(items))
    except TypeError as error:
        raise DataError(f"symbols must be hashable: {error}") from None
    return list(position), codes


def factorise(values: Any) -> tuple[list[Hashable], Ints]:
    """The distinct rows of an array, and each row's position among them."""
    kind = values.dtype.kind if values.ndim == 1 and len(values) else ""
    if kind and values.dtype == "U1":
        points, codes = _factorise_integers(np.ascontiguousarray(values).view(np.uint32))
        return [chr(point) if point else "" for point in points.tolist()], codes
    if kind in ("b", "i", "u"):
        distinct, codes = _factorise_integers(values)
        return distinct.astype(values.dtype).tolist(), codes
    if kind in ("f", "m", "M"):
        distinct, codes = np.unique(values, return_inverse=True)
        return items_of(distinct), codes
    if kind in ("U", "S", "O") and len(values) >= MANY:
        return _factorise_many(values)
    return factorise_items(items_of(values))


def _factorise_many(values: Any) -> tuple[list[Hashable], Ints]:
    from hmmkit.core.data.keys import Keys

    # Words cut from a text are each an object of their own, so their addresses would tell nothing.
    apart = values.dtype == object and type(values[0]) is str and len(set(map(id, values[:1000]))) > 900
    if apart and (text := _read_by_polars(values.tolist(), "")) is not None:
        return Keys.of_text(text).factorised(lambda rows: values[rows].tolist())
    return Keys.of_array(values).factorised(lambda rows: values[rows].tolist())


def _factorise_integers(values: Ints) -> tuple[Ints, Ints]:
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * len(values) + 1024 or high >= 2**63:
        return np.unique(values, return_inverse=True)
    shifted = np.subtract(values, low, dtype=np.int64, casting="unsafe")
    seen = np.zeros(high - low + 1, bool)
    seen[shifted] = True
    return np.flatnonzero(seen) + low, shifted if seen.all() else (np.cumsum(seen) - 1).take(shifted)
