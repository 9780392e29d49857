"""States that rest on too little, and how a fit that has them is weighed against one that does not."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.parameters.parts import Part
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.learn.em import Climb, collapsed_states
from hmmkit.learn.problem import Problem
from hmmkit.learn.search.starts import posterior

# For each row that a state can fit exactly. With fewer, chance alone can give it a very small spread.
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


def _rows_fitted_exactly(part: Part) -> int:
    own = getattr(part, "own_coefficients", 1)
    if isinstance(part, MultiNormal) and part.structure == "full" and "cov" not in part.constraints:
        own = part.mean.shape[1]
    return max([own, *(_rows_fitted_exactly(child) for _, child in part.children())])


class Judge:
    """Of climbs on one problem that have ended. It looks at each only once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._unsound: dict[Climb, list[int]] = {}

    def unsound(self, climb: Climb) -> list[int]:
        """The states whose density has run away, or could at any moment."""
        if climb not in self._unsound:
            model, flawed = climb.point.model, collapsed_states(climb.point)
            if flawed is not None and (rows := rows_in_states(self.problem, model)) is not None:
                flawed = flawed | ((rows > 0.5) & (rows < FEW_ROWS * _rows_fitted_exactly(model.emission)))
            self._unsound[climb] = [] if flawed is None else np.flatnonzero(flawed).tolist()
        return self._unsound[climb]

    def best(self, climbs: list[Climb]) -> Climb:
        """The highest, except that a collapsed state's unbounded density counts for nothing.

        A fit with more unsound states than another wins only if it is clearly better on the rows outside those states.
        That is so when the data really has a spike, such as a sensor that reads exactly zero when it is off.
        """
        leaders: dict[int, Climb] = {}
        for climb in sorted(climbs, key=lambda climb: -climb.value):
            leaders.setdefault(len(self.unsound(climb)), climb)
            if 0 in leaders:
                break
        best, *challengers = (leaders[count] for count in sorted(leaders))
        for climb in challengers:
            rival = step_logliks(self.problem, best.point.model)
            if fair_gain(self.problem, climb.point.model, self.unsound(climb), rival) > FAIR_MARGIN:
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
        least = 0 if collapsed is None else FEW_ROWS * _rows_fitted_exactly(model.emission)
        if (few := (rows > 2.5) & (rows < least) & ~degenerate).any():
            yield (
                f"{named(few, 'holds', 'each hold')} fewer than {least:g} rows, too few for so many parameters: the "
                "spread may be small by chance; try fewer states, or share the spread between them"
            )
    if degenerate.any():
        yield (
            f"{named(degenerate, 'is', 'are')} degenerate: the rows there repeat a value or lie in a plane, so the "
            "spread is held at its floor, and the likelihood, AIC and BIC are too good to compare with other fits"
        )
