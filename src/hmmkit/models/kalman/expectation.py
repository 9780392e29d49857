"""The E-step of a linear Gaussian model."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Statistics
from hmmkit.models.continuous.data import Observed, Reading, firsts, summed
from hmmkit.models.kalman.equations import MOVES, START, VALUES, Sums, plus_corner, regressors
from hmmkit.models.kalman.plan import SPENT
from hmmkit.models.kalman.sweep import Sweep


class LinearReading(Reading):
    def loglik(self, model: Any) -> float:
        return summed(self.data, Sweep(model, self.data.n_rows).run(self.observed))

    def expect(self, model: Any) -> tuple[float, Statistics]:
        sweep, weights = Sweep(model, self.data.n_rows, True), self.row_weights()
        loglik = summed(self.data, sweep.run(self.observed))
        stats = _statistics(sweep, self.observed, weights)
        if any(model.diffuse) and any(each.free(model)[:, : model.n_states].any() for each in (MOVES, VALUES)):
            stats = self._given_spent(sweep, weights, stats)
        return loglik, stats

    def _given_spent(self, sweep: Sweep, weights: Floats, stats: list[Sums]) -> list[Sums]:
        """The likelihood is conditional on the values that pin down a diffuse start, so take away their own slopes."""
        spent, offsets = sweep.plan.roles[sweep.rows.slots] == SPENT, self.data.offsets
        ends = np.maximum.reduceat(np.where(spent.any(1), np.arange(len(spent)) + 1, 0), offsets[:-1])
        lengths = np.maximum(ends - offsets[:-1], 1)
        edges = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(edges[-1]) + np.repeat(offsets[:-1] - edges[:-1], lengths)
        y, kept = np.where(spent[rows], self.observed.y[rows], np.nan), weights[rows]
        # Kernels compile again for arrays that can be written to.
        y.flags.writeable = kept.flags.writeable = False
        early, alone = Observed(y, self.observed.inputs[rows], firsts(edges)), Sweep(sweep.model, len(y), True)
        alone.run(early)
        pairs = zip(stats, _statistics(alone, early, kept), strict=True)
        return [whole._replace(slope=whole.slope - own.slope) for whole, own in pairs]


def _statistics(sweep: Sweep, observed: Observed, weights: Floats) -> list[Sums]:
    model, means = sweep.model, sweep.smoothed_means()
    by_state, by_value, sums = sweep.scores(weights)
    first = observed.first[:-1]

    def products(slopes: Floats, design: Floats, shares: Floats) -> tuple[float, Floats, Floats, Floats]:
        weighted = slopes.T * shares
        return float(shares.sum()), weighted @ design, weighted @ slopes, (design.T * shares) @ design

    count, slope, outer, squares = products(by_state[first], np.ones((first.sum(), 1)), weights[first])
    found = [START.sums(model, count, slope, outer - sums.curve[0], squares, sums.curve[0])]
    moves = by_state[1:], regressors(means[:-1], observed.inputs[1:]), weights[1:] * ~first[1:]
    values = by_value, regressors(means, observed.inputs), weights
    for equation, arrays, stein, cov, curve in (
        (MOVES, moves, sums.stein, sums.cov[1], sums.curve[1]),
        (VALUES, values, sums.value_stein, sums.cov.sum(0), sums.value_curve),
    ):
        count, slope, outer, squares = products(*arrays)
        slope, squares = plus_corner(slope, stein), plus_corner(squares, cov)
        found.append(equation.sums(model, count, slope, outer - curve, squares, curve))
    return found
