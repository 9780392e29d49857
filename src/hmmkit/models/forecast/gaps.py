"""Forecasts with lags after missing values, which start from the last whole rows and pass through the gap."""

from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.formula.inputs import absent
from hmmkit.models.forecast.law import Outlook, Piece
from hmmkit.models.forecast.rows import horizon_of
from hmmkit.models.stream.rows import Cells, rows_needed, rows_of


class Bridged(Outlook):
    """The outlook `plain`, whose rows come from an `earlier` outlook for each sequence, less its first steps."""

    def __init__(self, plain: Outlook, earlier: list[Outlook]) -> None:
        super().__init__(plain.model, plain.horizon, plain.laws)
        self.plain, self.earlier = plain, earlier

    def __reduce__(self) -> tuple[Any, ...]:
        return Bridged, (self.plain, self.earlier)

    def of(self, sequence: int) -> Outlook:
        return Bridged(self.plain.of(sequence), [self.earlier[sequence]])

    @cached_property
    def states(self) -> Floats:
        return np.vstack([each.states[-self.horizon.steps :] for each in self.earlier])

    def probabilities(self, piece: Piece) -> Floats:
        return np.vstack([each.probabilities(piece)[-self.horizon.steps :] for each in self.earlier])

    def mean(self, piece: Piece) -> Floats:
        return np.vstack([each.mean(piece)[-self.horizon.steps :] for each in self.earlier])

    def quantile(self, piece: Piece, q: float) -> Floats:
        return np.vstack([each.quantile(piece, q)[-self.horizon.steps :] for each in self.earlier])

    def simulate(self, count: int, rng: np.random.Generator) -> tuple[Ints, Any]:
        (states, rows), last = self.earlier[0].simulate(count, rng), np.s_[:, -self.horizon.steps :]
        return states[last], {name: rows[name][last] for name in rows} if isinstance(rows, dict) else rows[last]


def bridged(plain: Outlook, past: Cells, offsets: Ints, since: Ints) -> Outlook:
    """The laws of `plain` are those at the row before the last `since` rows of each sequence."""
    earlier, model, horizon = [], plain.model, plain.horizon
    inputs = [name for name in horizon.cells if name not in horizon.modelled]
    for sequence, (begin, end, gap) in enumerate(zip(offsets[:-1], offsets[1:], since.tolist(), strict=True)):
        # Blank rows at the end are just more steps. Any others in the gap have values to take account of.
        seen = (~absent(past[name][end - gap : end]) for name in horizon.modelled)
        partial = max(int(np.nonzero(own)[0].max(initial=-1)) + 1 for own in seen)
        stop, ahead = end - gap + partial, plain.ahead[sequence * horizon.steps :][: horizon.steps]
        coming = {name: np.concatenate([past[name][stop:end], horizon.cells[name][ahead]]) for name in inputs}
        longer = horizon_of(model, past, np.array([begin, stop]), gap - partial + horizon.steps, coming)
        outlook = Outlook(model, longer, plain.of(sequence).laws)
        if partial:
            from hmmkit.models.forecast.imputed import imputed

            outlook = imputed(outlook, rows_of(past, max(begin, end - gap - rows_needed(model)), stop), partial)
        earlier.append(outlook)
    return Bridged(plain, earlier)
