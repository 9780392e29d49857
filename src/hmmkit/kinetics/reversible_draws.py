"""Drawing reversible transition matrices from their posterior.

The law is prod P[i, j]^n[i, j] in the logarithms of the flows, where n holds the counts and the prior's pseudo-counts.
For two states that is a Dirichlet law for each row, and with no pseudo-counts it is the posterior of
Trendelkamp-Schroer et al. (2015). Give each state a clock a[i] ~ Gamma(n[i], rate = its total flow). Given the clocks
the flows are independent gamma variables, and the log clocks alone have the log-concave density
prod (a[i] / (a[i] + a[j]))^n[i, j]. Hamiltonian steps on that density move whole metastable sets at once.
"""

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.core.parameters.domains import with_entries
from hmmkit.kinetics.matrices import Matrix, factorised, flat, laplacian, mirrored, positions
from hmmkit.kinetics.stationary import some_stationary_law


def log_gammas(shapes: Floats, rng: np.random.Generator) -> Floats:
    """The logs of gamma draws, which themselves underflow for small shapes."""
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes


class ReversibleDraws:
    """`counts` must store the reverse of each of its moves, and have something in every row."""

    def __init__(self, counts: Matrix) -> None:
        self.counts, self.size = counts, counts.shape[0]
        (source, target), forward, backward = positions(counts), flat(counts), mirrored(counts)
        self.totals, self.entries = np.bincount(source, forward), np.flatnonzero(forward + backward)
        self.source, self.target = source[self.entries], target[self.entries]
        upper = self.entries[self.source < self.target]
        self.i, self.j, self.out, self.back = source[upper], target[upper], forward[upper], backward[upper]
        keys = np.minimum(self.source, self.target) * self.size + np.maximum(self.source, self.target)
        _, self.pair = np.unique(keys, return_inverse=True)
        self.shapes = np.bincount(self.pair, forward[self.entries])
        # The density never curves more than this mass matrix does, so the steps below are always stable.
        self.both = self.out + self.back
        ends, coupling = (np.append(self.i, self.j), np.append(self.j, self.i)), np.tile(self.both / 4, 2)
        degree = np.bincount(ends[0], coupling, self.size)
        self.ridge = np.where(degree > 0, 1e-8 * degree, 1.0)
        mass = laplacian(*ends, coupling, degree + self.ridge)
        self.velocity = np.linalg.inv(mass).__matmul__ if isinstance(mass, np.ndarray) else factorised(mass)

    def clocks_given(self, transitions: Matrix, rng: np.random.Generator) -> Floats:
        return log_gammas(self.totals, rng) - log(np.maximum(some_stationary_law(transitions), 1e-300))

    def _spread(self, by_pair: Floats) -> Floats:
        return np.bincount(self.i, by_pair, self.size) - np.bincount(self.j, by_pair, self.size)

    def _energy(self, clocks: Floats, momentum: Floats) -> float:
        gap = clocks[self.j] - clocks[self.i]
        return float(self.both @ np.logaddexp(0, gap) - self.back @ gap + momentum @ self.velocity(momentum) / 2)

    def _force(self, clocks: Floats) -> Floats:
        return self._spread(self.both / 2 * (1 + np.tanh((clocks[self.j] - clocks[self.i]) / 2)) - self.back)

    def moved(self, clocks: Floats, rng: np.random.Generator) -> Floats:
        """One Metropolis-corrected Hamiltonian step."""
        momentum = self._spread(np.sqrt(self.both / 4) * rng.standard_normal(len(self.both)))
        momentum = momentum + np.sqrt(self.ridge) * rng.standard_normal(self.size)
        step = rng.uniform(0.6, 1.2) * self.size**-0.25
        before, there = self._energy(clocks, momentum), clocks
        for leap in range(int(1.8 / step) + 1):
            momentum = momentum + (step if leap else step / 2) * self._force(there)
            there = there + step * self.velocity(momentum)
        after = self._energy(there, momentum + step / 2 * self._force(there))
        return there - there.mean() if after - before < rng.standard_exponential() else clocks

    def transitions_given(self, clocks: Floats, rng: np.random.Generator) -> Matrix:
        slower = np.where(self.source == self.target, -np.inf, clocks[self.target])
        log_flows = log_gammas(self.shapes, rng)[self.pair] - np.logaddexp(clocks[self.source], slower)
        top = np.maximum.reduceat(log_flows, np.searchsorted(self.source, np.arange(self.size)))
        flows, entries = np.exp(log_flows - top[self.source]), np.zeros(len(flat(self.counts)))
        entries[self.entries] = flows / np.bincount(self.source, flows)[self.source]
        return with_entries(self.counts, entries)

    def after(self, transitions: Matrix, rng: np.random.Generator) -> Matrix:
        """A step from `transitions` that is in detailed balance with the law, so it can also serve as a proposal."""
        return self.transitions_given(self.moved(self.clocks_given(transitions, rng), rng), rng)
