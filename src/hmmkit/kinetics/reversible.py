"""Chains in detailed balance: their maximum-likelihood estimate, and their coordinates.

Such a chain is a walk on a weighted graph: P[i, j] = x[i, j] / sum(x[i]), with symmetric flows x.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, log, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.domains import Coordinates, Laws, StateName, with_entries
from hmmkit.kinetics.classes import class_labels
from hmmkit.kinetics.matrices import Matrix, flat, is_dense, laplacian, mirrored, positions, solve_dominant
from hmmkit.kinetics.stationary import some_stationary_law

# Matrices printed to six decimals pass.
BALANCE_TOLERANCE = 1e-5


def best_reversible(counts: Matrix, firsts: Floats | None = None) -> Matrix:
    """The reversible transitions that make the counts likeliest, with `firsts` drawn from the stationary law.

    Every row needs more counts than `firsts` has. The flows are (c[i, j] + c[j, i]) / (a[i] + a[j] + 2 S), with S the
    sum of `firsts` (Trendelkamp-Schroer et al., 2015, for S = 0). Finding log a is a concave problem, so Newton's
    method takes a few steps where the usual fixed-point iteration takes as many as the slowest timescale.
    """
    size, (source, target), forward, backward = counts.shape[0], positions(counts), flat(counts), mirrored(counts)
    both, firsts = forward + backward, np.zeros(size) if firsts is None else firsts
    used, n_sequences = np.flatnonzero(both), firsts.sum()
    i, j, out, back, pair = source[used], target[used], forward[used], backward[used], both[used]
    spare = np.bincount(i, out, size) - firsts
    offset = log(2 * n_sequences)

    def log_divisors(log_a: Floats) -> Floats:
        sums = np.logaddexp(log_a[i], log_a[j])
        return np.logaddexp(sums, offset) if n_sequences else sums

    log_a = np.log(spare * pair.sum() / np.bincount(i, pair, size))
    divisors, moving = log_divisors(log_a), i != j
    for _ in range(100):
        own, other, rest = np.exp(log_a[i] - divisors), np.exp(log_a[j] - divisors), np.exp(offset - divisors)
        # Written so that the counts of staying, which dwarf the others, cancel exactly.
        slope = np.bincount(i, out * other - back * own + out * rest, size) - firsts
        coupling = pair * own * other * moving
        diagonal = np.bincount(i, coupling + pair * own * rest, size)
        # Without a stationary start only ratios of a matter. A slight ridge picks one of the equivalent steps.
        step = solve_dominant(laplacian(i, j, coupling, np.where(diagonal > 0, diagonal * (1 + 1e-11), 1.0)), slope)
        longest = np.abs(step).max()
        step *= min(1.0, 4 / longest) if longest else 1.0
        # Within a half of the present point the curvature changes too little for a step to overshoot.
        while np.abs(step).max() > 0.25 and spare @ step < out @ (log_divisors(log_a + step) - divisors):
            step /= 2
        log_a += step
        divisors = log_divisors(log_a)
        if longest < 1e-8 or (np.abs(slope) < 1e-15 * spare).all():
            break
    entries = np.zeros(len(both))
    entries[used] = pair * np.exp(np.logaddexp(log_a[i], offset) - divisors)
    return with_entries(counts, entries / np.bincount(source, entries, size)[source])


class Balanced(Laws):
    """Transition matrices that satisfy detailed balance."""

    def checked(self, name: str, value: Any, state_name: StateName) -> Any:
        value = super().checked(name, value, state_name)
        if np.isnan(flat(value)).any():
            return value
        law, (source, target) = some_stationary_law(value), positions(value)
        there, back = law[source] * flat(value), law[target] * mirrored(value)
        excess = there - back - BALANCE_TOLERANCE * (law[source] + law[target])
        if excess[worst := np.argmax(excess)] > 0:
            raise ModelError(
                f"{name} is not reversible: the stationary flow from state {state_name(source[worst])} to state "
                f"{state_name(target[worst])} is {there[worst]:.6g}, but the flow back is {back[worst]:.6g}"
            )
        return value

    def coordinates(self, value: Any, constraint: Constraint) -> Coordinates:
        # Two states are in balance whatever their moves.
        return FlowCoordinates(value, constraint) if value.shape[0] > 2 else super().coordinates(value, constraint)


class FlowCoordinates:
    """The log of the flow between each pair of states, against the largest flow in its connected set."""

    def __init__(self, value: Matrix, constraint: Constraint) -> None:
        self.anchor, self.n_states = value, value.shape[0]
        source, target = positions(value)
        self.free = constraint.free_entries(value.shape if is_dense(value) else source.shape)
        self.source, self.target = source[self.free], target[self.free]
        key = np.minimum(self.source, self.target) * self.n_states + np.maximum(self.source, self.target)
        _, self.first, self.pair = np.unique(key, return_index=True, return_inverse=True)
        allowed = np.zeros(len(source))
        allowed[self.free] = 1
        sets = np.zeros(self.n_states, int) if allowed.all() and is_dense(value) else None
        self.set = (class_labels(with_entries(value, allowed)) if sets is None else sets)[self.source[self.first]]
        ranked = np.lexsort((-self._log_flows(value), self.set))
        _, heads, member = np.unique(self.set[ranked], return_index=True, return_inverse=True)
        self.base = ranked[heads][member][np.argsort(ranked)]
        self.moving = np.flatnonzero(self.base != np.arange(len(self.base)))
        self.size = len(self.moving)

    def _log_flows(self, value: Matrix) -> Floats:
        return log(some_stationary_law(value)[self.source] * flat(value)[self.free])[self.first]

    def encode(self, value: Matrix) -> Floats:
        flows = self._log_flows(value)
        with np.errstate(invalid="ignore"):
            return (flows - flows[self.base])[self.moving]

    def decode(self, vector: Floats) -> Matrix:
        log_flows, top = np.zeros(len(self.first)), np.full(self.n_states, -1e300)
        log_flows[self.moving] = np.minimum(vector, 1e300)
        np.maximum.at(top, self.source, log_flows[self.pair])
        flows, entries = np.exp(log_flows[self.pair] - top[self.source]), flat(self.anchor).copy()
        entries[self.free] = ratio(flows, np.bincount(self.source, flows)[self.source], entries[self.free])
        return with_entries(self.anchor, entries)

    def pull(self, value: Matrix, gradient: Matrix) -> Floats:
        probs = flat(value)[self.free]
        weighted = probs * flat(gradient)[self.free]
        centred = weighted - probs * np.bincount(self.source, weighted)[self.source]
        return np.bincount(self.pair, centred)[self.moving]


BALANCED = Balanced()
