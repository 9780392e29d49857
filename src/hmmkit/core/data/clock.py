"""The step of a regular time column, which says where the holes are and which times come next."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import DataError

DAY, MONTH = np.timedelta64(1, "D"), np.timedelta64(2_629_746, "s")
# A column is regular if this share of its gaps lies within JITTER steps of a whole number of steps.
REGULAR_SHARE, JITTER = 0.9, 0.2
# The days on which markets and offices open, from Monday, the commonest first. The last has no closed day.
WEEKS = np.array([[1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0, 1], [1, 1, 1, 1, 1, 1, 0], [1] * 7], bool)
# Fewer rows than this cannot show a week of their own.
ROWS_FOR_A_WEEK = 15
SPANS = {"week": "W", "day": "D", "hour": "h", "minute": "m", "second": "s"}
SPANS |= {"millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}
MONTHS = {"year": 12, "quarter": 3, "month": 1}
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def _counted(count: Any, unit: str) -> str:
    return f"{count} {unit}{'s' * int(count != 1)}"


@dataclass(frozen=True)
class Step:
    """A fixed distance between rows: a number, or a timedelta for dates."""

    size: Any

    def ratio(self, earlier: Any, later: Any) -> Any:
        return (later - earlier) / self.size

    def count(self, earlier: Any, later: Any) -> Any:
        """How many steps lie between two times. Rows are always at least one step apart."""
        return np.maximum(np.rint(self.ratio(earlier, later)), 1).clip(max=2**40).astype(np.int64)

    def after(self, times: Any, steps: Any) -> Any:
        return times + steps * self.size

    def surely_one(self) -> Any:
        """A gap up to this long is one step, wherever it falls."""
        return self.size

    def __str__(self) -> str:
        if not isinstance(self.size, np.timedelta64):
            return f"{self.size:.12g}"
        for name, code in SPANS.items():
            if not self.size % (unit := np.timedelta64(1, code)):  # type: ignore[call-overload]
                return _counted(self.size // unit, name)
        return str(self.size)


@dataclass(frozen=True)
class Months(Step):
    """`size` calendar months, on the same day of the month or else always on its last day."""

    at_end: bool = False

    def ratio(self, earlier: Any, later: Any) -> Any:
        return (later.astype("M8[M]") - earlier.astype("M8[M]")).astype(np.int64) / self.size

    def after(self, times: Any, steps: Any) -> Any:
        month, day = times.astype("M8[M]"), times.astype("M8[D]")
        first, last = (month + steps * self.size).astype("M8[D]"), (month + steps * self.size + 1).astype("M8[D]") - 1
        return (last if self.at_end else np.minimum(first + (day - month.astype("M8[D]")), last)) + (times - day)

    def surely_one(self) -> Any:
        return 28 * self.size * DAY

    def __str__(self) -> str:
        length = _counted(self.size // 12, "year") if self.size % 12 == 0 else _counted(self.size, "month")
        return length + " (month ends)" * self.at_end


@dataclass(frozen=True)
class WorkingDays(Step):
    """One day, passing over those of the week that are closed."""

    week: tuple[bool, ...] = (True,) * 5 + (False,) * 2

    def _tick(self, times: Any) -> Any:
        weeks, weekday = _weeks_and_days(times)
        return weeks * sum(self.week) + np.cumsum(self.week)[weekday]

    def ratio(self, earlier: Any, later: Any) -> Any:
        return self._tick(later) - self._tick(earlier)

    def after(self, times: Any, steps: Any) -> Any:
        day = times.astype("M8[D]")
        return np.busday_offset(day, steps, roll="backward", weekmask=list(self.week)) + (times - day)

    def __str__(self) -> str:
        closed = ", ".join(day for day, is_open in zip(WEEKDAYS, self.week, strict=True) if not is_open)
        return "1 working day" + f" (closed {closed})" * (closed != "Sat, Sun")


def _weeks_and_days(times: Any) -> tuple[Ints, Ints]:
    days = np.asarray(times, "M8[D]").view(np.int64) + 3  # day 0 was a Thursday
    weeks = days // 7
    days -= 7 * weeks
    return weeks, days


def as_step(step: Any) -> Step:
    """From a number, a timedelta, or text such as "0.5", "15 minutes", "3 months" or "1 working day"."""
    if isinstance(step, Step):
        return step
    try:
        found = _spelled_step(step.strip().lower()) if isinstance(step, str) else _sized_step(step)
        if found.size * 0 < found.size < found.size * 2:
            return found
    except (TypeError, ValueError, LookupError):
        pass
    raise DataError(
        f'step must be a positive number or timedelta, or text such as "15 minutes" or "1 working day", not {step!r}'
    )


def _sized_step(size: Any) -> Step:
    if isinstance(size, Real) and not isinstance(size, bool | np.timedelta64):
        return Step(size)
    if isinstance(size, timedelta):
        return Step(np.timedelta64(size))
    unit = np.datetime_data(size.dtype if isinstance(size, np.timedelta64) else "")[0]
    return Months(int(size.astype("m8[M]").astype(int))) if unit in "MY" else Step(size)


def _spelled_step(text: str) -> Step:
    found = re.fullmatch(r"(\d*) ?([a-z]+(?: day)?)s?(?: \((.*)\))?", text)
    if found is None:
        return Step(int(text) if text.isdigit() else float(text))
    count, unit, remark = int(found[1] or 1), found[2].removesuffix("s") or "s", found[3] or ""
    if unit == "working day" and count == 1:
        return WorkingDays(DAY, tuple(day.lower() not in (remark or "sat sun") for day in WEEKDAYS))
    if unit in MONTHS:
        return Months(count * MONTHS[unit], bool(remark))
    name = next(iter([name for name in SPANS if name.startswith(unit) and unit != "m"]), "")
    return Step(np.timedelta64(count, SPANS[name]))  # type: ignore[call-overload]


def given_step(step: Any, times: Any) -> Step:
    """The user's `step=`, checked against the kind of times."""
    found, dated = as_step(step), times.dtype.kind in "mM"
    if dated != (isinstance(found, Months) or isinstance(found.size, np.timedelta64)):
        wanted = 'a timedelta, or text such as "1 day"' if dated else "a number"
        raise DataError(f"step must be {wanted} for these times, not {step!r}")
    return found


