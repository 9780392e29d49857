"""The forms that data arrive in, and results going back in the same form."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, pairwise
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import DataError


class ArrayForm:
    """Rows held as one array of one or two dimensions. Results are plain arrays."""

    names: tuple[str, ...] | None = None
    lengths: Ints | None = None

    def __init__(self, values: Any) -> None:
        if isinstance(values, np.ma.MaskedArray):
            blank: Any = np.nan if values.dtype.kind in "biuf" else None
            values = np.where(values.mask, blank, values.data)
        if values.ndim not in (1, 2):
            raise DataError(
                f"data has shape {values.shape}; give rows x columns, or a list of such arrays for several sequences"
            )
        self.values = values
        self.n_rows = len(values)

    def column(self, name: Any) -> Any:
        return self.values if self.values.ndim == 1 else self.values[:, name]

    def factorised(self, name: Any) -> tuple[list[Hashable], Ints]:
        """A column's distinct values, and each row's position among them."""
        return factorise(self.column(name))

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        """Per-row results as the caller expects them. `labels` name their columns."""
        return values


class ListForm(ArrayForm):
    """Several sequences, joined end to end. Results are lists."""

    def __init__(self, sequences: Sequence[Any]) -> None:
        try:
            self.lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        except TypeError:
            raise DataError("the list mixes sequences with single values; give one or the other") from None
        if isinstance(sequences[0], list):
            super().__init__(rows_as_array(list(chain.from_iterable(sequences))))
            return
        try:
            joined = np.concatenate(sequences)
        except ValueError:
            shapes = [np.shape(sequence) for sequence in sequences]
            odd = next((i for i, shape in enumerate(shapes) if shape[1:] != shapes[0][1:]), 0)
            raise DataError(f"sequence {odd} has shape {shapes[odd]}, but sequence 0 has {shapes[0]}") from None
        masked = np.ma.MaskedArray in set(map(type, sequences))
        super().__init__(np.ma.concatenate(sequences) if masked else joined)

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        return [values[begin:end] for begin, end in pairwise(offsets.tolist())]


def factorise(values: Any) -> tuple[list[Hashable], Ints]:
    """The distinct rows of an array, and each row's position among them. Rows of several columns become tuples."""
    if values.ndim == 1 and values.dtype == "U1" and len(values):
        points = np.ascontiguousarray(values).view(np.uint32)
        seen = np.bincount(points) > 0
        return [chr(point) if point else "" for point in np.flatnonzero(seen)], (np.cumsum(seen) - 1)[points]
    if values.ndim == 1 and values.dtype.kind in "biuf":
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct.tolist(), codes
    items = values.tolist() if values.ndim == 1 else list(map(tuple, values.tolist()))
    try:
        position = {item: i for i, item in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise DataError(f"symbols must be hashable: {error}") from None
    return list(position), np.fromiter(map(position.__getitem__, items), np.int64, len(items))


def is_missing(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(is_missing, value))
    # pandas' NA refuses to be compared.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, Real | np.bool_)


def rows_as_array(rows: Sequence[Any]) -> Any:
    """Numbers become a numeric array. Anything else stays as it is: NumPy would turn [1, "a"] into text."""
    first: Any = next((row for row in rows if row is not None), None)
    nested = isinstance(first, list | tuple | np.ndarray)
    if _is_number(first) or (nested and all(map(_is_number, first))):
        try:
            numbers = np.array(rows)
            if numbers.dtype.kind in "biuf":
                return numbers
        except ValueError:
            pass  # ragged, or whole rows are None
    if nested and all(row is None or (type(row) is type(first) and len(row) == len(first)) for row in rows):
        blank = [None] * len(first)
        cells = chain.from_iterable(blank if row is None else row for row in rows)
        return np.fromiter(cells, object).reshape(len(rows), -1)
    return np.fromiter(rows, object, len(rows))


def _holds_sequences(items: Sequence[Any]) -> bool:
    first: Any = next((item for item in items if item is not None), None)
    if not isinstance(first, list):
        return hasattr(first, "__array__") and np.ndim(first) > 0
    rectangular = all(item is None or (isinstance(item, list) and len(item) == len(first)) for item in items)
    return not (rectangular and all(map(_is_number, first)))


def form_of(data: Any) -> ArrayForm:
    if isinstance(data, np.ndarray):
        return ArrayForm(data)
    if isinstance(data, str):
        return ArrayForm(np.frombuffer(data.encode("utf-32-le"), "U1"))
    if isinstance(data, list | tuple | range) and not (len(data) and hasattr(data[0], "columns")):
        return ListForm(data) if _holds_sequences(data) else ArrayForm(rows_as_array(data))
    from hmmkit.core.tables import table_form  # Narwhals is imported only for those who bring tables

    if (form := table_form(data)) is not None:
        return form
    if hasattr(data, "__array__") and not isinstance(data, Mapping):
        return ArrayForm(np.asarray(data))
    raise DataError(f"cannot read data from a {type(data).__name__}; give an array, a list or a table")
