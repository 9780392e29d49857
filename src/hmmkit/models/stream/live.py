"""Live filters: rows arrive one at a time or in blocks, and memory does not grow."""

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.forms import form_of, is_missing, rows_as_array
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError
from hmmkit.models.stream.bank import Bank, Steps
from hmmkit.models.stream.checkpoint import checkpoint, restore
from hmmkit.models.stream.rows import as_sequences, blank_cells, check_not_mixed, one_row
from hmmkit.models.stream.steps import COUNT, LOGLIK, SURPRISE, look_back

if TYPE_CHECKING:
    from hmmkit.models.forecast.ahead import Forecast
    from hmmkit.models.hmm import HMM

# A few rows of a live feed may look like several sequences by chance, so later blocks are checked only from this size.
CHECKED_ROWS = 50


def open_stream(
    model: "HMM",
    *,
    lag: int = 0,
    by: str | None = None,
    time: str | None = None,
    step: Any = None,
    resume: Mapping[str, Any] | None = None,
) -> "Stream | Streams":
    """A `Stream`, or with `by`, the name of a column of ids, `Streams`: one for each id.

    `lag` is how many rows `smoothed` trails the newest by. `time` names a column of times, which must not go back. A
    gap of several times `step` is a hole, crossed as missing rows; the first block shows the step if it is left out,
    and False makes every row one step. `resume` takes a `checkpoint()`, which brings its own options.
    """
    bank = Bank(model, lag, by, time, step) if resume is None else restore(model, resume, lag, by, time, step)
    return Stream(bank) if bank.by is None else Streams(bank)


class _Fed:
    def __init__(self, bank: Bank) -> None:
        self._bank, self._n_states = bank, bank.model.n_states

    @property
    def model(self) -> "HMM":
        return self._bank.model

    @property
    def lag(self) -> int:
        return self._bank.lag

    def _update(self, id_: Hashable, row: Any, time: Any) -> Floats:
        bank = self._bank
        with bank.lock:
            if (law := bank.take_quickly(id_, row, time)) is not None:
                return law
            given = as_sequences(blank_cells(bank.model, bank.tail(id_), 1)) if row is None else Sequences(one_row(row))
            times = None if time is None else rows_as_array([time])
            return bank.take(given, [id_], np.zeros(1, np.int64), times).filtered[0]

    def _feed(self, rows: Any, ids: Any, time: Any, wrapped: bool) -> Any:
        bank = self._bank
        if not isinstance(rows, Sequences):
            table, rows = rows, form_of(rows)
            if rows.n_rows == 0:
                nothing = np.empty((0, self._n_states))
                return nothing if wrapped else Steps(nothing, nothing, np.empty(0))
            if rows.is_one_table and rows.n_rows > 1 and bank.by is None:
                # Rows with times of their own must come in order. Others are put in order as for any query.
                rows = Sequences(table, time=None if bank.time is time is None else False)
        given = Sequences.of(rows, bank.model.chain)
        if bank.by is None and (not bank.slots or given.n_rows >= CHECKED_ROWS):
            check_not_mixed(bank.model, given, bank.time)
        times = None if time is None else form_of(time).values
        if times is not None and (len(times) != given.n_rows or given.times is not None):
            raise DataError(f"time has {len(times)} values; it needs one for each row, and the rows none of their own")
        with bank.lock:
            steps = bank.take(given, *self._owners(given, ids), times)
        return given.wrap(steps.filtered, bank.model.states) if wrapped else Steps(*map(given.unsorted, steps))

    def _owners(self, given: Sequences, ids: Any) -> tuple[list[Hashable], Any]:
        return self._bank.owners_of(given, ids)


