"""The kinds of step between regular times, and how they are written."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.errors import DataError

DAY, CALENDAR_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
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
        return self.size * 1.4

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
        return (month_of(later) - month_of(earlier)).astype(np.int64) / self.size

    def after(self, times: Any, steps: Any) -> Any:
        month, day = times.astype("M8[M]"), times.astype("M8[D]")
        reached = month + steps * self.size * CALENDAR_MONTH
        first, last = reached.astype("M8[D]"), (reached + CALENDAR_MONTH).astype("M8[D]") - DAY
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
        days = np.asarray(times, "M8[D]").view(np.int64) + 3  # day 0 was a Thursday
        weeks = days // 7
        return weeks * sum(self.week) + np.cumsum(self.week)[days - 7 * weeks]

    def surely_one(self) -> Any:
        return DAY

    def ratio(self, earlier: Any, later: Any) -> Any:
        return self._tick(later) - self._tick(earlier)

    def after(self, times: Any, steps: Any) -> Any:
        day = times.astype("M8[D]")
        return np.busday_offset(day, steps, roll="backward", weekmask=list(self.week)) + (times - day)

    def __str__(self) -> str:
        closed = ", ".join(day for day, is_open in zip(WEEKDAYS, self.week, strict=True) if not is_open)
        return "1 working day" + f" (closed {closed})" * (closed != "Sat, Sun")


def month_of(times: Any) -> Any:
    """NumPy works through the calendar for each time, so many times are looked up in a table of their days."""
    days = np.asarray(times, "M8[D]")
    if days.size < 1000 or (days.max() - (first := days.min())) / DAY > days.size:
        return days.astype("M8[M]")
    return np.arange(first, days.max() + DAY).astype("M8[M]")[(days - first).view(np.int64)]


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
