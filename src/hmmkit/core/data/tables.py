"""Tables and series of pandas, Polars and Arrow as forms of data."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.dates import on_one_clock, times_from_symbols
from hmmkit.core.data.forms import ArrayForm, form_of, is_missing
from hmmkit.core.data.keys import Keys
from hmmkit.core.data.libraries import Library, library_of
from hmmkit.core.data.values import factorise
from hmmkit.core.errors import DataError


class TableForm(ArrayForm):
    """Columns by name. Results are the same kind of table, with the same index."""

    names: tuple[Any, ...]
    is_one_table = True

    def __init__(self, native: Any) -> None:
        self.native, self.n_rows = native, len(native)
        self.library: Library = library_of(native)  # type: ignore[assignment]
        self.names, self.levels = self.library.names(native), tuple(self.library.levels(native))
        self._known = set(self.names)
        if len(self._known) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"each column needs a name of its own, and {twice!r} is used twice")
        # The named levels of a pandas index may serve as ids and times, but are not among the columns to model.
        self._known.update(self.levels)

    def find(self, name: Any) -> Any:
        return name if isinstance(name, Hashable) and name in self._known else None

    def series(self, name: Any) -> Any:
        """A column as its own library holds it."""
        return self.library.series(self.native, name)

    def dated_index(self) -> tuple[str, ...]:
        return self.library.dated_index(self.native)

    def column(self, name: Any) -> Any:
        return self.library.array(self.series(name))

    def is_categorical(self, name: Any) -> bool:
        return self.library.is_categorical(self.series(name))

    def times(self, name: Any) -> Any:
        series, library = self.series(name), self.library
        if library.keys(series) is not None:
            return times_from_symbols(*self.factorised(name), lambda row: f"{self.place(row)}, column {name!r}")
        wall = library.wall_times(series)
        return library.array(series) if wall is None else on_one_clock(wall, library.array(series))

    def days(self, name: Any) -> Any:
        return self.library.days(self.series(name)) if self.library.has_days else None

    def keys(self, name: Any) -> Keys:
        series = self.series(name)
        if (keys := self.library.keys(series)) is not None:
            return keys
        values = self.library.array(series)
        if values.dtype.kind == "f" and (np.abs(values) >= 2**53).any():
            # Long decimals that differ may be the same float.
            values = np.fromiter(self.items(name, np.arange(self.n_rows)), object)
        return Keys.of_array(values)

    def items(self, name: Any, rows: Ints) -> list[Any]:
        return self.library.items(self.series(name), rows)

    def factorised(self, name: Any) -> tuple[list[Hashable], Ints]:
        series, library = self.series(name), self.library
        if (keys := library.keys(series)) is None:
            return factorise(library.array(series))
        return keys.factorised(lambda rows: library.items(series, rows))

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        return self.library.table(values.reshape(len(values), -1), labels, self.native)

    def wrap_names(self, codes: Ints, names: Any, label: str) -> Any:
        return self.library.table_of_names(codes, names, label, self.native)

    def extended(self, columns: dict[str, Any]) -> Any:
        """The table with arrays as more columns, or in place of those with the same names."""
        return self.library.extended(self.native, columns)


class TableListForm(ArrayForm):
    """One table for each sequence. Results are a list of tables."""

    def __init__(self, parts: list[TableForm]) -> None:
        self.parts, self.names, self.lengths = parts, parts[0].names, np.array([part.n_rows for part in parts])
        for position, part in enumerate(parts):
            if set(part.names) != set(self.names):
                raise DataError(f"sequence {position} has columns {list(part.names)}, not {list(self.names)}")
        self.n_rows = int(self.lengths.sum())

    def find(self, name: Any) -> Any:
        known = name in self.names or all(part.find(name) is not None for part in self.parts)  # type: ignore[operator]
        return name if known else None

    def column(self, name: Any) -> Any:
        # Joined as arrays, since a column of integers in one table may be of floats in the next.
        return np.concatenate([part.column(name) for part in self.parts])

    def times(self, name: Any) -> Any:
        walls = [part.library.wall_times(part.series(name)) for part in self.parts]
        zoned = all(wall is not None for wall in walls)
        return on_one_clock(np.concatenate(walls), self.column(name)) if zoned else self.column(name)

    def dated_index(self) -> tuple[str, ...]:
        return min(part.dated_index() for part in self.parts)

    def items(self, name: Any, rows: Ints) -> list[Any]:
        return self.parts[0].items(name, rows) if rows.max() < self.parts[0].n_rows else super().items(name, rows)

    def is_categorical(self, name: Any) -> bool:
        return self.parts[0].is_categorical(name)

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        spans = zip(self.parts, pairwise(offsets), strict=True)
        return [part.wrap(values[begin:end], labels, offsets) for part, (begin, end) in spans]

    def extended(self, columns: dict[str, Any]) -> Any:
        spans = zip(self.parts, np.cumsum(self.lengths).tolist(), strict=True)  # type: ignore[arg-type]
        return [part.extended({k: v[end - part.n_rows : end] for k, v in columns.items()}) for part, end in spans]


class SeriesForm(TableForm):
    """One column with no name. Results are arrays, except that those for a pandas Series keep its index."""

    names, width, is_one_table = None, 1, False  # type: ignore[assignment]

    def __init__(self, native: Any, library: Library) -> None:
        self.native, self.library, self.n_rows, self._known = native, library, len(native), set()
        self.levels = tuple(library.levels(native))

    @cached_property
    def values(self) -> Any:
        return self.column(None)

    def series(self, name: Any) -> Any:
        return super().series(name) if isinstance(name, str) else self.native

    def as_table(self) -> TableForm | None:
        """With the series' own name for its column, if it has one."""
        return TableForm(self.native.to_frame()) if getattr(self.native, "name", None) else None

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        if not self.library.has_index:
            return values
        table = super().wrap(values, labels, offsets)
        return table.iloc[:, 0] if values.ndim == 1 else table


