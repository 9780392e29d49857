"""State reduction (Grassmann, Taksar and Heyman, 1985): Gaussian elimination that never subtracts.

It therefore keeps the relative accuracy of tiny probabilities, however metastable the chain. States are removed in
order, and the last is the root. Afterwards row k holds, right of the diagonal, where state k jumps among the states
that remained; the diagonal holds its probability of jumping; and column k, below it, the probabilities of entering k.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined, kernel

# Large matrices lose this many states at a time, by matrix products. A power of two.
PANEL = 64


def reduced(matrix: Floats) -> Floats | None:
    """The reduction of a dense matrix, whose diagonal is not read. None if some state never reaches the root."""
    work = rest = np.array(matrix, float, order="C")
    while len(rest) > 2 * PANEL:
        # Among the states of the panel, all the later ones count as a single root.
        head = rest[: PANEL + 1, : PANEL + 1].copy()
        head[:PANEL, PANEL] = rest[:PANEL, PANEL:].sum(1)
        if not remove_states(head):
            return None
        head = rest[:PANEL, :PANEL] = head[:PANEL, :PANEL]
        # Chains of bins are banded, so the panel often touches only the next few states.
        out: Any
        out, into = rest[:PANEL, PANEL:], rest[PANEL:, :PANEL]
        out, into = out[:, : _extent(out.any(0))], into[: _extent(into.any(1))]
        leaving = head.diagonal()[:, None]
        out[:] = _all_powers(np.tril(head, -1) / leaving) @ (out / leaving)
        into[:] = into @ _all_powers(np.triu(head, 1))
        rest = rest[PANEL:, PANEL:]
        rest[: len(into), : out.shape[1]] += into @ out
    if not remove_states(tail := np.ascontiguousarray(rest)):
        return None
    rest[:] = tail
    return work


def _extent(used: Any) -> int:
    return int(np.flatnonzero(used).max(initial=0)) + 1


def _all_powers(triangle: Floats) -> Floats:
    """(I - N)^-1 for a strictly triangular panel N, as (I + N)(I + N^2)(I + N^4)..., which never subtracts."""
    total = triangle + np.eye(PANEL)
    for _ in range(PANEL.bit_length() - 2):
        triangle = triangle @ triangle
        total += total @ triangle
    return total


@inlined
def _add_multiple(row: Floats, factor: float, other: Floats) -> None:
    if factor != 0:
        for j in range(len(row)):
            row[j] += factor * other[j]


@kernel
def remove_states(work: Floats) -> bool:
    """Reduce a matrix in place. False if some state never reaches the root."""
    size = len(work)
    for k in range(size - 1):
        jumps, leaving = work[k, k + 1 :], 0.0
        for j in range(len(jumps)):
            leaving += jumps[j]
        if not leaving > 1e-300:
            return False
        for j in range(len(jumps)):
            jumps[j] /= leaving
        work[k, k] = leaving
        for i in range(k + 1, size):
            _add_multiple(work[i, k + 1 :], work[i, k], jumps)
    return True


@kernel
def balance(work: Floats, law: Floats) -> None:
    """Write the stationary law of a reduced matrix into `law`."""
    size = len(work)
    for k in range(size):
        law[k] = k == size - 1
    total = 1.0
    for k in range(size - 1, -1, -1):
        if k < size - 1:
            law[k] /= work[k, k]
            total += law[k]
        if total > 1e6 or k == 0:
            # Rescaled on the way, since the root may be rarer than the smallest float.
            for j in range(size):
                law[j] /= total
            total = 1.0
        _add_multiple(law[:k], law[k], work[k, :k])


@kernel
def accumulate(work: Floats, reward: Floats) -> None:
    """Turn a reward for each visit into its expected sum until the root is reached, in place."""
    root = len(work) - 1
    for k in range(root):
        for j in range(k):
            reward[k] += work[k, j] * reward[j]
        reward[k] /= work[k, k]
    reward[root] = 0
    for k in range(root - 1, -1, -1):
        for j in range(k + 1, root):
            reward[k] += work[k, j] * reward[j]


def law_of(matrix: Floats) -> Floats | None:
    """The stationary law of a dense matrix, or None if some state never reaches the last."""
    if (work := reduced(matrix)) is None:
        return None
    law = np.empty(len(work))
    balance(work, law)
    return law
