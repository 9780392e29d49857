"""The textbook recursions, on covariances rather than their roots. For a season they cost O(n^2) a row.

They subtract, so each pass watches what that costs, and stops at a row where over a factor of TAME is at stake.

A row's p values and n states make one vector. A step is its covariance after the update, in which row j of the values
holds one over that value's variance, on the diagonal, and then minus its gains. A missing value's row is zero.
"""

from math import nan, sqrt
from typing import NamedTuple

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu import simd
from hmmkit.engine.cpu.simd import fused
from hmmkit.models.kalman.cells import RUN, STRETCH, flip, part, pick, place, run, set_run, set_stretch, stretch
from hmmkit.models.kalman.passes import Found
from hmmkit.models.kalman.plan import LOG_ROOT_TWO_PI
from hmmkit.models.kalman.small import add, assign, bare_kernel, factorise
from hmmkit.models.kalman.system import TAME

# Two covariances that differ by less than this, as correlations, differ by rounding.
SETTLED = 2.0**-48
# The tables of the backward pass, which are those of `scores` with the sign of N changed.
CURVE, STEIN, RESPONSE, COV = range(4)


class Sparse(NamedTuple):
    matrix: Floats
    used: Ints  # for each row, how many entries are not zero, and then their columns


class Plain(NamedTuple):
    """Rows are padded to whole stretches."""

    of_state: Floats  # (n + 1 + k, width), as a System has it
    squares: Floats  # (n + 1, width): those of the weights on the states, and the noise's variances
    onward: Sparse  # from one row's vector to the next's
    back: Sparse  # its transpose
    fresh: Sparse  # rows of the identity for the states, but for a season's or a lag's, which move one place along
    constants: Floats  # (3, p + n, width): zero, the noise's covariance, and the identity
    p: int


class Block(NamedTuple):
    """Some rows in a run, and what the filter leaves of them. With no backward pass, it keeps only the latest."""

    y: Floats
    inputs: Floats
    steps: Floats  # (slots, p + n, width). Slot 0 is that of the row before.
    slots: Ints  # (rows,)
    track: Floats  # (rows, width): each value's error over its variance, and the filtered mean


@inlined
def _plus_sparse(out: Floats, start: Floats, left: Sparse, right: Floats) -> None:
    for c in range(0, out.shape[1], STRETCH):
        for i in range(len(left.used)):
            total = stretch(start, i, c)
            for entry in range(left.used[i, 0]):
                k = left.used[i, entry + 1]
                total += stretch(right, k, c) * pick(left.matrix, i, k, 0)
            set_stretch(out, i, c, total)


@inlined
def _carry(out: Floats, start: Floats, zero: Floats, move: Sparse, cov: Floats, spare: Floats) -> None:
    """out = start + move @ cov.T @ move.T, which leaves cov.T @ move.T in spare[1]."""
    _plus_sparse(spare[0], zero, move, cov)
    for i in range(0, len(cov), RUN):
        for j in range(0, len(cov), RUN):
            flip(spare[0], i, j, spare[1], False)
    _plus_sparse(out, start, move, spare[1])


@inlined
def _plus_dense(out: Floats, start: Floats, left: Floats, right: Floats, first: int) -> None:
    """out = start + left[:, first:] @ right[first:]. Two rows at a time keep the multipliers busy."""
    for c in range(0, right.shape[1], STRETCH):
        for i in range(0, len(out), 2):
            j = min(i + 1, len(out) - 1)
            one, other = stretch(start, i, c), stretch(start, j, c)
            for k in range(len(right) - 1, first - 1, -1):
                one += stretch(right, k, c) * pick(left, i, k, 0)
                other += stretch(right, k, c) * pick(left, j, k, 0)
            set_stretch(out, i, c, one)
            set_stretch(out, j, c, other)


@inlined
def _row_times(out: Floats, row: int, left: Floats, left_row: int, right: Floats, first: int) -> None:
    """out[row] = left[left_row, first:] @ right[first:]"""
    for c in range(0, right.shape[1], STRETCH):
        total = stretch(right, first, c) * pick(left, left_row, first, 0)
        for k in range(first + 1, len(right)):
            total += stretch(right, k, c) * pick(left, left_row, k, 0)
        set_stretch(out, row, c, total)


@inlined
def _mirror(square: Floats, size: int) -> None:
    """Copy the lower triangle to the upper."""
    for i in range(0, size, RUN):
        for j in range(0, i, RUN):
            flip(square, i, j, square, False)
        flip(square, i, i, square, True)


@inlined
def _repeats(one: Floats, other: Floats, p: int) -> bool:
    for i in range(p, len(one)):
        for j in range(p, i + 1):
            change = abs(one[i, j] - other[i, j])
            if not change <= SETTLED * sqrt(abs(one[i, i])) * sqrt(abs(one[j, j])):
                return False
    return True


