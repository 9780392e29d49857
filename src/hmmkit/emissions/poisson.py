"""Counts whose variance is their mean."""

from dataclasses import dataclass
from functools import cache
from math import lgamma
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, ratio, weighted_log_sum
from hmmkit.core.parameters.domains import NonNegative
from hmmkit.core.parameters.parts import Path
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.stirling import count_peak, half_deviance
from hmmkit.emissions.base.support import FROM_ZERO, Support, Tabulated
from hmmkit.emissions.base.ties import best_ratio

PLAIN_COUNTS = 256


@cache
def _plain_design(size: int) -> tuple[Floats, Floats]:
    """For each count, its multiples of log(rate) and rate, and the rest; all zero for a missing one."""
    design = np.array([*([n, -1, -lgamma(n + 1)] for n in range(size)), [0, 0, 0]])
    return design[:, :2].copy(), design[:, 2:].copy()


def rough_count(x: Floats, weights: Floats) -> Floats:
    """(K,) weighted means, above zero because EM cannot leave zero."""
    return np.maximum(x[:, 0] @ weights / weights.sum(0), 0.01 / len(x))


@dataclass(frozen=True)
class Poisson(Scalar):
    """Counts with mean `rate`."""

    rate: NonNegative = None

    discrete: ClassVar[bool] = True
    support: ClassVar[Support] = FROM_ZERO

    def logpdf(self, x: Floats) -> Floats:
        return count_peak(x) - half_deviance(x, self.rate)

    def table(self, counts: Floats) -> Floats:
        # Small counts lose nothing in the plain formula, whose parts that do not hold the rate are made once.
        size = len(counts) - 1
        plain = type(self) is Poisson and size <= PLAIN_COUNTS and counts[-2] == size - 1
        if not plain or np.count_nonzero(self.rate) < self.rate.size:
            return super().table(counts)
        counted, constant = _plain_design(size)
        return counted.dot(np.array((np.log(self.rate), self.rate))) + constant

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.poisson(self.rate[states])

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import pdtr

        return np.where(np.less(x, 0), 0.0, pdtr(np.floor(x), self.rate))

    def average(self) -> Floats:
        return self.rate

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        return analytic(self.logpdf(x), {"rate": x - self.rate}, {("rate", "rate"): -self.rate}, names)

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        return {"rate": rough_count(x, weights)}

    def statistics(self, prepared: Tabulated, sums: list[Statistics]) -> Statistics:
        weights = sums[0][:-1]
        return {"weight": np.add.reduce(weights), "total": prepared.values[:-1].dot(weights)}

    def expected(self, stats: Statistics) -> float:
        return weighted_log_sum(stats["total"], self.rate) - float(stats["weight"] @ self.rate)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return {("rate",): ratio(stats["total"], self.rate) - stats["weight"]}

    def closed_form(self, stats: Statistics) -> Self:
        return self.with_values(rate=best_ratio(self, "rate", stats["total"], stats["weight"]))
