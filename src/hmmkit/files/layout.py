"""A file's time column, when the user names none. Ignoring it would hide holes, or run newest-first data backwards."""

import re
from typing import Any

import numpy as np
import polars as pl

from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.unsaid import AS_ONE, HOW_TO_GROUP_A_FILE, refuse_mixed_sequences
from hmmkit.core.errors import DataError
from hmmkit.files.form import FileForm

TIME_NAME = re.compile(r"(?i)t|time|timestamp|date|year|quarter|month|week|day|hour|minute|second|frame|period")
# Spreadsheets count days from this date.
SERIAL_EPOCH = np.datetime64("1899-12-30")


def numbered_dates(column: pl.Series) -> pl.Series:
    """Spreadsheet serial numbers and Unix times as dates, in a column named as one. Weekends then show."""
    if not (re.search(r"(?i)dat[eu]|stamp|epoch|unix", column.name) and column.dtype.is_numeric() and column.count()):
        return column
    values = column.cast(pl.Float64).to_numpy()
    low, high = np.nanmin(values), np.nanmax(values)
    if 10_000 < low <= high < 80_000:
        times = SERIAL_EPOCH + np.rint(values * 86_400_000).astype("m8[ms]")
        return pl.Series(column.name, times if np.nansum(values % 1) else times.astype("M8[D]"))
    per_second = next((unit for unit in (1, 10**3, 10**6, 10**9) if 1e8 * unit < low <= high < 4e9 * unit), None)
    if per_second is None:
        return column
    return pl.Series(column.name, np.rint(values * (1e6 / per_second)).astype("M8[us]"))


def with_time_found(
    form: FileForm, dated: set[str], modelled: set[str], options: dict[str, Any], check: bool
) -> Sequences:
    """The data timed by its column of dates or of numbers named like a time, if that plainly orders the rows.

    With `check`, a file that seems to hold several sequences is refused.
    """
    data, table = Sequences(form, **(options | {"step": None})), form.native
    free = data.names or ()
    dates = [name for name in free if name in dated or table[name].dtype in (pl.Date, pl.Datetime)]
    numbers = [name for name in free if TIME_NAME.fullmatch(name) and table[name].dtype.is_numeric()]
    for name in [name for name in dates + numbers if name not in modelled and len(free) > 1][:3]:
        try:
            timed = Sequences(form, time=name, **options)
        except DataError as error:
            if name in dates:
                form.notes.append(f"rows were taken in the file's order, since {name!r} cannot order them: {error}")
            continue
        inner = np.ones(data.n_rows - 1, bool)
        inner[data.offsets[1:-1] - 1] = False
        given = data.sorted(timed.unsorted(timed.times))
        rising, falling = (given[1:] > given[:-1])[inner], (given[1:] < given[:-1])[inner]
        if check:
            refuse_repeated_times(timed, [])
        ordered, regular = max(rising.sum(), falling.sum()) >= 0.95 * inner.sum(), timed.step is not None
        if (ordered or regular) if name in dates else (ordered and regular and rising.sum() >= falling.sum()):
            if timed.order is not None and not rising.all():
                form.notes.append(
                    f"rows were put in order of {name!r} (to keep the file's order: time=False, or --time none)"
                )
            return timed
    return data if options["step"] in (None, False) else Sequences(form, **options)


def refuse_repeated_times(data: Sequences, absent_ids: list[str]) -> None:
    """`absent_ids` are columns of ids that a model expects, and that the file lacks."""
    if np.count_nonzero(data.times[1:] == data.times[:-1]) < 0.25 * data.n_rows:
        return
    refuse_mixed_sequences(data, data.time, data.form.faults, HOW_TO_GROUP_A_FILE)  # type: ignore[attr-defined]
    if absent_ids:
        raise DataError(
            f"{data.form.title} repeats each {data.time!r}, but has no column {absent_ids[0]!r}. Name its ids, {AS_ONE}"
        )
