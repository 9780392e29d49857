"""What ZeroInflated and Mixture share: they hold other families, and pass most questions on to them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Path
from hmmkit.core.parameters.space import maximise
from hmmkit.core.protocols import Chain, Emission
from hmmkit.core.term_values import term_sums, term_values
from hmmkit.core.terms import Mixed, Table, Term
from hmmkit.emissions.by_column import ByColumn, any_collapsed, names_in


def checked_family(wrapper: str, family: Any) -> Emission:
    if not isinstance(family, Emission):
        raise ModelError(f"{wrapper} must be given a family, such as Gamma(), not {family!r:.80}")
    if family.memory:
        raise ModelError(f"{wrapper} cannot hold a family whose density depends on earlier states")
    return family


class Wrapper(Emission):
    """Each row comes from one of a few branches. The statistics are the branches' (K, M) `counts`, and those of the
    `inner` families."""

    def inner(self) -> list[tuple[Path, Any]]:
        return list(self.children())

    def with_inner(self, families: list[Any]) -> Self:
        raise NotImplementedError

    def own_expected(self, counts: Floats) -> float:
        raise NotImplementedError

    def own_gradient(self, counts: Floats) -> dict[Path, Any]:
        raise NotImplementedError

    def own_update(self, counts: Floats) -> Self:
        raise NotImplementedError

    def blend(self, rng: np.random.Generator, states: Ints, draws: list[Any]) -> Any:
        """Choose each row's branch. `draws` holds a row from every inner family for each of the `states`."""
        raise NotImplementedError

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(family) for _, family in self.inner()]

    def _paired(self, stats: Statistics, floors: bool = False) -> Iterator[tuple[Path, Any, Statistics]]:
        return ((path, family, own) for (path, family), own in zip(self.inner(), stats["inner"], strict=True))

    @property
    def discrete(self) -> bool:
        return all(self.each(is_discrete))

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return next(filter(None, self.each(lambda family: family.column_names)), None)

    def covariate_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, family in self.inner() for name in family.covariate_names()))

    def among(self, modelled: tuple[str, ...], own: tuple[str, ...]) -> Self:
        return self.with_inner(self.each(lambda family: family.among(modelled, own)))

    def for_chain(self, chain: Chain) -> Self:
        return self.with_inner(self.each(lambda family: family.for_chain(chain)))

    def adapted(self, columns: Columns) -> Self:
        return self.with_inner(self.each(lambda family: family.adapted(columns)))

    def expected(self, stats: Statistics) -> float:
        return self.own_expected(stats["counts"]) + sum(family.expected(own) for _, family, own in self._paired(stats))

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        return self.own_gradient(stats["counts"]) | {
            prefix + path: value
            for prefix, family, own in self._paired(stats)
            for path, value in family.gradient(own).items()
        }

    def update(self, stats: Statistics) -> Self:
        if any(mark.prior not in (None, "dirichlet") for mark in self.constraints.values()):
            return maximise(self, stats)
        families = [family.update(own) for _, family, own in self._paired(stats, floors=True)]
        return self.own_update(stats["counts"]).with_inner(families)

    def collapsed(self, stats: Statistics) -> Bools | None:
        return any_collapsed(family.collapsed(own) for _, family, own in self._paired(stats, floors=True))

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        return self.draw_given(states, rng, None)

    @cached_property
    def as_regression(self) -> Any:
        """What draws the rows one after another, if this holds a regression, whose lags must see the blended rows."""
        held = self.each(lambda family: getattr(family, "as_regression", family if hasattr(family, "uses") else None))
        if any(family.look_back and own is None for (_, family), own in zip(self.inner(), held, strict=True)):
            raise ModelError(f"{type(self).__name__} can draw from lags only in a Regression, as in '~ lag(y)'")
        return _InTurn(self, held) if any(own is not None for own in held) else None

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Any:
        if not self.look_back:
            return self.blend(rng, states, self.each(lambda family: family.draw_given(states, rng, data)))
        from hmmkit.emissions.regression.paths import simulated  # only a model with formulas pays for them

        name = self.as_regression.own_name
        return simulated({name: self.as_regression}, {}, states, rng, data)[name]

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Any:
        if not self.look_back or states.shape[1] == 1:
            return self.blend(rng, states, self.each(lambda family: family.draw_ahead(states, rng, past, future)))
        from hmmkit.emissions.regression.paths import continued

        name = self.as_regression.own_name if past.data.names is None else (past.keys or ())[0]
        return continued({name: self.as_regression}, {}, states, rng, past, future)[name]

    def scalars(self) -> list[Any]:
        """The inner families, if each has a law of its own that needs no covariates."""
        if self.covariate_names() or not all(self.each(lambda family: hasattr(family, "cdf"))):
            raise NotImplementedError
        return self.each(lambda family: family)


