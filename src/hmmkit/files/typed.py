"""A table of text as a table of values, with each column read as its role calls for."""

from typing import Any

import polars as pl

from hmmkit.files.cells import Typist
from hmmkit.files.form import Cells, FileForm
from hmmkit.files.layout import numbered_dates


def typed_form(
    raw: FileForm, typist: Typist, ids: list[str], labels: list[str], text: list[str], time: Any
) -> FileForm:
    ids, labels, text = (list(map(raw.find, names)) for names in (ids, labels, text))
    time, typed = raw.find(time), []
    for column in raw.native:
        name = column.name
        if name in text:
            column = column.cast(pl.String)
        elif column.dtype == pl.String and name in ids:
            column = typist.ids(column, raw.place)
        elif column.dtype == pl.String:
            column = typist.typed(column, raw.place, name == time)
            # Labels may mix numbers with names.
            if name in labels and name not in typist.dated and "is not a number" in typist.faults.get(name, ""):
                del typist.faults[name]
        typed.append(column if name in ids or (time and name != time) else numbered_dates(column))
    cells = Cells(pl.DataFrame(typed), raw.lines, raw.notes + typist.notes, raw.spelling or raw.native.clone)
    form = FileForm(cells, raw.title, raw.unit)
    form.faults, form.respelled = typist.faults, typist.respelled
    return form
