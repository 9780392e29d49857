"""Telling a table's observations from its ids, dates and row counters."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.sequences import Sequences

# Numbers are judged by at most this many rows, in stretches spread over the data.
SAMPLE_ROWS = 2**17
ID_WORDS = {"id", "uuid", "guid", "ptnum", "idx", "rowid", "rownames", "unnamed"}
GROUP_NAMES = {"subject", "participant", "patient", "series", "sequence", "session", "trial", "track", "animal", "user"}
CALENDAR_NAMES = {"year", "yr", "quarter", "month", "week", "weekday", "day", "doy", "hour", "minute", "date"}
CLOCK_WORDS = CALENDAR_NAMES | {"time", "timestamp", "datetime", "t", "ts", "index", "row", "frame", "years", "days"}
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?([-/.]\d\d?)?([T ].*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}([T ].*)?|\d{4}[- ]?[QWM]\d\d?|\d\d?:\d\d.*"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d[\d, :]*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


class Profile(NamedTuple):
    """A column's values that are not missing."""

    kind: str  # "numbers", "text", "dates" or "empty"
    numbers: Any = None  # in order; for text, each row's code
    distinct: Any = None
    counts: Any = None  # of each distinct value
    rows: Any = None  # where the numbers stand

    @property
    def is_mistyped_numbers(self) -> bool:
        """Text that is mostly numbers, unless it is just a few digits used as symbols."""
        spelt = np.array([_is_number(value) for value in self.distinct])
        digits = spelt.all() and len(spelt) <= 12 and all(str(value).isdecimal() for value in self.distinct)
        return bool(self.counts[spelt].sum() > 0.75 * self.counts.sum() and not digits)

    @property
    def steps_evenly(self) -> bool:
        """Whether nearly every row is one fixed step on from the last."""
        if self.kind != "numbers" or len(self.distinct) < 5:
            return False
        steps = np.diff(self.numbers)
        usual = np.median(steps)
        return bool(usual != 0 and (np.abs(steps - usual) <= 0.02 * abs(usual)).mean() >= 0.75)


def _is_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else hasattr(value, "__float__")


def _is_date(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_DATE.fullmatch(value[:40])) and not _NUMBER.fullmatch(value[:40])
    kinds = datetime.date | datetime.time | datetime.timedelta | np.datetime64
    return isinstance(value, kinds) or type(value).__name__ == "Period"


def _sample(x: Floats) -> Ints:
    rows = np.flatnonzero(~np.isnan(x))
    if len(rows) <= SAMPLE_ROWS:
        return rows
    stretches = np.linspace(0, len(rows) - 1024, SAMPLE_ROWS // 1024).astype(int)[:, None] + np.arange(1024)
    # One odd value can rule a family out, so the extremes and a fraction, if there is one, are always in.
    odd = [np.nanargmin(x), np.nanargmax(x), rows[np.argmax(np.floor(x[rows]) != x[rows])]]
    return np.union1d(rows[stretches], odd)


def profile(columns: Columns) -> Profile:
    kind = columns.raw().dtype.kind
    if kind in "mM":
        return Profile("dates")
    if kind not in "biuf":
        distinct, codes = columns.symbols()
        present = np.array([not is_missing(value) for value in distinct])
        values = [value for value, there in zip(distinct, present, strict=True) if there]
        if values and all(map(_is_date, values[:100])):
            return Profile("dates")
        if not all(hasattr(value, "__float__") and not isinstance(value, str) for value in values):
            rows = np.flatnonzero(present[codes])
            return Profile("text", codes[rows], values, np.bincount(codes, minlength=len(present))[present], rows)
    x = columns.numbers()[:, 0]
    rows = _sample(x)
    return Profile("numbers", x[rows], *np.unique(x[rows], return_counts=True), rows) if len(rows) else Profile("empty")


def words_of(name: Any) -> set[str]:
    """The lower-case words of a name in snake case, camel case or plain prose."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))}


def bookkeeping(name: Any, column: Profile, data: Sequences, alone: bool) -> str | None:
    """Why a column is not an observation, or None if it is one. A table's only column gets the benefit of the doubt."""
    if column.kind in ("dates", "empty"):
        return "holds dates or times" if column.kind == "dates" else "has no values"
    words, plain, n_distinct = words_of(name), str(name).lower(), len(column.counts)
    inside = np.diff(np.searchsorted(data.offsets, column.rows, "right")) == 0
    steps = np.diff(column.numbers)[inside]
    if column.kind == "numbers" and _is_clock(words, column, steps):
        return "counts the rows or the time"
    if alone:
        return None
    whole = column.kind == "text" or bool((column.distinct % 1 == 0).all())
    hint = "; to make each of its values a sequence, give it as by" * (len(data) == 1 and n_distinct < len(steps))
    if whole and (words & ID_WORDS or plain in GROUP_NAMES or not plain):
        return "is an id" + hint
    if whole and plain in CALENDAR_NAMES:
        return "is part of a date"
    if n_distinct == 1:
        return "never changes"
    if len(steps) >= 10 and not steps.any():
        return "never changes within a sequence"
    if column.kind == "text" and column.is_mistyped_numbers:
        return None
    if column.kind == "text" and n_distinct > max(10, 0.8 * len(column.rows)):
        return "is different in nearly every row, as an id is"
    runs = 1 + int(np.count_nonzero(np.diff(column.numbers)))
    if whole and runs == n_distinct >= (2 if column.kind == "text" else 3) and len(column.rows) >= max(10, 2 * runs):
        return "holds each value for one stretch of rows, as an id does" + hint
    return None


def _is_clock(words: set[str], column: Profile, steps: Floats) -> bool:
    if column.steps_evenly:
        return True
    if len(steps) < 2:
        return False
    rising, falling = (steps > 0).mean(), (steps < 0).mean()
    if words & CLOCK_WORDS:
        return bool(max(rising, falling) > 4 * min(rising, falling))
    return len(steps) >= 20 and max(rising, falling) == 1
