"""A file's table as a form of data, whose errors name lines as an editor or a spreadsheet shows them."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from hmmkit.core.data.tables import TableForm
from hmmkit.core.errors import DataError


class Cells(NamedTuple):
    table: pl.DataFrame
    lines: Any  # each row's number in the file, or None if that is just its position from 1
    notes: list[str]
    # Gives the table with its cells as the file has them, if some of `table` has been parsed already.
    spelling: Callable[[], pl.DataFrame] | None = None


class IfPresent(str):
    """The name of a column of ids or times that a file may lack, such as one that a model was fitted with."""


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
    """`unit` is what the file's rows are called."""

    def __init__(self, cells: Cells, title: str, unit: str = "row") -> None:
        super().__init__(cells.table)
        _, self.lines, self.notes, self.spelling = cells
        self.title, self.unit = title, unit
        # Why a column cannot be used. Nothing is raised for a column that is never read.
        self.faults: dict[str, str] = {}
        # Columns of numbers that were spelled in a way that other programs would not read.
        self.respelled: set[str] = set()

    @cached_property
    def written(self) -> pl.DataFrame:
        """The table with its cells as the file had them, for output that repeats them."""
        table = self.native if self.spelling is None else self.spelling()
        return table.with_columns(self.native[name] for name in self.respelled)

    def find(self, name: Any) -> Any:
        return matching(name, self.names)

    def series(self, name: Any) -> Any:
        if name in self.faults:
            raise DataError(self.faults[name])
        return super().series(name)

    def typed_without_loss(self) -> pl.DataFrame:
        """The typed table, but with codes such as 007, which numbers would not keep, as they were written."""
        typed: pl.DataFrame = self.native
        codes = (c for c in self.written if c.dtype == pl.String and typed[c.name].dtype.is_numeric())
        return typed.with_columns(column for column in codes if column.str.contains(r"^(0\d|\d{16,}$)").any())

    def place(self, row: int) -> str:
        return f"{self.unit} {row + 1 if self.lines is None else self.lines[int(row)]} of {self.title}"
