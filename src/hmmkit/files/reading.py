"""`read`: any ordinary data file as sequences."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from hmmkit.core.atomic import FilePath
from hmmkit.core.errors import DataError
from hmmkit.core.sequences import Sequences
from hmmkit.files import texts
from hmmkit.files.cells import Typist, decimal_mark
from hmmkit.files.delimited import delimited_grid, sample_lines
from hmmkit.files.form import Cells, FileForm, folded, matching
from hmmkit.files.grids import table_in, tidied
from hmmkit.files.layout import numbered_dates, with_time_found
from hmmkit.files.source import as_text, unpacked

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".psv"),
    "parquet": (".parquet", ".pq"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "xlsx": (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    "fasta": (".fasta", ".fa", ".fna", ".faa", ".ffn", ".fas"),
    "text": (),
    "words": (),
}
MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}


def read(
    path: FilePath,
    *,
    by: Any = None,
    time: Any = None,
    labels: str | None = None,
    weights: str | None = None,
    step: Any = None,
    columns: Iterable[str] | str = (),
    text: Iterable[str] | str = (),
    format: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> Sequences:
    """Read CSV, TSV, Parquet, JSON Lines, xlsx, FASTA or plain text, compressed or not. Results are Polars tables.

    `by`, `time`, `labels`, `weights` and `step` are as for `Sequences`; names match in any letter case. With no
    `time`, a column that is plainly the time is used, unless `time=False`. `columns` limits what a model takes by
    default. Columns in `text` are symbols exactly as written, even those that look like numbers or like "NA".

    The rest is found from the file, and needed only where an error says that the file is ambiguous: `format` (csv,
    parquet, jsonl, xlsx, fasta, text or words), `sheet`, `header_row` (from 1, or 0 for none), `separator`, the
    `decimal` mark, `date_format` (as for strptime) and `encoding`. The result's `table` is what was read, and its
    `notes` say what was decided.
    """
    if format not in (None, *SUFFIXES) or decimal not in (None, ".", ","):
        raise DataError(f"format must be one of {', '.join(SUFFIXES)}, and decimal must be '.' or ','")
    file, notes = Path(path).expanduser(), list[str]()
    title = "standard input" if str(file) == "/dev/stdin" else file.name
    content, suffix = unpacked(file)
    format = format or MAGIC.get(content[:4])
    written = "" if format in ("parquet", "xlsx") else as_text(content, encoding, title, notes)
    if not (written.strip() or (content and format in ("parquet", "xlsx"))):
        raise DataError(f"{title} is empty")
    format = format or _format_of(written, suffix, separator)
    wanted = {folded(name) for name in _listed(by, time, labels, weights, columns, text)}
    unit, counter = "row", None
    if format == "parquet":
        cells = Cells(_parquet_table(content, title), None, [])
    elif format == "xlsx":
        from hmmkit.files.workbooks import sheet_grid

        grid = sheet_grid(content, sheet, wanted, title, notes)
        cells = table_in(grid, header_row, wanted, lambda row: f"row {row} of {title}")
    elif format == "csv":
        grid, dialect = delimited_grid(written, separator, title)
        # A cell with a line break in it puts an editor's lines out of step with a spreadsheet's rows.
        unit, separator = "line" if len(grid) >= written.count("\n") else "row", dialect.separator
        cells = table_in(grid, header_row, wanted, lambda row: f"{unit} {row} of {title}")
    elif format == "jsonl":
        from hmmkit.files.records import json_cells

        cells, unit = json_cells(written, title)
        cells = cells._replace(table=pl.DataFrame([tidied(c) if c.dtype == pl.String else c for c in cells.table]))
    else:
        spell = texts.word_table if format == "words" else texts.character_table
        table = texts.fasta_table(written, title, notes) if format == "fasta" else spell(written)
        cells, unit, counter = Cells(table, None, []), "symbol", "position"
        by = "record" if by is None and "record" in table and table["record"][0] != table["record"][-1] else by
        columns, time = columns or "symbol", time or False
    cells.notes[:0] = notes
    if cells.table.is_empty():
        raise DataError(f"{title} has no rows of data")
    dated: set[str] = set()
    if format == "parquet" or counter:
        form = FileForm(cells, title, unit)
    else:
        if format != "jsonl":
            cells = _without_spacers(cells, written if format == "csv" else None, bool(by or time))
        typist = Typist(
            decimal or decimal_mark(cells.table.select(pl.col(pl.String))), bool(decimal), separator, date_format
        )
        form, dated = (
            _typed(FileForm(cells, title, unit), typist, _listed(by), _listed(labels), _listed(text), time),
            typist.dated,
        )
    options = {"by": by, "labels": labels, "weights": weights, "step": step}
    data = with_time_found(form, dated, options) if time is None else Sequences(form, time=time or None, **options)
    data.names = tuple(map(data.require, _listed(columns))) or tuple(n for n in data.names or () if n not in dated)
    return data


def _listed(*given: Any) -> list[str]:
    groups = ([names] if isinstance(names, str) else names for names in given if isinstance(names, Iterable))
    return [name for names in groups for name in names if isinstance(name, str)]


def _format_of(text: str, suffix: str, separator: str | None) -> str:
    named = next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    if named in ("parquet", "xlsx"):
        # Some programs export text under a workbook's name.
        return named if named == "parquet" or not re.search("[,;\t]", text[:1000]) or "<" in text[:10] else "csv"
    lines = sample_lines(text) or [""]
    if named or separator:
        return named or "csv"
    if lines[0].startswith(">") or re.match(r"\s*(\{\s*\"|\[\s*([{\d]|$))", lines[0]):
        return "fasta" if lines[0].startswith(">") else "jsonl"
    later = lines[len(lines) // 2 :]
    numeric = sum(bool(re.search(r"(^|[\s,;|])[-+]?[\d.]+(e[-+]?\d+)?($|[,;|\t]| *$)", line)) for line in later)
    even = any(len(counts := {line.count(mark) for line in later}) == 1 and 0 not in counts for mark in ",;|\t")
    if len(lines) > 1 and (numeric > 0.8 * len(later) or (even and len(later) > 2)):
        return "csv"
    return "words" if len(lines) > 1 and len(set(lines)) <= len(lines) / 2 and " " not in "".join(lines) else "text"


def _parquet_table(content: bytes, title: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"cannot read {title} as Parquet: {error}") from None


def _without_spacers(cells: Cells, text: str | None, keyed: bool) -> Cells:
    """An empty row is a step with every value missing only if it could be one. Otherwise it is for the eye."""
    table, lines, notes = cells
    empty = table.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if lines is None or not empty.any():
        return cells
    rest = table.filter(~empty)
    # A step that was recorded would have its date or its number.
    keyed = keyed or (table.width > 1 and any(map(_is_key, rest)))
    if not keyed and table.width > 1 and text is not None and len(spelled := text.split("\n")) >= lines[-1]:
        spacers = empty & (pl.Series(spelled).gather(lines - 1).str.strip_chars() == "")
    else:
        spacers = empty & keyed
    if len(steps := lines.filter(empty & ~spacers)):
        notes.append(f"{len(steps):,} empty rows, the first being row {steps[0]}, were read as steps with no values")
    return Cells(table.filter(~spacers), lines.filter(~spacers), notes)


def _is_key(column: pl.Series) -> bool:
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count():
        return not column.null_count() and not numbers.count() and not column.str.contains(r"^-?\d+,\d+$").any()
    return len(numbers) > 2 and numbers.is_sorted() and numbers[0] < numbers[-1]


def _typed(raw: FileForm, typist: Typist, ids: list[str], labels: list[str], text: list[str], time: Any) -> FileForm:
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
