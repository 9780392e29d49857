"""Marks on a parameter that tell fitting to hold it, to tie it across states, or to give it a prior."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import ModelError


@dataclass(frozen=True, eq=False)
class Constraint:
    """`fixed` is a boolean array that broadcasts to the parameter. `groups` labels each state, or is one label.

    `prior` names a law of priors.py. `first` and `second` are its numbers, and broadcast to the parameter too.
    """

    fixed: Any = None
    groups: Any = None
    prior: str | None = None
    first: Any = None
    second: Any = None

    def held(self, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(False if self.fixed is None else self.fixed, shape)

    def leaders(self, n_states: int) -> Ints:
        """For each state, the first state that it is tied to."""
        if self.groups is None:
            return np.arange(n_states)
        _, first, group = np.unique(np.broadcast_to(self.groups, n_states), return_index=True, return_inverse=True)
        return first[group]

    def free_entries(self, shape: tuple[int, ...]) -> Ints:
        """The flat indices of the entries that are not held."""
        return np.arange(prod(shape)) if self.fixed is None else np.flatnonzero(~self.held(shape))

    def untied(self, entries: Ints, shape: tuple[int, ...]) -> tuple[Ints, Ints]:
        """Of some rising flat indices: those that the others copy, and for each index which of those it is."""
        if self.groups is None:
            return entries, np.arange(len(entries))
        copied = np.arange(prod(shape)).reshape(shape)[self.leaders(shape[0])].ravel()
        return np.unique(copied[entries], return_inverse=True)

    def counted(self, shape: tuple[int, ...]) -> Any:
        """The entries that are parameters in their own right: not held, and not copies of another state's."""
        if self.groups is None or not shape:
            return np.ones(shape, bool) if self.fixed is None else ~self.held(shape)
        leads = self.leaders(shape[0]) == np.arange(shape[0])
        return ~self.held(shape) & leads.reshape(-1, *[1] * (len(shape) - 1))


@dataclass(frozen=True, eq=False)
class Marked:
    """A parameter's value with its constraint, as handed to a part's constructor."""

    value: Any
    constraint: Constraint


def marked(value: Any) -> Marked:
    return value if isinstance(value, Marked) else Marked(value, Constraint())


def fixed(value: Any, *, where: Any = None) -> Any:
    """Hold a parameter at `value` during fitting.

    Entries given as None stay free, as in `fixed([0, None])`. With `where`, only the entries where it is true are
    held, and the others are starting values. Given a whole chain or family, it holds every value in that.
    """
    if hasattr(value, "parameters") and where is None:
        return _fixed_part(value)
    inner = marked(value)
    if inner.value is None:
        raise ModelError("fixed() needs the value to hold")
    if where is None:
        try:
            where = True if hasattr(inner.value, "tocsr") else ~np.isnan(np.array(inner.value, float))
        except (TypeError, ValueError):
            raise ModelError(f"fixed() needs a rectangular array of numbers, not {inner.value!r}") from None
    return Marked(inner.value, replace(inner.constraint, fixed=np.array(where, bool)))


def _fixed_part(part: Any) -> Any:
    marks: dict[Any, dict[str, Constraint]] = {}
    for path, owner, name in part.parameters():
        value, constraint = getattr(owner, name), owner.constraint(name)
        if value is not None and (constraint.fixed is None or not np.all(constraint.fixed)):
            own = marks.setdefault((*path[:-1], "constraints"), dict(owner.constraints))
            own[name] = fixed(Marked(value, constraint)).constraint
    return part.with_paths(marks)


def shared(value: Any = None, *, groups: Any = None) -> Any:
    """Give all states one value of a parameter, or with `groups=[0, 0, 1]` one value to each group of states."""
    inner = marked(value)
    labels = np.array(0) if groups is None else np.unique(groups, return_inverse=True)[1]
    return Marked(inner.value, replace(inner.constraint, groups=labels))
