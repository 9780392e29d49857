"""Limits on a workbook, checked first: its reader sets memory aside for every cell, and copies the text of each."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple
from zipfile import ZipFile

from hmmkit.core.errors import DataError

# Sheets may span this many cells, or this many for each one that is written, if that is more.
MAX_CELLS, MAX_SPREAD = 4_000_000, 20
CELL = rb"<(?:\w+:)?c"
XLSX_PLACED = re.compile(CELL + rb"\s(?:[^<>]*?\s)?r=.([A-Za-z]{1,9})(\d{1,12})[^<>]*+(?<!/)>")
XLSX_UNPLACED = re.compile(CELL + rb"(?=[\s/>])(?![^<>]*\sr=)")
XLSX_ROW = re.compile(rb"<(?:\w+:)?row\b(?:[^<>]*?\sr=.(\d{1,12}))?")
XLSX_STRING = re.compile(rb"<(?:\w+:)?si(?=[\s/>])")
XLSX_SHARING = re.compile(rb"""\st\s*=\s*["']s["'](?:[^<>]*><(?:\w+:)?v>(\d{1,9})</)?""")
ODS_SPACES = re.compile(rb"""\stext:c\s*=\s*["']\+?0*(\d{1,18})""")
ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^<>]*)")
ODS_REPEATS = re.compile(rb"-repeated=.(\d{1,18})")


class Extent(NamedTuple):
    """How far a sheet's values reach, and how many of them the file spells out."""

    rows: int
    columns: int
    written: int
    text: int = 0  # bytes in all its cells, counting text as often as it is shared or repeated


def refuse_oversized(archive: ZipFile, most_text: int, title: str) -> None:
    extents, shared = list[Extent](), list[int]()
    for name in archive.namelist():
        if name.lower().endswith("sharedstrings.xml"):
            sizes = map(len, XLSX_STRING.split(archive.read(name))[1:])
            shared = list(map(max, zip_longest(shared, sizes, fillvalue=0)))
    for name in archive.namelist():
        if name.endswith("workbook.bin"):
            raise DataError(f"{title} is a binary workbook (xlsb); save it as xlsx")
        if name == "content.xml":
            extents += _ods_extents(archive.read(name))
        elif b"sheetData" in (part := archive.read(name)):
            extents.append(_xlsx_extent(part)._replace(text=_shared_text(part, shared)))
    if sum(extent.text for extent in extents) > most_text:
        raise DataError(f"the cells of {title} hold more than {most_text >> 20:,} MiB of text, the limit for its size")
    spans = [rows * columns for rows, columns, *_ in extents]
    if sum(spans) > max(MAX_CELLS, MAX_SPREAD * sum(extent.written for extent in extents)):
        rows, columns, written, _ = extents[spans.index(max(spans))]
        raise DataError(
            f"a sheet of {title} reaches to row {rows:,} and column {columns:,} but has only {written:,} values. Over "
            f"{MAX_CELLS:,} cells, one in {MAX_SPREAD} must be filled. Delete the far-off cells (Ctrl-End finds them)"
        )


def _shared_text(sheet: bytes, sizes: list[int]) -> int:
    """A cell that does not plainly say which string it has is taken to have the longest."""
    uses, longest = Counter(XLSX_SHARING.findall(sheet)), max(sizes, default=0)
    return sum(count * (sizes[int(n)] if n and int(n) < len(sizes) else longest) for n, count in uses.items())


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
    extent, rows = Extent(0, 0, 0), 1
    for found, following in pairwise(chain(ODS_TAG.finditer(content), [None])):
        tag, attributes = found.groups()  # type: ignore[union-attr]
        repeats = int(count[1]) if (count := ODS_REPEATS.search(attributes)) else 1
        if tag == b"table":
            yield extent
            row, extent = 0, Extent(0, 0, 0)
        elif tag == b"table-row":
            row, column, rows = row + repeats, 0, repeats
        else:
            column += repeats
            if b"value" in attributes or b"formula" in attributes:
                cell = content[found.start() : following and following.start()]  # type: ignore[union-attr]
                size = len(cell) + sum(map(int, ODS_SPACES.findall(cell))) if b"string" in attributes else 0
                text = extent.text + rows * repeats * size
                extent = Extent(row, max(column, extent.columns), extent.written + 1, text)
    yield extent
