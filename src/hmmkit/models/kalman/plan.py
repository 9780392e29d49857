"""The half of a Kalman filter that depends only on which values are missing: square-root covariances and gains.

The state is mean + z @ factor, where each of the n sources in z is standard normal or, after a diffuse start, flat. A
step rotates the old sources and the new noise so that one source explains each value seen and one each new state. The
rotation also says what the old sources are in terms of the new, so the smoother inverts no matrix and subtracts none.

Steps are kept in numbered slots, and each remembers the slots that came next. Sequences share their slots, and once
the factor repeats to rounding a slot follows itself.
"""

from math import copysign, log, pi, sqrt
from typing import NamedTuple, TypeAlias

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.access import RUN, get, load_run, put, store
from hmmkit.models.kalman.small import bare_kernel, clear, routine, wide

Kind: TypeAlias = np.int8
# What a source is. KNOWN ones stand for the innovations. Numba would compile a routine again for each plain int.
USED, FINITE, FLAT, KNOWN = np.arange(4, dtype=np.int8)
# What a value does. A SPENT one pins down a flat source, and an IMPLIED one has no noise left in it.
MISSING, SEEN, SPENT, IMPLIED = 0, 1, 2, 3
# The places in a plan's cursor.
N_SLOTS, CURRENT, STEADY, LOST = 0, 1, 2, 3
# A loading under this share of the terms that were summed to make it is what rounding leaves of zero.
FLAT_RESIDUE, FINITE_RESIDUE = 1e-12, 1e-14
SAME = 2.0**-50
# The square of anything smaller underflows.
NEGLIGIBLE = 1e-150
LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)


class Loadings(NamedTuple):
    """Their columns are the p values and then the n states. The first axis is 1 for a sequence's first row, else 0."""

    of_state: Floats  # (2, n, .)
    sizes: Floats  # (2, n, .), the same made from absolute values
    of_noise: Floats  # (2, n + p, .)
    noiseless: bool  # whether the observation noise is singular


class Plan(NamedTuple):
    """Slot 0 holds the start. With v the innovations, the old sources are v @ lift + z @ back + N(0, spread)."""

    factor: Floats  # (slots, n, n)
    gain: Floats  # (slots, p, n)
    whiten: Floats  # (slots, p, p); the column of an IMPLIED value gives what must be zero
    constant: Floats  # (slots,)
    kinds: Ints  # (slots, n)
    roles: Ints  # (slots, p)
    follow: Ints  # (slots, 2): the next slot for a whole row, and for the last row with gaps that came next; or -1
    lift: Floats  # (slots, p, n). These three have no slots unless there is to be a backward pass.
    back: Floats  # (slots, n, n)
    spread: Floats  # (slots, n, n)


class Workspace(NamedTuple):
    """Rows are sources: n old, n + p of noise, and p innovations. Columns are values, states and old sources."""

    array: Floats
    sizes: Floats  # a row for finite sources, one for flat ones, and one of zeros
    kinds: Ints
    chosen: Ints
    vector: Floats
    n_values: int


def empty_plan(slots: int, n: int, p: int, backward: bool) -> Plan:
    kept = slots * backward
    return Plan(
        np.empty((slots, n, wide(n))),
        np.empty((slots, p, wide(n))),
        np.empty((slots, p, wide(p))),
        np.empty(slots),
        np.empty((slots, n), np.int8),
        np.empty((slots, p), np.int8),
        np.empty((slots, 2), np.int64),
        np.empty((kept, p, wide(n))),
        np.empty((kept, n, wide(n))),
        np.empty((kept, n, wide(n))),
    )


