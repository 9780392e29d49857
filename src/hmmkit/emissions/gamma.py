"""Positive amounts and waiting times."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, ratio
from hmmkit.core.parameters.domains import Positive
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.natural import NARROWEST, Featured, Natural
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.base.stirling import log_minus_digamma, peak
from hmmkit.emissions.base.support import ABOVE_ZERO, FROM_ZERO, Support
from hmmkit.emissions.base.ties import best_ratio


@dataclass(frozen=True)
class Gamma(Natural):
    """Positive values with this `mean` and `sd`. The shape is (mean / sd)**2, and the rate is mean / sd**2."""

    mean: Positive = None
    sd: Positive = None

    support: ClassVar[Support] = ABOVE_ZERO

    def sharpness(self) -> Floats:
        return (self.mean / self.sd) ** 2

    def _shortfall(self, x: Floats) -> Floats:
        """log r - (r - 1) for r = x / mean. The rounding of r cancels, which a large shape would magnify."""
        r = x / self.mean
        return np.where(r > 1e-300, log(r), np.log(x) - np.log(self.mean)) - (r - 1)

    def logpdf(self, x: Floats) -> Floats:
        shape = self.sharpness()
        return peak(shape) + 2 * (np.log(self.mean) - np.log(self.sd)) + shape * self._shortfall(x) - np.log(x)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        shape = self.sharpness()[states]
        # With a small shape a draw can underflow to zero, which the family cannot emit.
        return np.maximum(rng.gamma(shape, self.mean[states] / shape), 1e-300)

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import gammainc

        return gammainc(self.sharpness(), self.sharpness() * np.maximum(x, 0) / self.mean)

    def quantile(self, q: Any) -> Floats:
        from scipy.special import gammaincinv

        return gammaincinv(self.sharpness(), q) * self.mean / self.sharpness()

    def average(self) -> Floats:
        return self.mean

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        shape, excess = self.sharpness(), x / self.mean - 1
        rest, bend = log_minus_digamma(shape)
        # In the log of the shape, with the mean held.
        first = shape * (rest + self._shortfall(x))
        second = first + shape**2 * bend
        hessian = {
            ("mean", "mean"): shape * (3 * excess - 1) + 4 * second,
            ("mean", "sd"): -2 * shape * excess - 4 * second,
            ("sd", "sd"): 4 * second,
        }
        return analytic(self.logpdf(x), {"mean": shape * excess + 2 * first, "sd": -2 * first}, hessian, names)

    def sufficient(self, x: Floats) -> list[Floats]:
        return [x, np.log(x)]

    def coefficients(self) -> list[Floats]:
        shape = self.sharpness()
        return [peak(shape) + np.log(shape) + shape * (1 - np.log(self.mean)), -shape / self.mean, shape - 1]

    def slopes(self, *sums: Floats) -> dict[str, Floats]:
        (weight, total, logs), shape = sums, self.sharpness()
        excess = total / self.mean - weight
        first = shape * (weight * (log_minus_digamma(shape)[0] - np.log(self.mean)) + logs - excess)
        return {"mean": (shape * excess + 2 * first) / self.mean, "sd": -2 * first / self.sd}

    def closed_form(self, stats: Floats) -> Self:
        if self.constraints:
            return super().closed_form(stats)
        weight, total, logs = stats.T
        used = (weight > 1e-250) & (total > 0)
        mean = np.where(used, ratio(total, weight), self.mean)
        gap = np.maximum(np.log(mean) - ratio(logs, weight), 0.5 / NARROWEST)
        # Solve log(shape) - digamma(shape) = gap by Newton's method in 1 / shape, where it is nearly linear.
        shape = (3 + np.sqrt(9 + 12 * gap)) / (12 * gap)
        for _ in range(5):
            rest, bend = log_minus_digamma(shape)
            shape = 1 / (1 / shape + (rest - gap) / (shape**2 * bend))
        return self.with_values(mean=mean, sd=np.where(used, mean / np.sqrt(shape), self.sd))

    def features(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.features[rows, 2:]

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, spread = x[:, 0] @ weights / weights.sum(0), rough_moments(np.log(x), weights)[1][:, 0]
        return {"mean": mean, "sd": mean * np.sqrt(np.clip(spread / np.sqrt(1 + spread), 1 / NARROWEST, 100))}


@dataclass(frozen=True)
class Exponential(Natural):
    """Waiting times between events that come at this `rate`."""

    rate: Positive = None

    support: ClassVar[Support] = FROM_ZERO

    def sharpness(self) -> Floats:
        return np.ones(len(self.rate))

    def logpdf(self, x: Floats) -> Floats:
        return np.where(x < 0, -np.inf, np.log(self.rate) - self.rate * x)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return rng.exponential(1 / self.rate[states])

    def cdf(self, x: Floats) -> Floats:
        return -np.expm1(-self.rate * np.maximum(x, 0))

    def quantile(self, q: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return -np.log1p(np.negative(q)) / self.rate

    def average(self) -> Floats:
        return 1 / self.rate

    def sufficient(self, x: Floats) -> list[Floats]:
        return [x]

    def coefficients(self) -> list[Floats]:
        return [np.log(self.rate), -self.rate]

    def slopes(self, *sums: Floats) -> dict[str, Floats]:
        return {"rate": sums[0] / self.rate - sums[1]}

    def _least_total(self, stats: Floats) -> Floats:
        """A state of exact zeros would have an infinite rate, so its mean stops at a tiny share of the data's."""
        weight, total = stats.sum(0)
        return stats[:, 0] * (total / weight if total > 0 else 1.0) / NARROWEST**1.5

    def closed_form(self, stats: Floats) -> Self:
        total = np.maximum(stats[:, 1], self._least_total(stats))
        return self.with_values(rate=best_ratio(self, "rate", stats[:, 0], total))

    def collapsed(self, stats: Floats) -> Any:
        return (stats[:, 0] / self.rate < 2 * self._least_total(stats)) & (stats[:, 0] > 1e-6)

    def features(self, prepared: Featured, rows: Ints) -> Floats:
        x = prepared.x[rows, None]
        return log(np.maximum(x, x.min(initial=np.inf, where=x > 0) if (x > 0).any() else 1.0))

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        return {"rate": ratio(weights.sum(0), x[:, 0] @ weights, 1.0)}
