"""The forms that data arrive in, and results going back in the same form."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints, joined
from hmmkit.core.errors import DataError

DLPACK_CUDA = 2


class ArrayForm:
    """Rows held as one array of one or two dimensions. Results are plain arrays."""

    names: tuple[str, ...] | None = None
    lengths: Ints | None = None
    title = "the data"
    device = "cpu"

    def __init__(self, values: Any) -> None:
        if type(values) is not np.ndarray:
            values = _plain(values)
        if values.ndim not in (1, 2):
            raise DataError(
                f"data has shape {values.shape}; give rows x columns, or a list of such arrays for several sequences"
            )
        self.values = values
        self.n_rows = len(values)

    def column(self, name: Any) -> Any:
        return self.values if self.values.ndim == 1 else self.values[:, name]

    def find(self, name: Any) -> Any:
        """The column that `name` stands for, or None."""
        return name if self.names is not None and name in self.names else None

    def times(self, name: Any) -> Any:
        return self.column(name)

    def factorised(self, name: Any, rows: Ints | None = None) -> tuple[list[Hashable], Ints]:
        """The distinct values of a column, or of some of its rows, and each row's position among them."""
        return factorise(self.column(name) if rows is None else self.column(name)[rows])

    def run_starts(self, name: Any) -> Ints:
        return run_starts(self.column(name))

    def place(self, row: int) -> str:
        return f"row {row}"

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
        if set(map(type, sequences)) != {np.ndarray}:
            sequences = [form_of(sequence).values for sequence in sequences]
        try:
            # NumPy would join numbers and text as text.
            kinds = {sequence.dtype.kind == "U" for sequence in (sequences[0], sequences[-1])}
            rows = np.concatenate(sequences, dtype=object) if len(kinds) > 1 else joined(sequences, self.lengths)
        except (ValueError, TypeError):
            shapes = [np.shape(sequence) for sequence in sequences]
            odd = next((i for i, shape in enumerate(shapes) if shape[1:] != shapes[0][1:]), 0)
            raise DataError(f"sequence {odd} has shape {shapes[odd]}, but sequence 0 has {shapes[0]}") from None
        super().__init__(rows)

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        return [values[begin:end] for begin, end in pairwise(offsets.tolist())]


def _plain(values: Any) -> Any:
    """A subclass of array as a plain one, with any masked values missing."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        blank: Any = np.nan if values.dtype.kind in "biuf" else None
        return np.where(values.mask, blank, np.asarray(values))
    return np.asarray(values)


def run_starts(values: Any) -> Ints:
    """The rows that differ from the one before, the first among them."""
    changed = np.empty(len(values), bool)
    changed[0] = True
    try:
        if values.ndim == 1:
            np.not_equal(values[1:], values[:-1], out=changed[1:])
        else:
            changed[1:] = (values[1:] != values[:-1]).any(1)
    except TypeError:  # pandas' NA refuses to be compared
        return run_starts(factorise(values)[1])
    return np.flatnonzero(changed)


def _factorise_integers(values: Ints) -> tuple[Ints, Ints]:
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * len(values) + 1024 or high >= 2**63:
        return np.unique(values, return_inverse=True)
    shifted = np.subtract(values, low, dtype=np.int64, casting="unsafe")
    seen = np.zeros(high - low + 1, bool)
    seen[shifted] = True
    return np.flatnonzero(seen) + low, (np.cumsum(seen) - 1).take(shifted)


def factorise(values: Any) -> tuple[list[Hashable], Ints]:
    """The distinct rows of an array, and each row's position among them. Rows of several columns become tuples."""
    if values.ndim == 1 and values.dtype == "U1" and len(values):
        points, codes = _factorise_integers(np.ascontiguousarray(values).view(np.uint32))
        return [chr(point) if point else "" for point in points.tolist()], codes
    if values.ndim == 1 and values.dtype.kind == "U" and len(values) > 20_000 and values.itemsize:
        from hmmkit.core.data.text_codes import text_codes

        return text_codes(values)  # type: ignore[return-value]
    if values.ndim == 1 and values.dtype.kind in "biu" and len(values):
        distinct, codes = _factorise_integers(values)
        return distinct.astype(values.dtype).tolist(), codes
    if values.ndim == 1 and values.dtype.kind in "fmM":
        distinct, codes = np.unique(values, return_inverse=True)
        # Finer than microseconds, NumPy would give a time as a bare integer.
        return distinct.astype(values.dtype.name.replace("[ns]", "[us]")).tolist(), codes
    items = values.tolist() if values.ndim == 1 else list(map(tuple, values.tolist()))
    try:
        unique = list(dict.fromkeys(items))
    except TypeError as error:
        raise DataError(f"symbols must be hashable: {error}") from None
    if len(unique) == len(items):
        return unique, np.arange(len(items))
    position = {item: i for i, item in enumerate(unique)}
    return unique, np.fromiter(map(position.__getitem__, items), np.int64, len(items))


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
    if not all(map(_is_number, first)) or not set(map(type, items)) <= {list, type(None)}:
        return True
    return len(set(map(len, filter(None, items)))) != 1 or [] in items


def _is_tabular(item: Any) -> bool:
    return isinstance(item, dict) or hasattr(item, "columns")


def form_of(data: Any) -> ArrayForm:
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        return ArrayForm(data)
    if isinstance(data, ArrayForm):
        return data
    if hasattr(type(data), "__dlpack_device__") and data.__dlpack_device__()[0] == DLPACK_CUDA:
        from hmmkit.core.data.devices import adopted

        return adopted(data)
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, str):
        return ArrayForm(np.frombuffer(data.encode("utf-32-le"), "U1"))
    if isinstance(data, list | tuple | range) and not (len(data) and _is_tabular(data[0])):
        return ListForm(data) if _holds_sequences(data) else ArrayForm(rows_as_array(data))
    from hmmkit.core.data.tables import table_form  # Narwhals is imported only for those who bring tables

    if (form := table_form(data)) is not None:
        return form
    if hasattr(data, "__array__") and not isinstance(data, Mapping):
        return ArrayForm(np.asarray(data))
    hint = "use hk.read(path)" if hasattr(data, "__fspath__") else "give an array, a list or a table"
    raise DataError(f"cannot read data from a {type(data).__name__}; {hint}")
