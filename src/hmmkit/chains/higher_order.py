"""Chains whose next state depends on several earlier ones.

The graph's states are histories of 1 to `order` states, shortest first and oldest state first. A sequence begins in a
history of length one, so each of the user's paths is exactly one path of the graph, and Viterbi on it is right.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from numbers import Real
from typing import Any, Self

import numpy as np

from hmmkit.chains.lowered import (
    LoweredChain,
    check_edges,
    is_stationary,
    normalised,
    template_size,
    with_marks_of,
)
from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Ints, Seed, Statistics, ratio, weighted_log_sum
from hmmkit.core.errors import ModelError
from hmmkit.core.names import names_array
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.trellis import Edges, Graph
from hmmkit.kinetics.matrices import DENSE_UP_TO, Matrix
from hmmkit.kinetics.stationary import some_stationary_law, stationary_law
from hmmkit.kinetics.stationary_start import start_potential

MAX_ORDER = 24
LAWS = ("transitions", "opening", "start")


def _check_size(n_states: int, order: Any) -> None:
    if not isinstance(order, int | np.integer) or not 1 <= order <= MAX_ORDER:
        raise ModelError(f"order must be a whole number from 1 to {MAX_ORDER}, not {order!r}")
    check_edges(n_states ** (int(order) + 1), f"a chain of order {order} on {n_states:,} states")


@dataclass(frozen=True, init=False)
class HigherOrder(LoweredChain):
    """`transitions[h, i, j]` is the probability of state j after states h then i, and so on for any `order`.

    A number of states makes a template. `start` is the law of the first state, or "stationary". `opening` holds the
    laws of the next `order - 1` states, one row for each history that is still too short, shortest first: at order 2
    it is the matrix from the first state to the second. Left out of a complete chain, it treats the first state as
    having held before the sequence began. `final` lists the states that a sequence may end in.

    With `smoothing`, fitting adds pseudo-counts from the next lower order to each history: `smoothing` for each
    distinct state seen after it. At 1 this is the method of Witten and Bell. One step spans `lag` rows.
    """

    transitions: Simplex
    opening: Simplex
    start: Simplex
    smoothing: float
    states: Any
    final: tuple[int, ...] | None
    stationary_start: bool
    lag: int

    def __init__(
        self,
        transitions: Any,
        start: Any = None,
        *,
        order: int | None = None,
        opening: Any = None,
        smoothing: float = 0.0,
        states: Any = None,
        final: Any = None,
        lag: int = 1,
    ) -> None:
        if size := template_size(transitions):
            order = 2 if order is None else order
            _check_size(size, order)
            transitions = with_marks_of(transitions, np.full((size,) * (order + 1), np.nan))
        stationary = is_stationary(start)
        if stationary and opening is not None:
            raise ModelError("a stationary start settles the opening moves too; leave out `opening`")
        laws = {"transitions": transitions, "opening": opening, "start": None if stationary else start}
        self.build(final, **laws, smoothing=smoothing, states=states, stationary_start=stationary, lag=lag)
        if order not in (None, self.order):
            raise ModelError(f"transitions has shape {self.transitions.shape}, which is of order {self.order}")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stationary_start and not np.isnan(self.transitions).any():
            stationary_law(self._history_matrix, self._history_name)
            self.__dict__.update(self.with_values().__dict__)

    def _history_name(self, history: int) -> str:
        return f"({', '.join(self.state_name(int(s)) for s in np.unravel_index(history, self.transitions.shape[1:]))})"

    def settle(self) -> None:
        shape: Any = getattr(self.transitions, "shape", ())
        if not isinstance(self.transitions, np.ndarray) or len(shape) < 2 or len(set(shape)) > 1 or not shape[0]:
            raise ModelError(f"transitions has shape {shape}; it needs order + 1 axes, each over the states")
        _check_size(shape[0], self.order)
        if not (isinstance(self.smoothing, Real) and 0 <= self.smoothing < np.inf):
            raise ModelError(f"smoothing must be a number, 0 or more, not {self.smoothing!r}")
        self.__dict__["smoothing"] = float(self.smoothing)
        self.__dict__["lag"] = whole_number("lag", self.lag)
        self.hold_zeros("transitions")
        self._settle_opening()
        self.settle_ends(not np.isnan(self.transitions).any(), LAWS[1:] if self.stationary_start else ())

    def _settle_opening(self) -> None:
        size, constraints = self.n_states, self.__dict__["constraints"]
        if self.order == 1:
            # No history is too short, but a parameter cannot be empty.
            self.__dict__["opening"] = np.full((1, size), 1 / size)
            constraints["opening"] = Constraint(fixed=np.array(True))
        elif self.opening is None:
            padded = np.concatenate([self._padded(length) for length in range(1, self.order)])
            self.__dict__["opening"] = self.transitions.reshape(-1, size)[padded]
            held = self.constraint("transitions").held(self.transitions.shape).reshape(-1, size)[padded]
            if held.any():
                constraints["opening"] = Constraint(fixed=held)
        elif not isinstance(self.opening, np.ndarray) or self.opening.shape != (self._levels[-2], size):
            raise ModelError(f"opening has shape {self.opening.shape}; it must have shape {(self._levels[-2], size)}")
        self.hold_zeros("opening")

    def _padded(self, length: int) -> Ints:
        """Each short history's number among the full ones, once its first state is repeated in front."""
        size, codes = self.n_states, np.arange(self.n_states**length)
        return codes + codes // size ** (length - 1) * sum(size**power for power in range(length, self.order))

    @property
    def n_states(self) -> int:
        return len(self.transitions)

    @property
    def order(self) -> int:
        return int(self.transitions.ndim - 1)

    @property
    def state_axes(self) -> Mapping[str, tuple[int, ...]]:  # type: ignore[override]
        return {"transitions": tuple(range(self.order + 1)), "opening": (1,)}

    @cached_property
    def _levels(self) -> list[int]:
        """Where the histories of each length begin among the graph's states, and where the last end."""
        return np.cumsum([0] + [self.n_states**length for length in range(1, self.order + 1)]).tolist()

    def axis_names(self, name: str) -> Sequence[Any] | None:
        names = list(map(str, self.states or range(self.n_states)))
        return [" ".join(history) for length in range(1, self.order) for history in product(names, repeat=length)]

    def _by_length(self, opening: Floats) -> list[Floats]:
        return [opening[begin:end] for begin, end in pairwise(self._levels[:-1])]

    @cached_property
    def _history_moves(self) -> tuple[Ints, Ints]:
        """For each entry of the transitions, the full history that it leaves and the one that it enters."""
        cells = np.arange(self.transitions.size)
        return cells // self.n_states, cells % self.n_states**self.order

    @cached_property
    def _history_matrix(self) -> Matrix:
        count = self.n_states**self.order
        if count > DENSE_UP_TO:
            from scipy.sparse import csr_array

            return csr_array((self.transitions.ravel(), self._history_moves), (count, count))
        matrix = np.zeros((count, count))
        matrix[self._history_moves] = self.transitions.ravel()
        return matrix

    @cached_property
    def _stationary_marginals(self) -> list[Floats]:
        """The stationary laws of 1, 2, ... `order` consecutive states, each flat."""
        joint = some_stationary_law(self._history_matrix)
        return [joint.reshape(self.n_states**length, -1).sum(1) for length in range(1, self.order + 1)]

    @property
    def stationary(self) -> Floats:
        """(K,): the long-run share of each state."""
        return stationary_law(self._history_matrix, self._history_name).reshape(self.n_states, -1).sum(1)

    def with_values(self, **changes: Any) -> Self:
        copy = super().with_values(**changes)
        if not copy.stationary_start or np.isnan(copy.transitions).any():
            return copy
        start, *longer = copy._stationary_marginals
        opening = normalised(np.concatenate(longer).reshape(-1, len(start))) if longer else copy.opening
        return super(HigherOrder, copy).with_values(start=start, opening=opening)

    @cached_property
    def _lowering(self) -> tuple[Graph, Ints]:
        """The graph, and the place of each edge among all (history, next state) pairs."""
        size, short, count = self.n_states, self._levels[-2], self._levels[-1]
        probs = np.concatenate([self.opening[:short].ravel(), self.transitions.ravel()])
        cells = np.flatnonzero(probs)
        # Short histories are numbered as in a heap, so each one's extensions follow from its own number.
        target = np.where(cells < short * size, cells + size, short + (cells - short * size) % (count - short))
        moves = Edges(cells // size, target, probs[cells])
        return Graph(np.pad(self.start, (0, count - size)), moves, np.arange(count) % size), cells

    def graph(self, prepared: None = None) -> Graph:
        return self._lowering[0]

    def simulate(self, length: int, *, rng: Seed = None) -> Any:
        """A path of `length` states, one for each step. It does not heed `final`."""
        from scipy.sparse import csr_array

        from hmmkit.kinetics.paths import draw_path

        if missing := self.open_parameters():
            raise ModelError(f"the chain needs values for {', '.join(missing)} before it can simulate")
        (source, target, probs), size, generator = self.graph().edges, self._levels[-1], np.random.default_rng(rng)
        first = generator.choice(self.n_states, p=self.start)
        matrix = csr_array((probs, (source, target)), (size, size))
        path = draw_path(matrix, first, whole_number("length", length), generator) % self.n_states
        return path if self.states is None else names_array(self.states)[path]

    def _counts(self, start: Floats, cells: Ints, weights: Floats | None) -> Statistics:
        size, short = self.n_states, self._levels[-2]
        counts = np.bincount(cells, weights, self._levels[-1] * size).reshape(-1, size).astype(float)
        opening = counts[:short] if short else np.zeros((1, size))
        return {"start": start, "opening": opening, "transitions": counts[short:].reshape(self.transitions.shape)}

    def statistics(self, prepared: None, start: Floats, moves: Statistics) -> Statistics:
        return self._counts(start[: self.n_states], self._lowering[1], moves)

    def path_statistics(self, path: Ints, offsets: Ints, weights: Floats | None = None) -> Statistics:
        """The statistics of known states, by counting. `offsets` bound the sequences, and `weights` weigh them."""
        size, lengths = self.n_states, np.diff(offsets)
        known = np.minimum(np.arange(len(path)) - np.repeat(offsets[:-1], lengths), self.order)
        rows = np.flatnonzero(known)
        known = known[rows]
        cells = np.array(self._levels)[known - 1] * size + path[rows]
        for lag in range(1, self.order + 1):
            cells += (known >= lag) * path[np.maximum(rows - lag, 0)].astype(np.int64) * size**lag
        start = np.bincount(path[offsets[:-1]], weights, size).astype(float)
        return self._counts(start, cells, None if weights is None else np.repeat(weights, lengths)[rows])

    def _smoothed(self, stats: Statistics) -> Statistics:
        """The counts with their pseudo-counts."""
        if not self.smoothing:
            return stats
        size = self.n_states
        own = [stats["start"][None], *self._by_length(stats["opening"]), stats["transitions"].reshape(-1, size)]
        pooled = [own[-1]]
        for counts in own[-2::-1]:
            pooled.insert(0, counts + pooled[0].reshape(size, -1, size).sum(0))

        def towards(law: Floats, counts: Floats) -> Floats:
            return counts + law * self.smoothing * np.maximum(np.minimum(counts, 1).sum(1, keepdims=True), 1)

        law = np.full((1, size), 1 / size)
        for length in range(self.order):
            law = normalised(towards(law, pooled[length]))
            own[length], law = towards(law, own[length]), np.tile(law, (size, 1))
        opening = np.concatenate(own[1:-1]) if self.order > 1 else stats["opening"]
        counts = {"start": own[0][0], "opening": opening, "transitions": towards(law, own[-1])}
        # A pseudo-count cannot go where the chain's structure forbids a move.
        forbidden = {name: self.constraint(name).held(stats[name].shape) for name in LAWS}
        return {name: np.where(forbidden[name], stats[name], counts[name].reshape(stats[name].shape)) for name in LAWS}

    def expected(self, stats: Statistics) -> float:
        counts = self._smoothed(stats)
        return sum(weighted_log_sum(counts[name], getattr(self, name)) for name in LAWS)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        counts = self._smoothed(stats)
        slopes = {name: ratio(counts[name], getattr(self, name)) for name in LAWS}
        if self.stationary_start:
            marginals, opening = self._stationary_marginals, self._by_length(counts["opening"])
            arrived = [counts["start"], *(moves.ravel() for moves in opening)]
            left = [*(moves.sum(1) for moves in opening), 0.0]
            joint, (source, target) = marginals[-1], self._history_moves
            by_joint = sum(
                np.repeat(ratio(come - gone, law), len(joint) // len(law))
                for come, gone, law in zip(arrived, left, marginals, strict=True)
            )
            potential = start_potential(self._history_matrix, joint, np.asarray(by_joint))
            slopes["transitions"] += (joint[source] * potential[target]).reshape(self.transitions.shape)
        return {(name,): slope for name, slope in slopes.items()}

    def closed_form(self, stats: Statistics) -> Self | None:
        if self.stationary_start:
            return None
        counts = self._smoothed(stats)
        return self.with_values(**{name: self.best_law(name, counts[name]) for name in LAWS})

    def guess(self, prepared: None, transitions: Floats) -> Self:
        size = self.n_states
        return self.filled(
            transitions=np.broadcast_to(transitions, self.transitions.shape),
            opening=transitions[np.arange(len(self.opening)) % size],
            start=np.full(size, 1 / size),
        )

    def permuted(self, order: Ints) -> Self:
        moved = super().permuted(order)
        if self.order == 1 or self.stationary_start:
            return moved
        rows = [np.asarray(order)]
        for _ in range(self.order - 2):
            rows.append(((rows[-1][:, None] + 1) * self.n_states + order).ravel())
        index, constraints = np.concatenate(rows), dict(moved.constraints)
        if np.ndim((held := moved.constraint("opening")).fixed) == 2:
            constraints["opening"] = replace(held, fixed=held.fixed[index])
        return moved.with_values(opening=moved.opening[index], constraints=constraints)
