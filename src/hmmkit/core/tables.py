"""pandas, Polars and Arrow tables and series, through Narwhals."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import DataError
from hmmkit.core.forms import ArrayForm, factorise


class TableForm(ArrayForm):
    """Columns by name. Results are the same kind of table, with the same index."""

    def __init__(self, table: nw.DataFrame[Any]) -> None:
        self.table = table
        self.names = tuple(table.columns)
        self.n_rows = len(table)

    def column(self, name: Any) -> Any:
        return _as_array(self.table.get_column(name))

    def factorised(self, name: Any) -> tuple[list[Hashable], Ints]:
        series = self.table.get_column(name)
        if series.dtype not in (nw.String, nw.Categorical, nw.Enum) or self.table.implementation.is_pyarrow():
            return factorise(_as_array(series))
        if self.table.implementation.is_pandas_like():
            codes, distinct = series.to_native().factorize(use_na_sentinel=False)
            return list(distinct), codes.astype(np.int64, copy=False)
        text = series.cast(nw.String)
        known = text.drop_nulls().unique(maintain_order=True).to_list()
        codes = text.cast(nw.Enum(known)).to_native().to_physical().cast(int).fill_null(len(known)).to_numpy()
        return ([*known, None] if text.null_count() else known), codes

    def run_starts(self, name: Any) -> Ints:
        """The rows where a column's value changes, found without making a Python object for each row."""
        series = self.table.get_column(name)
        if series.dtype.is_numeric():
            values = series.to_numpy()
            changed = values[1:] != values[:-1]
        else:
            changed = (series != series.shift(1)).fill_null(True).to_numpy()[1:]
        return np.concatenate([[0], np.flatnonzero(changed) + 1])

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        if self.table.implementation.is_pandas_like():
            native = self.table.to_native()
            return type(native)(values, index=native.index, columns=list(labels), copy=False)
        columns = values.reshape(len(values), -1).T
        named = {str(label): _as_column(column) for label, column in zip(labels, columns, strict=True)}
        return nw.from_dict(named, backend=self.table.implementation).to_native()


class TableListForm(TableForm):
    """One table for each sequence. Results are a list of tables."""

    def __init__(self, tables: list[nw.DataFrame[Any]]) -> None:
        self.parts = [TableForm(table) for table in tables]
        for position, table in enumerate(tables):
            if set(table.columns) != set(tables[0].columns):
                raise DataError(f"sequence {position} has columns {table.columns}, not {tables[0].columns}")
        super().__init__(nw.concat([table[tables[0].columns] for table in tables]))
        self.lengths = np.array([len(table) for table in tables])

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


def _as_array(series: nw.Series[Any]) -> Any:
    if series.dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return series.to_numpy()


def _as_column(values: Any) -> Any:
    """State names of mixed or compound types have no column type, so they are written as text."""
    if values.dtype != object:
        return values
    items = values.tolist()
    return items if set(map(type, items)) <= {str, type(None)} else list(map(str, items))


def table_form(data: Any) -> ArrayForm | None:
    if isinstance(data, Mapping):
        import polars

        try:
            data = polars.DataFrame(dict(data), strict=False)
        except polars.exceptions.ShapeError as error:
            raise DataError(f"the columns differ in length: {error}") from None
    if isinstance(data, list | tuple):
        return TableListForm([nw.from_native(table, eager_only=True) for table in data])
    found = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(found, nw.DataFrame):
        return TableForm(found)
    return SeriesForm(found) if isinstance(found, nw.Series) else None
