"""What a table shows of its order and its sequences, when the user has said nothing of them."""

import re
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from operator import gt, lt
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.clock import GOLDEN
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.keys import Keys
from hmmkit.core.data.libraries import INDEX
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning

DATE_NAME = re.compile(r"(?i)date|datum|time|stamp|^(day|week|month|when|ds)$")
ID_NAME = re.compile(r"(?i:\b|_)(?i:id)$|[a-z]I[dD]$")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
N_PROBES = 10


@lru_cache(64)
def _named_like(pattern: re.Pattern[str], names: tuple[Any, ...]) -> list[str]:
    return [name for name in names if isinstance(name, str) and pattern.search(name)]


def _is_date(value: Any) -> bool:
    return isinstance(value, date) or (isinstance(value, str) and bool(ISO_DATE.match(value)))


@lru_cache(64)
def _probes(n_rows: int) -> Ints:
    """Pairs of neighbours from all over a sequence, at places that fall in with no period."""
    firsts = (np.arange(N_PROBES) * GOLDEN % 1 * (n_rows - 1)).astype(np.int64)
    return np.arange(n_rows) if n_rows <= 4 * N_PROBES else np.union1d([*firsts, n_rows - 1], firsts + 1)


def _probed_dates(data: Sequences) -> Iterator[tuple[Any, list[Any]]]:
    """Each column or index of dates, with some values of the first sequence, in its order."""
    form: Any = data.form
    for name in dict.fromkeys((*form.dated_index(), *_named_like(DATE_NAME, (*form.levels, *(form.names or ()))))):
        rows = _probes(data.offsets.item(1))
        values = form.items(name, rows if data.order is None else data.order[rows])
        if len(dates := [value for value in values if not is_missing(value)]) > 1 and all(map(_is_date, dates)):
            yield name, dates


def newest_first(data: Sequences, strict: bool) -> bool:
    """Whether dates fall at every row of every sequence. A chain run in that order would run backwards in time.

    If `strict`, dates that go back and forth are refused. Dates that repeat are noted, for `check_one_sequence`.
    """
    data.repeating_dates = False
    if data.offsets[1] < 3:
        return False
    try:
        probed = dict(_probed_dates(data))
        rises = {name: list(map(lt, dates, dates[1:])) for name, dates in probed.items()}
        falling = [name for name, dates in probed.items() if any(map(gt, dates, dates[1:]))]
    except TypeError:
        return False
    if not probed or any(map(all, rises.values())):
        return False
    if len(falling) < len(probed):
        data.repeating_dates = next(name for name in probed if name not in falling)
        return False
    for name in falling:
        with suppress(DataError, TypeError):
            times = data.sorted(data.form.times(name))
            falls = times[1:] < times[:-1]
            falls[data.offsets[1:-1] - 1] = True
            if falls.all():
                return True
    if strict:
        _refuse_disorder(data, falling[0])
    return False


def _refuse_disorder(data: Sequences, name: Any) -> None:
    if data.ids_unsaid:
        refuse_mixed_sequences(data, name, (), _how_to_group(data))
    cure = "sort_index() first" if name == INDEX or data.names is None else f"use hk.Sequences(table, time={name!r})"
    raise DataError(
        f"the dates in {name if name == INDEX else repr(name)} go back and forth. To put the rows in order, {cure}; "
        "for several sequences give by=; and to take the rows as they lie, use hk.Sequences(table, time=False)"
    )


def _how_to_group(data: Sequences) -> str:
    table = "series.to_frame()" if data.names is None else "table"
    return f"Say so with hk.Sequences({table}, by={{0!r}}), or take all rows as one sequence with by=False"


def refuse_mixed_sequences(data: Sequences, time: Any, used: Container[Any], how: str) -> None:
    """Times that repeat for each value of another column show several sequences. `how` tells how to name the ids."""
    form = data.form
    others = [name for name in (*form.levels, *(data.names or ())) if name != time and name not in used]
    names = [
        name
        for name in others
        if name in form.levels or ID_NAME.search(str(name)) or isinstance(form.items(name, np.arange(1))[0], str)
    ]
    if not names or len((numbered := form.keys(time).numbered())[0]) > 0.75 * data.n_rows:
        return
    for name in names:
        distinct, ids = form.keys(name).numbered()
        pairs = Keys.of_array(numbered[1] * len(distinct) + ids).numbered()[0]
        if 2 * len(distinct) <= data.n_rows + 1 and len(pairs) >= 0.99 * data.n_rows:
            raise DataError(
                f"{form.title} has a row for each {name!r} at each {time!r}, so it seems to hold several sequences. "
                + how.format(name)
            )


def check_one_sequence(data: Sequences, used: Iterable[Any]) -> None:
    """For a table that was given with no word of its ids. `used` are the columns that the model reads."""
    if not data.ids_unsaid:
        return
    data, given = data._as_given or data, data
    used = {*used, *getattr(data.form, "faults", ())}
    time = data.repeating_dates
    if data.time is not None:
        time = data._gaps is not None and not data._gaps.least and data.time
    elif time is None:
        time = next((name for name, _ in _probed_dates(data)), False)
    if time and time not in used:
        refuse_mixed_sequences(data, time, used, _how_to_group(data))
    for name in _named_like(ID_NAME, (*data.form.levels, *(data.names or ()))):
        if name not in used:
            starts = (keys := data.form.keys(name)).run_starts()
            if len(starts) <= data.n_rows / 4 and (count := len(keys.numbered(starts)[0])) > 1:
                message = (
                    f"the {count:,} values of {name!r} were taken as one sequence; if each is its own, give "
                    f"hk.Sequences(table, by={name!r}) (or --by {name}), and otherwise by=False"
                )
                warnings.warn(message, FitWarning, stacklevel=4)
                break
    data.ids_unsaid = given.ids_unsaid = False
