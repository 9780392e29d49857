"""Passes over the gaps between the times of each sequence. `offsets` cut the times into sequences."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.data.copying import in_blocks

FRIDAY = 4


def _ticks(times: Any) -> Any:
    return read_only(times) if times.dtype.kind == "f" else read_only(times.view(np.int64), np.int64)


def _gap_type(times: Any) -> Any:
    return (times[:0] - times[:0]).dtype


def gap_range(times: Any, offsets: Ints) -> tuple[Any, Any] | None:
    """The least and the greatest gap, or None if every sequence has one row."""
    if len(times) < len(offsets):
        return None
    ticks, offsets = _ticks(times), read_only(offsets, np.int64)
    first = 0 if offsets[1] > 1 else offsets[np.argmax(np.diff(offsets) > 1)]
    some = ticks[first + 1] - ticks[first]

    def search(begin: int, end: int) -> Any:
        return _range(ticks, offsets[offsets.searchsorted(begin, "right") :], begin, end, some)

    lows, highs = zip(*in_blocks(search, len(ticks)), strict=True)
    low, high = np.array([min(lows), max(highs)]).view(_gap_type(times))
    return low, high


def wide_gaps(times: Any, offsets: Ints, widest: Any) -> Ints:
    """The rows that are followed by a gap of more than `widest`."""
    ticks, limit = _ticks(times), widest if times.dtype.kind in "if" else widest / np.ones((), _gap_type(times))
    found = np.concatenate(
        in_blocks(lambda begin, end: begin + np.flatnonzero(np.diff(ticks[begin : end + 1]) > limit), len(times))
    )
    return found[offsets[offsets.searchsorted(found, "right")] != found + 1]


def weekly_survey(times: Any, offsets: Ints) -> tuple[Ints, Ints]:
    """(N, 7) rows on each weekday, from Monday, and the rows before a gap of over a day that is not just a weekend."""
    ticks, offsets = _ticks(times), read_only(offsets, np.int64)
    day = int(np.timedelta64(1, "D").astype(_gap_type(times)).view(np.int64))

    def survey(begin: int, end: int) -> tuple[int, Ints, Ints]:
        first, last = (offsets.searchsorted((begin, end - 1), "right") - 1).tolist()
        counts, found = np.zeros((last - first + 1, 7), np.int64), np.empty(end - begin, np.int64)
        return first, counts, found[: _survey(ticks, offsets[first:], begin, end, day, counts, found)].copy()

    blocks, total = in_blocks(survey, len(ticks)), np.zeros((len(offsets) - 1, 7), np.int64)
    for first, counts, _ in blocks:
        total[first : first + len(counts)] += counts
    return total, np.concatenate([found for _, _, found in blocks])


@kernel
def _range(ticks: Any, ends: Ints, begin: int, end: int, some: Any) -> tuple[Any, Any]:
    """Of the gaps after rows `begin` to `end`, and the gap `some`. Sequences from there on end at `ends`."""
    low = high = some
    sequence = 0
    while begin < end:
        first, stop = np.uint64(begin), np.uint64(min(end, ends[sequence] - 1))
        outside = False
        for row in range(first, stop):
            gap = ticks[row + np.uint64(1)] - ticks[row]
            outside |= (gap < low) | (gap > high)
        # Comparing runs on vectors, and keeping extremes does not. They seldom move.
        for row in range(first, stop if outside else first):
            gap = ticks[row + np.uint64(1)] - ticks[row]
            low, high = min(low, gap), max(high, gap)
        begin, sequence = ends[sequence], sequence + 1
    return low, high


@kernel
def _survey(ticks: Ints, offsets: Ints, begin: int, end: int, day: int, counts: Ints, found: Ints) -> int:
    """The weekday is carried from row to row, since dividing would take longer than all the rest."""
    n_found = 0
    for sequence in range(len(counts)):
        row, final, own = max(begin, offsets[sequence]), offsets[sequence + 1] - 1, counts[sequence]
        stop = min(end, final + 1)
        while row < stop:
            weekday = (ticks[row] // day + 3) % 7  # day 0 was a Thursday
            while True:
                own[np.uint64(weekday)] += 1
                gap = ticks[np.uint64(row + 1)] - ticks[np.uint64(row)] if row < final else 0
                row += 1
                if gap == day:
                    weekday = 0 if weekday == 6 else weekday + 1
                elif gap == 3 * day and weekday == FRIDAY:
                    weekday = 0
                else:
                    found[n_found] = row - 1
                    n_found += gap > day
                    break
                if row == stop:
                    break
    return n_found
