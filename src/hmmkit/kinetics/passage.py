"""How long a chain takes to reach a set of states, and which of two sets it reaches first."""

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.kinetics.classes import class_labels, reaching
from hmmkit.kinetics.matrices import Matrix, generator, is_dense, quickest_form, solve_dominant, submatrix
from hmmkit.kinetics.reduction import accumulate, reduced


def _solved(matrix: Floats, stop: Bools, reward: Floats) -> Floats | None:
    """By LAPACK, which is quicker than reduction on many states. None unless every entry keeps about eight digits."""
    moving = np.flatnonzero(~stop)
    system, right = submatrix(matrix, moving), np.column_stack([reward[moving], np.ones(len(moving))])
    # The negative of I - P, with a diagonal that is summed rather than subtracted.
    np.fill_diagonal(system, 0)
    leaving = system.sum(1) + (matrix @ stop.astype(float))[moving]
    np.fill_diagonal(system, -leaving)
    try:
        found, steps = -np.linalg.solve(system, right).T
    except np.linalg.LinAlgError:
        return None
    # Each step until the stop adds its relative residual to the error.
    exact = np.abs(system @ found + right[:, 0]) <= 1e-14 * leaving * np.abs(found)
    return found if exact.all() and 0 < steps.min() <= steps.max() < 1e6 else None


def _sum_until(matrix: Matrix, stop: Bools, reward: Floats) -> Floats | None:
    """None if some state never reaches `stop`."""
    moving, total = np.flatnonzero(~stop), np.zeros(len(stop))
    if not len(moving):
        return total
    if is_dense(matrix) and len(moving) > 128 and (found := _solved(matrix, stop, reward)) is not None:
        total[moving] = found
    elif is_dense(matrix):
        # The states that stop the walk are merged into the root.
        with_root = np.append(moving, 0)
        merged, found = submatrix(matrix, with_root), reward[with_root].astype(float)
        merged[:, -1] = (matrix @ stop)[with_root]
        if (work := reduced(merged)) is None:
            return None
        accumulate(work, found)
        total[moving] = found[:-1]
    elif not class_labels(matrix).any() or reaching(matrix, stop, ~stop).all():
        total[moving] = solve_dominant(submatrix(generator(matrix), moving), reward[moving])
    else:
        return None
    return total


def sum_until(matrix: Matrix, stop: Bools, reward: Floats) -> Floats:
    """From each state, the expected sum of `reward` over the states visited before one in `stop`.

    States with no way to `stop` end the sum too.
    """
    matrix = quickest_form(matrix)
    total = _sum_until(matrix, stop, reward)
    if total is None:
        total = _sum_until(matrix, stop | ~reaching(matrix, stop, ~stop), reward)
    return np.full(len(stop), np.inf) if total is None else total


def passage_steps(matrix: Matrix, target: Bools) -> Floats:
    """The mean number of steps from each state to `target`: infinite where the chain may never arrive."""
    matrix, step = quickest_form(matrix), np.ones(len(target))
    if (steps := _sum_until(matrix, target, step)) is not None:
        return steps
    stranded = ~reaching(matrix, target, ~target)
    doubtful = reaching(matrix, stranded, ~target) if stranded.any() else stranded
    return np.where(doubtful, np.inf, sum_until(matrix, target | doubtful, step))


def committor(matrix: Matrix, source: Bools, target: Bools) -> Floats:
    """From each state, the probability of reaching `target` before `source`."""
    return sum_until(matrix, source | target, matrix @ target.astype(float)) + target
