"""Any family, with extra probability on exact zeros."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, log, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import Probability
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Mixed, Table, Term
from hmmkit.emissions.base.replaced import Replaced
from hmmkit.emissions.base.scalar import same_shapes
from hmmkit.emissions.base.support import Tabulated
from hmmkit.emissions.base.ties import best_ratio
from hmmkit.emissions.base.wrapper import Wrapper, along_states, checked_family, kinds_of_value, mixed_sums, quickest

ZERO, OTHER, MISSING = range(3)


@dataclass
class Inflated:
    kinds: Ints  # (T,), each ZERO, OTHER or MISSING
    inner: Any
    columns: Columns
    # The values, and the family's view of rows that are all just above zero. Only residuals need them.
    near_zero: tuple[Floats, Any] | None = None


@dataclass(frozen=True)
class ZeroInflated(Wrapper):
    """A row is zero with probability `zero`, and otherwise comes from `family`, which may itself give zeros."""

    family: Any
    zero: Probability = None

    def settle(self) -> None:
        size = checked_family("ZeroInflated", self.family).n_states
        if "inflated" in kinds_of_value(self.family, self.family.column_names or (None,)):
            raise ModelError("the family has inflated zeros already; use ZeroInflated once")
        if size and self.zero is not None and self.zero.ndim == 0:
            self.__dict__["zero"] = np.full(size, self.zero)
        same_shapes(self)
        if size and self.zero is not None and len(self.zero) != size:
            raise ModelError(f"zero has {len(self.zero)} values, but the family has {size} states")

    def with_inner(self, families: list[Any]) -> Self:
        return self.with_values(family=families[0])

    def _split(self, columns: Columns) -> tuple[Ints, Columns]:
        x = columns.numbers()
        missing = np.isnan(x).all(1)
        zero: Any = ~(np.abs(x) > 0).any(1) & ~missing
        kinds = read_only(np.where(missing, MISSING, np.where(zero, ZERO, OTHER)), np.int64)
        return kinds, columns if self.discrete else Replaced(columns, np.where(zero, np.nan, x.T))

    def adapted(self, columns: Columns) -> Self:
        return super().adapted(self._split(columns)[1])

    def prepare(self, columns: Columns) -> Inflated:
        kinds, own = self._split(columns)
        inner = self.family.prepare(own)
        if not (usable := self.family.usable(inner)).all():
            kinds = read_only(np.where(usable.all(1), kinds, MISSING), np.int64)
        return Inflated(kinds, inner, columns)

    def usable(self, prepared: Inflated) -> Bools:
        return self.family.usable(prepared.inner)

    @cached_property
    def _logs(self) -> Floats:
        """(3, K), for each kind of row."""
        return read_only(log(np.stack([self.zero, 1 - self.zero, np.ones(len(self.zero))])))

    def _mixed(self, prepared: Inflated) -> Mixed:
        """For a family that gives zeros of its own."""
        inner = prepared.inner
        codes, values = inner if type(inner) is Tabulated else (prepared.kinds, np.array([0, 1, np.nan]))
        only_zero = read_only(np.where(values > 0, -np.inf, 0.0)[:, None].repeat(len(self.zero), 1))
        return Mixed(([Table(codes, only_zero)], self.family.terms(inner)), read_only(self._logs[:2].T))

    def terms(self, prepared: Inflated) -> list[Term]:
        if self.discrete:
            return [quickest(self._mixed(prepared))]
        return [Table(prepared.kinds, self._logs), *self.family.terms(prepared.inner)]

    def statistics(self, prepared: Inflated, sums: list[Statistics]) -> Statistics:
        if self.discrete:
            counts, (_, inner) = mixed_sums(self._mixed(prepared), sums[0])
        else:
            counts, inner = sums[0][:2].T, sums[1:]
        return {"counts": counts, "inner": [self.family.statistics(prepared.inner, inner)]}

    def own_expected(self, counts: Floats) -> float:
        return weighted_log_sum(counts, np.stack([self.zero, 1 - self.zero], 1))

    def own_gradient(self, counts: Floats) -> dict[Path, Any]:
        return {("zero",): ratio(counts[:, 0], self.zero) - ratio(counts[:, 1], 1 - self.zero)}

    def own_update(self, counts: Floats) -> Self:
        return self.with_values(zero=best_ratio(self, "zero", counts[:, 0], counts.sum(1)))

    def features(self, prepared: Inflated, rows: Ints) -> Floats:
        """A zero counts as the smallest of the other values."""
        inner = self.family.features(prepared.inner, rows)
        return np.where((prepared.kinds[rows, None] == ZERO) & np.isnan(inner), np.fmin.reduce(inner), inner)

    def guess(self, prepared: Inflated, rows: Ints, weights: Floats) -> Self:
        kinds = prepared.kinds[rows]
        # Where the family gives zeros too, it starts with half of them.
        extra = (kinds == ZERO) * (0.5 if self.discrete else 1.0)
        overall = (extra.sum() + 0.1) / ((kinds != MISSING).sum() + 1)
        zero = 0.9 * (extra @ weights + overall) / ((kinds != MISSING) @ weights + 1) + 0.1 * overall
        family = self.family.guess(prepared.inner, rows, weights * (1 - extra * self.discrete)[:, None])
        return self.filled(zero=zero).with_values(family=family)

    def logpdf(self, x: Floats) -> Floats:
        """(n, K) for (n, 1) values. At zero it is the log of a probability, not of a density."""
        with np.errstate(all="ignore"):
            inner = self._logs[OTHER] + self.family.logpdf(x)
            return np.where(x != 0, inner, np.logaddexp(self._logs[ZERO], inner if self.discrete else -np.inf))

    def cdf(self, x: Floats) -> Floats:
        return self.zero * np.greater_equal(x, 0) + (1 - self.zero) * self.scalars()[0].cdf(x)

    def quantile(self, q: Any) -> Floats:
        if np.ndim(self.scalars()[0].average()) > 1:
            raise NotImplementedError
        below = (1 - self.zero) * self.scalars()[0].cdf(np.array(-1e-300))
        inner = ratio(np.where(q < below, q, np.maximum(q - self.zero, 0)), 1 - self.zero)
        return np.where((q >= below) & (q <= below + self.zero), 0.0, self.family.quantile(np.minimum(inner, 1)))

    def average(self) -> Floats:
        inner = self.family.average()
        return along_states(1 - self.zero, inner) * inner

    def average_given(self, prepared: Inflated, rows: Ints) -> Floats:
        return (1 - self.zero)[:, None] * self.family.average_given(prepared.inner, rows)

    def cumulative(self, prepared: Inflated, rows: Ints) -> tuple[Floats, Floats]:
        if prepared.near_zero is None:
            x = prepared.columns.numbers()
            just_above = Replaced(prepared.columns, np.full(x.T.shape, 1e-300))
            prepared.near_zero = x, None if self.discrete else self.family.prepare(just_above)
        x, zero = prepared.near_zero[0][rows, None], self.zero[:, None]
        below, through = self.family.cumulative(prepared.inner, rows)
        if not self.discrete:
            below = through = np.where(x == 0, self.family.cumulative(prepared.near_zero[1], rows)[0], through)
        return (1 - zero) * below + zero * (x > 0), (1 - zero) * through + zero * (x >= 0)

    def sort_key(self) -> Floats | None:
        inner = self.family.sort_key()
        return None if inner is None else (1 - self.zero) * inner

    def blend(self, rng: np.random.Generator, states: Ints, draws: list[Any]) -> Any:
        rows = np.array(draws[0])
        rows[rng.random(states.shape) < self.zero[states]] = 0
        return rows
