"""Mixed terms on tiles. Each of the M branches fills its own block of one tall tile, with its own terms' kernels."""

import numpy as np

from hmmkit.core.arrays import Floats, Statistics, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.terms import Mixed
from hmmkit.engine.cpu.access import Tile, like, load, scratch, store
from hmmkit.engine.cpu.simd import exp, lane_sum, log, maximum, where
from hmmkit.engine.cpu.terms import emit, fill, sums
from hmmkit.engine.cpu.workspace import Workspace, borrowed


@inlined
def _exponentiate(stack: Tile, log_weights: Floats, t: int, c: int, steps: int) -> tuple[Tile, Tile]:
    """Replace a cell of each branch by its weighted density over the largest. Returns that largest log, and the sum."""
    top = like(stack, -np.inf)
    for m in range(log_weights.shape[1]):
        top = maximum(load(stack, m * steps + t, c) + load(log_weights, c, m), top)
    total = like(stack, 0.0)
    for m in range(log_weights.shape[1]):
        share = exp(load(stack, m * steps + t, c) + load(log_weights, c, m) - top)
        store(stack, m * steps + t, c, share)
        total += share
    return top, total


@kernel
def _combine(stack: Tile, log_weights: Floats, tile: Tile, add: bool) -> None:
    for t in range(len(tile)):
        for c in range(len(log_weights)):
            top, total = _exponentiate(stack, log_weights, t, c, len(tile))
            emit(tile, t, c, top + log(total), add)


@kernel
def _share_out(stack: Tile, log_weights: Floats, weights: Tile, counts: Floats) -> None:
    """Turn each branch's log-densities into its share of the weights."""
    steps, totals = len(weights), scratch(weights, counts.shape[0], counts.shape[1])
    totals.fill(0.0)
    for t in range(steps):
        for c in range(len(log_weights)):
            total = _exponentiate(stack, log_weights, t, c, steps)[1]
            scale = where(total > 0.0, load(weights, t, c) / total, 0.0)
            for m in range(counts.shape[1]):
                share = load(stack, m * steps + t, c) * scale
                store(stack, m * steps + t, c, share)
                store(totals, c, m, load(totals, c, m) + share)
    for c in range(counts.shape[0]):
        for m in range(counts.shape[1]):
            counts[c, m] = lane_sum(load(totals, c, m))


def _branches(term: Mixed, rows: Tile, shape: tuple[int, ...], workspace: Workspace) -> tuple[Tile, Tile]:
    """The tall tile, and a view of it with the branch as its first axis."""
    stack = workspace.tile("branches", (len(term.branches) * shape[0], *shape[1:]))
    blocks = stack.reshape(-1, *shape)
    for branch, block in zip(term.branches, blocks, strict=True):
        for position, inner in enumerate(branch):
            fill(inner, rows, block, position > 0)
    return stack, blocks


@fill.register
def _fill_mixed(term: Mixed, rows: Tile, tile: Tile, add: bool) -> None:
    with borrowed() as workspace:
        _combine(_branches(term, rows, tile.shape, workspace)[0], read_only(term.log_weights), tile, add)


@sums.register
def _sum_mixed(term: Mixed, rows: Tile, weights: Tile) -> Statistics:
    with borrowed() as workspace:
        (stack, blocks), counts = _branches(term, rows, weights.shape, workspace), np.empty(term.log_weights.shape)
        _share_out(stack, read_only(term.log_weights), weights, counts)
        paired = zip(term.branches, blocks, strict=True)
        return counts, [[sums(inner, rows, block) for inner in branch] for branch, block in paired]
