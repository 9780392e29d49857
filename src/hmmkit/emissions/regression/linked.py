"""Any scalar family whose parameters are linear in regressors on the scale of their links.

P counts the family's parameters and F the regressors of them all. The statistics are the weighted log-density's
gradient and Hessian in the F slopes and the P intercepts, the latter taken at the origin, where they are well
conditioned. They define a quadratic stand-in for the expected log-likelihood that has its exact gradient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement, compress
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, add_statistics, log, ratio
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import REAL
from hmmkit.core.terms import Computed, Term
from hmmkit.core.tracing.tape import Recipe, Sums, Tape, picked
from hmmkit.core.tracing.traced import Trace
from hmmkit.emissions.base.links import Derivatives, interval, shifted, structure_of, traced
from hmmkit.emissions.base.newton import LONGEST_STEP
from hmmkit.emissions.regression.canonical import canonical_derivatives, canonical_logpdf, is_canonical
from hmmkit.emissions.regression.steps import is_free, newton_step, uphill

# A state whose rows have a density this many times that of the whole data has shrunk onto its curve.
COLLAPSED_DENSITY = 1e7
# Rows x states in a block, whose temporary arrays then stay in the cache.
BLOCK_CELLS = 2**15
# A tape has steps for every pair of regressors, so more than this many are left to NumPy's matrix products.
MOST_TAPED = 64
# Without the sums, a tape is seldom played twice. With more regressors than this, one playing does not repay recording.
MOST_TAPED_ONCE = 4


class Design(NamedTuple):
    z: Floats  # (T, F + 1): the regressors and then the response. A row that holds a NaN gives no evidence.
    own: Any  # the response as the family packs it
    trials: Floats | None  # (T,), for a family that reads them from a column


@dataclass(frozen=True, eq=False)
class Linked:
    family: Any  # the values of the parameters that have no regressors are read from here
    regressed: tuple[int, ...]
    intercepts: Floats  # (K, P), infinite for a parameter on its boundary
    slopes: Floats  # (K, F)
    owner: Ints  # (F,), the parameter that each regressor acts on
    origin: Floats  # (F,)

    @cached_property
    def _belongs(self) -> Floats:
        """(F, P)"""
        return (self.owner[:, None] == np.arange(self.intercepts.shape[1])) * 1.0

    @cached_property
    def _at_origin(self) -> Floats:
        return self.intercepts + (self.slopes * self.origin) @ self._belongs

    @cached_property
    def _coefficients(self) -> Floats:
        return np.concatenate([self.slopes, np.where(np.isfinite(self._at_origin), self._at_origin, 0.0)], axis=1)

    def links(self, x: Floats) -> dict[int, Floats]:
        """(n, K) for each regressed parameter. Rows come last in memory, so that NumPy's inner loops are long."""
        x, own = np.subtract(x.T, self.origin[:, None], order="C"), {j: self.owner == j for j in self.regressed}
        return {j: (self.slopes[:, own[j]].dot(x[own[j]]) + self._at_origin[:, j, None]).T for j in self.regressed}

    def _with_links(self, links: dict[int, Floats], trials: Any = None) -> Any:
        names = self.family.parameter_names()
        values = {names[j]: interval(self.family, names[j]).unlink(link) for j, link in links.items()}
        return self.family.with_values(**values, **({} if trials is None else {"trials": trials}))

    @cached_property
    def typical(self) -> Any:
        """The family at the origin."""
        return self._with_links({j: self._at_origin[:, j] for j in self.regressed})

    def family_at(self, prepared: Design, rows: Ints) -> Any:
        """The family with (n, K) values of its regressed parameters."""
        trials = None if prepared.trials is None else prepared.trials[rows, None]
        return self._with_links(self.links(prepared.z[rows, :-1]), trials)

    def each_row(self, prepared: Design, rows: Ints, method: str, *arguments: Any) -> Floats:
        """(n, K) results of a method of the family. Each pair of a row and a state is put to it as a state."""
        family, shape = self.family_at(prepared, rows), (len(rows), len(self.slopes))
        names = (*family.parameter_names(), *["trials"][: prepared.trials is not None])
        flat = family.with_values(**{name: np.broadcast_to(getattr(family, name), shape).ravel() for name in names})
        spread = (np.broadcast_to(a, shape).reshape(1, -1) if np.ndim(a) else a for a in arguments)
        return np.reshape(getattr(flat, method)(*spread), shape)

    def draw(self, x: Floats, states: Ints, trials: Any, rng: np.random.Generator) -> Any:
        with np.errstate(over="ignore"):
            each, links = np.arange(len(states)), self.links(x)
            family = self._with_links({j: link[each, states] for j, link in links.items()})
        others = (name for j, name in enumerate(family.parameter_names()) if j not in links)
        family = family.with_values(**{name: getattr(family, name)[states] for name in others})
        data = None if trials is None else Sequences({family.trials: trials})
        try:
            return family.draw_given(each, rng, data)
        except ValueError as error:
            raise ModelError(
                f"the regression leaves the range that can be drawn from ({error}); it may explode"
            ) from None

    def terms(self, prepared: Design) -> list[Term]:
        values = partial(self.values, prepared)
        return [Computed(values, partial(self.sums, prepared), partial(self._tape, prepared, values))]

    def _tape(self, prepared: Design, values: Any, with_sums: bool) -> Tape | None:
        most = MOST_TAPED if with_sums else MOST_TAPED_ONCE
        if len(self.owner) > most or (structure := structure_of(self.family)) is None:
            return None
        key, recorders = (structure, self.regressed, *self.owner), (self._density, self._recorded)
        recipe = Recipe(prepared.z, key, values, self._table, *(partial(each, prepared) for each in recorders))
        return recipe.taped(with_sums)

    @cached_property
    def _table(self) -> Floats:
        """A tape's coefficients: each parameter, or its link at the origin; then the slopes; then the origin."""
        names = enumerate(self.family.parameter_names())
        own = (self._at_origin[:, j] if j in self.regressed else getattr(self.family, name) for j, name in names)
        return np.column_stack([*own, self.slopes, np.broadcast_to(self.origin, self.slopes.shape)])

    def _logpdf(self, y: Floats, links: dict[int, Any], trials: Any) -> Any:
        if is_canonical(self.family):
            return canonical_logpdf(self.family, y, links[0], trials)
        return self._with_links(links, trials).logpdf(y)

    def _derivatives(self, y: Floats, links: dict[int, Any], trials: Any) -> Derivatives:
        if is_canonical(self.family):
            return canonical_derivatives(self.family, y, links[0], trials)
        return self._with_links(links, trials).derivatives(y, self.family.parameter_names())

    def _traced(self, prepared: Design, trace: Trace, z: Floats) -> tuple["Linked", list[Any], Any]:
        """With a traced family; the regressors less the origin; and the arguments of `_logpdf`."""
        size, count = len(self.owner), self.intercepts.shape[1]
        x = [z[:, f, None] - trace.coefficient(count + size + f) for f in range(size)]
        parts = [trace.coefficient(count + f) * x[f] for f in range(size)]
        links = {j: sum(compress(parts, self.owner == j), trace.coefficient(j)) for j in self.regressed}
        trace.links.update(link.n for link in links.values())
        # A row with no number of trials has no response, and so counts for nothing.
        trials = None if prepared.trials is None else np.fmax(prepared.trials[:, None], z[:, -1:])
        return replace(self, family=traced(self.family, trace)), x, (z[:, -1:], links, trials)

    def _density(self, prepared: Design, trace: Trace, z: Floats) -> Any:
        twin, _, arguments = self._traced(prepared, trace, z)
        return twin._logpdf(*arguments)

    def _recorded(self, prepared: Design, trace: Trace, z: Floats, sums: Sums) -> Callable[[Floats], Statistics]:
        """`sums`, for a tape."""
        twin, x, arguments = self._traced(prepared, trace, z)
        value, first, second = twin._derivatives(*arguments)
        u, terms = [*x, 1.0, trace.held(z[:, -1:])], list(zip(*self._columns_and_owners, strict=True))

        def outer(weighted: Any, a: int, b: int) -> int:
            return sums.of(weighted * u[max(a, b)], u[min(a, b)])

        nothing = sums.of(trace.held(0.0))
        places = {
            "value": nothing if self.family.discrete else sums.of(sums.weighted(value)),
            "slope": [sums.of(sums.weighted(first[i]), u[a]) for a, i in terms],
            "hessian": [[outer(sums.weighted(second[i][j]), a, b) for b, j in terms] for a, i in terms],
            "steepness": [
                sums.of(abs(sums.weighted(d))) if real else nothing for d, real in zip(first, self._real, strict=True)
            ],
            "moments": [[outer(sums.weight, a, b) for b in range(len(u))] for a in range(len(u))],
        }
        return partial(picked, places)

    def row_logpdf(self, z: Floats) -> Floats:
        family, y = self.family, z.item(-1)
        uncounted = family.discrete and not (y % 1 == 0 and 0 <= y <= getattr(family, "trials", 2**52))
        if uncounted or (family.support and np.any(family.support.excludes(z[-1]))):
            return np.full(len(self.slopes), np.nan)
        links = self._at_origin + (self.slopes * (z[:-1] - self.origin)).dot(self._belongs)
        return self._logpdf(z[None, -1:], {j: links[None, :, j] for j in self.regressed}, None)[0]

    def _blocks(self, prepared: Design, rows: Ints) -> Iterator[tuple[Any, Floats, Any]]:
        """The rows that give evidence: their positions in `rows`, their z, and their numbers of trials."""
        step = max(BLOCK_CELLS // len(self.slopes), 256)
        for begin in range(0, len(rows), step):
            places: Any = slice(begin, begin + step)
            z = prepared.z.take(rows[places], 0)
            if np.isnan(z).any():
                whole = np.flatnonzero(~np.isnan(z @ np.ones(z.shape[1])))
                places, z = begin + whole, z.take(whole, 0)
            if len(z):
                yield (
                    places,
                    np.asfortranarray(z),
                    None if prepared.trials is None else prepared.trials[rows[places], None],
                )

    @np.errstate(all="ignore")
    def values(self, prepared: Design, rows: Ints) -> Floats:
        values = np.zeros((len(rows), len(self.slopes)))
        for places, z, trials in self._blocks(prepared, rows):
            values[places] = np.fmax(self._logpdf(z[:, -1:], self.links(z[:, :-1]), trials), -np.inf)
        return values

    @np.errstate(all="ignore")
    def sums(self, prepared: Design, rows: Ints, weights: Floats) -> Statistics:
        blocks = [(z, trials, weights[places]) for places, z, trials in self._blocks(prepared, rows)]
        nothing = (
            np.append(self.origin, 1.0)[None],
            None if prepared.trials is None else np.ones((1, 1)),
            0 * weights[:1],
        )
        return reduce(add_statistics, (self._block_sums(*block) for block in blocks or [nothing]))

    def _block_sums(self, z: Floats, trials: Any, weights: Floats) -> Statistics:
        names, (n_states, size), links = self.family.parameter_names(), self.slopes.shape, self.links(z[:, :-1])
        found = self._derivatives(z[:, -1:], links, trials)
        weights = np.ascontiguousarray(weights.T)
        value, first, second = (weights * np.asarray(array).mT for array in found)
        for array in (value, first, second):
            # A row that a state cannot emit has no weight there, and must not spoil the sums.
            if not np.isfinite(array.sum()):
                array[~np.isfinite(array)] = 0
        u = np.vstack([z.T[:-1] - self.origin[:, None], np.ones(len(z)), z[:, -1]])
        own = [np.append(np.flatnonzero(self.owner == j), size) for j in range(len(names))]
        place = [np.append(columns[:-1], size + j) for j, columns in enumerate(own)]
        slope, hessian = np.zeros((n_states, size + len(names))), np.zeros((n_states, *[size + len(names)] * 2))
        for i, j in combinations_with_replacement(range(len(names)), 2):
            block = _outer_sums(u[own[i]], second[i, j], u[own[j]])
            hessian[:, place[i][:, None], place[j]], hessian[:, place[j][:, None], place[i]] = block, block.mT
            if i == j:
                slope[:, place[i]] = first[i] @ u[own[i]].T
        steepness, moments = np.abs(first).sum(2).T, _outer_sums(u, weights, u)
        return {"value": value.sum(1), "slope": slope, "hessian": hessian, "steepness": steepness, "moments": moments}

    def statistics(self, sums: list[Statistics]) -> Statistics:
        """The coefficients that the sums were taken at add too, so they come with a count to divide by."""
        return sums[0] | {"centres": self._coefficients, "blocks": 1}

    @cached_property
    def _columns_and_owners(self) -> tuple[Ints, Ints]:
        """For each coefficient: its regressor, of which the intercepts' comes last, and its parameter."""
        size, count = len(self.owner), self.intercepts.shape[1]
        return np.minimum(np.arange(size + count), size), np.append(self.owner, np.arange(count))

    def _spread(self, stats: Statistics) -> Floats:
        """(K, F + P, F + P): the mean square change in each link is this form in a change of the coefficients."""
        column, owner = self._columns_and_owners
        moments = stats["moments"][:, column[:, None], column] * (owner[:, None] == owner)
        return ratio(moments, stats["moments"][:, -2:-1, -2:-1])

    @cached_property
    def _real(self) -> Bools:
        return np.array([self.family.domain(name) is REAL for name in self.family.parameter_names()])

    def _local_model(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """The move since the E-step, the slope here, and a curvature that is never negative."""
        size, curvature = len(self.owner), -stats["hessian"]
        # Where a log-density has a kink, as Laplace's does, the mean size of the slopes still gives the curvature.
        least = ratio(stats["steepness"] ** 2, stats["moments"][:, -2, -2:-1]) * self._real
        lacking = np.maximum(least - np.abs(curvature.diagonal(0, 1, 2)[:, size:]), 0)
        lacking = np.concatenate([lacking[:, self.owner], lacking], axis=1)
        curvature = uphill(curvature + lacking[:, :, None] * self._spread(stats))
        move = self._coefficients - stats["centres"] / stats["blocks"]
        return move, stats["slope"] - (curvature @ move[:, :, None])[:, :, 0], curvature

    def expected(self, stats: Statistics) -> float:
        move, slope, _ = self._local_model(stats)
        return float((move * (stats["slope"] + slope)).sum() / 2)

    def gradient(self, stats: Statistics) -> tuple[Floats, Floats]:
        """In the intercepts and the slopes."""
        by_slope, by_intercept = np.split(self._local_model(stats)[1], [len(self.owner)], axis=1)
        return by_intercept, by_slope + by_intercept[:, self.owner] * self.origin

    def updated(self, stats: Statistics, numbers: Ints) -> "Linked":
        """One Newton step. `numbers` are the `slots` of the slopes and then of the intercepts."""
        size, (_, slope, curvature) = len(self.owner), self._local_model(stats)
        limited = self.typical.at_limit(slope[:, size:]) & ~self._belongs.any(0)
        stopped = np.pad(limited | ~np.isfinite(self.intercepts), ((0, 0), (size, 0))) | self.collapsed(stats)[:, None]
        # An intercept that is fixed or tied is so at zero, not at the origin.
        bound = np.array([not is_free(column) for column in numbers[:, size:].T])
        numbers = np.where(np.isin(numbers, numbers[stopped]), -1, numbers)
        frame = np.eye(slope.shape[1])
        frame[size:, :size] = self._belongs.T * self.origin * bound[:, None]
        step = newton_step(numbers, slope @ frame, frame.T @ curvature @ frame)
        move = step @ frame.T
        squares = move * (self._spread(stats) @ move[:, :, None])[:, :, 0]
        reach = np.sqrt(np.abs(squares[:, :size] @ self._belongs + squares[:, size:]) * ~self._real).max(1)
        # Tied states must shorten their steps alike.
        reach = reach[:, None] if is_free(numbers[numbers >= 0]) else reach.max()
        step /= np.maximum(reach / LONGEST_STEP, 1)
        rise = step[:, size:] - (step[:, :size] * self.origin) @ self._belongs * ~bound
        names = self.family.parameter_names()
        moves = {name: rise[:, j] for j, name in enumerate(names) if j not in self.regressed}
        family, slopes = shifted(self.family, moves), self.slopes + step[:, :size]
        return replace(self, family=family, intercepts=self.intercepts + rise, slopes=slopes)

    def collapsed(self, stats: Statistics) -> Bools:
        weight, (count, total, square) = (
            stats["moments"][:, -2, -2],
            stats["moments"].sum(0)[[-2, -2, -1], [-2, -1, -1]],
        )
        if self.family.discrete or not count:
            return np.zeros(len(weight), bool)
        sd = np.sqrt(max(square / count - (total / count) ** 2, 1e-16 * square / count, 1e-300))
        return (ratio(stats["value"], weight) > log(COLLAPSED_DENSITY / sd)) & (weight > 1e-6)


def _outer_sums(left: Floats, weights: Floats, right: Floats) -> Floats:
    """(K, A, B) from (A, n), (K, n) and (B, n)."""
    return (weights[:, None] * left) @ right.T
