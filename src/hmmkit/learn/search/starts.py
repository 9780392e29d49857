"""Starting values for any chain and emission, from guesses at which rows belong to which state."""

from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Bools, Floats, Ints, ratio
from hmmkit.core.errors import DataError
from hmmkit.learn.em import Climb, Objective
from hmmkit.learn.problem import Problem
from hmmkit.learn.search.grouping import clusters, group_means, main_direction, nearest, ranked, slices, standardised
from hmmkit.learn.search.portion import can_be_cut, spread_rows
from hmmkit.models.cut import has_cut
from hmmkit.models.prepared import Prepared

# Running means are taken over at most this many rows.
POOL_ROWS = 64_000
REHEARSED_UPDATES = 6


def rows_to_pick(n_states: int) -> int:
    """Starting values are worked out from about this many rows."""
    return min(400 * n_states, max(2000, 50 * n_states), 10_000)


def _leaky(counts: Floats) -> Floats:
    """Transitions in proportion to the counts, with every move possible."""
    size, moves = len(counts), ratio(counts, counts.sum(1, keepdims=True), 1 / len(counts))
    leak = min(max(1 - moves.trace() / size, 1e-3), 0.05)
    return (1 - leak) * moves + leak / size


def posterior(problem: Problem, model: Any) -> Floats:
    """(T, K), in sorted order."""
    return problem.prepared.engine.smooth(problem.prepared.trellis(model))


