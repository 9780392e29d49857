"""The first-order Markov chain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.chains.lowered import is_stationary
from hmmkit.chains.markov_analysis import Analysis, whole_number
from hmmkit.core.arrays import Floats, Statistics, ratio, read_only, weighted_log_sum
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Marked
from hmmkit.core.parameters.domains import SIMPLEX, Domain, Simplex, with_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.parameters.priors import pseudo_counts
from hmmkit.core.trellis import Edges, Graph
from hmmkit.kinetics.matrices import flat, is_dense, mirrored, positions
from hmmkit.kinetics.reversible import BALANCED, best_reversible
from hmmkit.kinetics.stationary import some_stationary_law, stationary_law
from hmmkit.kinetics.stationary_start import best_stationary, start_potential

MOST_TEMPLATE_STATES = 20_000


@dataclass(frozen=True, init=False)
class Markov(Analysis):
    """`transitions[i, j]` is the probability of moving from state i to state j. A number of states makes a template.

    `transitions` may be a SciPy sparse matrix, which is kept as CSR; all work then follows its number of entries.
    `start` is the law of the state at the first row: uniform if left out of a complete chain, or "stationary".
    Zeros given in either stay zero when the chain is fitted. `final` lists the states, by name or number, in which a
    sequence may end. A `reversible` chain satisfies detailed balance, and still does after fitting. One step of the
    chain spans `lag` rows of the data.
    """

    transitions: Simplex
    start: Simplex
    states: Any
    stationary_start: bool
    final: tuple[int, ...] | None
    reversible: bool
    lag: int

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"transitions": (0, 1)}

    def __init__(
        self,
        transitions: Any,
        start: Any = None,
        *,
        states: Any = None,
        final: Any = None,
        reversible: bool = False,
        lag: int = 1,
    ) -> None:
        stationary = is_stationary(start)
        laws = {"transitions": _as_matrix(transitions), "start": None if stationary else start}
        self.build(final, **laws, states=states, stationary_start=stationary, reversible=reversible, lag=lag)
        if reversible:
            self._check_both_ways(flat(self.transitions) != 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stationary_start and self._is_complete:
            self.__dict__["start"] = read_only(stationary_law(self.transitions, self.state_name))

    @classmethod
    def left_to_right(cls, n_states: int, *, skip: int = 0, states: Any = None, final: Any = None) -> "Markov":
        """A template that starts in the first state and then stays or advances, passing over at most `skip` states."""
        advance = np.arange(n_states) - np.arange(n_states)[:, None]
        allowed = (advance >= 0) & (advance <= skip + 1)
        return cls(np.where(allowed, np.nan, 0.0), np.arange(n_states) == 0, states=states, final=final)

    def settle(self) -> None:
        shape: Any = getattr(self.transitions, "shape", ())
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            raise ModelError(f"transitions has shape {shape}; it must be a square matrix, or a number of states")
        for name in ("stationary_start", "reversible"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ModelError(f"{name} must be True or False, not {getattr(self, name)!r:.80}")
            self.__dict__[name] = bool(getattr(self, name))
        self.__dict__["lag"] = whole_number("lag", self.lag)
        self.settle_ends(self._is_complete, ("start",) * self.stationary_start)
        if self.reversible:
            self._check_reversible_form()
        marks = self.constraint("transitions")
        if is_dense(self.transitions):
            self.hold_zeros("transitions")
        elif marks.groups is not None or np.ndim(marks.fixed):
            raise ModelError("sparse transitions can be fixed whole, but neither shared nor fixed in part")

    def _check_reversible_form(self) -> None:
        entries, marks = flat(self.transitions), self.constraint("transitions")
        pinned = marks.fixed is not None and not np.all(marks.fixed) and (self._held & (entries != 0)).any()
        if pinned or marks.groups is not None or (not self._is_complete and (entries > 0).any()):
            raise ModelError("reversible transitions are given whole or left open; single entries can only be zeros")
        if not is_dense(self.transitions):
            self._check_both_ways(np.ones(len(entries), bool))

    def _check_both_ways(self, allowed: Any) -> None:
        pattern = with_entries(self.transitions, allowed.astype(np.int8))
        source, target = (pattern > pattern.T).nonzero()
        if len(source):
            raise ModelError(
                f"transitions is not reversible: state {self.state_name(source[0])} can move to state "
                f"{self.state_name(target[0])}, but the move back is impossible"
            )

    @property
    def _is_complete(self) -> bool:
        return not np.isnan(flat(self.transitions)).any()

    @property
    def _held(self) -> Any:
        """Flat, for the stored entries of the transitions."""
        shape = self.transitions.shape if is_dense(self.transitions) else (self.transitions.nnz,)
        try:
            return self.constraint("transitions").held(shape).ravel()
        except ValueError:
            raise ModelError(f"transitions has shape {shape}, which its `where` does not match") from None

    def open_parameters(self) -> list[str]:
        missing = super().open_parameters()
        return missing if is_dense(self.transitions) or self._is_complete else ["transitions", *missing]

    def domain(self, name: str) -> Domain:
        return BALANCED if self.reversible and name == "transitions" else SIMPLEX

    def with_values(self, **changes: Any) -> Self:
        if self.stationary_start and "transitions" in changes:
            matrix = changes["transitions"]
            is_open = np.isnan(flat(matrix)).any()
            changes["start"] = np.full(matrix.shape[0], np.nan) if is_open else some_stationary_law(matrix)
        return super().with_values(**changes)

    def children(self) -> Iterator[tuple[Path, Part]]:
        return iter(())  # every M-step asks

    def graph(self, prepared: None = None) -> Graph:
        if (graph := self.__dict__.get("_graph")) is None:
            moves = self.transitions
            if not isinstance(moves, np.ndarray):
                source, target = (read_only(states, np.int64) for states in positions(moves))
                moves = Edges(source, target, read_only(moves.data))
            graph = self.__dict__["_graph"] = Graph(self.start, moves)
        return graph

    def expected(self, stats: Statistics) -> float:
        moves = weighted_log_sum(stats["moves"].ravel(), flat(self.transitions))
        return moves + weighted_log_sum(stats["start"], self.start)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        by_start, by_move = ratio(stats["start"], self.start), ratio(stats["moves"].ravel(), flat(self.transitions))
        if self.stationary_start:
            source, target = positions(self.transitions)
            potential = start_potential(self.transitions, self.start, by_start)
            by_move = by_move + self.start[source] * (potential[target] - potential[source])
        return {("transitions",): with_entries(self.transitions, by_move), ("start",): by_start}

    def closed_form(self, stats: Statistics) -> Self | None:
        transitions = self._best_transitions(stats["moves"], stats["start"] if self.stationary_start else None)
        if transitions is None:
            return None
        if self.stationary_start:
            return self.with_values(transitions=transitions)
        return self.with_values(transitions=transitions, start=self.best_law("start", stats["start"]))

    def _best_transitions(self, moves: Floats, firsts: Floats | None) -> Any:
        current, marks = self.transitions, self.constraint("transitions")
        if marks.fixed is not None and marks.fixed.all():
            return current
        # Two states are in balance whatever their moves.
        balanced = self.reversible and self.n_states > 2
        if not balanced and firsts is None:
            return self.best_law("transitions", moves)
        if marks.prior is not None:
            moves = moves + pseudo_counts(marks) * ~self._held.reshape(moves.shape)
        if balanced:
            source, counts = positions(current)[0], moves.ravel()
            # A row with too few counts borrows some from its present values, which cannot lower the likelihood.
            needed = 1e-9 if firsts is None else 1e-9 + 1.0001 * firsts
            borrowed = np.maximum(needed - np.bincount(source, counts), 0)[source] * flat(current)
            return best_reversible(with_entries(current, counts + borrowed), firsts)
        if firsts is None or not is_dense(current) or marks.groups is not None:
            return None
        return best_stationary(current, marks.fixed, moves, firsts)

    def guess(self, prepared: None, transitions: Floats) -> Self:
        chain = self.filled(start=np.full(self.n_states, 1 / self.n_states))
        if self._is_complete:
            return chain
        if is_dense(self.transitions) and not self.reversible:
            return chain.filled(transitions=transitions)
        given, (source, target) = flat(self.transitions), positions(self.transitions)
        share = np.where(np.isnan(given), transitions[source, target] + 1e-12, 0.0)
        if self.reversible:
            share = share + mirrored(with_entries(self.transitions, share))
        left = np.maximum(1 - np.bincount(source, np.nan_to_num(given)), 0)
        entries = np.where(np.isnan(given), share * ratio(left, np.bincount(source, share))[source], given)
        return chain.with_values(transitions=with_entries(self.transitions, entries))

    def __repr__(self) -> str:
        shown = super().__repr__()
        for default in (", stationary_start=False", ", reversible=False", ", lag=1)"):
            shown = shown.replace(default, ")" * default.endswith(")"))
        return shown


def _as_matrix(transitions: Any) -> Any:
    if isinstance(transitions, Marked):
        return replace(transitions, value=_as_matrix(transitions.value))
    if isinstance(transitions, int | np.integer):
        if not 1 <= transitions <= MOST_TEMPLATE_STATES:
            raise ModelError(
                f"a chain needs from 1 to {MOST_TEMPLATE_STATES:,} states, or a sparse matrix, not {transitions}"
            )
        return np.full((transitions, transitions), np.nan)
    if hasattr(transitions, "tocsr"):
        # The stored entries are the free ones, and a zero that the user gives is not free.
        transitions = transitions.tocsr(copy=True)
        transitions.eliminate_zeros()
    return transitions
