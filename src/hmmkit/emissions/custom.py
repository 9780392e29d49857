"""Evidence from the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.errors import ModelError
from hmmkit.core.protocols import Chain, Emission
from hmmkit.core.terms import Computed, Term


@dataclass(frozen=True)
class _Pointwise:
    pdf: Callable[[Any, Any], float]
    states: tuple[Any, ...] = ()

    def __call__(self, rows: Any) -> Floats:
        densities = np.array([[self.pdf(state, row) for state in self.states] for row in rows], float)
        with np.errstate(invalid="ignore"):
            return log(densities.reshape(len(rows), -1))


@dataclass(frozen=True)
class Custom(Emission):
    """`logpdf(rows)` gives the (T, K) log-densities of all T rows. It is called once per query or fit.

    Rows that are wholly missing are left out of the call. `sample(states, rng)`, if given, lets the model simulate.
    """

    logpdf: Callable[[Any], Any]
    sample: Callable[[Ints, np.random.Generator], Any] | None = None
    size: int | None = None

    @classmethod
    def pointwise(cls, pdf: Callable[[Any, Any], float], sample: Any = None) -> "Custom":
        """From `pdf(state, row)`, a density for one row and one state (its name, or its number if it has none)."""
        return cls(_Pointwise(pdf), sample)

    @property
    def n_states(self) -> int | None:
        return self.size

    def for_chain(self, chain: Chain) -> Self:
        states = chain.states or tuple(range(chain.n_states))
        logpdf = _Pointwise(self.logpdf.pdf, states) if isinstance(self.logpdf, _Pointwise) else self.logpdf
        return self.with_values(logpdf=logpdf, size=chain.n_states)

    def prepare(self, columns: Columns) -> Floats:
        rows = columns.raw()
        absent = np.vectorize(is_missing, [bool])(rows) if rows.dtype == object else rows != rows
        seen = ~absent.reshape(len(rows), -1).all(1)
        values = np.zeros((len(rows), self.size or 0))
        if seen.any():
            found = np.asarray(self.logpdf(rows[seen]), float)
            if found.shape != (wanted := (int(seen.sum()), self.size)):
                raise ModelError(f"logpdf returned shape {found.shape}; it must return rows x states, {wanted}")
            values[seen] = found
        columns.refuse(~(values < np.inf).all(1), "gets a log-density of NaN or infinity from the custom function")
        return values

    def terms(self, prepared: Floats) -> list[Term]:
        return [Computed(lambda rows: prepared[rows])]

    def expected(self, stats: Statistics) -> float:
        return 0.0

    def closed_form(self, stats: Statistics) -> Self:
        return self

    def features(self, prepared: Floats, rows: Ints) -> Floats:
        return np.empty((len(rows), 0))

    def guess(self, prepared: Floats, rows: Ints, weights: Floats) -> Self:
        return self

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        if self.sample is None:
            raise ModelError("a Custom emission can only simulate if it is given sample=, a function of (states, rng)")
        return self.sample(states, rng)
