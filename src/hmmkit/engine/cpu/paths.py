"""Walking back through a tile's forward messages, along the best moves or at random."""

from typing import Any

import numpy as np
from numba.extending import overload

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import INLINE, inlined, kernel
from hmmkit.engine.cpu.access import (
    Tile,
    at,
    columns,
    get,
    indices,
    like,
    load,
    put,
    scratch,
    size_of,
    store,
    take_rows,
    width,
)
from hmmkit.engine.cpu.lanes import FIRST, HIGH, LOW, PIECE, SEAM_IN, SEAM_OUT, STEPS, extent, interior
from hmmkit.engine.cpu.moves import Dense, Sparse
from hmmkit.engine.cpu.recursions import Seams
from hmmkit.engine.cpu.simd import every, maximum, where
from hmmkit.engine.uniforms import uniform


@inlined
def _joint(weight: Any, message: Any, best: bool) -> Any:
    return weight + message if best else weight * message


@inlined
def _choose(weights: Tile, alpha: Tile, t: int, point: Any, best: bool) -> Any:
    """In each lane, the first state with the best weights + alpha, or the one where `point` falls in their product."""
    choice = like(alpha, 0.0)
    if best:
        top = like(alpha, -np.inf)
        for i in range(size_of(alpha)):
            value = load(weights, 0, i) + load(alpha, t, i)
            choice = where(value > top, i, choice)
            top = maximum(value, top)
        return choice
    total = like(alpha, 0.0)
    for i in range(size_of(alpha)):
        total += load(weights, 0, i) * load(alpha, t, i)
        store(weights, 0, i, total)
    mark = total * point
    for i in range(size_of(alpha) - 1):
        choice += where(load(weights, 0, i) <= mark, 1.0, 0.0)
    return choice


def _step_back(moves: Any, alpha: Tile, t: int, path: Tile, points: Tile, weights: Tile, best: bool) -> None:
    """Choose path[t] given path[t + 1]. `weights` is scratch."""


def _dense_step_back(moves, alpha, t, path, points, weights, best):  # type: ignore[no-untyped-def]
    if columns(alpha, 0):
        # Among a few states, blending beats looking up.
        after = load(path, t + 1, 0)
        for i in range(size_of(alpha)):
            weight = like(alpha, load(moves.matrix, 0, i))
            for j in range(1, size_of(alpha)):
                weight = where(after == j, load(moves.matrix, j, i), weight)
            store(weights, 0, i, weight)
    else:
        take_rows(moves.matrix, indices(path, t + 1, 0), weights, 0)
    store(path, t, 0, _choose(weights, alpha, t, load(points, 0, 0), best))


def _lane_weight(moves: Sparse, position: int, into: int, lane: int) -> float:  # type: ignore[empty-body]
    """`edge_weight` in one lane."""


@overload(_lane_weight, jit_options=INLINE)
def _lane_weight_for(moves, position, into, lane):  # type: ignore[no-untyped-def]
    if moves[4].ndim == 1:
        return lambda moves, position, into, lane: at(moves.weights, position)
    return lambda moves, position, into, lane: get(moves.weights, into, at(moves.edge, position), lane)


def _sparse_step_back(moves, alpha, t, path, points, weights, best):  # type: ignore[no-untyped-def]
    for lane in range(width(alpha)):
        j = np.int64(get(path, t + 1, 0, lane))
        low, high = at(moves.bounds, j), at(moves.bounds, j + 1)
        choice, top, left = 0, -np.inf, 0.0
        for position in range(low, high):
            i = at(moves.source, position)
            value = _joint(_lane_weight(moves, position, t + 1, lane), get(alpha, t, i, lane), best)
            choice, top, left = i if value > top else choice, max(top, value), left + value
        if not best:
            left *= get(points, 0, 0, lane)
            for position in range(low, high):
                i = at(moves.source, position)
                left -= _lane_weight(moves, position, t + 1, lane) * get(alpha, t, i, lane)
                if left < 0:
                    choice = i
                    break
        put(path, t, 0, lane, choice)


