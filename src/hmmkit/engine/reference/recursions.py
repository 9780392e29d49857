"""The recursions in log space, one row and one edge at a time. Each call covers a block of consecutive rows."""

from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.engine.uniforms import uniform


class Moves(NamedTuple):
    """Edges sorted by target, then source: those into state j are bounds[j] to bounds[j + 1]."""

    bounds: Ints
    source: Ints
    logs: Floats  # (n, E) for the move into each of the block's rows, or (1, E) for all


@inlined
def _arriving(moves: Moves, t: int, before: Floats, j: int, best: bool) -> float:
    """The log-weight that reaches state j at row t: over all edges, or along the best."""
    row, top = min(t, len(moves.logs) - 1), -np.inf
    for e in range(moves.bounds[j], moves.bounds[j + 1]):
        top = max(top, before[moves.source[e]] + moves.logs[row, e])
    if best or top == -np.inf:
        return top
    total = 0.0
    for e in range(moves.bounds[j], moves.bounds[j + 1]):
        total += np.exp(before[moves.source[e]] + moves.logs[row, e] - top)
    return top + np.log(total)


@kernel
def forward(
    moves: Moves, start: Floats, first: Bools, evidence: Floats, alpha: Floats, scale: Floats, best: bool
) -> None:
    """Fill alpha[1:], normalised, from alpha[0], the row before the block. `scale` gets the logs of the normalisers."""
    size = len(start)
    for t in range(len(evidence)):
        # Shifting by the best state that can be reached keeps an outlier from wiping out the digits of the rest.
        shift = top = -np.inf
        for j in range(size):
            alpha[t + 1, j] = start[j] if first[t] else _arriving(moves, t, alpha[t], j, best)
            if alpha[t + 1, j] > -np.inf:
                shift = max(shift, evidence[t, j])
        for j in range(size):
            reached = alpha[t + 1, j] > -np.inf and shift > -np.inf
            alpha[t + 1, j] = alpha[t + 1, j] + (evidence[t, j] - shift) if reached else -np.inf
            top = max(top, alpha[t + 1, j])
        scale[t] = shift
        if shift == -np.inf:
            continue
        total = 0.0
        for j in range(size):
            alpha[t + 1, j] -= top
            total += np.exp(alpha[t + 1, j])
        total = 0.0 if best else np.log(total)
        for j in range(size):
            alpha[t + 1, j] -= total
        scale[t] += top + total


@kernel
def backward(moves: Moves, first: Bools, last: Bools, weight: Floats, alpha: Floats, pairs: Floats) -> None:
    """Turn alpha[1:] into weighted posteriors, and add those of the edges to `pairs`, (n, E) or (1, E).

    The last row holds its posterior already, unless it ends a sequence. alpha[0] is left likewise for the next block.
    """
    size = alpha.shape[1]
    posterior = np.empty(size)
    for t in range(len(first) - 1, -1, -1):
        if last[t]:
            for j in range(size):
                alpha[t + 1, j] = weight[t] * np.exp(alpha[t + 1, j])
        if first[t]:
            continue
        posterior[:] = 0.0
        for j in range(size):
            if alpha[t + 1, j] > 0:
                arriving = _arriving(moves, t, alpha[t], j, False)
                for e in range(moves.bounds[j], moves.bounds[j + 1]):
                    i = moves.source[e]
                    pair = alpha[t + 1, j] * np.exp(alpha[t, i] + moves.logs[min(t, len(moves.logs) - 1), e] - arriving)
                    pairs[min(t, len(pairs) - 1), e] += pair
                    posterior[i] += pair
        total = posterior.sum()
        for i in range(size):
            alpha[t, i] = posterior[i] * weight[t] / total if total > 0 else 0.0


@inlined
def _pick(logs: Floats, count: int, best: bool, point: float) -> int:
    """The first largest of logs[:count], or the one in whose share of the total `point` falls."""
    choice = 0
    for i in range(count):
        if logs[i] > logs[choice]:
            choice = i
    if best:
        return choice
    top, total = logs[choice], 0.0
    for i in range(count):
        total += np.exp(logs[i] - top)
    left = point * total
    for i in range(count):
        left -= np.exp(logs[i] - top)
        if left < 0:
            return i
    return choice


@kernel
def trace(moves: Moves, first: Bools, last: Bools, alpha: Floats, paths: Ints, begin: int, seed: int) -> None:
    """Walk back through the block that starts at row `begin`: along the best moves if seed < 0, else at random."""
    size = alpha.shape[1]
    logs = np.empty(max(size, moves.logs.shape[1]))
    for draw in range(len(paths)):
        for t in range(len(first) - 1, -1, -1):
            row = begin + t
            if last[t]:
                paths[draw, row] = _pick(alpha[t + 1], size, seed < 0, uniform(seed, draw, row))
            if not first[t]:
                low, high = moves.bounds[paths[draw, row]], moves.bounds[paths[draw, row] + 1]
                for e in range(low, high):
                    logs[e - low] = alpha[t, moves.source[e]] + moves.logs[min(t, len(moves.logs) - 1), e]
                paths[draw, row - 1] = moves.source[
                    low + _pick(logs, high - low, seed < 0, uniform(seed, draw, row - 1))
                ]


@kernel
def scaled_betas(moves: Moves, evidence: Floats, scale: Floats, beta: Floats) -> None:
    """The logs of the textbook's backward messages for one whole sequence, scaled by the forward normalisers."""
    beta[:-1] = -np.inf
    beta[-1] = 0.0
    for t in range(len(beta) - 1, 0, -1):
        for j in range(beta.shape[1]):
            after = beta[t, j] + (evidence[t, j] - scale[t])
            for e in range(moves.bounds[j], moves.bounds[j + 1]):
                term = after + moves.logs[min(t, len(moves.logs) - 1), e]
                if term > -np.inf:
                    beta[t - 1, moves.source[e]] = np.logaddexp(beta[t - 1, moves.source[e]], term)
