"""Walking back through the forward messages, along the best moves or at random."""

from typing import Any

import numpy as np
from numba.extending import overload

from hmmkit.core.compiling import INLINE, inlined
from hmmkit.engine.cpu.moves import Direct, Sparse, Varying
from hmmkit.engine.cpu.simd import maximum, some, where
from hmmkit.engine.cpu.stages.lanes import FIRST, HIGH, LOW, SEAM_OUT, STEPS, inner_steps, number
from hmmkit.engine.cpu.stages.recursions import piece_weights, recall
from hmmkit.engine.cpu.tiles import HALF, Sized, Tile, half, like, prefetch
from hmmkit.engine.cpu.transposes import indices, take_rows
from hmmkit.engine.uniforms import uniform


@inlined
def _choose(weights: Tile, alpha: Tile, t: int, point: Any, best: bool) -> Any:
    """In each lane, the first state with the best weights + alpha, or the one where `point` falls in their product."""
    choice = like(alpha, 0.0)
    if best:
        top = weights[0, 0] + alpha[t, 0]
        for i in range(1, alpha.columns):
            value = weights[0, i] + alpha[t, i]
            choice = where(value > top, i, choice)
            top = maximum(value, top)
        return choice
    total = like(alpha, 0.0)
    for i in range(alpha.columns):
        total += weights[0, i] * alpha[t, i]
        weights[0, i] = total
    mark = total * point
    for i in range(alpha.columns - 1):
        choice += where(weights[0, i] <= mark, 1.0, 0.0)
    return choice


def _step_back(moves: Any, alpha: Tile, t: int, path: Tile, draw: int, points: Tile, weights: Tile, best: bool) -> None:
    """Choose path[t, draw] given the step after. `weights` is scratch. A matrix is [target][source]."""


def _dense_step_back(moves, alpha, t, path, draw, points, weights, best):  # type: ignore[no-untyped-def]
    for lane in range(0, alpha.lanes, HALF):
        own, into = half(path, lane), half(weights, lane)
        if alpha.columns < 4 and alpha.lanes > 1:
            # Fetching rows by number would make each step wait for the one after it to reach memory.
            after = own[t + 1, draw]
            for i in range(alpha.columns):
                weight = like(into, moves.matrix[0, i])
                for j in range(1, alpha.columns):
                    weight = where(after == j, moves.matrix[j, i], weight)
                into[0, i] = weight
        else:
            take_rows(moves.matrix, indices(own, t + 1, draw), into, 0)
        own[t, draw] = _choose(into, half(alpha, lane), t, half(points, lane)[t, 0], best)


def _lane_weight(moves: Sparse | Varying, position: int, into: int, lane: int) -> float:  # type: ignore[empty-body]
    """`edge_weight` in one lane."""


@overload(_lane_weight, jit_options=INLINE)
def _lane_weight_for(moves, position, into, lane):  # type: ignore[no-untyped-def]
    if moves.instance_class is Sparse:
        return lambda moves, position, into, lane: moves.weights[position, 0]
    return lambda moves, position, into, lane: moves.weights[into, moves.edge[position, 0], lane]


def _sparse_step_back(moves, alpha, t, path, draw, points, weights, best):  # type: ignore[no-untyped-def]
    for lane in range(alpha.lanes):
        j = path[t + 1, draw, lane]
        edges = range(moves.bounds[j, 0], moves.bounds[j + 1, 0])
        choice, top, left = 0, -np.inf, 0.0
        for position in edges:
            i, weight = moves.source[position, 0], _lane_weight(moves, position, t + 1, lane)
            value = weight + alpha[t, i, lane] if best else weight * alpha[t, i, lane]
            choice, top, left = i if value > top else choice, max(top, value), left + value
        if not best:
            left *= points[t, 0, lane]
            for position in edges:
                i = moves.source[position, 0]
                left -= _lane_weight(moves, position, t + 1, lane) * alpha[t, i, lane]
                if left < 0:
                    choice = i
                    break
        path[t, draw, lane] = choice


@overload(_step_back, jit_options=INLINE)
def _step_back_for(moves, alpha, t, path, draw, points, weights, best):  # type: ignore[no-untyped-def]
    return _dense_step_back if moves.instance_class is Direct else _sparse_step_back


def _tracer(best: bool) -> Any:
    def trace(
        lanes: Tile, moves: Sized, given: Tile, seed: Tile, alpha: Sized, path: Sized, points: Sized, weights: Sized
    ) -> None:
        high = inner_steps(lanes, alpha)[1]
        for draw in range(path.columns):
            for lane in range(0 if best else alpha.lanes):
                row, key = number(lanes, FIRST, lane) + alpha.first, seed[0, 0]
                for t in range(len(alpha)):
                    points[t, 0, lane] = uniform(key, draw, row + t)
            for t in range(len(alpha) - 1, -1, -1):
                recall(alpha, t)
                _step_back(moves, alpha, t, path, draw, points, weights, best)
                if t < high - 1 or not some(lanes[0, STEPS] == alpha.first + t + 1):
                    continue
                for i in range(alpha.columns):
                    weights[0, i] = 0.0 if best else 1.0
                last = _choose(weights, alpha, t, points[t, 0], best)
                path[t, draw] = where(lanes[0, STEPS] == alpha.first + t + 1, last, path[t, draw])
                for lane in range(alpha.lanes if len(given) else 0):
                    seam = number(lanes, SEAM_OUT, lane)
                    if seam and lanes[0, STEPS, lane] == alpha.first + t + 1:
                        path[t, draw, lane] = given[seam, draw]

    trace.__qualname__ += f"_{best}"
    return trace


# Each fills every column of `path`. A lane ends in the state that is given at its seam, if one is.
trace_best, trace_drawn = _tracer(True), _tracer(False)


def write_paths(lanes: Tile, path: Sized, out: Tile) -> None:
    for draw in range(path.columns):
        for lane in range(path.lanes):
            row, low = number(lanes, FIRST, lane) + path.first, number(lanes, LOW, lane) - path.first
            # The lane's next block lies before this one, where the processor does not look for it.
            for t in range(0, len(path), 8):
                prefetch(out, draw, row + t - len(path))
            for t in range(max(low, 0), min(number(lanes, HIGH, lane) - path.first, len(path))):
                out[draw, row + t] = path[t, draw, lane]


def mark_path(
    lanes: Tile, weights: Tile, path: Sized, alpha: Sized, message: Sized, posterior: Sized, spare: Sized
) -> None:
    """Fill the tiles as `backward` would if the path were known, so that the same stages can count it."""
    weight, high = piece_weights(lanes, weights, spare), inner_steps(lanes, path)[1]
    weight = where(lanes[0, STEPS] > 0.0, weight, 0.0)
    for t in range(len(path)):
        counted = weight if t < high else where(lanes[0, STEPS] > path.first + t, weight, 0.0)
        for j in range(alpha.columns):
            here = path[t, 0] == j
            alpha[t, j] = where(here, 1.0, 0.0)
            message[t, j] = posterior[t, j] = where(here, counted, 0.0)
