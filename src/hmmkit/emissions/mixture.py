"""A mixture of families inside each state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import is_
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, log, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Mixed, Term
from hmmkit.emissions.base.quadrature import bisected
from hmmkit.emissions.base.replaced import Replaced
from hmmkit.emissions.base.support import Tabulated
from hmmkit.emissions.base.wrapper import Wrapper, along_states, checked_family, kinds_of_value, mixed_sums, quickest
from hmmkit.emissions.by_column import as_emission

MOST_COMPONENTS = 1024
FEW_ROWS = 3.5


@dataclass(frozen=True)
class Mixture(Wrapper):
    """In state k a row comes from `families[m]` with probability `weights[k, m]`.

    Give a list of families, each with a value for every state, or one template and the number of `components`. A
    family may be a dict of them by column; one component then gives the whole row.
    """

    families: Any
    components: int | None = None
    weights: Simplex = None

    def settle(self) -> None:
        listed = isinstance(self.families, list | tuple)
        count = self.components
        if count is None:
            count = len(self.families) if listed else None if self.weights is None else (0, *self.weights.shape)[-1]
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 1 <= count <= MOST_COMPONENTS:
            raise ModelError(f"components must be a whole number from 1 to {MOST_COMPONENTS}, not {count!r:.80}")
        families = tuple(
            checked_family("Mixture", as_emission(f)) for f in (self.families if listed else [self.families] * count)
        )
        if len(families) != count:
            raise ModelError(f"components is {count}, but {len(families)} families are given")
        if not listed and count > 1 and not families[0].open_parameters():
            raise ModelError(
                "copies of one complete family would be all alike; give a list with one for each component"
            )
        if len({family.column_names for family in families} - {None}) > 1:
            raise ModelError("the mixture's families must all model the same columns, in the same order")
        names = next(filter(None, (family.column_names for family in families)), (None,))
        for kinds in map(set, zip(*(kinds_of_value(family, names) for family in families), strict=True)):
            if kinds == {"inflated", "continuous"}:
                raise ModelError(
                    "only some components are ZeroInflated; inflate them all, or write ZeroInflated(Mixture(...))"
                )
            if len(kinds) > 1:
                raise ModelError(
                    "a Mixture cannot join counts with continuous values; for exact zeros, use ZeroInflated"
                )
        self.__dict__.update(families=families, components=int(count))
        sizes = {family.n_states for family in families} - {None}
        if len(sizes) > 1:
            raise ModelError(f"the mixture's families differ in their number of states: {sorted(map(str, sizes))}")
        if self.weights is not None and (
            self.weights.ndim != 2 or self.weights.shape[1] != count or sizes - {len(self.weights)}
        ):
            wanted = f"({next(iter(sizes), 'K')}, {count})"
            raise ModelError(f"weights has shape {self.weights.shape}; it must be states x components, {wanted}")
        if self.weights is not None:
            self.hold_zeros("weights")

    def with_inner(self, families: list[Any]) -> Self:
        return self.with_values(families=tuple(families))

    def prepare(self, columns: Columns) -> list[Any]:
        packed = self.each(lambda family: family.prepare(columns))
        usable = self.usable(packed)
        if not usable.all() and any((family.usable(own) != usable).any() for family, own in self._with(packed)):
            # A component that lacks its lags has no density to set against the others', so the value says nothing.
            kept = Replaced.keeping(columns, usable)
            packed = self.each(lambda family: family.prepare(kept))
        # Counts are tabulated in one way whatever their family, and `quickest` must see that they are.
        return [packed[0]] * len(packed) if all(type(own) is Tabulated for own in packed) else packed

    def _with(self, pieces: list[Any]) -> Iterator[tuple[Any, Any]]:
        return zip(self.families, pieces, strict=True)

    def usable(self, prepared: list[Any]) -> Any:
        return reduce(np.logical_and, (family.usable(own) for family, own in self._with(prepared)))

    def _mixed(self, prepared: list[Any]) -> Mixed:
        return Mixed(tuple(family.terms(own) for family, own in self._with(prepared)), read_only(log(self.weights)))

    def terms(self, prepared: list[Any]) -> list[Term]:
        return [quickest(self._mixed(prepared)) if type(prepared[0]) is Tabulated else self._mixed(prepared)]

    def statistics(self, prepared: list[Any], sums: list[Statistics]) -> Statistics:
        counts, branches = mixed_sums(self._mixed(prepared), sums[0]) if type(prepared[0]) is Tabulated else sums[0]
        paired = zip(self.families, prepared, branches, strict=True)
        return {"counts": counts, "inner": [family.statistics(own, branch) for family, own, branch in paired]}

    def _paired(self, stats: Statistics, floors: bool = False) -> Iterator[tuple[Path, Any, Statistics]]:
        """With `floors`, components of one kind are told each other's moments, since a floor follows the whole data."""
        paired, found = list(super()._paired(stats)), dict[type, list[Any]]()
        for _, family, own in paired:
            if floors and isinstance(own, dict) and "moments" in own and hasattr(family, "moments"):
                found.setdefault(type(family), []).append(family.moments(own))
        whole = {kind: tuple(map(np.concatenate, zip(*moments, strict=True))) for kind, moments in found.items()}
        return ((path, f, own | {"whole": whole[type(f)]} if type(f) in whole else own) for path, f, own in paired)

    def own_expected(self, counts: Floats) -> float:
        return weighted_log_sum(counts, self.weights)

    def own_gradient(self, counts: Floats) -> dict[Path, Any]:
        return {("weights",): ratio(counts, self.weights)}

    def own_update(self, counts: Floats) -> Self:
        return self.with_values(weights=self.best_law("weights", counts))

    def collapsed(self, stats: Statistics) -> Bools | None:
        """Two or three rows that happen to lie close together also give a component a false peak of likelihood."""
        if (found := super().collapsed(stats)) is None:
            return None
        counts = stats["counts"]
        free = np.array(self.each(lambda family: not any(o.constraints for _, o, _ in family.parameters())))
        return found | (((counts > 0.5) & (counts < FEW_ROWS) & free).any(1) & (counts.sum(1) > 10 * FEW_ROWS))

    def features(self, prepared: list[Any], rows: Ints) -> Floats:
        return self.families[0].features(prepared[0], rows)

    def guess(self, prepared: list[Any], rows: Ints, weights: Floats) -> Self:
        shares = _split(self.features(prepared, rows), weights, len(self.families))
        paired = zip(self.families, prepared, shares, strict=True)
        families = [family.guess(own, rows, weights * share) for family, own, share in paired]
        totals = (weights * shares).sum(1).T + 1
        return self.filled(weights=totals / totals.sum(1, keepdims=True)).with_inner(families)

    def _averaged(self, values: list[Floats], axis: int = 0) -> Floats:
        """Over components, of arrays whose `axis` is the state."""
        moved = (np.moveaxis(value, axis, 0) for value in values)
        total = sum(along_states(weight, value) * value for weight, value in zip(self.weights.T, moved, strict=True))
        return np.moveaxis(np.asarray(total), 0, axis)

    def logpdf(self, x: Floats) -> Floats:
        """(n, K) for (n, 1) values, if the components are Scalars."""
        return np.logaddexp.reduce(np.array(self.each(lambda family: family.logpdf(x))) + log(self.weights.T)[:, None])

    def cdf(self, x: Floats) -> Floats:
        return self._averaged([family.cdf(x) for family in self.scalars()], -np.ndim(self.families[0].average()))

    def quantile(self, q: Any) -> Floats:
        each = np.array([family.quantile(q) for family in self.scalars()])
        return bisected(self.cdf, q, each.min(0) - self.discrete, each.max(0), self.discrete)

    @property
    def resultant(self) -> Any:
        """For angles, as in their families. Anything else has no such attribute."""
        return self._averaged(self.each(lambda family: family.resultant))

    def average(self) -> Floats:
        if hasattr(self, "resultant"):
            return np.angle(self.resultant)
        return self._averaged(self.each(lambda family: family.average()))

    def average_given(self, prepared: list[Any], rows: Ints) -> Floats:
        if hasattr(self, "resultant"):
            return super().average_given(prepared, rows)
        return self._averaged([family.average_given(own, rows) for family, own in self._with(prepared)], 1)

    def cumulative(self, prepared: list[Any], rows: Ints) -> tuple[Floats, Floats]:
        below, through = zip(*(family.cumulative(own, rows) for family, own in self._with(prepared)), strict=True)
        upper = self._averaged(list(through), 1)
        return upper if all(map(is_, below, through)) else self._averaged(list(below), 1), upper

    def sort_key(self) -> Floats | None:
        keys = self.each(lambda family: family.sort_key())
        return None if any(key is None for key in keys) else self._averaged(keys)

    def blend(self, rng: np.random.Generator, states: Ints, draws: list[Any]) -> Any:
        chosen = (rng.random((*states.shape, 1)) > self.weights.cumsum(1)[states][..., :-1]).sum(-1)
        picked = chosen, *np.indices(states.shape)
        if isinstance(draws[0], dict):
            return {name: np.array([own[name] for own in draws])[picked] for name in draws[0]}
        return np.array(draws)[picked]


