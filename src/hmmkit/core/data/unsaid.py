"""What a table shows of its order and its sequences, when the user has said nothing of them."""

import re
import warnings
from collections.abc import Container
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.keys import Keys
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning

DATE_NAME = re.compile(r"(?i)date|datum|time|stamp|^(day|week|month|when|ds)$")
ID_NAME = re.compile(r"(?i:\b|_)(?i:id)$|[a-z]I[dD]$")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@lru_cache(64)
def _named_like_dates(names: tuple[Any, ...]) -> list[str]:
    return [name for name in names if isinstance(name, str) and DATE_NAME.search(name)]


def _is_date(value: Any) -> bool:
    return isinstance(value, date) or (isinstance(value, str) and bool(ISO_DATE.match(value)))


def _first_dates(form: Any, rows: Ints, unwanted: Container[Any] = ()) -> tuple[Any, list[Any]] | None:
    """The table's column or index of dates, and its values at `rows`."""
    for name in (*form.dated_index(), *_named_like_dates(form.names or ())):
        if name not in unwanted and all(map(_is_date, values := form.items(name, rows))):
            return name, values
    return None


def newest_first(data: Sequences) -> bool:
    """Whether dates fall at every row of every sequence. A chain run in that order would run backwards in time."""
    if data.offsets[1] < 3:
        return False
    if (found := _first_dates(data.form, np.arange(2) if data.order is None else data.order[:2])) is None:
        return False
    name, (first, second) = found
    try:
        if not first > second:
            return False
        times = data.sorted(data.form.times(name))
        falling = times[1:] < times[:-1]
    except (DataError, TypeError):
        return False
    falling[data.offsets[1:-1] - 1] = True
    return bool(falling.all())


def refuse_mixed_sequences(data: Sequences, time: Any, used: Container[Any], how: str) -> None:
    """Times that repeat for each value of another column show several sequences. `how` tells how to name the ids."""
    form, (distinct, times) = data.form, data.form.keys(time).numbered()
    if len(distinct) > 0.75 * data.n_rows:
        return
    for name in data.names or ():
        if name == time or name in used:
            continue
        if not (isinstance(form.items(name, np.arange(1))[0], str) or ID_NAME.search(str(name))):
            continue
        distinct, ids = form.keys(name).numbered()
        pairs = Keys.of_array(times * len(distinct) + ids).numbered()[0]
        if 2 * len(distinct) <= data.n_rows + 1 and len(pairs) >= 0.99 * data.n_rows:
            raise DataError(
                f"{form.title} has a row for each {name!r} at each {time!r}, so it seems to hold several sequences. "
                + how.format(name)
            )


def check_one_sequence(data: Sequences, used: set[Any]) -> None:
    """Before a fit, for a table that was given with no word of its ids. `used` are the columns that the model reads."""
    if not data.ids_unsaid:
        return
    data, given = data._as_given or data, data
    used = {*used, *getattr(data.form, "faults", ())}
    how = "Say so with hk.Sequences(table, by={0!r}), or take all rows as one sequence with by=False"
    time, _ = (data.time, ()) if data.time else _first_dates(data.form, np.arange(1), used) or (None, ())
    if time is not None:
        refuse_mixed_sequences(data, time, used, how)
    for name in data.names or ():
        if name not in used and ID_NAME.search(str(name)):
            starts = (keys := data.form.keys(name)).run_starts()
            if 1 < (count := len(keys.numbered(starts)[0])) <= data.n_rows / 4 and len(starts) <= data.n_rows / 4:
                message = f"the {count:,} values of {name!r} were fitted as one sequence; if each is its own, give by="
                warnings.warn(f"{message}{name!r} (or --by {name}), and otherwise by=False", FitWarning, stacklevel=4)
                break
    data.ids_unsaid = given.ids_unsaid = False
