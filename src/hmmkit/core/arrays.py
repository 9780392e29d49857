"""Array types, and the few array operations that every layer needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.threads import in_parallel

# The names say what the elements are: float64, int64 and bool. NumPy's own typing loses track of that too often.
type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Bools = NDArray[Any]
type Seed = int | np.random.Generator | None
# Arrays or numbers, nested in dicts, lists and tuples. Those of two blocks of data add.
type Statistics = Any


def read_only(array: Any, dtype: Any = np.float64) -> Any:
    """A contiguous read-only view, copied only if need be. Kernels then see one array type and compile once."""
    array = np.asarray(array, dtype, "C")
    if array.flags.writeable:
        array = array.view()
        array.setflags(False)
    return array


def _blocks(flat: Any) -> list[Any]:
    """Small enough that no temporary array grows with the data, and large enough to be worth a thread."""
    return [flat[begin : begin + 2**18] for begin in range(0, len(flat), 2**18)]


def all_finite(flat: Floats) -> bool:
    if len(flat) < 2**18:
        return bool(np.count_nonzero(np.isfinite(flat)) == len(flat))
    return all(in_parallel(_all_finite, _blocks(read_only(flat))))


@inlined
def is_finite(flat: Floats, begin: int, end: int) -> bool:
    others = 0
    for position in range(np.uint64(begin), np.uint64(end)):
        others += not abs(flat[position]) < np.inf
    return not others


@kernel
def _all_finite(flat: Floats) -> bool:
    return is_finite(flat, 0, len(flat))


def largest(flat: Ints) -> int:
    if len(flat) < 2**18:
        return flat.item(flat.argmax())  # the quickest way to ask NumPy
    return max(in_parallel(_largest, _blocks(read_only(flat, None))))


@kernel
def _largest(flat: Ints) -> int:
    top = flat[0]
    for position in range(len(flat)):
        top = max(top, flat[position])
    return top


def log(values: Any) -> Any:
    """The natural logarithm, where zero quietly gives minus infinity."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def ratio(top: Any, bottom: Any, otherwise: Any = 0.0) -> Any:
    """top / bottom, or `otherwise` where bottom is zero."""
    if np.count_nonzero(bottom) == bottom.size:
        return top / bottom
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1.0), otherwise)


def weighted_log_sum(weights: Floats, values: Floats) -> float:
    """The sum of weights x log(values), where a zero weight cancels a zero value."""
    used = weights > 0
    return float(weights[used] @ log(values[used]))


def add_statistics(left: Statistics, right: Statistics) -> Statistics:
    """The sum of two statistics of one structure. None stands for nothing yet."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict):
        return {key: add_statistics(value, right[key]) for key, value in left.items()}
    if isinstance(left, list | tuple):
        sums = [add_statistics(a, b) for a, b in zip(left, right, strict=True)]
        return type(left)(*sums) if hasattr(left, "_fields") else type(left)(sums)
    return left + right
