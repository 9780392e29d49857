"""JSON Lines, or one JSON array of objects."""

import json
import re
from typing import Any

import numpy as np
import polars as pl

from hmmkit.core.data.copying import in_blocks
from hmmkit.core.errors import DataError
from hmmkit.files.form import Cells, folded
from hmmkit.files.text_columns import tidied

MAX_CELLS = 20_000_000


def json_cells(content: bytes, title: str) -> tuple[Cells, str]:
    """A column for each key, and what its rows are called. Nested values are kept as their JSON text."""
    content = re.sub(rb"```(jsonl?)?", b"", content) if content.startswith(b"```") else content
    if (table := _flat_table(content)) is not None:
        return Cells(table, None, []), "line"
    text = content.decode()
    lines = text.split("\n")
    numbers = [n for n, line in enumerate(lines, 1) if line and not line.isspace()]
    first = lines[numbers[0] - 1].strip() if numbers else ""
    whole = first.startswith("[") and (len(numbers) == 1 or not first.endswith("]"))
    try:
        # Parsed at once, since a call for each line takes several times as long.
        rows = json.loads(text if whole else "[" + ",\n".join(lines[n - 1].rstrip().rstrip(",") for n in numbers) + "]")
    except json.JSONDecodeError as error:
        line = error.lineno if whole else numbers[error.lineno - 1]
        raise DataError(f"line {line} of {title} is not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise DataError(f"{title} has values nested hundreds deep, or numbers thousands of digits long") from None
    if not whole and len(rows) != len(numbers):
        raise DataError(f"{title} must have one JSON value on each line")
    cells = Cells(_table(rows, title), None if whole else pl.Series(numbers), [])
    return cells, "item" if whole else "line"


def _flat_table(content: bytes) -> pl.DataFrame | None:
    """The usual file, of flat objects with the same few keys, which Polars parses many times faster. Else None."""
    n_lines = _count(content, "\n") + (not content.endswith(b"\n"))
    if n_lines < 1000 or b"[" in content or _count(content, "{") != n_lines:
        return None
    try:
        table = pl.read_ndjson(content, infer_schema_length=100)
    except pl.exceptions.PolarsError:
        return None
    if len(table) != n_lines or not set(table.dtypes) <= {pl.Int64, pl.Float64, pl.String, pl.Boolean}:
        return None
    # Polars passes over keys that it did not meet early on, so all of the file's keys must be accounted for.
    keys = (content.count(f"{json.dumps(c.name)}:".encode()) if c.null_count() else n_lines for c in table)
    if (n_keys := sum(keys)) != _count(content, ":") and n_keys != content.count(b'":'):
        return None
    return pl.DataFrame([tidied(column) if column.dtype == pl.String else column for column in table])


def _count(content: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    return sum(in_blocks(lambda begin, end: np.count_nonzero(codes[begin:end] == ord(character)), len(codes)))


def _as_record(row: Any) -> dict[str, Any]:
    if isinstance(row, list):
        return {f"column{position}": value for position, value in enumerate(row, 1)}
    return row if isinstance(row, dict) else {"column1": row}


def _table(rows: list[Any], title: str) -> pl.DataFrame:
    rows = rows if set(map(type, rows)) == {dict} else list(map(_as_record, rows))
    keys = dict.fromkeys(key for shape in dict.fromkeys(map(tuple, rows)) for key in shape)
    if len(keys) * len(rows) > max(MAX_CELLS, 10 * sum(map(len, rows))):
        raise DataError(f"{title} is not a table: its {len(rows):,} rows have {len(keys):,} different keys")
    columns: dict[str, tuple[str, list[Any]]] = {}
    for key in keys:
        name, values = key.strip(), [row.get(key) for row in rows]
        usual, earlier = columns.get(folded(key), (name, []))
        # A key that some rows spell in another way is still the same column.
        if earlier and not any(usual in row and key in row for row in rows):
            columns[folded(key)] = (
                usual,
                [new if old is None else old for old, new in zip(earlier, values, strict=True)],
            )
        else:
            columns[f"{len(columns)} " if earlier else folded(key)] = key if earlier else name, values
    return pl.DataFrame({name: _column(values) for name, values in columns.values()})


def _column(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({bool}, {float}, {int, float}) or (
        kinds == {int} and max(map(abs, filter(None, values)), default=0) < 2**63
    ):
        return pl.Series(values, dtype=pl.Float64 if float in kinds else None, strict=False)
    text = (v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    # JSON can spell half of a surrogate pair, which no table can hold.
    return tidied(pl.Series([v and v.encode(errors="replace").decode() for v in text], dtype=pl.String))
