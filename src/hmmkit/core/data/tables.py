"""pandas, Polars and Arrow tables and series, through Narwhals."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np

from hmmkit.core.arrays import Ints, joined
from hmmkit.core.data.forms import ArrayForm, factorise, run_starts
from hmmkit.core.errors import DataError

TEXT = (nw.String, nw.Categorical, nw.Enum)
# Below the first, text is quickest to hash in Python. From the second, a kernel is worth its loading.
PYTHON_ROWS, KERNEL_ROWS = 4096, 50_000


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
            from hmmkit.core.data.dates import on_one_clock

            return on_one_clock(series.dt.replace_time_zone(None).to_numpy(), _as_array(series))
        if series.dtype in TEXT:
            import polars

            from hmmkit.core.data.dates import parsed_times

            distinct, codes = self.factorised(name)
            text = polars.Series([None if value is None else str(value) for value in distinct], dtype=polars.String)
            return parsed_times(text, lambda code: f"{self.place(int(np.argmax(codes == code)))}, column {name!r}")[
                codes
            ]
        return _as_array(series)

    def factorised(self, name: Any, rows: Ints | None = None) -> tuple[list[Hashable], Ints]:
        series = self.series(name)
        if rows is None or len(rows) == len(series):
            return _factorised(series)
        if series.dtype not in TEXT:
            return factorise(_as_array(series)[rows])
        if self._pandas and len(rows) < PYTHON_ROWS:
            return factorise(np.asarray(series.to_native().array.take(rows), object))
        return _factorised(series[rows])

    def run_starts(self, name: Any) -> Ints:
        """The rows where a column's value changes, found without making a Python object for each row."""
        series = self.series(name)
        native, dtype = series.to_native(), series.dtype
        if dtype not in TEXT or (self._pandas and native.dtype == object):
            return run_starts(series.to_numpy())
        if series.implementation.is_polars():
            return _polars_run_starts(native) if dtype == nw.String else run_starts(native.to_physical().to_numpy())
        if self._pandas and (dtype != nw.String or getattr(native.dtype, "storage", "") != "pyarrow"):
            return run_starts(native.array.codes if dtype != nw.String else native.to_numpy())
        return _arrow_run_starts(native.array.__arrow_array__() if self._pandas else native)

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


def _polars_run_starts(text: Any) -> Ints:
    import polars

    # Each half is an expression of its own, so that Polars gives it a thread.
    middle, column = len(text) // 2, polars.nth(0)
    halves = [(1, middle), (middle + 1, len(text) - middle - 1)]
    changes = (
        (column.slice(begin, size).ne_missing(column.slice(begin - 1, size)).arg_true() + begin)
        .implode()
        .alias(str(begin + size) + "." * n)
        for n, (begin, size) in enumerate(halves)
    )
    return np.concatenate([[0], *(half[0].to_numpy().astype(np.int64) for half in text.to_frame().select(changes))])


def _arrow_run_starts(text: Any) -> Ints:
    if len(text) < KERNEL_ROWS or text.null_count or str(text.type) not in ("string", "large_string"):
        series = nw.from_native(text.cast(getattr(text.type, "value_type", text.type)), series_only=True)
        return np.flatnonzero(np.concatenate([[True], (series[1:] != series[:-1]).fill_null(True).to_numpy()]))
    from hmmkit.core.data.text_runs import text_run_starts

    starts = text_run_starts(text)
    # A run that crosses from one chunk into the next has been found twice.
    return starts if text.num_chunks == 1 else starts[run_starts(np.array(text.take(starts).to_pylist(), object))]


def _factorised(series: nw.Series[Any]) -> tuple[list[Hashable], Ints]:
    """Each library's own hashing, which makes a Python object only for each distinct value."""
    if series.dtype not in TEXT:
        return factorise(_as_array(series))
    native = series.to_native()
    if len(series) < PYTHON_ROWS and not series.null_count():
        return factorise(np.fromiter(series.to_list(), object, len(series)))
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
    if series.implementation.is_polars() and len(series) > 2**19 and series.dtype in (nw.Float64, nw.Int64):
        chunks = series.to_native().get_chunks()
        # Polars would join the pieces of a column on one thread.
        if len(chunks) > 1 and not series.null_count():
            return joined([chunk.to_numpy() for chunk in chunks], np.array([len(chunk) for chunk in chunks]))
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
    from hmmkit.core.data.forms import form_of, is_missing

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
