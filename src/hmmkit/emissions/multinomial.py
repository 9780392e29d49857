"""Rows of counts that share out a number of trials among several kinds."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.terms import Computed, Linear, Term
from hmmkit.emissions.base.stirling import log_factorial
from hmmkit.emissions.binomial import Binomial, WithTrials
from hmmkit.emissions.categorical import Shares


class Tallies(NamedTuple):
    features: Floats  # (T, M + 1): the log of the number of orderings, and then the counts
    totals: Floats  # (T,), NaN where neither the counts nor `trials` give them


@dataclass(frozen=True)
class Multinomial(WithTrials, Shares):
    """M columns of counts. `probs[k, m]` is the probability that a trial in state k falls in column m.

    A row's density is conditional on its total. `trials`, a number or the name of a column, states the totals; only
    simulating and forecasting need it. For one symbol per row, see `Categorical`.
    """

    probs: Simplex = None
    trials: Any = None

    def settle(self) -> None:
        super().settle()
        self.settle_trials()

    def prepare(self, columns: Columns) -> Tallies:
        x = columns.counts(None if self.probs is None else self.probs.shape[1])
        if x.shape[1] < 2:
            raise ModelError(
                "Multinomial takes a column of counts for each kind; for one symbol a row, use Categorical"
            )
        ones = np.ones(x.shape[1])
        if np.isnan(totals := x @ ones).any():
            absent = np.isnan(x)
            columns.refuse(absent & ~absent.all(1, keepdims=True), "is missing, but other counts of the row are not")
        trials = self.trials_in(columns.data)
        columns.refuse(np.abs(totals - trials) > 0, f"is a row of counts whose total is not trials={self.trials!r}")
        features = read_only(np.column_stack([log_factorial(totals) - log_factorial(x) @ ones, x]))
        return Tallies(features, np.fmax(totals, trials))

    def terms(self, prepared: Tallies) -> list[Term]:
        never = self.probs == 0
        coefficients = np.column_stack([np.ones(len(never)), log(np.where(never, 1, self.probs))])
        terms: list[Term] = [Linear(prepared.features, read_only(coefficients))]
        if never.any():
            terms.append(Computed(lambda rows: np.where(prepared.features[rows, 1:] @ never.T > 0, -np.inf, 0.0)))
        return terms

    def statistics(self, prepared: Tallies, sums: list[Statistics]) -> Floats:
        return sums[0][:, 1:]

    def features(self, prepared: Tallies, rows: Ints) -> Floats:
        x = prepared.features[rows, 1:]
        return np.sqrt(ratio(x, x.sum(1, keepdims=True), np.nan))

    def guess(self, prepared: Tallies, rows: Ints, weights: Floats) -> Self:
        return self._guessed(weights.T @ np.nan_to_num(prepared.features[rows, 1:]))

    def average(self) -> Floats:
        """The mean counts or, unless `trials` is a number, the mean shares."""
        return self.probs * (self.trials if isinstance(self.trials, int) else 1)

    def average_given(self, prepared: Tallies, rows: Ints) -> Floats:
        return prepared.totals[rows, None, None] * self.probs

    def cumulative(self, prepared: Tallies, rows: Ints) -> tuple[Floats, Floats]:
        """Of each column by itself, given the row's total."""
        below, through = np.empty((2, len(rows), *self.probs.shape))
        for column, p in enumerate(self.probs.T):
            outcomes = prepared.features[rows, 1 + column] + 1j * prepared.totals[rows]
            distinct, which = np.unique(outcomes, return_inverse=True)
            margin, x = Binomial(trials=1).with_values(p=p, trials=distinct.imag[:, None]), distinct.real[:, None]
            below[:, :, column], through[:, :, column] = margin.cdf(x - 1)[which], margin.cdf(x)[which]
        return below, through

    def draw_with(self, trials: Any, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.multinomial(trials, self.probs[states])
