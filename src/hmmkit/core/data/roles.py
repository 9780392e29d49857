"""The columns that are not modelled but say how rows belong together: ids, times, labels and weights."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.forms import factorise, is_missing, run_starts
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError


def assign(data: Sequences, by: Any, time: Any, labels: Any, weights: Any, lengths: Any) -> None:
    """Finish building `data`. Each argument is a column's name, or values, or None."""
    if sum(given is not None for given in (by, lengths, data.form.lengths)) > 1:
        raise DataError("give only one of `by`, `lengths` and a list of sequences")
    taken: list[Any] = []
    if by is not None:
        taken += _group(data, by)
    elif lengths is not None or data.form.lengths is not None:
        data.offsets = _offsets(data.form.lengths if lengths is None else lengths, data.n_rows)
    if time is not None:
        data.time = data.require(time) if isinstance(time, str) else None
        _sort(data, data.form.times(data.time) if data.time else data.checked_rows("time", time))
    if labels is not None:
        distinct, codes = data.per_row("labels", labels)
        data.labels = data.sorted_codes([None if _is_blank(label) else label for label in distinct], codes)
    if weights is not None:
        data.weights = _weights(data, weights)
    if data.names is not None:
        taken += [data.require(name) for name in (time, labels, weights) if isinstance(name, str)]
        data.names = tuple(name for name in data.names if name not in taken)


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
    """Number the sequences in order of first appearance, and return the names of the columns of ids."""
    form = data.form
    given = list(by) if isinstance(by, list | tuple) and form.names and 0 < len(by) < 16 else [by]
    listed = given[0] is not by and (len(given) != data.n_rows or all(map(data.has, given)))
    names = [data.require(name) for name in given] if listed or isinstance(by, str | int) else []
    data.by = (names[0] if len(names) == 1 else tuple(names)) if names else None
    # Rows that are already in order have few runs, and only the first id of each run is looked at.
    if names:
        runs = [form.run_starts(name) for name in names]
        starts = runs[0] if len(runs) == 1 else np.unique(np.concatenate(runs))
        found = [form.factorised(name, starts) for name in names]
    else:
        values = data.checked_rows("by", by)
        starts = run_starts(values)
        found = [factorise(values[starts])]
    for name, (distinct, codes) in zip(names or ["by"], found, strict=True):
        if set(map(type, distinct)) not in ({int}, {str}) and any(absent := list(map(is_missing, distinct))):
            row = starts[np.argmax(np.array(absent)[codes])]
            raise DataError(f"{form.place(row)}, column {name!r}: the sequence id is missing")
    ids, codes = found[0]
    for distinct, more in found[1:]:
        pairs, codes = factorise(codes * len(distinct) + more)
        heads = ids if ids is not found[0][0] else [(id_,) for id_ in ids]
        ids = [(*heads[pair // len(distinct)], distinct[pair % len(distinct)]) for pair in pairs]  # type: ignore[misc,operator]
    _arrange(data, np.append(starts, data.n_rows), ids, codes)
    return names


def _arrange(data: Sequences, edges: Ints, ids: list[Hashable], run_codes: Ints) -> None:
    if len(ids) == len(run_codes):
        in_order = (run_codes[1:] > run_codes[:-1]).all()
        data.ids, data.offsets = ids if in_order else list(map(ids.__getitem__, run_codes.tolist())), edges
        return
    first_runs = np.empty(len(ids), np.int64)
    first_runs[run_codes[::-1]] = np.arange(len(run_codes))[::-1]
    appearance = np.argsort(first_runs)
    data.ids = list(map(ids.__getitem__, appearance.tolist()))
    # NumPy's stable sort is a radix sort for narrow integers.
    codes = np.repeat(np.argsort(appearance).astype(np.min_scalar_type(len(ids)))[run_codes], np.diff(edges))
    data.order = np.argsort(codes, kind="stable")
    data.offsets = np.concatenate([[0], np.cumsum(np.bincount(codes))])


def _sort(data: Sequences, given: Any) -> None:
    """Rows with equal times stay in the input's order."""
    from hmmkit.core.data.clock import evenly_rising

    times = data.sorted(_as_times(data, given))
    data._even = evenly_rising(times, data.offsets)
    if not data._even:
        backwards = times[1:] < times[:-1]
        backwards[data.offsets[1:-1] - 1] = False
        if backwards.any():
            order = np.lexsort((times, np.repeat(np.arange(len(data)), np.diff(data.offsets))))
            data.order, times = order if data.order is None else data.order[order], times[order]
    data.times = times


def _as_times(data: Sequences, times: Any) -> Any:
    from hmmkit.core.data.dates import compact_dates, parsed_times

    def where(row: int) -> str:
        return f"{data.form.place(row)}, column {data.time or 'time'!r}"

    if times.ndim != 1:
        raise DataError(f"time has shape {times.shape}; it must have one value for each row")
    if times.dtype.kind not in "iufmM":
        import polars

        distinct, codes = factorise(times)
        text = polars.Series([None if is_missing(value) else str(value) for value in distinct], dtype=polars.String)
        times = parsed_times(text, lambda code: where(int(np.argmax(codes == code))))[codes]
    if times.dtype.kind in "iu":
        times = times.astype(np.int64, copy=False)  # unsigned times would wrap round when subtracted
        return times if (dates := compact_dates(times)) is None else dates
    if not (known := np.isfinite(times)).all():
        row = int(np.argmin(known))
        raise DataError(f"{where(row)}: the time is {'infinite' if np.isinf(times[row]) else 'missing'}")
    if times.dtype.kind == "f":
        return times.astype(float, copy=False)
    return times.astype("M8[D]") if times.dtype in ("M8[Y]", "M8[M]", "M8[W]") else times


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
