"""Successes in one trial, or in several."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import Probability
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Table, Term
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.quadrature import bisected
from hmmkit.emissions.base.scalar import Scalar, same_shapes
from hmmkit.emissions.base.stirling import beta_tail, split_logpdf
from hmmkit.emissions.base.support import Support, Tabulated, tabulated_counts
from hmmkit.emissions.base.ties import best_ratio


class WithTrials(Emission):
    """A family whose `trials` is a number, the name of the column that holds it, or None."""

    trials: Any

    def settle_trials(self) -> None:
        trials = self.trials
        if trials is None or isinstance(trials, str):
            return
        if isinstance(trials, bool) or not isinstance(trials, int | np.integer) or not 1 <= trials < 2**53:
            raise ModelError(f"trials must be a whole number, 1 or more, or the name of a column, not {trials!r:.80}")
        self.__dict__["trials"] = int(trials)

    def covariate_names(self) -> tuple[str, ...]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def trials_in(self, data: Sequences) -> Floats:
        """(T,), NaN where they are not known."""
        if isinstance(self.trials, str):
            return Columns(data, (self.trials,)).counts()[:, 0]
        return np.broadcast_to(np.nan if self.trials is None else self.trials, data.n_rows)

    def draw_with(self, trials: Any, states: Ints, rng: np.random.Generator) -> Ints:
        raise NotImplementedError

    def _trials_to_draw(self, data: Sequences | None, count: int) -> Any:
        if isinstance(self.trials, int | np.ndarray):
            return self.trials
        if self.trials is None or data is None or data.n_rows < count:
            raise ModelError(f"{type(self).__name__} can only draw with a number of trials, or data that holds them")
        columns = Columns(data, (self.trials,), carry=True)
        trials = columns.counts()[:count, 0]
        columns.refuse(np.isnan(trials), "is missing; drawing needs the number of trials in every row")
        return trials.astype(np.int64)

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return self.draw_given(states, rng, None)

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Ints:
        return self.draw_with(self._trials_to_draw(data, states.shape[-1]), states, rng)

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Ints:
        return self.draw_given(states, rng, future)


class _Successes(Scalar):
    """What the two families have in common. Their statistics are each state's successes and failures."""

    p: Any
    trials: Any
    discrete: ClassVar[bool] = True

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        mean = self.average()
        return analytic(self.logpdf(x), {"p": x - mean}, {("p", "p"): -mean * (1 - self.p)}, names)

    def _trials_of(self, prepared: Any) -> Any:
        """For each entry of the table."""
        return np.full(len(prepared.values), self.trials)

    def guess(self, prepared: Any, rows: Ints, weights: Floats) -> Self:
        codes = prepared.codes[rows]
        x, trials = prepared.values[codes], self._trials_of(prepared)[codes]
        seen = ~np.isnan(x)
        # EM cannot leave 0 or 1, so every state starts with some of both outcomes.
        p = (x[seen] @ weights[seen] + 0.1) / (trials[seen] @ weights[seen] + 0.2)
        return self.filled(p=0.98 * p + 0.02 * (x[seen].sum() + 0.5) / (trials[seen].sum() + 1))

    def statistics(self, prepared: Any, sums: list[Statistics]) -> Statistics:
        x, weights = prepared.values[:-1], sums[0][:-1]
        return {"successes": x @ weights, "failures": (self._trials_of(prepared)[:-1] - x) @ weights}

    def expected(self, stats: Statistics) -> float:
        return weighted_log_sum(stats["successes"], self.p) + weighted_log_sum(stats["failures"], 1 - self.p)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return {("p",): ratio(stats["successes"], self.p) - ratio(stats["failures"], 1 - self.p)}

    def closed_form(self, stats: Statistics) -> Self:
        return self.with_values(p=best_ratio(self, "p", stats["successes"], stats["successes"] + stats["failures"]))

    def sort_key(self) -> Floats:
        return self.p


