"""What ZeroInflated and Mixture share: they hold other families, and pass most questions on to them."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics
from hmmkit.core.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.parts import Path
from hmmkit.core.protocols import Chain, Emission
from hmmkit.core.sequences import Sequences
from hmmkit.core.space import maximise
from hmmkit.emissions.by_column import any_collapsed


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

    def _check_no_feedback(self, steps: int) -> None:
        if self.look_back and steps > 1:
            raise ModelError(f"{type(self).__name__} cannot draw more than one row ahead from a family with lags")

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Any:
        self._check_no_feedback(len(states))
        return self.blend(rng, states, self.each(lambda family: family.draw_given(states, rng, data)))

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Any:
        self._check_no_feedback(states.shape[1])
        return self.blend(rng, states, self.each(lambda family: family.draw_ahead(states, rng, past, future)))


def is_discrete(family: Any) -> bool:
    """A regression is as discrete as the family that it holds."""
    return bool(getattr(family, "discrete", False) or getattr(getattr(family, "family", None), "discrete", False))


def along_states(values: Floats, like: Floats) -> Floats:
    """(K,) values, shaped to multiply an array whose first axis is the state."""
    return values.reshape(-1, *[1] * (np.ndim(like) - 1))
