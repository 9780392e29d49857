"""The stages of the terms that give the weights of moves row by row. Their symbols are those of core/terms.py."""

from typing import Any

import numpy as np

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import exp, fused, lane_sum, maximum, where
from hmmkit.engine.cpu.tiles import Sized, Tile, like


@inlined
def _dot(coefficients: Tile, e: int, values: Tile, t: int) -> Any:
    total = like(values, 0.0)
    for f in range(values.columns):
        total = fused(coefficients[e, f], values[t, f], total)
    return total


@inlined
def _block_sum(weights: Tile, x: Tile, f: int) -> Any:
    total = like(x, 0.0)
    for t in range(len(x)):
        total = fused(weights[t, 0], x[t, f], total)
    return lane_sum(total)


def fill_logit(x: Tile, coefficients: Tile, bounds: Sized, tile: Tile) -> None:
    for t in range(len(tile)):
        for state in range(len(bounds) - 1):
            edges = range(bounds[state, 0], bounds[state + 1, 0])
            top, total = like(tile, -np.inf), like(tile, 0.0)
            for e in edges:
                tile[t, e] = _dot(coefficients, e, x, t)
                top = maximum(tile[t, e], top)
            for e in edges:
                tile[t, e] = exp(tile[t, e] - top)
                total += tile[t, e]
            share = 1.0 / total
            for e in edges:
                tile[t, e] *= share


def sum_logit(x: Tile, bounds: Sized, probs: Tile, weights: Tile, leaving: Sized, own: Sized, out: Tile) -> None:
    size = x.columns
    for state in range(len(bounds) - 1):
        low, high = bounds[state, 0], bounds[state + 1, 0]
        for t in range(len(x)):
            total = like(weights, 0.0)
            for e in range(low, high):
                total += weights[t, e]
            leaving[t, 0] = total
        for e in range(low, high):
            for t in range(len(x)):
                own[t, 0] = weights[t, e] - leaving[t, 0] * probs[t, e]
            for b in range(size):
                out[e, b] += _block_sum(own, x, b)
            for other in range(e + 1, high):
                for a in range(size):
                    for t in range(len(x)):
                        own[t, 0] = leaving[t, 0] * (probs[t, e] * probs[t, other]) * x[t, a]
                    for b in range(a + 1):
                        out[e, (1 + (other - e - 1) * size + a) * size + b] += _block_sum(own, x, b)


def poisson_chances(x: Sized, pace: Tile, chances: Tile) -> None:
    for t in range(len(x)):
        mean = x[t, 0] * pace[0, 0]
        chance = exp(0.0 - mean)
        for j in range(chances.columns):
            chances[t, j] = chance
            chance *= mean * (1 / (j + 1))


def fill_series(chances: Tile, coefficients: Tile, tile: Tile) -> None:
    for t in range(len(tile)):
        for e in range(len(coefficients)):
            tile[t, e] = _dot(coefficients, e, chances, t)


def sum_series(chances: Tile, coefficients: Tile, weights: Tile, own: Sized, out: Tile) -> None:
    for e in range(len(coefficients)):
        for t in range(len(chances)):
            value = _dot(coefficients, e, chances, t)
            own[t, 0] = where(value > 0.0, weights[t, e] / value, 0.0)
        for j in range(chances.columns):
            out[e, j] += _block_sum(own, chances, j)
