"""Packing pieces of sequences into groups of lanes, groups into calls, and calls into jobs.

Plans assume two threads or more, however many there are. So the order of a sum never depends on their number.
"""

from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.engine.cpu.stages import lanes as field
from hmmkit.engine.pieces import Pieces

if TYPE_CHECKING:
    from hmmkit.engine.cpu.costs import Costs

# A group's memory aims at the first size. It stops at the second, or at the third where the overlap needs that.
GROUP_BYTES, GROUP_LIMIT, OVERLAP_LIMIT = 2**21, 2**24, 2**27
# In nanoseconds: the least work that is worth two threads, and the usual and the longest that a call aims at.
THREAD_TIME, CALL_TIME, LONG_CALL_TIME = 1e5, 5e5, 4e6
# What Python takes over a plan that is more than one call.
PLAN_TIME = 3e4


class Job(NamedTuple):
    """Calls that share their sums. Each is a table of lanes, [group][field][lane], and the steps of its first group."""

    lanes: int
    calls: list[tuple[Floats, int]]

    @property
    def pieces(self) -> Ints:
        used = [table[:, field.PIECE][table[:, field.STEPS] > 0] for table, _ in self.calls]
        return np.concatenate(used).astype(np.int64)


@lru_cache(maxsize=256)
def in_turn(offsets: bytes) -> Job:
    """Whole sequences, one after another in one lane, in a single call."""
    bounds = np.frombuffer(offsets, np.int64)
    lengths, table = bounds[1:] - bounds[:-1], np.zeros((field.N_FIELDS, len(bounds) - 1))
    table[field.SPAN] = table[field.INNER_HIGH] = table[field.HIGH] = table[field.STEPS] = lengths
    table[field.FIRST], table[field.PIECE] = bounds[:-1], np.arange(len(lengths))
    table[field.OPENS], table[field.LISTED] = 1, -bounds[0]
    return Job(1, [(table.T[:, :, None].copy(), int(lengths.max()))])


def listed_rows(table: Floats) -> Ints:
    """Every row that a call's lanes run through."""
    steps, listed = (table[:, name].ravel().astype(np.int64) for name in (field.STEPS, field.LISTED))
    return np.arange(steps.sum()) - np.repeat(listed, steps)


def call_count(time: float) -> int:
    """How many calls should share this much work."""
    return 1 if time < THREAD_TIME else 2 * round(max(min(time / CALL_TIME, 16), time / LONG_CALL_TIME, 2) / 2)


class Packer(Pieces):
    def __init__(self, offsets: Ints, longest: int) -> None:
        super().__init__(offsets, longest)
        self._packed: dict[object, list[Job]] = {}

    def every_job(self, costs: "Costs", most_jobs: int, lead: int, trail: int) -> list[Job]:
        """`jobs` for all the pieces, which a fit asks for again at every update."""
        key = (costs, most_jobs, lead, trail)
        if (jobs := self._packed.get(key)) is None:
            self._packed = dict(list(self._packed.items())[-3:])
            jobs = self._packed[key] = self.jobs(self.all, costs, most_jobs, lead, trail, known=False)
        return jobs

    def jobs(self, chosen: Ints, costs: "Costs", most_jobs: int, lead: int, trail: int, known: bool) -> list[Job]:
        """Pieces of like length share a group. They overlap their neighbours by `lead` and `trail` rows."""
        sequence, begin, end = self.sequence[chosen], self.begin[chosen], self.end[chosen]
        opening = self.offsets[sequence]
        first = np.maximum(begin - lead, opening)
        steps = np.minimum(end + trail, self.offsets[sequence + 1]) - first
        opens = (begin if known else first) == opening
        fields = first, begin - first, end - first, steps, opens, chosen, self.seam_in[chosen], self.seam_out[chosen]
        order = np.argsort(-steps, kind="stable")
        table, steps = np.array(fields, float)[:, order], steps[order]
        _, alone, lanes = min(_arrangement(steps, costs, lanes) for lanes in costs.widths)
        parts = (_calls(table[:, :alone], costs, 1), 1), (_calls(table[:, alone:], costs, -lanes), -lanes)
        return [Job(width, calls[n::most_jobs]) for calls, width in parts for n in range(min(len(calls), most_jobs))]


def _arrangement(steps: Ints, costs: "Costs", lanes: int) -> tuple[float, int, int]:
    """The time if groups have this many lanes, how many of the longest pieces must go alone, and minus the lanes."""
    alone = 0
    if lanes > 1:
        # A piece goes alone if it would not fit a group's memory, or if too little else is there to fill the lanes.
        following = np.concatenate([np.cumsum(steps[::-1])[::-1], np.zeros(lanes, np.int64)])
        worthwhile = (following[:-lanes] - following[lanes:]) * costs.time(1) >= steps * costs.time(lanes)
        worthwhile &= steps <= costs.steps(OVERLAP_LIMIT, lanes)
        alone = int(worthwhile.argmax()) if worthwhile.any() else len(steps)
    times = np.concatenate([steps[:alone] * costs.time(1), steps[alone::lanes] * costs.time(lanes)])
    total = times.sum()
    return total if total < THREAD_TIME else max(times.max(), (total + times[-1] * (len(times) & 1)) / 2), alone, -lanes


def _calls(pieces: Floats, costs: "Costs", lanes: int) -> list[tuple[Floats, int]]:
    """`pieces` has the fields from FIRST to SEAM_OUT as its rows, and the longest piece first."""
    if not (count := pieces.shape[1]):
        return []
    fields = np.zeros((field.N_FIELDS, -(-count // lanes), lanes))
    flat = fields.reshape(field.N_FIELDS, -1)
    flat[field.FIRST : field.LISTED, :count] = pieces
    spans = fields[field.STEPS, :, 0]
    fields[field.SPAN], fields[field.INNER_LOW] = spans[:, None], fields[field.LOW].max(1, keepdims=True)
    fields[field.INNER_HIGH] = np.where(fields[field.STEPS], fields[field.HIGH], np.inf).min(1, keepdims=True)
    total = spans.sum()
    wanted = max(call_count(total * costs.time(lanes)), int(total * lanes * 8 * costs.listed / GROUP_BYTES))
    starts = np.searchsorted(np.cumsum(spans) - spans / 2, np.arange(wanted) * (total / wanted))
    bounds = sorted({*starts.tolist(), len(spans)})
    if costs.listed:
        before = (np.cumsum(flat[field.STEPS]) - flat[field.STEPS]).reshape(-1, lanes)
        before -= np.repeat(before[bounds[:-1], :1], np.diff(bounds), axis=0)
        fields[field.LISTED] = np.where(fields[field.STEPS], before - fields[field.FIRST], 0)
    table = np.ascontiguousarray(fields.transpose(1, 0, 2))
    # The longest calls go first, so that the threads end together.
    parts = sorted(pairwise(bounds), key=lambda part: -spans[part[0] : part[1]].sum())
    return [(table[begin:end], int(spans[begin])) for begin, end in parts]
