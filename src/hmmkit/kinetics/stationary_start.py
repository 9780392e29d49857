"""The transitions that best fit counts of moves and of first states, when the start is the stationary law."""

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.core.compiling import inlined, kernel
from hmmkit.kinetics.matrices import Matrix
from hmmkit.kinetics.passage import sum_until
from hmmkit.kinetics.reduction import accumulate, balance, remove_states


def start_potential(transitions: Matrix, law: Floats, by_start: Floats) -> Floats:
    """h such that a change d in the transitions changes `by_start @ law` by `law @ d @ h`."""
    return sum_until(transitions, np.arange(len(law)) == np.argmax(law), by_start - by_start @ law)


def best_stationary(transitions: Floats, held: Bools | None, moves: Floats, firsts: Floats) -> Floats | None:
    """Climb from dense `transitions`, but for the `held` entries. None if some state never reaches the last."""
    best, size = np.array(transitions), len(firsts)
    counts = np.array(moves if held is None else np.where(held, -1.0, moves), float, order="C")
    return best if _climb(best, counts, np.array(firsts), np.empty((3, size, size)), np.empty((4, size))) else None


@inlined
def _objective(matrix: Floats, counts: Floats, firsts: Floats, work: Floats, law: Floats) -> float:
    """Leaves the matrix's reduction in `work`, and its stationary law in `law`."""
    total = 0.0
    for i in range(len(law)):
        for j in range(len(law)):
            work[i, j] = matrix[i, j]
            if counts[i, j] > 0 and matrix[i, j] > 0:
                total += counts[i, j] * np.log(matrix[i, j])
    if not remove_states(work):
        return -np.inf
    balance(work, law)
    for i in range(len(law)):
        if firsts[i] > 0:
            total += firsts[i] * np.log(law[i])
    return total


@inlined
def _best_row(row: Floats, counts: Floats, slope: Floats, gain: Floats, out: Floats) -> None:
    """Maximise sum(gain log p - cost p), where rising slopes act as more counts and falling ones as costs."""
    mass, price = 0.0, -np.inf
    for j in range(len(row)):
        out[j], gain[j] = row[j], 0.0
        if counts[j] >= 0:
            mass += row[j]
            gain[j] = counts[j] + max(slope[j], 0.0) * row[j]
    for j in range(len(row)):
        if gain[j] > 0:
            price = max(price, gain[j] / mass + min(slope[j], 0.0))
    if price == -np.inf:
        return
    # Newton's method for the multiplier, which from this side never overshoots.
    total = 0.0
    for _ in range(60):
        total, change = 0.0, 0.0
        for j in range(len(row)):
            if gain[j] > 0:
                divisor = max(price - min(slope[j], 0.0), gain[j] / mass)
                out[j] = gain[j] / divisor
                total += out[j]
                change += out[j] / divisor
        if total - mass < 1e-14:
            break
        price += (total - mass) / change * total / mass
    for j in range(len(row)):
        if counts[j] >= 0:
            out[j] = out[j] * mass / total if gain[j] > 0 else 0.0


@kernel
def _climb(best: Floats, counts: Floats, firsts: Floats, squares: Floats, lines: Floats) -> bool:
    """Step towards the top of a concave stand-in with the true slope. A negative count marks a fixed entry."""
    size, work, goal, trial = len(firsts), squares[0], squares[1], squares[2]
    law, potential, slope, gain = lines[0], lines[1], lines[2], lines[3]
    height, n_sequences, share = -np.inf, 0.0, 0.0
    for i in range(size):
        n_sequences += firsts[i]
        for j in range(size):
            goal[i, j] = best[i, j]
    for _ in range(300):
        for i in range(size):
            for j in range(size):
                trial[i, j] = (1 - share) * best[i, j] + share * goal[i, j]
        reached = _objective(trial, counts, firsts, work, law)
        if not reached >= height or reached == -np.inf:
            share /= 2
            if share < 1e-4:
                break
            continue
        for i in range(size):
            potential[i] = (firsts[i] / law[i] if firsts[i] > 0 else 0.0) - n_sequences
            for j in range(size):
                best[i, j] = trial[i, j]
        rise, height, share = reached - height, reached, 1.0
        if rise <= 1e-13 * (1 - height):
            break
        accumulate(work, potential)
        for i in range(size):
            for j in range(size):
                slope[j] = law[i] * (potential[j] - potential[i])
            _best_row(best[i], counts[i], slope, gain, goal[i])
    return height > -np.inf
