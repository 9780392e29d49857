"""Data with a missing row put in for each step of a hole in its times."""

from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Ints
from hmmkit.core.data.copying import copy_stretches, paired_strips, with_room_for_gaps
from hmmkit.core.data.recycling import recycled
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError

# Holes may add this many rows, or ten for each given row if that is more. Beyond that a time is probably mistyped.
MAX_INSERTED = 2_000_000


class Filled(Sequences):
    """`given`, with `sizes` rows put in after its sorted rows `before`. What few queries need is made lazily."""

    _as_given: Sequences

    def __init__(self, given: Sequences, before: Ints, sizes: Ints) -> None:
        lazy = ("order", "times", "_filled")
        self.__dict__.update({name: value for name, value in vars(given).items() if name not in lazy})
        added = np.concatenate([[0], np.cumsum(sizes)])
        self._as_given, self.n_rows = given, given.n_rows + int(added[-1])
        self.offsets = given.offsets + added[before.searchsorted(given.offsets)]
        # The stretches between holes: where they start among the given rows and among these, and their lengths.
        edges = np.concatenate([[0], before + 1, [given.n_rows]])
        self._starts, self._places, self._lengths = edges[:-1], edges[:-1] + added, np.diff(edges)
        # For each row that is put in, the given row before it, and its own position.
        self._before = np.repeat(before, sizes)
        self._holes = self._before + np.arange(1, added[-1] + 1)
        if given.labels is not None:
            distinct, codes = given.labels
            self.labels = [*distinct, None], self._spread(codes, len(distinct))

    def _spread(self, values: Any, fill: Any) -> Any:
        """Values for the given rows, sorted, with `fill` in the holes."""
        spread = recycled((self.n_rows, *values.shape[1:]), values.dtype)
        if _is_in_words(values):
            copy_stretches(values, self._starts, spread, self._places, self._lengths)
        else:
            spread[~self.inserted] = values
        spread[self._holes] = fill
        return spread

    def sorted(self, values: Any) -> Any:
        return self._spread(with_room_for_gaps(self._as_given.sorted(values)), None)

    def unsorted(self, values: Any) -> Any:
        if not _is_in_words(values):
            return self._as_given.unsorted(values[~self.inserted])
        shape = (self.n_given, *values.shape[1:])
        kept = np.empty(shape, values.dtype, "F" if values.ndim == 2 and np.isfortran(values) else "C")
        for old, new in paired_strips(values, kept):
            copy_stretches(old, self._places, new, self._starts, self._lengths)
        return self._as_given.unsorted(kept)

    @cached_property
    def inserted(self) -> Bools:  # type: ignore[override]
        inserted = np.zeros(self.n_rows, bool)
        inserted[self._holes] = True
        return inserted

    @cached_property
    def order(self) -> Ints:  # type: ignore[override]
        rows = self._as_given.sorted(np.arange(self.n_given))
        return self._spread(rows, rows[self._before])

    @cached_property
    def times(self) -> Any:
        given, before = self._as_given, self._before
        assert given.clock is not None
        within = given.clock.after(before, np.arange(1, len(before) + 1) - before.searchsorted(before))
        return self._spread(given.times.astype(within.dtype, copy=False), within)


def _is_in_words(values: Any) -> bool:
    return bool(values.dtype.kind in "iufmM" and values.itemsize == 8 and values.size)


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
