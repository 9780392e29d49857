"""What a continuous-time chain reads from data: the time between rows, and which rows are blank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError

SECONDS_IN = {"years": 31_557_600, "weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
# The most entries in a table of distinct moves, and the size below which every row may as well have its own.
TABLE_CELLS, SMALL_TABLE = 2**20, 2**12


@dataclass(frozen=True, eq=False)
class Gaps:
    lengths: Floats  # (T,), the time since the row before
    blank: Bools  # (T,), the rows that cannot be an exactly timed entry, if the chain has such states
    n_states: int

    @cached_property
    def longest(self) -> float:
        return float(self.lengths.max())

    @cached_property
    def table(self) -> tuple[Ints, Floats, Bools] | None:
        """Each row's kind of gap, and each kind's length and blankness. None if the kinds are too many."""
        if len(self.lengths) * self.n_states**2 <= SMALL_TABLE:
            return read_only(np.arange(len(self.lengths)), np.int64), self.lengths, self.blank
        distinct, width = np.unique(self.lengths), 1 + bool(self.blank.any())
        if width * len(distinct) > min(len(self.lengths) // 4, TABLE_CELLS // self.n_states**2):
            return None
        codes = width * np.searchsorted(distinct, self.lengths) + self.blank
        return read_only(codes, np.int64), distinct.repeat(width), np.arange(width * len(distinct)) % width > 0


def row_times(data: Sequences, name: str | None) -> Any:
    """The data's own times, or else the column `name`, in the order of the sorted rows."""
    if data.times is not None and (name in (None, data.time) or not data.has(name)):
        return data.times
    if name is None or data.names is None:
        raise DataError("a continuous-time chain needs each row's time: give Sequences(data, time=...)")
    values = data.column(name)
    if values.dtype.kind in "fmM":
        Columns(data, (name,)).refuse(~np.isfinite(values), "is not a time; every row needs one")
        return values
    # Text and whole numbers may spell dates, which Sequences knows how to read.
    parsed = Sequences({name: values}, time=name)
    return parsed.unsorted(parsed.times)


def gap_lengths(data: Sequences, name: str | None, unit: str) -> Floats:
    """(T,): the time since the row before, and zero at first rows."""
    times = row_times(data, name)
    backwards = np.append(False, times[1:] < times[:-1])
    backwards[data.offsets[:-1]] = False
    if backwards.any():
        row = int(backwards.argmax())
        place = f"{data.where(row)}, column {name!r}"
        raise DataError(f"{place}: time runs backwards, from {times[row - 1]} to {times[row]}")
    steps = np.diff(times, prepend=times[:1])
    lengths = steps / np.timedelta64(SECONDS_IN[unit], "s") if times.dtype.kind in "mM" else steps.astype(float)
    lengths[data.offsets[:-1]] = 0
    return lengths


def moved_back(times: Any, lengths: Floats, unit: str) -> Any:
    if times.dtype.kind in "mM":
        return times - lengths * np.timedelta64(SECONDS_IN[unit] * 10**6, "us")
    return times - lengths


def blank_rows(columns: Columns) -> Bools:
    """The rows with no value in any of the columns, and no label."""
    data, blank = columns.data, np.ones(columns.data.n_rows, bool)
    for key in range(columns.width) if columns.keys is None else columns.keys:
        if blank.any():
            own = Columns(data, (key,))
            if (values := own.raw()).dtype.kind in "biuf":
                blank &= np.isnan(values)
            else:
                distinct, codes = own.symbols()
                blank &= np.array(list(map(is_missing, distinct)))[codes]
    if data.labels is not None:
        blank &= np.array(list(map(is_missing, data.labels[0])))[data.labels[1]]
    return blank
