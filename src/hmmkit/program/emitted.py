"""From what `emit` returns in each state to one emission for all the states."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Marked, fixed
from hmmkit.core.parameters.parts import Part
from hmmkit.core.protocols import Emission
from hmmkit.emissions.categorical import Categorical

# Categorical keeps a full table of states by symbols.
MAX_TABLE = 100_000_000
Laws = list[dict[Any, float]]


@dataclass(frozen=True)
class _Row:
    """A dict that `emit` returned, made hashable."""

    names: frozenset[Hashable]
    cells: frozenset[tuple[Hashable, Any]]
    by_name: dict[Hashable, Any] = field(compare=False)


def keyed_emit(emit: Callable[[Any], Any]) -> Any:
    if not callable(emit):
        return emit

    def keyed(state: Any) -> Any:
        value = emit(state)
        if isinstance(value, dict) and all(isinstance(cell, Hashable) for cell in value.values()):
            return _Row(frozenset(value), frozenset(value.items()), value)
        return value

    return keyed


def _kind(value: Any) -> Any:
    return value.names if isinstance(value, _Row) else type(value) if isinstance(value, Emission) else None


def _described(value: Any) -> str:
    return f"{value.by_name if isinstance(value, _Row) else value!r:.80}"


def emission_of(states: list[Hashable], laws: Laws) -> Any:
    """`laws[k]` is the law of what state k emits."""
    first = next(iter(laws[0]))
    kind = _kind(first)
    for state, law in zip(states, laws, strict=True):
        for value in law:
            if _kind(value) != kind:
                raise ModelError(
                    f"emit({states[0]!r}) returned {_described(first)} but emit({state!r}) returned "
                    f"{_described(value)}; all must be symbols, or one type of family, or dicts with the same columns"
                )
    if isinstance(first, _Row):
        columns = [_independent_columns(state, law) for state, law in zip(states, laws, strict=True)]
        return {name: emission_of(states, [column[name] for column in columns]) for name in first.by_name}
    return _families(states, laws) if isinstance(first, Emission) else _categorical(laws)


def _independent_columns(state: Hashable, law: dict[_Row, float]) -> dict[Hashable, dict[Any, float]]:
    columns: dict[Hashable, dict[Any, float]] = {}
    for row, probability in law.items():
        for name, cell in row.by_name.items():
            column = columns.setdefault(name, {})
            column[cell] = column.get(cell, 0.0) + probability
    products = (math.prod(columns[name][cell] for name, cell in row.cells) for row in law)
    if math.prod(map(len, columns.values())) != len(law) or not all(map(math.isclose, products, law.values())):
        raise ModelError(
            f"the columns of emit({state!r}) depend on each other, but those of a dict must be independent given the "
            "state; return them as one tuple, or move their common cause into the state"
        )
    return columns


def _categorical(laws: Laws) -> Categorical:
    code = {symbol: position for position, symbol in enumerate(dict.fromkeys(s for law in laws for s in law))}
    if len(laws) * len(code) > MAX_TABLE:
        raise ModelError(
            f"emit gives {len(code):,} symbols over {len(laws):,} states, and a table may hold {MAX_TABLE:,} entries; "
            "return a dict with a column for each independent reading, or a family such as Normal"
        )
    probs = np.zeros((len(laws), len(code)))
    for row, law in zip(probs, laws, strict=True):
        row[[code[symbol] for symbol in law]] = list(law.values())
    # What the program cannot emit is no parameter of a fit.
    return Categorical(probs if probs.all() else fixed(probs, where=probs == 0), symbols=list(code))


def _families(states: list[Hashable], laws: Laws) -> Emission:
    width = max(map(len, laws))
    if width == 1:
        return _joined(states, [next(iter(law)) for law in laws])
    from hmmkit.emissions.mixture import Mixture

    # A state with fewer components repeats its last, with no weight.
    padded = [[*law.items(), *[(list(law)[-1], 0.0)] * (width - len(law))] for law in laws]
    components = [_joined(states, [row[m][0] for row in padded]) for m in range(width)]
    weights = np.array([[weight for _, weight in row] for row in padded])
    return Mixture(components, weights=fixed(weights, where=weights == 0))


def _joined(states: list[Hashable], parts: list[Any]) -> Any:
    """One part with a state for each of `parts`, which have a single state each or no axis of states at all."""
    first = parts[0]
    fields: dict[str, Any] = {}
    for name in first.field_names():
        values = [getattr(part, name) for part in parts]
        if name in first.parameter_names():
            fields[name] = _joined_parameter(states, parts, name)
        elif isinstance(values[0], Part) and all(type(value) is type(values[0]) for value in values):
            fields[name] = _joined(states, values)
        elif name == "families" and len(set(map(len, values))) == 1:
            fields[name] = tuple(_joined(states, list(inner)) for inner in zip(*values, strict=True))
        elif (odd := next((k for k, value in enumerate(values) if value != values[0]), None)) is not None:
            raise ModelError(f"emit({states[odd]!r}) and emit({states[0]!r}) differ in {name}, which they must share")
        else:
            fields[name] = values[0]
    joined = object.__new__(type(first))
    joined.__dict__.update(fields)
    joined.__post_init__()
    return joined


def _joined_parameter(states: list[Hashable], parts: list[Any], name: str) -> Any:
    values, held = [], []
    for state, part in zip(states, parts, strict=True):
        value = getattr(part, name)
        if value is None or np.isnan(value).any():
            raise ModelError(f"emit({state!r}) returned {part!r:.80}, which needs a value for {name}")
        single = 0 if part.n_states == 1 and value.ndim else ...
        values.append(value[single])
        held.append(part.constraint(name).held(value.shape)[single])
        if values[-1].shape != values[0].shape:
            raise ModelError(f"{name} has shape {values[0].shape} in emit({states[0]!r}) but not in emit({state!r})")
    if not any(name in part.constraints for part in parts):
        return values
    return Marked(values, replace(parts[0].constraint(name), fixed=np.array(held) if np.any(held) else None))
