"""States that rest on too little, and how a fit that has them is weighed against one that does not."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.core.data.sequences import Sequences
from hmmkit.learn.em import Climb, Point, collapsed_states
from hmmkit.learn.problem import Problem
from hmmkit.learn.search.starts import posterior

FEW_ROWS = 2.5
MOST_CELLS = 2**22
# In log-likelihood. Chance alone seldom gives this much.
FAIR_MARGIN = 10.0


def rows_in_states(problem: Problem, model: Any) -> Floats | None:
    """The expected number of rows in each state, unless the data is too large for the count to be worth a pass."""
    if problem.data.n_rows * model.n_states > MOST_CELLS or problem.data.device != "cpu" or problem.data.in_shards:
        return None
    if problem.is_supervised:
        return np.bincount(problem.prepared.labels, minlength=model.n_states)
    return posterior(problem, model).sum(0)


def _unsound(problem: Problem, point: Point) -> list[int]:
    """The states whose density has run away, or could at any moment."""
    if (unsound := collapsed_states(point)) is None:
        return []
    if (rows := rows_in_states(problem, point.model)) is not None:
        unsound = unsound | ((rows > 0.5) & (rows < FEW_ROWS))
    return np.flatnonzero(unsound).tolist()


def best_of(problem: Problem, climbs: list[Climb]) -> Climb:
    """The highest, except that a collapsed state's unbounded density counts for nothing.

    A fit with more unsound states than another wins only if it is clearly better on the rows outside those states.
    That is so when the data really has a spike, such as a sensor that reads exactly zero when it is off.
    """
    leaders: dict[int, tuple[Climb, list[int]]] = {}
    for climb in sorted(climbs, key=lambda climb: -climb.value):
        unsound = _unsound(problem, climb.point)
        leaders.setdefault(len(unsound), (climb, unsound))
        if not unsound:
            break
    (best, _), *challengers = (leaders[count] for count in sorted(leaders))
    for climb, unsound in challengers:
        if fair_gain(problem, climb.point.model, unsound, step_logliks(problem, best.point.model)) > FAIR_MARGIN:
            best = climb
    return best


def fair_gain(problem: Problem, model: Any, unsound: list[int], rival: Floats) -> float:
    """The model's log-likelihood less a rival's, given row by row, with no credit for rows in the unsound states."""
    gains, inside = step_logliks(problem, model) - rival, posterior(problem, model)[:, unsound].sum(1) > 0.5
    return weighted_sum(problem.data, np.where(inside, np.minimum(gains, 0), gains))


def weighted_sum(data: Sequences, by_row: Floats) -> float:
    """Each row counts with its sequence's weight, and not at all if that is zero."""
    sums = np.add.reduceat(by_row, data.offsets[:-1])
    return float(sums.sum() if data.weights is None else data.weights[data.weights > 0] @ sums[data.weights > 0])


def step_logliks(problem: Problem, model: Any) -> Floats:
    return problem.prepared.engine.step_logliks(problem.prepared.trellis(model))


def state_warnings(model: Any, collapsed: Bools | None, rows: Floats | None) -> Iterator[str]:
    """`rows` is the expected number of rows in each state."""

    def named(states: Bools, singular: str, plural: str) -> str:
        names = [model.chain.state_name(state) for state in np.flatnonzero(states)]
        shown = ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
        return f"state {shown} {singular}" if len(names) == 1 else f"states {shown} {plural}"

    degenerate = np.zeros(model.n_states, bool) if collapsed is None else collapsed
    if rows is not None and model.n_states > 1:
        if (empty := rows < 0.5).any():
            yield f"{named(empty, 'holds', 'hold')} no rows, so the data says nothing about it; try fewer states"
        for count, words in ((1, "one row"), (2, "two rows")):
            if (few := np.abs(rows - count) <= 0.5).any():
                yield f"{named(few, 'holds', 'each hold')} only {words}; look for an outlier, or try fewer states"
    if degenerate.any():
        yield (
            f"{named(degenerate, 'is', 'are')} degenerate: the rows there repeat a value or lie in a plane, so the "
            "spread is held at its floor, and the likelihood, AIC and BIC are too good to compare with other fits"
        )
