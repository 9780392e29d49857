"""The two kinds of line that `watch` reads and writes. Blocks are handled whole, since a feed may be fast."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from hmmkit.core.errors import DataError
from hmmkit.files.form import matching
from hmmkit.files.writing import FORMULA, NUMBER

# From this many rows on, Polars writes numbers faster than Python does.
MANY_ROWS = 100


def _inert(cell: str) -> str:
    return f"'{cell}" if re.match(FORMULA, cell) and not re.match(NUMBER, cell.strip()) else cell


def _number_lines(numbers: Any, separator: str, **columns: Any) -> str:
    import polars as pl

    table = pl.DataFrame({name: pl.Series(values, dtype=pl.String) for name, values in columns.items()})
    table = table.hstack(pl.DataFrame(numbers, orient="row").fill_nan(None))
    return table.write_csv(include_header=False, separator=separator, quote_style="never")


class Delimited:
    """CSV. The answer repeats each line, with the same separator."""

    def __init__(self, line: str) -> None:
        self.separator = next((mark for mark in "\t;,|" if mark in line), ",")
        self.first = [cell.strip() for cell in self._quoted_cells(line)]
        self.names = self.first
        mark = re.escape(self.separator)
        # A sign that begins a cell, but not a number.
        self._risky = re.compile(rf'[=+@-](?<![^{mark}\s"].)(?![\d.]+(?:[eE][-+]?\d+)?(?:{mark}|\n|$))')

    def _quoted_cells(self, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True, strict=True)) or [""]
        except csv.Error as error:
            if self.separator == "\t":  # often written with no quoting, so that a quote is a word like any other
                return line.split("\t")
            raise DataError(f"a quote is out of place ({error})") from None

    def joined(self, cells: Sequence[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self.separator, lineterminator="\n").writerow(map(_inert, cells))
        return text.getvalue()[:-1]

    def heading(self, added: list[str], states: list[str]) -> str:
        self._states = [self.joined([state]) for state in states]
        self._template = self.separator.join(["%s"] * (len(added) + 1)) + "\n"
        return self.joined([*self.names, *added]) + "\n"

    def parse(self, lines: list[str], wanted: list[str]) -> tuple[list[str], list[Sequence[Any]]]:
        """The lines to repeat, and the cells of the wanted columns."""
        width, separator = len(self.names), self.separator
        # In a lone column an empty line is a missing value.
        lines = lines if width == 1 else list(filter(str.strip, lines))
        text = "\n".join(lines)
        if '"' in text or self._risky.search(text):
            rows = list(map(self._quoted_cells, lines))
            lines, cells = list(map(self.joined, rows)), [cell for row in rows for cell in (*row, "\n")][:-1]
        else:
            cells = text.replace("\n", f"{separator}\n{separator}").split(separator) if lines else []
        if lines and (len(cells) != len(lines) * (width + 1) - 1 or set(cells[width :: width + 1]) - {"\n"}):
            raise DataError(f"it has {len(cells)} cells, where the first line had {width}")
        return lines, [cells[self.names.index(name) :: width + 1] for name in wanted]

    def plain_cells(self, line: str) -> list[str] | None:
        """The cells of a line that needs no care, or None."""
        cells = line.split(self.separator)
        return cells if len(cells) == len(self.names) and '"' not in line and not self._risky.search(line) else None

    def answer_one(self, line: str, state: int, numbers: list[Any]) -> str:
        return self._template % (line, self._states[state], *numbers)

    def answer(self, lines: list[str], states: list[int], numbers: Any) -> str:
        if len(lines) >= MANY_ROWS:
            return _number_lines(numbers, self.separator, line=lines, state=list(map(self._states.__getitem__, states)))
        rows = [["" if value != value else value for value in row] for row in numbers.tolist()]
        return "".join(map(self.answer_one, lines, states, rows))


class JsonLines:
    """One object on each line. The answer is the object with more keys."""

    separator = ","

    def __init__(self, line: str) -> None:
        self.first = None
        self.names = list(self._objects([line])[0])

    def _objects(self, lines: list[str]) -> list[dict[str, Any]]:
        try:
            rows = json.loads(f"[{','.join(lines)}]")
        except (ValueError, RecursionError) as error:
            raise DataError(f"it is not valid JSON ({getattr(error, 'msg', 'too deep or too long')})") from None
        if len(rows) != len(lines) or set(map(type, rows)) - {dict}:
            raise DataError("it is not one JSON object")
        return rows

    def heading(self, added: list[str], states: list[Any]) -> str:
        self._states = [json.dumps(state, default=str) for state in states]
        self._template = "%s" + ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in added) + "}\n"
        return ""

    def parse(self, lines: list[str], wanted: list[str]) -> tuple[list[str], list[Sequence[Any]]]:
        lines = list(filter(None, map(str.strip, lines)))
        rows = self._objects(lines)
        columns: list[Sequence[Any]] = []
        for name in wanted:
            try:
                columns.append([row[name] for row in rows])
            except KeyError:
                columns.append([row.get(matching(name, row)) for row in rows])
        return [line[:-1] + ", " if row else "{" for line, row in zip(lines, rows, strict=True)], columns

    def answer(self, lines: list[str], states: list[int], numbers: Any) -> str:
        if len(lines) >= MANY_ROWS:
            import polars as pl

            cells = [
                column.cast(pl.String).fill_null("null").to_list()
                for column in pl.DataFrame(numbers, orient="row").fill_nan(None)
            ]
        else:
            cells = [
                [repr(float(value)).replace("nan", "null") for value in column] for column in zip(*numbers, strict=True)
            ]
        return "".join(
            map(self._template.__mod__, zip(lines, map(self._states.__getitem__, states), *cells, strict=True))
        )
