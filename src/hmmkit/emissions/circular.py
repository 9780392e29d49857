"""Angles, in radians. Distribution functions and quantiles run from -pi to pi."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.parameters.domains import PROBABILITY, Interval, NonNegative, Real
from hmmkit.core.terms import Circular, Term
from hmmkit.emissions.base.natural import NARROWEST, Featured, Natural
from hmmkit.emissions.base.quadrature import gauss_rule
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.base.support import RADIANS, Support
from hmmkit.emissions.base.ties import pooled, unless_fixed

KNOTS = 128
BELOW_ONE = Interval("in [0, 1)", lambda v: (v >= 0) & (v < 1), PROBABILITY.link, PROBABILITY.unlink, PROBABILITY.slope)
type BelowOne = Annotated[Any, BELOW_ONE]


def wrapped(angle: Floats) -> Floats:
    """The same direction in [-pi, pi]. An angle that is already there keeps every bit."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


def _resultant(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each state's mean direction, and the length of its mean vector, kept away from 0 and 1."""
    vector = np.exp(1j * x[:, 0]) @ weights / weights.sum(0)
    return np.angle(vector), np.clip(np.abs(vector), 0.01, 1 - 1e-6)


class _Angular(Scalar):
    mean: Any
    concentration: Any
    support: ClassVar[Support] = RADIANS
    span: ClassVar[tuple[float, float]] = (-np.pi, np.pi)

    def _centred_cdf(self, angle: Floats) -> Floats:
        """The probability between the mean and an angle within pi of it, negative for a negative angle."""
        raise NotImplementedError

    def cdf(self, x: Floats) -> Floats:
        def unwound(angle: Floats) -> Floats:
            return self._centred_cdf(wrapped(angle)) + np.round(angle / (2 * np.pi))

        return np.clip(unwound(np.clip(x, -np.pi, np.pi) - self.mean) - unwound(-np.pi - self.mean), 0, 1)

    def average(self) -> Floats:
        """The mean direction."""
        return wrapped(self.mean)

    def cumulative(self, prepared: Any, rows: Ints) -> tuple[Floats, Floats]:
        through = self.cdf(wrapped(self.values_at(prepared, rows)))[:, :, None]
        return through, through

    def features(self, prepared: Any, rows: Ints) -> Floats:
        x = self.values_at(prepared, rows)
        return np.hstack([np.cos(x), np.sin(x)])


def _mean_length(concentration: Floats) -> Floats:
    from scipy.special import i0e, i1e

    return i1e(concentration) / i0e(concentration)


def _concentration(length: Floats) -> Floats:
    """The inverse of `_mean_length`, by Newton's method from the approximation of Banerjee and others (2005)."""
    length = np.clip(length, 1e-12, 1 - 0.5 / NARROWEST)
    value = length * (2 - length**2) / (1 - length**2)
    for _ in range(5):
        found = _mean_length(value)
        slope = np.where(value < 1e3, 1 - found / value - found**2, 0.5 / value**2)
        value = value - (found - length) / slope
    return value


@dataclass(frozen=True)
class VonMises(_Angular, Natural):
    """Angles in radians around `mean`. A `concentration` of zero is uniform, and a large one is nearly Normal."""

    mean: Real = None
    concentration: NonNegative = None

    def sharpness(self) -> Floats:
        return self.concentration

    @property
    def resultant(self) -> Any:
        """(K,): the mean of exp(i angle)."""
        return _mean_length(self.concentration) * np.exp(1j * self.mean)

    def logpdf(self, x: Floats) -> Floats:
        from scipy.special import i0e

        return -2 * self.concentration * np.sin((x - self.mean) / 2) ** 2 - np.log(2 * np.pi * i0e(self.concentration))

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return rng.vonmises(self.mean[states], self.concentration[states])

    def _centred_cdf(self, angle: Floats) -> Floats:
        # Beyond nine standard deviations there is no mass left, so one Gauss rule serves every concentration.
        reach = 2 * np.arcsin(np.minimum(4.5 / np.sqrt(self.concentration + 1e-300), 1))
        (nodes, weights), centred = gauss_rule(28), self.with_values(mean=0.0)

        def integral(half: Floats) -> Floats:
            return half * np.tensordot(weights, np.exp(centred.logpdf(np.multiply.outer(1 + nodes, half))), 1)

        angle = np.clip(angle, -reach, reach)
        if angle.ndim != 2 or len(angle) < 4 * KNOTS or reach.ndim != 1:
            return integral(angle / 2)
        # For many rows, the rule gives a table, and a rule of three points the short way from there.
        spacing, (nodes_left, weights_left) = reach / KNOTS, gauss_rule(3)
        nearest = np.rint(np.nan_to_num(angle) / spacing)
        table = integral(np.arange(-KNOTS, KNOTS + 1)[:, None] * spacing / 2)
        half = (angle - nearest * spacing) / 2
        pairs = zip(nodes_left, weights_left, strict=True)
        rest = half * sum(weight * np.exp(centred.logpdf(angle - half * (1 + node))) for node, weight in pairs)
        return np.take_along_axis(table, nearest.astype(np.intp) + KNOTS, 0) + rest

    def sufficient(self, x: Floats) -> list[Floats]:
        return [np.cos(x), np.sin(x)]

    def coefficients(self) -> list[Floats]:
        size = self.concentration
        return [self.logpdf(self.mean) - size, size * np.cos(self.mean), size * np.sin(self.mean)]

    def slopes(self, *sums: Floats) -> dict[str, Floats]:
        turned = (sums[1] + 1j * sums[2]) * np.exp(-1j * self.mean)
        return {
            "mean": self.concentration * turned.imag,
            "concentration": turned.real - sums[0] * _mean_length(self.concentration),
        }

    def closed_form(self, stats: Floats) -> Self:
        """The best means for the present concentrations, and then the best concentrations for those means."""
        pull = pooled(self, "mean", stats[:, 1:] * (self.concentration[:, None] + 1e-300))
        mean = unless_fixed(self, "mean", np.where(pull.any(1), np.arctan2(pull[:, 1], pull[:, 0]), self.mean))
        along = stats[:, 1] * np.cos(mean) + stats[:, 2] * np.sin(mean)
        along, weight = pooled(self, "concentration", along), pooled(self, "concentration", stats[:, 0])
        best = np.where(weight > 0, _concentration(ratio(along, weight)), self.concentration)
        return self.with_values(mean=mean, concentration=unless_fixed(self, "concentration", best))

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, length = _resultant(x, weights)
        return {"mean": mean, "concentration": _concentration(length)}


@dataclass(frozen=True)
class WrappedCauchy(_Angular):
    """Angles in radians around `mean`, with a sharp peak and heavy tails. `concentration` lies in [0, 1)."""

    mean: Real = None
    concentration: BelowOne = None

    @property
    def resultant(self) -> Any:
        """(K,): the mean of exp(i angle)."""
        return self.concentration * np.exp(1j * self.mean)

    def _constant(self) -> Floats:
        return np.log((1 - self.concentration) * (1 + self.concentration) / (2 * np.pi))

    def logpdf(self, x: Floats) -> Floats:
        rho = self.concentration
        return self._constant() - np.log((1 - rho) ** 2 + 4 * rho * np.sin((x - self.mean) / 2) ** 2)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        rho, uniform = self.concentration[states], rng.uniform(-np.pi, np.pi, len(states))
        return wrapped(self.mean[states] + 2 * np.arctan((1 - rho) / (1 + rho) * np.tan(uniform / 2)))

    def _centred_cdf(self, angle: Floats) -> Floats:
        rho = self.concentration
        return np.arctan2((1 + rho) * np.sin(angle / 2), (1 - rho) * np.cos(angle / 2)) / np.pi

    def prepare(self, columns: Columns) -> Featured:
        x = super().prepare(columns)
        return Featured(x, read_only(np.stack([np.cos(x), np.sin(x)], 1)))

    def values_at(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.x[rows, None]

    def terms(self, prepared: Featured) -> list[Term]:
        coefficients = np.cos(self.mean), np.sin(self.mean), self.concentration, self._constant()
        return [Circular(prepared.features, read_only(np.stack(coefficients, 1)))]

    def statistics(self, prepared: Featured, sums: list[Statistics]) -> Statistics:
        (weight, v, a, b, aa, ab, bb), rho = sums[0].T, self.concentration
        link, inner = rho * (1 - rho), (1 - rho) * (1 + rho)
        by_rho = -2 * rho / inner * weight - b
        twice_by_rho = bb - 2 * v - 2 * (1 + rho**2) / inner**2 * weight
        hessian = [
            [weight - (1 + rho**2) * v + 4 * rho**2 * aa, across := 2 * link * (a - rho * ab)],
            [across, link**2 * twice_by_rho + link * (1 - 2 * rho) * by_rho],
        ]
        slope = np.stack([2 * rho * a, link * by_rho], 1)
        return self._centred({"weight": weight, "slope": slope, "hessian": np.array(hessian).T})

    def _least(self, stats: Statistics) -> Floats:
        """No step turns the mean by more than a radian."""
        return np.abs(stats["slope"])

    def _on_a_point(self, stats: Statistics) -> Bools:
        return (self.concentration > 1 - 1e-8) & (stats["weight"] > 1e-6)

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        mean, length = _resultant(x, weights)
        return {"mean": mean, "concentration": length}
