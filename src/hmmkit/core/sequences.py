"""Data as the library sees it: rows sorted into sequences that lie end to end."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import DataError
from hmmkit.core.forms import factorise, form_of, is_missing, rows_as_array


class Sequences:
    """Several sequences in one table or array.

    For a table, `by` names the column of sequence ids, `time` the column that orders each sequence, `labels` a column
    of known states (empty where unknown) and `weights` a column with each sequence's weight. For an array, `lengths`
    cuts it into sequences, `time` and `labels` have a value for each row, and `weights` one for each sequence.
    Results come back in the input's row order.
    """

    # Where the rows are held, and so where work on them runs.
    device = "cpu"

    def __init__(
        self,
        data: Any,
        *,
        by: Any = None,
        time: Any = None,
        labels: Any = None,
        weights: Any = None,
        lengths: Any = None,
    ) -> None:
        self.form = form_of(data)
        self.n_rows = self.form.n_rows
        if self.n_rows == 0:
            raise DataError("the data has no rows")
        self.by, self.time = by, time if isinstance(time, str) else None
        # The input row at each sorted position, or None when the input is already in order.
        self.order: Ints | None = None
        self.ids: list[Hashable] | None = None
        self.names = self.form.names
        if self.names is not None:
            roles = [name for name in (by, time, labels, weights) if isinstance(name, str)]
            self.names = tuple(name for name in self.names if name not in roles)
        self.offsets = self._group(by, lengths)
        self.times = None if time is None else self._sort_by(time)
        self.labels = None if labels is None else self._labels(labels)
        self.weights = None if weights is None else self._weights(weights)

    @classmethod
    def of(cls, data: Any) -> "Sequences":
        return data if isinstance(data, Sequences) else cls(data)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<Sequences: {len(self):,} sequences, {self.n_rows:,} rows>"

    def require(self, name: Any) -> None:
        if self.form.names is None:
            raise DataError(f"column {name!r} is needed, but the data has no column names; give a table")
        if name not in self.form.names:
            raise DataError(f"the data has no column {name!r}; its columns are {', '.join(map(repr, self.form.names))}")

    def column(self, name: Any) -> Any:
        """A table's column as an array, in sorted order."""
        self.require(name)
        return self.sorted(self.form.column(name))

    def sorted(self, values: Any) -> Any:
        """Per-row values, from the input's order to sorted order."""
        return values if self.order is None else values[self.order]

    def wrap(self, values: Any, labels: Sequence[Hashable]) -> Any:
        """Per-row results, from sorted order to the input's order and form. `labels` name their columns."""
        return self.form.wrap(self.unsorted(values), labels, self.offsets)

    def one_or_each(self, results: list[Any]) -> Any:
        """Per-sequence results: the list, unless the data was given as a single sequence."""
        return results if len(self) > 1 or self.by is not None or self.form.lengths is not None else results[0]

    def unsorted(self, values: Any) -> Any:
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def where(self, row: int) -> str:
        """A sorted row's place in the user's terms. Rows count from 0."""
        sequence = int(np.searchsorted(self.offsets, row, side="right")) - 1
        if self.ids is not None:
            return f"sequence {self.ids[sequence]!r}, row {row if self.order is None else self.order[row]}"
        place = (row if self.order is None else self.order[row]) - self.offsets[sequence]
        return f"row {place}" if len(self) == 1 else f"sequence {sequence}, row {place}"

    def _group(self, by: Any, lengths: Any) -> Ints:
        if by is None and lengths is None and self.form.lengths is None:
            return np.array((0, self.n_rows))
        if sum(given is not None for given in (by, lengths, self.form.lengths)) > 1:
            raise DataError("give only one of `by`, `lengths` and a list of sequences")
        if by is not None:
            return self._group_by(by)
        lengths = np.asarray(self.form.lengths if lengths is None else lengths)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or (lengths % 1).any():
            raise DataError(f"lengths must be a list of whole numbers, not {lengths!r:.80}")
        if (lengths < 1).any():
            bad = np.argmax(lengths < 1)
            raise DataError(f"lengths[{bad}] is {lengths[bad]}; sequence {bad} needs at least one row")
        if lengths.sum() != self.n_rows:
            raise DataError(f"lengths sum to {lengths.sum()}, but the data has {self.n_rows} rows")
        return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def _group_by(self, by: Any) -> Ints:
        """Sequences are numbered in order of first appearance."""
        self.require(by)
        table: Any = self.form
        starts = table.run_starts(by)
        ids, run_codes = factorise(rows_as_array(table.table.get_column(by)[starts].to_list()))
        first_runs = np.unique(run_codes, return_index=True)[1]
        for code, id_ in enumerate(ids):
            if is_missing(id_):
                raise DataError(f"row {starts[first_runs[code]]}, column {by!r}: the sequence id is missing")
        appearance = np.argsort(first_runs)
        self.ids = [ids[code] for code in appearance]
        edges = np.append(starts, self.n_rows)
        if len(ids) == len(starts):
            return edges
        codes = np.repeat(np.argsort(appearance)[run_codes], np.diff(edges))
        # NumPy's stable sort is a radix sort for narrow integers.
        self.order = np.argsort(codes.astype(np.min_scalar_type(len(ids))), kind="stable")
        return np.concatenate([[0], np.cumsum(np.bincount(codes))])

    def _per_row(self, name: str, given: Any) -> Any:
        if isinstance(given, str):
            return self.column(given)
        form = form_of(given)
        if form.n_rows != self.n_rows:
            raise DataError(f"{name} has {form.n_rows} values, but the data has {self.n_rows} rows")
        return self.sorted(form.values)

    def _sort_by(self, time: Any) -> Any:
        times, name = self._per_row("time", time), self.time or "time"
        if times.dtype.kind not in "iufmM":
            times = self._as_dates(name, times)
        if times.dtype.kind in "fmM" and not np.isfinite(times).all():
            row = int(np.argmin(np.isfinite(times)))
            raise DataError(f"{self.where(row)}, column {name!r}: the time is {times[row]}; every row needs one")
        backwards = times[1:] < times[:-1]
        backwards[self.offsets[1:-1] - 1] = False
        if not backwards.any():
            return times
        order = np.lexsort((times, np.repeat(np.arange(len(self)), np.diff(self.offsets))))
        self.order = order if self.order is None else self.order[order]
        return times[order]

    def _as_dates(self, name: str, times: Any) -> Any:
        """Text sorts wrongly as text, so only ISO dates are accepted."""
        distinct, codes = factorise(times)
        dates = np.empty(len(distinct), "M8[us]")
        for code, value in enumerate(distinct):
            try:
                dates[code] = np.datetime64("NaT") if is_missing(value) else np.datetime64(value)  # type: ignore[call-overload]
            except ValueError:
                place = self.where(int(np.argmax(codes == code)))
                raise DataError(f"{place}, column {name!r}: {value!r} is not a number or a date (YYYY-MM-DD)") from None
        return dates[codes]

    def _labels(self, labels: Any) -> tuple[list[Hashable], Ints]:
        """The distinct labels, missing ones included, and each row's position among them."""
        if not isinstance(labels, str):
            return factorise(self._per_row("labels", labels))
        self.require(labels)
        distinct, codes = self.form.factorised(labels)
        return distinct, self.sorted(codes)

    def _weights(self, weights: Any) -> Floats:
        try:
            values = np.asarray(self.column(weights) if isinstance(weights, str) else weights, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"weights must be numbers: {error}") from None
        if isinstance(weights, str):
            heads = values[self.offsets[:-1]]
            differs = (values != np.repeat(heads, np.diff(self.offsets))) & ~np.isnan(
                np.repeat(heads, np.diff(self.offsets))
            )
            if differs.any():
                place = self.where(int(np.argmax(differs)))
                raise DataError(f"{place}, column {weights!r}: the weight changes; a sequence has one weight")
            values = heads
        if values.shape != (len(self),):
            raise DataError(f"weights has shape {values.shape}, but there are {len(self)} sequences")
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
        if len(bad):
            place = self.where(self.offsets[bad[0]])
            raise DataError(f"{place}: the weight is {values[bad[0]]}; it must be finite and not negative")
        return values
