"""Cutting long sequences into pieces, so that lanes and threads can share them.

A filter forgets its start. Each piece begins `overlap` rows early, as if the sequence began there, and for a backward
pass ends as many late. At every seam the two neighbours must then agree to rounding.
"""

from math import isqrt
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.models.kalman.cells import LANES
from hmmkit.models.kalman.passes import BEGIN, END, NUMBER, OWN_BEGIN, OWN_END, STOP

# In standard deviations. Values that are far from zero round by more, and are allowed that, up to the second.
TOLERANCE, LOOSEST = 1e-12, 1e-8
ROUNDING = 1e-14


def whole(offsets: Ints) -> Ints:
    """(S, 6): a piece for each sequence."""
    pieces = np.empty((len(offsets) - 1, 6), np.int64)
    pieces[:, :OWN_END], pieces[:, OWN_END:NUMBER] = offsets[:-1, None], offsets[1:, None]
    pieces[:, NUMBER] = np.arange(len(pieces))
    return pieces


def cut(offsets: Ints, length: int) -> Ints:
    """Pieces of at most `length` rows, in order. As yet they would read their whole sequences."""
    lengths = np.diff(offsets)
    counts = -(-lengths // length)
    pieces = whole(offsets).repeat(counts, axis=0)
    pieces[:, NUMBER] = np.arange(len(pieces))
    position = pieces[:, NUMBER] - (np.cumsum(counts) - counts).repeat(counts)
    for side in (0, 1):
        pieces[:, OWN_BEGIN + side] = pieces[:, BEGIN] + (position + side) * lengths.repeat(counts) // counts.repeat(
            counts
        )
    return pieces


def overlapping(pieces: Ints, before: Ints, after: Ints) -> Ints:
    narrowed = pieces.copy()
    narrowed[:, BEGIN] = np.maximum(pieces[:, BEGIN], pieces[:, OWN_BEGIN] - before)
    narrowed[:, END] = np.minimum(pieces[:, STOP], pieces[:, OWN_END] + after)
    return narrowed


def in_groups(pieces: Ints) -> Ints:
    """(groups, lanes, 6). Spare lanes repeat the last piece, so that they settle when it does, but own no rows."""
    spare = pieces[-1:].repeat(-len(pieces) % LANES, axis=0)
    spare[:, OWN_BEGIN] = spare[:, OWN_END] = np.iinfo(np.int64).max
    return np.concatenate([pieces, spare]).reshape(-1, LANES, 6)


class Judge:
    """Compares what two pieces found at their seam: a vector and a matrix, whose diagonal gives the units."""

    def __init__(self, model: Any) -> None:
        self.model, shocks = model, model.transition_cov
        # Values without noise may leave a state no variance. Its unit is then the first shock that reaches it.
        self.least = shocks.diagonal()
        for _ in range(1, model.n_states):
            if self.least.all():
                break
            shocks = model.transition @ shocks @ model.transition.T
            self.least = np.where(self.least > 0, self.least, shocks.diagonal())

    def tolerance(self, filtered: Floats) -> Floats:
        """(m, 1), for a vector. Each innovation has the rounding of its prediction."""
        model, n = self.model, self.model.n_states
        look, covs = model.observation, filtered[:, n:].reshape(-1, n, n) + model.transition_cov
        variances = ((look @ covs) * look).sum(2) + model.observation_cov.diagonal()
        sizes = np.abs(filtered[:, :n]) @ np.abs(look.T) + np.abs(model.observation_offset)
        return np.fmin(TOLERANCE + ROUNDING * (sizes / np.sqrt(variances)).max(1, keepdims=True), LOOSEST)

    def misfit(self, one: Floats, other: Floats, tolerance: Floats) -> Floats:
        """(m,): the largest difference over what is allowed. NaN where either is not finite."""
        size = isqrt(one.shape[1])
        least = self.least if size == self.model.n_states else 0
        sd = np.sqrt(np.abs(one[:, size :: size + 1]) + least)
        by_entry = TOLERANCE * (sd[:, :, None] * sd[:, None]).reshape(len(sd), -1)
        allowed = np.hstack([tolerance * sd + ROUNDING * np.abs(one[:, :size]), by_entry])
        return (np.abs(one - other) / np.maximum(allowed, 1e-300)).max(1)