class Starts:
    """An endless supply. `fresh` takes turns among unlike methods, and `near` rearranges a fitted model's states."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.size = problem, rng, problem.template.n_states
        self.pool = spread_rows(problem.data.n_rows, POOL_ROWS, 2000)
        self.picked = spread_rows(len(self.pool), rows_to_pick(self.size), 50)
        self.rows = self.pool[self.picked]
        offsets = problem.data.offsets
        sequence = offsets.searchsorted(self.rows, "right") - 1
        self.begins, self.ends = offsets[sequence], offsets[sequence + 1]
        # The picked rows whose next picked row follows them in their sequence.
        self.followed = np.flatnonzero((np.diff(self.rows) == 1) & (self.rows[1:] < self.ends[:-1]))
        labels = problem.prepared.labels
        self.labels = np.full(len(self.rows), self.size) if labels is None else labels[self.rows]
        self.usual_length, self.turns = float(np.mean(self.ends - self.begins)), count()

    @cached_property
    def pooled(self) -> Floats:
        features = self.problem.template.emission.features(self.problem.prepared.for_emission, self.pool)
        if not features.shape[1]:
            return np.zeros((len(self.pool), 1))
        if np.isnan(features).all():
            raise DataError("every value is missing, so there is nothing to fit")
        return standardised(np.asarray(features, float))

    @cached_property
    def x(self) -> Floats:
        return self.pooled[self.picked]

    @cached_property
    def ranks(self) -> Floats:
        return ranked(self.x)

    @cached_property
    def running_totals(self) -> Floats:
        """Of each feature and of its distance from the mean, so that running means show spread as well as level."""
        both = np.hstack([self.pooled, np.abs(self.pooled)])
        return np.vstack([np.zeros(both.shape[1]), both.cumsum(0)])

    @cached_property
    def methods(self) -> list[Callable[[bool], Any]]:
        usual: list[Callable[[bool], Any]] = [self.clustered, self.quantiles, self.windows, self.rank_clustered]
        usual += [self.windows, self.random, self.spread, self.segments]
        usual += [self.windows, self.random, self.segments, self.random]
        if can_be_cut(self.problem.template.chain):
            return usual
        return [method for other in usual for method in (self.segments, other)]

    def fresh(self) -> Any:
        turn = next(self.turns)
        if self.problem.is_supervised:
            return self._from_weights(np.eye(self.size)[self.labels])
        method = self.methods[turn % len(self.methods)]
        return method(self.methods.index(method) == turn)

    # Each method is told whether this is its first turn, on which it leaves the least to chance.

    def clustered(self, first: bool) -> Any:
        return self._from_groups(clusters(self.x, self.size, self.rng, 6 if first else 2))

    def rank_clustered(self, first: bool) -> Any:
        return self._from_groups(clusters(self.ranks, self.size, self.rng, 4 if first else 1))

    def quantiles(self, first: bool) -> Any:
        along = main_direction(self.ranks, self.rng, 8 if first else 1)
        return self._from_groups(slices(along, self._shares(first), self.rng))

    def spread(self, first: bool) -> Any:
        """States that differ in how far their rows stray, as calm and wild markets do."""
        width = 5 if first else self._width()
        distance = self._running_means(width)[:, self.x.shape[1] :].sum(1)
        return self._from_groups(slices(distance, self._shares(first), self.rng), stay=1 - 0.5 / width)

    def windows(self, first: bool) -> Any:
        """Clusters of running means find states whose rows overlap but which last."""
        width = self._width()
        groups = clusters(self._running_means(width), self.size, self.rng, 3)
        return self._from_groups(groups, stay=1 - 0.5 / width)

    def segments(self, first: bool) -> Any:
        """Each sequence passes through the states in order."""
        position = (self.rows - self.begins + 0.5) / (self.ends - self.begins)
        groups = np.cumsum(self._shares(first))[:-1].searchsorted(position)
        stay = max(0.5, 1 - self.size * len(self.problem.data) / self.problem.data.n_rows)
        return self._from_groups(groups, stay=stay, in_order=True)

    def random(self, first: bool) -> Any:
        """Loose groups and arbitrary moves, for the chains that alternate or cycle."""
        directions = self.rng.standard_normal((self.x.shape[1], self.size)) / np.sqrt(self.x.shape[1])
        weights = np.exp(self.rng.uniform(0.7, 3) * self.ranks @ directions)
        moves = self.rng.dirichlet(np.full(self.size, 0.6), self.size)
        return self._from_weights(weights / weights.sum(1, keepdims=True), moves)

    def _merged(self, weights: Floats) -> tuple[Floats, int]:
        """A model's posterior at the picked rows, with one state merged into another, and the state left spare."""
        weights = weights[self.rows] + 1e-6
        means, shares = group_means(self.ranks, weights), weights.mean(0)
        distance = ((means[:, None] - means) ** 2).sum(2) + np.diag(np.full(self.size, np.inf))
        # What merging each state into its nearest neighbour would lose. The cheaper, the likelier.
        cost = (distance / (1 / shares + 1 / shares[:, None])).min(1)
        spare = int(np.argmin((cost + 0.02 * cost.mean()) * self.rng.exponential(size=self.size) ** 2))
        weights[:, distance[spare].argmin()] += weights[:, spare]
        weights[:, spare] = 0
        return weights, spare

    def towards(self, weights: Floats, chosen: Bools) -> Any:
        """From a model's posterior: do without one state, and give it the chosen rows."""
        weights, spare = self._merged(weights)
        weights[chosen[self.rows]] = np.arange(self.size) == spare
        return self._from_weights(weights)

    def near(self, weights: Floats) -> Any:
        """From a model's posterior: do without one state, and use it to split another in two."""
        weights, spare = self._merged(weights)
        split = int(np.argmax(np.sqrt(weights.mean(0)) / self.rng.exponential(size=self.size)))
        along = self._telling_apart(weights, split)
        order = np.argsort(along, kind="stable")
        cumulative = weights[order, split].cumsum()
        moving = np.empty(len(order))
        moving[order] = np.where(cumulative < self.rng.uniform(0.1, 0.6) * cumulative[-1], 0.95, 0.02)
        weights[:, spare] = moving * weights[:, split]
        weights[:, split] *= 1 - moving
        return self._from_weights(weights)

    def _telling_apart(self, weights: Floats, state: int) -> Floats:
        """A number for each row that may tell two kinds of the state's rows apart."""
        kind, own = self.rng.integers(7), weights[:, state : state + 1]
        if kind < 2:
            x = self.x - group_means(self.x, own)
            along = -(x**2).sum(1) if kind else main_direction(x * np.sqrt(own), self.rng, 2) / np.sqrt(own[:, 0])
        elif kind < 4:
            along = main_direction(self._running_means(self._width()), self.rng, 0)
        elif kind == 4:
            along = self.rows - self.begins
        else:
            neighbours = np.roll(np.hstack([self.ranks, 2 * weights]), self.rng.choice([-1, 1, 1, 2]), 0)
            along = main_direction(neighbours, self.rng, 0)
        return along if kind == 1 else along * self.rng.choice([-1, 1])

    def _shares(self, even: bool) -> Floats:
        return np.full(self.size, 1 / self.size) if even else self.rng.dirichlet(np.full(self.size, 2.0))

    def _width(self) -> int:
        longest = np.clip(self.usual_length / (4 * self.size), 4, 1000)
        return int(np.exp(self.rng.uniform(np.log(3), np.log(longest))))

    def _running_means(self, width: int) -> Floats:
        low = np.maximum(self.picked - np.minimum(width // 2, self.rows - self.begins), 0)
        high = np.minimum(self.picked + np.minimum(width // 2 + 1, self.ends - self.rows), len(self.pool))
        return (self.running_totals.take(high, 0) - self.running_totals.take(low, 0)) / (high - low)[:, None]

    def _from_groups(self, groups: Ints, stay: float | None = None, in_order: bool = False) -> Any:
        weights = np.eye(self.size).take(groups, 0)
        if not in_order:
            weights = weights[:, self._order(weights)]
        moves = None if stay is None else stay * np.eye(self.size) + (1 - stay) / self.size
        return self._from_weights(weights, moves)

    def _order(self, weights: Floats) -> Ints:
        """Which group each state takes. It matters where labels, zeros or given values tell the states apart."""
        known = self.labels < self.size
        if not known.any():
            by_time = not can_be_cut(self.problem.template.chain) and self.rng.random() < 0.5
            key = (self.rows - self.begins)[:, None] if by_time else self.x[:, :1]
            order = np.argsort(group_means(key, weights)[:, 0], kind="stable")
            return order if by_time or self.rng.random() < 0.5 else self.rng.permutation(order)
        overlap, order = np.eye(self.size)[self.labels[known]].T @ weights[known], np.empty(self.size, np.int64)
        for _ in range(self.size):
            state, group = np.unravel_index(overlap.argmax(), overlap.shape)
            order[state], overlap[state], overlap[:, group] = group, -1, -1
        return order

    def _from_weights(self, weights: Floats, moves: Floats | None = None) -> Any:
        template, prepared, known = self.problem.template, self.problem.prepared, self.labels < self.size
        if known.any():
            weights[known] = np.eye(self.size)[self.labels[known]]
        chain, emission = template.chain, template.emission
        if emission.open_parameters():
            emission = emission.guess(prepared.for_emission, self.rows, weights)
        if chain.open_parameters():
            if moves is None:
                moves = weights.take(self.followed, 0).T @ weights.take(self.followed + 1, 0)
            if has_cut(chain) and can_be_cut(chain):
                moves, emission = self._rehearsed(_leaky(moves), emission)
            chain = chain.guess(prepared.for_chain, _leaky(moves))
        return template.with_values(chain=chain, emission=emission)

    @cached_property
    def rehearsal(self) -> Prepared:
        template = self.problem.template
        chain = Markov(self.size, states=template.chain.states)
        return Prepared(self.problem.data, chain, template.emission, template.columns)

    def _rehearsed(self, moves: Floats, emission: Any) -> tuple[Floats, Any]:
        """After a few updates under a Markov chain. A semi-Markov pass costs as much as its stays are long."""
        model = self.problem.template.with_values(chain=Markov(moves), emission=emission)
        climb = Climb(Objective(self.rehearsal, model), model, REHEARSED_UPDATES)
        climb.em(0.1)
        return climb.point.model.chain.transitions, climb.point.model.emission

    def from_labels(self) -> Any:
        """Each row joins the state whose labelled rows it is most like, on average."""
        known = self.labels < self.size
        centres = group_means(
            self.x[known], np.eye(self.size)[self.labels[known]], self.rng.normal(size=(self.size, 1))
        )
        return self._from_groups(nearest(self.x, centres), in_order=True)
