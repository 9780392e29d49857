"""Data as the library sees it: rows sorted into sequences that lie end to end."""

from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.data.copying import placed, taken, with_room_for_gaps
from hmmkit.core.data.forms import form_of
from hmmkit.core.data.values import factorise
from hmmkit.core.errors import DataError

if TYPE_CHECKING:
    from hmmkit.core.data.clock import Clock
    from hmmkit.core.data.gaps import Days, Gaps
    from hmmkit.core.data.grouping import Groups
    from hmmkit.core.data.steps import Step


class Sequences:
    """Several sequences in one table or array.

    For a table, `by` names the column (or columns) of sequence ids, `time` the column that orders each sequence,
    `labels` a column of known states (empty where unknown) and `weights` a column with each sequence's weight. For an
    array, `lengths` cuts it into sequences, `by`, `time` and `labels` have a value for each row, and `weights` one for
    each sequence. `labels` may also be a list with an item for each sequence: its labels, a string with a letter for
    each row, or None. Results come back in the input's row order. With no `time`, a table whose dates fall at every row
    is run from its last row to its first, and one whose dates go back and forth is refused, unless `time=False`.
    `by=False` says that all rows are one sequence.

    Where times are regular apart from holes, the chain moves once for each step of a hole, as if its rows were there
    and missing. Weekends are not holes in daily data that never has them. `step` gives the distance between rows, as
    a number, a timedelta or text ("1 day"), in place of the one found, and `step=False` takes the rows as consecutive.
    """

    # Where the rows are held, and so where work on them runs.
    device = "cpu"
    in_shards = False
    # The input row at each sorted position, or None when they are the same. A row of a hole repeats the one before.
    order: Ints | None = None
    # Which rows stand in holes, if any do. Only `of` gives data with such rows.
    inserted: Bools | None = None
    by: Any = None
    # Whether this is a table that may hold several sequences, of which the user has not spoken.
    ids_unsaid = False
    # A column of dates that the user did not name, in which neighbours may be equal. None until it is looked for.
    repeating_dates: Any = None
    time: str | None = None
    # The distinct labels, missing ones included, and each row's position among them.
    labels: tuple[list[Hashable], Ints] | None = None
    weights: Floats | None = None
    # How many rows one step spans, and how many times each stretch of time is then counted. See `Lagged`.
    lag = 1
    overlap: float = 1
    _as_given: "Sequences | None" = None
    _groups: "Groups | None" = None
    _days: "Days | None" = None
    _gaps: "Gaps | None" = None

    def __new__(cls, data: Any = None, *_: Any, **roles: Any) -> Any:
        if cls is Sequences and hasattr(type(data), "npartitions"):
            from hmmkit.core.data.cluster import from_dask

            return from_dask(data, roles)
        return object.__new__(cls)

    def __init__(
        self,
        data: Any,
        *,
        by: Any = None,
        time: Any = None,
        labels: Any = None,
        weights: Any = None,
        lengths: Any = None,
        step: Any = None,
    ) -> None:
        form = self.form = form_of(data)
        self.n_rows = self.n_given = form.n_rows
        self.device = form.device
        if not form.n_rows:
            raise DataError("the data has no rows")
        self.names, self.offsets, self._step_given = form.names, np.array((0, form.n_rows), np.int64), step
        # A form is given by the library itself, which knows what it holds.
        unsaid = form is not data and hasattr(form, "dated_index")
        if by is time is labels is weights is lengths is step is form.lengths is None and not unsaid:
            return
        from hmmkit.core.data.roles import assign  # plain arrays, which must be quick, never need it

        self.ids_unsaid = unsaid and by is lengths is None and (form.is_one_table or len(form.levels) > 1)
        assign(self, by, time if unsaid or time is not None else False, labels, weights, lengths)
        if step is not None and step is not False and self.clock is None:
            raise DataError("step is the distance between times, so it needs time= as well")

    @classmethod
    def of(cls, data: Any, chain: Any = None) -> "Sequences":
        """Any data as a model reads it: with a missing row for each step of a hole, unless the chain uses the times."""
        rows: Sequences = data if isinstance(data, Sequences) else cls(data)
        if (given := rows._as_given or rows)._days or given.times is not None:
            rows = given if getattr(chain, "uses_times", False) else given._filled or given
        if (lag := getattr(chain, "lag", 1)) > 1 and rows.lag == 1:
            from hmmkit.core.data.lagged import Lagged

            return Lagged(rows, lag)
        return rows

    def to(self, device: str) -> "Sequences":
        """The same data, to be worked on by "cuda" or "cpu". Results come back in the form that it was given in."""
        if device not in ("cpu", "cuda"):
            raise DataError(f'the device must be "cpu" or "cuda", not {device!r}')
        moved = copy(self._as_given or self)
        moved.__dict__.pop("_filled", None)
        moved.device = device
        if device == "cuda":
            from hmmkit.core.data.devices import card, uploaded

            card()
            moved.form = uploaded(self.form) if moved.order is None and moved.times is None else self.form
        return moved

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<Sequences: {len(self):,} sequence{'s' * (len(self) != 1)}, {self.n_given:,} rows>"

    @cached_property
    def times(self) -> Any:
        """Each sorted row's time, if `time` was given."""
        return self._days and self._days.widened()

    @cached_property
    def ids(self) -> list[Hashable] | None:
        """Each sequence's id, in order of first appearance, if `by` was given."""
        return None if self._groups is None else self._groups.ids()

    @property
    def table(self) -> Any:
        """The table that the rows came from, in its own order."""
        return self.form.native  # type: ignore[attr-defined]

    @property
    def notes(self) -> list[str]:
        """What was decided in reading a file, such as rows left out, in plain words."""
        return getattr(self.form, "notes", [])

    def has(self, name: Any) -> bool:
        return self.form.find(name) is not None

    def require(self, name: Any) -> Any:
        """The table's own spelling of a column's name, or the name itself for a column of changes."""
        if self.form.names is None:
            raise DataError(f"column {name!r} is needed, but the data has no column names; give a table")
        if (found := self.form.find(name)) is not None:
            return found
        from hmmkit.core.data.changes import parse

        if derived := parse(name):
            self.require(derived[1])
            return name
        shown = ", ".join(map(repr, self.form.names[:30])) + ", ..." * (len(self.form.names) > 30)
        raise DataError(f"{self.form.title} has no column {name!r}; its columns are {shown}")

    def column(self, name: Any) -> Any:
        """A table's column as an array, in sorted order, and missing in holes."""
        if self.has(name := self.require(name)):
            return self.sorted(self.form.column(name))
        from hmmkit.core.data.changes import computed

        return computed(self, name)

    def covariate(self, name: Any) -> Any:
        """`column`, except that the rows of a hole repeat the row before them."""
        if self.inserted is None:
            return self.column(name)
        if self.has(name := self.require(name)):
            return self.form.column(name)[self.order]
        return self.unsorted(self.column(name))[self.order]

    def sorted(self, values: Any) -> Any:
        """Per-row values, from the input's order to sorted order, and missing in holes."""
        if self.order is None:
            return values
        values = taken(values, self.order)
        if self.inserted is not None:
            values = with_room_for_gaps(values)
            values[self.inserted] = None
        return values

    def sorted_codes(self, distinct: list[Hashable], codes: Ints, carry: bool = False) -> tuple[list[Hashable], Ints]:
        """`sorted` for values held as positions among their distinct values."""
        if self.order is None:
            return distinct, codes
        if self.inserted is None or carry:
            return distinct, taken(codes, self.order)
        return [*distinct, None], np.where(self.inserted, len(distinct), codes[self.order])

    def unsorted(self, values: Any) -> Any:
        """Per-row values, from sorted order to the input's, without the rows of holes."""
        return values if self.order is None else placed(values, self.order)

    def wrap(self, values: Any, labels: Sequence[Hashable]) -> Any:
        """Per-row results, from sorted order to the input's order and form. `labels` name their columns."""
        return self.form.wrap(self.unsorted(values), labels, (self._as_given or self).offsets)

    def wrap_names(self, codes: Ints, names: Any, label: str) -> Any:
        """`wrap` for `names[codes]`. A table's column of text is then made without an array of strings."""
        if not self._wraps_a_table():
            return self.wrap(names.take(codes), [label])
        return self.form.wrap_names(self.unsorted(codes), names, label)  # type: ignore[attr-defined]

    @property
    def wraps_columns(self) -> bool:
        """Whether `wrap` is quicker with results whose columns each lie in one piece."""
        return self.device == "cpu" and self._wraps_a_table() and not self.form.library.has_index  # type: ignore[attr-defined]

    def _wraps_a_table(self) -> bool:
        return self.form.is_one_table and type(self).wrap is Sequences.wrap

    def take(self, rows: Ints, offsets: Ints) -> "Sequences":
        """Some of the sorted rows, cut by `offsets` into new sequences, to fit or score but not to wrap results."""
        from hmmkit.core.data.subsets import Subset

        return Subset(self, rows, offsets)

    def with_values(self, values: Any) -> "Sequences":
        """The same sequences with other values, in sorted order: an array, or for a table a dict of some columns."""
        from hmmkit.core.data.subsets import Replaced

        changed = copy(self)
        changed.__dict__.pop("_filled", None)
        if isinstance(values, dict):
            changed.form = Replaced(self.form, {name: self.unsorted(column) for name, column in values.items()})
        else:
            changed.form = form_of(self.unsorted(values))
            changed.form.lengths, changed.names = self.form.lengths, None
        if self._as_given is not None:
            given = changed._as_given = copy(self._as_given)
            given.form, given.names, given.__dict__["_filled"] = changed.form, changed.names, changed
        return changed

    def as_table(self) -> "Sequences | None":
        """A series that has a name, as a table of that one column."""
        if (table := self.form.as_table()) is None:
            return None
        named = copy(self)
        named.__dict__.pop("_filled", None)
        named.form, named.names, named._as_given = table, table.names, self._as_given and self._as_given.as_table()
        return named

    def one_or_each(self, results: list[Any]) -> Any:
        """Per-sequence results: the list, unless the data was given as a single sequence."""
        return results if len(self) > 1 or self.ids is not None or self.form.lengths is not None else results[0]

    def where(self, row: int) -> str:
        """A sorted row's place in the user's terms: a file's line, or a row counted from 0."""
        sequence = int(np.searchsorted(self.offsets, row, side="right")) - 1
        given = int(row if self.order is None else self.order[row])
        if self.ids is not None:
            return f"sequence {self.ids[sequence]!r}, {self.form.place(given)}"
        if len(self) == 1:
            return self.form.place(given)
        return f"sequence {sequence}, row {given - (self._as_given or self).offsets[sequence]}"

    def per_row(self, name: str, given: Any) -> tuple[list[Hashable], Ints]:
        """A column, or an argument with a value for each row: its distinct values and codes, in the input's order."""
        if isinstance(given, str):
            return self.form.factorised(self.require(given))
        return factorise(self.checked_rows(name, given))

    def checked_rows(self, name: str, given: Any) -> Any:
        form = form_of(given)
        values = form.values if form.names is None else form.column(form.names[0])
        lengths = form.lengths
        if values.ndim == 2 and len(values) == len(self) < self.n_given:
            # Lists of equal length were taken for a matrix.
            values, lengths = values.ravel(), np.full(len(values), values.shape[1])
        if lengths is not None and len(lengths) == len(self) and self._groups is None:
            for odd in np.flatnonzero(lengths != (rows := np.diff(self.offsets)))[:1]:
                raise DataError(f"{name} has {lengths[odd]} values for sequence {odd}, which has {rows[odd]} rows")
        if len(values) != self.n_given:
            raise DataError(f"{name} has {len(values)} values, but the data has {self.n_given} rows")
        return values[:, 0] if values.shape[1:] == (1,) else values

    @cached_property
    def clock(self) -> "Clock | None":
        """The steps of the times, if there are times and they are regular."""
        from hmmkit.core.data.clock import find_clock

        if self._as_given is not None:
            return self._as_given.clock
        if (times := self._days or self.times) is None or self._step_given is False:
            return None
        return find_clock(times, self.offsets, self._step_given, self._gaps)

    @property
    def step(self) -> "Step | None":
        """The distance between rows in most sequences, or None if there are no times or they are irregular."""
        return None if self.clock is None else self.clock.usual_step

    def times_after(self, sequence: int, count: int) -> Any:
        """The next `count` times of a sequence, or None if there is no step."""
        clock = self.clock
        return clock and clock.after(np.full(count, clock.offsets[sequence + 1] - 1), np.arange(1, count + 1))

    @cached_property
    def _filled(self) -> "Sequences | None":
        from hmmkit.core.data.holes import filled

        return filled(self)
