"""Running the switching kernels over data, in blocks short enough to interrupt.

The kernels' regimes are the model's histories of `memory` regimes, numbered in base K with the latest last.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log
from hmmkit.models.continuous.data import Observed, Reading, summed
from hmmkit.models.continuous.results import Moments, RegimeMoments
from hmmkit.models.kalman.cells import padded, zeros
from hmmkit.models.kalman.equations import MOVES, START, VALUES, plus_corner, regressors
from hmmkit.models.kalman.sweep import block_rows
from hmmkit.models.kalman.system import shift
from hmmkit.models.switching import filtering, scores, smoothing


def mixed(regimes: Floats, means: Floats, covs: Floats) -> Moments:
    """From (T, K, n) means and (T, K, n, n) covariances within each regime."""
    mean = np.einsum("tk,tki->ti", regimes, means)
    gaps = means - mean[:, None]
    cov = np.einsum("tk,tkij->tij", regimes, covs) + (gaps * regimes[:, :, None]).mT @ gaps
    return Moments(mean, cov)


def history_moves(model: Any) -> Floats:
    """The chain's moves between histories, and then a row for its start."""
    size = model.chain.n_states
    count = size**model.memory
    moves, history = np.zeros((count + 1, count)), np.arange(count)[:, None]
    moves[history, (history * size + np.arange(size)) % count] = model.chain.transitions[history[:, 0] % size]
    moves[-1, :size] = model.chain.start
    return moves


