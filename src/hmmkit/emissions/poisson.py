"""Counts whose variance is their mean."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, ratio, weighted_log_sum
from hmmkit.core.domains import NonNegative
from hmmkit.core.parts import Path
from hmmkit.emissions.scalar import Scalar, Tabulated

_SERIES_FROM = 64
_AT_OWN_RATE = np.array([n * math.log(max(n, 1)) - n - math.lgamma(n + 1) for n in range(_SERIES_FROM)])


def _logpdf_at_own_rate(x: Floats) -> Floats:
    """log p(x | rate x), by Stirling's series where the plain formula would cancel."""
    large = np.fmax(x, _SERIES_FROM)
    inverse_square = large**-2
    series = -0.5 * np.log(2 * np.pi * large) - (1 / 12 - (1 / 360 - inverse_square / 1260) * inverse_square) / large
    return np.where(x < _SERIES_FROM, _AT_OWN_RATE[np.fmin(x, _SERIES_FROM - 1).astype(int)], series)


def half_deviance(x: Floats, mean: Floats) -> Floats:
    """x log(x / mean) - (x - mean), to full precision when both are huge and close (Loader, 2000)."""
    plain = np.where(x > 0, x * (np.log(x) - np.log(mean)), 0.0) - (x - mean)
    if np.fmax.reduce(x, None) < 1024:
        return plain
    v = (x - mean) / (x + mean)
    series = (x - mean) * v + 2 * x * v**3 * np.polynomial.polynomial.polyval(v * v, 1 / np.arange(3, 23, 2))
    return np.where(np.abs(v) < 0.1, series, plain)


@dataclass(frozen=True)
class Poisson(Scalar):
    """Counts with mean `rate`."""

    rate: NonNegative = None

    discrete: ClassVar[bool] = True

    def logpdf(self, x: Floats) -> Floats:
        return _logpdf_at_own_rate(x) - half_deviance(x, self.rate)

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.poisson(self.rate[states])

    def statistics(self, prepared: Tabulated, sums: list[Statistics]) -> Statistics:
        weights = sums[0][:-1]
        return {"weight": weights.sum(0), "total": prepared.values[:-1] @ weights}

    def expected(self, stats: Statistics) -> float:
        return weighted_log_sum(stats["total"], self.rate) - float(stats["weight"] @ self.rate)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return {("rate",): ratio(stats["total"], self.rate) - stats["weight"]}

    def closed_form(self, stats: Statistics) -> Self | None:
        return None if self.constraints else self.with_values(rate=ratio(stats["total"], stats["weight"], self.rate))

    def guess(self, prepared: Tabulated, rows: Ints, weights: Floats) -> Self:
        x = self.features(prepared, rows)[:, 0]
        seen = ~np.isnan(x)
        # A tenth of an average row keeps an empty state defined, and every rate above zero.
        average = x[seen].mean() if x[seen].any() else 1.0
        return self.filled(rate=(x[seen] @ weights[seen] + 0.1 * average) / (weights[seen].sum(0) + 0.1))

    def sort_key(self) -> Floats:
        return self.rate
