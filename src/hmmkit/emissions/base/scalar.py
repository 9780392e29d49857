"""The base of families for one number per row. A density and a sampler are enough; the rest is derived here."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.domains import REAL, Interval
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Computed, Table, Term
from hmmkit.core.tracing.tape import Recipe, Sums, picked
from hmmkit.core.tracing.traced import Trace, Traced
from hmmkit.emissions.base import quadrature
from hmmkit.emissions.base.links import (
    Derivatives,
    by_chain_rule,
    differences,
    interval,
    links_of,
    structure_of,
    traced,
)
from hmmkit.emissions.base.newton import climbed, is_tied, movable, newton_step, stepped, trusted_curvature
from hmmkit.emissions.base.spread import Moments, data_scale, on_a_point, rough_moments
from hmmkit.emissions.base.support import FROM_ZERO, Support, tabulated_counts
from hmmkit.emissions.base.ties import tied_maximum

# The most rows that the search for a family's starting values looks at.
GUESS_ROWS = 512


def same_shapes(part: Emission, dimensions: tuple[int, ...] = (1,)) -> None:
    """Check that the parameters agree in shape, and repeat a single number for every state."""
    given = {name: getattr(part, name) for name in part.parameter_names() if getattr(part, name) is not None}
    shapes = {name: value.shape for name, value in given.items() if value.ndim}
    if len(set(shapes.values())) > 1:
        raise ModelError(
            " but ".join(f"{name} has shape {shape}" for name, shape in shapes.items()) + "; they must match"
        )
    for name, shape in shapes.items():
        if len(shape) not in dimensions or 0 in shape:
            raise ModelError(f"{name} has shape {shape}; it must have one value for each state")
        part.__dict__.update({key: np.full(shape, value) for key, value in given.items() if not value.ndim})


class Scalar(Emission):
    """The base of a family for one number per row.

    A subclass is a frozen dataclass with its parameters, each (K,), and `logpdf` and `draw`. It gets missing data,
    starting values, fitting, standard errors, residuals, regression and saving from here. Overriding `cdf`, `quantile`,
    `average`, `derivatives` or `rough` only makes those quicker.
    """

    # Whether the values are counts. Their log-densities are then worked out once for each distinct count.
    discrete: ClassVar[bool] = False
    # The values that are errors. Left as None, they are those whose log-density is NaN.
    support: ClassVar[Support | None] = None
    # The stretch that holds all the mass, for a density that repeats itself beyond it.
    span: ClassVar[tuple[float, float] | None] = None

    def settle(self) -> None:
        for name in self.parameter_names():
            if not isinstance(self.domain(name), Interval):
                raise ModelError(f"{name} must be annotated as Real, Positive, NonNegative or Probability")
        same_shapes(self)

    def logpdf(self, x: Floats) -> Floats:
        """(n, K) log-densities of the (n, 1) values, none of them missing."""
        raise NotImplementedError

    def cdf(self, x: Floats) -> Floats:
        """(n, K): P(X <= x) for the (n, 1) values."""
        return quadrature.cdf(self, np.asarray(x, float))

    def quantile(self, q: Any) -> Floats:
        """The least x with P(X <= x) >= q in each state: (K,) for one probability, and (n, K) for (n, 1) of them."""
        return quadrature.quantile(self, np.asarray(q, float))

    def average(self) -> Floats:
        """(K,): the mean in each state."""
        return quadrature.average(self)

    def derivatives(self, x: Floats, names: tuple[str, ...]) -> Derivatives:
        """`logpdf`, with its derivatives in the named parameters' link coordinates. Parameters may be (n, K)."""
        if isinstance(getattr(self, names[0]), Traced):
            return by_chain_rule(self.logpdf(x), self, names)  # type: ignore[arg-type]
        return differences(lambda family: family.logpdf(x), self, names)

    def evidence(self, x: Floats) -> Floats:
        """`logpdf` of (n,) values, and zero for missing ones."""
        missing = np.isnan(x)
        with np.errstate(all="ignore"):
            values = np.fmax(self.logpdf(x[:, None]), -np.inf)
        values[missing] = 0
        return values

    def prepare(self, columns: Columns) -> Any:
        try:
            columns.expect_width(1)
        except DataError as error:
            name = type(self).__name__
            raise DataError(
                f"{error}. For several, give a family for each, as in {{'a': {name}(), 'b': {name}()}}"
            ) from None
        prepared: Any = tabulated_counts(columns) if self.discrete else columns.numbers(1)[:, 0]
        if self.discrete and self.support is FROM_ZERO:
            return prepared
        x = prepared.values if self.discrete else prepared
        support = self.support or Support(self._undefined, f"is outside the support of {type(self).__name__}")
        if (bad := support.excludes(x)).any():
            columns.refuse(bad[prepared.codes] if self.discrete else bad, support.reason)
        return prepared

    def _undefined(self, x: Floats) -> Bools:
        """Values with no density in any state or, for a template, at any of a spread of parameters."""
        seen, template = ~np.isnan(x), bool(self.open_parameters())
        if not seen.any():
            return seen
        trials = self._trials(x[seen][:, None], np.ones((seen.sum(), 1)))[:32] if template else None
        family = self if trials is None else self.with_values(**_by_name(self, trials[:, :, 0].T))
        with np.errstate(all="ignore"):
            blocks = (family.logpdf(block[:, None]) for block in np.array_split(x, 1 + len(x) // 2**15))
            bad = [
                ~np.isfinite(block).any(1) if template else np.isnan(block).all(1) | np.isposinf(block).any(1)
                for block in blocks
            ]
        return np.concatenate(bad) & seen

    def terms(self, prepared: Any) -> list[Term]:
        if not self.discrete:
            table = np.array([getattr(self, name) for name in self.parameter_names()]).T
            own = partial(self._row_values, prepared)
            tape = Recipe(prepared, structure_of(self), own, table, self._density, self._recorded)
            return [Computed(own, partial(self._row_sums, prepared), tape.taped)]
        values, table = self.__dict__.get("_last_table", (None, None))
        if values is not prepared.values:
            table = read_only(self.table(prepared.values))
            self.__dict__["_last_table"] = prepared.values, table
        return [Table(prepared.codes, table)]

    def _row_values(self, x: Floats, rows: Ints) -> Floats:
        return self.evidence(x[rows])

    def _density(self, trace: Trace, x: Floats) -> Any:
        return traced(self, trace).logpdf(x)

    def table(self, counts: Floats) -> Floats:
        """`evidence` of rising counts, which end with NaN."""
        return self.evidence(counts)

    def values_at(self, prepared: Any, rows: Ints) -> Floats:
        """(n, 1), NaN where missing."""
        return (prepared.values[prepared.codes[rows]] if self.discrete else prepared[rows])[:, None]

    def features(self, prepared: Any, rows: Ints) -> Floats:
        return self.values_at(prepared, rows)

    def cumulative(self, prepared: Any, rows: Ints) -> tuple[Floats, Floats]:
        x = self.values_at(prepared, rows)[:, 0]
        seen = ~np.isnan(x)
        values, which = np.unique(x[seen], return_inverse=True) if self.discrete else (x[seen], slice(None))

        def up_to(points: Floats) -> Floats:
            found = self.cdf(points[:, None])[which, :, None]
            if len(found) == len(x):
                return found
            spread = np.full((len(x), *found.shape[1:]), np.nan)
            spread[seen] = found
            return spread

        through = up_to(values)
        return up_to(values - 1) if self.discrete else through, through

    def sort_key(self) -> Floats | None:
        return self.average()

    # Starting values

    def guess(self, prepared: Any, rows: Ints, weights: Floats) -> Self:
        x = self.values_at(prepared, rows)
        seen = ~np.isnan(x[:, 0])
        # A tenth of an average row keeps an empty state defined.
        x, weights = (x[seen], weights[seen]) if seen.any() else (np.array([[0.5]]), weights[:1])
        if type(self).rough is Scalar.rough:
            # The support may depend on the parameters, and must hold the rows that were not picked too.
            every = prepared.values if self.discrete else prepared
            ends = np.array([[np.fmin.reduce(every)], [np.fmax.reduce(every)]])[: 2 * seen.any()]
            x, weights = np.vstack([x, ends]), np.vstack([weights, np.zeros((len(ends), weights.shape[1]))])
        return self.filled(**self.rough(x, weights + 0.1 / len(x)))

    def rough(self, x: Floats, weights: Floats) -> dict[str, Any]:
        """Rough (K,) values of every parameter, from (n, 1) values and their positive (n, K) weights."""
        if len(x) > GUESS_ROWS:
            # Each state keeps rows at even steps of its own weight, so that a small state is not thinned away.
            levels = (np.arange(GUESS_ROWS // 4) + 0.5) / (GUESS_ROWS // 4)
            picked = [np.searchsorted(np.cumsum(column), levels * column.sum()) for column in weights.T]
            # The extremes stay, with next to no weight, to keep them within every state's support.
            x = x[np.concatenate([*picked, [x.argmin(), x.argmax()]])]
            weights = np.vstack([np.eye(len(picked)).repeat(len(levels), 0), np.full((2, len(picked)), 1e-3)])

        def objective(family: Self) -> Floats:
            return (weights * np.maximum(family.evidence(x[:, 0]), -1e290)).sum(0)

        trials, plain = self._trials(x, weights), self.with_values(constraints={})
        scores = np.array([objective(plain.with_values(**_by_name(self, trial))) for trial in trials])
        best = trials[scores.argmax(0), :, np.arange(weights.shape[1])].T
        family = climbed(plain.with_values(**_by_name(self, best)), objective, weights.sum(0), steps=6)
        return {name: getattr(family, name) for name in self.parameter_names()}

    def _trials(self, x: Floats, weights: Floats) -> Floats:
        """(trials, P, K): each parameter in turn as a location, a size, a spread, a rate and a pure number."""
        mean, variance = (moment[:, 0] for moment in rough_moments(x, weights))
        sd, size, one = np.sqrt(variance), np.sqrt(variance + mean**2), np.ones(len(mean))
        options = []
        for name in self.parameter_names():
            domain = interval(self, name)
            plain = (
                [mean, 0 * one, one / 10, -one / 10, x.min() - sd]
                if domain is REAL
                else [size, sd, one, 1 / size, one / 2, 4 * one]
            )
            options.append([value for value in plain if domain.allows(value).all() and domain.slope(value).all()])
        combinations = sorted(product(*(range(len(option)) for option in options)), key=sum)
        return np.array([[option[i] for option, i in zip(options, c, strict=True)] for c in islice(combinations, 128)])

    # Fitting. The statistics are the weighted log-density's derivatives at the parameters that the E-step used.

    def _origin(self) -> Floats:
        """What moments are taken about: the first real parameter, which is most often a location."""
        reals = (getattr(self, name) for name in self.parameter_names() if self.domain(name) is REAL)
        return next(reals, np.zeros(len(self._position[0])))

    def _recorded(self, trace: Trace, x: Floats, sums: Sums) -> Callable[[Floats], Statistics]:
        """`_sums`, for a tape."""
        family, names = traced(self, trace), self.parameter_names()
        value, gradient, hessian = family.derivatives(x, names)
        deviation = x - next((getattr(family, name) for name in names if self.domain(name) is REAL), 0.0)
        moments = [sums.of(sums.weight), *(sums.of(sums.weight * deviation, other) for other in (1.0, deviation))]
        places = {
            "value": sums.of(sums.weighted(value)),
            "slope": [sums.of(sums.weighted(slope)) for slope in gradient],
            "steepness": [sums.of(abs(sums.weighted(slope))) for slope in gradient],
            "hessian": [[sums.of(sums.weighted(bend)) for bend in row] for row in hessian],
        }
        return lambda totals: {"moments": totals.T[moments]} | picked(places, totals)

    def _row_sums(self, x: Floats, rows: Ints, weights: Floats) -> Statistics:
        return self._sums(x[rows], weights)

    def _sums(self, x: Floats, weights: Floats) -> Statistics:
        used = ~np.isnan(x) & weights.any(1)
        x, weights = (x[used, None], weights[used]) if used.any() else (np.ones((1, 1)), 0 * weights[:1])
        value, gradient, hessian = self.derivatives(x, self.parameter_names())
        deviation = x - self._origin()
        return {
            "moments": np.einsum("pnk,nk->pk", np.stack([np.ones_like(deviation), deviation, deviation**2]), weights),
            "value": np.einsum("nk,nk->k", np.where(np.isfinite(value), value, 0.0), weights),
            "slope": np.einsum("pnk,nk->kp", gradient, weights),
            "steepness": np.einsum("pnk,nk->kp", np.abs(gradient), weights),
            "hessian": np.einsum("pqnk,nk->kpq", hessian, weights),
        }

    def statistics(self, prepared: Any, sums: list[Statistics]) -> Statistics:
        return self._centred(self._sums(prepared.values, sums[0]) if self.discrete else sums[0])

    def _centred(self, sums: Statistics) -> Statistics:
        """The parameters that the sums were taken at add too, so they come with a count to divide by."""
        return sums | {"centres": self._position[0], "origins": self._origin(), "blocks": 1}

    @cached_property
    def _position(self) -> tuple[Floats, Bools]:
        """(K, P) link coordinates, with zero for a parameter on its boundary, and the entries that may move."""
        links = links_of(self)
        return np.where(np.isfinite(links), links, 0.0), movable(self, links)

    def _local_model(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """The move since the E-step, the slope here, and the curvature of a concave quadratic stand-in."""
        links, free = self._position
        curvature = trusted_curvature(self, stats["slope"], stats["hessian"], free, self._least(stats))
        move = links - stats["centres"] / stats["blocks"]
        return move, stats["slope"] - (curvature @ move[:, :, None])[:, :, 0], curvature

    def _least(self, stats: Statistics) -> Floats:
        """Where a log-density has a kink, as Laplace's does, the mean size of the slopes still gives its curvature."""
        return ratio(stats.get("steepness", stats["slope"]) ** 2, stats["moments"][0][:, None])

    def expected(self, stats: Statistics) -> float:
        move, slope, _ = self._local_model(stats)
        return float((move * (stats["slope"] + slope)).sum() / 2)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        slopes = _by_name(self, self._local_model(stats)[1].T)
        return {(name,): ratio(g, interval(self, name).slope(getattr(self, name))) for name, g in slopes.items()}

    def closed_form(self, stats: Statistics) -> Self | None:
        _, slope, curvature = self._local_model(stats)
        # A state that has shrunk onto a point stays as it is, where it would otherwise shrink for ever.
        sound = ~self._on_a_point(stats)[:, None]
        if is_tied(self):
            sound = np.hstack([tied_maximum(self, name, 1.0 * sound) > 0 for name in self.parameter_names()])
        return stepped(self, newton_step(self, slope, curvature, self._position[1] & sound & ~self.at_limit(slope)))

    def at_limit(self, slope: Floats) -> Bools:
        """(K, P): the entries that should go no further along the (K, P) `slope`."""
        return np.zeros(slope.shape, bool)

    def moments(self, stats: Statistics) -> Moments:
        weight, first, second = stats["moments"][:, :, None]
        shift = ratio(first, weight)
        return weight, stats["origins"][:, None] / stats["blocks"] + shift, ratio(second, weight) - shift**2

    def _on_a_point(self, stats: Statistics) -> Bools:
        """The state's rows are all alike, and its density has followed them by growing tall."""
        if self.discrete:
            return np.zeros(len(stats["slope"]), bool)
        weight, _, variance = moments = self.moments(stats)
        tall = ratio(stats["value"][:, None], weight) > -np.log(1e-4 * data_scale(stats.get("whole") or moments))
        unresolved = variance * weight <= 1e-13 * stats["moments"][2, :, None]
        narrow = on_a_point(*moments, variance, stats.get("whole")) | unresolved
        return (narrow & tall & (weight > 1e-6))[:, 0]

    def collapsed(self, stats: Statistics) -> Bools | None:
        return None if self.discrete else self._on_a_point(stats)


def _by_name(family: Scalar, values: Floats) -> dict[str, Any]:
    return dict(zip(family.parameter_names(), values, strict=True))