@overload(_step_back, jit_options=INLINE)
def _step_back_for(moves, alpha, t, path, points, weights, best):  # type: ignore[no-untyped-def]
    return _dense_step_back if moves.instance_class is Dense else _sparse_step_back


@inlined
def _write_path(lanes: Ints, group: int, path: Tile, out: Ints, draw: int) -> None:
    """A block of steps at a time, which stays in the cache while each lane is read."""
    base, span = extent(lanes, group)
    for begin in range(0, span, 128):
        for lane in range(width(path)):
            first = get(lanes, group, FIRST, lane)
            for t in range(max(get(lanes, group, LOW, lane), begin), min(get(lanes, group, HIGH, lane), begin + 128)):
                put(out, draw, first + t, 0, np.int64(get(path, base + t, 0, lane)))


@kernel
def trace(
    lanes: Ints,
    moves: Dense | Sparse,
    alpha: Tile,
    given: Floats,
    path: Tile,
    seams: Seams,
    out: Ints,
    seed: int,
) -> None:
    """Draw a path for each column of the seams, or with seed < 0 find the best. `path` is left holding the last."""
    best, size = seed < 0, size_of(alpha)
    weights, points, ending = np.empty_like(alpha[:1]), scratch(alpha, 1, 1), scratch(alpha, 1, 1)
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        steps, (_, inner_high) = load(lanes, group, STEPS), interior(lanes, group, alpha)
        for draw in range(seams.before.shape[1]):
            for t in range(base + span - 1, base - 1, -1):
                if not best:
                    for lane in range(width(alpha)):
                        put(points, 0, 0, lane, uniform(seed, draw, get(lanes, group, FIRST, lane) + t - base))
                if t + 1 < base + span:
                    _step_back(moves, alpha, t, path, points, weights, best)
                if t + 1 >= inner_high and not every(where(steps == t - base + 1, 1.0, 0.0) == 0.0):
                    for i in range(size):
                        store(weights, 0, i, 0.0 if best else 1.0)
                    store(ending, 0, 0, _choose(weights, alpha, t, load(points, 0, 0), best))
                    for lane in range(width(alpha)):
                        seam = get(lanes, group, SEAM_OUT, lane)
                        if seam and len(given):
                            put(ending, 0, 0, lane, given[seam, draw])
                    store(path, t, 0, where(steps <= t - base + 1, load(ending, 0, 0), load(path, t, 0)))
            if len(out):
                _write_path(lanes, group, path, out, draw)
            for lane in range(width(alpha)):
                low, high = get(lanes, group, LOW, lane), get(lanes, group, HIGH, lane)
                seam = get(lanes, group, SEAM_OUT, lane)
                if seam:
                    seams.before[seam, draw] = get(path, base + high, 0, lane)
                seam = get(lanes, group, SEAM_IN, lane)
                if seam:
                    seams.after[seam, draw] = get(path, base + low, 0, lane)


@kernel
def mark_path(lanes: Ints, path: Tile, weights: Floats, posterior: Tile, message: Tile, alpha: Tile) -> None:
    """Fill the tiles as `backward` would if the path were known, so that the same code can count its moves."""
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        for lane in range(width(path)):
            put(posterior, base, 0, lane, weights[get(lanes, group, PIECE, lane)])
        weight, low, high = load(posterior, base, 0), load(lanes, group, LOW), load(lanes, group, HIGH)
        steps, (inner_low, inner_high) = load(lanes, group, STEPS), interior(lanes, group, path)
        weight = where(steps > 0.0, weight, 0.0)
        for t in range(base, base + span):
            state = load(path, t, 0)
            inside = counted = weight
            if not inner_low < t < inner_high:
                inside = where((low <= t - base) & (high > t - base), weight, 0.0)
                counted = where((low < t - base) & (high >= t - base) & (steps > t - base), weight, 0.0)
            for j in range(size_of(posterior)):
                store(posterior, t, j, where(state == j, inside, 0.0))
                store(message, t, j, where(state == j, counted, 0.0))
                store(alpha, t, j, where(state == j, 1.0, 0.0))
