"""Finding the table in a grid of text: its header, and which rows are not data."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import polars as pl

from hmmkit.core.data.libraries import one_level
from hmmkit.core.errors import DataError
from hmmkit.files.cells import MISSING
from hmmkit.files.form import Cells, FileForm, folded
from hmmkit.files.text_columns import tidied

# The header is looked for in this many rows, and the rest of the sample shows what the data look like.
TOP_ROWS, SAMPLE_ROWS = 50, 200
NUMERIC = re.compile(r"[-+−(]?[$€£¥]? ?[.,]?\d[-+\d.,:/eETZ\s']*[%)$€£¥]?")  # noqa: RUF001
SUMMARY = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?")
UNIT = re.compile(r"-+|[(\[][^\d].{0,20}[)\]]")
Row = tuple[str | None, ...]


def _is_numeric(cell: str | None) -> bool:
    return cell is not None and NUMERIC.fullmatch(cell) is not None


def _header_row(rows: list[Row], wanted: set[str]) -> tuple[int | None, int]:
    """The row of column names, if there is one, and the first row below it."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    later = [rows[i] for i in filled[len(filled) // 2 :]]
    columns = [[cell for cell in column if cell and cell not in MISSING] for column in zip(*later, strict=True)]
    used = [j for j, cells in enumerate(columns) if len(cells) > len(later) / 2]
    numeric = [j for j, cells in enumerate(columns) if sum(map(_is_numeric, cells)) > len(cells) / 2]

    def could_name(i: int) -> bool:
        # pandas and R leave the column of row names without a name.
        row = rows[i]
        unnamed = [j for j in used if not row[j]]
        wide = not unnamed or (len(used) > 1 and unnamed == [0]) or (len(used) > 2 and unnamed == used[-1:])
        return wide and not any(_is_numeric(row[j]) for j in numeric) and not set(filter(None, row)) <= set(MISSING)

    top = [i for i in filled if i < TOP_ROWS]
    named = max(top, key=lambda i: len(wanted & {folded(cell) for cell in rows[i] if cell}), default=0)
    if wanted & {folded(cell) for cell in rows[named] if cell} and (could_name(named) or named == filled[0]):
        return named, named + 1
    top = [i for i in top if not next(filter(None, rows[i])).startswith(("# ", "```")) or i + 1 == len(rows)] or filled
    data = [i for i in top if any(_is_numeric(rows[i][j]) for j in numeric)]
    candidates = [i for i in top if could_name(i)]
    above = [i for i in candidates if not data or i < data[0]]
    # Details of an export may hold numbers too, but then an empty row sets them off from the table.
    set_off = [
        i for i in candidates if i and not any(rows[i - 1]) and (i + 1 in data if numeric else i < 5 < len(used))
    ]
    if set_off or above:
        header = (set_off or above)[0]
        return header, header + 1
    first = next(iter(data), top[0])
    names = [cell for cell in rows[first] if cell]
    # Names may be numbers: pandas' 0, 1, 2, or years beside a name in words.
    counts_up = len(names) > 1 and names == list(map(str, range(len(names))))
    worded = any(rows[first][j] and rows[first][j] not in MISSING and not _is_numeric(rows[first][j]) for j in numeric)
    if counts_up or worded:
        return first, first + 1
    return (top[0], top[0] + 1) if first != top[0] and sum(map(bool, rows[top[0]])) > 1 else (None, first)


def _joined_levels(rows: list[Row]) -> list[Row]:
    """pandas writes a row for each level of its column names, and then one with only the name of its index.

    The rows, with the joined names in that last one and none above it.
    """
    cells = [row[1 : 1 + sum(map(bool, rows[0][1:]))] for row in rows[:6]]
    count = next((i for i, row in enumerate(cells[:-1]) if not all(row) or any(map(_is_numeric, row))), 0)
    name, *others = rows[count]
    if count < 2 or any(others) or not name or _is_numeric(name) or not any(map(_is_numeric, cells[count + 1])):
        return rows
    names = one_level(zip(*cells[:count], strict=True))
    return [*[(None,) * len(rows[0])] * count, (name, *names, *others[len(names) :]), *rows[count + 1 :]]


def table_in(
    grid: pl.DataFrame, header_row: int | None, wanted: set[str], place: Callable[[int], str], bare: bool
) -> Cells:
    """`header_row` counts from 1, and 0 means that there is none. `place` names a row of the grid, counted from 1.

    `bare` says that no cell below the first row needs tidying.
    """
    head = [tidied(column).to_list() for column in grid.head(max(SAMPLE_ROWS, header_row or 0))]
    rows: list[Row] = list(zip(*head, strict=True))
    if not any(map(any, rows)):
        raise DataError(f"{place(1)}: there is no table; the first {SAMPLE_ROWS} rows are empty")
    if header_row is not None and not 0 <= header_row <= len(rows):
        raise DataError(f"the header cannot be at {place(header_row)}, since there are {len(rows)} rows")
    rows = _joined_levels(rows) if header_row is None else rows
    header, first = (
        _header_row(rows, wanted) if header_row is None else (header_row - 1 if header_row else None, header_row)
    )
    notes = []
    if any(map(any, rows[: first if header is None else header])):
        notes.append(f"the table was taken to begin at {place(first + (header is None))}, below a title")
    body = grid.slice(first) if bare and first else pl.DataFrame([tidied(column) for column in grid.slice(first)])
    lines = pl.int_range(first + 1, first + 1 + len(body), eager=True)
    names = list(rows[header]) if header is not None else [None] * grid.width
    keep = _data_rows(body, names, lambda row: place(lines[row]), notes)
    if keep is not None:
        body, lines = body.filter(keep), lines.filter(keep)
    if header is not None:
        names = _with_strays_refused(body, names, lambda row: place(lines[row]))
    return Cells(_named(body, names, notes), lines, notes)


