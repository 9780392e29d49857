"""Random numbers that depend only on the seed, the draw and the row, so that every engine samples the same path."""

import numpy as np

from hmmkit.core.compiling import inlined


@inlined
def uniform(seed: int, draw: int, row: int) -> float:
    """In (0, 1): the SplitMix64 output at a position set by the draw and the row."""
    z = np.uint64(seed) + ((np.uint64(draw) << np.uint64(40)) + np.uint64(row)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52)
