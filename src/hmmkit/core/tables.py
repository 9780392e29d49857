"""pandas, Polars and Arrow tables and series, through Narwhals."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import DataError
from hmmkit.core.forms import ArrayForm, factorise, run_starts

TEXT = (nw.String, nw.Categorical, nw.Enum)


class TableForm(ArrayForm):
    """Columns by name. Results are the same kind of table, with the same index."""

    names: tuple[Any, ...]

    def __init__(self, table: nw.DataFrame[Any]) -> None:
        self.table = table
        self.names = tuple(table.columns)
        self.n_rows = len(table)
        self._pandas = table.implementation.is_pandas_like()
        # The named levels of a pandas index may serve as ids and times, but are not among the columns to model.
        self._known = {*self.names, *(table.to_native().index.names if self._pandas else ())}

    def find(self, name: Any) -> Any:
        return name if isinstance(name, Hashable) and name in self._known else None

    def series(self, name: Any) -> nw.Series[Any]:
        if name in self.names:
            return self.table.get_column(name)
        return nw.from_native(self.table.to_native().index.get_level_values(name).to_series(), series_only=True)

    def column(self, name: Any) -> Any:
        return _as_array(self.series(name))

    def times(self, name: Any) -> Any:
        series = self.series(name)
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
            from hmmkit.core.dates import on_one_clock

            return on_one_clock(series.dt.replace_time_zone(None).to_numpy(), _as_array(series))
        if series.dtype in TEXT:
            import polars

            from hmmkit.core.dates import parsed_times

            distinct, codes = self.factorised(name)
            text = polars.Series([None if value is None else str(value) for value in distinct], dtype=polars.String)
            return parsed_times(text, lambda code: f"{self.place(np.argmax(codes == code))}, column {name!r}")[codes]
        return _as_array(series)

    def factorised(self, name: Any, rows: Ints | None = None) -> tuple[list[Hashable], Ints]:
        series = self.series(name)
        return _factorised(series if rows is None or len(rows) == len(series) else series[rows])

    def run_starts(self, name: Any) -> Ints:
        """The rows where a column's value changes, found without making a Python object for each row."""
        series = self.series(name)
        if self._pandas and series.dtype == nw.Categorical:
            return run_starts(series.to_native().array.codes)
        if series.implementation.is_polars() and series.dtype in (nw.Categorical, nw.Enum):
            return run_starts(series.to_native().to_physical().to_numpy())
        if series.dtype not in TEXT or (self._pandas and series.to_native().dtype == object):
            return run_starts(series.to_numpy())
        if self._pandas:
            cells = series.to_native().array
            changed = cells[1:] != cells[:-1]
            changed = changed if isinstance(changed, np.ndarray) else changed.to_numpy(bool, na_value=True)
            return np.concatenate([[0], np.flatnonzero(changed) + 1])
        return np.concatenate(
            [[0], (series[1:] != series[:-1]).fill_null(True).arg_true().to_numpy() + 1], dtype=int, casting="unsafe"
        )

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        if self._pandas:
            native = self.table.to_native()
            return type(native)(values, index=native.index, columns=list(labels), copy=False)
        columns = values.reshape(len(values), -1).T
        named = {str(label): as_column(column) for label, column in zip(labels, columns, strict=True)}
        return nw.from_dict(named, backend=self.table.implementation).to_native()


class TableListForm(TableForm):
    """One table for each sequence. Results are a list of tables."""

    def __init__(self, tables: list[nw.DataFrame[Any]]) -> None:
        self.parts = [TableForm(table) for table in tables]
        for position, table in enumerate(tables):
            if set(table.columns) != set(tables[0].columns):
                raise DataError(f"sequence {position} has columns {table.columns}, not {tables[0].columns}")
        self.names, self.lengths = self.parts[0].names, np.array([len(table) for table in tables])
        self.n_rows = int(self.lengths.sum())
        self._known = set.intersection(*(part._known for part in self.parts))

    def column(self, name: Any) -> Any:
        # Joined as arrays, since a column of integers in one table may be of floats in the next.
        return np.concatenate([part.column(name) for part in self.parts])

    times, factorised = ArrayForm.times, ArrayForm.factorised

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        spans = zip(self.parts, pairwise(offsets), strict=True)
        return [part.wrap(values[begin:end], labels, offsets) for part, (begin, end) in spans]


class SeriesForm(ArrayForm):
    """One column. Results are arrays, except that those for a pandas Series keep its index."""

    def __init__(self, series: nw.Series[Any]) -> None:
        super().__init__(_as_array(series))
        self.series = series

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        if not self.series.implementation.is_pandas_like():
            return values
        table = TableForm(self.series.to_frame()).wrap(values, labels, offsets)
        return table.iloc[:, 0] if values.ndim == 1 else table


def _factorised(series: nw.Series[Any]) -> tuple[list[Hashable], Ints]:
    """Each library's own hashing, which makes a Python object only for each distinct value."""
    if series.dtype not in TEXT:
        return factorise(_as_array(series))
    native = series.to_native()
    if series.implementation.is_polars() and series.dtype == nw.Enum:
        names = [*native.dtype.categories.to_list(), None]
        used, codes = factorise(native.to_physical().fill_null(len(names) - 1).to_numpy())
        return [names[code] for code in used], codes  # type: ignore[call-overload]
    if series.implementation.is_pandas_like():
        codes, values = native.factorize()
        distinct, codes = values.tolist(), np.where(codes < 0, len(values), codes)
    elif series.implementation.is_pyarrow():
        coded = (
            (native.cast(native.type.value_type) if series.dtype != nw.String else native)
            .combine_chunks()
            .dictionary_encode()
        )
        distinct = coded.dictionary.to_pylist()
        codes = coded.indices.fill_null(len(distinct)).to_numpy()
    else:
        import polars

        text = native.cast(polars.String)
        known = text.drop_nulls().unique(maintain_order=True)
        distinct = known.to_list()
        codes = text.cast(polars.Enum(known)).to_physical().cast(polars.Int64).fill_null(len(known)).to_numpy()
    return [*distinct, None] if series.null_count() else distinct, codes.astype(np.int64, copy=False)


def _as_array(series: nw.Series[Any]) -> Any:
    dtype = series.dtype
    if dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    elif isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype in (nw.Categorical, nw.Enum) and series.implementation.is_pyarrow():
        # Arrow would turn a missing category into the last one.
        return series.to_native().cast(series.to_native().type.value_type).to_numpy()
    return series.to_numpy()


def as_column(values: Any) -> Any:
    """State names of mixed or compound types have no column type, so they are written as text."""
    if values.dtype != object:
        return values
    items = values.tolist()
    return items if set(map(type, items)) <= {str, type(None)} else list(map(str, items))


def _as_polars(data: Any) -> Any:
    """Columns in a dict or a structured array, or rows as dicts."""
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
    from hmmkit.core.forms import form_of, is_missing

    values = form_of(column).values
    return [None if is_missing(value) else value for value in values] if values.dtype == object else values


def table_form(data: Any) -> ArrayForm | None:
    listed = isinstance(data, list | tuple)
    if isinstance(data, Mapping | np.ndarray) or (listed and isinstance(data[0], dict)):
        data = _as_polars(data)
    elif listed:
        return TableListForm([nw.from_native(table, eager_only=True) for table in data])
    elif type(data).__name__ == "LazyFrame":
        data = data.collect()
    try:
        found = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"each column needs a name of its own. {error}") from None
    if isinstance(found, nw.DataFrame):
        return TableForm(found)
    return SeriesForm(found) if isinstance(found, nw.Series) else None
