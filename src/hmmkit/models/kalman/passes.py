"""Passes over the steps of a tile. What carries over from one call to the next is kept in their arrays."""

from math import inf, nan
from typing import NamedTuple

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import every, where
from hmmkit.models.kalman.cells import (
    RUN,
    Cells,
    across,
    cell,
    lanes_of,
    magnitude,
    part,
    pick,
    place,
    run,
    set_cell,
    set_run,
)
from hmmkit.models.kalman.plan import CURRENT, Plan, Work, next_slot
from hmmkit.models.kalman.small import (
    ADDED,
    LEFT_LOWER,
    PLAIN,
    RIGHT_UPPER,
    SYMMETRIC,
    add,
    assign,
    bare_kernel,
    multiply,
    product,
    routine,
    row_product,
    same,
)
from hmmkit.models.kalman.system import FLAT, IMPLIED, INVERSE, PEAK, ROLE, SEEN, System, factor_of, is_finite, role_of

# How closely, relative to its size, a value with no noise left must match what the others imply.
AGREEMENT = 1e-9
# A piece reads from BEGIN to END, and on to STOP if its group is longer. It answers for OWN_BEGIN to OWN_END.
BEGIN, OWN_BEGIN, OWN_END, END, STOP, NUMBER = range(6)


class Tile(NamedTuple):
    """Groups of pieces, one after another. The pieces of a group start together, one in each lane."""

    y: Floats  # (T, p)
    inputs: Floats  # (T, k)
    weights: Floats  # (T, 2): each row's, and the same with zero for the last of a sequence. Empty but in an E-step.
    pieces: Ints  # (groups, lanes, 6)
    starts: Ints  # (groups + 1,): each group's first step
    slots: Ints  # (steps,). This and the next have one entry for all unless there is to be a backward pass.
    track: Cells  # (steps, 2, joint): a row that ends in the filtered mean, and one with the standardised errors
    carries_on: bool  # whether the first step follows the last of the tile before
    followed: bool  # whether a backward pass begins from what later rows have left in its arrays


class Found(NamedTuple):
    """A pass leaves alone any of these that has no rows. Matrices are flattened."""

    logliks: Floats  # (T, 1)
    errors: Floats  # (T, p): standardised; NaN where the likelihood does not score a value, or inf where it is FLAT
    # A smoother that has weights takes (T, n) ones for `errors`, and zeroes the states that it leaves out of its sums.
    means: Floats  # (T, n)
    covs: Floats  # (T, n n)
    seams: Floats  # (2 pieces, n + n n): both, at the row before a piece's own and at its last


@inlined
def _copy_lane(out: Floats, row: int, at: int, matrix: Cells, lane: int) -> None:
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            place(out, row, at + i * matrix.shape[1] + j, 0, pick(matrix, i, j, lane))


@inlined
def _is_at_seam(group: Ints, step: int) -> bool:
    found = False
    for lane in range(len(group)):
        row = group[lane, BEGIN] + step + 1
        found |= (row == group[lane, OWN_BEGIN]) | (row == group[lane, OWN_END])
    return found


@routine
def report(found: Found, group: Ints, step: int, mean: Cells, cov: Cells) -> None:
    for lane in range(lanes_of(mean)):
        row = group[lane, BEGIN] + step
        if group[lane, OWN_BEGIN] <= row < group[lane, OWN_END]:
            if len(found.means):
                _copy_lane(found.means, row, 0, mean, lane)
            if len(found.covs):
                _copy_lane(found.covs, row, 0, cov, lane)
        for side in range(2 if len(found.seams) else 0):
            if row + 1 == group[lane, OWN_BEGIN + side]:
                _copy_lane(found.seams, 2 * group[lane, NUMBER] + side, 0, mean, lane)
                _copy_lane(found.seams, 2 * group[lane, NUMBER] + side, mean.shape[1], cov, lane)


@inlined
def gather(out: Cells, at: int, table: Floats, group: Ints, step: int, begin: int, end: int, otherwise: float) -> None:
    """Each lane's row of the table, into out[0, at:], where the row lies between two of its piece's marks."""
    for lane in range(lanes_of(out)):
        row = group[lane, BEGIN] + step
        inside = group[lane, begin] <= row < group[lane, end]
        for j in range(table.shape[1]):
            place(out, 0, at + j, lane, pick(table, row, j, 0) if inside else otherwise)


@routine
def _disagreement(system: System, work: Work, step: Cells, track: Cells, weights: Cells, j: int) -> Cells:
    """Infinity in lanes where value j is IMPLIED, and is not what it must be; zero in the others."""
    at, value = track.shape[1] - system.n - system.p + j, cell(work.values, 0, j)
    size = magnitude(value)
    for k in range(len(weights)):
        size += magnitude(cell(work.given, 0, k) * cell(weights, k, at))
    for i in range(j):
        size += magnitude(cell(track, 1, at - j + i) * cell(step, i, at))
    wrong = magnitude(value - cell(track, 0, at)) > size * AGREEMENT
    return where((role_of(system, step, j) == IMPLIED) & wrong, inf, 0.0)


