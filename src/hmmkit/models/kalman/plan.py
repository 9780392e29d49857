"""The half of a Kalman filter that depends only on which values are missing: square-root covariances and gains.

The state is mean + z @ factor, where each of the n sources in z is standard normal or, after a diffuse start, flat. A
step writes the row's values and states in terms of the old sources and the new noise. Modified Gram-Schmidt then finds
new sources: one for each value seen, and one for each state. It takes the same steps whatever is missing, so lanes can
share them. It also says what the old sources are in terms of the new, so the smoother inverts no matrix and subtracts
no covariance.

Flat sources are settled first, each at the state where it is largest, so their rows of the factor are not triangular.
At a state where one is tiny, as a fading autoregression is beside a season, it would magnify the others' loadings.
A flat source has no size of its own, so each is judged beside its own largest loading, in the system's `units`.

Where noise dominates every column, Cholesky's factorisation of their covariance finds the same sources in half the
time. It rounds a little more, which would keep the factor from repeating, so it serves only soon after a gap.

Steps are kept in numbered slots, and each remembers the slots that came next. Sequences share their slots, and once
the factor repeats to rounding a slot follows itself.
"""

from math import log, pi
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu import simd
from hmmkit.engine.cpu.simd import every, fused, maximum, where
from hmmkit.models.kalman.cells import (
    RUN,
    Cells,
    across,
    blank,
    cell,
    lanes_of,
    magnitude,
    numbers,
    part,
    pick,
    place,
    root,
    run,
    set_cell,
    set_run,
    zeros,
)
from hmmkit.models.kalman.small import (
    ADDED,
    LEFT_UPPER,
    OUT_UPPER,
    PLAIN,
    SYMMETRIC,
    add,
    assign,
    clear,
    product,
    routine,
    same,
)
from hmmkit.models.kalman.system import (
    FLAT,
    IMPLIED,
    INVERSE,
    MISSING,
    PEAK,
    ROLE,
    SEEN,
    System,
    factor_of,
    is_finite,
    role_of,
)

# The places in a plan's cursor.
N_SLOTS, CURRENT = 0, 1
# The rows of `Work.columns`. The first three take turns as the latest pivot column.
CHOSEN, IS_FLAT, FLOOR_SHARE = 3, 4, 5
# A loading under this share of the terms that were summed to make it is what rounding leaves of zero.
FLAT_RESIDUE, FINITE_RESIDUE = 1e-12, 1e-14
# The square of anything smaller underflows.
NEGLIGIBLE = 1e-150
# A flat source that fades past this is renewed at full size. The old one stays unknown, so no variance overflows.
FADED = 1e-100
SOON = 24
LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)


class Plan(NamedTuple):
    """Slot 0 holds the start. A step is a triangle: the loadings of the p + n new sources on the system's columns."""

    steps: Cells  # (slots, p + n + 3, width)
    spread: Cells  # (slots, n, n): the old sources' covariance given the new, for a backward pass. Not if tame.
    follow: Ints  # (slots, 2): the next slot for a whole row, and for the last row with gaps that came next; or -1
    cursor: Ints


class Work(NamedTuple):
    array: Cells  # (n + r, width): the loadings of the old sources and of the noise
    columns: Cells  # (6, n + r + 2), with an entry for each of those
    shares: Cells  # (2, width): how much of the last two pivot columns each column is still to gain
    floors: Cells  # (2, width): the residue of a finite and of a flat source
    flats: Cells  # (n, width): the loadings of the new flat sources, each in the row of its state
    values: Cells  # (1, p)
    given: Cells  # (1, n + 1 + k): the latest filtered mean, a one, and the inputs


def empty_plan(system: System, slots: int, lanes: int, backward: bool) -> Plan:
    n, p, width = system.n, system.p, system.sources.shape[2]
    steps, spread = zeros(slots, p + n + 3, width, lanes=lanes), zeros(slots * backward, n, n, lanes=lanes)
    steps[0] = system.start
    return Plan(steps, spread, np.full((slots, 2), -1), np.array([1, 0]))


def workspace(system: System, lanes: int) -> Work:
    (_, size, width), n_given = system.sources.shape, system.of_state.shape[1]
    shapes = (size, width), (6, size + 2), (2, width), (2, width), (system.n, width), (1, system.p), (1, n_given)
    work = Work(*(zeros(*shape, lanes=lanes) for shape in shapes))
    numbers(work.given)[0, system.n] = 1
    return work


