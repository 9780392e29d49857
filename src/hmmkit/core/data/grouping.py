"""Sorting rows into sequences by their ids, which are numbered in order of first appearance."""

from collections.abc import Hashable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import kernel
from hmmkit.core.data.forms import ArrayForm, is_missing
from hmmkit.core.data.keys import Keys
from hmmkit.core.data.recycling import recycled
from hmmkit.core.data.values import factorise_items
from hmmkit.core.errors import DataError


class Groups(NamedTuple):
    """The sequences that the columns `names` of `form` make. A name of None is the whole of an array."""

    form: ArrayForm
    names: list[Any]
    first_rows: Ints
    offsets: Ints
    order: Ints | None

    def ids(self) -> list[Hashable]:
        columns = [self.form.items(name, self.first_rows) for name in self.names]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def grouped(form: ArrayForm, names: list[Any]) -> Groups:
    # Rows that are already in order have few runs, and only the first id of each run is looked at.
    keys = [form.keys(name) for name in names]
    starts = reduce(np.union1d, (own.run_starts() for own in keys))
    numbered = [_numbered(form, name, own, starts) for name, own in zip(names, keys, strict=True)]
    first_rows, codes = numbered[0]
    if len(numbered) > 1:
        first_runs, codes = Keys.of_array(np.stack([codes for _, codes in numbered], 1)).numbered()
        first_rows = starts[first_runs]
    if len(first_rows) == len(starts) or (codes[1:] >= codes[:-1]).all():
        return Groups(form, names, first_rows, np.concatenate([first_rows, [form.n_rows]]), None)
    offsets, order = np.zeros(len(first_rows) + 1, np.int64), recycled((form.n_rows,), np.int64)
    _sort_runs(starts, codes, offsets, order)
    return Groups(form, names, first_rows, offsets, order)


def _numbered(form: ArrayForm, name: Any, keys: Keys, starts: Ints) -> tuple[Ints, Ints]:
    first_rows, codes = keys.numbered(starts)
    if keys.plain:
        return first_rows, codes
    distinct, merged = factorise_items(form.items(name, first_rows))
    if set(map(type, distinct)) not in ({int}, {str}) and any(absent := list(map(is_missing, distinct))):
        row = first_rows[np.argmax(merged == absent.index(True))]
        raise DataError(f"{form.place(row)}, column {'by' if name is None else name!r}: the sequence id is missing")
    if len(distinct) == len(first_rows):
        return first_rows, codes
    return first_rows[Keys.of_array(merged).numbered()[0]], merged[codes]


@kernel
def _sort_runs(starts: Ints, codes: Ints, offsets: Ints, order: Ints) -> None:
    """A counting sort. While it runs, offsets[n + 1] is where the next row of sequence n goes."""
    last = len(starts) - 1
    for run in range(len(starts)):
        offsets[codes[run] + 1] += (starts[run + 1] if run < last else len(order)) - starts[run]
    before = 0
    for code in range(1, len(offsets)):
        offsets[code], before = before, before + offsets[code]
    for run in range(len(starts)):
        at, row, end = offsets[codes[run] + 1], starts[run], starts[run + 1] if run < last else len(order)
        offsets[codes[run] + 1] = at + end - row
        order[at] = row
        for later in range(1, end - row):
            order[at + later] = row + later
