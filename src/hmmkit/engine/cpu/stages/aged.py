"""The recursions of stages/recursions.py, whose symbols these are, for a graph whose states lie in `Tracks`.

One pass along a track does all that a step needs of its states, and evidence stays by column. Messages are not kept
for the way back. One is saved for each block, from which the block is run again while it fits the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, ratio
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import dot, fused, lane_sum, maximum, rescaler, some, where
from hmmkit.engine.cpu.stages.lanes import HIGH, LOW, OPENS, SEAM_IN, STEPS, in_body, number
from hmmkit.engine.cpu.stages.recursions import _kept
from hmmkit.engine.cpu.tiles import HALF, Sized, Tile, half, like
from hmmkit.engine.seams import TINY

STAY, LEAVE = range(2)


class Aged(NamedTuple):
    """The arrays of `Tracks`."""

    bounds: Tile
    states: Tile
    weights: Tile
    transitions: Tile


@inlined
def _begin(lanes: Tile, moves: Aged, start: Tile, given: Tile, evidence: Tile, alpha: Tile, scale: Tile) -> None:
    for m in range(len(moves.bounds) - 1):
        for p in range(moves.bounds[m, 0], moves.bounds[m + 1, 0]):
            j = moves.states[p, 0]
            alpha[0, j] = evidence[0, m % evidence.columns] * where(lanes[0, OPENS] > 0.0, start[j, 0], 1.0)
    for lane in range(alpha.lanes if len(given) else 0):
        seam = number(lanes, SEAM_IN, lane)
        for j in range(alpha.columns if seam else 0):
            alpha[0, j, lane] = given[seam, j]
    scale[0, 0] = 0.0
    for j in range(alpha.columns):
        alpha[0, j] = _kept(alpha[0, j])
        scale[0, 0] += alpha[0, j]


def forward(
    lanes: Tile, moves: Sized, start: Sized, given: Tile, evidence: Tile, alpha: Tile, scale: Sized, leaving: Tile
) -> None:
    """`given` holds any known messages at the seams."""
    size = evidence.columns
    if not alpha.first:
        _begin(lanes, moves, start, given, evidence, alpha, scale)
    for t in range(0 if alpha.first else 1, len(alpha)):
        for lane in range(0, alpha.lanes, HALF):
            u, e, c, out = half(alpha, lane), half(evidence, lane), half(scale, lane), half(leaving, lane)
            r, total = rescaler(maximum(c[t - 1, 0], TINY)), like(u, 0.0)
            for m in range(len(moves.bounds) - 1):
                k = m if m < size else m - size
                gain, older, left, j = e[t, k] * r, like(u, 0.0), out[0, k] if m >= size else like(u, 0.0), 0
                for p in range(moves.bounds[m, 0], moves.bounds[m + 1, 0]):
                    j = moves.states[p, 0]
                    u[t, j] = older
                    older, left = (
                        _kept(u[t - 1, j] * (moves.weights[p, STAY] * gain)),
                        fused(u[t - 1, j], moves.weights[p, LEAVE], left),
                    )
                    total += older
                u[t, j] += older
                out[0, k] = left
            for k in range(size):
                entering = like(u, 0.0)
                for i in range(size):
                    entering = fused(out[0, i], moves.transitions[i, k], entering)
                entering = _kept(entering * (e[t, k] * r))
                u[t, k] += entering
                total += entering
            c[t, 0] = total


def save(alpha: Tile, saved: Tile) -> None:
    """The message before a block goes in the room of the block before, since the last block may be short."""
    for j in range(alpha.columns if alpha.first else 0):
        saved[0, -1 - j] = alpha[-1, j]


def restore(saved: Tile, alpha: Tile) -> None:
    for j in range(alpha.columns if alpha.first else 0):
        alpha[-1, j] = saved[0, -1 - j]


def backward(
    lanes: Tile,
    moves: Sized,
    ending: Tile,
    evidence: Tile,
    alpha: Tile,
    scale: Sized,
    betas: Tile,
    carried: Tile,
    posterior: Tile,
    by_column: Tile,
    totals: Tile,
) -> None:
    """Fill `by_column` with the posteriors of the bodies. `posterior` gets those of the states only at their ends.

    `carried` holds each column's e * r of the step after, and then the w of its first state. `totals` holds the sums of
    u * w for staying and for leaving each state, and then for each pair of columns.
    """
    size = evidence.columns
    for t in range(len(alpha) - 1, -1, -1):
        step = alpha.first + t
        for lane in range(0, alpha.lanes, HALF):
            u, beta, after, found = half(alpha, lane), half(betas, lane), half(carried, lane), half(by_column, lane)
            own, zero = half(lanes, lane), like(u, 0.0)
            inside, ends = in_body(own, step), own[0, STEPS] == step + 1
            for k in range(size):
                after[1, k], found[t, k] = beta[0, k] * after[0, k], zero
            for m in range(len(moves.bounds) - 1):
                k, last = m if m < size else m - size, moves.bounds[m + 1, 0] - 1
                gain, onward, left, total = after[0, k], zero, zero, zero
                for other in range(size):
                    onward = fused(moves.transitions[k, other], after[1, other], onward)
                for p in range(moves.bounds[m, 0], last + 1):
                    j, w = moves.states[p, 0], beta[0, moves.states[min(p + 1, last), 0]] * gain
                    held, value = (
                        where(inside, u[t, j], 0.0),
                        fused(moves.weights[p, STAY], w, moves.weights[p, LEAVE] * onward),
                    )
                    beta[0, j] = value
                    totals[STAY, j], totals[LEAVE, j] = (
                        dot(held, w, totals[STAY, j]),
                        dot(held, onward, totals[LEAVE, j]),
                    )
                    left, total = fused(held, moves.weights[p, LEAVE], left), fused(held, value, total)
                for p in range(moves.bounds[m, 0], last + 1 if some(ends) else 0):
                    j = moves.states[p, 0]
                    beta[0, j] = where(ends, half(ending, lane)[0, j], beta[0, j])
                    total += where(ends & inside, beta[0, j] * u[t, j], 0.0)
                found[t, k] += total
                for other in range(size):
                    pair = u.columns + k * size + other
                    totals[0, pair] = dot(left, after[1, other], totals[0, pair])
            # Nothing before the body counts, and no bound keeps its betas finite.
            r = where(own[0, LOW] < step, rescaler(maximum(half(scale, lane)[t - 1, 0], TINY)), 0.0)
            for k in range(size):
                after[0, k] = half(evidence, lane)[t, k] * r
        borders = (lanes[0, LOW] == step) | (lanes[0, HIGH] == step)
        for j in range(alpha.columns if some(borders) or not step else 0):
            posterior[t, j] = where(borders, betas[0, j] * alpha[t, j], 0.0)


def add_totals(totals: Tile, out: Tile) -> None:
    for j in range(0 if totals.first else totals.columns):
        out[STAY, j] += lane_sum(totals[STAY, j])
        out[LEAVE, j] += lane_sum(totals[LEAVE, j])


def edge_totals(graph: Any, totals: Floats) -> Floats:
    """For each edge, from those of `backward`. Each state's leaving is shared out as its whole column's is."""
    size, (source, target, _), transitions = graph.size, graph.edges, graph.tracks.transitions
    pairs = totals[0, size:].reshape(transitions.shape)
    shares = ratio(pairs, (pairs * transitions).sum(1, keepdims=True))
    return np.append(
        totals[STAY, :size], totals[LEAVE, source[size:]] * shares[graph.column[source[size:]], target[size:]]
    )
