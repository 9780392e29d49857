"""Forecasts with lags after blank rows, which start from the last row that is there and pass through the gap."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.formula.inputs import absent
from hmmkit.models.forecast.law import Outlook, Piece
from hmmkit.models.forecast.rows import horizon_of
from hmmkit.models.stream.rows import Cells


def blank_ends(past: Cells, modelled: tuple[Any, ...], offsets: Ints) -> Ints:
    """(S,): the number of blank rows that end each sequence; zero if it has no other rows."""

    def blank(rows: Ints) -> Bools:
        return np.all([absent(past[name][rows]).reshape(len(rows), -1).all(1) for name in modelled], 0)

    if not blank(ends := offsets[1:] - 1).any():
        return np.zeros(len(ends), np.int64)
    rows = np.arange(offsets[-1])
    last = np.maximum.reduceat(np.where(blank(rows), -1, rows), offsets[:-1])
    return np.where(last < 0, 0, ends - last)


class Bridged(Outlook):
    """The outlook `plain`, whose rows come from an `earlier` outlook for each sequence, less its first steps."""

    def __init__(self, plain: Outlook, earlier: list[Outlook]) -> None:
        super().__init__(plain.model, plain.horizon, plain.laws)
        self.plain, self.earlier = plain, earlier

    def __reduce__(self) -> tuple[Any, ...]:
        return Bridged, (self.plain, self.earlier)

    def of(self, sequence: int) -> Outlook:
        return Bridged(self.plain.of(sequence), [self.earlier[sequence]])

    def probabilities(self, piece: Piece) -> Floats:
        return np.vstack([each.probabilities(piece)[-self.horizon.steps :] for each in self.earlier])

    def mean(self, piece: Piece) -> Floats:
        return np.vstack([each.mean(piece)[-self.horizon.steps :] for each in self.earlier])

    def quantile(self, piece: Piece, q: float) -> Floats:
        return np.vstack([each.quantile(piece, q)[-self.horizon.steps :] for each in self.earlier])

    def simulate(self, count: int, rng: np.random.Generator) -> tuple[Ints, Any]:
        (states, rows), last = self.earlier[0].simulate(count, rng), np.s_[:, -self.horizon.steps :]
        return states[last], {name: rows[name][last] for name in rows} if isinstance(rows, dict) else rows[last]


def bridged(plain: Outlook, past: Cells, offsets: Ints, gaps: Ints, laws: Floats) -> Outlook:
    """`laws` are those of the graph's state at the last row before each sequence's gap."""
    earlier, horizon = [], plain.horizon
    inputs = [name for name in horizon.cells if name not in horizon.modelled]
    for sequence, (begin, end, gap) in enumerate(zip(offsets[:-1], offsets[1:], gaps.tolist(), strict=True)):
        ahead = plain.ahead[sequence * horizon.steps :][: horizon.steps]
        coming = {name: np.concatenate([past[name][end - gap : end], horizon.cells[name][ahead]]) for name in inputs}
        longer = horizon_of(plain.model, past, np.array([begin, end - gap]), gap + horizon.steps, coming)
        earlier.append(Outlook(plain.model, longer, laws[sequence : sequence + 1]))
    return Bridged(plain, earlier)