@inlined
def _update_mean(system: System, work: Work, step: Cells, track: Cells, weights: Cells) -> None:
    """Fill `track`. The row's log-likelihood goes in its last cell."""
    size, joint = system.p + system.n, track.shape[1]
    row_product(track, 0, work.given, weights)
    loglik = cell(step, size + PEAK, 0)
    for j in range(system.p):
        at, value, role = joint - size + j, cell(work.values, 0, j), role_of(system, step, j)
        if not every(role < IMPLIED):
            loglik -= _disagreement(system, work, step, track, weights, j)
        error = where(value == value, (value - cell(track, 0, at)) * cell(step, size + INVERSE, at), 0.0)
        loglik -= where(role == SEEN, error * error * 0.5, 0.0)
        set_cell(track, 1, at, error)
        for c in range(at & -RUN, joint, RUN):
            set_run(track, 0, c, run(track, 0, c) + run(step, j, c) * across(error))
    set_cell(track, 1, joint - 1, loglik)
    for i in range(system.n):
        set_cell(work.given, 0, i, cell(track, 0, joint - system.n + i))


@routine
def _filtered_cov(system: System, step: Cells, cov: Cells, half: Cells) -> None:
    """A state that is still diffuse has an infinite variance, and no covariance with any other."""
    n, factor = system.n, factor_of(system, step)
    for i in range(n):
        chosen = across(where(role_of(system, step, system.p + i) - SEEN == system.kind, 1.0, 0.0))
        for c in range(0, n, RUN):
            set_run(half, i, c, run(factor, i, c) * chosen)
    product(cov, half.T, half, SYMMETRIC if system.kind > 0 else SYMMETRIC | RIGHT_UPPER, 1.0)
    for i in range(0 if system.kind > 0 or is_finite(system, step) else n):
        for k in range(n):
            unknown = (role_of(system, step, system.p + k) == FLAT) & (magnitude(cell(factor, k, i)) > 0.0)
            for j in range(n):
                set_cell(cov, i, j, where(unknown, inf if i == j else nan, cell(cov, i, j)))
                set_cell(cov, j, i, cell(cov, i, j))


@bare_kernel
def forward(
    system: System, plan: Plan, work: Work, tile: Tile, found: Found, spare: Cells, begin: int, end: int
) -> int:
    """Filter, until the plan is full. Returns the step reached. `spare` holds two (n, n) matrices."""
    n, p, joint = system.n, system.p, system.of_state.shape[2]
    slot, number, kept = plan.cursor[CURRENT], 0, len(plan.spread) > 0
    for t in range(begin, end):
        while t >= tile.starts[number + 1]:
            number += 1
        group, position = tile.pieces[number], t - tile.starts[number]
        first, before = position == 0 and not tile.carries_on, slot
        gather(work.values, 0, tile.y, group, position, BEGIN, STOP, nan)
        if tile.inputs.shape[1]:
            gather(work.given, n + 1, tile.inputs, group, position, BEGIN, STOP, 0.0)
        slot = next_slot(system, plan, work, 0 if first else slot)
        if slot < 0:
            return t
        plan.cursor[CURRENT] = tile.slots[t * kept] = slot
        for i in range(n if first else 0):
            set_cell(work.given, 0, i, cell(system.start_mean, 0, i))
        step, track = plan.steps[slot], tile.track[t * kept]
        _update_mean(system, work, step, track, system.of_state[int(first)])
        for lane in range(lanes_of(track)):
            row = group[lane, BEGIN] + position
            if group[lane, OWN_BEGIN] <= row < group[lane, OWN_END]:
                place(found.logliks, row, 0, 0, pick(track, 1, joint - 1, lane))
                for j in range(p if len(found.errors) else 0):
                    at = joint - n - p + j
                    role, error = pick(step, p + n + ROLE, at, lane), pick(track, 1, at, lane)
                    place(found.errors, row, j, 0, error if role == SEEN else inf if role == FLAT else nan)
        if len(found.covs) or (len(found.seams) and _is_at_seam(group, position)):
            if slot != before or position == 0 or not len(found.covs):
                _filtered_cov(system, step, spare[0], spare[1])
            report(found, group, position, part(work.given, 0, 0, 1, n), part(spare[0], 0, 0, n, n))
    return end


@routine
def _leave_out(system: System, step: Cells, group: Ints, position: int, found: Found, cov: Cells, rows: Cells) -> None:
    """A diffuse state that has waited through a gap may be vast, and is no guide to the length of a fit's step."""
    n, p, joint, factor = system.n, system.p, system.of_state.shape[2], factor_of(system, step)
    for lane in range(lanes_of(cov)):
        row, flats, pins = group[lane, BEGIN] + position, False, False
        for j in range(p + n):
            is_flat = pick(step, p + n + ROLE, joint - n - p + j, lane) == FLAT
            flats, pins = flats or (is_flat and j >= p), pins or (is_flat and j < p)
        if flats and not pins:
            place(rows, 2, 2, lane, 1.0)
        for k in range(n if pick(rows, 2, 2, lane) else 0):
            for i in range(n if pick(step, p + n + ROLE, joint - n + k, lane) == FLAT else 0):
                for j in range(n if pick(factor, k, i, lane) else 0):
                    place(cov, i, j, lane, 0.0)
                    place(cov, j, i, lane, 0.0)
                if pick(factor, k, i, lane) and group[lane, OWN_BEGIN] <= row < group[lane, OWN_END]:
                    place(found.errors, row, i, 0, 0.0)


