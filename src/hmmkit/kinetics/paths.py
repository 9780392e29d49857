"""Paths of an observed chain: drawing one, and counting the moves in some."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import kernel
from hmmkit.kinetics.matrices import Matrix, is_dense

# Above this many states, counts and fitted transitions are sparse.
DENSE_COUNTS = 1000


def draw_path(matrix: Matrix, first: int, length: int, rng: np.random.Generator) -> Ints:
    if is_dense(matrix):
        source, target = np.nonzero(matrix)
        bounds, probs = np.searchsorted(source, np.arange(len(matrix) + 1)), matrix[source, target]
    else:
        bounds, target, probs = matrix.indptr, matrix.indices, matrix.data
    bounds, target, sums = bounds.astype(np.int64), target.astype(np.int64), np.array(probs)
    path = np.full(length, first)
    for begin in range(0, length, 2**22):
        piece = path[begin : begin + 2**22 + 1]
        _follow(bounds, target, sums, begin == 0, rng.random(len(piece)), piece)
    return path


@kernel
def _follow(bounds: Ints, target: Ints, sums: Floats, add_up: bool, points: Floats, path: Ints) -> None:
    """With `add_up`, `sums` still holds probabilities, and is first turned into running sums within each row."""
    for state in range(len(bounds) - 1 if add_up else 0):
        for e in range(bounds[state] + 1, bounds[state + 1]):
            sums[e] += sums[e - 1]
    for t in range(1, len(path)):
        low, high = bounds[path[t - 1]], bounds[path[t - 1] + 1] - 1
        point = points[t] * sums[high]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if sums[middle] <= point else (low, middle)
        path[t] = target[low]


def count_moves(
    codes: Ints, offsets: Ints, weights: Floats | None, size: int, lag: int, stride: int = 1, order: int = 1
) -> Matrix:
    """(size^order, size): how often each history of states, `lag` rows apart, is followed by each state.

    The code `size` is a missing row. Windows start at the rows whose place within the lag is a multiple of `stride`.
    """
    weights = np.ones(len(offsets) - 1) if weights is None else np.array(weights)
    keys, amounts, offsets = np.empty(len(codes), np.int64), np.empty(len(codes)), np.array(offsets, np.int64)
    found = _windows(codes, offsets, weights, size, lag, stride, order, keys, amounts)
    keys, amounts = keys[:found], amounts[:found]
    if size <= DENSE_COUNTS or order > 1:
        return np.bincount(keys, amounts, size ** (order + 1)).reshape(-1, size).astype(float, copy=False)
    from scipy.sparse import csr_array

    return csr_array((amounts, np.divmod(keys, size)), (size, size))


@kernel
def _windows(
    codes: Ints, offsets: Ints, weights: Floats, size: int, lag: int, stride: int, order: int, keys: Ints, out: Floats
) -> int:
    """Write each complete window, as a number in base `size`, with its weight. Returns how many there are."""
    found = 0
    for s in range(len(weights)):
        for t in range(offsets[s], offsets[s + 1] - order * lag):
            key, complete = 0, weights[s] > 0 and (stride == 1 or (t - offsets[s]) % lag % stride == 0)
            for step in range(order + 1):
                key = key * size + codes[t + step * lag]
                complete &= codes[t + step * lag] < size
            keys[found], out[found] = key, weights[s]
            found += complete
    return found
