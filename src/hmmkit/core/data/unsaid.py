"""What a table shows of its order and its sequences, when the user has said nothing of them."""

import re
import warnings
from collections.abc import Container, Iterable, Iterator
from datetime import date
from datetime import time as time_of_day
from functools import lru_cache
from operator import gt, lt
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.clock import GOLDEN
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.libraries import INDEX
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning

# Dates of birth or of expiry are facts about a row, and do not say when it was seen.
DATE_NAME = re.compile(r"(?i)^(?!.*(birth|due|expir|matur)).*(date|datum|time|stamp)|^(t|day|week|month|when|ds)$")
ID_NAME = re.compile(r"(?i:\b|_)(?i:id)$|[a-z]I[dD]$")
PART_OF_DAY_NAME = re.compile(r"(?i)(.*[ _])?(time|hour|minute|second|shift|slot)s?([ _]of[ _]day)?")
PART_OF_DAY = re.compile(r"(?i)\d\d?:\d\d.*|morning|afternoon|evening|night")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
HOUR = np.timedelta64(1, "h")
N_PROBES = 10
AS_ONE = "or take all rows as one sequence (by=False, or --by none)"
HOW_TO_GROUP_A_FILE = "Say so (by={0!r}, or --by {0}), " + AS_ONE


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


def _probed(data: Sequences, name: Any) -> list[Any]:
    """Some values of the first sequence, in its order."""
    rows = _probes(data.offsets.item(1))
    return data.form.items(name, rows if data.order is None else data.order[rows])


def _probed_dates(data: Sequences, names: Iterable[Any] | None = None) -> Iterator[tuple[Any, list[Any]]]:
    """Those of `names` that hold dates, each with some. By default, a dated index and the columns named like dates."""
    form: Any = data.form
    if names is None:
        names = dict.fromkeys((*form.dated_index(), *_named_like(DATE_NAME, (*form.levels, *(form.names or ())))))
    for name in names:
        if any(map(_is_date, values := _probed(data, name))):
            dates = [value for value in values if not is_missing(value)]
            if len(dates) > 1 and all(map(_is_date, dates)):
                yield name, dates


def _rises(values: list[Any]) -> bool:
    return all(map(lt, values, values[1:]))


def newest_first(data: Sequences, strict: bool) -> bool:
    """Whether dates fall at every row of every sequence. A chain run in that order would run backwards in time.

    If `strict`, dates in any other disorder are refused. Dates that repeat are noted, for `check_one_sequence`.
    """
    data.repeating_dates = False
    if data.offsets[1] < 3:
        return False
    try:
        probed = dict(_probed_dates(data))
        if not probed or any(map(_rises, probed.values())):
            return False
        if level := [name for name, dates in probed.items() if not any(map(gt, dates, dates[1:]))]:
            data.repeating_dates = level[0]
            return False
        # Dates of any name may show that the rows are in order after all.
        if any(_rises(dates) for _, dates in _probed_dates(data, data.form.names or ())):
            return False
    except TypeError:  # dates of kinds that cannot be compared
        return False
    gaps = {name: _gaps(data, name) for name in probed}
    if any(own is not None and (own < 0 * HOUR).all() for own in gaps.values()):
        return True
    if level := [name for name, own in gaps.items() if own is not None and _goes_forward(own)]:
        data.repeating_dates = level[0]
    elif strict and not _has_rising_numbers_for_times(data):
        _refuse_disorder(data, *next(iter(gaps.items())))
    return False


def _gaps(data: Sequences, name: Any) -> Any:
    """From each row to the next of its sequence, or None if the dates cannot be read as times."""
    try:
        return np.delete(np.diff(data.sorted(data.form.times(name))), data.offsets[1:-1] - 1).astype("m8[us]")
    except (DataError, TypeError, ValueError):
        return None


def _goes_forward(gaps: Any) -> bool:
    """Local times go back by an hour when summer time ends."""
    back = gaps[gaps < 0 * HOUR]
    return len(back) <= 1 + len(gaps) / 5000 and bool((back >= -HOUR).all())


