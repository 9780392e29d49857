"""What the chains that lower to a larger or a changing graph have in common."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.names import checked_names
from hmmkit.core.parameters.constraints import Constraint, Marked, marked
from hmmkit.core.parameters.labels import Labels, aligned, labels_of
from hmmkit.core.protocols import Chain

MAX_EDGES = 2**24


def check_edges(count: int, what: str) -> None:
    if count > MAX_EDGES:
        raise ModelError(f"{what} has {count:,} moves; the limit is {MAX_EDGES:,}")


def template_size(given: Any) -> int | None:
    """The number of states, if that is all that was given, with or without a prior."""
    size = marked(given).value
    if not isinstance(size, int | np.integer):
        return None
    if size < 1:
        raise ModelError(f"a chain needs at least one state, not {size}")
    check_edges(int(size) ** 2, f"a chain of {size:,} states")
    return int(size)


def with_marks_of(given: Any, value: Any) -> Any:
    return replace(given, value=value) if isinstance(given, Marked) else value


def square_size(name: str, value: Any) -> int:
    shape: Any = getattr(value, "shape", ())
    if not isinstance(value, np.ndarray) or len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ModelError(f"{name} has shape {shape}; it must be a dense square matrix, or a number of states")
    return shape[0]


def is_stationary(start: Any) -> bool:
    if isinstance(start, str) and start != "stationary":
        raise ModelError(f'start must be a list of probabilities or "stationary", not {start!r}')
    return isinstance(start, str)


def normalised(weights: Floats) -> Floats:
    """Rows scaled to sum to one. An empty row becomes uniform."""
    return ratio(weights, weights.sum(-1, keepdims=True), 1 / weights.shape[-1])


def square_by_label(name: str, matrix: Any, states: Labels) -> Any:
    return aligned(name, aligned(name, matrix, states), states, 1)


def _by_label(fields: dict[str, Any]) -> dict[str, Any]:
    """A labelled matrix or start, in the order of the states. The labels name the states if nothing else does."""
    matrices = {name: fields[name] for name in ("transitions", "rates") if name in fields}
    found = [labels_of(value, axis) for value in (*matrices.values(), fields["start"]) for axis in (0, 1)]
    if not any(found):
        return {}
    states = next(filter(None, found)) if fields["states"] is None else checked_names("states", fields["states"], None)
    ordered = {name: square_by_label(name, matrix, states) for name, matrix in matrices.items()}
    return ordered | {"states": states, "start": aligned("start", fields["start"], states)}


class LoweredChain(Chain):
    """Subclasses have the fields `start`, `states` and `final`, which numbers the states that may come last."""

    start: Any
    final: Any

    def build(self, final: Any, **fields: Any) -> None:
        """What `__init__` does. The user may give `final` by name."""
        self.__dict__.update(fields | _by_label(fields), final=None)
        self.__post_init__()
        if final is not None:
            self.__dict__["final"] = tuple(np.unique(self.state_numbers(final, "final")).tolist())

    def settle_ends(self, complete: bool, derived: tuple[str, ...] = ()) -> None:
        """Check `states`, `start` and `final`. The `derived` parameters follow from others, so they are not free."""
        size = self.n_states
        if self.states is not None:
            self.__dict__["states"] = checked_names("states", self.states, size)
        if self.start is None:
            self.__dict__["start"] = np.full(size, 1 / size if complete else np.nan)
        if not isinstance(self.start, np.ndarray) or self.start.shape != (size,):
            raise ModelError(f"start has shape {self.start.shape}, but the chain has {size} states")
        self.hold_zeros("start")
        self.__dict__["constraints"].update(dict.fromkeys(derived, Constraint(fixed=np.array(True))))
        self.settle_state_list("final")

    def settle_state_list(self, field: str) -> None:
        if (given := getattr(self, field)) is None:
            return
        listed = tuple(given) if isinstance(given, tuple | list) else ()
        if not listed or not all(isinstance(state, int) and 0 <= state < self.n_states for state in listed):
            raise ModelError(f"{field} must list state numbers below {self.n_states}, not {given!r:.80}")
        self.__dict__[field] = listed

    @cached_property
    def _number_of(self) -> dict[Any, int]:
        named = {name: state for state, name in enumerate(self.states or ())}
        # Where names are numbers themselves, a number that is not a name is a mistake and not a position.
        if any(isinstance(name, int | float) for name in named):
            return named
        return {state: state for state in range(self.n_states)} | named

    def state_numbers(self, states: Any, role: str = "states") -> Ints:
        """The numbers of one state or of several, given by name or number. `role` is what an error calls them."""
        several = isinstance(states, list | set | frozenset | range | np.ndarray) or (
            isinstance(states, tuple) and states not in self._number_of
        )
        try:
            numbers = [self._number_of[state] for state in (states if several else [states])]
        except (KeyError, TypeError) as error:
            known = list(self.states or range(self.n_states))
            raise ModelError(f"{role}: {error} is not one of the chain's states {known!r:.200}") from None
        if not numbers:
            raise ModelError(f"{role} must hold at least one state")
        return np.array(numbers)

    def final_weights(self) -> Floats | None:
        return None if self.final is None else np.bincount(self.final, minlength=self.n_states).clip(0, 1.0)

    def permuted(self, order: Ints) -> Self:
        states = None if self.states is None else tuple(self.states[old] for old in order)
        return super().permuted(order).with_values(states=states, final=renumbered(self.final, order))


def renumbered(listed: tuple[int, ...] | None, order: Ints) -> tuple[int, ...] | None:
    """State numbers as they are after `permuted(order)`."""
    return None if listed is None else tuple(np.flatnonzero(np.isin(order, listed)).tolist())
