"""Gaussian columns that are independent given the state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.parameters.domains import Positive, Real
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Gaussian, Term
from hmmkit.emissions.base.links import Derivatives, analytic
from hmmkit.emissions.base.scalar import Scalar, same_shapes
from hmmkit.emissions.base.spread import Moments, on_a_point, rough_moments, variance_floor
from hmmkit.emissions.base.stirling import LOG_ROOT_TWO_PI
from hmmkit.emissions.base.ties import pooled, tied_maximum, unless_fixed


@dataclass(frozen=True)
class Normal(Scalar):
    """`mean` and `sd` are (K,), or (K, D) for D independent columns."""

    mean: Real = None
    sd: Positive = None

    def settle(self) -> None:
        same_shapes(self, (1, 2))

    def logpdf(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - np.log(self.sd) - LOG_ROOT_TWO_PI

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return rng.normal(self.mean[states], self.sd[states])

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr((x - self.mean) / self.sd)

    def quantile(self, q: Any) -> Floats:
        from scipy.special import ndtri

        return self.mean + self.sd * ndtri(q)

    def average(self) -> Floats:
        return self.mean

    def cumulative(self, prepared: Floats, rows: Ints) -> tuple[Floats, Floats]:
        mean, sd = self._by_column
        through = self.with_values(mean=mean, sd=sd).cdf(prepared[rows, None])
        return through, through

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        z = (x - self.mean) / self.sd
        hessian = {("mean", "mean"): -(self.sd**-2), ("mean", "sd"): -2 * z / self.sd, ("sd", "sd"): -2 * z * z}
        return analytic(self.logpdf(x), {"mean": z / self.sd, "sd": z * z - 1}, hessian, names)

    def _given_shape(self) -> tuple[int, ...] | None:
        return next((value.shape for value in (self.mean, self.sd) if value is not None and value.ndim), None)

    def prepare(self, columns: Columns) -> Floats:
        shape = self._given_shape()
        return columns.numbers(None if shape is None else (*shape, 1)[1])

    @cached_property
    def _by_column(self) -> tuple[Floats, Floats]:
        return self.mean.reshape(len(self.mean), -1), self.sd.reshape(len(self.sd), -1)

    @cached_property
    def _coefficients(self) -> tuple[Floats, Floats, Floats]:
        mean, sd = self._by_column
        return read_only(mean), read_only(1 / sd), read_only(-np.log(sd) - LOG_ROOT_TWO_PI)

    def terms(self, prepared: Floats) -> list[Term]:
        return [Gaussian(prepared, *self._coefficients)]

    def statistics(self, prepared: Floats, sums: list[Statistics]) -> Statistics:
        """Moments about the means that the E-step used. Those add too, so they come with a count to divide by."""
        return {"moments": sums[0], "centres": self._by_column[0], "blocks": 1}

    def _about_mean(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        weight, first, second = stats["moments"]
        moved = self._by_column[0] - stats["centres"] / stats["blocks"]
        return weight, first - weight * moved, second - moved * (2 * first - weight * moved)

    def expected(self, stats: Statistics) -> float:
        weight, _, second = self._about_mean(stats)
        sd = self._by_column[1]
        return float(-(weight * np.log(sd) + second / (2 * sd**2)).sum())

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        weight, first, second = self._about_mean(stats)
        sd, shape = self._by_column[1], self.mean.shape
        return {("mean",): (first / sd**2).reshape(shape), ("sd",): ((second / sd**2 - weight) / sd).reshape(shape)}

    def _own_moments(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """Each state's weight, its rows' mean less the state's, and their variance."""
        weight, first, second = self._about_mean(stats)
        shift = ratio(first, weight)
        return weight, shift, np.maximum(ratio(second, weight, self._by_column[1] ** 2) - shift**2, 0)

    def moments(self, stats: Statistics) -> Moments:
        weight, shift, variance = self._own_moments(stats)
        return weight, self._by_column[0] + shift, variance

    def closed_form(self, stats: Statistics) -> Self:
        """With a shared mean, the best mean for the present sds and then the best sds for that mean."""
        (weight, shift, variance), (mean, sd) = self._own_moments(stats), self._by_column
        floor = variance_floor(weight, mean + shift, variance, stats.get("whole"))
        if not self.constraints:
            best, sd = mean + shift, np.sqrt(np.maximum(variance, floor))
            return self.with_values(mean=best.reshape(self.mean.shape), sd=sd.reshape(self.mean.shape))
        precision = weight * (sd.min(0) / sd) ** 2
        step = ratio(pooled(self, "mean", precision * shift), pooled(self, "mean", precision))
        best = unless_fixed(self, "mean", mean + step)
        squares = weight * (variance + (shift - (best.reshape(mean.shape) - mean)) ** 2)
        variance = ratio(pooled(self, "sd", squares), pooled(self, "sd", weight), sd**2)
        sd = np.sqrt(np.maximum(variance, tied_maximum(self, "sd", floor)))
        return self.with_values(mean=best, sd=unless_fixed(self, "sd", sd))

    def collapsed(self, stats: Statistics) -> Bools:
        sd = self._by_column[1]
        free = ~self.constraint("sd").held(self.sd.shape).reshape(sd.shape)
        return (on_a_point(*self.moments(stats), sd**2, stats.get("whole")) & free).any(1)

    def values_at(self, prepared: Floats, rows: Ints) -> Floats:
        return prepared[rows]

    def guess(self, prepared: Floats, rows: Ints, weights: Floats) -> Self:
        mean, variance = rough_moments(prepared[rows], weights)
        shape = self._given_shape() or (mean.shape if mean.shape[1] > 1 else (len(mean),))
        shape = (len(mean), *shape[1:])
        return self.filled(mean=mean.reshape(shape), sd=np.sqrt(variance).reshape(shape))

    def sort_key(self) -> Floats:
        return self._by_column[0][:, 0]
