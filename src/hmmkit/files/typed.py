"""A table of text as a table of values, with each column read as its role calls for."""

from typing import Any

import polars as pl

from hmmkit.files.cells import Typist
from hmmkit.files.form import Cells, FileForm, matching
from hmmkit.files.layout import numbered_dates


def typed_form(
    raw: FileForm, typist: Typist, ids: list[str], labels: list[str], text: list[str], time: Any
) -> FileForm:
    table: pl.DataFrame = raw.written
    ids, labels, text = ([matching(name, table.columns) for name in names] for names in (ids, labels, text))
    time, typed = matching(time, table.columns), []
    for column in table:
        name = column.name
        if name in text:
            column = column.cast(pl.String)
        elif column.dtype == pl.String and name in ids:
            whole = column.cast(pl.Int64, strict=False)
            exact = whole.cast(pl.String).equals(column.str.strip_suffix(".0"))
            column = (
                whole if exact else typist.symbols(column, lambda row, n=name: f"{raw.place(row)}, column {n!r}", True)
            )
        elif column.dtype == pl.String:
            column = typist.typed(column, raw.place, name == time)
            if name in labels and "is not a number" in typist.faults.get(name, ""):
                del typist.faults[name]
        typed.append(column if name in ids or (time and name != time) else numbered_dates(column))
    form = FileForm(Cells(pl.DataFrame(typed), raw.lines, raw.notes + typist.notes), raw.title, raw.unit)
    form.faults = typist.faults
    form.written = table.with_columns(column for column in typed if column.name in typist.respelled)
    return form
