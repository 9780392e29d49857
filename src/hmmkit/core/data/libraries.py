"""The few things that are asked of pandas, Polars and Arrow, each in the way that is quickest in that library."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.copying import JOB_CELLS, rows_as_columns
from hmmkit.core.data.gaps import Days
from hmmkit.core.data.keys import Keys
from hmmkit.core.joining import joined

# Stands for the index of a pandas table where a column's name is expected.
INDEX = "the index"
# Up to this many rows, Polars lists a whole column sooner than it picks from it.
LISTED_ROWS = 2000


def as_column(values: Any) -> Any:
    """State names of mixed or compound types have no column type, so they are written as text."""
    if values.dtype != object:
        return values
    items = values.tolist()
    return items if set(map(type, items)) <= {str, type(None)} else list(map(str, items))


def _listed(values: Any) -> Any:
    return values.tolist() if values.dtype == object else values


class Library:
    """A `series` is one column, as the library holds it."""

    has_index = has_days = False

    def __init__(self, name: str) -> None:
        self.name, self.module = name, import_module(name)

    def __reduce__(self) -> Any:
        return _library, (self.name,)

    def eager(self, data: Any) -> Any:
        """A table or a series in the one class that the other methods take for it, or None if it is neither."""
        raise NotImplementedError

    def levels(self, data: Any) -> dict[Any, Any]:
        """The names of the levels of a table's or a series' index that may hold ids or times, and their positions."""
        return {}

    def dated_index(self, data: Any) -> tuple[Any, ...]:
        """The names of the levels that hold dates. A lone one is INDEX."""
        return ()

    def is_table(self, data: Any) -> bool:
        return isinstance(data, self.module.DataFrame)

    def names(self, table: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def series(self, table: Any, name: Any) -> Any:
        raise NotImplementedError

    def array(self, series: Any) -> Any:
        """With NaN, NaT or None for missing values, and times in UTC."""
        raise NotImplementedError

    def wall_times(self, series: Any) -> Any:
        """Local times, or None unless the series has a time zone."""
        raise NotImplementedError

    def days(self, series: Any) -> Days | None:
        """A long column of dates with none missing, in 32 bits, or else None. Only if the library `has_days`."""
        raise NotImplementedError

    def is_categorical(self, series: Any) -> bool:
        raise NotImplementedError

    def keys(self, series: Any) -> Keys | None:
        """For text and categories that are not held as Python objects. Otherwise None."""
        raise NotImplementedError

    def items(self, series: Any, rows: Ints) -> list[Any]:
        raise NotImplementedError

    def table(self, values: Any, labels: Sequence[Hashable], like: Any) -> Any:
        """From (T, D) values, with the index of `like`."""
        return self._table(dict(zip(map(str, labels), map(as_column, rows_as_columns(values)), strict=True)))

    def table_of_names(self, codes: Ints, names: Any, label: str, like: Any) -> Any:
        raise NotImplementedError

    def extended(self, table: Any, columns: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _table(self, columns: dict[str, Any]) -> Any:
        raise NotImplementedError


class Pandas(Library):
    has_index = True

    def eager(self, data: Any) -> Any:
        pandas = self.module
        if isinstance(data, pandas.DataFrame):
            return data if data.columns.nlevels == 1 else data.set_axis(one_level(data.columns), axis=1)
        if isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
            return pandas.Series(data)
        return data if isinstance(data, pandas.Series) else None

    def levels(self, data: Any) -> dict[Any, Any]:
        """One of several that has no name is called as `reset_index` would call it."""
        names = data.index.names
        named = {f"level_{n}" if name is None else name: n for n, name in enumerate(names)}
        return {} if len(names) == 1 and names[0] is None else named

    def dated_index(self, data: Any) -> tuple[Any, ...]:
        index, dates = data.index, self.module.DatetimeIndex
        if index.nlevels == 1:
            return (INDEX,) if isinstance(index, dates) else ()
        return tuple(name for name, n in self.levels(data).items() if isinstance(index.levels[n], dates))

    def names(self, table: Any) -> tuple[Any, ...]:
        return tuple(table.columns.tolist())

    def series(self, table: Any, name: Any) -> Any:
        if table.ndim == 2 and name in table.columns:
            return table[name]
        return table.index.get_level_values(0 if name == INDEX else self.levels(table)[name]).to_series()

    def array(self, series: Any) -> Any:
        if isinstance(dtype := series.dtype, np.dtype):
            return series.values
        if isinstance(dtype, self.module.ArrowDtype):
            return _library("pyarrow").array(series.array.__arrow_array__())
        if isinstance(dtype, self.module.DatetimeTZDtype):
            return series.dt.tz_convert(None).to_numpy()
        if isinstance(dtype, self.module.PeriodDtype):
            return series.dt.to_timestamp().to_numpy()
        if dtype.kind in "biuf" and series.hasnans:
            return series.to_numpy(float, na_value=np.nan)
        return series.to_numpy(getattr(dtype, "numpy_dtype", None))

    def wall_times(self, series: Any) -> Any:
        if isinstance(series.dtype, self.module.ArrowDtype):
            return _library("pyarrow").wall_times(series.array.__arrow_array__())
        return series.dt.tz_localize(None).to_numpy() if getattr(series.dtype, "tz", None) else None

    def is_categorical(self, series: Any) -> bool:
        return isinstance(series.dtype, self.module.CategoricalDtype)

    def keys(self, series: Any) -> Keys | None:
        if getattr(series.dtype, "storage", "").startswith("pyarrow"):
            return _library("pyarrow").keys(series.array.__arrow_array__())
        return Keys.of_array(codes := series.array.codes, codes.min() >= 0) if self.is_categorical(series) else None

    def items(self, series: Any, rows: Ints) -> list[Any]:
        if len(rows) < 8 and series.dtype.kind in "OM" and not self.is_categorical(series):
            return list(map(series.array.__getitem__, rows.tolist()))
        return np.asarray(series.array.take(rows).astype(object)).tolist()

    def table(self, values: Any, labels: Sequence[Hashable], like: Any) -> Any:
        return self.module.DataFrame(values, like.index, _column_index(*labels).copy(), copy=False)

    def table_of_names(self, codes: Ints, names: Any, label: str, like: Any) -> Any:
        return self.module.DataFrame({label: self.module.Series(names).array.take(codes)}, like.index, copy=False)

    def extended(self, table: Any, columns: dict[str, Any]) -> Any:
        wider = table.copy(deep=False)
        for name, values in columns.items():
            wider[name] = _listed(values)
        return wider


@lru_cache(8, typed=True)
def _column_index(*labels: Hashable) -> Any:
    """To make one takes pandas longer than the rest of a table does."""
    return import_module("pandas").Index(list(labels), tupleize_cols=False)


def one_level(columns: Iterable[tuple[Any, ...]]) -> list[str]:
    """Names of several levels, joined. Levels that never vary are left out, so ("Close", "SPY") is "Close"."""
    levels = list(zip(*columns, strict=True))
    varying = [level for level in levels if len(set(level)) > 1] or levels[:1]
    return ["_".join(filter(None, map(str, parts))) for parts in zip(*varying, strict=True)]


class Polars(Library):
    has_days = True

    def eager(self, data: Any) -> Any:
        data = data.collect() if type(data).__name__ == "LazyFrame" else data
        return data if isinstance(data, self.module.DataFrame | self.module.Series) else None

    def names(self, table: Any) -> tuple[Any, ...]:
        return tuple(table.columns)

    def series(self, table: Any, name: Any) -> Any:
        return table.get_column(name)

    def array(self, series: Any) -> Any:
        polars, kind = self.module, type(series.dtype)
        if kind is polars.Decimal:
            series = series.cast(polars.Float64)
        if len(series) < JOB_CELLS or series.n_chunks() == 1 or series.null_count() or not series.dtype.is_numeric():
            return series.to_numpy()
        # Polars would join the pieces of a column on one thread.
        pieces = [chunk.to_numpy() for chunk in series.get_chunks()]
        return alike.rows if (alike := joined(pieces)) else np.concatenate(pieces)

    def wall_times(self, series: Any) -> Any:
        return series.dt.replace_time_zone(None).to_numpy() if getattr(series.dtype, "time_zone", None) else None

    def days(self, series: Any) -> Days | None:
        if len(series) < JOB_CELLS or type(series.dtype) is not self.module.Date or series.null_count():
            return None
        from nanoarrow import c_array_stream

        # Straight from the buffers: Polars' own conversion to integers takes as long as a survey of a million dates.
        pieces = [np.frombuffer(a.view().buffer(1), np.int32)[a.offset :][: len(a)] for a in c_array_stream(series)]
        return Days(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))

    def is_categorical(self, series: Any) -> bool:
        return type(series.dtype) in (self.module.Categorical, self.module.Enum)

    def keys(self, series: Any) -> Keys | None:
        if type(series.dtype) is self.module.String:
            return Keys.of_text(series)
        return Keys.of_array(self.array(series.to_physical())) if self.is_categorical(series) else None

    def items(self, series: Any, rows: Ints) -> list[Any]:
        if len(rows) < 8:
            return [series[row] for row in rows.tolist()]
        if len(series) <= LISTED_ROWS:
            return list(map(series.to_list().__getitem__, rows.tolist()))
        return series[rows].to_list()

    def _table(self, columns: dict[str, Any]) -> Any:
        series = [self.module.Series(name, values) for name, values in columns.items()]
        return series[0].to_frame() if len(series) == 1 else self.module.DataFrame(series)

    def table_of_names(self, codes: Ints, names: Any, label: str, like: Any) -> Any:
        return self.module.Series(label, as_column(names))[codes].to_frame()

    def extended(self, table: Any, columns: dict[str, Any]) -> Any:
        return table.with_columns(self.module.Series(name, _listed(values)) for name, values in columns.items())


class Arrow(Library):
    def eager(self, data: Any) -> Any:
        if isinstance(data, self.module.Array):
            return self.module.chunked_array([data])
        if isinstance(data, self.module.ChunkedArray | self.module.Table):
            return data
        return self.module.table(data) if hasattr(data, "__arrow_c_stream__") else None

    def is_table(self, data: Any) -> bool:
        return isinstance(data, self.module.Table)

    def names(self, table: Any) -> tuple[Any, ...]:
        return tuple(table.column_names)

    def series(self, table: Any, name: Any) -> Any:
        return table.column(name)

    def array(self, series: Any) -> Any:
        if self.is_categorical(series):  # Arrow would turn a missing category into the last one
            series = series.cast(series.type.value_type)
        return (series.cast("float64") if self.module.types.is_decimal(series.type) else series).to_numpy()

    def wall_times(self, series: Any) -> Any:
        zoned = getattr(series.type, "tz", None)
        return import_module("pyarrow.compute").local_timestamp(series).to_numpy() if zoned else None

    def is_categorical(self, series: Any) -> bool:
        return isinstance(series.type, self.module.DictionaryType)

    def keys(self, series: Any) -> Keys | None:
        if self.is_categorical(series):
            return Keys.of_array(series.combine_chunks().indices.to_numpy(zero_copy_only=False), plain=False)
        return Keys.of_text(series) if str(series.type) in ("string", "large_string", "string_view") else None

    def items(self, series: Any, rows: Ints) -> list[Any]:
        # Arrow cannot take rows of views.
        return (series.cast("large_string") if str(series.type) == "string_view" else series).take(rows).to_pylist()

    def _table(self, columns: dict[str, Any]) -> Any:
        return self.module.table(columns)

    def table_of_names(self, codes: Ints, names: Any, label: str, like: Any) -> Any:
        return self._table({label: self.module.array(as_column(names)).take(codes)})

    def extended(self, table: Any, columns: dict[str, Any]) -> Any:
        own = dict(zip(table.column_names, table.columns, strict=True))
        return self._table(own | {name: _listed(values) for name, values in columns.items()})


LIBRARIES = {"pandas": Pandas, "polars": Polars, "pyarrow": Arrow}


@cache
def _library(name: str) -> Library:
    return LIBRARIES[name](name)


def library_of(data: Any) -> Library | None:
    """The library that made a table or a series. A subclass, such as a GeoDataFrame, counts as its base."""
    for kind in type(data).__mro__:
        if (name := kind.__module__.partition(".")[0]) in LIBRARIES:
            return _library(name)
    return None
