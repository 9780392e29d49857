"""Tracing paths back through the forward messages on the card: the best one, or random ones."""

import math
from functools import cache
from typing import Any

import numpy as np

from hmmkit.engine.cuda.plans import FIRST, LEAD, N_FIELDS, SEAM_IN, SEAM_OUT, STEPS
from hmmkit.engine.cuda.runtime import cuda, device
from hmmkit.engine.cuda.teams import Team, larger, own_thread, reducer
from hmmkit.engine.uniforms import uniform

_uniform = device(uniform)


def _choosers(team: Team) -> tuple[Any, Any]:
    """A state from the team's values. Here each lane holds neighbouring states, so that sums run in their order."""
    size, lanes, held = team[:3]
    total, largest = reducer(lanes, False), reducer(lanes, True)

    @device
    def first_best(scores: Any, _: float, shared: Any, thread: int) -> Any:
        top, state = -math.inf, size - 1
        for q in range(held):
            top = larger(top, scores[q])
        top = largest(top, shared, thread)
        for q in range(held):
            state = min(state, thread % lanes * held + q) if scores[q] == top else state
        return -np.int64(largest(-np.float64(state), shared, thread))

    @device
    def drawn(weights: Any, chance: float, shared: Any, thread: int) -> Any:
        for q in range(1, held):
            weights[q] += weights[q - 1]
        before, whole, lane, passed = 0.0, weights[held - 1], thread % lanes, 0.0
        if lanes > 1:
            shared[thread], whole = whole, 0.0
            cuda.syncthreads()
            for other in range(lanes):
                before = whole if other == lane else before
                whole += shared[thread - lane + other]
            cuda.syncthreads()
        for q in range(held):
            passed += 1.0 if before + weights[q] <= whole * chance else 0.0
        return min(np.int64(total(passed, shared, thread)), size - 1)

    return first_best, drawn


@cache
def trace_kernel(team: Team, best: bool) -> Any:
    """Fills the flat (count, T) `paths`. `model` holds the transposed matrix, in rows of `width`.

    With `best`, that and the messages are in logs. `seams` is (2, n_seams, count), and holds the paths' states.
    """
    size, lanes, held, pieces = team[:4]
    threads, choose = team.threads, _choosers(team)[0 if best else 1]
    certain, impossible = (0.0, -math.inf) if best else (1.0, 0.0)

    def trace(
        table: Any, seams: Any, n_seams: int, model: Any, width: int, messages: Any, shape: Any, seed: int, paths: Any
    ) -> None:
        shared, values = cuda.shared.array(threads, np.float64), cuda.local.array(held, np.float64)
        (count, n_rows), thread = shape, own_thread()
        block, draw, lane = cuda.blockIdx.x // count, cuda.blockIdx.x % count, thread % lanes
        own, state = (block * pieces + thread // lanes) * N_FIELDS, 0
        first, lead, steps = table[own + FIRST], table[own + LEAD], table[own + STEPS]
        for t in range(table[block * pieces * N_FIELDS + STEPS]):
            row = first - min(t, max(steps - 1, 0))
            for q in range(held):
                i = min(lane * held + q, size - 1)
                message, move = messages[row * size + i], model[state * width + i]
                move = move if t else certain
                along = message + move if best else message * move
                values[q] = along if lane * held + q < size else impossible
            state = choose(values, 0.0 if best else _uniform(seed, draw, row), shared, thread)
            if lane == 0 and lead <= t < steps:
                paths[draw * n_rows + row] = state
            if lane == 0 and t == lead - 1:
                seams[table[own + SEAM_IN] * count + draw] = state
            if lane == 0 and t == steps - 1 and table[own + SEAM_OUT]:
                seams[(n_seams + table[own + SEAM_OUT]) * count + draw] = state

    return trace
