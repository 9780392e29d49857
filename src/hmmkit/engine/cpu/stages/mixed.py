"""The stages of a Mixed term. Its M branches fill one wide tile side by side, each with its own terms' stages."""

import numpy as np

from hmmkit.engine.cpu.simd import exp, lane_sum, log, maximum, where
from hmmkit.engine.cpu.tiles import Tile, like


def combine(branches: Tile, log_weights: Tile, tile: Tile) -> None:
    """Leaves each branch's weighted density, over the largest, in its place."""
    count = tile.columns
    for t in range(len(tile)):
        for c in range(count):
            top, total = like(tile, -np.inf), like(tile, 0.0)
            for m in range(log_weights.columns):
                top = maximum(branches[t, m * count + c] + log_weights[c, m], top)
            for m in range(log_weights.columns):
                share = exp(branches[t, m * count + c] + log_weights[c, m] - top)
                branches[t, m * count + c] = share
                total += share
            tile[t, c] = top + log(total)


def share_out(branches: Tile, weights: Tile, counts: Tile) -> None:
    """Turn what `combine` left into each branch's share of the weights."""
    count = weights.columns
    for c in range(count):
        for t in range(len(weights)):
            total = like(weights, 0.0)
            for m in range(counts.columns):
                total += branches[t, m * count + c]
            scale = where(total > 0.0, weights[t, c] / total, 0.0)
            for m in range(counts.columns):
                branches[t, m * count + c] *= scale
        for m in range(counts.columns):
            total = like(weights, 0.0)
            for t in range(len(weights)):
                total += branches[t, m * count + c]
            counts[c, m] += lane_sum(total)
