"""Proportions."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio
from hmmkit.core.parameters.domains import PROBABILITY, Interval, Positive
from hmmkit.emissions.base.natural import NARROWEST, Featured, Natural
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.base.stirling import log_minus_digamma, split_logpdf
from hmmkit.emissions.base.support import INSIDE_UNIT, Support

PROPORTION = Interval(
    "strictly between 0 and 1", lambda v: (v > 0) & (v < 1), PROBABILITY.link, PROBABILITY.unlink, PROBABILITY.slope
)
type Proportion = Annotated[Any, PROPORTION]


@dataclass(frozen=True)
class Beta(Natural):
    """Values between 0 and 1. The usual shapes are `mean * concentration` and `(1 - mean) * concentration`."""

    mean: Proportion = None
    concentration: Positive = None

    support: ClassVar[Support] = INSIDE_UNIT

    @property
    def _shapes(self) -> tuple[Floats, Floats]:
        return self.mean * self.concentration, (1 - self.mean) * self.concentration

    def sharpness(self) -> Floats:
        return self.concentration * self.mean * (1 - self.mean)

    def logpdf(self, x: Floats) -> Floats:
        a, b = self._shapes
        return split_logpdf(a, b, x, 1 - x) + np.log(a * (1 - self.mean)) - np.log(x) - np.log1p(-x)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        a, b = self._shapes
        # With a small shape a draw can round to 0 or 1, which the family cannot emit.
        return np.clip(rng.beta(a[states], b[states]), 1e-300, np.nextafter(1, 0))

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import betainc

        return betainc(*self._shapes, np.clip(x, 0, 1))

    def quantile(self, q: Any) -> Floats:
        from scipy.special import betaincinv

        return betaincinv(*self._shapes, q)

    def average(self) -> Floats:
        return self.mean

    def sufficient(self, x: Floats) -> list[Floats]:
        return [np.log(x), np.log1p(-x)]

    def coefficients(self) -> list[Floats]:
        from scipy.special import betaln

        a, b = self._shapes
        return [-betaln(a, b), a - 1, b - 1]

    def slopes(self, *sums: Floats) -> dict[str, Floats]:
        from scipy.special import digamma

        by_a, by_b = np.array(sums[1:]) - sums[0] * (digamma(self._shapes) - digamma(self.concentration))
        return {"mean": self.concentration * (by_a - by_b), "concentration": self.mean * by_a + (1 - self.mean) * by_b}

    def closed_form(self, stats: Floats) -> Self:
        if self.constraints:
            return super().closed_form(stats)
        used = stats[:, 0] > 1e-250
        a, b = _best_shapes(np.where(used, ratio(stats[:, 1:].T, stats[:, 0]), -1.0))
        mean = np.minimum(a / (a + b), np.nextafter(1, 0))
        return self.with_values(
            mean=np.where(used, mean, self.mean), concentration=np.where(used, a + b, self.concentration)
        )

    def features(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.features[rows, 1:2] - prepared.features[rows, 2:]

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, variance = (moment[:, 0] for moment in rough_moments(x, weights))
        widest = mean * (1 - mean)
        return {"mean": mean, "concentration": np.clip(widest / variance - 1, 0.1, NARROWEST / widest)}


def _best_shapes(logs: Floats) -> Floats:
    """The (2, K) shapes under which log x and log(1 - x) have the means `logs`, by Newton's method."""
    means = np.exp(logs)
    gap, least = -np.expm1(logs.max(0)) - means.min(0), np.maximum(means.prod(0) / (2 * NARROWEST), 1e-300)
    # This is right to rounding for large shapes, and so for a state that has shrunk onto a point.
    shapes = 0.5 + means / (2 * np.maximum(gap, least))
    moving = (shapes.min(0) < 1e6) & (gap > least)
    for _ in range(100):
        every = np.vstack([shapes, shapes.sum(0)])
        rest, bend = log_minus_digamma(every)
        bend *= every
        slope = logs + np.log1p(shapes[::-1] / shapes) + rest[:2] - rest[2]
        # A shape less the inverse of its trigamma function, written so that nothing cancels.
        excess = every * bend / (bend - 1)
        inverse = shapes / (1 - bend[:2])
        step = moving * inverse * (slope + (inverse * slope).sum(0) / (excess[0] + excess[1] - excess[2])) / shapes
        shapes = shapes * (1 + np.abs(step)) ** np.sign(step)
        if not np.abs(step).max() > 1e-7:
            break
    return shapes