@dataclass(frozen=True)
class Bernoulli(_Successes):
    """1 (or True) with probability `p`, and otherwise 0."""

    p: Probability = None

    trials: ClassVar[int] = 1  # type: ignore[misc]
    support: ClassVar[Support] = Support(lambda x: x > 1, "is not 0 or 1")

    def logpdf(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.where(x == 1, log(self.p), np.where(x == 0, np.log1p(-self.p), -np.inf))

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return (rng.random(len(states)) < self.p[states]).astype(np.int64)

    def cdf(self, x: Floats) -> Floats:
        return np.where(np.less(x, 0), 0.0, np.where(np.less(x, 1), 1 - self.p, 1.0))

    def average(self) -> Floats:
        return self.p


class _Outcomes(NamedTuple):
    """A `Tabulated` whose entries each have their own number of trials."""

    codes: Ints
    values: Floats
    trials: Floats
    by_row: Floats  # (T,) trials, which a row with no count has too


@dataclass(frozen=True)
class Binomial(WithTrials, _Successes):
    """Successes with probability `p` in `trials` trials, which is a number or the name of a column."""

    p: Probability = None
    trials: Any = None

    def settle(self) -> None:
        same_shapes(self)
        if self.trials is None:
            raise ModelError("Binomial needs trials=, a number or the name of the column that holds it")
        self.settle_trials()

    @property
    def _count(self) -> Any:
        if isinstance(self.trials, str):
            raise ModelError(f"the number of trials differs by row (column {self.trials!r}); this needs one number")
        return self.trials

    def logpdf(self, x: Floats) -> Floats:
        failures = self._count - x
        return np.where(failures < 0, -np.inf, split_logpdf(x, np.maximum(failures, 0), self.p, 1 - self.p))

    def draw_with(self, trials: Any, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.binomial(trials, self.p[states])

    def cdf(self, x: Floats) -> Floats:
        inside = beta_tail(np.floor(x) + 1, self._count - np.floor(x), self.p)
        return np.where(np.less(x, 0), 0.0, np.where(np.greater_equal(x, self._count), 1.0, inside))

    def average(self) -> Floats:
        """The mean count or, where the trials differ by row, the mean share."""
        return self.p if isinstance(self.trials, str) else self.trials * self.p

    def average_given(self, prepared: Any, rows: Ints) -> Floats:
        if isinstance(prepared, _Outcomes):
            return (prepared.by_row[rows, None] * self.p)[:, :, None]
        return super().average_given(prepared, rows)

    def quantile(self, q: Any) -> Floats:
        shape = np.broadcast_shapes(np.shape(q), np.shape(self._count), self.p.shape)
        return bisected(self.cdf, q, np.full(shape, -1.0), np.zeros(shape) + self._count, True)

    def quantile_given(self, prepared: Any, rows: Ints, q: float) -> Floats:
        if isinstance(prepared, _Outcomes):
            return self.with_values(trials=prepared.by_row[rows, None]).quantile(q)[:, :, None]
        return super().quantile_given(prepared, rows, q)

    def prepare(self, columns: Columns) -> Tabulated | _Outcomes:
        if not isinstance(self.trials, str):
            table = tabulated_counts(columns)
            columns.refuse((table.values > self.trials)[table.codes], f"is more than the {self.trials} trials")
            return table
        counted = Columns(columns.data, (self.trials,))
        x, trials = columns.counts()[:, 0], counted.counts()[:, 0]
        counted.refuse(np.isnan(trials) & ~np.isnan(x), "is missing; a count of successes needs its number of trials")
        columns.refuse(x > trials, f"is more than the number of trials in column {self.trials!r}")
        pairs, codes = np.unique(np.append(x + 1j * trials, np.nan), return_inverse=True)
        return _Outcomes(read_only(codes[:-1], np.int64), pairs.real, pairs.imag, trials)

    def _trials_of(self, prepared: Any) -> Any:
        return prepared.trials if isinstance(prepared, _Outcomes) else super()._trials_of(prepared)

    def terms(self, prepared: Any) -> list[Term]:
        if not isinstance(prepared, _Outcomes):
            return super().terms(prepared)
        table = self.with_values(trials=prepared.trials[:, None]).evidence(prepared.values)
        return [Table(prepared.codes, read_only(table))]

    def features(self, prepared: Any, rows: Ints) -> Floats:
        return ratio(prepared.values, self._trials_of(prepared), np.nan)[prepared.codes[rows], None]

    def cumulative(self, prepared: Any, rows: Ints) -> tuple[Floats, Floats]:
        codes, which = np.unique(prepared.codes[rows], return_inverse=True)
        x, family = prepared.values[codes, None], self.with_values(trials=self._trials_of(prepared)[codes, None])
        return family.cdf(x - 1)[which, :, None], family.cdf(x)[which, :, None]