@inlined
def _put_states(out: Floats, row: int, cov: Floats, p: int, n: int) -> None:
    """From the end, so that a backward pass moves through memory in one direction, which the cache foresees."""
    for i in range(n - 1, -1, -1):
        for j in range(n - RUN, -1, -RUN):
            set_run(out, row, i * n + j, run(cov, p + i, p + j))
        for j in range(n & (RUN - 1)):
            place(out, row, i * n + j, 0, pick(cov, p + i, p + j, 0))


@inlined
def _is_well_conditioned(step: Floats, p: int, root: Floats) -> bool:
    """Whether no state is all but fixed by those before it."""
    n, well = len(root), True
    for i in range(n):
        for j in range(i + 1):
            root[i, j] = step[p + i, p + j]
    factorise(root)
    for i in range(n):
        well &= step[p + i, p + i] <= TAME * root[i, i] * root[i, i]
    return well


@inlined
def _advance(model: Plain, before: Floats, step: Floats, y: Floats, t: int, spare: Floats, rows: Floats) -> float:
    """Returns the log of the density's peak, or NaN if some variance is too small a part of what was summed for it."""
    p, size, peak = y.shape[1], len(step), 0.0
    for i in range(size - p):
        rows[1, i] = before[p + i, p + i]
    _row_times(rows, 2, rows, 1, model.squares, 0)
    _carry(step, model.constants[1], model.constants[0], model.onward, before, spare)
    for j in range(p):
        variance, seen = step[j, j], y[t, j] == y[t, j]
        if seen and not 1e-290 < rows[2, j] <= TAME * variance:
            return nan
        inverse = 1 / variance if seen else 0.0
        peak -= 0.5 * simd.log(variance) + LOG_ROOT_TWO_PI if seen else 0.0
        # Taking a column times a row, rather than a row twice, makes any asymmetry die away as other errors do.
        for i in range(j + 1, size):
            rows[3, i] = step[i, j]
        for c in range(j & -STRETCH, step.shape[1], STRETCH):
            gains = stretch(step, j, c) * -inverse
            set_stretch(step, j, c, gains)
            for i in range(j + 1, size if seen else 0):
                set_stretch(step, i, c, stretch(step, i, c) + gains * rows[3, i])
        step[j, j] = inverse
    tame = True
    for i in range(p, size):
        tame &= rows[2, i] <= TAME * step[i, i] < 1e290
    return peak if tame else nan


@bare_kernel
def forward(model: Plain, block: Block, found: Found, spare: Floats, rows: Floats, root: Floats) -> int:
    """Returns the number of rows that it vouches for.

    `rows` holds the latest mean, a one and the inputs; the variances and a one; and two spares.
    """
    p, n, y, kept = block.y.shape[1], len(root), block.y, len(block.slots) > 1
    slot, settled, unchecked, peak = 0, False, 0, 0.0
    for t in range(len(y)):
        for j in range(p):
            settled &= (y[t, j] == y[t, j]) == (block.steps[slot, j, j] > 0)
        if not settled:
            before, slot = block.steps[slot], slot + 1 if slot + 1 < len(block.steps) else 0
            peak = _advance(model, before, block.steps[slot], y, t, spare, rows)
            settled = _repeats(before, block.steps[slot], p)
            # Each step checks what it reports. This catches what builds up over several, and costs O(n^3).
            due = settled or unchecked == 0
            unchecked = 15 + n if due else unchecked - 1
            if peak != peak or (due and not _is_well_conditioned(before, p, root)):
                return t
        step, track, loglik = block.steps[slot], part(block.track, t * kept, 0, 1, p + n), peak
        block.slots[t * kept] = slot
        for i in range(block.inputs.shape[1]):
            rows[0, n + 1 + i] = block.inputs[t, i]
        _row_times(track, 0, rows, 0, model.of_state, 0)
        for j in range(p):
            seen = y[t, j] == y[t, j]
            error = y[t, j] - track[0, j] if seen else 0.0
            for c in range(j & -STRETCH, p + n, STRETCH):
                set_stretch(track, 0, c, stretch(track, 0, c) - stretch(step, j, c) * error)
            rows[3, j] = error * step[j, j]
            loglik -= 0.5 * error * step[j, j] * error
            if len(found.errors):
                found.errors[t, j] = error * sqrt(step[j, j]) if seen else nan
        found.logliks[t, 0] = loglik
        for j in range(p):
            track[0, j] = rows[3, j]
        for i in range(n):
            rows[0, i] = track[0, p + i]
        for i in range(n if len(found.means) else 0):
            found.means[t, i] = rows[0, i]
        if len(found.covs):
            assign(part(spare[0], 0, 0, p + n, p + n), step)
            _mirror(spare[0], p + n)
            _put_states(found.covs, t, spare[0], p, n)
    return len(y)


