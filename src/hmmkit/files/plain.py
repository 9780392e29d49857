"""The usual CSV, which a program wrote: names on the first line and nothing but data below.

Polars can then parse its numbers directly, which proves that there is no title, comment, total or stray word to look
for. Any other file gets None, and is read as a grid of text, with the same result.
"""

import csv
import re
import unicodedata
from functools import partial
from typing import Any

import polars as pl

from hmmkit.files.cells import MISSING, VOTING_CELLS
from hmmkit.files.delimited import Delimited
from hmmkit.files.form import Cells, folded
from hmmkit.files.grids import NUMERIC, SUMMARY, TOP_ROWS
from hmmkit.files.text_columns import tidied

NAME = re.compile(r"(?!sep=)[\w(\[%$][^\s\0]*( [^\s\0]+)*")
# These match a column's first cells, one on each line.
INTEGERS = re.compile(r"((-?\d{1,19}|NA)?\n)+", re.ASCII)
FLOATS = re.compile(r"((-?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|NA|NaN|nan)?\n)+", re.ASCII)
# In text, these may show that a point in a number marks thousands.
COMMA_STYLE = re.compile(r"\d,|,\d|\.\d{3}\.")


def plain_cells(file: Delimited, as_text: set[str]) -> Cells | None:
    """Columns whose folded names are in `as_text` are left as text, like all that do not hold plain numbers."""
    if (schema := _schema(file, as_text)) is None:
        return None
    content, (separator, quote, _) = file.content, file.dialect
    parse = partial(pl.read_csv, content, has_header=False, skip_rows=1, separator=separator, quote_char=quote)
    numeric = [name for name, kind in schema.items() if kind is not pl.String]
    try:
        table = parse(schema=schema, null_values=dict.fromkeys(numeric, "NA") if b"N" in content else None)
    except pl.exceptions.PolarsError:
        return None
    words = [table[name] for name in schema if name not in numeric]
    voters = {cell for column in words for cell in set(column.slice(0, VOTING_CELLS // table.width + 2).to_list())}
    if COMMA_STYLE.search("\n".join(filter(None, voters))):
        return None
    if not file.is_bare():
        table = pl.DataFrame([column if column.name in numeric else tidied(column) for column in table])
    # A column with no gap shows that no row is empty. One of text could still hold a comment.
    full = [column.name for column in table if not column.null_count()]
    if not full or (set(full).isdisjoint(numeric) and (b"# " in content or b"`" in content)):
        return None
    return Cells(table, range(2, len(table) + 2), [], partial(_as_written, parse, list(schema)))


def _as_written(parse: Any, names: list[str]) -> pl.DataFrame:
    return pl.DataFrame(list(map(tidied, parse(schema=dict.fromkeys(names, pl.String)))))


def _schema(file: Delimited, as_text: set[str]) -> dict[str, Any] | None:
    (separator, quote, _), content = file.dialect, file.content
    # Beside semicolons, a point may mark thousands.
    if separator not in ",\t|" or not file.suits_polars or not content.startswith(file.lines[0].encode()):
        return None
    if SUMMARY.search(content[content.rfind(b"\n", 0, -1) + 1 :].decode()):
        return None
    try:
        quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        names, *rows = csv.reader(file.lines[:TOP_ROWS], delimiter=separator, quotechar=quote, quoting=quoting)  # type: ignore[arg-type]
    except csv.Error:
        return None
    # pandas and R leave the column of row names without a name.
    names[0] = names[0] or "column1"
    if set(map(len, rows)) != {len(names)} or len(set(names)) < len(names) or not all(map(_is_name, names)):
        return None
    schema: dict[str, Any] = {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        top = "\n".join(cells) + "\n"
        numeric = FLOATS.fullmatch(top) and top.strip("\nNAan") and not (as_text and folded(name) in as_text)
        schema[name] = pl.String if not numeric else pl.Int64 if INTEGERS.fullmatch(top) else pl.Float64
    begins_with_a_number = any(
        kind is not pl.String and NUMERIC.match(cell) for kind, cell in zip(schema.values(), rows[0], strict=True)
    )
    return schema if begins_with_a_number else None


def _is_name(cell: str) -> bool:
    plain = NAME.fullmatch(cell) and unicodedata.is_normalized("NFC", cell)
    return bool(plain and cell not in MISSING and not NUMERIC.fullmatch(cell))
