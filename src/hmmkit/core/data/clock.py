"""The step of a regular time column, which says where the holes are and which times come next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.gaps import FRIDAY, Gaps, survey, wide_gaps
from hmmkit.core.data.steps import DAY, Months, Step, WorkingDays, given_step

MONTH = np.timedelta64(2_629_746, "s")
# A column is regular if this share of its gaps lies within JITTER steps of a whole number of steps.
REGULAR_SHARE, JITTER = 0.9, 0.2
# The step is judged from about this many gaps, from all over the data.
SAMPLE_GAPS = 2048
GOLDEN = (5**0.5 - 1) / 2
# The days on which markets and offices open, from Monday, the commonest first. The last has no closed day.
WEEKS = np.array([[1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0, 1], [1, 1, 1, 1, 1, 1, 0], [1] * 7], bool)
# Fewer rows than this cannot show a week of their own.
ROWS_FOR_A_WEEK = 15


@dataclass(frozen=True)
class Clock:
    """Sorted times and their steps. Sequences differ only in which days of the week they are closed."""

    times: Any
    offsets: Ints
    steps: list[Step]
    # Each sequence's position among the steps, if there are several.
    which: Ints | None = None
    # The only rows that a hole may follow, if they are known already.
    suspects: Ints | None = None

    @property
    def usual_step(self) -> Step:
        return self.steps[0 if self.which is None else np.bincount(self.which).argmax()]

    def after(self, rows: Ints, ahead: Ints) -> Any:
        """The times `ahead` steps after those of `rows`."""
        return self._by_step(rows, lambda step: step.after(self.times[rows], ahead))

    def holes(self) -> tuple[Ints, Ints]:
        """The rows that a hole follows, and how many rows each hole lacks."""
        times = self.times
        rows = wide_gaps(times, self.offsets, self.steps[0].surely_one()) if self.suspects is None else self.suspects
        if not len(rows):
            return rows, rows
        counts = self._by_step(rows, lambda step: step.count(times[rows], times[rows + 1]))
        return rows[counts > 1], counts[counts > 1] - 1

    def _by_step(self, rows: Ints, function: Callable[[Step], Any]) -> Any:
        if self.which is None:
            return function(self.steps[0])
        return np.choose(self.which[self.offsets.searchsorted(rows, "right") - 1], list(map(function, self.steps)))


def find_clock(times: Any, offsets: Ints, step: Any, gaps: Gaps | None) -> Clock | None:
    """None if the times are irregular. `step` is the user's."""
    gaps = gaps or survey(times, offsets)
    found = _found_step(times, offsets, gaps) if step is None else given_step(step, times)
    if found is None:
        return None
    if step is None and times.dtype.kind == "M" and is_daily(found):
        return _daily_clock(times, offsets, found, survey(times, offsets, True) if gaps.weekdays is None else gaps)
    if found == WorkingDays(DAY) and gaps.suspects is not None:
        return Clock(times, offsets, [found], suspects=gaps.suspects)
    whole = gaps.greatest is None or gaps.greatest <= found.surely_one()
    return Clock(times, offsets, [found], suspects=np.zeros(0, np.int64) if whole else None)


def is_daily(step: Step) -> bool:
    """Of a step between dates."""
    return not isinstance(step, Months) and bool(abs(step.size / DAY - 1) < 0.05)


def _sampled_rows(offsets: Ints) -> Ints:
    """Rows that have a next one in their sequence. Multiples of the golden ratio fall in with no period."""
    n_gaps = offsets[-1] - len(offsets) + 1
    gaps = np.arange(min(n_gaps, SAMPLE_GAPS))
    if n_gaps > SAMPLE_GAPS:
        jitter = gaps * GOLDEN
        gaps = ((gaps + jitter - np.floor(jitter)) * (n_gaps / SAMPLE_GAPS)).astype(np.int64)
    return gaps + (offsets[1:] - np.arange(1, len(offsets))).searchsorted(gaps, "right")


