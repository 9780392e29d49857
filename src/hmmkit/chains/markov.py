"""The first-order Markov chain."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, ratio, weighted_log_sum
from hmmkit.core.constraints import Constraint
from hmmkit.core.domains import Simplex
from hmmkit.core.errors import ModelError
from hmmkit.core.names import checked_names
from hmmkit.core.parts import Path
from hmmkit.core.protocols import Chain
from hmmkit.core.trellis import Graph
from hmmkit.kinetics.stationary import stationary_law


@dataclass(frozen=True, init=False)
class Markov(Chain):
    """`transitions[i, j]` is the probability of moving from state i to state j. A number of states makes a template.

    `start` is the law of the state at the first row: uniform if left out of a complete chain, or "stationary".
    Zeros given in either stay zero when the chain is fitted.
    """

    transitions: Simplex
    start: Simplex
    states: Any
    stationary_start: bool

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"transitions": (0, 1)}

    def __init__(self, transitions: Any, start: Any = None, *, states: Any = None) -> None:
        if isinstance(transitions, int | np.integer):
            if transitions < 1:
                raise ModelError(f"a chain needs at least one state, not {transitions}")
            transitions = np.full((transitions, transitions), np.nan)
        stationary = isinstance(start, str)
        if stationary and start != "stationary":
            raise ModelError(f'start must be a list of probabilities or "stationary", not {start!r}')
        start = None if stationary else start
        self.__dict__.update(transitions=transitions, start=start, states=states, stationary_start=stationary)
        self.__post_init__()
        if stationary:
            # The start follows from the transitions, so it has no free parameter of its own.
            self.__dict__["constraints"] = {**self.constraints, "start": Constraint(fixed=np.array(True))}
            self.__dict__["start"] = self.with_values().start

    @classmethod
    def left_to_right(cls, n_states: int, *, skip: int = 0, states: Any = None) -> "Markov":
        """A template that starts in the first state and then stays or advances, passing over at most `skip` states."""
        advance = np.arange(n_states) - np.arange(n_states)[:, None]
        allowed = (advance >= 0) & (advance <= skip + 1)
        return cls(np.where(allowed, np.nan, 0.0), np.eye(n_states)[0], states=states)

    def settle(self) -> None:
        shape: Any = getattr(self.transitions, "shape", ())
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            raise ModelError(f"transitions has shape {shape}; it must be a square matrix, or a number of states")
        if self.start is None:
            self.__dict__["start"] = np.full(shape[0], np.nan if np.isnan(self.transitions).any() else 1 / shape[0])
        if self.start.shape != shape[:1]:
            raise ModelError(f"start has shape {self.start.shape}, but transitions has shape {shape}")
        if self.states is not None:
            self.__dict__["states"] = checked_names("states", self.states, shape[0])
        for name in ("transitions", "start"):
            self.hold_zeros(name)

    def with_values(self, **changes: Any) -> Self:
        transitions: Any = changes.get("transitions", self.transitions)
        if self.stationary_start and not np.isnan(transitions).any():
            changes["start"] = stationary_law(transitions)
        return super().with_values(**changes)

    @property
    def n_states(self) -> int:
        return int(self.transitions.shape[0])

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.start, self.transitions)

    def graph(self, prepared: None = None) -> Graph:
        return self._graph

    def expected(self, stats: Statistics) -> float:
        return weighted_log_sum(stats["moves"], self.transitions) + weighted_log_sum(stats["start"], self.start)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        by_start, by_move = ratio(stats["start"], self.start), ratio(stats["moves"], self.transitions)
        if self.stationary_start:
            # d(start) = start d(P) (I - P + 1 start)^-1
            fundamental = np.eye(self.n_states) - self.transitions + self.start
            by_move = by_move + np.outer(self.start, np.linalg.lstsq(fundamental, by_start)[0])
        return {("transitions",): by_move, ("start",): by_start}

    def closed_form(self, stats: Statistics) -> Self | None:
        if self.stationary_start:
            return None
        return self.with_values(
            transitions=self.best_law("transitions", stats["moves"]), start=self.best_law("start", stats["start"])
        )

    def guess(self, prepared: None, transitions: Floats) -> Self:
        return self.filled(transitions=transitions, start=np.full(self.n_states, 1 / self.n_states))

    def permuted(self, order: Ints) -> Self:
        states = None if self.states is None else tuple(self.states[old] for old in order)
        return super().permuted(order).with_values(states=states)
