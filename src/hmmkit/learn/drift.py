"""Noticing a level that drifts, such as a price, to which states can add nothing but ranges."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.data.columns import Columns
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.normal import Normal
from hmmkit.learn.problem import Problem

MOST_ROWS, LEAST_MOVES = 100_000, 50
# Half the mean squared move, as a share of the states' variance. It is 1 for independent rows.
DRIFTING = 0.1


def drift_warnings(problem: Problem, model: Any) -> Iterator[str]:
    """Only of Normal columns whose family was chosen for the caller."""
    data, emission = problem.data, model.emission
    if problem.choice is None or data.in_shards or data.device != "cpu" or data.labels is not None:
        return
    families = dict(emission.items()) if isinstance(emission, ByColumn) else {}
    found = [
        name
        for name in problem.choice.reasons
        if type(own := families.get(name, emission)) is Normal and _drifts(problem, name, own)
    ]
    if found:
        named = "the values drift" if data.names is None else f"column {found[0]!r} drifts"
        cure = "their changes or returns" if data.names is None else f"columns='change({found[0]})' or log_return"
        yield (
            f"{named}{f', as do {len(found) - 1} more' * (len(found) > 1 and data.names is not None)}: a row differs "
            f"from the last by far less than a state's spread, so the states are only ranges of the level. Model "
            f"{cure}, or an Autoregression; to keep the level, give emission=Normal()"
        )


def _drifts(problem: Problem, name: Any, family: Normal) -> bool:
    data, sd = problem.data, family.sd if family.sd.ndim == 1 else family.sd[:, name]
    moves = np.diff(Columns(data, (name,)).numbers()[:MOST_ROWS, 0])
    moves[(starts := data.offsets[1:-1])[starts <= len(moves)] - 1] = np.nan
    moves = moves[~np.isnan(moves)] / sd.min()
    return len(moves) >= LEAST_MOVES and bool(0 < (moves**2).mean() / 2 < DRIFTING)
