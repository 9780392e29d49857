"""The law with which a matrix is in detailed balance. It needs no linear solve, only one look at each entry."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.kinetics.matrices import Matrix, flat, is_dense

# A law may span more than floats do, so each weight is kept as a float and a power of this.
BASE = 2.0**300


def balancing_law(matrix: Matrix, tolerance: float) -> tuple[Floats, int] | None:
    """A law under which each flow is within `tolerance` of its reverse, and the number of closed classes."""
    size = matrix.shape[0]
    bounds, targets = (np.arange(size + 1) * size, ()) if is_dense(matrix) else (matrix.indptr, matrix.indices)
    pattern = read_only(bounds, np.int64), read_only(targets, np.int64)
    law, powers = np.zeros((2, size))
    if not (n_classes := _spread(*pattern, read_only(flat(matrix)), tolerance, law, powers, np.empty(size, np.int64))):
        return None
    law = np.ldexp(law, (np.log2(BASE) * (powers - powers.max())).astype(np.int32))
    return law / law.sum(), n_classes


@inlined
def _entry(bounds: Ints, targets: Ints, probs: Floats, i: int, j: int) -> float:
    if not len(targets):
        return probs[bounds[i] + j]
    low, high = bounds[i], bounds[i + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if targets[middle] < j else (low, middle)
    return probs[low] if targets[low] == j else 0.0


@kernel
def _spread(
    bounds: Ints, targets: Ints, probs: Floats, tolerance: float, law: Floats, powers: Floats, queue: Ints
) -> int:
    """Fill `law` breadth first, and count the classes. Zero if a move is out of balance. Dense has no `targets`."""
    n_classes = n_reached = root = 0
    for place in range(len(law)):
        if place == n_reached:
            while law[root]:
                root += 1
            law[root], queue[place], n_reached, n_classes = 1.0, root, n_reached + 1, n_classes + 1
        i = queue[place]
        for e in range(bounds[i], bounds[i + 1]):
            if probs[e]:
                j = targets[e] if len(targets) else e - bounds[i]
                flow, back = law[i] * probs[e], _entry(bounds, targets, probs, j, i)
                if not law[j]:
                    power = np.round(np.log(flow / back) / np.log(BASE))
                    law[j], powers[j] = flow / back / BASE**power, powers[i] + power
                    queue[n_reached], n_reached = j, n_reached + 1
                if powers[j] != powers[i]:
                    back *= BASE ** (powers[j] - powers[i])
                if not abs(law[j] * back - flow) < tolerance * flow:
                    return 0
    return n_classes
