"""Names of states and symbols: any hashable values, kept in tuples."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from hmmkit.core.data.forms import is_missing
from hmmkit.core.errors import ModelError


def checked_names(field: str, names: Iterable[Any], count: int | None) -> tuple[Hashable, ...]:
    try:
        plain = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
        distinct = set(plain)
    except TypeError as error:
        raise ModelError(f"{field} must be a list of hashable values: {error}") from None
    if count is not None and len(plain) != count:
        raise ModelError(f"{field} has {len(plain)} names, but the probabilities call for {count}")
    if len(distinct) != len(plain):
        twice = next(name for name in plain if name not in distinct or distinct.remove(name))  # type: ignore[func-returns-value]
        raise ModelError(f"{field} holds {twice!r} twice")
    if any(map(is_missing, plain)):
        raise ModelError(f"{field} cannot hold None or NaN, which mean a missing value")
    return plain


def names_array(names: Sequence[Hashable]) -> Any:
    """An array to index with codes. Its elements equal the names, whatever their types."""
    if set(map(type, names)) in ({str}, {int}, {float}, {bool}):
        return np.array(names)
    return np.fromiter(names, object, len(names))


def sorted_names(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """The names that are not missing, in an order that does not depend on the order of the rows."""
    present: list[Any] = [name for name in names if not is_missing(name)]
    # A column of integers with gaps arrives as floats.
    if all(isinstance(name, float) and name.is_integer() for name in present):
        present = [int(name) for name in present]
    try:
        return tuple(sorted(present))
    except TypeError:
        return tuple(sorted(present, key=repr))


def unused_name(name: str, taken: Any) -> str:
    """Added columns never replace the input's."""
    while name in taken:
        name = f"hmm_{name}"
    return name
