"""Times as people write them, turned into times that sort and subtract."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.steps import DAY
from hmmkit.core.errors import DataError

if TYPE_CHECKING:
    import polars as pl

# Tried on dates whose separators have been made spaces. Two-digit years come first, since %Y would take them too.
YEAR_FIRST = ("%Y %m %d", "%Y %m", "%Y %B %d", "%Y %B")
NAMED_MONTH = ("%d %B %y", "%d %B %Y", "%B %d %y", "%B %d %Y", "%B %y", "%B %Y", "%A %d %B %Y", "%A %B %d %Y", "%m %Y")
DAY_FIRST, MONTH_FIRST = ("%d %m %y", "%d %m %Y"), ("%m %d %y", "%m %d %Y")
ISO = re.compile(r"\d{4}-\d\d?-\d\d?(?:([ T])\d\d:\d\d:\d\d(\.\d+)?)?")
CLOCK = (
    r"(?i)^(?<day>.*?)(?:[T ,]*(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))? ?(?<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)


def on_one_clock(wall: Any, utc: Any) -> Any:
    """Daily data keeps its local dates, whatever daylight saving does. Finer data is put in UTC."""
    time_of_day = wall - wall.astype("M8[D]")
    return wall if (time_of_day == time_of_day[0]).all() else utc


def compact_dates(numbers: Any) -> Any:
    """Integers such as 20240131 or 202401 as dates, since their gaps as numbers would look like holes. Else None."""
    digits = next((n for n in (10_000, 100) if 1800 * n < numbers[0] < 2200 * n), None)
    if digits is None:
        return None
    months, day = np.divmod(numbers, 100) if digits == 10_000 else (numbers, 1)
    year, month = np.divmod(months, 100)
    if not ((year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12)).all():
        return None
    first = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = first.astype("M8[D]") + (day - 1) * DAY
    return dates if (dates.astype("M8[M]") == first).all() else None


def times_from_symbols(distinct: list[Any], codes: Ints, where: Callable[[int], str]) -> Any:
    """`parsed_times` for text or objects, given as their distinct values and each row's position among them."""
    import polars as pl

    text = pl.Series([None if is_missing(value) else str(value) for value in distinct], dtype=pl.String)
    return parsed_times(text, lambda code: where(int(np.argmax(codes == code))))[codes]


def parsed_times(text: "pl.Series", where: Callable[[int], str], date_format: str | None = None) -> Any:
    """Text as dates or numbers, NaT where it is null. `where` names a row, for a value that cannot be read."""
    import polars as pl

    if date_format:
        return _formatted_times(text, where, date_format).to_numpy()
    if (times := iso_times(text)) is not None:
        return times.to_numpy()
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() - text.null_count() < numbers.count():
        _refuse_unread(text, numbers, where, "is not a number, as the other times are")
        return numbers.to_numpy()
    return _spelled_times(text, where)


def iso_times(text: "pl.Series") -> "pl.Series | None":
    """None unless all are written as ISO 8601 has it, like the first, and with no time zone."""
    if not text.count() or not (found := ISO.fullmatch(text[0] or text.drop_nulls()[0])):
        return None
    if found[1] is None:
        times = text.str.to_date("%Y-%m-%d", strict=False, cache=False)
    else:
        form = f"%Y-%m-%d{found[1]}%H:%M:%S{'%.f' if found[2] else ''}"
        times = text.str.to_datetime(form, strict=False, time_unit="us", cache=False)
    # Polars takes a year of two digits too, which may be a day.
    plausible = times.null_count() == text.null_count() and np.nanmin(times.to_numpy()) >= np.datetime64("0100")
    return times if plausible else None


def _formatted_times(text: "pl.Series", where: Callable[[int], str], form: str) -> "pl.Series":
    import polars as pl

    try:
        times = text.str.to_datetime(form, strict=False, time_unit="us")
    except pl.exceptions.PolarsError as error:
        raise DataError(f"the date format {form!r} is not valid: {error}") from None
    _refuse_unread(text, times, where, f"does not match the date format {form!r}")
    return times.dt.date() if "%d" in form and not re.search("%[HIsTRXc+]", form) else times.dt.replace_time_zone(None)


def _refuse_unread(text: "pl.Series", read: "pl.Series", where: Callable[[int], str], reason: str) -> None:
    unread = (read.is_null() & text.is_not_null()).arg_true()
    if len(unread):
        raise DataError(f"{where(unread[0])}: {text[unread[0]]!r:.80} {reason}")


def _spelled_times(text: "pl.Series", where: Callable[[int], str]) -> Any:
    import polars as pl

    parts = text.str.strip_chars().str.extract_groups(CLOCK).struct.unnest()
    timed = parts["hour"].is_not_null()
    day = parts["day"].zip_with(parts["day"] != "", pl.Series(["1970-01-01"])) if timed.all() else parts["day"]
    days = _spelled_days(day, text, where).to_numpy()
    if not timed.any():
        return days

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + (half == "PM").cast(int) * 12)
    east = (number("hours") * 60 + number("minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    clock = parts.select(wall=(hour * 60 + number("minute")) * 60 + number("second"), offset=east * 60)
    wall, offset = np.rint(clock.to_numpy().T * 1e6).astype("m8[us]")
    return on_one_clock(days + wall, days + wall - offset)


def _spelled_days(day: "pl.Series", text: "pl.Series", where: Callable[[int], str]) -> "pl.Series":
    import polars as pl

    distinct = day.drop_nulls().unique()
    plain = distinct.str.replace(r"(?i)^Q([1-4])\W*(\d{4})$", "${2}Q${1}").str.replace_all(r"(\d)(st|nd|rd|th)", "$1")
    for quarter in range(4):
        plain = plain.str.replace(rf"(?i)^(\d{{4}})\W*Q{quarter + 1}$", f"${{1}} {3 * quarter + 1}")
    plain = plain.str.replace(r"^(\d{4})M", "$1 ").str.replace_all(r"[-/., 年月日]+", " ").str.strip_chars()
    year_first = plain.str.contains(r"^\d{4}")

    def reading(*forms: str) -> pl.Series:
        def read(form: str) -> pl.Expr:
            # Polars needs a day, and reads %B as either a full or a short name.
            padded, form = (plain, form) if "%d" in form else (plain + " 1", form + " %d")
            dates = pl.lit(padded.str.to_date(form, strict=False))
            fits = plain.str.count_matches(" ") == form.count(" ") - (padded is not plain)
            return pl.when(pl.lit(fits & (year_first == form.startswith("%Y")))).then(dates)

        dates = pl.select(pl.coalesce(map(read, (*YEAR_FIRST, *forms, *NAMED_MONTH)))).to_series()
        return day.replace_strict(distinct, dates, default=None, return_dtype=pl.Date)

    day_first, month_first = reading(*DAY_FIRST), reading(*MONTH_FIRST)
    best = min(day_first, month_first, key=pl.Series.null_count)
    _refuse_unread(text, best, where, "is not a number or a date, or is not written like the other dates")
    differ = (day_first != month_first).arg_true()
    # Nobody who puts the month first separates it with points.
    if day_first.null_count() == month_first.null_count() and len(differ) and "." not in day[differ[0]]:
        row = differ[0]
        raise DataError(
            f"{where(row)}: {text[row]!r} could be {day_first[row]} or {month_first[row]}, and no other date says "
            "which. Write dates as YYYY-MM-DD or, for a file, give a date format such as %d/%m/%Y "
            "(date_format=, or --date-format)"
        )
    return best
