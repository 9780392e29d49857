"""Work on columns of text, done once for each distinct cell where cells repeat."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from hmmkit.core.arrays import Ints
from hmmkit.core.data.keys import Keys
from hmmkit.core.data.libraries import library_of

# Whether a column repeats itself is judged from this many cells.
PROBED_CELLS = 4096
UNTIDY = r"^$|^[^!-&(-~]|[^ -~]| $"


def cells_at(text: pl.Series, rows: Ints) -> list[Any]:
    return library_of(text).items(text, rows)  # type: ignore[union-attr]


def sample_of(text: pl.Series) -> list[str]:
    """Some of the cells that are not empty, spread over the column."""
    present = text.drop_nulls() if text.null_count() else text
    return cells_at(present, np.arange(0, len(present), len(present) // 40 + 1))


def counts_of(text: pl.Series) -> dict[str, int]:
    counts: dict[Any, int]
    if len(text) <= PROBED_CELLS:
        counts = Counter(text.to_list())
    else:
        first_rows, codes = Keys.of_text(text).numbered()
        counts = dict(zip(cells_at(text, first_rows), np.bincount(codes).tolist(), strict=True))
    counts.pop(None, None)
    return counts


def distinct_cells(text: pl.Series) -> tuple[pl.Series, Ints | None]:
    """The distinct cells and each row's position among them or, if that would save little, the column and None."""
    if len(text) <= PROBED_CELLS:
        return text, None
    keys = Keys.of_text(text)
    probed = np.unique(np.random.default_rng(0).integers(len(text), size=PROBED_CELLS))
    if len(keys.numbered(probed)[0]) > 0.98 * len(probed):
        return text, None
    first_rows, codes = keys.numbered()
    return text[first_rows], codes


def by_cell(text: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`function(text)`, for one that treats each cell by itself, and returns its argument if it changes nothing."""
    distinct, codes = distinct_cells(text)
    if (changed := function(distinct)) is distinct:
        return text
    return changed if codes is None else changed[codes]


def tidied(text: pl.Series) -> pl.Series:
    """Text as it looks: no padding, one form of each accent, no quote that only kept it from being a formula."""
    return by_cell(text, _tidied)


def _tidied(text: pl.Series) -> pl.Series:
    if not text.str.contains(UNTIDY).any():
        return text
    text = text.str.replace_all(r"^[\s\x00]+|[\s\x00]+$", "").str.normalize("NFC").str.replace(r"^'([=+@-])", "$1")
    return text.replace("", None)
