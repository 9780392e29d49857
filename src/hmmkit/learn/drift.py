"""Noticing a level that drifts, such as a price, to which states can add nothing but ranges."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.learn.problem import Problem
from hmmkit.learn.search.flaws import rows_in_states

MOST_ROWS, LEAST_MOVES = 100_000, 50
# Short sequences, such as spoken words, glide from state to state without wandering anywhere.
LEAST_LENGTH = 100
# Half the mean squared move, as a share of the states' variance. It is 1 for independent rows.
DRIFTING = 0.1


def drift_warnings(problem: Problem, model: Any) -> Iterator[str]:
    """Only of Normal columns whose family was chosen for the caller."""
    data = problem.data
    if problem.choice is None or data.in_shards or data.device != "cpu" or data.labels is not None:
        return
    if data.n_rows < LEAST_LENGTH * len(data):
        return
    variances = dict(_variances(model.emission, tuple(problem.choice.reasons)))
    moves = {name: _half_squared_move(data, name) for name in variances}
    suspects = [name for name, own in variances.items() if 0 < moves[name] < DRIFTING * own.max()]
    if not suspects:
        return
    rows = rows_in_states(problem, model)
    usual = {name: own.min() if rows is None else rows @ own / rows.sum() for name, own in variances.items()}
    if not (found := [name for name in suspects if moves[name] < DRIFTING * usual[name]]):
        return
    named, cure = "the values drift", "their changes or returns"
    if data.names is not None:
        named = f"column {found[0]!r} drifts" + f", as do {len(found) - 1} more" * (len(found) > 1)
        cure = f"columns='change({found[0]})' or 'log_return({found[0]})'"
    yield (
        f"{named}: a row differs from the last by far less than a state's spread, so states are spent on ranges of "
        f"the level. Model {cure}, or give an Autoregression; to keep the level, give emission=Normal()"
    )


def _variances(emission: Any, names: tuple[Any, ...]) -> Iterator[tuple[Any, Floats]]:
    """Each Normal column's name, and its variance in each state."""
    family: Any
    for key, family in emission.items() if isinstance(emission, ByColumn) else [(names, emission)]:
        if isinstance(family, Normal | MultiNormal):
            own = family.sd**2 if isinstance(family, Normal) else family.cov.diagonal(0, 1, 2)
            yield from zip(key if isinstance(key, tuple) else (key,), own.reshape(len(own), -1).T, strict=False)


def _half_squared_move(data: Sequences, name: Any) -> float:
    moves = np.diff(Columns(data, (name,)).numbers()[:MOST_ROWS, 0])
    moves[(starts := data.offsets[1:-1])[starts <= len(moves)] - 1] = np.nan
    moves = moves[~np.isnan(moves)]
    return float((moves**2).mean() / 2) if len(moves) >= LEAST_MOVES else np.inf
