"""The backward pass of the E-step. It finds derivatives of the log-likelihood, which exist even where noise does not.

For an equation target = weights @ regressors + noise, let r be the derivative in its offset at one row and N minus the
second. The derivative in the noise's covariance is the sum of (r'r - N) / 2. By Stein's lemma, that in the weights on a
state x is the sum of r' smoothed(x) + d smoothed(x) / d offset.
"""

from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.models.kalman.passes import Rows, earlier_sources, end_sources, replaced
from hmmkit.models.kalman.plan import FINITE, IMPLIED, Plan
from hmmkit.models.kalman.small import add, add_product, assign, bare_kernel, clear, multiply, routine, transpose

# The (n, n) matrices. Those before TERMS are one row's shares of the sums.
COV, CURVE, STEIN, TERMS = 0, 1, 2, 3
SOURCES, BY_MEAN, RESPONSE, AHEAD, KEEP, IDENTITY, HALF, NEW = range(TERMS, TERMS + 8)
N_SQUARE = NEW + 1


class Both(NamedTuple):
    """The system's matrices both ways round."""

    transition: Floats
    transition_t: Floats
    observation: Floats
    observation_t: Floats


class Scratch(NamedTuple):
    square: Floats  # (N_SQUARE, n, n)
    tall: Floats  # (2, p, n)
    values: Floats  # (3, p, p): the whitening transposed, the precision, and N
    gain_t: Floats  # (n, p)
    state_rows: Floats  # (2, 1, n)
    value_row: Floats  # (1, p)


class Sums(NamedTuple):
    cov: Floats  # (2, n, n): smoothed covariances of the rows that end a sequence, and of the others
    curve: Floats  # (2, n, n): N of the state's equation at the rows that begin a sequence, and at the others
    stein: Floats  # (n, n)
    value_curve: Floats  # (p, p)
    value_stein: Floats  # (p, n)


@routine
def _enter(plan: Plan, slot: int, scratch: Scratch) -> None:
    """The slot's gain transposed, and the precision of its innovations."""
    whiten_t, precision = scratch.values[0], scratch.values[1]
    transpose(scratch.gain_t, plan.gain[slot])
    transpose(whiten_t, plan.whiten[slot])
    for i in range(len(whiten_t)):
        for j in range(len(whiten_t) if plan.roles[slot, i] == IMPLIED else 0):
            whiten_t[i, j] = 0.0
    multiply(precision, plan.whiten[slot], whiten_t)


@routine
def _matrices(system: Both, plan: Plan, slot: int, scratch: Scratch) -> bool:
    """One row's terms, and the recursions taken back past it. Returns whether any of them changed.

    BY_MEAN is minus the second derivative in the filtered mean, and RESPONSE the smoothed sources' first. AHEAD is
    their derivative in the next row's predicted mean. KEEP is that of the filtered mean in the predicted one.
    """
    square, factor, gain, precision = scratch.square, plan.factor[slot], plan.gain[slot], scratch.values[1]
    half, new, keep, tall = square[HALF], square[NEW], square[KEEP], scratch.tall[0]
    multiply(half, square[SOURCES], factor)
    multiply(square[COV], factor.T, half)
    multiply(square[STEIN], square[AHEAD], factor)
    multiply(half, square[RESPONSE], factor)
    add(half, 1.0, square[IDENTITY])
    multiply(scratch.tall[1], gain, half)
    multiply(tall, gain, square[BY_MEAN])
    assign(scratch.values[2], precision)
    add_product(scratch.values[2], 1.0, tall, scratch.gain_t)
    assign(keep, square[IDENTITY])
    add_product(keep, -1.0, system.observation_t, gain)
    multiply(half, keep, square[BY_MEAN])
    transpose(new, half)
    multiply(square[CURVE], keep, new)
    multiply(tall, precision, system.observation)
    add_product(square[CURVE], 1.0, system.observation_t, tall)
    multiply(half, square[CURVE], system.transition)
    multiply(new, system.transition_t, half)
    changed = replaced(square[BY_MEAN], new)
    multiply(half, square[RESPONSE], plan.back[slot])
    multiply(new, keep, half)
    add_product(new, -1.0, system.observation_t, plan.lift[slot])
    changed |= replaced(square[AHEAD], new)
    multiply(square[RESPONSE], system.transition_t, new)
    return earlier_sources(plan, slot, square[SOURCES], half, new) | changed


@routine
def _add_terms(sums: Sums, scratch: Scratch, weight: float, first: bool, last: bool) -> None:
    add(sums.cov[1 - last], weight, scratch.square[COV])
    add(sums.curve[1 - first], weight, scratch.square[CURVE])
    add(sums.stein, weight, scratch.square[STEIN])
    add(sums.value_curve, weight, scratch.values[2])
    add(sums.value_stein, -weight, scratch.tall[1])


@bare_kernel
def score(system: Both, plan: Plan, rows: Rows, weights: Floats, slopes: Floats, sums: Sums, scratch: Scratch) -> None:
    """Add to the sums, put each row's r for the states in `slopes`, and that for the values in its innovations."""
    by_mean, by_state, by_value = scratch.state_rows[0], scratch.state_rows[1], scratch.value_row
    entered, settled, waiting, inner = -1, False, 0.0, np.False_
    for t in range(len(rows.y) - 1, -1, -1):
        slot, first, last = rows.slots[t], rows.first[t], rows.first[t + 1]
        if settled and slot == entered and not (first or last):
            waiting += weights[t]
        else:
            if waiting:
                _add_terms(sums, scratch, waiting, inner, inner)
            if last:
                end_sources(plan, slot, FINITE, scratch.square[SOURCES])
                for carried in range(BY_MEAN, AHEAD + 1):
                    clear(scratch.square[carried])
                clear(by_mean)
            if slot != entered:
                _enter(plan, slot, scratch)
            entered, settled, waiting = slot, not _matrices(system, plan, slot, scratch), 0.0
            _add_terms(sums, scratch, weights[t], first, last)
        multiply(by_value, rows.innovations[t : t + 1], scratch.values[1])
        add_product(by_value, -1.0, by_mean, scratch.gain_t)
        assign(by_state, by_mean)
        add_product(by_state, 1.0, by_value, system.observation)
        multiply(by_mean, by_state, system.transition)
        for i in range(slopes.shape[1]):
            slopes[t, i] = by_state[0, i]
        for i in range(rows.y.shape[1]):
            rows.innovations[t, i] = by_value[0, i]
    if waiting:
        _add_terms(sums, scratch, waiting, inner, inner)
