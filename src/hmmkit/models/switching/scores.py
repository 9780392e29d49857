"""The exact derivatives of the filter's log-likelihood, by running it backwards.

Smoothed statistics would give the gradient of no function at all, and a fit would end near the maximum but not on it.
For each regime the pass carries the derivatives in its log-probability, its mean and (doubled) its covariance. A pair
turns those into derivatives in the offsets of its two equations, stacked as z = (values, states).
"""

from typing import NamedTuple

from hmmkit.core.arrays import Floats
from hmmkit.models.kalman.small import add, add_product, assign, bare_kernel, clear, multiply, routine, transpose
from hmmkit.models.switching.filtering import Bank, Block, Pair, Track, dot, kalman_step


class Adjoint(NamedTuple):
    """Two of each: row t's are at t modulo 2."""

    by_mean: Floats  # (2, K, 1, n)
    by_cov: Floats  # (2, K, n, n)


class Scores(NamedTuple):
    regimes: Floats  # (T, K), the derivative in each regime's log-probability: nearly its smoothed probability
    by_state: Floats  # (T, K, 1, n), in the offset of its moves
    by_value: Floats  # (T, K, 1, p), in that of its values
    moves: Floats  # (K + 1, K), in the log of each move; the last row is the start
    transition: Floats  # (2K, n, n)
    transition_cov: Floats  # (2K, n, n), doubled
    observation: Floats  # (K, p, n)
    observation_cov: Floats  # (K, p, p), doubled


class Scratch(NamedTuple):
    state_rows: Floats  # (5, 1, n)
    value_rows: Floats  # (2, 1, p)
    square: Floats  # (3, n, n)
    tall: Floats  # (2, p, n)
    gain_t: Floats  # (n, p)


@routine
def _add_outer(
    out: Floats, share: float, level: float, own: Floats, passed: Floats, own2: Floats, passed2: Floats
) -> None:
    """The products of first derivatives in a second one. Each is the pair's `own` plus what later rows `passed`."""
    for a in range(len(out)):
        for b in range(out.shape[1]):
            out[a, b] += share * ((level * own[0, a] + passed[0, a]) * own2[0, b] + own[0, a] * passed2[0, b])


@routine
def _back_through_pair(
    bank: Bank,
    block: Block,
    track: Track,
    pair: Pair,
    adjoint: Adjoint,
    found: Scores,
    work: Scratch,
    t: int,
    i: int,
    j: int,
) -> None:
    now, size = block.begin + t, len(bank.observation)
    share, by_cov, look = track.shares[now, j, i], adjoint.by_cov[now % 2, j], bank.observation[j]
    predicted, carried, keep, gain, precision = (
        pair.square[0],
        pair.square[1],
        pair.square[2],
        pair.tall[0],
        pair.values[0],
    )
    rows, spare, keep_t, second = work.state_rows, work.square[0], work.square[1], work.square[2]
    gap, slope, own, passed, by_state = rows[0], rows[1], rows[2], rows[3], rows[4]
    own_value, passed_value, by_value, tall, mixed = (
        pair.errors[1],
        work.value_rows[0],
        work.value_rows[1],
        work.tall[0],
        work.tall[1],
    )
    kalman_step(bank, block, track, pair, t, i, j)
    # Back through the merging.
    assign(gap, pair.means[i])
    add(gap, -1.0, track.means[now, j])
    assign(slope, adjoint.by_mean[now % 2, j])
    add_product(slope, 0.5, gap, by_cov)
    add(pair.covs[i], -1.0, track.covs[now, j])
    level = found.regimes[now, j] + dot(gap, slope) + 0.5 * dot(by_cov, pair.covs[i])
    add_product(slope, 0.5, gap, by_cov)
    # Back through the update, to the offsets.
    transpose(keep_t, keep)
    transpose(work.gain_t, gain)
    multiply(own, own_value, look)
    multiply(passed, slope, keep_t)
    clear(passed_value)
    add_product(passed_value, -1.0, slope, work.gain_t)
    clear(by_state)
    add(by_state, share * level, own)
    add(by_state, share, passed)
    clear(by_value)
    add(by_value, share * level, own_value)
    add(by_value, share, passed_value)
    add(found.by_state[now, j], 1.0, by_state)
    add(found.by_value[now, j], 1.0, by_value)
    multiply(tall, gain, by_cov)
    add_product(found.observation_cov[j], share, tall, work.gain_t)
    add(found.observation_cov[j], -share * level, precision)
    _add_outer(found.observation_cov[j], share, level, own_value, passed_value, own_value, passed_value)
    clear(mixed)
    add_product(mixed, -share * level, precision, look)
    multiply(second, bank.observation_t[j], mixed)
    add_product(mixed, -share, tall, keep_t)
    _add_outer(mixed, share, level, own_value, passed_value, own, passed)
    multiply(spare, keep, by_cov)
    add_product(second, share, spare, keep_t)
    _add_outer(second, share, level, own, passed, own, passed)
    add_product(found.observation[j], 1.0, by_value.T, pair.predicted)
    add_product(found.observation[j], 1.0, mixed, predicted)
    # Back through the prediction.
    add(found.transition_cov[j + size * block.first[t]], 1.0, second)
    found.moves[size if block.first[t] else i, j] += share * level
    if not block.first[t]:
        add_product(found.transition[j], 1.0, by_state.T, track.means[now - 1, i])
        add_product(found.transition[j], 1.0, second, carried)
        found.regimes[now - 1, i] += share * level
        add_product(adjoint.by_mean[1 - now % 2, i], 1.0, by_state, bank.transition[j])
        multiply(spare, second, bank.transition[j])
        add_product(adjoint.by_cov[1 - now % 2, i], 1.0, bank.transition_t[j], spare)


@bare_kernel
def backward(
    bank: Bank, block: Block, track: Track, pair: Pair, adjoint: Adjoint, found: Scores, work: Scratch
) -> None:
    """`found` comes in as zeros, but for `regimes` at each sequence's last row: the filter's, times its weight."""
    size = len(bank.observation)
    for t in range(len(block.y) - 1, -1, -1):
        now = block.begin + t
        for i in range(size):
            clear(adjoint.by_mean[1 - now % 2, i])
            clear(adjoint.by_cov[1 - now % 2, i])
        for j in range(size):
            for i in range(size):
                if track.shares[now, j, i]:
                    _back_through_pair(bank, block, track, pair, adjoint, found, work, t, i, j)
