"""The second-order generalised pseudo-Bayesian filter (GPB2), also known as Kim's.

It keeps one Gaussian for each regime. A row runs a Kalman step for each pair of regimes, and merges the K results that
end in the same regime into one Gaussian of the same mean and covariance. That merging is the only approximation.
"""

from math import exp, inf, log
from typing import NamedTuple

from hmmkit.core.arrays import Bools, Floats
from hmmkit.models.kalman.plan import LOG_ROOT_TWO_PI
from hmmkit.models.kalman.small import add, add_product, assign, bare_kernel, clear, factorise, multiply, routine


class Bank(NamedTuple):
    """The systems. Moves K to 2K - 1 are the starts: they forget the state before, and their noise is the start's."""

    log_moves: Floats  # (K + 1, K), and the last row is the start
    transition: Floats  # (2K, n, n)
    transition_t: Floats
    transition_cov: Floats
    observation: Floats  # (K, p, n)
    observation_t: Floats
    observation_cov: Floats


class Block(NamedTuple):
    """Some rows. `drift` and `bias` have an entry for each of them, or one for all."""

    begin: int
    y: Floats
    first: Bools  # with one more, for the row after
    drift: Floats  # (., 2K, 1, n)
    bias: Floats  # (., K, 1, p)


class Track(NamedTuple):
    """The filter at row t is at t modulo the length, so two entries do for a likelihood."""

    logs: Floats  # (., K), of the regimes' probabilities
    means: Floats  # (., K, 1, n)
    covs: Floats  # (., K, n, n)
    shares: Floats  # (., K, K): [j, i] is the probability of regime i at the row before, given regime j now


class Pair(NamedTuple):
    """One Kalman step. `means` and `covs` hold a result for each earlier regime."""

    means: Floats  # (K, 1, n)
    covs: Floats  # (K, n, n)
    predicted: Floats  # (1, n)
    square: Floats  # (4, n, n): the predicted covariance, transition @ the earlier one, I - C'gain, and a spare
    tall: Floats  # (2, p, n): the gain, and a spare
    values: Floats  # (3, p, p): the innovations' precision, and two spares
    errors: Floats  # (2, 1, p): the innovations, and those times the precision


@routine
def invert(cov: Floats, root: Floats, out: Floats) -> float:
    """A generalised inverse. `cov` and `root` are overwritten. Returns the log-density at the mean."""
    factorise(cov)
    clear(root)
    height = 0.0
    for i in range(len(cov)):
        if cov[i, i] == 0:
            continue
        height -= log(cov[i, i]) + LOG_ROOT_TWO_PI
        for j in range(i + 1):
            total = 1.0 if i == j else 0.0
            for k in range(j, i):
                total -= cov[i, k] * root[k, j]
            root[i, j] = total / cov[i, i]
    multiply(out, root.T, root)
    return height


@routine
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        for j in range(left.shape[1]):
            total += left[i, j] * right[i, j]
    return total


@routine
def kalman_step(bank: Bank, block: Block, track: Track, pair: Pair, t: int, i: int, j: int) -> float:
    """From regime i to regime j at row t of the block. Returns the row's log-density."""
    move, before = j + len(bank.observation) * block.first[t], (block.begin + t - 1) % len(track.logs)
    predicted, carried, keep, spare = pair.square[0], pair.square[1], pair.square[2], pair.square[3]
    gain, tall, precision, total, error = pair.tall[0], pair.tall[1], pair.values[0], pair.values[1], pair.errors[0]
    assign(pair.predicted, block.drift[min(t, len(block.drift) - 1), move])
    assign(predicted, bank.transition_cov[move])
    if not block.first[t]:
        add_product(pair.predicted, 1.0, track.means[before, i], bank.transition_t[move])
        multiply(carried, bank.transition[move], track.covs[before, i])
        add_product(predicted, 1.0, carried, bank.transition_t[move])
    multiply(tall, bank.observation[j], predicted)
    assign(total, bank.observation_cov[j])
    add_product(total, 1.0, tall, bank.observation_t[j])
    assign(error, block.bias[min(t, len(block.bias) - 1), j])
    add_product(error, 1.0, pair.predicted, bank.observation_t[j])
    for c in range(len(total)):
        missing = block.y[t, c] != block.y[t, c]
        error[0, c] = 0.0 if missing else block.y[t, c] - error[0, c]
        if missing:
            total[c, c] = 0.0
    height = invert(total, pair.values[2], precision)
    multiply(gain, precision, tall)
    multiply(pair.errors[1], error, precision)
    assign(pair.means[i], pair.predicted)
    add_product(pair.means[i], 1.0, error, gain)
    # Joseph's form is a sum of two covariances, so it stays one however wide the prediction was.
    clear(keep)
    for c in range(len(keep)):
        keep[c, c] = 1.0
    add_product(keep, -1.0, bank.observation_t[j], gain)
    multiply(spare, predicted, keep)
    multiply(pair.covs[i], keep.T, spare)
    multiply(tall, bank.observation_cov[j], gain)
    add_product(pair.covs[i], 1.0, gain.T, tall)
    return height - 0.5 * dot(error, pair.errors[1])


@routine
def normalise(logs: Floats, best: bool) -> float:
    """Turn logs into shares, or with `best` give the largest everything. Returns the log of their total."""
    top, leader, total = -inf, 0, 0.0
    for i in range(len(logs)):
        if not logs[i] <= top:
            top, leader = logs[i], i
    for i in range(len(logs)):
        logs[i] = 0.0 if top == -inf else (1.0 if i == leader else 0.0) if best else exp(logs[i] - top)
        total += logs[i]
    for i in range(len(logs) if total else 0):
        logs[i] /= total
    return top + log(total) if total else -inf


@routine
def merge(shares: Floats, means: Floats, covs: Floats, mean: Floats, cov: Floats) -> None:
    """The mean and covariance of a mixture. `means` is overwritten."""
    clear(mean)
    clear(cov)
    for i in range(len(shares)):
        if shares[i]:
            add(mean, shares[i], means[i])
    for i in range(len(shares)):
        if shares[i]:
            add(means[i], -1.0, mean)
            add(cov, shares[i], covs[i])
            add_product(cov, shares[i], means[i].T, means[i])
    for i in range(len(cov)):
        for k in range(i):
            cov[i, k] = cov[k, i] = (cov[i, k] + cov[k, i]) / 2


@bare_kernel
def forward(bank: Bank, block: Block, track: Track, pair: Pair, logliks: Floats, spare: Floats, best: bool) -> None:
    """With `best`, each regime keeps its likeliest predecessor instead of merging them all."""
    size = len(bank.observation)
    for t in range(len(block.y)):
        now, before = (block.begin + t) % len(track.logs), (block.begin + t - 1) % len(track.logs)
        for j in range(size):
            shares = track.shares[now, j]
            for i in range(size):
                if block.first[t]:
                    shares[i] = bank.log_moves[size, j] if i == 0 else -inf
                else:
                    shares[i] = track.logs[before, i] + bank.log_moves[i, j]
                if shares[i] > -inf:
                    shares[i] += kalman_step(bank, block, track, pair, t, i, j)
            spare[j] = track.logs[now, j] = normalise(shares, best)
            merge(shares, pair.means, pair.covs, track.means[now, j], track.covs[now, j])
        logliks[t] = normalise(spare, best)
        for j in range(size if logliks[t] > -inf else 0):
            track.logs[now, j] -= logliks[t]