@routine
def _measure(system: System, work: Work, before: Cells, sizes: Cells) -> None:
    """Sort the sources by kind, and find the residue of each kind in each column."""
    n, factor, columns, floors = system.n, factor_of(system, before), work.columns, work.floors
    for i in range(len(work.array)):
        set_cell(columns, FLOOR_SHARE, i, 1.0 if system.wide < 0 else 0.0)
    for i in range(n):
        is_flat = where(role_of(system, before, system.p + i) == FLAT, 1.0, 0.0)
        scale = where(is_flat > 0.0, magnitude(cell(factor, i, i)) * cell(system.units, 0, i), 1.0)
        set_cell(columns, IS_FLAT, i, is_flat)
        set_cell(columns, FLOOR_SHARE, i, where((is_flat > 0.0) | (cell(factor, i, i) > system.wide), scale, 0.0))
        set_cell(columns, CHOSEN, i, is_flat / scale)
        if floors.shape[1] > sizes.shape[1]:
            set_cell(floors, 0, sizes.shape[1] + i, FINITE_RESIDUE / scale)
            set_cell(floors, 1, sizes.shape[1] + i, FLAT_RESIDUE / scale)
    is_triangle = is_finite(system, before)
    for c in range(0, sizes.shape[1], RUN):
        finite, flat = run(sizes, n, c), blank(sizes)
        for k in range(n):
            for i in range(k + 1 if is_triangle else n):
                size, is_flat = magnitude(cell(factor, i, k)), cell(columns, IS_FLAT, i)
                finite += run(sizes, k, c) * across(size * (1.0 - is_flat))
                flat += run(sizes, k, c) * across(size * cell(columns, CHOSEN, i))
        set_run(floors, 0, c, finite * FINITE_RESIDUE)
        set_run(floors, 1, c, flat * FLAT_RESIDUE)


@routine
def _tidy(work: Work, j: int, at: int, rows: int) -> Cells:
    """Take the last pivot out of the columns, and make zero exactly zero. Returns 1 in lanes where column `at` is flat.

    Row CHOSEN gets the finite sources of a finite column. Of a flat one it gets only the largest flat source, which is
    then eliminated outright. Projecting on them all can leave rounding that passes for one more flat source.
    """
    array, columns = work.array, work.columns
    for c in range(at & -RUN, array.shape[1], RUN):
        share, finite, flat = run(work.shares, 1 - j % 2, c), run(work.floors, 0, c), run(work.floors, 1, c)
        for i in range(rows):
            loading = fused(share, across(cell(columns, (j + 2) % 3, i)), run(array, i, c))
            floor = where(across(cell(columns, IS_FLAT, i)) > 0.0, flat, finite)
            floor *= across(cell(columns, FLOOR_SHARE, i))
            set_run(array, i, c, where(magnitude(loading) <= floor, 0.0, loading))
    clear(work.shares)
    largest = cell(work.shares, 0, 0)
    for i in range(rows):
        largest = maximum(largest, magnitude(cell(array, i, at)) * cell(columns, IS_FLAT, i))
    kind = where(largest > NEGLIGIBLE, 1.0, 0.0)
    for i in range(rows):
        loading, is_flat = cell(array, i, at), cell(columns, IS_FLAT, i)
        chosen = (is_flat == kind) & (magnitude(loading) >= largest * kind)
        set_cell(columns, CHOSEN, i, where(chosen, loading, 0.0))
        largest = where(chosen, 2.0 * largest, largest)  # so that a tie is not chosen too
    return kind


@routine
def _settle_flats(system: System, work: Work, step: Cells, j: int, at: int) -> None:
    """Eliminate the flat sources from the states, the first of which is j and in column `at`, by complete pivoting."""
    array, columns, flats, (n, width), found = work.array, work.columns, work.flats, work.flats.shape, True
    clear(flats)
    while found:
        _tidy(work, j, at, len(array))
        found = False
        for lane in range(lanes_of(array)):
            largest, source, state = NEGLIGIBLE, -1, 0
            for i in range(n):
                for k in range(n if pick(columns, IS_FLAT, i, lane) else 0):
                    size = abs(pick(array, i, at + k, lane) * pick(system.units, 0, k, lane))
                    if size > largest:
                        largest, source, state = size, i, k
            if source < 0:
                for i in range(n):
                    for k in range(n if pick(columns, IS_FLAT, i, lane) else 0):
                        place(array, i, at + k, lane, 0.0)
                continue
            # Not in a row that pins another down: what that row says of the past depends on this source too.
            renewed = largest < min(FADED, 0.9999 * pick(columns, FLOOR_SHARE, source, lane))
            for c in range(at - j, at):
                renewed &= pick(step, j + n + ROLE, c, lane) != FLAT
            found, pivot = True, pick(array, source, at + state, lane)
            for c in range(at, width):
                loading = 0.0 if renewed and c >= at + n else pick(array, source, c, lane)
                place(flats, state, c, lane, loading / largest if renewed else loading)
                place(work.shares, 1 - j % 2, c, lane, -loading / pivot)
                place(array, source, c, lane, pick(array, source, c, lane) - loading)
            for i in range(len(array)):
                place(columns, (j + 2) % 3, i, lane, pick(array, i, at + state, lane))


