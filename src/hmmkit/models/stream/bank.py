"""The filters of one model's streams, side by side in arrays, so that interleaved rows cost one kernel call."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.forms import factorise, is_missing, rows_as_array
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.steps import as_step
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.trellis import Trellis
from hmmkit.models.memory import with_histories
from hmmkit.models.stream.filters import Filters, PackedGraph
from hmmkit.models.stream.gaps import Gap, may_be_missing, mind_gaps
from hmmkit.models.stream.quick import QuickRow
from hmmkit.models.stream.rows import (
    TIMES,
    Cells,
    Tails,
    as_sequences,
    cells_of,
    lowered,
    moves_vary,
    place_in_stream,
    rows_needed,
    time_column,
    uses_times,
)
from hmmkit.models.stream.steps import COUNT
from hmmkit.models.stream.times import is_next, step_for, times_of, with_holes

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class Steps(NamedTuple):
    """What a stream found at each row of a block, in the order given."""

    filtered: Floats  # (n, K): p(state | rows up to this one)
    smoothed: Floats  # (n, K): the same for the state `lag` rows earlier; NaN until the stream is that long
    surprise: Floats  # (n,): -log p(row | the rows before it)


class Bank:
    """Stream `id` has the row slots[id] of `carried`. A lone stream has the id None."""

    def __init__(self, model: "HMM", lag: Any, by: str | None, time: str | None, step: Any) -> None:
        if not isinstance(lag, int | np.integer) or lag < 0:
            raise ModelError(f"lag must be a whole number, 0 or more, not {lag!r}")
        if getattr(model.chain, "lag", 1) > 1:
            raise ModelError(f"one step of this chain spans {model.chain.lag} rows, so it cannot follow single rows")
        self.model, self.lag, self.by, self.time = model, int(lag), by, time_column(model, time)
        self.step = step if step is None or step is False else as_step(step)
        self.lock = threading.Lock()
        self.slots: dict[Hashable, int] = {}
        self.free: list[int] = []
        self.tails = Tails(max(rows_needed(model), 1))
        self.looks_back = rows_needed(model) > 0 or model.emission.memory > 0
        self.carried: Floats = np.zeros((0, 0))
        self.gaps: dict[Hashable, Gap] = {}
        self.packed: Any = None
        self.quick: QuickRow | None = None
        if not moves_vary(model.chain):
            graph, memory = model.chain.graph(None), model.emission.memory
            self.use(PackedGraph.of(model, with_histories(graph, memory) if memory else graph, self.lag))

    def use(self, packed: PackedGraph) -> None:
        """Carry on with this graph: the first, or one that counts more ages, or the same with other moves."""
        if self.packed is not None and self.packed.size < packed.size:
            self.carried = self.packed.moved(self.carried, packed)
        if packed is not self.packed and not moves_vary(self.model.chain):
            self.quick = quick if (quick := QuickRow(self.model, packed, (self.by, self.time))).serves else None
        self.packed = packed

    def take_quickly(self, id_: Hashable, row: Any, time: Any) -> Floats | None:
        """One row's filtered probabilities. None, with nothing changed, if it must go as a block."""
        slot, tails = self.slots.get(id_), self.tails.cells
        if self.quick is None or slot is None or id_ in self.gaps:
            return None
        carried = self.carried[slot]
        if self.looks_back and carried[COUNT] < self.tails.depth:
            return None
        if time is None and TIMES not in tails:
            return self.quick.take(row, carried, tails, slot)
        time = row.get(self.time) if time is None and isinstance(row, dict) else time
        if TIMES not in tails or not is_next(times := tails[TIMES][slot], time, self.step):
            return None
        if (law := self.quick.take(row, carried, tails, slot)) is not None:
            times[:-1], times[-1] = times[1:], time
        return law

    def close(self, id_: Hashable) -> None:
        self.free.append(self.slots.pop(id_))
        self.gaps.pop(id_, None)

    def count(self, id_: Hashable) -> int:
        return int(self.carried[self.slots[id_], COUNT]) if id_ in self.slots else 0

    def tail(self, id_: Hashable) -> Cells:
        return self.tails.of(self.slots[id_], self.count(id_)) if id_ in self.slots else {}

    def trellis_of_tail(self, id_: Hashable) -> Trellis:
        data = as_sequences(self.tail(id_), timed=uses_times(self.model.chain))
        return lowered(self.model, data)

    def slot_for(self, id_: Hashable) -> int:
        """The stream's row of `carried`, which is made if it is new."""
        if id_ not in self.slots:
            if not self.free:
                held = len(self.carried)
                self.free = list(range(max(2 * held, 1) - 1, held - 1, -1))
                grown = np.zeros((held + len(self.free), self.packed.width))
                grown[:held, : self.carried.shape[1]] = self.carried
                self.carried = grown
            self.slots[id_] = self.free.pop()
            self.carried[self.slots[id_]] = 0
        return self.slots[id_]

    def take(self, given: Sequences, ids: list[Hashable], owners: Ints, times: Any = None) -> Steps:
        """Take in a block whose row t belongs to ids[owners[t]]. On any error, nothing has changed."""
        if given.labels is not None:
            raise DataError("a stream takes no labels; give the rows alone")
        roles = tuple(given.form.find(name) for name in (self.by, self.time) if name is not None)
        cells, step = cells_of(self.model, given, roles), self.step
        order: Any = (
            slice(None) if len(ids) == 1 else np.argsort(owners.astype(np.min_scalar_type(len(ids))), kind="stable")
        )
        cells, owners = {name: values[order] for name, values in cells.items()}, owners[order]
        slots = np.array([self.slots.get(id_, -1) for id_ in ids])
        seen = np.array([self.count(id_) for id_ in ids])
        is_given: Any = slice(None)
        if (times := times_of(self, given, times)) is not None:
            cells[TIMES] = times[order]
            step = step_for(self, given, cells[TIMES], owners)
            cells, owners, is_given = with_holes(self, cells, owners, step, ids, slots, seen)
        counts = np.bincount(owners)
        kept = np.minimum(seen, self.tails.depth) * self.looks_back
        joined, fresh = self.tails.in_front(cells, slots, kept, counts)
        data = as_sequences(joined, None if len(ids) == 1 else kept + counts, uses_times(self.model.chain))

        offsets = data.offsets

        def place(row: int) -> str:
            owner = int(np.searchsorted(offsets, row, side="right")) - 1
            return place_in_stream(ids[owner], seen[owner] + row - offsets[owner] - kept[owner])

        data.place = place
        trellis = lowered(self.model, data)
        packed = PackedGraph.of(self.model, trellis.graph, self.lag) if moves_vary(self.model.chain) else self.packed
        filters = Filters(self.model, packed, len(ids))
        if seen.any():
            filters.carried[seen > 0] = self.carried[slots[seen > 0]]
        may_lack = self.model.emission.look_back and (self.gaps or any(map(may_be_missing, joined.values())))
        before = filters.chosen(np.arange(len(ids))) if may_lack else None
        laws, gain = filters.take(trellis, fresh, owners, place)
        if before is not None:
            mind_gaps(self.gaps, ids, joined, kept, data, trellis, before)
        self.use(filters.packed)
        self.step = step
        slots = np.array([self.slot_for(id_) for id_ in ids])
        self.carried[slots] = filters.carried
        if self.quick is None or self.looks_back or times is not None or self.quick.needs_names:
            self.tails.keep(joined, slots, data.offsets[1:], len(self.carried))
        laws, surprise = laws[is_given], 0.0 - gain[is_given]
        if len(ids) > 1:
            laws[order], surprise[order] = laws.copy(), surprise.copy()
        return Steps(laws[:, 0], laws[:, -1], surprise)

    def owners_of(self, given: Sequences, ids: Any) -> tuple[list[Hashable], Ints]:
        """The distinct ids in a block, and each row's position among them."""
        if ids is None and given.ids is not None:
            return given.ids, np.repeat(np.arange(len(given)), np.diff(given.offsets))
        if ids is None:
            distinct, codes = given.form.factorised(given.require(self.by))
        elif len(ids) != given.n_rows:
            raise DataError(f"ids has {len(ids)} values, but the block has {given.n_rows} rows")
        else:
            distinct, codes = factorise(np.asarray(ids) if hasattr(ids, "__array__") else rows_as_array(ids))
        for code, id_ in enumerate(distinct):
            if is_missing(id_):
                raise DataError(f"row {np.argmax(codes == code)} of the block: the stream's id is missing")
        return distinct, given.sorted(codes)