@bare_kernel
def smooth(
    system: System, plan: Plan, tile: Tile, found: Found, spare: Cells, rows: Cells, begin: int, end: int
) -> None:
    """The (n, n) matrices of `spare` are the sources' covariance, the states', two spares, and the states' summed
    under each of the tile's weights. `rows` is (3, n + 2): the sources' mean, the states', and the weights,
    after which stands whether a later row has left states diffuse and pinned none down.
    """
    n, p, joint = system.n, system.p, system.of_state.shape[2]
    sources, cov, half, new = spare[0], spare[1], spare[2], spare[3]
    number, settled, weights = len(tile.pieces) - 1, -1, part(rows, 2, 0, 1, 2)
    for t in range(end - 1, begin - 1, -1):
        while t < tile.starts[number]:
            number -= 1
        group, position, slot = tile.pieces[number], t - tile.starts[number], tile.slots[t]
        step, track = plan.steps[slot], tile.track[t]
        factor = factor_of(system, step)
        wanted = reported = False
        for lane in range(lanes_of(rows)):
            wanted |= group[lane, BEGIN] + position + 1 >= group[lane, OWN_BEGIN]
            reported |= group[lane, BEGIN] + position < group[lane, OWN_END]
            last = t + 1 == tile.starts[number + 1] and not tile.followed
            if last or group[lane, BEGIN] + position + 1 == group[lane, STOP]:
                settled = -1
                place(rows, 2, 2, lane, 0.0)
                for i in range(n):
                    place(rows, 0, i, lane, 0.0)
                    for k in range(n):
                        place(sources, i, k, lane, 0.0)
                    place(sources, i, i, lane, pick(step, p + n + ROLE, joint - n + i, lane) - SEEN == system.kind)
        if not wanted:
            continue
        if slot != settled:
            back = part(step, p, joint, n, n)
            if reported:
                is_triangle = is_finite(system, step)
                product(half, factor.T, sources, LEFT_LOWER if is_triangle else PLAIN, 1.0)
                product(cov, half, factor, SYMMETRIC | RIGHT_UPPER if is_triangle else SYMMETRIC, 1.0)
            product(half, sources, back, PLAIN, 1.0)
            if pick(step, p + n + PEAK, 2, 0):
                # The spread is the identity less what the new sources explain.
                assign(new, part(system.sources[0], 0, joint, n, n))
                product(new, part(step, 0, joint, p, n).T, part(step, 0, joint, p, n), SYMMETRIC | ADDED, -1.0)
                add(half, -1.0, back)
            else:
                assign(new, plan.spread[slot])
            product(new, back.T, half, SYMMETRIC | ADDED, 1.0)
            settled = slot if reported and position and tile.slots[t - 1] == slot and same(sources, new) else -1
            assign(sources, new)
        row_product(rows, 1, rows, factor)
        for i in range(n):
            set_cell(rows, 1, i, cell(rows, 1, i) + cell(track, 0, joint - n + i))
            set_cell(track, 1, joint - n + i, cell(rows, 0, i))
        row_product(rows, 0, part(track, 1, joint - n - p, 1, n + p), part(step, 0, joint, n + p, n))
        report(found, group, position, part(rows, 1, 0, 1, n), part(cov, 0, 0, n, n))
        if len(tile.weights):
            if not is_finite(system, step):
                _leave_out(system, step, group, position, found, cov, rows)
            gather(weights, 0, tile.weights, group, position, OWN_BEGIN, OWN_END, 0.0)
            for k in range(2):
                add(spare[4 + k], across(cell(weights, 0, k)), cov)


@bare_kernel
def sample_backward(
    system: System, plan: Plan, slots: Ints, ends: Bools, roots: Floats, draws: Floats, scratch: Floats
) -> None:
    """Turn (m, count, n) standard normal draws into smoothed deviations. `scratch[0]` carries the sources.

    `roots[t]` is the lower factor of the spread in the slot of row t + 1.
    """
    sources, new, n = scratch[0], scratch[1], system.n
    for t in range(len(slots) - 1, -1, -1):
        step = plan.steps[slots[t]]
        for draw in range(len(sources)):
            for i in range(n):
                total = draws[t, draw, i] if ends[t] else sources[draw, i]
                for k in range(0 if ends[t] else i + 1):
                    total += roots[t, i, k] * draws[t, draw, k]
                new[draw, i] = total
        multiply(sources, new, factor_of(system, step))
        for draw in range(len(sources)):
            for i in range(n):
                draws[t, draw, i] = sources[draw, i]
        multiply(sources, new, part(step, system.p, system.of_state.shape[2], n, n))