@inlined
def _smoothed_cov(model: Plain, step: Floats, p: int, curve: Floats, cov: Floats, spare: Floats) -> None:
    """step + step @ curve @ step, in place of the next row's `cov`, which has most of it one place along."""
    zero, size, count = model.constants[0], len(step), len(model.fresh.used)
    for i in range(p, size - 1):
        for c in range(0, size - 1, STRETCH):
            set_stretch(cov, i, c, stretch(cov, i + 1, c + 1))
    rows, halves = part(spare[0], 0, 0, count, step.shape[1]), part(spare[1], 0, 0, count, size)
    _plus_sparse(rows, zero, model.fresh, step)
    _plus_dense(halves, zero, rows, curve, p)
    _plus_dense(rows, rows, halves, step, p)
    for i in range(count):
        state = model.fresh.used[i, 1]
        for c in range(0, size, STRETCH):
            set_stretch(cov, state, c, stretch(rows, i, c))
        for k in range(p, size):
            place(cov, k, state, 0, pick(rows, i, k, 0))


@inlined
def _take_back(model: Plain, step: Floats, p: int, tables: Floats, spare: Floats, scoring: bool) -> None:
    """From the next row's tables to this one's."""
    size, width, zero = len(step), step.shape[1], model.constants[0]
    curve, response = part(tables[CURVE], 0, 0, size, width), part(tables[RESPONSE], 0, 0, size, width)
    _carry(curve, zero, zero, model.back, curve, spare)
    _mirror(curve, size)
    if scoring:
        _plus_dense(part(tables[STEIN], 0, 0, size, width), zero, spare[1], step, p)
        _plus_dense(response, model.constants[2], curve, step, p)
    _smoothed_cov(model, step, p, curve, part(tables[COV], 0, 0, size, width), spare)
    for j in range(p - 1, -1, -1):
        _row_times(curve, j, step, j, curve, j + 1)
        if scoring:
            _row_times(response, j, step, j, response, j + 1)
        own = -step[j, j]
        for k in range(j + 1, size):
            place(curve, k, j, 0, pick(curve, j, k, 0))
            own = fused(pick(step, j, k, 0), pick(curve, j, k, 0), own)
        curve[j, j] = own


@inlined
def _keeps_enough(step: Floats, curve: Floats, cov: Floats, p: int) -> bool:
    """Whether each smoothed variance is a fair part of the terms that were summed for it."""
    terms, enough = 1.0, True
    for i in range(p, len(step)):
        terms -= pick(step, i, i, 0) * pick(curve, i, i, 0)
    for i in range(p, len(step)):
        enough &= pick(step, i, i, 0) * terms <= TAME * 3 * pick(cov, i, i, 0)
    return enough


@bare_kernel
def backward(
    model: Plain, block: Block, found: Found, slopes: Floats, tables: Floats, sums: Floats, spare: Floats, rows: Floats
) -> int:
    """Returns the last row that it does not vouch for, or -1. `rows[0]` carries the slope, and `sums` adds `tables`."""
    p, size = block.y.shape[1], len(model.back.used)
    previous, settled = -1, False
    for t in range(len(block.y) - 1, -1, -1):
        slot = block.slots[t]
        step = block.steps[slot]
        if (len(found.covs) or len(slopes)) and not (settled and slot == previous):
            if slot == previous:
                assign(spare[2], tables[CURVE])
            _take_back(model, step, p, tables, spare, len(slopes) > 0)
            settled, previous = slot == previous and _repeats(part(spare[2], 0, 0, size, size), tables[CURVE], p), slot
            if not _keeps_enough(step, tables[CURVE], tables[COV], p):
                return t
        _row_times(rows, 1, rows, 0, model.onward.matrix, 0)
        _row_times(rows, 2, rows, 1, step, p)
        for i in range(p, size):
            rows[0, i] = rows[1, i]
            if len(found.means):
                found.means[t, i - p] = block.track[t, i] + rows[2, i]
        for j in range(p - 1, -1, -1):
            slope = block.track[t, j]
            for k in range(j + 1, size):
                slope = fused(pick(step, j, k, 0), pick(rows, 0, k, 0), slope)
            rows[0, j] = slope
        if len(found.covs):
            _put_states(found.covs, t, tables[COV], p, size - p)
        if len(slopes):
            for i in range(size):
                slopes[t, i] = rows[0, i]
            for table in range(len(tables)):
                add(part(sums[table], 0, 0, size, size), 1.0, tables[table])
    return -1
