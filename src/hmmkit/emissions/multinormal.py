"""Correlated Gaussian columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import Covariance, Covariances, Domain, Real
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Computed, Quadratic, Term
from hmmkit.emissions.base.spread import (
    Moments,
    filling,
    floored_covariance,
    on_a_plane,
    on_a_point,
    rough_moments,
    variance_floor,
)
from hmmkit.emissions.base.stirling import LOG_ROOT_TWO_PI
from hmmkit.emissions.base.ties import pooled, tied_maximum, unless_fixed
from hmmkit.emissions.normal import Normal


class Vectors(NamedTuple):
    x: Floats  # (T, D)
    partial: Bools | None  # (T,), rows with some but not all of their values; None if there are none


def whitening(cov: Floats) -> tuple[Floats, Floats]:
    """Lower triangular W with W cov W' = I, and the log-density at the mean. Solved as correlations, free of units."""
    sd = np.sqrt(cov.diagonal(0, 1, 2))
    factor = np.linalg.cholesky(cov / sd[:, :, None] / sd[:, None, :])
    whiten = np.tril(np.linalg.inv(factor)) / sd[:, None, :]
    return whiten, (np.log(whiten.diagonal(0, 1, 2)) - LOG_ROOT_TWO_PI).sum(1)


@dataclass(frozen=True)
class MultiNormal(Emission):
    """Correlated columns: `mean` is (K, D) and `cov` is (K, D, D).

    `structure` is "full", "diagonal" or "spherical", and `cov=shared()` gives every state one matrix. A partly missing
    row gives the density of the values that it has.
    """

    mean: Real = None
    cov: Covariance = None
    structure: str = "full"

    def domain(self, name: str) -> Domain:
        return Covariances(self.structure) if name == "cov" else super().domain(name)

    def settle(self) -> None:
        if self.structure not in ("full", "diagonal", "spherical"):
            raise ModelError(
                f'structure must be "full", "diagonal" or "spherical", not {self.structure!r:.80}; '
                "for one matrix in every state, write cov=shared()"
            )
        if self.mean is not None and (self.mean.ndim != 2 or 0 in self.mean.shape):
            raise ModelError(f"mean has shape {self.mean.shape}; it must be states x columns")
        if self.cov is not None and self.cov.ndim != 3:
            raise ModelError(f"cov has shape {self.cov.shape}; it must be states x columns x columns")
        if self.mean is not None and self.cov is not None and self.cov.shape[:2] != self.mean.shape:
            raise ModelError(f"mean has shape {self.mean.shape} but cov has shape {self.cov.shape}; they must match")

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        values = rng.standard_normal((len(states), self.mean.shape[1]))
        for state, factor in enumerate(np.linalg.cholesky(self.cov)):
            rows = np.flatnonzero(states == state)
            values[rows] = self.mean[state] + values[rows] @ factor.T
        return values

    def prepare(self, columns: Columns) -> Vectors:
        x = columns.numbers(next((value.shape[1] for value in (self.mean, self.cov) if value is not None), None))
        if columns.complete:
            return Vectors(x, None)
        absent = np.isnan(x)
        partly: Any = absent.any(1) & ~absent.all(1)
        return Vectors(x, partly if partly.any() else None)

    @cached_property
    def _coefficients(self) -> tuple[Floats, Floats, Floats]:
        whiten, constant = whitening(self.cov)
        return read_only(self.mean), read_only(whiten), read_only(constant)

    def terms(self, prepared: Vectors) -> list[Term]:
        whole = Quadratic(prepared.x, *self._coefficients)
        if prepared.partial is None:
            return [whole]
        return [whole, Computed(partial(self._marginal_logpdf, prepared), partial(self._completed_sums, prepared))]

    def _patterns(self, prepared: Any, rows: Ints) -> Iterator[tuple[Ints, Bools, Floats, Floats, Floats]]:
        """For each pattern of gaps: its positions in `rows`, the columns seen, their whitening, and the deviations."""
        positions = np.flatnonzero(prepared.partial[rows])
        x = prepared.x[rows[positions]]
        patterns, which = np.unique(~np.isnan(x), axis=0, return_inverse=True)
        for index, seen in enumerate(patterns):
            members = which.ravel() == index
            whiten, constant = whitening(self.cov[:, seen][:, :, seen])
            yield positions[members], seen, whiten, constant, x[members][:, seen] - self.mean[:, None, seen]

    def _marginal_logpdf(self, prepared: Vectors, rows: Ints) -> Floats:
        values = np.zeros((len(rows), len(self.mean)))
        for positions, _, whiten, constant, deviation in self._patterns(prepared, rows):
            values[positions] = constant - 0.5 * ((deviation @ whiten.mT) ** 2).sum(2).T
        return values

    def _completed_sums(self, prepared: Vectors, rows: Ints, weights: Floats) -> Floats:
        """A Quadratic's sums, with each gap replaced by its law given the values seen."""
        n_states, width = self.mean.shape
        sums = np.zeros((n_states, width + 1, width + 1))
        for positions, seen, whiten, _, deviation in self._patterns(prepared, rows):
            loading = whiten @ self.cov[:, seen]
            completed = np.ones((n_states, len(positions), width + 1))
            completed[..., :width] = deviation @ whiten.mT @ loading
            weight = weights[positions].T[:, :, None]
            sums += completed.mT @ (weight * completed)
            sums[:, :width, :width] += weight.sum(1)[:, None] * (self.cov - loading.mT @ loading)
        return sums

    def statistics(self, prepared: Vectors, sums: list[Statistics]) -> Statistics:
        """Moments about the means that the E-step used. Those add too, so they come with a count to divide by."""
        return {"moments": sum(sums), "centres": self.mean, "blocks": 1}

    def _about_mean(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """The (K, 1) weight, and the sums of x - mean and of its outer product."""
        shift = np.tile(np.eye(self.mean.shape[1] + 1), (len(self.mean), 1, 1))
        shift[:, :-1, -1] = stats["centres"] / stats["blocks"] - self.mean
        moments = shift @ stats["moments"] @ shift.mT
        return moments[:, -1, -1:], moments[:, -1, :-1], moments[:, :-1, :-1]

    def expected(self, stats: Statistics) -> float:
        weight, _, second = self._about_mean(stats)
        _, whiten, constant = self._coefficients
        return float(weight[:, 0] @ constant - 0.5 * (whiten @ second * whiten).sum())

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        weight, first, second = self._about_mean(stats)
        whiten = self._coefficients[1]
        precision = whiten.mT @ whiten
        return {
            ("mean",): (precision @ first[:, :, None])[:, :, 0],
            ("cov",): 0.5 * (precision @ second @ precision - weight[:, :, None] * precision),
        }

    def _own_moments(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """Each state's (K, 1) weight, its rows' mean less the state's, and their covariance."""
        weight, first, second = self._about_mean(stats)
        shift = ratio(first, weight)
        cov = ratio((second + second.mT) / 2, weight[:, :, None], self.cov) - shift[:, :, None] * shift[:, None, :]
        return weight, shift, cov

    def _best_mean(self, weight: Floats, shift: Floats) -> Floats:
        """For the present covariances. Each group of tied states solves for its free entries."""
        constraint = self.constraint("mean")
        if "mean" not in self.constraints:
            return self.mean + shift
        whiten, free = self._coefficients[1], ~constraint.held(shift.shape)
        precision = weight[:, :, None] * (whiten.mT @ whiten)
        system, right = pooled(self, "mean", precision), pooled(self, "mean", precision @ shift[:, :, None])
        free = free & (system.diagonal(0, 1, 2) > 1e-280)
        unit = np.sqrt(np.where(free, system.diagonal(0, 1, 2), 1.0))[:, :, None]
        system = np.where(free[:, :, None] & free[:, None, :], system / unit / unit.mT, np.eye(shift.shape[1]))
        return self.mean + free * (np.linalg.solve(system, right / unit) / unit)[:, :, 0]

    def _structured(self, cov: Floats) -> Floats:
        if self.structure == "full":
            return cov
        variances = cov.diagonal(0, 1, 2)
        if self.structure == "spherical":
            variances = variances.mean(1, keepdims=True)
        return variances[:, :, None] * np.eye(cov.shape[1])

    def moments(self, stats: Statistics) -> Moments:
        weight, shift, cov = self._own_moments(stats)
        return weight, self.mean + shift, cov.diagonal(0, 1, 2)

    def _floor(self, moments: Moments, stats: Statistics) -> Floats:
        floor = tied_maximum(self, "cov", variance_floor(*moments, stats.get("whole")))
        return np.broadcast_to(floor.max(1, keepdims=True), floor.shape) if self.structure == "spherical" else floor

    def closed_form(self, stats: Statistics) -> Self:
        """With constrained means, the best means for the present covariances and then the best covariances."""
        weight, shift, cov = self._own_moments(stats)
        mean, floor = (
            self._best_mean(weight, shift),
            self._floor((weight, self.mean + shift, cov.diagonal(0, 1, 2)), stats),
        )
        if self.structure == "full":
            cov = cov + filling(weight, self.mean + shift, cov, floor) * (weight > 0)[:, :, None]
        if self.constraints:
            apart = shift - (mean - self.mean)
            scatter = weight[:, :, None] * (cov + apart[:, :, None] * apart[:, None, :])
            cov = ratio(pooled(self, "cov", scatter), pooled(self, "cov", weight)[:, :, None], self.cov)
        cov = floored_covariance(self._structured(cov), floor)
        return self.with_values(mean=mean, cov=unless_fixed(self, "cov", cov))

    def collapsed(self, stats: Statistics) -> Bools:
        moments = self.moments(stats)
        narrow = on_a_point(*moments, self.cov.diagonal(0, 1, 2), stats.get("whole")).any(1)
        flat = on_a_plane(moments[0], self.cov)
        return (narrow | flat) & ~self.constraint("cov").held(self.cov.shape).any((1, 2))

    def average(self) -> Floats:
        return self.mean

    @cached_property
    def _margins(self) -> Normal:
        return Normal(self.mean, np.sqrt(self.cov.diagonal(0, 1, 2)))

    def cumulative(self, prepared: Vectors, rows: Ints) -> tuple[Floats, Floats]:
        """Of each column by itself."""
        return self._margins.cumulative(prepared.x, rows)

    def quantile(self, q: Any) -> Floats:
        """(K, D), of each column by itself."""
        return self._margins.quantile(q)

    def features(self, prepared: Vectors, rows: Ints) -> Floats:
        return prepared.x[rows]

    def guess(self, prepared: Vectors, rows: Ints, weights: Floats) -> Self:
        mean, variance = rough_moments(prepared.x[rows], weights)
        return self.filled(mean=mean, cov=self._structured(variance[:, :, None] * np.eye(mean.shape[1])))

    def sort_key(self) -> Floats:
        return self.mean[:, 0]
