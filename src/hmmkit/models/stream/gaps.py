"""Missing values among the rows that lags look back at. A forecast must start from the last rows that had none."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.formula.inputs import absent
from hmmkit.core.trellis import Trellis
from hmmkit.emissions.by_column import ByColumn
from hmmkit.models.stream.filters import Filters
from hmmkit.models.stream.rows import TIMES, UNNAMED, Cells, covariates_of, end_to_end, past_cells, rows_needed, rows_of

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# The most rows that a stream keeps while it waits for its lags to be whole again.
LONGEST_GAP = 10_000


class Gap(NamedTuple):
    """A stream's rows from the last that a forecast can start from, with those that it looks back at in front."""

    cells: Cells
    since: int  # the number of rows after that one
    law: Floats  # of the graph's state there


def _lagged(family: Any, keys: tuple[Hashable, ...]) -> set[Hashable]:
    if isinstance(family, ByColumn):
        return {name for key, own in family.items() for name in _lagged(own, key if type(key) is tuple else (key,))}
    if not family.look_back:
        return set()
    if hasattr(family, "uses"):
        return {name for name, lag in family.uses if lag}
    inner = [child for _, child in family.children()]
    return {name for child in inner for name in _lagged(child, keys)} if inner else set(keys)


def rows_since_whole(model: "HMM", past: Cells, offsets: Ints) -> Ints:
    """(S,): how many rows of each sequence follow the last that completes what lags read. -1 if none ever does."""
    ends, lengths, back = offsets[1:], np.diff(offsets), model.emission.look_back
    modelled = tuple(name for name in past if name not in (TIMES, *covariates_of(model)))
    lagged = _lagged(model.emission, modelled)
    if not (names := [name for name in modelled if name in lagged or name == UNNAMED] * bool(back)):
        return np.zeros(len(ends), np.int64)

    def broken(rows: Ints) -> Any:
        return np.any([absent(past[name][rows]).reshape(len(rows), -1).any(1) for name in names], 0)

    if lengths.min() >= back and not broken((ends[:, None] - np.arange(1, back + 1)).ravel()).any():
        return np.zeros(len(ends), np.int64)
    rows = np.arange(offsets[-1])
    last_broken = np.maximum.accumulate(np.where(broken(rows), rows, offsets[:-1].repeat(lengths) - 1))
    last_whole = np.maximum.reduceat(np.where(rows - last_broken >= back, rows, -1), offsets[:-1])
    return np.where(last_whole < 0, -1, ends - 1 - last_whole)


def may_be_missing(values: Any) -> bool:
    return values.dtype.kind not in "biufM" or bool(np.isnan(values).any())


def mind_gaps(
    gaps: dict[Hashable, Gap],
    ids: list[Hashable],
    cells: Cells,
    kept: Ints,
    data: Sequences,
    trellis: Trellis,
    before: Filters,
) -> None:
    """Keep a Gap for each stream whose lags reach a missing value after a block, and for no other.

    Its `cells` begin with `kept` earlier rows, and its filter was as in `before`.
    """
    model = before.model
    since = rows_since_whole(model, past_cells(model, data), data.offsets)
    for at in range(len(ids)) if gaps else np.flatnonzero(since):
        old, (begin, end) = gaps.pop(ids[at], None), data.offsets[at : at + 2]
        first = begin + kept[at]
        if 0 < since[at] <= min(end - first, LONGEST_GAP):
            again, rows = before.chosen([at]), np.arange(first, end - since[at])
            again.take(trellis, rows, np.zeros(len(rows), np.int64), data.where)
            own = end_to_end(rows_of(cells, max(begin, end - since[at] - rows_needed(model)), end))
            gaps[ids[at]] = Gap(own, int(since[at]), again.laws[0])
        elif since[at] and old is not None and (longer := old.since + end - first) <= LONGEST_GAP:
            gaps[ids[at]] = Gap(end_to_end(old.cells, rows_of(cells, first, end)), int(longer), old.law)
