"""One shard of a table that is too large, or too far away, to hold: its rows, and what it reports about them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hmmkit.core.arrays import Ints
from hmmkit.core.data.forms import form_of
from hmmkit.core.data.sequences import Sequences

# A sequence that enters a shard brings this many earlier rows with it, for lags, changes and time gaps.
LEAD_ROWS = 64
STRETCH = 1000
MOST_DISTINCT = 100_000
PIECE = "hmmkit piece"


class Roles(NamedTuple):
    by: Any = None
    time: str | None = None
    labels: str | None = None
    weights: str | None = None
    step: Any = None

    def columns(self) -> list[str]:
        by = list(self.by) if isinstance(self.by, list | tuple) else [self.by]
        return [name for name in (*by, self.time, self.labels, self.weights) if name is not None]


class Contents(NamedTuple):
    """A shard's sequences, with the first and last time of each. Without `by` there is one, whose id is None."""

    ids: list[Hashable]
    lengths: Ints
    first_times: Any
    last_times: Any
    step: Any
    in_order: bool


@dataclass
class Shard:
    read: Callable[[list[str] | None], pl.DataFrame]  # some columns, or all
    title: str
    first_row: int
    roles: Roles
    lead: pl.DataFrame | None = None
    # The ids of the sequences that began in an earlier shard, and of those that go on in a later one.
    entering: frozenset[Hashable] = frozenset()
    leaving: frozenset[Hashable] = frozenset()
    # The ids and lengths of its sequences, lead included, once its rows are known to be in order and to have no holes.
    grouping: tuple[list[Hashable], Ints] | None = None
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
        if self.lead is not None:
            table = pl.concat([self.lead.select(table.columns), table], how="vertical_relaxed")
        data = self._sequences_of(table, self.n_lead, grouping)
        if not grouping and Sequences.of(data).order is None:
            self.grouping = data.ids or [None], np.diff(data.offsets)
        return data

    def _sequences_of(self, table: pl.DataFrame, n_lead: int, grouping: Any = None) -> Sequences:
        form, shift, title = form_of(table), self.first_row - n_lead, self.title
        form.title, form.place = title, lambda row: f"row {row + shift} of {title}"  # type: ignore[method-assign]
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
        return Contents(data.ids or [None], np.diff(data.offsets), first, last, data.step, data.order is None)

    def tails(self, ids: frozenset[Hashable]) -> dict[Hashable, pl.DataFrame]:
        data = self.sequences()
        spans = zip(data.ids or [None], data.offsets[:-1], data.offsets[1:], strict=True)
        return {
            id_: _rows(data, np.arange(max(begin, end - LEAD_ROWS), end)) for id_, begin, end in spans if id_ in ids
        }

    def sample(self, count: int) -> pl.DataFrame:
        """About `count` rows, as stretches numbered in the column PIECE. A short sequence is taken whole."""
        data = self._sequences_of(self.read(None), 0)
        marks = np.linspace(0, data.n_rows, max(1, count // STRETCH), endpoint=False).astype(np.int64)
        chosen = np.zeros(data.n_rows, bool)
        for mark in marks:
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
