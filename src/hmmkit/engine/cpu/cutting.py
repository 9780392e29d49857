"""Deciding whether to cut long sequences into lanes, and how much the pieces must overlap."""

from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.trellis import Trellis
from hmmkit.engine.cpu import lanes as field
from hmmkit.engine.cpu.moves import is_dense
from hmmkit.engine.cpu.packing import THREAD_WORK, TILE_BYTES, TILE_LIMIT, Packer, Shape, TilePlan
from hmmkit.engine.cpu.recursions import Seams
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.cpu.tasks import MANY_ROWS, NOTHING, Frame, Likelihood
from hmmkit.engine.cpu.workspace import borrowed
from hmmkit.engine.seams import BEST, FORWARD, messages_agree

# With fewer rows in a sequence, or less work in all, finding the overlap would take longer than running in order.
SHORTEST_CUT, LEAST_WORK = 1500, 500_000
FIRST_TRIAL = 80
PASSES_PER_TRIAL, TRIAL_WORK = 12, 2**17


class Cutting(NamedTuple):
    pieces: Packer
    shape: Shape
    overlap: int | None  # None if pieces must run in order, each from the message of the one before


def _shape(trellis: Trellis) -> Shape:
    graph = trellis.graph
    moves = graph.size**2 if is_dense(graph, LANES) else graph.n_moves
    held = sum(term[-1].size for term in trellis.terms if isinstance(term[-1], np.ndarray))
    widest = max(graph.size, graph.n_columns, moves if graph.varies else 0)
    # Every job keeps its own sums until the seams are verified.
    jobs = min(max(2**22 // (moves + held), 4), 256)
    return Shape(
        widest,
        moves + 30 * graph.size,
        1 << jobs.bit_length() - 1,
        8 if graph.size > 24 and moves == graph.size**2 else 4,
    )


@lru_cache(maxsize=8)
def _pieces(offsets: bytes, longest: int) -> Packer:
    return Packer(np.frombuffer(offsets, np.int64), longest)


def cut(task: Likelihood) -> Cutting:
    offsets = task.trellis.offsets
    shape = _shape(task.trellis)
    total = int(offsets[-1] - offsets[0])
    longest = total if len(offsets) == 2 else int(np.diff(offsets).max())
    room = shape.steps(TILE_LIMIT, LANES)
    key = offsets.astype(np.int64, copy=False).tobytes()
    fills_lanes = total >= 1.5 * LANES * longest and longest <= min(room, 4 * shape.steps(TILE_BYTES, LANES))
    if longest >= SHORTEST_CUT and total * shape.work >= LEAST_WORK and not fills_lanes:
        # The trial and the overlap are each paid for in every lane, and together must cost less than running in order.
        in_order = max(longest, total // 2) - total * shape.lane_cost // (2 * LANES)
        most = min(in_order // (2 * shape.lane_cost), longest // 4, room // 3)
        overlap = _usual_overlap(task, most) if most >= min(FIRST_TRIAL, room // 3) else None
        if overlap is not None:
            body = min(max(shape.steps(TILE_BYTES, LANES), 16 * overlap), room - 2 * overlap)
            # Whole groups, and an even number of them where that keeps two threads busy.
            at_once = LANES * (2 if total * shape.work > 2 * THREAD_WORK and total > 2 * LANES * overlap else 1)
            count = -(-total // (body * at_once)) * at_once
            body = -(-total // max(count - len(offsets) // 2 + 1, count * 3 // 4))
            return Cutting(_pieces(key, max(body, overlap)), shape, overlap)
    if longest > room and total < shape.lane_cost * longest:
        room = shape.steps(TILE_LIMIT, 1)
    # Seams take memory too, so very wide graphs balance their number against the pieces' length.
    return Cutting(_pieces(key, longest if longest <= room else max(room - 2, isqrt(longest))), shape, None)


def _usual_overlap(task: Likelihood, most: int) -> int | None:
    """A fit's models change slowly, so one trial serves several passes, or until a seam has to be repaired."""
    hints = {} if task.trellis.hints is None else task.trellis.hints
    overlap, passes = hints.get(("overlap", task.in_logs), (None, 0))
    if overlap is None or overlap > most or passes == PASSES_PER_TRIAL:
        overlap, passes = (None if "repaired" in hints else _mixing_rows(task, most)) or _overlap(task, most), 0
    hints["overlap", task.in_logs] = overlap, passes + 1
    return overlap


def _mixing_rows(task: Likelihood, most: int) -> int | None:
    """The rows in which the chain alone forgets, if running them costs less than a trial. Evidence seldom slows it."""
    graph, size, total = task.graph, task.graph.size, task.trellis.offsets[-1] - task.trellis.offsets[0]
    # Past MANY_ROWS the pieces are so many that the shorter overlap from a trial repays it.
    if task.guarded or size > 16 or total >= MANY_ROWS or not isinstance(graph.moves, np.ndarray):
        return None
    if "mixing" not in graph.layouts:
        second = np.sort(np.abs(np.linalg.eigvals(graph.moves)))[-2] if size > 1 else 0.0
        graph.layouts["mixing"] = _rounded_up(32 + 30 / -np.log(min(max(second, 1e-3), 1 - 1e-9)))
    rows = graph.layouts["mixing"]
    return rows if rows <= min(most, total // (4 * LANES), TRIAL_WORK // (size * (size + 30))) else None


def _rounded_up(rows: float) -> int:
    """To one of few distinct values, so that a fit can reuse its packing."""
    return int(8 * 1.2 ** np.ceil(np.log(rows / 8) / np.log(1.2)))


def _overlap(task: Likelihood, most: int) -> int | None:
    """How many rows the filter takes to forget its start, tried at a few places. Only a guide: seams are verified."""
    steps = min(max(FIRST_TRIAL, int(np.ptp(task.trellis.offsets)) // (100 * LANES)), 8 * FIRST_TRIAL, most)
    while steps >= 16:
        met = np.sort(_meeting_steps(task, steps))
        # One slow place is cheaper to repair than to plan for.
        slowest = met[-1] if met[-1] < steps else met[-2]
        if slowest < steps:
            return min(_rounded_up(1.25 * slowest + 8), most)
        if steps == most:
            break
        steps = min(steps * (3 if met[0] < steps else 8), most)
    return None


def _meeting_steps(task: Likelihood, steps: int) -> Ints:
    """Pairs of lanes run the same rows, one from the model's start and one from a skewed law."""
    offsets, size = task.trellis.offsets, task.graph.size
    places = offsets[0] + (np.arange(LANES) // 2 * 2 + 1) * (offsets[-1] - offsets[0]) // LANES
    lanes = np.zeros((1, field.N_FIELDS, LANES), np.int64)
    lanes[0, field.FIRST] = np.minimum(places, offsets[-1] - steps)
    lanes[0, [field.SPAN, field.STEPS]] = steps
    lanes[0, field.SEAM_IN, 1::2] = lanes[0, field.LOW, 1::2] = 1
    skewed = np.linspace(-7.0, 0.0, size)
    given = np.tile(skewed if task.in_logs else np.exp(skewed), (2, 1))
    task.entering, task.forward_seams, task.logliks = given, Seams(NOTHING, NOTHING), np.empty(1)
    with borrowed() as workspace:
        frame = Frame(TilePlan(lanes, steps), workspace, task.unrolled)
        task.forward(frame, True)
        stride = max(1, steps // 32)
        messages: Floats = frame.tiles[2].reshape(steps, size, LANES)[stride - 1 :: stride].transpose(0, 2, 1)
        agree: Bools = messages_agree(messages[:, ::2], messages[:, 1::2], BEST if task.in_logs else FORWARD)
    return np.where(agree[-1], (np.argmax(agree, axis=0) + 1) * stride - 1, steps)