def _as_polars(data: Any) -> Any:
    """Columns in a dict or a structured array, rows as dicts, or any table that speaks Arrow."""
    import polars

    try:
        if isinstance(data, Mapping):
            columns = {name: _as_values(column) for name, column in data.items()}
            return polars.DataFrame(columns, strict=False)
        return polars.DataFrame(data, strict=False, infer_schema_length=None)
    except (polars.exceptions.PolarsError, TypeError, ValueError) as error:
        raise DataError(f"the data does not make a table, with columns of one length: {error}") from None


def _as_values(column: Any) -> Any:
    if isinstance(column, str) or not hasattr(column, "__array__"):
        return column
    values = form_of(column).values
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in ("h", "m", "s"):
        return values.astype(f"{values.dtype.kind}8[ms]")  # the coarsest time that Polars holds
    if values.dtype.kind not in "OU" or values.ndim > 1 or not len(values):
        return values
    import polars

    distinct, codes = factorise(values)
    return polars.Series([None if is_missing(value) else value for value in distinct], strict=False)[codes]


def table_form(data: Any) -> ArrayForm | None:
    if (library := library_of(data)) is not None:
        if (data := library.eager(data)) is None:
            return None
        return TableForm(data) if library.is_table(data) else SeriesForm(data, library)
    listed = isinstance(data, list | tuple)
    if listed and not isinstance(data[0], dict):
        parts = list(map(form_of, data))
        if odd := [position for position, part in enumerate(parts) if part.names is None or part.lengths is not None]:
            raise DataError(f"sequence 0 is a table, but sequence {odd[0]} is not")
        return TableListForm(parts)  # type: ignore[arg-type]
    if listed or isinstance(data, Mapping | np.ndarray) or hasattr(data, "__arrow_c_stream__"):
        return TableForm(_as_polars(data))
    return None
