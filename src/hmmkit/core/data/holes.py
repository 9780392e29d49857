"""Data with a missing row put in for each step of a hole in its times."""

from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Ints
from hmmkit.core.compiling import kernel
from hmmkit.core.data.copying import taken
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError

# Holes may add this many rows, or ten for each given row if that is more. Beyond that a time is probably mistyped.
MAX_INSERTED = 2_000_000


class Filled(Sequences):
    """`given`, with `sizes` rows put in after its sorted rows `before`."""

    _as_given: Sequences
    inserted: Bools

    def __init__(self, given: Sequences, before: Ints, sizes: Ints) -> None:
        self.__dict__.update(given.__dict__)
        for name in ("_positions", "_filled", "times"):
            self.__dict__.pop(name, None)
        added = np.concatenate([[0], np.cumsum(sizes)])
        self._as_given, self._before, self._sizes, self.n_rows = given, before, sizes, given.n_rows + int(added[-1])
        self.offsets = given.offsets + added[before.searchsorted(given.offsets)]
        self._source, self.inserted = np.empty(self.n_rows, np.int64), np.zeros(self.n_rows, bool)
        _spread(before, sizes, self._source, self.inserted)
        self.order = self._source if given.order is None else taken(given.order, self._source)
        if given.labels is not None:
            distinct, codes = given.labels
            self.labels = [*distinct, None], np.where(self.inserted, len(distinct), codes[self._source])

    @cached_property
    def _positions(self) -> Ints:
        kept = np.flatnonzero(~self.inserted)
        return self._as_given.unsorted(kept)

    @cached_property
    def times(self) -> Any:  # type: ignore[override]
        given, sizes = self._as_given, self._sizes
        assert given.clock is not None
        before = np.repeat(self._before, sizes)
        ahead = np.arange(1, len(before) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        within = given.clock.after(before, ahead)
        times = given.times[self._source].astype(within.dtype, copy=False)
        times[self.inserted] = within
        return times


def filled(given: Sequences) -> Filled | None:
    """None if there are no holes."""
    if given.clock is None:
        return None
    before, sizes = given.clock.holes()
    if not len(before):
        return None
    if sizes.sum(dtype=float) > max(MAX_INSERTED, 10 * given.n_rows):
        row, times = int(before[sizes.argmax()]), given.times
        raise DataError(
            f"{given.where(row + 1)}: the time jumps from {times[row]} to {times[row + 1]}, {sizes.max() + 1:,} steps "
            f"of {given.step}, and the holes are too wide to fill. Correct the time, put the pieces in separate "
            "sequences, or take the rows as consecutive (step=False, or --consecutive)"
        )
    return Filled(given, before, sizes)


@kernel
def _spread(before: Ints, sizes: Ints, source: Ints, inserted: Bools) -> None:
    """For each new row, the given row that it is or that it follows."""
    row = added = 0
    for hole in range(len(before) + 1):
        end = before[hole] + added + 1 if hole < len(before) else len(source)
        for at in range(np.uint64(row), np.uint64(end)):
            source[at] = np.int64(at) - added
        size = sizes[hole] if hole < len(before) else 0
        for inside in range(end, end + size):
            source[inside], inserted[inside] = before[hole], True
        row, added = end + size, added + size
