"""Parts: frozen dataclasses whose annotated fields are parameters, and which may hold other parts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any, ClassVar, Self, TypeAliasType, get_args, get_type_hints

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint, Marked
from hmmkit.core.parameters.domains import Domain, stored_entries, with_entries
from hmmkit.core.parameters.labels import Labels, labels_of
from hmmkit.core.parameters.priors import check_prior, has_priors, pseudo_counts
from hmmkit.core.parameters.row_laws import row_laws
from hmmkit.core.parameters.values import as_parameter, frozen, permuted_value, same, shown_value

# Field names from a part down to one parameter. A position follows a field that holds a tuple of parts.
type Path = tuple[str | int, ...]
UNCONSTRAINED = Constraint()


class Part:
    """A piece of a model. With a parameter left out, or an entry left open as None, it is a template.

    Subclasses are `@dataclass(frozen=True)`. Fields that are neither parameters nor parts are settings.
    """

    # The axes of a parameter that run over states, where that is not just the first.
    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    constraints: Mapping[str, Constraint]

    def __init_subclass__(cls) -> None:
        # `dataclass` leaves alone what a class defines itself, and its own versions cannot compare arrays.
        for name in ("__eq__", "__hash__", "__repr__"):
            if name not in cls.__dict__:
                setattr(cls, name, getattr(cls, name))

    def __post_init__(self) -> None:
        constraints = self.__dict__["constraints"] = {}
        for name in self.parameter_names():
            value = getattr(self, name)
            if labels := labels_of(value):
                self.__dict__.setdefault("_labels", {})[name] = labels
            if isinstance(value, Marked):
                value, constraints[name] = value.value, value.constraint
            self.__dict__[name] = None if value is None else as_parameter(name, value)
        self.settle()
        for name in self.parameter_names():
            if (value := getattr(self, name)) is not None:
                self.__dict__[name] = frozen(self.domain(name).checked(name, value, self.state_name))
                self._check_constraint(name)
            check_prior(name, getattr(self, name), self.domain(name), self.constraint(name))

    def settle(self) -> None:
        """Check shapes and settings, and fill in defaults through `self.__dict__`. Domains are checked afterwards."""

    def check_labels(self, states: Labels | None) -> None:
        """Refuse parameters that were given with labels in another order than the states', or than each other's."""
        for _, owner, name in self.parameters():
            labels = owner.__dict__.get("_labels", {}).get(name)
            if labels and (states := states or labels) != labels:
                raise ModelError(
                    f"the rows of {name} are labelled {labels!r:.200}, but the states are {states!r:.200}; "
                    "select the rows in that order, or give an array"
                )

    def _check_constraint(self, name: str) -> None:
        value, constraint = getattr(self, name), self.constraint(name)
        if constraint is UNCONSTRAINED or not isinstance(value, np.ndarray) or value.ndim == 0:
            return
        try:
            held, leaders = constraint.held(value.shape), constraint.leaders(len(value))
        except ValueError:
            raise ModelError(f"{name} has shape {value.shape}, which its `where` or `groups` does not match") from None
        if constraint.groups is None:
            return
        if not np.array_equal(value, value[leaders], equal_nan=True) or (held != held[leaders]).any():
            raise ModelError(f"{name} is shared, but the states that share it are given different values")

    @classmethod
    def parameter_names(cls) -> tuple[str, ...]:
        return tuple(_domains(cls))

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return _field_names(cls)

    def domain(self, name: str) -> Domain:
        return _domains(type(self))[name]

    def constraint(self, name: str) -> Constraint:
        return self.constraints.get(name, UNCONSTRAINED)

    def state_name(self, state: int) -> str:
        return str(state)

    def children(self) -> Iterator[tuple[Path, "Part"]]:
        for name in _other_fields(type(self)):
            value = self.__dict__[name]
            if isinstance(value, Part):
                yield (name,), value
            elif isinstance(value, tuple) and value and isinstance(value[0], Part):
                yield from (((name, position), child) for position, child in enumerate(value))

    def parameters(self) -> Iterator[tuple[Path, "Part", str]]:
        """Every parameter here and below: its path, the part that owns it, and its name there."""
        for name in self.parameter_names():
            yield (name,), self, name
        for prefix, child in self.children():
            for path, owner, name in child.parameters():
                yield prefix + path, owner, name

    def at(self, path: Path) -> Any:
        value: Any = self
        for key in path:
            value = value[key] if isinstance(key, int) else getattr(value, key)
        return value

    def open_parameters(self) -> list[str]:
        """The names of the parameters that still need values. A complete part has none."""
        values = ((name, getattr(self, name)) for name in self.parameter_names())
        own = [name for name, v in values if v is None or (isinstance(v, np.ndarray) and np.isnan(v).any())]
        return own + [name for _, child in self.children() for name in child.open_parameters()]

    def with_values(self, **changes: Any) -> Self:
        """A copy with some fields or `constraints` changed, unchecked. For values that are valid by construction."""
        copy, old = object.__new__(type(self)), self.__dict__
        new = copy.__dict__
        for name in _field_names(type(self)):
            new[name] = old[name]
        new["constraints"] = old["constraints"]
        for name, value in changes.items():
            new[name] = frozen(value)
        return copy

    def with_paths(self, values: Mapping[Path, Any]) -> Self:
        """`with_values` at any depth."""
        changes: dict[str, Any] = {str(path[0]): value for path, value in values.items() if len(path) == 1}
        for prefix, child in self.children() if len(changes) < len(values) else ():
            name, depth = str(prefix[0]), len(prefix)
            below = {path[depth:]: value for path, value in values.items() if path[:depth] == prefix != path}
            if below and depth == 1:
                changes[name] = child.with_paths(below)
            elif below:
                siblings = list(changes.get(name, getattr(self, name)))
                siblings[int(prefix[1])] = child.with_paths(below)
                changes[name] = tuple(siblings)
        return self.with_values(**changes)

    def filled(self, **guesses: Any) -> Self:
        """Complete a template: keep what it gives, and take the rest from the guesses, averaged over tied states."""
        values = {}
        for name, guess in guesses.items():
            guess, given, constraint = np.array(guess, float), getattr(self, name), self.constraint(name)
            if constraint.groups is not None:
                leaders = constraint.leaders(len(guess))
                guess = np.stack([guess[leaders == leader].mean(0) for leader in leaders])
            if given is not None and given.shape not in (guess.shape, ()):
                raise ModelError(f"{name} has shape {given.shape}, but the states and the data call for {guess.shape}")
            values[name] = guess if given is None else self.domain(name).filled(given, guess)
            check_prior(name, values[name], self.domain(name), constraint)
        return self.with_values(**values)

    def opened(self) -> Self:
        """The template that this part would fill: every entry that is not held is left open."""
        values: dict[Path, Any] = {}
        for path, owner, name in self.parameters():
            value = getattr(owner, name)
            if isinstance(value, np.ndarray):
                values[path] = np.where(owner.constraint(name).held(value.shape), value, np.nan)
        return self.with_paths(values)

    def loosened(self, share: float) -> Self:
        """A copy whose free parameters are drawn a little way in from their boundaries, which EM can never leave."""
        values = {
            path: owner.domain(name).loosened(value, owner.constraint(name), share)
            for path, owner, name in self.parameters()
            if (value := getattr(owner, name)) is not None
        }
        return self.with_paths(values)

    def hold_zeros(self, name: str) -> None:
        """Make the zeros that the user gave structural. For use in `settle`."""
        zeros, constraint = getattr(self, name) == 0, self.constraint(name)
        if zeros.any() and np.shape(constraint.fixed) in ((), zeros.shape):
            self.__dict__["constraints"][name] = replace(constraint, fixed=zeros | constraint.held(zeros.shape))

    def best_law(self, name: str, counts: Floats) -> Any:
        """The value of a Simplex parameter that best fits expected counts, and its Dirichlet prior if it has one.

        A row with no counts stays as it is. For a CSR parameter, `counts` has one number for each stored entry.
        """
        value, constraint = getattr(self, name), self.constraint(name)
        if constraint.groups is not None:
            leaders = constraint.leaders(len(value))
            counts = np.tensordot(leaders[:, None] == leaders, counts, 1)
        if constraint.prior is not None:
            counts = counts + pseudo_counts(constraint)
        if not isinstance(value, np.ndarray):
            entries, rows = stored_entries(value)
            held = constraint.held(entries.shape)
            counts, left = np.where(held, 0, counts), np.maximum(1 - np.bincount(rows, entries * held), 0)
            best = ratio(counts * left[rows], np.bincount(rows, counts)[rows], entries)
            return with_entries(value, np.where(held, entries, best))
        if constraint.fixed is None:
            return row_laws(counts, value)
        held = constraint.fixed
        counts, left = np.where(held, 0, counts), np.maximum(1 - (value * held).sum(-1, keepdims=True), 0)
        return np.ascontiguousarray(np.where(held, value, ratio(counts * left, counts.sum(-1, keepdims=True), value)))

    def permuted(self, order: Ints) -> Self:
        """The same part with its states renumbered: new state k is old state `order[k]`."""
        values: dict[Path, Any] = {}
        constraints = dict(self.constraints)
        for name in self.parameter_names():
            axes = self.state_axes.get(name, (0,))
            values[name,], constraint = permuted_value(getattr(self, name), self.constraint(name), axes, order)
            if name in constraints:
                constraints[name] = constraint
        values["constraints",] = constraints
        for prefix, child in self.children():
            moved = child.permuted(order)
            values |= {(*prefix, name): getattr(moved, name) for name in (*moved.field_names(), "constraints")}
        return self.with_paths(values)

    def expected(self, stats: Statistics) -> float:
        """The expected complete-data log-likelihood under these parameters, up to a constant."""
        raise NotImplementedError

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        """Derivatives of `expected` in parameters' entries. Parameters left out are differenced."""
        return {}

    def closed_form(self, stats: Statistics) -> Self | None:
        """The part that maximises `expected` within its constraints, or None if no formula gives it."""
        return None

    def update(self, stats: Statistics) -> Self:
        """The M-step."""
        best = self.closed_form(stats)
        if best is not None and not has_priors(self, "dirichlet"):
            return best
        from hmmkit.core.parameters.space import maximise  # space builds on this module

        return maximise(self, stats)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in (*self.field_names(), "constraints")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: frozen(value) for name, value in state.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and type(other) is type(self) and same(self.__getstate__(), other.__getstate__())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.field_names())
        shown = ", ".join(f"{name}={shown_value(value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({shown})"


def _per_class[T](function: Callable[[Any], T]) -> Callable[[Any], T]:
    return cache(function)


@_per_class
def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(cls))


@_per_class
def _other_fields(cls: Any) -> tuple[str, ...]:
    return tuple(name for name in _field_names(cls) if name not in _domains(cls))


@_per_class
def _domains(cls: type) -> dict[str, Domain]:
    def find(hint: Any) -> Domain | None:
        if isinstance(hint, TypeAliasType):
            return find(hint.__value__)
        return hint if isinstance(hint, Domain) else next(filter(None, map(find, get_args(hint))), None)

    hints = get_type_hints(cls, include_extras=True)
    return {name: domain for name in _field_names(cls) if (domain := find(hints[name]))}
