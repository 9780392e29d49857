"""The columns that are not modelled but say how rows belong together: ids, times, labels and weights."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.copying import converted, taken
from hmmkit.core.data.dates import compact_dates, times_from_symbols
from hmmkit.core.data.forms import ArrayForm, is_missing
from hmmkit.core.data.gaps import survey
from hmmkit.core.data.grouping import grouped
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.unsaid import newest_first
from hmmkit.core.data.values import factorise
from hmmkit.core.errors import DataError

SORT_ROWS = 512


def assign(data: Sequences, by: Any, time: Any, labels: Any, weights: Any, lengths: Any) -> None:
    """Finish building `data`. Each argument is a column's name, or values, or None. `by` and `time` may be False."""
    by, as_one = None if by is False else by, by is False
    if sum(given is not None for given in (by, lengths, data.form.lengths)) > 1:
        raise DataError("give only one of `by`, `lengths` and a list of sequences")
    used: list[Any] = []
    if by is not None:
        used += _group(data, by)
    elif lengths is not None or data.form.lengths is not None:
        data.offsets = _offsets(data.form.lengths if lengths is None else lengths, data.n_rows)
    if time is None and newest_first(data, not as_one):
        order = _reversed_order(data.offsets)
        data.order = order if data.order is None else data.order[order]
    elif time is not None and time is not False:
        if isinstance(time, list | tuple) and len(time) != data.n_rows and all(map(data.has, time)):
            raise DataError(f"time takes one column; join {', '.join(map(repr, time))} into one of dates or numbers")
        data.time = data.require(time) if isinstance(time, str) else None
        if not _has_rising_days(data):
            _sort(data, data.form.times(data.time) if data.time else data.checked_rows("time", time))
    if labels is not None:
        distinct, codes = data.per_row("labels", _spelled_out(data, labels))
        data.labels = data.sorted_codes([None if _is_blank(label) else label for label in distinct], codes)
    if weights is not None:
        data.weights = _weights(data, weights)
    if data.names is not None:
        used += [data.require(name) for name in (time, labels, weights) if isinstance(name, str)]
        data.names = tuple(name for name in data.names if name not in used)


def _spelled_out(data: Sequences, labels: Any) -> Any:
    """A sequence's labels may be a string, with a letter for each row, or a tuple, or None if all are unknown."""
    if isinstance(labels, str):
        return list(labels) if data.names is None and len(labels) == data.n_rows else labels
    if not isinstance(labels, list | tuple) or not len(labels) == len(data) < data.n_rows:
        return labels
    if data._groups is not None or any(data.has(own) for own in labels[:1] if isinstance(own, str)):
        return labels
    return [
        [None] * length if own is None else list(own) if isinstance(own, str | tuple) else own
        for own, length in zip(labels, np.diff(data.offsets).tolist(), strict=True)
    ]


def _is_blank(value: Any) -> bool:
    return is_missing(value) or value == ""


def _offsets(given: Any, n_rows: int) -> Ints:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or not (lengths.dtype.kind in "iu" or (lengths.dtype.kind == "f" and not (lengths % 1).any())):
        raise DataError(f"lengths must be a list of whole numbers, not {given!r:.80}")
    if len(lengths) and lengths[bad := lengths.argmin()] < 1:
        raise DataError(f"lengths[{bad}] is {lengths[bad]}; sequence {bad} needs at least one row")
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    if offsets[-1] != n_rows:
        raise DataError(f"lengths sum to {offsets[-1]}, but the data has {n_rows} rows")
    return offsets


def _group(data: Sequences, by: Any) -> list[Any]:
    """Returns the names of the columns of ids."""
    form = data.form
    given = list(by) if isinstance(by, list | tuple) and form.names and 0 < len(by) < 16 else [by]
    listed = given[0] is not by and (len(given) != data.n_rows or all(map(data.has, given)))
    names = [data.require(name) for name in given] if listed or isinstance(by, str | int) else []
    if absent := [name for name in names if not data.has(name)]:
        raise DataError(f"{absent[0]!r} is a column of changes, which cannot hold ids")
    data.by = (names[0] if len(names) == 1 else tuple(names)) if names else None
    data._groups = grouped(form, names) if names else grouped(ArrayForm(data.checked_rows("by", by)), [None])
    data.offsets, data.order = data._groups.offsets, data._groups.order
    return names


