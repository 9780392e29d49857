"""`read`: any ordinary data file as sequences."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from hmmkit.core.atomic import FilePath
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.unsaid import ISO_DATE
from hmmkit.core.errors import DataError
from hmmkit.files import source, texts
from hmmkit.files.cells import Typist
from hmmkit.files.delimited import Delimited
from hmmkit.files.form import Cells, FileForm, IfPresent, folded
from hmmkit.files.formats import MAGIC, SUFFIXES, SYMBOL_FORMATS, format_of
from hmmkit.files.grids import table_in, without_spacers
from hmmkit.files.layout import refuse_repeated_times, with_time_found
from hmmkit.files.plain import plain_cells
from hmmkit.files.records import json_cells
from hmmkit.files.typed import typed_form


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

    A glob or a folder of Parquet files is read a shard at a time, and need not fit in memory.

    `by`, `time`, `labels`, `weights` and `step` are as for `Sequences`; names match in any letter case. With no
    `time`, a column that is plainly the time is used, unless `time=False`. A file that seems to hold several
    sequences needs `by`, or `by=False`. `columns` limits what a model takes by
    default. Columns in `text` are symbols exactly as written, even those that look like numbers or like "NA".

    The rest is found from the file, and needed only where an error says that the file is ambiguous: `format` (csv,
    parquet, jsonl, xlsx, fasta, text or words), `sheet`, `header_row` (from 1, or 0 for none), `separator`, the
    `decimal` mark, `date_format` (as for strptime) and `encoding`. The result's `table` is what was read, and its
    `notes` say what was decided.
    """
    if format not in (None, *SUFFIXES) or decimal not in (None, ".", ","):
        raise DataError(f"format must be one of {', '.join(SUFFIXES)}, and decimal must be '.' or ','")
    if (given := Path(path).expanduser()).is_dir() or (not given.exists() and re.search(r"[*?[]", str(path))):
        from hmmkit.core.data.shards import Roles
        from hmmkit.files.shards import read_shards

        ids = [str(name) for name in _listed(by)]
        by = tuple(ids) if len(ids) > 1 else ids[0] if ids else False if by is False else None
        roles = Roles(by, str(time) if time else time, labels, weights, step)
        return read_shards(path, roles, _listed(columns))
    wanted = {folded(name) for name in _listed(by, time, labels, weights, columns, text)}
    unparsed = {folded(name) for name in _listed(by, labels, text, time if date_format else None)}
    hints = Hints(wanted, unparsed, sheet, header_row, separator, decimal)
    raw = _raw_table(given, format, encoding, hints)
    usual_ids, by, time = _listed(by), _if_present(by, raw), _if_present(time, raw)
    form, dated, unnamed = raw.form, set[str](), set[str]()
    if raw.format in SYMBOL_FORMATS:
        several = "record" in form.names and form.native["record"][0] != form.native["record"][-1]
        by, time, columns = "record" if by is None and several else by, time or False, columns or "symbol"
    elif raw.format == "parquet":
        # pandas keeps dates as text unless it is told not to, and saves an index with no name as a column.
        dated = {c.name for c in form.native if c.dtype == pl.String and ISO_DATE.match(c[0] or "")}
        unnamed = {name for name in form.names if name.startswith("__index_level_")}
    else:
        if raw.format != "jsonl" and form.spelling is None:
            form = without_spacers(form, raw.content, bool(by or time))
        typist = Typist(form, decimal, raw.separator, date_format)
        form, dated = typed_form(form, typist, _listed(by), _listed(labels), _listed(text), time), typist.dated
    options = {"by": by or None, "labels": labels, "weights": weights, "step": step}
    if time is None:
        data = with_time_found(form, dated, {form.find(name) for name in _listed(columns)}, options, by is None)
    else:
        data = Sequences(form, time=time or None, **options)
        if time and by is None:
            refuse_repeated_times(data, usual_ids)
    data.ids_unsaid = by is None and raw.format not in SYMBOL_FORMATS
    data.names = tuple(map(data.require, _listed(columns))) or tuple(
        n for n in data.names or () if n not in dated | unnamed
    )
    return data


