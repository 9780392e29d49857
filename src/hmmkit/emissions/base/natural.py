"""Exponential families: a log-density that is linear in a few features of the row, whose sums are the statistics."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Computed, Linear, Term
from hmmkit.emissions.base.links import Derivatives, interval, shifted
from hmmkit.emissions.base.newton import climbed
from hmmkit.emissions.base.scalar import Scalar

# The largest shape or concentration that a fit gives. It is a spread of about 1e-5 of the value.
NARROWEST = 1e10
# Above this the linear form cancels too many digits, and the family's own `logpdf` takes over.
LINEAR_LIMIT = 1e5


class Featured(NamedTuple):
    x: Floats  # (T,)
    features: Floats  # (T, F); a missing row starts with NaN


class Natural(Scalar):
    """The first feature is 1, so the statistics, which are (K, F), start with each state's weight."""

    def sufficient(self, x: Floats) -> list[Floats]:
        """The features after the first."""
        raise NotImplementedError

    def coefficients(self) -> list[Floats]:
        """Each feature's (K,) coefficient."""
        raise NotImplementedError

    def slopes(self, *sums: Floats) -> dict[str, Floats]:
        """The derivatives of `expected` in each parameter, from each feature's (K,) sum."""
        raise NotImplementedError

    def sharpness(self) -> Floats:
        """(K,): the shape or concentration, which grows without limit as a state shrinks onto a point."""
        raise NotImplementedError

    def prepare(self, columns: Columns) -> Featured:
        x = super().prepare(columns)
        return Featured(x, read_only(np.stack([0 * x + 1, *self.sufficient(x)], 1)))

    def values_at(self, prepared: Featured, rows: Ints) -> Floats:
        return prepared.x[rows, None]

    @cached_property
    def _coefficients(self) -> Floats:
        with np.errstate(all="ignore"):
            return read_only(np.stack(self.coefficients(), 1))

    def terms(self, prepared: Featured) -> list[Term]:
        if self.sharpness().max() < LINEAR_LIMIT and np.isfinite(self._coefficients).all():
            return [Linear(prepared.features, self._coefficients)]
        return [
            Computed(
                lambda rows: self.evidence(prepared.x[rows]),
                lambda rows, weights: weights.T @ np.nan_to_num(prepared.features[rows]),
            )
        ]

    def statistics(self, prepared: Featured, sums: list[Statistics]) -> Floats:
        return sums[0]

    def expected(self, stats: Floats) -> float:
        return float((self._coefficients * stats).sum())

    def gradient(self, stats: Floats) -> dict[Path, Any]:
        return {(name,): slope for name, slope in self.slopes(*stats.T).items()}

    def closed_form(self, stats: Floats) -> Self:
        """Newton's method on the statistics alone, for the families and constraints that have no formula."""

        names = self.parameter_names()

        def objective(family: Self) -> Floats:
            return (family._coefficients * stats).sum(1)

        def in_links(family: Self) -> Floats:
            slopes = family.slopes(*stats.T)
            return np.stack([slopes[name] * interval(family, name).slope(getattr(family, name)) for name in names])

        def derive(family: Self) -> Derivatives:
            slope = in_links(family)
            bends = np.stack([in_links(shifted(family, {name: 1e-6})) - slope for name in names]) / 1e-6
            # A state that has shrunk onto a point pulls no further.
            slope = slope * (family.sharpness() < NARROWEST / 5)
            return Derivatives(objective(family), slope, (bends + bends.swapaxes(0, 1)) / 2)

        return climbed(self, objective, stats[:, 0], 50, derive)

    def collapsed(self, stats: Floats) -> Bools | None:
        return (self.sharpness() > NARROWEST / 10) & (stats[:, 0] > 1e-6)
