"""Passes over the gaps between the times of each sequence. `offsets` cut the times into sequences."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.addresses import steady_bytes
from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.data.copying import converted, in_blocks

FRIDAY, NAT = 4, -(2**63)
# After a whole week with no holiday, more weeks like it are worth looking for.
STEADY_ROWS = 7


class Gaps(NamedTuple):
    """`least` and `greatest` mean nothing unless all times are `known`, and are None if no sequence has two rows."""

    known: bool
    least: Any
    greatest: Any
    # Only from a weekly survey: (N, 7) rows on each weekday from Monday, and the rows before a gap of over a day,
    # except from Friday to Monday.
    weekdays: Any = None
    suspects: Any = None


class Days:
    """Dates as Polars holds them, in 32 bits. To copy them into NumPy's 64 takes longer than to survey them."""

    dtype = np.dtype("M8[D]")

    def __init__(self, ticks: Any) -> None:
        self.ticks = ticks

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, rows: Ints) -> Any:
        return self.ticks[rows].astype(self.dtype)

    def widened(self) -> Any:
        return converted(self.ticks, np.int64).view(self.dtype)


def _ticks(times: Any) -> Any:
    if isinstance(times, Days):
        return read_only(times.ticks, np.int32)
    return read_only(times) if times.dtype.kind == "f" else read_only(times.view(np.int64), np.int64)


@cache
def _gap_type(dtype: Any) -> Any:
    return np.dtype(dtype.str.replace("M", "m"))


@cache
def _day(dtype: Any) -> int:
    return int(np.timedelta64(1, "D").astype(_gap_type(dtype)).view(np.int64))


def survey(times: Any, offsets: Ints, weekly: bool = False) -> Gaps:
    """A survey is `weekly` if that is asked for, or if the first gaps suggest that it will be."""
    ticks, offsets = _ticks(times), read_only(offsets, np.int64)
    if times.dtype.kind == "M" and (weekly or np.count_nonzero(ticks[1:12] - ticks[:12][:-1] == _day(times.dtype)) > 5):
        day, weekdays = _day(times.dtype), np.zeros((len(offsets) - 1, 7), np.int64)
    else:
        day, weekdays = 0, None
    bound = np.inf if times.dtype.kind == "f" else -NAT - 1

    def search(begin: int, end: int) -> Any:
        first, last = offsets.searchsorted((begin, end - 1), "right").tolist()
        if weekdays is None:
            return _extremes(ticks, offsets[first : last + 1], begin, end, bound)
        counts, found = np.zeros((last - first + 1, 7), np.int64), np.empty(end - begin, np.int64)
        *extremes, n_found = _weekly(ticks, offsets[first : last + 1], begin, end, day, counts, found)
        return *extremes, (first - 1, counts), found[:n_found].copy()

    known, lows, highs, *more = zip(*in_blocks(search, len(ticks), 0.5), strict=True)
    extremes = (
        np.array([min(lows), max(highs)]).view(_gap_type(times.dtype)) if len(times) >= len(offsets) else (None, None)
    )
    if weekdays is None:
        return Gaps(all(known), *extremes)
    for first, counts in more[0]:
        weekdays[first : first + len(counts)] += counts
    return Gaps(all(known), extremes[0], extremes[1], weekdays, np.concatenate(more[1]))


def wide_gaps(times: Any, offsets: Ints, widest: Any) -> Ints:
    """The rows that are followed by a gap of more than `widest`."""
    ticks, limit = _ticks(times), widest if times.dtype.kind in "if" else widest / np.ones((), _gap_type(times.dtype))
    found = np.concatenate(
        in_blocks(lambda begin, end: begin + np.flatnonzero(np.diff(ticks[begin : end + 1]) > limit), len(times))
    )
    return found[offsets[offsets.searchsorted(found, "right")] != found + 1]


@inlined
def _steady_rows(ticks: Any, row: int, last: int, back: int, rise: Any) -> int:
    """A lower bound on how many rows after `row`, up to `last`, are each `rise` later than the one `back` before."""
    width, address = ticks.itemsize, np.int64(ticks.ctypes.data)
    at, size = address + (row + 1) * width, (last - row) * width
    if width == 4:
        return steady_bytes(at, 4 * back, size, np.int32(rise), np.int32(rise)) >> 2
    return steady_bytes(at, 8 * back, size, np.int64(rise), np.int64(rise)) >> 3


@kernel
def _extremes(ticks: Any, ends: Ints, begin: int, end: int, bound: Any) -> tuple[bool, Any, Any]:
    """Whether rows `begin` to `end` lie within the bound, and the least and the greatest gap after one of them.

    The sequences that hold them end at `ends`.
    """
    known, low, high = True, bound, -bound
    for stop in ends:
        first, last = np.uint64(begin), np.uint64(min(end, stop - 1))
        known &= -bound < ticks[last] < bound
        if bound < np.inf and first < last:
            gap = ticks[begin + 1] - ticks[begin]
            known &= -bound < ticks[begin] < bound
            low, high = min(low, gap), max(high, gap)
            first += np.uint64(_steady_rows(ticks, begin, np.int64(last), 1, gap))
        outside = False
        for row in range(first, last):
            gap = ticks[row + np.uint64(1)] - ticks[row]
            outside |= (gap < low) | (gap > high)
            known &= (-bound < ticks[row]) & (ticks[row] < bound)
        # Comparing runs on vectors, and keeping extremes does not. They seldom move.
        for row in range(first, last if outside else first):
            gap = ticks[row + np.uint64(1)] - ticks[row]
            low, high = min(low, gap), max(high, gap)
        begin = stop
    return known, low, high


@kernel
def _weekly(ticks: Ints, ends: Ints, begin: int, end: int, day: int, counts: Ints, found: Ints) -> Any:
    """`_extremes`, and how many suspects are `found`. The weekday is carried along, since dividing is slow."""
    known, low, high, n_found, row = True, -NAT - 1, NAT + 1, 0, begin
    for sequence in range(len(ends)):
        last = min(end, ends[sequence] - 1)
        while row < min(end, ends[sequence]):
            known &= ticks[row] != NAT
            weekday = (ticks[row] // day + 3) % 7  # day 0 was a Thursday
            start = monday = row
            while row < last:
                gap = ticks[np.uint64(row + 1)] - ticks[np.uint64(row)]
                if gap != day and (gap != 3 * day or weekday != FRIDAY):
                    break
                counts[sequence, np.uint64(weekday)] += 1
                low, high = min(low, gap), max(high, gap)
                weekday, row = weekday + 1 if gap == day and weekday < 6 else 0, row + 1
                if weekday == 0:
                    if row - start > STEADY_ROWS:
                        size = row - monday
                        weeks = _steady_rows(ticks, row, last, size, 7 * day) // size
                        for open_day in range(size):
                            counts[sequence, open_day] += weeks
                        row += weeks * size
                    monday = row
            if row < end:
                counts[sequence, weekday] += 1
            if row < last:
                gap = ticks[row + 1] - ticks[row]
                low, high, found[n_found] = min(low, gap), max(high, gap), row
                n_found += gap > day
            row += 1
    return known, low, high, n_found