def workspace(n: int, p: int, backward: bool) -> Workspace:
    sources, columns = 2 * (n + p), wide(p) + wide(n)
    array = np.zeros((sources, -(-(columns + wide(n) * backward) // (2 * RUN)) * 2 * RUN))
    kinds, chosen = np.zeros(sources, np.int8), np.zeros(sources, int)
    return Workspace(array, np.zeros((3, columns)), kinds, chosen, np.zeros(sources), p)


@inlined
def _concentrate(work: Workspace, column: int, kind: Kind) -> int:
    """Reflect the sources of one kind so that just one loads on the column, positively. Returns it, or -1 for none."""
    array, chosen, vector = work.array, work.chosen, work.vector
    count, squares, top, lead = np.uint64(0), 0.0, 0.0, np.uint64(0)
    for source in range(len(array) - work.n_values):
        x = get(array, source, column, 0)
        if work.kinds[source] == kind and not abs(x) < NEGLIGIBLE:
            chosen[count], vector[count] = source, x
            squares += x * x
            # Leading with the largest keeps small loadings accurate beside a very wide start.
            lead = count if abs(x) > top else lead
            top = abs(x) if abs(x) > top else top
            count += np.uint64(1)
    if count == 0:
        return -1
    norm, sign, pivot = sqrt(squares), copysign(1.0, vector[lead]), chosen[lead]
    vector[lead] += sign * norm
    scale, begin = 1 / (norm * (norm + top)), column & -(2 * RUN)
    # Two runs at a time keep two sums in flight. Columns before this one are done with, so they may be touched.
    for c in range(begin, array.shape[1], 2 * RUN):
        left = right = load_run(work.sizes, 2, 0)
        for k in range(count):
            left += load_run(array, chosen[k], c) * vector[k]
            right += load_run(array, chosen[k], c + RUN) * vector[k]
        left, right = left * scale, right * scale
        for k in range(count):
            source, share = chosen[k], vector[k]
            store(array, source, c, load_run(array, source, c) - left * share)
            store(array, source, c + RUN, load_run(array, source, c + RUN) - right * share)
        store(array, pivot, c, load_run(array, pivot, c) * -sign)
        store(array, pivot, c + RUN, load_run(array, pivot, c + RUN) * -sign)
    return pivot


@inlined
def _substitute(work: Workspace, column: int, pivot: int, kind: Kind) -> None:
    """Shift the pivot source by those of one kind, so that they no longer load on the column."""
    array = work.array
    known = len(array) - work.n_values
    for source in range(known if kind == KNOWN else 0, len(array)):
        if work.kinds[source] == kind and source != pivot and array[source, column] != 0:
            share = array[source, column] / array[pivot, column]
            for c in range(column & -RUN, array.shape[1], RUN):
                store(array, source, c, load_run(array, source, c) - load_run(array, pivot, c) * share)


@routine
def _drop_residue(work: Workspace, column: int, n: int, flat: Ints, noiseless: bool) -> None:
    """Make zero exactly zero. `flat` marks the flat sources, even those that have been used."""
    for source in range(len(work.array)):
        size = abs(work.array[source, column])
        if source < n and flat[source] == FLAT:
            if size <= FLAT_RESIDUE * work.sizes[1, column]:
                work.array[source, column] = 0.0
        elif noiseless and work.kinds[source] != KNOWN and size <= FINITE_RESIDUE * work.sizes[0, column]:
            work.array[source, column] = 0.0


@routine
def _measure(work: Workspace, factor: Floats, flat: Ints, sizes: Floats, of_noise: Floats) -> None:
    """The largest finite and flat loading that each column could have had without cancellation."""
    for c in range(sizes.shape[1]):
        work.sizes[0, c], work.sizes[1, c] = 0.0, 0.0
        for source in range(len(of_noise)):
            work.sizes[0, c] = max(work.sizes[0, c], abs(of_noise[source, c]))
        for source in range(len(factor)):
            size, row = 0.0, int(flat[source] == FLAT)
            for k in range(len(factor)):
                size += abs(factor[source, k]) * sizes[k, c]
            work.sizes[row, c] = max(work.sizes[row, c], size)


@inlined
def _load(work: Workspace, factor: Floats, kinds: Ints, of_state: Floats, of_noise: Floats, backward: bool) -> None:
    array, n, width = work.array, len(factor), of_state.shape[1]
    clear(array)
    for source in range(n):
        work.kinds[source] = kinds[source]
        for c in range(0, width, RUN):
            # The factor is triangular.
            total = load_run(of_state, source, c) * factor[source, source]
            for k in range(source + 1, n):
                total += load_run(of_state, k, c) * factor[source, k]
            store(array, source, c, total)
        if backward:
            array[source, width + source] = 1.0
    for source in range(n, len(array)):
        work.kinds[source] = FINITE if source < n + len(of_noise) else KNOWN
    for source in range(len(of_noise)):
        for c in range(0, width, RUN):
            store(array, n + source, c, load_run(of_noise, source, c))


@inlined
def _copy_row(out: Floats, row: int, array: Floats, source: int, begin: int) -> None:
    for c in range(0, out.shape[1], RUN):
        store(out, row, c, load_run(array, source, begin + c))


@inlined
def _step(loadings: Loadings, plan: Plan, work: Workspace, old: int, new: int, y: Floats, leftover: Kind) -> bool:
    """Fill slot `new`. `spread` comes from the unused sources of kind `leftover`. Says if a flat one is lost."""
    array, flat, first = work.array, plan.kinds[old], int(old == 0)
    n, p, states, tracked = len(flat), len(y), plan.whiten.shape[2], loadings.of_state.shape[2]
    factor, whiten, backward, known = plan.factor[new], plan.whiten[new], len(plan.back) > 0, 2 * n + p
    _load(work, plan.factor[old], flat, loadings.of_state[first], loadings.of_noise[first], backward)
    diffuse = False
    for source in range(n):
        diffuse |= flat[source] == FLAT
    careful = diffuse or loadings.noiseless
    if careful:
        _measure(work, plan.factor[old], flat, loadings.sizes[first], loadings.of_noise[first])
    clear(whiten)
    clear(factor)
    constant = 0.0
    for column in range(p + n):
        is_value = column < p
        at = column if is_value else states + column - p
        if is_value and y[column] != y[column]:
            plan.roles[new, column] = MISSING
            continue
        if is_value:
            array[known + column, at] = -1.0
        if careful:
            _drop_residue(work, at, n, flat, loadings.noiseless)
        kind = FINITE
        for source in range(n if diffuse else 0):
            if work.kinds[source] == FLAT and abs(array[source, at]) >= NEGLIGIBLE:
                kind = FLAT
        pivot = _concentrate(work, at, kind)
        if kind == FLAT:
            _substitute(work, at, pivot, FINITE)
        if is_value:
            plan.roles[new, column] = SPENT if kind == FLAT else SEEN if pivot >= 0 else IMPLIED
            if kind == FINITE:
                sd = array[pivot, at] if pivot >= 0 else 1.0
                constant -= log(sd) + LOG_ROOT_TWO_PI * (pivot >= 0)
                for j in range(column + 1):
                    whiten[j, column] = -array[known + j, at] / sd
            if pivot >= 0:
                _substitute(work, at, pivot, KNOWN)
        else:
            state = column - p
            plan.kinds[new, state] = kind
            for j in range(state, n if pivot >= 0 else 0):
                put(factor, state, j, 0, get(array, pivot, states + j, 0))
            if backward and pivot >= 0:
                _copy_row(plan.back[new], state, array, pivot, tracked)
            elif backward:
                _copy_row(plan.back[new], state, work.sizes, 2, 0)
        if pivot >= 0:
            work.kinds[pivot] = USED
    plan.constant[new] = constant
    for j in range(p):
        _copy_row(plan.gain[new], j, array, known + j, states)
        if backward:
            _copy_row(plan.lift[new], j, array, known + j, tracked)
    return backward and _spread(work, plan.spread[new], tracked, leftover)


@inlined
def _spread(work: Workspace, spread: Floats, tracked: int, leftover: Kind) -> bool:
    array, count, lost = work.array, 0, False
    for source in range(len(array)):
        lost |= work.kinds[source] == FLAT
        work.chosen[count] = source
        count += work.kinds[source] == leftover
    for i in range(len(spread)):
        for c in range(0, spread.shape[1], RUN):
            total = load_run(work.sizes, 2, 0)
            for k in range(count):
                total += load_run(array, work.chosen[k], tracked + c) * get(array, work.chosen[k], tracked + i, 0)
            store(spread, i, c, total)
    return lost


@inlined
def _same_factor(plan: Plan, one: int, other: int) -> bool:
    n = plan.kinds.shape[1]
    for state in range(n):
        size, change = 0.0, 0.0
        for source in range(state + 1):
            size += abs(plan.factor[one, source, state])
            change = max(change, abs(plan.factor[one, source, state] - plan.factor[other, source, state]))
        if not change <= SAME * size or plan.kinds[one, state] != FINITE or plan.kinds[other, state] != FINITE:
            return False
    return True


@bare_kernel
def extend(
    loadings: Loadings, plan: Plan, work: Workspace, cursor: Ints, y: Floats, first: Bools, slots: Ints, leftover: Kind
) -> int:
    """Give each row its slot, until the plan is full. Returns the number of rows done."""
    slot, done = cursor[CURRENT], len(y)
    for t in range(len(y)):
        old, gaps = 0 if first[t] else slot, 0
        for j in range(y.shape[1]):
            gaps |= y[t, j] != y[t, j]
        new = plan.follow[old, gaps]
        for j in range(y.shape[1] if gaps and new >= 0 else 0):
            if (plan.roles[new, j] == MISSING) != (y[t, j] != y[t, j]):
                new = -1
                break
        if new < 0:
            new = cursor[N_SLOTS]
            if new == len(plan.factor):
                done = t
                break
            cursor[N_SLOTS] += 1
            cursor[LOST] |= _step(loadings, plan, work, old, new, y[t], leftover)
            plan.follow[old, gaps], plan.follow[new, 0], plan.follow[new, 1] = new, -1, -1
            steady = cursor[STEADY]
            if steady >= 0 and _same_factor(plan, new, steady):
                plan.follow[new, 0], plan.follow[new, 1] = plan.follow[steady, 0], plan.follow[steady, 1]
            elif old > 0 and _same_factor(plan, new, old):
                plan.follow[new, gaps], cursor[STEADY] = new, new
        slot = slots[t] = new
    cursor[CURRENT] = slot
    return done
