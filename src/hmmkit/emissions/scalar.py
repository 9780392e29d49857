"""The base of families for one number per row."""

from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Computed, Table, Term

# Counts below this index a table of every count up to the largest. Larger ones are looked up among those seen.
DIRECT_COUNTS = 4096


class Tabulated(NamedTuple):
    """Row t holds `values[codes[t]]`. The last value is NaN and stands for missing."""

    codes: Ints
    values: Floats


@cache
def _every_count(size: int) -> Floats:
    return read_only(np.append(np.arange(size), np.nan))


def tabulated_counts(columns: Columns) -> Tabulated:
    if ready := columns.indices(DIRECT_COUNTS):
        return Tabulated(ready[0], _every_count(1 << ready[1].bit_length()))
    x = columns.counts()[:, 0]
    top = np.fmax.reduce(x, initial=0)
    if top < DIRECT_COUNTS:
        values = _every_count(1 << int(top).bit_length())
        return Tabulated(read_only(np.where(np.isnan(x), len(values) - 1, x), np.int64), values)
    values, codes = np.unique(np.append(x, np.nan), return_inverse=True)
    return Tabulated(read_only(codes[:-1], np.int64), values)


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
    """A family defines its parameters, each (K,), with `logpdf` and `draw`."""

    # Whether the values are counts. Their log-densities are then worked out once for each distinct count.
    discrete: ClassVar[bool] = False

    def settle(self) -> None:
        same_shapes(self)

    def logpdf(self, x: Floats) -> Floats:
        """(n, K) log-densities of the (n, 1) values, none of them missing."""
        raise NotImplementedError

    def evidence(self, x: Floats) -> Floats:
        """`logpdf` of (n,) values, and zero for missing ones."""
        with np.errstate(all="ignore"):
            return np.where(np.isnan(x)[:, None], 0.0, self.logpdf(x[:, None]))

    def prepare(self, columns: Columns) -> Any:
        return tabulated_counts(columns) if self.discrete else columns.numbers(1)[:, 0]

    def terms(self, prepared: Any) -> list[Term]:
        if not self.discrete:
            return [Computed(lambda rows: self.evidence(prepared[rows]))]
        values, table = self.__dict__.get("_last_table", (None, None))
        if values is not prepared.values:
            table = read_only(self.evidence(prepared.values))
            self.__dict__["_last_table"] = prepared.values, table
        return [Table(prepared.codes, table)]

    def features(self, prepared: Any, rows: Ints) -> Floats:
        return (prepared.values[prepared.codes[rows]] if self.discrete else prepared[rows])[:, None]
