"""A sheet of an Excel or OpenDocument workbook, as a grid of text."""

import io
import zlib
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import fastexcel
import polars as pl

from hmmkit.core.errors import DataError
from hmmkit.files.form import folded
from hmmkit.files.sheet_sizes import refuse_oversized
from hmmkit.files.source import size_limit


def sheet_grid(content: bytes, sheet: str | None, wanted: set[str], title: str, notes: list[str]) -> pl.DataFrame:
    """The named sheet, or else the one with most of the `wanted` column names and then most numbers."""
    n_errors = _checked(content, title)
    try:
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"{title} has no sheet {sheet!r}; its sheets are {', '.join(map(repr, book.sheet_names))}")
        grids = {name: _grid(book, name) for name in ([sheet] if sheet else book.sheet_names)}
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read {title} as a workbook: {str(error).splitlines()[0]}") from None

    def merit(name: str) -> tuple[int, int]:
        top = {folded(cell) for row in grids[name].head(30).rows() for cell in row if cell}
        numbers = sum(column.cast(pl.Float64, strict=False).count() for column in grids[name])
        # Sheets of about the same size are taken in order.
        return len(top & wanted), len(str(numbers)) * bool(numbers)

    best = max(grids, key=merit)
    if sum(not grid.is_empty() for grid in grids.values()) > 1:
        notes.append(f"{title} has several sheets; {best!r} was read (choose with sheet=, or --sheet)")
    if n_errors:
        notes.append(f"{title} has {n_errors:,} cells with errors such as #N/A, which were read as missing values")
    return grids[best]


def _checked(content: bytes, title: str) -> int:
    """Returns the number of cells with errors, which the reader gives as empty, without a word."""
    if not is_zipfile(file := io.BytesIO(content)):
        return 0
    try:
        refuse_oversized(archive := ZipFile(file), size_limit(content), title)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"cannot read {title} as a workbook: {error}") from None
    return sum(archive.read(name).count(b' t="e"') for name in archive.namelist() if name.startswith("xl/worksheets/"))


def _grid(book: Any, name: str) -> pl.DataFrame:
    text, numbers = (
        pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)) for kind in ("string", "float")
    )
    columns = {}
    for position, (shown, exact) in enumerate(zip(text, numbers, strict=True)):
        # As text, numbers come rounded to nine decimals, and dates with a time of day.
        rounded = (shown.cast(pl.Float64, strict=False) != exact).fill_null(False)
        shown = exact.cast(pl.String).zip_with(rounded, shown)
        timed = shown.str.contains(r"^\d{4}-\d\d-\d\d \d") & ~shown.str.ends_with(" 00:00:00")
        columns[str(position)] = shown if timed.any() else shown.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return pl.DataFrame(columns)
