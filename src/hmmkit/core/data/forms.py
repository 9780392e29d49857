"""The forms that data arrive in, and results going back in the same form."""

import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.values import factorise, flattened, is_number, items_of, rows_as_array
from hmmkit.core.errors import DataError
from hmmkit.core.joining import joined

if TYPE_CHECKING:
    from hmmkit.core.data.keys import Keys

DLPACK_CUDA = 2
FILE_NAME = re.compile(r"(?i).+\.([ct]sv|txt|dat|parquet|jsonl?|xlsx?|ods|fa(sta)?|npy|gz|bz2|xz|zst|zip)")


class ArrayForm:
    """Rows held as one array of one or two dimensions. Results are plain arrays."""

    names: tuple[str, ...] | None = None
    levels: tuple[Any, ...] = ()  # of a pandas index
    lengths: Ints | None = None
    title = "the data"
    device = "cpu"
    is_one_table = False
    known_finite = False

    def __init__(self, values: Any) -> None:
        if type(values) is not np.ndarray:
            values = _plain(values)
        if values.ndim not in (1, 2):
            raise DataError(
                f"data has shape {values.shape}; give rows x columns, or a list of such arrays for several sequences"
            )
        self.values = values
        self.n_rows = len(values)

    @property
    def width(self) -> int:
        """Of data with no column names."""
        return int(self.values.shape[1]) if self.values.ndim == 2 else 1

    def column(self, name: Any) -> Any:
        """For data with no column names, `name` is a position, or None for all of it."""
        if self.values.ndim == 1 or (name is None and self.width > 1):
            return self.values
        return self.values[:, name or 0]

    def as_table(self) -> "ArrayForm | None":
        return None

    def is_categorical(self, name: Any) -> bool:
        return False

    def find(self, name: Any) -> Any:
        """The column that `name` stands for, or None."""
        return name if self.names is not None and name in self.names else None

    def times(self, name: Any) -> Any:
        return self.column(name)

    def factorised(self, name: Any) -> tuple[list[Hashable], Ints]:
        """The distinct values of a column, and each row's position among them."""
        return factorise(self.column(name))

    def keys(self, name: Any) -> "Keys":
        from hmmkit.core.data.keys import Keys

        return Keys.of_array(self.column(name))

    def items(self, name: Any, rows: Ints) -> list[Any]:
        """Some rows of a column, as Python's values."""
        return items_of(self.column(name)[rows])

    def place(self, row: int) -> str:
        return f"row {row}"

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        """Per-row results as the caller expects them. `labels` name their columns."""
        return values


class ListForm(ArrayForm):
    """Several sequences, joined end to end. Results are lists."""

    def __init__(self, sequences: Sequence[Any]) -> None:
        if alike := joined(sequences):
            super().__init__(alike.rows)
            self.lengths, self.known_finite = alike.lengths, alike.finite
            return
        try:
            self.lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        except TypeError:
            raise DataError("the list mixes sequences with single values; give one or the other") from None
        if isinstance(sequences[0], list):
            super().__init__(rows_as_array(flattened(sequences)))
            return
        if set(map(type, sequences)) != {np.ndarray}:
            sequences = [form_of(sequence).values for sequence in sequences]
        try:
            # NumPy would join numbers and text as text.
            kinds = {dtype.kind == "U" for dtype in {sequence.dtype for sequence in sequences}}
            rows = np.concatenate(sequences, dtype=object if len(kinds) > 1 else None)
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


def is_missing(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(is_missing, value))
    # pandas' NA refuses to be compared.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _holds_sequences(items: Sequence[Any]) -> bool:
    first: Any = next((item for item in items if item is not None), None)
    if not isinstance(first, list):
        return hasattr(first, "__array__") and np.ndim(first) > 0
    if not all(map(is_number, first)) or not set(map(type, items)) <= {list, type(None)}:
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
    if isinstance(data, Iterator) and "GroupBy" not in type(data).__name__:
        data = list(data)
    if isinstance(data, str):
        if len(data) < 4096 and (FILE_NAME.fullmatch(data) or (re.search(r"[./\\]", data) and os.path.isfile(data))):
            raise DataError(f"{data!r} names a file: use hk.read({data!r}), or list({data!r}) for its characters")
        return ArrayForm(np.frombuffer(data.encode("utf-32-le"), "U1"))
    if isinstance(data, list | tuple | range) and not (len(data) and _is_tabular(data[0])):
        return ListForm(data) if _holds_sequences(data) else ArrayForm(rows_as_array(data))
    from hmmkit.core.data.tables import table_form

    if (form := table_form(data)) is not None:
        return form
    if hasattr(data, "__array__") and not isinstance(data, Mapping):
        return ArrayForm(np.asarray(data))
    hint = "use hk.read(path)" if hasattr(data, "__fspath__") else "give an array, a list or a table"
    hint = "use hk.Sequences(table, by=...)" if "GroupBy" in type(data).__name__ else hint
    raise DataError(f"cannot read data of type {type(data).__name__}; {hint}")
