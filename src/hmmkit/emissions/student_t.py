"""Measurements with heavier tails than a Normal's."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, read_only
from hmmkit.core.parameters.domains import Positive, Real
from hmmkit.core.terms import Student, Term
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.spread import rough_moments, variance_floor
from hmmkit.emissions.base.stirling import LOG_ROOT_TWO_PI, log_minus_digamma, peak
from hmmkit.emissions.base.support import ANY_NUMBER, Support

# With this many degrees of freedom the law is Normal for every purpose, and a fit goes no further.
NORMAL_LIMIT = 1e8


@dataclass(frozen=True)
class StudentT(Scalar):
    """`mean` plus `scale` times a Student t variable with `df` degrees of freedom. A large `df` makes it Normal."""

    mean: Real = None
    scale: Positive = None
    df: Positive = None

    support: ClassVar[Support] = ANY_NUMBER

    def _constant(self) -> Floats:
        half = self.df / 2
        # The ratio of two gamma functions, with their leading terms cancelled by hand.
        ratio = (half - 0.5) * np.log1p(0.5 / half) - 0.5 + (peak(half) - peak(half + 0.5))
        return ratio - LOG_ROOT_TWO_PI - np.log(self.scale)

    def logpdf(self, x: Floats) -> Floats:
        return self._constant() - (self.df + 1) / 2 * np.log1p(((x - self.mean) / self.scale) ** 2 / self.df)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return self.mean[states] + self.scale[states] * rng.standard_t(self.df[states])

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import stdtr

        return stdtr(self.df, (x - self.mean) / self.scale)

    def quantile(self, q: Any) -> Floats:
        from scipy.special import stdtrit

        return self.mean + self.scale * stdtrit(self.df, q)

    def average(self) -> Floats:
        """The centre, even where the tails are too heavy for there to be a mean."""
        return self.mean

    def terms(self, prepared: Floats) -> list[Term]:
        coefficients = np.array([self.mean, 1 / self.scale, self.df, self._constant()]).T
        return [Student(prepared[:, None], read_only(coefficients))]

    def _derivatives(self, weight: Any, *sums: Floats) -> tuple[list[Floats], list[list[Floats]]]:
        """The slope and the Hessian in link coordinates, from the last five of a `Student` term's sums."""
        (logs, r, ru, zu, zru), scale, df = sums, self.scale, self.df
        half, pull = df / 2, (df + 1) / df / scale
        # The constant's first and second derivatives in log df.
        rest, bend = map(np.subtract, log_minus_digamma(half), log_minus_digamma(half + 0.5))
        first = half * (np.log1p(1 / df) + rest) - 0.5
        second = first + 0.5 / (df + 1) + half**2 * bend
        slope = [pull * zu, (df + 1) * r - weight, first * weight - half * logs + (df + 1) / 2 * r]
        mean_scale, mean_df, scale_df = -2 * pull * (zu - zru), pull * zru - zu / df / scale, df * r - (df + 1) * ru
        hessian = [
            [-pull / scale * (weight - r - 2 * ru), mean_scale, mean_df],
            [mean_scale, -2 * (df + 1) * ru, scale_df],
            [mean_df, scale_df, second * weight - half * logs + df * r - (df + 1) / 2 * ru],
        ]
        return slope, hessian

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        z = (x - self.mean) / self.scale
        y = z * z / self.df
        u, logs = 1 / (1 + y), np.log1p(y)
        slope, hessian = self._derivatives(1.0, logs, y * u, y * u * u, z * u, z * y * u * u)
        own = self.parameter_names()
        pairs = {(a, b): hessian[i][j] for i, a in enumerate(own) for j, b in enumerate(own)}
        return analytic(self._constant() - (self.df + 1) / 2 * logs, dict(zip(own, slope, strict=True)), pairs, names)

    def statistics(self, prepared: Floats, sums: list[Statistics]) -> Statistics:
        weight, z, zz, *rest = sums[0].T
        slope, hessian = self._derivatives(weight, *rest)
        moments = np.array([weight, z * self.scale, zz * self.scale**2])
        return self._centred({"moments": moments, "slope": np.array(slope).T, "hessian": np.array(hessian).T})

    def at_limit(self, slope: Floats) -> Bools:
        return (slope > 0) & (np.array([False, False, True]) & (self.df > NORMAL_LIMIT)[:, None])

    def _on_a_point(self, stats: Statistics) -> Bools:
        """Heavy tails keep other rows in a state while its scale shrinks, so it is the scale that is judged."""
        moments = self.moments(stats)
        floor, free = variance_floor(*moments, stats.get("whole"))[:, 0], self._position[1][:, 1]
        return (self.scale**2 <= floor) & (moments[0][:, 0] > 1e-6) & free

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        """From quartiles, since moments follow the outliers."""
        order = np.argsort(x[:, 0])
        shares = weights[order].cumsum(0) / weights.sum(0)
        low, middle, high = (x[order, 0][(shares < level).sum(0)] for level in (0.25, 0.5, 0.75))
        sd = np.sqrt(rough_moments(x, weights)[1][:, 0])
        return {"mean": middle, "scale": np.where(high > low, (high - low) / 1.4, sd), "df": np.full(len(sd), 6.0)}
