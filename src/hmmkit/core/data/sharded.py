"""Data in shards, which are visited one at a time or live on other machines."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hmmkit.core.arrays import Ints
from hmmkit.core.data.clock import find_clock, is_daily, weeks_of
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.shards import PIECE, STRETCH, Contents, Roles, Shard
from hmmkit.core.data.unsaid import DATE_NAME
from hmmkit.core.errors import DataError

SAMPLE_ROWS = 48_000
NEEDS_MEMORY = (
    "this needs all the rows in memory, but the data is in shards, which can be scored, fitted, filtered, smoothed "
    "and decoded; use data.sample, or read the part that you need as one table"
)


class LocalStore:
    """Shards in this process. A call runs when its result is wanted, and only `room` shards at a time stay packed."""

    def __init__(self, shards: Sequence[Any], room: int) -> None:
        self.shards, self.room, self._held = list(shards), room, list[int]()

    def _call(self, function: Callable[..., Any], index: int, *arguments: Any) -> Any:
        # A pass looks one shard ahead before it works on each, so a neighbour is worth more than the last one used.
        held = sorted({*self._held, index}, key=lambda other: (abs(other - index), -other))
        for other in held[self.room :]:
            self.shards[other].packed = {}
        self._held = held[: self.room]
        return function(self.shards[index], *arguments)

    def submit(self, index: int, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """A promise of function(shard, *arguments): call it for the result."""
        return cache(partial(self._call, function, index, *arguments))

    def gather(self, promises: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        return (promise() for promise in promises)

    def changed(self, changes: dict[int, dict[str, Any]]) -> "LocalStore":
        """A store of just these shards, with new values in some of their fields."""
        shards = [replace(self.shards[index], **fields, packed={}) for index, fields in changes.items()]
        return LocalStore(shards, self.room)

    def joined(self, promises: Iterable[Callable[[], Any]]) -> Any:
        """One table from a table for each shard."""
        return pl.concat(self.gather(promises))


class Link(NamedTuple):
    """How a shard's sequences join those of others. With its lead in front, it has them in the order of `numbers`."""

    numbers: Ints  # rising, so that those which began in an earlier shard come first
    n_entering: int
    leaving: Ints  # the positions of those that go on
    later: Ints  # and the shard where each does
    ranks: Ints  # the position of each in the shard without its lead


