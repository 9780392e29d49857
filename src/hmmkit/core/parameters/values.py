"""The values that parts hold, dense or CSR: taking them in, comparing, showing and renumbering them."""

from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.domains import with_entries


def as_parameter(name: str, value: Any) -> Any:
    if hasattr(value, "tocsr"):
        from scipy.sparse import csr_array

        matrix = csr_array(value, dtype=float, copy=True)
        matrix.sum_duplicates()
        return matrix
    try:
        return np.array(value, float, order="C")
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be a rectangular array of numbers, not {value!r:.80}") from None


def frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value.setflags(False)  # type: ignore[call-arg]  # read-only; a keyword would triple the cost
    return value


def same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, Constraint) and isinstance(b, Constraint):
        return same(vars(a), vars(b))
    if hasattr(a, "tocsr") or hasattr(b, "tocsr"):
        return type(a) is type(b) and a.shape == b.shape and (a != b).nnz == 0
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
    return bool(a == b)


def shown_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, separator=", ", precision=6, threshold=100).split())
    return repr(value)


def permuted_value(value: Any, constraint: Constraint, axes: tuple[int, ...], order: Ints) -> tuple[Any, Constraint]:
    """A parameter and its marks, with `order` applied along the axes that run over states."""

    def reorder(array: Any) -> Any:
        for axis in axes:
            if np.ndim(array) > axis:
                array = array[(slice(None),) * axis + (order,)]
        return np.ascontiguousarray(array) if isinstance(array, np.ndarray) and array.ndim else array

    marks = {key: mark for key, mark in vars(constraint).items() if key != "groups" and np.ndim(mark)}
    if hasattr(value, "tocsr"):
        moved = reorder(with_entries(value, np.arange(1.0, value.nnz + 1))).sorted_indices()
        source = moved.data.astype(int) - 1
        value, marks = with_entries(moved, value.data[source]), {key: mark[source] for key, mark in marks.items()}
    else:
        shape = np.shape(value)
        marks = {key: reorder(np.broadcast_to(mark, shape) if shape else mark) for key, mark in marks.items()}
        value = reorder(value)
    return value, replace(constraint, groups=reorder(constraint.groups), **marks)
