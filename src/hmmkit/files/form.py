"""A file's table as a form of data, whose errors name lines as an editor or a spreadsheet shows them."""

import re
import unicodedata
from typing import Any, NamedTuple

import narwhals as nw
import polars as pl

from hmmkit.core.errors import DataError
from hmmkit.core.tables import TableForm


class Cells(NamedTuple):
    table: pl.DataFrame
    lines: pl.Series | None  # each row's number in the file, if that is not just its position from 1
    notes: list[str]


def folded(name: str) -> str:
    """A name without what people vary freely: letter case, width, and how words are joined."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def matching(name: Any, names: Any) -> Any:
    """`name`, or the one of `names` that is only written differently, or None."""
    if name in names:
        return name
    alike = [other for other in names if isinstance(name, str) and folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


class FileForm(TableForm):
    """`written` is the table with its cells as the file had them, for output that repeats them."""

    def __init__(self, cells: Cells, title: str, unit: str = "row") -> None:
        super().__init__(nw.from_native(cells.table))
        self.written, self.lines, self.notes = cells
        self.title, self.unit = title, unit
        # Why a column cannot be used. Nothing is raised for a column that is never read.
        self.faults: dict[str, str] = {}

    def find(self, name: Any) -> Any:
        return matching(name, self.names)

    def series(self, name: Any) -> nw.Series[Any]:
        if name in self.faults:
            raise DataError(self.faults[name])
        return super().series(name)

    def place(self, row: int) -> str:
        return f"{self.unit} {row + 1 if self.lines is None else self.lines[int(row)]} of {self.title}"
