"""Passes over a block of rows that follow a plan. What carries over to the next block is kept in `scratch`."""

from math import inf
from typing import NamedTuple

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.access import RUN, load_run, store
from hmmkit.models.kalman.plan import IMPLIED, SAME, Kind, Plan
from hmmkit.models.kalman.small import add_product, assign, bare_kernel, clear, multiply, routine

# How closely, relative to its size, a value with no noise left must match what the others imply.
AGREEMENT = 1e-9


class Means(NamedTuple):
    """The equations of the means. `drift` and `bias` have a row for each row of the block, or one for all."""

    transition: Floats  # (n, n), transposed, like the next
    observation: Floats  # (n, p)
    start: Floats  # (1, n)
    drift: Floats
    bias: Floats


class Rows(NamedTuple):
    """A block of m rows. A pass leaves alone any output that has no rows."""

    y: Floats  # (m, p)
    first: Bools  # (m + 1,): whether each row, and the one after the block, begins a sequence
    slots: Ints  # (m,)
    means: Floats  # (m, n)
    innovations: Floats  # (m, p)


@inlined
def _add_row(out: Floats, row: int, base: Floats, base_row: int, vector: Floats, at: int, matrix: Floats) -> None:
    """out[row] = base[base_row] + vector[at] @ matrix"""
    for c in range(0, matrix.shape[1], RUN):
        total = load_run(base, base_row, c)
        for k in range(len(matrix)):
            total += load_run(matrix, k, c) * vector[at, k]
        store(out, row, c, total)


@bare_kernel
def forward(system: Means, plan: Plan, rows: Rows, logliks: Floats, scratch: Floats) -> None:
    """The rows of `scratch` are the filtered mean, the predicted mean, the predicted values and the innovations."""
    n, p, y = len(system.transition), rows.y.shape[1], rows.y
    for t in range(len(y)):
        slot = rows.slots[t]
        if rows.first[t]:
            for i in range(system.start.shape[1]):
                scratch[1, i] = system.start[0, i]
        else:
            _add_row(scratch, 1, system.drift, min(t, len(system.drift) - 1), scratch, 0, system.transition)
        _add_row(scratch, 2, system.bias, min(t, len(system.bias) - 1), scratch, 1, system.observation)
        loglik, whiten = plan.constant[slot], plan.whiten[slot]
        for i in range(p):
            scratch[3, i] = y[t, i] - scratch[2, i] if y[t, i] == y[t, i] else 0.0
            error = 0.0
            for j in range(i + 1):
                error += scratch[3, j] * whiten[j, i]
            if plan.roles[slot, i] != IMPLIED:
                loglik -= 0.5 * error * error
                continue
            size = 0.0
            for j in range(i + 1):
                size += (abs(scratch[3, j]) + abs(scratch[2, j])) * abs(whiten[j, i])
            for k in range(n):
                size += abs(scratch[1, k] * system.observation[k, i])
            if abs(error) > AGREEMENT * size:
                loglik = -inf
        logliks[t] = loglik
        _add_row(scratch, 0, scratch, 1, scratch, 3, plan.gain[slot])
        for i in range(n if len(rows.means) else 0):
            rows.means[t, i] = scratch[0, i]
        for i in range(p if len(rows.innovations) else 0):
            rows.innovations[t, i] = scratch[3, i]


@bare_kernel
def smooth_means(plan: Plan, rows: Rows, scratch: Floats) -> None:
    """Turn filtered means into smoothed ones. The rows of `scratch` are the sources' mean, two spares and zeros."""
    for t in range(len(rows.y) - 1, -1, -1):
        slot = rows.slots[t]
        for i in range(scratch.shape[1] if rows.first[t + 1] else 0):
            scratch[0, i] = 0.0
        _add_row(scratch, 1, scratch, 3, scratch, 0, plan.factor[slot])
        for i in range(rows.means.shape[1]):
            rows.means[t, i] += scratch[1, i]
        _add_row(scratch, 1, scratch, 3, rows.innovations, t, plan.lift[slot])
        _add_row(scratch, 2, scratch, 1, scratch, 0, plan.back[slot])
        for c in range(0, scratch.shape[1], RUN):
            store(scratch, 0, c, load_run(scratch, 2, c))


