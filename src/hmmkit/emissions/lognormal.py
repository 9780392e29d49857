"""Positive values whose logarithm is Normal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, log, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.parameters.domains import Positive, Real
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Linear, Term
from hmmkit.emissions.base.links import Derivatives
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.spread import Moments
from hmmkit.emissions.base.support import ABOVE_ZERO, Support
from hmmkit.emissions.normal import Normal

_NORMAL = Normal()


def _plain(name: str) -> str:
    return name.removeprefix("log_")


@dataclass(frozen=True)
class LogNormal(Scalar):
    """Positive values whose natural logarithm has the mean `log_mean` and the standard deviation `log_sd`."""

    log_mean: Real = None
    log_sd: Positive = None

    support: ClassVar[Support] = ABOVE_ZERO

    @cached_property
    def _of_logs(self) -> Normal:
        constraints = {_plain(name): constraint for name, constraint in self.constraints.items()}
        return _NORMAL.with_values(mean=self.log_mean, sd=self.log_sd, constraints=constraints)

    def logpdf(self, x: Floats) -> Floats:
        return self._of_logs.logpdf(np.log(x)) - np.log(x)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return np.exp(self._of_logs.draw(states, rng))

    def cdf(self, x: Floats) -> Floats:
        return self._of_logs.cdf(log(np.maximum(x, 0)))

    def quantile(self, q: Any) -> Floats:
        return np.exp(self._of_logs.quantile(q))

    def average(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.log_mean + self.log_sd**2 / 2)

    def sort_key(self) -> Floats:
        return self.log_mean

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        found = self._of_logs.derivatives(np.log(x), tuple(map(_plain, names)))
        return found._replace(value=found.value - np.log(x))

    def prepare(self, columns: Columns) -> Floats:
        """(T, 1) logarithms."""
        return read_only(np.log(super().prepare(columns))[:, None])

    def values_at(self, prepared: Floats, rows: Ints) -> Floats:
        return np.exp(prepared[rows])

    def features(self, prepared: Floats, rows: Ints) -> Floats:
        return prepared[rows]

    def terms(self, prepared: Floats) -> list[Term]:
        return [*self._of_logs.terms(prepared), Linear(prepared, read_only(np.full((len(self.log_sd), 1), -1)))]

    def statistics(self, prepared: Floats, sums: list[Statistics]) -> Statistics:
        return self._of_logs.statistics(prepared, sums)

    def expected(self, stats: Statistics) -> float:
        return self._of_logs.expected(stats)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return {(f"log_{path[0]}",): slope for path, slope in self._of_logs.gradient(stats).items()}

    def closed_form(self, stats: Statistics) -> Self:
        best = self._of_logs.closed_form(stats)
        return self.with_values(log_mean=best.mean, log_sd=best.sd)

    def moments(self, stats: Statistics) -> Moments:
        return self._of_logs.moments(stats)

    def collapsed(self, stats: Statistics) -> Bools:
        return self._of_logs.collapsed(stats)

    def guess(self, prepared: Floats, rows: Ints, weights: Floats) -> Self:
        rough = _NORMAL.guess(prepared, rows, weights)
        return self.filled(log_mean=rough.mean, log_sd=rough.sd)
