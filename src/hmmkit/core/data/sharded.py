"""Data in shards, which are visited one at a time or live on other machines."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.shards import LEAD_ROWS, PIECE, STRETCH, Contents, Roles, Shard
from hmmkit.core.errors import DataError

SAMPLE_ROWS = 48_000
NEEDS_MEMORY = (
    "this needs all the rows in memory, but the data is in shards, which can be scored, fitted, filtered, smoothed "
    "and decoded; use data.sample, or read the part that you need as one table"
)


class LocalStore:
    """Shards in this process. A call runs when its result is wanted, and only two shards at a time stay packed."""

    def __init__(self, shards: Sequence[Any]) -> None:
        self.shards, self._held = list(shards), list[int]()

    def _call(self, function: Callable[..., Any], index: int, *arguments: Any) -> Any:
        # A pass looks one shard ahead before it works on each, so a neighbour is worth more than the last one used.
        held = sorted({*self._held, index}, key=lambda other: (abs(other - index), -other))
        for other in held[2:]:
            self.shards[other].packed = {}
        self._held = held[:2]
        return function(self.shards[index], *arguments)

    def submit(self, index: int, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """A promise of function(shard, *arguments): call it for the result."""
        return cache(partial(self._call, function, index, *arguments))

    def gather(self, promises: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        return (promise() for promise in promises)

    def changed(self, changes: dict[int, dict[str, Any]]) -> "LocalStore":
        """A store of just these shards, with new values in some of their fields."""
        return LocalStore([replace(self.shards[index], **fields, packed={}) for index, fields in changes.items()])

    def joined(self, promises: Iterable[Callable[[], Any]]) -> Any:
        """One table from a table for each shard."""
        return pl.concat(self.gather(promises))


class Sharded(Sequences):
    """A sequence may run through several shards, if it does so in order of time."""

    in_shards = True
    columns: tuple[str, ...]
    roles: Roles

    def __init__(self, *_: Any, **roles: Any) -> None:
        """Python calls this after `Sequences(dask_frame)` has returned an object that `over` has already built."""

    @classmethod
    def over(cls, store: Any, columns: Sequence[str], roles: Roles) -> "Sharded":
        self = cls()
        for name in roles.columns():
            if name not in columns:
                raise DataError(f"the data has no column {name!r}; its columns are {', '.join(map(repr, columns))}")
        self.columns, self.by, self.time = tuple(columns), roles.by, roles.time
        self.names = tuple(name for name in columns if name not in roles.columns())
        found = store.gather(store.submit(index, Shard.contents) for index in range(len(store.shards)))
        contents = {index: held for index, held in enumerate(found) if held is not None}
        if not contents:
            raise DataError("the data has no rows")
        if roles.time and roles.step is None:
            # Every shard must fill its holes by the same step.
            roles = roles._replace(step=max(contents.values(), key=lambda held: held.lengths.max()).step or False)
        self.roles = roles
        self._link(store, contents)
        return self

    def _link(self, store: Any, contents: dict[int, Contents]) -> None:
        """Find the sequences that cross borders, and give each shard the rows that lead into it."""
        number: dict[Hashable, int] = {}
        latest: dict[Hashable, tuple[int, Any]] = {}
        # For each shard, the id of each sequence that goes on, and the shard where it does.
        onward: list[dict[Hashable, int]] = [{} for _ in contents]
        self.numbers: list[Any] = []
        self.earlier: list[dict[Hashable, int]] = []
        for position, held in enumerate(contents.values()):
            self.numbers.append(np.array([number.setdefault(id_, len(number)) for id_ in held.ids]))
            self.earlier.append({})
            for own, id_ in enumerate(held.ids):
                if id_ in latest:
                    before, ended = latest[id_]
                    if ended is not None and held.first_times[own] < ended:
                        raise DataError(_out_of_order(id_, self.time, ended, held.first_times[own], position))
                    onward[before][id_], self.earlier[position][id_] = position, before
                latest[id_] = position, None if held.last_times is None else held.last_times[own]
        self.later, self.ids = onward, None if self.by is None else list(number)
        lengths = np.bincount(
            np.concatenate(self.numbers), np.concatenate([held.lengths for held in contents.values()])
        )
        self.offsets = np.concatenate([[0], np.cumsum(lengths.astype(np.int64))])
        self.n_rows = self.n_given = int(self.offsets[-1])
        self.sizes = [int(held.lengths.sum()) for held in contents.values()]
        asked = {
            p: store.submit(index, Shard.tails, frozenset(onward[p])) for p, index in enumerate(contents) if onward[p]
        }
        tails: dict[Hashable, pl.DataFrame] = {}
        changes: dict[int, dict[str, Any]] = {}
        for position, index in enumerate(contents):
            entering = self.earlier[position]
            lead = pl.concat([tails[id_] for id_ in entering], how="vertical_relaxed") if entering else None
            crossing = {"entering": frozenset(entering), "leaving": frozenset(onward[position])}
            changes[index] = {"roles": self.roles, "lead": lead, "grouping": None, **crossing}
            held = contents[index]
            if held.in_order and not self.time and set(entering) <= {held.ids[0]}:
                lengths = np.concatenate([[held.lengths[0] + (0 if lead is None else len(lead))], held.lengths[1:]])
                changes[index]["grouping"] = held.ids, lengths
            for id_, rows in asked[position]().items() if position in asked else ():
                rows = pl.concat([tails[id_], rows], how="vertical_relaxed") if id_ in tails else rows
                tails[id_] = rows.tail(LEAD_ROWS)
        self.store = store.changed(changes)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} in {len(self.sizes):,} shards>"

    @property
    def form(self) -> Any:  # type: ignore[override]
        raise DataError(NEEDS_MEMORY)

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def step(self) -> Any:
        return self.roles.step or None

    def to(self, device: Any) -> "Sharded":
        """The same shards on the workers of a `distributed.Client`, which then read and keep them."""
        from hmmkit.core.data.cluster import ClusterStore

        if device == "cpu":
            return self
        if not hasattr(device, "submit") or type(self.store) is not LocalStore:
            raise DataError("shards of files can be sent to a Dask Client and nowhere else; they do not run on a GPU")
        moved = copy(self)
        moved.store = ClusterStore.of_shards(device, self.store.shards)
        return moved

    def each(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return self.store.gather(self.store.submit(index, function, *arguments) for index in range(len(self.sizes)))

    def _held(self, tables: list[pl.DataFrame]) -> Sequences:
        """Tables with numbered pieces, as one set of sequences in memory."""
        bases = np.cumsum([0, *(table[PIECE].max() for table in tables)]).tolist()
        numbered = [table.with_columns(pl.col(PIECE) + base) for table, base in zip(tables, bases, strict=False)]
        data = Sequences(pl.concat(numbered, how="vertical_relaxed"), **self.roles._replace(by=PIECE)._asdict())
        data.names = self.names
        return data

    @cached_property
    def _sampled(self) -> list[pl.DataFrame]:
        marks = np.linspace(0, self.n_rows, SAMPLE_ROWS // STRETCH, endpoint=False)
        indices, counts = np.unique(np.cumsum(self.sizes).searchsorted(marks, "right"), return_counts=True)
        wanted = zip(indices.tolist(), counts.tolist(), strict=True)
        return list(self.store.gather(self.store.submit(index, Shard.sample, n * STRETCH) for index, n in wanted))

    @cached_property
    def sample(self) -> Sequences:
        """Stretches from all over the data, in memory. A fit chooses its families and searches on these."""
        return self._held(self._sampled)

    @cached_property
    def witnesses(self) -> Sequences:
        """The sample, and single rows that show every symbol, label and level that the data holds."""
        columns = [*(self.names or ()), *filter(None, [self.roles.labels])]
        rows = [
            table.with_columns(pl.int_range(1, len(table) + 1).alias(PIECE))
            for table in self.each(Shard.witnesses, columns)
        ]
        return self._held([*self._sampled, *rows])


def _out_of_order(id_: Hashable, time: str | None, ended: Any, begins: Any, position: int) -> str:
    subject = "the data" if id_ is None else f"sequence {id_!r}"
    return (
        f"{subject} goes back in {time!r}, from {ended} to {begins}, where shard {position} begins; "
        "shards are read in the order of their names, and each sequence must run forward through them"
    )
