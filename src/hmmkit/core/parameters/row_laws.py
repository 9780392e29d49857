"""Counts to probabilities. Every EM update does this twice, and on a small problem NumPy's overhead would show."""

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import kernel


def row_laws(counts: Floats, otherwise: Floats) -> Floats:
    """Each row along the last axis divided by its sum, or that row of `otherwise` if the sum is zero."""
    laws = np.array(counts, float, order="C")
    if not _normalise(laws.ravel(), laws.shape[-1]):
        return np.where(laws.any(-1, keepdims=True), laws, otherwise)
    return laws


@kernel
def _normalise(flat: Floats, width: int) -> bool:
    """Whether every row could be."""
    every = True
    for begin in range(0, len(flat), width):
        total = 0.0
        for cell in range(begin, begin + width):
            total += flat[cell]
        every &= total != 0
        for cell in range(begin, begin + width if total else begin):
            flat[cell] /= total
    return every