def _lower_quartile(values: Any) -> Any:
    return np.partition(values, (len(values) - 1) // 4)[(len(values) - 1) // 4]


def find_steps(times: Any, offsets: Ints) -> tuple[list[Step], Ints] | None:
    """The steps of sorted times and each sequence's position among them, or None if the times are irregular.

    Sequences differ only in which days of the week they are closed.
    """
    # Gaps from all over the data tell its step. A prime stride does not fall in with a weekly pattern.
    rows = np.arange(0, len(times) - 1, 1 if len(times) - len(offsets) < 2**17 else 53)
    rows = rows[offsets[np.searchsorted(offsets, rows, side="right")] != rows + 1]
    if not len(rows):
        return None
    earlier, later = times[rows], times[rows + 1]
    gaps, dated = later - earlier, times.dtype.kind == "M"
    size = _lower_quartile(gaps)
    if not size:
        return None
    near = np.sort(gaps[np.abs(gaps / size - 1) <= JITTER])
    step = Step(near[len(near) // 2])
    if dated and size >= 26 * DAY:
        step = _months(earlier, later, step.size) or step
    ratios = gaps / (step.size * MONTH) if isinstance(step, Months) else gaps / step.size
    if (np.abs(ratios - np.rint(ratios)) <= JITTER).mean() < REGULAR_SHARE:
        return None
    if dated and not isinstance(step, Months) and abs(step.size / DAY - 1) < 0.05:
        return _daily_steps(times, offsets, step)
    return [step], np.zeros(len(offsets) - 1, np.int64)


def _months(earlier: Any, later: Any, size: Any) -> Months | None:
    """Calendar months, unless the gaps are of a fixed length, such as 4 weeks or 30 days, that drifts through them."""
    days = np.stack([earlier, later]).astype("M8[D]")
    into_month, gaps = days - days.astype("M8[M]"), days[1] - days[0]
    at_end = bool(((days + 1).astype("M8[M]") != days.astype("M8[M]")).all())
    fixed = not (gaps % gaps[gaps > 0].min()).any() or not (gaps % (7 * DAY)).any()
    months = round(size / MONTH)
    keeps_day = at_end or (into_month[0] == into_month[1]).all()
    return Months(months, at_end) if abs(size - months * MONTH) <= 3 * DAY and (keeps_day or not fixed) else None


def _daily_steps(times: Any, offsets: Ints, daily: Step) -> tuple[list[Step], Ints]:
    lengths = np.diff(offsets)
    slots = np.repeat(np.arange(len(lengths)) * 7, lengths)
    slots += _weeks_and_days(times)[1]
    counts = np.bincount(slots, minlength=7 * len(lengths)).reshape(-1, 7)
    # A market's rare Saturday session does not make holes of all its other weekends.
    fits = counts @ ~WEEKS.T <= 0.02 * lengths[:, None]
    pooled = counts.sum(0) @ ~WEEKS.T <= 0.02 * len(times)
    pooled[1:-1] &= len(times) >= ROWS_FOR_A_WEEK
    # A sequence that is closed on some day no more than chance allows follows the others.
    own = (lengths >= ROWS_FOR_A_WEEK) & fits[:, :2].any(1) | ~fits[:, pooled.argmax()]
    steps = [WorkingDays(daily.size, tuple(week.tolist())) for week in WEEKS[:-1]]
    return [*steps, daily], np.where(own, fits.argmax(1), pooled.argmax())


def evenly_rising(times: Any, offsets: Ints) -> bool:
    """Whether every gap inside a sequence is the same and positive. In blocks that stay in cache, as it is usual."""
    ticks = times.view(np.int64) if times.dtype.kind in "mM" else times
    first = offsets[np.argmax(np.diff(offsets) > 1)]
    if first + 1 >= len(ticks):
        return True
    gap, seams = ticks[first + 1] - ticks[first], offsets[1:-1]
    allowed = np.count_nonzero(ticks[seams] - ticks[seams - 1] != gap)
    for begin in range(0, len(ticks) - 1, 2**15):
        block = ticks[begin : begin + 2**15 + 1]
        allowed -= np.count_nonzero(block[1:] - block[:-1] != gap)
        if allowed < 0:
            return False
    return bool(gap > 0)
