"""A limit on the empty space in a workbook, checked first: its reader sets memory aside for every cell of a sheet."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import ZipFile

from hmmkit.core.errors import DataError

# Sheets may span this many cells, or this many for each one that is written, if that is more.
MAX_CELLS, MAX_SPREAD = 4_000_000, 20
CELL = rb"<(?:\w+:)?c"
XLSX_PLACED = re.compile(CELL + rb"\s(?:[^<>]*?\s)?r=.([A-Za-z]{1,9})(\d{1,12})[^<>]*+(?<!/)>")
XLSX_UNPLACED = re.compile(CELL + rb"(?=[\s/>])(?![^<>]*\sr=)")
XLSX_ROW = re.compile(rb"<(?:\w+:)?row\b(?:[^<>]*?\sr=.(\d{1,12}))?")
ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^<>]*)")
ODS_REPEATS = re.compile(rb"-repeated=.(\d{1,18})")


class Extent(NamedTuple):
    """How far a sheet's values reach, and how many of them the file spells out."""

    rows: int
    columns: int
    written: int


def refuse_sparse(archive: ZipFile, title: str) -> None:
    extents = list[Extent]()
    for name in archive.namelist():
        if name.endswith("workbook.bin"):
            raise DataError(f"{title} is a binary workbook (xlsb); save it as xlsx")
        if name == "content.xml":
            extents += _ods_extents(archive.read(name))
        elif b"sheetData" in (part := archive.read(name)):
            extents.append(_xlsx_extent(part))
    spans = [rows * columns for rows, columns, _ in extents]
    if sum(spans) > max(MAX_CELLS, MAX_SPREAD * sum(extent.written for extent in extents)):
        rows, columns, written = extents[spans.index(max(spans))]
        raise DataError(
            f"a sheet of {title} reaches to row {rows:,} and column {columns:,} but has only {written:,} values. Over "
            f"{MAX_CELLS:,} cells, one in {MAX_SPREAD} must be filled. Delete the far-off cells (Ctrl-End finds them)"
        )


def _xlsx_extent(sheet: bytes) -> Extent:
    placed = XLSX_PLACED.findall(sheet)
    letters = max({column.upper() for column, _ in placed}, key=lambda column: (len(column), column), default=b"")
    columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
    extent = Extent(max(map(int, {row for _, row in placed}), default=0), columns, len(placed))
    if not XLSX_UNPLACED.search(sheet):
        return extent
    # A cell that does not give its place follows the one before, and so does a row.
    _, *pieces = XLSX_ROW.split(sheet)
    counts = [len(XLSX_UNPLACED.findall(row)) for row in pieces[1::2]]
    rows = max(extent.rows, *(int(number or 0) for number in pieces[::2]), 0) + pieces[::2].count(None)
    return Extent(rows, columns + max(counts, default=0), len(placed) + sum(counts))


def _ods_extents(content: bytes) -> Iterator[Extent]:
    row = column = 0
    extent = Extent(0, 0, 0)
    for found in ODS_TAG.finditer(content):
        tag, attributes = found.groups()
        repeats = int(count[1]) if (count := ODS_REPEATS.search(attributes)) else 1
        if tag == b"table":
            yield extent
            row, extent = 0, Extent(0, 0, 0)
        elif tag == b"table-row":
            row, column = row + repeats, 0
        else:
            column += repeats
            if b"value" in attributes or b"formula" in attributes:
                extent = Extent(row, max(column, extent.columns), extent.written + 1)
    yield extent
