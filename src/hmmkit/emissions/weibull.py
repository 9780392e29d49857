"""Lifetimes and speeds whose hazard is a power of the value."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.parameters.domains import Positive
from hmmkit.core.terms import Extreme, Term
from hmmkit.emissions.base.natural import Featured
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.base.support import ABOVE_ZERO, Support

# The largest shape that a fit gives. It is a spread of about 1e-8 of the value.
SHARPEST = 1e8


@dataclass(frozen=True)
class Weibull(Scalar):
    """Positive values that exceed x with probability exp(-(x / scale)**shape)."""

    shape: Positive = None
    scale: Positive = None

    support: ClassVar[Support] = ABOVE_ZERO

    def logpdf(self, x: Floats) -> Floats:
        z = self.shape * np.log(x / self.scale)
        return np.log(self.shape / x) + z - np.exp(z)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return np.maximum(self.scale[states] * rng.weibull(self.shape[states]), 1e-300)

    def cdf(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return -np.expm1(-((np.maximum(x, 0) / self.scale) ** self.shape))

    def quantile(self, q: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return self.scale * (-np.log1p(np.negative(q))) ** (1 / self.shape)

    def average(self) -> Floats:
        from scipy.special import gamma

        return self.scale * gamma(1 + 1 / self.shape)

    def prepare(self, columns: Columns) -> Featured:
        x = super().prepare(columns)
        return Featured(x, read_only(np.log(x)[:, None]))

    def values_at(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.x[rows, None]

    def features(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.features[rows]

    def terms(self, prepared: Featured) -> list[Term]:
        coefficients = np.array([np.log(self.scale), self.shape, np.log(self.shape)]).T
        return [Extreme(prepared.features, read_only(coefficients))]

    def statistics(self, prepared: Featured, sums: list[Statistics]) -> Statistics:
        """The moments are those of log(x / scale)."""
        (weight, z, zz, e, ez, ezz), shape = sums[0].T, self.shape
        slope = np.array([weight + z - ez, shape * (e - weight)]).T
        hessian = [[z - ez - ezz, across := shape * (e - weight + ez)], [across, -(shape**2) * e]]
        moments = np.array([weight, z / shape, zz / shape**2])
        return self._centred({"moments": moments, "slope": slope, "hessian": np.array(hessian).T})

    def _on_a_point(self, stats: Statistics) -> Bools:
        return (self.shape > SHARPEST) & (stats["moments"][0] > 1e-6)

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, variance = (moment[:, 0] for moment in rough_moments(np.log(x), weights))
        shape = np.minimum(np.pi / np.sqrt(6 * variance), SHARPEST)
        return {"shape": shape, "scale": np.exp(mean + np.euler_gamma / shape)}