class Hints(NamedTuple):
    """What the user has said of where the table lies."""

    wanted: set[str]  # folded names
    as_text: set[str]  # those of them that must not be parsed as numbers
    sheet: str | None
    header_row: int | None
    separator: str | None
    decimal: str | None


class Raw(NamedTuple):
    form: FileForm  # of text, unless the format has types of its own
    format: str
    content: bytes  # of a CSV file
    separator: str | None


def _raw_table(file: Path, format: str | None, encoding: str | None, hints: Hints) -> Raw:
    title, notes = "standard input" if str(file) == "/dev/stdin" else file.name, list[str]()
    content, suffix = source.unpacked(file)
    format = format or MAGIC.get(content[:4])
    if format not in ("parquet", "xlsx"):
        content = source.as_utf8(content, encoding, title, notes)
    if not content or content.isspace():
        raise DataError(f"{title} is empty")
    guessed = format is None
    format, unit, separator = format or format_of(content, suffix, hints.separator), "row", None
    if format == "parquet":
        cells = Cells(_parquet_table(content, title), None, [])
    elif format == "jsonl":
        cells, unit = json_cells(content, title)
    elif format == "csv":
        table = Delimited(content, hints.separator, title)
        (cells, unit), separator = _delimited_cells(table, hints), table.dialect.separator
    elif format == "xlsx":
        from hmmkit.files.workbooks import sheet_grid

        grid = sheet_grid(content, hints.sheet, hints.wanted, title, notes)
        cells = table_in(grid, hints.header_row, hints.wanted, lambda row: f"row {row} of {title}", False)
    else:
        spell, text = texts.word_table if format == "words" else texts.character_table, content.decode()
        cells = Cells(texts.fasta_table(text, title, notes) if format == "fasta" else spell(text), None, [])
        unit = "symbol"
        if guessed and format != "fasta" and " " in text:
            read_as = "words" if format == "words" else "characters, spaces among them"
            notes.append(f"{title} was read as {read_as} (to choose: format=, or --format, with text or words)")
    if cells.table.is_empty():
        raise DataError(f"{title} has no rows of data")
    return Raw(
        FileForm(cells._replace(notes=notes + cells.notes), title, unit),
        format,
        content if format == "csv" else b"",
        separator,
    )


def _delimited_cells(file: Delimited, hints: Hints) -> tuple[Cells, str]:
    if hints.header_row in (None, 1) and hints.decimal != "," and (cells := plain_cells(file, hints.as_text)):
        return cells, file.unit(len(cells.table) + 1)
    grid = file.grid()
    unit = file.unit(len(grid))
    return table_in(
        grid, hints.header_row, hints.wanted, lambda row: f"{unit} {row} of {file.title}", file.is_bare()
    ), unit


def _if_present(role: Any, raw: Raw) -> Any:
    for name in _listed(role):
        if isinstance(name, IfPresent) and raw.form.find(name) is None:
            raw.form.notes.append(f"the model was fitted with a column {name!r}, which {raw.form.title} does not have")
            return None
    return str(role) if isinstance(role, str) else role


def _listed(*given: Any) -> list[str]:
    groups = ([names] if isinstance(names, str) else names for names in given if isinstance(names, Iterable))
    return [name for names in groups for name in names if isinstance(name, str)]


def _parquet_table(content: bytes, title: str) -> pl.DataFrame:
    try:
        scan = pl.scan_parquet(io.BytesIO(content))
        n_cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        if n_cells > source.size_limit(content):
            raise DataError(f"{title} has {n_cells:,} cells, over the limit for its size; read it in shards, by a glob")
        return scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"cannot read {title} as Parquet: {error}") from None