@inlined
def _eliminate(work: Work, j: int, at: int, rows: int, pivot: int, step: Cells, both: bool) -> None:
    """Take the last pivot out of the columns, and in the same pass put their products with the next in step[j].

    Stores are what takes the time, so only every other pass makes them, and it takes out `both` of the last pivots.
    """
    array, columns, shares, older, last = work.array, work.columns, work.shares, (j + 1) % 3, (j + 2) % 3
    older_share, share = cell(shares, j % 2, at), cell(shares, 1 - j % 2, at)
    for i in range(rows):
        entry = fused(older_share, cell(columns, older, i), cell(array, i, at)) if both else cell(array, i, at)
        set_cell(columns, j % 3, i, fused(share, cell(columns, last, i), entry))
    set_cell(columns, j % 3, rows, 0.0)
    set_cell(columns, j % 3, rows + 1, 0.0)
    for c in range(at & -RUN, array.shape[1], RUN):
        older_run, last_run, total = run(shares, j % 2, c), run(shares, 1 - j % 2, c), blank(array)
        for i in range(rows):
            loading = fused(older_run, across(cell(columns, older, i)), run(array, i, c)) if both else run(array, i, c)
            loading = fused(last_run, across(cell(columns, last, i)), loading)
            if both:
                set_run(array, i, c, loading)
            total += loading * across(cell(columns, pivot, i))
        set_run(step, j, c, total)


@inlined
def _is_tame(system: System, loadings: Cells, step: Cells) -> bool:
    """Put the covariance that the old sources give in `step`, and say whether it is safe to factorise."""
    size, (n, joint), tame = system.p + system.n, loadings.shape, True
    product(part(step, 0, 0, size, joint), part(loadings, 0, joint - size, n, size).T, loadings, OUT_UPPER, 1.0)
    for j in range(size):
        tame &= every(cell(step, j, joint - size + j) <= cell(system.noise, size, joint - size + j))
        for i in range(n if step.shape[1] > joint else 0):
            set_cell(step, j, joint + i, cell(loadings, i, joint - size + j))
    return tame


@inlined
def _factorise(system: System, j: int, at: int, step: Cells) -> None:
    """Leave in step[j] what `_eliminate` would. An even column does most of the next one's work too."""
    first, width = at & -RUN, step.shape[1] - (at & -RUN)
    if at % 2 == 0:
        earlier = part(step, 0, first, j, width)
        product(part(step, j, first, 2, width), part(step, 0, at, j, 2).T, earlier, ADDED, -1.0)
    for c in range(first, step.shape[1], RUN):
        total = run(step, j, c) + run(system.noise, j, c)
        for i in range(max(j - at % 2, 0), j):
            total -= run(step, i, c) * across(cell(step, i, at))
        set_run(step, j, c, total)