def _data_rows(body: pl.DataFrame, names: list[Any], place: Callable[[int], str], notes: list[str]) -> Any:
    """A mask without comments, repeated headers, a footer and totals, or None for all. Empty rows within are kept."""
    filled = body.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    width = max(sum(map(bool, names)), int(filled.max() or 0))  # type: ignore[arg-type]
    if not filled.sum():
        return pl.repeat(False, len(body), eager=True)
    first = next(column for column in body if column.count())
    drop = (first.str.starts_with("# ") & (filled == 1)) | first.str.starts_with("```")
    if width > 1 and any(names):
        drop |= body.select(pl.all_horizontal(pl.nth(j) == name for j, name in enumerate(names) if name)).to_series()
    drop = drop.fill_null(False)
    if width > 1 and any(names) and filled[0] and all(UNIT.fullmatch(cell) for cell in body.row(0) if cell):
        notes.append(f"{place(0)} holds units, and was left out")
        drop[0] = True
    rows = ((filled > 0) & ~drop).arg_true()
    tail = rows.tail(12).to_list()
    # Notes below the table: lone cells of text that an empty row sets off.
    lone = [row for row in tail if filled[row] == 1 < width and not any(map(_is_numeric, body.row(row)))]
    footer = next(
        (row for i, row in enumerate(lone) if row and not filled[row - 1] and lone[i:] == tail[i - len(lone) :]), None
    )
    if footer is not None:
        notes.append(f"{place(footer)} and below are notes, and were left out")
        tail = [row for row in tail if row < footer]
    while len(tail) > 1 and _is_summary(body, tail[-1]):
        notes.append(f"{place(tail.pop())} holds totals, and was left out")
    keep = ~drop & (pl.int_range(len(body), eager=True) <= (tail[-1] if tail else -1))
    return None if keep.all() else keep


def _is_summary(body: pl.DataFrame, row: int) -> bool:
    cells = [(j, cell) for j, cell in enumerate(body.row(row)) if cell]
    (j, label), rest = cells[0], cells[1:]
    summed = SUMMARY.fullmatch(label) and rest and all(_is_numeric(cell) for _, cell in rest)
    return bool(summed and (body.to_series(j) == label).sum() == 1)


def _with_strays_refused(body: pl.DataFrame, names: list[Any], place: Callable[[int], str]) -> list[Any]:
    """Cells beyond the last name mean that a row has slipped, unless R wrote row numbers and gave them no name."""
    named = max(j for j, name in enumerate([*names, None]) if name or not j) + 1
    stray = next((column for column in body[:, named:] if column.count()), None)
    if stray is None:
        return names
    if stray.count() == len(body) and body.to_series(0).equals(pl.int_range(1, len(body) + 1, eager=True).cast(str)):
        return [None, *names[:-1]]
    row = stray.is_not_null().arg_true()[0]
    raise DataError(
        f"{place(row)} has a cell, {stray[row]!r:.40}, beyond the {named} that the header names. "
        "Name its column, or put quotes round cells that hold the separator"
    )


def _named(body: pl.DataFrame, names: list[Any], notes: list[str]) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for name, column in zip(names, body, strict=True):
        if name or column.count():
            name = base = " ".join(unicodedata.normalize("NFC", name or f"column{len(columns) + 1}").split())
            if re.fullmatch(r"\*|\^.*\$", name):  # Polars would take the name for a pattern
                name = base = name + "_"
            if name in columns:
                while (name := f"{base}_{len(columns) + 1}" if name == base else name + "_") in columns:
                    pass
                notes.append(f"two columns are called {base!r}; the later one is now {name!r}")
            columns[name] = column
    return pl.DataFrame(columns)


def without_spacers(form: FileForm, content: bytes, keyed: bool) -> FileForm:
    """An empty row is a step with every value missing only if it could be one. Otherwise it is for the eye."""
    table, lines, notes = form.native, form.lines, form.notes
    empty = table.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if lines is None or not empty.any():
        return form
    rest = table.filter(~empty)
    # A step that was recorded would have its date or its number.
    keyed = keyed or (table.width > 1 and any(map(_is_key, rest)))
    if not keyed and content and len(spelled := content.decode().split("\n")) >= lines[-1]:
        # In a lone column an empty line is how a missing value is written.
        spacers = empty & pl.Series(spelled).gather(lines - 1).str.contains(r"^\s*$" if table.width > 1 else r"^\s+$")
    else:
        spacers = empty & keyed
    if len(steps := lines.filter(empty & ~spacers)):
        notes.append(f"{len(steps):,} empty rows, the first being row {steps[0]}, were read as steps with no values")
    return FileForm(Cells(table.filter(~spacers), lines.filter(~spacers), notes), form.title, form.unit)


def _is_key(column: pl.Series) -> bool:
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count():
        return not column.null_count() and not numbers.count() and not column.str.contains(r"^-?\d+,\d+$").any()
    return len(numbers) > 2 and numbers.is_sorted() and numbers[0] < numbers[-1]
