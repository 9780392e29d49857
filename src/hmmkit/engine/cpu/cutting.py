"""Deciding whether to cut long sequences into lanes, and how much the pieces must overlap."""

from bisect import bisect_left
from functools import lru_cache
from math import ceil, isqrt, log
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.engine.cpu.costs import NARROW, Costs
from hmmkit.engine.cpu.packing import GROUP_BYTES, GROUP_LIMIT, OVERLAP_LIMIT, PLAN_TIME, Job, Packer, call_count
from hmmkit.engine.cpu.queries import Query
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.cpu.stages import lanes as field
from hmmkit.engine.cpu.tasks import Seams, Task

SHORTEST_TRIAL, FIRST_TRIAL, PASSES_PER_TRIAL = 32, 512, 8
# A body aims at this many overlaps. With fewer rows than NARROW_ROWS, wide groups would be mostly overlap.
OVERLAPS_IN_BODY, NARROW_ROWS = 32, 16384
_TRIALS = {in_logs: Query("meetings", in_logs) for in_logs in (False, True)}


class Cutting(NamedTuple):
    pieces: Packer
    overlap: int | None  # None if pieces must run in order, each from the message of the one before


@lru_cache(maxsize=8)
def _pieces(offsets: bytes, longest: int) -> Packer:
    return Packer(np.frombuffer(offsets, np.int64), longest)


@lru_cache(maxsize=8)
def _pieces_to_fill(offsets: bytes, count: int) -> Packer:
    """The shortest pieces of which there are at most `count`, since one more would need a group to itself."""
    bounds = np.frombuffer(offsets, np.int64)
    lengths = bounds[1:] - bounds[:-1]
    even = -(-int(lengths.sum()) // count)
    bodies = range(even, 2 * even + 1)
    fitting = bisect_left(bodies, True, key=lambda body: -(-lengths // body).sum() <= count) if len(lengths) > 1 else 0
    return Packer(bounds, bodies[fitting % len(bodies)])


def _time_uncut(costs: Costs, total: int, longest: int, lanes: int) -> float:
    """A group that outgrows the cache is slower."""
    slowing = 1.3 if costs.kept and longest > costs.steps(2 * GROUP_BYTES, lanes) else 1
    return max(longest, total / (2 * lanes)) * costs.time(lanes) * slowing


def cut(task: Task, costs: Costs) -> Cutting:
    """A fit's models change slowly, so one trial serves several passes, or until a seam has to be repaired."""
    if (hints := task.trellis.hints) is None or not task.query.sums_up:
        return _cutting(task, costs)
    cutting, passes = hints.get(costs, (None, PASSES_PER_TRIAL))
    if passes == PASSES_PER_TRIAL or not np.array_equal(cutting.pieces.offsets, task.trellis.offsets):
        cutting, passes = _cutting(task, costs), 0
    hints[costs] = cutting, passes + 1
    return cutting


def _cutting(task: Task, costs: Costs) -> Cutting:
    offsets = task.trellis.offsets
    total, key = task.n_rows, offsets.tobytes()
    longest = total if len(offsets) == 2 else int((offsets[1:] - offsets[:-1]).max())
    lanes = NARROW if NARROW in costs.widths and total < NARROW_ROWS else LANES
    uncut, uncut_lanes = min([(_time_uncut(costs, total, longest, width), width) for width in costs.widths])
    # The trial and the overlaps are paid for in every lane, and must leave a good part of what cutting saves.
    saving = (uncut - PLAN_TIME) / costs.time(lanes) - total / (2 * lanes)
    room = costs.steps(OVERLAP_LIMIT, lanes)
    most = min(int(saving / 3), longest // 4, room // 4)
    if most >= SHORTEST_TRIAL and (met := _forgetting(task, lanes, most)):
        overlap = min(_overlap(met, total // (OVERLAPS_IN_BODY * int(max(met)))), most)
        least = OVERLAPS_IN_BODY * overlap
        body = min(max(costs.steps(GROUP_BYTES, lanes), least), max(costs.steps(GROUP_LIMIT, lanes), 2 * overlap))
        calls = call_count(total / lanes * costs.time(lanes))
        groups = max(-(-total // (lanes * body)), min(calls, max(total // (lanes * least), 2)))
        count = lanes * (groups + (groups & 1 if calls > 1 else 0))
        return Cutting(_pieces_to_fill(key, count), overlap)
    room = costs.steps(GROUP_LIMIT, uncut_lanes)
    # Seams take memory too, so very wide graphs balance their number against the pieces' length.
    return Cutting(_pieces(key, longest if longest <= room else max(room - 2, isqrt(longest))), None)


def _overlap(met: list[float], n_seams: int) -> int:
    """Enough that all the seams are likely to hold, if the time to forget has an exponential tail."""
    slowest = max(met)
    tail = (slowest - min(met) + 6) * log(n_seams + 4) / 3
    # One of few distinct values, so that a fit can reuse its packing.
    return int(1.1 ** ceil(log(max(slowest + tail, 1.15 * slowest), 1.1)))


def _forgetting(task: Task, lanes: int, most: int) -> list[float]:
    """How many rows the filter takes to forget its start at a few places. Empty if it takes over `most`.

    It is only a guide, since seams are verified.
    """
    offsets, out, in_logs = task.trellis.offsets, task.out, task.query.in_logs
    problem, seams = (_TRIALS[in_logs], *task.problem[1:]), _skewed(len(task.start), in_logs)
    steps, task.logliks = min(FIRST_TRIAL, most) if task.computed else most, seams.leaving
    while True:
        task.out = met = np.zeros(lanes // 2)
        task.run(_pairs(offsets.item(0), offsets.item(-1), lanes, steps), seams, problem)
        task.out, times = out, met.tolist()
        if times.count(0) <= len(times) // 8:
            return [time or 2 * max(times) for time in times]
        if steps == most:
            return []
        steps = min(8 * steps, most)


@lru_cache(maxsize=16)
def _skewed(size: int, in_logs: bool) -> Seams:
    logs = np.tile(np.linspace(-7.0, 0.0, size), (2, 1))
    return Seams(logs if in_logs else np.exp(logs))


@lru_cache(maxsize=16)
def _pairs(begin: int, end: int, lanes: int, steps: int) -> Job:
    """Pairs of lanes run the same rows, one from a flat guess and one from a skewed law."""
    table: Floats = np.zeros((1, field.N_FIELDS, lanes))
    own = table[0]
    own[field.FIRST] = np.minimum(begin + (np.arange(lanes) | 1) * (end - begin) // lanes, end - steps)
    own[field.SPAN] = own[field.STEPS] = steps
    own[field.SEAM_IN, 1::2] = 1
    own[field.LISTED] = np.arange(lanes) * steps - own[field.FIRST]
    return Job(lanes, [(table, steps)])