@inlined
def _fill(system: System, plan: Plan, work: Work, old: int, new: int, gaps: int) -> None:
    n, size, (_, _, joint), first = system.n, system.p + system.n, system.of_state.shape, int(old == 0)
    array, before, step, (height, width) = work.array, plan.steps[old], plan.steps[new], work.array.shape
    factor, backward = factor_of(system, before), width > joint
    diffuse, weights = not is_finite(system, before), part(system.of_state[first], 0, 0, n, joint)
    product(part(array, 0, 0, n, joint), factor, weights, PLAIN if diffuse else LEFT_UPPER, 1.0)
    if not is_finite(system, step):
        clear(step)  # nothing else writes below the triangle
    clear(work.shares)
    clear(part(work.columns, 1, 0, 2, n + 2))
    since = 0.0 if gaps else SOON if first else pick(before, size + PEAK, 1, 0) + 1
    place(step, size + PEAK, 1, 0, since)
    kind = peak = cell(work.shares, 0, 0)
    wide = system.kind > 0 or system.wide < 0
    for i in range(n):
        wide |= not every(cell(factor, i, i) <= system.wide)
    careful = wide or diffuse
    if careful:
        _measure(system, work, before, system.sizes[first])
    tame = system.can_be_tame and since < SOON and not (careful or first)
    tame = tame and _is_tame(system, part(array, 0, 0, n, joint), step)
    if not tame:
        assign(part(array, n, 0, height - n, width), part(system.sources[first], n, 0, height - n, width))
        assign(part(array, 0, joint, n, width - joint), part(system.sources[first], 0, joint, n, width - joint))
    for j in range(size + (backward and not tame)):
        at, rows = joint - size + j, height if diffuse else min(n + j + 1, height)
        if diffuse and j == system.p:
            _settle_flats(system, work, step, j, at)
        tidied = wide or (diffuse and j < system.p)
        if tidied:
            kind = _tidy(work, j, at, rows)
        if tame:
            _factorise(system, j, at, step)
        elif tidied or (size - j) % 2:
            _eliminate(work, j, at, rows, CHOSEN if tidied else j % 3, step, False)
        else:
            _eliminate(work, j, at, rows, j % 3, step, True)
        if j == size:
            break
        squares = cell(step, j, at)
        inverse = where(squares <= NEGLIGIBLE**2, 0.0, 1.0 / squares)
        role = kind + SEEN
        if j < system.p:
            value = cell(work.values, 0, j)
            role = where(value == value, where(squares <= NEGLIGIBLE**2, IMPLIED, role), MISSING)
            inverse = where(value == value, inverse, 0.0)
            peak += where(role == SEEN, simd.log(inverse) * 0.5 - LOG_ROOT_TWO_PI, 0.0)
        scale = inverse * root(squares)
        set_cell(step, size + INVERSE, at, scale)
        set_cell(step, size + ROLE, at, role)
        for c in range(at & -RUN, width, RUN):
            products = run(step, j, c) * run(system.ramp, 0, RUN - 1 + min(c - at, 0))
            if not tame:
                set_run(work.shares, j % 2, c, products * across(0.0 - inverse))
            set_run(step, j, c, products * across(scale))
    if diffuse:
        add(part(step, system.p, 0, n, width), 1.0, work.flats)
        for i in range(n):
            at = joint - n + i
            set_cell(step, size + ROLE, at, where(cell(work.flats, i, at) == 0.0, SEEN, FLAT))
    set_cell(step, size + PEAK, 0, peak)
    place(step, size + PEAK, 2, 0, tame)
    if backward and not tame:
        left = part(array, 0, joint, height, width - joint)
        for i in range(height if careful else 0):
            for k in range(n):
                set_cell(left, i, k, where(cell(work.columns, IS_FLAT, i) == system.kind, cell(left, i, k), 0.0))
        product(plan.spread[new], left.T, left, SYMMETRIC, 1.0)


@inlined
def next_slot(system: System, plan: Plan, work: Work, old: int) -> int:
    """The slot for the row in `work.values`, or -1 if the plan is full and is being kept for a backward pass."""
    gaps = 0
    for j in range(system.p):
        gaps |= not every(cell(work.values, 0, j) == cell(work.values, 0, j))
    new = plan.follow[old, gaps]
    for j in range(system.p if gaps and new >= 0 else 0):
        value, was_seen = cell(work.values, 0, j), where(role_of(system, plan.steps[new], j) > MISSING, 1.0, 0.0)
        if not every(where(value == value, 1.0, 0.0) == was_seen):
            new = -1
            break
    if new >= 0:
        return new
    new = plan.cursor[N_SLOTS]
    if new == len(plan.steps):
        if len(plan.spread):
            return -1
        new, plan.follow[0, 0], plan.follow[0, 1] = 1 + (old == 1), -1, -1
    plan.cursor[N_SLOTS] = new + 1
    _fill(system, plan, work, old, new, gaps)
    plan.follow[old, gaps], plan.follow[new, 0], plan.follow[new, 1] = new, -1, -1
    before, step = plan.steps[old], plan.steps[new]
    if old > 0 and same(factor_of(system, before), factor_of(system, step)) and is_finite(system, before):
        plan.follow[new, gaps] = new
    return new