def _has_rising_days(data: Sequences) -> bool:
    """Dates that are in order already are left as they lie."""
    form: Any = data.form
    days = form.days(data.time) if form.is_one_table and data.order is None and data.has(data.time) else None
    if days is None or (gaps := survey(days, data.offsets)).least is None or gaps.least < 0 * gaps.least:
        return False
    data._days, data._gaps = days, gaps
    return True


def _sort(data: Sequences, given: Any) -> None:
    """Rows with equal times stay in the input's order."""
    times = data.sorted(given := _as_times(data, given))
    gaps = survey(times, data.offsets)
    if not gaps.known and not (known := np.isfinite(given)).all():
        row = int(np.argmin(known))
        raise DataError(f"{_time_place(data, row)}: the time is {'infinite' if np.isinf(given[row]) else 'missing'}")
    if gaps.least is not None and gaps.least < (zero := 0 * gaps.least):
        order = _reversed_order(data.offsets) if gaps.greatest < zero else _time_order(times, data.offsets)
        data.order, times = order if data.order is None else taken(data.order, order), taken(times, order)
        gaps = survey(times, data.offsets)
    data.times, data._gaps = times, gaps


def _reversed_order(offsets: Ints) -> Ints:
    order = np.repeat(offsets[:-1] + offsets[1:] - 1, np.diff(offsets))
    order -= np.arange(len(order))
    return order


def _time_order(times: Any, offsets: Ints) -> Ints:
    """A few whole sequences at a time, since one sort of all would shuffle them together and then apart again."""
    ticks = times.view(np.int64) if times.dtype.kind in "mM" else times
    cuts = np.unique(offsets.searchsorted([*range(0, len(times), SORT_ROWS), len(times)])).tolist()

    def order(span: tuple[int, int]) -> Ints:
        edges = offsets[span[0] : span[1] + 1]
        own = ticks[edges[0] : edges[-1]]
        keys = (own,) if len(edges) == 2 else (own, np.repeat(edges[:-1], np.diff(edges)))
        return edges[0] + np.lexsort(keys)

    return np.concatenate(list(map(order, pairwise(cuts))))


def _time_place(data: Sequences, row: int) -> str:
    return f"{data.form.place(row)}, column {data.time or 'time'!r}"


def _as_times(data: Sequences, times: Any) -> Any:
    if times.ndim != 1:
        raise DataError(f"time has shape {times.shape}; it must have one value for each row")
    if times.dtype.kind not in "iufmM":
        times = times_from_symbols(*factorise(times), partial(_time_place, data))
    if times.dtype.kind in "iu":
        times = converted(times, np.int64)  # unsigned times would wrap round when subtracted
        return times if (dates := compact_dates(times)) is None else dates
    if times.dtype.kind == "f":
        return times.astype(float, copy=False)
    coarse = times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in "YMW"
    return times.astype("M8[D]" if coarse else times.dtype.newbyteorder("="), copy=False)


def _weights(data: Sequences, weights: Any) -> Floats:
    if isinstance(weights, str):
        from hmmkit.core.data.columns import Columns

        column = Columns(data, (weights,))
        per_row = column.numbers()[:, 0]
        values = per_row[data.offsets[:-1]]
        if not np.isnan(values).any():
            differs = per_row != np.repeat(values, np.diff(data.offsets))
            column.refuse(differs, "differs from the weight above it; a sequence has one weight")
    else:
        try:
            values = np.array(weights, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"weights must be numbers: {error}") from None
    if values.shape != (len(data),):
        raise DataError(f"weights has shape {values.shape}, but there are {len(data)} sequences")
    bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if len(bad):
        place = data.where(data.offsets[bad[0]])
        raise DataError(f"{place}: the weight is {values[bad[0]]}; it must be finite and not negative")
    return values
