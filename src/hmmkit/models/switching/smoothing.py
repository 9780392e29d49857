"""Expectation correction (Barber, 2006): the backward pass that goes with the filter.

Kim's smoother takes a regime to depend on the future only through the next regime. This one also asks how well each
regime predicts the next smoothed state, averaging over that state at 2n points which have its mean and covariance.
"""

from math import inf, sqrt
from typing import NamedTuple

from hmmkit.core.arrays import Floats
from hmmkit.models.kalman.small import add, add_product, assign, bare_kernel, clear, factorise, multiply, routine
from hmmkit.models.switching.filtering import Bank, Block, Track, dot, invert, merge, normalise


class Scratch(NamedTuple):
    shares: Floats  # (K, K): [i, j] is the probability of regime i now, given j next; and later the other way round
    pair_means: Floats  # (K, K, 1, n): [i, j] is the state now, given regime i now and j next
    pair_covs: Floats  # (K, K, n, n)
    points: Floats  # (2n, 1, n)
    no_covs: Floats  # (2n, n, n) of zeros
    moved: Floats  # (K, 2n, 1, n): the points less each regime's prediction
    by_point: Floats  # (2n, K): the probability of each regime now, given the point
    weights: Floats  # (2n,)
    gains: Floats  # (K, n, n)
    square: Floats  # (4, n, n)
    row: Floats  # (1, n)


@routine
def _place_points(mean: Floats, cov: Floats, root: Floats, points: Floats) -> None:
    assign(root, cov)
    factorise(root)
    for k in range(len(points)):
        for c in range(len(cov)):
            points[k, 0, c] = mean[0, c] + (1 - 2 * (k % 2)) * sqrt(len(cov)) * root[c, k // 2]


@routine
def _pairs_into(bank: Bank, block: Block, track: Track, work: Scratch, t: int, j: int) -> None:
    """The pairs that end in regime j at row t of the block."""
    before, size, count = block.begin + t - 1, len(bank.observation), len(work.points)
    carried, predicted, root, precision = work.square[0], work.square[1], work.square[2], work.square[3]
    _place_points(track.means[before + 1, j], track.covs[before + 1, j], root, work.points)
    for i in range(size):
        prior, cov = track.logs[before, i] + bank.log_moves[i, j], track.covs[before, i]
        if prior == -inf:
            for k in range(count):
                work.by_point[k, i] = -inf
            continue
        multiply(carried, bank.transition[j], cov)
        assign(predicted, bank.transition_cov[j])
        add_product(predicted, 1.0, carried, bank.transition_t[j])
        prior += invert(predicted, root, precision)
        gain, keep = work.gains[i], predicted
        multiply(gain, precision, carried)
        clear(keep)
        for c in range(len(keep)):
            keep[c, c] = 1.0
        add_product(keep, -1.0, bank.transition_t[j], gain)
        multiply(carried, cov, keep)
        multiply(work.pair_covs[i, j], keep.T, carried)
        multiply(carried, bank.transition_cov[j], gain)
        add_product(work.pair_covs[i, j], 1.0, gain.T, carried)
        for k in range(count):
            moved = work.moved[i, k]
            assign(moved, work.points[k])
            add(moved, -1.0, block.drift[min(t, len(block.drift) - 1), j])
            add_product(moved, -1.0, track.means[before, i], bank.transition_t[j])
            multiply(work.row, moved, precision)
            work.by_point[k, i] = prior - 0.5 * dot(moved, work.row)
    for k in range(count):
        normalise(work.by_point[k], False)
    for i in range(size):
        total = 0.0
        for k in range(count):
            total += work.by_point[k, i]
        work.shares[i, j] = total / count
        if total:
            for k in range(count):
                work.weights[k] = work.by_point[k, i] / total
            merge(work.weights, work.moved[i], work.no_covs, work.row, predicted)
            assign(work.pair_means[i, j], track.means[before, i])
            add_product(work.pair_means[i, j], 1.0, work.row, work.gains[i])
            multiply(carried, predicted, work.gains[i])
            add_product(work.pair_covs[i, j], 1.0, work.gains[i].T, carried)


@bare_kernel
def backward(bank: Bank, block: Block, track: Track, work: Scratch, regimes: Floats) -> None:
    """Turn the filtered probabilities in `regimes`, and the track's means and covariances, into smoothed ones."""
    size = len(bank.observation)
    for t in range(len(block.y) - 1, -1, -1):
        now = block.begin + t
        if block.first[t]:
            continue
        for j in range(size):
            if regimes[now, j]:
                _pairs_into(bank, block, track, work, t, j)
        for i in range(size):
            shares, total = work.shares[i], 0.0
            for j in range(size):
                shares[j] *= regimes[now, j]
                total += shares[j]
            for j in range(size if total else 0):
                shares[j] /= total
            regimes[now - 1, i] = total
            merge(shares, work.pair_means[i], work.pair_covs[i], track.means[now - 1, i], track.covs[now - 1, i])