def _split(features: Floats, weights: Floats, count: int) -> Floats:
    """(M, n, K): each state's rows, dealt out to its components by a few rounds of weighted k-means.

    The rounds begin from equal slices along the state's widest direction.
    """
    x = np.nan_to_num(features - np.nan_to_num(np.fmax.reduce(features)))
    x = np.column_stack([ratio(x - x.mean(0), x.std(0)), np.zeros(len(x))])
    seen, shares = ~np.isnan(features).all(1), np.empty((count, *weights.shape))
    for state, weight in enumerate(weights.T * seen + 1e-12):
        centred = x - weight @ x / weight.sum()
        order = np.argsort(centred @ np.linalg.eigh(centred.T @ (centred * weight[:, None]))[1][:, -1], kind="stable")
        label = np.empty(len(x), int)
        label[order] = np.minimum(count * (weight[order].cumsum() - weight[order] / 2) / weight.sum(), count - 1)
        for _ in range(3):
            members = (label == np.arange(count)[:, None]) * weight
            centres = ratio(members @ centred, members.sum(1, keepdims=True))
            nearest = ((centres**2).sum(1) - 2 * centred @ centres.T).argmin(1)
            if np.bincount(nearest, weight, count).min() < 0.1 * weight.sum() / count:
                break
            label = nearest
        shares[:, :, state] = 0.98 * (label == np.arange(count)[:, None]) + 0.02 / count
    return shares
