"""Columns of changes, such as "log_return(close)", worked out from a column of levels when they are asked for.

A model of such a column carries the recipe in its column's name, so it applies to the raw table wherever it is used.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats

if TYPE_CHECKING:
    from hmmkit.core.data.sequences import Sequences

PRICE_NAME = re.compile(r"(?i)(?<![a-z])(prices?|(adj)?close|closing|settle|bid|ask|nav|px)(?![a-z])")
# These name prices only beside one of those: the weather has its high and low too.
BAR_NAME = re.compile(r"(?i)open|high|low|last|mid")


def log_return(previous: Any, current: Any) -> Any:
    return np.log(current / previous)


def change(previous: Any, current: Any) -> Any:
    return current - previous


def parse(name: Any) -> tuple[Callable[[Any, Any], Any], str] | None:
    """The function of the previous and the current level, and the column of levels, if `name` asks for changes."""
    found = re.fullmatch(r"(log_return|change)\((.+)\)", name) if isinstance(name, str) else None
    return found and (log_return if found[1] == "log_return" else change, found[2])


def computed(data: "Sequences", name: str) -> Floats:
    """Missing at each sequence's first row and after a missing level: a change over two steps has another law."""
    from hmmkit.core.data.columns import Columns  # which reads its columns through this function

    function, source = parse(name) or (change, name)
    column = Columns(data, (source,))
    levels = column.numbers()[:, 0]
    if function is log_return:
        column.refuse(levels <= 0, f"is not positive, so it has no log return; try change({source})")
    values = np.empty(len(levels))
    values[1:] = function(levels[:-1], levels[1:])
    values[data.offsets[:-1]] = np.nan
    return values


def wanders(data: "Sequences", name: Any, span: int = 9) -> bool:
    """Whether a column drifts like a random walk, so that states fitted to it would only cut it into ranges.

    In `span` rows a walk moves sqrt(span) times as far as in one. Noise about a state's level moves no further.
    """
    levels = data.column(name)[:100_000]
    if levels.dtype.kind not in "iuf":
        return False
    sequence = np.searchsorted(data.offsets, np.arange(len(levels)), side="right")
    sizes = []
    for lag in (1, span):
        moves = np.abs(levels[lag:].astype(float) - levels[:-lag])[sequence[lag:] == sequence[:-lag]]
        if not len(moves := moves[np.isfinite(moves)]):
            return False
        sizes.append(np.sort(moves)[len(moves) * 2 // 3])
    return bool(sizes[1] > 0.55 * span**0.5 * sizes[0])


def default_name(data: "Sequences", name: Any) -> Any:
    """What to model when a column is chosen by default: the log returns of prices, and any other column itself."""
    names = data.form.names if BAR_NAME.fullmatch(str(name)) else [name]
    priced = any(PRICE_NAME.search(str(own)) for own in names or ()) and not parse(name) and wanders(data, name)
    return f"log_return({name})" if priced and not (data.column(name) <= 0).any() else name
