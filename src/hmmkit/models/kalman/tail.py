"""The rows of one sequence that come after a short head, by the plain recursions.

The square-root filter runs the head, where a wide or diffuse start needs its digits, and smooths it from what the tail
hands back.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, read_only
from hmmkit.models.continuous.data import Observed
from hmmkit.models.kalman import plain
from hmmkit.models.kalman.cells import STRETCH, aligned, numbers, wide
from hmmkit.models.kalman.passes import Found
from hmmkit.models.kalman.plain import COV, CURVE, RESPONSE, STEIN, Block, Plain, Sparse
from hmmkit.models.kalman.small import lower_factor
from hmmkit.models.kalman.sweep import Later, block_rows
from hmmkit.models.kalman.system import TAME, System

BLOCK_BYTES = 2**26


class DoubtError(Exception):
    """The plain recursions may lose too many digits at this row."""

    def __init__(self, row: int) -> None:
        self.row = row


def _sparse(matrix: Floats) -> Sparse:
    used = matrix != 0
    return Sparse(matrix, np.column_stack([used.sum(1), (~used).argsort(1, kind="stable")]))


def suits_plain(model: Any) -> bool:
    """Whether it is sparse enough to gain, with noise in all its values: one without leaves the covariance singular."""
    n_weights = np.count_nonzero(model.transition) + 2 * model.observation.size
    return n_weights <= 8 * model.n_states and bool(lower_factor(model.observation_cov).diagonal().all())


def plain_of(model: Any, system: System) -> Plain:
    """From any of the model's systems."""
    if "_plain" not in vars(model):
        vars(model)["_plain"] = _built(system)
    return vars(model)["_plain"]


def _built(system: System) -> Plain:
    n, p, (_, n_given, joint) = system.n, system.p, system.of_state.shape
    size, columns = p + n, slice(joint - p - n, joint)
    tables = aligned(7, max(size, n_given), wide(size, STRETCH))
    of_state, squares, onward, back, _, noise, identity = tables[:, :, :size]
    of_state[:n_given] = numbers(system.of_state)[0, :, columns, 0]
    noise[:size] = numbers(system.noise)[:size, columns, 0]
    squares[:n], squares[n] = of_state[:n] ** 2, noise.diagonal()
    back[p:size], onward[:size, p:], identity[:size] = of_state[:n], of_state[:n].T, np.eye(size)
    bare = ((back != 0).sum(0) == 1) & (noise.diagonal() == 0)
    moves_along = np.append((back.diagonal(1) == 1) & bare[1:], False)
    sparse = map(_sparse, (*tables[2:4, :size], tables[-1, p:size][~moves_along[p:]]))
    return Plain._make([tables[0, :n_given], tables[1, : n + 1], *sparse, tables[4:], p])


class Tail:
    """A pass raises DoubtError rather than lose digits. `mean` and `factor` are those of the head's last row."""

    def __init__(self, model: Plain, rows: range, mean: Floats, factor: Floats) -> None:
        self.model, self.rows, self.mean, self.factor = model, rows, mean, factor
        self.n, self.shape = len(mean), model.back.matrix.shape
        self.states = slice(model.p, model.p + self.n)
        self.spare, self.blocks = aligned(3, self.shape[1], self.shape[1]), list[tuple[slice, Block]]()

    def filter(self, observed: Observed, found: Found, kept: bool) -> Floats:
        """Returns the last row's mean and covariance, end to end."""
        n, states, (size, width) = self.n, self.states, self.shape
        vectors, last = aligned(4, wide(width + len(self.model.of_state))), np.zeros(self.shape)
        vectors[0, :n], vectors[:2, n], last[states, states] = self.mean, 1, self.factor.T @ self.factor
        length = max(min(block_rows(n, size - n), BLOCK_BYTES // last.nbytes), 1)
        for begin in self.rows[::length]:
            rows = slice(begin, min(begin + length, self.rows.stop))
            count = rows.stop - begin if kept else 1
            given = read_only(observed.y[rows]), read_only(observed.inputs[rows])
            steps, track = aligned(count + 1, size, width, make=np.empty), aligned(count, width, make=np.empty)
            steps[0], block = last, Block(*given, steps, np.empty(count, np.int64), track)
            done = plain.forward(self.model, block, _within(found, rows), self.spare, vectors, np.empty((n, n)))
            if begin + done < rows.stop:
                raise DoubtError(begin + done)
            last = steps[used := block.slots[-1]]
            if kept:
                self.blocks.append(
                    (rows, block._replace(steps=steps[: used + 1].copy()) if 4 * used < count else block)
                )
        self.cov = (last[states, states] + last[states, states].T) / 2
        return np.concatenate([vectors[0, :n], self.cov.ravel()])

    def smooth(self, found: Found, slopes: Floats) -> Later:
        (size, width), states = self.shape, self.states
        (tables, self.sums), vectors = aligned(2, 4, width, width), aligned(3, width)
        # What a row after the last would hold of it.
        tables[COV, states, states][1:, 1:] = self.cov[:-1, :-1]
        while self.blocks:
            rows, block = self.blocks.pop()
            outputs = _within(found, rows), slopes[rows]
            if (row := plain.backward(self.model, block, *outputs, tables, self.sums, self.spare, vectors)) >= 0:
                raise DoubtError(rows.start + row)
        loadings = self.factor @ self.model.back.matrix[states, :size]
        curve, slope = tables[CURVE, :size, :size], vectors[0, :size]
        response = curve @ loadings.T
        cov = np.eye(self.n) + loadings @ response
        if not TAME * lower_factor(cov).diagonal().min() ** 2 >= 1:
            raise DoubtError(self.rows.start)
        return Later(loadings @ slope, (cov + cov.T) / 2, slope, -curve, response)

    def statistics(self, weight: float) -> list[Any]:
        """As `Sweep.smooth` and `Sweep.score` give them."""
        sums, states = weight * self.sums[:, : self.shape[0], : self.shape[0]], self.states
        covs, curves = sums[COV, states, states], np.stack([0 * sums[CURVE], -sums[CURVE]])
        by_state = sums[STEIN, :, states], sums[RESPONSE, : self.model.p, states]
        return [np.stack([covs, covs - weight * self.cov]), curves, *by_state]


def _within(found: Found, rows: slice) -> Found:
    return Found._make(each[rows] for each in found)