def _found_step(times: Any, offsets: Ints, surveyed: Gaps) -> Step | None:
    dated, (_, least, greatest, weekdays, suspects) = times.dtype.kind == "M", surveyed
    if least is None or (least == greatest and not (dated and least >= 26 * DAY)):
        return Step(least) if least else None
    if weekdays is not None and least == DAY:
        n_gaps = len(times) - len(weekdays)
        if len(suspects) <= (1 - REGULAR_SHARE) * n_gaps and weekdays[:, FRIDAY].sum() <= n_gaps / 3:
            return Step(least)
    rows = _sampled_rows(offsets)
    earlier, later = times[rows], times[rows + 1]
    # As plain numbers, which NumPy sorts and divides many times faster than durations.
    spans = later - earlier
    gaps = np.sort(spans.view(np.int64) if spans.dtype.kind == "m" else spans)
    if not (short := gaps[(len(gaps) - 1) // 4]):
        return None
    near = gaps[np.abs(gaps / short - 1) <= JITTER]
    size = near[len(near) // 2]
    step, ratios = Step(size.view(spans.dtype)), gaps / size
    if dated and step.size >= 26 * DAY and (months := _months(earlier, later, step.size)):
        step, ratios = months, spans / (months.size * MONTH)
    return step if np.count_nonzero(np.abs(ratios - np.rint(ratios)) <= JITTER) >= REGULAR_SHARE * len(gaps) else None


def _months(earlier: Any, later: Any, size: Any) -> Months | None:
    """Calendar months, unless the gaps are of a fixed length, such as 4 weeks or 30 days, that drifts through them."""
    days = np.stack([earlier, later]).astype("M8[D]")
    into_month, gaps = days - days.astype("M8[M]"), days[1] - days[0]
    at_end = bool(((days + DAY).astype("M8[M]") != days.astype("M8[M]")).all())
    fixed = not (gaps % gaps[gaps >= DAY].min()).any() or not (gaps % (7 * DAY)).any()
    months = round(size / MONTH)
    keeps_day = at_end or (into_month[0] == into_month[1]).all()
    return Months(months, at_end) if abs(size - months * MONTH) <= 3 * DAY and (keeps_day or not fixed) else None


def weeks_of(weekdays: Ints, day: Any) -> tuple[list[Step], Ints]:
    """A step for each kind of week, and which is each sequence's, from its (N, 7) counts of rows on each weekday."""
    lengths = weekdays.sum(1)
    # A market's rare Saturday session does not make holes of all its other weekends.
    closed = ~WEEKS @ weekdays.T.astype(float)
    fits, pooled = closed <= 0.02 * lengths, closed.sum(1) <= 0.02 * lengths.sum()
    pooled[1:-1] &= lengths.sum() >= ROWS_FOR_A_WEEK
    # A sequence that is closed on some day no more than chance allows follows the others.
    own = (lengths >= ROWS_FOR_A_WEEK) & (fits[0] | fits[1]) | ~fits[pooled.argmax()]
    steps = [*(WorkingDays(day, tuple(week)) for week in WEEKS[:-1].tolist()), Step(day)]
    return steps, np.where(own, fits.argmax(0), pooled.argmax())


def _daily_clock(times: Any, offsets: Ints, daily: Step, gaps: Gaps) -> Clock:
    if not np.count_nonzero(gaps.weekdays[:, FRIDAY + 1 :]):
        return Clock(times, offsets, [WorkingDays(daily.size)], suspects=gaps.suspects)
    steps, which = weeks_of(gaps.weekdays, daily.size)
    if (which != which[0]).any():
        return Clock(times, offsets, steps, which)
    # The survey passed over gaps from Friday to Monday, which are holes in any other week.
    suspects = gaps.suspects if which[0] == 0 or gaps.greatest <= DAY else None
    return Clock(times, offsets, [steps[which[0]]], suspects=suspects)