@routine
def replaced(old: Floats, new: Floats) -> bool:
    """old = new, for square matrices. Returns whether they differed by more than rounding."""
    changed = False
    for i in range(len(old)):
        for j in range(len(old)):
            changed |= not abs(old[i, j] - new[i, j]) <= SAME * (abs(new[i, j]) + min(abs(new[i, i]), abs(new[j, j])))
    assign(old, new)
    return changed


@routine
def end_sources(plan: Plan, slot: int, kind: Kind, cov: Floats) -> None:
    """The covariance of the sources of one kind at a sequence's last row."""
    clear(cov)
    for i in range(len(cov)):
        cov[i, i] = plan.kinds[slot, i] == kind


@routine
def earlier_sources(plan: Plan, slot: int, cov: Floats, half: Floats, new: Floats) -> bool:
    """Take the sources' smoothed covariance back one row. Returns whether it changed."""
    multiply(half, cov, plan.back[slot])
    assign(new, plan.spread[slot])
    add_product(new, 1.0, plan.back[slot].T, half)
    return replaced(cov, new)


@bare_kernel
def smooth_covariances(plan: Plan, rows: Rows, kind: Kind, covs: Floats, scratch: Floats) -> None:
    """`scratch` holds four matrices: the sources' covariance, the states', and two spares."""
    sources, states, half, new = scratch[0], scratch[1], scratch[2], scratch[3]
    settled = -1
    for t in range(len(rows.y) - 1, -1, -1):
        slot = rows.slots[t]
        if rows.first[t + 1]:
            end_sources(plan, slot, kind, sources)
        if rows.first[t + 1] or slot != settled:
            multiply(half, sources, plan.factor[slot])
            multiply(states, plan.factor[slot].T, half)
            for i in range(len(states)):
                for j in range(i):
                    states[j, i] = states[i, j]
            settled = -1 if earlier_sources(plan, slot, sources, half, new) else slot
        for i in range(len(states)):
            for j in range(len(states)):
                covs[t, i, j] = states[i, j]


@bare_kernel
def sample_backward(plan: Plan, rows: Rows, roots: Floats, draws: Floats, scratch: Floats) -> None:
    """Turn (m, count, n) standard normal draws into smoothed deviations. `scratch[0]` carries the sources.

    `roots[t]` is the lower factor of the spread in the slot of row t + 1.
    """
    sources, new = scratch[0], scratch[1]
    for t in range(len(rows.y) - 1, -1, -1):
        slot, last = rows.slots[t], rows.first[t + 1]
        for draw in range(len(sources)):
            for i in range(draws.shape[2]):
                total = draws[t, draw, i] if last else sources[draw, i]
                for k in range(0 if last else i + 1):
                    total += roots[t, i, k] * draws[t, draw, k]
                new[draw, i] = total
        multiply(sources, new, plan.factor[slot])
        for draw in range(len(sources)):
            for i in range(draws.shape[2]):
                draws[t, draw, i] = sources[draw, i]
        multiply(sources, new, plan.back[slot])


@bare_kernel
def accumulate(transitions: Floats, which: Ints, paths: Floats) -> None:
    """paths[d, t] += transitions[which[d, t]] @ paths[d, t - 1] from row 1 on, where `which` is not negative."""
    for d in range(len(paths)):
        for t in range(1, paths.shape[1]):
            system = which[d, t]
            for i in range(paths.shape[2] if system >= 0 else 0):
                total = paths[d, t, i]
                for k in range(paths.shape[2]):
                    total += transitions[system, i, k] * paths[d, t - 1, k]
                paths[d, t, i] = total
