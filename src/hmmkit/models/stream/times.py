"""The times of a stream's rows: they run forward, and a hole in them is crossed as missing rows."""

from collections.abc import Hashable
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.forms import ArrayForm
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.steps import Step, given_step
from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.stream.rows import TIMES, Cells, place_in_stream, repeats_in_holes, uses_times, with_blanks

if TYPE_CHECKING:
    from hmmkit.models.stream.bank import Bank

# The most rows that one block's holes may stand for.
MOST_IN_HOLES = 10**7


def is_next(times: Any, time: Any, step: Any) -> bool:
    """Whether a time surely comes one step after the last of `times`, which can hold it as it is."""
    if times.dtype.kind == "M":
        if not (type(time) in (date, np.datetime64) or (type(time) is datetime and time.tzinfo is None)):
            return False
        time = np.datetime64(time)
        if time.astype(times.dtype) != time:
            return False
    elif not (type(time) is int and abs(time) < 2**53) and not (isinstance(time, float) and times.dtype == float):
        return False
    last = times[-1]
    return bool(last <= time and (time - last <= step.surely_one() if step else np.isfinite(time)))


def times_of(bank: "Bank", given: Sequences, times: Any) -> Any:
    if times is None:
        named = given.times is None and bank.time is not None
        times = given.sorted(given.form.times(given.require(bank.time))) if named else given.times
    if times is None:
        if uses_times(bank.model.chain) or TIMES in bank.tails.cells:
            raise DataError("this stream needs each row's time: name its column with stream(time=), or pass time=")
        return None
    if TIMES not in bank.tails.cells and any(map(bank.count, bank.slots)):
        raise DataError("these rows have times, but the stream's earlier rows had none")
    if times.dtype.kind in "fmM" and np.isfinite(times).all():
        return times
    # Integers such as 20240131 are dates, unless the stream already counts in numbers.
    known = bank.tails.cells.get(TIMES, np.array(bank.step.size if type(bank.step) is Step else None))
    if times.dtype.kind in "iu" and known.dtype.kind in "iuf":
        return times.astype(np.int64)
    # Each row as a sequence of its own, so that the times are read but not sorted.
    return Sequences(ArrayForm(times), time=times, lengths=np.ones(len(times), int), step=False).times


def step_for(bank: "Bank", given: Sequences, times: Any, owners: Ints) -> Any:
    """The time between rows: as declared, or else as the first block shows it. False where there is none."""
    if bank.step is not None or uses_times(bank.model.chain):
        return given_step(bank.step, times) if bank.step else False
    if given.times is not None:
        return given.step or False
    counts = np.bincount(owners)
    if counts.max() < 3:
        raise ModelError(
            "the first rows are too few to show the time between rows, which tells a hole from a step; "
            'give stream(step=...), such as 1 or "1 day", or step=False to count every row as one step'
        )
    return Sequences(ArrayForm(times), time=times, lengths=counts).step or False


def with_holes(
    bank: "Bank", cells: Cells, owners: Ints, step: Any, ids: list[Hashable], slots: Ints, seen: Ints
) -> tuple[Cells, Ints, Any]:
    """Check that time runs forward, and put in a missing row for each step skipped. Also says which were given."""
    times, counts = cells[TIMES], np.bincount(owners)
    kept = np.minimum(seen, 1)
    if kept.any() and (times.dtype.kind == "M") != (bank.tails.cells[TIMES].dtype.kind == "M"):
        raise DataError("the times mix dates with numbers")
    joined, fresh = bank.tails.in_front(cells, slots, kept, counts)
    heads = np.cumsum(counts) - counts
    before = fresh - 1
    before[heads[kept == 0]] += 1
    earlier = joined[TIMES][before]

    def refuse(row: Any, reason: str) -> DataError:
        place = place_in_stream(ids[owners[row]], seen[owners[row]] + row - heads[owners[row]])
        return DataError(f"{place}: the time {times[row]} {reason}")

    if (times < earlier).any():
        row = np.argmax(times < earlier)
        raise refuse(row, f"comes before that of the last row, {earlier[row]}")
    if step is False or uses_times(bank.model.chain):
        return cells, owners, slice(None)
    spans = step.count(earlier, times)
    if spans.max() == 1:
        return cells, owners, slice(None)
    if spans.sum(dtype=float) - len(spans) > MOST_IN_HOLES:
        raise refuse(np.argmax(spans), f"leaves a hole of {spans.max():,} steps of {step}; start a new stream")
    is_given = np.cumsum(spans) - 1
    source = np.repeat(before, spans)
    source[is_given] = fresh
    blank = np.ones(len(source), bool)
    blank[is_given] = False
    held = repeats_in_holes(bank.model, cells)
    filled = {k: v[source] if k in held else with_blanks(v[source], blank) for k, v in joined.items()}
    return filled, np.repeat(owners, spans), is_given
