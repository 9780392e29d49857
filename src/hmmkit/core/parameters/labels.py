"""Parameters given as pandas tables, Series or dicts. Their labels say which entry is which, whatever the order."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Marked, marked

Labels = tuple[Hashable, ...]


class _Rows(dict[Hashable, list[Any]]):
    """A matrix whose rows keep their labels."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(list(self.values()), dtype)


def _dict_rows(value: Any) -> list[Mapping[Hashable, Any]]:
    """The rows of a dict or a list of dicts, and otherwise none."""
    rows = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return list(rows) if all(isinstance(row, Mapping) for row in rows) else []


def _keys(value: Any, axis: int) -> Labels:
    value = marked(value).value
    if axis and (rows := _dict_rows(value)):
        return tuple(dict.fromkeys(key for row in rows for key in row))
    if isinstance(value, Mapping):
        return () if axis else tuple(value)
    return tuple(value.axes[axis].tolist()) if hasattr(value, "loc") and axis < value.ndim else ()


def labels_of(value: Any, axis: int = 0) -> Labels | None:
    """None for a value with no labels along that axis, or only with its positions."""
    labels = _keys(value, axis)
    return None if labels == tuple(range(len(labels))) else labels


def aligned(name: str, given: Any, wanted: Labels, axis: int = 0) -> Any:
    """The value with its labels in the wanted order along one axis. What a dict leaves out is zero."""
    labels = _keys(given, axis)
    if labels_of(given, axis) is None and not (labels and set(labels) <= set(wanted)):
        return given
    value = marked(given).value
    rows = _dict_rows(value) if axis else []
    partial = (isinstance(value, Mapping) or bool(rows)) and set(labels) <= set(wanted)
    if not partial and (len(labels) != len(wanted) or set(labels) != set(wanted)):
        raise ModelError(f"{name} is labelled {labels!r:.200}, but must have the labels {tuple(wanted)!r:.200}")
    if labels == tuple(wanted) and not partial:
        return given
    if np.ndim(held := marked(given).constraint.fixed) and not held.all():
        raise ModelError(f"{name} is fixed in part, so its labels must be in the order {tuple(wanted)!r:.200}")
    if rows:
        filled = [[row.get(label, 0) for label in wanted] for row in rows]
        value = _Rows(zip(value, filled, strict=True)) if isinstance(value, Mapping) else filled
    elif partial:
        value = [value.get(label, 0) for label in wanted]
    else:
        value = value.take([*map(labels.index, wanted)], axis=axis)
    return replace(given, value=value) if isinstance(given, Marked) else value