class Sharded(Sequences):
    """A sequence may run through several shards, if it does so in order of time."""

    in_shards = True
    columns: tuple[str, ...]
    roles: Roles
    links: list[Link]
    _weeks: Any = None  # as for a shard, but of all the sequences
    _led: "tuple[int, Sharded] | None" = None

    def __init__(self, *_: Any, **roles: Any) -> None:
        """Python calls this after `Sequences(dask_frame)` has returned an object that `over` has already built."""

    @classmethod
    def over(cls, store: Any, columns: Sequence[str], roles: Roles) -> "Sharded":
        self = cls()
        for name in roles.columns():
            if name not in columns:
                raise DataError(f"the data has no column {name!r}; its columns are {', '.join(map(repr, columns))}")
        self.columns, self.by, self.time = tuple(columns), roles.by or None, roles.time or None
        self.names = tuple(name for name in columns if name not in roles.columns())
        found = store.gather(store.submit(index, Shard.contents) for index in range(len(store.shards)))
        contents = {index: held for index, held in enumerate(found) if held is not None}
        if not contents:
            raise DataError("the data has no rows")
        dated = roles.time or any(DATE_NAME.search(str(name)) for name in columns)
        if dated and (roles.by is None or roles.time is None):
            store.submit(next(iter(contents)), Shard.check)()
        self.roles = roles._replace(by=self.by, time=self.time)
        self._link(store, contents)
        return self

    def _link(self, store: Any, contents: dict[int, Contents]) -> None:
        """Number the sequences in order of first appearance, and find those that cross borders."""
        number: dict[Hashable, int] = defaultdict(count().__next__)
        listed, n_before = [], []
        for held in contents.values():
            n_before.append(len(number))
            listed.append(np.fromiter(map(number.__getitem__, held.ids), np.int64, len(held.ids)))
        self.ids = None if self.by is None else list(number)
        lengths = np.bincount(np.concatenate(listed), np.concatenate([held.lengths for held in contents.values()]))
        self.offsets = np.concatenate([[0], np.cumsum(lengths.astype(np.int64))])
        self.n_rows = self.n_given = int(self.offsets[-1])
        self.sizes = [int(held.lengths.sum()) for held in contents.values()]
        if self.time:
            self._check_order(list(contents.values()), listed, n_before)
        if self.time and self.roles.step is None:
            self._find_steps(list(contents.values()), np.concatenate(listed))
        following, self.links = np.full(len(number), -1), []
        for position in reversed(range(len(listed))):
            numbers = listed[position][ranks := listed[position].argsort()]
            leaving, n_entering = np.flatnonzero(following[numbers] >= 0), int(numbers.searchsorted(n_before[position]))
            self.links.insert(0, Link(numbers, n_entering, leaving, following[numbers[leaving]], ranks))
            following[numbers] = position
        self._groupings = [(h.ids, h.lengths) if h.in_order and not self.time else None for h in contents.values()]
        fields = [{"roles": self.roles, "grouping": grouping} for grouping in self._groupings]
        self.store = store.changed(dict(zip(contents, fields, strict=True)))

    def _find_steps(self, contents: list[Contents], numbers: Ints) -> None:
        """Every shard must fill a sequence's holes by the same step. `numbers` are those of all their sequences."""
        step = max(contents, key=lambda held: held.lengths.max()).step
        if len(numbers) == self.n_rows:  # as in a panel with a shard for each date, which shows no gap
            times = np.concatenate([held.first_times for held in contents])[numbers.argsort(kind="stable")]
            step = (clock := find_clock(times, self.offsets, None, None)) and clock.usual_step
        if step and all(held.weekdays is not None for held in contents) and is_daily(step):
            weekdays = np.zeros((len(self), 7), np.int64)
            np.add.at(weekdays, numbers, np.concatenate([held.weekdays for held in contents]))
            steps, which = weeks_of(weekdays, step.size)
            step, self._weeks = steps[np.bincount(which).argmax()], (steps, which) if np.ptp(which) else None
        self.roles = self.roles._replace(step=step or False)

    def _check_order(self, contents: list[Contents], listed: list[Ints], n_before: list[int]) -> None:
        ended = np.empty(len(self), np.result_type(*{held.last_times.dtype for held in contents}))
        for held, numbers, n_earlier in zip(contents, listed, n_before, strict=True):
            entering = np.flatnonzero(numbers < n_earlier)
            for own in entering[held.first_times[entering] < ended[numbers[entering]]]:
                subject = "the data" if self.by is None else f"sequence {held.ids[own]!r}"
                raise DataError(
                    f"{subject} goes back in {self.time!r}, from {ended[numbers[own]]} to {held.first_times[own]}, in "
                    f"{held.title}; files are read in the order of their names, and each sequence must run forward"
                )
            ended[numbers] = held.last_times

    def with_leads(self, depth: int) -> "Sharded":
        """The same data, where a sequence that enters a shard brings up to `depth` earlier rows with it."""
        if self._led is None or self._led[0] != depth:
            led = copy(self)
            led.store, led._led = self.store.changed(dict(enumerate(self._leads(depth)))), None
            self._led = depth, led
        return self._led[1]

    def _leads(self, depth: int) -> Iterator[dict[str, Any]]:
        """New fields for each shard. The last rows of a sequence that leaves are `waiting` until it enters another."""
        asked = [
            self.store.submit(index, Shard.tails, link.ranks[link.leaving], link.numbers[link.leaving], depth)
            for index, link in enumerate(self.links)
            if len(link.leaving)
        ]
        tails, waiting = self.store.gather(asked), pl.DataFrame(schema={PIECE: pl.Int64})
        for link, grouping in zip(self.links, self._groupings, strict=True):
            enters = waiting[PIECE].is_in(pl.Series(link.numbers[: link.n_entering]).implode())
            lead, waiting = waiting.filter(enters).sort(PIECE, maintain_order=True), waiting.filter(~enters)
            lengths = np.unique(lead[PIECE].to_numpy(), return_counts=True)[1]
            if link.n_entering and grouping:
                # With the lead in front, the rows stay in order only if it belongs to the first sequence alone.
                in_order = link.n_entering == 1 and not link.ranks[0]
                grouping = (grouping[0], np.append(grouping[1][0] + lengths, grouping[1][1:])) if in_order else None
            weeks = self._weeks and (self._weeks[0], self._weeks[1][link.numbers])
            fields = {"lead": lead.drop(PIECE), "lead_lengths": lengths, "leaving": link.leaving}
            yield fields | {"grouping": grouping, "weeks": weeks}
            if len(link.leaving):
                # A stretch that is shorter than a lead passes on some of its own.
                passing = lead.filter(pl.col(PIECE).is_in(pl.Series(link.numbers[link.leaving]).implode()))
                rows = pl.concat([passing, next(tails)], how="diagonal_relaxed").group_by(PIECE).tail(depth)
                waiting = pl.concat([waiting, rows], how="diagonal_relaxed")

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
        moved.store, moved._led = ClusterStore.of_shards(device, self.store.shards), None
        return moved

    def each(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return self.store.gather(self.store.submit(index, function, *arguments) for index in range(len(self.sizes)))

    def _held(self, tables: list[pl.DataFrame]) -> Sequences:
        """Tables with numbered pieces, as one set of sequences in memory."""
        bases = np.cumsum([0, *(table[PIECE].max() for table in tables)]).tolist()
        numbered = [table.with_columns(pl.col(PIECE) + base) for table, base in zip(tables, bases, strict=False)]
        roles = self.roles._replace(by=PIECE, time=self.time or False, step=None if self._weeks else self.roles.step)
        data = Sequences(pl.concat(numbered, how="vertical_relaxed"), **roles._asdict())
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
