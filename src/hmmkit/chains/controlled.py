"""A transition matrix for each action. Filtering is then the belief update of a POMDP."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.chains.lowered import LoweredChain, check_edges, square_by_label, template_size, with_marks_of
from hmmkit.core.arrays import Floats, Ints, Statistics, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import checked_names, sorted_names
from hmmkit.core.parameters.constraints import Constraint, Marked, marked
from hmmkit.core.parameters.domains import SIMPLEX, Simplex
from hmmkit.core.parameters.labels import labels_of
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Table
from hmmkit.core.trellis import Edges, Graph


def _stacked(matrices: Mapping[Hashable, Any]) -> Marked:
    """One array of the actions' matrices, with what each holds fixed."""
    values, held = [], []
    for action, given in matrices.items():
        name, value, marks = f"transitions[{action!r}]", marked(given).value, marked(given).constraint
        if marks.groups is not None or marks.prior is not None:
            raise ModelError(f"{name}: put shared() or prior() around the whole dict, not around one matrix")
        if (size := template_size(value)) or hasattr(value, "toarray"):
            check_edges(len(matrices) * (size or value.shape[0]) ** 2, "a controlled chain of that size")
            value = np.full((size, size), np.nan) if size else value.toarray()
        try:
            values.append(np.array(value, float))
            held.append(marks.held(values[-1].shape))
        except (TypeError, ValueError):
            raise ModelError(f"{name} must be a matrix of probabilities, not {value!r:.80}") from None
        if values[-1].shape != values[0].shape:
            raise ModelError(f"{name} has shape {values[-1].shape}, but the first action's has {values[0].shape}")
        SIMPLEX.checked(name, values[-1], str)
    return Marked(np.array(values), Constraint(fixed=np.array(held) if np.any(held) else None))


@dataclass(frozen=True, init=False)
class Controlled(LoweredChain):
    """`transitions` maps each action to its matrix, and the column `by` holds the actions. `chain[action]` reads one.

    A number of states makes a template, which takes its actions from the data. With `taken="before"`, a row's action
    causes the move into that row, so a first row needs none. With `taken="after"` it causes the move out of it.
    `start` is the law of the first state, and `final` lists the states that a sequence may end in.
    """

    transitions: Simplex
    actions: Any
    by: str
    start: Simplex
    taken: str
    states: Any
    final: tuple[int, ...] | None

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"transitions": (1, 2)}

    def __init__(
        self,
        transitions: Any,
        by: str = "action",
        start: Any = None,
        *,
        taken: str = "before",
        states: Any = None,
        final: Any = None,
    ) -> None:
        if isinstance(start, str):
            raise ModelError("start must be a list of probabilities: a controlled chain has no stationary law")
        given, actions = marked(transitions), None
        if size := template_size(transitions):
            transitions = with_marks_of(transitions, np.full((1, size, size), np.nan))
        elif isinstance(given.value, Mapping) and given.value:
            matrices = given.value
            if named := next(filter(None, (labels_of(m, axis) for m in matrices.values() for axis in (0, 1))), None):
                states = named if states is None else tuple(states)
                matrices = {action: square_by_label("transitions", m, states) for action, m in matrices.items()}
            actions, stacked = tuple(matrices), _stacked(matrices)
            transitions = replace(stacked, constraint=replace(given.constraint, fixed=stacked.constraint.fixed))
        else:
            raise ModelError("transitions must be a dict with a matrix for each action, or a number of states")
        self.build(final, transitions=transitions, actions=actions, by=by, start=start, taken=taken, states=states)

    def settle(self) -> None:
        shape: Any = getattr(self.transitions, "shape", ())
        if len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
            raise ModelError(f"each action's transitions have shape {shape[1:]}; they must be a square matrix")
        if not isinstance(self.by, str):
            raise ModelError(f"by must name the column of actions, not {self.by!r:.80}")
        if self.taken not in ("before", "after"):
            raise ModelError(f'taken must be "before" or "after", not {self.taken!r:.80}')
        if self.actions is not None:
            self.__dict__["actions"] = checked_names("actions", self.actions, shape[0])
        elif shape[0] > 1 or not np.isnan(self.transitions).all():
            raise ModelError("actions must name the action of each matrix")
        self.hold_zeros("transitions")
        self.settle_ends(not np.isnan(self.transitions).any())

    def __getitem__(self, action: Hashable) -> Floats:
        return self.transitions[self._code_of[action]]

    @cached_property
    def _code_of(self) -> dict[Hashable, int]:
        return {action: code for code, action in enumerate(self.actions)}

    @property
    def n_states(self) -> int:
        return int(self.transitions.shape[1])

    def axis_names(self, name: str) -> Sequence[Any] | None:
        return self.actions

    def covariate_names(self) -> tuple[str, ...]:
        return (self.by,)

    def _read(self, data: Sequences) -> tuple[Columns, list[Hashable], Ints, Any]:
        """The column, its distinct values, each row's position among them, and the rows whose action causes a move."""
        data.require(self.by)
        column, used = Columns(data, (self.by,), carry=True), np.ones(data.n_rows, bool)
        used[data.offsets[:-1] if self.taken == "before" else data.offsets[1:] - 1] = False
        return column, *column.symbols(), used

    def adapted(self, data: Sequences) -> Self:
        if self.actions is not None:
            return self
        _, distinct, codes, used = self._read(data)
        actions = sorted_names(distinct[code] for code in np.unique(codes[used]))
        if not actions:
            raise DataError(f"column {self.by!r} holds no action that causes a move")
        check_edges(len(actions) * self.n_states**2, f"a chain with the {len(actions):,} actions of {self.by!r}")
        return self.with_values(actions=actions, transitions=np.repeat(self.transitions, len(actions), 0))

    def prepare(self, data: Sequences) -> Ints:
        """For each row, the action that causes the move into it."""
        column, distinct, codes, used = self._read(data)
        known = np.array([self._code_of.get(value, -1 - is_missing(value)) for value in distinct])[codes]
        column.refuse(used & (known == -2), "is missing, but the move needs an action")
        column.refuse(used & (known == -1), f"is not one of the model's actions {list(self.actions)!r:.200}")
        return read_only(np.roll(known * used, self.taken == "after"), np.int64)

    @cached_property
    def _moves(self) -> tuple[Ints, Ints, Floats]:
        source, target = np.nonzero(self.transitions.any(0))
        return source, target, read_only(self.transitions[:, source, target])

    def graph(self, prepared: Ints | None) -> Graph:
        if prepared is None:
            raise ModelError(f"the transitions depend on the actions, so they need a table with the column {self.by!r}")
        source, target, probs = self._moves
        return Graph(self.start, Edges(source, target, Table(prepared, probs)))

    def statistics(self, prepared: Ints, start: Floats, moves: Statistics) -> Statistics:
        counts = np.zeros(self.transitions.shape)
        counts[:, self._moves[0], self._moves[1]] = moves
        return {"start": start, "transitions": counts}

    def expected(self, stats: Statistics) -> float:
        return sum(weighted_log_sum(counts, getattr(self, name)) for name, counts in stats.items())

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return {(name,): ratio(counts, getattr(self, name)) for name, counts in stats.items()}

    def closed_form(self, stats: Statistics) -> Self:
        return self.with_values(**{name: self.best_law(name, counts) for name, counts in stats.items()})

    def guess(self, prepared: Ints | None, transitions: Floats) -> Self:
        start = np.full(self.n_states, 1 / self.n_states)
        return self.filled(transitions=np.broadcast_to(transitions, self.transitions.shape), start=start)
