"""A family for each named column, independent given the state."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Chain, Emission
from hmmkit.core.terms import Term
from hmmkit.emissions.base.replaced import Replaced


def names_in(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def as_emission(emission: Any) -> Emission:
    if isinstance(emission, Mapping):
        return ByColumn(tuple(emission), tuple(emission.values()))
    if not isinstance(emission, Emission):
        raise ModelError(f"emission must be a family, such as Normal(), or a dict of them by column, not {emission!r}")
    return emission


def any_collapsed(verdicts: Iterable[Bools | None]) -> Bools | None:
    known = [verdict for verdict in verdicts if verdict is not None]
    return np.logical_or.reduce(known) if known else None


@dataclass(frozen=True)
class ByColumn(Emission):
    """What a dict of families becomes. It reads like that dict: `emission["rt"].mean`."""

    names: tuple[Any, ...]
    families: tuple[Emission, ...]

    def settle(self) -> None:
        if not self.names or len(self.names) != len(self.families):
            raise ModelError("emission needs one family for each column, and at least one column")
        self.__dict__["families"] = tuple(map(as_emission, self.families))
        if len(set(self.column_names)) != len(self.column_names):
            raise ModelError(f"emission models a column twice: {self.column_names}")
        self.__dict__["families"] = tuple(
            family.among(self.column_names, names_in(key)) for key, family in self.items()
        )
        sizes = {key: family.n_states for key, family in self.items() if family.n_states is not None}
        if len(set(sizes.values())) > 1:
            raise ModelError(f"the columns' families differ in their number of states: {sizes}")

    def __getitem__(self, key: Any) -> Emission:
        return self._by_key[key]

    @cached_property
    def _by_key(self) -> dict[Any, Emission]:
        return dict(self.items())

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.column_names)}

    def __getattr__(self, name: str) -> Any:
        """The parameters of a lone column's family can be read directly."""
        items = zip(self.__dict__.get("names", ()), self.__dict__.get("families", ()), strict=True)
        owners = [key for key, family in items if name in family.parameter_names()]
        if owners and len(self) == 1:
            return getattr(self.families[0], name)
        hint = f"; it has a family for each column, so write emission[{owners[0]!r}].{name}" if owners else ""
        raise AttributeError(f"the emission has no attribute {name!r}{hint}")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(dict(self.items()))

    def keys(self) -> tuple[Any, ...]:
        return self.names

    def values(self) -> tuple[Emission, ...]:
        return self.families

    def items(self) -> Iterator[tuple[Any, Emission]]:
        return zip(self.names, self.families, strict=True)

    @cached_property
    def column_names(self) -> tuple[Any, ...]:
        return tuple(name for key in self.names for name in names_in(key))

    def covariate_names(self) -> tuple[str, ...]:
        names = (name for family in self.families for name in family.covariate_names())
        return tuple(name for name in dict.fromkeys(names) if name not in self._positions)

    def _split(self, columns: Columns) -> Iterator[tuple[Emission, Columns]]:
        for key, family in self.items():
            names = names_in(key)
            keys = names if columns.data.names is not None else tuple(self._positions[name] for name in names)
            own = Columns(columns.data, keys)
            if isinstance(columns, Replaced):
                own = Replaced(own, (columns.parts[(columns.keys or range(columns.width)).index(at)] for at in keys))
            yield family, own

    def for_chain(self, chain: Chain) -> Self:
        return self.with_values(families=tuple(family.for_chain(chain) for family in self.families))

    def adapted(self, columns: Columns) -> Self:
        return self.with_values(families=tuple(family.adapted(own) for family, own in self._split(columns)))

    def prepare(self, columns: Columns) -> list[Any]:
        return [family.prepare(own) for family, own in self._split(columns)]

    def _paired(self, pieces: list[Any]) -> Iterator[tuple[Emission, Any]]:
        return zip(self.families, pieces, strict=True)

    def usable(self, prepared: list[Any]) -> Bools:
        masks = [family.usable(own) for family, own in self._paired(prepared)]
        shapes = ((max(map(len, masks)), len(names_in(key))) for key in self.names)
        return np.hstack(list(map(np.broadcast_to, masks, shapes)))

    def terms(self, prepared: list[Any]) -> list[Term]:
        return [term for family, own in self._paired(prepared) for term in family.terms(own)]

    def statistics(self, prepared: list[Any], sums: list[Statistics]) -> list[Statistics]:
        rest = iter(sums)
        return [
            family.statistics(own, [next(rest) for _ in family.terms(own)]) for family, own in self._paired(prepared)
        ]

    def expected(self, stats: list[Statistics]) -> float:
        return sum(family.expected(own) for family, own in self._paired(stats))

    def gradient(self, stats: list[Statistics]) -> dict[Path, Any]:
        return {
            ("families", position, *path): value
            for position, (family, own) in enumerate(self._paired(stats))
            for path, value in family.gradient(own).items()
        }

    def update(self, stats: list[Statistics]) -> Self:
        return self.with_values(families=tuple(family.update(own) for family, own in self._paired(stats)))

    def features(self, prepared: list[Any], rows: Ints) -> Floats:
        return np.hstack([family.features(own, rows) for family, own in self._paired(prepared)])

    def guess(self, prepared: list[Any], rows: Ints, weights: Floats) -> Self:
        families = tuple(family.guess(own, rows, weights) for family, own in self._paired(prepared))
        return self.with_values(families=families)

    def sort_key(self) -> Floats | None:
        keys = [family.sort_key() for family in self.families]
        return None if any(key is None for key in keys) else keys[0]

    def collapsed(self, stats: list[Statistics]) -> Bools | None:
        return any_collapsed(family.collapsed(own) for family, own in self._paired(stats))

    def average(self) -> Floats:
        """(K, D), in the order of `column_names`."""
        return np.column_stack([family.average() for family in self.families])

    def _side_by_side(self, blocks: Iterable[Floats]) -> Floats:
        """Join (n, C, D) blocks. A family that remembers fewer states is repeated for the older ones."""
        blocks = list(blocks)
        size = max(block.shape[1] for block in blocks)
        return np.concatenate([np.tile(block, (1, size // block.shape[1], 1)) for block in blocks], 2)

    def average_given(self, prepared: list[Any], rows: Ints) -> Floats:
        return self._side_by_side(family.average_given(own, rows) for family, own in self._paired(prepared))

    def quantile_given(self, prepared: list[Any], rows: Ints, q: float) -> Floats:
        return self._side_by_side(family.quantile_given(own, rows, q) for family, own in self._paired(prepared))

    def cumulative(self, prepared: list[Any], rows: Ints) -> tuple[Floats, Floats]:
        below, through = zip(*(family.cumulative(own, rows) for family, own in self._paired(prepared)), strict=True)
        return self._side_by_side(below), self._side_by_side(through)

    def draw(self, states: Ints, rng: np.random.Generator) -> dict[Any, Any]:
        return self.draw_given(states, rng, None)

    @cached_property
    def _following(self) -> dict[Any, Any]:
        """The regressions, which may read other columns. They are drawn after those, and together."""
        held = {key: f if hasattr(f, "predictors") else getattr(f, "as_regression", None) for key, f in self.items()}
        for key in (key for key, regression in held.items() if regression is None):
            for name in self._positions.keys() & self[key].covariate_names():
                raise ModelError(
                    f"{key!r} takes its trials from the modelled column {name!r}, and only a Regression can be drawn "
                    f"so; write Regression(Binomial(trials={name!r}), p='~ 1')"
                )
        return {key: regression for key, regression in held.items() if regression is not None}

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> dict[Any, Any]:
        drawn: dict[Any, Any] = {}
        for key, family in self.items():
            if key not in self._following:
                drawn |= _by_name(key, family.draw_given(states, rng, data), states.shape)
        if self._following:
            from hmmkit.emissions.regression.paths import simulated  # only a model with formulas pays for them

            drawn |= simulated(self._following, drawn, states, rng, data)
        return {name: drawn[name] for name in self.column_names}

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Any:
        drawn: dict[Any, Any] = {}
        for key, (family, own) in zip(self.names, self._split(past), strict=True):
            if key not in self._following:
                histories = states % (self.n_states or 0) ** (family.memory + 1)
                drawn |= _by_name(key, family.draw_ahead(histories, rng, own, future), states.shape)
        if self._following:
            from hmmkit.emissions.regression.paths import continued

            drawn |= continued(self._following, drawn, states % (self.n_states or 0), rng, past, future)
        return {name: drawn[name] for name in self.column_names}


def _by_name(key: Any, values: Any, shape: tuple[int, ...]) -> dict[Any, Any]:
    columns = values.values() if isinstance(values, dict) else np.moveaxis(np.reshape(values, (*shape, -1)), -1, 0)
    return dict(zip(names_in(key), columns, strict=True))
