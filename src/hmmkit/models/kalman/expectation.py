"""The E-step of a linear Gaussian model."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Statistics
from hmmkit.models.continuous.data import Observed, Reading, firsts, summed
from hmmkit.models.kalman.equations import MOVES, START, VALUES, Sums, plus_corner, regressors
from hmmkit.models.kalman.running import Query
from hmmkit.models.kalman.sweep import NOTHING


class LinearReading(Reading):
    def loglik(self, model: Any) -> float:
        return summed(self.data, Query(model, self.observed).logliks)

    def expect(self, model: Any) -> tuple[float, Statistics]:
        weights = self.row_weights()
        pinned = any(model.diffuse) and any(each.free(model)[:, : model.n_states].any() for each in (MOVES, VALUES))
        found, stats = _statistics(model, self.observed, weights, errors=pinned)
        if pinned:
            stats = self._given_spent(model, found, weights, stats)
        return summed(self.data, found.logliks), stats

    def _given_spent(self, model: Any, found: Query, weights: Floats, stats: list[Sums]) -> list[Sums]:
        """The likelihood is conditional on the values that pin down a diffuse start, so take away their own slopes."""
        offsets, spent = self.data.offsets, np.isinf(found.errors)
        ends = np.maximum.reduceat(np.where(spent.any(1), np.arange(len(spent)) + 1, 0), offsets[:-1])
        lengths = np.maximum(ends - offsets[:-1], 1)
        edges = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(edges[-1]) + np.repeat(offsets[:-1] - edges[:-1], lengths)
        early = Observed(
            np.where(spent[rows], self.observed.y[rows], np.nan), self.observed.inputs[rows], firsts(edges)
        )
        pairs = zip(stats, _statistics(model, early, weights[rows], lanes=found.lanes)[1], strict=True)
        return [whole._replace(slope=whole.slope - own.slope) for whole, own in pairs]


def _statistics(model: Any, observed: Observed, weights: Floats, **options: Any) -> tuple[Query, list[Sums]]:
    p, both = len(model.observation), np.empty((len(weights), 2))
    both[:, 0], both[:, 1] = weights, weights * ~observed.first[1:]
    query = Query(model, observed, smoothed=True, means=True, weights=both, **options)
    covs, curves, steins, value_stein = query.sums
    # A shift of the predicted state moves the predicted values too.
    shown = np.hstack([model.observation.T, np.eye(model.n_states)])
    by_value, by_state, state_curves = query.slopes.T[:p], shown @ query.slopes.T, shown @ curves @ shown.T

    def products(
        slopes: Floats, design: Floats, shares: Floats, counted: Floats
    ) -> tuple[float, Floats, Floats, Floats]:
        weighted = slopes * shares
        slope = weighted @ design.T
        if not counted.all():
            design[: model.n_states] *= counted.T
        return float(shares.sum()), slope, weighted @ slopes.T, (design * shares) @ design.T

    heads = query.offsets[:-1]
    count, slope, outer, squares = products(by_state[:, heads], np.ones((1, len(heads))), weights[heads], NOTHING)
    found = [START.sums(model, count, slope, outer - state_curves[0], squares, state_curves[0])]
    moves = by_state[:, 1:], regressors(query.means[:-1], observed.inputs[1:]), both[:-1, 1], query.counted[:-1]
    values = by_value, regressors(query.means, observed.inputs), weights, query.counted
    for equation, arrays, stein, cov, curve in (
        (MOVES, moves, shown @ steins, covs[1], state_curves[1]),
        (VALUES, values, value_stein, covs[0], curves.sum(0)[:p, :p]),
    ):
        count, slope, outer, squares = products(*arrays)
        slope, squares = plus_corner(slope, stein), plus_corner(squares, cov)
        found.append(equation.sums(model, count, slope, outer - curve, squares, curve))
    return query, found
