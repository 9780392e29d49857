"""Tables to files, in the format that the name asks for."""

import io
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from hmmkit.core.atomic import FilePath, replacing
from hmmkit.core.errors import DataError
from hmmkit.files.formats import SUFFIXES
from hmmkit.files.source import COMPRESSIONS

# Text that a spreadsheet would run, unless it is a number. Punctuation alone, such as "--", is left as it is.
FORMULA = r"^\s*[=+@-].*\w"
NUMBER = r"^[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?%?$|^[-+]inf$"
BLOCK_ROWS = 200_000
SHEET_ROWS = 1_048_575


def format_for(path: FilePath) -> tuple[str, str | None]:
    """The format that a name asks for (csv, tsv, parquet, jsonl, json or xlsx), and the module that compresses it."""
    name = Path(str(path).lower())
    module = COMPRESSIONS.get(name.suffix, (None,))[0]
    suffix = (Path(name.stem) if module else name).suffix
    if suffix in (".zip", *SUFFIXES["xlsx"][1:], *SUFFIXES["fasta"]):
        raise DataError(f"cannot write a {suffix} file; use .csv, .tsv, .parquet, .jsonl or .xlsx")
    known = {".tsv": "tsv", ".tab": "tsv", ".pq": "parquet", ".ndjson": "jsonl"}
    return known.get(suffix, suffix[1:] if suffix in (".parquet", ".jsonl", ".json", ".xlsx") else "csv"), module


def _inert(text: Any) -> Any:
    runs = text.str.contains(FORMULA) & ~text.str.contains(NUMBER)
    return pl.when(runs).then("'" + text).otherwise(text)


def flattened(table: pl.DataFrame) -> pl.DataFrame:
    """With the values that a cell cannot hold, such as lists, as text."""
    odd = [c for c in table if c.dtype.is_nested() or c.dtype in (pl.Binary, pl.Duration, pl.Object)]
    return table.with_columns(
        pl.Series(c.name, [v if v is None else str(v) for v in c.to_list()], pl.String) for c in odd
    )


def write_csv(table: pl.DataFrame, file: Any, separator: str = ",") -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe, which `read` takes off again."""
    table = flattened(table)
    names = pl.DataFrame({"name": table.columns}).select(_inert(pl.col("name"))).to_series()
    text = [i for i, dtype in enumerate(table.dtypes) if dtype in (pl.String, pl.Categorical, pl.Enum)]
    # In blocks, and through Python's own file, so that Ctrl-C, a closed pipe and a full disk raise as usual.
    for begin in range(0, max(len(table), 1), BLOCK_ROWS):
        block, content = table.slice(begin, BLOCK_ROWS), io.BytesIO()
        block = block.with_columns(_inert(pl.nth(i).cast(pl.String)).alias(table.columns[i]) for i in text)
        block.columns = names.to_list()
        block.write_csv(content, separator=separator, include_header=not begin)
        file.write(content.getbuffer())


def _write_workbook(table: pl.DataFrame, file: Any) -> None:
    from xlsxwriter import Workbook

    if len(table) > SHEET_ROWS:
        raise DataError(f"a sheet holds {SHEET_ROWS:,} rows, not {len(table):,}; write .csv or .parquet")
    as_text = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "remove_timezone": True,
        "nan_inf_to_errors": True,
    }
    with Workbook(file, {**as_text, "in_memory": True}) as book:
        sheet = book.add_worksheet()
        for j, column in enumerate(flattened(table).fill_nan(None)):
            shown = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}.get(
                column.dtype.base_type()
            )
            style = shown and book.add_format({"num_format": shown})
            sheet.set_column(j, j, max(len(column.name), len(shown or ""), 8) + 2)
            sheet.write_string(0, j, column.name)
            for i, value in enumerate(column.to_list(), 1):
                # `write` would take text in braces for an array formula, whatever the options say.
                (sheet.write_string if isinstance(value, str) else sheet.write)(i, j, value, style)
        sheet.freeze_panes(1, 0)


def write_table(table: pl.DataFrame, path: FilePath) -> None:
    """The file is replaced in one step, so that it is never left half written."""
    format, module = format_for(path)
    with replacing(path) as raw, import_module(module).open(raw, "wb") if module else nullcontext(raw) as file:
        if format in ("csv", "tsv"):
            write_csv(table, file, "\t" if format == "tsv" else ",")
            return
        content = io.BytesIO()
        writers: dict[str, Any] = {
            "parquet": table.write_parquet,
            "jsonl": table.write_ndjson,
            "json": table.write_json,
        }
        writers.get(format, lambda file: _write_workbook(table, file))(content)
        file.write(content.getbuffer())