class _InTurn:
    """A wrapper, in the form in which regression.paths draws from a regression. `held` has None for other families."""

    def __init__(self, wrapper: Wrapper, held: list[Any]) -> None:
        self.wrapper, self.held, self.look_back = wrapper, held, wrapper.look_back
        regressions = [own for own in held if own is not None]
        self.uses = tuple(dict.fromkeys(use for own in regressions for use in own.uses))
        self.family, self.own_name, self.modelled = attrgetter("family", "own_name", "modelled")(regressions[0])

    def branches(self, states: Ints, rng: np.random.Generator, leaves: list[Any]) -> Floats:
        """As in a Regression. The choice of a branch does not depend on earlier rows, so it is made beforehand."""
        draws = [
            np.outer(family.draw(states, rng), [1.0, 0.0]) if own is None else own.branches(states, rng, leaves)
            for (_, family), own in zip(self.wrapper.inner(), self.held, strict=True)
        ]
        return self.wrapper.blend(rng, states, draws)

    def draw_at(self, inputs: Any, states: Ints, trials: Any, rng: np.random.Generator) -> Any:
        draws = [
            family.draw(states, rng) if own is None else own.draw_at(inputs, states, trials, rng)
            for (_, family), own in zip(self.wrapper.inner(), self.held, strict=True)
        ]
        return self.wrapper.blend(rng, states, draws)


def _by_entry(term: Mixed) -> tuple[Mixed, Ints, Ints] | None:
    """For branches that are short tables of the same codes: the term on each entry, the entries, and the codes."""
    tables = [branch[0] for branch in term.branches if len(branch) == 1 and type(branch[0]) is Table]
    if len(tables) < len(term.branches) or any(table.codes is not tables[0].codes for table in tables):
        return None
    if len({len(table.values) for table in tables}) > 1 or 4 * len(tables[0].values) > len(tables[0].codes):
        return None
    entries = np.arange(len(tables[0].values))
    return Mixed(tuple([Table(entries, table.values)] for table in tables), term.log_weights), entries, tables[0].codes


def quickest(term: Mixed) -> Term:
    """Counts are mixed once for each distinct count, not for each row."""
    if (found := _by_entry(term)) is None:
        return term
    return Table(found[2], read_only(term_values(*found[:2])))


def mixed_sums(term: Mixed, sums: Statistics) -> Statistics:
    """The term's own sums, from those of its `quickest` form."""
    return sums if (found := _by_entry(term)) is None else term_sums(*found[:2], sums)


def is_discrete(family: Any) -> bool:
    """A regression is as discrete as the family that it holds."""
    return bool(getattr(family, "discrete", False) or getattr(getattr(family, "family", None), "discrete", False))


def kinds_of_value(family: Any, names: tuple[Any, ...]) -> tuple[str, ...]:
    """For each column, where the law has probabilities and where densities. The two cannot be added."""
    if isinstance(family, ByColumn):
        return tuple(kind for key, own in family.items() for kind in kinds_of_value(own, names_in(key)))
    if hasattr(family, "components"):
        return kinds_of_value(family.families[0], names)
    inflated = isinstance(family, Wrapper)
    return ("counts" if is_discrete(family) else "inflated" if inflated else "continuous",) * len(names)


def along_states(values: Floats, like: Floats) -> Floats:
    """(K,) values, shaped to multiply an array whose first axis is the state."""
    return values.reshape(-1, *[1] * (np.ndim(like) - 1))
