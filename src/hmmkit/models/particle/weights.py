"""The weights of a cloud of particles."""

import math

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import kernel
from hmmkit.engine.cpu.simd import exp, lane_of, lane_sum, maximum
from hmmkit.models.kalman.cells import RUN, run, set_run


class Weights:
    """Kept as logs too, so that a particle whose weight underflows can still come back."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._table = np.zeros((2, -(-count // RUN) * RUN))
        self._table[0, count:] = -np.inf
        #: In proportion to the weights, with 1 for the largest.
        self.relative = self._table[1, :count]
        self.reset()

    def reset(self) -> None:
        self._table[0, : self.count], self.relative[:] = 0.0, 1.0
        self.total = self.effective_size = float(self.count)

    @property
    def shares(self) -> Floats:
        return self.relative / self.total

    def multiply(self, logs: Floats) -> float:
        """Returns the log of the weighted mean of exp(logs): NaN if any is NaN or plus infinity."""
        top, total, squares = _multiply(self._table, logs)
        if not math.isfinite(top):
            return top
        before, self.total, self.effective_size = self.total, total, total * total / squares
        return top + math.log(total / before)

    def systematic(self, offset: float, count: int) -> Ints:
        """`count` particles, in order, at evenly spaced points of the cumulative weight. `offset` is in [0, 1)."""
        return _systematic(self.relative, self.total, offset, count)


@kernel
def _add(totals: Floats, logs: Floats) -> bool:
    """Whether none is NaN or plus infinity. Apart from `_multiply`, which is compiled for size, this uses vectors."""
    valid = True
    for i in range(len(logs)):
        valid &= logs[i] < math.inf
        totals[i] += logs[i]
    return valid


@kernel
def _multiply(table: Floats, logs: Floats) -> tuple[float, float, float]:
    valid = _add(table[0], logs)
    top, tops = -math.inf, run(table, 0, 0)
    for c in range(0, table.shape[1], RUN):
        tops = maximum(tops, run(table, 0, c))
    for lane in range(RUN):
        top = max(top, lane_of(tops, lane))
    if not valid or top == -math.inf:
        return top if valid else math.nan, 0.0, 0.0
    total = squares = run(table, 1, 0) * 0.0
    for c in range(0, table.shape[1], RUN):
        shifted = run(table, 0, c) - top
        weight = exp(shifted)
        set_run(table, 0, c, shifted)
        set_run(table, 1, c, weight)
        total, squares = total + weight, squares + weight * weight
    return top, lane_sum(total), lane_sum(squares)


@kernel
def _systematic(weights: Floats, total: float, offset: float, count: int) -> Ints:
    """Each particle adds one from where its copies end, so there is no branch to mispredict."""
    chosen, scale, passed, last = np.zeros(count + 1, np.int64), count / total, offset, len(weights) - 1
    # Rounding may leave the end to particles that have no weight.
    while last and not weights[last] > 0:
        last -= 1
    for i in range(last):
        passed += weights[i] * scale
        chosen[np.uint64(min(int(passed), count))] += 1
    leader = 0
    for k in range(count):
        leader += chosen[k]
        chosen[k] = leader
    return chosen[:count]


@kernel
def drawn(shares: Floats, uniforms: Floats) -> Ints:
    """A particle for each uniform draw. A table of where to begin makes each search take a step or two."""
    size = len(shares)
    ends, guide, chosen = np.empty(size), np.empty(size + 1, np.int64), np.empty(len(uniforms), np.int64)
    total, last = 0.0, 0
    for i in range(size):
        total += shares[i]
        ends[i], last = total, i if shares[i] > 0 else last
    i = 0
    for k in range(size + 1):
        while i < last and ends[i] * size <= k * total:
            i += 1
        guide[k] = i
    for n in range(len(uniforms)):
        i = guide[int(uniforms[n] * size)]
        while i < last and ends[i] <= uniforms[n] * total:
            i += 1
        chosen[n] = i
    return chosen


@kernel
def metropolis(tried: Ints, heights: Floats, uniforms: Floats) -> Ints:
    """`tried` is where each path stands, and then each round of offers, with one of `uniforms` for every offer."""
    count = len(tried) - len(uniforms)
    chosen, height = tried[:count].copy(), heights[:count].copy()
    for begin in range(count, len(tried), count):
        for k in range(count):
            taken = uniforms[begin - count + k] < exp(min(heights[begin + k] - height[k], 0.0))
            chosen[k], height[k] = tried[begin + k] if taken else chosen[k], heights[begin + k] if taken else height[k]
    return chosen
