"""From the three functions of a program to an ordinary HMM."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.errors import ModelError
from hmmkit.core.names import checked_names
from hmmkit.models.hmm import HMM
from hmmkit.program.emitted import emission_of, keyed_emit
from hmmkit.program.law import possible_outcomes
from hmmkit.program.replay import Enumerator, Search
from hmmkit.program.watch import MAX_CHOICES, MAX_DEPTH, MAX_SECONDS, MAX_STATES, searched

# Transitions are sparse beyond this many states, if at most this share of the moves is possible.
DENSE_STATES = 128
SPARSE_SHARE = 0.25
# States that grow without end would fill the memory long before they were too many.
MAX_STATE_SIZE = 2_000


def from_program(
    start: Callable[[], Hashable],
    step: Callable[..., Hashable],
    emit: Callable[[Any], Any],
    *,
    actions: Iterable[Hashable] | None = None,
    by: str = "action",
    max_states: int = MAX_STATES,
    max_choices: int = MAX_CHOICES,
    max_depth: int = MAX_DEPTH,
    max_seconds: float = MAX_SECONDS,
) -> HMM:
    """The HMM whose first state is `start()`, which moves by `step(state)` and shows `emit(state)`.

    States are any hashable values, numbered as they are first reached. `emit` returns a symbol, or a family for that
    one state such as `Normal(mean=2, sd=1)`, or a dict of either by column. With `actions`, the move is
    `step(state, action)` and the chain is `Controlled` by the data's column `by`.

    `condition` and `factor` act within the one call that they are in: its outcomes are reweighted to sum to one, as if
    the call were repeated until its conditions held. They never make the state that it was called on less likely.

    It raises ModelError beyond `max_states` states. The other caps are those of `infer`, for each call of a function.
    """
    names = None if actions is None else checked_names("actions", actions, None)
    if names == ():
        raise ModelError("actions is empty; list every action that step(state, action) may be given")

    def work(search: Search) -> HMM:
        roles = {"start": start, "step": step, "emit": keyed_emit(emit)}
        starts, steps, emits = (Enumerator(role, function, search) for role, function in roles.items())
        first = _law(starts)
        states, number = list(first), {state: position for position, state in enumerate(first)}
        extras = [()] if names is None else [(action,) for action in names]
        moves: list[tuple[list[int], list[int], list[float]]] = [([], [], []) for _ in extras]
        # The list grows as it is walked, breadth first.
        for source, state in enumerate(states):
            for extra, (sources, targets, probabilities) in zip(extras, moves, strict=True):
                for reached, probability in _law(steps, state, *extra).items():
                    target = number.setdefault(reached, len(states))
                    if target == len(states):
                        states.append(_bounded(reached))
                    sources.append(source)
                    targets.append(target)
                    probabilities.append(probability)
            if len(states) > max_states:
                raise ModelError(
                    f"the program reaches more than max_states={max_states:,} states, the latest {states[-1]!r:.80}. "
                    "Put a bound on any counter or history in the state, or raise max_states"
                )
        emission = emission_of(states, [_law(emits, state) for state in states])
        law = np.zeros(len(states))
        law[: len(first)] = list(first.values())
        sparse = len(states) > DENSE_STATES and max(len(move[0]) for move in moves) < SPARSE_SHARE * len(states) ** 2
        matrices = [_matrix(*move, len(states), sparse) for move in moves]
        if names is None:
            return HMM(Markov(matrices[0], law, states=states), emission)
        from hmmkit.chains.controlled import Controlled

        return HMM(Controlled(dict(zip(names, matrices, strict=True)), by=by, start=law, states=states), emission)

    return searched(work, max_choices, max_depth, max_states, max_seconds)


def _bounded(state: Hashable) -> Hashable:
    size, waiting = 0, [state]
    while waiting and size <= MAX_STATE_SIZE:
        item = waiting.pop()
        if isinstance(item, tuple | frozenset):
            size += len(item)
            waiting += item
        elif isinstance(item, str | bytes | int):
            size += item.bit_length() // 8 if isinstance(item, int) else len(item)
    if size > MAX_STATE_SIZE:
        raise ModelError(
            f"the program reaches a state of more than {MAX_STATE_SIZE:,} items, characters or bytes; put a bound on "
            "any history in the state, as in history[-3:]"
        )
    return state


def _law(outcomes_of: Enumerator, *arguments: Any) -> dict[Hashable, float]:
    outcomes = possible_outcomes(outcomes_of, *arguments)
    if None in outcomes:
        raise ModelError(f"{outcomes_of.call(arguments)} returned None, which means a missing value; return a name")
    top = max(outcomes.values())
    weights = [math.exp(log_weight - top) for log_weight in outcomes.values()]
    total = math.fsum(weights)
    return {value: weight / total for value, weight in zip(outcomes, weights, strict=True)}


def _matrix(sources: list[int], targets: list[int], probabilities: list[float], size: int, sparse: bool) -> Any:
    if sparse:
        from scipy.sparse import csr_array

        return csr_array((probabilities, (sources, targets)), shape=(size, size))
    matrix = np.zeros((size, size))
    matrix[sources, targets] = probabilities
    return matrix
