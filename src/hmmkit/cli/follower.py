"""From the lines of a feed, through a stream, to the lines that answer them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hmmkit.cli.feeds import Delimited, JsonLines
from hmmkit.cli.inputs import Layout, covariates_of, symbols_by_column
from hmmkit.cli.options import names_in
from hmmkit.cli.output import say
from hmmkit.core.data import changes
from hmmkit.core.data.dates import parsed_times
from hmmkit.core.data.forms import rows_as_array
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import unused_name
from hmmkit.files.cells import MARKERS, MISSING
from hmmkit.files.form import matching
from hmmkit.models.stream.rows import NamedArrays

SPELLED = {"": None, "true": 1.0, "false": 0.0} | dict.fromkeys(map(str.lower, MISSING))
# Where the stream's own message places a row, which the line number replaces.
PLACE = re.compile(r"^(stream .*?, )?row \d+(, |: | (?=is))")


class Follower:
    """The first line says what kind of feed it is, so the stream is opened by `begin`."""

    def __init__(
        self, model: Any, layout: Layout, saved: dict[str, str], lag: int, date_format: str | None, resume: Any
    ) -> None:
        self.model, self.asked, self.lag, self.date_format, self.resume = model, layout, lag, date_format, resume
        self.layout = layout.with_saved({"step": saved.get("usual_step", ""), **saved})
        self.feed: Any = None
        self.stream: Any = None
        # Where each modelled cell lies, with its column's words, if lone lines can be answered quickly.
        self.positions: list[tuple[int, set[str]]] | None = None

    def begin(self, line: str) -> tuple[str, bool]:
        """The answer's header, and whether the line was a header itself."""
        model, layout = self.model, self.layout
        feed = JsonLines(line) if line.lstrip().startswith("{") else Delimited(line)
        covariates = covariates_of(model)
        modelled = model.emission.column_names or model.columns or ()
        needed = list(dict.fromkeys(_source(name, feed.names) for name in (*modelled, *covariates)))
        symbols, derived = symbols_by_column(model), any(map(changes.parse, modelled))
        is_header = feed.first is not None and _is_header(feed.first, needed, symbols)
        if feed.first is not None and not is_header:
            if needed and len(needed) != len(feed.first):
                raise DataError(f"line 1 is neither a header with, nor the values of, {', '.join(map(repr, needed))}")
            feed.names = list(map(str, needed)) or [f"column{n + 1}" for n in range(len(feed.first))]
        self.ids, times = (self._role(role, feed.names) for role in ("by", "time"))
        self.time, self.unnamed = next(iter(times), None), not needed
        self.keys = needed or [name for name in feed.names if name not in (*self.ids, *times)]
        found = [matching(str(name), feed.names) for name in self.keys]
        if None in found and feed.first is not None:
            raise DataError(f"the feed has no column {self.keys[found.index(None)]!r}; it has {', '.join(feed.names)}")
        self.wanted = [*(name or key for name, key in zip(found, self.keys, strict=True)), *self.ids, *times]
        texts = (symbols.get(key, symbols.get(None, ())) for key in self.keys)
        self.words = [{symbol for symbol in known if isinstance(symbol, str)} for known in texts]
        step = False if layout.consecutive or not self.time else layout.step
        options = {"lag": self.lag, "by": ",".join(self.ids) or None, "step": step if self.time else None}
        self.stream = model.stream(**options, resume=self.resume)
        self.feed = feed
        if feed.first is not None and len(self.ids) < 2 and not (self.time or self.stream.lag or covariates or derived):
            self.positions = list(zip(map(feed.names.index, self.wanted), self.words, strict=False))
            self.id_at = feed.names.index(self.ids[0]) if self.ids else 0
        laws = [f"p({state})" for state in model.states]
        added = ["state", *laws, "surprise", *(f"{name} lag {self.stream.lag}" for name in laws if self.stream.lag)]
        states = list(model.states) if feed.first is None else list(map(str, model.states))
        return feed.heading([unused_name(name, feed.names) for name in added], states), is_header

    def _role(self, role: str, names: list[str]) -> list[str]:
        listed = getattr(self.layout, role)
        found = [] if listed == "none" else [matching(name, names) for name in names_in(listed)]
        if None not in found:
            return found
        if getattr(self.asked, role):
            raise DataError(f"the feed has no column {listed!r}; it has {', '.join(names)}")
        say(
            f"the feed has no column {listed!r}, so its rows are " + ("one sequence" if role == "by" else "consecutive")
        )
        return []

    def answer(self, lines: list[str]) -> str:
        if not lines:
            return ""
        lines, cells = self.feed.parse(lines, self.wanted)
        if not lines:
            return ""
        values = [self._values(column, words) for column, words in zip(cells, self.words, strict=False)]
        ids = self._ids(cells[len(values) : len(values) + len(self.ids)]) if self.ids else None
        try:
            steps = self._block(values, ids, self._times(cells[-1]) if self.time else None)
        except DataError as error:
            raise DataError(PLACE.sub(lambda found: "it " * (found[2] == " "), str(error))) from None
        except ModelError as error:
            raise ModelError(f"{error} (--step, or --consecutive)" if "step=" in str(error) else str(error)) from None
        numbers = np.column_stack([steps.filtered, steps.surprise, *[steps.smoothed] * bool(self.stream.lag)])
        return self.feed.answer(lines, steps.filtered.argmax(1).tolist(), numbers)

    def answer_quickly(self, line: str) -> str | None:
        """A lone line without the cost of a block. None leaves anything unusual, or wrong, to `answer`."""
        if self.positions is None or (cells := self.feed.plain_cells(line)) is None:
            return None
        try:
            values = [cells[at] if cells[at] in words else float(cells[at]) for at, words in self.positions]
            row = (
                values[0] if len(values) == 1 else values if self.unnamed else dict(zip(self.keys, values, strict=True))
            )
            stream = self.stream[cells[self.id_at]] if self.ids else self.stream
            law = stream.update(row).tolist()
        except (ValueError, KeyError):
            return None
        return self.feed.answer_one(line, law.index(max(law)), [*law, stream.surprise])

    def _block(self, values: list[Any], ids: Any, times: Any) -> Any:
        arrays = list(map(rows_as_array, values))
        rows = np.stack(arrays, 1) if self.unnamed else NamedArrays(dict(zip(self.keys, arrays, strict=True)))
        return self.stream.feed(rows, time=times, **({} if ids is None else {"ids": ids}))

    def _values(self, cells: Sequence[Any], words: set[str]) -> list[Any]:
        if not words:
            with suppress(ValueError, TypeError, OverflowError):
                return list(map(float, cells))
        return [self._value(cell, words) for cell in cells]

    def _value(self, cell: Any, words: set[str]) -> Any:
        if not isinstance(cell, str) or cell in words or (cell := cell.strip()) in words:
            return cell if not isinstance(cell, list | dict) else str(cell)
        if words:
            return None if not cell or cell in MARKERS else cell
        with suppress(ValueError):
            return float(cell.replace(",", ".") if self.feed.separator == ";" else cell)
        return SPELLED.get(cell.lower(), cell)

    def _ids(self, columns: list[Sequence[Any]]) -> list[Any]:
        texts = [["" if cell is None else str(cell).strip() for cell in column] for column in columns]
        for name, column in zip(self.ids, texts, strict=True):
            if "" in column:
                raise DataError(f"column {name!r}: the sequence id is missing")
        return texts[0] if len(texts) == 1 else list(map("\t".join, zip(*texts, strict=True)))

    def _times(self, cells: Sequence[Any]) -> Any:
        import polars as pl

        text = pl.Series([None if cell is None else str(cell).strip() or None for cell in cells], dtype=pl.String)
        if not self.date_format and not (whole := text.cast(pl.Int64, strict=False)).null_count():
            return whole.to_numpy()
        return parsed_times(text, lambda row: f"column {self.time!r}", self.date_format)


def _source(name: Any, present: list[str]) -> Any:
    """The column to read for one of changes: that of its levels, unless the feed brings the changes."""
    derived = changes.parse(name)
    return derived[1] if derived and matching(name, present) is None else name


def _is_header(cells: list[str], needed: list[Any], symbols: dict[Any, Any]) -> bool:
    if any(matching(name, cells) is not None for name in needed):
        return True
    known = {str(symbol) for group in symbols.values() for symbol in group}
    return not any(cell in known or cell.lower() in SPELLED or re.match(r"[-+.]*\d", cell) for cell in cells)
