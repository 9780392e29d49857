"""Counts that vary more than Poisson counts do."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.parameters.domains import NonNegative, Positive
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.base.stirling import beta_tail, count_peak, log_minus_digamma, log_ratio, peak
from hmmkit.emissions.base.support import FROM_ZERO, Support
from hmmkit.emissions.poisson import rough_count

# With `size` this many times the mean the law is Poisson's for every purpose, and a fit goes no further.
POISSON_LIMIT = 1e8


@dataclass(frozen=True)
class NegativeBinomial(Scalar):
    """Counts with variance `mean + mean**2 / size`. As `size` grows they become Poisson counts."""

    mean: NonNegative = None
    size: Positive = None

    discrete: ClassVar[bool] = True
    support: ClassVar[Support] = FROM_ZERO

    def logpdf(self, x: Floats) -> Floats:
        """In the deviance form, whose terms stay small when the counts or the size are huge."""
        mean, size, some = self.mean, self.size, np.fmax(x, 1)
        ways = peak(size) + count_peak(x) - peak(size + x) - np.log1p(x / size)
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = x * log_ratio(mean * (size + some), some * (size + mean), size * (mean - some))
        return ways + size * log_ratio(size + x, size + mean, x - mean) + np.where(x > 0, gain, 0.0)

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.poisson(rng.gamma(self.size[states], (self.mean / self.size)[states]))

    def cdf(self, x: Floats) -> Floats:
        return np.where(np.less(x, 0), 0.0, beta_tail(np.floor(x) + 1, self.size, self.mean / (self.size + self.mean)))

    def average(self) -> Floats:
        return self.mean

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        mean, size = self.mean, self.size
        excess, share = (x - mean) / (size + mean), mean / (size + mean)
        (rest, bend), (later_rest, later_bend) = log_minus_digamma(size), log_minus_digamma(size + x)
        by_size = size * (log_ratio(size + x, size + mean, x - mean) - excess + (rest - later_rest))
        bend = excess**2 / (size + x) + (bend - later_bend)
        hessian = {
            ("mean", "mean"): -size * share * (1 + excess),
            ("mean", "size"): size * share * excess,
            ("size", "size"): by_size + size**2 * bend,
        }
        return analytic(self.logpdf(x), {"mean": size * excess, "size": by_size}, hessian, names)

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, variance = rough_count(x, weights), rough_moments(x, weights)[1][:, 0]
        return {"mean": mean, "size": mean**2 / np.maximum(variance - mean, 0.1 * mean)}

    def at_limit(self, slope: Floats) -> Bools:
        return (slope > 0) & np.stack([np.zeros(len(slope), bool), self.size > POISSON_LIMIT * (1 + self.mean)], 1)
