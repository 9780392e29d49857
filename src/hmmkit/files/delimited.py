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

SAMPLE_BYTES, SAMPLE_LINES = 2**20, 200
MAX_COLUMNS = 20_000
# A grid may have this many cells, or two for each character of its text, if that is more.
MAX_CELLS = 20_000_000
SPACED = re.compile(r"(?<!\S)[-+]?[\d.]+(e[-+]?\d+)? +[-+]?[\d.]+(e[-+]?\d+)?(?!\S)|^ *\S+ +[-+]?[\d.]+ *$")


class Dialect(NamedTuple):
    separator: str = ","
    quote: str | None = '"'
    escape: str | None = None


def sample_lines(content: bytes) -> list[str]:
    """The first lines that are not blank."""
    for size, most in ((SAMPLE_BYTES // 32, SAMPLE_LINES), (SAMPLE_BYTES, 10 * SAMPLE_LINES)):
        *lines, rest = content[:size].decode(errors="ignore").split("\n", most)
        lines = list(
            filter(str.strip, lines if len(lines) == most or (lines and len(content) > size) else [*lines, rest])
        )
        if len(lines) >= SAMPLE_LINES:
            break
    return lines[:SAMPLE_LINES]


def _most_hold(lines: list[str], mark: str) -> bool:
    return sum([mark in line for line in lines]) > len(lines) / 2


def _sniffed(sample: str) -> tuple[str, str, str | None]:
    """The separator, the quote and the escape."""
    import duckdb

    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:  # type: ignore[arg-type]
        (file := Path(folder, "sample.csv")).write_text(sample + "\n", "utf-8")
        query = "select Delimiter, Quote, Escape from sniff_csv(?, null_padding = true, strict_mode = false)"
        try:
            return database.execute(query, [str(file)]).fetchall()[0]
        except duckdb.Error:
            return "\t" if _most_hold(sample.split("\n"), "\t") else ",", '"', None


def dialect_of(lines: list[str], separator: str | None = None) -> Dialect:
    lines = [line for line in lines if line[0] != "#"] or lines
    sample = "\n".join(lines)
    # An apostrophe is a quote only where every one of them is round a whole cell.
    single = "'" in sample and "'" not in re.sub(r"(?m)(^|[,;|\t] ?)'[^'=+@\n-][^'\n]*'(?=[,;|\t]|$)", "", sample)
    sample = sample if single else sample.replace("'", "")
    # Decimal commas would pass for separators: those of a table with semicolons, and those of a lone column.
    lone = "," in sample and "," not in lines[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", x) for x in lines[1:])
    if lone or (";" in sample and _most_hold(lines, ";")):
        sample = re.sub(r"(?<=\d),(?=\d)", ".", sample)
    # The sniffer takes 20 ms, so it is asked only where there is a choice.
    marks = [mark for mark in ",;|\t" if mark in sample] or [","]
    found, quote, escape = _sniffed(sample) if marks[1:] or single or '\\"' in sample else (marks[0], '"', None)
    if separator is None and not (found in sample and _most_hold(sample.split("\n"), found)):
        # One column, unless spaces set off numbers.
        spaced = len(lines[0].split()) > 1 and sum(bool(SPACED.search(line)) for line in lines) > len(lines) / 2
        found = " " if spaced else found if found in sample else "\t"
    return Dialect(separator or found, "'" if single and quote == "'" else '"', "\\" if escape == "\\" else None)


def _is_unquoted(content: bytes, dialect: Dialect) -> bool:
    """Whether quotes are ordinary characters, as in word lists: some never close, yet all lines have equal cells."""
    mark, quote, text = re.escape(dialect.separator), dialect.quote, content.decode()
    if not pl.Series([text]).str.contains(rf"(?m)(^|{mark}){quote}([^{mark}\n]*[^{quote}{mark}\n])?({mark}|$)")[0]:
        return False
    lines = pl.Series(text.split("\n"))
    return lines.filter(lines != "").str.count_matches(dialect.separator, literal=True).n_unique() == 1


class Delimited:
    """A file's content, in UTF-8, and its dialect."""

    def __init__(self, content: bytes, separator: str | None, title: str) -> None:
        if not (lines := sample_lines(content)):
            raise DataError(f"{title} has no table: its first thousands of lines are empty")
        if separator is not None and len(separator := separator.replace("\\t", "\t").replace("tab", "\t")) != 1:
            raise DataError(f"the separator must be one character, not {separator!r}")
        if declared := re.fullmatch(r'"?sep=(.)"?', lines[0]):
            separator, content = separator or declared[1], content.replace(lines[0].encode(), b"", 1)
        separator, quote, escape = dialect = dialect_of(lines, separator)
        if separator == " ":
            content = re.sub(
                rb"(?m)^ +| +$", b"", re.sub(b"  +", b" ", re.sub(rb"\A# *(?=.*\n *[-+\d])", b"", content))
            )
        if not quote or quote.encode() not in content or _is_unquoted(content, dialect):
            dialect = dialect._replace(quote=None)
        self.content, self.lines, self.dialect, self.title = content, lines, dialect, title
        strict = not dialect.quote or (not escape and f"{separator} {quote}".encode() not in content)
        self.suits_polars = strict and separator.isascii()
        # The spare column catches rows that have too many cells.
        self.width = width = max([line.count(separator) for line in lines]) + 2
        if width > MAX_COLUMNS or (width > 8 and width * content.count(b"\n") > max(MAX_CELLS, 2 * len(content))):
            raise DataError(
                f"{title} has a line with {width - 1:,} cells, over {MAX_COLUMNS:,} or far more than the rest"
            )

    def is_bare(self) -> bool:
        """Whether no cell below the first line needs tidying."""
        below, marks = self.content.find(b"\n"), b" \t\"'\0".replace(self.dialect.separator.encode(), b"")
        return self.content.isascii() and all(self.content.find(mark, below) < 0 for mark in marks)

    def unit(self, n_rows: int) -> str:
        """A cell with a line break in it puts an editor's lines out of step with a spreadsheet's rows."""
        return "line" if not self.dialect.quote or n_rows >= self.content.count(b"\n") else "row"

    def grid(self) -> pl.DataFrame:
        """A row of text for each record, blank ones too so that rows keep their numbers."""
        (separator, quote, _), names = self.dialect, list(map(str, range(self.width)))
        if self.suits_polars:
            with suppress(pl.exceptions.ComputeError):
                content = f"{separator.join(names)}\n".encode() + self.content
                return pl.read_csv(
                    content, infer_schema=False, separator=separator, quote_char=quote, truncate_ragged_lines=True
                )
        return _loosely_quoted(self.content.decode(), self.dialect, names, self.title)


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
