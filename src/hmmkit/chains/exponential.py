"""exp(Q t) for many t at once, with its derivative.

Uniformisation writes it as a Poisson mixture of the powers of one transition matrix, and squaring reaches long times.
Nothing is subtracted, so tiny entries keep their digits, and repeated eigenvalues need no care.
"""

import numpy as np

from hmmkit.core.arrays import Floats

# A gap is halved until it holds at most this many expected jumps.
_JUMPS = 2.0


class Powers:
    """`matrices` is (count, K, K): the powers from 0 up of a chain that jumps at the `pace` of the fastest state."""

    def __init__(self, rates: Floats, most_jumps: float) -> None:
        """Enough of them that a Poisson count with a mean of `most_jumps` is covered to rounding."""
        size, leaving = len(rates), rates.sum(1)
        self.pace = pace_of(rates)
        self.jump = (rates + np.diag(self.pace - leaving)) / self.pace
        # A state that is many jumps away has its first term that much later.
        powers = [np.eye(size)]
        for _ in range(int(most_jumps + 8.5 * most_jumps**0.5) + 10 + size):
            powers.append(powers[-1] @ self.jump)
        self.matrices = np.array(powers)

    def pull(self, slopes: Floats) -> Floats:
        """From a gradient in `matrices` to the (K, K) gradient in the generator's entries."""
        carried, total = np.zeros_like(self.jump), np.zeros_like(self.jump)
        for count in range(len(slopes) - 1, 0, -1):
            carried = slopes[count] + carried @ self.jump.T
            total += self.matrices[count - 1].T @ carried
        return total / self.pace


def pace_of(rates: Floats) -> float:
    return float(rates.sum(1).max() or 1.0)


class Exponentials:
    """`matrices` is (n, K, K): the transition matrix over each of the n `gaps`, for `rates` with a zero diagonal."""

    def __init__(self, rates: Floats, gaps: Floats) -> None:
        self.powers = Powers(rates, _JUMPS)
        size, powers, pace = len(rates), self.powers.matrices, self.powers.pace
        halvings = np.maximum(np.frexp(pace * gaps / _JUMPS)[1], 0)
        jumps = np.ldexp(pace * gaps, -halvings)
        self.poisson = np.empty((len(powers), len(gaps)))
        self.poisson[0] = np.exp(-jumps)
        for count in range(1, len(powers)):
            np.multiply(self.poisson[count - 1], jumps / count, out=self.poisson[count])
        self.matrices = (self.poisson.T @ powers.reshape(len(powers), -1)).reshape(-1, size, size)
        self.squarings = []
        for level in range(halvings.max()):
            rows = np.flatnonzero(halvings > level)
            root = self.matrices[rows]
            square = root @ root
            # Otherwise each squaring would double the rounding error in the row sums.
            self.matrices[rows] = square / square.sum(2, keepdims=True)
            self.squarings.append((rows, root))

    def pull(self, slopes: Floats) -> Floats:
        """From a gradient in `matrices`, which is overwritten, to the (K, K) gradient in the generator's entries."""
        for rows, root in reversed(self.squarings):
            slopes[rows] = slopes[rows] @ root.mT + root.mT @ slopes[rows]
        return self.powers.pull((self.poisson @ slopes.reshape(len(slopes), -1)).reshape(self.powers.matrices.shape))