def _has_rising_numbers_for_times(data: Sequences) -> bool:
    columns = (_probed(data, name) for name in _named_like(DATE_NAME, data.form.names or ()))
    return any(set(map(type, values)) <= {int, float} and _rises(values) for values in columns)


def _refuse_disorder(data: Sequences, name: Any, gaps: Any) -> None:
    if data.ids_unsaid:
        refuse_mixed_sequences(data, name, (), _how_to_group(data))
    fault = "go back and forth"
    cure = "sort_index() first" if name == INDEX or data.names is None else f"use hk.Sequences(table, time={name!r})"
    if gaps is not None and (gaps <= 0 * HOUR).all():
        fault, cure = "run backwards, with ties", "reverse the table, or sort it if tied rows run forwards"
    raise DataError(
        f"the dates in {name if name == INDEX else repr(name)} {fault}. To put the rows in order, {cure}; "
        "for several sequences give by=; and to take the rows as they lie, use hk.Sequences(table, time=False)"
    )


def _how_to_group(data: Sequences) -> str:
    table = "series.to_frame()" if data.names is None else "table"
    return f"Say so with hk.Sequences({table}, by={{0!r}}), or take all rows as one sequence with by=False"


def _is_part_of_day(name: Any, values: list[Any]) -> bool:
    texts = {value.lower() for value in values if isinstance(value, str)}
    spelled = bool(texts) and (texts == {"am", "pm"} or all(map(PART_OF_DAY.fullmatch, texts)))
    return spelled or isinstance(values[0], time_of_day) or bool(PART_OF_DAY_NAME.fullmatch(str(name)))


def _possible_ids(data: Sequences, taken: Container[Any]) -> dict[Any, bool]:
    """The columns that could hold ids, and whether more than being text speaks for each."""
    form, found = data.form, {}
    for name in (*form.levels, *(data.names or ())):
        if name not in taken:
            values = form.items(name, np.arange(min(data.n_rows, 3)))
            marked = name in form.levels or bool(ID_NAME.search(str(name)))
            if (marked or any(isinstance(value, str) for value in values)) and not _is_part_of_day(name, values):
                found[name] = marked
    return found


def refuse_mixed_sequences(data: Sequences, time: Any, used: Iterable[Any], how: str) -> None:
    """Times that repeat for each value of another column show several sequences. `how` tells how to name the ids."""
    if not (names := _possible_ids(data, {time, *used})):
        return
    distinct_times, times = data.form.keys(time).numbered()
    if len(distinct_times) > 0.75 * data.n_rows:
        return
    for name, marked in names.items():
        distinct, ids = data.form.keys(name).numbered()
        if 2 * len(distinct) > data.n_rows + 1:
            continue
        moves = np.diff(np.sort(ids * (len(distinct_times) + 1) + times))
        once_at_each_time = np.count_nonzero(moves == 0) <= 0.01 * data.n_rows
        # A ticker is there again at the next time. The text of an event seldom is.
        comes_again = np.count_nonzero(moves == 1) >= 0.5 * (data.n_rows - len(distinct))
        if once_at_each_time and (marked or comes_again):
            raise DataError(
                f"{data.form.title} has a row for each {name!r} at each {time!r}, so it seems to hold several "
                "sequences. " + how.format(name)
            )


def check_first_shard(data: Sequences, by: Any, time: Any) -> None:
    """Shards are taken in order, so dates that fall are refused too. `by` and `time` are as the user gave them."""
    if time is None and newest_first(data, by is not False):
        raise DataError(
            f"the dates in {data.form.title} run backwards. Name them with time=, and let the files run forwards; "
            "or take the rows as they lie (time=False, or --time none)"
        )
    if by is None and (time := time or data.repeating_dates or next((name for name, _ in _probed_dates(data)), None)):
        refuse_mixed_sequences(data, time, (), HOW_TO_GROUP_A_FILE)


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
