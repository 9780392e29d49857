"""Symbols from a finite alphabet."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import checked_names, names_array, sorted_names
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.parameters.labels import aligned, labels_of
from hmmkit.core.parameters.law_table import LawTable
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Table, Term


class Shares(LawTable, Emission):
    """A family whose one parameter is a (K, M) table of probabilities, and whose statistics are expected counts."""

    probs: Any
    discrete: ClassVar[bool] = True

    def settle(self) -> None:
        if self.probs is not None and self.probs.ndim != 2:
            raise ModelError(
                f"probs has shape {self.probs.shape}; it must have one row of probabilities for each state"
            )
        if self.probs is not None:
            self.hold_zeros("probs")

    def sort_key(self) -> Floats:
        return self.probs @ np.arange(self.probs.shape[1])

    def _guessed(self, counts: Floats) -> Self:
        # EM cannot revive a zero, so every symbol starts with some probability in every state.
        counts = counts + (0.01 * counts.sum(1, keepdims=True) + 0.5) / counts.shape[1]
        return self.filled(probs=counts / counts.sum(1, keepdims=True))


@dataclass(frozen=True)
class Categorical(Shares):
    """`probs[k, m]` is the probability that state k emits `symbols[m]`.

    Symbols are any hashable values. They default to 0..M-1, or in a template to those seen in the data. Any other
    value is an error that names it and its row, unless `unknown` names the symbol that stands for all such values.
    A fit counts that symbol once more in each state, so that it stays possible, unless `probs` has marks of its own.
    """

    probs: Simplex = None
    symbols: Any = None
    unknown: Any = None

    def __post_init__(self) -> None:
        if labels := labels_of(self.probs, 1):
            symbols = self.__dict__["symbols"] = labels if self.symbols is None else tuple(self.symbols)
            self.__dict__["probs"] = aligned("probs", self.probs, symbols, 1)
        super().__post_init__()

    def settle(self) -> None:
        super().settle()
        count = None if self.probs is None else self.probs.shape[1]
        if self.symbols is not None:
            self.__dict__["symbols"] = checked_names("symbols", self.symbols, count)
        elif count is not None:
            self.__dict__["symbols"] = tuple(range(count))
        if self.unknown is not None:
            self.__dict__["unknown"] = checked_names("unknown", [self.unknown], None)[0]
            if self.symbols is not None and self.unknown not in self.symbols:
                raise ModelError(f"unknown is {self.unknown!r}, which is not one of the symbols")

    def adapted(self, columns: Columns) -> Self:
        family = self if self.symbols is not None else self.with_values(symbols=self._symbols_in(columns))
        if self.unknown is None or self.constraints:
            return family
        concentration = 1.0 + (np.arange(len(family.symbols)) == family.symbols.index(self.unknown))
        return family.with_values(constraints={"probs": Constraint(prior="dirichlet", first=concentration)})

    def _symbols_in(self, columns: Columns) -> tuple[Hashable, ...]:
        symbols = sorted_names(columns.symbols()[0])
        if not symbols:
            raise DataError("every value is missing, so there are no symbols to model")
        return symbols if self.unknown is None or self.unknown in symbols else (*symbols, self.unknown)

    @cached_property
    def _code_of(self) -> dict[Hashable, int]:
        return {symbol: code for code, symbol in enumerate(self.symbols)}

    @cached_property
    def _symbols_are_codes(self) -> bool:
        return self.symbols == tuple(range(len(self.symbols)))

    def prepare(self, columns: Columns) -> Ints:
        """Each row's position in `symbols`, or one past the last where it is missing."""
        missing = len(self.symbols)
        if self._symbols_are_codes and (ready := columns.indices(missing)):
            return ready[0]
        if columns.width > 1 and not isinstance(self.symbols[0], tuple):
            columns.expect_width(1)
        distinct, codes = columns.symbols()
        other = -1 if self.unknown is None else self._code_of[self.unknown]
        known = np.array([self._code_of.get(value, missing if is_missing(value) else other) for value in distinct])
        if (known < 0).any():
            shown = ", ".join(map(repr, self.symbols[:8])) + ", ..." * (missing > 8)
            columns.refuse((known < 0)[codes], f"is not one of the model's symbols ({shown})")
        return read_only(known[codes], np.int64)

    @cached_property
    def _table(self) -> Floats:
        table = np.zeros((len(self.symbols) + 1, len(self.probs)))
        table[:-1] = log(self.probs.T)
        return read_only(table)

    def terms(self, prepared: Ints) -> list[Term]:
        return [Table(prepared, self._table)]

    def statistics(self, prepared: Ints, sums: list[Statistics]) -> Floats:
        """(K, M) expected counts."""
        return sums[0][:-1].T

    def features(self, prepared: Ints, rows: Ints) -> Floats:
        """Indicators of the commonest symbols."""
        codes, missing = prepared[rows], len(self.symbols)
        common = np.argsort(-np.bincount(codes, minlength=missing)[:missing], kind="stable")[:32]
        return np.where((codes == missing)[:, None], np.nan, codes[:, None] == common)

    def guess(self, prepared: Ints, rows: Ints, weights: Floats) -> Self:
        size = len(self.symbols)
        counts = np.stack([np.bincount(prepared[rows], column, size + 1)[:size] for column in weights.T])
        return self._guessed(counts)

    @cached_property
    def _numbers(self) -> Floats | None:
        return np.array(self.symbols, float) if all(isinstance(symbol, Real) for symbol in self.symbols) else None

    def average(self) -> Floats:
        """NaN unless the symbols are numbers."""
        return np.full(len(self.probs), np.nan) if self._numbers is None else self.probs @ self._numbers

    def cumulative(self, prepared: Ints, rows: Ints) -> tuple[Floats, Floats]:
        """Numbers are taken in order of size, and other symbols in the order of `symbols`."""
        order = np.arange(len(self.symbols)) if self._numbers is None else np.argsort(self._numbers)
        sums = np.pad(self.probs.T[order].cumsum(0), ((1, 0), (0, 0)))
        bounds = np.full((2, len(order) + 1, len(self.probs), 1), np.nan)
        bounds[0, order, :, 0], bounds[1, order, :, 0] = sums[:-1], np.minimum(sums[1:], 1)
        return bounds[0, prepared[rows]], bounds[1, prepared[rows]]

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        # Adding the state to its cumulative row makes one increasing list, so one search serves every state.
        cumulative = self.probs.cumsum(1)
        bounds = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
        points = np.minimum(states + rng.random(len(states)), np.nextafter(states + 1.0, 0))
        codes = np.searchsorted(bounds.ravel(), points, side="right") - states * len(self.symbols)
        return names_array(self.symbols)[codes]
