"""Counts that vary more than Poisson counts do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.core.parameters.domains import NonNegative, Positive
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.base.stirling import PLAIN_BELOW, log_minus_digamma, split_logpdf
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

    def _by_count(self, function: Callable[[Floats], Floats], x: Floats) -> Floats:
        """A function of the counts and `size`. The rows of a regression repeat their counts, so it is looked up."""
        if (
            self.size.ndim > 1
            or np.shape(x)[1:] != (1,)
            or not 0 <= x.min(initial=0) <= x.max(initial=0) < len(x) / 2
            or (x % 1).any()
        ):
            return function(x)
        return function(np.arange(x.max() + 1)[:, None]).mT.take(x[:, 0].astype(np.intp), -1).mT

    def logpdf(self, x: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        total, size = self.size + self.mean, self.size
        if max(np.max(size), np.fmax.reduce(x, None, initial=0)) < PLAIN_BELOW:
            ways = self._by_count(lambda x: gammaln(size + x) - gammaln(size) - gammaln(x + 1), x)
            return ways + xlogy(x, self.mean / total) - size * np.log1p(self.mean / size)
        return split_logpdf(self.size, x, self.size / total, self.mean / total) - np.log1p(x / self.size)

    def draw(self, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.poisson(rng.gamma(self.size[states], (self.mean / self.size)[states]))

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import betaincc

        return np.where(np.less(x, 0), 0.0, betaincc(np.floor(x) + 1, self.size, self.mean / (self.size + self.mean)))

    def average(self) -> Floats:
        return self.mean

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        mean, size = self.mean, self.size
        excess, share = (x - mean) / (size + mean), mean / (size + mean)
        rest, bend = self._by_count(lambda x: log_minus_digamma(size + 0 * x[:1]) - log_minus_digamma(size + x), x)
        by_size = size * (np.log1p(excess) - excess + rest)
        bend = excess**2 / (size + x) + bend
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
