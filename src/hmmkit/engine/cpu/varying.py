"""The terms that give the weights of moves row by row. Their symbols are those of core/terms.py."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.terms import Logit, Series
from hmmkit.engine.cpu.access import Tile, at, like, load, scratch, store
from hmmkit.engine.cpu.simd import exp, fused, lane_sum, maximum, where
from hmmkit.engine.cpu.terms import BLOCK_STEPS, register, unpack


@inlined
def _dot(coefficients: Floats, e: int, values: Tile, step: int) -> Any:
    total = like(values, 0.0)
    for f in range(coefficients.shape[1]):
        total = fused(load(coefficients, e, f), load(values, step, f), total)
    return total


@inlined
def _softmax(coefficients: Floats, low: int, high: int, x: Tile, step: int, out: Tile, t: int) -> None:
    """The probabilities of edges `low` to `high` at x[step], into out[t]."""
    top, total = like(out, -np.inf), like(out, 0.0)
    for e in range(low, high):
        store(out, t, e, _dot(coefficients, e, x, step))
        top = maximum(load(out, t, e), top)
    for e in range(low, high):
        store(out, t, e, exp(load(out, t, e) - top))
        total += load(out, t, e)
    share = 1.0 / total
    for e in range(low, high):
        store(out, t, e, load(out, t, e) * share)


@kernel
def _fill_logit(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    features, coefficients, bounds = term
    x = scratch(tile, 1, features.shape[1])
    for t in range(len(tile)):
        unpack(features, rows, t, x, 0)
        for state in range(len(bounds) - 1):
            _softmax(coefficients, at(bounds, state), at(bounds, state + 1), x, 0, tile, t)


@inlined
def _block_sum(weights: Tile, x: Tile, f: int, count: int) -> Any:
    total = like(x, 0.0)
    for t in range(count):
        total = fused(load(weights, 0, t), load(x, t, f), total)
    return lane_sum(total)


@kernel
def _sum_logit(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    features, coefficients, bounds = term
    size = features.shape[1]
    # Odd strides keep a block's cells from evicting each other.
    x, probs = scratch(weights, BLOCK_STEPS, size | 1), scratch(weights, BLOCK_STEPS, len(coefficients) | 1)
    leaving, own = scratch(weights, 1, BLOCK_STEPS), scratch(weights, 1, BLOCK_STEPS)
    for begin in range(0, len(weights), BLOCK_STEPS):
        count = min(BLOCK_STEPS, len(weights) - begin)
        for t in range(count):
            unpack(features, rows, begin + t, x, t)
        for state in range(len(bounds) - 1):
            low, high = at(bounds, state), at(bounds, state + 1)
            for t in range(count):
                _softmax(coefficients, low, high, x, t, probs, t)
                total = like(weights, 0.0)
                for e in range(low, high):
                    total += load(weights, begin + t, e)
                store(leaving, 0, t, total)
            for e in range(low, high):
                for t in range(count):
                    store(own, 0, t, load(weights, begin + t, e) - load(leaving, 0, t) * load(probs, t, e))
                for b in range(size):
                    out[e, 0, b] += _block_sum(own, x, b, count)
                for other in range(e + 1, high):
                    for a in range(size):
                        for t in range(count):
                            pair = load(probs, t, e) * load(probs, t, other)
                            store(own, 0, t, load(leaving, 0, t) * pair * load(x, t, a))
                        for b in range(a + 1):
                            out[e, 1 + (other - e - 1) * size + a, b] += _block_sum(own, x, b, count)


@inlined
def _poisson(x: Floats, pace: float, rows: Tile, t: int, chances: Tile, step: int, size: int) -> None:
    unpack(x, rows, t, chances, step)
    mean = load(chances, step, 0) * pace
    chance = exp(0.0 - mean)
    for j in range(size):
        store(chances, step, j, chance)
        chance *= mean * (1 / (j + 1))


@kernel
def _fill_series(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
    x, pace, coefficients = term
    chances = scratch(tile, 1, coefficients.shape[1])
    for t in range(len(tile)):
        _poisson(x, at(pace, 0), rows, t, chances, 0, coefficients.shape[1])
        for e in range(len(coefficients)):
            store(tile, t, e, _dot(coefficients, e, chances, 0))


@kernel
def _sum_series(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
    x, pace, coefficients = term
    size = coefficients.shape[1]
    chances, own = scratch(weights, BLOCK_STEPS, size | 1), scratch(weights, 1, BLOCK_STEPS)
    for begin in range(0, len(weights), BLOCK_STEPS):
        count = min(BLOCK_STEPS, len(weights) - begin)
        for t in range(count):
            _poisson(x, at(pace, 0), rows, begin + t, chances, t, size)
        for e in range(len(coefficients)):
            for t in range(count):
                value = _dot(coefficients, e, chances, t)
                store(own, 0, t, where(value > 0.0, load(weights, begin + t, e) / value, 0.0))
            for j in range(size):
                out[e, j] += _block_sum(own, chances, j, count)


register(Logit, _fill_logit, _sum_logit, Logit.shape_of_sums)
register(Series, _fill_series, _sum_series, lambda term: term.coefficients.shape)
