"""The backward pass of the E-step. It finds derivatives of the log-likelihood, which exist even where noise does not.

Let r be the derivative in one row's predicted values and states, and N minus the second. The derivative in a noise's
covariance is the sum of (r'r - N) / 2. By Stein's lemma, that in the weights on a state x is the sum of
r' smoothed(x) + d smoothed(x) / d prediction.

One table holds these with a row for each value and state. Its columns are N, laid out as the system's; the derivative
of the smoothed old sources; and that of the smoothed state. The states' rows come from the row after, and each value's
from the rows below it.
"""

from typing import NamedTuple

from hmmkit.engine.cpu.simd import every, where
from hmmkit.models.kalman.cells import RUN, Cells, across, blank, cell, magnitude, part, run, set_cell, set_run
from hmmkit.models.kalman.passes import OWN_BEGIN, OWN_END, Found, Tile, gather, report
from hmmkit.models.kalman.plan import Plan
from hmmkit.models.kalman.small import add, bare_kernel, clear, multiply, routine, row_product, same
from hmmkit.models.kalman.system import FLAT, INVERSE, SEEN, System, factor_of, is_finite, role_of


class Scratch(NamedTuple):
    table: Cells  # (p + n, joint + 2 n)
    carried: Cells  # (n, joint + n): the first of those columns, taken back to the filtered mean before
    square: Cells  # (2, n, n): minus the second derivative in the filtered mean, and the last sources' response to it
    stein: Cells  # (p + n, n): the derivative of the smoothed state in the next row's prediction
    slopes: Cells  # (4, p + n): r, the derivative in the filtered mean, the weights, and which states count


class Sums(NamedTuple):
    table: Cells  # (2, p + n, joint + 2 n): over the rows that begin a sequence, and over the others
    stein: Cells


@routine
def _find_counted(system: System, step: Cells, slopes: Cells) -> None:
    """Zero for the states whose flat sources load on no state outside them, and one for the others.

    The likelihood ignores those states' means, and their Stein terms cancel with those of the values that pin them
    down. What rounding left of either would be multiplied by a smoothed state that grows fast back through a gap.
    """
    n, factor = system.n, factor_of(system, step)
    for i in range(n):
        set_cell(slopes, 3, i, where(role_of(system, step, system.p + i) == FLAT, 0.0, 1.0))
    changed = not is_finite(system, step)
    while changed:
        changed = False
        for i in range(n):
            counts = cell(slopes, 3, i)
            for k in range(n):
                counts = where(magnitude(cell(factor, i, k)) * cell(slopes, 3, k) > 0.0, 1.0, counts)
            changed |= not every(counts == cell(slopes, 3, i))
            set_cell(slopes, 3, i, counts)


@routine
def _take_back(system: System, step: Cells, work: Scratch) -> bool:
    """From the next row's table to this one's. Returns whether what carries over is as it was."""
    n, p, joint, padded = system.n, system.p, system.of_state.shape[2], work.stein.shape[1]
    size, table, carried, factor = n + p, work.table, work.carried, factor_of(system, step)
    curve, response = part(work.square[0], 0, 0, n, n), part(carried, 0, joint, n, n)
    moves, ahead = part(system.of_state[0], 0, joint - size, n, size), part(table, 0, joint, size, n)
    multiply(part(carried, 0, 0, n, joint + padded), moves, part(table, 0, 0, size, joint + padded))
    _find_counted(system, step, work.slopes)
    for i in range(0 if is_finite(system, step) else n):
        for c in range(0, carried.shape[1], RUN):
            set_run(carried, i, c, run(carried, i, c) * across(cell(work.slopes, 3, i)))
    multiply(curve, part(carried, 0, joint - size, n, size), part(system.back, 0, 0, size, n))
    multiply(part(work.stein, 0, 0, size, n), ahead, factor)
    multiply(part(table, p, joint, n, n), response, part(step, p, joint, n, n))
    multiply(part(table, p, joint + padded, n, n), response, factor)
    settled = same(response.T, work.square[1].T)
    for i in range(n):
        settled &= same(part(curve, i, i, 1, 1), part(table, p + i, joint - n + i, 1, 1))
        set_cell(table, p + i, joint + padded + i, cell(table, p + i, joint + padded + i) + 1.0)
        for k in range(n):
            set_cell(table, p + i, joint - n + k, cell(curve, max(i, k), min(i, k)))
            set_cell(work.square[1], i, k, cell(response, i, k))
    for j in range(p - 1, -1, -1):
        at = joint - size + j
        inverse = cell(step, size + INVERSE, at)
        for c in range(at & -RUN, table.shape[1], RUN):
            total = run(step, j, c) if joint <= c < joint + padded else blank(table)
            for k in range(1, size - j):
                total += run(table, j + k, c) * across(cell(step, j, at + k))
            set_run(table, j, c, total * across(0.0 - inverse))
        own = where(role_of(system, step, j) == SEEN, inverse, 0.0)
        for k in range(1, size - j):
            set_cell(table, j + k, at, cell(table, j, at + k))
            own -= cell(table, j, at + k) * cell(step, j, at + k)
        set_cell(table, j, at, own * inverse)
    return settled


@bare_kernel
def score(
    system: System, plan: Plan, tile: Tile, found: Found, work: Scratch, sums: Sums, begin: int, end: int
) -> None:
    """Add to the sums, and report each row's r and N in place of a mean and a covariance."""
    n, p, joint, slopes = system.n, system.p, system.of_state.shape[2], work.slopes
    size, number, previous, settled = n + p, len(tile.pieces) - 1, -1, False
    for t in range(end - 1, begin - 1, -1):
        while t < tile.starts[number]:
            number -= 1
        group, position, slot = tile.pieces[number], t - tile.starts[number], tile.slots[t]
        step, track = plan.steps[slot], tile.track[t]
        if t + 1 == tile.starts[number + 1] and not tile.followed:
            clear(work.table)
            clear(slopes)
            previous = -1
        if not (settled and slot == previous):
            settled = _take_back(system, step, work) and slot == previous
        previous = slot
        row_product(slopes, 1, slopes, system.back)
        for i in range(n):
            set_cell(slopes, 0, p + i, cell(slopes, 1, i) * cell(slopes, 3, i))
        for j in range(p - 1, -1, -1):
            at = joint - size + j
            slope = where(role_of(system, step, j) == SEEN, cell(track, 1, at), 0.0)
            for k in range(1, size - j):
                slope -= cell(slopes, 0, j + k) * cell(step, j, at + k)
            set_cell(slopes, 0, j, slope * cell(step, size + INVERSE, at))
        report(found, group, position, part(slopes, 0, 0, 1, size), part(work.table, 0, joint - size, size, size))
        gather(part(slopes, 2, 0, 1, 2), 0, tile.weights, group, position, OWN_BEGIN, OWN_END, 0.0)
        add(sums.table[min(position, 1)], across(cell(slopes, 2, 0)), work.table)
        add(sums.stein, across(cell(slopes, 2, 0)), work.stein)
