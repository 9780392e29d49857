"""CSV and its relatives, as a grid of text."""

import csv
import io
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hmmkit.core.errors import DataError

SAMPLE_CHARACTERS, SAMPLE_LINES = 2**20, 200
MAX_COLUMNS = 20_000
# A grid may have this many cells, or two for each character of its text, if that is more.
MAX_CELLS = 20_000_000


class Dialect(NamedTuple):
    separator: str = ","
    quote: str | None = '"'
    escape: str | None = None


def sample_lines(text: str) -> list[str]:
    return [
        line for line in text[:SAMPLE_CHARACTERS].split("\n", 10 * SAMPLE_LINES)[: 10 * SAMPLE_LINES] if line.strip()
    ][:SAMPLE_LINES]


def _most(lines: list[str], pattern: str) -> bool:
    return sum(bool(re.search(pattern, line)) for line in lines) > len(lines) / 2


def sniffed(lines: list[str], separator: str | None = None) -> Dialect:
    import duckdb

    lines = [line for line in lines if not line.startswith("#")] or lines
    sample = "\n".join(lines)
    # An apostrophe is a quote only where every one of them is round a whole cell.
    single = "'" in sample and "'" not in re.sub(r"(?m)(^|[,;|\t] ?)'[^'=+@\n-][^'\n]*'(?=[,;|\t]|$)", "", sample)
    sample = sample if single else sample.replace("'", "")
    # Decimal commas would pass for separators: those of a table with semicolons, and those of a lone column.
    if _most(lines, ";") or ("," not in lines[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", x) for x in lines[1:])):
        sample = re.sub(r"(?<=\d),(?=\d)", ".", sample)
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:  # type: ignore[arg-type]
        (file := Path(folder, "sample.csv")).write_text(sample + "\n", "utf-8")
        query = "select Delimiter, Quote, Escape from sniff_csv(?, null_padding = true, strict_mode = false)"
        try:
            found, quote, escape = database.execute(query, [str(file)]).fetchall()[0]
        except duckdb.Error:
            found, quote, escape = "\t" if _most(lines, "\t") else ",", '"', None
    if separator is None and not _most(sample.split("\n"), re.escape(found)):
        # One column, unless spaces set off numbers.
        spaced = _most(lines, r"(?<!\S)[-+]?[\d.]+(e[-+]?\d+)? +[-+]?[\d.]+(e[-+]?\d+)?(?!\S)|^ *\S+ +[-+]?[\d.]+ *$")
        spaced &= len(lines[0].split()) > 1
        found = " " if spaced else found if found in sample else "\t"
    return Dialect(separator or found, "'" if single and quote == "'" else '"', "\\" if escape == "\\" else None)


def _is_unquoted(text: str, dialect: Dialect) -> bool:
    """Whether quotes are ordinary characters, as in word lists: some never close, yet all lines have equal cells."""
    mark, quote = re.escape(dialect.separator), dialect.quote
    lines = pl.Series(text.split("\n"))
    if not lines.str.contains(rf"(^|{mark}){quote}([^{mark}]*[^{quote}{mark}])?({mark}|$)").any():
        return False
    counts = lines.filter(lines != "").str.count_matches(dialect.separator, literal=True)
    return counts.n_unique() == 1


def delimited_grid(text: str, separator: str | None, title: str) -> tuple[pl.DataFrame, str]:
    """A row for each record, blank ones too so that rows keep their numbers, and the separator."""
    if not (lines := sample_lines(text)):
        raise DataError(f"{title} has no table: its first thousands of lines are empty")
    if separator is not None and len(separator := separator.replace("\\t", "\t").replace("tab", "\t")) != 1:
        raise DataError(f"the separator must be one character, not {separator!r}")
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0]):
        separator, text = separator or declared[1], text.replace(lines[0], "", 1)
    dialect = sniffed(lines, separator)
    if dialect.separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", re.sub(" +", " ", re.sub(r"\A# *(?=.*\n *[-+\d])", "", text)))
    if not dialect.quote or dialect.quote not in text or _is_unquoted(text, dialect):
        dialect = dialect._replace(quote=None)
    # The spare column catches rows that have too many cells.
    width = max(line.count(dialect.separator) for line in lines) + 2
    if width > MAX_COLUMNS or (width > 8 and width * text.count("\n") > max(MAX_CELLS, 2 * len(text))):
        raise DataError(f"{title} has a line with {width - 1:,} cells, over {MAX_COLUMNS:,} or far more than the rest")
    names = list(map(str, range(width)))
    plain = not dialect.quote or (not dialect.escape and f"{dialect.separator} {dialect.quote}" not in text)
    if plain and dialect.separator.isascii():
        with suppress(pl.exceptions.ComputeError):
            content = f"{dialect.separator.join(names)}\n{text}".encode()
            options = {"separator": dialect.separator, "quote_char": dialect.quote, "truncate_ragged_lines": True}
            return pl.read_csv(content, infer_schema=False, **options), dialect.separator  # type: ignore[arg-type]
    return _loosely_quoted(text, dialect, names, title), dialect.separator


def _loosely_quoted(text: str, dialect: Dialect, names: list[str], title: str) -> pl.DataFrame:
    """Polars is many times faster, but takes no space before a quote, stray quote or backslash, and names no line."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=dialect.separator,
        quotechar=dialect.quote or '"',
        escapechar=dialect.escape,
        skipinitialspace=True,
        strict=True,
    )
    rows, begins = [], 1
    try:
        for row in reader:
            rows.append([cell or None for cell in row[: len(names)]] + [None] * (len(names) - len(row)))
            begins = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {begins} of {title}: a quote is out of place, or never closed ({error})") from None
    return pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
