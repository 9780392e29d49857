"""The values that a family can emit, and counts laid out as positions in a table."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.data.columns import Columns

# Counts below this index a table of every count up to the largest. Larger ones are looked up among those seen.
DIRECT_COUNTS = 4096


class Support(NamedTuple):
    """`excludes(x)` marks the values that are errors, and never NaN. `reason` follows the value in the message."""

    excludes: Callable[[Floats], Any]
    reason: str


ANY_NUMBER = Support(np.isinf, "is not finite")
ABOVE_ZERO = Support(lambda x: x <= 0, "is not positive; for data with exact zeros, wrap the family in ZeroInflated")
FROM_ZERO = Support(lambda x: x < 0, "is negative; the family takes values from 0 up")
INSIDE_UNIT = Support(lambda x: (x <= 0) | (x >= 1), "is not strictly between 0 and 1")
RADIANS = Support(lambda x: np.abs(x) > 2 * np.pi + 0.02, "is not an angle in radians (between -2 pi and 2 pi)")


class Tabulated(NamedTuple):
    """Row t holds `values[codes[t]]`. The last value is NaN and stands for missing."""

    codes: Ints
    values: Floats


@cache
def _every_count(size: int) -> Floats:
    return read_only(np.append(np.arange(size), np.nan))


def tabulated_counts(columns: Columns) -> Tabulated:
    if ready := columns.indices(DIRECT_COUNTS):
        return Tabulated(ready[0], _every_count(1 << ready[1].bit_length()))
    x = columns.counts()[:, 0]
    top = np.fmax.reduce(x, initial=0)
    if top < DIRECT_COUNTS:
        values = _every_count(1 << int(top).bit_length())
        return Tabulated(read_only(np.where(np.isnan(x), len(values) - 1, x), np.int64), values)
    values, codes = np.unique(np.append(x, np.nan), return_inverse=True)
    return Tabulated(read_only(codes[:-1], np.int64), values)
