"""What columns of text hold: numbers in any ordinary spelling, dates, truth values or symbols."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from hmmkit.core.data.dates import iso_times, parsed_times
from hmmkit.core.data.keys import Keys
from hmmkit.core.errors import DataError
from hmmkit.files.form import FileForm, folded
from hmmkit.files.text_columns import by_cell, counts_of, distinct_cells, sample_of

# These mean a missing value in any column but one of ids or of words. The second group does so among numbers.
MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
MISSING = (*MARKERS, "na", "n.a.", "Null", "None", "none", "<NA>", "NaT", "\\N", "-", "--", "–", "—", ".", "?")  # noqa: RUF001
# A column of text with more distinct values than this holds words, among which "NA" is one.
FEW_SYMBOLS = 50
# The decimal mark is judged from this many cells at the top of a table.
VOTING_CELLS = 20_000
DATE = re.compile(
    r"(?i)(\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}|\d{4}[-/M]\d\d$|\d\d/\d{4}$|\d{4}\W?Q[1-4]|Q[1-4]\W?\d{4}|\d\d?:\d\d"
    r"|.{0,16}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d)"
)
# A whole number, in which `{0}` may set off groups of three digits, then perhaps a decimal mark `{1}`.
NUMBER = r"^[-+]?(\d{{1,3}}(\{0}\d{{2,3}})*\{0}\d{{3}}|\d*)(\{1}\d*)?([eE][-+]?\d+)?$"
SPELLINGS = {".": NUMBER.format(",", "."), ",": NUMBER.format(".", ",")}
EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
Place = Callable[[int], str]


def _undressed(text: pl.Series) -> pl.Series:
    """Without currency signs and spaces between thousands, and with any minus sign plain and in front."""
    if not text.str.contains(r"[^-+0-9.,]|-$").any():
        return text
    text = text.str.normalize("NFKC").str.replace("[−–]", "-").str.replace_all(r"\s*[$€£¥₹]\s*", "")  # noqa: RUF001
    text = text.str.replace_all(r"[ '’](\d{3})\b", "$1")  # noqa: RUF001
    return text.str.replace(r"^\(([\d.,]+)\)$", "-$1").str.replace(r"^([\d.,]+)-$", "-$1")


def _votes(text: pl.Series) -> dict[str, int]:
    """For each decimal mark, the cells that only it can explain."""
    fits = {
        mark: text.str.contains(pattern) & ~text.str.contains(r"^[-+]?0\d*[.,]\d{3}[.,]")
        for mark, pattern in SPELLINGS.items()
    }
    small = text.str.contains(r"^[-+]?0[.,]\d")
    return {
        mark: int(((fits[mark] & ~fits[other]) | (small & text.str.contains(mark, literal=True))).sum())
        for mark, other in (".,", ",.")
    }


def decimal_mark(cells: pl.DataFrame) -> str | None:
    """The mark that a table's numbers use, if any of its first rows shows it."""
    top = cells.head(max(VOTING_CELLS // max(cells.width, 1), 2))
    votes = _votes(_undressed(pl.concat(list(top), rechunk=True))) if top.width else {}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


class Typist:
    """Types the columns of one table. `faults` holds why a column cannot be used, to be raised only if it is."""

    def __init__(self, raw: FileForm, stated_mark: str | None, separator: str | None, date_format: str | None) -> None:
        self.raw, self.stated, self.separator, self.date_format = raw, stated_mark, separator, date_format
        self.faults: dict[str, str] = {}
        self.notes: list[str] = []
        # Columns of numbers that were spelled in a way that other programs would not read, and columns of dates.
        self.respelled: set[str] = set()
        self.dated: set[str] = set()

    @cached_property
    def mark(self) -> str | None:
        return self.stated or decimal_mark(self.raw.written.select(pl.col(pl.String)))

    def typed(self, text: pl.Series, place: Place, is_time: bool = False) -> pl.Series:
        def where(row: int) -> str:
            return f"{place(row)}, column {text.name!r}"

        sample = sample_of(text)
        try:
            if _mostly(sample, DATE.match) or (is_time and self.date_format):
                self.dated.add(text.name)
                return self._times(text, where)
            numeric = not sample or _mostly(sample, lambda cell: cell in MISSING or re.match(r"\W*\d", cell))
            if numeric and (numbers := self._numbers(text, where)) is not None:
                marked = text.filter(numbers.is_null()).unique() if numbers.null_count() > text.null_count() else ()
                if unusual := set(marked) - {None, *MARKERS}:
                    self.notes.append(f"{min(unusual)!r} in column {text.name!r} was read as a missing value")
                return numbers
            return self._symbols(text, where)
        except DataError as error:
            self.faults[text.name] = str(error)
            return text

    def ids(self, text: pl.Series, place: Place) -> pl.Series:
        """Integers only if that loses nothing: 007 is not 7."""
        if (text[0] or "0").lstrip("-").isdigit():
            cells = text if len(text) < 10_000 else text[Keys.of_text(text).run_starts()]
            if cells.cast(pl.Int64, strict=False).cast(pl.String).equals(cells):
                return text.cast(pl.Int64)
        _refuse_slips(text, counts_of(text), lambda row: f"{place(row)}, column {text.name!r}")
        return text

    def _times(self, text: pl.Series, where: Place) -> pl.Series:
        cells, codes = distinct_cells(text)

        def place(cell: int) -> str:
            return where(cell if codes is None else int(np.argmax(codes == cell)))

        times = None if self.date_format else iso_times(cells)
        if times is None:
            times = pl.Series(parsed_times(cells.replace(list(MISSING), None), place, self.date_format))
        return (times if codes is None else times[codes]).alias(text.name)

    def _numbers(self, text: pl.Series, where: Place) -> pl.Series | None:
        if (plain := _cast(text)).null_count() == text.null_count() and self._point_is_decimal(text, plain):
            return plain
        given = text.replace(list(MISSING), None)
        if (plain := _cast(given)).null_count() == given.null_count() and self._point_is_decimal(given, plain):
            return plain
        if self.mark == "," and not given.str.contains(".", literal=True).any():
            plain = _cast(given.str.replace(",", ".", literal=True))
            if plain.null_count() == given.null_count():
                self.respelled.add(text.name)
                return plain
        bare, unit = _without_unit(by_cell(given, _undressed))
        mark = self._mark_of(bare, text, where)
        spelled = bare.str.replace_all("." if mark == "," else ",", "", literal=True).str.replace(",", ".")
        numbers = _cast(spelled.zip_with(bare.str.contains(SPELLINGS[mark]), bare.str.replace_all(r"[.,]", "?")))
        if not (bad := (numbers.is_null() & given.is_not_null()).arg_true()).is_empty():
            if len(bad) > numbers.count():
                return None
            raise DataError(
                f"{where(bad[0])}: {text[bad[0]]!r:.60} is not a number, as the rest of the column is. Correct or "
                "empty the cell or, if the column holds symbols, read it as text (text=, or --text)"
                + ". If this row holds the names, say so (header_row=, or --header-row)"
                * (bad[0] == 0)
            )
        self.respelled.add(text.name)
        return numbers / 100 if unit == "%" else numbers

    def _point_is_decimal(self, text: pl.Series, numbers: pl.Series) -> bool:
        if numbers.dtype.is_integer():
            return True
        return self.mark != "," and (self.mark == "." or self.separator != ";" or not _could_be_thousands(text))

    def _mark_of(self, bare: pl.Series, text: pl.Series, where: Place) -> str:
        votes = _votes(bare)
        if self.mark and (self.stated or not any(votes.values())):
            return self.mark
        unsure = bare.str.contains(EITHER).arg_true()
        if any(votes.values()) or unsure.is_empty():
            return max(votes, key=votes.__getitem__)
        # Spreadsheets separate with semicolons just where the comma is the decimal mark, and the other way round.
        mark, grouped = "," if "," in bare[unsure[0]] else ".", _could_be_thousands(bare)
        if mark == "," and grouped != (self.separator == ";"):
            return "." if grouped else ","
        if mark == "." and not (grouped and self.separator == ";"):
            return mark
        raise DataError(
            f"{where(unsure[0])}: in {text[unsure[0]]!r} the {mark!r} could mark decimals or thousands, and no other "
            "number says which. Give the decimal mark (decimal=, or --decimal)"
        )

    def _symbols(self, text: pl.Series, where: Place) -> pl.Series:
        if text.slice(0, 10_000).n_unique() > FEW_SYMBOLS + 1 or len(counts := counts_of(text)) > FEW_SYMBOLS:
            return text
        if marked := sorted(counts.keys() & set(MARKERS)):
            self.notes.append(f"{marked[0]!r} in column {text.name!r} was read as a missing value")
            text, counts = text.replace(marked, None), {key: n for key, n in counts.items() if key not in marked}
        if counts and {key.lower() for key in counts} <= {"true", "false"}:
            return text.str.to_lowercase() == "true"
        if len(counts) <= len(text) / 2:
            _refuse_slips(text, counts, where)
        return text


def _mostly(sample: list[str], test: Callable[[str], Any]) -> bool:
    return sum(map(bool, map(test, sample))) >= len(sample) / 2 > 0


def _cast(text: pl.Series) -> pl.Series:
    if text.head(100).cast(pl.Int64, strict=False).null_count() == text.head(100).null_count():
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return whole
    return text.cast(pl.Float64, strict=False)


def _could_be_thousands(text: pl.Series) -> bool:
    """Whether small whole numbers mix with ones like 1.200. Decimals are written to a fixed width, or trimmed."""
    small, either = text.str.contains(r"^[-+]?\d{1,3}$"), text.str.contains(EITHER)
    return bool(small.any() and either.any() and (small | either).all())


def _without_unit(text: pl.Series) -> tuple[pl.Series, str | None]:
    """A percent sign, or a unit after a space, if every cell has the same one."""
    units = text.str.extract(r"\d(\s?%| [^\d\s]\S{0,11})$").str.strip_chars()
    if units.null_count() > text.null_count() or units.drop_nulls().n_unique() != 1:
        return text, None
    unit = units.drop_nulls()[0]
    return text.str.strip_suffix(unit).str.strip_chars(), unit


def _refuse_slips(text: pl.Series, counts: dict[str, int], where: Place) -> None:
    """A value typed once or twice in another way would quietly become a sequence or a symbol of its own."""
    usual: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        other = usual.setdefault(folded(value).removesuffix(".") if len(value) > 1 else value, value)
        if other != value and counts[value] < counts[other] and counts[value] <= max(1, counts[other] / 20):
            raise DataError(
                f"{where((text == value).arg_true()[0])}: {value!r} is elsewhere written {other!r}. Correct it or, "
                "if they do differ, read the column as it is (text=, or --text)"
            )