def by_latest(values: Floats, size: int, axis: int) -> Floats:
    """Sum an axis of histories into one of regimes."""
    return values.reshape(*values.shape[:axis], values.shape[axis] // size, size, *values.shape[axis + 1 :]).sum(axis)


class Sweep:
    """A filter that has been run. `before` is the logs, means and covariances that row 0 carries on from, if any."""

    def __init__(self, model: Any, observed: Observed, keep: bool, best: bool = False, before: Any = None) -> None:
        self.size, self.observed = len(model.systems), observed
        systems = self.systems = model.systems * self.size ** (model.memory - 1)
        k, n, p = self.k, self.n, self.p = len(systems), systems[0].n_states, observed.y.shape[1]
        transition = np.stack([system.transition for system in systems] + [np.zeros((n, n))] * k)
        noise = np.stack([system.transition_cov for system in systems] + [system.start_cov for system in systems])
        look, error = (np.stack([getattr(s, name) for s in systems]) for name in ("observation", "observation_cov"))
        moves = log(history_moves(model))
        self.bank = filtering.Bank(moves, *map(padded, (transition, transition.mT, noise, look, look.mT, error)))
        shapes = (k, 1, n), (k, n, n), (1, n), (4, n, n), (2, p, n), (3, p, p), (2, 1, p)
        self.pair = filtering.Pair(*(zeros(*shape) for shape in shapes))
        size = len(observed.y) + 1 if keep else 2
        self.track = filtering.Track(
            np.zeros((size, k)), zeros(size, k, 1, n), zeros(size, k, n, n), np.zeros((size, k, k))
        )
        for table, value in zip(self.track, before or (), strict=False):
            table[-1] = value
        self.logliks = np.empty(len(observed.y))
        for block in self._blocks():
            filtering.forward(self.bank, block, self.track, self.pair, self.logliks[block.begin :], np.empty(k), best)

    def _blocks(self, backwards: bool = False) -> Iterator[filtering.Block]:
        (y, inputs, first), systems = self.observed, self.systems
        length = block_rows(self.n, self.p, 4 * self.k * self.size)
        for begin in range(0, len(y), length)[:: -1 if backwards else 1]:
            given = inputs[begin : begin + length]
            drifts = [shift(system.transition_offset, system.transition_input, given) for system in systems]
            drifts += [np.broadcast_to(system.start_mean, drifts[0].shape) for system in systems]
            biases = [shift(system.observation_offset, system.observation_input, given) for system in systems]
            shifts = (padded(np.stack(each, 1)[:, :, None]) for each in (drifts, biases))
            yield filtering.Block(begin, y[begin : begin + length], first[begin : begin + length + 1], *shifts)

    def by_history(self) -> tuple[Floats, Floats, Floats]:
        """Each row's (K,) probabilities, (K, n) means and (K, n, n) covariances."""
        logs, means, covs, _ = self.track
        return np.exp(logs[:-1]), means[:-1, :, 0, : self.n], covs[:-1, :, :, : self.n]

    def overall(self, shares: Floats, means: Floats, covs: Floats) -> RegimeMoments:
        return RegimeMoments(by_latest(shares, self.size, 1), *mixed(shares, means, covs))

    def smoothed(self) -> RegimeMoments:
        k, n, (regimes, means, covs) = self.k, self.n, self.by_history()
        work = smoothing.Scratch(
            shares=np.zeros((k, k)),
            pair_means=zeros(k, k, 1, n),
            pair_covs=zeros(k, k, n, n),
            points=zeros(2 * n, 1, n),
            no_covs=zeros(2 * n, n, n),
            moved=zeros(k, 2 * n, 1, n),
            by_point=np.zeros((2 * n, k)),
            weights=np.zeros(2 * n),
            gains=zeros(k, n, n),
            square=zeros(4, n, n),
            row=zeros(1, n),
        )
        for block in self._blocks(backwards=True):
            smoothing.backward(self.bank, block, self.track, work, regimes)
        return self.overall(regimes, means, covs)

    def best_path(self) -> Ints:
        """Follow the predecessors that a `best` filter kept."""
        ends = self.observed.first[1:].tolist()
        path: list[int] = []
        leaders, before = self.track.logs.argmax(1).tolist(), self.track.shares.argmax(2).tolist()
        for t in reversed(range(len(ends))):
            path.append(leaders[t] if ends[t] else before[t + 1][path[-1]])
        return np.array(path[::-1]) % self.size

    def scores(self, weights: Floats) -> scores.Scores:
        k, n, p, size = self.k, self.n, self.p, len(weights)
        ending = np.exp(self.track.logs[:-1]) * (weights * self.observed.first[1:])[:, None]
        sums = zeros(2 * k, n, n), zeros(2 * k, n, n), zeros(k, p, n), zeros(k, p, p)
        found = scores.Scores(ending, zeros(size, k, 1, n), zeros(size, k, 1, p), np.zeros((k + 1, k)), *sums)
        work = scores.Scratch(zeros(5, 1, n), zeros(2, 1, p), zeros(3, n, n), zeros(2, p, n), zeros(n, p))
        adjoint = scores.Adjoint(zeros(2, k, 1, n), zeros(2, k, n, n))
        for block in self._blocks(backwards=True):
            scores.backward(self.bank, block, self.track, self.pair, adjoint, found, work)
        starts = by_latest(found.transition_cov[k:], self.size, 0)
        moves = np.vstack([by_latest(found.moves[:-1], self.size, 0), found.moves[-1]])
        noise = np.concatenate([by_latest(found.transition_cov[:k], self.size, 0), starts])
        summed_up = [by_latest(values, self.size, 1) for values in (*found[:3], moves)]
        summed_up += [by_latest(found.transition[:k], self.size, 0), noise]
        return scores.Scores._make(summed_up + [by_latest(values, self.size, 0) for values in found[-2:]])


class SwitchingReading(Reading):
    def loglik(self, model: Any) -> float:
        return summed(self.data, Sweep(model, self.observed, False).logliks)

    def expect(self, model: Any) -> tuple[float, Statistics]:
        sweep = Sweep(model, self.observed, True)
        found, overall = sweep.scores(self.row_weights()), mixed(*sweep.by_history())
        systems = [self._of_regime(model, j, found, overall) for j in range(sweep.size)]
        stats = {"chain": {"start": found.moves[-1], "moves": found.moves[:-1]}, "systems": systems}
        return summed(self.data, sweep.logliks), stats

    def _of_regime(self, model: Any, j: int, found: scores.Scores, overall: Moments) -> Statistics:
        """The slopes are exact. The regressors' squares only set the length of a step, so the filter's will do."""
        system, (y, inputs, first) = model.systems[j], self.observed
        k, n, p, first = len(model.systems), system.n_states, y.shape[1], first[:-1]
        shares, by_state = np.maximum(found.regimes[:, j], 0), found.by_state[:, j, 0, :n]
        count, slope, zero = shares[first].sum(), by_state[first].sum(0)[:, None], np.zeros((n, n))
        sums = [START.sums(system, count, slope, found.transition_cov[k + j, :, :n], np.full((1, 1), count), zero)]
        moves = (
            shares[1:] * ~first[1:],
            by_state[1:] * ~first[1:, None],
            overall.mean[:-1],
            overall.cov[:-1],
            inputs[1:],
        )
        values = shares, found.by_value[:, j, 0, :p], *overall, inputs
        for equation, (weights, slopes, means, covs, given), on_states, excess in (
            (MOVES, moves, found.transition[j], found.transition_cov[j]),
            (VALUES, values, found.observation[j], found.observation_cov[j]),
        ):
            design, size = regressors(means, given), len(excess)
            slope = np.hstack([on_states[:, :n], (design[n:] @ slopes).T])
            squares = plus_corner((design * weights) @ design.T, np.tensordot(weights, covs, 1))
            sums.append(equation.sums(system, weights.sum(), slope, excess[:, :size], squares, slopes.T @ slopes))
        return sums
