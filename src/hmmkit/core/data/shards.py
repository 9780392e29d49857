"""One shard of a table that is too large, or too far away, to hold: its rows, and what it reports about them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hmmkit.core.arrays import Ints
from hmmkit.core.data.clock import Clock
from hmmkit.core.data.forms import form_of
from hmmkit.core.data.gaps import survey
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.steps import DAY, Step
from hmmkit.core.data.unsaid import check_first_shard

STRETCH = 1000
MOST_DISTINCT = 100_000
PIECE = "hmmkit piece"


class Roles(NamedTuple):
    by: Any = None
    time: Any = None
    labels: str | None = None
    weights: str | None = None
    step: Any = None

    def columns(self) -> list[str]:
        by = list(self.by) if isinstance(self.by, list | tuple) else [self.by]
        return [name for name in (*by, self.time, self.labels, self.weights) if name is not None and name is not False]


class Contents(NamedTuple):
    """A shard's sequences, with the first and last time of each. Without `by` there is one, whose id is None."""

    ids: list[Hashable]
    lengths: Ints
    first_times: Any
    last_times: Any
    step: Any
    weekdays: Any  # (N, 7) rows on each day of the week, unless the times are plainly not daily
    in_order: bool
    title: str


class Source(NamedTuple):
    """Rows of a file or a partition."""

    title: str
    first_row: int
    n_rows: int


def _place(sources: list[Source], n_lead: int, row: int) -> str:
    row -= n_lead
    for source in sources:
        if row < source.n_rows:
            break
        row -= source.n_rows
    return f"row {source.first_row + row} of {source.title}" if row >= 0 else f"a row before {source.title}"


@dataclass
class Shard:
    read: Callable[[list[str] | None], pl.DataFrame]  # some columns, or all
    sources: list[Source]
    roles: Roles
    # Earlier rows of the sequences that enter, for lags, changes and time gaps, and how many each has.
    lead: pl.DataFrame | None = None
    lead_lengths: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # The positions of the sequences that go on in a later shard.
    leaving: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # The ids and lengths of its sequences, lead included, once its rows are known to be in order and to have no holes.
    grouping: tuple[list[Hashable], Ints] | None = None
    # The steps of daily data whose sequences differ in their weeks, and which is each one's, lead included.
    weeks: tuple[list[Step], Ints] | None = None
    # What a model has packed, kept between passes while there is room.
    packed: dict[Any, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"packed": {}}

    @property
    def n_lead(self) -> int:
        return 0 if self.lead is None else len(self.lead)

    def sequences(self, columns: list[str] | None = None) -> Sequences:
        """The lead and then the shard's own rows, with only `columns` beside those that have roles."""
        grouping = None if columns is None or self.roles.labels or self.roles.weights else self.grouping
        roles = [] if grouping else self.roles.columns()
        table = self.read(None if columns is None else list(dict.fromkeys([*roles, *columns])))
        if self.lead is not None and self.n_lead:
            table = pl.concat([self.lead.select(table.columns), table], how="vertical_relaxed")
        data = self._sequences_of(table, self.n_lead, grouping)
        if self.weeks is not None and not grouping:
            data.clock = Clock(data.times, data.offsets, *self.weeks)
        if not grouping and Sequences.of(data).order is None:
            self.grouping = data.ids or [None], np.diff(data.offsets)
        return data

    def _sequences_of(self, table: pl.DataFrame, n_lead: int, grouping: Any = None) -> Sequences:
        form, first, last = form_of(table), self.sources[0].title, self.sources[-1].title
        form.title = first if first == last else f"{first} to {last}"
        form.place = partial(_place, self.sources, n_lead)  # type: ignore[method-assign]
        if grouping is None:
            return Sequences(form, **self.roles._asdict())
        data = Sequences(form, lengths=grouping[1])
        data.ids = None if self.roles.by is None else grouping[0]
        return data

    def contents(self) -> Contents | None:
        table = self.read(self.roles.columns() or None)
        if table.is_empty():
            return None
        data = self._sequences_of(table, 0)
        first, last = (
            (None, None) if data.times is None else (data.times[data.offsets[:-1]], data.times[data.offsets[1:] - 1])
        )
        lengths, in_order, weekdays = np.diff(data.offsets), data.order is None, None
        if (gaps := data._gaps) and data.times.dtype.kind == "M" and (gaps.greatest is None or 2 * gaps.greatest > DAY):
            weekdays = (survey(data.times, data.offsets, True) if gaps.weekdays is None else gaps).weekdays
        return Contents(data.ids or [None], lengths, first, last, data.step, weekdays, in_order, data.form.title)

    def check(self) -> None:
        """Refuse rows that show an order or ids of which the user has said nothing."""
        check_first_shard(self._sequences_of(self.read(None), 0), self.roles.by, self.roles.time)

    def tails(self, sequences: Ints, numbers: Ints, depth: int) -> pl.DataFrame:
        """The last rows of some sequences, whose `numbers` go in the column PIECE."""
        data = self.sequences()
        rows = data.offsets[sequences + 1, None] + np.arange(-depth, 0)
        own = rows >= data.offsets[sequences, None]
        return _rows(data, rows[own]).with_columns(pl.Series(PIECE, numbers.repeat(own.sum(1))))

    def sample(self, count: int) -> pl.DataFrame:
        """About `count` rows, as stretches numbered in the column PIECE. A short sequence is taken whole."""
        data = self._sequences_of(self.read(None), 0)
        marks = np.linspace(0, data.n_rows, max(1, count // STRETCH), endpoint=False).astype(np.int64)
        chosen = np.zeros(data.n_rows, bool)
        for mark in marks.tolist():
            ends = np.array([mark, min(mark + STRETCH, data.n_rows) - 1])
            begin, end = data.offsets[data.offsets.searchsorted(ends, "right") - (1, 0)]
            near = (mark - begin < 2 * STRETCH, end - mark < 3 * STRETCH)
            chosen[begin if near[0] else mark : end if near[1] else mark + STRETCH] = True
        rows = np.flatnonzero(chosen)
        opens = (np.diff(rows, prepend=-2) > 1) | np.isin(rows, data.offsets)
        return _rows(data, rows).with_columns(pl.Series(PIECE, np.cumsum(opens)))

    def witnesses(self, columns: list[str]) -> pl.DataFrame:
        """Rows that show each column's range and, unless it is continuous, every value that it takes."""
        table, rows = self.read(None), [np.zeros(1, np.int64)]
        for column in table.select(columns).select(pl.exclude(pl.List, pl.Struct, pl.Object)):
            if column.dtype.is_numeric():
                rows.append(
                    np.array([row for row in (column.arg_min(), column.arg_max()) if row is not None], np.int64)
                )
            head = column.head(STRETCH)
            repeats = not column.dtype.is_numeric() or head.n_unique() < 0.9 * len(head) or len(head) < STRETCH
            if repeats and not column.dtype.is_temporal():
                rows.append(column.arg_unique().head(MOST_DISTINCT).to_numpy().astype(np.int64))
        return table[np.unique(np.concatenate(rows))]


def _rows(data: Sequences, rows: Ints) -> pl.DataFrame:
    return data.table[rows if data.order is None else data.order[rows]]