class Stream(_Fed):
    """A filter that follows one sequence as it arrives. `model.stream()` opens one.

    Its answers are those of `model.filter` on all the rows so far. A bad or impossible row raises DataError and leaves
    the stream as it was; so does a block that holds one. It may be shared between threads, copied and pickled.
    """

    def __init__(self, bank: Bank, id_: Hashable = None) -> None:
        super().__init__(bank)
        self._id = id_

    def update(self, row: Any, *, time: Any = None) -> Floats:
        """Take in a value, a list of values, a dict by column or None, and return the (K,) filtered probabilities."""
        return self._update(self._id, row, time)

    def extend(self, rows: Any, *, time: Any = None) -> Any:
        """Take in a block, and return its filtered probabilities as `model.filter` would."""
        return self._feed(rows, None, time, True)

    def feed(self, rows: Any, *, time: Any = None) -> Steps:
        """Take in a block, and return arrays of its `filtered` and `smoothed` probabilities and its `surprise`."""
        return self._feed(rows, None, time, False)

    def _owners(self, given: Sequences, ids: Any) -> tuple[list[Hashable], Any]:
        if len(given) > 1:
            raise DataError(f"the block holds {len(given)} sequences; a stream follows one, and stream(by=) many")
        return [self._id], np.zeros(given.n_rows, np.int64)

    def _carried(self, place: int, otherwise: float) -> float:
        with self._bank.lock:
            slot = self._bank.slots.get(self._id)
            return otherwise if slot is None else float(self._bank.carried[slot, place])

    @property
    def n_rows(self) -> int:
        """The rows taken in, with the missing ones that stand for holes."""
        return int(self._carried(COUNT, 0))

    @property
    def loglik(self) -> float:
        """log p(all the rows so far)."""
        return self._carried(LOGLIK, 0.0)

    @property
    def surprise(self) -> float:
        """-log p(the last row | the rows before it); NaN before the first."""
        return self._carried(SURPRISE, np.nan)

    @property
    def probabilities(self) -> Floats | None:
        """(K,): the law of the state at the last row; None before the first."""
        return next(iter(self._recent(1)), None)

    @property
    def smoothed(self) -> Floats | None:
        """(K,): the law of the state `lag` rows before the last, given all rows; None until there is such a row."""
        laws = self.recent()
        return laws[0] if len(laws) > self.lag else None

    def recent(self) -> Floats:
        """The smoothed laws of the last lag + 1 rows, oldest first; fewer if there are fewer rows."""
        return self._recent(self.lag + 1)

    def _recent(self, most: int) -> Floats:
        bank = self._bank
        with bank.lock:
            laws = np.empty((min(bank.count(self._id), most), self._n_states))
            if len(laws):
                look_back(bank.packed.ints, bank.carried[bank.slots[self._id]], laws)
        return laws

    def forecast(self, steps: int, *, future: Any = None, times: Any = None) -> "Forecast":
        """The law of the next `steps` states and rows, as `model.forecast` gives it."""
        from hmmkit.models.forecast.ahead import forecast_stream

        with self._bank.lock:
            return forecast_stream(self._bank, self._id, steps, future, times)

    def checkpoint(self) -> dict[str, Any]:
        """Plain data, fit for JSON, from which `model.stream(resume=...)` carries on exactly."""
        return checkpoint(self._bank, [self._id], keyed=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self.model, self.checkpoint())

    def __repr__(self) -> str:
        return f"<Stream: {self.n_rows:,} rows, log-likelihood {self.loglik:.6g}>"


class Streams(_Fed, Mapping[Hashable, Stream]):
    """One `Stream` for each id, which begins at the id's first row. `model.stream(by="id")` opens them.

    `streams[id]` is that stream, and `del streams[id]` frees its memory.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def update(self, row: Any, *, id: Hashable = None, time: Any = None) -> Floats:
        """Take in one row, with its id in the `by` column or given apart, and return its filtered probabilities."""
        if id is None and hasattr(row, "get"):
            id = row.get(self._bank.by)
        if id not in self._bank.slots and is_missing(id):
            raise DataError(f"the row has no id: pass id=, or a dict with the column {self._bank.by!r}")
        return self._update(id.item() if isinstance(id, np.generic) else id, row, time)

    def extend(self, rows: Any, *, ids: Any = None, time: Any = None) -> Any:
        """Take in a block of rows of any ids, and return their filtered probabilities in the same order."""
        return self._feed(rows, ids, time, True)

    def feed(self, rows: Any, *, ids: Any = None, time: Any = None) -> Steps:
        """`extend`, returning arrays of the `filtered` and `smoothed` probabilities and the `surprise`."""
        return self._feed(rows, ids, time, False)

    @property
    def loglik(self) -> float:
        """The sum over the streams that are open."""
        with self._bank.lock:
            return float(sum(self._bank.carried[slot, LOGLIK] for slot in self._bank.slots.values()))

    def checkpoint(self) -> dict[str, Any]:
        """Plain data, fit for JSON, from which `model.stream(resume=...)` carries on exactly."""
        return checkpoint(self._bank, None, keyed=True)

    def __getitem__(self, id: Hashable) -> Stream:
        if id not in self._bank.slots:
            raise KeyError(id)
        return Stream(self._bank, id)

    def __delitem__(self, id: Hashable) -> None:
        with self._bank.lock:
            self._bank.close(id)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._bank.slots))

    def __len__(self) -> int:
        return len(self._bank.slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self.model, self.checkpoint())

    def __repr__(self) -> str:
        return f"<Streams: {len(self):,} by {self._bank.by!r}>"


def _resumed(model: "HMM", saved: Mapping[str, Any]) -> Stream | Streams:
    return open_stream(model, resume=saved)
